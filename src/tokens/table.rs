//! The ledger's tables.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::scan::{Position, Read};
use crate::model::{ApiCall, CallSource, CallTokens, TokenCounts};
use crate::sys::tail::Stamp;

const COLUMNS: &str = "key, at, source, input, output, cache_write_5m, cache_write_1h, cache_read";

pub struct Table(pub Connection);

/// Where the heartbeat's `tokens` starts.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// Epoch milliseconds.
    pub since: i64,
    /// What 0.1.3 had counted until then.
    pub carried: u64,
}

fn call(row: &rusqlite::Row) -> Result<ApiCall> {
    // A report reads every row, and this is quicker than `get`.
    let number = |column: usize| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_i64()?);
    let count = |column| number(column).map(|count| count as u32);
    let (short, long) = (count(5)?, count(6)?);
    let tokens = CallTokens {
        input: count(3)?,
        output: count(4)?,
        cache_write: short + long,
        cache_write_1h: long,
        cache_read: count(7)?,
    };
    Ok(ApiCall { key: number(0)?, at: number(1)?, source: count(2)?, tokens })
}

impl Table {
    pub fn origin(&self) -> Result<Option<Origin>> {
        let origin = |row: &rusqlite::Row| {
            Ok(Origin { since: row.get(0)?, carried: row.get::<_, i64>(1)? as u64 })
        };
        self.0.query_row("SELECT since, carried FROM origin", [], origin).optional()
    }

    pub fn set_origin(&self, origin: Origin) -> Result<()> {
        self.0
            .execute("INSERT INTO origin VALUES (?, ?)", [origin.since, origin.carried as i64])
            .map(drop)
    }

    pub fn has_read(&self, file: &Path, stamp: Stamp) -> Result<bool> {
        self.0
            .prepare_cached("SELECT 1 FROM files WHERE path = ? AND stamp = ?")?
            .exists(params![file.as_os_str().as_bytes(), stamp.0])
    }

    pub fn position(&self, file: &Path) -> Result<Position> {
        let mut statement = self.0.prepare_cached("SELECT position FROM files WHERE path = ?")?;
        let text: Option<String> =
            statement.query_row([file.as_os_str().as_bytes()], |row| row.get(0)).optional()?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
    }

    /// Forgets the read positions of files that were looked for and are gone. Their calls stay.
    pub fn forget_files(
        &self,
        looked_for: impl Fn(&Path) -> bool,
        present: &HashSet<&Path>,
    ) -> Result<()> {
        let transaction = self.0.unchecked_transaction()?;
        let mut statement = self.0.prepare("SELECT path FROM files")?;
        for path in statement.query_map([], |row| row.get::<_, Vec<u8>>(0))? {
            let path = path?;
            let file = Path::new(std::ffi::OsStr::from_bytes(&path));
            if !present.contains(file) && looked_for(file) {
                self.0.prepare_cached("DELETE FROM files WHERE path = ?")?.execute([path])?;
            }
        }
        transaction.commit()
    }

    pub fn unreadable_lines(&self) -> Result<usize> {
        self.0
            .query_row(
                "SELECT coalesce(sum(unreadable), 0) FROM files WHERE unreadable > 0",
                [],
                |row| row.get::<_, u32>(0),
            )
            .map(|lines| lines as usize)
    }

