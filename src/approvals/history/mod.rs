//! The history, on a thread of its own so that the disk never delays an answer or a start.

mod checkpoint;
mod session_log;
mod table;
mod unwritten;

use std::num::NonZeroU32;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Context;
use checkpoint::Checkpoint;
use session_log::SessionLog;
use table::Table;
use tokio::sync::watch;
use unwritten::Unwritten;

use super::recent_names::{REMEMBERED, RecentNames};
use crate::config::Paths;
use crate::model::{
    Health, HistoryRow, KnownSession, Mailbox, Outcome, Refusal, ReplyTo, Reporter, RequestId,
    SessionId,
};
use crate::sys::backoff::Backoff;
use crate::sys::supervisor::Supervisor;
use crate::{store, text};

const NAME: &str = "history";
/// Only a state folder that hangs takes this long. Ids then follow the clock alone.
const LAST_ID_WAIT: Duration = Duration::from_secs(1);
const FLUSH_WAIT: Duration = Duration::from_secs(3);
const MAX_BATCH: usize = 1000;

/// Selects the rows that have this session name or one of these session ids.
#[derive(Clone, Debug, Default)]
pub struct SessionFilter {
    pub name: Option<String>,
    pub ids: Vec<SessionId>,
}

pub struct Query {
    pub limit: u32,
    pub before: Option<RequestId>,
    pub session: Option<SessionFilter>,
    /// In ASCII lower case, which is all that SQLite folds.
    pub search: Option<String>,
}

pub enum Message {
    Record(Box<HistoryRow>),
    Remember(KnownSession),
    Retain(NonZeroU32),
    Query(Query, ReplyTo<Vec<HistoryRow>>),
    /// Answered once the names from earlier runs are known.
    Sync(ReplyTo<()>),
    /// Answered once everything that can be written has been.
    Stop(mpsc::Sender<()>),
}

/// Also returns the greatest id ever given, which is read without waiting for a lock.
pub fn start(
    paths: &Paths,
    retention_days: NonZeroU32,
    names: watch::Sender<RecentNames>,
    reporter: Reporter,
    supervisor: &Supervisor,
) -> (Mailbox<Message>, RequestId) {
    let ((mailbox, queue), (found, last_id)) = (Mailbox::for_thread(), mpsc::channel());
    let paths = paths.clone();
    reporter.set_health(NAME, Health::off("opening"));
    supervisor.spawn_thread(NAME, move || {
        let mut checkpoint = Checkpoint::load(paths.state.join("history-marks.json"));
        let sessions = SessionLog::new(paths.state.join("sessions.jsonl"));
        let logged = sessions.read();
        names.send_modify(|names| names.recall(logged, Vec::new()));
        match table::peek_last_id(&paths.database()) {
            Ok(id) => checkpoint.note_id(id),
            Err(error) => tracing::debug!(%error, "cannot read the history's last id yet"),
        }
        let _ = found.send(checkpoint.last_id());
        let writer = Writer {
            unwritten: Unwritten::load(paths.runtime.join("unwritten-history.json")),
            table: None,
            has_marked_lost: false,
            failure: None,
            backoff: Backoff::default(),
            paths,
            retention_days,
            checkpoint,
            sessions,
            names,
            reporter,
        };
        writer.run(&queue);
    });
    (mailbox, last_id.recv_timeout(LAST_ID_WAIT).unwrap_or_default())
}

/// Ends the thread, and waits for the history to be on disk.
pub fn flush(history: &Mailbox<Message>) {
    let (done, flushed) = mpsc::channel();
    history.tell(Message::Stop(done));
    if let Err(error) = flushed.recv_timeout(FLUSH_WAIT) {
        tracing::warn!("the newest history may not be on disk: {error}");
    }
}

struct Failure {
    why: String,
    retry_at: Instant,
}

struct Writer {
    paths: Paths,
    retention_days: NonZeroU32,
    table: Option<Table>,
    /// While this is false, the table's `pending` rows are from an earlier run.
    has_marked_lost: bool,
    unwritten: Unwritten,
    checkpoint: Checkpoint,
    sessions: SessionLog,
    failure: Option<Failure>,
    backoff: Backoff,
    names: watch::Sender<RecentNames>,
    reporter: Reporter,
}

