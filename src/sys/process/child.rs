//! Starts the daemon's children. Only the commands in the user's config may answer for the user.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};

use tokio::process::{Child, Command};

use super::tree::{MARK, Member, mark_of};
use crate::sys::disk;

/// The mark of a child that is no task, probe or relay.
pub const HELPER_MARK: &str = "helper";
/// Tells [`spawn`] that [`user_command`] made the command.
const USER_COMMAND: &str = "CCBRIDGE_USER_COMMAND";

static USER_COMMANDS: Mutex<Vec<Member>> = Mutex::new(Vec::new());

/// A program that may not answer for the user. The mark also covers what it leaves running.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = plain_command(program);
    command.env(MARK, HELPER_MARK);
    command
}

/// A command that the user's config names, which may answer for them. Start it with [`spawn`].
pub fn user_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = plain_command(program);
    command.env(USER_COMMAND, "1");
    command
}

fn plain_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // With these a child could pose as the service.
    for name in ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"] {
        command.env_remove(name);
    }
    command.stdin(Stdio::null());
    command
}

/// Starting a program blocks while it loads, so its paths are first tried on another thread.
pub async fn spawn(command: &mut Command) -> io::Result<Child> {
    let variable = |name: &str| command.as_std().get_envs().find(|(key, _)| *key == name)?.1;
    let is_users = variable(USER_COMMAND).is_some();
    let search = variable("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
    let program = PathBuf::from(command.as_std().get_program());
    let folder = command.as_std().get_current_dir().map(Path::to_owned);
    if let Some(folder) = folder {
        disk::try_run(folder.clone(), move || drop(folder.read_dir())).await?;
    }
    disk::try_run(program.clone(), move || {
        let found = program
            .to_str()
            .zip(search)
            .and_then(|(name, search)| super::find_program(name, &search));
        drop(disk::open(found.unwrap_or(program)));
    })
    .await?;

    let child = command.spawn()?;
    if is_users {
        let mut all = USER_COMMANDS.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(Member::is_running);
        all.extend(child.id().and_then(Member::of));
    }
    Ok(child)
}

/// Whether ccbridge started this process or an ancestor, other than as a command of the user's.
///
/// `lineage` is the process and its ancestors. Descent from this daemon counts by itself, so no
/// way of starting a child can leave it outside the guard.
pub fn is_delegated(lineage: &[u32]) -> bool {
    let users = USER_COMMANDS.lock().unwrap_or_else(PoisonError::into_inner);
    let is_users = |pid| users.iter().any(|member| member.pid == pid && member.is_running());
    lineage.windows(2).any(|pair| pair[1] == std::process::id() && !is_users(pair[0]))
        || lineage.iter().any(|&pid| mark_of(pid).is_some())
}
