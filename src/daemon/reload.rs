//! Follows edits to the config, and to the settings files that hold the hooks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::time::sleep;

use super::hub::Hub;
use crate::approvals::history::Job;
use crate::config::{self, Config, Paths, Redact};
use crate::intake::files::Wish;
use crate::model::{Code, Health, HealthState, Refusal};
use crate::protocol::ActiveConfig;
use crate::setup::{self, Unhooked};
use crate::sys::backoff::Backoff;
use crate::sys::disk;

/// What the files say now.
pub struct Reading {
    config: anyhow::Result<Config>,
    /// The config's text could not be had at all.
    is_unreadable: bool,
    /// The settings files that setup hooked, each with what has become of its hooks.
    hooked: BTreeMap<PathBuf, Option<Unhooked>>,
    claude_dirs: Vec<PathBuf>,
    /// Those of all these paths that must not be touched.
    hung: BTreeSet<PathBuf>,
}

impl Reading {
    pub fn take(paths: &Paths) -> Self {
        let bytes = config::read(&paths.config_file());
        let is_unreadable = bytes.is_err();
        let config = bytes
            .and_then(|bytes| config::from_bytes(&paths.config_file(), &bytes.unwrap_or_default()));
        let claude_dirs = match &config {
            Ok(config) => config.claude_dirs(paths),
            Err(_) => config::last_good(paths).claude_dirs(paths),
        };
        let hooked = setup::hooked_files(paths);
        let named = claude_dirs.iter().chain(hooked.keys()).cloned();
        let hung = disk::hung_among(named.chain([paths.config_file(), paths.receipt()]));
        Self { config, is_unreadable, hooked, claude_dirs, hung }
    }
}

impl Hub {
    pub(super) fn add_claude_dir(&mut self, claude_dir: PathBuf, named: bool) {
        let new = !self.claude_dirs.contains_key(&claude_dir);
        *self.claude_dirs.entry(claude_dir.clone()).or_default() |= named;
        if new {
            self.tokens.tell(crate::tokens::Job::ClaudeDir(claude_dir.clone()));
            self.files.wish(Wish::Registry { claude_dir });
        }
    }

    /// A script may give each run a folder of its own, whose parent would otherwise be watched for ever.
    pub(super) fn forget_claude_dir(&mut self, claude_dir: PathBuf) {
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
        // The others are added once they are known not to hang.
        self.add_claude_dir(self.paths.claude.clone(), true);
        self.tokens.tell(crate::tokens::Job::TotalsFile(config.tokens_file(&self.paths)));
        self.config.send_replace(Arc::new(config));
        self.work.configure(self.config.borrow().clone());
    }

    /// `released` names the held keys that may change now.
    pub(super) fn reload(
        &mut self,
        reading: Reading,
        released: impl Fn(&str) -> bool,
    ) -> Result<ActiveConfig, Refusal> {
        self.watch(&reading);
        self.report_hooks(&reading);
        let file = reading.config.map_err(|error| {
            let problem = format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" ");
            let instead = match **self.config.borrow() == Config::default() {
                true => "The defaults apply.",
                false => "The last good config stays.",
            };
            let said = format!("{}. {instead}", problem.trim_end_matches('.')).replace("?.", "?");
            if self.complain_anew("config", "ccbridge: config not applied", said)
                && reading.is_unreadable
            {
                self.read_again("config", 1);
            }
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

    fn watch(&mut self, reading: &Reading) {
        let mut watched = vec![self.paths.config_file(), self.paths.receipt()];
        watched.extend(reading.hooked.keys().cloned());
        watched.retain(|file| !reading.hung.contains(file));
        // A folder that setup hooked shares the inbox, also if a later setup was run for another.
        let hooked = watched.iter().filter(|file| file.ends_with("settings.json"));
        let hooked = hooked.filter_map(|file| Some(file.parent()?.to_owned()));
        let (hung, dirs): (Vec<_>, Vec<_>) = reading
            .claude_dirs
            .iter()
            .cloned()
            .chain(hooked)
            .partition(|dir| reading.hung.contains(dir));
        watched
            .extend(std::env::var_os("TZ").is_none().then(|| crate::sys::clock::ZONE_FILE.into()));
        jiff::tz::reset_system_time_zone_cache();
        self.tokens.zone_changed.notify_one();
        self.files.wish(Wish::Watch(watched));
        dirs.into_iter().for_each(|dir| self.add_claude_dir(dir, true));

        if hung.is_empty() {
            self.health.remove("claude-dirs");
            return;
        }
        let hung: Vec<_> = hung.iter().map(|dir| disk::hung_error(dir).to_string()).collect();
        let problem = format!("{}. Its transcripts and sessions are not read.", hung.join("; "));
        if self.complain_anew("claude-dirs", "ccbridge: a Claude folder hangs", problem) {
            self.read_again("claude-dirs", 1);
        }
    }

    fn report_hooks(&mut self, reading: &Reading) {
        let problems: Vec<_> = reading.hooked.values().flatten().collect();
        let unreadable = problems.iter().filter(|it| matches!(it, Unhooked::Unreadable(_))).count();
        let (title, effect) = match problems.len() {
            0 => return drop(self.health.remove("settings")),
            all if all == unreadable => {
                ("ccbridge: cannot check its hooks", "Whether the hooks are there is not known.")
            }
            _ => (
                "ccbridge: its hooks are gone",
                "No requests come from there until you run `ccbridge setup`.",
            ),
        };
        let problems: Vec<_> = problems.iter().map(ToString::to_string).collect();
        let problem = format!("{}. {effect}", problems.join("; "));
        if self.complain_anew("settings", title, problem) && unreadable > 0 {
            self.read_again("settings", 1);
        }
    }

    /// Keeps trying for as long as `part` has the problem that it has now. No watch tells of a mount
    /// that comes back, or of a file's new mode.
    fn read_again(&self, part: &'static str, failures: u32) {
        let problem = self.health.get(part).cloned();
        self.after(sleep(Backoff::after(failures)), move |hub, ()| {
            hub.after_reading(move |hub, reading| {
                let _ = hub.reload(reading, |_| false);
                if hub.health.get(part) == problem.as_ref() {
                    hub.read_again(part, failures.saturating_add(1));
                }
            });
        });
    }

    pub(super) fn settings(&self) -> ActiveConfig {
        ActiveConfig { config: self.config.borrow().redacted(), waiting: self.waiting.clone() }
    }

    /// As [`Self::complain`], and returns whether the problem is another than before.
    fn complain_anew(&mut self, part: &'static str, title: &str, problem: String) -> bool {
        let is_new = self.health.get(part).is_none_or(|health| health.detail != problem);
        self.complain(part, title, problem);
        is_new
    }

    /// Says so once, until it has been mended.
    pub(super) fn complain(&mut self, part: &'static str, title: &str, problem: String) {
        if self.health.get(part).is_none_or(|health| health.state != HealthState::Failing) {
            self.announce(title, &problem);
        }
        self.set_health(part, Health::failing(problem));
    }
}
