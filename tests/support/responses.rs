//! A scripted Responses API on loopback, for Codex.

use std::collections::{HashMap, VecDeque};
use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::api::{Hold, Turn, listen, read_request, tool};

/// The script of every sub-agent.
pub const SUB_AGENT: &str = "subagent";

/// JavaScript, through which the model uses most of Codex's tools.
pub fn code(function: &str, argument: Value) -> Turn {
    tool("exec", json!(format!("text(await tools.{function}({argument}))")))
}

/// A command inside the sandbox. `api::bash` asks to leave it.
pub fn sandboxed(command: &str) -> Turn {
    code("exec_command", json!({"cmd": command}))
}

pub fn patch(changes: &str) -> Turn {
    code("apply_patch", json!(format!("*** Begin Patch\n{changes}\n*** End Patch")))
}

#[derive(Default)]
struct Scripts {
    /// By thread. The empty name serves the threads that have no script.
    turns: HashMap<String, VecDeque<Turn>>,
    /// The head and the body of each request of a turn.
    requests: Vec<(String, Value)>,
    /// Input, output, cache write and cache read tokens of those.
    bill: [u64; 4],
    replies: u64,
    /// The five-hour window's share and reset, for a request for the plan's usage.
    quota: (f64, i64),
    hold: Hold,
}

#[derive(Clone)]
pub struct Responses {
    pub url: String,
    scripts: Arc<Mutex<Scripts>>,
}

impl Responses {
    pub fn start() -> Self {
        let (url, scripts) = listen(serve);
        Self { url, scripts }
    }

    /// Once a script has run out, the model says "ok".
    pub fn script(&self, thread: &str, turns: impl IntoIterator<Item = Turn>) {
        self.scripts.lock().unwrap().turns.insert(thread.into(), turns.into_iter().collect());
    }

    pub fn set_quota(&self, share: f64, reset: i64) {
        self.scripts.lock().unwrap().quota = (share, reset);
    }

    pub fn hold(&self) -> Hold {
        self.scripts.lock().unwrap().hold.clone()
    }

    /// For the calls that Codex records, which leaves out titles.
    pub fn bill(&self) -> Value {
        let [input, output, cache_write, cache_read] = self.scripts.lock().unwrap().bill;
        json!({"input": input, "output": output, "cache_write": cache_write, "cache_read": cache_read})
    }

    pub fn requests(&self) -> Vec<(String, Value)> {
        self.scripts.lock().unwrap().requests.clone()
    }

    /// The conversation in the newest request.
    pub fn heard(&self) -> String {
        self.scripts
            .lock()
            .unwrap()
            .requests
            .last()
            .map(|it| it.1["input"].to_string())
            .unwrap_or_default()
    }
}

fn serve(mut stream: &TcpStream, scripts: &Mutex<Scripts>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let (head, body) = read_request(&mut reader)?;
    let path = head.first()?.split([' ', '?']).nth(1)?;
    let hold = scripts.lock().unwrap().hold.clone();
    hold.wait_for_release();
    let mut scripts = scripts.lock().unwrap();
    let (status, headers, body) = if path.ends_with("/usage") {
        (200, String::new(), usage(scripts.quota).to_string())
    } else if path.ends_with("/accounts/check") {
        let account = json!({"id": "dummy", "workspace_backend_origin": "https://backend.invalid", "account_routing_override": "NO_CONSTRAINT"});
        (200, String::new(), json!({"accounts": [account]}).to_string())
    } else if path.ends_with("/responses") && !body.is_empty() {
        let (turn, is_recorded) = scripts.next(&head, &body)?;
        let (turn, limits) = match turn {
            Turn::Limited(turn, share, reset) => (*turn, limit_headers(share, reset)),
            turn => (turn, String::new()),
        };
        match turn {
            Turn::Silence => {
                drop(scripts);
                return reader.read_exact(&mut [0]).ok();
            }
            Turn::Status(status) => {
                let kind =
                    if status == 429 { "usage_limit_reached" } else { "invalid_request_error" };
                (
                    status,
                    limits,
                    json!({"error": {"type": kind, "message": "scripted"}}).to_string(),
                )
            }
            turn => (
                200,
                limits + "content-type: text/event-stream\r\n",
                scripts.events(turn, is_recorded),
            ),
        }
    } else {
        (404, String::new(), String::new())
    };
    drop(scripts);
    let head = format!("{headers}content-length: {}\r\nconnection: close", body.len());
    stream.write_all(format!("HTTP/1.1 {status} Scripted\r\n{head}\r\n\r\n{body}").as_bytes()).ok()
}

