//! `.claude.json`, where the CLI keeps what it remembers. It holds no credential that is read here.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::headless::CONFIG_DIR;
use crate::config::Paths;

const CACHED_USAGE: &str = "cachedUsageUtilization";

pub struct State {
    projects: HashMap<PathBuf, Project>,
    pub has_completed_onboarding: bool,
    cached_usage: Option<CachedUsage>,
    has_account: bool,
    /// The keys whose values have a shape that is not known. The others are still used.
    pub changed: Vec<&'static str>,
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

struct Fields<'a> {
    values: HashMap<String, &'a RawValue>,
    changed: Vec<&'static str>,
}

impl Fields<'_> {
    fn take<T: DeserializeOwned>(&mut self, key: &'static str) -> Option<T> {
        let value = serde_json::from_str(self.values.get(key)?.get());
        value.inspect_err(|_| self.changed.push(key)).ok()?
    }
}

impl State {
    pub fn read(file: &Path) -> Option<Self> {
        Self::parse(&crate::sys::disk::read(file).ok()?).ok()
    }

    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        let text = super::json::repair(bytes);
        let values = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        let mut fields = Fields { values, changed: Vec::new() };
        Ok(Self {
            projects: fields.take("projects").unwrap_or_default(),
            has_completed_onboarding: fields.take("hasCompletedOnboarding").unwrap_or_default(),
            cached_usage: fields.take(CACHED_USAGE),
            has_account: fields.take::<serde::de::IgnoredAny>("oauthAccount").is_some(),
            changed: fields.changed,
        })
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

    pub fn has_claude_account(&self) -> bool {
        self.has_account
    }

    /// When the reading that `get_usage` gives was really fetched, in epoch seconds.
    pub fn usage_fetched_at(&self) -> Option<i64> {
        self.cached_usage.as_ref().map(|cached| (cached.fetched_at_ms / 1000.0) as i64)
    }

    /// There is a cached reading, and its age cannot be read.
    pub fn hides_age_of_usage(&self) -> bool {
        self.changed.contains(&CACHED_USAGE)
    }
}

/// The file of the login that this process's environment names.
pub fn own_file(paths: &Paths) -> PathBuf {
    let is_moved = std::env::var_os(CONFIG_DIR).is_some_and(|it| !it.is_empty());
    if is_moved { &paths.claude } else { &paths.home }.join(".claude.json")
}

/// Has the CLI trust a folder, under the lock that it takes itself to write the file.
pub fn trust(file: &Path, dir: &Path) -> anyhow::Result<()> {
    if State::read(file).is_some_and(|state| {
        state.projects.get(dir).is_some_and(|project| project.has_trust_dialog_accepted)
    }) {
        return Ok(());
    }
    let lock = file.with_added_extension("lock");
    let locked = (0..100).any(|_| {
        std::fs::create_dir(&lock)
            .inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(30)))
            .is_ok()
    });
    anyhow::ensure!(locked, "cannot take {}; try again", lock.display());
    let edit = || {
        let text = crate::store::user_file::read(file)?.unwrap_or_else(|| "{}".into());
        let mut state: serde_json::Map<_, _> = serde_json::from_str(&super::json::repair(
            text.trim_start_matches('\u{feff}').as_bytes(),
        ))?;
        let projects = state
            .entry("projects")
            .or_insert_with(|| serde_json::json!({}))
            .as_object_mut()
            .context("`projects` is no object")?;
        let project =
            projects.entry(dir.to_string_lossy()).or_insert_with(|| serde_json::json!({}));
        project
            .as_object_mut()
            .context("a project is no object")?
            .insert("hasTrustDialogAccepted".into(), true.into());
        crate::store::user_file::write(file, &serde_json::to_string_pretty(&state)?)
    };
    let edited = edit().with_context(|| format!("cannot use {}", file.display()));
    let _ = std::fs::remove_dir(lock);
    edited
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_of_a_new_shape_costs_only_itself() {
        let text = r#"{"projects": {"/none/p": {"hasTrustDialogAccepted": true}}, "oauthAccount": null,
            "hasCompletedOnboarding": true, "cachedUsageUtilization": {"fetchedAt": "noon"}}"#;
        let state = State::parse(format!("\u{feff}{text}").as_bytes()).unwrap();
        assert!(state.trusts("/none/p".as_ref()) && state.has_completed_onboarding);
        assert!(state.hides_age_of_usage() && !state.has_claude_account());
        assert_eq!(state.changed, [CACHED_USAGE]);
    }
}
