//! A message to a session, and its result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::text::Untrusted;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SentMessage {
    pub message_id: u64,
    pub session_name: Untrusted,
    pub status: SendStatus,
    /// For `queued`, what the session is doing (revealed). For `held` and `refused`, the reason.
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
#[schemars(rename = "MessageReply")]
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
    /// An API error ended the turn.
    Failed,
    Interrupted,
    SessionEnded,
    /// No hook reported the turn.
    Unknown,
}

/// The receipt for a message that was sent to a session.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MessageReceipt {
    #[serde(flatten)]
    pub sent: SentMessage,
    /// Gives a waiting sender inside the daemon the end of the turn that handles the message.
    #[serde(skip)]
    pub reply: Option<oneshot::Receiver<MessageReply>>,
}
