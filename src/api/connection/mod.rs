//! One client's conversation in JSON lines, over any transport.
//!
//! It holds one outgoing line at a time, so a reader that stalls delays only itself, and gets the
//! newest heartbeat when it wakes.

mod acks;
mod feed;
mod heartbeat;
mod pace;
mod queue;

pub use feed::Feed;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use feed::Subscription;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pace::Pace;
use queue::Commands;
use serde::Serialize;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::{Handle, Presence};
use crate::api::Principal;
use crate::model::{Code, MessageReply, Refusal};
use crate::protocol::{Greeting, Hello, Topic};
use crate::text;

const KEEPALIVE: Duration = Duration::from_secs(10);

pub trait Transport {
    /// It must lose nothing when it is cancelled.
    async fn receive(&mut self) -> Received;
    /// Sends the pieces in order. A line may take several calls, and ends with a line break.
    async fn send(&mut self, pieces: &[impl AsRef<str>]) -> io::Result<()>;
}

pub enum Received {
    Line(Vec<u8>),
    /// A line was longer than the protocol allows, which ends the conversation.
    TooLong,
    /// The client sends no more, and may go on reading, as `echo | socat` does.
    EndOfInput,
    HungUp,
}

fn to_json(value: &impl Serialize) -> String {
    text::inert_json(serde_json::to_string(value).unwrap_or_default())
}

struct Connection<'a, T> {
    transport: &'a mut T,
    handle: Handle,
    principal: Principal,
    feed: Arc<Feed>,
    /// The client reads no more. What it has already sent is still carried out.
    closed: bool,
    heartbeats: bool,
    presence: Option<Presence>,
    turns: Option<Subscription>,
    tasks: Option<Subscription>,
    /// The replies to sent messages that the client still waits for.
    replies: FuturesUnordered<oneshot::Receiver<MessageReply>>,
    /// A heartbeat is due, and waits for the rate limit.
    changed: bool,
    pace: Pace,
    last_heartbeat: Instant,
}

/// Returns when nothing more can be received or sent. `owner` is the user's name.
pub async fn serve(
    transport: &mut impl Transport,
    principal: Principal,
    handle: Handle,
    feed: Arc<Feed>,
    owner: &str,
) {
    let mut commands = Commands::new(handle.clone(), principal.clone());
    let (closed, heartbeats, presence, turns, tasks, replies, changed) = Default::default();
    let (pace, last_heartbeat) = (Pace::new(Instant::now()), Instant::now());
    let mut this = Connection {
        transport,
        handle,
        principal,
        feed,
        closed,
        heartbeats,
        presence,
        turns,
        tasks,
        replies,
        changed,
        pace,
        last_heartbeat,
    };
    this.greet(owner).await;
    let (mut input_ended, mut is_ending) = (false, false);
    while !commands.is_empty() || !is_ending && (!input_ended || this.expects_more()) {
        let due = if this.changed { this.pace.ready_at() } else { this.last_heartbeat + KEEPALIVE };
        tokio::select! {
            // The ack of a `subscribe` comes before its first event.
            biased;
            Some(finished) = commands.next() => this.acknowledge(finished).await,
            Ok(()) = this.handle.snapshot.changed(), if this.heartbeats && !this.changed => {
                this.changed = true;
                // A timer would round up to the next millisecond.
                if this.pace.ready_at() <= Instant::now() {
                    this.heartbeat().await;
                }
            }
            () = sleep_until(due), if this.heartbeats => this.heartbeat().await,
            Some(Ok(reply)) = this.replies.next() => this.write(&[to_json(&reply) + "\n"]).await,
            Some(line) = next_event(&mut this.tasks) => this.write(&[&*line, "\n"]).await,
            Some(line) = next_event(&mut this.turns) => this.write(&[&*line, "\n"]).await,
            received = this.transport.receive(), if !is_ending && commands.has_room() => match received {
                Received::Line(line) => commands.begin(&line, |topics, on| this.subscribe(topics, on)),
                Received::TooLong => {
                    commands.refuse(Refusal::new(Code::LineTooLong, "a line may be 1 MiB at most"));
                    is_ending = true;
                }
                Received::EndOfInput => (input_ended, this.presence) = (true, None),
                Received::HungUp => (is_ending, this.closed) = (true, true),
            },
        }
    }
}

async fn next_event(subscription: &mut Option<Subscription>) -> Option<Arc<str>> {
    subscription.as_mut()?.next().await
}

impl<T: Transport> Connection<'_, T> {
    fn expects_more(&self) -> bool {
        let subscribed = self.heartbeats || self.turns.is_some() || self.tasks.is_some();
        !self.closed && (subscribed || !self.replies.is_empty())
    }

    async fn write(&mut self, pieces: &[impl AsRef<str>]) {
        self.closed = self.closed || self.transport.send(pieces).await.is_err();
    }

    async fn greet(&mut self, owner: &str) {
        let now = jiff::ZonedDateTime::now();
        let time = (now.timestamp().as_second(), now.offset().seconds());
        let hello = Hello { version: 1, owner: owner.into(), time };
        self.write(&[to_json(&Greeting { hello }) + "\n"]).await;
        self.heartbeat().await;
    }

    async fn heartbeat(&mut self) {
        let heartbeat = self.feed.heartbeat(&self.handle.snapshot.borrow_and_update());
        self.changed = false;
        self.write(&heartbeat).await;
        let bytes = heartbeat.iter().map(|piece| piece.len()).sum();
        self.last_heartbeat = Instant::now();
        self.pace.spend(bytes, self.last_heartbeat);
    }

    fn subscribe(&mut self, topics: &[Topic], on: bool) {
        if topics.contains(&Topic::Heartbeat) && self.heartbeats != on {
            self.heartbeats = on;
            self.presence = on.then(|| self.handle.presence(self.principal.clone()));
        }
        for (topic, events) in [(Topic::Turn, &mut self.turns), (Topic::Tasks, &mut self.tasks)] {
            if topics.contains(&topic) && events.is_some() != on {
                *events = on.then(|| self.feed.subscribe(topic, &self.handle));
            }
        }
    }
}
