//! `ccbridge workspace`.

use std::path::{PathBuf, absolute};

use clap::Subcommand;

use super::{Format, output};
use crate::client::order;
use crate::config::Paths;
use crate::model::Workspaces;
use crate::protocol::Order;
use crate::text;

#[derive(Subcommand)]
pub enum Command {
    /// Let tasks edit files and run commands in a folder, and in all under it
    Trust {
        /// The folder
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Accepted for scripts; it asks nothing
        #[arg(long, short, hide = true)]
        yes: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Take that back. A task that is running goes on
    Revoke {
        /// The folder
        #[arg(default_value = ".")]
        dir: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// List the trusted folders
    List(Format),
}

pub fn run(paths: &Paths, command: Command) -> anyhow::Result<()> {
    let (asked, format) = match &command {
        Command::Trust { dir, format, .. } => {
            (Order::WorkspaceTrust { path: absolute(dir)? }, *format)
        }
        Command::Revoke { dir, format } => {
            (Order::WorkspaceRevoke { path: absolute(dir)? }, *format)
        }
        Command::List(format) => (Order::WorkspaceList, *format),
    };
    let list: Workspaces = order(paths, &asked)?;
    let shown = |dir: PathBuf| text::line(&text::tilde(dir, &paths.home));
    let done = match asked {
        Order::WorkspaceTrust { path } => Some(format!(
            "Trusted {}. Any agent of yours can now have a task run commands there, unprompted.",
            shown(path.canonicalize().unwrap_or(path))
        )),
        // As it was named, since a folder may be revoked because it hangs.
        Order::WorkspaceRevoke { path } => Some(format!("{} is no longer trusted.", shown(path))),
        _ => None,
    };
    match done.or(list.workspaces.is_empty().then(|| "No folder is trusted.".into())) {
        _ if format.json => output::json(&list),
        Some(done) => output::print([done]),
        None => output::print(list.workspaces.iter().map(|dir| text::line(&dir.to_string_lossy()))),
    }
}
