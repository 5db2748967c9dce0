//! Finds an agent's program, and the environment that a task gives it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use super::{claude, codex};
use crate::model::{CallerEnv, Env, EnvPolicy, RunEnvironment};
use crate::sys::tail::Stamp;
use crate::sys::{disk, process};

/// The variables that name the agents' own folders.
pub const FOLDER_VARIABLES: [&str; 2] =
    [claude::headless::CONFIG_DIR, codex::headless::HOME_VARIABLE];
/// The starts of the variables of the daemon's unit, terminal or parent session.
const DROPPED: &str = "CLAUDE CODEX_ CCBRIDGE_ NOTIFY_SOCKET LISTEN_ WATCHDOG_ INVOCATION_ID \
    JOURNAL_STREAM MANAGERPID SYSTEMD_EXEC_PID MEMORY_PRESSURE_ RUST_LOG TMUX";

/// What each CLI said to `--version`, for as long as its file stays the same.
static VERSIONS: Mutex<BTreeMap<PathBuf, (Stamp, Option<String>)>> = Mutex::new(BTreeMap::new());

/// This process's environment, as a task or a probe of either agent should inherit it.
pub fn caller() -> CallerEnv {
    let policies = [claude::headless::env_policy(), codex::headless::env_policy()];
    let mut env = process::environment();
    env.retain(|name, _| policies.iter().any(|policy| policy.kind_of(name).is_some()));
    for (_, dir) in env.iter_mut().filter(|(name, _)| FOLDER_VARIABLES.contains(&name.as_str())) {
        *dir = std::path::absolute(&dir).map(|dir| dir.display().to_string()).unwrap_or_default();
    }
    CallerEnv { env, ..CallerEnv::default() }
}

pub fn search_path(env: &Env) -> impl Iterator<Item = PathBuf> {
    let folders = env.get("PATH").into_iter().flat_map(std::env::split_paths);
    folders.filter(|folder| folder.is_absolute())
}

pub fn version(program: &Path, env: &Env) -> io::Result<Option<String>> {
    let file = program.to_owned();
    let stamp = Stamp::of(&disk::wait(program, move || file.metadata())??);
    let versions = || VERSIONS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, version)) = versions().get(program).filter(|known| known.0 == stamp) {
        return Ok(version.clone());
    }
    let mut command = Command::new(program);
    command.env_clear().envs(env);
    let version = process::version_from_command(command);
    versions().insert(program.into(), (stamp, version.clone()));
    Ok(version)
}

/// Where to look, besides the PATH.
pub struct Search {
    /// The program that the caller or the config names. No other is then taken.
    pub named: Option<PathBuf>,
    /// Where setup found it.
    pub recorded: Option<PathBuf>,
    /// The config's key for it.
    pub key: &'static str,
}

/// Symlinks stay unresolved, since an upgrade moves what they lead to.
pub fn find(
    policy: &EnvPolicy,
    run: &RunEnvironment,
    Search { named, recorded, key }: Search,
) -> io::Result<PathBuf> {
    let (names, search) = (
        policy.agent.names(),
        search_path(if run.from_agent { &policy.daemon } else { &run.plain }),
    );
    let candidates: Vec<_> = match &named {
        Some(named) if named.is_absolute() => vec![named.clone()],
        Some(named) => search.map(|folder| folder.join(named)).collect(),
        None => {
            recorded.into_iter().chain(search.map(|folder| folder.join(names.program))).collect()
        }
    };
    for candidate in candidates {
        let file = candidate.clone();
        if disk::wait(&candidate, move || process::is_program(&file))? {
            return Ok(candidate);
        }
    }
    Err(match named {
        Some(named) => io::Error::other(format!("{} is not a program", named.display())),
        None => {
            let why = format!(
                "{} was not found; install it and run `ccbridge setup`, or set {key}",
                names.product
            );
            io::Error::new(ErrorKind::NotFound, why)
        }
    })
}

/// The daemon's environment, with the run's own variables.
pub fn variables(policy: &EnvPolicy, run: &RunEnvironment, secrets: &Env) -> Env {
    let mut env = policy.daemon.clone();
    env.retain(|name, _| {
        policy.kind_of(name).is_none()
            && !DROPPED.split_whitespace().any(|start| name.starts_with(start))
    });
    env.extend(run.plain.clone().into_iter().chain(secrets.clone()));
    env
}
