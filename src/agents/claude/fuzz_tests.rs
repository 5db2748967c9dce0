//! Whatever Claude Code writes, reading it never panics, and what is shown of it is safe to show.

use std::path::Path;

use serde_json::Value;

use super::headless::{limits, stream};
use super::hook::{HookEvent, Payload};
use super::settings::{Blanks, Settings};
use super::{json, question, registry, rule, token_usage, tool, transcript};
use crate::fuzz::{self, assert_revealed};
use crate::model::{Activity, CallFormat, Choice, RunEvent, TranscriptItem, UsageReading};
use crate::sys::hook_payload::{Scanner, event_name};

const TRANSCRIPT: [&str; 6] = [
    r#"{"type":"assistant","uuid":"u","timestamp":"2026-12-01T10:00:00.000Z","cwd":"/p/q","sessionId":"s","requestId":"r","apiBlockIndex":1,
        "message":{"id":"m","model":"x","stop_reason":"tool_use","content":[{"type":"text","text":"one\ntwo"},
        {"type":"tool_use","id":"t","name":"Edit","input":{"file_path":"../a"}}],"usage":{"input_tokens":1,"output_tokens":2,
        "cache_creation_input_tokens":3,"cache_creation":{"ephemeral_5m_input_tokens":1,"ephemeral_1h_input_tokens":2},
        "iterations":[{"type":"advisor_message","model":"y","output_tokens":4}]}}}"#,
    r#"{"type":"user","permissionDecision":{"decision":"accept","source":"hook"},
        "message":{"content":[{"type":"tool_result","tool_use_id":"t","is_error":true}]}}"#,
    r#"{"type":"user","message":{"content":"go on"}}"#,
    r#"{"type":"queue-operation","operation":"enqueue","content":"later"}"#,
    r#"{"uuid":"v","attachment":{"sent":{"model":"small"}}}"#,
    r#"{"uuid":"w","attachment":{"came":{"usage":{"output_tokens":9}}}}"#,
];

#[test]
fn mending_changes_no_valid_json_and_needs_doing_once() {
    fuzz::bytes(&[r#"["\ud83d\ude00","\\ud83d \u00e9"]"#, r#""a\ud83d""#], |bytes| {
        let mended = json::repair(bytes);
        assert_eq!(json::repair(mended.as_bytes()), mended);
        assert!(serde_json::from_slice::<Value>(bytes).is_err() || mended.as_bytes() == bytes);
    });
}

