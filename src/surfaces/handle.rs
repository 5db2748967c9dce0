//! All that a surface knows of the daemon.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::Value;
use tokio::sync::{broadcast, mpsc, oneshot, watch};

use crate::config::Config;
use crate::model::{
    Answer, Answered, Code, Event, Health, History, MessageReply, Refusal, RequestDetail,
    RequestId, SentMessage, Session, TokenQuery, TokenReport, Undone, Via,
};
use crate::protocol::{
    ActiveConfig, Away, Focused, Opened, Order, SessionDetail, Snapshot, Status, Target,
};

pub type Reply<T> = oneshot::Sender<Result<T, Refusal>>;

/// Who is answering.
#[derive(Clone, Debug)]
pub struct Who {
    pub via: Via,
    pub client: String,
    /// For the guard: the pids that a process acts for. Empty if it left before it could be seen,
    /// and `None` for what is not a process.
    pub acts_for: Option<Vec<u32>>,
    /// It descends from a task or a relay.
    pub delegated: bool,
}

impl Who {
    /// A place where only a person can answer.
    pub fn at(via: Via, client: &str) -> Self {
        Self { via, client: client.into(), acts_for: None, delegated: false }
    }
}

/// What a surface can ask of the daemon.
pub enum Call {
    Answer(Target, Answer, Who, Reply<Answered>),
    /// Waits for the transcript to tell whether a recent answer decided its call.
    Confirm(RequestId, Reply<bool>),
    Dismissed(RequestId),
    Detail(RequestId, Reply<RequestDetail>),
    Show(Target, Reply<SessionDetail>),
    History {
        limit: u32,
        session: Option<String>,
        reply: Reply<History>,
    },
    /// The receiver gets the end of the turn that handles the message.
    Send(Target, String, Who, Reply<(SentMessage, oneshot::Receiver<MessageReply>)>),
    Focus(Target, Who, Reply<Focused>),
    Tokens(TokenQuery, Reply<TokenReport>),
    Order(Order, Who, Reply<Value>),
    Away(Option<bool>, Who, Reply<Away>),
    Locked(bool),
    /// From a [`SelectivePresence`]: its key, and what it declares unless it has gone.
    Offers(u64, Option<BTreeMap<RequestId, u64>>),
    Open(Target, Who, Reply<Opened>),
    /// Where the sessions that are to be opened go.
    Relays(mpsc::UnboundedSender<(Session, Reply<Opened>)>),
    Config(Reply<ActiveConfig>),
    /// Applies the named edits that wait, or all of them.
    ApplyConfig(Option<Vec<String>>, Who, Reply<ActiveConfig>),
    Status(Reply<Status>),
    Undo(Who, Reply<Undone>),
    Simulate(Option<Value>, Who, Reply<Option<RequestId>>),
    /// Only asks the guard.
    Guard(Who, Reply<()>),
    Health(&'static str, Health),
    /// Somebody can now answer through a surface, or no longer can.
    Presence(u64, Option<Who>),
}

#[derive(Clone)]
pub struct Handle {
    /// Always the newest, so a slow reader never gets a backlog.
    pub snapshot: watch::Receiver<Arc<Snapshot>>,
    pub config: watch::Receiver<Arc<Config>>,
    pub events: broadcast::Sender<Event>,
    pub devices: super::roster::DeviceList,
    pub calls: mpsc::UnboundedSender<Call>,
    /// Turns true when the surface is to stop.
    pub stopping: watch::Receiver<bool>,
}

impl Handle {
    pub fn tell(&self, call: Call) {
        let _ = self.calls.send(call);
    }

    pub async fn ask<T>(&self, call: impl FnOnce(Reply<T>) -> Call) -> Result<T, Refusal> {
        let (reply, result) = oneshot::channel();
        self.tell(call(reply));
        result.await.unwrap_or_else(|_| Err(Refusal::new(Code::Failed, "the daemon is stopping")))
    }

    /// Says that `who` can answer any request, for as long as the result is kept.
    pub fn presence(&self, who: Who) -> Presence {
        let key = fresh_key();
        self.tell(Call::Presence(key, Some(who)));
        Presence { key, calls: self.calls.clone() }
    }

    /// For a surface that shows only some requests. It counts for each until it declines it.
    pub fn selective_presence(&self) -> SelectivePresence {
        let (key, declared) = (fresh_key(), BTreeMap::new());
        self.tell(Call::Offers(key, Some(declared.clone())));
        SelectivePresence { key, declared, calls: self.calls.clone() }
    }
}

fn fresh_key() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// What a surface can do for a background sub-agent's request, whose prompt is hidden meanwhile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offer {
    /// It would not show the request, or could not answer it.
    Declined,
    /// It shows the request, or will. The usual timeout applies.
    Expected,
    /// The request has reached a phone, and may wait this many milliseconds.
    Held(u64),
}

pub struct SelectivePresence {
    key: u64,
    /// How long each request may wait, which is zero for one that is declined.
    declared: BTreeMap<RequestId, u64>,
    calls: mpsc::UnboundedSender<Call>,
}

impl SelectivePresence {
    /// Replaces what it declared before. A request that is left out counts as expected.
    pub fn declare(&mut self, offers: impl IntoIterator<Item = (RequestId, Offer)>) {
        let hold = |(id, offer)| match offer {
            Offer::Declined => Some((id, 0)),
            Offer::Expected => None,
            Offer::Held(ms) => Some((id, ms.max(1))),
        };
        let declared = offers.into_iter().filter_map(hold).collect();
        if self.declared != declared {
            self.declared = declared;
            let _ = self.calls.send(Call::Offers(self.key, Some(self.declared.clone())));
        }
    }
}

impl Drop for SelectivePresence {
    fn drop(&mut self) {
        let _ = self.calls.send(Call::Offers(self.key, None));
    }
}

pub struct Presence {
    key: u64,
    calls: mpsc::UnboundedSender<Call>,
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = self.calls.send(Call::Presence(self.key, None));
    }
}
