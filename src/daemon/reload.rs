//! Follows edits to the config, and to the settings files that hold the hooks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::hub::Hub;
use crate::approvals::history::Job;
use crate::config::{self, Config};
use crate::intake::files::Wish;
use crate::protocol::{Code, Condition, Health, Refusal, Settings};
use crate::setup;

/// What the files say now.
pub struct Reading {
    config: anyhow::Result<Config>,
    /// The settings files that setup hooked, each with what has become of its hooks.
    hooked: BTreeMap<std::path::PathBuf, Option<String>>,
}

impl Reading {
    pub fn take(paths: &config::Paths) -> Self {
        Self { config: config::load(&paths.config_file()), hooked: setup::hooked_files(paths) }
    }
}

impl Hub {
    pub(super) fn add_claude_dir(&mut self, claude_dir: std::path::PathBuf, named: bool) {
        let new = !self.claude_dirs.contains_key(&claude_dir);
        *self.claude_dirs.entry(claude_dir.clone()).or_default() |= named;
        if new {
            self.tokens.tell(crate::tokens::Job::ClaudeDir(claude_dir.clone()));
            self.files.wish(Wish::Registry { claude_dir });
        }
    }

    /// A script may give each run a folder of its own, whose parent would otherwise be watched for ever.
    pub(super) fn forget_claude_dir(&mut self, claude_dir: std::path::PathBuf) {
        if self.claude_dirs.get(&claude_dir) == Some(&false) {
            self.claude_dirs.remove(&claude_dir);
            self.tokens.tell(crate::tokens::Job::Forget(claude_dir.clone()));
            self.files.wish(Wish::Forget { claude_dir });
        }
    }

    pub(super) fn adopt(&mut self, config: Config) {
        self.sessions.configure(config.emit.notify.turn_done.idle_grace_ms);
        self.broker.configure(config.approvals.clone());
        if let Some((jobs, _)) = &self.history {
            let _ = jobs.send(Job::Retain(config.history.retention_days));
        }
        for claude_dir in config.claude_dirs(&self.paths) {
            self.add_claude_dir(claude_dir, true);
        }
        self.tokens.tell(crate::tokens::Job::TotalsFile(config.tokens_file(&self.paths)));
        self.config.send_replace(Arc::new(config));
        self.work.configure(self.config.borrow().clone());
    }

    /// `released` names the held keys that may change now.
    pub(super) fn reload(
        &mut self,
        reading: Reading,
        released: impl Fn(&str) -> bool,
    ) -> Result<Settings, Refusal> {
        let mut watched = vec![self.paths.config_file(), self.paths.receipt()];
        watched.extend(reading.hooked.keys().cloned());
        watched.extend(std::env::var_os("TZ").is_none().then(|| crate::clock::ZONE_FILE.into()));
        jiff::tz::reset_system_time_zone_cache();
        self.tokens.zone_changed.notify_one();
        self.files.wish(Wish::Watch(watched));
        // A folder that setup hooked shares the inbox, also if a later setup was run for another.
        for file in reading.hooked.keys().filter(|file| file.ends_with("settings.json")) {
            self.add_claude_dir(file.parent().unwrap_or(file).into(), true);
        }
        let lost: Vec<_> = reading.hooked.into_values().flatten().collect();
        if lost.is_empty() {
            self.health.remove("settings");
        } else {
            let problem = format!(
                "{}. No requests come from there until you run `ccbridge setup`.",
                lost.join("; ")
            );
            self.complain("settings", "ccbridge: its hooks are gone", problem);
        }

        let file = reading.config.map_err(|error| {
            let problem = format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" ");
            self.complain(
                "config",
                "ccbridge: config not applied",
                format!("{problem} The last good config stays."),
            );
            Refusal::new(Code::Failed, problem)
        })?;
        let (config, waiting) = config::keep_held(&self.config.borrow(), &file, released);
        self.health.remove("config");
        if !waiting.is_empty() {
            let keys: Vec<_> = waiting.keys().map(String::as_str).collect();
            let health = Health::off(format!(
                "edits to {} wait for: ccbridge config apply",
                keys.join(", ")
            ));
            if waiting != self.waiting {
                self.announce("ccbridge: config edits wait", &health.detail);
            }
            self.set_health("config", health);
        }
        self.waiting = waiting;
        if config != **self.config.borrow() {
            self.adopt(config);
        }
        Ok(self.settings())
    }

    pub(super) fn settings(&self) -> Settings {
        let mut waiting = self.waiting.clone();
        waiting.iter_mut().for_each(|(key, value)| config::hide_secret(key, value));
        Settings { config: config::shown(&self.config.borrow()), waiting }
    }

    /// Says so once, until it has been mended.
    pub(super) fn complain(&mut self, part: &'static str, title: &str, problem: String) {
        if self.health.get(part).is_none_or(|health| health.state != Condition::Failing) {
            self.announce(title, &problem);
        }
        self.set_health(part, Health::failing(problem));
    }
}
