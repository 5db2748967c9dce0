//! Asks the CLI for its login's usage, from a process of its own.
//!
//! The CLI may be renewing its login, and killing it then would log the user out. So nothing ever
//! ends a probe, and it outlives the daemon.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cli::Ended;
use super::flags::{self, Profile};
use super::stream::{self, GET_USAGE, INITIALIZE};
use super::{Cli, Installation, limits};
use crate::agents::claude::claude_json::State;
use crate::agents::claude::hook::is_truthy;
use crate::agents::claude::registry;
use crate::agents::claude::relay::NO_TRAFFIC;
use crate::model::{
    AgentProcess, FRESH_FOR, HeadlessAgent, LOGIN_REFUSED, Launch, Payer, ProbeOptions,
    ProbeResult, RunEvent, RunInput, UsageProblem, UsageReading, UsageSource,
};
use crate::sys::process::detach;
use crate::sys::{clock, disk, json_lines};

pub const ROLE: &str = "probe";
/// After this time the daemon counts the probe as failed, but leaves it running.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Probe {
    pub launch: Launch,
    pub state_file: PathBuf,
    /// Held while a probe runs, so that probes which hang cannot pile up.
    pub lock: PathBuf,
    pub may_call_model: bool,
}

impl UsageSource for Installation {
    fn probe(&self, options: ProbeOptions) -> BoxFuture<'static, ProbeResult> {
        Box::pin(ask(self.clone(), options))
    }

    fn is_in_use(&self, login: &Path, pids: Vec<u32>) -> bool {
        let folder = registry::folder(login);
        let files: Vec<_> = pids.iter().map(|pid| folder.join(format!("{pid}.json"))).collect();
        disk::wait(folder, move || files.iter().any(|file| file.exists())).unwrap_or(false)
    }
}

/// Reads the login's files, so it may block.
fn prepare(claude: &Installation, options: ProbeOptions) -> anyhow::Result<Probe> {
    let ProbeOptions { login, environment, secrets, folder: cwd, may_call_model } = options;
    let secrets = secrets.unwrap_or_else(|| claude.env_policy.recover(&environment, None).0);
    claude.check_paths(&environment)?;
    let (program, env) =
        (claude.find_program(&environment)?, claude.variables(&environment, &secrets));
    super::installation::check_version("reading the usage", &program, &env)?;
    let lock = cwd.join(format!(
        "probe-{:x}.lock",
        xxhash_rust::xxh3::xxh3_64(login.as_os_str().as_encoded_bytes())
    ));
    let mut launch = disk::wait(login.join("settings.json"), move || {
        flags::launch(Profile::NoTools, program, env, &cwd, &login)
    })??;
    flags::leave_no_trace(&mut launch);
    launch.option("model", Some("haiku"));
    // These variables hide the subscription, and their gateway must not get its token.
    let hides = |name: &str| {
        matches!(name, "ANTHROPIC_API_KEY" | "ANTHROPIC_AUTH_TOKEN")
            || name.starts_with("CLAUDE_CODE_USE_")
    };
    // A restart may have lost the key, and not the gateway.
    if launch.env.keys().chain(&environment.needed(None)).any(|name| hides(name))
        || launch.settings["apiKeyHelper"].is_string()
    {
        launch.env.retain(|name, _| !hides(name) && !name.starts_with("ANTHROPIC_"));
    }
    launch.settings["apiKeyHelper"] = "".into();
    Ok(Probe { launch, state_file: claude.state_file(&environment), lock, may_call_model })
}

async fn ask(claude: Installation, options: ProbeOptions) -> ProbeResult {
    let runtime = &claude.paths.runtime.clone();
    let prepared = disk::on_own_thread(move || prepare(&claude, options)).await;
    let probe = prepared.map_err(anyhow::Error::from).flatten();
    let probe = probe.map_err(|error| UsageProblem::CannotRun(format!("{error:#}")))?;
    let stream = detach::spawn(ROLE, &detach::fresh_mark(ROLE), runtime).await;
    let mut line = json_lines::Line::new(
        stream
            .map_err(|error| UsageProblem::CannotRun(format!("cannot start a probe: {error}")))?,
    );
    line.send(&probe);
    let outcome = tokio::time::timeout(REPLY_TIMEOUT, line.next()).await.ok().flatten();
    outcome.unwrap_or_else(|| Err(UsageProblem::Failed("Claude Code did not answer".into())))
}

