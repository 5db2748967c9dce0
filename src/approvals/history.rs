//! The history table, on a thread of its own so that the disk never delays an answer.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::sync::mpsc;
use std::thread::JoinHandle;

use rusqlite::types::Type;
use rusqlite::{Connection, Row, params};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::clock;
use crate::protocol::{Code, Health, History, HistoryRow, Refusal, RequestId, word};

pub struct Query {
    pub limit: u32,
    /// A session's name, or a prefix of its id.
    pub session: Option<String>,
}

pub enum Job {
    Record(Box<HistoryRow>),
    Retain(NonZeroU32),
    Query(Query, oneshot::Sender<Result<History, Refusal>>),
}

pub struct Table {
    db: Connection,
    retention_days: Cell<NonZeroU32>,
}

impl Table {
    pub fn new(db: Connection, retention_days: NonZeroU32) -> rusqlite::Result<Self> {
        let table = Self { db, retention_days: Cell::new(retention_days) };
        // Those whose hooks come back are recorded as pending again.
        table.db.execute("UPDATE history SET outcome = 'lost' WHERE outcome = 'pending'", [])?;
        table.expire()?;
        Ok(table)
    }

    pub fn last_id(&self) -> rusqlite::Result<RequestId> {
        let sql = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'history'";
        self.db.query_row(sql, [], |row| row.get(0)).map(RequestId)
    }

    /// The thread ends once the sender is dropped and all is written.
    pub fn spawn(
        self,
        report: impl Fn(Health) + Send + 'static,
    ) -> std::io::Result<(mpsc::Sender<Job>, JoinHandle<()>)> {
        let (jobs, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("history".into()).spawn(move || {
            let mut failing = false;
            while let Ok(first) = queue.recv() {
                let result = self.work(std::iter::once(first).chain(queue.try_iter().take(1000)));
                if std::mem::replace(&mut failing, result.is_err()) != failing {
                    report(result.map_or_else(
                        |error| Health::failing(format!("cannot write: {error}")),
                        |()| Health::ok("writing again"),
                    ));
                }
            }
        })?;
        Ok((jobs, thread))
    }

    fn work(&self, batch: impl Iterator<Item = Job>) -> rusqlite::Result<()> {
        let transaction = self.db.unchecked_transaction()?;
        let mut result = self.expire();
        for job in batch {
            match job {
                Job::Record(row) => result = result.and(self.record(&row)),
                Job::Retain(days) => self.retention_days.set(days),
                Job::Query(query, reply) => {
                    let failed =
                        |e| Refusal::new(Code::Failed, format!("cannot read the history: {e}"));
                    let _ = reply.send(self.query(&query).map_err(failed));
                }
            }
        }
        transaction.commit().and(result)
    }

    fn expire(&self) -> rusqlite::Result<()> {
        let oldest = clock::now() - i64::from(self.retention_days.get().get()) * 86_400;
        self.db
            .prepare_cached("DELETE FROM history WHERE asked_at < ?")?
            .execute([oldest])
            .map(drop)
    }

    fn record(&self, row: &HistoryRow) -> rusqlite::Result<()> {
        let sql = "REPLACE INTO history (id, asked_at, session_id, session_name, cwd, agent_type,
                       kind, tool, subject, tool_use_id, outcome, delivery, answered_by, via, client,
                       note, waited_ms)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let values = params![
            row.id.0,
            row.asked_at,
            row.session_id,
            row.session_name,
            row.cwd,
            row.agent_type,
            word(row.kind),
            row.tool,
            row.subject,
            row.tool_use_id,
            word(row.outcome),
            row.delivery.map(word),
            row.by.map(word),
            row.via.map(word),
            row.client,
            row.note,
            row.waited_ms,
        ];
        self.db.prepare_cached(sql)?.execute(values).map(drop)
    }

    fn query(&self, query: &Query) -> rusqlite::Result<History> {
        let sql = "SELECT * FROM history
                   WHERE ?1 IS NULL OR session_name = ?1 OR substr(session_id, 1, length(?1)) = ?1
                   ORDER BY id DESC LIMIT ?2";
        let mut statement = self.db.prepare(sql)?;
        let rows = statement.query_map(params![query.session, query.limit], |row| {
            Ok(HistoryRow {
                id: RequestId(row.get("id")?),
                asked_at: row.get("asked_at")?,
                session_id: row.get("session_id")?,
                session_name: row.get("session_name")?,
                cwd: row.get("cwd")?,
                agent_type: row.get("agent_type")?,
                kind: unword(row, "kind")?,
                tool: row.get("tool")?,
                subject: row.get("subject")?,
                tool_use_id: row.get("tool_use_id")?,
                outcome: unword(row, "outcome")?,
                delivery: unword(row, "delivery")?,
                by: unword(row, "answered_by")?,
                via: unword(row, "via")?,
                client: row.get("client")?,
                note: row.get("note")?,
                waited_ms: row.get("waited_ms")?,
            })
        })?;
        Ok(History { rows: rows.collect::<Result<_, _>>()? })
    }
}

/// Enums are stored under their names on the wire, which never change.
fn unword<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<T> {
    serde_json::from_value(Value::from(row.get::<_, Option<String>>(column)?))
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}
