//! Makes the worktree, or makes it again if it was deleted.

use std::ffi::OsStr;
use std::fs;

use anyhow::Context;

use super::GitWorktree;
use crate::store;

impl GitWorktree {
    /// Without a base yet, the branch starts at the first of `start_points` that exists.
    pub fn create(&mut self, start_points: &[String]) -> anyhow::Result<()> {
        let _lock = self.lock()?;
        if self.incomplete_marker().exists() {
            self.end_leftover_git();
        }
        let tip = self.create_branch(start_points)?;
        self.worktree.base.get_or_insert(tip.clone());
        if self.exists() {
            return self.inside().map(drop);
        }
        let (marker, path) = (self.incomplete_marker(), &self.worktree.path);
        store::make_parent(&marker)
            // The home folder may itself be a checkout.
            .and_then(|()| fs::write(marker.with_file_name(".gitignore"), "*\n"))
            .and_then(|()| fs::write(&marker, ""))
            .with_context(|| format!("cannot make {}", path.display()))?;
        if let Err(error) = self.remove_folders().and_then(|()| self.check_out(&tip)) {
            // Frees the space, since the cause may be a full disk.
            self.remove_folders().and_then(|()| Ok(fs::remove_file(&marker)?))?;
            return Err(error);
        }
        Ok(fs::remove_file(marker)?)
    }

    fn create_branch(&self, start_points: &[String]) -> anyhow::Result<String> {
        let repository = self.repository()?;
        if let Some(tip) = repository.commit_of(&self.branch_ref())? {
            return Ok(tip);
        }
        // `HEAD` is to mean that of the checkout, which need not be the main one.
        let checkout = self.git.at(&self.worktree.checkout)?;
        let known: Vec<_> = self.worktree.head.iter().chain(&self.worktree.base).cloned().collect();
        let candidates = if known.is_empty() { start_points } else { &known };
        let mut commits = candidates.iter().filter_map(|it| checkout.commit_of(it).transpose());
        let start = commits.next().context("the commit that it starts from is gone")??;
        self.remove_stale_locks()?;
        repository.run(&[
            "update-ref",
            "-m",
            "ccbridge: create",
            &self.branch_ref(),
            &start,
            "",
        ])?;
        Ok(start)
    }

    fn check_out(&self, tip: &str) -> anyhow::Result<()> {
        let add = ["worktree", "add", "--quiet", "--no-checkout"].map(OsStr::new);
        let which = [self.worktree.path.as_os_str(), self.worktree.branch.as_ref()];
        let list_lock = self.lock_repository()?;
        self.git.at(&self.worktree.checkout)?.run(&[&add[..], &which].concat())?;
        drop(list_lock);
        // Only now can the config that applies in the worktree be read, and its filters turned off.
        let inside = self.inside()?;
        inside.run(&["read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD"])?;
        self.copy_included_files()?;
        if self.git.is_trusted {
            // As after `git worktree add`, the worktree stays if this hook fails.
            let none = "0".repeat(tip.len());
            let hook = ["hook", "run", "--ignore-missing", "post-checkout", "--", &none, tip, "1"];
            if let Err(error) = self.git.at(&self.worktree.path)?.run(&hook) {
                tracing::warn!(task = %self.task_id, "{}: the post-checkout hook failed", self.task_id);
                tracing::debug!(task = %self.task_id, ?error);
            }
        }
        Ok(())
    }
}
