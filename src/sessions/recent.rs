//! A session's last steps, for `show`. Kept in memory only.

use std::collections::VecDeque;

use crate::protocol::{Step, StepKind};

const MAX_STEPS: usize = 20;

#[derive(Default)]
pub struct Recent {
    steps: VecDeque<Step>,
    /// It outlasts the steps of a long turn.
    prompt: Option<String>,
}

impl Recent {
    /// `text` is already revealed and cut, and `at` in epoch milliseconds.
    pub fn add(&mut self, kind: StepKind, text: String, at: i64) {
        if kind == StepKind::Prompt {
            self.prompt = Some(text.clone());
        }
        let seq = self.steps.iter().map(|step| step.seq).max().unwrap_or(0) + 1;
        // Hooks are heard before the transcript lines that came ahead of them.
        let place = self.steps.partition_point(|step| step.at_ms <= at);
        self.steps.insert(place, Step { seq, at_ms: at, kind, text });
        if self.steps.len() > MAX_STEPS {
            self.steps.pop_front();
        }
    }

    pub fn view(&self) -> (Option<String>, Vec<Step>) {
        (self.prompt.clone(), self.steps.iter().cloned().collect())
    }
}
