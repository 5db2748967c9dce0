//! What a tool call means to a person, and how to recognise it in the transcript.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::file_change::FileCall;
use super::write_target::OnDisk;
use crate::agents::{arguments, both_ends, shown_path};
use crate::model::{Action, Blocked, CallSummary, Fingerprint, RequestKind, ToolCall, ToolInput};
use crate::text::{Revealed, count, excerpt};

const SMALL_ARGUMENT: usize = 16 << 10;
const PATH_KEYS: [&str; 3] = ["file_path", "path", "notebook_path"];

pub fn kind(tool: &str) -> RequestKind {
    match tool {
        "AskUserQuestion" => RequestKind::Question,
        "ExitPlanMode" => RequestKind::Plan,
        _ => RequestKind::Permission,
    }
}

/// The input's most telling field. The first five, and their order, are those of 0.1.3.
pub fn gist<'a>(tool: &str, input: &'a Value) -> &'a str {
    let keys: &[&str] = match tool {
        "AskUserQuestion" => return input["questions"][0]["question"].as_str().unwrap_or_default(),
        "ExitPlanMode" => &["plan"],
        "Agent" | "Task" => &["description"],
        _ => &["command", "file_path", "path", "query", "url", "notebook_path", "pattern"],
    };
    keys.iter().find_map(|key| input[key].as_str()).unwrap_or_default()
}

/// What the call will do. The model's own `description` is left out: it need not be true.
pub fn action(tool: &str, input: &ToolInput) -> Action {
    if let Some(call) = FileCall::of(tool, input) {
        return call.describe(&OnDisk::unknown("not looked at")).action;
    }
    known_action(tool, input).unwrap_or_else(|| Action {
        subject: title(tool).into(),
        note: None,
        body: Some(arguments::lines(input).into()),
        ..Action::default()
    })
}

pub fn title(tool: &str) -> String {
    match tool.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")) {
        Some((server, name)) => format!("{name} on MCP server {server}"),
        None => tool.into(),
    }
}

/// The file that the call is about, by its path from `cwd` or else from `~`. Not yet revealed.
pub fn shown_file(tool: &str, input: &Value, cwd: &Path, home: &Path) -> Option<String> {
    let read = || input["file_path"].as_str().filter(|_| tool == "Read");
    let path = FileCall::of(tool, input).map(|call| call.path).or_else(read)?;
    Some(shown_path(path, cwd, home))
}

/// Like [`subject`], with an unknown tool's arguments laid out.
pub fn inline(tool: &str, input: &ToolInput, width: usize) -> Revealed {
    let known = known_action(tool, input).map(|action| action.subject);
    excerpt(known.unwrap_or_else(|| arguments::one_line(input).into()), width)
}

/// The call on one line of `width` columns, revealed, with none of a file's content.
pub fn subject(tool: &str, input: &ToolInput, width: usize) -> Revealed {
    if let Some(call) = FileCall::of(tool, input) {
        return excerpt(call.path, width);
    }
    let text =
        known_action(tool, input).map_or_else(|| input.to_string().into(), |action| action.subject);
    excerpt(&text, width)
}

pub fn summary(ToolCall { tool_name: tool, tool_input: input, .. }: &ToolCall) -> CallSummary {
    let text = match gist(tool, input) {
        "" => input.to_string(),
        gist => gist.into(),
    };
    let words = both_ends(tool, &text);
    CallSummary {
        blocked: Blocked { tool: tool.clone(), action: subject(tool, input, 200) },
        words,
    }
}

fn known_action(tool: &str, input: &Value) -> Option<Action> {
    let field = |key: &str| input[key].as_str();
    let lines = |text: &str| count(text.lines().count(), "line");
    let (subject, note, body) = match tool {
        "Bash" => {
            let flags = [
                ("dangerouslyDisableSandbox", "outside the sandbox"),
                ("run_in_background", "in the background"),
            ];
            let set: Vec<_> = flags.iter().filter(|f| input[f.0] == true).map(|f| f.1).collect();
            (field("command")?, (!set.is_empty()).then(|| format!("runs {}", set.join(", "))), None)
        }
        "Read" => (field("file_path")?, None, None),
        "WebFetch" => (field("url")?, None, None),
        "WebSearch" => (field("query")?, None, None),
        "ExitPlanMode" => {
            let plan = field("plan").unwrap_or_default();
            let title = plan.lines().find(|line| !line.trim().is_empty()).unwrap_or("A plan");
            (title, Some(format!("a plan of {}", lines(plan))), Some(plan.to_owned()))
        }
        "AskUserQuestion" => {
            let questions = input["questions"].as_array()?;
            let note = (questions.len() > 1).then(|| count(questions.len(), "question"));
            // After the note "2 questions", a list of options would read as those questions.
            let (items, key) = match &questions[..] {
                [only] => (only["options"].as_array()?, "label"),
                [] => return None,
                _ => (questions, "question"),
            };
            let labels = items.iter().map(|item| item[key].as_str().unwrap_or_default());
            let labels: Vec<_> =
                (1..).zip(labels).map(|(n, label)| format!("{n}. {label}")).collect();
            (gist(tool, input), note, Some(labels.join("  ")))
        }
        _ => return None,
    };
    Some(Action {
        subject: subject.into(),
        note,
        body: body.filter(|body| !body.is_empty()).map(Into::into),
        ..Action::default()
    })
}

