//! The snapshot as JSON, in pieces that heartbeats share.
//!
//! Each request is a piece of its own, so readers that have stalled at different moments still
//! hold one copy of it between them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::to_json;
use crate::model::{Request, RequestId};
use crate::protocol::Snapshot;

/// A quote inside a string is escaped, so no text from a session can look like this.
const NO_REQUESTS: &str = r#""requests":[]"#;
/// After this many requests, enough memory has been used to be worth returning to the system.
const MANY_REQUESTS: usize = 100;

/// The last piece is the line break.
pub type Heartbeat = Arc<[Arc<str>]>;

#[derive(Default)]
pub struct Serialiser {
    newest: Option<(Weak<Snapshot>, Heartbeat)>,
    /// Each request's JSON, with a comma in front.
    requests: HashMap<RequestId, (Arc<Request>, Arc<str>)>,
}

impl Serialiser {
    pub fn serialise(&mut self, snapshot: &Arc<Snapshot>) -> Heartbeat {
        if let Some((of, heartbeat)) = &self.newest
            && of.as_ptr() == Arc::as_ptr(snapshot)
        {
            return heartbeat.clone();
        }
        let rest = to_json(&Snapshot { requests: Vec::new(), ..Snapshot::clone(snapshot) });
        let list_end = rest.find(NO_REQUESTS).map_or(0, |at| at + NO_REQUESTS.len() - 1);
        let (head, tail) = rest.split_at(list_end);

        let first = snapshot.requests.first().map(to_json).unwrap_or_default();
        let mut pieces = vec![Arc::from(format!("{head}{first}"))];
        let mut earlier = std::mem::take(&mut self.requests);
        for request in snapshot.requests.iter().skip(1) {
            let same = earlier.remove(&request.id()).filter(|(old, _)| Arc::ptr_eq(old, request));
            let json =
                same.map_or_else(|| format!(",{}", to_json(request)).into(), |(_, json)| json);
            pieces.push(json.clone());
            self.requests.insert(request.id(), (request.clone(), json));
        }
        pieces.extend([tail.into(), "\n".into()]);
        self.newest.insert((Arc::downgrade(snapshot), pieces.into())).1.clone()
    }
}

impl Drop for Serialiser {
    fn drop(&mut self) {
        if self.requests.len() > MANY_REQUESTS {
            (self.newest, self.requests) = Default::default();
            crate::sys::process::return_free_memory();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(id: i64) -> Arc<Request> {
        let request = serde_json::json!({
            "id": RequestId::local(id), "tool": "Bash", "hint": NO_REQUESTS, "session_id": "s", "cwd": "/",
            "kind": "permission", "preview": "make", "since": 0,
        });
        serde_json::from_value(request).unwrap()
    }

    #[test]
    fn the_pieces_make_the_whole_and_an_unchanged_request_is_shared() {
        let (mut serialiser, all) = (Serialiser::default(), [1, 2, 3].map(request));
        let heartbeats = [0, 1, 2, 3].map(|count| {
            let (requests, msg) = (all[..count].to_vec(), NO_REQUESTS.into());
            let snapshot = Arc::new(Snapshot { requests, msg, ..Snapshot::default() });
            let heartbeat = serialiser.serialise(&snapshot);
            assert_eq!(heartbeat.concat(), to_json(&snapshot) + "\n");
            assert!(Arc::ptr_eq(&heartbeat, &serialiser.serialise(&snapshot)));
            heartbeat
        });
        assert!(Arc::ptr_eq(&heartbeats[2][1], &heartbeats[3][1]));
    }
}
