//! A message to a session, and what came of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::text::Untrusted;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SentMessage {
    pub message_id: u64,
    pub session_name: Untrusted,
    pub status: SendStatus,
    /// For `queued`, what the session is doing, already revealed. For `held` and `refused`, why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SendStatus {
    Delivered,
    Queued,
    Held,
    Refused,
}

/// The end of the turn that handled a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "evt", rename = "reply")]
pub struct MessageReply {
    pub message_id: u64,
    pub outcome: TurnEnd,
    /// The turn's final message.
    pub text: Untrusted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

/// A message that a session has been sent.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MessageReceipt {
    #[serde(flatten)]
    pub sent: SentMessage,
    /// Inside the daemon, for a sender that waits: gets the end of the turn that handles it.
    #[serde(skip)]
    pub reply: Option<oneshot::Receiver<MessageReply>>,
}
