//! Requests, from the hook that raises one to the answer that settles it.

mod broker;
mod confirmation;
mod coverage;
pub mod grants;
pub mod history;
mod ledger;
mod outcome;
mod request;
#[cfg(test)]
mod tests;
mod track;

pub use broker::{Broker, Effect, Input};
pub use outcome::Source;
