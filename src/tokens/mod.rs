//! The token ledger: one row for each API call. It has a thread, so that no approval waits for it.

mod ledger;
mod report;
mod scan;
pub mod service;
mod table;
#[cfg(test)]
mod tests;
mod totals_file;
mod walk;
