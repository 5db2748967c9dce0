//! Durable tasks. Each change is stored with its events before it has any effect.

mod attempt;
mod attempt_end;
mod commands;
mod find;
mod git;
mod occupancy;
mod operations;
pub mod preflight;
mod prompts;
mod quota_gate;
mod record;
mod run;
pub mod runner;
pub mod runner_link;
pub mod runner_messages;
mod schedule;
pub mod service;
mod start;
mod submit;
mod table;
mod unread;
mod waits;
mod wake_command;
mod worktree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use attempt::Folder;
use commands::Requeue;
use operations::{Job, Outcome};
use record::{Record, Texts};
use run::{Purpose, Run, RunOutcome};
use runner_link::{Begin, RunnerLink};
use runner_messages::{Prompt, Settled, ToRunner};
use rusqlite::Connection;
use submit::Draft;
use table::Table;
use tokio::sync::mpsc;

use crate::config::{Config, Paths};
use crate::model::{
    Budget, Code, Env, EventType, HeadlessAgents, Refusal, RunEnvironment, Task, TaskEvent, TaskId,
    TaskStatus, UsageReading,
};

const MAX_IN_HEARTBEAT: usize = 50;

enum Effect {
    ConnectRunner(Box<RunnerLink>),
    /// Ends the merge or discard that an earlier daemon began.
    Recover(TaskId, Job<Outcome>),
    Event(TaskEvent),
    /// A prompt for the approvals, with the channel back to the runner.
    Prompt(Arc<Task>, Prompt, mpsc::UnboundedSender<ToRunner>),
    Settled(TaskId, String, Settled),
    /// Review again once this process has ended.
    WatchProcess(u32),
}

/// A task that the daemon has something left to do for.
#[derive(Default)]
struct OpenTask {
    record: Record,
    /// `None` if a restart has lost the secrets.
    secrets: Option<Env>,
    run: Option<Run>,
    /// How many starts in a row have failed, and when to try the next.
    failed_starts: u32,
    paused_until: Option<Instant>,
    paths: PathState,
    /// How its merge or discard ended, until that is on disk.
    operated: Option<Outcome>,
}

/// Whether a task's paths can be used. Only a task whose paths are `Fine` gets a slot.
#[derive(Clone, Default, PartialEq)]
enum PathState {
    #[default]
    Fine,
    /// Another task's path hangs, and this one may be on the same mount.
    Suspect,
    Hung {
        why: String,
        tries: u32,
    },
}

pub struct Tasks {
    table: Table,
    /// Holds each task's attempts.
    folder: PathBuf,
    worktrees: PathBuf,
    runtime: PathBuf,
    pub config: Arc<Config>,
    pub budgets: Vec<Budget>,
    agents: HeadlessAgents,
    open: BTreeMap<TaskId, OpenTask>,
    counts: BTreeMap<TaskStatus, u32>,
    /// The newest unread tasks, oldest first.
    unread: Vec<Arc<Task>>,
    /// The tasks whose worktrees a prune is looking at.
    pruning: BTreeSet<TaskId>,
    effects: Vec<Effect>,
    /// The quota readings that runners have reported for their logins.
    pub readings: Vec<(PathBuf, RunEnvironment, UsageReading)>,
}

impl From<rusqlite::Error> for Refusal {
    fn from(error: rusqlite::Error) -> Self {
        Self::failed(format!("cannot use the task database: {error}"))
    }
}

impl Tasks {
    /// Adopts the runners of an earlier daemon.
    pub fn open(
        db: Connection,
        folder: PathBuf,
        paths: &Paths,
        config: Arc<Config>,
        agents: HeadlessAgents,
    ) -> rusqlite::Result<Self> {
        let (table, (budgets, open, unread, pruning, effects, readings)) =
            (Table(db), Default::default());
        let counts = TaskStatus::zero_counts().into_iter().chain(table.counts()?).collect();
        // The agent reports real paths, and matches its rules against them.
        let real = Paths {
            state: paths.state.canonicalize().unwrap_or(paths.state.clone()),
            ..paths.clone()
        };
        let (worktrees, runtime) =
            (real.worktrees().canonicalize().unwrap_or(real.worktrees()), real.runtime);
        let mut tasks = Self {
            table,
            folder,
            worktrees,
            runtime,
            config,
            budgets,
            agents,
            open,
            counts,
            unread,
            pruning,
            effects,
            readings,
        };
        tasks.load_unread()?;
        tasks.effects.extend(tasks.table.unwoken_events()?.into_iter().map(Effect::Event));
        for record in tasks.table.open_records()? {
            let (secrets, lost) = tasks
                .agents
                .of(record.task.agent)
                .env_policy()
                .recover(&record.environment, record.task.payer);
            let run = record.running.clone().map(|(mark, session)| {
                tasks.connect_runner(
                    &record,
                    record.task.attempt,
                    mark,
                    Some(session),
                    Begin::Adopt,
                )
            });
            tasks
                .effects
                .extend(record.survivors.iter().map(|survivor| Effect::WatchProcess(survivor.pid)));
            tasks.recover_operation(&record);
            let entry = OpenTask {
                record,
                secrets: lost.is_empty().then_some(secrets),
                run,
                ..OpenTask::default()
            };
            tasks.open.insert(entry.record.task.task_id, entry);
        }
        Ok(tasks)
    }

    pub fn db(&self) -> &Connection {
        &self.table.0
    }

    /// Fails while the database takes no changes.
    pub fn check_writable(&self) -> Result<(), Refusal> {
        Ok(self.table.check_writable()?)
    }

