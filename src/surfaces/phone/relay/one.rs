//! The life of one relay: starting it, prompting it, and noticing when it fails.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::super::back_off;
use super::hook::Verdict;
use super::talk::{OURS, SETTLED, Talk};
use crate::claude::{inbox, relay};
use crate::protocol::{Code, Opened, Refusal, Request, Session, Snapshot};
use crate::surfaces::Reply;

/// For the CLI to start, and for its model to ask.
pub const PATIENCE: Duration = Duration::from_secs(30);
const MAX_NOTES: usize = 16;
/// Each try costs quota, so after this many the request is left to the other surfaces.
const MAX_FAILURES: u32 = 6;
pub const NOT_ASKED: &str = "a relay's model did not ask";

/// Whose relay it is. A process keeps its relay through `/clear`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Process(u32),
    Session(String),
    Task(String),
}

impl Subject {
    pub fn of(session: &Session) -> Self {
        session.pid.map_or_else(|| Self::Session(session.id.clone()), Self::Process)
    }

    pub fn asking(request: &Request, snapshot: &Snapshot) -> Option<Self> {
        request
            .task_id
            .clone()
            .map(Self::Task)
            .or_else(|| snapshot.session_of(request).map(Self::of))
    }

    pub fn session<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Session> {
        snapshot.sessions.iter().find(|session| Self::of(session) == *self)
    }

    pub fn lives(&self, snapshot: &Snapshot) -> bool {
        self.session(snapshot).is_some()
            || snapshot.active_tasks.iter().any(|task| Self::Task(task.task_id.into()) == *self)
    }
}

/// What a restarted daemon needs to go on with it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub subject: Subject,
    pub mark: String,
    pub token: String,
    pub pid: Option<u32>,
    pub inbox: Option<PathBuf>,
    pub talk: Talk,
}

pub struct Relay {
    pub kept: Kept,
    /// Starts the process, and then waits for its end.
    pub life: Option<AbortOnDropHandle<()>>,
    pub held: Option<Verdict>,
    pub notes: VecDeque<String>,
    /// Each typed message holds a copy until its reply is back.
    pub awaited: Arc<()>,
    /// The last reply, which needs no announcing.
    pub replied: Option<String>,
    pub opening: Vec<Reply<Opened>>,
    /// When it counts as stuck; and before when it is left alone.
    pub due: Option<Instant>,
    pub not_before: Instant,
    pub failures: u32,
    pub problem: Option<String>,
    pub used_at: Instant,
    pub orphaned_at: Option<Instant>,
}

impl Relay {
    pub fn new(kept: Kept) -> Self {
        let (life, held, notes, awaited, replied, opening, due, failures, problem, orphaned_at) =
            Default::default();
        Self {
            kept,
            life,
            held,
            notes,
            awaited,
            replied,
            opening,
            due,
            not_before: Instant::now(),
            failures,
            problem,
            used_at: Instant::now(),
            orphaned_at,
        }
    }

    pub fn is_needed(&self) -> bool {
        self.kept.talk.asking.is_some()
            || !self.notes.is_empty()
            || !self.opening.is_empty()
            || Arc::strong_count(&self.awaited) > 1
    }

    pub fn note(&mut self, text: &str) {
        self.notes.extend((self.notes.len() < MAX_NOTES).then(|| format!("{OURS} {text}")));
    }

    /// Its question is no longer to be answered.
    pub fn withdraw(&mut self) {
        self.held.take().map(|held| held.send(Some(relay::withdraw(SETTLED))));
        if self.kept.talk.asking.take().is_some() && self.kept.inbox.is_some() {
            (self.due, self.failures, self.not_before) = (None, 0, Instant::now());
        }
    }

    pub fn fail(&mut self, why: String) {
        self.opening
            .drain(..)
            .for_each(|reply| _ = reply.send(Err(Refusal::new(Code::Failed, &why))));
        self.failures += 1;
        if self.failures >= MAX_FAILURES {
            self.kept.talk.move_on();
            (self.failures, self.notes, self.awaited) = Default::default();
        }
        (self.problem, self.due, self.not_before) =
            (Some(why), None, Instant::now() + back_off(self.failures));
        self.kept.talk.asking.iter_mut().for_each(|asking| asking.start_over());
    }

    /// Writes what is owed to its inbox. Notes wait while a question is open, and go ahead of the next.
    pub async fn speak(&mut self) {
        let Some(socket) = self
            .kept
            .inbox
            .clone()
            .filter(|_| self.due.is_none() && self.not_before <= Instant::now())
        else {
            return;
        };
        let prompt = match &self.kept.talk.asking {
            Some(asking) if asking.call.is_some() => return,
            asking => asking.as_ref().map(|asking| asking.prompt.clone()),
        };
        for text in self.notes.clone().iter().chain(&prompt) {
            let line = inbox::line(uuid::Uuid::new_v4().as_u64_pair().1, text);
            let written = timeout(Duration::from_secs(2), async {
                UnixStream::connect(&socket).await?.write_all(line.as_bytes()).await
            })
            .await;
            if !matches!(written, Ok(Ok(()))) {
                // The socket is made a moment after the first hook.
                return self.not_before = Instant::now() + Duration::from_millis(200);
            }
            self.notes.pop_front();
        }
        self.due = prompt.map(|_| Instant::now() + PATIENCE);
    }
}
