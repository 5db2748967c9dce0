//! Checks everything that ccbridge depends on. It works with the daemon down.
//!
//! Its findings get pasted into bug reports, so they name no user, project, session or command.

mod buddy;
mod claude;
mod system;

use std::path::Path;

use serde::Serialize;

use crate::client;
use crate::config::{self, Paths};
use crate::protocol::{Command, Condition, Health, Status};

const SETUP: &str = "ccbridge setup";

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

    fn off(name: &str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), health: Health::off(detail), fix: None }
    }

    pub(super) fn failing(name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { name: name.into(), health: Health::failing(detail), fix: Some(fix.into()) }
    }
}

pub fn examine(paths: &Paths) -> Vec<Check> {
    let status = client::ask::<Status>(paths, &Command::Status);
    let mut checks = vec![
        system::programs(),
        config(paths),
        system::unit(paths),
        system::daemon(paths, &status),
    ];
    checks.push(claude::cli());
    checks.extend(claude::hooks(paths));
    checks.extend([claude::registry(paths), claude::transcripts(paths), system::inotify()]);
    checks.extend(buddy::checks(paths));
    for (name, health) in status.map(|status| status.health).unwrap_or_default() {
        let earlier = checks.iter().position(|check| check.name == name);
        let check = part(&name, health);
        match (name.as_str(), earlier) {
            // Their details quote the files, which were checked above.
            ("settings" | "config", _) if check.health.state == Condition::Failing => {}
            (_, Some(_)) if check.health.state == Condition::Ok => {}
            (_, Some(earlier)) if checks[earlier].health.state != Condition::Failing => {
                checks[earlier] = check
            }
            (_, Some(_)) => {}
            (_, None) => checks.push(check),
        }
    }
    for check in &mut checks {
        check.health.detail = scrub(&check.health.detail, &paths.home);
        check.fix = check.fix.as_deref().map(|fix| scrub(fix, &paths.home));
    }
    checks
}

fn config(paths: &Paths) -> Check {
    let file = paths.config_file();
    match config::load(&file) {
        Ok(_) if file.exists() => Check::ok("config", file.display().to_string()),
        Ok(_) => Check::ok("config", "there is no file, so the defaults apply"),
        Err(_) => Check::failing(
            "config",
            format!("{} cannot be used", file.display()),
            "`ccbridge config validate` names the line",
        ),
    }
}

/// A part of the running daemon.
fn part(name: &str, health: Health) -> Check {
    let fix = match (name, health.state) {
        ("desktop", Condition::Off) if health.detail.starts_with("no ") => {
            "for notifications, run a server such as dunst or mako; `ccbridge top` needs none"
        }
        (_, Condition::Ok | Condition::Off) => "",
        ("desktop", _) => "restart your notification server",
        ("http", _) => "ccbridge config set emit.http.addr 127.0.0.1:PORT",
        ("ble", _) => "check emit.ble with: ccbridge config validate",
        ("hooks", _) => SETUP,
        ("ntfy", _) => {
            "check the network and [emit.phone.ntfy]; `ccbridge phone ntfy` sets it up again"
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
        ("history" | "tokens" | "tasks", _) => "free some disk space, then restart the daemon",
        _ => "restart the daemon; if that does not help, report it with this output",
    };
    Check { name: name.into(), health, fix: Some(fix.into()).filter(|_| !fix.is_empty()) }
}

/// Takes out the home folder, a transcript's path, which spells its project's, and quoted values.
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

fn version_of(program: &Path) -> Option<String> {
    crate::process::version_of(std::process::Command::new(program))
}

#[cfg(test)]
mod tests {
    use super::*;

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
