//! The loop around the two state machines: it feeds them events and carries out their effects.
//!
//! They share one loop so that the broker sees a session's changes in the order they happened.

mod history;
mod names;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{broadcast, mpsc, watch};

use super::reload::Reading;
use super::send::Letter;
use super::tokens::Tokens;
use super::{Vital, snapshot};
use crate::agents::claude::hook::HookEvent;
use crate::approvals::history::Job;
use crate::approvals::{self, Broker, Input};
use crate::config::{Config, Paths};
use crate::intake::files::{Files, Wish};
use crate::intake::hooks::Link;
use crate::intake::{Ask, Event, HookId, Hooked, Now, Owner};
use crate::model::{self, Health, HealthState, RequestId};
use crate::protocol::Snapshot;
use crate::sessions::{self, Sessions};
use crate::surfaces::{Call, Handle, Who};
use crate::sys::process;
use crate::sys::watcher::{Changes, Watcher};
use crate::tokens;

pub(super) use names::Subject;

/// How many queued calls, and how many events, may share one snapshot.
const BATCH: usize = 64;
/// Room for an event from every open task at once, before any surface has had its turn.
const KEPT_EVENTS: usize = 1024;

/// An editor empties a file before it writes it, and an empty config is a valid one.
const EDIT_SETTLES_MS: u64 = 300;

type Step = Box<dyn FnOnce(&mut Hub) + Send>;

/// Lets a task or a thread go on in the hub's loop.
#[derive(Clone)]
pub struct Later(mpsc::UnboundedSender<Step>);

impl Later {
    pub fn run(&self, work: impl FnOnce(&mut Hub) + Send + 'static) {
        let _ = self.0.send(Box::new(work));
    }
}

pub struct Hub {
    pub(super) paths: Paths,
    pub(super) sessions: Sessions,
    pub(super) broker: Broker,
    /// The way to its thread, and the greatest id that it knew of at the start.
    pub(super) history: Option<(std::sync::mpsc::Sender<Job>, RequestId)>,
    pub(super) names: names::Names,
    pub(super) presences: HashMap<u64, Who>,
    pub(super) health: BTreeMap<String, Health>,
    pub(super) started_at: i64,
    pub(super) config: watch::Sender<Arc<Config>>,
    /// Edits to the config that are held back.
    pub(super) waiting: BTreeMap<String, serde_json::Value>,
    pub(super) letters: HashMap<u64, Letter>,
    /// Those who wait to hear whether an answer decided its call.
    pub(super) confirming: Vec<(RequestId, crate::surfaces::Reply<bool>)>,
    pub(super) watcher: Arc<Watcher>,
    pub(super) files: Files,
    /// `true` for those that the config or setup names, and not only a session.
    pub(super) claude_dirs: HashMap<std::path::PathBuf, bool>,
    pub(super) hung_paths: BTreeSet<std::path::PathBuf>,
    pub(super) tokens: Tokens,
    pub(super) phone: super::phone::Phone,
    pub(super) work: super::work::Work,
    deaths: mpsc::UnboundedSender<&'static str>,
    /// What tasks hand back once they have waited for something.
    later: (Later, mpsc::UnboundedReceiver<Step>),
    /// When to read the files that were edited, on the steady clock.
    reload_at: Option<u64>,
    links: HashMap<HookId, Link>,
    intake: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
    calls: mpsc::UnboundedReceiver<Call>,
    snapshot: watch::Sender<Arc<Snapshot>>,
    events: broadcast::Sender<model::Event>,
    stopping: watch::Sender<bool>,
}

