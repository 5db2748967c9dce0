//! The names of recent sessions and requests, so that an ended one is not taken for another.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use crate::model::{KnownSession, RequestId, SessionId};

/// How many sessions, and how many requests, are remembered by name after they have gone.
pub const REMEMBERED: usize = 5000;
/// The longest id, name or folder that is remembered, in bytes.
const MAX_NAME: usize = 1024;

/// The recent sessions and requests, live or not.
#[derive(Default)]
pub struct RecentNames {
    pub sessions: HashMap<SessionId, KnownSession>,
    /// In order. A tree would scatter long-lived nodes over the heap, each keeping a page resident.
    requests: Vec<RequestId>,
}

impl RecentNames {
    /// Returns what is now known of the session, if that is new.
    pub fn note_session(&mut self, id: &SessionId, name: &str, cwd: &str) -> Option<KnownSession> {
        let known = self.sessions.get(id);
        let is_known = known.is_some_and(|known| known.name == name);
        if is_known || [&**id, name, cwd].iter().any(|text| text.len() > MAX_NAME) {
            return None;
        }
        let (id, name, cwd, seen_at) =
            (id.clone(), name.into(), cwd.into(), crate::sys::clock::now());
        let mut session = KnownSession { id, name, cwd, seen_at, former_names: Vec::new() };
        if let Some(known) = known {
            let earlier = std::iter::once(&known.name).chain(&known.former_names);
            earlier.for_each(|name| session.add_former_name(name.clone()));
        }
        self.sessions.insert(session.id.clone(), session.clone());
        self.forget_oldest();
        Some(session)
    }

    pub fn note_request(&mut self, id: RequestId) {
        if let Err(place) = self.requests.binary_search(&id) {
            self.requests.insert(place, id);
            self.forget_oldest();
        }
    }

    pub fn requests(&self) -> &[RequestId] {
        &self.requests
    }

    pub fn has_request_in(&self, ids: RangeInclusive<RequestId>) -> bool {
        let first = self.requests.partition_point(|id| id < ids.start());
        self.requests.get(first).is_some_and(|id| ids.contains(id))
    }

    /// Adds names from earlier runs, without replacing any from this run.
    pub fn recall(&mut self, sessions: Vec<KnownSession>, requests: Vec<RequestId>) {
        for session in sessions {
            self.sessions.entry(session.id.clone()).or_insert(session);
        }
        self.requests.extend(requests);
        self.requests.sort_unstable();
        self.requests.dedup();
        self.forget_oldest();
    }

    fn forget_oldest(&mut self) {
        self.requests.drain(..self.requests.len().saturating_sub(REMEMBERED));
        // Trimming needs a sort, so it drops many at a time.
        if self.sessions.len() > REMEMBERED + REMEMBERED / 10 {
            let mut all = Vec::from_iter(self.sessions.drain());
            all.sort_by_key(|(_, session)| Reverse(session.seen_at));
            self.sessions.extend(all.into_iter().take(REMEMBERED));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_requests_are_kept_once_and_in_order() {
        let (mut names, id, count) = (RecentNames::default(), RequestId::local, REMEMBERED as i64);
        [count + 5, count + 3, count + 5].into_iter().for_each(|n| names.note_request(id(n)));
        names.recall(Vec::new(), (0..count).chain([count + 3]).rev().map(id).collect());
        let expected = (2..count).chain([count + 3, count + 5]).map(id);
        assert_eq!(names.requests(), Vec::from_iter(expected));
        let ranges = [(0, 1), (0, 2), (count, count + 2), (count + 5, count + 9)];
        let found = ranges.map(|(first, last)| names.has_request_in(id(first)..=id(last)));
        assert_eq!(found, [false, true, false, true]);
    }
}