#[test]
fn a_payload_gets_a_safe_subject_and_never_a_wildcard() {
    let asking = |tool: &str, input: &str| {
        format!(
            r#"{{"session_id":"s","hook_event_name":"PermissionRequest","tool_name":"{tool}","tool_input":{input},
            "permission_suggestions":[{{"type":"addDirectories"}}]}}"#
        )
    };
    let seeds = [
        asking("Bash", r#"{"command":"make 'a b' \"c\" 2>&1 && ls ./d"}"#),
        asking("Edit", r#"{"file_path":"/h/p/a","old_string":"a\nb","new_string":"a\nc"}"#),
        asking("NotebookEdit", r#"{"notebook_path":"/h/p/n","edit_mode":"insert"}"#),
        asking("WebFetch", r#"{"url":"https://a.example/b"}"#),
        asking("mcp__db__query", r#"{"sql":"x"}"#),
        asking("ExitPlanMode", r#"{"plan":"one\ntwo"}"#),
        asking(
            "AskUserQuestion",
            r#"{"questions":[{"question":"q","multiSelect":true,"options":[{"label":"a"},{"label":"b"}]}]}"#,
        ),
    ];
    fuzz::bytes(&seeds.each_ref().map(String::as_str), |bytes| {
        let Ok(Payload { event: HookEvent::PermissionRequest(call), .. }) = Payload::parse(bytes)
        else {
            return;
        };
        let (name, input) = (&call.tool_name, &call.tool_input);
        assert_revealed(&tool::subject(name, input, 80));
        if let Ok(rule) = rule::exact(&call, "/h/p".as_ref(), "/h".as_ref()) {
            assert!(!rule.to_string().contains('*'));
        }
        for question in question::questions(name, input, true) {
            let picked = question.picked(&Choice::typed("2,1")).unwrap_or_default();
            assert!(picked.len() < 2 || question.multi_select);
        }
    });
}

#[test]
fn a_transcripts_steps_are_revealed() {
    fuzz::bytes(&TRANSCRIPT, |bytes| {
        for item in transcript::parse(bytes, "/h".as_ref()).into_iter().flat_map(|line| line.items)
        {
            match item {
                TranscriptItem::ToolUse { label: shown, .. } | TranscriptItem::Prompt(shown) => {
                    assert_revealed(&shown)
                }
                TranscriptItem::Said { opening, text, .. } => {
                    assert_revealed(&format!("{opening}{text}"))
                }
                _ => {}
            }
        }
    });
}

#[test]
fn a_call_fits_the_ledger() {
    let whole = TRANSCRIPT.map(|line| line.replace('\n', "")).join("\n");
    fuzz::bytes(&[&whole], |bytes| {
        for file in ["-p/s.jsonl", "-p/s/calls.jsonl.record"] {
            // Each line has a reader of its own, as after a restart.
            let mut memory = Value::Null;
            for line in bytes.split(|&byte| byte == b'\n') {
                let mut reader = token_usage::Transcripts.reader(Path::new(file), 0, memory);
                reader.read_line(line, false);
                let found;
                (found, memory) = reader.finish();
                for call in found.calls {
                    assert!(call.tokens.cache_write_1h <= call.tokens.cache_write);
                    assert!((call.source as usize) < found.sources.len());
                }
            }
        }
    });
}

#[test]
fn a_registry_entry_is_only_waiting_if_it_says_so() {
    fuzz::bytes(
        &[r#"{"pid":7,"sessionId":"s","cwd":"/p","status":"waiting","waitingFor":"input needed"}"#],
        |bytes| {
            let Ok(entry) = registry::Entry::parse(bytes) else { return };
            let waits = matches!(entry.activity(), Some(Activity::Waiting(_)));
            assert_eq!(waits, entry.status.as_deref() == Some("waiting"));
        },
    );
}

#[test]
fn a_headless_runs_readings_are_finite() {
    let seeds = [
        r#"{"type":"control_response","response":{"subtype":"success","response":{"account":{"tokenSource":"none"},"rate_limits":
            {"five_hour":{"utilization":5,"resets_at":"2026-12-01T10:00:00Z"},"seven_day":{"percent":1,"resets_at":9}}}}}"#,
        r#"{"type":"rate_limit_event","rate_limit_info":{"unifiedWindows":
            {"five_hour":{"utilization":0.5,"resetsAt":9},"seven_day":{"utilization":0.1,"resetsAt":9}}}}"#,
        r#"{"type":"assistant","message":{"model":"us.claude-haiku-4-5-20251001-v1:0","content":[{"type":"tool_use","name":"Bash","input":{}}]}}"#,
        r#"{"type":"result","subtype":"success","modelUsage":{"a":{"inputTokens":1},"b":{"inputTokens":2}}}"#,
        // As a percentage, this share is past the largest number.
        r#"{"type":"rate_limit_event","rate_limit_info":{"unifiedWindows":{"five_hour":{"utilization":0},"seven_day":{"utilization":1e308}}}}"#,
    ];
    fuzz::bytes(&seeds, |bytes| {
        let reading = match stream::parse(bytes, None) {
            stream::Line::Reply(Ok(reply)) => {
                stream::account(&reply);
                limits::reported(&reply, 0)
            }
            stream::Line::Events(events) => match events.into_iter().next() {
                Some(RunEvent::Limits { reading, .. }) => reading,
                Some(RunEvent::Model { id, .. }) => {
                    return assert!(stream::is_same_model(&id, &id));
                }
                _ => None,
            },
            _ => None,
        };
        // It is stored as JSON, which has no infinity, and must be read again.
        assert_eq!(
            serde_json::from_value::<Option<UsageReading>>(serde_json::json!(reading)).unwrap(),
            reading
        );
    });
}

fn check_an_entry_comes_out(before: &str) {
    let (mut settings, mut blanks) = (Settings::parse(before.into()).unwrap(), Blanks::new());
    let (list, rule) = (("permissions", "allow"), Value::from("Bash(make)"));
    if settings.add_entry(list, &rule, &mut blanks).is_ok() {
        assert!(settings.allows("Bash(make)"));
        settings.remove_entry(list, &rule, &blanks).unwrap();
        assert_eq!(settings.to_string(), before);
    }
}

fn check_the_status_line_comes_out(before: &str) {
    let (mut settings, mut blanks) = (Settings::parse(before.into()).unwrap(), Blanks::new());
    if !settings.has_status_line()
        && let Ok(spelling) = settings.add_status_line("/bin/ccbridge", &mut blanks)
    {
        settings.remove_status_line(spelling.as_deref(), &blanks).unwrap();
        assert_eq!(settings.to_string(), before);
    }
}

#[test]
fn settings_come_back_byte_for_byte() {
    let seeds = [
        "{\n  \"a\": [1],\n  \"hooks\": {\n    \"Stop\": [{\"hooks\": [{\"command\": \"x\"}]}],\n    \"SessionEnd\": [ ]\n  }\n}\n",
        "\u{feff}{\r\n\t\"hooks\": {}\r\n}",
        r#"{"hooks":{"PreToolUse":[{"hooks":[{"command":"ccbridge-hook"}]}]}}"#,
        r#"{"statusLine": {"command": "echo \/a'"}, "permissions": {"allow": [ ], "deny": ["a"]}}"#,
    ];
    fuzz::bytes(&seeds, |bytes| {
        let (Ok(text), mut blanks) = (str::from_utf8(bytes), Blanks::new()) else { return };
        let Ok(mut settings) = Settings::parse(text.into()) else { return };
        let before = settings.to_string();
        check_an_entry_comes_out(&before);
        check_the_status_line_comes_out(&before);
        if let Ok(replaced) = settings.add_hooks("/bin/ccbridge-hook v2", |_| false, &mut blanks) {
            assert_eq!(settings.unhooked_events(), [""; 0]);
            assert_eq!(settings.remove_hooks(&blanks).unwrap(), super::hook::EVENTS.len());
            assert!(replaced > 0 || settings.to_string() == before, "{settings}");
        }
    });
}

#[test]
fn the_hook_finds_the_end_and_the_event_that_serde_does() {
    let seeds = [
        r#"{"tool_input":{"a":["\\\"",{}]},"hook_event_name":"PermissionRequest"}"#,
        r#"{"tool_input":{"hook_event_name":"PermissionRequest"},"hook_event_name":"Stop"}"#,
        r#"{"hook_event_name":1,"PermissionRequest":"}"}"#,
    ];
    fuzz::text(&seeds, |text| {
        let (found, mut scanner) = (event_name(text.as_bytes()), Scanner::default());
        let Ok(serde_json::Value::Object(fields)) = text.parse() else { return };
        // As Claude Code writes it: no key twice, and no letter as an escape.
        let written = serde_json::to_string(&fields).unwrap();
        let (most, last) = written.as_bytes().split_at(written.len() - 1);
        assert_eq!(
            [most, last].map(|chunk| (scanner.scan(chunk), scanner.is_whole).1),
            [false, true]
        );
        let is_request = fields.get("hook_event_name").is_some_and(|it| it == "PermissionRequest");
        assert!(written != text || is_request == (found == Some(b"PermissionRequest")));
    });
}
