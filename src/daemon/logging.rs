//! Logs to journald as a service, else to stderr. Nothing from a session is logged above `debug`.
//!
//! `journalctl` prints only the message, so the message must be complete. A field is for filtering.

use std::env;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn start() {
    let filter = env::var("RUST_LOG").ok().and_then(|filter| filter.parse().ok());
    let filter = filter.unwrap_or_else(|| Targets::new().with_target("ccbridge", Level::INFO));
    let journal = stderr_is_journal().then(tracing_journald::layer).and_then(Result::ok);
    let stderr = journal.is_none().then(|| {
        tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_writer(std::io::stderr)
            .log_internal_errors(false)
    });
    tracing_subscriber::registry().with(filter).with(journal).with(stderr).init();
}

/// A desktop's terminals inherit `JOURNAL_STREAM` too, so its presence alone says nothing.
fn stderr_is_journal() -> bool {
    rustix::fs::fstat(std::io::stderr()).is_ok_and(|stat| {
        env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stat.st_dev, stat.st_ino))
    })
}
