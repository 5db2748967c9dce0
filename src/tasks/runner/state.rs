//! One attempt, from its prompt to its end: a plain state machine.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::agents::claude::headless::limits::Reading;
use crate::agents::claude::headless::stream::{self, Block, Finish, Line};
use crate::intake::Now;
use crate::model::{Attempt, Reason};
use crate::tasks::runner_messages::{Exit, FromRunner, Prompt, Settled, ToRunner, Work};
use crate::text;

/// A stop for the quota's sake lets a running tool finish for this long.
const TOOL_GRACE_MS: u64 = 10_000;
/// For the CLI to save its session and exit by itself.
const EXIT_GRACE_MS: u64 = 3000;

pub enum Effect {
    Write(Value),
    CloseInput,
    Log(String),
    Tell(FromRunner),
    Kill,
}

#[derive(Default)]
pub struct AttemptState {
    work: Work,
    effects: Vec<Effect>,
    exit: Exit,
    finish: Option<Finish>,
    /// Calls with no result yet, oldest first.
    calls: Vec<(String, String)>,
    /// Each with when it times out. All of these times are on the steady clock.
    prompts: BTreeMap<String, (Prompt, u64)>,
    background: usize,
    /// The newest turn ended with work in the background, so its last message is no result.
    awaits_turn: bool,
    /// It was stopped with work in the background.
    cut_short: bool,
    tells_state: bool,
    heard_at: u64,
    pause_by: Option<u64>,
    kill_at: Option<u64>,
    stopping: bool,
    reading: Option<Box<Reading>>,
    complaint: String,
}

