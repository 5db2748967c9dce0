//! A live session, and the steps that it has taken.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Agent, SessionId, is_false};
use crate::text::{Revealed, Untrusted};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    #[default]
    Idle,
    Busy,
    Waiting,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Session {
    pub id: SessionId,
    pub cwd: Untrusted,
    pub running: bool,
    pub waiting: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_type: Option<Untrusted>,
    pub name: Untrusted,
    pub state: SessionState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<Untrusted>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<Revealed>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<SubAgent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "is_false")]
    pub unattended: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<super::Payer>,
    /// Its output tokens, with those of its sub-agents.
    pub tokens: u64,
    pub agent: Agent,
    pub can: Abilities,
}

/// What ccbridge can do to a session. Surfaces check this, never which agent runs the session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Abilities {
    pub message: bool,
    pub interrupt: bool,
}

impl Session {
    /// Sets the final state: a session with a pending request always counts as waiting.
    pub fn with_request(mut self, has_request: bool) -> Self {
        self.waiting |= has_request;
        self.running |= self.waiting;
        self.state = match (self.waiting, self.running) {
            (true, _) => SessionState::Waiting,
            (_, true) => SessionState::Busy,
            _ => SessionState::Idle,
        };
        if !self.running {
            self.activity = None;
            self.agents.iter_mut().for_each(|agent| agent.activity = None);
        }
        self
    }
}

/// A sub-agent that is at work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SubAgent {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: Untrusted,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<Revealed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// Increases each time a step is added or marked as failed.
    pub seq: u64,
    pub at_ms: i64,
    pub kind: StepKind,
    pub text: Revealed,
    /// Set if the step is a call that did not succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// It never ran.
    Denied,
    Interrupted,
    #[serde(other)]
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Prompt,
    Call,
    Answer,
    Interrupted,
}
