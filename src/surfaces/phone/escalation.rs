//! Which requests are due on the phone, and which news.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep_until};

use super::message::Message;
use crate::config::{Paths, Phone, Rooted};
use crate::protocol::{Detail, Event, Payer, Request, RequestId, Snapshot};
use crate::surfaces::{Call, Handle};
use crate::{clock, text};

pub struct Escalation {
    handle: Handle,
    config: Phone,
    paths: Paths,
    events: broadcast::Receiver<Event>,
    /// For each pending request, until it is due.
    waits: BTreeMap<RequestId, Option<Instant>>,
}

/// A finished turn or task.
pub struct News {
    pub message: Message,
    /// The session's id or the task's.
    pub about: String,
    /// Its last words, as they were.
    pub said: String,
}

impl Escalation {
    pub fn new(handle: &Handle, config: &Phone, paths: &Paths) -> Self {
        Self {
            events: handle.events.subscribe(),
            handle: handle.clone(),
            config: config.clone(),
            paths: paths.clone(),
            waits: BTreeMap::new(),
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.handle.snapshot.borrow().clone()
    }

    /// Oldest first. One that is due stays so when the user comes back.
    pub fn due(&mut self) -> Vec<Arc<Request>> {
        let (snapshot, now) = (self.handle.snapshot.borrow_and_update().clone(), Instant::now());
        let wanted: Vec<_> =
            snapshot.requests.iter().filter(|request| self.takes(request, &snapshot)).collect();
        let wait = |request: &&Arc<Request>| {
            // It may be from before a restart. Its second was rounded down.
            let age = Duration::from_secs((clock::now() - request.since - 1).max(0).unsigned_abs());
            let fresh = || {
                Some(
                    now + Duration::from_millis(self.config.after_ms.min(u32::MAX.into()))
                        .saturating_sub(age),
                )
            };
            let until = self.waits.get(&request.id()).copied().unwrap_or_else(fresh);
            (
                request.id(),
                until.filter(|&until| until > now && !snapshot.away && !request.is_selftest()),
            )
        };
        self.waits = wanted.iter().map(wait).collect();
        wanted.into_iter().filter(|request| self.waits[&request.id()].is_none()).cloned().collect()
    }

    /// Returns when [`Self::due`] may have changed, or with news for a user who is away.
    pub async fn changed(&mut self) -> Option<News> {
        let next = self.waits.values().flatten().min().copied();
        tokio::select! {
            Ok(event) = self.events.recv() => self.news(&event),
            Ok(()) = self.handle.snapshot.changed() => None,
            Some(()) = OptionFuture::from(next.map(sleep_until)) => None,
        }
    }

    /// `None` if it has just been settled.
    pub async fn read(&self, id: RequestId) -> Option<(Detail, Message)> {
        let detail = self.handle.ask(|reply| Call::Detail(id, reply)).await.ok()?;
        let message = match self.config.details {
            true => Message::of(&detail, &self.snapshot(), &self.paths.home),
            false => Message::bare("a session needs you"),
        };
        Some((detail, message))
    }

    pub fn is_on_phone(&self, id: RequestId) {
        self.handle.tell(Call::OnPhone(id, self.config.hold_ms));
    }

    fn takes(&self, request: &Request, snapshot: &Snapshot) -> bool {
        let (session, folder) = (snapshot.session_of(request), request.prompt.cwd.as_str());
        let task =
            snapshot.active_tasks.iter().find(|task| request.task_id == Some(task.task_id.into()));
        let payer =
            session.and_then(|session| session.provider).or(task.and_then(|task| task.payer));
        request.is_selftest()
            || self.passes(session.map_or(folder, |session| &session.cwd).as_ref(), payer)
                && !self.is_under(folder.as_ref(), &self.config.exclude_folders)
    }

    fn is_under(&self, folder: &Path, listed: &[Rooted]) -> bool {
        // Claude Code gives a folder with its symlinks resolved.
        let covers = |listed: std::path::PathBuf| {
            folder.starts_with(&listed)
                || listed.canonicalize().is_ok_and(|real| folder.starts_with(real))
        };
        listed.iter().map(|listed| listed.resolve(&self.paths)).any(covers)
    }

    fn passes(&self, folder: &Path, payer: Option<Payer>) -> bool {
        let Phone { folders, exclude_folders, providers, .. } = &self.config;
        (folders.is_empty() || self.is_under(folder, folders))
            && !self.is_under(folder, exclude_folders)
            && (providers.is_empty()
                || payer.is_some_and(|payer| providers.iter().any(|provider| provider.is(payer))))
    }

    fn news(&self, event: &Event) -> Option<News> {
        let (about, (title, body)) = match event {
            _ if !self.config.announce_done || !self.snapshot().away => return None,
            Event::Done(done) if self.passes(done.session.cwd.as_ref(), done.session.provider) => {
                let title = format!("{}: {}", text::opening(&done.session.name, 40), done.what());
                (done.session.id.clone(), (title, done.turn.text.clone()))
            }
            Event::Task(event) if self.passes(event.workdir.as_ref()?, event.payer) => {
                (event.task_id?.into(), event.notice()?)
            }
            _ => return None,
        };
        let message = if self.config.details {
            Message::note(&title, &body)
        } else {
            Message::bare("a session has finished")
        };
        Some(News { message, about, said: body })
    }
}
