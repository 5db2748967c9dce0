//! `ccbridge ok`, `no`, `always` and `pass`.

use super::out::{self, BAD, BOLD, GOOD, paint};
use super::{Aim, Format};
use crate::client::Client;
use crate::config::Paths;
use crate::protocol::{Answered, Command, Decision, TargetFields};
use crate::text;

pub fn decide(paths: &Paths, aim: Aim, decision: Decision) -> anyhow::Result<()> {
    let target = TargetFields::named_or_only(aim.target);
    let answered =
        Client::connect(paths)?.ask(&Command::Permission { target, decision, message: None })?;
    report(&paint(GOOD, "Approved"), &answered, aim.format)
}

pub fn deny(paths: &Paths, aim: Aim, why: &[String]) -> anyhow::Result<()> {
    let mut client = Client::connect(paths)?;
    let snapshot = client.snapshot()?;
    let (mut target, mut why) = (aim.target, why.join(" "));
    // `ccbridge no "use pnpm"`: several words that name no session can only be the reason.
    let is_reason =
        |text: &mut String| text.contains(' ') && snapshot.sessions.iter().all(|s| s.name != *text);
    if why.is_empty() {
        why = target.take_if(is_reason).unwrap_or_default();
    }
    let target = TargetFields::named_or_only(target);
    let answered = client.ask(&Command::Permission {
        target,
        decision: Decision::Deny,
        message: Some(why),
    })?;
    report(&paint(BAD, "Denied"), &answered, aim.format)
}

pub fn pass(paths: &Paths, aim: Aim) -> anyhow::Result<()> {
    let target = TargetFields::named_or_only(aim.target);
    let answered = Client::connect(paths)?.ask(&Command::Pass { target })?;
    report(&paint(BOLD, "Left to the terminal"), &answered, aim.format)
}

fn report(verb: &str, answered: &Answered, format: Format) -> anyhow::Result<()> {
    if format.json {
        return out::json(answered);
    }
    let (name, tool) = (text::line(&answered.session_name), text::line(&answered.tool));
    let rule = answered.rule.as_deref().map(|rule| {
        format!(
            "The project now allows {}. Take it back with: ccbridge undo-last-allow",
            text::line(rule)
        )
    });
    out::print([format!("{verb} for {name}: {tool} {}", answered.subject)].into_iter().chain(rule))
}
