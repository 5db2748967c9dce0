//! The loop of one channel: it keeps the phone's cards in line with the requests, and acts on what
//! the user does there.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::card_content::{self, CardContent};
use super::escalation::Escalation;
use super::sent_cards::Reaction;
use super::state::{self, State, load_state, save_state};
use super::transport::{Failure, Heard, Input, InputResult, Listener, Sent, Step, Transport};
use super::{RECONNECT_WINDOW, message};
use crate::api::{Handle, Offer, Principal};
use crate::config::{Paths, Phone};
use crate::model::{Answer, Code, Health, Refusal, RequestId, TaskId, Via};
use crate::protocol::{TargetFields, command};
use crate::sys::backoff::Backoff;
use crate::view;

/// After a press, clearing its card must not compete with the hook for a core.
const HOOK_FIRST: Duration = Duration::from_millis(10);
/// An outage may last this long before a request that has no card yet is declined.
const BRIEF_OUTAGE: Duration = Duration::from_secs(5);
/// The same limit for a request that has a card, whose buttons work again after the outage.
const LONG_OUTAGE: Duration = Duration::from_secs(120);
/// The same limit for a pause that the server has asked for.
const BRIEF_PAUSE: Duration = Duration::from_secs(10);

enum Link {
    Connecting,
    Up,
    Down { since: Instant, failure: Failure },
}

pub struct Channel<T: Transport> {
    handle: Handle,
    paths: Paths,
    config: Phone,
    escalation: Escalation,
    address: T::Address,
    file: PathBuf,
    state: State<T::Address>,
    /// The state differs from the file.
    dirty: bool,
    /// For each background request, whether its card could answer it.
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
    report: Box<dyn Fn(Health) + Send + Sync>,
}

/// Runs a channel until its surface is told to stop. `place` is as for [`state::file`].
pub async fn run<T: Transport>(
    mut handle: Handle,
    config: Phone,
    paths: Paths,
    address: T::Address,
    place: &str,
) {
    let (file, reporter) = (state::file::<T>(&paths, place), handle.reporter.clone());
    state::abandon::<T>(&handle, &paths, Some(&file));
    let report = move |health| reporter.set_health(T::NAME, health);
    let channel = Channel::<T>::new(&handle, config, &paths, (address, file), report);
    tokio::select! {
        () = channel.serve() => {}
        _ = handle.stopping.changed() => {}
    }
    // Cards outlive the daemon, but not their channel's being turned off.
    super::clear_abandoned_cards(&handle, &paths);
}

impl<T: Transport> Channel<T> {
    pub fn new(
        handle: &Handle,
        config: Phone,
        paths: &Paths,
        (address, file): (T::Address, PathBuf),
        report: impl Fn(Health) + Send + Sync + 'static,
    ) -> Self {
        let mut state: State<T::Address> = load_state(&file);
        // The old cards' buttons lead elsewhere, or have other credentials.
        if state.address.as_ref().is_some_and(|before| *before != address) {
            state.cards.take_all_back();
        }
        if T::LIMITS.max_tries.is_some() {
            state.cards.give_up_tried();
        }
        Self {
            escalation: Escalation::new(handle, &config, paths, state.cards.delivered()),
            handle: handle.clone(),
            paths: paths.clone(),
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
            report: Box::new(report),
        }
    }

    pub async fn serve(mut self) {
        self.report(None);
        if !self.state.cards.is_empty() {
            sleep(RECONNECT_WINDOW).await;
        }
        let (transport, (tell, mut heard)) = (self.connect().await, mpsc::channel(64));
        let _listener =
            AbortOnDropHandle::new(tokio::spawn(transport.clone().listen(Listener(tell))));
        let (mut sending, mut early_replies) = (FuturesUnordered::new(), Vec::new());
        loop {
            self.sync_cards().await;
            let now = Instant::now();
            while sending.len() < T::LIMITS.sends_at_once && self.paused_until <= now {
                let Some(step) = self.state.cards.next(T::LIMITS, self.retry_at <= now) else {
                    // Drops the failure, since no send is left that could show a recovery.
                    self.failure.take_if(|it| {
                        !it.is_refusal() && self.retry_at <= now && sending.is_empty()
                    });
                    break;
                };
                let transport = transport.clone();
                sending.push(async move { (transport.send(&step).await, step) });
                self.dirty = true;
            }
            self.save();
            self.declare(now);
            self.report(Some(&transport));
            let wake_at = self.next_deadline(now);
            tokio::select! {
                biased;
                Some((result, step)) = sending.next() => {
                    self.on_sent(step, result).await;
                    // A transport that has replies sends one message at a time.
                    for reply in std::mem::take(&mut early_replies) {
                        self.on_heard(reply).await;
                    }
                }
                Some(heard) = heard.recv() => match heard {
                    // A message is in the chat before its send has returned its id.
                    Heard::Input(Input::Reply { to, .. }, _)
                        if !sending.is_empty() && !self.state.cards.knows(to) =>
                    {
                        early_replies.push(heard)
                    }
                    _ => self.on_heard(heard).await,
                },
                heard = self.escalation.changed() => {
                    if let Some(news) = self.escalation.news(heard).await {
                        let about = Some(news.about.clone()).filter(|_| news.takes_reply);
                        self.state.cards.note(T::announce(news), about, false);
                    }
                }
                Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => {}
            }
        }
    }

