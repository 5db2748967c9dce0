//! What each command about tasks and usage does. A path that a caller names is read on another thread.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::desk::Desk;
use crate::agents::claude::headless::{Surroundings, resolve_login};
use crate::model::{CallerEnv, Code, Env, Reason, Refusal, TaskId};
use crate::protocol::Order;
use crate::setup::places;
use crate::sys::clock;
use crate::tasks::preflight::resolve;
use crate::tasks::{Draft, Requeue};

/// For an ack to say what came of its command. The command holds whether or not that is known.
const OUTCOME_WAIT: Duration = Duration::from_secs(20);
const MAX_WAIT_MS: u32 = 60_000;

/// The rest of a command, for the tasks' thread.
pub type Continuation = Box<dyn FnOnce(&mut Desk) -> Result<Step, Refusal> + Send>;

pub enum Step {
    Reply(Value),
    Wait(Wait, Duration),
    /// For a thread of its own, since it may block.
    Offload(Box<dyn FnOnce() -> Continuation + Send>),
}

/// What an ack waits for.
pub enum Wait {
    Decided(TaskId),
    Stopped(TaskId),
    Changed { id: TaskId, revision: u64, full: bool },
    Refreshed(PathBuf),
}

fn offload<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    then: impl FnOnce(&mut Desk, T) -> Result<Step, Refusal> + Send + 'static,
) -> Step {
    Step::Offload(Box::new(move || {
        let result = work();
        Box::new(move |desk| then(desk, result?))
    }))
}

fn wait(wait: Wait) -> Step {
    Step::Wait(wait, OUTCOME_WAIT)
}

fn reply(data: impl serde::Serialize) -> Step {
    Step::Reply(json!(data))
}

impl Desk {
    /// `by_agent` if it comes from inside a session or a task.
    pub(super) fn obey(&mut self, order: Order, by_agent: bool) -> Result<Step, Refusal> {
        if matches!(order, Order::TaskSubmit(_) | Order::UsageAuthorize(_)) {
            self.tasks.places = places(&self.paths, &self.tasks.config);
        }
        let (tasks, now) = (&mut self.tasks, clock::now());
        Ok(match order {
            Order::TaskSubmit(given) => {
                let (preflight, logins) =
                    (tasks.preflight()?, by_agent.then(|| self.known_logins()));
                offload(
                    move || Draft::check(*given, &preflight, logins.as_deref()),
                    |desk, draft| {
                        let id =
                            desk.tasks.submit(draft, jiff::Timestamp::now().as_millisecond())?;
                        Ok(wait(Wait::Decided(id)))
                    },
                )
            }
            Order::TaskStart { ref task_id, ignore_usage, ref caller } => {
                let id = tasks.find(task_id)?;
                let requeue = tasks.release(id, ignore_usage, caller)?;
                self.requeue(id, requeue, order, by_agent)?
            }
            Order::TaskResume { ref task_id, ref prompt, deadline, ref caller } => {
                let id = tasks.find(task_id)?;
                let requeue = tasks.resume(id, prompt.clone(), deadline, caller, now)?;
                self.requeue(id, requeue, order, by_agent)?
            }
            Order::TaskCancel { task_id } => {
                let id = tasks.find(&task_id)?;
                tasks.cancel(id, now)?;
                wait(Wait::Stopped(id))
            }
            Order::TaskGet { task_id, full, wait_ms, revision } => {
                let id = tasks.find(&task_id)?;
                let revision = revision.unwrap_or(tasks.task(id)?.revision);
                let limit = Duration::from_millis(wait_ms.min(MAX_WAIT_MS).into());
                Step::Wait(Wait::Changed { id, revision, full }, limit)
            }
            Order::TaskList { limit, status } => reply(tasks.list(limit, status)?),
            Order::TaskPrune { before } => reply(json!({"pruned": tasks.prune(before)?})),
            Order::Events => reply(tasks.pending_events()?),
            Order::EventClaim { event_id } => reply(tasks.claim(event_id, false, now)?),
            Order::EventDone { event_id } => reply(tasks.claim(event_id, true, now)?.event),
            Order::WorkspaceTrust { path } => offload(
                move || Ok(resolve(&path)?),
                |desk, real| Ok(reply(desk.tasks.trust(&real)?)),
            ),
            Order::WorkspaceRevoke { path } => offload(
                // A folder that is gone or hangs can be revoked by its name.
                move || Ok((resolve(&path).unwrap_or(path.clone()), path)),
                |desk, (real, path)| Ok(reply(desk.tasks.distrust(&path, &real)?)),
            ),
            Order::WorkspaceList => reply(tasks.workspaces()?),
            Order::Usage(caller) => {
                self.with_login(&caller, |desk, login, _| Ok(desk.usage(&login)))
            }
            Order::UsageRefresh(ref caller) | Order::UsageAuthorize(ref caller) => {
                let authorize = matches!(order, Order::UsageAuthorize(_));
                self.with_login(caller, move |desk, login, asker| {
                    let (db, places) = (desk.tasks.db(), &desk.tasks.places);
                    desk.meter.refresh(db, &login, asker, authorize, places, clock::now())?;
                    desk.find_busy_logins();
                    Ok(wait(Wait::Refreshed(login)))
                })
            }
            Order::UsageRevoke(caller) => self.with_login(&caller, |desk, login, _| {
                desk.meter.revoke(desk.tasks.db(), &login)?;
                Ok(desk.usage(&login))
            }),
            Order::UsageRemind(caller) => self.with_login(&caller, |desk, login, _| {
                desk.meter.remind(desk.tasks.db(), &login)?;
                Ok(desk.usage(&login))
            }),
        })
    }

