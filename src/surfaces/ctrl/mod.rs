//! One connection to `ctrl.sock`.
//!
//! Each has its own task and holds one outgoing line at a time, so a reader that stalls delays
//! only itself, and gets the newest heartbeat when it wakes.

mod commands;
mod pace;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pace::Pace;
use serde::Serialize;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{broadcast, oneshot};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use super::handle::Presence;
use super::{Handle, Who};
use crate::protocol::{Ack, Code, Event, Handled, Hello, MAX_LINE, Refusal, Topic};
use crate::text;

const KEEPALIVE: Duration = Duration::from_secs(10);

pub const NAME: &str = "ctrl";

struct Connection {
    handle: Handle,
    who: Who,
    out: OwnedWriteHalf,
    /// The client no longer reads. What it has already sent is still carried out.
    deaf: bool,
    heartbeats: bool,
    presence: Option<Presence>,
    turns: Option<broadcast::Receiver<Event>>,
    tasks: Option<broadcast::Receiver<Event>>,
    /// Of the messages that it waits for.
    replies: FuturesUnordered<oneshot::Receiver<Handled>>,
    /// A heartbeat is owed, and waits for the pace.
    changed: bool,
    pace: Pace,
    last_heartbeat: Instant,
}

pub async fn serve(stream: UnixStream, who: Who, handle: Handle, owner: Arc<str>) {
    let (input, out) = stream.into_split();
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE);
    let mut lines = FramedRead::with_capacity(input, codec, 1024);
    let now = Instant::now();
    let mut this = Connection {
        handle,
        replies: FuturesUnordered::new(),
        who,
        out,
        deaf: false,
        heartbeats: false,
        presence: None,
        turns: None,
        tasks: None,
        changed: false,
        pace: Pace::new(now),
        last_heartbeat: now,
    };
    this.greet(&owner).await;
    // A subscriber may close its sending half and go on reading, as `echo | socat` does.
    let mut talking = true;
    while talking
        || !this.deaf
            && (this.heartbeats
                || this.turns.is_some()
                || this.tasks.is_some()
                || !this.replies.is_empty())
    {
        let due = if this.changed { this.pace.ready_at() } else { this.last_heartbeat + KEEPALIVE };
        tokio::select! {
            line = lines.next(), if talking => match line {
                Some(Ok(line)) => {
                    let ack = this.execute(&line).await;
                    this.send(&ack).await;
                    // Lines that came together would otherwise hold up every hook's keepalive.
                    tokio::task::yield_now().await;
                }
                Some(Err(AnyDelimiterCodecError::MaxChunkLengthExceeded)) => {
                    return this.refuse_long_line(lines.get_mut()).await;
                }
                _ => (talking, this.presence) = (false, None),
            },
            Ok(()) = this.handle.snapshot.changed(), if this.heartbeats && !this.changed => {
                this.changed = true;
                // A timer would round up to the next millisecond.
                if this.pace.ready_at() <= Instant::now() {
                    this.heartbeat().await;
                }
            }
            () = sleep_until(due), if this.heartbeats => this.heartbeat().await,
            Some(handled) = this.replies.next() => {
                if let Ok(handled) = handled {
                    this.send(&handled).await;
                }
            }
            Some(event) = next_event(&mut this.tasks) => {
                if let Ok(Event::Task(event)) = event {
                    let mut line = json!(event);
                    line["evt"] = "task".into();
                    this.send(&line).await;
                }
            }
            Some(event) = next_event(&mut this.turns) => {
                if let Ok(Event::Turn(turn)) = event {
                    this.send(&turn.to_line()).await;
                }
            }
        }
    }
}

async fn next_event(
    events: &mut Option<broadcast::Receiver<Event>>,
) -> Option<Result<Event, broadcast::error::RecvError>> {
    Some(events.as_mut()?.recv().await)
}

impl Connection {
    async fn greet(&mut self, owner: &str) {
        let now = jiff::ZonedDateTime::now();
        let time = (now.timestamp().as_second(), now.offset().seconds());
        self.send(&json!({"hello": Hello { version: 1, owner: owner.into(), time }})).await;
        self.heartbeat().await;
    }

    async fn heartbeat(&mut self) {
        let snapshot = self.handle.snapshot.borrow_and_update().clone();
        self.changed = false;
        let bytes = self.send(&snapshot).await;
        self.last_heartbeat = Instant::now();
        self.pace.spend(bytes, self.last_heartbeat);
    }

    fn subscribe(&mut self, topics: &[Topic], on: bool) {
        if topics.contains(&Topic::Heartbeat) && self.heartbeats != on {
            self.heartbeats = on;
            self.presence = on.then(|| self.handle.presence(self.who.clone()));
        }
        for (topic, events) in [(Topic::Turn, &mut self.turns), (Topic::Tasks, &mut self.tasks)] {
            if topics.contains(&topic) && events.is_some() != on {
                *events = on.then(|| self.handle.events.subscribe());
            }
        }
    }

    async fn refuse_long_line(mut self, input: &mut (impl tokio::io::AsyncRead + Unpin)) {
        let refusal = Refusal::new(Code::LineTooLong, "a line may be 1 MiB at most");
        self.send(&Ack::new("", None, Err(refusal))).await;
        let _ = self.out.shutdown().await;
        // Closing on unread input would fail the client's write before it has read the ack.
        let _ =
            timeout(Duration::from_secs(1), tokio::io::copy(input, &mut tokio::io::sink())).await;
    }

    /// Returns the length of the line.
    async fn send(&mut self, value: &impl Serialize) -> usize {
        let line = text::inert_json(serde_json::to_string(value).unwrap_or_default()) + "\n";
        self.deaf = self.deaf || self.out.write_all(line.as_bytes()).await.is_err();
        line.len()
    }
}
