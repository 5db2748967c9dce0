//! Tasks and usage, in words.

use std::path::Path;

use super::{Row, Tone};
use crate::model::{Payer, Task, TaskStatus, Usage, UsageStatus, UsageWindow, wire_name};
use crate::text;

pub fn status(status: TaskStatus) -> (Tone, &'static str) {
    match status {
        TaskStatus::Created => (Tone::Dim, "created"),
        TaskStatus::Queued => (Tone::Plain, "queued"),
        TaskStatus::WaitingUsageReset => (Tone::Plain, "waits for reset"),
        TaskStatus::Running => (Tone::Good, "running"),
        TaskStatus::NeedsInput => (Tone::Warn, "needs input"),
        TaskStatus::Completed => (Tone::Good, "completed"),
        TaskStatus::Failed => (Tone::Bad, "failed"),
        TaskStatus::Cancelled => (Tone::Dim, "cancelled"),
        TaskStatus::Interrupted => (Tone::Warn, "interrupted"),
    }
}

pub fn payer(payer: Payer) -> &'static str {
    match payer {
        Payer::Subscription => "your subscription",
        Payer::ApiKey => "an API key",
        Payer::Bedrock => "Amazon Bedrock",
        Payer::Vertex => "Google Vertex AI",
        Payer::Foundry => "Microsoft Foundry",
        Payer::OtherProvider => "another provider",
        Payer::Nobody => "nobody: Claude Code is not logged in",
    }
}

/// A task's goal, and what it is doing or waiting for.
pub fn gist(task: &Task) -> String {
    let doing = task.message.as_ref().map(text::line).or(task.activity.clone());
    text::opening(&task.goal, 50).to_string()
        + &doing.map(|doing| format!(" · {doing}")).unwrap_or_default()
}

pub fn facts(task: &Task, home: &Path) -> Vec<Row> {
    let line = |text: &Option<String>| text.as_deref().map(text::line);
    let mode = if task.synthetic { "no tools".into() } else { wire_name(task.mode) };
    let known = [
        ("goal", Some(text::line(&task.goal))),
        ("why", task.message.as_ref().map(text::line)),
        ("doing", task.activity.clone()),
        ("folder", Some(text::line(format!("{} ({mode})", text::tilde(&task.workdir, home))))),
        ("model", line(&task.served_model).or(line(&task.model))),
        ("paid by", task.payer.map(|who| payer(who).into())),
        ("warning", line(&task.warning)),
        ("warning", task.cleanup_required.then(|| "some of its processes could not be ended, and its folder takes no work until they are gone".into())),
        ("deadline", task.deadline.map(text::moment).map(text::line)),
        ("attempt", (task.attempt > 1).then(|| text::line(task.attempt.to_string()))),
        ("session", line(&task.session_id)),
        ("tokens", task.tokens.map(super::session::tokens)),
    ];
    known.into_iter().filter_map(|(name, value)| Some(Row::fact(name, value?))).collect()
}

/// `5h 41% · week 12%`, and any other limit that is the tightest. `None` without a reading.
pub fn usage(usage: &Usage) -> Option<(Tone, String)> {
    usage.fetched_at?;
    let (tone, note) = match usage.status {
        UsageStatus::Ok if usage.is_blocked() => (Tone::Warn, String::new()),
        UsageStatus::Ok => (Tone::Dim, String::new()),
        status => (Tone::Dim, format!(" ({})", wire_name(status).to_lowercase().replace('_', " "))),
    };
    let shown = usage.limits().filter(|&(limit, _)| {
        matches!(limit, Usage::FIVE_HOUR | Usage::WEEKLY) || usage.is_tightest(limit)
    });
    let parts: Vec<_> = shown.map(limit).collect();
    let words = if parts.is_empty() { "no limit".into() } else { parts.join(" · ") };
    Some((tone, words + &note))
}

/// `opus 97%`. A bar prints it unescaped, so a model's name keeps only its plain characters.
pub fn limit((limit, window): (&str, UsageWindow)) -> String {
    let plain = |c: &char| c.is_ascii_alphanumeric() || " .-".contains(*c);
    let name = match limit {
        Usage::FIVE_HOUR => "5h".into(),
        Usage::WEEKLY => "week".into(),
        other => other.chars().filter(plain).take(20).collect::<String>(),
    };
    format!("{name} {}", text::percent(window.used_pct.floor()))
}
