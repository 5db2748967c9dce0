//! `.claude.json`, where the CLI keeps what it remembers. It holds no credential that is read here.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    projects: HashMap<PathBuf, Project>,
    cached_usage_utilization: Option<CachedUsage>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Project {
    has_trust_dialog_accepted: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CachedUsage {
    fetched_at_ms: f64,
}

impl State {
    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_str(&super::json::mend(&std::fs::read(file).ok()?)).ok()
    }

    /// Trust covers what is under a folder, but not another repository there.
    pub fn trusts(&self, dir: &Path) -> bool {
        let top = dir.ancestors().position(|folder| folder.join(".git").exists());
        let above = dir.ancestors().take(top.map_or(usize::MAX, |top| top + 1)).map(Path::to_owned);
        let mut folders = above.chain(super::project::roots(dir));
        folders.any(|folder| {
            self.projects.get(&folder).is_some_and(|project| project.has_trust_dialog_accepted)
        })
    }

    /// When the reading that `get_usage` gives was really fetched, in epoch seconds.
    pub fn usage_fetched_at(&self) -> Option<i64> {
        self.cached_usage_utilization.as_ref().map(|cached| (cached.fetched_at_ms / 1000.0) as i64)
    }
}