    pub fn summary(&self) -> service::Summary {
        let mut entries: Vec<_> = self.open.values().collect();
        entries.retain(|OpenTask { record, .. }| {
            !record.task.unread && (!record.task.status.has_ended() || !record.survivors.is_empty())
        });
        entries.sort_by_key(|entry| entry.record.running.is_none());
        let active =
            entries.iter().take(MAX_IN_HEARTBEAT).map(|entry| Arc::new(self.view(&entry.record)));
        service::Summary {
            counts: self.counts.clone(),
            active: active.collect(),
            unread: self.unread.clone(),
        }
    }

    /// Stores the usage event of a reminder, which has no task.
    pub fn announce_usage(&mut self, login: &Path, now: i64) -> rusqlite::Result<()> {
        let message = Some(format!("there is room again for {}", login.display()));
        let mut event =
            TaskEvent { message: message.map(Into::into), ..event(EventType::UsageAvailable, now) };
        self.table.add_event(&mut event, self.wake_command().is_empty())?;
        self.effects.push(Effect::Event(event));
        Ok(())
    }

    pub fn wake_command(&self) -> Vec<String> {
        let from_env = self
            .agents
            .claude
            .env_policy()
            .daemon
            .get(WAKE_VARIABLE)
            .and_then(|json| serde_json::from_str(json).ok());
        from_env.unwrap_or_else(|| self.config.tasks.wake_command.0.clone())
    }

    pub fn mark_woken(&self, event: &TaskEvent) -> rusqlite::Result<()> {
        self.table.mark_woken(event.event_id)
    }

    /// The task, with the live details that only its runner knows.
    fn view(&self, record: &Record) -> Task {
        let mut task = record.task.clone();
        let run = self.open.get(&task.task_id).and_then(|entry| entry.run.as_ref());
        task.activity = run.and_then(|run| run.activity.clone());
        if let Some(run) = run.filter(|_| record.running.is_some()) {
            task.served_model = run.model.clone().or(task.served_model);
            task.session_id = run.session_id.clone();
            task.message = run
                .stuck
                .as_ref()
                .map(|why| format!("it has ended, and its result waits to be saved: {why}").into())
                .or(task.message);
        }
        task
    }

    fn attempt_folder(&self, id: TaskId, attempt: u32) -> Folder {
        Folder::of(&self.folder, id, attempt)
    }

    fn find_record(&self, id: TaskId) -> Result<Option<Record>, Refusal> {
        match self.open.get(&id) {
            Some(entry) => Ok(Some(entry.record.clone())),
            None => Ok(self.table.record(id)?),
        }
    }

    fn record(&self, id: TaskId) -> Result<Record, Refusal> {
        self.find_record(id)?.ok_or_else(|| unknown_task(&id.to_string()))
    }

    /// Does nothing if the record has not changed.
    fn save(&mut self, record: Record, texts: Option<&Texts>, now: i64) -> Result<(), Refusal> {
        let id = record.task.task_id;
        if texts.is_none() && self.open.get(&id).is_some_and(|entry| entry.record == record) {
            return Ok(());
        }
        let before = self.record(id)?;
        if before == record && texts.is_none() {
            return Ok(());
        }
        self.store(Some(&before.task), record, None, texts, now)
    }

    fn store(
        &mut self,
        before: Option<&Task>,
        mut record: Record,
        key: Option<&str>,
        texts: Option<&Texts>,
        now: i64,
    ) -> Result<(), Refusal> {
        (record.task.revision, record.task.updated_at) = (record.task.revision + 1, now);
        if before.is_none_or(|before| before.status != record.task.status) {
            record.task.unread = unread::deserves_a_look(&record.task);
        }
        let changes_unread = record.task.unread || before.is_some_and(|before| before.unread);
        let (task, result) = (&record.task, texts.and_then(|texts| texts.result.as_deref()));
        let told = |kind| TaskEvent {
            task_id: Some(task.task_id),
            goal: Some(task.goal.clone()),
            workdir: Some(task.workdir.clone()),
            payer: task.payer,
            reason: task.reason,
            changes: task.changes,
            message: task
                .message
                .clone()
                .or(result.map(|result| result[..result.floor_char_boundary(500)].into())),
            ..event(kind, now)
        };
        let mut events: Vec<_> = before
            .map(|before| record.events_since(before))
            .unwrap_or_default()
            .into_iter()
            .map(told)
            .collect();
        self.table.save(&record, key, texts, &mut events, self.wake_command().is_empty())?;
        if before.is_none_or(|before| before.status != task.status) {
            let reason = task.reason.map(|reason| format!(" ({reason:?})")).unwrap_or_default();
            tracing::info!(task = %task.task_id, "{}: {:?}{reason}", task.task_id, task.status);
            before
                .into_iter()
                .for_each(|before| *self.counts.entry(before.status).or_insert(1) -= 1);
            *self.counts.entry(task.status).or_default() += 1;
        }
        self.effects.extend(events.into_iter().map(Effect::Event));
        match (task.task_id, record.is_open()) {
            (id, false) => _ = self.open.remove(&id),
            (id, true) => self.open.entry(id).or_default().record = record,
        }
        if changes_unread {
            self.load_unread()?;
        }
        Ok(())
    }
}

pub const WAKE_VARIABLE: &str = "CC_BRIDGE_WAKE_COMMAND";

fn event(kind: EventType, at: i64) -> TaskEvent {
    let (task_id, goal, workdir, payer, reason, message, changes, claimed_at, done_at) =
        Default::default();
    TaskEvent {
        event_id: 0,
        kind,
        at,
        task_id,
        goal,
        workdir,
        payer,
        reason,
        message,
        changes,
        claimed_at,
        done_at,
    }
}

fn unknown_task(id: &str) -> Refusal {
    Refusal::new(
        Code::UnknownTask,
        format!(
            "there is no task '{}'; list them with: ccbridge task list",
            &id[..id.floor_char_boundary(60)]
        ),
    )
}