impl Hub {
    pub(super) fn new(
        paths: &Paths,
        config: &Config,
        deaths: &mpsc::UnboundedSender<&'static str>,
    ) -> io::Result<(Self, Handle)> {
        let vital = |name| Vital(name, deaths.clone());
        let intake = mpsc::channel(256);
        let (calls_in, calls) = mpsc::unbounded_channel();
        let (snapshot, events, stopping) = (
            watch::Sender::default(),
            broadcast::Sender::new(KEPT_EVENTS),
            watch::Sender::new(false),
        );
        let running = watch::Sender::default();
        let handle = Handle {
            config: running.subscribe(),
            snapshot: snapshot.subscribe(),
            events: events.clone(),
            calls: calls_in,
            devices: Default::default(),
            stopping: stopping.subscribe(),
        };

        let (later, work) = mpsc::unbounded_channel();
        let later = Later(later);
        let (history, last_id) = history::start(paths, config, later.clone(), vital("history"))?;

        let watcher = Watcher::new();
        let tokens = Tokens::start(paths, config, &watcher, later.clone(), vital("tokens"))?;
        let ledger = tokens.jobs.clone();
        let count = move |changes| _ = ledger.send(tokens::Job::FilesChanged(changes));
        let files =
            Files::new(paths.home.as_path().into(), watcher.clone(), intake.0.clone(), count);
        let mut hub = Self {
            tokens,
            work: Default::default(),
            phone: super::phone::Phone::new(paths),
            deaths: deaths.clone(),
            paths: paths.clone(),
            sessions: Sessions::default(),
            broker: Broker::new(config.approvals.clone(), last_id),
            history: Some((history, last_id)),
            names: names::Names::default(),
            presences: HashMap::new(),
            health: BTreeMap::new(),
            started_at: crate::sys::clock::now(),
            config: running,
            waiting: BTreeMap::new(),
            letters: HashMap::new(),
            confirming: Vec::new(),
            claude_dirs: HashMap::new(),
            hung_paths: BTreeSet::new(),
            later: (later, work),
            reload_at: Some(0),
            links: HashMap::new(),
            files,
            watcher,
            intake,
            calls,
            snapshot,
            events,
            stopping,
        };
        hub.set_health(history::NAME, Health::off("opening"));
        hub.adopt(config.clone());
        if paths.tasks_database().exists() {
            hub.start_work();
        }
        hub.publish();
        Ok((hub, handle))
    }

    pub fn intake(&self) -> mpsc::Sender<Event> {
        self.intake.0.clone()
    }

    /// Reads the registry, finds its sessions' transcripts and reads them, so that a request which was answered
    /// while no daemon ran does not come back.
    pub async fn catch_up(&mut self) {
        for _ in 0..3 {
            self.files.wish(Wish::Sync);
            while let Some(event) =
                self.intake.1.recv().await.filter(|event| !matches!(event, Event::Synced))
            {
                self.on_event(event);
            }
        }
    }

    pub async fn run(&mut self) {
        let mut hung = crate::sys::disk::hung_paths();
        hung.mark_changed();
        loop {
            self.tick();
            self.publish();
            let due = [self.sessions.next_tick(), self.broker.next_tick(), self.reload_at]
                .into_iter()
                .flatten()
                .min();
            let wait = due.map(|due| Duration::from_millis(due.saturating_sub(Now::read().steady)));
            tokio::select! {
                // Answers first: a busy transcript must not hold one up.
                biased;
                Some(call) = self.calls.recv() => self.on_call(call),
                Some(event) = self.intake.1.recv() => self.on_event(event),
                Some(then) = self.later.1.recv() => then(self),
                Ok(()) = hung.changed() => {
                    let paths = hung.borrow().keys().cloned().collect();
                    self.on_hung_paths(paths);
                }
                Some(()) = OptionFuture::from(wait.map(tokio::time::sleep)) => {}
            }
            for _ in 0..BATCH {
                let Ok(call) = self.calls.try_recv() else { break };
                self.on_call(call);
            }
            for _ in 0..BATCH {
                let Ok(event) = self.intake.1.try_recv() else { break };
                self.on_event(event);
            }
        }
    }

