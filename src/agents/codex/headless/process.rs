//! A running `codex app-server`, and its pipes.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::sandbox::{self, Profile};
use super::turn::Turn;
use crate::agents::codex::call::{Asked, CodexCall, Reply};
use crate::agents::codex::{limits, str_of, text_input};
use crate::agents::pipes::{Output, Pipes};
use crate::config::{Paths, Price, PriceList};
use crate::model::{
    Account, Agent, AgentProcess, CallTokens, Launch, Payer, ProbeResult, Ruling, RunEvent,
    RunInput, TokenCounts, UsageProblem,
};
use crate::sys::clock;

const PROBE_LIMIT: Duration = Duration::from_secs(60);

/// What a [`Launch`] has for Codex in place of settings.
#[derive(Default, Serialize, Deserialize)]
pub struct Settings {
    /// With `None`, no thread is started.
    pub profile: Option<Profile>,
    /// The thread to go on with.
    pub resume: Option<String>,
    pub login: PathBuf,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub max_calls: Option<u32>,
    pub budget_usd: Option<f64>,
    /// Codex counts anew at each resume, so these are the session's earlier tokens and cost.
    pub spent: (TokenCounts, Option<f64>),
    pub prices: Vec<Price>,
}

pub struct AppServer {
    child: Child,
    pipes: Pipes,
    settings: Settings,
    paths: Paths,
    turn: Turn,
    /// The rest of the events in the last line.
    events: VecDeque<RunEvent>,
    /// The reply to a request, which waits until Codex has taken its reason.
    after_reason: VecDeque<Value>,
}

impl AppServer {
    /// Each method's name serves as its request's id.
    fn request(&self, method: &str, params: Value) {
        self.pipes.write(&json!({"id": method, "method": method, "params": params}));
    }

    async fn ask(&mut self, method: &str, params: Value) -> Result<Value, String> {
        self.request(method, params);
        let mut complaint = String::new();
        loop {
            match self.pipes.read().await.ok_or_else(|| format!("it exited. {complaint}"))? {
                Output::Error(line) if !line.trim().is_empty() => complaint = line,
                Output::Error(_) => {}
                Output::Line(line) => {
                    let message: Value = serde_json::from_slice(&line).unwrap_or_default();
                    if message["id"] == method {
                        let error = message["error"]["message"].as_str();
                        return error
                            .map_or_else(|| Ok(message["result"].clone()), |why| Err(why.into()));
                    }
                    self.turn.on_notification(str_of(&message["method"]), &message["params"]);
                }
            }
        }
    }

    async fn find_payer(&mut self) -> Result<Payer, String> {
        let client = json!({"name": "ccbridge", "version": env!("CARGO_PKG_VERSION")});
        self.ask(
            "initialize",
            json!({"clientInfo": client, "capabilities": {"experimentalApi": true}}),
        )
        .await?;
        self.pipes.write(&json!({"method": "initialized"}));
        let account = self.ask("account/read", json!({})).await?;
        Ok(match account["account"]["type"].as_str() {
            Some("chatgpt") => Payer::Subscription,
            Some("apiKey") => Payer::ApiKey,
            Some("amazonBedrock") => Payer::Bedrock,
            None if account["requiresOpenaiAuth"] == true => Payer::Nobody,
            _ => Payer::OtherProvider,
        })
    }

