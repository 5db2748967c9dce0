//! The code behind `ccbridged`, `ccbridge` and `ccbridge-mcp`.
//!
//! The supported interfaces are the commands, the config file and `ctrl.sock`; this library only
//! gives the binaries their entry points. `docs/architecture.md` is the map.

mod agents;
mod api;
mod approvals;
mod cli;
mod client;
mod config;
mod daemon;
mod demo;
mod focus;
#[cfg(test)]
#[path = "../tests/support/fuzz.rs"]
mod fuzz;
#[cfg(test)]
#[path = "../tests/support/garbage.rs"]
mod garbage;
mod machines;
mod mcp;
mod model;
mod pairing;
mod protocol;
mod reload;
mod sessions;
mod setup;
mod store;
mod surfaces;
mod sys;
mod tasks;
mod text;
mod tokens;
mod tui;
mod usage;
mod view;

use std::process::ExitCode;

/// Runs `ccbridge` with this process's arguments.
pub fn cli_main() -> ExitCode {
    sys::name_service::keep_to_built_in();
    if cli::may_hang() { sys::process::forked::run(cli::main) } else { cli::main() }
}

/// Runs `ccbridged` with this process's arguments.
pub fn daemon_main() -> ExitCode {
    sys::name_service::keep_to_built_in();
    cli::ccbridged::main(daemon::run)
}

/// Runs `ccbridge-mcp` with this process's arguments.
pub fn mcp_main() -> ExitCode {
    sys::name_service::keep_to_built_in();
    mcp::main()
}