    /// Waits for `work` off the loop, and then goes on here with its result.
    pub(super) fn after<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        let later = self.later.0.clone();
        tokio::spawn(async move {
            let result = work.await;
            later.run(|hub| then(hub, result));
        });
    }

    pub(super) fn after_reading(&self, then: impl FnOnce(&mut Self, Reading) + Send + 'static) {
        let paths = self.paths.clone();
        let reading = tokio::task::spawn_blocking(move || Reading::take(&paths));
        self.after(reading, |hub, reading| {
            if let Ok(reading) = reading {
                then(hub, reading);
            }
        });
    }

    pub(super) fn announce(&self, title: &str, body: &str) {
        self.tell(model::Event::Notice { title: title.into(), body: body.into() });
    }

    /// It stays in the status until the next start, for whoever missed the notice.
    pub(super) fn on_set_aside(&mut self, what: String) {
        self.announce("ccbridge: a file was set aside", &what);
        let earlier = self.health.remove("set-aside").map(|health| health.detail + " ");
        self.set_health("set-aside", Health::failing(earlier.unwrap_or_default() + &what));
    }

    pub(super) fn tell(&self, event: model::Event) {
        let _ = self.events.send(event);
    }

    pub(super) fn later(&self) -> Later {
        self.later.0.clone()
    }

    pub(super) fn vital(&self, name: &'static str) -> Vital {
        Vital(name, self.deaths.clone())
    }

    pub fn announce_stop(&self) {
        self.stopping.send_replace(true);
    }

    pub(super) fn publish(&mut self) -> Arc<Snapshot> {
        let fresh = Arc::new(snapshot::build(
            &self.sessions,
            &self.broker,
            &self.tokens,
            &self.work.summary,
            self.phone.away().away,
        ));
        self.work.on_snapshot(&fresh);
        // An unchanged one stays the same `Arc`, which is how its JSON is known to be current.
        if **self.snapshot.borrow() != *fresh {
            for session in &fresh.sessions {
                self.remember(&session.id, &session.name, &session.cwd);
            }
            self.snapshot.send_replace(fresh.clone());
        }
        fresh
    }

    pub(super) fn set_health(&mut self, name: &'static str, health: Health) {
        if self.health.get(name) == Some(&health) {
            return;
        }
        match health.state {
            HealthState::Failing => tracing::warn!(part = name, "{}", health.detail),
            _ => tracing::info!(part = name, "{}", health.detail),
        }
        self.health.insert(name.into(), health);
    }

    fn on_hung_paths(&mut self, paths: BTreeSet<std::path::PathBuf>) {
        if !self.hung_paths.is_subset(&paths) {
            // The ledger has left out what was hung.
            self.tokens.tell(tokens::Job::FilesChanged(Changes::everything()));
        }
        for path in paths.difference(&self.hung_paths) {
            tracing::warn!("a path does not respond; `ccbridge status` names it");
            tracing::debug!(?path);
        }
        self.hung_paths = paths;
    }

    fn tick(&mut self) {
        if self.reload_at.take_if(|due| *due <= Now::read().steady).is_some() {
            self.after_reading(|hub, reading| _ = hub.reload(reading, |_| false));
        }
        let asking: HashSet<_> = self.broker.requests().map(|(session, _)| session).collect();
        self.sessions.tick(Now::read(), |session| asking.contains(&session));
        self.apply_session_effects();
        self.feed(Input::Tick);
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Hook(hooked) => _ = self.on_hook(&hooked),
            Event::Asked(asked, link) => {
                let (hooked, ask) = *asked;
                let Some(owner) = self.on_hook(&hooked) else { return link.finish(None) };
                self.raise(owner, ask, link);
            }
            Event::HookGone(hook) => self.feed(Input::HookGone(hook)),
            Event::Registered(entry, claude_dir) => {
                self.sessions.on_registered(*entry, claude_dir, Now::read())
            }
            Event::Located { session_id, transcript } => {
                self.sessions.on_located(&session_id, &transcript)
            }
            Event::Exited(pid) => self.sessions.on_exit(pid),
            Event::Transcript(read) => {
                for owner in self.sessions.on_transcript(&read, Now::read()) {
                    self.feed(Input::Transcript(owner, read.clone()));
                }
            }
            Event::AgentFound { session_id, id, kind } => {
                self.sessions.on_agent_found(&session_id, &id, kind.as_deref())
            }
            Event::Branch { cwd, branch } => self.sessions.on_branch(&cwd, branch.as_deref()),
            Event::Health(name, health) => self.set_health(name, health),
            Event::Edited => self.reload_at = Some(Now::read().steady + EDIT_SETTLES_MS),
            Event::Vanished(claude_dir) => self.forget_claude_dir(claude_dir),
            Event::Synced => {}
        }
        self.apply_session_effects();
    }

    pub(super) fn raise(&mut self, owner: Owner, ask: Ask, link: Link) {
        self.links.insert(ask.hook, link);
        self.check_reach();
        self.feed(Input::Asked(owner, Box::new(ask)));
    }

    fn on_hook(&mut self, hooked: &Hooked) -> Option<Owner> {
        let old = hooked.bare && !matches!(hooked.payload.event, HookEvent::PermissionRequest(_));
        if old {
            let problem = "Claude Code's settings still have the hooks of ccbridge 0.1.3, which \
                           bring no requests. Run `ccbridge setup` to replace them.";
            self.complain("hooks", "ccbridge: run setup", problem.into());
        }
        let owner = self.sessions.on_hook(hooked, Now::read());
        self.apply_session_effects();
        owner
    }

    fn apply_session_effects(&mut self) {
        use sessions::Effect;
        for effect in self.sessions.take_effects() {
            match effect {
                Effect::Read(Wish::Registry { claude_dir }) => {
                    self.add_claude_dir(claude_dir, false)
                }
                Effect::Read(wish) => {
                    if let Wish::Unfollow { session_id } = &wish {
                        self.tokens.tell(tokens::Job::Untrack(session_id.clone()));
                    }
                    self.files.wish(wish);
                }
                Effect::Began(id) => self.tokens.tell(tokens::Job::Track(id)),
                Effect::WatchProcess(pid) => {
                    let intake = self.intake();
                    tokio::spawn(async move {
                        process::exit_of(pid).await;
                        let _ = intake.send(Event::Exited(pid)).await;
                    });
                }
                Effect::Tell(mut event) => {
                    if let model::Event::Done(done) = &mut event {
                        Arc::make_mut(done).session.tokens =
                            self.tokens.of(&done.session.id).output;
                    }
                    let _ = self.events.send(event);
                }
                Effect::Screen(owner, screen) => self.feed(Input::Screen(owner, screen)),
                Effect::TurnEnded(key, at) => self.feed(Input::TurnEnded(key, at)),
                Effect::Prompted(key, at) => self.feed(Input::Prompted(key, at)),
                Effect::AgentStopped(key, agent) => self.feed(Input::AgentStopped(key, agent)),
                Effect::Sent(sent) => self.on_sent(sent),
                Effect::Handled(handled) => self.on_handled(handled),
                Effect::Ended(key) => self.feed(Input::SessionEnded(key)),
            }
        }
    }

    pub(super) fn feed(&mut self, input: Input) {
        self.broker.step(input, Now::read());
        self.apply_broker_effects();
    }

    /// Returns the task that logs an Always, if there was one.
    pub(super) fn apply_broker_effects(&mut self) -> Option<tokio::task::JoinHandle<bool>> {
        use approvals::Effect;
        let mut logging = None;
        for effect in self.broker.take_effects() {
            match effect {
                Effect::Hold(hook, id) => {
                    self.links.get(&hook).into_iter().for_each(|link| link.hold(id))
                }
                Effect::Finish(hook, ruling) => {
                    if let Some(link) = self.links.remove(&hook) {
                        link.finish(ruling);
                    }
                }
                Effect::Record(row) => {
                    tracing::info!(request = %row.id, kind = ?row.kind, outcome = ?row.outcome, via = ?row.via, "request");
                    tracing::debug!(request = %row.id, tool = ?row.tool, subject = row.subject);
                    self.record(row);
                }
                Effect::Log(grant) => {
                    logging = Some(tokio::spawn(grant.log(self.paths.allow_log())))
                }
            }
        }
        self.send_confirmations();
        logging
    }
}
