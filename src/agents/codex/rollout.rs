//! A rollout is the file in which Codex records one thread.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::item::Item;
use super::{limits, str_of};
use crate::model::UsageReading;
use crate::sys::disk;

/// The first line holds all of the model's instructions.
const MAX_FIRST_LINE: u64 = 4 << 20;

/// The folders of all rollouts.
pub fn roots(login: &Path) -> [PathBuf; 2] {
    ["sessions", "archived_sessions"].map(|name| login.join(name))
}

/// The folders that can hold a thread's rollout. Its id has its time, and the folder a local date.
pub(super) fn folders(login: &Path, id: &str) -> Vec<PathBuf> {
    let began = id.parse::<uuid::Uuid>().ok().and_then(|id| id.get_timestamp());
    let day = |shift: i64| {
        let at = jiff::Timestamp::from_second(began?.to_unix().0 as i64 + shift * 86_400).ok()?;
        Some(login.join("sessions").join(at.strftime("%Y/%m/%d").to_string()))
    };
    [0, -1, 1].into_iter().filter_map(day).collect()
}

pub(super) fn locate(login: &Path, id: &str) -> Option<PathBuf> {
    let ([_, archive], end) = (roots(login), format!("-{id}.jsonl"));
    let folders = folders(login, id).into_iter().chain([archive]);
    let mut files = folders.flat_map(fs::read_dir).flatten().flatten();
    files.find(|file| file.file_name().to_string_lossy().ends_with(&end)).map(|file| file.path())
}

/// What the first line says of the thread.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Meta {
    pub id: String,
    /// For a sub-agent, its main thread's id.
    pub session_id: Option<String>,
    pub cwd: String,
    pub source: Value,
    pub cli_version: Option<String>,
}

impl Meta {
    pub fn read(file: &Path) -> Option<Self> {
        use std::io::{BufRead, BufReader, Read};
        let mut line = Vec::new();
        BufReader::new(disk::open(file).ok()?.take(MAX_FIRST_LINE))
            .read_until(b'\n', &mut line)
            .ok()?;
        Line::<Self>::parse(&line).map(|line| line.payload)
    }

    pub fn is_sub_agent(&self) -> bool {
        self.session_id.as_ref().is_some_and(|session| *session != self.id)
            || self.source.is_object()
    }
}

#[derive(Deserialize)]
pub(super) struct Line<T> {
    timestamp: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub payload: T,
}

impl<T: serde::de::DeserializeOwned> Line<T> {
    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)).ok()
    }

    /// Epoch milliseconds.
    pub fn at(&self) -> Option<i64> {
        self.timestamp.parse().ok().map(jiff::Timestamp::as_millisecond)
    }
}

/// Whether the line has this type. Most lines are long and of no use, and the type comes early.
pub(super) fn is_of_type(line: &[u8], quoted: &str) -> bool {
    memchr::memmem::find(&line[..line.len().min(200)], quoted.as_bytes()).is_some()
}

pub(super) enum Record {
    TurnBegan,
    /// The item has ended.
    Item(Item),
    TurnEnded {
        text: String,
        error: Option<String>,
    },
    Interrupted,
    Limits(Box<UsageReading>),
}

impl Record {
    /// Also gives its time, in epoch milliseconds.
    pub fn parse(line: &[u8], cwd: &Path, home: &Path) -> Option<(i64, Self)> {
        let line = Line::<Value>::parse(Some(line).filter(|it| is_of_type(it, "\"event_msg\""))?)?;
        let (at, event) = (line.at()?, &line.payload);
        let record = match event["type"].as_str()? {
            "task_started" => Self::TurnBegan,
            "item_completed" => Self::Item(Item::parse(&event["item"], cwd, home)?),
            "task_complete" => {
                let error = &event["error"];
                let text =
                    error["message"].as_str().unwrap_or(str_of(&event["last_agent_message"]));
                let kind = error["codex_error_info"].as_str().unwrap_or("other");
                Self::TurnEnded { text: text.into(), error: error.is_object().then(|| kind.into()) }
            }
            "turn_aborted" => Self::Interrupted,
            "token_count" => {
                Self::Limits(limits::reading(&event["rate_limits"], at / 1000)?.into())
            }
            _ => return None,
        };
        Some((at, record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents::codex::token_usage::Rollouts;
    use crate::model::CallFormat;

    #[test]
    fn fuzz_a_call_is_revealed_and_a_copy_of_its_tokens_counts_as_the_same() {
        let line = |kind: &str, payload: &str| {
            format!(
                r#"{{"timestamp":"2026-12-30T05:26:37.7Z","type":"{kind}","payload":{payload}}}"#
            )
        };
        let events = [
            r#"{"type":"item_completed","item":{"type":"CommandExecution","id":"a","command":["/bin/sh","-c","x\u001b"],"status":"declined"}}"#,
            r#"{"type":"item_completed","item":{"type":"FileChange","id":"a","changes":{"/p/a":{}}}}"#,
            r#"{"type":"token_count","rate_limits":{"primary":{"used_percent":1,"window_minutes":300,"resets_at":9}}}"#,
        ]
        .map(|event| line("event_msg", event));
        let usage = line(
            "token_usage_record",
            r#"{"thread_id":"t","session_id":"s","response_id":"r","model":"m","usage":{"input_tokens":9,"cached_input_tokens":2,"output_tokens":1}}"#,
        );
        let meta = line("session_meta", r#"{"id":"t","cwd":"/p"}"#);
        let parse = |text: &str| Record::parse(text.as_bytes(), "/p".as_ref(), "/h".as_ref());
        assert!(events.iter().all(|seed| parse(seed).is_some()));
        let mut counted = 0;
        let whole = [&[meta, usage][..], &events].concat().join("\n");
        crate::fuzz::text(&[&whole], |text| {
            for (_, record) in text.lines().filter_map(parse) {
                if let Record::Item(Item::Call(call)) = record {
                    crate::fuzz::assert_revealed(&call.label());
                }
            }
            let mut reader = Rollouts.reader("a.jsonl".as_ref(), 0, Value::Null);
            for (number, line) in text.lines().chain(text.lines()).enumerate() {
                reader.read_line(line.as_bytes(), number == 0);
            }
            let keys = Vec::from_iter(reader.finish().0.calls.iter().map(|call| call.key));
            let (originals, copies) = keys.split_at(keys.len() / 2);
            assert_eq!(originals, copies);
            counted += originals.len();
        });
        assert!(counted > 0);
    }
}
