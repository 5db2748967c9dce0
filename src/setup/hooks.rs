//! Registers the hook in a settings file, and takes it out again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde_json::json;

use super::receipt::Receipt;
use super::{Report, Run};
use crate::claude::hook::{EVENTS, PERMISSION_REQUEST};
use crate::claude::settings::{self, Settings};
use crate::config::Paths;
use crate::store::file;

impl Run<'_> {
    pub(super) fn add_hooks(&mut self, path: &Path, program: &str) -> anyhow::Result<()> {
        self.try_add_hooks(path, program).map_err(|error| {
            let lines = json!({"hooks": settings::hooks_for(program)});
            anyhow!("{error:#}\nThe file was not touched. Mend it and run setup again, or add these hooks by hand:\n{lines:#}")
        })
    }

    fn try_add_hooks(&mut self, path: &Path, program: &str) -> anyhow::Result<()> {
        let before = file::read(path)?;
        let mut hooked = self.receipt.hooked.get(path).cloned().unwrap_or_default();
        let edited =
            Settings::parse(before.clone().unwrap_or_default()).and_then(|mut settings| {
                Ok((settings.add_hooks(program, &mut hooked.blanks)?, settings))
            });
        let (replaced, settings) =
            edited.with_context(|| format!("cannot use {}", path.display()))?;
        let after = settings.to_string();
        if before.as_ref() == Some(&after) {
            self.unchanged("The hooks are already in", path);
        } else {
            self.write(path, &after)?;
            self.changed(
                if replaced > 0 { "Replaced ccbridge's older hooks in" } else { "Added hooks to" },
                path,
            );
        }
        hooked.created |= before.is_none();
        hooked.blank_text = before.filter(|text| !text.contains('{')).or(hooked.blank_text);
        self.receipt.hooked.insert(path.into(), hooked);
        if settings.disables_hooks() {
            let advice =
                format!("No hook runs until you remove disableAllHooks from {}.", self.shown(path));
            self.reports.push(Report::Advice(advice));
        }
        Ok(())
    }

    pub(super) fn remove_hooks(&mut self, path: &Path) -> anyhow::Result<()> {
        let hooked = self.receipt.hooked.get(path).cloned().unwrap_or_default();
        let edited = Settings::parse(file::read(path)?.unwrap_or_default())
            .and_then(|mut settings| Ok((settings.remove_hooks(&hooked.blanks)?, settings)));
        let by_hand = || {
            format!("remove the entries that name ccbridge-hook from {} by hand", path.display())
        };
        let (removed, settings) = edited.with_context(by_hand)?;
        if removed == 0 {
            self.unchanged("No hooks of ccbridge's in", path);
        } else if hooked.created && settings.is_empty() {
            file::remove(path)?;
            self.changed("Removed", path);
        } else {
            let blank = hooked.blank_text.filter(|_| settings.is_empty());
            file::write(path, &blank.unwrap_or_else(|| settings.to_string()))
                .with_context(by_hand)?;
            self.changed("Removed the hooks from", path);
        }
        self.receipt.hooked.remove(path);
        Ok(())
    }
}

/// The settings files that setup hooked, each with what has happened to its hooks, if anything has.
pub fn hooked_files(paths: &Paths) -> BTreeMap<PathBuf, Option<String>> {
    let receipt = Receipt::load(paths).unwrap_or_default();
    // A project that was deleted has lost nothing.
    let files = receipt.hooked.into_keys().filter(|file| file.parent().is_some_and(Path::exists));
    files.map(|file| (file.clone(), check_hooks(&file, paths).err())).collect()
}

/// The command that Claude Code runs for a prompt, if it is hooked anywhere.
pub fn hook_command(paths: &Paths) -> Option<String> {
    let files =
        [paths.claude.join("settings.json")].into_iter().chain(hooked_files(paths).into_keys());
    let runs_hooks = |path: &PathBuf| {
        file::read(path)
            .ok()
            .flatten()
            .and_then(|text| Settings::parse(text).ok())
            .is_some_and(|settings| !settings.disables_hooks())
    };
    files.filter(runs_hooks).find_map(|file| Some(check_hooks(&file, paths).ok()?.0))
}

/// The registered command and the program that it runs, or what is wrong with the file.
pub fn check_hooks(path: &Path, paths: &Paths) -> Result<(String, String), String> {
    let shown = crate::text::tilde(path, &paths.home);
    let text = file::read(path).map_err(|error| format!("{error:#}"))?.unwrap_or_default();
    let settings =
        Settings::parse(text).map_err(|why| format!("Claude Code skips {shown}, since {why}"))?;
    match (settings.hook_command(PERMISSION_REQUEST), &settings.unhooked_events()[..]) {
        (Some((command, program)), []) => Ok((command.into(), program)),
        (_, missing) if missing.len() == EVENTS.len() => {
            Err(format!("{shown} has none of ccbridge's hooks"))
        }
        (_, missing) => Err(format!("{shown} has no hook for {}", missing.join(", "))),
    }
}
