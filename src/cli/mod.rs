//! The command lines of `ccbridge` and `ccbridged`.

mod answer;
mod history;
mod install;
mod ls;
mod out;
mod show;
mod status;

use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand};

use crate::config::Paths;
use crate::protocol::{Code, Decision, Refusal};
use crate::text;

const ABOUT_TARGETS: &str = "\
TARGET is a request's id, a session's name or the start of a session's id. It may be left out
when only one request is waiting.

Exit codes: 0 done, 1 the thing asked about is not there or failed, 2 the command could not be
carried out.";

/// Answer Claude Code's permission prompts from the command line.
#[derive(Parser)]
#[command(name = "ccbridge", version, after_help = ABOUT_TARGETS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List waiting requests and live sessions
    Ls(Format),
    /// Show a request or a session in full
    Show(Aim),
    /// Approve a request, once
    Ok(Aim),
    /// Deny a request, with a reason for the model if you like
    No {
        #[command(flatten)]
        aim: Aim,
        /// The reason; quote it if you give no TARGET
        why: Vec<String>,
    },
    /// Approve a request, and allow exactly this in its project from now on
    Always(Aim),
    /// Leave a request to its terminal
    Pass(Aim),
    /// List past requests, and who answered them
    History(history::Options),
    /// Show how the daemon is doing
    Status(Format),
    #[command(flatten)]
    Install(install::Command),
}

/// ccbridge's daemon. With no command, it runs in the foreground.
#[derive(Parser)]
#[command(name = "ccbridged", version)]
struct DaemonCli {
    #[command(subcommand)]
    command: Option<install::Command>,
    /// Leave the terminal's session, so that closing the terminal does not end the daemon
    #[arg(long, hide = true)]
    detached: bool,
}

#[derive(Args, Clone, Copy)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct Aim {
    /// A request's id, a session's name or the start of its id [default: the only request]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    target: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let result = Paths::from_env().and_then(|paths| {
        match command {
            Command::Ls(format) => ls::run(&paths, format),
            Command::Show(aim) => show::run(&paths, aim),
            Command::Ok(aim) => answer::decide(&paths, aim, Decision::Once),
            Command::No { aim, why } => answer::deny(&paths, aim, &why),
            Command::Always(aim) => answer::decide(&paths, aim, Decision::Always),
            Command::Pass(aim) => answer::pass(&paths, aim),
            Command::History(options) => history::run(&paths, options),
            Command::Status(format) => status::run(&paths, format),
            Command::Install(command) => return install::run(&paths, command),
        }
        .map(|()| ExitCode::SUCCESS)
    });
    result.unwrap_or_else(|error| fail("ccbridge", &error))
}

pub fn daemon_main(serve: fn() -> anyhow::Result<()>) -> ExitCode {
    let DaemonCli { command, detached } = DaemonCli::parse();
    if let Some(command) = command {
        let result = Paths::from_env().and_then(|paths| install::run(&paths, command));
        return result.unwrap_or_else(|error| fail("ccbridged", &error));
    }
    if detached {
        let _ = rustix::process::setsid();
    }
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            fail("ccbridged", &error);
            ExitCode::FAILURE
        }
    }
}

/// Prints the error, and gives its exit code.
fn fail(program: &str, error: &anyhow::Error) -> ExitCode {
    let Some(refusal) = error.downcast_ref::<Refusal>() else {
        out::complain(program, text::block(&format!("{error:#}")));
        return ExitCode::from(2);
    };
    let candidates =
        refusal.candidates.iter().map(|candidate| format!("  {}", text::line(candidate)));
    out::complain(program, std::iter::once(text::line(&refusal.message)).chain(candidates));
    let absent =
        matches!(refusal.code, Code::UnknownId | Code::NothingPending | Code::NothingToUndo);
    ExitCode::from(if absent { 1 } else { 2 })
}
