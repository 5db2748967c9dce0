//! What Claude Code gives a hook, and what a hook may print.

use serde::Deserialize;
use serde_json::{Value, json};

use super::rule::Rule;
use crate::model::{Payer, PermissionMode, RawFields, ToolInput, shallow_object};

/// The events that `setup` registers. None is on the path of an allowed tool call, and Interrupt
/// is left out because a name that an older CLI does not know stops it at a dialog.
pub const EVENTS: [&str; 9] = [
    PERMISSION_REQUEST,
    "SessionStart",
    "SessionEnd",
    "UserPromptSubmit",
    "Stop",
    "StopFailure",
    "Notification",
    "SubagentStart",
    "SubagentStop",
];
pub const PERMISSION_REQUEST: &str = "PermissionRequest";

/// The argument that `setup` registers the hook with. 0.1.3 registered it with none.
pub const ARGUMENT: &str = "v2";

#[derive(Clone, Debug, Deserialize)]
pub struct Payload {
    pub session_id: String,
    pub cwd: Option<String>,
    pub transcript_path: Option<String>,
    pub agent_id: Option<String>,
    pub agent_type: Option<String>,
    #[serde(flatten)]
    pub event: HookEvent,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "hook_event_name")]
pub enum HookEvent {
    PermissionRequest(Call),
    SessionStart {
        source: Option<String>,
    },
    SessionEnd {},
    UserPromptSubmit {
        prompt: Option<String>,
    },
    Stop {
        last_assistant_message: Option<String>,
        background_tasks: Option<Vec<BackgroundTask>>,
    },
    StopFailure {
        last_assistant_message: Option<String>,
        error: Option<Value>,
    },
    Notification {
        message: Option<String>,
    },
    SubagentStart {},
    SubagentStop {},
    /// Only the hooks of 0.1.3 send these two.
    PreToolUse {},
    PostToolUse(Call),
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, Deserialize)]
pub struct Call {
    pub tool_name: String,
    #[serde(default)]
    pub tool_input: ToolInput,
    pub tool_use_id: Option<String>,
    /// Absent when one of the user's `ask` rules, or a safety check, raised the prompt.
    pub permission_suggestions: Option<Vec<Value>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct BackgroundTask {
    pub id: String,
    #[serde(rename = "type")]
    kind: String,
    status: String,
    pub agent_type: Option<String>,
}

impl BackgroundTask {
    pub fn is_working_agent(&self) -> bool {
        self.kind == "subagent" && self.status == "running"
    }

    pub fn has_no_agents_of_its_own(&self) -> bool {
        matches!(self.kind.as_str(), "subagent" | "shell")
    }
}

impl Payload {
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        let text = super::json::mend(bytes);
        let mut fields: RawFields = serde_json::from_str(&text)?;
        let input = fields.remove("tool_input");
        let nested = ["permission_suggestions", "background_tasks", "error"];
        let mut payload: Self = serde_json::from_value(shallow_object(&fields, &nested)?)?;
        if let (HookEvent::PermissionRequest(call) | HookEvent::PostToolUse(call), Some(input)) =
            (&mut payload.event, input)
        {
            call.tool_input = ToolInput::parse(input)?;
        }
        Ok(payload)
    }
}

/// Claude Code reports a finished background task to itself as a prompt.
pub fn is_task_notification(prompt: &str) -> bool {
    prompt.starts_with("<task-notification>")
}

/// Whether sessions started this way have no terminal to ask in.
pub fn is_headless(entrypoint: &str) -> bool {
    entrypoint.starts_with("sdk-")
}

/// The variables behind `--bare` and `--safe-mode`, under which no hook from the settings runs.
pub const DISABLING: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];

/// As Claude Code reads a variable.
pub fn is_truthy(value: &str) -> bool {
    matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on")
}

