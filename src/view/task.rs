//! Tasks and usage, in words.

use std::path::Path;

use super::{Row, Tone};
use crate::protocol::{Payer, Task, TaskStatus, Usage, UsageStatus, Window, word};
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

/// Its goal, and what it is doing or waiting for.
pub fn gist(task: &Task) -> String {
    let doing = task.message.as_deref().map(text::line).or(task.activity.clone());
    text::opening(&task.goal, 50) + &doing.map(|doing| format!(" · {doing}")).unwrap_or_default()
}

pub fn facts(task: &Task, home: &Path) -> Vec<Row> {
    let line = |text: &Option<String>| text.as_deref().map(text::line);
    let mode = if task.synthetic { "no tools".into() } else { word(task.mode) };
    let known = [
        ("goal", Some(text::line(&task.goal))),
        ("why", line(&task.message)),
        ("doing", task.activity.clone()),
        ("folder", Some(format!("{} ({mode})", text::line(&text::tilde(&task.workdir, home))))),
        ("model", line(&task.served_model).or(line(&task.model))),
        ("paid by", task.payer.map(|who| payer(who).into())),
        ("warning", line(&task.warning)),
        ("warning", task.cleanup_required.then(|| "some of its processes could not be ended, and its folder takes no work until they are gone".into())),
        ("deadline", task.deadline.map(text::moment)),
        ("attempt", (task.attempt > 1).then(|| task.attempt.to_string())),
        ("session", line(&task.session_id)),
        ("tokens", task.tokens.map(super::session::tokens)),
    ];
    known.into_iter().filter_map(|(name, value)| Some(Row::fact(name, value?))).collect()
}

/// `5h 41% · week 12%`, if there is a reading.
pub fn usage(usage: &Usage) -> Option<(Tone, String)> {
    let used = |window: Window| text::percent(window.used_pct.floor());
    let (tone, note) = match usage.status {
        UsageStatus::Ok if usage.blocking().next().is_some() => (Tone::Warn, String::new()),
        UsageStatus::Ok => (Tone::Dim, String::new()),
        status => (Tone::Dim, format!(" ({})", word(status).to_lowercase().replace('_', " "))),
    };
    Some((tone, format!("5h {} · week {}{note}", used(usage.five_hour?), used(usage.weekly?))))
}
