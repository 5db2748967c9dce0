//! Moves each task on from what is known of it. It runs after every change, so a step that the disk
//! refused is simply taken again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::gate::{self, Gate};
use super::record::{Record, Texts};
use super::wire::{Exit, ToRunner};
use super::{Effect, News, Tasks};
use crate::process::tree::Member;
use crate::protocol::{Attempt, Code, Env, Reason, Refusal, TaskId, TaskStatus as Status, Usage};

/// Each is a whole CLI.
const MAX_CHECKS: usize = 2;
/// Of runners in a row that went before they sent the prompt.
const MAX_FALSE_STARTS: u32 = 10;

impl Tasks {
    /// Returns the epoch second at which to look again.
    pub fn review(
        &mut self,
        usage_of: impl Fn(&Path) -> Usage,
        now: i64,
    ) -> Result<Option<i64>, Refusal> {
        let mut usages = BTreeMap::new();
        // Those with a runner first, since their news frees slots for the rest.
        let mut ids: Vec<_> = self.open.keys().copied().collect();
        ids.sort_by_key(|id| self.open[id].run.is_none());
        let mut result = Ok(());
        for id in ids {
            let login = &self.open[&id].record.task.login;
            let usage = usages.entry(login.clone()).or_insert_with(|| usage_of(login));
            result = result.and(self.take_news(id, usage, now));
        }
        for id in self.open.keys().copied().collect::<Vec<_>>() {
            let usage = &usages[&self.open[&id].record.task.login];
            result = result.and(if self.open[&id].run.is_some() {
                self.follow(id, usage, now)
            } else {
                self.advance(id, usage, now)
            });
        }
        let times = self.open.values().flat_map(|entry| {
            [entry.record.task.resume_at, entry.record.task.deadline, Some(entry.pause.0)]
        });
        result.map(|()| times.flatten().filter(|&at| at > now).min())
    }

    /// The logins whose usage some task waits for or runs on, each with that task's secrets.
    pub fn gated_logins(&self) -> BTreeMap<PathBuf, Option<&Env>> {
        let authorized = Usage { authorized: true, ..Usage::default() };
        let gated = self.open.values().filter(|entry| {
            entry.record.task.is_under_way() && gate::is_gated(&entry.record, &authorized)
        });
        gated.map(|entry| (entry.record.task.login.clone(), entry.secrets.as_ref())).collect()
    }

    /// It is about to be known who pays for the task, and whether it starts.
    pub fn is_undecided(&self, id: TaskId) -> bool {
        self.open.get(&id).is_some_and(|entry| {
            let unchecked = entry.record.task.payer.is_none()
                && entry.record.task.status <= Status::Queued
                && entry.secrets.is_some();
            entry.record.running.is_none() && (entry.run.is_some() || unchecked)
        })
    }

    fn take_news(&mut self, id: TaskId, usage: &Usage, now: i64) -> Result<(), Refusal> {
        let entry = &self.open[&id];
        let Some((run, news)) = entry.run.as_ref().and_then(|run| Some((run, run.news.clone()?)))
        else {
            return Ok(());
        };
        let (mut record, mut pause, mut texts) = (entry.record.clone(), (0, 0), None);
        match news {
            News::Account(account) => {
                record.on_account(account);
                let open =
                    matches!(gate::judge(&record, usage, &self.config.usage, now), Gate::Open);
                if let Some(session_id) = run.session_id.clone().filter(|_| open) {
                    record.running = Some((run.mark.clone(), session_id));
                    return self.go(record, now);
                }
            }
            News::CannotStart(why) => {
                record.set(Status::Failed, Some(Reason::CannotStart), Some(why))
            }
            News::NoSlot => pause = (now + 1, entry.pause.1),
            News::Gone(Some(exit)) => texts = Some(self.finish(&mut record, &exit)?),
            News::Gone(None) => {
                pause = (now + i64::from(entry.pause.1), entry.pause.1 + 1);
                if record.running.is_some() {
                    record.take_back_attempt();
                }
                if pause.1 > MAX_FALSE_STARTS && !record.task.status.has_ended() {
                    record.set(
                        Status::Failed,
                        Some(Reason::CannotStart),
                        Some("its runner keeps dying before it begins".into()),
                    );
                }
            }
        }
        self.effects
            .extend(record.survivors.iter().map(|survivor| Effect::WatchProcess(survivor.pid)));
        self.save(record, texts.as_ref(), now)?;
        self.open.entry(id).and_modify(|entry| (entry.run, entry.pause) = (None, pause));
        Ok(())
    }

