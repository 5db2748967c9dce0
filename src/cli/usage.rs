//! `ccbridge usage`.

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Args, Subcommand};

use super::output::{self, BAD, DIM, GOOD, WARN, paint};
use crate::client::{self, ask_slow};
use crate::config::Paths;
use crate::model::{Agent, CallerEnv, Usage, UsageStatus, UsageWindow, wire_name};
use crate::protocol::command;
use crate::sys::clock;
use crate::{text, view};

const BAR: usize = 24;
const PROBE_KEY: &str = "usage.allow_cli_refresh_probe";

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// Whose plan [default: claude, or codex if only that is installed]
    #[arg(long, global = true, ignore_case = true)]
    agent: Option<Agent>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Subcommand)]
enum Command {
    /// Ask the agent now, if the last request is five minutes old
    Refresh,
    /// Let ccbridge ask the agent for this login's usage
    Authorize {
        /// Ask nothing, and leave usage.allow_cli_refresh_probe as it is
        #[arg(long, short)]
        yes: bool,
    },
    /// Stop asking, and forget the reading
    Revoke,
    /// Tell me when there is capacity again
    Remind,
}

pub fn run(paths: &Paths, Options { command, agent, json }: Options) -> anyhow::Result<ExitCode> {
    let caller = CallerEnv { agent, ..client::caller() };
    let mut usage = match command {
        None => ask_slow(paths, command::Usage { caller }),
        Some(Command::Refresh) => ask_slow(paths, command::UsageRefresh { caller }),
        Some(Command::Authorize { .. }) => ask_slow(paths, command::UsageAuthorize { caller }),
        Some(Command::Revoke) => ask_slow(paths, command::UsageRevoke { caller }),
        Some(Command::Remind) => ask_slow(paths, command::UsageRemind { caller }),
    }?;
    if usage.needs_probe
        && command == Some(Command::Authorize { yes: false })
        && !json
        && !paths.is_for_another_machine()
        && std::io::stdin().is_terminal()
    {
        output::print(usage.message.as_ref().map(|why| text::line(why).into()))?;
        if output::confirm(
            "Allow that call? It uses a little of your quota, at most every five minutes.",
            false,
        )
        .is_ok()
        {
            super::config::set(paths, PROBE_KEY, "true")?;
            usage = ask_slow(paths, command::UsageAuthorize { caller: client::caller() })?;
        }
    }
    let mut snapshot = client::Client::connect(paths)?.snapshot()?;
    if paths.is_for_another_machine() {
        snapshot = Default::default();
    }
    let budgets = &snapshot.spending.budgets;
    match command {
        _ if json => {
            let mut all = serde_json::json!(usage);
            all["budgets"] = serde_json::json!(budgets);
            output::json(&all)?
        }
        Some(Command::Revoke) => output::print([
            "Usage is off. Tasks on this subscription wait until it is authorized again.".into(),
        ])?,
        Some(Command::Remind) if usage.is_blocked() => {
            output::print(["You will be told when there is capacity again.".into()])?
        }
        Some(Command::Remind) => output::print([
            "No limit is at its ceiling now. You will be told once one has been, and has reset."
                .into(),
        ])?,
        Some(Command::Authorize { .. }) => {
            let done = format!(
                "Authorized. ccbridge asks {} for it, and reads no credential.\n",
                usage.agent.names().product
            );
            output::print([done].into_iter().chain(show(&usage)))?
        }
        _ => {
            let budgets = budgets.iter().map(view::spending::budget);
            let others = snapshot.usages().map(|it| it.1).filter(|it| {
                (command, agent) == (None, None)
                    && it.agent != usage.agent
                    && it.fetched_at.is_some()
            });
            let all: Vec<_> = [&usage].into_iter().chain(others).collect();
            let heading =
                |it: &Usage| (all.len() > 1).then(|| paint(output::BOLD, it.agent.names().product));
            output::print(
                all.iter()
                    .flat_map(|it| heading(it).into_iter().chain(show(it)))
                    .chain(budgets.map(|(tone, words)| paint(output::style(tone), words))),
            )?
        }
    }
    Ok(ExitCode::from(u8::from(
        command == Some(Command::Refresh) && usage.status != UsageStatus::Ok,
    )))
}

fn show(usage: &Usage) -> Vec<String> {
    let now = clock::now();
    let row = |(limit, window): (&str, UsageWindow)| {
        let is_tightest = usage.is_tightest(limit) && usage.limits().count() > 1;
        let bar = text::bar(window.used_pct / 100.0, BAR);
        let style = if usage.status != UsageStatus::Ok {
            DIM
        } else if window.is_blocking() {
            BAD
        } else {
            GOOD
        };
        let resets = window.resets_at.map(|at| match at - now {
            left @ 1.. => {
                format!("resets {}, in {}", text::moment(at), text::duration(left * 1000))
            }
            _ => format!("reset {}", text::moment(at)),
        });
        let ceiling = window
            .ceiling_pct
            .filter(|_| window.is_blocking())
            .map(|pct| paint(WARN, format!("ceiling {}", text::percent(pct))))
            .or(is_tightest.then(|| paint(DIM, "tightest")));
        let bar = paint(style, &bar) + &paint(DIM, "·".repeat(BAR - bar.chars().count()));
        let forecast = window.forecast.filter(|_| usage.status == UsageStatus::Ok);
        let forecast = forecast.map(|it| view::spending::forecast(window.used_pct, it));
        let below = forecast.map(|(tone, words)| {
            vec![String::new(), String::new(), paint(output::style(tone), words)]
        });
        let row = vec![
            text::opening(limit, 20).into(),
            text::percent(window.used_pct),
            bar,
            resets.unwrap_or_default(),
            ceiling.unwrap_or_default(),
        ];
        [row].into_iter().chain(below)
    };
    let mut lines = match usage.fetched_at {
        Some(_) if usage.limits().next().is_none() => vec!["This plan has no limit.".into()],
        Some(_) => output::table_with_numbers(&[], usage.limits().flat_map(row), 1..2),
        None => Vec::new(),
    };
    let next = usage.next_request_at.filter(|&at| at > now).map(|at| {
        format!("{} can be asked again {}.", usage.agent.names().product, text::moment(at))
    });
    let age = usage.fetched_at.map(|at| format!("Read {} ago.", text::age(at)));
    lines.extend(
        usage
            .message
            .as_deref()
            .map(|why| format!("{}: {}", paint(WARN, wire_name(usage.status)), text::line(why))),
    );
    let next = next.or((usage.status == UsageStatus::Stale && usage.authorized)
        .then(|| format!("Ask again with: ccbridge usage refresh{}", usage.agent.option())));
    lines.extend(
        Some(age.into_iter().chain(next).collect::<Vec<_>>().join(" "))
            .filter(|line| !line.is_empty())
            .map(|line| paint(DIM, line)),
    );
    lines
}
