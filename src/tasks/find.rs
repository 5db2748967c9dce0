//! Finds the task that a command names.

use super::{Tasks, unknown_task};
use crate::model::name::{self, Fit, Named};
use crate::model::{Refusal, RequestId, TaskId};
use crate::text;

struct Candidate<'a>(TaskId, &'a Tasks);

impl Named for Candidate<'_> {
    fn fit(&self, typed: &str) -> Option<Fit> {
        Fit::of(typed, [self.0.to_string(), self.0.0.to_string()])
    }

    fn describe(&self) -> String {
        let goal = self.1.record(self.0).map(|record| record.task.goal).unwrap_or_default();
        format!("{}  {}", self.0, text::opening(&goal, 60))
    }
}

impl Tasks {
    /// Finds a task by its id or a unique prefix of it, with or without the `task-`.
    pub fn find(&self, typed: &str) -> Result<TaskId, Refusal> {
        let typed = typed.trim();
        if let Ok(id) = typed.parse() {
            return self.record(id).map(|_| id);
        }
        let ranges = match "task-".starts_with(typed) {
            true => vec![RequestId::local(0)..=RequestId::local(i64::MAX)],
            false => {
                RequestId::starting_with(typed.strip_prefix("task-").unwrap_or(typed)).collect()
            }
        };
        let mut statement = self
            .table
            .0
            .prepare("SELECT id FROM tasks WHERE id BETWEEN ? AND ? ORDER BY id DESC")?;
        let mut candidates = Vec::new();
        for ids in ranges {
            for id in statement
                .query_map([ids.start().local_number(), ids.end().local_number()], |row| {
                    row.get(0)
                })?
            {
                candidates.push(Candidate(TaskId(RequestId::local(id?)), self));
            }
        }
        let found = name::find(typed, candidates)?;
        found.map(|(Candidate(id, _), _)| id).ok_or_else(|| unknown_task(typed))
    }
}
