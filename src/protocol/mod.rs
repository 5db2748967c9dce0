//! The public wire types of `ctrl.sock`, described in `docs/protocol.md`.
//!
//! JSON only grows: a field may be added, but never removed, renamed or given another meaning.

mod command;
mod order;
mod reply;
mod snapshot;

pub use command::*;
pub use order::*;
pub use reply::*;
pub use snapshot::*;

/// The longest line that `ctrl.sock` accepts.
pub const MAX_LINE: usize = 1 << 20;
