//! Describes one session in full, or summarizes all sessions.

use std::path::Path;

use super::{Row, Tone};
use crate::model::{Step, StepKind, TaskStatus, wire_name};
use crate::protocol::{SessionDetail, Snapshot};
use crate::text::{self, Revealed};

pub fn facts(shown: &SessionDetail, home: &Path) -> Vec<Row> {
    let session = &shown.session;
    let known = [
        ("folder", Some(text::line(text::tilde(session.cwd.raw(), home)))),
        ("branch", session.branch.as_ref().map(text::line)),
        ("id", Some(text::line(&*session.id))),
        ("pid", session.pid.map(|pid| text::line(pid.to_string()))),
        ("tokens", (shown.tokens != Default::default()).then(|| tokens(shown.tokens))),
        ("prompt", shown.last_prompt.clone()),
        ("doing", session.activity.clone()),
    ];
    let agents = session.agents.iter().map(|agent| {
        let activity = agent.activity.as_deref().unwrap_or_default();
        Row::fact("sub-agent", format!("{}  {activity}", text::line(&agent.kind)).trim_end())
    });
    let known = known.into_iter().filter_map(|(name, value)| Some(Row::fact(name, value?)));
    known.chain(agents).collect()
}

pub(super) fn tokens(counts: crate::model::TokenCounts) -> Revealed {
    let [input, output, write, read] = counts.all().map(text::quantity);
    text::line(format!("{output} out, {input} in, cache {write} written and {read} read"))
}

pub fn step(step: &Step) -> Row {
    let (mark, tone, text) = match step.kind {
        StepKind::Prompt => ('❯', Tone::Bold, &*step.text),
        StepKind::Call => ('·', Tone::Dim, &*step.text),
        StepKind::Answer => ('●', Tone::Plain, &*step.text),
        StepKind::Interrupted => ('!', Tone::Warn, "interrupted"),
    };
    let (mark, tone, text) = match step.failure {
        Some(failure) => ('✗', Tone::Warn, format!("({}) {text}", wire_name(failure))),
        None => (mark, tone, text.into()),
    };
    Row::new(format!("  {} {mark} ", text::clock(step.at_ms / 1000, "%H:%M:%S")), tone, text)
}

/// The most urgent state, and a short summary that includes no text from a session.
pub fn summary(snapshot: &Snapshot) -> (&'static str, String) {
    let (waiting, busy) = counts(snapshot);
    let queued = snapshot.count_tasks(TaskStatus::Queued)
        + snapshot.count_tasks(TaskStatus::WaitingUsageReset);
    let (state, words) = match snapshot.total {
        _ if waiting > 0 => ("waiting", format!("{waiting} waiting")),
        _ if busy > 0 => ("busy", format!("{busy} busy")),
        0 if queued > 0 => return ("idle", format!("{queued} queued")),
        0 => ("idle", "no sessions".into()),
        total => ("idle", format!("{total} idle")),
    };
    (state, if queued > 0 { format!("{words}, {queued} queued") } else { words })
}

/// How many sessions and tasks wait for a person, and how many are at work.
pub fn counts(snapshot: &Snapshot) -> (usize, usize) {
    let busy = snapshot.running.saturating_sub(snapshot.waiting);
    (
        snapshot.waiting + snapshot.count_tasks(TaskStatus::NeedsInput),
        busy + snapshot.count_tasks(TaskStatus::Running),
    )
}
