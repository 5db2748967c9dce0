//! Wires tasks and usage to the hub. Until they are first used they have no thread and no database.

mod desk;
mod prompts;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, mpsc};

use desk::Desk;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::hub::Hub;
use crate::config::Config;
use crate::protocol::{
    Code, Event, Health, Order, Refusal, Snapshot, Task, TaskEvent, TaskId, TaskStatus, Usage,
};
use crate::surfaces::{Reply, Who};
use crate::tasks::link::Heard;
use crate::tasks::{self, Effect};
use crate::usage::probe::{self, Outcome, Probe};
use crate::{clock, process};

const NAME: &str = "tasks";

enum Job {
    Order(Order, Reply<Value>),
    Heard(TaskId, String, Heard),
    Probed(PathBuf, Outcome),
    Woken(Arc<TaskEvent>),
    Config(Arc<Config>),
    /// The pids of the sessions that are at work.
    Busy(Vec<u32>),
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
                self.work.tell(Job::Order(order, reply));
            }
        }
    }

    pub(super) fn start_work(&mut self) {
        if self.work.jobs.is_some() {
            return;
        }
        let (jobs, queue) = mpsc::channel();
        let (paths, mut config, later, vital) =
            (self.paths.clone(), self.config.borrow().clone(), self.later(), self.vital(NAME));
        self.work.jobs = Some(jobs);
        // If it cannot be spawned, `vital` is dropped with it.
        let _ = std::thread::Builder::new().name(NAME.into()).spawn(move || {
            let (_alive, mut refusal) = (vital, None::<Refusal>);
            loop {
                // Each command tries again, since the user may have mended it.
                let reply = refusal.as_ref().map(|_| queue.recv());
                match (reply, Desk::open(&paths, config.clone(), later.clone())) {
                    (Some(Err(_)), _) => return,
                    (first, Ok(desk)) => return desk.run(first.and_then(Result::ok), &queue),
                    (job, Err(error)) => {
                        let refusal =
                            refusal.insert(Refusal::new(Code::Failed, format!("{error:#}")));
                        let health = Health::failing(&refusal.message);
                        later.run(|hub| hub.set_health(NAME, health));
                        match job {
                            Some(Ok(Job::Order(_, reply))) => _ = reply.send(Err(refusal.clone())),
                            Some(Ok(Job::Config(newer))) => config = newer,
                            _ => {}
                        }
                    }
                }
            }
        });
    }

    fn on_work(
        &mut self,
        summary: Summary,
        effects: Vec<Effect>,
        wake: &[String],
        health: Health,
        wake_at: Option<i64>,
    ) {
        self.work.summary = summary;
        self.set_health(NAME, health);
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
                    self.wake(wake, event);
                }
                Effect::Prompt(task, prompt, orders) => self.on_task_prompt(task, prompt, orders),
                Effect::Settled(task, prompt, how) => {
                    self.on_task_prompt_settled(task, prompt, how)
                }
                Effect::WatchProcess(pid) => _ = review_after(Box::pin(process::exit_of(pid))),
                Effect::Reading(..) => {}
            }
        }
    }

    fn probe_usage(&self, login: PathBuf, probe: Probe) {
        let runtime = self.paths.runtime.clone();
        self.after(async move { probe::ask(probe, &runtime).await }, |hub, outcome| {
            hub.work.tell(Job::Probed(login, outcome))
        });
    }

    /// At least once for each event: a crash just after the start brings a second.
    fn wake(&mut self, words: &[String], event: Arc<TaskEvent>) {
        if std::env::var(tasks::WAKE_VARIABLE)
            .is_ok_and(|json| serde_json::from_str::<Vec<String>>(&json).is_err())
        {
            return self.set_health(
                "wake",
                Health::failing(format!("{} is not a JSON array of text", tasks::WAKE_VARIABLE)),
            );
        }
        let Some((program, arguments)) = words.split_first() else { return };
        let mut command = process::user_command(program);
        command
            .args(arguments)
            .arg(event.event_id.to_string())
            .arg(event.task_id.map(|id| id.to_string()).unwrap_or_default());
        command.stdout(Stdio::null());
        let jobs = self.work.jobs.clone();
        let run = async move {
            let mut child = process::spawn(&mut command).await?;
            if let Some(jobs) = jobs {
                let _ = jobs.send(Job::Woken(event));
            }
            child.wait().await
        };
        self.after(run, |hub, ended| {
            let health = match ended {
                Ok(status) if status.success() => Health::ok("the wake command ran"),
                Ok(status) => Health::failing(format!("the wake command ended with {status}")),
                Err(error) => Health::failing(format!("cannot run the wake command: {error}")),
            };
            hub.set_health("wake", health);
        });
    }
}
