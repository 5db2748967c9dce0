//! Tasks and usage on their thread, where waiting for the disk delays no approval.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::super::hub::Later;
use super::commands::{Step, Wait};
use super::{Job, Summary};
use crate::agents::claude::headless::resolve_login;
use crate::agents::claude::registry;
use crate::config::{Config, Paths};
use crate::model::{Code, Health, Refusal};
use crate::setup::places;
use crate::store;
use crate::surfaces::Reply;
use crate::sys::backoff::Backoff;
use crate::sys::clock::{self, Anchor};
use crate::sys::disk;
use crate::tasks::{self, Tasks};
use crate::usage::{self, Demand, Meter};

/// For another program's lock on the database. Every command waits meanwhile.
const LOCK_WAIT: Duration = Duration::from_secs(1);

pub struct Desk {
    pub(super) paths: Paths,
    pub(super) tasks: Tasks,
    pub(super) meter: Meter,
    later: Later,
    /// The pids of the sessions that are at work, and the logins that they are on.
    busy: Vec<u32>,
    busy_logins: BTreeSet<PathBuf>,
    /// The real path of the daemon's own Claude Code folder.
    usual_login: PathBuf,
    waiting: Vec<(Wait, Instant, Reply<Value>)>,
    answered: Vec<(Reply<Value>, Result<Value, Refusal>)>,
    /// The logins whose reminders are due, until their events are stored.
    reminders: Vec<PathBuf>,
    /// The database failed, and has taken no change since.
    in_doubt: bool,
    backoff: Backoff,
    retry_at: Option<Instant>,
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
        db.busy_timeout(LOCK_WAIT)?;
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
            busy_logins: BTreeSet::new(),
            usual_login: resolve_login(&paths.claude).unwrap_or_else(|_| paths.claude.clone()),
            waiting: Vec::new(),
            answered: Vec::new(),
            reminders: Vec::new(),
            in_doubt: false,
            backoff: Backoff::default(),
            retry_at: None,
            _lock: lock,
        })
    }

    /// Serves until the database is removed. Returns the next job, and the config by then.
    pub fn run(
        mut self,
        mut first: Option<Job>,
        jobs: &mpsc::Receiver<Job>,
    ) -> Result<(Option<Job>, Arc<Config>), mpsc::RecvError> {
        loop {
            if store::has_moved(self.tasks.db()) {
                return Ok((first, self.tasks.config.clone()));
            }
            let began = Instant::now();
            self.meter.follow_clock(Anchor::read(), clock::now());
            for job in first.take().into_iter().chain(jobs.try_iter().take(256)) {
                self.on_job(job);
            }
            self.review();
            let now = Instant::now();
            for (wait, until, reply) in std::mem::take(&mut self.waiting) {
                match self.outcome(&wait, until <= now) {
                    Some(result) => self.answered.push((reply, result)),
                    None if reply.is_closed() => {}
                    None => self.waiting.push((wait, until, reply)),
                }
            }
            // By way of the hub, so that the heartbeat has the change before its ack is sent.
            for (reply, result) in self.answered.drain(..) {
                self.later.run(|hub| {
                    hub.publish();
                    let _ = reply.send(result);
                });
            }
            let retries = self.retry_at.into_iter().chain(self.tasks.next_retry(began));
            let until = self.waiting.iter().map(|&(_, until, _)| until).chain(retries).min();
            let limit = until.map_or(Duration::MAX, |until| until.saturating_duration_since(now));
            first = match jobs.recv_timeout(limit) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return Err(mpsc::RecvError),
                first => first.ok(),
            };
        }
    }

    fn on_job(&mut self, job: Job) {
        match job {
            Job::Order { order, by_agent, reply } => {
                let step = self.obey(order, by_agent);
                self.take_step(step, reply);
            }
            Job::Continue(rest, reply) => {
                let step = rest(self);
                self.take_step(step, reply);
            }
            Job::Heard(id, mark, heard) => self.tasks.on_heard(id, &mark, heard),
            Job::Probed(login, outcome) => self.meter.on_outcome(&login, outcome, clock::now()),
            // If this is lost, the next daemon runs the wake command for it again.
            Job::Woken(event) => self.in_doubt |= self.tasks.mark_woken(&event).is_err(),
            Job::Config(config) => {
                (self.tasks.places, self.meter.config) =
                    (places(&self.paths, &config), config.usage.clone());
                self.tasks.config = config;
            }
            Job::Busy(pids) => {
                self.busy = pids;
                self.find_busy_logins();
            }
            Job::BusyLogins(pids, logins) if pids == self.busy => self.busy_logins = logins,
            Job::BusyLogins(..) | Job::Review => {}
        }
    }

    fn take_step(&mut self, step: Result<Step, Refusal>, reply: Reply<Value>) {
        match step {
            Ok(Step::Reply(data)) => self.answered.push((reply, Ok(data))),
            Ok(Step::Wait(wait, limit)) => self.waiting.push((wait, Instant::now() + limit, reply)),
            Ok(Step::Offload(work)) => self.on_own_thread(move || Job::Continue(work(), reply)),
            Err(refusal) => {
                self.in_doubt |= refusal.code == Code::Failed;
                self.answered.push((reply, Err(refusal)));
            }
        }
    }

    fn on_own_thread(&self, work: impl FnOnce() -> Job + Send + 'static) {
        let later = self.later.clone();
        let spawned = std::thread::Builder::new().name("task-paths".into()).spawn(move || {
            let job = work();
            later.run(|hub| hub.work.tell(job));
        });
        if let Err(error) = spawned {
            tracing::warn!(%error, "cannot start a thread to read a task's paths");
        }
    }

    pub(super) fn find_busy_logins(&mut self) {
        if self.busy.is_empty() {
            return self.busy_logins.clear();
        }
        let (pids, logins) = (self.busy.clone(), self.meter.authorized_logins());
        self.on_own_thread(move || {
            let is_busy = |login: &PathBuf| {
                let (folder, pids) = (registry::folder(login), pids.clone());
                let has_entry = move |folder: PathBuf| {
                    pids.iter().any(|pid| folder.join(format!("{pid}.json")).exists())
                };
                disk::wait(folder.clone(), move || has_entry(folder)).unwrap_or(false)
            };
            let busy = logins.into_iter().filter(is_busy).collect();
            Job::BusyLogins(pids, busy)
        });
    }

    fn review(&mut self) {
        let (now, clock) = (clock::now(), Anchor::read());
        // A stream's readings first, so that the gate sees them.
        let mut effects = self.tasks.take_effects();
        for effect in &effects {
            if let tasks::Effect::Reading { login, from, reading } = effect {
                self.meter.on_reading(login, from, reading.clone(), now);
            }
        }
        self.meter.follow_clock(clock, now);
        let waited = self.tasks.gated_logins().into_keys().map(Path::to_owned).collect();
        let for_tasks = self.tasks.review(|login| self.meter.view(login, now), clock, now);
        let for_usage = self.review_usage(&waited, now);
        effects.extend(self.tasks.take_effects());
        let reviewed = for_tasks.and_then(|one| Ok(one.into_iter().chain(for_usage?).min()));
        let wake_at = reviewed.as_ref().ok().copied().flatten();
        let health = self.judge_health(reviewed.map(drop));
        let (counts, active) = self.tasks.summary();
        let (usage, wake) =
            (self.meter.headline(&self.usual_login, now), self.tasks.wake_command());
        self.later.run(move |hub| {
            hub.on_work(Summary { usage, counts, active }, effects, wake, health, wake_at)
        });
    }

    /// `waited` has the logins on which tasks were under way before this review.
    fn review_usage(
        &mut self,
        waited: &BTreeSet<PathBuf>,
        now: i64,
    ) -> Result<Option<i64>, Refusal> {
        let needs = self.tasks.gated_logins();
        for (login, need) in &needs {
            need.secrets
                .into_iter()
                .for_each(|(from, secrets)| self.meter.lend(login, from, secrets));
        }
        let demand = |login: &Path| Demand {
            tasks: needs.get(login).is_some_and(|need| need.active),
            resume_at: needs.get(login).and_then(|need| need.resume_at),
            sessions: self.busy_logins.contains(login),
        };
        let wake_at = self.meter.review(self.tasks.db(), demand, &self.tasks.places, now);
        for effect in self.meter.take_effects() {
            match effect {
                usage::Effect::Probe(login, prepare) => {
                    self.later.run(|hub| hub.probe_usage(login, prepare))
                }
                usage::Effect::Notice(title, body) => {
                    self.later.run(move |hub| hub.announce(title, &body))
                }
                usage::Effect::Available { login, reminded, message } => {
                    if reminded || waited.contains(&login) {
                        self.later
                            .run(move |hub| hub.announce("Claude has capacity again", &message));
                    }
                    self.reminders.extend(reminded.then_some(login));
                }
            }
        }
        while let Some(login) = self.reminders.last() {
            self.tasks.announce_usage(login, now)?;
            self.reminders.pop();
        }
        wake_at
    }

    /// A review with nothing to store proves nothing, so after a failure only a write is good news.
    fn judge_health(&mut self, reviewed: Result<(), Refusal>) -> Health {
        let checked = reviewed
            .and_then(|()| if self.in_doubt { self.tasks.check_writable() } else { Ok(()) });
        self.in_doubt = checked.is_err();
        let Err(refusal) = checked else {
            (self.backoff, self.retry_at) = (Backoff::default(), None);
            return Health::ok(self.paths.tasks_database().display().to_string());
        };
        let now = Instant::now();
        if self.retry_at.is_none_or(|at| at <= now) {
            self.retry_at = Some(now + self.backoff.next());
        }
        Health::failing(refusal.message)
    }
}