impl Writer {
    fn run(mut self, queue: &mpsc::Receiver<Message>) {
        self.write();
        loop {
            let retry_in = |failure: &Failure| failure.retry_at.duration_since(Instant::now());
            let first =
                match queue.recv_timeout(self.failure.as_ref().map_or(Duration::MAX, retry_in)) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    first => first.ok(),
                };
            self.checkpoint.look_at_clock();
            let (mut queries, mut changed) = (Vec::new(), false);
            for message in first.into_iter().chain(queue.try_iter().take(MAX_BATCH)) {
                match message {
                    Message::Record(row) => {
                        self.checkpoint.note_id(row.id);
                        self.unwritten.add(*row);
                        changed = true;
                    }
                    Message::Remember(session) => {
                        self.sessions
                            .add(&session, self.checkpoint.delete_before(self.retention_days));
                    }
                    Message::Retain(days) => (self.retention_days, changed) = (days, true),
                    Message::Query(query, reply) => queries.push((query, reply)),
                    Message::Sync(done) => _ = done.send(Ok(())),
                    Message::Stop(done) => {
                        self.write();
                        self.unwritten.save();
                        let _ = done.send(());
                        return;
                    }
                }
            }
            // The user may have just fixed the fault, so a new listing tries again.
            let listing_starts = queries.iter().any(|(query, _)| query.before.is_none());
            let is_due =
                self.failure.as_ref().map_or(changed, |failure| retry_in(failure).is_zero());
            if is_due || listing_starts {
                self.write();
            } else if changed {
                self.checkpoint.save();
            }
            for (query, reply) in queries {
                let _ = reply.send(self.page(&query));
            }
        }
    }

    /// Tries to bring the table up to date, and reports how that went.
    fn write(&mut self) {
        self.checkpoint.save();
        let health = match self.try_write() {
            Ok(()) => {
                (self.failure, self.backoff) = (None, Backoff::default());
                let lacking = match self.unwritten.dropped() {
                    0 => String::new(),
                    rows => {
                        format!(" lacks {} that could not be written", text::count(rows, "row"))
                    }
                };
                Health::ok(format!("{}{lacking}", self.paths.database().display()))
            }
            Err(error) => {
                self.table.take_if(|_| table::needs_reopening(&error));
                let (why, now) = (store::explain(&error), Instant::now());
                let planned = self.failure.as_ref().map(|failure| failure.retry_at);
                let retry_at =
                    planned.filter(|&at| at > now).unwrap_or_else(|| now + self.backoff.next());
                self.failure = Some(Failure { why: why.clone(), retry_at });
                Health::failing(why)
            }
        };
        self.reporter.set_health(NAME, health);
    }

    fn try_write(&mut self) -> anyhow::Result<()> {
        let table = match self.table.take().filter(|table| !table.has_moved()) {
            Some(table) => table,
            None => self.open()?,
        };
        let expired = self.checkpoint.rows_to_delete(self.retention_days);
        let written =
            self.table.insert(table).write(!self.has_marked_lost, self.unwritten.rows(), expired);
        written.with_context(|| format!("cannot write {}", self.paths.database().display()))?;
        self.has_marked_lost = true;
        self.unwritten.mark_written();
        Ok(())
    }

    fn open(&mut self) -> anyhow::Result<Table> {
        let file = self.paths.database();
        let table = Table::open(&file, |what| self.reporter.report_set_aside(what))?;
        let unreadable = || format!("cannot read {}", file.display());
        self.checkpoint.note_id(table.last_id().with_context(unreadable)?);
        self.checkpoint.start_clock(table.last_asked_at().with_context(unreadable)?);
        self.checkpoint.save();
        self.sessions.compact(self.checkpoint.delete_before(self.retention_days));
        let (sessions, requests) = table.recall(REMEMBERED).with_context(unreadable)?;
        self.names.send_modify(|names| names.recall(sessions, requests));
        Ok(table)
    }

    /// The table's rows as they will be once everything is written.
    fn page(&self, query: &Query) -> Result<Vec<HistoryRow>, Refusal> {
        let failed = |why: &str| Refusal::failed(format!("cannot read the history: {why}"));
        let Some(table) = &self.table else {
            return Err(failed(self.failure.as_ref().map_or("", |failure| &failure.why)));
        };
        let expired = self.checkpoint.rows_to_hide(self.retention_days);
        let mut rows = table.page(query, expired).map_err(|error| failed(&error.to_string()))?;
        if !self.has_marked_lost {
            let pending = rows.iter_mut().filter(|row| row.outcome == Outcome::Pending);
            pending.for_each(|row| row.outcome = Outcome::Lost);
        }
        self.unwritten.merge_into(&mut rows, query);
        Ok(rows)
    }
}
