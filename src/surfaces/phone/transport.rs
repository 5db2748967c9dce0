//! What is particular to one way of reaching a phone.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use super::card_content::CardContent;
use super::escalation::Announcement;
use super::message::{BODY_BYTES, Message};
use crate::api::Handle;
use crate::config::Paths;
use crate::model::RequestId;
use crate::sys::backoff::Backoff;

pub trait Transport: Clone + Send + Sync + 'static {
    /// Its part in `status`, the start of its state files' names, and its name in the history.
    const NAME: &'static str;
    const LIMITS: Limits;
    /// Where its cards go. It is saved with them, so that they can be cleared after it has changed.
    type Address: Clone + PartialEq + Send + Sync + Serialize + DeserializeOwned;

    fn connect(
        handle: &Handle,
        paths: &Paths,
        address: &Self::Address,
    ) -> impl Future<Output = Result<Self, Failure>> + Send;

    fn send(&self, step: &Step) -> impl Future<Output = Result<Sent, Failure>> + Send;

    /// What `status` says while all is well.
    fn describe(&self) -> String;

    /// Brings what the user does on the phone, for as long as the channel runs.
    fn listen(self, core: Listener) -> impl Future<Output = ()> + Send {
        async move { core.tell(Heard::Up).await }
    }

    fn announce(news: Announcement) -> Message {
        news.message
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub body_bytes: usize,
    /// How many buttons a card has room for. Without any, a card is never cleared either.
    pub buttons: usize,
    /// Text can be typed in reply to a card, and what does not fit a card can go with it as a file.
    pub is_chat: bool,
    pub burst: Burst,
    pub sends_at_once: usize,
    /// The least time from one send's end to the next one's start.
    pub spacing: Duration,
    /// How often a card is tried, if a try that failed may have reached the user all the same.
    pub max_tries: Option<u32>,
}

impl Limits {
    pub const ONE_WAY: Self = Self {
        body_bytes: BODY_BYTES,
        buttons: 0,
        is_chat: false,
        burst: Burst::Wait,
        sends_at_once: 1,
        spacing: Duration::ZERO,
        max_tries: None,
    };
}

/// What becomes of more requests than there is room for.
#[derive(Clone, Copy, PartialEq)]
pub enum Burst {
    /// They wait for their turn.
    Wait,
    /// They wait, and a summary that is kept up to date counts them.
    Count,
    /// If more than this many are new, one summary goes in place of them all.
    Fold(usize),
}

/// A message's number in a chat, by which it is edited and replied to.
pub type MessageId = i64;

#[derive(Clone, Debug)]
pub enum Step {
    /// `key` is this card's alone. With `edits`, the card is on the phone and has changed.
    Post {
        id: RequestId,
        key: String,
        content: CardContent,
        edits: Option<MessageId>,
    },
    Clear(Settled),
    Note(Note),
    /// `covers` are the requests that get no card because of it.
    Summary {
        count: usize,
        covers: Vec<RequestId>,
        edits: Option<MessageId>,
    },
}

/// A card whose buttons no longer work.
#[derive(Clone, Debug, Serialize, serde::Deserialize)]
pub struct Settled {
    pub id: RequestId,
    pub key: String,
    pub message: Message,
    pub message_id: Option<MessageId>,
    /// It was one question of several, and the request is still open.
    pub has_next_page: bool,
}

#[derive(Clone, Debug, Default, Serialize, serde::Deserialize)]
pub struct Note {
    pub key: String,
    pub message: Message,
    /// The session or task that it is about, and that a reply goes to.
    pub about: Option<String>,
    /// The user has just asked for it.
    pub is_urgent: bool,
}

#[derive(Default)]
pub struct Sent {
    pub message_id: Option<MessageId>,
    /// The message that went before it, with a file.
    pub file_id: Option<MessageId>,
    /// The server turns out to be unable to clear cards.
    pub cannot_clear: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// Nothing at all may be sent for this long.
    #[error("{0}")]
    Pause(String, Duration),
    /// A shorter message may get through. `posted` means that it arrived without its text.
    #[error("{why}")]
    TooLong { why: String, posted: bool },
    #[error("{0}")]
    Refused(String),
    /// It may have reached the user, and is not to be tried again.
    #[error("{0}")]
    Final(String),
    #[error("{0}")]
    Unreachable(String),
}

impl Failure {
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::TooLong { .. } | Self::Refused(_) | Self::Final(_))
    }

    pub fn asks_for_pause(&self) -> bool {
        matches!(self, Self::Pause(..))
    }

    /// How long to wait, after this many failures in a row.
    pub fn pause(&self, failures: u32) -> Duration {
        let asked = if let Self::Pause(_, asked) = self { *asked } else { Duration::ZERO };
        asked.max(Backoff::after(failures))
    }
}

/// The URL is left out, since it can hold a topic or a token.
impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::Unreachable("the server has gone silent".into());
        }
        let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
        Self::Unreachable(format!("cannot reach the server: {cause}"))
    }
}

pub enum Heard {
    Up,
    Down(Failure),
    Input(Input, oneshot::Sender<InputResult>),
    /// Something to tell the user, in its turn with all else that is sent.
    Say(Message),
}

pub enum Input {
    /// A button's secret.
    Press(String),
    Reply {
        to: MessageId,
        text: String,
    },
}

/// What an input did. Each title is that of its card.
pub enum InputResult {
    /// The daemon has taken an answer, or the card has moved on. Holds a word or two on which.
    Taken(&'static str),
    TooLate {
        title: String,
    },
    NotTaken {
        title: String,
        why: String,
    },
    /// A reply went to a session or task. Holds what became of it.
    Delivered(String),
    /// It belongs to no card or announcement that is remembered.
    Unknown,
}

/// How a transport reaches its channel.
#[derive(Clone)]
pub struct Listener(pub mpsc::Sender<Heard>);

impl Listener {
    pub async fn tell(&self, heard: Heard) {
        // The channel ends its listener as it stops.
        let _ = self.0.send(heard).await;
    }

    pub async fn ask(&self, input: Input) -> InputResult {
        self.queue(input).await.await
    }

    /// Returns once the input has its place in line, with a future of its result.
    pub async fn queue(&self, input: Input) -> impl Future<Output = InputResult> + use<> {
        let (reply, outcome) = oneshot::channel();
        self.tell(Heard::Input(input, reply)).await;
        async { outcome.await.unwrap_or(InputResult::Unknown) }
    }
}
