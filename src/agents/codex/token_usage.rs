//! The API calls in a rollout. A resume or a fork may copy one, so each counts by its response id.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::rollout::{Line, Meta, is_of_type};
use crate::model::{
    Agent, ApiCall, Billing, CallFormat, CallReader, CallSource, CallTokens, FileCalls,
};
use crate::sys::process::is_older;

pub struct Rollouts;

impl CallFormat for Rollouts {
    fn has_calls(&self, file: &Path) -> bool {
        file.extension() == Some("jsonl".as_ref())
    }

    fn reader(&self, _: &Path, modified: i64, memory: Value) -> Box<dyn CallReader> {
        let memory = Memory::deserialize(memory).unwrap_or_default();
        Box::new(Reader { memory, modified, found: FileCalls::default() })
    }

    fn checkout_of(&self, _: &str) -> Option<String> {
        None
    }
}

/// Codex's counts. The input includes what was cached, and the output the reasoning.
#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Usage {
    #[serde(alias = "inputTokens")]
    input_tokens: u64,
    #[serde(default, alias = "cachedInputTokens")]
    cached_input_tokens: u64,
    #[serde(default, alias = "cacheWriteInputTokens")]
    cache_write_input_tokens: u64,
    #[serde(alias = "outputTokens")]
    output_tokens: u64,
}

impl Usage {
    pub fn tokens(self) -> CallTokens {
        let cached = self.cached_input_tokens.saturating_add(self.cache_write_input_tokens);
        let narrow = |count: u64| count.try_into().unwrap_or(u32::MAX);
        CallTokens {
            input: narrow(self.input_tokens.saturating_sub(cached)),
            output: narrow(self.output_tokens),
            cache_write: narrow(self.cache_write_input_tokens),
            cache_write_1h: 0,
            cache_read: narrow(self.cached_input_tokens),
        }
    }
}

#[derive(Deserialize)]
struct UsageRecord {
    thread_id: String,
    session_id: Option<String>,
    response_id: String,
    model: Option<String>,
    usage: Usage,
}

/// What earlier lines of a file mean for later ones. Stored with the read position.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memory {
    project: String,
    fast: bool,
    /// A record of usage has to come before the next running total.
    awaits_record: bool,
}

struct Reader {
    memory: Memory,
    modified: i64,
    found: FileCalls,
}

impl Reader {
    fn add(&mut self, line: Line<UsageRecord>) {
        let at = line.at().unwrap_or(self.modified);
        let UsageRecord { thread_id, session_id, response_id, model, usage } = line.payload;
        let session = session_id.unwrap_or(thread_id.clone());
        let source = CallSource {
            project: self.memory.project.clone(),
            agent: CallSource::caller(
                Agent::Codex,
                if thread_id == session { "" } else { &thread_id },
            ),
            session,
            model: model.unwrap_or("unknown".into()),
        };
        if self.found.sources.last() != Some(&source) {
            self.found.sources.push(source);
        }
        // A gateway may give every response the same id, or none. A copy has the same counts too.
        let tokens = usage.tokens();
        let name = format!("codex {response_id} {:?} {}", tokens.prompt(), tokens.output);
        self.found.calls.push(ApiCall {
            key: xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as i64,
            at,
            source: self.found.sources.len() as u32 - 1,
            tokens,
            billing: Billing { fast: self.memory.fast, ..Billing::default() },
        });
    }
}

impl CallReader for Reader {
    fn read_line(&mut self, line: &[u8], first: bool) -> bool {
        if first {
            let meta = Line::<Meta>::parse(line).filter(|line| line.kind == "session_meta");
            let meta = meta.map(|line| line.payload).unwrap_or_default();
            // A sub-agent starts with its parent's totals, and an old Codex wrote no records.
            let is_old = meta.cli_version.as_ref().is_some_and(|it| is_older(it, super::OLDEST));
            let awaits_record = !meta.is_sub_agent() && !is_old;
            self.memory = Memory { project: meta.cwd, fast: false, awaits_record };
        }
        if is_of_type(line, "\"token_usage_record\"") {
            self.memory.awaits_record = false;
            return Line::parse(line).map(|line| self.add(line)).is_some();
        } else if self.memory.awaits_record && is_of_type(line, "\"token_count\"") {
            // A total with no record before it means that the record was renamed.
            return Line::<Value>::parse(line).is_some_and(|line| line.payload["info"].is_null());
        } else if is_of_type(line, "\"thread_settings_applied\"")
            && let Some(line) = Line::<Value>::parse(line)
        {
            self.memory.fast = line.payload["thread_settings"]["service_tier"] == "priority";
        }
        // Every line has this field, so one without it is damaged, or of a newer format.
        line.trim_ascii().is_empty() || memchr::memmem::find(line, b"\"payload\"").is_some()
    }

    fn finish(self: Box<Self>) -> (FileCalls, Value) {
        (self.found, json!(self.memory))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_record_or_count_makes_a_line_unreadable() {
        let rollout = r#"{"type":"session_meta","payload":{"id":"t","session_id":"t","cli_version":"0.177.3"}}
            {"type":"event_msg","payload":{"type":"token_count","info":null}}
            {"type":"token_usage_record","payload":{"thread_id":"t","response_id":"r","usage":{"input_tokens":9,"output_tokens":1}}}
            {"type":"event_msg","payload":{"type":"token_count","info":{}}}"#
            .replace(r#""payload""#, r#""timestamp":"2026-12-30T05:26:37.7Z","payload""#);
        let no_record = rollout.replace("token_usage_record", "renamed");
        for (text, unreadable) in [
            (rollout.replace("output_tokens", "renamed"), 1),
            (no_record.replace("0.177.3", "0.150.1"), 0),
            (no_record.replace(r#""session_id":"t""#, r#""session_id":"parent""#), 0),
            (no_record, 1),
            (rollout, 0),
        ] {
            let mut reader = Rollouts.reader("a.jsonl".as_ref(), 0, Value::Null);
            let lines = text.lines().enumerate();
            let skipped = lines.filter(|(n, line)| !reader.read_line(line.as_bytes(), *n == 0));
            assert_eq!(skipped.count(), unreadable, "{text}");
        }
    }
}