    /// Codex stores nothing of the thread before its first prompt.
    async fn open_thread(
        &mut self,
        profile: Profile,
        instructions: Option<String>,
    ) -> Result<(), String> {
        let config = self.ask("config/read", json!({"cwd": self.turn.cwd})).await?["config"].take();
        let Settings { resume, login, model, .. } = &self.settings;
        // These would otherwise replace the user's own.
        let instructions: Vec<_> = config["developer_instructions"]
            .as_str()
            .into_iter()
            .chain(instructions.as_deref())
            .collect();
        let mut thread = json!({"cwd": self.turn.cwd, "model": model, "developerInstructions": instructions.join("\n\n")});
        sandbox::confine(&mut thread, profile, &config, login, &sandbox::programs(self.child.id()));
        if let Some(id) = resume {
            (thread["threadId"], thread["excludeTurns"]) = (json!(id), true.into());
        }
        let wanted = thread["permissions"].clone();
        let opened = self
            .ask(if resume.is_some() { "thread/resume" } else { "thread/start" }, thread)
            .await?;
        if profile != Profile::Ask
            && (opened["activePermissionProfile"]["id"] != wanted
                || opened["approvalPolicy"] != "never")
        {
            return Err(
                "it did not take the task's sandbox, which a managed config may forbid".into()
            );
        }
        let turn = &mut self.turn;
        (turn.thread, turn.model) =
            (str_of(&opened["thread"]["id"]).into(), str_of(&opened["model"]).into());
        (turn.max_calls, turn.budget_usd) = (self.settings.max_calls, self.settings.budget_usd);
        (turn.price, turn.is_fast) = (
            PriceList::with(&self.settings.prices).find(&turn.model),
            opened["serviceTier"] == "priority",
        );
        let (tokens, cost) = self.settings.spent;
        (turn.tokens, turn.cost_usd) =
            (tokens, if tokens == TokenCounts::default() { Some(0.0) } else { cost });
        let sample = CallTokens { input: 1, output: 1, cache_read: 1, ..CallTokens::default() };
        if turn.budget_usd.is_some() && turn.cost(sample).is_none() {
            return Err(format!(
                "a budget needs the price of {}; add it under [[prices]]",
                turn.model
            ));
        }
        Ok(())
    }

    /// Asks for the plan's limits, which calls no model, and lets the process end by itself.
    pub async fn probe(mut self) -> ProbeResult {
        let read = async {
            if self.find_payer().await.map_err(UsageProblem::CannotRun)? != Payer::Subscription {
                return Err(UsageProblem::NoLogin);
            }
            let read = self
                .ask("account/rateLimits/read", Value::Null)
                .await
                .map_err(UsageProblem::Failed)?;
            limits::reading(&read["rateLimits"], clock::now())
                .ok_or(UsageProblem::Failed("Codex gave no limits".into()))
        };
        let result = timeout(PROBE_LIMIT, read).await;
        tokio::spawn(async move {
            // It may be saving a renewed login.
            let _ = timeout(PROBE_LIMIT, self.pipes.finish()).await;
            let _ = self.child.kill();
            let _ = tokio::task::spawn_blocking(move || self.child.wait()).await;
        });
        result.unwrap_or(Err(UsageProblem::Failed("Codex did not answer".into())))
    }

    fn interrupt(&mut self) {
        self.events.extend(self.turn.stop_waiting());
        if let Some(turn) = &self.turn.id {
            self.request("turn/interrupt", json!({"threadId": self.turn.thread, "turnId": turn}));
        }
    }

