//! What is listed of another machine: its newest heartbeat, within limits, and its requests in full.
//!
//! A request is listed only once it has been read in full. So no surface ever waits for a link.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::import::{Import, Origin};
use super::service::{Contents, ListedRequest};
use crate::model::{
    Action, IdleAfterTurn, LinkFault, Request, RequestDetail, RequestId, RequestKind, Session,
    SessionId, Task, TaskStatus, Turn,
};
use crate::sys::clock;
use crate::sys::throttle::Throttle;

/// Of each kind: sessions, requests, active tasks and unread tasks.
const MAX_ITEMS: usize = 100;
const MAX_BYTES: usize = 256 << 10;
/// For all of a machine's requests in full.
const MAX_DETAIL_BYTES: usize = 32 << 20;
/// More new requests than this, and the link is cut.
const REQUEST_BURST: f64 = 600.0;
const REQUESTS_PER_SECOND: f64 = 2.0;

/// Each item is parsed on its own, so that one from a newer version spoils no other.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RawHeartbeat<'a> {
    #[serde(borrow)]
    sessions: Vec<&'a RawValue>,
    requests: Vec<&'a RawValue>,
    active_tasks: Vec<&'a RawValue>,
    unread_tasks: Vec<&'a RawValue>,
    tasks: BTreeMap<String, u32>,
}

#[derive(Default)]
pub struct Heartbeat {
    requests: Vec<Request>,
    /// All but the requests.
    rest: Contents,
}

impl Heartbeat {
    pub fn parse(line: &str, from: Origin) -> serde_json::Result<Self> {
        let (mut raw, mut unlisted) = (serde_json::from_str::<RawHeartbeat>(line)?, 0);
        if raw.sessions.len() > MAX_ITEMS {
            // The sessions that need somebody are the last to be left out.
            raw.sessions.sort_by_cached_key(|it| {
                !serde_json::from_str(it.get())
                    .is_ok_and(|it: Session| it.attention_since.is_some())
            });
        }
        let sessions =
            items(&raw.sessions, from, &mut unlisted, |it: &Session| it.machine.is_none());
        let mut requests =
            items(&raw.requests, from, &mut unlisted, |it: &Request| it.machine.is_none());
        let has_no_owner = |it: &mut Request| {
            it.task_id.is_none() && !sessions.iter().any(|session| it.belongs_to(session))
        };
        unlisted += requests.extract_if(.., has_no_owner).count();
        requests.sort_by_key(Request::id);
        requests.dedup_by_key(|request| request.id());
        let [active_tasks, unread_tasks] = [raw.active_tasks, raw.unread_tasks].map(|tasks| {
            let tasks = items(&tasks, from, &mut unlisted, |it: &Task| it.machine.is_none());
            tasks.into_iter().map(Arc::new).collect()
        });
        let count = |(status, count): (String, u32)| {
            Some((serde_json::from_value::<TaskStatus>(status.into()).ok()?, count.min(1 << 20)))
        };
        let task_counts = raw.tasks.into_iter().filter_map(count).collect();
        let rest = Contents {
            sessions,
            requests: Vec::new(),
            task_counts,
            active_tasks,
            unread_tasks,
            unlisted,
        };
        Ok(Self { requests, rest })
    }
}

/// Leaves out what that machine has from its own links.
fn items<T: DeserializeOwned + Import>(
    raw: &[&RawValue],
    from: Origin,
    unlisted: &mut usize,
    is_own: fn(&T) -> bool,
) -> Vec<T> {
    let (mut items, mut room) = (Vec::new(), MAX_BYTES);
    for json in raw.iter().map(|it| it.get()) {
        let fits = items.len() < MAX_ITEMS && json.len() <= room;
        match fits.then(|| serde_json::from_str::<T>(json)) {
            Some(Ok(item)) if !is_own(&item) => {}
            Some(Ok(mut item)) => {
                item.import(from);
                items.push(item);
                room -= json.len();
            }
            _ => *unlisted += 1,
        }
    }
    items
}

enum Stage {
    Wanted,
    /// It has been asked for, or has been answered.
    Unlisted,
    Read {
        listed: ListedRequest,
        bytes: usize,
    },
}

struct Pending {
    request: Arc<Request>,
    stage: Stage,
}

pub struct Listing {
    rest: Contents,
    requests: BTreeMap<RequestId, Pending>,
    /// The requests in the first heartbeat were raised before the link was made.
    is_first: bool,
    new_requests: Throttle,
    /// Each session's last turn, and when to announce it as done.
    turns: HashMap<SessionId, (Arc<Turn>, Instant)>,
}

impl Listing {
    pub fn new() -> Self {
        let (rest, requests, turns) = Default::default();
        let new_requests = Throttle::new(REQUESTS_PER_SECOND, REQUEST_BURST);
        Self { rest, requests, is_first: true, new_requests, turns }
    }

    pub fn on_heartbeat(
        &mut self,
        Heartbeat { requests, rest }: Heartbeat,
    ) -> Result<(), LinkFault> {
        let (mut earlier, is_first) =
            (std::mem::take(&mut self.requests), std::mem::take(&mut self.is_first));
        for mut request in requests {
            let pending = match earlier.remove(&request.id()) {
                Some(known) => {
                    request.since = known.request.since;
                    if *known.request == request {
                        known
                    } else {
                        Pending { request: request.into(), ..known }
                    }
                }
                None if !self.new_requests.take() => return Err(LinkFault::Flood),
                None => {
                    // Its age orders the inbox, so that machine gets no say in it.
                    request.since = if is_first { request.since } else { clock::now() };
                    Pending { request: request.into(), stage: Stage::Wanted }
                }
            };
            self.requests.insert(pending.request.id(), pending);
        }
        self.turns.retain(|id, _| rest.sessions.iter().any(|session| session.id == *id));
        self.rest = rest;
        Ok(())
    }

