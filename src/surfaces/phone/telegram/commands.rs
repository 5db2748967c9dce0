//! The chat's commands. They show only what the config lets go to the phone.

use super::super::filter::Filter;
use super::super::message::{self, Message};
use super::{NAME, Telegram};
use crate::api::Principal;
use crate::model::name::{self, Fit, Named};
use crate::model::{Refusal, Session, Via};
use crate::protocol::{Snapshot, TargetFields, command};
use crate::{text, view};

/// Each command, with its line in the chat's menu.
pub const ALL: [(&str, &str); 7] = [
    ("ls", "The sessions, and what each waits for"),
    ("usage", "The plan's limits, and what was spent"),
    ("tasks", "The tasks that run or wait for you"),
    ("stop", "Stop the session that you name"),
    ("away", "Send everything here at once"),
    ("back", "You are at the desk again"),
    ("help", "These commands"),
];
const MAX_BYTES: usize = 3000;
const LINE_COLUMNS: usize = 90;

/// The command's name and its argument. A lone `/word` is one too, so that a mistyped command denies
/// nothing. Any other text with a slash, such as a path, is none.
pub fn parse(text: &str) -> Option<(String, &str)> {
    let (word, argument) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    let name = word
        .strip_prefix('/')
        .filter(|rest| !rest.contains('/'))?
        .split('@')
        .next()?
        .to_lowercase();
    let is_lone_word = argument.is_empty() && name.chars().all(char::is_alphabetic);
    (is_lone_word || name == "start" || ALL.iter().any(|it| it.0 == name))
        .then_some((name, argument.trim()))
}

pub async fn run(Telegram { handle, paths, .. }: &Telegram, name: &str, argument: &str) -> Message {
    let (who, config) =
        (Principal::person(Via::Phone, NAME), handle.config.borrow().emit.phone.clone());
    let mut filter = Filter::new(&config, paths);
    filter.refresh().await;
    let snapshot = handle.snapshot.borrow().clone();
    let said = match name {
        "ls" | "tasks" | "stop" if !config.details => {
            Ok(only("With details = false, no session or task is named here."))
        }
        "ls" => Ok(sessions(&snapshot, &filter)),
        "tasks" => Ok(tasks(&snapshot, &filter)),
        "usage" => Ok(usage(&snapshot)),
        "stop" => match find(argument, &snapshot, &filter) {
            Ok(target) => handle
                .ask(who, command::Stop { target })
                .await
                .map(|it| only(&view::stopped(&it).1)),
            Err(refusal) => Err(refusal),
        },
        "away" | "back" => {
            handle.ask(who, command::Away { on: Some(name == "away") }).await.map(|it| match it {
                _ if it.said => {
                    only("You are away: requests and finished turns come here at once.")
                }
                _ if it.locked => {
                    only("The screen is still locked, so requests keep coming here at once.")
                }
                _ => only("You are back: only what waits at the desk comes here."),
            })
        }
        _ => Ok(list(
            "Press a card's buttons, or reply to it. The commands are:",
            ALL.map(|(name, what)| format!("/{name}  {what}")),
        )),
    };
    said.unwrap_or_else(|refusal| list(&message::short(&refusal.message, 300), refusal.candidates))
}

fn only(title: &str) -> Message {
    Message { title: text::mask(title).to_string(), ..Message::default() }
}

/// The lines must be revealed. Those that do not fit are counted.
fn list(title: &str, lines: impl IntoIterator<Item = String>) -> Message {
    let (mut shown, mut more) = (String::new(), 0);
    for line in lines {
        match more == 0 && shown.len() + line.len() < MAX_BYTES {
            true => shown += &format!("{}\n", text::mask(&line)),
            false => more += 1,
        }
    }
    let footer = if more > 0 { format!("and {more} more") } else { String::new() };
    Message { text: shown, footer, ..only(title) }
}

/// Masking comes first, since a cut key may no longer look like one.
fn brief(revealed: &str) -> String {
    text::shorten(&text::mask(revealed), Some(LINE_COLUMNS)).to_string()
}

fn sessions(snapshot: &Snapshot, filter: &Filter) -> Message {
    let mut sessions = snapshot.sessions_by_urgency();
    sessions.retain(|session| filter.takes_session(session, snapshot));
    let line = |session: &&Session| {
        let asked = snapshot.requests_of(session).next();
        let what = match asked {
            Some(request) if filter.takes(request, snapshot) => {
                format!("{}: {}", text::opening(request.label(), 40), request.line())
            }
            Some(_) => String::new(),
            None => session.summary.as_deref().unwrap_or(view::doing(session)).into(),
        };
        let lines = format!(
            "{} · {}\n  {}",
            text::opening(&session.name, 40),
            view::state(session).1,
            brief(&what)
        );
        lines.trim_end().to_owned()
    };
    let offline = view::offline(&snapshot.machines);
    list(
        &text::count(sessions.len(), "session"),
        offline.into_iter().chain(sessions.iter().map(line)),
    )
}

fn tasks(snapshot: &Snapshot, filter: &Filter) -> Message {
    let mut tasks = snapshot.listed_tasks();
    tasks.retain(|task| filter.takes_listed_task(task, snapshot));
    let lines = tasks.iter().map(|task| {
        let state = format!("{} {}", view::task::status(task.status).1, view::task::work(task));
        format!("{} · {}\n  {}", task.task_id, state.trim_end(), brief(&text::line(&task.goal)))
    });
    list(&format!("{} running, waiting or unread", text::count(tasks.len(), "task")), lines)
}

fn usage(snapshot: &Snapshot) -> Message {
    let limits = snapshot
        .usages()
        .filter_map(|(agent, usage)| Some(format!("{agent}{}", view::task::usage(usage)?.1)));
    let mut lines: Vec<_> = limits.collect();
    lines.extend(lines.is_empty().then(|| "No limit is known; see: ccbridge usage".into()));
    lines.extend(view::spending::first_to_run_out(snapshot));
    lines.extend(snapshot.spending.budgets.iter().map(|budget| view::spending::budget(budget).1));
    lines.push(view::spending::summary(&snapshot.spending, snapshot.usage.is_subscription()));
    list("Usage", lines)
}

struct Listed<'a>(&'a Session);

impl Named for Listed<'_> {
    fn fit(&self, typed: &str) -> Option<Fit> {
        Fit::of(typed, [self.0.name.raw(), &self.0.id])
    }

    fn describe(&self) -> String {
        text::opening(&self.0.name, 40).into()
    }
}

/// The daemon's own search would name sessions that the filter keeps from the phone.
fn find(typed: &str, snapshot: &Snapshot, filter: &Filter) -> Result<TargetFields, Refusal> {
    let sessions =
        snapshot.sessions.iter().filter(|it| filter.takes_session(it, snapshot)).map(Listed);
    let unknown = || Refusal::failed("Name a session of /ls, as in: /stop api");
    Ok(TargetFields::session(name::find(typed, sessions)?.ok_or_else(unknown)?.0.0, snapshot))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_path_is_never_a_command() {
        crate::fuzz::text(&["/STOP@a_bot api", " /tmp/a is full", "/ls/a", "/ls@a/b"], |text| {
            if parse(text).is_some() {
                let word = text.split_whitespace().next().unwrap();
                assert_eq!(word.rfind('/'), Some(0));
            }
        });
    }
}
