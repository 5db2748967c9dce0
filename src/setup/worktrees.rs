//! The worktrees that tasks have left, found without the daemon.

use std::path::PathBuf;

use super::Report;
use super::doctor::Check;
use crate::config::{self, Paths};
use crate::model::NEEDS_GIT;
use crate::sys::checkout::Checkout;
use crate::sys::process;
use crate::text;

fn find(paths: &Paths) -> Vec<PathBuf> {
    let entries = paths.worktrees().read_dir().into_iter().flatten().flatten();
    let mut found: Vec<_> = entries
        .map(|entry| entry.path())
        .filter(|it| it.extension().is_none() && it.is_dir())
        .collect();
    found.sort();
    found
}

/// Uninstalling deletes none of them, since they may hold work that is not merged.
pub fn kept(paths: &Paths) -> Option<Report> {
    let describe = |folder: PathBuf| {
        let checkout = Checkout::of(&folder).filter(|checkout| checkout.top == folder);
        let branch =
            checkout.as_ref().and_then(Checkout::branch).map(|it| format!(", on the branch {it}"));
        let main = checkout
            .and_then(|it| it.main())
            .map(|it| format!(" of {}", text::tilde(it, &paths.home)));
        format!(
            "\n    {}{}{}",
            text::tilde(&folder, &paths.home),
            branch.unwrap_or_default(),
            main.unwrap_or_default()
        )
    };
    let listed: String = find(paths).into_iter().map(describe).collect();
    let advice = "These worktrees of tasks are kept. Take their work with `git merge`, and remove them with `git worktree remove`:";
    (!listed.is_empty()).then(|| Report::Advice(format!("{advice}{listed}")))
}

pub fn examine(paths: &Paths) -> Vec<Check> {
    let (count, name) = (find(paths).len(), "git");
    let check = match process::version_of("git") {
        _ if count == 0 && !config::usable(paths).tasks.worktree => return Vec::new(),
        Some(version) if !process::is_older(&version, NEEDS_GIT) => {
            Check::ok(name, format!("{version}; tasks have {}", text::count(count, "worktree")))
        }
        _ if count > 0 => Check::failing(
            name,
            "too old or missing, so no task can be merged",
            format!("install git {NEEDS_GIT} or later"),
        ),
        _ => Check::off(name, format!("a task's worktree needs git {NEEDS_GIT} or later")),
    };
    vec![check]
}
