//! The commands about tasks, their events, workspaces and usage.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::{CallerEnv, Effort, TaskMode, TaskStatus};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "cmd", rename_all = "snake_case")]
pub enum Order {
    TaskSubmit(Box<Submission>),
    TaskStart {
        task_id: String,
        #[serde(default)]
        ignore_usage: bool,
        #[serde(flatten)]
        caller: CallerEnv,
    },
    TaskResume {
        task_id: String,
        prompt: Option<String>,
        deadline: Option<i64>,
        #[serde(flatten)]
        caller: CallerEnv,
    },
    TaskCancel {
        task_id: String,
    },
    TaskGet {
        task_id: String,
        #[serde(default)]
        full: bool,
        /// Waits this long for the task's revision to differ from `revision`, or from what it is.
        #[serde(default)]
        wait_ms: u32,
        revision: Option<u64>,
    },
    TaskList {
        limit: Option<u32>,
        status: Option<TaskStatus>,
    },
    TaskPrune {
        before: i64,
    },
    Events,
    EventClaim {
        event_id: i64,
    },
    EventDone {
        event_id: i64,
    },
    WorkspaceTrust {
        path: PathBuf,
    },
    WorkspaceRevoke {
        path: PathBuf,
    },
    WorkspaceList,
    Usage(CallerEnv),
    UsageRefresh(CallerEnv),
    UsageAuthorize(CallerEnv),
    UsageRevoke(CallerEnv),
    UsageRemind(CallerEnv),
}

impl Order {
    pub fn is_called(name: &str) -> bool {
        ["task_", "event", "workspace_", "usage"].iter().any(|start| name.starts_with(start))
    }

    pub fn get(task_id: impl ToString, full: bool) -> Self {
        Self::TaskGet { task_id: task_id.to_string(), full, wait_ms: 0, revision: None }
    }

    /// It is more than the MCP tools can do.
    pub fn needs_a_person(&self) -> bool {
        matches!(
            self,
            Self::TaskStart { ignore_usage: true, .. }
                | Self::TaskPrune { .. }
                | Self::WorkspaceTrust { .. }
                | Self::WorkspaceRevoke { .. }
                | Self::UsageAuthorize(_)
                | Self::UsageRevoke(_)
                | Self::UsageRemind(_)
        )
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    pub workdir: PathBuf,
    pub prompt: String,
    pub goal: Option<String>,
    pub mode: TaskMode,
    /// No tools, and none of the project's settings.
    pub synthetic: bool,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub instructions: Option<String>,
    /// The name of the preset that the three above came from.
    pub preset: Option<String>,
    pub deadline: Option<i64>,
    pub max_turns: Option<std::num::NonZeroU32>,
    pub budget_usd: Option<f64>,
    pub idempotency_key: Option<String>,
    /// Stays `CREATED` until it is started.
    pub hold: bool,
    /// Gated only once usage has been authorized.
    pub job: bool,
    #[serde(flatten)]
    pub caller: CallerEnv,
}
