//! What must hold for a task to start, and what its runner is given.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Tasks;
use super::record::Record;
use super::wire::{Spec, Work};
use crate::claude::headless::stream::EMIT_STATE;
use crate::claude::headless::{Launch, NEEDS_VERSION, Profile};
use crate::claude::state::State;
use crate::process::{self, detach};
use crate::protocol::{Code, Env, Reason, Refusal, TaskId, TaskMode, TaskStatus, word};
use crate::tail::Stamp;

const UNATTENDED: &str = "You are running as a delegated task. Your last message is its whole result, so make that complete. \
    Stop your background commands before that message: the task waits for them, and then ends every process that is left.";
const WRITE_RULES: &str = "Work only inside the current folder. Do not push, publish, deploy or release anything, and do not \
    change the system: no sudo, no system packages, services or settings. If the task needs any of that, stop and say so.";
const GO_ON: &str = "Your work on the request below was cut short. See what is already done, do not repeat it, and finish the rest.";

pub fn resolve(folder: &Path) -> Result<PathBuf, Refusal> {
    let invalid = |why: String| {
        Refusal::new(Code::Invalid, format!("cannot use the folder {}: {why}", folder.display()))
    };
    match folder.canonicalize() {
        _ if !folder.is_absolute() => Err(invalid("give its absolute path".into())),
        Ok(resolved) if !resolved.is_dir() => Err(invalid("it is not a folder".into())),
        Ok(resolved) if resolved.to_str().is_none() => Err(invalid("its name is not UTF-8".into())),
        resolved => resolved.map_err(|error| invalid(error.to_string())),
    }
}

impl Tasks {
    /// `works` is false for a runner that only finds out who pays.
    pub(super) fn start(&mut self, id: TaskId, works: bool, now: i64) -> Result<(), Refusal> {
        let mut record = self.record(id)?;
        let (texts, secrets) =
            (self.table.texts(id)?, self.open[&id].secrets.clone().unwrap_or_default());
        let mut launch = match self.launch(&record, &secrets) {
            Ok(launch) => launch,
            Err(refusal) => {
                record.set(TaskStatus::Failed, Some(Reason::CannotStart), Some(refusal.message));
                return self.save(record, None, now);
            }
        };
        let (task, config, mark) = (&record.task, &self.config.tasks, detach::fresh_mark(id));
        let session_id =
            task.session_id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        match works {
            true => launch.option(
                if task.session_id.is_some() { "resume" } else { "session-id" },
                Some(&session_id),
            ),
            false => launch.leave_no_trace(),
        }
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
            secrets,
        });
        let parts = [
            (!task.synthetic).then_some(UNATTENDED),
            (task.mode == TaskMode::Write && !task.synthetic).then_some(WRITE_RULES),
            texts.instructions.as_deref(),
        ];
        let instructions = Some(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
            .filter(|text| !text.is_empty());
        let spec = Box::new(Spec { launch, instructions, work });
        let run =
            self.attend(&record, task.attempt + 1, mark, works.then_some(session_id), Some(spec));
        self.open.entry(id).and_modify(|entry| entry.run = Some(run));
        Ok(())
    }

    /// Checked when a task is submitted or resumed, and again at every start.
    pub(super) fn launch(&mut self, record: &Record, secrets: &Env) -> Result<Launch, Refusal> {
        let (task, cannot) = (&record.task, |why: String| Refusal::new(Code::CannotStart, why));
        if resolve(&task.workdir)? != task.workdir {
            return Err(cannot(format!("{} now leads to another folder", task.workdir.display())));
        }
        if record.writes() && !self.is_trusted(record)? {
            let folder = task.workdir.to_string_lossy();
            let quoted = shlex::try_quote(&folder).unwrap_or(folder.clone());
            let message = format!(
                "{} mode needs a trusted folder. A person can run: ccbridge workspace trust {quoted}",
                word(task.mode)
            );
            return Err(Refusal::new(Code::Untrusted, message));
        }
        let program = record.surroundings.program(&self.places).map_err(cannot)?;
        let mut env = record.surroundings.environment(secrets, &self.places);
        if let Some(version) =
            self.version(&program, &env).filter(|version| process::is_older(version, NEEDS_VERSION))
        {
            return Err(cannot(format!(
                "a task needs Claude Code {NEEDS_VERSION} or later to be isolated, and this is {version}; run: claude update"
            )));
        }
        let profile = match task.mode {
            _ if task.synthetic => Profile::NoTools,
            TaskMode::ReadOnly => Profile::ReadOnly,
            TaskMode::Write => Profile::Write,
            TaskMode::Ask => Profile::Ask,
        };
        env.extend((profile == Profile::Ask).then(|| (EMIT_STATE.into(), "1".into())));
        let mut launch = Launch::new(profile, program, env, &task.workdir, &task.login)
            .map_err(|error| cannot(format!("{error:#}")))?;
        launch.args.push("--include-partial-messages".into());
        launch.option("model", task.model.as_ref());
        launch.option("effort", task.effort.map(word));
        launch.option("max-turns", record.max_turns);
        launch.option("max-budget-usd", record.budget_usd);
        Ok(launch)
    }

    fn is_trusted(&self, record: &Record) -> Result<bool, Refusal> {
        let folder = &record.task.workdir;
        let by_claude = || {
            State::read(&record.surroundings.state_file(&self.places))
                .is_some_and(|state| state.trusts(folder))
        };
        Ok(self.table.workspaces()?.iter().any(|trusted| folder.starts_with(trusted))
            || record.task.mode == TaskMode::Ask && by_claude())
    }

    fn version(&mut self, program: &Path, env: &Env) -> Option<String> {
        let stamp = Stamp::of(&program.metadata().ok()?);
        if self.versions.get(program).is_none_or(|known| known.0 != stamp) {
            let mut command = Command::new(program);
            command.env_clear().envs(env);
            self.versions.insert(program.into(), (stamp, process::version_of(command)));
        }
        self.versions[program].1.clone()
    }
}
