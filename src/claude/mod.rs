//! All that ccbridge knows of Claude Code. Tolerant of what it sends: fields come and go.

pub mod bill;
pub mod headless;
pub mod hook;
pub mod inbox;
mod json;
pub mod project;
pub mod question;
pub mod registry;
pub mod rule;
pub mod settings;
pub mod state;
pub mod tool;
pub mod transcript;
