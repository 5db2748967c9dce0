//! One connection to `ctrl.sock`.
//!
//! Each has its own task and holds one outgoing line at a time, so a reader that stalls delays
//! only itself, and gets the newest heartbeat when it wakes.

mod commands;
mod feed;
mod heartbeat;
mod output;
mod pace;

use std::sync::Arc;
use std::time::Duration;

use feed::Subscription;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use output::Output;
use pace::Pace;
use serde_json::json;
use tokio::net::UnixStream;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use super::handle::Presence;
use super::{Handle, Who};
use crate::model::{Code, MessageReply, Refusal};
use crate::protocol::{Ack, Hello, MAX_LINE, Topic};

pub use feed::Feed;

const KEEPALIVE: Duration = Duration::from_secs(10);

pub const NAME: &str = "ctrl";

struct Connection {
    handle: Handle,
    who: Who,
    feed: Arc<Feed>,
    out: Output,
    heartbeats: bool,
    presence: Option<Presence>,
    turns: Option<Subscription>,
    tasks: Option<Subscription>,
    /// Of the messages that it waits for.
    replies: FuturesUnordered<oneshot::Receiver<MessageReply>>,
    /// A heartbeat is owed, and waits for the pace.
    changed: bool,
    pace: Pace,
    last_heartbeat: Instant,
}

pub async fn serve(stream: UnixStream, who: Who, handle: Handle, feed: Arc<Feed>, owner: Arc<str>) {
    let (input, out) = stream.into_split();
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE);
    let mut lines = FramedRead::with_capacity(input, codec, 1024);
    let now = Instant::now();
    let mut this = Connection {
        handle,
        replies: FuturesUnordered::new(),
        who,
        feed,
        out: Output::new(out),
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
    let mut hang_up: Option<BoxFuture<()>> = None;
    loop {
        let due = if this.changed { this.pace.ready_at() } else { this.last_heartbeat + KEEPALIVE };
        tokio::select! {
            line = lines.next(), if hang_up.is_none() => match line {
                Some(Ok(line)) => {
                    this.execute(&line).await;
                    // Lines that came together would otherwise hold up every hook's keepalive.
                    tokio::task::yield_now().await;
                }
                Some(Err(AnyDelimiterCodecError::MaxChunkLengthExceeded)) => {
                    return this.refuse_long_line(lines.get_mut()).await;
                }
                _ if !this.expects_more() => return,
                _ => (hang_up, this.presence) = (Some(this.out.hang_up().boxed()), None),
            },
            Some(()) = OptionFuture::from(hang_up.as_mut()) => return,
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
                    this.out.send(&handled).await;
                }
            }
            Some(line) = next_event(&mut this.tasks) => this.out.write(&[&*line, "\n"]).await,
            Some(line) = next_event(&mut this.turns) => this.out.write(&[&*line, "\n"]).await,
        }
        if hang_up.is_some() && !this.expects_more() {
            return;
        }
    }
}

async fn next_event(subscription: &mut Option<Subscription>) -> Option<Arc<str>> {
    subscription.as_mut()?.next().await
}

impl Connection {
    fn expects_more(&self) -> bool {
        let subscribed = self.heartbeats || self.turns.is_some() || self.tasks.is_some();
        !self.out.closed && (subscribed || !self.replies.is_empty())
    }

    async fn greet(&mut self, owner: &str) {
        let now = jiff::ZonedDateTime::now();
        let time = (now.timestamp().as_second(), now.offset().seconds());
        self.out.send(&json!({"hello": Hello { version: 1, owner: owner.into(), time }})).await;
        self.heartbeat().await;
    }

    async fn heartbeat(&mut self) {
        let heartbeat = self.feed.heartbeat(&self.handle.snapshot.borrow_and_update());
        self.changed = false;
        self.out.write(&heartbeat).await;
        let bytes = heartbeat.iter().map(|piece| piece.len()).sum();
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
                *events = on.then(|| self.feed.subscribe(topic, &self.handle));
            }
        }
    }

    async fn refuse_long_line(mut self, input: &mut (impl tokio::io::AsyncRead + Unpin)) {
        let refusal = Refusal::new(Code::LineTooLong, "a line may be 1 MiB at most");
        self.out.send(&Ack::new("", None, Err(refusal))).await;
        self.out.shut_down().await;
        // Closing on unread input would fail the client's write before it has read the ack.
        let _ =
            timeout(Duration::from_secs(1), tokio::io::copy(input, &mut tokio::io::sink())).await;
    }
}
