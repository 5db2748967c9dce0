//! A scripted Messages API on loopback.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use serde_json::{Value, json};

/// One reply of the model.
#[derive(Clone)]
pub enum Turn {
    Text(String),
    /// Each tool's name, and its input as JSON text.
    Tools(Vec<(String, String)>),
    /// Tools that auto mode's check blocks, once [`Api::check_safety`] has been called.
    Flagged(Vec<(String, String)>),
    /// With this `usage`, and from the model that was asked for. It is not on the bill.
    Billed(Box<Turn>, Value),
    Status(u16),
    /// The reply never comes.
    Silence,
    /// With headers that put the five-hour window at this share, and its reset at this epoch second.
    Limited(Box<Turn>, f64, i64),
}

pub fn say(text: &str) -> Turn {
    Turn::Text(text.into())
}

pub fn tool(name: &str, input: Value) -> Turn {
    Turn::Tools(vec![(name.into(), input.to_string())])
}

pub fn bash(command: &str) -> Turn {
    tool("Bash", json!({"command": command}))
}

pub const FLAG_REASON: &str = "[Git Destructive]";

pub fn flagged(turn: Turn) -> Turn {
    if let Turn::Tools(calls) = turn { Turn::Flagged(calls) } else { turn }
}

pub fn billed(turn: Turn, usage: Value) -> Turn {
    Turn::Billed(Box::new(turn), usage)
}

/// The four kinds of token in a report's totals or row, as [`Api::bill`] has them.
pub fn counts_of(spent: &Value) -> Value {
    ["input", "output", "cache_write", "cache_read"]
        .into_iter()
        .map(|kind| (kind, spent[kind].clone()))
        .collect()
}

pub fn together(turns: impl IntoIterator<Item = Turn>) -> Turn {
    let calls = turns
        .into_iter()
        .flat_map(|turn| if let Turn::Tools(calls) = turn { calls } else { vec![] });
    Turn::Tools(calls.collect())
}

/// In a sub-agent's prompt, it picks the sub-agent's script.
const AGENT_MARK: &str = "the-sub-agents-errand";

pub fn agent() -> Turn {
    named_agent("help")
}

pub fn named_agent(name: &str) -> Turn {
    tool(
        "Agent",
        json!({"description": name, "prompt": AGENT_MARK, "subagent_type": "general-purpose"}),
    )
}

#[derive(Default)]
struct Scripts {
    main: VecDeque<Turn>,
    agent: VecDeque<Turn>,
    toolless: VecDeque<Turn>,
    /// The conversation in the main thread's newest request.
    heard: String,
    /// Every request, with its head.
    requests: Vec<(String, Value)>,
    /// Input, output, cache write and cache read tokens of every reply so far.
    bill: [u64; 4],
    /// As some gateways do, give every reply this id.
    constant_id: Option<&'static str>,
    /// Without it, this is a gateway that drops auto mode's check.
    checks_safety: bool,
    hold: Hold,
}

/// Keeps a server's replies back for a while.
#[derive(Clone, Default)]
pub struct Hold(Arc<RwLock<()>>);

impl Hold {
    /// Sends no reply during `work`, so that a key that it repeats cannot reach the next dialog.
    /// Calls must not be nested.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let _held = self.0.write();
        work()
    }

    pub fn wait_for_release(&self) {
        drop(self.0.read());
    }
}

pub struct Api {
    pub url: String,
    scripts: Arc<Mutex<Scripts>>,
}

impl Api {
    pub fn start() -> Self {
        let (url, scripts) = listen(serve);
        Self { url, scripts }
    }

    /// Once a script has run out, the model says "ok".
    pub fn script(&self, turns: impl IntoIterator<Item = Turn>) {
        self.scripts.lock().unwrap().main = turns.into_iter().collect();
    }

    pub fn script_agent(&self, turns: impl IntoIterator<Item = Turn>) {
        self.scripts.lock().unwrap().agent = turns.into_iter().collect();
    }

