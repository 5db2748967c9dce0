//! `ccbridge doctor`.

use std::process::ExitCode;

use serde_json::json;

use super::Format;
use super::output::{self, BAD, BOLD, DIM, GOOD, paint};
use crate::config::Paths;
use crate::model::HealthState;
use crate::setup::doctor;
use crate::text;

pub fn run(paths: &Paths, format: Format) -> anyhow::Result<ExitCode> {
    let doctor::Findings { checks, is_complete } = doctor::examine(paths);
    let failing = checks.iter().filter(|check| check.health.state == HealthState::Failing).count();
    if format.json {
        output::json(&json!({"ok": failing == 0, "complete": is_complete, "checks": checks}))?;
    } else {
        let mut lines = lines(&checks);
        lines.push(match failing {
            0 if is_complete => "\nAll is well.".into(),
            0 => "\nNo problem in what could be checked.".into(),
            failing => format!("\n{}.", text::count(failing, "problem")),
        });
        output::print(lines)?;
    }
    Ok(ExitCode::from(u8::from(failing > 0)))
}

pub fn lines(checks: &[doctor::Check]) -> Vec<String> {
    let mut lines = Vec::new();
    for check in checks {
        let mark = match check.health.state {
            HealthState::Ok => paint(GOOD, "✓"),
            HealthState::Off => paint(DIM, "·"),
            HealthState::Failing => paint(BAD.bold(), "✗"),
        };
        lines.push(format!("{mark} {:<12} {}", check.name, text::line(&check.health.detail)));
        lines.extend(
            check
                .fix
                .iter()
                .map(|fix| format!("{:15}{} {}", "", paint(BOLD, "Fix:"), text::line(fix))),
        );
    }
    lines
}
