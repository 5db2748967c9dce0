//! All that ccbridge knows of Claude Code. Tolerant of what it sends: fields come and go.

pub mod hook;
mod json;
pub mod project;
pub mod registry;
pub mod rule;
pub mod settings;
pub mod tool;
pub mod transcript;
