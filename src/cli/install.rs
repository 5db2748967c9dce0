//! `setup`, `uninstall` and `undo-last-allow`, which both binaries have.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;

use super::out::{self, DIM, GOOD, WARN, paint};
use crate::config::Paths;
use crate::setup::{self, Report};
use crate::text;

#[derive(Subcommand)]
pub enum Command {
    /// Remove the newest rule that Always added
    UndoLastAllow,
    /// Register the hooks with Claude Code, and start the daemon
    Setup {
        /// Hook only this project, in its .claude/settings.local.json
        #[arg(long, value_name = "DIR")]
        project: Option<PathBuf>,
        /// Do not install or start the service
        #[arg(long)]
        no_service: bool,
    },
    /// Remove what setup added
    Uninstall {
        /// Only unhook this project
        #[arg(long, value_name = "DIR")]
        project: Option<PathBuf>,
    },
}

pub fn run(paths: &Paths, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::UndoLastAllow => {
            let undone = setup::undo_last_allow(paths)?;
            let (rule, file) = (text::line(&undone.rule), text::line(&undone.file));
            out::print([if undone.removed {
                format!("Removed pattern \"{rule}\" from {file}.")
            } else {
                format!("Pattern \"{rule}\" was no longer in {file}.")
            }])?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Setup { project, no_service } => {
            let ready = "Use claude as always; sessions that are open need no restart.\nSee it work now with: ccbridge selftest";
            print(setup::install(paths, project.as_deref(), !no_service)?, Some(ready))
        }
        Command::Uninstall { project } => print(setup::uninstall(paths, project.as_deref())?, None),
    }
}

fn print(reports: Vec<Report>, if_all_well: Option<&str>) -> anyhow::Result<ExitCode> {
    let mut failed = false;
    for report in reports {
        let (mark, message) = match report {
            Report::Changed(message) => (paint(GOOD, "✓"), message),
            Report::Unchanged(message) => (paint(DIM, "·"), message),
            Report::Advice(message) => (paint(WARN, "!"), message),
            Report::Failed(error) => {
                out::complain("ccbridge", text::block(&format!("{error:#}")));
                failed = true;
                continue;
            }
        };
        out::print([format!("{mark} {}", text::block(&message).join("\n"))])?;
    }
    out::print(if_all_well.filter(|_| !failed).map(|message| format!("\n{message}")))?;
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
