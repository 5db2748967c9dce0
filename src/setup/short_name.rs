//! The short name `ccb`.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::{Report, Run, missing, program};
use crate::sys::process;

const NAME: &str = "ccb";

impl Run<'_> {
    pub(super) fn add_link(&mut self) -> anyhow::Result<()> {
        let program = PathBuf::from(program("ccbridge")?);
        // The user cannot write to a package's folder.
        let link = match program.starts_with(&self.paths.home) {
            true => program.with_file_name(NAME),
            false => self.paths.home.join(".local/bin").join(NAME),
        };
        let leads_here = |link: &Path| link.canonicalize().is_ok_and(|target| target == program);
        if self.receipt.link.as_deref().is_some_and(|old| !leads_here(old)) {
            self.remove_link()?;
        }
        match process::on_path(NAME).or(link.symlink_metadata().ok().map(|_| link.clone())) {
            Some(taken) if leads_here(&taken) => self.unchanged("The short name is", &taken),
            Some(taken) => self.unchanged("Left the short name to", &taken),
            None => {
                let folder = link.parent().unwrap_or(&link);
                let made = missing(folder);
                // The link is only a convenience, so a failure does not fail setup.
                match std::fs::create_dir_all(folder).and_then(|()| symlink(&program, &link)) {
                    Ok(()) => {
                        self.receipt.folders.extend(made);
                        self.changed("Linked the short name", &link);
                        self.receipt.link = Some(link);
                    }
                    Err(error) => self.reports.push(Report::Advice(format!(
                        "Cannot link {}: {error}",
                        self.shown(&link)
                    ))),
                }
            }
        }
        Ok(())
    }

    pub(super) fn remove_link(&mut self) -> anyhow::Result<()> {
        let is_ours =
            |link: &PathBuf| link.read_link().is_ok_and(|target| target.ends_with("ccbridge"));
        if let Some(link) = self.receipt.link.take().filter(is_ours) {
            std::fs::remove_file(&link)
                .with_context(|| format!("cannot remove {}", link.display()))?;
            self.changed("Removed", &link);
        }
        Ok(())
    }
}
