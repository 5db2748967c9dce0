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
use tokio::sync::oneshot;
use unwritten::Unwritten;

use crate::config::Paths;
use crate::model::{
    Code, Health, HistoryRow, KnownSession, Outcome, Refusal, RequestId, RowsAsJson,
};
use crate::sys::backoff::Backoff;
use crate::{store, text};

/// How many sessions, and how many requests, are remembered by name after they have gone.
pub const REMEMBERED: usize = 5000;
const MAX_BATCH: usize = 1000;

/// Whose rows are wanted: those with the name, and those with one of the ids.
#[derive(Clone, Debug, Default)]
pub struct SessionFilter {
    pub name: Option<String>,
    pub ids: Vec<String>,
}

pub struct Query {
    pub limit: u32,
    pub before: Option<RequestId>,
    pub session: Option<SessionFilter>,
}

pub enum Job {
    Record(Box<HistoryRow>),
    Remember(KnownSession),
    Retain(NonZeroU32),
    Query(Query, oneshot::Sender<Result<RowsAsJson, Refusal>>),
    /// Answered once all news of the jobs before it has been told.
    Sync(oneshot::Sender<()>),
    /// Answered once all is written that can be.
    Stop(mpsc::Sender<()>),
}

pub enum News {
    Health(Health),
    SetAside(String),
    /// What earlier runs knew of.
    Recalled {
        sessions: Vec<KnownSession>,
        requests: Vec<RequestId>,
    },
}

/// Also returns where the greatest id ever given arrives, which waits for no lock.
pub fn spawn(
    paths: &Paths,
    retention_days: NonZeroU32,
    tell: impl Fn(News) + Send + 'static,
) -> std::io::Result<(mpsc::Sender<Job>, mpsc::Receiver<RequestId>)> {
    let ((jobs, queue), (found, last_id)) = (mpsc::channel(), mpsc::channel());
    let paths = paths.clone();
    std::thread::Builder::new().name("history".into()).spawn(move || {
        let mut checkpoint = Checkpoint::load(paths.state.join("history-marks.json"));
        let sessions = SessionLog::new(paths.state.join("sessions.jsonl"));
        tell(News::Recalled { sessions: sessions.read(), requests: Vec::new() });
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
            tell,
        };
        writer.run(&queue);
    })?;
    Ok((jobs, last_id))
}

struct Failure {
    why: String,
    retry_at: Instant,
}

struct Writer<T> {
    paths: Paths,
    retention_days: NonZeroU32,
    table: Option<Table>,
    /// Until then, the table's `pending` rows are those of an earlier run.
    has_marked_lost: bool,
    unwritten: Unwritten,
    checkpoint: Checkpoint,
    sessions: SessionLog,
    failure: Option<Failure>,
    backoff: Backoff,
    tell: T,
}

impl<T: Fn(News)> Writer<T> {
    fn run(mut self, queue: &mpsc::Receiver<Job>) {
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
            for job in first.into_iter().chain(queue.try_iter().take(MAX_BATCH)) {
                match job {
                    Job::Record(row) => {
                        self.checkpoint.note_id(row.id);
                        self.unwritten.add(*row);
                        changed = true;
                    }
                    Job::Remember(session) => {
                        self.sessions
                            .add(&session, self.checkpoint.delete_before(self.retention_days));
                    }
                    Job::Retain(days) => (self.retention_days, changed) = (days, true),
                    Job::Query(query, reply) => queries.push((query, reply)),
                    Job::Sync(done) => _ = done.send(()),
                    Job::Stop(done) => {
                        self.write();
                        self.unwritten.save();
                        let _ = done.send(());
                        return;
                    }
                }
            }
            // Whoever starts a listing may just have mended the fault.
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
        (self.tell)(News::Health(health));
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
        let table = Table::open(&file, |what| (self.tell)(News::SetAside(what)))?;
        let unreadable = || format!("cannot read {}", file.display());
        self.checkpoint.note_id(table.last_id().with_context(unreadable)?);
        self.checkpoint.start_clock(table.last_asked_at().with_context(unreadable)?);
        self.checkpoint.save();
        self.sessions.compact(self.checkpoint.delete_before(self.retention_days));
        let (sessions, requests) = table.recall(REMEMBERED).with_context(unreadable)?;
        (self.tell)(News::Recalled { sessions, requests });
        Ok(table)
    }

    /// The table's rows as they will be once everything is written.
    fn page(&self, query: &Query) -> Result<RowsAsJson, Refusal> {
        let failed =
            |why: &str| Refusal::new(Code::Failed, format!("cannot read the history: {why}"));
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
        let json = serde_json::to_string(&rows).map_err(|error| failed(&error.to_string()))?;
        Ok(RowsAsJson {
            count: rows.len() as u32,
            last: rows.last().map(|row| row.id),
            json: text::inert_json(json[1..json.len() - 1].into()),
        })
    }
}
