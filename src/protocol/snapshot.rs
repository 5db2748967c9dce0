//! The heartbeat: everything that a surface shows.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{RequestId, Task, TaskStatus, Usage, is_false};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub total: usize,
    pub running: usize,
    pub waiting: usize,
    pub msg: String,
    pub entries: Vec<String>,
    pub tokens: u64,
    pub tokens_today: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<Prompt>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<Prompt>,
    pub requests: Vec<Arc<Request>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sessions: Vec<Session>,
    /// The user has said so, or the screen is locked.
    #[serde(skip_serializing_if = "is_false")]
    pub away: bool,
    pub usage: Usage,
    pub tasks: BTreeMap<TaskStatus, u32>,
    /// The first few that have not ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub active_tasks: Vec<Arc<Task>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prompt {
    pub id: RequestId,
    pub tool: String,
    /// Already revealed and cut.
    pub hint: String,
    pub session_id: String,
    pub cwd: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_type: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Permission,
    Question,
    Plan,
    /// The session waits at a dialog that no hook can answer.
    Terminal,
}

// With `Eq`, an `Arc` of it equals itself without a look at its fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    #[serde(flatten)]
    pub prompt: Prompt,
    pub kind: Kind,
    /// Revealed like the hint, but a cut is announced and keeps both ends.
    pub preview: String,
    /// Epoch seconds.
    pub since: i64,
    /// The rule that Always would add, when Always is offered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub always: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_use_id: Option<String>,
    /// Of the session, which tells apart two terminals that resumed the same one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// The terminal shows no prompt for it until it is passed on.
    #[serde(default, skip_serializing_if = "is_false")]
    pub background: bool,
    /// Its rule is already in the project's settings, and Claude Code asked all the same.
    #[serde(default, skip_serializing_if = "is_false")]
    pub asked_again: bool,
    /// If a task asks, which is no session and has no terminal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Idle,
    Busy,
    Waiting,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    pub id: String,
    pub cwd: String,
    pub running: bool,
    pub waiting: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_type: Option<String>,
    pub name: String,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// Already revealed and cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<Agent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "is_false")]
    pub unattended: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<super::Payer>,
    /// Its output tokens, with those of its sub-agents.
    pub tokens: u64,
}

/// A sub-agent that is at work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<String>,
}

impl Request {
    pub fn id(&self) -> RequestId {
        self.prompt.id
    }

    pub fn belongs_to(&self, session: &Session) -> bool {
        self.task_id.is_none()
            && self.prompt.session_id == session.id
            && self.pid.is_none_or(|pid| session.pid.is_none_or(|own| own == pid))
    }

    /// The tool, or what it is if that says more.
    pub fn label(&self) -> &str {
        match self.kind {
            Kind::Permission | Kind::Terminal => &self.prompt.tool,
            Kind::Question => "Question",
            Kind::Plan => "Plan",
        }
    }

    pub fn is_selftest(&self) -> bool {
        self.prompt.session_id.starts_with(super::SELFTEST)
    }
}

impl Snapshot {
    pub fn session_of(&self, request: &Request) -> Option<&Session> {
        self.sessions.iter().find(|session| request.belongs_to(session))
    }

    /// Not yet revealed.
    pub fn name_of<'a>(&'a self, request: &'a Request) -> &'a str {
        request
            .task_id
            .as_ref()
            .or_else(|| Some(&self.session_of(request)?.name))
            .map_or("", |name| name)
    }

    pub fn count_tasks(&self, status: TaskStatus) -> usize {
        self.tasks.get(&status).map_or(0, |&count| count as usize)
    }

    pub fn requests_of<'a>(&'a self, of: &'a Session) -> impl Iterator<Item = &'a Arc<Request>> {
        self.requests.iter().filter(|request| request.belongs_to(of))
    }
}
