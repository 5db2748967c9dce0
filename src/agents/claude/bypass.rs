//! Whether a session has been in bypass mode, which the terminal then offers again after a plan.
//!
//! A plan's payload says only `plan`. Claude Code ignores a switch to bypass that the session was
//! not started for, so a wrong yes here grants nothing.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde_json::Value;

use crate::sys::{disk, process};

const MODE: &str = "bypassPermissions";
/// How much of a transcript is searched. A start in bypass mode shows in the first lines.
const SEARCHED_BYTES: u64 = 16 << 20;

/// Reads the disk.
pub fn was_used(pid: Option<u32>, transcript: &Path) -> bool {
    pid.is_some_and(was_started_for_it) || is_in(transcript)
}

fn was_started_for_it(pid: u32) -> bool {
    let line =
        process::arguments(pid).join("\0").replace("--permission-mode\0", "--permission-mode=");
    let flags = [
        "--dangerously-skip-permissions",
        "--allow-dangerously-skip-permissions",
        "--permission-mode=bypassPermissions",
    ];
    line.split('\0').any(|word| flags.contains(&word))
}

fn is_in(transcript: &Path) -> bool {
    let Ok(file) = disk::open(transcript) else { return false };
    let finder = memchr::memmem::Finder::new(MODE);
    let lines = BufReader::new(file.take(SEARCHED_BYTES)).split(b'\n').map_while(Result::ok);
    lines.filter(|line| finder.find(line).is_some()).any(|line| {
        serde_json::from_slice::<Value>(&line).is_ok_and(|line| line["permissionMode"] == MODE)
    })
}
