//! The `data` of acks.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Question, Request, RequestId, Session};

/// What a call will do, in terms that need no knowledge of its tool. Not yet revealed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Action {
    /// The command, file, URL or tool.
    pub subject: String,
    /// ccbridge's own words on it, such as the size of a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The change, the arguments or the plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// The removed lines come from the file on disk, and not from the call.
    #[serde(default, skip_serializing_if = "super::is_false")]
    pub quotes_file: bool,
}

/// The text that an edit replaces, and what with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub before: String,
    pub after: String,
}

/// A request in full.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detail {
    #[serde(flatten)]
    pub request: Request,
    pub action: Action,
    pub input: Arc<super::ToolInput>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
    /// Why Always is not offered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_always: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shown {
    pub session: Session,
    pub requests: Vec<Detail>,
    /// Already revealed and cut.
    pub last_prompt: Option<String>,
    /// Oldest first.
    pub recent: Vec<Step>,
    #[serde(default)]
    pub tokens: super::Counts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// Greater for a step that was learnt of, or marked as a failure, later.
    pub seq: u64,
    pub at_ms: i64,
    pub kind: StepKind,
    /// Already revealed and cut.
    pub text: String,
    /// For a call that has ended without success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// It never ran.
    Denied,
    Interrupted,
    #[serde(other)]
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Prompt,
    Call,
    Answer,
    Interrupted,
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
pub struct Settings {
    pub config: Value,
    /// The keys whose edits wait for `config apply` or a restart, with their values in the file.
    pub waiting: BTreeMap<String, Value>,
}

/// The request that an answer settled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answered {
    pub id: RequestId,
    /// What the answer was. It is what happened only if `delivery` is `confirmed`.
    pub outcome: Option<super::Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<super::Delivery>,
    pub session_name: String,
    pub tool: String,
    /// Already revealed and cut.
    pub subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The answers to a question or plan, already revealed and cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub said: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undone {
    pub rule: String,
    pub file: String,
    /// False when something else had already taken it out.
    pub removed: bool,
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
    pub scan: Option<super::Scan>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub state: Condition,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Ok,
    Off,
    Failing,
}

impl Health {
    pub fn ok(detail: impl Into<String>) -> Self {
        Self { state: Condition::Ok, detail: detail.into() }
    }

    pub fn off(detail: impl Into<String>) -> Self {
        Self { state: Condition::Off, detail: detail.into() }
    }

    pub fn failing(detail: impl Into<String>) -> Self {
        Self { state: Condition::Failing, detail: detail.into() }
    }
}
