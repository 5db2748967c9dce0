//! Follows edits to the config, and to the settings files that hold the hooks.

mod file_contents;
pub mod last_good;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use file_contents::FileContents;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use crate::config::{self, Config, Paths, Redact};
use crate::model::{AgentRequest, Health, Mailbox, Refusal, ReplyTo, Reporter, WatchRequest};
use crate::protocol::ActiveConfig;
use crate::setup::Unhooked;
use crate::sys::backoff::Backoff;
use crate::sys::clock::Now;
use crate::sys::disk;
use crate::sys::file_reader::FileReader;
use crate::sys::supervisor::Supervisor;
use crate::sys::watcher::Watcher;

/// An editor empties a file before it writes it, and an empty config is a valid one.
const EDIT_SETTLES_MS: u64 = 300;

/// Applies the edits to these held keys, or to all of them.
struct Apply(Option<Vec<String>>, ReplyTo<()>);

/// The edits to held keys, by key.
type WaitingEdits = BTreeMap<String, Value>;

pub struct Handle {
    pub current: watch::Receiver<Arc<Config>>,
    waiting: watch::Receiver<WaitingEdits>,
    mailbox: Mailbox<Apply>,
}

impl Handle {
    pub fn active(&self) -> ActiveConfig {
        ActiveConfig {
            config: self.current.borrow().redacted(),
            waiting: self.waiting.borrow().clone(),
        }
    }

    /// Reads the file now.
    pub async fn apply(&self, keys: Option<Vec<String>>) -> Result<ActiveConfig, Refusal> {
        self.mailbox.ask(|reply| Apply(keys, reply)).await.map(|()| self.active())
    }
}

pub struct Wiring {
    pub paths: Paths,
    pub config: watch::Sender<Arc<Config>>,
    pub agent: Mailbox<AgentRequest>,
    pub watcher: Arc<Watcher>,
    pub reporter: Reporter,
}

struct Service {
    wiring: Wiring,
    waiting: watch::Sender<WaitingEdits>,
    watched: HashMap<PathBuf, FileReader>,
    edits: mpsc::Sender<()>,
}

pub fn start(wiring: Wiring, supervisor: &Supervisor) -> Handle {
    let ((mailbox, commands), (edits, edited)) = (Mailbox::for_task(), mpsc::channel(1));
    let service =
        Service { wiring, waiting: watch::Sender::default(), watched: HashMap::new(), edits };
    let (current, waiting) = (service.wiring.config.subscribe(), service.waiting.subscribe());
    supervisor.spawn_task("config", service.run(commands, edited));
    Handle { current, waiting, mailbox }
}

impl Service {
    async fn run(
        mut self,
        mut commands: mpsc::UnboundedReceiver<Apply>,
        mut edited: mpsc::Receiver<()>,
    ) {
        let (mut due, mut failures) = (Some(0), 0_u32);
        loop {
            let (keys, reply) = tokio::select! {
                Some(Apply(keys, reply)) = commands.recv() => (keys, Some(reply)),
                () = Now::sleep_until_steady(due) => (Some(Vec::new()), None),
                Some(()) = edited.recv() => {
                    (due, failures) = (Some(Now::read().steady + EDIT_SETTLES_MS), 0);
                    continue;
                }
            };
            let paths = self.wiring.paths.clone();
            let Ok(files) = tokio::task::spawn_blocking(move || FileContents::read(&paths)).await
            else {
                // The panic is in the log. Ending the daemon would only repeat it at each start.
                due = None;
                continue;
            };
            // No watch tells of a mount that comes back, or of a file's new mode.
            let is_incomplete =
                self.watch(&files) | self.report_hooks(&files) | files.is_unreadable;
            failures = if is_incomplete { failures.saturating_add(1) } else { 0 };
            due = is_incomplete
                .then(|| Now::read().steady + Backoff::after(failures).as_millis() as u64);
            let result = self.adopt(files.config, |key| {
                keys.as_ref().is_none_or(|keys| keys.iter().any(|it| it == key))
            });
            if let Some(reply) = reply {
                let _ = reply.send(result);
            }
        }
    }

