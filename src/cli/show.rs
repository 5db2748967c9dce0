//! `ccbridge show`.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use super::TargetArgs;
use super::output::{self, BOLD, DIM, WARN, paint};
use crate::config::Paths;
use crate::model::{RequestDetail, RequestKind, Step, StepKind};
use crate::protocol::{SessionDetail, Snapshot, TargetFields, command};
use crate::sys::process;
use crate::view::{self, Row, Tone};
use crate::{client, text};

const EXIT_LIMIT: Duration = Duration::from_secs(3);

pub fn run(paths: &Paths, args: TargetArgs, follow: bool) -> anyhow::Result<()> {
    let target = TargetFields::named_or_only(args.target);
    let shown: SessionDetail = client::ask(paths, command::Show { target })?;
    if args.format.json {
        output::json(&shown)?;
    } else {
        output::print(whole(&shown, &paths.home))?;
    }
    if !follow {
        return Ok(());
    }
    output::exit_with_reader();
    let mut follower = Follower { paths, json: args.format.json, last: shown };
    client::follow(paths, |snapshot| match follower.update(snapshot) {
        Ok(true) => ControlFlow::Continue(()),
        end => ControlFlow::Break(end.map(drop)),
    })
}

fn whole(shown: &SessionDetail, home: &Path) -> Vec<String> {
    let session = &shown.session;
    let mut lines = vec![format!(
        "{}  {}",
        paint(BOLD, text::line(&session.name)),
        output::state(session.state)
    )];
    lines.extend(output::rows(view::session(shown, home)));
    lines.extend((!shown.recent.is_empty()).then(String::new));
    lines.extend(output::rows(shown.recent.iter().map(view::step)));
    lines.extend(shown.requests.iter().flat_map(|detail| request(detail, home)));
    lines
}

fn request(detail: &RequestDetail, home: &Path) -> Vec<String> {
    let (request, id) = (&detail.request, detail.request.id());
    let how = match request.kind {
        RequestKind::Permission if request.task_id.is_some() => format!("ccbridge ok|no {id}"),
        RequestKind::Permission if request.always.is_some() => {
            format!("ccbridge ok|always|no|pass {id}")
        }
        RequestKind::Permission => format!("ccbridge ok|no|pass {id}"),
        RequestKind::Question => {
            format!("ccbridge answer {id}{}", " CHOICE".repeat(detail.questions.len()))
        }
        RequestKind::Plan => format!("ccbridge answer {id} NUMBER, or ccbridge no {id} FEEDBACK"),
        RequestKind::Terminal => format!("in its terminal: ccbridge focus {id}"),
    };
    let waited = paint(DIM, format!("waiting {}", text::age(request.since)));
    let heading =
        format!("\n{}  {}  {waited}", paint(WARN.bold(), id), text::line(request.label()));
    let rows = view::request(detail, home).into_iter().chain([Row::fact("answer", how)]);
    std::iter::once(heading).chain(output::rows(rows)).collect()
}

struct Follower<'a> {
    paths: &'a Paths,
    json: bool,
    last: SessionDetail,
}

impl Follower<'_> {
    /// Prints what is new. Returns whether the session lives.
    fn update(&mut self, snapshot: Option<&Snapshot>) -> anyhow::Result<bool> {
        let Some(snapshot) = snapshot else {
            return self.note("the daemon is down; waiting for it").map(|()| true);
        };
        let before = &self.last.session;
        // Matches the session by its process, which lasts through `/clear`.
        let same = |id: &str, pid| before.pid.map_or(*id == *before.id, |own| pid == Some(own));
        let Some(session) = snapshot.sessions.iter().find(|session| same(&session.id, session.pid))
        else {
            // The process may be between two sessions, or a restarted daemon may not know it yet.
            // A CLI also ends its session a moment before it exits, and no later state tells of that.
            if before.pid.is_some_and(|pid| !process::exits_within(pid, EXIT_LIMIT)) {
                return Ok(true);
            }
            return self.note("the session has ended").map(|()| false);
        };
        let target = TargetFields::session(session, snapshot);
        // This fails if the session or the daemon has just gone. The next snapshot shows that.
        let Ok(shown) = client::ask(self.paths, command::Show { target }) else {
            return Ok(true);
        };
        if !self.json {
            output::print(self.news(&shown))?;
        } else if serde_json::to_value(&shown)? != serde_json::to_value(&self.last)? {
            output::json(&shown)?;
        }
        self.last = shown;
        Ok(true)
    }

    fn news(&self, shown: &SessionDetail) -> Vec<String> {
        let last = &self.last;
        // A restarted daemon numbers the steps afresh, and dates a prompt a little differently.
        let same = |old: &Step, step: &Step| {
            old.text == step.text
                && (old.at_ms == step.at_ms
                    || old.kind == StepKind::Prompt && old.at_ms.abs_diff(step.at_ms) < 500)
        };
        let fresh =
            shown.recent.iter().filter(|step| !last.recent.iter().any(|old| same(old, step)));
        let missing_from = |other: &SessionDetail, detail: &RequestDetail| {
            other.requests.iter().all(|d| d.request.id() != detail.request.id())
        };
        let settled = last.requests.iter().filter(|detail| missing_from(shown, detail));
        let mut lines = output::rows(settled.map(|detail| {
            Row::new("  ", Tone::Dim, format!("{} is settled", detail.request.id()))
        }));
        lines.extend(output::rows(fresh.map(view::step)));
        let raised = shown.requests.iter().filter(|detail| missing_from(last, detail));
        lines.extend(raised.flat_map(|detail| request(detail, &self.paths.home)));
        if shown.session.running != last.session.running && !shown.session.running {
            lines.push(paint(DIM, "  idle"));
        }
        lines
    }

    fn note(&self, note: &str) -> anyhow::Result<()> {
        output::print((!self.json).then(|| paint(DIM, format!("  {note}"))))
    }
}