/// `ccbridged --role probe`.
pub async fn main() -> anyhow::Result<()> {
    let mut line = json_lines::Line::new(detach::connect_to_daemon().await?);
    if let Some(probe) = line.next::<Probe>().await {
        line.send(&run(&probe).await);
    }
    line.close().await;
    Ok(())
}

async fn run(probe: &Probe) -> ProbeResult {
    let lock = File::create(&probe.lock).ok().filter(|lock| lock.try_lock().is_ok());
    let _lock = lock.ok_or(UsageProblem::CannotRun("an earlier probe is still running".into()))?;
    let cannot_run = |error| {
        UsageProblem::CannotRun(format!("cannot run {}: {error}", probe.launch.program.display()))
    };
    let mut cli = Cli::start(&probe.launch, |_| {}).map_err(cannot_run)?;
    let began = clock::now();
    let outcome = converse(&mut cli, probe, began).await;
    cli.finish().await;
    let reading = outcome?;
    // After a failed fetch the CLI gives its cached reading, and only the cache tells its age.
    let cached = State::read(&probe.state_file)
        .and_then(|state| state.usage_fetched_at())
        .filter(|_| !reading.streamed);
    Ok(UsageReading { fetched_at: cached.unwrap_or(reading.fetched_at), ..reading })
}

async fn converse(cli: &mut Cli, probe: &Probe, began: i64) -> ProbeResult {
    use UsageProblem::{Failed, NeedsModelCall};
    let ended = |how| match how {
        Ended::Turn(result) if result.login_refused => Failed(LOGIN_REFUSED.into()),
        Ended::Turn(_) => Failed("a model call told nothing of the plan's limits".into()),
        Ended::Exited(why) => {
            Failed(format!("Claude Code ended without an answer. {why}").trim_end().into())
        }
    };
    let reply = match cli.ask(INITIALIZE, json!({})).await.map_err(ended)? {
        Ok(reply) if stream::account(&reply).payer != Payer::Subscription => {
            return Err(UsageProblem::NoLogin);
        }
        Ok(_) => cli.ask(GET_USAGE, json!({"skip_behaviors": true})).await.map_err(ended)?,
        refused => refused,
    };
    let is_quiet = probe.launch.env.get(NO_TRAFFIC).is_some_and(|value| is_truthy(value));
    let state = State::read(&probe.state_file);
    let fetched_at = state.as_ref().and_then(State::usage_fetched_at);
    let is_old = fetched_at.is_some_and(|at| began - at >= FRESH_FOR);
    let problem = match reply {
        Err(error) => NeedsModelCall(format!("this Claude Code cannot report usage ({error})")),
        Ok(reply) if reply["rate_limits_available"] == false => {
            NeedsModelCall("Claude Code cannot report the usage of an OAuth token".into())
        }
        Ok(_) if is_quiet => {
            NeedsModelCall(format!("Claude Code fetches no usage while {NO_TRAFFIC} is set"))
        }
        Ok(_) if state.as_ref().is_some_and(State::hides_age_of_usage) => NeedsModelCall(
            "the age of Claude Code's reading is not known, since .claude.json has a new format"
                .into(),
        ),
        Ok(reply) => match limits::reported(&reply, began) {
            Some(reading) if !(probe.may_call_model && is_old) => return Ok(reading),
            None if reply["rate_limits"].is_object() => {
                Failed("Claude Code reports no limit of this plan that can be read".into())
            }
            _ => Failed("Claude Code could not fetch usage".into()),
        },
    };
    if !probe.may_call_model {
        return Err(problem);
    }
    cli.send(RunInput::Prompt("Reply with: ok".into()));
    let mut complaint = String::new();
    loop {
        match cli.next().await {
            Some(RunEvent::Limits { reading: Some(reading), .. }) => return Ok(reading),
            Some(RunEvent::TurnEnded(result)) => return Err(ended(Ended::Turn(result))),
            Some(RunEvent::Stderr(line)) => complaint = line,
            Some(_) => {}
            None => return Err(ended(Ended::Exited(complaint))),
        }
    }
}
