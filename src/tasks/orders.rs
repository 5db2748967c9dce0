//! What people and agents ask of tasks.

use std::path::Path;

use serde_json::json;

use super::record::{Record, Texts};
use super::start::resolve;
use super::{Tasks, no_counts, unknown_task};
use crate::claude::headless::Surroundings;
use crate::protocol::{
    Caller, Claim, Code, EventList, Full, MAX_PROMPT, Reason, Refusal, Submission, Task,
    TaskDetail, TaskId, TaskList, TaskStatus as Status, Workspaces, word,
};
use crate::text;

const MAX_OPEN: usize = 1000;
const MAX_NAME: usize = 200;
const GOAL: usize = 200;

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(Code::Invalid, message)
}

fn check_length(what: &str, text: Option<&str>, limit: usize) -> Result<(), Refusal> {
    match text.map(|text| (text.chars().count(), text.trim().is_empty())) {
        Some((_, true)) => Err(invalid(format!("the {what} is empty"))),
        Some((length, _)) if length > limit => {
            let [length, limit] = [length, limit].map(|n| text::thousands(n as u64));
            Err(invalid(format!("the {what} has {length} characters, and the limit is {limit}")))
        }
        _ => Ok(()),
    }
}

fn check_deadline(deadline: Option<i64>, now: i64) -> Result<(), Refusal> {
    match deadline {
        Some(deadline) if deadline <= now => Err(invalid("the deadline has passed")),
        Some(deadline) if deadline - now > 366 * 86_400 => {
            Err(invalid("the deadline is over a year away"))
        }
        _ => Ok(()),
    }
}

impl Tasks {
    pub fn find(&self, typed: &str) -> Result<TaskId, Refusal> {
        let id = typed.trim().parse().map_err(|_| unknown_task(typed))?;
        self.record(id).map(|_| id)
    }

    pub fn submit(&mut self, mut given: Submission, now_ms: i64) -> Result<TaskId, Refusal> {
        let now = now_ms / 1000;
        given.instructions.take_if(|text| text.trim().is_empty());
        check_length("prompt", Some(&given.prompt), MAX_PROMPT)?;
        check_length("text of the instructions", given.instructions.as_deref(), MAX_PROMPT)?;
        check_length("model's name", given.model.as_deref(), MAX_NAME)?;
        check_length("preset's name", given.preset.as_deref(), MAX_NAME)?;
        check_length("idempotency key", given.idempotency_key.as_deref(), MAX_NAME)?;
        if given
            .model
            .as_ref()
            .is_some_and(|model| model.contains(|c: char| c.is_control() || c.is_whitespace()))
        {
            return Err(invalid("a model's name is one word"));
        }
        if given.budget_usd.is_some_and(|budget| budget <= 0.0) {
            return Err(invalid("the budget must be above 0"));
        }
        let workdir = resolve(&given.workdir)?;
        let asked =
            json!([workdir, given.prompt, given.mode, given.model, given.instructions]).to_string();
        let fingerprint = format!("{:x}", xxhash_rust::xxh3::xxh3_64(asked.as_bytes()));
        let key = given.idempotency_key.as_deref();
        match key.map(|key| self.table.record_with_key(key)).transpose()?.flatten() {
            Some(known) if known.fingerprint == fingerprint => return Ok(known.task.task_id),
            Some(known) => {
                return Err(invalid(format!(
                    "that idempotency key belongs to {}, which is another task",
                    known.task.task_id
                )));
            }
            None => check_deadline(given.deadline, now)?,
        }
        if self.open.len() >= MAX_OPEN {
            return Err(invalid(format!(
                "{MAX_OPEN} tasks have yet to end, which is the limit; cancel some"
            )));
        }
        let (surroundings, secrets) = Surroundings::of(&given.caller, &self.places);
        let goal =
            given.goal.as_deref().filter(|goal| !goal.trim().is_empty()).unwrap_or(&given.prompt);
        let task = Task {
            task_id: TaskId(self.table.last_id()?.next(now_ms)),
            status: if given.hold { Status::Created } else { Status::Queued },
            goal: goal.trim().lines().next().unwrap_or_default().chars().take(GOAL).collect(),
            workdir,
            mode: given.mode,
            synthetic: given.synthetic,
            model: given.model,
            effort: given.effort,
            preset: given.preset,
            login: surroundings.login(&self.places),
            created_at: now,
            deadline: given.deadline,
            ..Task::default()
        };
        let (id, max_turns) = (task.task_id, given.max_turns.map(Into::into));
        let record = Record {
            task,
            surroundings,
            max_turns,
            budget_usd: given.budget_usd,
            job: given.job,
            fingerprint,
            ..Record::default()
        };
        self.launch(&record, &secrets)?;
        self.store(
            None,
            record,
            key,
            Some(&Texts { prompt: given.prompt, instructions: given.instructions, result: None }),
            now,
        )?;
        self.open.entry(id).and_modify(|entry| entry.secrets = Some(secrets));
        Ok(id)
    }

