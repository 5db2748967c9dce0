//! What a terminal's process tells of where it is shown, and running the tools that act there.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::process::Command;

use crate::process;

/// All that is taken from a process's environment, which also holds its secrets.
const VARIABLES: [&str; 13] = [
    "DISPLAY",
    "HYPRLAND_INSTANCE_SIGNATURE",
    "KITTY_LISTEN_ON",
    "KITTY_WINDOW_ID",
    "NIRI_SOCKET",
    "SWAYSOCK",
    "TMUX",
    "TMUX_PANE",
    "WAYLAND_DISPLAY",
    "WEZTERM_PANE",
    "WEZTERM_UNIX_SOCKET",
    "WINDOWID",
    "XAUTHORITY",
];
const PATIENCE: Duration = Duration::from_secs(3);

/// A process that runs in a terminal. A service has no desktop in its own environment, so this
/// one's is used.
pub struct Seat {
    /// The process, then its ancestors.
    pub lineage: Vec<u32>,
    variables: BTreeMap<&'static str, String>,
}

impl Seat {
    pub fn of(pid: u32) -> Self {
        Self { lineage: process::lineage(pid), variables: process::variables(pid, &VARIABLES) }
    }

    pub fn var(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // The rest would let a child pose as the service.
        for name in VARIABLES.iter().chain(&["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"]) {
            command.env_remove(name);
        }
        command.envs(&self.variables).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub async fn run(&self, program: &str, arguments: &[&str]) -> anyhow::Result<String> {
        output(self.command(program).args(arguments)).await
    }
}

/// What the command prints, if it succeeds in time.
pub async fn output(command: &mut Command) -> anyhow::Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let ended = tokio::time::timeout(PATIENCE, command.output()).await;
    let output = ended
        .with_context(|| format!("{program} did not finish"))?
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
