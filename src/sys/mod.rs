//! The operating system. Nothing here knows of sessions, requests or agents.

pub mod backoff;
pub mod bluez;
pub mod clock;
pub mod disk;
pub mod json_lines;
pub mod process;
pub mod tail;
pub mod watcher;