/// What Claude Code puts in a hook's environment.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub pid: Option<u32>,
    pub project_dir: Option<String>,
    pub config_dir: Option<String>,
    pub unattended: bool,
    /// Sub-agents run in the foreground, where their prompts are on screen.
    pub no_background: bool,
    /// As far as variables tell: a key from `apiKeyHelper` does not show.
    pub provider: Option<Payer>,
}

impl Environment {
    pub fn read<'a>(var: impl Fn(&str) -> Option<&'a str>) -> Self {
        let providers = [
            ("CLAUDE_CODE_USE_BEDROCK", Payer::Bedrock),
            ("CLAUDE_CODE_USE_VERTEX", Payer::Vertex),
            ("CLAUDE_CODE_USE_FOUNDRY", Payer::Foundry),
            ("CLAUDE_CODE_USE_MANTLE", Payer::OtherProvider),
            ("CLAUDE_CODE_USE_ANTHROPIC_AWS", Payer::OtherProvider),
            ("CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", Payer::OtherProvider),
            ("has_key", Payer::ApiKey),
        ];
        let provider = providers.into_iter().find(|(name, _)| var(name).is_some_and(is_truthy));
        Self {
            provider: Some(provider.map_or(Payer::Subscription, |(_, payer)| payer)),
            pid: var("CLAUDE_PID").and_then(|pid| pid.parse().ok()),
            project_dir: var("CLAUDE_PROJECT_DIR").map(Into::into),
            config_dir: var("CLAUDE_CONFIG_DIR").map(Into::into),
            unattended: match var("CLAUDE_CODE_SESSION_ATTENDED") {
                Some(attended) => !is_truthy(attended),
                None => var("CLAUDE_CODE_ENTRYPOINT").is_some_and(is_headless),
            },
            no_background: var("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS").is_some_and(is_truthy),
        }
    }
}

/// A PermissionRequest hook's opinion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    Allow,
    AllowAndAdd(Rule),
    /// To a question or a plan. `said` is the answer as a person would read it.
    Answer {
        input: Value,
        mode: Option<PermissionMode>,
        said: String,
    },
    Deny(String),
}

impl Ruling {
    /// One line of JSON. Never with `interrupt`, which would abort a command that the user has
    /// just approved in the terminal.
    pub fn output(&self) -> String {
        json!({"hookSpecificOutput": {"hookEventName": PERMISSION_REQUEST, "decision": self.decision()}}).to_string()
    }

    /// The same for a hook and for a headless run's control response.
    pub fn decision(&self) -> Value {
        match self {
            Self::Allow => json!({"behavior": "allow"}),
            Self::AllowAndAdd(rule) => json!({"behavior": "allow", "updatedPermissions": [{
                "type": "addRules",
                "behavior": "allow",
                "destination": "localSettings",
                "rules": [rule],
            }]}),
            Self::Answer { input, mode: None, .. } => {
                json!({"behavior": "allow", "updatedInput": input})
            }
            Self::Answer { input, mode: Some(mode), .. } => json!({
                "behavior": "allow",
                "updatedInput": input,
                "updatedPermissions": [{"type": "setMode", "mode": mode, "destination": "session"}],
            }),
            Self::Deny(message) => json!({"behavior": "deny", "message": message}),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_events_and_fields_are_accepted() {
        let payload = br#"{"session_id":"s","hook_event_name":"CwdChanged","new":{"x":1}}"#;
        assert!(matches!(Payload::parse(payload).unwrap().event, HookEvent::Other));
    }

    #[test]
    fn an_older_cli_is_unattended_by_its_entrypoint() {
        let read = |vars: &[(&str, &'static str)]| {
            Environment::read(|name| vars.iter().find(|var| var.0 == name).map(|var| var.1))
        };
        assert!(read(&[("CLAUDE_CODE_ENTRYPOINT", "sdk-cli")]).unattended);
        assert!(read(&[("CLAUDE_CODE_SESSION_ATTENDED", "0")]).unattended);
        assert!(!read(&[("CLAUDE_CODE_ENTRYPOINT", "cli")]).unattended);
    }
}
