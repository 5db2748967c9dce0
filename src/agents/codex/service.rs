//! The loop that follows Codex's sessions: it joins what the server, the locks and the rollouts say.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{self, Event};
use super::item::Item;
use super::processes::{self, WriterSource};
use super::requests::OpenRequest;
use super::rollout::Record;
use super::rollout_reader::{Read, RolloutSource};
use super::server::{Done, Server, Update};
use super::session::Session;
use crate::config::Paths;
use crate::model::{
    AgentEvent, Health, Inbox, Mailbox, Reporter, Ruling, SendStatus, TranscriptItem, UsageReading,
    WaiterId,
};
use crate::sys::clock::Now;
use crate::sys::file_reader::{FileReader, Report};
use crate::sys::supervisor::Supervisor;
use crate::sys::watcher::{Changes, Watcher};
use crate::sys::{disk, process};

const NAME: &str = "codex";
/// The server unloads a thread a minute after its last client has gone.
const UNLOADED_WITHIN: Duration = Duration::from_secs(75);

pub struct Wiring {
    pub paths: Paths,
    pub watcher: Arc<Watcher>,
    pub events: mpsc::Sender<AgentEvent>,
    /// Is told of changes to the live sessions' rollouts.
    pub ledger: Mailbox<Changes>,
    /// Is told the plan's limits, with the real path of Codex's folder.
    pub readings: Mailbox<(PathBuf, UsageReading)>,
    pub reporter: Reporter,
}

/// Each string that comes first is a session's id.
pub(super) enum Message {
    Ruled(WaiterId, Ruling),
    /// Holds the id of the call that is now taken to run.
    Runs(String, String),
    Send(String, String, Done),
    /// The server has taken this message.
    Sent(String, String),
    Interrupt(String, Done),
    /// The terminals in the session's folder.
    Terminals(String, Vec<u32>),
    Exited(u32),
    /// The server has had time to unload a session whose terminal seemed to have exited.
    Outlasted(String),
}

pub(super) struct Service {
    pub wiring: Wiring,
    pub mailbox: Mailbox<Message>,
    pub server: Option<Server>,
    pub sessions: HashMap<String, (Session, FileReader)>,
    pub requests: Vec<OpenRequest>,
    pub events: Vec<AgentEvent>,
    reads: mpsc::Sender<Read>,
    writers: BTreeMap<String, u32>,
    /// The terminals and writers whose exits are waited for.
    watched: HashMap<u32, AbortOnDropHandle<()>>,
    /// The time of the newest limits that were passed on, in epoch milliseconds.
    limits_at: i64,
}

pub fn start(wiring: Wiring, supervisor: &Supervisor) {
    supervisor.spawn_task(NAME, run(wiring));
}

async fn run(wiring: Wiring) {
    let ((mailbox, mut messages), (reads, mut rollouts)) = (Mailbox::for_task(), mpsc::channel(16));
    let ((to_loop, mut from_server), (found, mut writers)) = (mpsc::channel(64), mpsc::channel(1));
    let (login, watcher) = (wiring.paths.codex.clone(), wiring.watcher.clone());
    let _locks = FileReader::start(WriterSource(login.clone()), &watcher, found, |_| {}, drop);
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection::follow(
        super::socket(&login),
        watcher,
        to_loop,
    )));
    let (server, sessions, requests, events, known_writers, watched, limits_at) =
        Default::default();
    let mut service = Service {
        wiring,
        mailbox,
        server,
        sessions,
        requests,
        events,
        reads,
        writers: known_writers,
        watched,
        limits_at,
    };
    loop {
        tokio::select! {
            biased;
            Some(message) = messages.recv() => service.on_message(message),
            Some(event) = from_server.recv() => service.on_connection(event).await,
            Some(read) = rollouts.recv() => service.on_rollout(read),
            Some(writers) = writers.recv() => service.set_writers(writers),
        }
        for (session, _) in service.sessions.values_mut() {
            service.events.append(&mut session.events);
        }
        for event in std::mem::take(&mut service.events) {
            let _ = service.wiring.events.send(event).await;
        }
    }
}

impl Service {
    fn session(&mut self, id: &str) -> Option<&mut Session> {
        self.sessions.get_mut(id).map(|it| &mut it.0)
    }