    pub fn script_toolless(&self, turns: impl IntoIterator<Item = Turn>) {
        self.scripts.lock().unwrap().toolless = turns.into_iter().collect();
    }

    pub fn bill(&self) -> Value {
        let [input, output, cache_write, cache_read] = self.scripts.lock().unwrap().bill;
        json!({"input": input, "output": output, "cache_write": cache_write, "cache_read": cache_read})
    }

    pub fn use_one_id(&self, id: &'static str) {
        self.scripts.lock().unwrap().constant_id = Some(id);
    }

    pub fn check_safety(&self) {
        self.scripts.lock().unwrap().checks_safety = true;
    }

    pub fn hold(&self) -> Hold {
        self.scripts.lock().unwrap().hold.clone()
    }

    /// How many of the main thread's scripted turns are still to come.
    pub fn turns_left(&self) -> usize {
        self.scripts.lock().unwrap().main.len()
    }

    pub fn requests(&self) -> Vec<(String, Value)> {
        self.scripts.lock().unwrap().requests.clone()
    }

    pub fn heard(&self) -> String {
        self.scripts.lock().unwrap().heard.clone()
    }
}

/// Serves each connection on a thread of its own. Returns the URL, and the state that they share.
pub fn listen<S: Default + Send + 'static>(
    serve: fn(&TcpStream, &Mutex<S>) -> Option<()>,
) -> (String, Arc<Mutex<S>>) {
    let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<S>>::default());
    let (url, shared) = (format!("http://{}", listener.local_addr().unwrap()), state.clone());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let state = shared.clone();
            std::thread::spawn(move || serve(&stream, &state));
        }
    });
    (url, state)
}

/// The lines of an HTTP request's head, and its body.
pub fn read_request(reader: &mut impl BufRead) -> Option<(Vec<String>, Vec<u8>)> {
    let head: Vec<_> =
        reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    if head.iter().any(|line| line.eq_ignore_ascii_case("transfer-encoding: chunked")) {
        return Some((head, read_chunks(reader)?));
    }
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok().map(|()| (head, body))
}

fn read_chunks(reader: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let size = u64::from_str_radix(&reader.lines().next()?.ok()?, 16).ok()?;
        reader.take(size).read_to_end(&mut body).ok()?;
        reader.lines().next()?.ok()?;
        if size == 0 {
            return Some(body);
        }
    }
}

fn serve(mut stream: &TcpStream, scripts: &Mutex<Scripts>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let (head, body) = read_request(&mut reader)?;
    let mut model = Value::Null;
    let turn = if head.first()?.split([' ', '?']).nth(1)?.ends_with("/v1/messages") {
        // serde refuses the lone surrogate that one test has the model say.
        let body = String::from_utf8_lossy(&body).replace("\\ud83d", "?");
        let (request, mut scripts) =
            (serde_json::from_str::<Value>(&body).ok()?, scripts.lock().unwrap());
        scripts.requests.push((head.join("\n"), request.clone()));
        model = request["model"].clone();
        scripts.next(&request)
    } else {
        Turn::Status(404)
    };
    let hold = scripts.lock().unwrap().hold.clone();
    hold.wait_for_release();
    let (turn, limits) = match turn {
        Turn::Silence => return reader.read_exact(&mut [0]).ok(),
        Turn::Limited(turn, share, reset) => (*turn, limit_headers(share, reset)),
        turn => (turn, String::new()),
    };
    let (status, kind, body) = match turn {
        Turn::Status(status) => {
            let error =
                json!({"type": "error", "error": {"type": "api_error", "message": "scripted"}});
            (status, "application/json", error.to_string())
        }
        turn => (200, "text/event-stream", events(turn, model, &mut scripts.lock().unwrap())),
    };
    let length = body.len();
    let head = format!(
        "{limits}content-type: {kind}\r\ncontent-length: {length}\r\nx-should-retry: false\r\nconnection: close"
    );
    stream.write_all(format!("HTTP/1.1 {status} Scripted\r\n{head}\r\n\r\n{body}").as_bytes()).ok()
}

