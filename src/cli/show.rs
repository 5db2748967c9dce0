//! `ccbridge show`.

use std::path::Path;

use super::Aim;
use super::out::{self, BOLD, DIM, WARN, paint};
use crate::client::Client;
use crate::config::Paths;
use crate::protocol::{Command, Detail, Kind, Session, Shown, TargetFields};
use crate::text;

pub fn run(paths: &Paths, aim: Aim) -> anyhow::Result<()> {
    let target = TargetFields::named_or_only(aim.target);
    let shown: Shown = Client::connect(paths)?.ask(&Command::Show { target })?;
    if aim.format.json {
        return out::json(&shown);
    }
    let mut lines = session(&shown.session, &paths.home);
    for detail in &shown.requests {
        lines.push(String::new());
        lines.extend(request(detail, &paths.home));
    }
    out::print(lines)
}

fn facts(facts: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Vec<String> {
    let known = facts
        .into_iter()
        .filter_map(|(name, value)| Some(vec![paint(DIM, format!("  {name}")), value?]));
    out::table(&[], known)
}

fn session(session: &Session, home: &Path) -> Vec<String> {
    let mut known = vec![
        ("folder", Some(text::line(&text::tilde(&session.cwd, home)))),
        ("branch", session.branch.as_deref().map(text::line)),
        ("id", Some(text::line(&session.id))),
        ("pid", session.pid.map(|pid| pid.to_string())),
        ("doing", session.activity.clone()),
    ];
    known.extend(session.agents.iter().map(|agent| {
        let activity = agent.activity.as_deref().unwrap_or_default();
        ("sub-agent", Some(format!("{}  {activity}", text::line(&agent.kind))))
    }));
    let mut lines =
        vec![format!("{}  {}", paint(BOLD, text::line(&session.name)), out::state(session.state))];
    lines.extend(facts(known));
    lines
}

/// Behind a bar, so that no line of it can pass for one of ours.
fn quoted(raw: &str) -> impl Iterator<Item = String> {
    text::block(raw).into_iter().map(|line| format!("  {} {line}", paint(DIM, "│")))
}

fn request(detail: &Detail, home: &Path) -> Vec<String> {
    let Detail { request, action, .. } = detail;
    let id = request.id();
    let (tool, waited) = (text::line(&request.prompt.tool), out::age(request.since));
    let mut lines = vec![format!(
        "{}  {tool}  {}",
        paint(WARN.bold(), id),
        paint(DIM, format!("waiting {waited}"))
    )];
    lines.extend(quoted(&action.subject));
    lines.extend(action.note.as_deref().map(|note| format!("  {}", text::line(note))));
    lines.extend(action.body.iter().flat_map(|body| quoted(body)));
    let always = request.always.as_deref().map(|rule| format!("adds {}", text::line(rule)));
    let answer = match (request.kind, &always) {
        (Kind::Permission, Some(_)) => format!("ccbridge ok|always|no|pass {id}"),
        (Kind::Permission, None) => format!("ccbridge ok|no|pass {id}"),
        _ => "in its terminal".into(),
    };
    lines.extend(facts([
        ("in", Some(text::line(&text::tilde(&request.prompt.cwd, home)))),
        ("sub-agent", request.prompt.agent_type.as_deref().map(text::line)),
        ("always", always.or(detail.no_always.as_ref().map(|why| format!("not offered: {why}")))),
        ("answer", Some(answer)),
    ]));
    lines
}
