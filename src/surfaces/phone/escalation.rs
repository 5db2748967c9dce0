//! Decides which requests and announcements are due on the phone.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::RECONNECT_WINDOW;
use super::filter::Filter;
use super::message::Message;
use crate::api::{Handle, Offer, Principal, SelectivePresence};
use crate::config::{Paths, Phone};
use crate::model::{
    Event, EventType, Request, RequestDetail, RequestId, SessionState, TaskId, Via,
};
use crate::protocol::{Snapshot, command};
use crate::sys::clock;
use crate::text;

const MAX_FOLLOWED: usize = 64;

pub struct Escalation {
    handle: Handle,
    config: Phone,
    home: PathBuf,
    filter: Filter,
    events: broadcast::Receiver<Event>,
    presence: SelectivePresence,
    started: Instant,
    /// The requests that were on the phone before a restart. They may not have come back yet.
    returning: Vec<RequestId>,
    /// The snapshot that [`Self::due`] last used.
    snapshot: Arc<Snapshot>,
    stages: BTreeMap<RequestId, Stage>,
    /// The sessions and tasks that the user has written to from the phone, oldest first.
    followed: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    FilteredOut,
    Waiting(Instant),
    Due,
}

/// An event that may be worth announcing.
pub enum ChannelEvent {
    Nothing,
    Event(Event),
    /// The channel fell behind, and events were lost.
    Gap,
}

/// A finished turn or task.
pub struct Announcement {
    pub message: Message,
    /// The session's id or the task's.
    pub about: String,
    /// The final message of the turn or task, unaltered.
    pub said: String,
    /// The message names one session or task, so a reply to it can go there.
    pub takes_reply: bool,
}

impl Escalation {
    /// Declares `held` at once, or a request that returns past its timeout would end undeclared.
    pub fn new(
        handle: &Handle,
        config: &Phone,
        paths: &Paths,
        held: impl IntoIterator<Item = RequestId>,
    ) -> Self {
        let mut escalation = Self {
            handle: handle.clone(),
            config: config.clone(),
            home: paths.home.clone(),
            filter: Filter::new(config, paths),
            events: handle.reporter.subscribe(),
            presence: handle.selective_presence(),
            started: Instant::now(),
            returning: held.into_iter().collect(),
            snapshot: Arc::default(),
            stages: BTreeMap::new(),
            followed: Vec::new(),
        };
        escalation.declare(|_| Offer::Expected);
        escalation
    }

