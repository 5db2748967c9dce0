//! The lines that the daemon sends, besides heartbeats.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Refusal, TaskEvent, Turn, is_false};

#[derive(Serialize, JsonSchema)]
pub struct Greeting {
    pub hello: Hello,
}

/// The first line of every connection.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Hello {
    pub version: u32,
    pub owner: String,
    /// Epoch seconds, and the offset from UTC in seconds.
    pub time: (i64, i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Heartbeat,
    Turn,
    Tasks,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "evt", rename_all = "snake_case")]
pub enum EventLine<'a> {
    Turn {
        role: &'a str,
        content: [TextBlock<'a>; 1],
        session_id: &'a str,
        #[serde(default, skip_serializing_if = "is_false")]
        truncated: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a str>,
    },
    Task(&'a TaskEvent),
    /// Replaces the events that a slow reader has missed.
    Missed {
        topic: Topic,
        count: Option<u64>,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct TextBlock<'a> {
    r#type: &'a str,
    text: &'a str,
}

impl<'a> From<&'a Turn> for EventLine<'a> {
    fn from(Turn { session_id, text, truncated, error }: &'a Turn) -> Self {
        let (content, truncated, error) =
            ([TextBlock { r#type: "text", text: text.raw() }], *truncated, error.as_deref());
        Self::Turn { role: "assistant", content, session_id, truncated, error }
    }
}

/// The daemon's answer to a line.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ack<D = Value> {
    pub ack: String,
    pub ok: bool,
    #[serde(flatten)]
    pub refusal: Option<Refusal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<D>,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<Value>,
}
