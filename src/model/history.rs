//! What became of past requests.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RequestId, RequestKind};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryRow {
    pub id: RequestId,
    /// Epoch seconds.
    pub asked_at: i64,
    pub session_id: String,
    pub session_name: String,
    pub cwd: String,
    pub agent_type: Option<String>,
    pub kind: RequestKind,
    pub tool: String,
    /// The command, file or URL, already revealed and cut.
    pub subject: String,
    pub tool_use_id: Option<String>,
    pub outcome: Outcome,
    pub delivery: Option<Delivery>,
    pub by: Option<By>,
    pub via: Option<Via>,
    /// The notification server or the process that answered.
    pub client: Option<String>,
    /// A denial's reason, the rule of an Always, or why ccbridge let go. Already revealed and cut.
    pub note: Option<String>,
    pub waited_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Pending,
    Allowed,
    Always,
    Denied,
    /// A question got its answer.
    Answered,
    /// Left to the terminal.
    Passed,
    /// Claude Code stopped asking, and the transcript has not said why.
    Withdrawn,
    /// The daemon stopped while it was pending, and its hook did not come back.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// Given to the hook. The terminal may have been faster.
    Sent,
    /// The transcript shows that this is what happened.
    Confirmed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum By {
    User,
    Timeout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Desktop,
    Phone,
    Cli,
    Socket,
    Buddy,
    Terminal,
}
