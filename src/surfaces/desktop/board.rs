//! Which notifications should be on screen: a plain state machine, one step at a time.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use tokio::time::Instant;

use crate::protocol::{RequestId, Snapshot};

/// GNOME keeps three notifications of an app and drops the oldest.
const SLOTS: usize = 3;

#[derive(Debug, PartialEq)]
pub enum Step {
    Close(u32),
    Show(RequestId),
    /// Post or replace the summary of the requests that have no card.
    Summarise(Vec<RequestId>, Option<u32>),
}

#[derive(Default)]
pub struct Board {
    cards: BTreeMap<RequestId, u32>,
    /// Cards that were closed lately: a click may have crossed the closing.
    retired: VecDeque<(u32, RequestId)>,
    /// Not shown again, since the user has seen them.
    dismissed: HashSet<RequestId>,
    /// Not shown again by the server that dropped them, or it might never stop.
    dropped: HashSet<RequestId>,
    /// Requests whose session was looked for, each with the time until which it is held back.
    looked: HashMap<RequestId, Option<Instant>>,
    summary: Option<u32>,
    summarised: Vec<RequestId>,
    /// Notices on screen, oldest first, each with the session whose turn it announces.
    notices: VecDeque<(u32, Option<String>)>,
}

impl Board {
    /// The server has gone, and its ids with it.
    pub fn reset(&mut self) {
        *self = Self { dismissed: std::mem::take(&mut self.dismissed), ..Self::default() };
    }

    /// The requests that the user has yet to see, oldest first.
    pub fn wanted(&self, snapshot: &Snapshot) -> Vec<RequestId> {
        let ids = snapshot.requests.iter().map(|request| request.id());
        let held = |id: &RequestId| matches!(self.looked.get(id), Some(Some(_)));
        ids.filter(|id| !self.dismissed.contains(id) && !self.dropped.contains(id) && !held(id))
            .collect()
    }

    /// `shared` says that notices take up the same slots as cards.
    pub fn next(&mut self, snapshot: &Snapshot, shared: bool) -> Option<Step> {
        let pending =
            |id: &RequestId| snapshot.requests.binary_search_by_key(id, |r| r.id()).is_ok();
        self.dismissed.retain(pending);
        self.dropped.retain(pending);
        self.looked.retain(|id, _| pending(id));
        let mut shown = self.wanted(snapshot);
        let rest = shown.split_off(if shown.len() > SLOTS { SLOTS - 1 } else { shown.len() });

        // Closed and not replaced, so that a click can never land on a card's successor.
        if let Some((&request, &id)) =
            self.cards.iter().find(|(request, _)| !shown.contains(request))
        {
            self.cards.remove(&request);
            self.retired.push_front((id, request));
            self.retired.truncate(16);
            return Some(Step::Close(id));
        }
        if rest.is_empty() {
            self.summarised.clear();
            if let Some(id) = self.summary.take() {
                return Some(Step::Close(id));
            }
        }
        let taken = if shared { shown.len() + usize::from(!rest.is_empty()) } else { 0 };
        let outdated = self.notices.iter().position(|(_, session)| {
            session
                .as_ref()
                .is_some_and(|id| !snapshot.sessions.iter().any(|s| s.id == *id && !s.running))
        });
        let crowded = (self.notices.len() + taken > SLOTS).then_some(0);
        if let Some((id, _)) = outdated.or(crowded).and_then(|index| self.notices.remove(index)) {
            return Some(Step::Close(id));
        }
        if let Some(&request) = shown.iter().find(|request| !self.cards.contains_key(request)) {
            return Some(Step::Show(request));
        }
        // A summary that was dismissed comes back only for a newer request.
        let stale = match self.summary {
            Some(_) => rest != self.summarised,
            None => rest.last() > self.summarised.last(),
        };
        stale.then_some(Step::Summarise(rest, self.summary))
    }

    pub fn has_room_for_notice(&self, shared: bool) -> bool {
        !shared
            || self.cards.len() + usize::from(self.summary.is_some()) + self.notices.len() < SLOTS
    }

    /// The oldest notice, if it must go for a new one to fit.
    pub fn evict_notice(&mut self, shared: bool) -> Option<u32> {
        if self.has_room_for_notice(shared) { None } else { Some(self.notices.pop_front()?.0) }
    }

    /// Whether it has yet to be asked if the user is looking at this request's session.
    pub fn first_look(&mut self, request: RequestId) -> bool {
        self.looked.insert(request, None).is_none()
    }

    pub fn hold(&mut self, request: RequestId, until: Instant) {
        self.looked.insert(request, Some(until));
    }

    /// Ends the holds that are over, and returns when the next one will be.
    pub fn release(&mut self, now: Instant) -> Option<Instant> {
        self.looked
            .values_mut()
            .filter_map(|until| until.take_if(|until| *until <= now).map_or(*until, |_| None))
            .min()
    }

    /// The session whose turn a notice announces.
    pub fn session_of(&self, id: u32) -> Option<String> {
        self.notices.iter().find(|notice| notice.0 == id)?.1.clone()
    }

    pub fn shown(&mut self, request: RequestId, id: u32) {
        self.cards.insert(request, id);
    }

    /// The request was settled before its card could be made.
    pub fn skip(&mut self, request: RequestId) {
        self.dropped.insert(request);
    }

    pub fn summarised(&mut self, requests: Vec<RequestId>, id: u32) {
        (self.summary, self.summarised) = (Some(id), requests);
    }

    pub fn noticed(&mut self, session: Option<String>, id: u32) {
        self.notices.push_back((id, session));
    }

    pub fn request_of(&self, id: u32) -> Option<RequestId> {
        let cards = self.cards.iter().map(|(&request, &card)| (card, request));
        cards.chain(self.retired.iter().copied()).find(|card| card.0 == id).map(|card| card.1)
    }

    /// Returns the request whose card the user dismissed.
    pub fn closed(&mut self, id: u32, by_user: bool) -> Option<RequestId> {
        self.summary.take_if(|summary| *summary == id);
        self.notices.retain(|notice| notice.0 != id);
        let request = *self.cards.iter().find(|&(_, &card)| card == id)?.0;
        self.cards.remove(&request);
        if by_user { &mut self.dismissed } else { &mut self.dropped }.insert(request);
        by_user.then_some(request)
    }

    /// The notifications that would mislead if they outlived the daemon.
    pub fn live_ids(&self) -> Vec<u32> {
        self.cards.values().copied().chain(self.summary).collect()
    }
}
