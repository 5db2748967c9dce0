//! All that ccbridge knows of Claude Code. Tolerant of what it sends: fields come and go.

pub mod bypass;
pub mod file_change;
#[cfg(test)]
mod fuzz_tests;
pub mod headless;
pub mod hook;
pub mod inbox;
pub mod json;
pub mod on_disk;
pub mod other_hooks;
pub mod project;
pub mod question;
pub mod registry;
pub mod relay;
pub mod rule;
pub mod settings;
pub mod state;
pub mod token_usage;
pub mod tool;
pub mod transcript;
