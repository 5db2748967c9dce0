//! A relay's process, on a tmux server of its own that outlives the daemon.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, ensure};
use tokio::process::Command;

use super::hook::{SOCKET, TOKEN};
use crate::claude::headless::Places;
use crate::claude::relay;
use crate::config::{Paths, Phone};
use crate::process::{self, detach, tree};

pub fn socket(paths: &Paths, mark: &str) -> PathBuf {
    paths.runtime.join(format!("{mark}.tmux"))
}

pub fn hook_socket(paths: &Paths) -> PathBuf {
    paths.runtime.join("relay.sock")
}

/// Returns the CLI's pid.
pub async fn start(
    paths: &Paths,
    config: &Phone,
    places: &Places,
    (mark, token, title): (&str, &str, &str),
) -> anyhow::Result<u32> {
    let (surroundings, mut env) =
        relay::surroundings(config.claude.dir.as_ref().map(|dir| dir.resolve(paths)), places);
    let (program, tmux) = (
        surroundings.program(places).map_err(anyhow::Error::msg)?,
        process::on_path("tmux").context("tmux was not found")?,
    );
    let own = [(tree::MARK, mark), (TOKEN, token), (SOCKET, &hook_socket(paths).to_string_lossy())]
        .map(|(name, value)| (name.into(), value.into()));
    env.extend(own);
    crate::store::make_parent(&paths.relay_folder().join("any"))?;
    let run = async |mut command: Command| {
        command.envs(&env).current_dir(paths.relay_folder()).stdin(Stdio::null());
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(socket(paths, mark));
        command
            .args(["new-session", "-dPF", "#{pane_pid}", "-x", "120", "-y", "50", "--"])
            .arg(&program);
        // tmux takes a word that ends in `;` for the end of its command.
        let arguments = relay::arguments(
            title.trim_end_matches(';'),
            &config.claude.model,
            &detach::DAEMON,
            &["--role", super::ROLE],
        );
        let output = command.args(arguments).output().await.context("cannot run tmux")?;
        ensure!(
            output.status.success(),
            "tmux said: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().parse()?)
    };
    if let Some(mut scoped) = detach::in_scope(mark, &paths.runtime) {
        scoped.arg(&tmux);
        if let Ok(pid) = run(scoped).await {
            return Ok(pid);
        }
    }
    let mut plain = Command::new(tmux);
    plain.env_clear();
    run(plain).await
}

/// The CLI gets a hang-up, and time to save its conversation and any login that it is renewing.
pub async fn stop(socket: &Path) {
    let _ = process::command("tmux")
        .arg("-S")
        .arg(socket)
        .arg("kill-server")
        .stderr(Stdio::null())
        .status()
        .await;
    let _ = std::fs::remove_file(socket);
}
