//! What a client sends, and the ack that it gets.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Snapshot;
use crate::model::{Choice, Code, Decision, Refusal, RequestId, Session};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "cmd", rename_all = "snake_case")]
pub enum Command {
    Subscribe {
        topics: Vec<Topic>,
    },
    Unsubscribe {
        topics: Vec<Topic>,
    },
    Permission {
        #[serde(flatten)]
        target: TargetFields,
        decision: Decision,
        message: Option<String>,
    },
    Pass {
        #[serde(flatten)]
        target: TargetFields,
    },
    Answer {
        #[serde(flatten)]
        target: TargetFields,
        answers: Vec<Choice>,
    },
    Send {
        #[serde(flatten)]
        target: TargetFields,
        text: String,
        #[serde(default)]
        wait: bool,
    },
    Focus {
        #[serde(flatten)]
        target: TargetFields,
    },
    Away {
        /// Without it, only asks.
        on: Option<bool>,
    },
    Open {
        #[serde(flatten)]
        target: TargetFields,
    },
    Config,
    ApplyConfig {
        /// Which of the edits that wait to apply. All of them if absent.
        keys: Option<Vec<String>>,
    },
    Status,
    Ls,
    Show {
        #[serde(flatten)]
        target: TargetFields,
    },
    History {
        limit: Option<u32>,
        session: Option<String>,
    },
    Tokens(crate::model::TokenQuery),
    Devices,
    DeviceName {
        device: Option<String>,
        name: String,
    },
    DeviceUnpair {
        device: Option<String>,
    },
    UndoLastAllow,
    Simulate {
        event: Option<Value>,
    },
}

/// A command that lists, with the row after which the list is to go on.
#[derive(Debug, Serialize)]
pub struct Paged<'a> {
    #[serde(flatten)]
    pub command: &'a Command,
    pub before: Option<RequestId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Heartbeat,
    Turn,
    Tasks,
    #[serde(other)]
    Unknown,
}

/// Which request a command is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A request's id or `tool_use_id`.
    Id(String),
    /// Either of those, or the name or id of a session or task, or the start of one.
    Named(String),
    /// The only pending request.
    Only,
}

/// A [`Target`] on the wire. `only` is explicit so that a forgotten `id` approves nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TargetFields {
    id: Option<String>,
    target: Option<String>,
    only: Option<bool>,
}

impl TargetFields {
    pub fn named_or_only(target: Option<String>) -> Self {
        Self { id: None, only: target.is_none().then_some(true), target }
    }

    /// By its id, unless two terminals have resumed the same one.
    pub fn session(session: &Session, among: &Snapshot) -> Self {
        let shared = among.sessions.iter().filter(|other| other.id == session.id).count() > 1;
        Self::named_or_only(Some(if shared { &session.name } else { &session.id }.clone()))
    }

    pub fn id(id: RequestId) -> Self {
        Self { id: Some(id.to_string()), ..Self::default() }
    }

    pub fn target(self) -> Result<Target, Refusal> {
        match self {
            Self { id: Some(id), .. } => Ok(Target::Id(id)),
            Self { target: Some(text), .. } => Ok(Target::Named(text)),
            Self { only: Some(true), .. } => Ok(Target::Only),
            _ => Err(Refusal::new(Code::UnknownCommand, "missing field `id`")),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ack {
    pub ack: String,
    pub ok: bool,
    #[serde(flatten)]
    pub refusal: Option<Refusal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<Value>,
}

impl Ack {
    pub fn new(
        cmd: &str,
        reference: Option<Value>,
        result: Result<Option<Value>, Refusal>,
    ) -> Self {
        let (data, refusal) = match result {
            Ok(data) => (data, None),
            Err(refusal) => (None, Some(refusal)),
        };
        Self { ack: cmd.into(), ok: refusal.is_none(), refusal, data, reference }
    }
}
