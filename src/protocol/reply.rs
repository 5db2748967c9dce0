//! The `data` of acks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Health, RequestDetail, Session, Step};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionDetail {
    pub session: Session,
    pub requests: Vec<RequestDetail>,
    /// Already revealed and cut.
    pub last_prompt: Option<String>,
    /// Oldest first.
    pub recent: Vec<Step>,
    #[serde(default)]
    pub tokens: crate::model::TokenCounts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Focused {
    pub session_name: String,
    /// Such as `its tmux pane and its sway window`.
    pub reached: String,
    /// What could not be done, if part of it could.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Away {
    pub away: bool,
    /// By `away on`.
    pub said: bool,
    pub locked: bool,
}

/// A session's conversation in the Claude app.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    /// Already revealed.
    pub title: String,
    /// Of the tmux server that its relay runs in.
    pub tmux_socket: std::path::PathBuf,
}

/// The config that the daemon runs on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActiveConfig {
    pub config: Value,
    /// The keys whose edits wait for `config apply` or a restart, with their values in the file.
    pub waiting: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub name: String,
    pub version: String,
    pub pid: u32,
    /// Epoch seconds.
    pub started_at: i64,
    pub sessions: usize,
    pub requests: usize,
    pub health: BTreeMap<String, Health>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scan: Option<crate::model::Scan>,
}

/// The first line of every connection, under the key `hello`.
#[derive(Debug, Serialize)]
pub struct Hello {
    pub version: u32,
    pub owner: String,
    /// Epoch seconds, and the offset from UTC in seconds.
    pub time: (i64, i32),
}
