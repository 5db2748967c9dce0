//! `ccbridge selftest`: a made-up request, through the real hook and every surface.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::ControlFlow;
use std::process::{self, Child, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde_json::json;

use super::Format;
use super::output::{self, BAD, BOLD, DIM, GOOD, paint};
use super::phone::CHANNELS;
use crate::client::{self, Client};
use crate::config::Paths;
use crate::model::{
    By, Decision, Health, HealthState, HistoryRow, Outcome, RequestId, SELFTEST, Via,
};
use crate::protocol::{Status, TargetFields, command};
use crate::{setup, text};

const ARRIVAL_LIMIT: Duration = Duration::from_secs(5);
const NO_HOOKS: &str = "Claude Code would run none of ccbridge's hooks; run `ccbridge setup`, or see why with `ccbridge doctor`";
const SURFACES: [&str; 4] = ["desktop", "ble", "http", "ctrl"];

enum Observed {
    Raised(RequestId),
    Typed(String),
    /// Holds what the hook printed.
    HookEnded(String),
}

pub fn run(paths: &Paths, seconds: u32, format: Format) -> anyhow::Result<ExitCode> {
    let say = |line: String| output::print((!format.json).then_some(line));
    Client::connect(paths)?;
    let command = match setup::has_only_codex(paths) {
        // No hook is registered then, and the surfaces can be tried all the same.
        true => setup::own_hook_command()?,
        false => setup::hook_command(paths).context(NO_HOOKS)?,
    };
    let session = format!("{SELFTEST}{}", process::id());
    let (tell, happenings) = mpsc::channel();
    let mut hook = start_hook(&command, &session, paths, tell.clone())?;
    watch(paths.clone(), session.clone(), tell.clone());
    let Ok(Observed::Raised(id)) = happenings.recv_timeout(ARRIVAL_LIMIT) else {
        let _ = hook.kill();
        return outcome(paths, &session, "", &[], format);
    };
    say(format!("{} {:<10} raised the test request {id}", paint(GOOD, "✓"), "hook"))?;
    let surfaces = surfaces(paths, id)?;
    for (name, health) in &surfaces {
        let mark = match health.state {
            HealthState::Ok => paint(GOOD, "✓"),
            HealthState::Off => paint(DIM, "·"),
            HealthState::Failing => paint(BAD, "✗"),
        };
        say(format!("{mark} {name:<10} {}", text::line(&health.detail)))?;
    }
    say(format!(
        "\nNothing will run. Answer it anywhere: its notification, `ccbridge top`, `ccbridge ok {id}`,\n{}",
        paint(BOLD, "or here, with y or n and Enter.")
    ))?;
    std::thread::spawn(move || {
        std::io::stdin()
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| tell.send(Observed::Typed(line)))
    });

    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    let printed = loop {
        match happenings.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Observed::HookEnded(printed)) => break printed,
            Ok(Observed::Typed(line)) => {
                let decision = match line.trim().to_lowercase().as_str() {
                    "y" | "yes" => Decision::Once,
                    "n" | "no" => Decision::Deny,
                    _ => continue,
                };
                // If another answer came first, the hook reports that one.
                let _ = client::ask(
                    paths,
                    command::Permission {
                        target: TargetFields::from(id),
                        decision,
                        message: None,
                        grant: None,
                    },
                );
            }
            Ok(Observed::Raised(_)) => {}
            Err(_) => break String::new(),
        }
    };
    let _ = hook.kill();
    // By now each surface has tried to show the request.
    let (later, mut surfaces) = (client::ask(paths, command::Status {})?.health, surfaces);
    for (name, health) in &mut surfaces {
        if let Some(failing) =
            later.get(*name).filter(|later| later.state == HealthState::Failing && *later != health)
        {
            *health = failing.clone();
            say(format!("{} {name:<10} {}", paint(BAD, "✗"), text::line(&health.detail)))?;
        }
    }
    outcome(paths, &session, &printed, &surfaces, format)
}