    /// The snapshot that [`Self::due`] last used.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.clone()
    }

    /// The due requests, oldest first. A request stays due even if the user comes back.
    pub async fn due(&mut self) -> Vec<Arc<Request>> {
        let snapshot = self.handle.snapshot.borrow_and_update().clone();
        if snapshot.requests.iter().any(|request| !self.stages.contains_key(&request.id())) {
            self.filter.refresh().await;
        }
        let stage = |request: &Arc<Request>| (request.id(), self.stage(request, &snapshot));
        self.stages = snapshot.requests.iter().map(stage).collect();
        self.snapshot = snapshot;
        let is_due = |request: &&Arc<Request>| self.stages[&request.id()] == Stage::Due;
        self.snapshot.requests.iter().filter(is_due).cloned().collect()
    }

    fn stage(&self, request: &Request, snapshot: &Snapshot) -> Stage {
        let now = Instant::now();
        let due_at = match self.stages.get(&request.id()) {
            _ if !self.filter.takes(request, snapshot) => return Stage::FilteredOut,
            Some(Stage::Due) => return Stage::Due,
            Some(&Stage::Waiting(due_at)) => due_at,
            None | Some(Stage::FilteredOut) => now + self.delay(request),
        };
        let waits = due_at > now && !snapshot.away && !request.is_selftest();
        if waits { Stage::Waiting(due_at) } else { Stage::Due }
    }

    /// Uses the wall clock, which can be set, only for the age of a request from before a restart.
    fn delay(&self, request: &Request) -> Duration {
        let delay = Duration::from_millis(self.config.after_ms.min(u32::MAX.into()));
        // `since` was rounded down to a second, so one second is subtracted.
        let age = Duration::from_secs((clock::now() - request.since - 1).max(0).unsigned_abs());
        if self.started.elapsed() < RECONNECT_WINDOW * 2 {
            delay.saturating_sub(age)
        } else {
            delay
        }
    }

    /// Whether the request is pending, and the config lets it go to the phone.
    pub fn takes(&self, id: RequestId) -> bool {
        self.stages.get(&id).is_some_and(|&stage| stage != Stage::FilteredOut)
    }

    /// Tells the daemon what the channel can do for each background request that it takes.
    pub fn declare(&mut self, offer: impl Fn(&Request) -> Offer) {
        let may_return = self.started.elapsed() < RECONNECT_WINDOW;
        self.returning.retain(|id| may_return && !self.stages.contains_key(id));
        let returning = self.returning.iter().map(|&id| (id, Offer::Held(self.config.hold_ms)));
        let background = self.snapshot.requests.iter().filter(|request| request.background);
        let offers = background.map(|request| {
            (request.id(), if self.takes(request.id()) { offer(request) } else { Offer::Declined })
        });
        let offers: Vec<_> = returning.chain(offers).collect();
        self.presence.declare(offers);
    }

    /// Declines every request during `pause`, while a broken channel waits to retry.
    pub async fn decline_all_for(&mut self, pause: Duration) {
        let until = Instant::now() + pause;
        loop {
            self.due().await;
            self.declare(|_| Offer::Declined);
            if timeout_at(until, self.changed()).await.is_err() {
                return;
            }
        }
    }

    /// Returns when [`Self::due`] may have changed. It is safe to cancel.
    pub async fn changed(&mut self) -> ChannelEvent {
        let due_times = self.stages.values().filter_map(|stage| match stage {
            Stage::Waiting(due_at) => Some(*due_at),
            Stage::FilteredOut | Stage::Due => None,
        });
        tokio::select! {
            event = self.events.recv() => match event {
                Ok(event) => ChannelEvent::Event(event),
                Err(RecvError::Lagged(_)) => ChannelEvent::Gap,
                // This cannot happen, since the handle holds a sender.
                Err(RecvError::Closed) => std::future::pending().await,
            },
            Ok(()) = self.handle.snapshot.changed() => ChannelEvent::Nothing,
            Some(()) = OptionFuture::from(due_times.min().map(sleep_until)) => ChannelEvent::Nothing,
        }
    }

    /// The request's detail and a message of about `bytes`. `None` if it was just settled.
    pub async fn read(&self, id: RequestId, bytes: usize) -> Option<(RequestDetail, Message)> {
        let detail = self.handle.request_detail(id).await?;
        tracing::debug!(request = %id, "it goes to a phone");
        let message = match self.config.details {
            true => Message::of(&detail, &self.snapshot, &self.home, bytes),
            false => Message::bare("a session needs you"),
        };
        Some((detail, message))
    }

    /// Has the next end of this session's turn or of this task announced, also if the user is not away.
    pub fn follow(&mut self, about: String) {
        self.followed.push(about);
        self.followed.drain(..self.followed.len().saturating_sub(MAX_FOLLOWED));
    }

    /// What to announce to a user who is away.
    pub async fn news(&mut self, heard: ChannelEvent) -> Option<Announcement> {
        let snapshot = self.handle.snapshot.borrow().clone();
        let matters = matches!(
            heard,
            ChannelEvent::Gap | ChannelEvent::Event(Event::Done(_) | Event::Task(_))
        );
        let (is_wanted, is_gap) =
            (self.config.announce_done && snapshot.away, matches!(heard, ChannelEvent::Gap));
        if !matters || !is_wanted && self.followed.is_empty() {
            return None;
        }
        self.filter.refresh().await;
        let filter = &self.filter;
        let mut completed = None;
        let (about, (title, body)) = match heard {
            ChannelEvent::Event(Event::Done(done))
                if filter.takes_session(&done.session, &snapshot) =>
            {
                let title = format!("{}: {}", text::opening(&done.session.name, 40), done.what());
                (done.session.id.to_string(), (title, done.turn.text.raw().to_owned()))
            }
            ChannelEvent::Event(Event::Task(event)) if filter.takes_task(&event, &snapshot) => {
                let (id, notice) = (event.task_id?, event.notice()?);
                completed = (event.kind == EventType::TaskCompleted).then_some(id);
                (id.into(), notice)
            }
            ChannelEvent::Gap => self.summary(&snapshot),
            _ => return None,
        };
        if self.followed.extract_if(.., |followed| *followed == about).count() == 0 && !is_wanted {
            return None;
        }
        let message = if self.config.details {
            Message::note(&title, &body)
        } else {
            Message::bare("a session has finished")
        };
        let completed = completed.filter(|_| self.config.details);
        let result = OptionFuture::from(completed.map(|id| self.result_of(id))).await.flatten();
        Some(Announcement {
            message,
            about,
            said: result.unwrap_or(body),
            takes_reply: self.config.details && !is_gap,
        })
    }

    async fn result_of(&self, id: TaskId) -> Option<String> {
        let phone = Principal::person(Via::Phone, "phone");
        let got = self.handle.ask(phone, command::TaskGet::now(id, true)).await.ok()?;
        Some(format!("{}\n\n{}", got.task.goal.raw(), got.full?.result?.raw()))
    }

    /// Replaces announcements that were lost. It is attributed to the first idle session.
    fn summary(&self, snapshot: &Snapshot) -> (String, (String, String)) {
        let idle = snapshot.sessions.iter().filter(|session| {
            session.state == SessionState::Idle && self.filter.takes_session(session, snapshot)
        });
        let names: Vec<_> = idle.clone().map(|session| session.name.raw()).collect();
        let sessions = match names.len() {
            0 => "No session is idle.".into(),
            count => format!("{} idle: {}", text::count(count, "session"), names.join(", ")),
        };
        let body = format!("{sessions}\nFor tasks, see: ccbridge task list");
        let about = idle.map(|session| session.id.to_string()).next().unwrap_or_default();
        (about, ("ccbridge: too much happened to announce it all".into(), body))
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::watch;

    use super::*;
    use crate::config::Config;
    use crate::model::Session;
    use crate::sys::supervisor::Supervisor;
    use crate::sys::watcher::Watcher;

    #[tokio::test]
    async fn a_channel_that_falls_behind_sums_up_the_sessions_that_it_may_name() {
        let session = |name: &str, state| Session {
            name: name.into(),
            cwd: format!("/nowhere/{name}").into(),
            state,
            ..Session::default()
        };
        let sessions = [
            ("web", SessionState::Idle),
            ("private", SessionState::Idle),
            ("api", SessionState::Busy),
        ]
        .map(|(name, state)| session(name, state));
        let snapshot = Snapshot { sessions: sessions.into(), away: true, ..Snapshot::default() };
        let (folder, stopping) = (tempfile::tempdir().unwrap(), watch::channel(false).1);
        let paths = Paths::within(folder.path());
        let (config, watcher, supervisor) =
            (Config::default(), Watcher::new(), Supervisor::new().0);
        let mut handle =
            crate::daemon::wiring::start(&paths, &config, &watcher, stopping, &supervisor)
                .await
                .api;
        handle.reporter.release_events();
        handle.snapshot = watch::channel(Arc::new(snapshot)).1;
        let config = toml::from_str("exclude_folders = ['/nowhere/private']").unwrap();
        let mut escalation = Escalation::new(&handle, &config, &paths, []);
        for _ in 0..2000 {
            handle.reporter.notify("", "");
        }
        let heard = escalation.changed().await;
        let news = escalation.news(heard).await.unwrap();
        assert_eq!(news.message.text.lines().next(), Some("1 session idle: web"));
    }
}