    fn on_message(&mut self, message: Message) {
        match (message, &mut self.server) {
            (Message::Ruled(waiter, ruling), _) => self.on_ruling(waiter, &ruling),
            (Message::Runs(id, call), _) => {
                self.session(&id).into_iter().for_each(|it| it.on_call_runs(&call))
            }
            (Message::Send(id, text, done), Some(server)) => server.send(&id, &text, Some(done)),
            (Message::Interrupt(id, done), Some(server)) => server.interrupt(&id, done),
            (Message::Send(..) | Message::Interrupt(..), None) => {}
            (Message::Sent(id, text), _) => {
                if let Some(session) = self.session(&id) {
                    session.transcribe(
                        TranscriptItem::Enqueued(text),
                        None,
                        Now::read().event_time(),
                    );
                }
            }
            (Message::Terminals(id, mut pids), _) => {
                // One terminal goes through several sessions. Of several terminals, a new one is meant.
                if pids.len() > 1 {
                    pids.retain(|&pid| self.sessions.values().all(|it| it.0.terminal != Some(pid)));
                }
                if let (&[pid], Some(session)) = (&pids[..], self.session(&id)) {
                    session.terminal = Some(pid);
                    self.review(&id);
                }
            }
            (Message::Exited(pid), _) => {
                self.watched.remove(&pid);
                self.writers.retain(|_, writer| *writer != pid);
                for (id, (session, _)) in
                    self.sessions.iter_mut().filter(|(_, it)| it.0.terminal == Some(pid))
                {
                    (session.terminal, session.is_closed) = (None, true);
                    self.mailbox.tell_after(UNLOADED_WITHIN, Message::Outlasted(id.clone()));
                }
                self.review_all();
            }
            (Message::Outlasted(id), _) => {
                self.session(&id).into_iter().for_each(|session| session.is_closed = false);
                self.review(&id);
            }
        }
    }

    async fn on_connection(&mut self, event: Event) {
        let reporter = self.wiring.reporter.clone();
        match (event, &mut self.server) {
            (Event::Connected(pid, output), _) => {
                self.server = Some(Server::new(pid, output));
                reporter.set_health(NAME, Health::ok("connected to its shared app server"));
            }
            (Event::Message(message), Some(server)) => {
                server.on_message(message);
                if let Some(why) = server.problem.take() {
                    reporter.set_health(
                        NAME,
                        Health::failing(format!("its app server refused: {why}")),
                    );
                }
                for mut update in std::mem::take(&mut server.updates) {
                    if let Update::Asked { asked, .. } = &mut update {
                        asked.look_at_disk().await;
                    }
                    self.on_update(update);
                }
            }
            (Event::Message(_), None) => {}
            (Event::Disconnected(problem), _) => {
                problem.map_or_else(
                    || reporter.clear_health(NAME),
                    |why| reporter.set_health(NAME, Health::failing(why)),
                );
                self.server = None;
                self.withdraw_all();
                self.review_all();
            }
        }
    }

    fn on_update(&mut self, update: Update) {
        let Some(server) = &self.server else { return };
        match update {
            Update::Session(id) => self.review(&id),
            Update::SubAgent(id) => {
                let thread = server.threads.get(&id);
                if let Some((session, _)) = thread.and_then(|it| self.sessions.get_mut(&it.session))
                {
                    session.on_sub_agent(&id, thread);
                }
            }
            Update::Item { thread: id, item, has_ended, at } => {
                let Some(thread) = server.threads.get(&id) else { return };
                let item = Item::parse(&item, thread.cwd.as_ref(), &self.wiring.paths.home);
                if let (Some(Item::Call(call)), Some((session, _))) =
                    (item, self.sessions.get_mut(&thread.session))
                {
                    let at = session.not_before_found(at);
                    session.on_call_began(&call, Some(id).filter(|id| *id != thread.session), at);
                    if has_ended {
                        // The time of hearing, so that the end is never before the call's request.
                        session.on_call_ended(&call.id, call.failure, Now::read().event_time());
                    }
                }
            }
            Update::Asked { thread, request, asked } => self.raise(&thread, Some(request), asked),
            Update::Resolved(request) => self.on_resolved(&request),
        }
    }

    fn on_rollout(&mut self, Read { thread: id, start, records }: Read) {
        let Some(session) = self.session(&id) else { return };
        session.start = start.or(session.start.take());
        session.follow_turns(&records);
        if !session.is_listed {
            self.review(&id);
        }
        let Some((session, _)) = self.sessions.get_mut(&id) else { return };
        let mut limits = None;
        for (at, record) in records {
            match record {
                Record::Limits(reading) if at > self.limits_at => {
                    (self.limits_at, limits) = (at, Some(*reading))
                }
                record => session.on_record(record, at),
            }
        }
        if let Some((reading, start)) = limits.zip(session.start.as_ref()) {
            self.wiring.readings.tell((start.login.clone(), reading));
        }
        // The first try fails if it comes before the rollout.
        self.server.iter_mut().for_each(|server| server.review_subscription(&id));
        self.review(&id);
    }

