//! What flows in from Claude Code, as typed events.

mod event;
pub mod files;
mod follower;
pub mod hooks;
mod registry;

pub use event::{Ask, Event, HookId, Hooked, Now, Owner, Screen, SessionKey, Transcribed};
