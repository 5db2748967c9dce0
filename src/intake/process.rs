//! Asking the kernel about processes.

use std::fs;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::unix::AsyncFd;

/// A field of `/proc/<pid>/stat`, numbered as in proc(5).
fn stat_field(pid: u32, number: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The second field is a name, which may hold anything.
    stat.rsplit_once(") ")?.1.split(' ').nth(number - 3).map(Into::into)
}

/// Whether `pid` is running, and is the process that started at `ticks` if that is known.
pub fn is_running(pid: u32, ticks: Option<&str>) -> bool {
    stat_field(pid, 3).is_some_and(|state| state != "Z")
        && ticks.is_none_or(|ticks| stat_field(pid, 22).as_deref() == Some(ticks))
}

/// Completes when the process has ended, however that happens.
pub async fn exit_of(pid: u32) {
    let Some(raw) = i32::try_from(pid).ok().and_then(Pid::from_raw) else { return };
    // SAFETY: an `OwnedFd` stays open and the same for as long as the `AsyncFd` owns it.
    #[allow(unsafe_code)]
    let watch = |pidfd: OwnedFd| unsafe { AsyncFd::register(pidfd) };
    match pidfd_open(raw, PidfdFlags::empty()).map(watch) {
        Ok(Ok(pidfd)) => _ = pidfd.readable().await,
        Err(Errno::SRCH) => {}
        _ => {
            tracing::warn!(pid, "cannot watch a session's process; if killed, it will stay listed");
            std::future::pending().await
        }
    }
}

/// Who is at the other end of a socket, read while it is still there.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub name: String,
    /// The process and its ancestors. Empty if it had gone before it could be looked at.
    pub lineage: Vec<u32>,
    pub claude_pid: Option<u32>,
}

impl Caller {
    pub fn of(pid: u32) -> Self {
        let read = |file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let environ = read("environ");
        let claude_pid = environ.split(|&byte| byte == 0).find_map(|variable| {
            str::from_utf8(variable.strip_prefix(b"CLAUDE_PID=")?).ok()?.parse().ok()
        });
        let name = String::from_utf8_lossy(&read("comm")).trim_end().to_owned();
        let parent = |&pid: &u32| stat_field(pid, 4)?.parse().ok().filter(|&parent| parent != 0);
        let seen = stat_field(pid, 4).map(|_| pid);
        Self { name, claude_pid, lineage: std::iter::successors(seen, parent).take(256).collect() }
    }
}
