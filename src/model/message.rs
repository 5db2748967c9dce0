//! A message to a session, and what came of it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentMessage {
    pub message_id: u64,
    pub session_name: String,
    pub status: SendStatus,
    /// For `queued`, what the session is doing, already revealed. For `held` and `refused`, why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SendStatus {
    Delivered,
    Queued,
    Held,
    Refused,
}

/// The end of the turn that handled a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "evt", rename = "reply")]
pub struct MessageReply {
    pub message_id: u64,
    pub outcome: TurnEnd,
    /// The turn's final message. Not yet revealed.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnEnd {
    Done,
    /// By an API error.
    Failed,
    Interrupted,
    SessionEnded,
    /// No hook told of the turn.
    Unknown,
}
