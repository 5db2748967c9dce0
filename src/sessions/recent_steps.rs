//! A session's last steps, for `show`. Kept in memory only.

use std::collections::VecDeque;

use crate::model::{Failure, Step, StepKind};
use crate::sys::clock::Now;
use crate::text::Revealed;

const MAX_STEPS: usize = 20;

#[derive(Default)]
pub struct RecentSteps {
    /// Each step, with its id if it is a call.
    steps: VecDeque<(Step, Option<String>)>,
    last_seq: u64,
    /// The last prompt is kept apart, so that the steps of a long turn do not push it out.
    prompt: Option<Revealed>,
}

impl RecentSteps {
    /// `at` is in event time.
    pub fn add(&mut self, kind: StepKind, text: Revealed, call: Option<String>, at: i64) {
        if kind == StepKind::Prompt {
            self.prompt = Some(text.clone());
        }
        self.last_seq += 1;
        // A hook can arrive before the transcript lines that were written ahead of it.
        let place = self.steps.partition_point(|(step, _)| step.at_ms <= at);
        let step = Step { seq: self.last_seq, at_ms: at, kind, text, failure: None };
        self.steps.insert(place, (step, call));
        if self.steps.len() > MAX_STEPS {
            self.steps.pop_front();
        }
    }

    /// The step gets a new `seq`, so that whoever follows the session sees it again.
    pub fn mark(&mut self, call: &str, failure: Failure) {
        if let Some((step, _)) = self.steps.iter_mut().rfind(|(_, id)| id.as_deref() == Some(call))
        {
            self.last_seq += 1;
            (step.seq, step.failure) = (self.last_seq, Some(failure));
        }
    }

    pub fn view(&self, now: Now) -> (Option<Revealed>, Vec<Step>) {
        let shown =
            |(step, _): &(Step, _)| Step { at_ms: now.wall_time_of(step.at_ms), ..step.clone() };
        (self.prompt.clone(), self.steps.iter().map(shown).collect())
    }
}
