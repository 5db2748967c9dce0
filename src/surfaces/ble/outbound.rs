//! Decides what a device is sent next. It keeps no backlog of state: a heartbeat is made when the
//! device can take it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::heartbeat;
use crate::api::devices::{DeviceCommand, needs_escape};
use crate::protocol::Snapshot;

const KEEPALIVE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(30);
const MAX_OWNER: usize = 31;
const MAX_ACKS: usize = 8;
/// A drift of more seconds than this means that the clock was set or the machine slept.
const MAX_DRIFT: u64 = 5;

#[derive(Default)]
pub struct Outbound {
    /// The owner's name, until it has been sent.
    owner: Option<String>,
    clock: Option<Clock>,
    /// The last heartbeat, and when it was sent.
    beat: Option<(Value, Instant)>,
    polled: Option<Instant>,
    command: Option<DeviceCommand>,
    acks: VecDeque<&'static str>,
    /// The device sends commands itself, as those made for 0.1.3 do, so it is not polled.
    legacy_protocol: bool,
}

/// The time and zone that the device was last sent.
struct Clock {
    zone: TimeZone,
    offset: i32,
    epoch: i64,
    at: Instant,
}

impl Outbound {
    pub fn new(owner: &str) -> Self {
        let owner = heartbeat::start(&owner.replace(needs_escape, ""), MAX_OWNER);
        Self { owner: Some(owner), ..Self::default() }
    }

    /// Queues a command for the next burst.
    pub fn queue(&mut self, command: DeviceCommand) {
        self.command = Some(command);
    }

    pub fn ack(&mut self, command: &'static str) {
        self.legacy_protocol = true;
        if self.acks.len() < MAX_ACKS {
            self.acks.push_back(command);
        }
    }

    /// When the next keepalive is due. `None` before the first heartbeat.
    pub fn next_beat(&self) -> Option<Instant> {
        self.beat.as_ref().map(|(_, at)| *at + KEEPALIVE)
    }

    /// The lines that are due, which together fit the stock firmware's receive ring.
    pub fn burst(
        &mut self,
        snapshot: &Snapshot,
        now: Instant,
        local: &ZonedDateTime,
    ) -> Option<String> {
        let mut lines = Vec::from_iter(self.time(now, local));
        // An earlier link may have ended in the middle of a line.
        let lead = if self.owner.is_some() { "\n" } else { "" };
        lines.extend(self.owner.take().map(|name| json!({"cmd": "owner", "name": name})));
        if let Some(command) = self.command.take() {
            let mut line = json!({"cmd": command.name()});
            if let DeviceCommand::Name(name) = command {
                line["name"] = name.into();
                self.polled = None;
            }
            lines.push(line);
        }
        if !self.legacy_protocol && self.polled.is_none_or(|at| now >= at + POLL) {
            self.polled = Some(now);
            lines.push(json!({"cmd": "status"}));
        }

        let beat = heartbeat::build(snapshot);
        if let Some(command) = self.acks.pop_front() {
            let mut ack = json!({"ack": command, "ok": true, "n": 0});
            if command == "status" {
                ack["data"] = json!({"name": "ccbridge"});
            }
            // The stock firmware treats an ack as a heartbeat, and would clear its prompt.
            if let Some(prompt) = beat.get("prompt") {
                ack["prompt"] = prompt.clone();
            }
            lines.push(ack);
        }
        if self.beat.as_ref().is_none_or(|(last, at)| *last != beat || now >= *at + KEEPALIVE) {
            lines.push(self.as_sent(beat.clone()));
            self.beat = Some((beat, now));
        }
        let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
        (!text.is_empty()).then(|| format!("{lead}{text}"))
    }

    /// The stock firmware expects the newest entry last. Any list of entries keeps its screen lit,
    /// so an unchanged list is left out, and the firmware keeps the old one.
    fn as_sent(&self, mut beat: Value) -> Value {
        let unchanged =
            self.beat.as_ref().is_some_and(|(last, _)| last["entries"] == beat["entries"]);
        match beat.as_object_mut() {
            Some(_) if self.legacy_protocol => {}
            Some(fields) if unchanged => _ = fields.remove("entries"),
            _ => beat["entries"].as_array_mut().into_iter().for_each(|entries| entries.reverse()),
        }
        beat
    }

    fn time(&mut self, now: Instant, local: &ZonedDateTime) -> Option<Value> {
        let (epoch, offset) = (local.timestamp().as_second(), local.offset().seconds());
        let is_right = |told: &Clock| {
            let shown = told.epoch + (now - told.at).as_secs() as i64;
            told.zone == *local.time_zone()
                && told.offset == offset
                && shown.abs_diff(epoch) <= MAX_DRIFT
        };
        if self.clock.as_ref().is_some_and(is_right) {
            return None;
        }
        self.clock = Some(Clock { zone: local.time_zone().clone(), offset, epoch, at: now });
        Some(json!({"time": [epoch, offset]}))
    }
}
