//! The plan's quota, for each login. It is read by asking the CLI, so no credential is ever read here.

mod login;
pub mod probe;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use login::Demand;
use login::Login;
use probe::{Outcome, Probe, Problem};
use rusqlite::Connection;

use crate::claude::headless::limits::Reading;
use crate::claude::headless::{Launch, Places, Profile, Surroundings};
use crate::config;
use crate::protocol::{Caller, Code, Env, Refusal, Usage, UsageStatus};

/// In seconds.
const FRESH_FOR: i64 = 300;

pub enum Effect {
    Probe(PathBuf, Box<Probe>),
    Notice(&'static str, String),
    /// The login has room again. `true` if a reminder asked to be told.
    Available(PathBuf, bool),
}

#[derive(Default)]
struct Entry {
    login: Login,
    /// What is on disk.
    saved: Login,
    secrets: Option<Env>,
    probing: bool,
    was_blocked: bool,
}

pub struct Meter {
    pub config: config::Usage,
    /// Where probes run, and keep their locks.
    folder: PathBuf,
    logins: BTreeMap<PathBuf, Entry>,
    effects: Vec<Effect>,
}

impl Meter {
    pub fn open(
        db: &Connection,
        config: config::Usage,
        folder: PathBuf,
        now: i64,
    ) -> anyhow::Result<Self> {
        let mut logins = BTreeMap::new();
        for row in db
            .prepare("SELECT folder, state FROM logins")?
            .query_map([], |row| <(String, String)>::try_from(row))?
        {
            let (folder, state) = row?;
            let login: Login = serde_json::from_str(&state)?;
            let was_blocked = login.view(&config, now).blocking().next().is_some();
            logins.insert(
                folder.into(),
                Entry { saved: login.clone(), login, was_blocked, ..Entry::default() },
            );
        }
        Ok(Self { config, folder, logins, effects: Vec::new() })
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn view(&self, folder: &Path, now: i64) -> Usage {
        let entry = self.logins.get(folder);
        let usage = entry.map_or(&Login::default(), |entry| &entry.login).view(&self.config, now);
        Usage {
            login: folder.display().to_string(),
            refreshing: entry.is_some_and(|entry| entry.probing),
            ..usage
        }
    }

    /// For the heartbeat: the usual login's, unless only another is authorized.
    pub fn headline(&self, usual: &Path, now: i64) -> Usage {
        let authorized = self.logins.iter().filter(|(_, entry)| entry.login.authorized);
        authorized
            .min_by_key(|(folder, _)| *folder != usual)
            .map(|(folder, _)| self.view(folder, now))
            .unwrap_or_default()
    }

    /// Asks now if it may. `authorize` also turns the login on, and keeps the caller's surroundings.
    pub fn refresh(
        &mut self,
        db: &Connection,
        caller: &Caller,
        authorize: bool,
        places: &Places,
        now: i64,
    ) -> Result<PathBuf, Refusal> {
        let (surroundings, secrets) = Surroundings::of(caller, places);
        let folder = surroundings.login(places);
        if !self.config.enabled {
            return Err(Refusal::new(Code::NotAuthorized, "usage.enabled is false in the config"));
        }
        if authorize {
            self.change(db, &folder, |login| {
                (login.authorized, login.surroundings) = (true, surroundings)
            })?;
        }
        let entry = self.authorized(&folder)?;
        // An MCP client may have stripped them.
        if authorize || !secrets.is_empty() {
            entry.secrets = Some(secrets);
        }
        if entry.login.may_ask_at(authorize || !entry.login.was_sent()) <= now {
            self.probe(db, &folder, places, now)?;
        }
        Ok(folder)
    }

    pub fn revoke(&mut self, db: &Connection, folder: &Path) -> Result<(), Refusal> {
        // The spacing of requests outlasts it.
        self.change(db, folder, |login| {
            *login = Login {
                asked_at: login.asked_at,
                problem: login.problem.take(),
                ..Login::default()
            }
        })
    }

    pub fn remind(&mut self, db: &Connection, folder: &Path) -> Result<(), Refusal> {
        self.authorized(folder)?;
        self.change(db, folder, |login| login.remind = true)
    }

    /// A task's secrets serve its login's probes when no person has given any since the restart.
    pub fn lend(&mut self, folder: &Path, secrets: &Env) {
        if let Some(entry) = self
            .logins
            .get_mut(folder)
            .filter(|entry| entry.secrets.as_ref().is_none_or(Env::is_empty))
        {
            entry.secrets = Some(secrets.clone());
        }
    }

    pub fn on_outcome(&mut self, folder: &Path, outcome: Outcome, now: i64) {
        if let Some(entry) = self.logins.get_mut(folder) {
            entry.probing = false;
            if entry.login.authorized {
                entry.login.on_outcome(outcome, now);
            }
        }
    }

    pub fn on_reading(&mut self, folder: &Path, reading: Reading, now: i64) {
        if let Ok(entry) = self.authorized(folder) {
            entry.login.on_reading(reading, now);
        }
    }

    /// Does what is due, and returns when something next will be.
    pub fn review(
        &mut self,
        db: &Connection,
        demand: impl Fn(&Path) -> Demand,
        places: &Places,
        now: i64,
    ) -> Result<Option<i64>, Refusal> {
        let mut wakes = Vec::new();
        for folder in self.logins.keys().cloned().collect::<Vec<_>>() {
            let usage = self.view(&folder, now);
            let Some(Entry { login, was_blocked, probing, .. }) = self.logins.get_mut(&folder)
            else {
                continue;
            };
            // After the clock was set back, the wait starts from now.
            login.asked_at = login.asked_at.map(|at| at.min(now));
            self.effects.extend(
                login
                    .crossings(&usage)
                    .into_iter()
                    .map(|body| Effect::Notice("Claude usage is at its ceiling", body)),
            );
            let blocked = usage.blocking().next().is_some();
            if usage.status == UsageStatus::Ok
                && std::mem::replace(was_blocked, blocked)
                && !blocked
            {
                self.effects
                    .push(Effect::Available(folder.clone(), std::mem::take(&mut login.remind)));
            }
            let poll_at = login.poll_at(demand(&folder), &self.config, now).filter(|_| !*probing);
            wakes
                .extend([poll_at, login.expires_at()].into_iter().flatten().filter(|&at| at > now));
            match poll_at {
                Some(at) if at <= now => self.probe(db, &folder, places, now)?,
                _ => self.change(db, &folder, |_| {})?,
            }
        }
        Ok(wakes.into_iter().min())
    }

    fn authorized(&mut self, folder: &Path) -> Result<&mut Entry, Refusal> {
        let off = || Refusal::new(Code::NotAuthorized, login::OFF);
        self.logins.get_mut(folder).filter(|entry| entry.login.authorized).ok_or_else(off)
    }

    /// The request is on disk before it is made, so that no restart brings the next one closer.
    fn probe(
        &mut self,
        db: &Connection,
        folder: &Path,
        places: &Places,
        now: i64,
    ) -> Result<(), Refusal> {
        if self.authorized(folder)?.probing {
            return Ok(());
        }
        self.change(db, folder, |login| {
            login.asked_at = Some(now);
            login.problem.take_if(|problem| !matches!(problem, Problem::Failed(_)));
        })?;
        match self.prepare(folder, places) {
            Ok(probe) => {
                self.authorized(folder)?.probing = true;
                self.effects.push(Effect::Probe(folder.into(), Box::new(probe)));
            }
            Err(why) => self.on_outcome(folder, Err(Problem::CannotRun(why)), now),
        }
        Ok(())
    }

    fn prepare(&self, folder: &Path, places: &Places) -> Result<Probe, String> {
        let Entry { login: Login { surroundings, .. }, secrets, .. } = &self.logins[folder];
        let secrets =
            secrets.clone().unwrap_or_else(|| surroundings.recover_secrets(places, None).0);
        let (program, env) =
            (surroundings.program(places)?, surroundings.environment(&secrets, places));
        let mut launch = Launch::new(Profile::NoTools, program, env, &self.folder, folder)
            .map_err(|error| format!("{error:#}"))?;
        launch.leave_no_trace();
        launch.option("model", Some("haiku"));
        // Any of these would hide the subscription. The gateway that they were for must not get its token.
        let hides = |name: &str| {
            matches!(name, "ANTHROPIC_API_KEY" | "ANTHROPIC_AUTH_TOKEN")
                || name.starts_with("CLAUDE_CODE_USE_")
        };
        // A restart may have lost the key, and not the gateway.
        if launch.env.keys().chain(&surroundings.needed(None)).any(|name| hides(name))
            || launch.settings["apiKeyHelper"].is_string()
        {
            launch.env.retain(|name, _| !hides(name) && !name.starts_with("ANTHROPIC_"));
        }
        launch.settings["apiKeyHelper"] = "".into();
        let lock = self.folder.join(format!(
            "probe-{:x}.lock",
            xxhash_rust::xxh3::xxh3_64(folder.as_os_str().as_encoded_bytes())
        ));
        Ok(Probe {
            launch,
            state_file: surroundings.state_file(places),
            lock,
            may_call_model: self.config.allow_cli_refresh_probe,
        })
    }

    /// Takes effect only once it is on disk.
    fn change(
        &mut self,
        db: &Connection,
        folder: &Path,
        change: impl FnOnce(&mut Login),
    ) -> Result<(), Refusal> {
        let entry = self.logins.entry(folder.into()).or_default();
        let mut login = entry.login.clone();
        change(&mut login);
        if login != entry.saved {
            let row = (folder.to_string_lossy(), serde_json::json!(login).to_string());
            let written = db.execute("REPLACE INTO logins VALUES (?, ?)", row);
            written.map_err(|error| {
                Refusal::new(Code::Failed, format!("cannot write the task database: {error}"))
            })?;
            entry.saved = login.clone();
        }
        entry.login = login;
        Ok(())
    }
}
