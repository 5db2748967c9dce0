//! What relays to the Claude app need.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;

use super::doctor::Check;
use crate::agents::claude::claude_json::{self, State};
use crate::agents::claude::headless::stream::{self, INITIALIZE};
use crate::agents::claude::headless::{CONFIG_DIR, Cli, Installation, flags};
use crate::agents::claude::relay::{self, DOUBTFUL_SWITCHES, Obstacles, SWITCHES};
use crate::config::{self, Config, Paths};
use crate::model::HeadlessAgent;
use crate::model::{AgentProcess, Health, HealthState, Launch, Payer};
use crate::protocol::{Status, command};
use crate::sys::disk;
use crate::sys::process::{self, detach};
use crate::{client, store};

const SET_UP: &str = "ccbridge phone claude";

struct Findings {
    checks: Vec<Check>,
    state_file: PathBuf,
}

/// Checks what relays need. If all passes, marks the relays' folder as trusted.
pub fn prepare(
    paths: &Paths,
    config: &Config,
    login: Option<PathBuf>,
) -> anyhow::Result<Vec<Check>> {
    let Findings { mut checks, state_file } = inspect(paths, config, login)?;
    if checks.iter().all(|check| check.fix.is_none()) {
        claude_json::trust(&state_file, &paths.relay_folder().canonicalize()?)?;
        checks.push(Check::ok("folder", "Claude Code trusts the relays' empty folder"));
    }
    Ok(checks)
}

/// For `doctor`: what would stop the Claude app now, if it is turned on.
pub fn examine(paths: &Paths) -> Vec<Check> {
    const NAME: &str = "claude-app";
    let config = config::load(&paths.config_file()).ok();
    let Some(config) = config.filter(|it| it.emit.phone.claude.enabled) else { return vec![] };
    let login = config.emit.phone.claude.dir.as_ref().map(|dir| dir.resolve(paths));
    let Findings { mut checks, state_file } = match inspect(paths, &config, login) {
        Ok(findings) => findings,
        Err(error) => return vec![Check::failing(NAME, format!("{error:#}"), SET_UP)],
    };
    let folder = paths.relay_folder().canonicalize().unwrap_or_default();
    if checks.iter().all(|check| check.fix.is_none())
        && !read_state(&state_file).is_some_and(|state| state.trusts(&folder))
    {
        checks.push(Check::failing(NAME, "Claude Code does not trust the relays' folder", SET_UP));
    }
    checks.retain(|check| check.health.state != HealthState::Ok);
    // Failed checks come first, so that the daemon's own report does not repeat one.
    checks.sort_by_key(|check| check.fix.is_none());
    checks.into_iter().map(|check| Check { name: NAME.into(), ..check }).collect()
}

/// Relays get the daemon's variables, which under systemd are not this shell's.
fn daemons_installation(paths: &Paths, config: &Config, status: Option<&Status>) -> Installation {
    let mut installation = super::installation(paths, watch::channel(Arc::new(config.clone())).1);
    if let Some(status) = status {
        let names = [&SWITCHES[..], &DOUBTFUL_SWITCHES, &["PATH", CONFIG_DIR]].concat();
        let theirs = process::variables(status.pid, &names);
        if !theirs.is_empty() {
            installation.env_policy.daemon.retain(|name, _| !names.contains(&name.as_str()));
            installation
                .env_policy
                .daemon
                .extend(theirs.into_iter().map(|(name, value)| (name.into(), value)));
        }
    }
    installation
}

fn read_state(file: &Path) -> Option<State> {
    let owned = file.to_owned();
    disk::wait(file, move || State::read(&owned)).ok()?
}

fn inspect(paths: &Paths, config: &Config, login: Option<PathBuf>) -> anyhow::Result<Findings> {
    let status = client::ask(paths, command::Status {}).ok();
    let (installation, folder) =
        (daemons_installation(paths, config, status.as_ref()), paths.relay_folder());
    let (environment, env) = relay::environment(login, &installation);
    let state_file = installation.state_file(&environment);
    store::make_parent(&folder.join("any"))?;
    let login = env.get(CONFIG_DIR).map_or_else(|| paths.home.join(".claude"), PathBuf::from);
    // Avoids a path that the daemon hangs on: a thread stuck there would keep us from exiting.
    let hung = status.as_ref().and_then(|status| status.health.get("paths"));
    if hung.is_some_and(|hung| hung.detail.contains(&*login.to_string_lossy())) {
        return Err(disk::hung_error(&login).into());
    }
    let variables = env.clone();
    let obstacles = disk::wait(login.clone(), move || Obstacles::find(&variables, &login))?;
    let search = env.get("PATH").cloned().unwrap_or_default();
    let tmux = match disk::wait("tmux", move || process::find_program("tmux", search.as_ref()))? {
        Some(_) => Check::ok("tmux", "installed"),
        None => Check::failing("tmux", "tmux was not found", "install tmux"),
    };
    let program = installation.find_program(&environment);
    if let Err(error) = &program
        && error.kind() == ErrorKind::TimedOut
    {
        anyhow::bail!("{error}");
    }
    let launch = program.map_err(|error| error.to_string()).map(|program| Launch {
        program,
        args: ["--setting-sources=", "--tools="].map(String::from).into(),
        env,
        cwd: folder,
        settings: json!({}),
    });
    let checks = vec![tmux, check_switches(&obstacles), check_login(launch, &state_file)];
    Ok(Findings { checks, state_file })
}

fn check_switches(obstacles: &Obstacles) -> Check {
    match obstacles.problem() {
        Some(problem) => {
            Check::failing("settings", problem, "remove that, or use: ccbridge phone ntfy")
        }
        None if obstacles.possible.is_empty() => {
            Check::ok("settings", "none turns Remote Control off")
        }
        None => {
            let warning = format!(
                "{} stops Remote Control if your organization requires Trusted Devices",
                obstacles.possible.join(" or ")
            );
            Check { name: "settings".into(), health: Health::off(warning), fix: None }
        }
    }
}

fn check_login(launch: Result<Launch, String>, state_file: &Path) -> Check {
    match launch.map(payer) {
        Err(why) => Check::failing("login", why, "install Claude Code"),
        Ok(Some(Payer::Subscription))
            if read_state(state_file).is_some_and(|state| state.has_completed_onboarding) =>
        {
            Check::ok("login", "a Claude subscription")
        }
        Ok(Some(Payer::Subscription)) => Check::failing(
            "login",
            "Claude Code would stop at its first-run questions",
            "run `claude` once",
        ),
        Ok(_) => Check::failing(
            "login",
            "Claude Code has no subscription login, which Remote Control needs",
            "run `claude` with no provider's variables and /login, or use: ccbridge phone ntfy",
        ),
    }
}

/// Asks the CLI who pays. The CLI is left to exit by itself, since it may be renewing its login.
fn payer(mut launch: Launch) -> Option<Payer> {
    flags::leave_no_trace(&mut launch);
    let ask = async {
        let mark =
            |command: &mut std::process::Command| _ = command.env(process::tree::MARK, "probe");
        let mut cli = Cli::start(&launch, mark).ok()?;
        let reply = cli.ask(INITIALIZE, json!({})).await;
        cli.finish().await;
        Some(stream::account(&reply.ok()?.ok()?).payer)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), ask).await }).ok()?
}

/// Ends the relays that no daemon will look after.
pub fn end_all(paths: &Paths) {
    match tokio::runtime::Builder::new_current_thread().enable_io().build() {
        Ok(runtime) => runtime.block_on(detach::end_all_tmux(&paths.runtime)),
        Err(error) => tracing::warn!("cannot end the relays: {error}"),
    }
}