    fn go(&mut self, mut record: Record, now: i64) -> Result<(), Refusal> {
        let (id, attempt) = (record.task.task_id, record.task.attempt + 1);
        let log = self.attempt_folder(id, attempt).log();
        record.attempts.push(Attempt {
            attempt,
            status: Status::Running,
            started_at: now,
            log,
            ..Attempt::default()
        });
        record.set(Status::Running, None, None);
        (record.task.attempt, record.task.blocked, record.limited_until, record.manual_resume) =
            (attempt, None, None, false);
        self.save(record, None, now)?;
        if let Some(run) = self.open.get_mut(&id).and_then(|entry| entry.run.as_mut()) {
            run.news = None;
            let _ = run.orders.send(ToRunner::Go);
        }
        Ok(())
    }

    fn finish(&self, record: &mut Record, exit: &Exit) -> Result<Texts, Refusal> {
        let saved = record
            .running
            .clone()
            .map(|(_, session)| session)
            .filter(|session| record.has_saved(session));
        record.on_exit(exit, saved);
        let folder = self.attempt_folder(record.task.task_id, record.task.attempt);
        let hash = folder
            .write_report(&record.task, exit.result.as_deref())
            .map_err(|error| Refusal::new(Code::Failed, format!("{error:#}")))?;
        if let Some(attempt) = record.attempts.last_mut() {
            (attempt.report, attempt.report_sha256) = (Some(folder.report()), Some(hash));
        }
        Ok(Texts { result: exit.result.clone(), ..self.table.texts(record.task.task_id)? })
    }

    /// A task that has a runner.
    fn follow(&mut self, id: TaskId, usage: &Usage, now: i64) -> Result<(), Refusal> {
        let Some((mut record, run)) = self
            .open
            .get_mut(&id)
            .and_then(|entry| Some((entry.record.clone(), entry.run.as_mut()?)))
        else {
            return Ok(());
        };
        if record.running.is_none() {
            return Ok(());
        }
        let at_ceiling = gate::is_gated(&record, usage) && gate::is_at_ceiling(usage, now);
        let stop = record
            .cancelling
            .then_some(Reason::Cancelled)
            .or(at_ceiling.then_some(Reason::UsageCeiling));
        if let Some(reason) =
            stop.filter(|&reason| run.told_to_stop.replace(reason) != Some(reason))
        {
            let _ = run.orders.send(ToRunner::Stop(reason));
        }
        // An adopted runner has yet to say whether its prompt is still there.
        if run.model.is_none() && run.prompts.is_empty() {
            return Ok(());
        }
        record.task.blocked = run.prompts.first().map(|(_, blocked)| blocked.clone());
        match record.task.blocked.as_ref().map(|blocked| {
            format!("it waits for a person's answer to: {} {}", blocked.tool, blocked.action)
        }) {
            Some(message) => {
                record.set(Status::NeedsInput, Some(Reason::PromptPending), Some(message))
            }
            None => record.set(Status::Running, None, None),
        }
        self.save(record, None, now)
    }

