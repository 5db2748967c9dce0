//! The operating system.

pub mod backoff;
pub mod bluez;
pub mod checkout;
pub mod clock;
pub mod dbus;
pub mod disk;
pub mod file_reader;
#[cfg(test)]
pub mod hook_payload;
pub mod hook_protocol;
pub mod https;
pub mod json_lines;
pub mod lines_backwards;
pub mod name_service;
pub mod process;
pub mod supervisor;
pub mod tail;
pub mod tcp_peer;
pub mod throttle;
pub mod unix_socket;
pub mod watcher;
pub mod web_push;