    /// Stores calls and read positions together. A call that is known keeps its time and source.
    /// Returns by how much each call has grown.
    pub fn commit(&self, reads: Vec<Read>) -> Result<Vec<ApiCall>> {
        let transaction = self.0.unchecked_transaction()?;
        let mut calls = Vec::with_capacity(reads.iter().map(|read| read.calls.len()).sum());
        for Read { path, position, calls: own, sources } in reads {
            let ids =
                sources.iter().map(|source| self.source_id(source)).collect::<Result<Vec<_>>>()?;
            calls.extend(
                own.into_iter().map(|call| ApiCall { source: ids[call.source as usize], ..call }),
            );
            let text = serde_json::to_string(&position).unwrap_or_default();
            let values = params![
                path.as_os_str().as_bytes(),
                position.tail.stamp().0,
                position.unreadable,
                text
            ];
            self.0.prepare_cached("REPLACE INTO files VALUES (?, ?, ?, ?)")?.execute(values)?;
        }
        // In the table's own order each page is visited once. Copies stay behind their original.
        calls.sort_by_key(|call| call.key);
        calls.dedup_by(|copy, kept| {
            (copy.key == kept.key).then(|| kept.tokens = kept.tokens.max(copy.tokens)).is_some()
        });

        let prepare = |verb| {
            self.0.prepare_cached(&format!("{verb} INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?)"))
        };
        let (mut insert, mut replace) = (prepare("INSERT OR IGNORE")?, prepare("REPLACE")?);
        let mut find =
            self.0.prepare_cached(&format!("SELECT {COLUMNS} FROM calls WHERE key = ?"))?;
        let values = |ApiCall { key, at, source, tokens: t }: ApiCall| {
            (
                key,
                at,
                source,
                t.input,
                t.output,
                t.cache_write - t.cache_write_1h,
                t.cache_write_1h,
                t.cache_read,
            )
        };
        for new in &mut calls {
            if insert.execute(values(*new))? == 0 {
                let old = find.query_row([new.key], call)?;
                let tokens = old.tokens.max(new.tokens);
                if tokens != old.tokens {
                    replace.execute(values(ApiCall { tokens, ..old }))?;
                }
                *new = ApiCall { tokens: tokens.since(old.tokens), ..old };
            }
        }
        transaction.commit()?;
        Ok(calls)
    }

    fn source_id(&self, source: &CallSource) -> Result<u32> {
        let values = [&source.session, &source.project, &source.agent, &source.model];
        if self
            .0
            .prepare_cached("INSERT OR IGNORE INTO sources VALUES (NULL, ?, ?, ?, ?)")?
            .execute(values)?
            == 1
        {
            return Ok(self.0.last_insert_rowid() as u32);
        }
        let sql = "SELECT id FROM sources WHERE (session, project, agent, model) = (?, ?, ?, ?)";
        self.0.prepare_cached(sql)?.query_row(values, |row| row.get(0))
    }

    pub fn sources(&self) -> Result<HashMap<u32, CallSource>> {
        let source = |row: &rusqlite::Row| {
            Ok((
                row.get(0)?,
                CallSource {
                    session: row.get(1)?,
                    project: row.get(2)?,
                    agent: row.get(3)?,
                    model: row.get(4)?,
                },
            ))
        };
        self.0.prepare("SELECT * FROM sources")?.query_map([], source)?.collect()
    }

    pub fn sources_of(&self, session: &str) -> Result<Vec<u32>> {
        self.0
            .prepare_cached("SELECT id FROM sources WHERE session = ?")?
            .query_map([session], |row| row.get(0))?
            .collect()
    }

    pub fn each_call(&self, during: Range<i64>, mut each: impl FnMut(ApiCall)) -> Result<()> {
        let mut statement =
            self.0.prepare(&format!("SELECT {COLUMNS} FROM calls WHERE at >= ? AND at < ?"))?;
        statement
            .query_map([during.start, during.end], call)?
            .try_for_each(|call| call.map(&mut each))
    }

    pub fn output(&self, during: Range<i64>) -> Result<u64> {
        let sql = "SELECT coalesce(sum(output), 0) FROM calls WHERE at >= ? AND at < ?";
        self.0.query_row(sql, [during.start, during.end], |row| row.get(0)).map(i64::unsigned_abs)
    }

    pub fn session(&self, session: &str) -> Result<TokenCounts> {
        let mut counts = TokenCounts::default();
        // Most sessions are new, and need no look through the calls.
        if !self.sources_of(session)?.is_empty() {
            let sql = format!(
                "SELECT {COLUMNS} FROM calls WHERE source IN (SELECT id FROM sources WHERE session = ?)"
            );
            for call in self.0.prepare(&sql)?.query_map([session], call)? {
                counts += call?.tokens.counts();
            }
        }
        Ok(counts)
    }
}