fn limit_headers(share: f64, reset: i64) -> String {
    let status = if share >= 1.0 { "rejected" } else { "allowed" };
    let headers = format!(
        "status: {status},reset: {reset},representative-claim: five_hour,5h-utilization: {share},5h-reset: {reset},5h-status: {status},\
         7d-utilization: 0.1,7d-reset: {},7d-status: allowed",
        reset + 90_000
    );
    headers.split(',').map(|header| format!("anthropic-ratelimit-unified-{header}\r\n")).collect()
}

impl Scripts {
    fn next(&mut self, request: &Value) -> Turn {
        // Requests with no tools are the CLI's own, for titles and summaries.
        let turn = if request["tools"][0].is_null() {
            self.toolless.pop_front()
        } else if request["messages"][0].to_string().contains(AGENT_MARK) {
            self.agent.pop_front()
        } else {
            self.heard = request["messages"].to_string();
            self.main.pop_front()
        };
        turn.unwrap_or_else(|| say("ok"))
    }
}

fn usage_on_the_bill(scripts: &mut Scripts) -> Value {
    // No two replies cost the same, so that a miss and a repeat cannot cancel out.
    let step = scripts.bill[0];
    let cost @ [input, output, write, read] = [10, 42 + step, 300 + step, 5000 + step];
    scripts.bill = std::array::from_fn(|kind| scripts.bill[kind] + cost[kind]);
    let lifetimes =
        json!({"ephemeral_5m_input_tokens": write - 100, "ephemeral_1h_input_tokens": 100});
    json!({
        "input_tokens": input, "output_tokens": output, "cache_creation_input_tokens": write,
        "cache_read_input_tokens": read, "cache_creation": lifetimes,
    })
}

fn events(turn: Turn, asked_for: Value, scripts: &mut Scripts) -> String {
    let (turn, mut usage, model) = match turn {
        Turn::Billed(turn, usage) => (*turn, usage, asked_for),
        turn => (turn, usage_on_the_bill(scripts), "claude-opus-5-6".into()),
    };
    let output = std::mem::replace(&mut usage["output_tokens"], 1.into());
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let fresh = |prefix: &str| format!("{prefix}_{:04}", NEXT.fetch_add(1, Ordering::Relaxed));
    let verdict = match turn {
        Turn::Flagged(_) => {
            json!({"type": "evaluated", "outcome": "flagged", "explanation": FLAG_REASON})
        }
        _ => json!({"type": "evaluated", "outcome": "not_flagged"}),
    };
    let (blocks, stop): (Vec<_>, _) = match turn {
        Turn::Text(text) => (
            vec![(
                json!({"type": "text", "text": ""}),
                json!({"type": "text_delta", "text": text}),
            )],
            "end_turn",
        ),
        Turn::Tools(calls) | Turn::Flagged(calls) => {
            let block = |(name, input)| {
                let start =
                    json!({"type": "tool_use", "id": fresh("toolu"), "name": name, "input": {}});
                (start, json!({"type": "input_json_delta", "partial_json": input}))
            };
            (calls.into_iter().map(block).collect(), "tool_use")
        }
        _ => unreachable!(),
    };
    let mut events = vec![json!({"type": "message_start", "message": {
        "id": scripts.constant_id.map_or_else(|| fresh("msg"), Into::into), "type": "message", "role": "assistant", "model": model,
        "content": [], "usage": usage,
    }})];
    let mut end = json!({"stop_reason": stop});
    if scripts.checks_safety {
        let calls =
            blocks.iter().filter_map(|(start, _)| Some((start["id"].as_str()?, verdict.clone())));
        let status = json!({"type": "available", "tool_uses": calls.collect::<Value>()});
        end["safeguard_results"] = json!([{"type": "dangerous_tool_use", "status": status}]);
    }
    for (index, (start, delta)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": end, "usage": {"output_tokens": output}}));
    events.push(json!({"type": "message_stop"}));
    events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .collect()
}
