//! The Claude app, through one relay for each session that needs it.

mod hook;
mod one;
mod react;
mod talk;
mod tmux;

use std::path::Path;
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
pub use hook::main as hook_main;
use hook::{Report, Verdict};
use one::{Kept, NOT_ASKED, PATIENCE, Relay, Subject};
use talk::{Asking, Talk};
use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::escalation::Escalation;
use super::message::short;
use super::{COMEBACK, recall, remember, secret};
use crate::claude::headless::Places;
use crate::config::{Paths, Phone};
use crate::process::{self, detach, tree};
use crate::protocol::{Code, Health, Opened, Refusal, Session, Snapshot, Via};
use crate::surfaces::{Call, Handle, Reply, Who};

pub const NAME: &str = "claude-app";
pub const ROLE: &str = "relay";
/// A process has no session for a moment during `/clear`.
const ORPHAN_GRACE: Duration = Duration::from_secs(2);

/// All but a note name their relay by its token, which a new process does not keep.
enum Happened {
    Hook(Report, Verdict),
    HookGone(String),
    Started(String, u32),
    Ended(String, String),
    /// With the reply that it brings.
    Note(Subject, String, Option<String>),
}

struct Relays {
    handle: Handle,
    config: Phone,
    paths: Paths,
    places: Box<dyn Fn() -> Places + Send + Sync>,
    escalation: Escalation,
    all: Vec<Relay>,
    tell: mpsc::UnboundedSender<Happened>,
}

