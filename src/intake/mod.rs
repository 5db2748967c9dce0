//! What flows in from Claude Code, as typed events.

mod checks;
mod event;
pub mod files;
mod follower;
pub mod hooks;
mod project;
mod registry;
mod source;

pub use event::{Ask, Event, HookId, Hooked, Now, Owner, Screen, SessionKey, Transcribed};
