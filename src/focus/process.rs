//! Finds the desktop and terminal that a process shows in, and runs tools against them.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;
use tokio::process::Command;

use crate::sys::{disk, process};

/// The only variables kept from a process's environment, which also holds secrets.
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
const REPLY_TIMEOUT: Duration = Duration::from_secs(3);

/// A process that runs in a terminal. Its environment identifies the desktop, which the
/// environment of a service does not.
pub struct TerminalProcess {
    /// The process, then its ancestors.
    pub lineage: Vec<u32>,
    variables: BTreeMap<&'static str, String>,
}

impl TerminalProcess {
    /// Reading the environment of a process that is stuck on a hung mount can hang too.
    pub async fn of(pid: u32) -> anyhow::Result<Self> {
        let read = move || Self {
            lineage: process::lineage(pid),
            variables: process::variables(pid, &VARIABLES),
        };
        Ok(disk::try_run(format!("/proc/{pid}"), read).await?)
    }

    pub fn var(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Only for `focus.command`, which the user wrote and which runs outside the guard.
    pub fn user_command(&self, program: &str) -> Command {
        self.placed(process::user_command(program))
    }

    fn placed(&self, mut command: Command) -> Command {
        for name in VARIABLES {
            command.env_remove(name);
        }
        command.envs(&self.variables).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub async fn run(&self, program: &str, arguments: &[&str]) -> anyhow::Result<String> {
        output(self.placed(process::command(program)).args(arguments)).await
    }

    pub async fn json(&self, program: &str, arguments: &[&str]) -> anyhow::Result<Value> {
        let said = self.run(program, arguments).await?;
        serde_json::from_str(&said).with_context(|| format!("{program} printed no JSON"))
    }
}

/// What the command prints, if it succeeds in time.
pub async fn output(command: &mut Command) -> anyhow::Result<String> {
    let program = command.as_std().get_program().display().to_string();
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let run = async { process::spawn(command).await?.wait_with_output().await };
    let ended = tokio::time::timeout(REPLY_TIMEOUT, run).await;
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
