//! `ccbridge events`.

use clap::{Args, Subcommand};

use super::output;
use crate::client::ask_slow;
use crate::config::Paths;
use crate::model::{ClaimedEvent, EventList, TaskEvent, wire_name};
use crate::protocol::command;
use crate::text::{self, Untrusted};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Take an event on. Only one claim is the first
    Claim { event: i64 },
    /// Mark an event as handled
    Done { event: i64 },
}

pub fn run(paths: &Paths, Options { command, json }: Options) -> anyhow::Result<()> {
    let (data, lines) = match command {
        Some(Command::Claim { event }) => {
            let claim: ClaimedEvent = ask_slow(paths, command::EventClaim { event_id: event })?;
            let line = format!(
                "Event {event} {}.",
                if claim.first_claim { "is yours" } else { "had been claimed before" }
            );
            (serde_json::to_value(claim)?, vec![line])
        }
        Some(Command::Done { event }) => (
            serde_json::to_value(ask_slow(paths, command::EventDone { event_id: event })?)?,
            vec![format!("Event {event} is done.")],
        ),
        None => {
            let list: EventList = ask_slow(paths, command::Events {})?;
            (serde_json::to_value(&list)?, table(&list))
        }
    };
    if json { output::json(&data) } else { output::print(lines) }
}

fn table(list: &EventList) -> Vec<String> {
    if list.events.is_empty() {
        return vec!["No event is pending.".into()];
    }
    let row = |event: &TaskEvent| {
        let (task, claimed) = (
            event.task_id.map_or("-".into(), String::from),
            if event.claimed_at.is_some() { "yes" } else { "no" },
        );
        let goal = text::opening(event.goal.as_ref().map(Untrusted::raw).unwrap_or_default(), 40);
        vec![
            event.event_id.to_string(),
            text::age(event.at),
            wire_name(event.kind),
            task,
            claimed.into(),
            goal.into(),
        ]
    };
    let more = (list.pending as usize)
        .checked_sub(list.events.len())
        .filter(|&more| more > 0)
        .map(|more| format!("and {more} newer"));
    output::table(&["EVENT", "AGE", "TYPE", "TASK", "CLAIMED", "GOAL"], list.events.iter().map(row))
        .into_iter()
        .chain(more)
        .collect()
}
