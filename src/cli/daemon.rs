//! `ccbridged`'s command line. `ccbridge` carries out all but running, so that the resident program
//! holds no argument parser and no installer.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::Parser;

use super::{fail, install};
use crate::config::Paths;

const NAME: &str = "ccbridged";

/// ccbridge's daemon. With no command, it runs in the foreground.
#[derive(Parser)]
#[command(name = NAME, version, subcommand_required = true, override_usage = "ccbridged [COMMAND]")]
pub struct Cli {
    #[command(subcommand)]
    command: install::Command,
}

/// `serve` gets the role of one of the daemon's helpers.
pub fn main(serve: fn(Option<&str>) -> anyhow::Result<()>) -> ExitCode {
    let words: Vec<_> = env::args_os().skip(1).collect();
    let served =
        match words.iter().map(|word| word.to_str().unwrap_or_default()).collect::<Vec<_>>()[..] {
            [] => serve(None),
            ["--role", role] => serve(Some(role)),
            ["--detached"] => {
                // So that closing the terminal does not end it.
                let _ = rustix::process::setsid();
                serve(None)
            }
            ["--version" | "-V"] => {
                super::output::print([format!("{NAME} {}", env!("CARGO_PKG_VERSION"))])
            }
            _ => {
                let cli = env::current_exe().unwrap_or_default().with_file_name("ccbridge");
                let error = Command::new(&cli).arg0(NAME).args(words).exec();
                return fail(
                    NAME,
                    &anyhow::Error::from(error).context(format!("cannot run {}", cli.display())),
                );
            }
        };
    served.map_or_else(|error| (fail(NAME, &error), ExitCode::FAILURE).1, |()| ExitCode::SUCCESS)
}

/// In `ccbridge`, if [`main`] has started it.
pub fn stand_in() -> Option<ExitCode> {
    env::args_os().next().filter(|name| name == NAME)?;
    let command = Cli::parse().command;
    let result = Paths::from_env().and_then(|paths| install::run(&paths, command));
    Some(result.unwrap_or_else(|error| fail(NAME, &error)))
}
