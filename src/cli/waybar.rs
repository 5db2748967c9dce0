//! `ccbridge waybar`.

use std::ops::ControlFlow;

use clap::Args;
use serde_json::json;

use super::output;
use crate::client::{self, Client};
use crate::config::{self, Paths};
use crate::model::{UsageStatus, UsageWindow};
use crate::protocol::Snapshot;
use crate::text::{self, markup};
use crate::view;

/// The most entries in each list of the tooltip, which must fit on the screen.
const MAX_LISTED: usize = 12;

#[derive(Args)]
pub struct Options {
    /// Print only the text, for polybar, i3blocks or tmux
    #[arg(long, conflicts_with = "json")]
    plain: bool,
    /// Print one line and exit
    #[arg(long)]
    once: bool,
    #[arg(long, help = format!("The text, with {} [default: waybar.format]", config::BarFormat::fields()))]
    format: Option<config::BarFormat>,
    /// Print JSON, as it does by default
    #[arg(long, hide = true)]
    json: bool,
}

pub fn run(paths: &Paths, options: Options) -> anyhow::Result<()> {
    let (mut format, mut last) = (config::Waybar::default().format, None);
    let mut print = |snapshot: Option<&Snapshot>| {
        // The config is read each time, so that an edit applies. The daemon reports a broken one.
        let configured =
            || config::load(&paths.config_file()).ok().map(|config| config.waybar.format);
        if let Some(newest) = options.format.clone().or_else(configured) {
            format = newest;
        }
        let (class, text) =
            snapshot.map_or(("offline", "offline".into()), |snapshot| text(snapshot, &format));
        let line = if options.plain {
            text
        } else {
            let tooltip = snapshot.map_or("ccbridge is not running".into(), tooltip);
            json!({"text": text, "alt": snapshot.map_or(class, state), "class": class, "tooltip": tooltip}).to_string()
        };
        output::print((last.replace(line.clone()).as_ref() != Some(&line)).then_some(line))
    };
    if options.once {
        return print(Client::connect(paths).and_then(|client| client.snapshot()).ok().as_ref());
    }
    output::exit_with_reader();
    client::follow(paths, false, |snapshot| match print(snapshot) {
        Ok(()) => ControlFlow::Continue(()),
        error => ControlFlow::Break(error),
    })
}

/// Coarser than the class: a session whose turn has ended is idle, whether or not it is read.
fn state(snapshot: &Snapshot) -> &'static str {
    match view::Counts::of(snapshot) {
        view::Counts { waiting: 1.., .. } => "waiting",
        view::Counts { busy: 1.., .. } => "busy",
        _ => "idle",
    }
}

/// The class and the text. The text includes nothing from a session, since each bar has its own markup.
fn text(snapshot: &Snapshot, format: &config::BarFormat) -> (&'static str, String) {
    let (class, summary) = view::summary(snapshot);
    let Snapshot { total, running, waiting, .. } = *snapshot;
    let used = |window: Option<UsageWindow>| match window {
        _ if snapshot.usage.status != UsageStatus::Ok => "?".into(),
        Some(window) => text::percent(window.used_pct.floor()),
        None => "-".into(),
    };
    let text = format.fill(|field| match field {
        config::BarField::Summary => summary.clone(),
        config::BarField::State => state(snapshot).into(),
        config::BarField::Inbox => snapshot.inbox().items.len().to_string(),
        config::BarField::Requests => snapshot.requests.len().to_string(),
        config::BarField::TokensToday => text::quantity(snapshot.tokens_today),
        config::BarField::Tasks => snapshot
            .tasks
            .iter()
            .filter(|(status, _)| !status.has_ended())
            .map(|(_, count)| count)
            .sum::<u32>()
            .to_string(),
        config::BarField::FiveHour => used(snapshot.usage.five_hour),
        config::BarField::Weekly => used(snapshot.usage.weekly),
        config::BarField::Tightest => match &snapshot.usage.tightest {
            Some(limit) if snapshot.usage.status == UsageStatus::Ok => {
                view::task::limit((&limit.name, limit.window))
            }
            _ => used(None),
        },
        config::BarField::CostToday => snapshot.spending.today.to_string(),
        config::BarField::CostMonth => snapshot.spending.month.to_string(),
        config::BarField::Forecast => {
            view::spending::first_to_run_out(snapshot).unwrap_or_default()
        }
        config::BarField::Total => total.to_string(),
        config::BarField::Waiting => waiting.to_string(),
        config::BarField::Busy => running.saturating_sub(waiting).to_string(),
        config::BarField::Idle => total.saturating_sub(running).to_string(),
    });
    (class, text)
}

fn tooltip(snapshot: &Snapshot) -> String {
    let name = |name: &str| format!("<b>{}</b>", markup(&text::opening(name, 30)));
    let requests = snapshot.requests.iter().map(|request| {
        let (tool, what) = (
            markup(&text::opening(request.label(), 30)),
            markup(&text::squeeze(&request.line(), 100)),
        );
        format!(
            "{}  {}  {tool}: <tt>{what}</tt>",
            text::clock(request.since, "%H:%M"),
            name(snapshot.name_of(request).raw())
        )
    });
    let sessions = snapshot.sessions_by_urgency().into_iter().map(|session| {
        let doing = Some(view::doing(session)).filter(|it| !session.waiting && !it.is_empty());
        let doing = doing.map(|it| markup(&text::shorten(it, Some(100))));
        let tokens =
            (session.tokens > 0).then(|| format!("{} tokens", text::quantity(session.tokens)));
        let cost = (session.tokens > 0).then(|| markup(&view::cost(session)));
        let parts = [
            Some(name(session.name.raw())),
            Some(view::state(session).1.into()),
            tokens,
            cost,
            doing,
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
    });
    let tasks = snapshot.listed_tasks().into_iter().map(|task| {
        format!(
            "{}  {}  {}",
            name(&task.task_id.to_string()),
            view::task::status(task.status).1,
            markup(&text::shorten(&view::task::gist(task), Some(100)))
        )
    });
    let usage = snapshot
        .usages()
        .filter_map(|(agent, it)| Some(format!("Usage: {agent}{}", view::task::usage(it)?.1)));
    let Snapshot { spending, .. } = snapshot;
    let cost = (spending.month != Default::default()).then(|| {
        format!("Cost: {}", view::spending::summary(spending, snapshot.usage.is_subscription()))
    });
    let forecast = view::spending::first_to_run_out(snapshot).map(|it| format!("Forecast: {it}"));
    let money = usage.chain(cost).chain(forecast).collect::<Vec<_>>().join("\n");
    let lists: Vec<_> = [
        listed(requests),
        listed(sessions),
        listed(tasks),
        view::offline(&snapshot.machines).unwrap_or_default(),
        money,
    ]
    .into_iter()
    .filter(|list| !list.is_empty())
    .collect();
    if lists.is_empty() { "No session is running".into() } else { lists.join("\n\n") }
}

fn listed(lines: impl ExactSizeIterator<Item = String>) -> String {
    let more = lines.len().checked_sub(MAX_LISTED).filter(|&more| more > 0);
    lines
        .take(MAX_LISTED)
        .chain(more.map(|more| format!("and {more} more")))
        .collect::<Vec<_>>()
        .join("\n")
}