    /// Starts a task that was only created, or one that waits for usage.
    pub fn release(
        &mut self,
        id: TaskId,
        ignore_usage: bool,
        caller: &Caller,
        now: i64,
    ) -> Result<(), Refusal> {
        let mut record = self.record(id)?;
        match record.task.status {
            Status::Created | Status::Queued | Status::WaitingUsageReset => {}
            status => {
                return Err(Refusal::new(
                    Code::WrongState,
                    format!(
                        "{id} is {}; only one that has yet to run can be started",
                        word(status)
                    ),
                ));
            }
        }
        record.ignore_usage |= ignore_usage;
        self.requeue(record, None, caller, now)
    }

    pub fn resume(
        &mut self,
        id: TaskId,
        prompt: Option<String>,
        deadline: Option<i64>,
        caller: &Caller,
        now: i64,
    ) -> Result<(), Refusal> {
        let (mut record, mut texts) = (self.record(id)?, self.table.texts(id)?);
        let (task, refuse) =
            (&record.task, |why: &str| Err(Refusal::new(Code::WrongState, format!("{id} {why}"))));
        let prompt = prompt.filter(|prompt| !prompt.trim().is_empty());
        check_length("prompt", prompt.as_deref(), MAX_PROMPT)?;
        check_deadline(deadline, now)?;
        match task.status {
            _ if task.reason == Some(Reason::PromptPending) => {
                return refuse(
                    "waits for a person to answer its prompt, and then goes on by itself",
                );
            }
            status if task.is_under_way() => {
                return refuse(&format!(
                    "is {}, and goes on by itself; wait for it or cancel it",
                    word(status)
                ));
            }
            Status::Completed if prompt.is_none() => {
                return refuse("is complete; give a prompt to follow it up");
            }
            _ if task
                .session_id
                .as_ref()
                .map_or(record.prompted, |session| !record.has_saved(session)) =>
            {
                return refuse("has no saved session; look at what it did, then submit it again");
            }
            _ => {}
        }
        match prompt {
            // What was asked before has yet to reach the model.
            Some(prompt) if !record.prompted && task.status != Status::Cancelled => {
                texts.prompt += &format!("\n\n{prompt}")
            }
            Some(prompt) => (texts.prompt, record.prompted) = (prompt, false),
            None => {}
        }
        record.task.deadline = deadline.or(record
            .task
            .deadline
            .filter(|&deadline| deadline > now && !record.task.status.has_ended()));
        check_length("prompt", Some(&texts.prompt), MAX_PROMPT)?;
        // A person's --ignore-usage was for the work as it then stood.
        (record.task.blocked, record.bare_limits, record.ignore_usage) = (None, 0, false);
        self.requeue(record, Some(&texts), caller, now)
    }

    fn requeue(
        &mut self,
        mut record: Record,
        texts: Option<&Texts>,
        caller: &Caller,
        now: i64,
    ) -> Result<(), Refusal> {
        let id = record.task.task_id;
        let secrets = match self.open.get(&id).and_then(|entry| entry.secrets.clone()) {
            Some(secrets) => secrets,
            None => {
                let (needed, route) =
                    (record.surroundings.needed(record.task.payer), record.surroundings.route);
                let secrets = record.surroundings.take_secrets(caller, &self.places);
                let missing: Vec<_> =
                    needed.into_iter().filter(|name| !secrets.contains_key(name)).collect();
                // Without them another provider would get the conversation, and the bill.
                if !missing.is_empty() {
                    return Err(invalid(format!(
                        "{id} needs {}; do this from where that is set, or submit it anew",
                        missing.join(", ")
                    )));
                }
                if record.task.session_id.is_some() && record.surroundings.route != route {
                    return Err(invalid(format!(
                        "{id} ran with another provider or base URL; do this from where it was submitted, or submit it anew"
                    )));
                }
                record.task.payer = None;
                secrets
            }
        };
        self.launch(&record, &secrets)?;
        // The gate says so again if it still has to wait.
        if record.task.status != Status::WaitingUsageReset
            || record.ignore_usage
            || !record.task.is_under_way()
        {
            record.set(Status::Queued, None, None);
            record.manual_resume = false;
        }
        self.save(record, texts, now)?;
        self.open.entry(id).and_modify(|entry| entry.secrets = Some(secrets));
        Ok(())
    }

