//! Wires tasks and usage to the hub. Until they are first used they have no thread and no database.

mod commands;
mod desk;
mod prompts;
mod wake;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use commands::Continuation;
use desk::Desk;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::hub::{Hub, Later};
use crate::config::{Config, Paths};
use crate::model::{Code, Event, Health, Refusal, Task, TaskEvent, TaskId, TaskStatus, Usage};
use crate::protocol::{Order, Snapshot};
use crate::surfaces::{Reply, Who};
use crate::sys::backoff::Backoff;
use crate::sys::{clock, process};
use crate::tasks::runner_link::Heard;
use crate::tasks::{self, Effect};
use crate::usage::probe::{self, Outcome, Prepare};

const NAME: &str = "tasks";

enum Job {
    /// `by_agent` if it comes from inside a session or a task.
    Order {
        order: Order,
        by_agent: bool,
        reply: Reply<Value>,
    },
    Continue(Continuation, Reply<Value>),
    Heard(TaskId, String, Heard),
    Probed(PathBuf, Outcome),
    Woken(Arc<TaskEvent>),
    Config(Arc<Config>),
    /// The pids of the sessions that are at work.
    Busy(Vec<u32>),
    /// The logins that the sessions with these pids are on.
    BusyLogins(Vec<u32>, BTreeSet<PathBuf>),
    Review,
}

/// The heartbeat's part.
pub struct Summary {
    pub usage: Usage,
    pub counts: BTreeMap<TaskStatus, u32>,
    pub active: Vec<Arc<Task>>,
}

impl Default for Summary {
    fn default() -> Self {
        Self { usage: Usage::default(), counts: tasks::no_counts(), active: Vec::new() }
    }
}

#[derive(Default)]
pub struct Work {
    pub summary: Summary,
    jobs: Option<mpsc::Sender<Job>>,
    busy: Vec<u32>,
    alarm: Option<AbortOnDropHandle<()>>,
    prompts: prompts::Prompts,
    wake: wake::Wake,
}

impl Work {
    pub fn configure(&self, config: Arc<Config>) {
        self.tell(Job::Config(config));
    }

    pub fn on_snapshot(&mut self, snapshot: &Snapshot) {
        let busy = snapshot
            .sessions
            .iter()
            .filter(|session| self.summary.usage.authorized && session.running && !session.waiting);
        let busy: Vec<_> = busy.filter_map(|session| session.pid).collect();
        if busy != self.busy {
            self.tell(Job::Busy(busy.clone()));
            self.busy = busy;
        }
    }

    fn tell(&self, job: Job) {
        self.jobs.iter().zip([job]).for_each(|(jobs, job)| _ = jobs.send(job));
    }
}

impl Hub {
    pub(super) fn order(&mut self, order: Order, who: &Who, reply: Reply<Value>) {
        match order.needs_a_person().then(|| self.guard(who)) {
            Some(Err(refusal)) => _ = reply.send(Err(refusal)),
            _ => {
                self.start_work();
                let by_agent = self.guard(who).is_err();
                self.work.tell(Job::Order { order, by_agent, reply });
            }
        }
    }

    pub(super) fn start_work(&mut self) {
        if self.work.jobs.is_some() {
            return;
        }
        let (jobs, queue) = mpsc::channel();
        let (paths, config, later, vital) =
            (self.paths.clone(), self.config.borrow().clone(), self.later(), self.vital(NAME));
        self.work.jobs = Some(jobs);
        // If it cannot be spawned, `vital` is dropped with it.
        let _ = std::thread::Builder::new().name(NAME.into()).spawn(move || {
            let _alive = vital;
            serve(&paths, config, &later, &queue);
        });
    }

    fn on_work(
        &mut self,
        summary: Summary,
        effects: Vec<Effect>,
        wake: Vec<String>,
        health: Health,
        wake_at: Option<i64>,
    ) {
        self.work.summary = summary;
        self.set_health(NAME, health);
        self.set_wake_command(wake);
        let Some(jobs) = self.work.jobs.clone() else { return };
        let review_after = |wait: futures_util::future::BoxFuture<'static, ()>| {
            let jobs = jobs.clone();
            tokio::spawn(async move {
                wait.await;
                let _ = jobs.send(Job::Review);
            })
        };
        self.work.alarm = wake_at.map(|at| {
            AbortOnDropHandle::new(review_after(Box::pin(clock::sleep_until(at * 1000))))
        });
        for effect in effects {
            match effect {
                Effect::Attend(link) => {
                    let (jobs, id, mark) = (jobs.clone(), link.task, link.mark.clone());
                    tokio::spawn(link.attend(self.paths.runtime.clone(), move |heard| {
                        _ = jobs.send(Job::Heard(id, mark.clone(), heard))
                    }));
                }
                Effect::Event(event) => {
                    let event = Arc::new(event);
                    self.tell(Event::Task(event.clone()));
                    self.wake(event);
                }
                Effect::Prompt(task, prompt, orders) => self.on_task_prompt(task, prompt, orders),
                Effect::Settled(task, prompt, how) => {
                    self.on_task_prompt_settled(task, prompt, how)
                }
                Effect::WatchProcess(pid) => _ = review_after(Box::pin(process::exit_of(pid))),
                Effect::Reading { .. } => {}
            }
        }
    }

    fn probe_usage(&self, login: PathBuf, prepare: Prepare) {
        let runtime = self.paths.runtime.clone();
        self.after(async move { probe::ask(prepare, &runtime).await }, |hub, outcome| {
            hub.work.tell(Job::Probed(login, outcome))
        });
    }
}

/// Opens the database and serves on it. Until it opens, each pause and each command brings a try.
fn serve(paths: &Paths, mut config: Arc<Config>, later: &Later, queue: &mpsc::Receiver<Job>) {
    let (mut backoff, mut retry_at, mut job) = (Backoff::default(), Instant::now(), None);
    loop {
        let why = match Desk::open(paths, config.clone(), later.clone()) {
            Ok(desk) => match desk.run(job, queue) {
                Ok((next, newest)) => {
                    (job, config) = (next, newest);
                    continue;
                }
                Err(mpsc::RecvError) => return,
            },
            Err(error) => crate::store::explain(&error),
        };
        let health = Health::failing(&why);
        later.run(|hub| hub.set_health(NAME, health));
        // A try can take seconds, so it counts for all that has come meanwhile.
        for job in job.into_iter().chain(queue.try_iter()) {
            match job {
                Job::Order { reply, .. } => _ = reply.send(Err(Refusal::new(Code::Failed, &why))),
                Job::Config(newer) => config = newer,
                _ => {}
            }
        }
        let now = Instant::now();
        if retry_at <= now {
            retry_at = now + backoff.next();
        }
        job = match queue.recv_timeout(retry_at - now) {
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            job => job.ok(),
        };
    }
}
