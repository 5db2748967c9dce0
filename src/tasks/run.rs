//! What the daemon knows of a task's runner, and what the runner's messages change in that.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::record::Record;
use super::runner_link::{Begin, Ended, LinkEvent, RunnerLink};
use super::runner_messages::{FromRunner, Settled, ToRunner};
use super::{Effect, OpenTask, Tasks};
use crate::model::{Account, Blocked, CallSummary, Reason, Task, TaskId};
use crate::text::Revealed;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Work,
    /// The run only finds out who pays, and for which model.
    Payer,
    /// The run only finds out whether the task's paths respond.
    Paths,
}

/// What is known of a runner. None of it is stored.
pub struct Run {
    pub mark: String,
    pub purpose: Purpose,
    /// The session to run, if the purpose is `Work`.
    pub session_id: Option<String>,
    pub to_runner: mpsc::UnboundedSender<ToRunner>,
    pub outcome: Option<RunOutcome>,
    pub activity: Option<Revealed>,
    pub model: Option<String>,
    pub prompts: Vec<Pending>,
    pub stuck: Option<String>,
    pub told_to_stop: Option<Reason>,
    /// The commit that the task's worktree was made from.
    pub base: Option<String>,
}

/// A prompt that waits for its answer.
pub struct Pending {
    pub id: String,
    pub blocked: Blocked,
    pub summary: String,
}

/// How a run ended. It is kept until the resulting change is on disk.
#[derive(Clone)]
pub enum RunOutcome {
    Account(Account),
    CannotStart(String),
    NoSlot,
    PathsRespond,
    PathHangs(String),
    Gone(Option<Box<Ended>>),
}

impl Tasks {
    pub fn on_link_event(&mut self, id: TaskId, mark: &str, event: LinkEvent) {
        let Some(OpenTask { record, secrets, run: Some(run), .. }) = self.open.get_mut(&id) else {
            return;
        };
        // Ignore late messages from a runner that was let go.
        if run.mark != mark {
            return;
        }
        match event {
            LinkEvent::Said(FromRunner::Account(account)) => {
                run.outcome = Some(RunOutcome::Account(account))
            }
            LinkEvent::Said(FromRunner::CannotStart(why)) => {
                run.outcome = Some(RunOutcome::CannotStart(why))
            }
            LinkEvent::Said(FromRunner::NoSlot) => run.outcome = Some(RunOutcome::NoSlot),
            LinkEvent::Said(FromRunner::Secrets(given)) => *secrets = Some(given),
            LinkEvent::Said(FromRunner::Doing { activity, model }) => {
                (run.activity, run.model) = (activity, model)
            }
            LinkEvent::Said(FromRunner::Reading(reading)) => {
                let (login, from) = (record.task.login.clone(), record.environment.clone());
                self.readings.push((login, from, *reading))
            }
            LinkEvent::Said(FromRunner::Stuck(why)) => run.stuck = Some(why),
            LinkEvent::Said(FromRunner::Prompt(prompt))
                if run.prompts.iter().any(|known| known.id == prompt.id) => {}
            LinkEvent::Said(FromRunner::Prompt(prompt)) => {
                let CallSummary { blocked, words: summary } =
                    self.agents.of(record.task.agent).summarize(&prompt.call);
                run.prompts.push(Pending { id: prompt.id.clone(), blocked, summary });
                let task = Task { session_id: run.session_id.clone(), ..record.task.clone() };
                self.effects.push(Effect::Prompt(Arc::new(task), *prompt, run.to_runner.clone()));
            }
            LinkEvent::Said(FromRunner::Settled { prompt, how }) => {
                run.prompts.retain(|known| known.id != prompt);
                self.effects.push(Effect::Settled(id, prompt, how));
            }
            LinkEvent::PathsRespond => run.outcome = Some(RunOutcome::PathsRespond),
            LinkEvent::PathHangs(why) => run.outcome = Some(RunOutcome::PathHangs(why)),
            LinkEvent::WorktreeMade(base) => run.base = base,
            LinkEvent::Gone(ended) => {
                self.effects.extend(
                    run.prompts
                        .drain(..)
                        .map(|prompt| Effect::Settled(id, prompt.id, Settled::Withdrawn)),
                );
                if !matches!(run.outcome, Some(RunOutcome::CannotStart(_) | RunOutcome::NoSlot)) {
                    run.outcome = Some(RunOutcome::Gone(ended));
                }
            }
        }
    }

    pub(super) fn socket(&self, mark: &str) -> PathBuf {
        self.runtime.join(format!("{mark}.sock"))
    }

    pub(super) fn connect_runner(
        &mut self,
        record: &Record,
        attempt: u32,
        mark: String,
        session_id: Option<String>,
        begin: Begin,
    ) -> Run {
        let purpose = match begin {
            Begin::Check(_) => Purpose::Paths,
            _ if session_id.is_some() => Purpose::Work,
            _ => Purpose::Payer,
        };
        let (agent, ran, session) =
            (self.agents.of(record.task.agent).clone(), record.task.clone(), session_id.clone());
        // If the check fails, assume a saved session: a task never starts afresh on a guess.
        let has_saved = Box::new(move |chosen: Option<String>| {
            chosen.or(session).is_some_and(|id| agent.can_resume(&ran, &id).unwrap_or(true))
        });
        let (task, (to_runner, receiver)) = (record.task.task_id, mpsc::unbounded_channel());
        let (folder, socket) = (self.attempt_folder(task, attempt), self.socket(&mark));
        self.effects.push(Effect::ConnectRunner(Box::new(RunnerLink {
            task,
            worktree: self.git_worktree(record),
            mark: mark.clone(),
            folder,
            socket,
            begin,
            has_saved,
            to_runner: receiver,
        })));
        let (outcome, activity, model, prompts, stuck, told_to_stop, base) = Default::default();
        Run {
            mark,
            purpose,
            session_id,
            to_runner,
            outcome,
            activity,
            model,
            prompts,
            stuck,
            told_to_stop,
            base,
        }
    }
}
