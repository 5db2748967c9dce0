//! The processes that ccbridge itself has started, and all that they start in turn.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use super::{detach, is_running, lineage, stat_field, variables};

/// Set for a task, a probe, a relay or a helper, which are not sessions and may not answer for the
/// user. The hook knows it too.
pub const MARK: &str = crate::sys::hook_protocol::OWN_PROCESS;

/// A process, told from a later one with its pid by when it started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub pid: u32,
    started: String,
}

impl Member {
    pub(super) fn of(pid: u32) -> Option<Self> {
        Some(Self { pid, started: stat_field(pid, 22)? })
    }

    pub fn is_running(&self) -> bool {
        is_running(self.pid, Some(&self.started))
    }

    /// Returns whether it could be sent.
    fn signal(&self, signal: Signal) -> bool {
        let pidfd = Pid::from_raw(self.pid as i32)
            .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        // Check after opening the descriptor, in case the pid has been reused.
        pidfd.is_none_or(|pidfd| !self.is_running() || pidfd_send_signal(pidfd, signal).is_ok())
    }
}

pub fn mark_of(pid: u32) -> Option<String> {
    variables(pid, &[MARK]).remove(MARK)
}

/// The processes with the mark or in its scope, and their descendants. Never this process.
fn members(mark: &str) -> Vec<Member> {
    let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids: Vec<u32> =
        pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let scope = format!("/{}.scope", detach::unit(mark));
    let is_marked = |pid: &&u32| {
        mark_of(**pid).as_deref() == Some(mark)
            || fs::read_to_string(format!("/proc/{pid}/cgroup"))
                .is_ok_and(|groups| groups.contains(&scope))
    };
    let marked: Vec<_> = pids.iter().filter(is_marked).collect();
    let member = |&pid: &u32| {
        let member = Member::of(pid)?;
        (pid != std::process::id()
            && lineage(pid).iter().any(|pid| marked.contains(&pid))
            && member.is_running())
        .then_some(member)
    };
    if marked.is_empty() { Vec::new() } else { pids.iter().filter_map(member).collect() }
}

/// Ends the marked processes, gently at first. Returns those that survive.
pub fn end(mark: &str) -> Vec<Member> {
    const GENTLE: Duration = Duration::from_millis(500);
    const LIMIT: Duration = Duration::from_secs(4);
    let (started, mut known) = (Instant::now(), Vec::<Member>::new());
    loop {
        // Keep known members, since one may have lost its marked parent meanwhile.
        known.retain(Member::is_running);
        for member in members(mark) {
            if !known.contains(&member) {
                member.signal(Signal::TERM);
                known.push(member);
            }
        }
        let hopeless = started.elapsed() > GENTLE
            && known.iter().filter(|member| member.signal(Signal::KILL)).count() == 0;
        if known.is_empty() || hopeless || started.elapsed() > LIMIT {
            return known;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
