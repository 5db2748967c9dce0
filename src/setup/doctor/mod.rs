//! Checks everything that ccbridge depends on. It works with the daemon down.
//!
//! Its findings get pasted into bug reports, so they name no user, project, session or command.

mod buddy;
mod claude;
mod codex;
mod system;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

pub(super) use claude::OLDEST as OLDEST_CLAUDE;
use serde::Serialize;

use crate::client;
use crate::config::{self, Paths};
use crate::model::{Health, HealthState, MachineState, MachineStatus};
use crate::protocol::command;

const SETUP: &str = "ccbridge setup";
const CHANGED: &str = "approvals still work; upgrade ccbridge, or report it with this output";
const READABLE: &str = "make it a plain file that you can read, on a mount that responds";
/// Longer than a program is given to print its version.
const LIMIT: Duration = Duration::from_secs(15);

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    #[serde(flatten)]
    pub health: Health,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Check {
    pub(super) fn ok(name: &str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), health: Health::ok(detail), fix: None }
    }

    pub(super) fn off(name: &str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), health: Health::off(detail), fix: None }
    }

    pub(super) fn failing(name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { name: name.into(), health: Health::failing(detail), fix: Some(fix.into()) }
    }
}

pub struct Findings {
    pub checks: Vec<Check>,
    /// Whether the checks include the daemon's report on its components.
    pub is_complete: bool,
}

type Examination = fn(&Paths) -> Vec<Check>;

const EXAMINATIONS: [(&str, Examination); 15] = [
    ("programs", |_| vec![system::programs()]),
    ("config", |paths| vec![config(paths)]),
    ("unit", |paths| vec![system::unit(paths)]),
    ("claude", |_| vec![claude::cli()]),
    ("hooks", claude::hooks),
    ("registry", |paths| vec![claude::registry(paths)]),
    ("transcripts", claude::transcripts),
    ("claude.json", |paths| Vec::from_iter(claude::state_file(paths))),
    ("plugins", |paths| Vec::from_iter(claude::plugins(paths))),
    ("codex", codex::checks),
    ("inotify", |_| vec![system::inotify()]),
    ("notice", |paths| vec![system::test_notice(paths)]),
    ("git", super::worktrees::examine),
    ("buddy", buddy::checks),
    ("claude-app", super::relay::examine),
];

pub fn examine(paths: &Paths) -> Findings {
    // Each check runs on its own thread, since any path or program may hang.
    let running = EXAMINATIONS.map(|(name, examine)| {
        let (paths, (sender, found)) = (paths.clone(), mpsc::channel());
        let is_claudes = ["claude", "hooks", "registry", "transcripts", "claude.json", "plugins"]
            .contains(&name);
        std::thread::spawn(move || {
            sender.send(match is_claudes && super::has_only_codex(&paths) {
                true => {
                    Vec::from_iter((name == "claude").then(|| Check::off(name, "not installed")))
                }
                false => examine(&paths),
            })
        });
        (name, found)
    });
    let deadline = Instant::now() + LIMIT;
    let status = client::ask(paths, command::Status {});
    let mut checks = Vec::new();
    for (name, found) in running {
        let found = found.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        checks.extend(found.unwrap_or_else(|_| {
            vec![Check::failing(name, "its check did not finish", "look for a mount that hangs")]
        }));
        checks.extend((name == "unit").then(|| system::daemon(paths, &status)));
    }
    let is_complete = status.is_ok();
    checks.extend(status.iter().flat_map(|status| &status.machines).map(machine));
    add_parts(&mut checks, status.map(|status| status.health).unwrap_or_default());
    for check in &mut checks {
        check.health.detail = scrub(&check.health.detail, &paths.home);
        check.fix = check.fix.as_deref().map(|fix| scrub(fix, &paths.home));
    }
    Findings { checks, is_complete }
}

/// Adds the health of the daemon's components. A failure that is already listed counts once.
fn add_parts(checks: &mut Vec<Check>, parts: BTreeMap<String, Health>) {
    let fails = |check: &Check| check.health.state == HealthState::Failing;
    for (name, mut health) in parts {
        let read_here = match name.as_str() {
            "config" => Some("config"),
            "settings" => Some("hooks"),
            _ => None,
        };
        if checks.iter().any(|check| Some(check.name.as_str()) == read_here && fails(check)) {
            continue;
        }
        // The details of these components name projects, which a bug report must not.
        if matches!(name.as_str(), "settings" | "paths" | "folders")
            && health.state == HealthState::Failing
        {
            health.detail = "the daemon cannot use some files or folders".into();
        }
        let check = part(&name, health);
        match checks.iter_mut().find(|earlier| earlier.name == name) {
            Some(_) if check.health.state == HealthState::Ok => {}
            Some(earlier) if !fails(earlier) => *earlier = check,
            Some(_) if !fails(&check) => {}
            _ => checks.push(check),
        }
    }
}

fn config(paths: &Paths) -> Check {
    let file = paths.config_file();
    let bytes = match config::read(&file) {
        Ok(Some(bytes)) => bytes,
        Ok(None) => return Check::ok("config", "there is no file, so the defaults apply"),
        Err(error) => return Check::failing("config", format!("{error:#}"), READABLE),
    };
    match config::from_bytes(&file, &bytes) {
        Ok(_) => Check::ok("config", file.display().to_string()),
        Err(error) => {
            let (name, mistake) = (file.display().to_string(), error.to_string());
            let cause =
                mistake.lines().next().unwrap_or_default().replace(&format!("{name}:"), "line ");
            let fix = "mend that line; `ccbridge config validate` suggests how";
            Check::failing("config", format!("{name} cannot be used: {cause}"), fix)
        }
    }
}

