//! The token ledger: one row for each API call. Its own thread keeps it from delaying approvals.

mod ledger;
mod report;
mod scan;
pub mod service;
mod table;
#[cfg(test)]
mod tests;
mod totals_file;
mod walk;
