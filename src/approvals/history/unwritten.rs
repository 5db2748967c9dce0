//! The rows that the table does not have yet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use super::Query;
use crate::model::{HistoryRow, Outcome, RequestId};
use crate::store::user_file;

const MAX_ROWS: usize = 10_000;

#[derive(Default)]
pub struct Unwritten {
    /// Keeps the rows over a restart. It is in the runtime folder, which a full disk spares.
    file: PathBuf,
    rows: BTreeMap<RequestId, HistoryRow>,
    /// The table has these rows as `pending`, so their outcomes are never dropped.
    stored_as_pending: HashSet<RequestId>,
    dropped: usize,
}

impl Unwritten {
    pub fn load(file: PathBuf) -> Self {
        let saved = || -> anyhow::Result<Vec<HistoryRow>> {
            let Some(text) = user_file::read(&file)? else { return Ok(Vec::new()) };
            user_file::remove(&file)?;
            Ok(serde_json::from_str(&text)?)
        };
        let rows = saved().unwrap_or_else(|error| {
            tracing::warn!("the history rows that the last run left are lost: {error:#}");
            Vec::new()
        });
        let mut unwritten = Self { file, ..Self::default() };
        for mut row in rows {
            // If its hook comes back, it is recorded as pending again.
            if row.outcome == Outcome::Pending {
                row.outcome = Outcome::Lost;
            }
            unwritten.add(row);
        }
        unwritten
    }

    pub fn save(&self) {
        if self.rows.is_empty() {
            return;
        }
        let json = serde_json::to_string(&Vec::from_iter(self.rows()));
        if let Err(error) =
            json.map_err(Into::into).and_then(|json| user_file::write(&self.file, &json))
        {
            tracing::warn!("{} history rows are lost: {error:#}", self.rows.len());
        }
    }

    pub fn add(&mut self, row: HistoryRow) {
        self.rows.insert(row.id, row);
        if self.rows.len() > MAX_ROWS
            && let Some(&oldest) = self.rows.keys().find(|id| !self.stored_as_pending.contains(id))
        {
            self.rows.remove(&oldest);
            self.dropped += 1;
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &HistoryRow> {
        self.rows.values()
    }

    pub fn dropped(&self) -> usize {
        self.dropped
    }

    pub fn mark_written(&mut self) {
        for (id, row) in std::mem::take(&mut self.rows) {
            if row.outcome == Outcome::Pending {
                self.stored_as_pending.insert(id);
            } else {
                self.stored_as_pending.remove(&id);
            }
        }
    }

    /// `page` is the table's answer to `query`.
    pub fn merge_into(&self, page: &mut Vec<HistoryRow>, query: &Query) {
        let is_wanted = |row: &&HistoryRow| {
            query.session.as_ref().is_none_or(|filter| {
                filter.name.as_deref() == Some(row.session_name.raw())
                    || filter.ids.contains(&row.session_id)
            })
        };
        let is_found = |row: &&HistoryRow| {
            let note = row.note.as_deref().unwrap_or_default();
            let fields =
                [&row.subject, note, row.tool.raw(), row.cwd.raw(), row.session_name.raw()];
            let has =
                |text: &String| fields.iter().any(|it| it.to_ascii_lowercase().contains(text));
            query.search.as_ref().is_none_or(has)
        };
        let older = self.rows.range(..query.before.unwrap_or(RequestId::local(i64::MAX)));
        let newer_versions = older.rev().map(|(_, row)| row).filter(is_wanted).filter(is_found);
        page.splice(..0, newer_versions.take(query.limit as usize).cloned());
        // The sort is stable, so the duplicate that gets removed is the table's.
        page.sort_by_key(|row| Reverse(row.id));
        page.dedup_by_key(|row| row.id);
        page.truncate(query.limit as usize);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(id: usize, outcome: &str) -> HistoryRow {
        serde_json::from_value(serde_json::json!({
            "id": RequestId::local(id as i64), "asked_at": 0, "session_id": "s", "session_name": "s",
            "cwd": "/", "kind": "permission", "tool": "Bash", "subject": "make", "outcome": outcome,
        }))
        .unwrap()
    }

    #[test]
    fn past_the_limit_the_oldest_go_but_never_the_outcome_of_a_stored_row() {
        let mut unwritten = Unwritten::default();
        unwritten.add(row(1, "pending"));
        unwritten.mark_written();
        (1..=MAX_ROWS + 5).for_each(|id| unwritten.add(row(id, "denied")));
        let ids: Vec<_> = unwritten.rows().map(|row| row.id.local_number().unwrap()).collect();
        assert_eq!((ids.len(), &ids[..2], unwritten.dropped()), (MAX_ROWS, &[1, 7][..], 5));
    }
}
