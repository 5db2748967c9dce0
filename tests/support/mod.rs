//! What the process-level tests and the benchmark run on: scratch homes and real programs.
#![allow(clippy::unwrap_used)]

pub mod api;
pub mod bluez;
pub mod browser;
pub mod claude;
pub mod clicker;
pub mod codex;
pub mod crashes;
pub mod ctrl;
pub mod faults;
pub mod firmware;
pub mod home;
pub mod hook;
pub mod lines;
pub mod manager;
pub mod ntfy;
pub mod quota;
pub mod responses;
pub mod screen;
pub mod sshd;
pub mod tasks;
pub mod telegram;
pub mod windows;
pub mod worktree_crashes;
pub mod worktrees;

use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub const CCUSAGE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/ccusage-20.0.24/package/bin/ccusage");

/// Only a test that fails reaches it. It outlasts the daemon's longest pause between tries, 30 s.
pub const PATIENCE: Duration = Duration::from_secs(45);

#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        let looked = Instant::now();
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        // A check that starts a program must leave the processor to what it waits for.
        let pause = (looked.elapsed() * 3).min(started.elapsed() / 2);
        std::thread::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

/// A child that is killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    /// Returns whether it exited 0.
    pub fn terminate(mut self) -> bool {
        signal(self.pid(), Signal::TERM);
        self.0.wait().unwrap().success()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
