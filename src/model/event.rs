//! What happens once, as against the snapshot's state.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Session;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A turn has just ended.
    Turn(Arc<Turn>),
    /// A turn ended a while ago, and its session has been left alone since.
    Done(Arc<FinishedTurn>),
    Task(Arc<super::TaskEvent>),
    /// Something about ccbridge itself that the user should hear.
    Notice {
        title: String,
        body: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub session_id: String,
    pub text: String,
    pub truncated: bool,
    /// Claude Code's name for what ended the turn, such as `rate_limit`.
    pub error: Option<String>,
}

impl Turn {
    pub fn to_line(&self) -> Value {
        let mut line = json!({
            "evt": "turn",
            "role": "assistant",
            "content": [{"type": "text", "text": self.text}],
            "session_id": self.session_id,
        });
        if self.truncated {
            line["truncated"] = true.into();
        }
        if let Some(error) = &self.error {
            line["error"] = error.as_str().into();
        }
        line
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FinishedTurn {
    pub session: Session,
    pub turn: Arc<Turn>,
}

impl FinishedTurn {
    pub fn what(&self) -> &'static str {
        match self.turn.error.as_deref() {
            None => "Claude is done",
            Some("rate_limit") => "hit a rate limit",
            Some(_) => "API error",
        }
    }
}
