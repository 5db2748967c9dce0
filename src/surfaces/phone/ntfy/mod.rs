//! Cards with buttons, by way of an ntfy server. The daemon only connects outward.

mod card_content;
mod sent_cards;
mod server;
mod state;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use sent_cards::Step;
use server::{Address, Failure, Server};
use state::State;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::escalation::Escalation;
use super::message::BODY_BYTES;
use super::{RECONNECT_WINDOW, load_state, save_state};
use crate::api::{Handle, Offer, Principal};
use crate::config::{Paths, Phone};
use crate::model::{Code, Event, Health, RequestId, Via};
use crate::protocol::command;
use crate::sys::backoff::Backoff;

pub const NAME: &str = "ntfy";
/// The server's rate limit refills one request every five seconds. It bans clients that persist.
const BUSY_PAUSE: Duration = Duration::from_secs(10);
const QUOTA_PAUSE: Duration = Duration::from_secs(1800);
/// After a tap, clearing its card must not compete with the hook for a core.
const HOOK_FIRST: Duration = Duration::from_millis(10);
/// An outage may last this long before a request that has no card yet is declined.
const BRIEF_OUTAGE: Duration = Duration::from_secs(5);
/// The same limit for a request that has a card, whose buttons work again after the outage.
const LONG_OUTAGE: Duration = Duration::from_secs(120);

enum Link {
    Connecting,
    Up,
    Down { since: Instant, failure: Failure },
}

enum StreamEvent {
    Up,
    Tap(String),
    Down(Failure),
}

struct Channel {
    handle: Handle,
    config: Phone,
    escalation: Escalation,
    address: Address,
    file: PathBuf,
    state: State,
    /// The state differs from the file.
    dirty: bool,
    /// For each background request, whether buttons can answer it.
    answerable: BTreeMap<RequestId, bool>,
    link: Link,
    /// The last send failure, kept while it may still apply.
    failure: Option<Failure>,
    /// The number of consecutive send failures.
    failures: u32,
    /// Nothing is sent before this time. What has failed also waits for `retry_at`.
    paused_until: Instant,
    retry_at: Instant,
    health: Option<Health>,
}

pub async fn run(mut handle: Handle, config: Phone, paths: Paths) {
    let file = state::file(&config, &paths);
    tokio::spawn(state::abandon(&paths, Some(&file)));
    let channel = Channel::new(&handle, config, &paths, file);
    tokio::select! {
        () = channel.serve() => {}
        _ = handle.stopping.changed() => {}
    }
    // Cards outlive the daemon, but are cleared if ntfy is off. A new topic clears them itself.
    if handle.config.borrow().emit.phone.ntfy.topic.0.is_empty() {
        tokio::spawn(state::abandon(&paths, None));
    }
}

/// Clears the cards that remain if ntfy was turned off while no daemon ran.
pub fn clear_cards(paths: &Paths) -> impl Future<Output = ()> + use<> {
    state::abandon(paths, None)
}

impl Channel {
    fn new(handle: &Handle, config: Phone, paths: &Paths, file: PathBuf) -> Self {
        let (mut state, address) = (load_state::<State>(&file), Address::of(&config.ntfy));
        // The old cards' buttons have another reply topic or other credentials.
        if state.address.as_ref().is_some_and(|before| *before != address) {
            state.cards.take_all_back();
        }
        Self {
            escalation: Escalation::new(handle, &config, paths, state.cards.delivered()),
            handle: handle.clone(),
            config,
            address,
            file,
            state,
            dirty: true,
            answerable: BTreeMap::new(),
            link: Link::Connecting,
            failure: None,
            failures: 0,
            paused_until: Instant::now(),
            retry_at: Instant::now(),
            health: None,
        }
    }

