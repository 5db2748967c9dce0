//! `ccbridge send` and `stop`, which steer a session.

use std::io::{IsTerminal, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::output::{self, DIM, paint};
use super::{Format, complete, lookup, task};
use crate::client::{self, Client};
use crate::config::Paths;
use crate::model::{MessageReply, SendStatus, TurnEnd};
use crate::protocol::{MAX_LINE, TargetFields, command};
use crate::view;

#[derive(Args)]
pub struct Message {
    /// A session's name or id, the start of either, one of its requests, or a task
    #[arg(value_parser = NonEmptyStringValueParser::new(), add = complete::targets())]
    target: String,
    /// The message [default: standard input]
    text: Vec<String>,
    /// Print the final message of the turn that handles it
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    format: Format,
}

pub fn send(
    paths: &Paths,
    Message { target, text, wait, format }: Message,
) -> anyhow::Result<ExitCode> {
    let text = if text.is_empty() || text == ["-"] { read_input()? } else { text.join(" ") };
    let (mut client, typed) = (Client::connect(paths)?, target);
    let target = TargetFields::named_or_only(Some(typed.clone()));
    let sent = match client.ask_slow(command::Send { target, text: text.clone(), wait }) {
        Ok(receipt) => receipt.sent,
        Err(error) => {
            return task::send(
                paths,
                lookup::task_named(paths, &typed, error)?,
                text,
                wait,
                format,
            );
        }
    };
    let taken = matches!(sent.status, SendStatus::Delivered | SendStatus::Queued);
    let (tone, news) = view::sent(&sent);
    match (format.json, taken, wait) {
        (true, true, true) => {}
        (true, ..) => output::json(&sent)?,
        (false, true, false) => output::print([paint(output::style(tone), news)])?,
        // Standard output is for the reply alone.
        (false, true, true) => writeln!(anstream::stderr(), "{}", paint(DIM, news))?,
        (false, false, _) => output::complain("ccbridge", [news]),
    }
    if !(taken && wait) {
        return Ok(ExitCode::from(u8::from(!taken)));
    }
    let handled: MessageReply =
        client.next(None).context("the message was sent, but its turn's end is not known")?;
    if format.json {
        let mut both = json!(sent);
        (both["outcome"], both["text"]) = (json!(handled.outcome), json!(handled.text));
        output::json(&both)?;
    } else if !handled.text.raw().is_empty() {
        output::answer(handled.text.raw())?;
    }
    let problem = match handled.outcome {
        TurnEnd::Done => return Ok(ExitCode::SUCCESS),
        TurnEnd::Failed => "the turn died on an API error",
        TurnEnd::Interrupted => "the turn was interrupted",
        TurnEnd::SessionEnded => "the session ended first",
        TurnEnd::Unknown => {
            "no hook told of its turn, so the reply is not known; see `ccbridge show` and `ccbridge doctor`"
        }
    };
    output::complain("ccbridge", [problem]);
    Ok(ExitCode::FAILURE)
}

pub fn stop(paths: &Paths, session: String, format: Format) -> anyhow::Result<()> {
    let target = TargetFields::named_or_only(Some(session));
    let stopped = client::ask_slow(paths, command::Stop { target })?;
    if format.json {
        return output::json(&stopped);
    }
    let (tone, news) = view::stopped(&stopped);
    output::print([paint(output::style(tone), news)])
}

fn read_input() -> anyhow::Result<String> {
    if std::io::stdin().is_terminal() {
        writeln!(anstream::stderr(), "{}", paint(DIM, "Type the message, then Ctrl-D."))?;
    }
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(MAX_LINE as u64)
        .read_to_end(&mut bytes)
        .context("cannot read the message")?;
    ensure!(bytes.len() < MAX_LINE, "the message is over the limit of 1 MiB");
    let text = String::from_utf8(bytes).context("the message is not UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim_end().into())
}