fn usage((share, reset): (f64, i64)) -> Value {
    let window = json!({"used_percent": (share * 100.0) as u32, "limit_window_seconds": 18_000, "reset_after_seconds": 1, "reset_at": reset});
    json!({"plan_type": "plus", "rate_limit": {"allowed": true, "limit_reached": false, "primary_window": window}})
}

fn limit_headers(share: f64, reset: i64) -> String {
    let window = |name, share: f64, minutes, reset| {
        let name = format!("x-codex-{name}");
        format!(
            "{name}-used-percent: {}\r\n{name}-window-minutes: {minutes}\r\n{name}-reset-at: {reset}\r\n",
            share * 100.0
        )
    };
    window("primary", share, 300, reset) + &window("secondary", 0.1, 10_080, reset + 90_000)
}

impl Scripts {
    fn next(&mut self, head: &[String], body: &[u8]) -> Option<(Turn, bool)> {
        let about: Value =
            head.iter().find_map(|it| it.strip_prefix("x-codex-turn-metadata: "))?.parse().ok()?;
        let script = match about["thread_source"].as_str() {
            Some(SUB_AGENT) => SUB_AGENT,
            None | Some("user") => {
                about["thread_id"].as_str().filter(|id| self.turns.contains_key(*id)).unwrap_or("")
            }
            Some(_) => return Some((Turn::Text("A title".into()), false)),
        };
        self.requests.push((head.join("\n"), serde_json::from_slice(body).unwrap_or_default()));
        Some((
            self.turns
                .get_mut(script)
                .and_then(VecDeque::pop_front)
                .unwrap_or(Turn::Text("ok".into())),
            true,
        ))
    }

    fn events(&mut self, turn: Turn, is_recorded: bool) -> String {
        self.replies += 1;
        // No two replies cost the same, so that a miss and a repeat cannot cancel out.
        let (n, id) = (self.replies, format!("resp_{}", self.replies));
        let cost @ [input, output, write, read] =
            [500 + 11 * n, 100 + 7 * n, 50 + 3 * n, 400 + 13 * n];
        if is_recorded {
            self.bill = std::array::from_fn(|kind| self.bill[kind] + cost[kind]);
        }
        let usage = json!({
            "input_tokens": input + write + read, "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": write},
            "output_tokens": output, "output_tokens_details": {"reasoning_tokens": 20}, "total_tokens": cost.iter().sum::<u64>(),
        });
        let items = match turn {
            Turn::Text(text) => vec![
                json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}),
            ],
            Turn::Tools(calls) => calls
                .iter()
                .enumerate()
                .map(|(index, it)| call(format!("call_{n}_{index}"), it))
                .collect(),
            _ => unreachable!(),
        };
        let items = items
            .into_iter()
            .map(|item| json!({"type": "response.output_item.done", "item": item}));
        let ends = ["created", "completed"].map(
            |it| json!({"type": format!("response.{it}"), "response": {"id": id, "usage": usage}}),
        );
        let events = [ends[0].clone()].into_iter().chain(items).chain([ends[1].clone()]);
        events
            .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
            .collect()
    }
}

fn call(id: String, (name, input): &(String, String)) -> Value {
    let given: Value = input.parse().unwrap();
    match (name.as_str(), name.split_once('.')) {
        ("Bash", _) => {
            let asked = json!({"cmd": given["command"], "sandbox_permissions": "require_escalated", "justification": "May I?"});
            call(
                id,
                &(
                    "exec".into(),
                    json!(format!("text(await tools.exec_command({asked}))")).to_string(),
                ),
            )
        }
        ("exec", _) => {
            json!({"type": "custom_tool_call", "call_id": id, "name": "exec", "input": given})
        }
        (_, Some((namespace, name))) => {
            json!({"type": "function_call", "call_id": id, "namespace": namespace, "name": name, "arguments": input})
        }
        _ => json!({"type": "function_call", "call_id": id, "name": name, "arguments": input}),
    }
}
