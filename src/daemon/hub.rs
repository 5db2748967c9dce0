//! The loop around the two state machines: it feeds them events and carries out their effects.
//!
//! They share one loop so that the broker sees a session's changes in the order they happened.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{broadcast, mpsc, watch};

use super::{Vital, snapshot};
use crate::approvals::history::{Job, Table};
use crate::approvals::{self, Broker, Input};
use crate::claude::hook::HookEvent;
use crate::config::{Config, Paths};
use crate::intake::files::{Files, Wish};
use crate::intake::hooks::Link;
use crate::intake::{Event, HookId, Hooked, Now, Owner, process};
use crate::protocol::{self, Condition, Health, RequestId, Snapshot};
use crate::sessions::{self, Sessions};
use crate::store;
use crate::surfaces::{Call, Handle, Who};

/// How many queued events may share one snapshot.
const BATCH: usize = 64;

pub struct Hub {
    pub(super) paths: Paths,
    pub(super) sessions: Sessions,
    pub(super) broker: Broker,
    pub(super) history: Option<(std::sync::mpsc::Sender<Job>, JoinHandle<()>)>,
    pub(super) presences: HashMap<u64, Who>,
    pub(super) health: BTreeMap<String, Health>,
    pub(super) started_at: i64,
    links: HashMap<HookId, Link>,
    files: Files,
    intake: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
    calls: mpsc::UnboundedReceiver<Call>,
    snapshot: watch::Sender<Arc<Snapshot>>,
    events: broadcast::Sender<protocol::Event>,
    stopping: watch::Sender<bool>,
}

