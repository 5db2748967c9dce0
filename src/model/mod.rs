//! The words of the product, which are the same for every agent.

mod answer;
mod device;
mod environment;
mod event;
mod health;
mod history;
mod id;
mod message;
pub mod name;
mod question;
mod refusal;
mod request;
mod session;
mod task;
mod tokens;
mod tool_input;
mod usage;

pub use answer::*;
pub use device::*;
pub use environment::*;
pub use event::*;
pub use health::*;
pub use history::*;
pub use id::*;
pub use message::*;
pub use name::KnownSession;
pub use question::*;
pub use refusal::*;
pub use request::*;
pub use session::*;
pub use task::*;
pub use tokens::*;
pub use tool_input::*;
pub use usage::*;

/// How the id of `selftest`'s made-up session starts. A real session's is a UUID.
pub const SELFTEST: &str = "selftest-";

pub fn is_false(value: &bool) -> bool {
    !value
}

/// An enum's name on the wire.
pub fn wire_name(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}
