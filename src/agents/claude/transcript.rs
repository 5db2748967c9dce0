//! The lines of a session's transcript, and where its files are. Not documented by Anthropic.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::tool;
use crate::model::{Failure, ToolInput, TranscriptItem, TranscriptLine, TurnSummary, Verdict};
use crate::sys::disk;
use crate::text::{self, Revealed};

/// The widest description of a call that is under way, in columns.
const ACTIVITY: usize = 200;
/// Of a call's command or path, no more than about this is kept.
pub const MAX_CALL_BYTES: usize = 4 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Raw<'a> {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub timestamp: Option<Value>,
    pub cwd: Option<PathBuf>,
    #[serde(borrow)]
    pub message: Option<&'a RawValue>,
    pub is_meta: Option<bool>,
    pub is_compact_summary: Option<bool>,
    operation: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    tool_use_id: Option<String>,
    permission_decision: Option<Value>,
    tool_denial_kind: Option<String>,
    tool_denial_before_run: Option<bool>,
    is_api_error_message: Option<bool>,
    pub origin: Option<Origin>,
    #[serde(borrow)]
    attachment: Option<&'a RawValue>,
}

/// Who wrote a prompt: `human`, or `peer` for a message.
#[derive(Deserialize)]
pub(super) struct Origin {
    pub kind: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Attachment {
    #[serde(rename = "type")]
    pub kind: String,
    /// Text that came in the middle of a turn, if the kind is `queued_command`.
    pub prompt: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct Message<'a> {
    #[serde(borrow)]
    pub content: &'a RawValue,
    stop_reason: Option<String>,
}

/// A result's content, which can be huge, is skipped unread.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Block {
    #[serde(rename = "type")]
    pub kind: String,
    pub id: String,
    pub name: String,
    pub input: Option<Box<RawValue>>,
    pub text: String,
    pub tool_use_id: String,
    pub is_error: Option<bool>,
}

impl Block {
    pub fn input(&self) -> ToolInput {
        self.input.as_ref().and_then(|input| ToolInput::parse(input).ok()).unwrap_or_default()
    }

    pub fn is_interruption(&self) -> bool {
        self.text.starts_with("[Request interrupted by user")
    }
}

/// `Bash: make test`, as the heartbeat's entries have it.
pub fn entry(tool: &str, input: &Value) -> Revealed {
    let name = text::opening(tool, 60);
    match tool::gist(tool, input) {
        "" => name,
        gist => Revealed::already(format!("{name}: {}", text::hint(gist))),
    }
}

/// The call after its tool's name, with a file's path from the session's folder. Not yet revealed.
pub fn call_text(tool: &str, input: &ToolInput, cwd: &Path, home: &Path) -> String {
    let file = tool::shown_file(tool, input, cwd, home);
    match file.as_deref().unwrap_or_else(|| tool::gist(tool, input)) {
        "" => tool.into(),
        gist => format!("{tool}: {}", &gist[..gist.floor_char_boundary(MAX_CALL_BYTES + 4)]),
    }
}

/// A line of a type that does not matter here has no items.
pub fn parse(bytes: &[u8], home: &Path) -> serde_json::Result<TranscriptLine> {
    let json = super::json::repair(bytes);
    let raw: Raw = serde_json::from_str(&json)?;
    let at = raw.at();
    let items = match (raw.kind.as_deref(), raw.message) {
        (Some("call-started"), _) => {
            raw.tool_use_id.into_iter().map(|id| TranscriptItem::ToolStarted { id }).collect()
        }
        (Some("assistant" | "user"), Some(message)) => raw.items(message, home)?,
        (Some("queue-operation"), _) if raw.operation.as_deref() == Some("enqueue") => {
            raw.text().map(TranscriptItem::Enqueued).into_iter().collect()
        }
        (Some("system"), _)
            if raw.text().is_some_and(|text| text.starts_with("Held peer message")) =>
        {
            vec![TranscriptItem::Held]
        }
        _ if raw.is_halt() => vec![TranscriptItem::Interrupted],
        _ => Vec::new(),
    };
    Ok(TranscriptLine { at, items })
}