    /// `released` names the held keys that may change now.
    fn adopt(
        &self,
        file: anyhow::Result<Config>,
        released: impl Fn(&str) -> bool,
    ) -> Result<(), Refusal> {
        let (running, reporter) = (self.wiring.config.borrow().clone(), &self.wiring.reporter);
        let file = file.map_err(|error| {
            let problem = format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" ");
            let instead = match *running == Config::default() {
                true => "The defaults apply.",
                false => "The last good config stays.",
            };
            let said = format!("{}. {instead}", problem.trim_end_matches('.')).replace("?.", "?");
            reporter.report_problem("config", "ccbridge: config not applied", said);
            Refusal::failed(problem)
        })?;
        let (config, waiting) = config::keep_held(&running, &file, released);
        reporter.clear_health("config");
        if !waiting.is_empty() {
            let keys = Vec::from_iter(waiting.keys().cloned()).join(", ");
            let detail = format!("edits to {keys} wait for: ccbridge config apply");
            if waiting != *self.waiting.borrow() {
                reporter.notify("ccbridge: config edits wait", &detail);
            }
            reporter.set_health("config", Health::off(detail));
        }
        self.waiting.send_replace(waiting);
        if config != *running {
            self.wiring.config.send_replace(Arc::new(config));
        }
        Ok(())
    }

    /// Returns whether a Claude folder hangs.
    fn watch(&mut self, files: &FileContents) -> bool {
        let Wiring { paths, agent, watcher, reporter, .. } = &self.wiring;
        let mut wanted = vec![paths.config_file(), paths.receipt()];
        wanted.extend(files.hooked.keys().cloned());
        wanted.retain(|file| !files.hung.contains(file));
        self.watched.retain(|file, _| wanted.contains(file));
        for file in &wanted {
            let start = || FileReader::signal_edits(file.clone(), watcher, self.edits.clone());
            self.watched.entry(file.clone()).or_insert_with(start);
        }
        // Follow sessions in every folder that setup hooked, not just the latest one.
        let hooked = wanted.iter().filter(|file| file.ends_with("settings.json"));
        let hooked = hooked.filter_map(|file| Some(file.parent()?.to_owned()));
        let mut hung = Vec::new();
        for folder in files.claude_dirs.iter().cloned().chain(hooked) {
            match files.hung.contains(&folder) {
                true => hung.push(disk::hung_error(&folder).to_string()),
                false => agent
                    .tell(AgentRequest::Watch(WatchRequest::Login { folder, configured: true })),
            }
        }
        let problem = format!("{}. Its transcripts and sessions are not read.", hung.join("; "));
        match hung.len() {
            0 => reporter.clear_health("claude-dirs"),
            _ => reporter.report_problem("claude-dirs", "ccbridge: a Claude folder hangs", problem),
        }
        !hung.is_empty()
    }

    /// Returns whether a settings file cannot be read.
    fn report_hooks(&self, files: &FileContents) -> bool {
        let problems: Vec<_> = files.hooked.values().flatten().collect();
        let unreadable = problems.iter().filter(|it| matches!(it, Unhooked::Unreadable(_))).count();
        let (title, effect) = match unreadable == problems.len() {
            true => {
                ("ccbridge: cannot check its hooks", "Whether the hooks are there is not known.")
            }
            false => (
                "ccbridge: its hooks are gone",
                "No requests come from there until you run `ccbridge setup`.",
            ),
        };
        let problems = Vec::from_iter(problems.iter().map(ToString::to_string)).join("; ");
        match problems.len() {
            0 => self.wiring.reporter.clear_health("settings"),
            _ => self.wiring.reporter.report_problem(
                "settings",
                title,
                format!("{problems}. {effect}"),
            ),
        }
        unreadable > 0
    }
}
