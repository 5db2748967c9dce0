//! Records a grant once its agent has saved it, so that it can be listed and removed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::model::HistoryRow;
use crate::store::allow_log::{Addition, Log, Target};
use crate::sys::disk;

/// An agent writes within some tens of milliseconds; the rest is for a machine under load.
const PAUSES_MS: [u64; 12] = [10, 10, 20, 40, 80, 160, 320, 640, 1280, 2560, 5120, 10_240];

/// Waits until `saved` finds each rule in `folder`, logs them, and returns whether a file has one.
/// They never appear if the terminal answered first.
pub async fn log_once_saved(
    folder: PathBuf,
    saved: impl Fn() -> Option<Vec<(String, Target)>> + Send + Sync + 'static,
    row: HistoryRow,
    log: PathBuf,
) -> bool {
    let look = Arc::new(move || {
        let rules = saved()?;
        let is_in_file = rules.iter().any(|(_, target)| !matches!(target, Target::Session { .. }));
        let add =
            |mut log: Log| rules.into_iter().try_for_each(|rule| log.add(addition(rule, &row)));
        if let Err(error) = Log::open(&log).and_then(add) {
            tracing::warn!("cannot log a rule, so `ccbridge rules` will not list it: {error}");
        }
        Some(is_in_file)
    });
    for pause in PAUSES_MS {
        tokio::time::sleep(Duration::from_millis(pause)).await;
        let look = look.clone();
        match disk::try_run(&folder, move || look()).await {
            Ok(Some(is_in_file)) => return is_in_file,
            Ok(None) => {}
            Err(error) => tracing::debug!(%error, "cannot look for the rule yet"),
        }
    }
    tracing::info!("the agent wrote no rule for an Always");
    false
}

fn addition((pattern, target): (String, Target), row: &HistoryRow) -> Addition {
    Addition {
        pattern,
        tool_use_id: row.tool_use_id.clone().unwrap_or_else(|| row.id.to_string()),
        session_id: row.session_id.chars().take(6).collect(),
        agent: row.agent_type.as_ref().map(|kind| kind.raw().into()),
        target,
        session_name: Some(row.session_name.raw().into()),
        via: row.via,
    }
}