/// What ssh said, and how the machine is reached, would name a user and a host.
fn machine(status: &MachineStatus) -> Check {
    let (name, error) = (status.name, status.last_error.as_ref());
    let last = error.map(|it| format!("{}, {} ago", it.cause.words(), crate::text::age(it.at)));
    let version = status.version.as_ref().map(|it| it.raw()).unwrap_or_default();
    match (status.state, last) {
        (MachineState::Online, last) => {
            let delay = status.delay_ms.map(|ms| format!(", {ms} ms away")).unwrap_or_default();
            let last = last.map(|last| format!("; last error: {last}")).unwrap_or_default();
            let check = Check::ok(
                "machine",
                format!("{name} is online{delay}, with ccbridge {version}{last}"),
            );
            Check {
                fix: (version != system::VERSION)
                    .then(|| format!("ccbridge machine upgrade {name}")),
                ..check
            }
        }
        (_, None) => Check::off("machine", format!("{name} is being connected")),
        (_, Some(last)) => Check::failing(
            "machine",
            format!("{name} is offline: {last}"),
            "`ccbridge machine list` says how to mend it",
        ),
    }
}

/// A part of the running daemon.
fn part(name: &str, health: Health) -> Check {
    let fix = match (name, health.state) {
        ("desktop", HealthState::Off) if health.detail.starts_with("no ") => {
            "for notifications, run a server such as dunst or mako; `ccbridge top` needs none"
        }
        (_, HealthState::Ok | HealthState::Off) => "",
        ("desktop", _) => "restart your notification server",
        ("http", _) => "ccbridge config set emit.http.addr 127.0.0.1:PORT",
        ("ble", _) => {
            "see `ccbridge device list`, and check emit.ble with: ccbridge config validate"
        }
        ("hooks", _) => SETUP,
        ("config", _) => "ccbridge config apply",
        ("settings" | "paths" | "folders", _) => "`ccbridge status` names them",
        ("claude-dirs", _) => "bring its mount back, or take it out of claude.dirs",
        ("config-copy", _) => "free some disk space, and make the state folder writable",
        ("ntfy", _) => {
            "check the network and [emit.phone.ntfy]; `ccbridge phone ntfy` sets it up again"
        }
        ("telegram", _) => "check the network; `ccbridge phone telegram` sets it up again",
        ("web", _) => "ccbridge config set emit.web.addr 127.0.0.1:PORT",
        ("web-push", _) => {
            "check the network, or turn notifications off and on again in the web app"
        }
        ("claude-app", _) => "`ccbridge phone claude` says what is missing",
        ("phone-cmd", _) => {
            "run emit.phone.command by hand, with CCBRIDGE_TITLE and CCBRIDGE_BODY set"
        }
        ("wake", _) => "check tasks.wake_command and CC_BRIDGE_WAKE_COMMAND",
        ("watches", _) => {
            "raise fs.inotify.max_user_watches and max_user_instances with sysctl, then restart the daemon"
        }
        ("tokens", _) if health.detail.starts_with("cannot read") => "make the file readable",
        ("set-aside", _) => {
            "restart the daemon to clear this; `sqlite3 FILE .recover` may get a database's rows back"
        }
        ("history" | "tokens" | "tasks", _) if health.detail.contains("a newer ccbridge") => {
            "upgrade ccbridge"
        }
        ("history" | "tokens" | "tasks", _) => {
            "free some disk space; the daemon then goes on by itself"
        }
        _ => "restart the daemon; if that does not help, report it with this output",
    };
    Check { name: name.into(), health, fix: Some(fix.into()).filter(|_| !fix.is_empty()) }
}

/// Removes the home folder, quoted values, and transcript paths, which reveal their project.
fn scrub(text: &str, home: &Path) -> String {
    let mut text = match home.to_str().filter(|home| home.len() > 1) {
        Some(home) => text.replace(home.trim_end_matches('/'), "~"),
        None => text.into(),
    };
    if let Some((before, after)) = text.split_once("/projects/") {
        text = format!("{before}/projects/…{}", after.find(": ").map_or("", |end| &after[end..]));
    }
    match (text.find('"'), text.rfind('"')) {
        (Some(first), Some(last)) if first < last => {
            format!("{}…{}", &text[..=first], &text[last..])
        }
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_failing_part_is_a_problem() {
        for name in ["config", "settings", "hooks", "registry", "paths", "ntfy", "a later one"] {
            let mut checks = ["config", "hooks", "registry"].map(|name| Check::ok(name, "")).into();
            add_parts(&mut checks, [(name.into(), Health::failing("why"))].into());
            let mut failing = checks.iter().filter(|it| it.health.state == HealthState::Failing);
            assert!(failing.any(|check| check.name == name && check.fix.is_some()), "{name}");
        }
    }

    #[test]
    fn nothing_personal_is_left() {
        for (text, left) in [
            (
                "cannot read /home/dev/.claude/projects/-home-dev-x/1.jsonl: gone",
                "cannot read ~/.claude/projects/…: gone",
            ),
            (
                r#"invalid type: string "a \"b\"", expected u32"#,
                r#"invalid type: string "…", expected u32"#,
            ),
        ] {
            assert_eq!(scrub(text, "/home/dev".as_ref()), left);
        }
    }
}