impl AttemptState {
    pub fn begin(work: Work, now: Now) -> Self {
        Self {
            effects: vec![Effect::Write(stream::prompt(&work.prompt))],
            work,
            heard_at: now.steady,
            ..Self::default()
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// All that a daemon which has just connected needs to know.
    pub fn greeting(&self) -> Vec<FromRunner> {
        let prompts =
            self.prompts.values().map(|(prompt, _)| FromRunner::Prompt(Box::new(prompt.clone())));
        let reading = self.reading.clone().map(FromRunner::Reading);
        [FromRunner::Secrets(self.work.secrets.clone()), self.doing()]
            .into_iter()
            .chain(reading)
            .chain(prompts)
            .collect()
    }

    fn doing(&self) -> FromRunner {
        FromRunner::Doing {
            activity: self.calls.last().map(|call| call.1.clone()).or_else(|| {
                (self.background > 0 && self.finish.is_some())
                    .then(|| "waits for its background work".into())
            }),
            model: self.exit.served_model.clone(),
        }
    }

    pub fn on_line(&mut self, line: Line, now: Now) {
        let before = self.doing();
        self.heard_at = now.steady;
        match line {
            Line::Init { session_id } => {
                self.check_session(&session_id, now);
                // An interrupt that came before the turn began was lost on it.
                self.effects.extend(self.stopping.then(|| Effect::Write(interrupt())));
                self.finish.iter_mut().for_each(|finish| finish.subtype.clear());
            }
            Line::Serving { model } => self.on_model(model, now),
            Line::Assistant { main, model, blocks } => {
                if main {
                    self.on_model(model, now);
                }
                blocks.into_iter().for_each(|block| self.on_block(block, main));
            }
            Line::Results(results) => {
                for (id, error) in results {
                    self.calls.retain(|call| call.0 != id);
                    self.effects.extend(error.map(|error| {
                        Effect::Log(format!("  ✗ {}", text::opening(error.trim(), 200)))
                    }));
                }
            }
            Line::Prompt { id, call, agent } => {
                let prompt = Prompt { id: id.clone(), call, at: now.wall, agent, request: None };
                self.effects.extend([
                    Effect::Log("  ? waits for an answer".into()),
                    Effect::Tell(FromRunner::Prompt(Box::new(prompt.clone()))),
                ]);
                self.prompts
                    .insert(id, (prompt, now.steady.saturating_add(self.work.approval_timeout_ms)));
            }
            Line::Withdrawn { id } => _ = self.settle(&id, Settled::Withdrawn),
            Line::Unsupported { id } => self
                .effects
                .push(Effect::Write(stream::reply(&id, Err("a task cannot serve this")))),
            Line::RateLimit(info) => {
                self.exit.limited_until = info["resetsAt"].as_i64().filter(|&at| {
                    info["status"] == "rejected" && jiff::Timestamp::from_second(at).is_ok()
                });
                if let Some(reading) = Reading::streamed(&info, now.wall / 1000) {
                    self.effects.push(Effect::Tell(FromRunner::Reading(
                        self.reading.insert(reading.into()).clone(),
                    )));
                }
            }
            Line::Background(count) => self.background = count,
            Line::Idle(idle) => {
                self.tells_state = true;
                self.effects.extend((idle && self.is_complete()).then_some(Effect::CloseInput));
            }
            Line::Finished(finish) => {
                finish.session_id.iter().for_each(|id| self.check_session(id, now));
                // Closing the input would fail the prompts of work that goes on in the background.
                let over =
                    finish.failed || self.stopping || !self.tells_state && self.background == 0;
                self.effects.extend(over.then_some(Effect::CloseInput));
                self.calls.retain(|_| self.background > 0);
                if finish.failed {
                    self.kill_at.get_or_insert(now.steady + EXIT_GRACE_MS);
                }
                (self.finish, self.awaits_turn) = (Some(finish), self.background > 0);
            }
            Line::Reply(..) | Line::Other => {}
        }
        if self.doing() != before {
            self.effects.push(Effect::Tell(self.doing()));
        }
        self.tick(now);
    }

    pub fn on_complaint(&mut self, line: String) {
        self.effects.push(Effect::Log(format!("! {line}")));
        if !line.trim().is_empty() {
            self.complaint = line;
        }
    }

    pub fn on_order(&mut self, order: ToRunner, now: Now) {
        match order {
            ToRunner::Go => {}
            ToRunner::Stop(Reason::UsageCeiling) => {
                _ = self.pause_by.get_or_insert(now.steady + TOOL_GRACE_MS)
            }
            ToRunner::Stop(reason) => self.stop(reason, None, now),
            ToRunner::Held { prompt, id } => self
                .prompts
                .get_mut(&prompt)
                .into_iter()
                .for_each(|(prompt, _)| prompt.request = Some(id)),
            ToRunner::Decide { prompt, mut decision } => {
                let allowed = decision["behavior"] == "allow";
                if let Some(Prompt { id, call, .. }) =
                    self.settle(&prompt, if allowed { Settled::Allowed } else { Settled::Denied })
                {
                    if allowed && decision["updatedInput"].is_null() {
                        decision["updatedInput"] = serde_json::json!(call.tool_input);
                    }
                    self.effects.push(Effect::Write(stream::reply(&id, Ok(decision))));
                    self.heard_at = now.steady;
                }
            }
        }
        self.tick(now);
    }

    pub fn tick(&mut self, now: Now) {
        let late = self
            .prompts
            .values()
            .find(|(_, due)| *due <= now.steady)
            .map(|(prompt, _)| prompt.id.clone());
        if let Some(prompt) = late.and_then(|id| self.settle(&id, Settled::TimedOut)) {
            let denial = json!({"behavior": "deny", "message": "Nobody answered in time.", "interrupt": true});
            self.effects.push(Effect::Write(stream::reply(&prompt.id, Ok(denial))));
            self.exit.blocked.get_or_insert(prompt.blocked());
            let message =
                format!("nobody answered in time, so this was denied: {}", prompt.summary());
            self.stop(Reason::ApprovalTimeout, Some(message), now);
        }
        if self.pause_by.take_if(|due| *due <= now.steady || self.calls.is_empty()).is_some() {
            self.stop(Reason::UsageCeiling, None, now);
        }
        if self.silent_at().is_some_and(|due| due <= now.steady) {
            let besides = if self.background > 0 {
                ", with a command left running in the background"
            } else {
                ""
            };
            let silence = text::duration(self.work.silence_timeout_ms as i64);
            self.stop(
                Reason::Silent,
                Some(format!("Claude Code said nothing for {silence}{besides}")),
                now,
            );
        }
        self.effects.extend(self.kill_at.take_if(|due| *due <= now.steady).map(|_| Effect::Kill));
    }

    pub fn next_tick(&self) -> Option<u64> {
        self.prompts
            .values()
            .map(|&(_, due)| due)
            .chain([self.pause_by, self.kill_at, self.silent_at()].into_iter().flatten())
            .min()
    }

    /// `jump` is by how many seconds the clock was set ahead since the last call.
    pub fn check_deadline(&mut self, jump: i64, now: Now) {
        self.work.deadline = self.work.deadline.map(|deadline| deadline + jump);
        if self.work.deadline.take_if(|deadline| *deadline * 1000 <= now.wall).is_some() {
            self.stop(Reason::Deadline, Some("its deadline passed".into()), now);
        }
    }

    /// In epoch milliseconds.
    pub fn deadline(&self) -> Option<i64> {
        self.work.deadline.map(|deadline| deadline * 1000)
    }

    pub fn stop(&mut self, reason: Reason, message: Option<String>, now: Now) {
        if !std::mem::replace(&mut self.stopping, true) {
            (self.exit.reason, self.exit.message, self.kill_at) =
                (Some(reason), message, Some(now.steady + EXIT_GRACE_MS));
            self.cut_short = self.background > 0;
            self.effects.push(Effect::Write(interrupt()));
            self.effects.extend(self.finish.is_some().then_some(Effect::CloseInput));
        }
    }

    /// `signal` is the one that ended the CLI, if one did.
    pub fn end(&mut self, code: Option<i32>, signal: Option<i32>, now: Now) -> Exit {
        let (complete, mut exit) = (self.is_complete(), self.exit.clone());
        let said = |finish: &Finish| Some(finish.text.clone());
        (exit.reason, exit.message) = match (exit.reason, &self.finish) {
            (Some(Reason::WrongModel | Reason::WrongSession | Reason::ApprovalTimeout), _) => {
                (exit.reason, exit.message)
            }
            // Also when it was told to stop too late.
            _ if complete && exit.served_model.is_some() => (None, None),
            (None | Some(Reason::UsageCeiling), Some(finish)) if finish.api_status == Some(429) => {
                (Some(Reason::RateLimited), said(finish))
            }
            (Some(_), _) => (exit.reason, exit.message),
            (None, Some(finish)) if finish.failed || complete => match finish.subtype.as_str() {
                "error_max_turns" => {
                    (Some(Reason::MaxTurns), Some("it reached its limit of turns".into()))
                }
                "error_max_budget_usd" => {
                    (Some(Reason::Budget), Some("it reached its budget".into()))
                }
                "success" if finish.failed => (Some(Reason::ApiError), said(finish)),
                _ => (Some(Reason::CliFailed), said(finish)),
            },
            _ if signal.is_some() || code > Some(128) => {
                (Some(Reason::Killed), Some("Claude Code was killed".into()))
            }
            _ if self.awaits_turn => {
                let message = "Claude Code exited before its work in the background was done";
                (Some(Reason::Killed), Some(message.into()))
            }
            _ => {
                let message = format!(
                    "Claude Code exited with {} and no result. {}",
                    code.unwrap_or(0),
                    self.complaint
                );
                (Some(Reason::CliFailed), Some(message.trim_end().into()))
            }
        };
        exit.message =
            exit.message.map(|message| message[..message.floor_char_boundary(2000)].into());
        exit.result = self.finish.as_ref().filter(|finish| !finish.failed).and_then(said);
        Exit {
            tokens: self.finish.as_ref().map(|finish| finish.tokens),
            ended_at: now.wall / 1000,
            ..exit
        }
    }

    /// The newest turn has ended well, and nothing is left that would start another.
    fn is_complete(&self) -> bool {
        self.background == 0
            && !(self.awaits_turn || self.cut_short)
            && self
                .finish
                .as_ref()
                .is_some_and(|finish| !finish.failed && !finish.subtype.is_empty())
    }

    fn silent_at(&self) -> Option<u64> {
        (!self.stopping && self.calls.is_empty() && self.prompts.is_empty())
            .then(|| self.heard_at.saturating_add(self.work.silence_timeout_ms))
    }

    fn on_block(&mut self, block: Block, main: bool) {
        match block {
            Block::Text(text) => self.effects.extend(main.then(|| Effect::Log(for_log(&text)))),
            Block::Call { id, label } => {
                self.effects
                    .push(Effect::Log(format!("{}→ {label}", if main { "" } else { "  " })));
                self.calls.push((id, label));
                self.exit.acted = true;
            }
        }
    }

    fn on_model(&mut self, served: String, now: Now) {
        // The CLI's own notes, such as an API error's.
        if served == "<synthetic>" || self.exit.reason == Some(Reason::WrongModel) {
            return;
        }
        if let Some(asked) =
            self.work.model.as_ref().filter(|asked| !stream::is_same_model(asked, &served))
        {
            self.fail(
                Reason::WrongModel,
                format!("it asked for {asked}, and {served} answered"),
                now,
            );
        }
        self.exit.served_model = Some(served);
    }

    fn check_session(&mut self, id: &str, now: Now) {
        if id != self.work.session_id {
            self.fail(
                Reason::WrongSession,
                format!("Claude Code ran session {id} in place of {}", self.work.session_id),
                now,
            );
        }
    }

    /// Whatever else it was being stopped for.
    fn fail(&mut self, reason: Reason, message: String, now: Now) {
        self.stop(reason, None, now);
        (self.exit.reason, self.exit.message) = (Some(reason), Some(message));
    }

    fn settle(&mut self, id: &str, how: Settled) -> Option<Prompt> {
        let (prompt, _) = self.prompts.remove(id)?;
        self.effects.push(Effect::Tell(FromRunner::Settled { prompt: id.into(), how }));
        Some(prompt)
    }
}

/// The model's words stay as they are, but a line that would be read as a step is revealed like one.
fn for_log(words: &str) -> String {
    let line =
        |line: &str| if Attempt::is_step_line(line) { text::line(line) } else { line.into() };
    words.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

fn interrupt() -> Value {
    stream::request("interrupt", json!({"cancel_queued": true}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_keeps_its_distance_when_the_clock_is_set() {
        for jump in [-7200, 7200] {
            let at =
                |second: i64| Now { set_by: 0, wall: (100_000 + jump + second) * 1000, steady: 0 };
            let mut state =
                AttemptState::begin(Work { deadline: Some(100_060), ..Work::default() }, at(0));
            state.check_deadline(jump, at(59));
            assert_eq!(state.exit.reason, None);
            state.check_deadline(0, at(60));
            assert_eq!(state.exit.reason, Some(Reason::Deadline));
        }
    }
}