impl Raw<'_> {
    /// Epoch milliseconds.
    pub fn at(&self) -> Option<i64> {
        Some(self.timestamp.as_ref()?.as_str()?.parse::<jiff::Timestamp>().ok()?.as_millisecond())
    }

    pub fn attachment(&self) -> Option<Attachment> {
        serde_json::from_str(self.attachment?.get()).ok()
    }

    /// Whether a hook ended the turn here, as the one of `ccbridge stop` does.
    pub fn is_halt(&self) -> bool {
        self.attachment().is_some_and(|it| it.kind == "hook_stopped_continuation")
    }

    fn text(&self) -> Option<String> {
        serde_json::from_str(self.content?.get()).ok()
    }

    fn items(&self, message: &RawValue, home: &Path) -> serde_json::Result<Vec<TranscriptItem>> {
        let message: Message = serde_json::from_str(message.get())?;
        if let Ok(text) = serde_json::from_str::<String>(message.content.get()) {
            // Claude Code's own notes to itself are in tags.
            let own = self.is_meta == Some(true)
                || self.is_compact_summary == Some(true)
                || text.starts_with('<');
            return Ok(if own { vec![] } else { vec![TranscriptItem::Prompt(text::prose(&text))] });
        }
        let assistant = self.kind.as_deref() == Some("assistant");
        let cwd = self.cwd.as_deref().unwrap_or(home);
        let item = |block: Block| match block.kind.as_str() {
            "tool_use" => {
                let input = block.input();
                let fingerprint = tool::fingerprint(&block.name, &input, cwd, home);
                Some(TranscriptItem::ToolUse {
                    label: text::opening(call_text(&block.name, &input, cwd, home), ACTIVITY),
                    entry: entry(&block.name, &input),
                    fingerprint,
                    id: block.id,
                })
            }
            "tool_result" => Some(TranscriptItem::ToolResult {
                verdict: self.verdict(block.is_error == Some(true)),
                failure: self.failure(block.is_error == Some(true)),
                id: block.tool_use_id,
            }),
            "text" if assistant => {
                block.text.trim().lines().next().map(|first| TranscriptItem::Said {
                    opening: text::opening(first.trim_end(), 80),
                    text: text::prose(&block.text),
                    ending: (message.stop_reason.as_deref() != Some("tool_use")).then(|| {
                        TurnSummary::of(&block.text, self.is_api_error_message == Some(true))
                    }),
                })
            }
            "text" if block.is_interruption() => Some(TranscriptItem::Interrupted),
            _ => None,
        };
        let blocks: Vec<Block> = serde_json::from_str(message.content.get())?;
        Ok(blocks.into_iter().filter_map(item).collect())
    }

    pub fn failure(&self, failed: bool) -> Option<Failure> {
        let decision = self.permission_decision.as_ref().map(|decision| &decision["decision"]);
        failed.then(|| match (decision.and_then(Value::as_str), &self.tool_denial_kind) {
            (Some("reject"), _) => Failure::Denied,
            (_, None) => Failure::Failed,
            // Esc gives a call that was running the same kind of denial as one that was asking.
            (_, Some(kind))
                if kind == "user-rejected" && self.tool_denial_before_run != Some(true) =>
            {
                Failure::Interrupted
            }
            (_, Some(_)) => Failure::Denied,
        })
    }

    fn verdict(&self, failed: bool) -> Verdict {
        let decision = self.permission_decision.as_ref().unwrap_or(&Value::Null);
        let allowed = decision["decision"] == "accept";
        let escaped = self.tool_denial_kind.as_deref() == Some("user-rejected")
            && self.tool_denial_before_run == Some(true);
        match decision["source"].as_str() {
            Some("hook") => Verdict::Hook { allowed },
            Some(source) if source.starts_with("user") => Verdict::Terminal { allowed },
            Some(_) => Verdict::Settings,
            None if escaped => Verdict::Terminal { allowed: false },
            None => Verdict::Unknown { failed },
        }
    }
}

/// The folder of all transcripts.
pub fn root(claude_dir: &Path) -> PathBuf {
    claude_dir.join("projects")
}

