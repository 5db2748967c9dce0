//! `ccbridge history`.

use clap::Args;

use super::Format;
use super::out::{self, BAD, DIM, GOOD, WARN, paint};
use crate::client::Client;
use crate::config::Paths;
use crate::protocol::{By, Command, Delivery, History, HistoryRow, Outcome, Via};
use crate::text;

#[derive(Args)]
pub struct Options {
    /// Only this session: its name or the start of its id
    #[arg(add = super::complete::targets())]
    session: Option<String>,
    /// How many of the newest requests to list
    #[arg(short = 'n', long, default_value_t = 20)]
    limit: u32,
    #[command(flatten)]
    format: Format,
}

pub fn run(paths: &Paths, options: Options) -> anyhow::Result<()> {
    let command = Command::History { limit: Some(options.limit), session: options.session };
    let history: History = Client::connect(paths)?.ask(&command)?;
    if options.format.json {
        return out::json(&history);
    }
    if history.rows.is_empty() {
        return out::print(["No requests yet.".into()]);
    }
    let header = ["ASKED", "SESSION", "OUTCOME", "BY", "WAITED", "WHAT"];
    // Newest last, beside the prompt.
    let oldest_first = || history.rows.iter().rev();
    let mut rows: Vec<_> = oldest_first().map(columns).collect();
    let room = out::room_after(&header, &rows);
    for (columns, row) in rows.iter_mut().zip(oldest_first()) {
        let mut what = text::shorten(&format!("{}: {}", text::line(&row.tool), row.subject), room);
        if let Some(note) = &row.note {
            what += &format!("\n{}", paint(DIM, text::shorten(&format!("↳ {note}"), room)));
        }
        columns.push(what);
    }
    out::print(out::table(&header, rows))
}

fn columns(row: &HistoryRow) -> Vec<String> {
    let (style, outcome) = match row.outcome {
        Outcome::Pending => (WARN, "pending"),
        Outcome::Allowed => (GOOD, "allowed"),
        Outcome::Always => (GOOD, "always"),
        Outcome::Answered => (GOOD, "answered"),
        Outcome::Denied => (BAD, "denied"),
        Outcome::Passed => (DIM, "passed"),
        Outcome::Withdrawn => (DIM, "withdrawn"),
        Outcome::Lost => (DIM, "lost"),
    };
    let sent = if row.delivery == Some(Delivery::Sent) { " (sent)" } else { "" };
    let program =
        row.client.as_deref().and_then(|client| client.split(" (pid").next()).unwrap_or_default();
    let by = match (row.by, row.via) {
        (Some(By::Timeout), _) => "timeout".into(),
        (_, Some(Via::Desktop)) => "you, desktop".into(),
        (_, Some(Via::Phone)) => "you, phone".into(),
        (_, Some(Via::Cli)) => "you, cli".into(),
        (_, Some(Via::Terminal)) => "you, terminal".into(),
        (_, Some(Via::Buddy)) => {
            let name = program.rsplit_once(" (").map_or(program, |(name, _address)| name);
            format!("you, buddy {}", text::opening(name, 20))
        }
        (_, Some(Via::Socket)) => format!("{}, socket", text::line(program)),
        (Some(By::User), None) => "you".into(),
        (None, None) => "-".into(),
    };
    vec![
        text::clock(row.asked_at, "%m-%d %H:%M"),
        text::opening(&row.session_name, 30),
        paint(style, format!("{outcome}{sent}")),
        by,
        row.waited_ms.map_or("-".into(), text::duration),
    ]
}