    async fn connect(&mut self) -> T {
        let mut backoff = Backoff::default();
        loop {
            match T::connect(&self.handle, &self.paths, &self.address).await {
                Ok(transport) => return transport,
                Err(failure) => self.on_heard(Heard::Down(failure)).await,
            }
            self.report(None);
            self.escalation.decline_all_for(backoff.next()).await;
        }
    }

    /// `None` if the request was just settled.
    async fn pages(&self, id: RequestId, bytes: usize) -> Option<VecDeque<CardContent>> {
        let (detail, message) = self.escalation.read(id, bytes).await?;
        Some(match self.config.details {
            true => card_content::pages(&detail, message, T::LIMITS, bytes),
            false => [CardContent { message, ..CardContent::default() }].into(),
        })
    }

    /// Brings the cards in line with the requests.
    async fn sync_cards(&mut self) {
        let (due, bytes) = (self.escalation.due().await, T::LIMITS.body_bytes);
        self.dirty |= self.state.cards.keep(|id| self.escalation.takes(id));
        self.answerable.retain(|&id, _| self.escalation.takes(id));
        let snapshot = self.escalation.snapshot();
        let background =
            snapshot.requests.iter().filter(|it| it.background && T::LIMITS.buttons > 0);
        for id in background.map(|request| request.id()).filter(|&id| self.escalation.takes(id)) {
            if !self.answerable.contains_key(&id)
                && let Some(pages) = self.pages(id, bytes).await
            {
                self.answerable.insert(id, pages.iter().all(CardContent::can_answer));
            }
        }
        self.state.cards.waiting.clear();
        for id in due.iter().map(|request| request.id()) {
            let cards = &mut self.state.cards;
            if cards.has(id) {
                continue;
            } else if !cards.waiting.is_empty() || !cards.has_room(T::LIMITS) {
                cards.waiting.push(id);
            } else if let Some(pages) = self.pages(id, bytes).await {
                self.state.cards.add(id, pages, T::LIMITS);
            }
        }
    }

    async fn on_heard(&mut self, heard: Heard) {
        match heard {
            Heard::Input(input, reply) => self.on_input(input, reply).await,
            Heard::Say(message) => self.state.cards.note(message, None, true),
            Heard::Up => {
                self.link = Link::Up;
                if self.failure.take_if(|failure| !failure.asks_for_pause()).is_some() {
                    self.retry_at = Instant::now();
                }
            }
            Heard::Down(failure) => {
                let since = self.down_since().unwrap_or_else(Instant::now);
                self.link = Link::Down { since, failure };
            }
        }
    }

    async fn on_input(&mut self, input: Input, reply: oneshot::Sender<InputResult>) {
        self.dirty = true;
        let who = Principal::person(Via::Phone, T::NAME);
        let outcome = match self.state.cards.on_input(input) {
            Reaction::Done(outcome) => outcome,
            Reaction::Answer(id, answer, title) => {
                let (is_grant, words) = (matches!(answer, Answer::Grant(_)), taken(&answer));
                match self.handle.ask(who, command::answer(id, answer)).await {
                    Ok(_) => InputResult::Taken(words),
                    Err(refusal) if refusal.code == Code::UnknownId => {
                        InputResult::TooLate { title }
                    }
                    Err(refusal) => {
                        // The request's other answers may still be taken.
                        if is_grant {
                            self.state.cards.forget(id);
                        }
                        InputResult::NotTaken { title, why: message::short(&refusal.message, 300) }
                    }
                }
            }
            Reaction::Deliver { to, text } => {
                self.escalation.follow(to.clone());
                // A session may take seconds to take it, which must hold up no card.
                let delivery = deliver(self.handle.clone(), who, to, text);
                let failed = |refusal: Refusal| {
                    format!("Not sent: {}", message::short(&refusal.message, 300))
                };
                tokio::spawn(async move {
                    reply.send(InputResult::Delivered(delivery.await.unwrap_or_else(failed)))
                });
                return;
            }
        };
        let _ = reply.send(outcome);
        self.paused_until = self.paused_until.max(Instant::now() + HOOK_FIRST);
    }

