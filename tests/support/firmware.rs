//! A desk buddy that reads its input as the stock firmware does, and notes each breach of a limit
//! that the real one would pass over in silence.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

const RING: usize = 2047;
/// How long it must be left alone to have emptied its ring.
const DRAIN: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Firmware {
    /// Made for 0.1.3: it acknowledges nothing.
    pub mute: bool,
    pub name: String,
    pub unencrypted: bool,
    /// Every line that it was sent.
    pub lines: Vec<Value>,
    /// The last line that it took for a heartbeat.
    pub screen: Value,
    pub breaches: Vec<String>,
    line: Vec<u8>,
    ring: usize,
    written_at: Option<Instant>,
    /// What a lost link left of a line is expected to be garbage.
    torn: bool,
}

impl Firmware {
    /// Returns its replies.
    pub fn receive(&mut self, bytes: &[u8]) -> String {
        if self.written_at.replace(Instant::now()).is_some_and(|at| at.elapsed() > DRAIN) {
            self.ring = 0;
        }
        self.ring += bytes.len();
        self.require(self.ring <= RING, "the receive ring overflowed");
        let mut replies = String::new();
        for &byte in bytes {
            if byte != b'\n' {
                self.line.push(byte);
                continue;
            }
            let (line, torn) = (std::mem::take(&mut self.line), std::mem::take(&mut self.torn));
            self.require(line.len() <= 1023, "a line is too long");
            match serde_json::from_slice(&line) {
                Ok(line) => replies.extend(self.apply(line).map(|reply| format!("{reply}\n"))),
                Err(_) => self.require(line.is_empty() || torn, "a line is not JSON"),
            }
        }
        replies
    }

    pub fn disconnected(&mut self) {
        self.torn = !self.line.is_empty();
    }

    pub fn require(&mut self, holds: bool, breach: &str) {
        self.breaches.extend((!holds).then(|| breach.into()));
    }

    fn apply(&mut self, line: Value) -> Option<Value> {
        self.lines.push(line.clone());
        let Some(command) = line["cmd"].as_str() else {
            if line.get("time").is_none() {
                self.show(line);
            }
            return None;
        };
        let mut ack = json!({"ack": command, "ok": true, "n": 0});
        match command {
            "owner" => self.fits(&line["name"], 31),
            "name" => {
                self.fits(&line["name"], 23);
                self.name = line["name"].as_str()?.into();
            }
            "status" => {
                let battery = json!({"pct": 87, "mV": 4012, "mA": -120, "usb": true});
                ack["data"] = json!({"name": self.name, "sec": !self.unencrypted, "bat": battery});
            }
            "unpair" => {}
            _ => self.require(false, &format!("it was sent {command}")),
        }
        (!self.mute).then_some(ack)
    }

    fn show(&mut self, line: Value) {
        if line.get("total").is_none() {
            let kept = self.screen.get("prompt").is_none() || line.get("prompt").is_some();
            return self.require(kept, &format!("{line} wiped a prompt"));
        }
        for (key, bits) in
            [("total", 8), ("running", 8), ("waiting", 8), ("tokens", 32), ("tokens_today", 32)]
        {
            self.require(
                line[key].as_u64().is_some_and(|n| n < 1 << bits),
                &format!("{key} overflows"),
            );
        }
        self.fits(&line["msg"], 23);
        let entries = super::ctrl::list(&line["entries"]);
        self.require(entries.len() <= 8, "too many entries");
        entries.iter().for_each(|entry| self.fits(entry, 91));
        if let Some(prompt) = line.get("prompt") {
            for (key, bytes) in [("id", 39), ("tool", 19), ("hint", 42)] {
                self.fits(&prompt[key], bytes);
            }
        }
        self.screen = line;
    }

    fn fits(&mut self, text: &Value, bytes: usize) {
        let fits = text.as_str().is_some_and(|text| text.len() <= bytes);
        self.require(fits, &format!("{text} is not text of at most {bytes} bytes"));
    }
}