    fn set_writers(&mut self, writers: BTreeMap<String, u32>) {
        if std::mem::replace(&mut self.writers, writers) != self.writers {
            self.review_all();
        }
    }

    fn review_all(&mut self) {
        let ids: Vec<_> = self.sessions.keys().chain(self.writers.keys()).cloned().collect();
        ids.iter().for_each(|id| self.review(id));
    }

    /// Lists, updates or ends the session.
    fn review(&mut self, id: &str) {
        let activity = self.server.as_ref().and_then(|server| server.activity(id));
        let shared = self.server.as_ref().and_then(|server| server.pid);
        let writer =
            self.writers.get(id).copied().filter(|&pid| activity.is_none() && Some(pid) != shared);
        let is_live = activity.is_some() || writer.is_some();
        if is_live && !self.sessions.contains_key(id) {
            self.sessions.insert(id.into(), (Session::new(id), self.follow_rollout(id)));
        }
        let Some((session, _)) = self.sessions.get_mut(id) else { return };
        let thread = self.server.as_ref().and_then(|server| server.threads.get(id)).zip(activity);
        let is_new = !session.is_listed || session.writer.is_some();
        session.writer = writer;
        let inbox = || -> Arc<dyn Inbox> {
            Arc::new(SessionInbox { id: id.into(), service: self.mailbox.clone() })
        };
        session.report(thread.map(|(thread, activity)| (thread, activity, inbox())));
        if is_new && session.is_listed && writer.is_none() {
            let (id, cwd, mailbox) =
                (id.to_owned(), PathBuf::from(&session.cwd), self.mailbox.clone());
            tokio::spawn(disk::on_own_thread(move || {
                mailbox.tell(Message::Terminals(id, processes::terminals_in(&cwd)))
            }));
        }
        if let Some(pid) = writer.or(session.terminal) {
            let mailbox = self.mailbox.clone();
            self.watched.entry(pid).or_insert_with(|| {
                AbortOnDropHandle::new(tokio::spawn(async move {
                    process::exit_of(pid).await;
                    mailbox.tell(Message::Exited(pid));
                }))
            });
        }
        self.events.append(&mut session.events);
        if !is_live {
            self.sessions.remove(id);
        }
        self.review_open_question(id);
    }

    fn follow_rollout(&self, id: &str) -> FileReader {
        let Wiring { paths, watcher, ledger, .. } = &self.wiring;
        let (source, ledger) = (RolloutSource::new(&paths.codex, &paths.home, id), ledger.clone());
        let on_change = move |changes: &Changes| ledger.tell(changes.clone());
        let report =
            |report: Report| report.problem.into_iter().for_each(|why| tracing::warn!("{why}"));
        FileReader::start(source, watcher, self.reads.clone(), on_change, report)
    }
}

struct SessionInbox {
    id: String,
    service: Mailbox<Message>,
}

impl SessionInbox {
    fn ask(
        &self,
        message: impl FnOnce(String, Done) -> Message,
    ) -> BoxFuture<'static, io::Result<()>> {
        let (done, result) = oneshot::channel();
        self.service.tell(message(self.id.clone(), done));
        Box::pin(async {
            result
                .await
                .unwrap_or(Err("Codex's app server has gone".into()))
                .map_err(io::Error::other)
        })
    }
}

impl Inbox for SessionInbox {
    fn deliver(&self, _: u64, text: String) -> BoxFuture<'static, io::Result<()>> {
        let (service, sent) = (self.service.clone(), Message::Sent(self.id.clone(), text.clone()));
        let taken = self.ask(|id, done| Message::Send(id, text, done));
        Box::pin(async move { taken.await.map(|()| service.tell(sent)) })
    }

    fn is_same(&self, sent: &str, seen: &str) -> bool {
        sent == seen
    }

    fn explain(&self, _: SendStatus) -> Option<&'static str> {
        None
    }

    fn can_interrupt(&self) -> bool {
        true
    }

    fn interrupt(&self) -> BoxFuture<'static, io::Result<()>> {
        self.ask(Message::Interrupt)
    }
}