/// The name of the folder under [`root`] for the sessions that begin in `cwd`.
pub fn folder_name(cwd: &str) -> String {
    cwd.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

/// Where the transcript of a session that began in `cwd` usually is.
pub fn usual_path(claude_dir: &Path, cwd: &str, session_id: &str) -> PathBuf {
    root(claude_dir).join(folder_name(cwd)).join(format!("{session_id}.jsonl"))
}

/// The transcript of a session that has sent no hook yet. It may not exist before the first prompt.
pub fn locate(claude_dir: &Path, cwd: &str, session_id: &str) -> PathBuf {
    let usual = usual_path(claude_dir, cwd, session_id);
    if usual.exists() {
        return usual;
    }
    // A long folder name is shortened, and a resumed session stays where it began.
    let entries = fs::read_dir(root(claude_dir)).into_iter().flatten().flatten();
    let folders: Vec<_> = entries.map(|entry| entry.path()).collect();
    let hung = disk::hung_among(folders.clone());
    let usable = folders.iter().filter(|folder| !hung.contains(*folder));
    let mut files = usable.map(|folder| folder.join(format!("{session_id}.jsonl")));
    files.find(|file| file.exists()).unwrap_or(usual)
}

/// Whether `--resume` will find the session. A CLI that was killed early leaves only a stub.
pub fn is_resumable(file: &Path) -> bool {
    let lines =
        disk::open(file).map(|file| std::io::BufRead::split(std::io::BufReader::new(file), b'\n'));
    let is_prompt = |line: Vec<u8>| {
        serde_json::from_str::<Raw>(&super::json::repair(&line))
            .is_ok_and(|raw| raw.kind.as_deref() == Some("user"))
    };
    lines.is_ok_and(|lines| lines.map_while(Result::ok).any(is_prompt))
}

/// The folder under which a session's sub-agents keep their transcripts.
pub fn agents_folder(transcript: &Path) -> PathBuf {
    transcript.with_extension("").join("subagents")
}

pub fn agent_of(file: &Path) -> Option<&str> {
    file.file_name()?.to_str()?.strip_prefix("agent-")?.strip_suffix(".jsonl")
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentMeta {
    pub agent_type: Option<String>,
    pub description: Option<String>,
}

pub fn agent_meta_file(transcript: &Path) -> PathBuf {
    transcript.with_extension("meta.json")
}

/// What is noted beside a sub-agent's transcript.
pub fn agent_meta(file: &Path) -> AgentMeta {
    let bytes = disk::read(agent_meta_file(file)).unwrap_or_default();
    let mut meta: AgentMeta =
        serde_json::from_str(&super::json::repair(&bytes)).unwrap_or_default();
    meta.description.take_if(|name| name.trim().is_empty());
    meta
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn items(line: Value) -> Vec<TranscriptItem> {
        parse(line.to_string().as_bytes(), "/h".as_ref()).unwrap().items
    }

    #[test]
    fn a_result_says_who_decided() {
        let decided = |how, by| json!({"permissionDecision": {"decision": how, "source": by}});
        let escaped = json!({"toolDenialKind": "user-rejected", "toolDenialBeforeRun": true});
        for (mut line, verdict) in [
            (decided("accept", "hook"), Verdict::Hook { allowed: true }),
            (decided("accept", "user_temporary"), Verdict::Terminal { allowed: true }),
            (decided("reject", "user_reject"), Verdict::Terminal { allowed: false }),
            (decided("accept", "config"), Verdict::Settings),
            (escaped, Verdict::Terminal { allowed: false }),
            (json!({}), Verdict::Unknown { failed: false }),
        ] {
            line["type"] = "user".into();
            line["message"] = json!({"content": [{"type": "tool_result", "tool_use_id": "t"}]});
            assert!(
                matches!(&items(line)[..], [TranscriptItem::ToolResult { id, verdict: read, .. }] if id == "t" && *read == verdict)
            );
        }
    }

    #[test]
    fn copies_of_requests_and_notes_to_itself_have_no_items() {
        let result = json!({"content": [{"type": "tool_result", "tool_use_id": "t"}]});
        assert_eq!(items(json!({"type": "api-request-blob", "message": result})), []);
        assert_eq!(
            items(json!({"type": "user", "message": {"content": "<task-notification>"}})),
            []
        );
    }
}