    fn on_message(&mut self, mut message: Value) {
        let Some(fields) = message.as_object_mut() else { return };
        let params = fields.remove("params").unwrap_or_default();
        match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(id)) => self.on_request(method, id, params),
            (Some("serverRequest/resolved"), None) => {
                self.events.push_back(RunEvent::Withdrawn { id: params["requestId"].to_string() })
            }
            (Some(method), None) => {
                let was_within = self.turn.exceeded.is_none();
                self.events.extend(self.turn.on_notification(method, &params));
                if was_within && self.turn.exceeded.is_some() {
                    self.interrupt();
                }
            }
            (None, Some(id)) if id == "turn/steer" => {
                self.after_reason.pop_front().iter().for_each(|it| self.pipes.write(it))
            }
            (None, Some(id)) if id == "turn/start" && message["error"].is_object() => {
                let turn = json!({"threadId": self.turn.thread, "turn": {"status": "failed", "error": message["error"]}});
                self.events.extend(self.turn.on_notification("turn/completed", &turn));
            }
            (None, _) => {}
        }
    }

    fn on_request(&mut self, method: &str, id: &Value, params: Value) {
        let in_sub_agent = params["threadId"] != *self.turn.thread;
        let is_asking = self.settings.profile == Some(Profile::Ask);
        let Some(asked) = Asked::parse(method, params, &self.turn.running).filter(|_| is_asking)
        else {
            // No terminal could answer it, and Codex takes this as a denial.
            return self.pipes.write(&json!({"id": id, "error": {"code": -32601, "message": "a task cannot serve this"}}));
        };
        let call = asked.to_tool_call();
        let summary =
            CodexCall::new(asked, &self.turn.cwd.to_string_lossy(), &self.paths).for_task();
        self.events.push_back(RunEvent::Asks { id: id.to_string(), call, summary, in_sub_agent });
    }

    fn answer(&mut self, id: &str, Reply { result, message, .. }: Reply) {
        let reply = json!({"id": id.parse::<Value>().unwrap_or_default(), "result": result});
        let Some(text) = message else { return self.pipes.write(&reply) };
        self.request("turn/steer", json!({"threadId": self.turn.thread, "expectedTurnId": self.turn.id, "input": text_input(&text)}));
        self.after_reason.push_back(reply);
    }
}

impl AgentProcess for AppServer {
    const AGENT: Agent = Agent::Codex;

    fn start(launch: &Launch, adjust: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let (settings, paths) = (
            Settings::deserialize(&launch.settings)?,
            Paths::from_env().map_err(io::Error::other)?,
        );
        let (child, pipes) = Pipes::start(launch, &["app-server"], |server| {
            sandbox::keep_git_in_sandbox(server, settings.profile);
            adjust(server);
        })?;
        let (mut turn, (events, after_reason)) = (Turn::default(), Default::default());
        turn.cwd.clone_from(&launch.cwd);
        Ok(Self { child, pipes, settings, paths, turn, events, after_reason })
    }

    fn pid(&self) -> u32 {
        self.child.id()
    }

    async fn initialize(
        &mut self,
        instructions: Option<String>,
        limit: Duration,
    ) -> Result<Account, String> {
        let begin = async {
            let payer = self.find_payer().await?;
            if let Some(profile) = self.settings.profile {
                self.open_thread(profile, instructions).await?;
            }
            let session_id = self.settings.profile.map(|_| self.turn.thread.clone());
            Ok(Account { payer, overriding_key: None, model: None, session_id })
        };
        timeout(limit, begin).await.unwrap_or(Err("it did not answer".into()))
    }

    fn send(&mut self, input: RunInput) {
        match input {
            RunInput::Prompt(text) => {
                let turn = json!({"threadId": self.turn.thread, "input": text_input(&text), "effort": self.settings.effort});
                self.request("turn/start", turn);
            }
            RunInput::Decide { id, call, decision } => {
                let denial = |_| Asked::from_tool_call(&call).reply(&Ruling::Stop);
                self.answer(&id, Reply::deserialize(decision).unwrap_or_else(denial));
            }
            // The interrupt withdraws the request.
            RunInput::Expire { .. } | RunInput::Interrupt => self.interrupt(),
            RunInput::Close => self.pipes.close(),
        }
    }

    async fn next(&mut self) -> Option<RunEvent> {
        if self.events.is_empty() {
            match self.pipes.read().await? {
                Output::Error(line) => return Some(RunEvent::Stderr(line)),
                Output::Line(line) => {
                    self.on_message(serde_json::from_slice(&line).unwrap_or_default())
                }
            }
        }
        Some(self.events.pop_front().unwrap_or(RunEvent::Other))
    }

    fn is_approval(decision: &Value) -> bool {
        decision["allows"] == true
    }
}