impl Hub {
    pub(super) fn new(
        paths: &Paths,
        config: &Config,
        vital: impl Fn(&'static str) -> Vital,
    ) -> io::Result<(Self, Handle)> {
        let intake = mpsc::channel(256);
        let (calls_in, calls) = mpsc::unbounded_channel();
        let (snapshot, events, stopping) =
            (watch::Sender::default(), broadcast::Sender::new(64), watch::Sender::new(false));
        let handle = Handle {
            snapshot: snapshot.subscribe(),
            events: events.clone(),
            calls: calls_in,
            stopping: stopping.subscribe(),
        };

        let opened = store::open(&paths.database()).and_then(|db| {
            let table = Table::new(db, config.history.retention_days)?;
            Ok((table.last_id()?, table))
        });
        // Approvals work without it.
        let (last_id, history, health) = match opened {
            Ok((last_id, table)) => {
                let (handle, vital) = (handle.clone(), vital("history"));
                let thread = table.spawn(move |health| {
                    let _alive = &vital;
                    handle.tell(Call::Health("history", health));
                })?;
                (last_id, Some(thread), Health::ok(paths.database().display().to_string()))
            }
            Err(error) => (RequestId::default(), None, Health::failing(format!("{error:#}"))),
        };
        let mut hub = Self {
            paths: paths.clone(),
            sessions: Sessions::new(config.emit.notify.turn_done.idle_grace_ms),
            broker: Broker::new(config.approvals.clone(), last_id),
            history,
            presences: HashMap::new(),
            health: BTreeMap::new(),
            started_at: Now::read().wall / 1000,
            links: HashMap::new(),
            files: Files::spawn(paths.home.as_path().into(), intake.0.clone(), vital("files"))?,
            intake,
            calls,
            snapshot,
            events,
            stopping,
        };
        hub.set_health("history", health);
        hub.publish();
        Ok((hub, handle))
    }

    pub fn intake(&self) -> mpsc::Sender<Event> {
        self.intake.0.clone()
    }

    /// Reads the registry and then its sessions' transcripts, so that a request which was answered
    /// while no daemon ran does not come back.
    pub async fn catch_up(&mut self) {
        self.files.wish(Wish::Registry { claude_dir: self.paths.claude.clone() });
        for _ in 0..2 {
            self.files.wish(Wish::Sync);
            while let Some(event) =
                self.intake.1.recv().await.filter(|event| !matches!(event, Event::Synced))
            {
                self.on_event(event);
            }
        }
    }

    pub async fn run(&mut self) {
        loop {
            self.tick();
            self.publish();
            let due =
                [self.sessions.next_tick(), self.broker.next_tick()].into_iter().flatten().min();
            let wait = due.map(|due| Duration::from_millis(due.saturating_sub(Now::read().steady)));
            tokio::select! {
                // Answers first: a busy transcript must not hold one up.
                biased;
                Some(call) = self.calls.recv() => self.on_call(call),
                Some(event) = self.intake.1.recv() => self.on_event(event),
                Some(()) = OptionFuture::from(wait.map(tokio::time::sleep)) => {}
            }
            for _ in 0..BATCH {
                let Ok(event) = self.intake.1.try_recv() else { break };
                self.on_event(event);
            }
        }
    }

    pub fn announce_stop(&self) {
        self.stopping.send_replace(true);
    }

    /// Waits for the history to be on disk.
    pub fn flush(&mut self) {
        if let Some((jobs, thread)) = self.history.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }

    pub(super) fn publish(&mut self) -> Arc<Snapshot> {
        let fresh = Arc::new(snapshot::build(&self.sessions, &self.broker));
        self.snapshot
            .send_if_modified(|current| *std::mem::replace(current, fresh.clone()) != *fresh);
        fresh
    }

    pub(super) fn set_health(&mut self, name: &'static str, health: Health) {
        match health.state {
            Condition::Failing => tracing::warn!(part = name, "{}", health.detail),
            _ => tracing::info!(part = name, "{}", health.detail),
        }
        self.health.insert(name.into(), health);
    }

    fn tick(&mut self) {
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
                self.links.insert(ask.hook, link);
                self.check_reach();
                self.feed(Input::Asked(owner, Box::new(ask)));
            }
            Event::HookGone(hook) => self.feed(Input::HookGone(hook)),
            Event::Registered(entry, transcript) => {
                self.sessions.on_registered(*entry, transcript, Now::read())
            }
            Event::Exited(pid) => self.sessions.on_exit(pid),
            Event::Transcript(read) => {
                for owner in self.sessions.on_transcript(&read) {
                    self.feed(Input::Transcript(owner, read.clone()));
                }
            }
            Event::AgentFound { session_id, id, kind } => {
                self.sessions.on_agent_found(&session_id, &id, kind.as_deref())
            }
            Event::Branch { cwd, branch } => self.sessions.on_branch(&cwd, branch.as_deref()),
            Event::Health(name, health) => self.set_health(name, health),
            Event::Synced => {}
        }
        self.apply_session_effects();
    }

    fn on_hook(&mut self, hooked: &Hooked) -> Option<Owner> {
        let old = hooked.bare && !matches!(hooked.payload.event, HookEvent::PermissionRequest(_));
        if old && !self.health.contains_key("hooks") {
            let body = "Claude Code's settings still have the hooks of ccbridge 0.1.3, which bring \
                        no requests. Run `ccbridge setup` to replace them.";
            self.set_health("hooks", Health::failing(body));
            let title = "ccbridge: run setup".into();
            let _ = self.events.send(protocol::Event::Notice { title, body: body.into() });
        }
        let owner = self.sessions.on_hook(hooked, Now::read());
        self.apply_session_effects();
        owner
    }

    fn apply_session_effects(&mut self) {
        use sessions::Effect;
        for effect in self.sessions.take_effects() {
            match effect {
                Effect::Read(wish) => self.files.wish(wish),
                Effect::WatchProcess(pid) => {
                    let intake = self.intake();
                    tokio::spawn(async move {
                        process::exit_of(pid).await;
                        let _ = intake.send(Event::Exited(pid)).await;
                    });
                }
                Effect::Tell(event) => _ = self.events.send(event),
                Effect::Screen(owner, screen) => self.feed(Input::Screen(owner, screen)),
                Effect::TurnEnded(key, at) => self.feed(Input::TurnEnded(key, at)),
                Effect::Prompted(key, at) => self.feed(Input::Prompted(key, at)),
                Effect::AgentStopped(key, agent) => self.feed(Input::AgentStopped(key, agent)),
                Effect::Ended(key) => self.feed(Input::SessionEnded(key)),
            }
        }
    }

    pub(super) fn feed(&mut self, input: Input) {
        self.broker.step(input, Now::read());
        self.apply_broker_effects();
    }

    /// Returns the task that logs an Always, if there was one.
    pub(super) fn apply_broker_effects(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        use approvals::Effect;
        let mut logging = None;
        for effect in self.broker.take_effects() {
            match effect {
                Effect::Hold(hook, id) => {
                    self.links.get(&hook).into_iter().for_each(|link| link.hold(id))
                }
                Effect::Finish(hook, ruling) => {
                    if let Some(link) = self.links.remove(&hook) {
                        link.finish(ruling.as_ref());
                    }
                }
                Effect::Record(row) => {
                    tracing::info!(request = %row.id, kind = ?row.kind, outcome = ?row.outcome, via = ?row.via, "request");
                    tracing::debug!(request = %row.id, tool = ?row.tool, subject = row.subject);
                    if let Some((jobs, _)) = &self.history {
                        let _ = jobs.send(Job::Record(row));
                    }
                }
                Effect::Log(grant) => {
                    logging = Some(tokio::spawn(grant.log(self.paths.allow_log())))
                }
            }
        }
        logging
    }
}
