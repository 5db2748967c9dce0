//! Tasks and usage on their thread, where waiting for the disk delays no approval.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::super::hub::Later;
use super::{Job, Summary};
use crate::claude::headless::{Places, Surroundings};
use crate::claude::registry;
use crate::config::{Config, Paths};
use crate::protocol::{Caller, Health, Order, Reason, Refusal, TaskId};
use crate::setup::places;
use crate::surfaces::Reply;
use crate::tasks::{self, Tasks};
use crate::usage::{self, Demand, Meter};
use crate::{clock, store};

/// For an ack to say what came of its command. The command holds whether or not that is known.
const OUTCOME_WAIT: Duration = Duration::from_secs(20);
const MAX_WAIT_MS: u32 = 60_000;
const RETRY_SECONDS: i64 = 2;

/// What an ack waits for.
enum Wait {
    Decided(TaskId),
    Stopped(TaskId),
    Changed { id: TaskId, revision: u64, full: bool },
    Refreshed(PathBuf),
}

pub struct Desk {
    paths: Paths,
    tasks: Tasks,
    meter: Meter,
    later: Later,
    busy: Vec<u32>,
    waiting: Vec<(Wait, Instant, Reply<Value>)>,
    _lock: File,
}

impl Desk {
    pub fn open(paths: &Paths, config: Arc<Config>, later: Later) -> anyhow::Result<Self> {
        let (folder, file) = (paths.state.join("tasks"), paths.tasks_database());
        let lock = store::make_parent(&folder.join("lock"))
            .and_then(|()| File::create(folder.join("lock")));
        let lock = lock.with_context(|| format!("cannot use {}", folder.display()))?;
        // The daemon's own lock is in the runtime folder, and two of those can share one state.
        ensure!(
            lock.try_lock().is_ok(),
            "another ccbridged runs the tasks in {}",
            folder.display()
        );
        let db = store::open(&file, store::TASKS, |what| later.run(|hub| hub.on_set_aside(what)))?;
        db.pragma_update(None, "synchronous", "FULL")?;
        let unreadable = || format!("cannot read {}", file.display());
        let meter = Meter::open(&db, config.usage.clone(), folder.clone(), clock::now())
            .with_context(unreadable)?;
        let tasks =
            Tasks::open(db, folder, paths.runtime.clone(), config.clone(), places(paths, &config))
                .with_context(unreadable)?;
        Ok(Self {
            paths: paths.clone(),
            tasks,
            meter,
            later,
            busy: Vec::new(),
            waiting: Vec::new(),
            _lock: lock,
        })
    }

    pub fn run(mut self, mut first: Option<Job>, jobs: &mpsc::Receiver<Job>) {
        let mut answered = Vec::new();
        loop {
            for job in first.take().into_iter().chain(jobs.try_iter().take(256)) {
                match job {
                    Job::Order(order, reply) => match self.obey(order) {
                        Ok(Err((wait, limit))) => {
                            self.waiting.push((wait, Instant::now() + limit, reply))
                        }
                        Ok(Ok(data)) => answered.push((reply, Ok(data))),
                        Err(refusal) => answered.push((reply, Err(refusal))),
                    },
                    Job::Heard(id, mark, heard) => self.tasks.on_heard(id, &mark, heard),
                    Job::Probed(login, outcome) => {
                        self.meter.on_outcome(&login, outcome, clock::now())
                    }
                    Job::Woken(event) => _ = self.tasks.mark_woken(&event),
                    Job::Config(config) => {
                        (self.tasks.places, self.meter.config) =
                            (places(&self.paths, &config), config.usage.clone());
                        self.tasks.config = config;
                    }
                    Job::Busy(pids) => self.busy = pids,
                    Job::Review => {}
                }
            }
            self.review();
            let now = Instant::now();
            for (wait, until, reply) in std::mem::take(&mut self.waiting) {
                match self.outcome(&wait, until <= now) {
                    Some(result) => answered.push((reply, result)),
                    None if reply.is_closed() => {}
                    None => self.waiting.push((wait, until, reply)),
                }
            }
            // By way of the hub, so that the heartbeat has the change before its ack is sent.
            for (reply, result) in answered.drain(..) {
                self.later.run(|hub| {
                    hub.publish();
                    let _ = reply.send(result);
                });
            }
            let until =
                self.waiting.iter().map(|(_, until, _)| until.saturating_duration_since(now)).min();
            first = match jobs.recv_timeout(until.unwrap_or(Duration::MAX)) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
        }
    }

