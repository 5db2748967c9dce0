//! All that ccbridge knows of Claude Code. Tolerant of what it sends: fields come and go.

pub mod bypass;
mod call_checks;
pub mod claude_json;
pub mod file_change;
#[cfg(test)]
mod fuzz_tests;
pub mod headless;
pub mod hook;
pub mod hook_socket;
pub mod json;
pub mod message_socket;
pub mod other_hooks;
pub mod pending_call;
pub mod project;
pub mod question;
mod readers;
pub mod registry;
pub mod relay;
pub mod rule;
mod rule_log;
pub mod service;
pub mod settings;
mod simulate;
pub mod token_usage;
pub mod tool;
pub mod transcript;
pub mod undo_rule;
pub mod write_target;
