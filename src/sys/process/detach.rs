//! Starts a helper of the daemon's that outlives it. A unit's restart kills all in its cgroup.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::time::timeout;

use super::tree::MARK;
use crate::sys::disk;

const START_LIMIT: Duration = Duration::from_secs(10);

/// Read at start-up: once an upgrade has replaced the file, the kernel names a deleted one.
pub static DAEMON: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::current_exe().unwrap_or_default());

pub fn unit(mark: &str) -> String {
    format!("ccbridge-{mark}")
}

/// A mark that no other start has.
pub fn fresh_mark(name: impl std::fmt::Display) -> String {
    format!("{name}-{:08x}", uuid::Uuid::new_v4().as_fields().0)
}

/// The user's own runtime folder, which holds ours. `None` if ours is in /tmp for want of one.
pub fn user_runtime_folder(runtime: &Path) -> Option<&Path> {
    runtime.parent().filter(|_| runtime.ends_with("ccbridge"))
}

/// Runs what follows in a scope of its own. `None` where there is no user manager.
///
/// From systemd 258 on, `${NAME}` in what follows is replaced by that variable's value.
pub async fn systemd_scope_command(mark: &str, runtime: &Path) -> Option<Command> {
    let folder =
        user_runtime_folder(runtime).filter(|folder| folder.join("systemd/private").exists())?;
    let program = disk::try_run("systemd-run", || super::on_path("systemd-run")).await.ok()??;
    let (mut command, unit) = (super::command(program), unit(mark));
    command.env_clear().env("XDG_RUNTIME_DIR", folder).env(MARK, mark);
    // The default description is the command line, which would put a relay's title in the journal.
    command.args(["--user", "--scope", "--quiet", "--collect", "--description", &unit]);
    command.args(["--unit", &unit, "--"]);
    Some(command)
}

/// Ends a tmux server as its `kill-server` does, but with no client that could hang on it.
/// What runs in it gets a hang-up, and so has time to save its work.
pub async fn end_tmux(socket: &Path) {
    let server = async { UnixStream::connect(socket).await.ok()?.peer_cred().ok()?.pid() };
    if let Some(pid) = server.await.and_then(Pid::from_raw) {
        // A stopped server needs CONT before it can act on TERM.
        [Signal::TERM, Signal::CONT].into_iter().for_each(|signal| _ = kill_process(pid, signal));
    }
    let _ = std::fs::remove_file(socket);
}

/// Ends every tmux server that has its socket in this folder.
pub async fn end_all_tmux(runtime: &Path) {
    let files = std::fs::read_dir(runtime).into_iter().flatten().flatten().map(|it| it.path());
    for socket in files.filter(|file| file.extension() == Some("tmux".as_ref())) {
        end_tmux(&socket).await;
    }
}

/// Runs `ccbridged --role ROLE`, and returns the socket that is its standard input.
pub async fn spawn(role: &str, mark: &str, runtime: &Path) -> io::Result<UnixStream> {
    if let Some(mut command) = systemd_scope_command(mark, runtime).await {
        match start(command.arg(&*DAEMON), role, mark).await {
            Ok(stream) => return Ok(stream),
            Err(error) => {
                tracing::warn!(
                    "systemd-run failed, so a restart of the unit will end a {role}: {error}"
                )
            }
        }
    }
    start(super::command(&*DAEMON).env_clear(), role, mark).await
}

async fn start(command: &mut Command, role: &str, mark: &str) -> io::Result<UnixStream> {
    let (mut ours, theirs) = UnixStream::pair()?;
    command
        .args(["--role", role])
        .env(MARK, mark)
        .current_dir("/")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let spawned = super::spawn(command.stdin(OwnedFd::from(theirs.into_std()?))).await;
    // Close our copy of the helper's end, which would keep the socket open.
    command.stdin(Stdio::null());
    let mut child = spawned?;
    tokio::spawn(async move { child.wait().await });
    timeout(START_LIMIT, ours.read_u8()).await??;
    Ok(ours)
}

/// The helper's side: leaves the daemon's process session, and returns the socket to it.
pub async fn connect_to_daemon() -> io::Result<UnixStream> {
    let _ = rustix::process::setsid();
    let mut stream = UnixStream::from_std(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    stream.write_u8(b'\n').await?;
    Ok(stream)
}
