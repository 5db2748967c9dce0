//! Desktop notifications.

mod board;
mod bus;
mod card;
mod style;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use board::{Board, Step};
use bus::{Bus, Server, Signal};
use futures_util::future::OptionFuture;
use tokio::sync::{broadcast, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::handle::Presence;
use super::{Call, Handle, Who};
use crate::config::{Notify, Paths};
use crate::focus;
use crate::protocol::{
    Answer, Choice, Code, Event, Health, Refusal, RequestId, Snapshot, Target, Via,
};

pub const NAME: &str = "desktop";

/// A server that takes longer over a call counts as unable to bring an answer.
const SLOW: Duration = Duration::from_secs(2);
const MAX_NOTICES: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(4);

struct Desktop {
    handle: Handle,
    config: Notify,
    home: PathBuf,
    /// Lists the cards on screen, for the next daemon to close should this one be killed.
    leftovers: PathBuf,
    bus: Option<Bus>,
    server: Option<Server>,
    reach: Reach,
    board: Board,
    notices: VecDeque<Event>,
    /// The server is worth looking for even with nothing to show.
    look: bool,
    retry: Duration,
    retry_at: Instant,
}

/// Tells the daemon whether an answer could come from here.
struct Reach {
    handle: Handle,
    presence: Option<Presence>,
    health: Health,
}

impl Reach {
    fn set(&mut self, reachable: bool, health: Health) {
        if reachable != self.presence.is_some() {
            self.presence = reachable.then(|| self.handle.presence(who("")));
        }
        if self.health != health {
            self.health = health.clone();
            self.handle.tell(Call::Health(NAME, health));
        }
    }

    /// Never gives up on a call: a frozen server would still post the card when it wakes, and
    /// nothing would know its id to close it.
    async fn patiently<T>(&mut self, call: impl Future<Output = T>) -> T {
        let mut call = std::pin::pin!(call);
        if let Ok(result) = timeout(SLOW, &mut call).await {
            return result;
        }
        let (reachable, health) = (self.presence.is_some(), self.health.clone());
        self.set(false, Health::failing("the notification server does not answer"));
        let result = call.await;
        self.set(reachable, health);
        result
    }
}

fn who(client: &str) -> Who {
    Who::at(Via::Desktop, client)
}

/// Returns when the daemon stops.
pub fn run(handle: Handle, config: Notify, paths: &Paths) -> impl Future<Output = ()> + use<> {
    // Before the first poll, so that no early event or request finds the desktop absent.
    let events = handle.events.subscribe();
    let mut reach = Reach { handle: handle.clone(), presence: None, health: Health::off("") };
    reach.set(true, Health::off("looking for a notification server"));
    let desktop = Desktop {
        handle,
        config,
        home: paths.home.clone(),
        leftovers: paths.runtime.join("notifications"),
        bus: None,
        server: None,
        reach,
        board: Board::default(),
        notices: VecDeque::new(),
        look: true,
        retry: FIRST_RETRY,
        retry_at: Instant::now(),
    };
    desktop.run(events)
}

impl Desktop {
    async fn run(mut self, mut events: broadcast::Receiver<Event>) {
        let mut more = true;
        loop {
            let ready = self.retry_at <= Instant::now();
            let held_until = self.board.release(Instant::now());
            tokio::select! {
                biased;
                Some(Some(signal)) = OptionFuture::from(self.server.as_mut().map(|s| s.signals.recv())) => {
                    self.on_signal(signal);
                }
                _ = self.handle.stopping.changed() => return self.clear().await,
                Some(owner) = OptionFuture::from(self.bus.as_mut().map(Bus::next_owner)) => self.on_owner(owner),
                Ok(event) = events.recv() => self.on_event(event),
                () = std::future::ready(()), if more && ready => {
                    more = self.work().await;
                    continue;
                }
                // With no bus there is no signal to wait for, and polling would cost wake-ups.
                Ok(()) = self.handle.snapshot.changed() => self.look |= self.bus.is_none(),
                () = sleep_until(self.retry_at), if more => {}
                Some(()) = OptionFuture::from(held_until.map(sleep_until)) => {}
            }
            more = true;
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::Clicked(id, key) if key == card::FOCUS => self.focus(id),
            Signal::Clicked(id, key) => {
                let number = key.strip_prefix(card::CHOICE).and_then(|number| number.parse().ok());
                match (key.as_str(), number) {
                    (card::ONCE, _) => self.answer(id, Answer::Once),
                    (card::ALWAYS, _) => self.answer(id, Answer::Always),
                    (card::DENY, _) => self.answer(id, Answer::Deny(None)),
                    (_, Some(number)) => {
                        self.answer(id, Answer::Choices(vec![Choice::One(number)]))
                    }
                    _ => {}
                }
            }
            // Always text: a plan must not be approved by a stray digit.
            Signal::Replied(id, text) => self.answer(id, Answer::Choices(vec![Choice::Text(text)])),
            Signal::Closed { id, by_user } => {
                if let Some(request) = self.board.closed(id, by_user) {
                    self.handle.tell(Call::Dismissed(request));
                }
                self.note_leftovers();
            }
        }
    }

    fn answer(&self, id: u32, answer: Answer) {
        if let (Some(request), Some(server)) = (self.board.request_of(id), &self.server) {
            let (target, who) = (Target::Id(request.to_string()), who(&server.title));
            let (reply, outcome) = oneshot::channel();
            self.handle.tell(Call::Answer(target, answer, who, reply));
            self.tell_if_refused(outcome);
        }
    }

    fn focus(&self, id: u32) {
        let named = self
            .board
            .request_of(id)
            .map(|request| request.to_string())
            .or(self.board.session_of(id));
        if let Some(named) = named {
            let (reply, outcome) = oneshot::channel();
            self.handle.tell(Call::Focus(Target::Named(named), who(""), reply));
            self.tell_if_refused(outcome);
        }
    }

    /// The click has closed its card, so silence would look like success. One that came late needs no word.
    fn tell_if_refused<T: Send + 'static>(&self, outcome: oneshot::Receiver<Result<T, Refusal>>) {
        let events = self.handle.events.clone();
        tokio::spawn(async move {
            if let Ok(Err(refusal)) = outcome.await
                && refusal.code != Code::UnknownId
            {
                let _ =
                    events.send(Event::Notice { title: "ccbridge".into(), body: refusal.message });
            }
        });
    }

    /// How long to keep a request's card back, because its prompt is in front of the user.
    async fn hold_for(&self, id: RequestId, snapshot: &Snapshot) -> Option<Duration> {
        let delay = Duration::from_millis(self.config.in_view_delay_ms.min(u32::MAX.into()));
        let request = snapshot.requests.iter().find(|request| request.id() == id)?;
        let age = jiff::Timestamp::now().as_second().abs_diff(request.since);
        let exempt = delay.is_zero()
            || request.background
            || request.is_selftest()
            || age > delay.as_secs() + 1;
        let session =
            snapshot.session_of(request).filter(|session| !exempt && !session.unattended)?;
        focus::in_view(session).await.then_some(delay)
    }

    fn on_owner(&mut self, change: Option<Option<String>>) {
        let current = self.server.as_ref().map(|server| &server.owner);
        match change {
            Some(owner) if owner.is_some() && owner.as_ref() == current => return,
            Some(_) => {}
            None => self.bus = None,
        }
        self.server = None;
        self.board.reset();
        (self.look, self.retry_at) = (true, Instant::now());
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Done(_) if self.config.turn_done.enabled => self.notices.push_back(event),
            Event::Notice { .. } => self.notices.push_back(event),
            Event::Task(event) => self
                .notices
                .extend(event.notice().map(|(title, body)| Event::Notice { title, body })),
            _ => {}
        }
        // With no desktop nothing takes them.
        self.notices.drain(..self.notices.len().saturating_sub(MAX_NOTICES));
    }

    /// Does one thing, and returns whether there may be more to do.
    async fn work(&mut self) -> bool {
        let result =
            if self.server.is_some() { self.step().await } else { self.find_server().await };
        result.unwrap_or_else(|health| {
            self.reach.set(false, health);
            // Stale by the time that a desktop appears.
            self.notices.retain(|event| !matches!(event, Event::Done(_)));
            self.retry_at = Instant::now() + self.retry;
            self.retry = (self.retry * 2).min(LAST_RETRY);
            !self.board.wanted(&self.handle.snapshot.borrow()).is_empty()
        })
    }

    async fn find_server(&mut self) -> Result<bool, Health> {
        let snapshot = self.handle.snapshot.borrow().clone();
        let needed = !self.notices.is_empty() || !self.board.wanted(&snapshot).is_empty();
        if !std::mem::take(&mut self.look) && !needed {
            return Ok(false);
        }
        let bus = match &mut self.bus {
            Some(bus) => bus,
            none => {
                let connected = self.reach.patiently(Bus::connect()).await;
                none.insert(connected.map_err(|e| Health::off(format!("no session bus ({e})")))?)
            }
        };
        let Some(server) = self.reach.patiently(bus.server()).await.map_err(failing)? else {
            if !bus.can_start_server().await {
                self.reach.set(false, Health::off("no notification server is running"));
                self.notices.retain(|event| !matches!(event, Event::Done(_)));
                return Ok(false);
            }
            // Only when needed: at login it could take the name before the desktop's own server.
            if needed {
                self.reach.patiently(bus.start_server()).await.map_err(failing)?;
                self.retry_at = Instant::now() + FIRST_RETRY;
            }
            self.reach.set(true, Health::ok("the bus starts a notification server when needed"));
            return Ok(needed);
        };
        let leftovers = fs::read_to_string(&self.leftovers).unwrap_or_default();
        let mut words = leftovers.split_whitespace();
        if words.next() == Some(&server.instance) {
            for id in words.filter_map(|id| id.parse().ok()) {
                self.reach.patiently(server.close(id)).await;
            }
        }
        self.reach.set(true, Health::ok(&server.title));
        self.server = Some(server);
        self.note_leftovers();
        Ok(true)
    }

    async fn step(&mut self) -> Result<bool, Health> {
        let Some(server) = &self.server else { return Ok(true) };
        let snapshot = self.handle.snapshot.borrow_and_update().clone();
        let (style, urgency) = (&server.style, self.config.urgency);
        match self.board.next(&snapshot, style.few_slots) {
            Some(Step::Close(id)) => self.reach.patiently(server.close(id)).await,
            Some(Step::Show(request)) => {
                if self.board.first_look(request)
                    && let Some(delay) = self.hold_for(request, &snapshot).await
                {
                    self.board.hold(request, Instant::now() + delay);
                    return Ok(true);
                }
                let Ok(detail) = self.handle.ask(|reply| Call::Detail(request, reply)).await else {
                    self.board.skip(request);
                    return Ok(true);
                };
                let card = card::request(&detail, &snapshot, &self.home, style, urgency);
                let id = self.reach.patiently(server.post(&card, None)).await.map_err(failing)?;
                self.board.shown(request, id);
            }
            Some(Step::Summarise(requests, replaces)) => {
                let card = card::summary(&requests, &snapshot, style, urgency);
                let id =
                    self.reach.patiently(server.post(&card, replaces)).await.map_err(failing)?;
                self.board.summarised(requests, id);
            }
            None => {
                let (card, session) = match self.notices.pop_front() {
                    Some(Event::Notice { title, body }) => {
                        (card::notice(&title, &body, style), None)
                    }
                    Some(Event::Done(done)) if focus::in_view(&done.session).await => {
                        return Ok(true);
                    }
                    Some(Event::Done(done)) => {
                        let card =
                            card::done(&done, &self.home, style, self.config.turn_done.expire_ms);
                        (card, Some(done.session.id.clone()))
                    }
                    _ => return Ok(false),
                };
                if let Some(id) = self.board.evict_notice(style.few_slots) {
                    self.reach.patiently(server.close(id)).await;
                }
                if self.board.has_room_for_notice(style.few_slots) {
                    let id =
                        self.reach.patiently(server.post(&card, None)).await.map_err(failing)?;
                    self.board.noticed(session, id);
                }
            }
        }
        self.retry = FIRST_RETRY;
        self.reach.set(true, Health::ok(&server.title));
        self.note_leftovers();
        Ok(true)
    }

    /// The runtime folder is in memory, so this is no wait for a disk.
    fn note_leftovers(&self) {
        if let Some(server) = &self.server {
            let ids: Vec<_> = self.board.live_ids().iter().map(u32::to_string).collect();
            let _ = fs::write(&self.leftovers, format!("{} {}", server.instance, ids.join(" ")));
        }
    }

    /// The buttons of a card die with the connection that posted it.
    async fn clear(mut self) {
        if let Some(server) = &self.server {
            for id in self.board.live_ids() {
                server.close(id).await;
            }
        }
        self.board.reset();
        self.note_leftovers();
    }
}

fn failing(error: zbus::Error) -> Health {
    Health::failing(error.to_string())
}
