//! `ccbridge ls`.

use std::path::Path;

use super::Format;
use super::output::{self, BOLD, DIM, WARN, paint};
use crate::client::Client;
use crate::config::Paths;
use crate::protocol::Snapshot;
use crate::text::{self, Revealed, Untrusted};
use crate::view;

pub fn run(paths: &Paths, format: Format) -> anyhow::Result<()> {
    let snapshot = Client::connect(paths)?.snapshot()?;
    if format.json {
        return output::json(&snapshot);
    }
    if snapshot.sessions.is_empty()
        && snapshot.active_tasks.is_empty()
        && snapshot.requests.is_empty()
    {
        return output::print(["No Claude Code session is running.".into()]);
    }
    let tables = [
        (!snapshot.requests.is_empty()).then(|| requests(&snapshot)),
        (!snapshot.sessions.is_empty()).then(|| sessions(&snapshot, &paths.home)),
        (!snapshot.active_tasks.is_empty()).then(|| {
            super::task::table(snapshot.active_tasks.iter().map(|task| &**task), &paths.home)
        }),
    ];
    output::print(tables.into_iter().flatten().collect::<Vec<_>>().join(&String::new()))
}

fn requests(snapshot: &Snapshot) -> Vec<String> {
    let header = ["REQUEST", "SESSION", "WAITED", "TOOL", "WHAT"];
    let rows = snapshot.requests.iter().map(|request| {
        let (name, tool) = (snapshot.name_of(request), request.label());
        vec![
            paint(WARN.bold(), request.id()),
            text::opening(name, 30).into(),
            text::age(request.since),
            text::opening(tool, 30).into(),
            request.preview.clone().into(),
        ]
    });
    output::table(&header, rows)
}

fn sessions(snapshot: &Snapshot, home: &Path) -> Vec<String> {
    let header = ["SESSION", "STATE", "FOLDER", "BRANCH", "TOKENS", "DOING"];
    let (mut rows, mut doing) = (Vec::new(), Vec::new());
    for session in &snapshot.sessions {
        rows.push(vec![
            paint(BOLD, text::opening(&session.name, 30)),
            output::state(session.state),
            text::line(text::tilde(session.cwd.raw(), home)).into(),
            text::opening(session.branch.as_ref().map(Untrusted::raw).unwrap_or("-"), 30).into(),
            text::quantity(session.tokens),
        ]);
        let own = |activity: &&Revealed| {
            session.agents.iter().all(|agent| agent.activity.as_ref() != Some(activity))
        };
        doing.push(view::within(
            session.cwd.raw(),
            session.activity.as_ref().filter(own).map(|activity| &**activity),
        ));
        for agent in &session.agents {
            let name = paint(DIM, format!("└ {}", text::opening(&agent.kind, 28)));
            rows.push([vec![name], vec![String::new(); 4]].concat());
            doing.push(view::within(session.cwd.raw(), agent.activity.as_deref()));
        }
    }
    let room = output::room_after(&header, &rows);
    for (row, activity) in rows.iter_mut().zip(doing) {
        row.push(text::shorten(&activity, room));
    }
    output::table(&header, rows)
}
