//! Accepts a new task: runs its checks, which may block, and then queues it.

use std::path::PathBuf;

use serde_json::json;

use super::Tasks;
use super::commands::{check_deadline, check_length, invalid};
use super::preflight::{Failure, Preflight, resolve};
use super::record::{Record, Texts};
use crate::model::{Env, MAX_PROMPT, Refusal, Submission, Task, TaskId, TaskStatus as Status};
use crate::sys::clock::Anchor;
use crate::sys::disk;

const MAX_OPEN: usize = 1000;
const MAX_NAME: usize = 200;
const GOAL: usize = 200;

/// A task that has no id yet.
pub struct Draft {
    record: Record,
    texts: Texts,
    secrets: Env,
    key: Option<String>,
    /// Ignored if the idempotency key shows that the task was already accepted.
    can_start: Result<(), Refusal>,
}

impl Draft {
    /// `agents_logins` holds the login folders that the user has named. It is given only if a
    /// session or a task submits.
    pub fn check(
        mut given: Submission,
        preflight: &Preflight,
        agents_logins: Option<&[PathBuf]>,
    ) -> Result<Self, Refusal> {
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
        let (mut environment, secrets) = preflight.agent.env_policy().inherit(&given.caller);
        environment.from_agent = agents_logins.is_some();
        let named = preflight.agent.login_folder(&environment);
        let login = disk::real_path(&named).map_err(Failure::from)?;
        let leads_there =
            |folder: &PathBuf| disk::real_path(folder).is_ok_and(|real| real == login);
        let unknown_login = agents_logins
            .is_some_and(|known| !known.contains(&named) && !known.iter().any(leads_there));
        let goal =
            given.goal.as_deref().filter(|goal| !goal.trim().is_empty()).unwrap_or(&given.prompt);
        let task = Task {
            status: if given.hold { Status::Created } else { Status::Queued },
            goal: goal
                .trim()
                .lines()
                .next()
                .unwrap_or_default()
                .chars()
                .take(GOAL)
                .collect::<String>()
                .into(),
            workdir,
            mode: given.mode,
            synthetic: given.synthetic,
            model: given.model,
            effort: given.effort,
            preset: given.preset,
            login,
            deadline: given.deadline,
            ..Task::default()
        };
        let record = Record {
            task,
            environment,
            max_turns: given.max_turns.map(Into::into),
            budget_usd: given.budget_usd,
            // Otherwise, a second folder for the same account would bypass the gate.
            job: given.job && !unknown_login,
            unknown_login,
            deadline_on: given.deadline.map(|_| Anchor::read()),
            fingerprint: format!("{:x}", xxhash_rust::xxh3::xxh3_64(asked.as_bytes())),
            ..Record::default()
        };
        let can_start = preflight.launch(&record, &secrets, None).map(drop).map_err(Into::into);
        let texts = Texts { prompt: given.prompt, instructions: given.instructions, result: None };
        Ok(Self { record, texts, secrets, key: given.idempotency_key, can_start })
    }
}

impl Tasks {
    pub fn submit(&mut self, draft: Draft, now_ms: i64) -> Result<TaskId, Refusal> {
        let (Draft { mut record, texts, secrets, key, can_start }, now) = (draft, now_ms / 1000);
        let key = key.as_deref();
        match key.map(|key| self.table.record_with_key(key)).transpose()?.flatten() {
            Some(known) if known.fingerprint == record.fingerprint => {
                return Ok(known.task.task_id);
            }
            Some(known) => {
                return Err(invalid(format!(
                    "that idempotency key belongs to {}, which is another task",
                    known.task.task_id
                )));
            }
            None => check_deadline(record.task.deadline, now)?,
        }
        if self.open.len() >= MAX_OPEN {
            return Err(invalid(format!(
                "{MAX_OPEN} tasks have yet to end, which is the limit; cancel some"
            )));
        }
        can_start?;
        let id = TaskId(self.table.last_id()?.next(now_ms));
        (record.task.task_id, record.task.created_at) = (id, now);
        self.store(None, record, key, Some(&texts), now)?;
        self.open.entry(id).and_modify(|entry| entry.secrets = Some(secrets));
        Ok(id)
    }
}