    async fn serve(mut self) {
        self.report();
        if !self.state.cards.is_empty() {
            sleep(RECONNECT_WINDOW).await;
        }
        let (server, (tell, mut heard)) = (self.connect().await, mpsc::channel(64));
        let _listener = AbortOnDropHandle::new(tokio::spawn(listen(server.clone(), tell)));
        let mut sending: Option<BoxFuture<(Step, Result<bool, Failure>)>> = None;
        loop {
            self.sync_cards().await;
            let now = Instant::now();
            if sending.is_none() && self.paused_until <= now {
                if let Some(step) = self.state.cards.next(self.retry_at <= now) {
                    let server = server.clone();
                    sending =
                        Some(Box::pin(
                            async move { (step.clone(), server.carry_out(&step).await) },
                        ));
                    self.dirty = true;
                } else if self.retry_at <= now {
                    // Drops the failure, since no send is left that could show a recovery.
                    self.failure.take_if(|failure| !failure.is_refusal());
                }
            }
            self.save();
            self.declare(now);
            self.report();
            let wake_at = self.next_deadline(now);
            tokio::select! {
                biased;
                Some(heard) = heard.recv() => self.on_heard(heard).await,
                Some((step, result)) = OptionFuture::from(sending.as_mut()) => {
                    sending = None;
                    self.on_sent(step, result).await;
                }
                heard = self.escalation.changed() => {
                    if let Some(news) = self.escalation.news(heard).await {
                        self.state.cards.note(news.message);
                    }
                }
                Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => {}
            }
        }
    }

    async fn connect(&mut self) -> Server {
        let keepalive = Duration::from_millis(self.config.ntfy.keepalive_ms.get().into());
        let mut backoff = Backoff::default();
        loop {
            match Server::new(self.address.clone(), Some(keepalive)).await {
                Ok(server) => return server,
                Err(failure) => self.on_heard(StreamEvent::Down(failure)).await,
            }
            self.report();
            self.escalation.decline_all_for(backoff.next()).await;
        }
    }

    /// Brings the cards in line with the requests.
    async fn sync_cards(&mut self) {
        let (due, cards) = (self.escalation.due().await, &mut self.state.cards);
        self.dirty |= cards.keep(|id| self.escalation.takes(id));
        self.answerable.retain(|&id, _| self.escalation.takes(id));
        let snapshot = self.escalation.snapshot();
        let background = snapshot.requests.iter().filter(|request| request.background);
        for id in background.map(|request| request.id()).filter(|&id| self.escalation.takes(id)) {
            if !self.answerable.contains_key(&id)
                && let Some((detail, message)) = self.escalation.read(id, BODY_BYTES).await
            {
                let pages = card_content::pages(&detail, message, self.config.details, BODY_BYTES);
                self.answerable.insert(id, pages.iter().all(|page| !page.buttons.is_empty()));
            }
        }
        for id in due.iter().map(|request| request.id()) {
            if cards.has_room_for(id)
                && let Some((detail, message)) = self.escalation.read(id, BODY_BYTES).await
            {
                cards.add(
                    id,
                    card_content::pages(&detail, message, self.config.details, BODY_BYTES),
                );
            }
        }
    }

    async fn on_heard(&mut self, heard: StreamEvent) {
        match heard {
            StreamEvent::Tap(secret) => self.on_tap(&secret).await,
            StreamEvent::Up => {
                self.link = Link::Up;
                if self.failure.take_if(|failure| !failure.asks_for_pause()).is_some() {
                    self.retry_at = Instant::now();
                }
            }
            StreamEvent::Down(failure) => {
                let since = self.down_since().unwrap_or_else(Instant::now);
                self.link = Link::Down { since, failure };
            }
        }
    }

    async fn on_tap(&mut self, secret: &str) {
        self.dirty = true;
        if let Some((id, answer, title)) = self.state.cards.on_tap(secret) {
            let who = Principal::person(Via::Phone, NAME);
            match self.handle.ask(who, command::answer(id, answer)).await {
                Ok(_) => {}
                Err(refusal) if refusal.code == Code::UnknownId => {
                    self.state.cards.too_late(&title)
                }
                Err(_) => self.state.cards.not_taken(&title),
            }
        }
        self.paused_until = self.paused_until.max(Instant::now() + HOOK_FIRST);
    }

    async fn on_sent(&mut self, step: Step, result: Result<bool, Failure>) {
        self.dirty = true;
        let failure = match result {
            Ok(knows_sequences) => {
                self.state.cards.done(&step);
                if let Step::Post(..) = step {
                    self.state.cards.cannot_clear = !knows_sequences;
                }
                // A server can take a clear and still refuse every card.
                self.failure.take_if(|it| !(it.is_refusal() && matches!(step, Step::Clear(_))));
                return (self.failures, self.retry_at) = (0, Instant::now());
            }
            Err(failure) => failure,
        };
        if let Failure::TooLong { posted, .. } = failure
            && self.shorten(&step, posted).await
        {
            return;
        }
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Instant::now() + pause(&failure, self.failures);
        if failure.asks_for_pause() {
            self.paused_until = self.retry_at;
        }
        self.state.cards.failed(&step, &failure);
        if matches!(failure, Failure::DailyQuota)
            && !matches!(self.failure, Some(Failure::DailyQuota))
        {
            self.handle.reporter.emit(Event::Notice {
                title: "ccbridge: ntfy's daily quota is used up".into(),
                body:
                    "No request reaches your phone until it is renewed. You can still answer here."
                        .into(),
            });
        }
        self.failure = Some(failure);
    }