    /// What a waiting command is answered, once that is known or it is `late`.
    pub(super) fn outcome(&self, wait: &Wait, late: bool) -> Option<Result<Value, Refusal>> {
        let usage = |login: &Path| self.meter.view(login, clock::now());
        let (id, full) = match *wait {
            Wait::Refreshed(ref login) => {
                return Some(usage(login))
                    .filter(|usage| late || !usage.refreshing)
                    .map(|usage| Ok(json!(usage)));
            }
            Wait::Decided(id) | Wait::Stopped(id) => (id, false),
            Wait::Changed { id, full, .. } => (id, full),
        };
        let pending = self.tasks.task(id).is_ok_and(|task| match *wait {
            Wait::Stopped(_) => self.tasks.is_stopping(id),
            Wait::Changed { revision, .. } => task.revision == revision,
            _ => {
                self.tasks.is_undecided(id)
                    || task.reason == Some(Reason::UsageUnknown) && usage(&task.login).refreshing
            }
        });
        (late || !pending).then(|| self.tasks.detail(id, full).map(|detail| json!(detail)))
    }

    /// The Claude Code folders that a person has named.
    fn known_logins(&self) -> Vec<PathBuf> {
        let mut logins = self.tasks.config.claude_dirs(&self.paths);
        logins.push(self.paths.home.join(".claude"));
        logins.extend(self.meter.authorized_logins());
        logins
    }

    fn requeue(
        &self,
        id: TaskId,
        requeue: Requeue,
        order: Order,
        by_agent: bool,
    ) -> Result<Step, Refusal> {
        let preflight = self.tasks.preflight()?;
        Ok(offload(
            move || requeue.check(&preflight),
            move |desk, checked| match desk.tasks.requeue(checked, clock::now())? {
                true => Ok(wait(Wait::Decided(id))),
                false => desk.obey(order, by_agent),
            },
        ))
    }

    /// Goes on with the real path of the caller's Claude Code folder.
    fn with_login(
        &self,
        caller: &CallerEnv,
        then: impl FnOnce(&mut Self, PathBuf, (Surroundings, Env)) -> Result<Step, Refusal>
        + Send
        + 'static,
    ) -> Step {
        let asker = Surroundings::of(caller, &self.tasks.places);
        let named = asker.0.login_folder(&self.tasks.places);
        offload(
            move || {
                resolve_login(&named)
                    .map_err(|error| Refusal::new(Code::Invalid, error.to_string()))
            },
            move |desk, login| then(desk, login, asker),
        )
    }

    fn usage(&self, login: &Path) -> Step {
        reply(self.meter.view(login, clock::now()))
    }
}