    pub fn cancel(&mut self, id: TaskId, now: i64) -> Result<(), Refusal> {
        let mut record = self.record(id)?;
        match record.task.status {
            Status::Completed | Status::Failed | Status::Cancelled => {}
            _ if record.running.is_some() => record.cancelling = true,
            _ => record.set(Status::Cancelled, Some(Reason::Cancelled), None),
        }
        let stopping = record.cancelling;
        let saved = self.save(record, None, now);
        match self.open.get_mut(&id) {
            // A full disk must not keep a task running.
            Some(entry) if stopping => entry.record.cancelling = true,
            Some(entry) if saved.is_ok() => entry.run = None,
            _ => {}
        }
        saved
    }

    pub fn is_stopping(&self, id: TaskId) -> bool {
        self.open.get(&id).is_some_and(|entry| entry.record.cancelling)
    }

    pub fn task(&self, id: TaskId) -> Result<Task, Refusal> {
        Ok(self.view(&self.record(id)?))
    }

    pub fn detail(&self, id: TaskId, full: bool) -> Result<TaskDetail, Refusal> {
        let record = self.record(id)?;
        let (task, folder) = (self.view(&record), self.attempt_folder(id, record.task.attempt));
        let texts = full.then(|| self.table.texts(id)).transpose()?;
        let full = texts.map(|Texts { prompt, result, .. }| {
            let hash = record.attempts.last().and_then(|attempt| attempt.report_sha256.as_ref());
            Full {
                prompt,
                result: result.filter(|_| record.running.is_none()),
                report_validated: hash.is_some_and(|hash| folder.is_valid(&task, hash)),
                logs: record.attempts,
            }
        });
        Ok(TaskDetail { task, progress: folder.progress(), full })
    }

    pub fn list(&self, limit: Option<u32>, status: Option<Status>) -> Result<TaskList, Refusal> {
        Ok(TaskList {
            tasks: self
                .table
                .newest(limit.unwrap_or(20).min(10_000), status)?
                .iter()
                .map(|record| self.view(record))
                .collect(),
        })
    }

    pub fn prune(&mut self, before: i64) -> Result<usize, Refusal> {
        let ids = self.table.prune(before)?;
        ids.iter().for_each(|id| _ = std::fs::remove_dir_all(self.folder.join(id.to_string())));
        self.counts = no_counts().into_iter().chain(self.table.counts()?).collect();
        Ok(ids.len())
    }

    pub fn pending_events(&self) -> Result<EventList, Refusal> {
        Ok(self.table.pending_events()?)
    }

    pub fn claim(&self, id: i64, done: bool, now: i64) -> Result<Claim, Refusal> {
        let unknown = || {
            Refusal::new(
                Code::UnknownEvent,
                format!("there is no event {id}; list the pending ones"),
            )
        };
        let (event, first_claim) = self.table.claim_event(id, done, now)?.ok_or_else(unknown)?;
        Ok(Claim { event, first_claim })
    }

    pub fn workspaces(&self) -> Result<Workspaces, Refusal> {
        Ok(Workspaces { workspaces: self.table.workspaces()? })
    }

    pub fn trust(&self, folder: &Path) -> Result<Workspaces, Refusal> {
        self.table.set_trust(&resolve(folder)?, true)?;
        self.workspaces()
    }

    pub fn distrust(&self, folder: &Path) -> Result<Workspaces, Refusal> {
        // It may be gone, or have become a link, since it was trusted.
        let resolved = resolve(folder).unwrap_or_else(|_| folder.into());
        let removed =
            self.table.set_trust(folder, false)? | self.table.set_trust(&resolved, false)?;
        let left = self.workspaces()?;
        match left.workspaces.iter().find(|trusted| resolved.starts_with(trusted)) {
            Some(above) => Err(invalid(format!(
                "{} is still trusted, as part of {}",
                resolved.display(),
                above.display()
            ))),
            None if removed => Ok(left),
            None => Err(Refusal::new(
                Code::UnknownProject,
                format!("{} is not a trusted workspace", resolved.display()),
            )),
        }
    }
}