/// Runs the hook as Claude Code does, but with no suggestions, so no fallback or Always applies.
fn start_hook(
    command: &str,
    session: &str,
    paths: &Paths,
    tell: mpsc::Sender<Observed>,
) -> anyhow::Result<Child> {
    let payload = json!({
        "hook_event_name": "PermissionRequest", "session_id": session, "cwd": paths.home.to_string_lossy(),
        "tool_name": "Bash", "tool_input": {"command": "echo 'A test of ccbridge. Nothing will run.'"},
    });
    let mut shell = process::Command::new("/bin/sh");
    shell.args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::piped());
    // The made-up session then ends whenever this process does.
    shell.env("CLAUDE_PID", process::id().to_string()).env("CLAUDE_CODE_SESSION_ATTENDED", "1");
    let mut hook = shell.spawn().context("cannot run the hook")?;
    // A hook that is gone reads nothing, which shows as a request that never came.
    let _ = hook.stdin.take().map(|mut input| input.write_all(payload.to_string().as_bytes()));
    let output = hook.stdout.take().context("the hook has no output")?;
    std::thread::spawn(move || {
        tell.send(Observed::HookEnded(std::io::read_to_string(output).unwrap_or_default()))
    });
    Ok(hook)
}

fn watch(paths: Paths, session: String, tell: mpsc::Sender<Observed>) {
    std::thread::spawn(move || {
        let id = client::follow(&paths, false, |snapshot| {
            let mut requests = snapshot.iter().flat_map(|snapshot| &snapshot.requests);
            let ours = requests.find(|request| *request.prompt.session_id == *session);
            ours.map_or(ControlFlow::Continue(()), |request| ControlFlow::Break(request.id()))
        });
        tell.send(Observed::Raised(id))
    });
}

fn surfaces(paths: &Paths, id: RequestId) -> anyhow::Result<Vec<(&'static str, Health)>> {
    let mut status: Status = client::ask(paths, command::Status {})?;
    let tried = |name| {
        let health = status.health.remove(name)?;
        let url = health.detail.strip_prefix("http://").and_then(|url| url.strip_suffix("/status"));
        Some((
            name,
            match url.filter(|_| health.state == HealthState::Ok).map(fetch_status) {
                Some(Ok(body)) if !body.contains(&id.to_string()) => {
                    Health::failing("/status does not list the request")
                }
                Some(Err(error)) => Health::failing(format!("cannot fetch /status: {error}")),
                _ => health,
            },
        ))
    };
    let all = SURFACES.into_iter().chain(CHANNELS).filter_map(tried);
    Ok(all
        .filter(|(name, health)| !CHANNELS.contains(name) || health.state != HealthState::Off)
        .collect())
}

fn fetch_status(address: &str) -> std::io::Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(ARRIVAL_LIMIT))?;
    stream.write_all(b"GET /status HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut response).map(|_| response)
}

fn outcome(
    paths: &Paths,
    session: &str,
    printed: &str,
    surfaces: &[(&str, Health)],
    format: Format,
) -> anyhow::Result<ExitCode> {
    let history = client::ask(
        paths,
        command::History {
            limit: Some(1),
            session: Some(session.into()),
            before: None,
            search: None,
        },
    );
    let row = history.ok().and_then(|mut history| history.rows.pop());
    let decided = printed.contains("\"behavior\"")
        && row.as_ref().is_none_or(|row| row.by != Some(By::Timeout));
    if row.is_none() && surfaces.is_empty() && !decided {
        bail!("the hook brought no request to the daemon; see why with: ccbridge doctor");
    }
    let ok = decided && surfaces.iter().all(|(_, health)| health.state != HealthState::Failing);
    if format.json {
        let surfaces: serde_json::Map<_, _> =
            surfaces.iter().map(|(name, health)| ((*name).into(), json!(health))).collect();
        output::json(&json!({"ok": ok, "surfaces": surfaces, "request": row}))?;
    } else if decided {
        let who = row.as_ref().map_or("Answered".into(), who_answered);
        output::print([format!(
            "\n{} {who}, and the hook gave that answer as it would to Claude Code.",
            paint(GOOD, "✓")
        )])?;
    } else {
        output::complain("ccbridge", ["nobody answered the test request"]);
    }
    Ok(ExitCode::from(u8::from(!ok)))
}

fn who_answered(row: &HistoryRow) -> String {
    let verb = if row.outcome == Outcome::Denied { "Denied" } else { "Approved" };
    let client = text::line(row.client.as_deref().unwrap_or_default());
    let place = match row.via {
        _ if client.ends_with(&format!("(pid {})", process::id())) => "here".into(),
        Some(Via::Desktop) => format!("on the desktop ({client})"),
        Some(Via::Phone) => format!("on the phone ({client})"),
        _ => format!("by {client}"),
    };
    format!("{verb} {place} after {}", text::duration(row.waited_ms.unwrap_or_default()))
}
