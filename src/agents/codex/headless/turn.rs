//! Reads a task's turn from its app server's notifications, and keeps it within its limits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::agents::codex::item::Item;
use crate::agents::codex::token_usage::Usage;
use crate::agents::codex::{limits, str_of};
use crate::config::Price;
use crate::model::{
    ApiCall, Billing, CallTokens, Failure, Reason, RunEvent, TokenCounts, TurnResult,
};
use crate::sys::clock;

#[derive(Default)]
pub struct Turn {
    pub thread: String,
    pub id: Option<String>,
    pub cwd: PathBuf,
    pub model: String,
    pub price: Price,
    pub is_fast: bool,
    pub max_calls: Option<u32>,
    pub budget_usd: Option<f64>,
    /// The limit for which it is to be interrupted.
    pub exceeded: Option<Reason>,
    /// The items that have not ended, in all threads.
    pub running: Vec<Value>,
    /// These two are over all attempts.
    pub tokens: TokenCounts,
    pub cost_usd: Option<f64>,
    calls: u32,
    /// In this attempt.
    spent_usd: f64,
    /// What each thread last reported, to recognise a repeat.
    totals: BTreeMap<String, CallTokens>,
    /// What the newest response has had. One with only an answer ends the turn by itself.
    has_answer: bool,
    has_call: bool,
    was_over_limit: bool,
    /// The sub-agents that are at work.
    sub_agents: BTreeSet<String>,
    /// The turn has completed, and waits for those and for its commands.
    is_held: bool,
    last_answer: String,
    refused_until: Option<i64>,
}

impl Turn {
    pub fn cost(&self, tokens: CallTokens) -> Option<f64> {
        let billing = Billing { fast: self.is_fast, ..Billing::default() };
        self.price.of(&ApiCall { tokens, billing, ..ApiCall::default() })
    }

    pub fn on_notification(&mut self, method: &str, params: &Value) -> Vec<RunEvent> {
        let mut events = self.read(method, params);
        if self.is_held {
            let commands = self.running.iter().filter(|item| item["type"] == "commandExecution");
            let left = commands.count() + self.sub_agents.len();
            events.push(RunEvent::Background(left));
            events.extend(
                (left == 0)
                    .then(|| self.end(&json!({"status": "completed"})))
                    .into_iter()
                    .flatten(),
            );
        }
        events
    }

    /// Ends a turn that only waits for its work in the background.
    pub fn stop_waiting(&mut self) -> Vec<RunEvent> {
        if self.is_held { self.end(&json!({"status": "interrupted"})) } else { Vec::new() }
    }

    fn read(&mut self, method: &str, params: &Value) -> Vec<RunEvent> {
        let is_main = params["threadId"] == *self.thread;
        match method {
            "turn/started" | "turn/completed" if !is_main => {
                let thread = str_of(&params["threadId"]);
                self.sub_agents.remove(thread);
                self.sub_agents.extend((method == "turn/started").then(|| thread.into()));
                Vec::new()
            }
            "turn/completed" if params["turn"]["status"] == "completed" => {
                (self.is_held, self.id) = (true, None);
                // An open call would keep a server that was left running from ever timing out.
                let ended = |item: &Value| RunEvent::CallEnded {
                    id: str_of(&item["id"]).into(),
                    error: None,
                };
                self.running.iter().map(ended).collect()
            }
            "turn/started" => {
                self.is_held = false;
                self.id = params["turn"]["id"].as_str().map(Into::into);
                vec![RunEvent::TurnBegan { session_id: self.thread.clone() }]
            }
            "turn/completed" => self.end(&params["turn"]),
            "item/started" | "item/completed" => {
                self.on_item(&params["item"], is_main, method == "item/completed")
            }
            "thread/tokenUsage/updated" => self.on_usage(params, is_main),
            "model/rerouted" if is_main => {
                vec![RunEvent::Model { id: str_of(&params["toModel"]).into(), as_asked: false }]
            }
            "account/rateLimits/updated" => {
                let reading = limits::reading(&params["rateLimits"], clock::now());
                self.refused_until =
                    reading.as_ref().map_or(self.refused_until, limits::refused_until);
                vec![RunEvent::Limits { reading, refused_until: None }]
            }
            _ => Vec::new(),
        }
    }

