//! Requests, from the hook that raises one to the answer that settles it.

mod broker;
mod call_matching;
mod confirmation;
mod coverage;
pub mod grants;
pub mod history;
mod outcome;
mod request;
mod session_context;
#[cfg(test)]
mod tests;

pub use broker::{Broker, Effect, Input};
pub use outcome::Source;
