//! Asks the CLI for its login's usage, from a process of its own.
//!
//! The CLI may be renewing its login, and killing it then would log the user out. So nothing ever
//! ends a probe, and it outlives the daemon.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agents::claude::headless::limits::Reading;
use crate::agents::claude::headless::stream::{self, Account, GET_USAGE, INITIALIZE, Line};
use crate::agents::claude::headless::{self, Cli, Launch, Said};
use crate::agents::claude::hook::is_truthy;
use crate::agents::claude::state::State;
use crate::model::Payer;
use crate::sys::process::detach;
use crate::sys::{clock, json_lines};

pub const ROLE: &str = "probe";
/// After this the daemon counts it as failed, and leaves it running.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub launch: Launch,
    pub state_file: PathBuf,
    /// Held while it runs, so that probes which hang cannot pile up.
    pub lock: PathBuf,
    pub may_call_model: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    NoLogin,
    /// `get_usage` cannot read this login, for this reason.
    NeedsModelCall(String),
    /// Nothing was sent.
    CannotRun(String),
    Failed(String),
}

pub type Outcome = Result<Reading, Problem>;

/// Reads the login's files, so it may block.
pub type Prepare = Box<dyn FnOnce() -> anyhow::Result<Probe> + Send>;

pub async fn ask(prepare: Prepare, runtime: &Path) -> Outcome {
    let prepared = headless::prepare(prepare).await;
    let probe = prepared.map_err(anyhow::Error::from).flatten();
    let probe = probe.map_err(|error| Problem::CannotRun(format!("{error:#}")))?;
    let stream = detach::spawn(ROLE, &detach::fresh_mark(ROLE), runtime).await;
    let mut line = json_lines::Line::new(
        stream.map_err(|error| Problem::CannotRun(format!("cannot start a probe: {error}")))?,
    );
    line.send(&probe);
    let outcome = tokio::time::timeout(PATIENCE, line.next()).await.ok().flatten();
    outcome.unwrap_or_else(|| Err(Problem::Failed("Claude Code did not answer".into())))
}

/// `ccbridged --role probe`.
pub async fn main() -> anyhow::Result<()> {
    let mut line = json_lines::Line::new(detach::arrive().await?);
    if let Some(probe) = line.next::<Probe>().await {
        line.send(&run(&probe).await);
    }
    line.close().await;
    Ok(())
}

async fn run(probe: &Probe) -> Outcome {
    let lock = File::create(&probe.lock).ok().filter(|lock| lock.try_lock().is_ok());
    let _lock = lock.ok_or(Problem::CannotRun("an earlier probe is still running".into()))?;
    let cannot_run = |error| {
        Problem::CannotRun(format!("cannot run {}: {error}", probe.launch.program.display()))
    };
    let mut cli = Cli::start(&probe.launch, |_| {}).map_err(cannot_run)?;
    let began = clock::now();
    let outcome = converse(&mut cli, probe, began).await;
    cli.input = None;
    while cli.next().await.is_some() {}
    let reading = outcome?;
    // After a failed fetch the CLI gives its cached reading, and only the cache tells its age.
    let cached = State::read(&probe.state_file)
        .and_then(|state| state.usage_fetched_at())
        .filter(|_| !reading.streamed);
    Ok(Reading { fetched_at: cached.unwrap_or(reading.fetched_at), ..reading })
}

async fn converse(cli: &mut Cli, probe: &Probe, began: i64) -> Outcome {
    let mut complaint = String::new();
    cli.send(&stream::request(INITIALIZE, json!({})));
    while let Some(said) = cli.next().await {
        match said {
            Said::Line(Line::Reply(name, Ok(reply))) if name == INITIALIZE => {
                if Account::read(&reply).payer != Payer::Subscription {
                    return Err(Problem::NoLogin);
                }
                cli.send(&stream::request(GET_USAGE, json!({"skip_behaviors": true})));
            }
            Said::Line(Line::Reply(_, reply)) => {
                let quiet = probe
                    .launch
                    .env
                    .get("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC")
                    .is_some_and(|value| is_truthy(value));
                let problem = match reply {
                    Err(error) => Problem::NeedsModelCall(format!("this Claude Code cannot report usage ({error})")),
                    Ok(reply) if reply["rate_limits_available"] == false => {
                        Problem::NeedsModelCall("Claude Code cannot report the usage of an OAuth token".into())
                    }
                    Ok(_) if quiet => Problem::NeedsModelCall("Claude Code fetches no usage while CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC is set".into()),
                    Ok(reply) => match Reading::reported(&reply, began) {
                        Some(reading) if !(probe.may_call_model && is_old(probe, began)) => return Ok(reading),
                        None if reply["rate_limits"].is_object() => Problem::Failed("Claude Code reports no limit of this plan that can be read".into()),
                        _ => Problem::Failed("Claude Code could not fetch usage".into()),
                    },
                };
                if !probe.may_call_model {
                    return Err(problem);
                }
                cli.send(&stream::prompt("Reply with: ok"));
            }
            Said::Line(Line::RateLimit(info)) => {
                if let Some(reading) = Reading::streamed(&info, clock::now()) {
                    return Ok(reading);
                }
            }
            Said::Line(Line::Finished(finish)) if finish.api_status == Some(401) => {
                return Err(Problem::Failed(LOGIN_REFUSED.into()));
            }
            Said::Line(Line::Finished(_)) => {
                return Err(Problem::Failed(
                    "a model call told nothing of the plan's limits".into(),
                ));
            }
            Said::Error(line) => complaint = line,
            Said::Line(_) => {}
        }
    }
    Err(Problem::Failed(
        format!("Claude Code ended without an answer. {complaint}").trim_end().into(),
    ))
}

pub const LOGIN_REFUSED: &str = "the login was refused";

fn is_old(probe: &Probe, now: i64) -> bool {
    State::read(&probe.state_file)
        .and_then(|state| state.usage_fetched_at())
        .is_some_and(|at| now - at >= super::FRESH_FOR)
}