    fn on_item(&mut self, item: &Value, is_main: bool, has_ended: bool) -> Vec<RunEvent> {
        // The main turn may end before a new sub-agent's has begun.
        if item["type"] == "subAgentActivity" && item["kind"] == "started" {
            let thread = str_of(&item["agentThreadId"]);
            self.sub_agents.extend((!self.totals.contains_key(thread)).then(|| thread.into()));
        }
        self.running.retain(|other| other["id"] != item["id"]);
        self.running.extend((!has_ended).then(|| item.clone()));
        match Item::parse(item, &self.cwd, Path::new("/nonexistent")) {
            Some(Item::Answer { text, .. }) if is_main && has_ended => {
                self.last_answer.clone_from(&text);
                self.has_answer = true;
                vec![RunEvent::Text(text)]
            }
            Some(Item::Call(call)) if has_ended => {
                let why = |failure| match (failure, item["exitCode"].as_i64()) {
                    (Failure::Denied, _) => "denied".into(),
                    (_, Some(code)) => {
                        format!("exit code {code}: {}", str_of(&item["aggregatedOutput"]))
                    }
                    _ => item["error"]["message"].as_str().unwrap_or("failed").into(),
                };
                vec![RunEvent::CallEnded { id: call.id, error: call.failure.map(why) }]
            }
            Some(Item::Call(call)) => {
                self.has_call |= is_main;
                let (label, edits) = (call.label(), call.files.iter().map(Into::into).collect());
                vec![RunEvent::CallBegan { id: call.id, label, in_sub_agent: !is_main, edits }]
            }
            _ => Vec::new(),
        }
    }

    fn on_usage(&mut self, params: &Value, is_main: bool) -> Vec<RunEvent> {
        let [last, total] = ["last", "total"]
            .map(|key| Usage::deserialize(&params["tokenUsage"][key]).unwrap_or_default().tokens());
        let is_repeated =
            self.totals.insert(str_of(&params["threadId"]).into(), total) == Some(total);
        // A resume tells of the earlier turns before this one begins.
        if is_repeated || self.id.is_none() && !self.is_held {
            return Vec::new();
        }
        self.calls += u32::from(is_main);
        self.tokens += last.counts();
        self.cost_usd = self.cost_usd.zip(self.cost(last)).map(|(sum, cost)| sum + cost);
        self.spent_usd += self.cost(last).unwrap_or(0.0);
        let over_budget =
            self.budget_usd.filter(|&budget| self.spent_usd >= budget).and(Some(Reason::Budget));
        let over = over_budget
            .or(self.max_calls.filter(|&most| self.calls >= most).and(Some(Reason::MaxTurns)));
        let is_last =
            is_main && std::mem::take(&mut self.has_answer) & !std::mem::take(&mut self.has_call);
        if std::mem::replace(&mut self.was_over_limit, over.is_some()) || !is_last {
            self.exceeded = over;
        }
        Vec::from_iter(is_main.then(|| RunEvent::Model { id: self.model.clone(), as_asked: true }))
    }

    fn end(&mut self, turn: &Value) -> Vec<RunEvent> {
        let cause = &turn["error"]["codexErrorInfo"];
        let failure = match str_of(&turn["status"]) {
            "completed" => None,
            "interrupted" => self.exceeded.or(Some(Reason::Killed)),
            _ if cause == "usageLimitExceeded" => Some(Reason::RateLimited),
            _ => Some(Reason::ApiError),
        };
        let result = TurnResult {
            session_id: Some(self.thread.clone()),
            failure,
            login_refused: cause == "unauthorized",
            text: turn["error"]["message"].as_str().unwrap_or(&self.last_answer).into(),
            tokens: self.tokens,
            cost_usd: self.cost_usd,
        };
        (self.id, self.is_held) = (None, false);
        let refused_until = self.refused_until.filter(|_| failure == Some(Reason::RateLimited));
        vec![RunEvent::Limits { reading: None, refused_until }, RunEvent::TurnEnded(result)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_turns_calls_are_revealed_and_its_cost_never_falls() {
        let seed = r#"turn/started {"threadId":"t","turn":{"id":"u"}}
            item/started {"threadId":"t","item":{"type":"commandExecution","id":"a","command":"x\t"}}
            thread/tokenUsage/updated {"threadId":"t","tokenUsage":{"last":{"inputTokens":9,"outputTokens":1},"total":{"inputTokens":9,"outputTokens":1}}}
            item/completed {"threadId":"t","item":{"type":"agentMessage","id":"b","text":"done"}}
            account/rateLimits/updated {"rateLimits":{"primary":{"usedPercent":1,"windowDurationMins":300,"resetsAt":9}}}
            turn/completed {"threadId":"t","turn":{"status":"failed","error":{"message":"no"}}}"#;
        let price: Price = toml::from_str("model = 'm'\ninput = 1\noutput = 5").unwrap();
        let mut calls = 0;
        crate::fuzz::text(&[seed], |text| {
            let mut turn = Turn {
                thread: "t".into(),
                price: price.clone(),
                max_calls: Some(2),
                ..Turn::default()
            };
            for (method, params) in text.lines().filter_map(|line| line.trim().split_once(' ')) {
                let (params, spent) =
                    (serde_json::from_str(params).unwrap_or_default(), turn.spent_usd);
                for event in turn.on_notification(method, &params) {
                    if let RunEvent::CallBegan { label, .. } = event {
                        crate::fuzz::assert_revealed(&label);
                        calls += 1;
                    }
                }
                assert!(turn.spent_usd.is_finite() && turn.spent_usd >= spent);
            }
        });
        assert!(calls > 0);
    }
}
