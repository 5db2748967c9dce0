//! A script's view of `ctrl.sock`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use serde_json::{Value, json};

use super::PATIENCE;
use super::home::Home;

pub struct Ctrl {
    pub reader: BufReader<UnixStream>,
    pub hello: Value,
    /// The newest heartbeat.
    pub state: Value,
    pub turns: Vec<Value>,
    /// Every request that any heartbeat has had.
    pub raised: Vec<Value>,
    pub bytes: usize,
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn id(request: &Value) -> &str {
    request["id"].as_str().unwrap()
}

/// For a request, or its row in the history.
pub fn is_terminal(request: &Value) -> bool {
    request["kind"] == "terminal"
}

impl Ctrl {
    pub fn connect(home: &Home) -> Self {
        let stream = UnixStream::connect(home.socket("ctrl.sock")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (hello, state, turns, raised) = Default::default();
        let mut ctrl =
            Self { reader: BufReader::new(stream), hello, state, turns, raised, bytes: 0 };
        ctrl.hello = ctrl.read().unwrap();
        ctrl.read();
        ctrl
    }

    pub fn subscribe(home: &Home) -> Self {
        let mut ctrl = Self::connect(home);
        assert_eq!(
            ctrl.send(json!({"cmd": "subscribe", "topics": ["heartbeat", "turn"]}))["ok"],
            true
        );
        ctrl
    }

    /// Leaves out `terminal` requests, which a CLI that stalls for a second raises around any other.
    pub fn prompts_raised(&self) -> usize {
        self.raised.iter().filter(|request| !is_terminal(request)).count()
    }

    /// `None` once the daemon has closed the connection.
    pub fn read(&mut self) -> Option<Value> {
        let mut line = String::new();
        self.bytes += Some(self.reader.read_line(&mut line).unwrap()).filter(|&bytes| bytes > 0)?;
        let value: Value = serde_json::from_str(&line).unwrap();
        if value.get("total").is_some() {
            let newest = self.raised.last().map_or("", id).to_owned();
            let fresh = list(&value["requests"]).iter().filter(|request| *id(request) > *newest);
            self.raised.extend(fresh.cloned());
            self.state = value.clone();
        } else if value["evt"] == "turn" {
            self.turns.push(value.clone());
        }
        Some(value)
    }

    /// Returns the ack.
    pub fn send(&mut self, command: Value) -> Value {
        self.send_raw(command.to_string().as_bytes())
    }

    pub fn send_raw(&mut self, line: &[u8]) -> Value {
        self.reader.get_mut().write_all(&[line, b"\n"].concat()).unwrap();
        std::iter::from_fn(|| self.read()).find(|line| line.get("ack").is_some()).unwrap()
    }

    #[track_caller]
    pub fn decide(&mut self, request: &Value, decision: &str) {
        let ack = self.send(json!({"cmd": "permission", "id": id(request), "decision": decision}));
        assert_eq!(ack, json!({"ack": "permission", "ok": true}));
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.wait(what, |ctrl| check(&ctrl.state));
        self.state.clone()
    }

    /// The pending requests, once there are exactly this many, and no `terminal` one.
    #[track_caller]
    pub fn requests(&mut self, count: usize) -> Vec<Value> {
        let state = self.until(&format!("{count} requests"), |state| {
            let requests = list(&state["requests"]);
            requests.len() == count && !requests.iter().any(is_terminal)
        });
        list(&state["requests"]).to_vec()
    }

    /// A pending request whose hint has this in it, but not the `terminal` one of a stalled CLI.
    #[track_caller]
    pub fn request(&mut self, hint: &str) -> Value {
        self.find_request(hint, |request| !is_terminal(request))
    }

    #[track_caller]
    pub fn terminal_request(&mut self, hint: &str) -> Value {
        self.find_request(hint, is_terminal)
    }

    #[track_caller]
    fn find_request(&mut self, hint: &str, has_kind: fn(&Value) -> bool) -> Value {
        let wanted = |request: &&Value| {
            has_kind(request) && request["hint"].as_str().unwrap().contains(hint)
        };
        let state = self.until(hint, |state| list(&state["requests"]).iter().any(|r| wanted(&r)));
        list(&state["requests"]).iter().find(wanted).unwrap().clone()
    }

    #[track_caller]
    pub fn gone(&mut self, request: &Value) {
        self.until("it to clear", |state| {
            list(&state["requests"]).iter().all(|r| id(r) != id(request))
        });
    }

    /// The only session, once it satisfies `check`.
    #[track_caller]
    pub fn session(&mut self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.until(what, |state| state["total"] == 1 && check(&state["sessions"][0]))["sessions"][0]
            .clone()
    }

    /// Waits for a turn that ends with this text.
    #[track_caller]
    pub fn turn(&mut self, text: &str) -> Value {
        let wanted = |turn: &Value| turn["content"][0]["text"].as_str().unwrap().contains(text);
        self.wait(text, |ctrl| ctrl.turns.iter().any(wanted));
        self.turns.remove(self.turns.iter().position(wanted).unwrap())
    }

    #[track_caller]
    pub fn wait(&mut self, what: &str, check: impl Fn(&Self) -> bool) {
        let started = Instant::now();
        while !check(self) {
            assert!(started.elapsed() < PATIENCE, "gave up waiting for {what} in {}", self.state);
            self.read().unwrap();
        }
    }
}