    /// The next request to ask for in full.
    pub fn take_wanted(&mut self) -> Option<RequestId> {
        let (&id, pending) =
            self.requests.iter_mut().find(|(_, it)| matches!(it.stage, Stage::Wanted))?;
        pending.stage = Stage::Unlisted;
        Some(id)
    }

    /// `detail` is `None` if it cannot be read. Its JSON took `bytes`.
    pub fn on_detail(&mut self, id: RequestId, detail: Option<RequestDetail>, bytes: usize) {
        let size = |it: &Pending| if let Stage::Read { bytes, .. } = it.stage { bytes } else { 0 };
        let fits = self.requests.values().map(size).sum::<usize>() + bytes <= MAX_DETAIL_BYTES;
        let Some(pending) = self.requests.get_mut(&id) else { return };
        let (request, bytes) = (Request::clone(&pending.request), if fits { bytes } else { 0 });
        let detail = match detail.filter(|_| fits) {
            // No card is made from the raw arguments, and `show` asks anew.
            Some(detail) => RequestDetail { request, input: Arc::default(), ..detail },
            None => {
                let note = Some("too large to be read from here; look at it on its machine".into());
                let subject = request
                    .summary()
                    .replace(['⟨', '⟩'], "|")
                    .replace('⏎', "\n")
                    .replace('⇥', "\t");
                let action = Action { subject: subject.into(), note, ..Action::default() };
                RequestDetail {
                    request,
                    action,
                    input: Arc::default(),
                    questions: Vec::new(),
                    no_always: None,
                }
            }
        };
        let listed = ListedRequest {
            request: pending.request.clone(),
            detail: detail.into(),
            shown_at: Instant::now(),
        };
        pending.stage = Stage::Read { listed, bytes };
    }

    /// Takes out a request that has been answered, ahead of the heartbeat that says so.
    pub fn on_settled(&mut self, id: RequestId) {
        self.requests.entry(id).and_modify(|pending| pending.stage = Stage::Unlisted);
    }

    pub fn contents(&self) -> Contents {
        let listed = |pending: &Pending| match &pending.stage {
            Stage::Read { listed, .. } => {
                Some(ListedRequest { request: pending.request.clone(), ..listed.clone() })
            }
            _ => None,
        };
        Contents {
            requests: self.requests.values().filter_map(listed).collect(),
            ..self.rest.clone()
        }
    }

    pub fn on_turn(&mut self, turn: Arc<Turn>, grace: Duration) {
        if self.rest.sessions.iter().any(|session| session.id == turn.session_id) {
            self.turns.insert(turn.session_id.clone(), (turn, Instant::now() + grace));
        }
    }

    /// A turn is not done while its session works on.
    fn resting(&self) -> impl Iterator<Item = (&Session, &(Arc<Turn>, Instant))> {
        let resting =
            self.rest.sessions.iter().filter(|session| !session.running && session.is_unread());
        resting.filter_map(|session| Some((session, self.turns.get(&session.id)?)))
    }

    pub fn next_done(&self) -> Option<Instant> {
        self.resting().map(|(_, &(_, due))| due).min()
    }

    pub fn take_done(&mut self) -> Vec<IdleAfterTurn> {
        let due = self.resting().filter(|(_, (_, due))| *due <= Instant::now());
        let mut done: Vec<_> = due
            .map(|(session, (turn, _))| IdleAfterTurn {
                session: session.clone(),
                turn: turn.clone(),
            })
            .collect();
        done.iter().for_each(|done| _ = self.turns.remove(&done.session.id));
        let asks = |session: &Session| {
            self.requests
                .values()
                .any(|it| it.request.belongs_to(session) && it.request.kind != RequestKind::Blocked)
        };
        done.retain(|done| {
            !asks(&done.session) && (done.session.agents.is_empty() || done.turn.error.is_some())
        });
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::assert_revealed;

    #[test]
    fn fuzz_all_that_a_heartbeat_lists_is_marked_as_that_machines() {
        let seed = r#"{"total":1,"tasks":{"RUNNING":1},"active_tasks":[{"task_id":"task-0ww3kjs7","goal":"g","created_at":9}],
            "sessions":[{"id":"s","name":"api","cwd":"/p","pid":7,"state":"waiting","summary":"a","attention_since":9}],
            "requests":[{"id":"0ww3kjs6","tool":"Bash","hint":"make","session_id":"s","cwd":"/p","kind":"permission","preview":"make","since":9,"pid":7}]}"#;
        let from = Origin { machine: "box".parse().unwrap(), clock_ahead: -300 };
        let whole = Heartbeat::parse(seed, from).unwrap();
        assert_eq!(
            [whole.requests.len(), whole.rest.sessions.len(), whole.rest.active_tasks.len()],
            [1; 3]
        );
        crate::fuzz::text(&[seed], |line| {
            let Ok(Heartbeat { requests, rest }) = Heartbeat::parse(line, from) else { return };
            for request in &requests {
                assert_eq!((request.id().machine(), request.pid), (Some(from.machine), None));
                assert_revealed(&request.line());
                assert!(jiff::Timestamp::from_second(request.since).is_ok());
            }
            for session in &rest.sessions {
                assert!(session.id.ends_with("@box") && session.pid.is_none());
                assert_revealed(session.summary.as_deref().unwrap_or_default());
            }
            assert!(
                rest.active_tasks.iter().all(|task| task.task_id.0.machine() == Some(from.machine))
            );
        });
    }
}
