//! What a task's runner is given.

use super::preflight::Preflight;
use super::runner_link::Begin;
use super::runner_messages::{Spec, Work};
use super::{Purpose, Tasks};
use crate::model::{Refusal, TaskId, TaskMode};
use crate::sys::process::detach;

const UNATTENDED: &str = "You are running as a delegated task. Your last message is its whole result, so make that complete. \
    Stop your background commands before that message: the task waits for them, and then ends every process that is left. \
    Nothing wakes you after it, so wait within your turn for whatever you need to see.";
const WRITE_RULES: &str = "Work only inside the current folder. Do not push, publish, deploy or release anything, and do not \
    change the system: no sudo, no system packages, services or settings. If the task needs any of that, stop and say so.";
const GO_ON: &str = "Your work on the request below was cut short. See what is already done, do not repeat it, and finish the rest.";

impl Tasks {
    pub fn preflight(&self) -> Result<Preflight, Refusal> {
        Ok(Preflight { agent: self.agent.clone(), workspaces: self.table.workspaces()? })
    }

    pub(super) fn start(&mut self, id: TaskId, purpose: Purpose) -> Result<(), Refusal> {
        let (record, texts, preflight) =
            (self.record(id)?, self.table.texts(id)?, self.preflight()?);
        let secrets = self.open[&id].secrets.clone().unwrap_or_default();
        let (task, config, mark) = (&record.task, &self.config.tasks, detach::fresh_mark(id));
        let session_id =
            task.session_id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let works = purpose == Purpose::Work;
        let work = works.then(|| Work {
            prompt: if record.prompted {
                format!("{GO_ON}\n\n{}", texts.prompt)
            } else {
                texts.prompt
            },
            folder: self.attempt_folder(id, task.attempt + 1).0,
            socket: self.socket(&mark),
            slots: config.max_parallel.get(),
            session_id: session_id.clone(),
            model: task.model.clone(),
            deadline: task.deadline,
            approval_timeout_ms: config.approval_timeout_ms,
            silence_timeout_ms: config.silence_timeout_ms.get().into(),
            secrets: secrets.clone(),
        });
        let parts = [
            (!task.synthetic).then_some(UNATTENDED),
            (task.mode == TaskMode::Write && !task.synthetic).then_some(WRITE_RULES),
            texts.instructions.as_deref(),
        ];
        let instructions = Some(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
            .filter(|text| !text.is_empty());
        let checked = record.clone();
        let prepare = Box::new(move || {
            let session = work.as_ref().map(|work| &*work.session_id);
            let launch = preflight.launch(&checked, &secrets, session)?;
            Ok(Spec { launch, instructions, work })
        });
        let begin =
            if purpose == Purpose::Paths { Begin::Check(prepare) } else { Begin::Start(prepare) };
        let run = self.connect_runner(
            &record,
            task.attempt + 1,
            mark,
            works.then_some(session_id),
            begin,
        );
        self.open.entry(id).and_modify(|entry| entry.run = Some(run));
        Ok(())
    }
}
