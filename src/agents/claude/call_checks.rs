//! Reads what a request needs from the disk. A path that hangs is skipped after a second.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::agents::claude::file_change::{FileCall, FileChange};
use crate::agents::claude::hook::Environment;
use crate::agents::claude::rule::{self, NoRule, Rule};
use crate::agents::claude::write_target::OnDisk;
use crate::agents::claude::{bypass, other_hooks, project};
use crate::config::Paths;
use crate::model::{RequestKind, ToolCall};
use crate::sys::{disk, process};

/// The rule that Always would add.
pub async fn rule(
    call: &Arc<ToolCall>,
    cwd: &Path,
    project_dir: &Path,
    home: &Path,
) -> Result<Rule, NoRule> {
    let file = ["file_path", "notebook_path"].iter().find_map(|key| call.tool_input[key].as_str());
    let rule = match file {
        None => rule::exact(call, cwd, home)?,
        // Check the file separately, so that a dead mount does not mark the project as hung.
        Some(file) => {
            let (call, cwd, home) = (call.clone(), cwd.to_owned(), home.to_owned());
            let checked = disk::try_run(file, move || rule::exact(&call, &cwd, &home));
            checked.await.unwrap_or(Err(NoRule::Unchecked))?
        }
    };
    let (folder, text) = (project_dir.to_owned(), rule.to_string());
    match disk::try_run(project_dir, move || project::root_allowing(&folder, &text)).await {
        Ok(None) => Ok(rule),
        Ok(Some(_)) => Err(NoRule::AskedAgain),
        Err(_) => Err(NoRule::Unchecked),
    }
}

/// Whether the user has a hook of their own that may decide a call of this tool.
pub async fn other_hook(tool: &str, env: &Environment, project_dir: &Path, home: &Path) -> bool {
    // A task has no pid here, and its prompts arrive only after its hooks have run.
    let Some(pid) = env.pid else { return false };
    let claude_dir = env.config_dir.as_ref().map_or_else(|| home.join(".claude"), PathBuf::from);
    let (folder, name) = (claude_dir.clone(), tool.to_owned());
    let in_login = disk::try_run(claude_dir, move || other_hooks::in_login(&folder, &name));
    let (folder, name) = (project_dir.to_owned(), tool.to_owned());
    let in_project = disk::try_run(project_dir, move || {
        other_hooks::in_project(&folder, &process::arguments(pid), &name)
    });
    let (in_login, in_project) = tokio::join!(in_login, in_project);
    in_login.unwrap_or(false) || in_project.unwrap_or(false)
}

/// What the call will do to the file as it is now, if it changes one.
pub async fn file_change(
    call: &Arc<ToolCall>,
    cwd: &Path,
    paths: &Paths,
    contained: bool,
) -> Option<FileChange> {
    let path = FileCall::of(&call.tool_name, &call.tool_input)?.file(cwd, &paths.home);
    let on_disk = if contained {
        OnDisk::unknown("in a container")
    } else {
        let (file, cwd) = (path.clone(), cwd.to_owned());
        let secret_files = [paths.config_file(), paths.last_good_config()];
        let read = disk::try_run(path, move || OnDisk::read(&file, &cwd, &secret_files)).await;
        read.unwrap_or_else(|error| match error.kind() {
            ErrorKind::TimedOut => OnDisk::unknown("it does not respond"),
            kind => OnDisk::unknown(kind.to_string()),
        })
    };
    // A large diff would hold up the hooks, and a pool of threads could hold up this prompt.
    let (call, (sender, described)) = (call.clone(), oneshot::channel());
    let describe = move || {
        let change =
            FileCall::of(&call.tool_name, &call.tool_input).map(|file| file.describe(&on_disk));
        // Drop this reference first, so that the receiver need not copy the input.
        drop(call);
        let _ = sender.send(change);
    };
    let started = std::thread::Builder::new().name("diff".into()).spawn(describe);
    started.inspect_err(|error| tracing::debug!(%error, "cannot start a diff")).ok()?;
    described.await.ok()?
}

/// Whether the call is a plan whose session has been in bypass mode.
pub async fn was_bypassing(tool: &str, pid: Option<u32>, transcript: Option<&str>) -> bool {
    if super::tool::kind(tool) != RequestKind::Plan {
        return false;
    }
    let transcript = PathBuf::from(transcript.unwrap_or_default());
    let read = disk::try_run(transcript.clone(), move || bypass::was_used(pid, &transcript));
    read.await.unwrap_or(false)
}
