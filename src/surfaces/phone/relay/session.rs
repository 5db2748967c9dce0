//! The life of one relay: starting it, prompting it, and noticing when it fails.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::conversation::{Conversation, OURS, SETTLED};
use super::hook::HookReply;
use crate::agents::claude::{message_socket, relay};
use crate::api::Offer;
use crate::model::{Refusal, ReplyTo, Request, RequestId, Session};
use crate::protocol::{Opened, Snapshot};
use crate::sys::backoff::Backoff;

/// The time allowed for the CLI to start, and for its model to ask.
pub const STUCK_AFTER: Duration = Duration::from_secs(30);
const MAX_NOTES: usize = 16;
/// Each try costs quota, so after this many the request is left to the other surfaces.
const MAX_FAILURES: u32 = 6;
/// After this many failures the relay is still retried, but a hidden prompt no longer waits.
const DECLINE_AFTER: u32 = 3;
/// The inbox socket is made a moment after the first hook, so it is tried at short intervals.
const INBOX_POLL: Duration = Duration::from_millis(200);
const INBOX_WAIT: Duration = Duration::from_secs(10);
pub const NOT_ASKED: &str = "a relay's model did not ask";

/// What a relay belongs to. A process keeps its relay through `/clear`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Process(u32),
    Session(String),
    Task(String),
}

impl Subject {
    pub fn of(session: &Session) -> Self {
        session.pid.map_or_else(|| Self::Session(session.id.to_string()), Self::Process)
    }

    pub fn asking(request: &Request, snapshot: &Snapshot) -> Option<Self> {
        request
            .task_id
            .map(|id| Self::Task(id.into()))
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

/// What a restarted daemon needs to resume a relay.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedRelay {
    pub subject: Subject,
    pub mark: String,
    pub token: String,
    pub pid: Option<u32>,
    pub inbox: Option<PathBuf>,
    #[serde(rename = "talk")]
    pub conversation: Conversation,
}

pub struct Relay {
    pub saved: SavedRelay,
    /// Starts the process, and then waits for its end.
    pub process_task: Option<AbortOnDropHandle<()>>,
    pub held: Option<HookReply>,
    pub notes: VecDeque<String>,
    /// Counts awaited replies: each typed message holds a clone until its reply arrives.
    pub awaited: Arc<()>,
    /// The last reply, which needs no announcing.
    pub replied: Option<String>,
    pub opening: Vec<ReplyTo<Opened>>,
    /// When the relay counts as stuck. `not_before` is the earliest time for its next try.
    pub due: Option<Instant>,
    pub not_before: Instant,
    pub failures: u32,
    pub problem: Option<String>,
    pub used_at: Instant,
    pub orphaned_at: Option<Instant>,
    /// Since when writes to the relay's inbox have failed.
    pub unreachable_since: Option<Instant>,
}

impl Relay {
    pub fn new(saved: SavedRelay) -> Self {
        let (
            process_task,
            held,
            notes,
            awaited,
            replied,
            opening,
            due,
            failures,
            problem,
            orphaned_at,
        ) = Default::default();
        Self {
            saved,
            process_task,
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
            unreachable_since: None,
        }
    }

    pub fn is_needed(&self) -> bool {
        self.saved.conversation.asking.is_some()
            || !self.notes.is_empty()
            || !self.opening.is_empty()
            || Arc::strong_count(&self.awaited) > 1
    }

    /// The request whose question has been put to the user.
    pub fn shown(&self) -> Option<RequestId> {
        self.saved
            .conversation
            .asking
            .as_ref()
            .filter(|asking| asking.shown)
            .map(|asking| asking.id)
    }

    /// What this relay can offer for a request of its session.
    pub fn offer(&self, id: RequestId, hold_ms: u64) -> Offer {
        let conversation = &self.saved.conversation;
        let is_notice =
            conversation.asking.as_ref().is_some_and(|it| it.id == id && !it.can_settle());
        match self.shown() {
            _ if is_notice
                || conversation.asked.contains(&id)
                || self.failures >= DECLINE_AFTER =>
            {
                Offer::Declined
            }
            Some(shown) if shown == id => Offer::Held(hold_ms),
            _ => Offer::Expected,
        }
    }

    pub fn note(&mut self, text: &str) {
        self.notes.extend((self.notes.len() < MAX_NOTES).then(|| format!("{OURS} {text}")));
    }

    /// Withdraws the open question, which no longer needs an answer.
    pub fn withdraw(&mut self) {
        self.held.take().map(|held| held.send(Some(relay::withdraw(SETTLED))));
        if self.saved.conversation.asking.take().is_some() {
            self.due.take_if(|_| self.saved.inbox.is_some());
            (self.failures, self.not_before) = (0, Instant::now());
        }
    }

    pub fn fail(&mut self, why: String) {
        self.opening.drain(..).for_each(|reply| _ = reply.send(Err(Refusal::failed(&why))));
        self.failures += 1;
        if self.failures >= MAX_FAILURES {
            self.saved.conversation.move_on();
            (self.failures, self.notes, self.awaited) = Default::default();
        }
        (self.problem, self.due, self.not_before) =
            (Some(why), None, Instant::now() + Backoff::after(self.failures));
        self.saved.conversation.asking.iter_mut().for_each(|asking| asking.start_over());
    }

    /// Why the relay's process must be replaced, or `None` if it is not stuck.
    pub fn why_stuck(&self, now: Instant) -> Option<&'static str> {
        if self.is_needed() && self.unreachable_since.is_some_and(|at| at + INBOX_WAIT <= now) {
            return Some("a relay's inbox takes no messages");
        }
        let started = self.saved.inbox.is_some();
        self.due
            .filter(|&due| due <= now)
            .map(|_| if started { NOT_ASKED } else { "a relay did not get past its start" })
    }

    /// Writes pending messages to the inbox. Notes wait for an open question, and precede the next.
    pub async fn flush_inbox(&mut self) {
        let Some(socket) = self
            .saved
            .inbox
            .clone()
            .filter(|_| self.due.is_none() && self.not_before <= Instant::now())
        else {
            return;
        };
        let prompt = match &self.saved.conversation.asking {
            Some(asking) if asking.call.is_some() => return,
            asking => asking.as_ref().map(|asking| asking.prompt.clone()),
        };
        for text in self.notes.clone().iter().chain(&prompt) {
            let delivery =
                message_socket::deliver(&socket, uuid::Uuid::new_v4().as_u64_pair().1, text);
            if !matches!(timeout(Duration::from_secs(2), delivery).await, Ok(Ok(()))) {
                self.unreachable_since.get_or_insert_with(Instant::now);
                return self.not_before = Instant::now() + INBOX_POLL;
            }
            self.unreachable_since = None;
            self.notes.pop_front();
        }
        self.due = prompt.map(|_| Instant::now() + STUCK_AFTER);
    }
}