    /// Shortens a message that was too long. Returns whether there is a shorter one to send.
    async fn shorten(&mut self, step: &Step, posted: bool) -> bool {
        let cards = &mut self.state.cards;
        match *step {
            Step::Post(id, ..) => {
                let Some(bytes) = cards.shorter_size(step) else { return false };
                if let Some((detail, message)) = self.escalation.read(id, bytes).await {
                    let pages = card_content::pages(&detail, message, self.config.details, bytes);
                    cards.replace_with_shorter(id, pages, posted);
                    return true;
                }
                false
            }
            Step::Note(_) => !posted && cards.shorten_note(),
            Step::Clear(_) => false,
        }
    }

    fn down_since(&self) -> Option<Instant> {
        match self.link {
            Link::Down { since, .. } => Some(since),
            Link::Connecting | Link::Up => None,
        }
    }

    fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let outages = self.down_since().map(|since| [since + BRIEF_OUTAGE, since + LONG_OUTAGE]);
        let all = outages.into_iter().flatten().chain([self.paused_until, self.retry_at]);
        all.filter(|&at| at > now).min()
    }

    fn declare(&mut self, now: Instant) {
        let outage = self.down_since().map_or(Duration::ZERO, |since| now - since);
        let can_post = outage < BRIEF_OUTAGE && self.paused_until <= now + BUSY_PAUSE;
        let (cards, answerable) = (&self.state.cards, &self.answerable);
        self.escalation.declare(|request| match request.id() {
            id if answerable.get(&id) == Some(&false) || cards.is_lost(id) => Offer::Declined,
            id if cards.is_posted(id) && outage < LONG_OUTAGE => Offer::Held(self.config.hold_ms),
            _ if !can_post => Offer::Declined,
            id if cards.is_delivered(id) => Offer::Held(self.config.hold_ms),
            _ => Offer::Expected,
        });
    }

    fn save(&mut self) {
        if std::mem::take(&mut self.dirty) {
            self.state.address = self.state.cards.has_cards_out().then(|| self.address.clone());
            save_state(&self.file, &self.state);
        }
    }

    fn report(&mut self) {
        let old =
            if self.state.cards.cannot_clear { ", which is too old to clear cards" } else { "" };
        let health = match (&self.link, &self.failure) {
            (Link::Down { failure, .. }, _) | (_, Some(failure)) => {
                Health::failing(failure.to_string())
            }
            (Link::Up, None) => Health::ok(format!("connected to the server{old}")),
            (Link::Connecting, None) => Health::off("connecting"),
        };
        if self.health.replace(health.clone()).as_ref() != Some(&health) {
            self.handle.reporter.set_health(NAME, health);
        }
    }
}

fn pause(failure: &Failure, failures: u32) -> Duration {
    match failure {
        Failure::DailyQuota => QUOTA_PAUSE,
        Failure::Busy(asked) => asked.unwrap_or(BUSY_PAUSE).max(Backoff::after(failures)),
        _ => Backoff::after(failures),
    }
}

async fn listen(server: Server, tell: mpsc::Sender<StreamEvent>) {
    let mut failures = 0_u32;
    loop {
        let began = Instant::now();
        let Err(failure) = pass_on_taps(&server, &tell).await;
        let was_sound = began.elapsed() > Duration::from_secs(30);
        failures = if was_sound { 1 } else { failures.saturating_add(1) };
        let pause = pause(&failure, failures);
        let _ = tell.send(StreamEvent::Down(failure)).await;
        sleep(pause).await;
    }
}

async fn pass_on_taps(
    server: &Server,
    tell: &mpsc::Sender<StreamEvent>,
) -> Result<std::convert::Infallible, Failure> {
    let mut taps = server.subscribe().await?;
    // The first line only says that the stream is open.
    taps.next().await?;
    let _ = tell.send(StreamEvent::Up).await;
    loop {
        if let Some(secret) = taps.next().await? {
            let _ = tell.send(StreamEvent::Tap(secret)).await;
        }
    }
}
