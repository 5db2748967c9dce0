//! Codex: its shared app server, its rollouts and its headless runs. None of its files is changed.

mod call;
mod connection;
pub mod conversation;
mod grants;
pub mod headless;
mod item;
mod limits;
mod patch;
mod processes;
mod requests;
pub mod rollout;
mod rollout_reader;
pub mod saved_grant;
mod server;
pub mod service;
mod session;
pub mod token_usage;

use std::path::{Path, PathBuf};

pub use processes::has_unknown_lock;
use serde_json::Value;

/// The oldest version that was seen to work.
pub const OLDEST: &str = "0.172.0";

/// `login` is Codex's own folder, here and throughout.
pub fn socket(login: &Path) -> PathBuf {
    login.join("app-server-control/app-server-control.sock")
}

/// Whether a process has the thread open.
pub fn is_open(login: &Path, thread: &str) -> bool {
    processes::opened_at(login, thread).is_some()
}

/// The string, or an empty one.
fn str_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The array's items, or none.
fn list_of(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A user's message, as the app server takes it.
fn text_input(text: &str) -> Value {
    serde_json::json!([{"type": "text", "text": text}])
}
