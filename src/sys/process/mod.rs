//! Asking the kernel about processes.

mod child;
pub mod detach;
pub mod forked;
pub mod tree;

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

pub use child::{command, is_delegated, spawn, user_command};
use rustix::event::{PollFd, PollFlags, poll};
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

/// When the process started, which tells it from a later one with its pid.
pub fn start_ticks(pid: u32) -> Option<String> {
    stat_field(pid, 22)
}

/// Whether `pid` is running, and is the process that started at `ticks` if that is known.
pub fn is_running(pid: u32, ticks: Option<&str>) -> bool {
    stat_field(pid, 3).is_some_and(|state| state != "Z")
        && ticks.is_none_or(|ticks| start_ticks(pid).as_deref() == Some(ticks))
}

pub fn register(fd: Arc<OwnedFd>) -> std::io::Result<AsyncFd<Arc<OwnedFd>>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as the `AsyncFd` holds it.
    #[allow(unsafe_code)]
    Ok(unsafe { AsyncFd::register(fd) }?)
}

pub async fn readable(fd: OwnedFd) -> std::io::Result<()> {
    register(fd.into())?.readable().await.map(drop)
}

/// From now on this thread runs only when a core has nothing else to do.
pub fn run_thread_when_idle() {
    // SAFETY: it only reads the struct that it is given.
    #[allow(unsafe_code)]
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed());
    }
}

/// glibc keeps freed memory for later, which an idle daemon has no use for.
pub fn return_free_memory() {
    // SAFETY: it has no preconditions.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Keeps glibc from holding on to freed memory.
///
/// One huge payload would raise its threshold for mapping. And `malloc_trim` leaves the free end
/// of each thread's arena alone, so every arena would keep the most that a thread once needed.
pub fn keep_little_free_memory() {
    // SAFETY: it has no preconditions.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 10);
        libc::mallopt(libc::M_TOP_PAD, 0);
    }
}

/// Completes when the process has ended, however that happens.
pub async fn exit_of(pid: u32) {
    let Some(raw) = i32::try_from(pid).ok().and_then(Pid::from_raw) else { return };
    match async { readable(pidfd_open(raw, PidfdFlags::empty())?).await }.await {
        Ok(()) => {}
        Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => {}
        _ => {
            tracing::warn!(
                "cannot watch a session's process, {pid}; if killed, it will stay listed"
            );
            std::future::pending().await
        }
    }
}

/// Waits for the process to end, and returns whether it has.
pub fn exits_within(pid: u32, limit: Duration) -> bool {
    let pidfd = i32::try_from(pid)
        .ok()
        .and_then(Pid::from_raw)
        .map(|pid| pidfd_open(pid, PidfdFlags::empty()));
    let Some(Ok(pidfd)) = pidfd else { return !is_running(pid, None) };
    poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], limit.try_into().ok().as_ref()) == Ok(1)
}

/// The program that a shell would run by this name.
pub fn on_path(name: &str) -> Option<PathBuf> {
    find_program(name, &std::env::var_os("PATH")?)
}

pub fn find_program(name: &str, path: &std::ffi::OsStr) -> Option<PathBuf> {
    std::env::split_paths(path).map(|folder| folder.join(name)).find(|file| is_program(file))
}

pub fn is_program(file: &Path) -> bool {
    file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
}

/// The version in what `program --version` prints.
pub fn version_of(program: impl AsRef<std::ffi::OsStr>) -> Option<String> {
    version_from_command(std::process::Command::new(program))
}

/// The same for a command that has an environment of its own.
pub fn version_from_command(command: std::process::Command) -> Option<String> {
    let mut command = tokio::process::Command::from(command);
    command
        .arg("--version")
        .env(tree::MARK, child::HELPER_MARK)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    let output = runtime
        .block_on(async { tokio::time::timeout(Duration::from_secs(10), command.output()).await });
    let said = output.ok()?.ok()?.stdout;
    String::from_utf8_lossy(&said)
        .split_whitespace()
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        .map(Into::into)
}

/// Compares dotted versions.
pub fn is_older(version: &str, than: &str) -> bool {
    let numbers = |version: &str| {
        version.split('.').map_while(|part| part.parse().ok()).collect::<Vec<u32>>()
    };
    numbers(version) < numbers(than)
}

/// This process's variables, but for any that is not UTF-8.
pub fn environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

pub fn name(pid: u32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/comm")).unwrap_or_default())
        .trim_end()
        .into()
}

pub fn has_program(pids: &[u32], program: &str) -> bool {
    pids.iter().any(|&pid| name(pid) == program)
}

pub fn arguments(pid: u32) -> Vec<String> {
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&line).split_terminator('\0').map(Into::into).collect()
}

/// The process and its ancestors. Empty if it has gone.
pub fn lineage(pid: u32) -> Vec<u32> {
    let parent = |&pid: &u32| stat_field(pid, 4)?.parse().ok().filter(|&parent| parent != 0);
    std::iter::successors(stat_field(pid, 4).and(Some(pid)), parent).take(256).collect()
}

/// Those of `names` that the process was started with.
pub fn variables(pid: u32, names: &[&'static str]) -> BTreeMap<&'static str, String> {
    let environ = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let wanted = |variable: &[u8]| {
        let (name, value) = str::from_utf8(variable).ok()?.split_once('=')?;
        Some((*names.iter().find(|&&wanted| wanted == name)?, value.into()))
    };
    environ.split(|&byte| byte == 0).filter_map(wanted).collect()
}
