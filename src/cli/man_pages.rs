//! Writes the man pages, for a package.

use std::path::Path;

use anyhow::Context;
use clap::CommandFactory;

use super::{Cli, ccbridged};

pub fn write(folder: &Path) -> anyhow::Result<()> {
    let hook = clap::Command::new("ccbridge-hook")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Pass Claude Code's hook events to ccbridged")
        .long_about("Claude Code runs it with an event on standard input; `ccbridge setup` registers it. On any error it exits 0 with no output.");
    let all = [Cli::command(), ccbridged::Cli::command(), crate::mcp::Cli::command(), hook];
    let written = std::fs::create_dir_all(folder).and_then(|()| {
        all.into_iter().try_for_each(|command| clap_mangen::generate_to(command, folder))
    });
    written.with_context(|| format!("cannot write to {}", folder.display()))
}
