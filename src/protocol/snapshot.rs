//! The heartbeat: everything that a surface shows.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Prompt, Request, Session, Task, TaskStatus, Usage, is_false};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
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
