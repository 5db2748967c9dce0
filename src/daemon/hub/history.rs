//! Wires the history's thread to the hub.

use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::{Hub, Later};
use crate::approvals::history::{self, Job, News, Query};
use crate::config::{Config, Paths};
use crate::daemon::Vital;
use crate::model::{History, HistoryRow, RequestId, UnreadRows};
use crate::surfaces::Reply;

pub(super) const NAME: &str = "history";
/// Only a state folder that hangs takes this long. Ids then follow the clock alone.
const LAST_ID_WAIT: Duration = Duration::from_secs(1);
const FLUSH_WAIT: Duration = Duration::from_secs(3);

/// Also returns the greatest id that was ever given.
pub(super) fn start(
    paths: &Paths,
    config: &Config,
    later: Later,
    vital: Vital,
) -> std::io::Result<(mpsc::Sender<Job>, RequestId)> {
    let tell = move |news| {
        let _alive = &vital;
        later.run(|hub| match news {
            News::Health(health) => hub.set_health(NAME, health),
            News::SetAside(what) => hub.on_set_aside(what),
            News::Recalled { sessions, requests } => hub.names.recall(sessions, requests),
        });
    };
    let (jobs, last_id) = history::spawn(paths, config.history.retention_days, tell)?;
    Ok((jobs, last_id.recv_timeout(LAST_ID_WAIT).unwrap_or_default()))
}

impl Hub {
    fn tell_history(&self, job: Job) {
        if let Some((jobs, _)) = &self.history {
            let _ = jobs.send(job);
        }
    }

    pub(super) fn record(&mut self, row: Box<HistoryRow>) {
        self.names.note_request(row.id);
        // A task is in no snapshot's sessions, and a session may end before it is in one.
        if !self.names.knows(&row.session_id) {
            self.remember(&row.session_id, &row.session_name, &row.cwd);
        }
        self.tell_history(Job::Record(row));
    }

    pub(super) fn remember(&mut self, id: &str, name: &str, cwd: &str) {
        if let Some(session) = self.names.note_session(id, name, cwd) {
            self.tell_history(Job::Remember(session));
        }
    }

    pub(in crate::daemon) fn query_history(
        &self,
        limit: u32,
        session: Option<String>,
        reply: Reply<History>,
    ) {
        // Just after a start, the names that the table knows are still on their way.
        let (done, synced) = oneshot::channel();
        self.tell_history(Job::Sync(done));
        self.after(synced, move |hub, _| {
            let Some((jobs, _)) = hub.history.clone() else { return };
            let filter = session.map(|typed| {
                let snapshot = hub.publish();
                hub.names.filter(&snapshot, &typed)
            });
            let _ = reply.send(filter.transpose().map(|session| {
                let read = move |limit, before| {
                    let (page, rows) = oneshot::channel();
                    let query = Query { limit, before, session: session.clone() };
                    let _ = jobs.send(Job::Query(query, page));
                    rows
                };
                let unread = Some(UnreadRows { limit, read: Box::new(read) });
                History { unread, ..History::default() }
            }));
        });
    }

    /// Waits for the history to be on disk.
    pub fn flush(&mut self) {
        let (done, flushed) = mpsc::channel();
        self.tell_history(Job::Stop(done));
        if let Err(error) = flushed.recv_timeout(FLUSH_WAIT) {
            tracing::warn!(%error, "the newest history may not be on disk");
        }
    }
}