pub async fn run(
    mut handle: Handle,
    config: Phone,
    paths: Paths,
    places: Box<dyn Fn() -> Places + Send + Sync>,
) {
    let (socket, file) = (tmux::hook_socket(&paths), paths.runtime.join("relays.json"));
    let _ = std::fs::remove_file(&socket);
    let listener = match UnixListener::bind(&socket) {
        Ok(listener) => listener,
        Err(error) => {
            return handle.tell(Call::Health(
                NAME,
                Health::failing(format!("cannot listen for relays: {error}")),
            ));
        }
    };
    let ((tell, mut happenings), (opener, mut openings)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    handle.tell(Call::Relays(opener));
    let (_presence, escalation) =
        (handle.presence(Who::at(Via::Phone, NAME)), Escalation::new(&handle, &config, &paths));
    let mut this =
        Relays { handle: handle.clone(), config, paths, places, escalation, all: Vec::new(), tell };
    let (mut saved, mut health): (Vec<Kept>, _) = (recall(&file), None);
    saved.iter().for_each(|kept| this.adopt(kept.clone()));
    if !saved.is_empty() {
        sleep(COMEBACK).await;
    }
    loop {
        let wake_at = this.review().await;
        let kept: Vec<_> = this.all.iter().map(|relay| relay.kept.clone()).collect();
        if kept != saved {
            remember(&file, &kept);
            saved = kept;
        }
        let problem = this.all.iter().find_map(|relay| relay.problem.clone());
        let now = problem.map_or_else(
            || Health::ok(format!("{} open", crate::text::count(this.all.len(), "relay"))),
            Health::failing,
        );
        if health.replace(now.clone()).as_ref() != Some(&now) {
            handle.tell(Call::Health(NAME, now));
        }
        tokio::select! {
            Some(happened) = happenings.recv() => this.on(happened).await,
            Ok((stream, _)) = listener.accept() => drop(tokio::spawn(hook::serve(stream, this.tell.clone()))),
            Some((session, reply)) = openings.recv() => this.open(&session, reply),
            news = this.escalation.changed() => news.into_iter().for_each(|news| this.on_news(&news)),
            Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => {}
            _ = handle.stopping.changed() => break,
        }
    }
    // They outlive the daemon, but not being turned off.
    if !handle.config.borrow().emit.phone.claude.enabled {
        let _ = std::fs::remove_file(file);
        let sockets: Vec<_> =
            this.all.iter().map(|relay| tmux::socket(&this.paths, &relay.kept.mark)).collect();
        join_all(sockets.iter().map(|socket| tmux::stop(socket))).await;
    }
}

impl Relays {
    fn adopt(&mut self, kept: Kept) {
        let mut relay = Relay::new(kept);
        match relay.kept.pid.filter(|&pid| tree::mark_of(pid).as_ref() == Some(&relay.kept.mark)) {
            Some(pid) => {
                let (tell, token) = (self.tell.clone(), relay.kept.token.clone());
                let open = relay.kept.talk.asking.as_mut().filter(|asking| asking.call.is_some());
                let comeback = open.map(|asking| asking.in_doubt = true).map(|()| COMEBACK * 3);
                relay.due = relay
                    .kept
                    .inbox
                    .is_none()
                    .then_some(PATIENCE)
                    .or(comeback)
                    .map(|wait| Instant::now() + wait);
                relay.life = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                    process::exit_of(pid).await;
                    let _ = tell.send(Happened::Ended(token, "a relay has died".into()));
                })));
            }
            None => self.end_process(&mut relay),
        }
        self.all.push(relay);
    }

    /// `None` at the limit, if none can make room.
    fn relay_for(&mut self, subject: Subject, folder: &str, topic: &str) -> Option<&mut Relay> {
        if self.all.iter().all(|relay| relay.kept.subject != subject) {
            if self.all.len() >= self.config.claude.max_relays.get() as usize {
                let idle = self.all.iter().enumerate().filter(|(_, relay)| !relay.is_needed());
                let mut oldest = self.all.remove(idle.min_by_key(|(_, relay)| relay.used_at)?.0);
                self.end_process(&mut oldest);
            }
            let (talk, (mark, token)) =
                (Talk { title: self.title(folder, topic), ..Talk::default() }, Default::default());
            self.all.push(Relay::new(Kept {
                subject: subject.clone(),
                mark,
                token,
                pid: None,
                inbox: None,
                talk,
            }));
        }
        let relay = self.all.iter_mut().find(|relay| relay.kept.subject == subject)?;
        relay.used_at = Instant::now();
        Some(relay)
    }

    fn open(&mut self, session: &Session, reply: Reply<Opened>) {
        match self.relay_for(Subject::of(session), &session.cwd, &session.name) {
            Some(relay) => relay.opening.push(reply),
            None => {
                _ = reply.send(Err(Refusal::new(
                    Code::Failed,
                    "every relay is busy; raise emit.phone.claude.max_relays",
                )))
            }
        }
    }

    fn title(&self, folder: &str, topic: &str) -> String {
        let project = Path::new(folder).file_name().unwrap_or_default().to_string_lossy();
        let topic = topic.split_whitespace().take(20).collect::<Vec<_>>().join(" ");
        if self.config.details {
            format!("{}: {}", short(&project, 30), short(&topic, 50))
        } else {
            "ccbridge".into()
        }
    }

    fn end_process(&self, relay: &mut Relay) {
        let socket = tmux::socket(&self.paths, &std::mem::take(&mut relay.kept.mark));
        tokio::spawn(async move { tmux::stop(&socket).await });
        (relay.life, relay.held, relay.due, relay.kept.pid, relay.kept.inbox) = Default::default();
        relay.kept.token.clear();
        relay.kept.talk.asking.iter_mut().for_each(Asking::start_over);
    }

    fn start_process(&self, relay: &mut Relay) {
        (relay.kept.mark, relay.kept.token, relay.due) =
            (detach::fresh_mark(ROLE), secret(), Some(Instant::now() + PATIENCE));
        let (paths, config, places, tell) =
            (self.paths.clone(), self.config.clone(), (self.places)(), self.tell.clone());
        let Kept { mark, token, talk, .. } = relay.kept.clone();
        relay.life = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let why =
                match tmux::start(&paths, &config, &places, (&mark, &token, &talk.title)).await {
                    Ok(pid) => {
                        let _ = tell.send(Happened::Started(token.clone(), pid));
                        process::exit_of(pid).await;
                        "a relay has died".into()
                    }
                    Err(error) => format!("cannot start a relay: {error:#}"),
                };
            let _ = tell.send(Happened::Ended(token, why));
        })));
    }

    /// Gives each relay its session's oldest request that it has not asked yet.
    async fn deal(&mut self, snapshot: &Snapshot) {
        for request in self.escalation.due() {
            let (id, Some(subject)) = (request.id(), Subject::asking(&request, snapshot)) else {
                continue;
            };
            let own = self
                .all
                .iter()
                .find(|relay| relay.kept.subject == subject)
                .map(|relay| &relay.kept.talk);
            if own.is_some_and(|talk| talk.asking.is_some() || talk.asked.contains(&id)) {
                continue;
            }
            let (folder, details) = (&request.prompt.cwd, self.config.details);
            if self.relay_for(subject.clone(), folder, "").is_some()
                && let Some((detail, message)) = self.escalation.read(id).await
            {
                let title = self.title(
                    folder,
                    &detail.action.subject[..detail.action.subject.floor_char_boundary(1000)],
                );
                if let Some(Relay { kept: Kept { talk, .. }, .. }) =
                    self.relay_for(subject, folder, "")
                {
                    (talk.title, talk.asking) =
                        (title, Some(Asking::new(&detail, &message, details)));
                }
            }
        }
    }

    /// Returns when to look again.
    async fn review(&mut self) -> Option<Instant> {
        let (snapshot, now) = (self.escalation.snapshot(), Instant::now());
        let pending =
            |id| snapshot.requests.binary_search_by_key(&id, |request| request.id()).is_ok();
        for mut relay in std::mem::take(&mut self.all) {
            relay.kept.talk.asked.retain(|&id| pending(id));
            if relay.kept.talk.asking.as_ref().is_some_and(|asking| !pending(asking.id)) {
                relay.withdraw();
            }
            relay.orphaned_at =
                (!relay.kept.subject.lives(&snapshot)).then(|| relay.orphaned_at.unwrap_or(now));
            if relay.orphaned_at.is_some_and(|at| at + ORPHAN_GRACE <= now) {
                self.end_process(&mut relay);
                continue;
            }
            if relay.due.is_some_and(|due| due <= now) {
                let why = if relay.kept.inbox.is_some() {
                    NOT_ASKED
                } else {
                    "a relay did not get past its start"
                };
                self.end_process(&mut relay);
                relay.fail(why.into());
            }
            self.all.push(relay);
        }
        self.deal(&snapshot).await;
        for mut relay in std::mem::take(&mut self.all) {
            let opened = Opened {
                title: relay.kept.talk.title.clone(),
                tmux_socket: tmux::socket(&self.paths, &relay.kept.mark),
            };
            match (&relay.kept.inbox, &relay.life) {
                (Some(_), _) => {
                    relay.opening.drain(..).for_each(|reply| _ = reply.send(Ok(opened.clone())))
                }
                (None, None)
                    if relay.is_needed()
                        && relay.not_before <= now
                        && relay.orphaned_at.is_none() =>
                {
                    self.start_process(&mut relay)
                }
                _ => {}
            }
            relay.speak().await;
            self.all.push(relay);
        }
        let times = self.all.iter().flat_map(|relay| {
            [relay.due, Some(relay.not_before), relay.orphaned_at.map(|at| at + ORPHAN_GRACE)]
        });
        times.flatten().filter(|&at| at > now).min()
    }
}