    /// Gives the ack's data, or what it waits for and for how long.
    fn obey(&mut self, order: Order) -> Result<Result<Value, (Wait, Duration)>, Refusal> {
        let (tasks, now) = (&mut self.tasks, clock::now());
        let wait = |wait| Ok(Err((wait, OUTCOME_WAIT)));
        let login =
            |caller: &Caller, places: &Places| Surroundings::of(caller, places).0.login(places);
        if matches!(order, Order::TaskSubmit(_) | Order::UsageAuthorize(_)) {
            tasks.places = places(&self.paths, &tasks.config);
        }
        Ok(Ok(match order {
            Order::TaskSubmit(given) => {
                return wait(Wait::Decided(
                    tasks.submit(*given, jiff::Timestamp::now().as_millisecond())?,
                ));
            }
            Order::TaskStart { task_id, ignore_usage, caller } => {
                let id = tasks.find(&task_id)?;
                return tasks.release(id, ignore_usage, &caller, now).and(wait(Wait::Decided(id)));
            }
            Order::TaskResume { task_id, prompt, deadline, caller } => {
                let id = tasks.find(&task_id)?;
                return tasks
                    .resume(id, prompt, deadline, &caller, now)
                    .and(wait(Wait::Decided(id)));
            }
            Order::TaskCancel { task_id } => {
                let id = tasks.find(&task_id)?;
                return tasks.cancel(id, now).and(wait(Wait::Stopped(id)));
            }
            Order::TaskGet { task_id, full, wait_ms, revision } => {
                let id = tasks.find(&task_id)?;
                let revision = revision.unwrap_or(tasks.task(id)?.revision);
                return Ok(Err((
                    Wait::Changed { id, revision, full },
                    Duration::from_millis(wait_ms.min(MAX_WAIT_MS).into()),
                )));
            }
            Order::TaskList { limit, status } => json!(tasks.list(limit, status)?),
            Order::TaskPrune { before } => json!({"pruned": tasks.prune(before)?}),
            Order::Events => json!(tasks.pending_events()?),
            Order::EventClaim { event_id } => json!(tasks.claim(event_id, false, now)?),
            Order::EventDone { event_id } => json!(tasks.claim(event_id, true, now)?.event),
            Order::WorkspaceTrust { path } => json!(tasks.trust(&path)?),
            Order::WorkspaceRevoke { path } => json!(tasks.distrust(&path)?),
            Order::WorkspaceList => json!(tasks.workspaces()?),
            Order::Usage(caller) => json!(self.meter.view(&login(&caller, &tasks.places), now)),
            Order::UsageRefresh(ref caller) | Order::UsageAuthorize(ref caller) => {
                let authorize = matches!(order, Order::UsageAuthorize(_));
                return wait(Wait::Refreshed(self.meter.refresh(
                    tasks.db(),
                    caller,
                    authorize,
                    &tasks.places,
                    now,
                )?));
            }
            Order::UsageRevoke(ref caller) | Order::UsageRemind(ref caller) => {
                let change = if matches!(order, Order::UsageRevoke(_)) {
                    Meter::revoke
                } else {
                    Meter::remind
                };
                let login = login(caller, &tasks.places);
                change(&mut self.meter, tasks.db(), &login)?;
                json!(self.meter.view(&login, now))
            }
        }))
    }

    fn outcome(&self, wait: &Wait, late: bool) -> Option<Result<Value, Refusal>> {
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

    fn review(&mut self) {
        let now = clock::now();
        // A stream's readings first, so that the gate sees them.
        let mut effects = self.tasks.take_effects();
        for effect in &effects {
            if let tasks::Effect::Reading(login, reading) = effect {
                self.meter.on_reading(login, reading.clone(), now);
            }
        }
        let waited = self.tasks.gated_logins().into_keys().collect::<Vec<_>>();
        let for_tasks = self.tasks.review(|login| self.meter.view(login, now), now);
        let gated = self.tasks.gated_logins();
        gated.iter().for_each(|(login, secrets)| {
            secrets.iter().for_each(|secrets| self.meter.lend(login, secrets))
        });
        let is_busy = |login: &Path| {
            self.busy.iter().any(|pid| registry::folder(login).join(format!("{pid}.json")).exists())
        };
        let demand =
            |login: &Path| Demand { tasks: gated.contains_key(login), sessions: is_busy(login) };
        let for_usage = self.meter.review(self.tasks.db(), demand, &self.tasks.places, now);
        for effect in self.meter.take_effects() {
            match effect {
                usage::Effect::Probe(login, probe) => {
                    self.later.run(|hub| hub.probe_usage(login, *probe))
                }
                usage::Effect::Notice(title, body) => {
                    self.later.run(move |hub| hub.announce(title, &body))
                }
                usage::Effect::Available(login, reminded) => {
                    if reminded {
                        let _ = self.tasks.announce_usage(&login, now);
                    }
                    if reminded || waited.contains(&login) {
                        self.later.run(|hub| {
                            hub.announce(
                                "Claude has capacity again",
                                "Both usage windows are below their ceilings.",
                            )
                        });
                    }
                }
            }
        }
        effects.extend(self.tasks.take_effects());
        let (health, wake_at) = match for_tasks
            .and_then(|one| Ok(one.into_iter().chain(for_usage?).min()))
        {
            Ok(wake_at) => (Health::ok(self.paths.tasks_database().display().to_string()), wake_at),
            Err(refusal) => (Health::failing(refusal.message), Some(now + RETRY_SECONDS)),
        };
        let (counts, active) = self.tasks.summary();
        let usage = self
            .meter
            .headline(&self.paths.claude.canonicalize().unwrap_or(self.paths.claude.clone()), now);
        let wake = self.tasks.wake_command();
        self.later.run(move |hub| {
            hub.on_work(Summary { usage, counts, active }, effects, &wake, health, wake_at)
        });
    }
}