    async fn on_sent(&mut self, step: Step, result: Result<Sent, Failure>) {
        self.dirty = true;
        self.paused_until = self.paused_until.max(Instant::now() + T::LIMITS.spacing);
        let failure = match result {
            Ok(sent) => {
                self.state.cards.done(&step, sent, T::LIMITS);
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
        self.retry_at = Instant::now() + failure.pause(self.failures);
        if failure.asks_for_pause() {
            self.paused_until = self.paused_until.max(self.retry_at);
        }
        self.state.cards.failed(&step, &failure, T::LIMITS);
        self.failure = Some(failure);
    }

    /// Shortens a message that was too long. Returns whether there is a shorter one to send.
    async fn shorten(&mut self, step: &Step, posted: bool) -> bool {
        match step {
            Step::Post { id, .. } => {
                let Some(bytes) = self.state.cards.shorter_size(step, T::LIMITS) else {
                    return false;
                };
                let pages = self.pages(*id, bytes).await;
                pages
                    .map(|pages| self.state.cards.replace_with_shorter(*id, pages, posted))
                    .is_some()
            }
            Step::Note(note) => !posted && self.state.cards.shorten_note(&note.key),
            Step::Clear(_) | Step::Summary { .. } => false,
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
        let can_post = outage < BRIEF_OUTAGE && self.paused_until <= now + BRIEF_PAUSE;
        let (cards, answerable) = (&self.state.cards, &self.answerable);
        self.escalation.declare(|request| match request.id() {
            id if answerable.get(&id) == Some(&false) || cards.is_lost(id, T::LIMITS) => {
                Offer::Declined
            }
            id if cards.is_posted(id) && outage < LONG_OUTAGE => Offer::Held(self.config.hold_ms),
            _ if !can_post => Offer::Declined,
            id if cards.is_delivered(id) => Offer::Held(self.config.hold_ms),
            _ => Offer::Expected,
        });
    }

    fn save(&mut self) {
        if std::mem::take(&mut self.dirty) {
            let can_be_cleared = T::LIMITS.buttons > 0 && self.state.cards.has_cards_out();
            self.state.address = can_be_cleared.then(|| self.address.clone());
            save_state(&self.file, &self.state);
        }
    }

    fn report(&mut self, transport: Option<&T>) {
        let old =
            if self.state.cards.cannot_clear { ", which is too old to clear cards" } else { "" };
        let health = match (&self.link, &self.failure, transport) {
            (Link::Down { failure, .. }, ..) | (_, Some(failure), _) => {
                Health::failing(failure.to_string())
            }
            (Link::Up, None, Some(transport)) => {
                Health::ok(format!("{}{old}", transport.describe()))
            }
            (Link::Connecting | Link::Up, None, _) => Health::off("connecting"),
        };
        if self.health.replace(health.clone()).as_ref() != Some(&health) {
            (self.report)(health);
        }
    }
}

fn taken(answer: &Answer) -> &'static str {
    match answer {
        Answer::Once | Answer::Grant(_) => "Approval sent",
        Answer::Deny(_) => "Denial sent",
        Answer::Choices(_) | Answer::Pass => "Answer sent",
    }
}

/// Sends the text to a session or a task, and says what became of it.
async fn deliver(
    handle: Handle,
    who: Principal,
    to: String,
    text: String,
) -> Result<String, Refusal> {
    if to.parse::<TaskId>().is_ok() {
        let send = command::TaskSend { task_id: to, text, caller: Default::default() };
        return Ok(view::task::sent(&handle.ask(who, send).await?.task).1);
    }
    let send = command::Send { target: TargetFields::named_or_only(Some(to)), text, wait: false };
    Ok(view::sent(&handle.ask(who, send).await?.sent).1)
}
