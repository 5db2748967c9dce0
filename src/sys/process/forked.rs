//! Runs a command in a child process, so that a mount that hangs cannot keep it from ending.
//!
//! A thread that waits behind another process's access to such a mount cannot be killed. Its
//! process then never exits, and the shell would wait forever.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::process::ExitCode;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, waitpid};

use crate::sys::process;

/// A child that has finished and is not stuck exits well within this.
const EXIT_WAIT: Duration = Duration::from_millis(200);

/// Call it before any thread is started.
#[allow(unsafe_code)]
pub fn run(command: fn() -> ExitCode) -> ExitCode {
    let Ok((mut from_child, mut to_parent)) = io::pipe() else { return command() };
    // SAFETY: the process has one thread, so the child may do anything.
    let child = match unsafe { libc::fork() } {
        ..0 => return command(),
        0 => {
            let _ = set_parent_process_death_signal(Some(Signal::KILL));
            let code = command();
            close_standard_streams();
            let number = (0..=u8::MAX).find(|&number| ExitCode::from(number) == code);
            let _ = to_parent.write_all(number.as_slice());
            return code;
        }
        child => child,
    };
    drop(to_parent);
    let mut code = [0];
    let has_code = from_child.read_exact(&mut code).is_ok();
    if !has_code || process::exits_within(child.unsigned_abs(), EXIT_WAIT) {
        let status = waitpid(Pid::from_raw(child), WaitOptions::empty()).ok().flatten();
        if !has_code {
            // The child exited without sending a code, as after a usage error, or was killed.
            let signal = status.and_then(|(_, status)| status.terminating_signal());
            let exit = status.and_then(|(_, status)| status.exit_status());
            code[0] = exit.or(signal.map(|signal| 128 + signal)).unwrap_or(2) as u8;
        }
    }
    code[0].into()
}

/// Redirects the standard streams to /dev/null, so that a reader does not wait on a stuck child.
#[allow(unsafe_code)]
fn close_standard_streams() {
    let _ = io::stdout().flush();
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else { return };
    for stream in 0..=2 {
        // SAFETY: each descriptor stays open, and is only redirected.
        unsafe { libc::dup2(null.as_raw_fd(), stream) };
    }
}
