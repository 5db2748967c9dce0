//! Where every part of the daemon reports its health, and sends events to the surfaces.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{broadcast, watch};

use super::{Event, Health, HealthState};

/// Leaves room for one event from every open task before any surface has read one.
const KEPT_EVENTS: usize = 1024;

#[derive(Clone)]
pub struct Reporter {
    /// The health of each part, by its name.
    health: watch::Sender<BTreeMap<String, Health>>,
    events: broadcast::Sender<Event>,
    /// Events that were sent before the surfaces started.
    held: Arc<Mutex<Option<Vec<Event>>>>,
}

impl Reporter {
    pub fn new() -> Self {
        let held = Arc::new(Mutex::new(Some(Vec::new())));
        Self { health: watch::Sender::default(), events: broadcast::Sender::new(KEPT_EVENTS), held }
    }

    /// Until this is called, events wait for the surfaces to subscribe.
    pub fn release_events(&self) {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        held.take().into_iter().flatten().for_each(|event| _ = self.events.send(event));
    }

    pub fn health(&self) -> watch::Ref<'_, BTreeMap<String, Health>> {
        self.health.borrow()
    }

    pub fn is_failing(&self, part: &str) -> bool {
        self.health().get(part).is_some_and(|health| health.state == HealthState::Failing)
    }

    pub fn set_health(&self, part: &'static str, health: Health) {
        if self.health().get(part) == Some(&health) {
            return;
        }
        match health.state {
            HealthState::Failing => tracing::warn!("{part}: {}", health.detail),
            _ => tracing::info!("{part}: {}", health.detail),
        }
        self.health.send_modify(|all| _ = all.insert(part.into(), health));
    }

    pub fn clear_health(&self, part: &str) {
        self.health.send_modify(|all| _ = all.remove(part));
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    pub fn emit(&self, event: Event) {
        match &mut *self.held.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(held) => held.push(event),
            None => _ = self.events.send(event),
        }
    }

    pub fn notify(&self, title: &str, body: &str) {
        self.emit(Event::Notice { title: title.into(), body: body.into() });
    }

    /// Marks the part as failing. The user gets only one notice until the part recovers.
    pub fn report_problem(&self, part: &'static str, title: &str, problem: String) {
        if !self.is_failing(part) {
            self.notify(title, &problem);
        }
        self.set_health(part, Health::failing(problem));
    }

    /// A damaged file stays in the status until the next start, for whoever missed the notice.
    pub fn report_set_aside(&self, what: String) {
        self.notify("ccbridge: a file was set aside", &what);
        tracing::warn!("{what}");
        self.health.send_modify(|all| {
            let earlier = all.remove("set-aside").map(|health| health.detail + " ");
            all.insert("set-aside".into(), Health::failing(earlier.unwrap_or_default() + &what));
        });
    }
}