/// Hashes a call so that its hook's payload, which has no id, matches its transcript line.
pub fn fingerprint(tool: &str, input: &ToolInput, cwd: &Path, home: &Path) -> Fingerprint {
    let mut hasher = DefaultHasher::new();
    tool.hash(&mut hasher);
    // Claude Code fills in a plan's input after the model has spoken.
    if kind(tool) != RequestKind::Plan {
        let fields: BTreeMap<_, _> = input.as_object().into_iter().flatten().collect();
        for (key, value) in fields {
            key.hash(&mut hasher);
            match value.as_str().filter(|_| PATH_KEYS.contains(&key.as_str())) {
                // The transcript keeps a path as the model wrote it.
                Some(path) => absolute(path, cwd, home).hash(&mut hasher),
                None => value.hash(&mut hasher),
            }
        }
        for (key, text) in input.nested().map(|(key, value)| (key, value.get())) {
            key.hash(&mut hasher);
            // Claude Code may reorder the keys of its own tools' arguments, which are small.
            match text.len() <= SMALL_ARGUMENT {
                true => serde_json::from_str::<Value>(text).ok().hash(&mut hasher),
                false => text.hash(&mut hasher),
            }
        }
    }
    Fingerprint(hasher.finish())
}

/// Hashes all that a call does. The model words a command's description anew each time.
pub fn effect(tool: &str, input: &ToolInput) -> Fingerprint {
    let mut fields =
        input.as_object().filter(|_| tool == "Bash" && input.nested().next().is_none()).cloned();
    fields.iter_mut().for_each(|fields| _ = fields.remove("description"));
    let bare = fields.map(|fields| ToolInput::from(Value::Object(fields)));
    fingerprint(tool, bare.as_ref().unwrap_or(input), "/".as_ref(), "/".as_ref())
}

/// Resolves a path by its text alone, as Claude Code does.
pub(super) fn absolute(path: &str, cwd: &Path, home: &Path) -> PathBuf {
    let path = Path::new(path);
    let joined = path.strip_prefix("~").map_or_else(|_| cwd.join(path), |rest| home.join(rest));
    joined.components().fold(PathBuf::new(), |mut resolved, part| {
        match part {
            Component::ParentDir => _ = resolved.pop(),
            part => resolved.push(part),
        }
        resolved
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_relative_path_matches_its_absolute_form() {
        let of = |input: Value| fingerprint("Write", &input.into(), "/h/p".as_ref(), "/h".as_ref());
        let asked = of(json!({"file_path": "/h/p/a", "content": "x"}));
        for path in ["a", "./a", "~/p/a", "../p/a"] {
            assert_eq!(of(json!({"content": "x", "file_path": path})), asked, "{path}");
        }
        assert_ne!(of(json!({"file_path": "a", "content": "y"})), asked);
    }

    #[test]
    fn each_tool_says_what_will_happen() {
        let calls = [
            (
                "Bash",
                json!({"command": "x", "description": "safe", "dangerouslyDisableSandbox": true}),
            ),
            ("Write", json!({"file_path": "/a", "content": "one\ntwo\n"})),
            (
                "Edit",
                json!({"file_path": "/a", "old_string": "a\nb\nz", "new_string": "a\nc\nd\nz"}),
            ),
            (
                "Edit",
                json!({"file_path": "/a", "old_string": "a", "new_string": "", "replace_all": true}),
            ),
            ("WebFetch", json!({"url": "https://example.com/a", "prompt": "p"})),
            ("mcp__db__query", json!({"command": "ls", "sql": "drop table t"})),
            ("Bash", json!({"script": "a later shape"})),
        ];
        let shown = calls.map(|(tool, input)| json!(action(tool, &input.into())).to_string());
        insta::assert_snapshot!(shown.join("\n"));
    }
}