    /// A task that has none.
    fn advance(&mut self, id: TaskId, usage: &Usage, now: i64) -> Result<(), Refusal> {
        let entry = &self.open[&id];
        let (mut record, paused) = (entry.record.clone(), entry.pause.0 > now);
        record.survivors.retain(Member::is_running);
        record.task.cleanup_required = !record.survivors.is_empty();
        let mut start = None;
        match record.task.status {
            Status::Created if record.task.payer.is_none() && entry.secrets.is_some() => {
                start = Some(false)
            }
            Status::Queued | Status::WaitingUsageReset
                if record.task.deadline.is_some_and(|deadline| deadline <= now) =>
            {
                record.set(
                    Status::Failed,
                    Some(Reason::Deadline),
                    Some("its deadline passed while it waited".into()),
                );
            }
            Status::Queued | Status::WaitingUsageReset if entry.secrets.is_none() => {
                let lost = record
                    .surroundings
                    .recover_secrets(&self.places, record.task.payer)
                    .1
                    .join(", ");
                let message = format!(
                    "the daemon has restarted, and never stores {lost}. Resume the task from where that is set"
                );
                record.set(Status::NeedsInput, Some(Reason::SecretLost), Some(message));
            }
            Status::Queued | Status::WaitingUsageReset => {
                match gate::judge(&record, usage, &self.config.usage, now) {
                    Gate::Unknown(reason, message) => {
                        record.set(record.task.status, Some(reason), Some(message))
                    }
                    Gate::Closed { reason, message, until, manual } => {
                        record.set(Status::WaitingUsageReset, Some(reason), Some(message));
                        // Or revoking usage would let it go.
                        record.job &= !usage.authorized;
                        (record.task.resume_at, record.manual_resume) =
                            (until, record.manual_resume || manual);
                    }
                    Gate::Open => {
                        let (obstacle, known) =
                            (self.obstacle(&record), record.task.payer.is_some());
                        // In `ask` mode a start runs the user's hooks, so who pays is found out apart.
                        let direct = obstacle.is_none()
                            && (known || record.task.mode != crate::protocol::TaskMode::Ask);
                        start = (direct || !known).then_some(direct);
                        let (reason, message) = obstacle.unzip();
                        record.set(Status::Queued, reason, message);
                    }
                }
            }
            _ => {}
        }
        self.save(record, None, now)?;
        let checks = self
            .open
            .values()
            .flat_map(|entry| &entry.run)
            .filter(|run| run.session_id.is_none())
            .count();
        match start.filter(|&works| !paused && (works || checks < MAX_CHECKS)) {
            Some(works) => self.start(id, works, now),
            None => Ok(()),
        }
    }

    fn obstacle(&self, record: &Record) -> Option<(Reason, String)> {
        let (id, folder) = (record.task.task_id, &record.task.workdir);
        let overlaps = |other: &Record| {
            other.task.workdir.starts_with(folder) || folder.starts_with(&other.task.workdir)
        };
        let mut all = self.open.values().map(|entry| &entry.record);
        if let Some(other) =
            all.find(|other| overlaps(other) && other.survivors.iter().any(Member::is_running))
        {
            let pids: Vec<_> =
                other.survivors.iter().map(|survivor| survivor.pid.to_string()).collect();
            let message = format!(
                "{} left processes in this folder that could not be ended: pid {}",
                other.task.task_id,
                pids.join(", ")
            );
            return Some((Reason::CleanupRequired, message));
        }
        let working = || {
            self.open
                .values()
                .filter(|entry| entry.run.as_ref().is_some_and(|run| run.session_id.is_some()))
                .map(|entry| &entry.record)
        };
        if let Some(other) =
            working().find(|other| record.writes() && other.writes() && overlaps(other))
        {
            return Some((
                Reason::FolderBusy,
                format!("{} is writing in this folder", other.task.task_id),
            ));
        }
        // One whose payer is being checked keeps its place.
        let is_ahead = |(other, entry): &(&TaskId, &super::Entry)| {
            **other < id
                && entry.record.task.status == Status::Queued
                && entry.run.as_ref().is_some_and(|run| run.session_id.is_none())
        };
        let taken = working().count() + self.open.iter().filter(is_ahead).count();
        (taken >= self.config.tasks.max_parallel.get() as usize)
            .then(|| (Reason::NoSlot, "it waits for another task to end".into()))
    }
}
