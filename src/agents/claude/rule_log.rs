//! Records where Claude Code wrote the rule of an Always, so that it can be undone.

use std::path::PathBuf;
use std::time::Duration;

use crate::agents::claude::project;
use crate::model::HistoryRow;
use crate::store::allow_log::{self, Addition, Target};
use crate::sys::disk;

/// Claude Code writes within some tens of milliseconds; the rest is for a machine under load.
const PAUSES_MS: [u64; 12] = [10, 10, 20, 40, 80, 160, 320, 640, 1280, 2560, 5120, 10_240];

#[derive(Clone)]
pub struct AddedRule {
    rule: String,
    project_dir: PathBuf,
    tool_use_id: String,
    session_id: String,
    agent: Option<String>,
}

impl AddedRule {
    pub fn new(rule: String, project_dir: PathBuf, row: &HistoryRow) -> Self {
        Self {
            rule,
            project_dir,
            tool_use_id: row.tool_use_id.clone().unwrap_or_else(|| row.id.to_string()),
            session_id: row.session_id.chars().take(6).collect(),
            agent: row.agent_type.as_ref().map(|kind| kind.raw().into()),
        }
    }

    /// Waits for the rule to appear, logs it, and returns whether it appeared. It never appears if
    /// the terminal answered first.
    pub async fn log(self, log: PathBuf) -> bool {
        for pause in PAUSES_MS {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            let (grant, log) = (self.clone(), log.clone());
            let logged = disk::try_run(&self.project_dir, move || {
                let root = project::root_allowing(&grant.project_dir, &grant.rule)?;
                let Self { rule: pattern, tool_use_id, session_id, agent, .. } = grant;
                let target = Target::ProjectLocal { root };
                let addition = Addition { pattern, tool_use_id, session_id, agent, target };
                Some(allow_log::Log::open(&log).and_then(|mut log| log.add(addition)))
            });
            match logged.await {
                Ok(Some(Ok(()))) => return true,
                Ok(Some(Err(error))) => {
                    tracing::warn!(%error, "cannot log a rule, so undo will not find it");
                    return true;
                }
                Ok(None) => {}
                Err(error) => tracing::debug!(%error, "cannot look for the rule yet"),
            }
        }
        tracing::info!("Claude Code wrote no rule for an Always");
        false
    }
}
