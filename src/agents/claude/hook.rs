//! What Claude Code gives a hook.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use super::{message_socket, transcript};
use crate::model::{
    Agent, BackgroundWork, Payer, RawFields, SessionEvent, SessionEventKind, ToolCall, ToolInput,
    shallow_object,
};
use crate::sys::hook_protocol::{
    HAS_KEY, PERMISSION_REQUEST, PROVIDER_VARIABLES, SESSION_VARIABLES,
};

/// The events that `setup` registers. None is on the path of an allowed tool call, and Interrupt
/// is left out because a name that an older CLI does not know stops it at a dialog.
pub const EVENTS: [&str; 11] = [
    PERMISSION_REQUEST,
    "PermissionDenied",
    "SessionStart",
    "SessionEnd",
    "UserPromptSubmit",
    "Stop",
    "StopFailure",
    "Notification",
    "SubagentStart",
    "SubagentStop",
    "ConfigChange",
];

/// The oldest CLI that was seen to know all of [`EVENTS`]. An older one may ignore a whole settings
/// file, with its deny rules, for one event that it does not know.
pub const EVENTS_NEED_VERSION: &str = "2.1.110";

/// The argument that `setup` registers the hook with. 0.1.3 registered it with none.
pub const ARGUMENT: &str = "v2";

#[derive(Clone, Debug, Deserialize)]
pub struct Payload {
    pub session_id: String,
    pub cwd: Option<String>,
    pub transcript_path: Option<String>,
    pub agent_id: Option<String>,
    pub agent_type: Option<String>,
    pub permission_mode: Option<String>,
    #[serde(flatten)]
    pub event: HookEvent,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "hook_event_name")]
pub enum HookEvent {
    PermissionRequest(ToolCall),
    /// Auto mode has blocked a call.
    PermissionDenied {
        #[serde(flatten)]
        call: ToolCall,
        reason: Option<String>,
    },
    ConfigChange {
        source: Option<String>,
    },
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
    /// Only the hooks of 0.1.3 report `PreToolUse` and `PostToolUse`.
    PreToolUse {},
    PostToolUse(ToolCall),
    #[serde(other)]
    Other,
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

fn background_work(tasks: &[BackgroundTask]) -> BackgroundWork {
    // A workflow is listed, and its agents are not.
    let is_whole = tasks.iter().all(|task| matches!(task.kind.as_str(), "subagent" | "shell"));
    let working = tasks.iter().filter(|task| task.kind == "subagent" && task.status == "running");
    BackgroundWork {
        all: is_whole.then(|| tasks.iter().map(|task| task.id.clone()).collect()),
        sub_agents: working.map(|task| (task.id.clone(), task.agent_type.clone())).collect(),
    }
}

impl Payload {
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        let text = super::json::repair(bytes);
        let mut fields: RawFields = serde_json::from_str(&text)?;
        let input = fields.remove("tool_input");
        let nested = ["permission_suggestions", "background_tasks", "error"];
        let mut payload: Self = serde_json::from_value(shallow_object(&fields, &nested)?)?;
        if let Some(input) = input
            && let HookEvent::PermissionRequest(call)
            | HookEvent::PermissionDenied { call, .. }
            | HookEvent::PostToolUse(call) = &mut payload.event
        {
            call.tool_input = ToolInput::parse(input)?;
        }
        Ok(payload)
    }

    /// `at` is when the hook started, in event time.
    pub fn into_event(self, env: &Environment, at: i64) -> SessionEvent {
        let absolute = |path: &String| Some(PathBuf::from(path)).filter(|path| path.is_absolute());
        SessionEvent {
            kind: self.event.into_kind(self.agent_id.is_some()),
            at,
            agent: Agent::Claude,
            session_id: self.session_id.into(),
            pid: env.pid,
            cwd: env.project_dir.clone().or(self.cwd).unwrap_or_default(),
            login: env.config_dir.as_ref().and_then(absolute),
            transcript: self.transcript_path.as_ref().and_then(absolute),
            agent_id: self.agent_id,
            agent_type: self.agent_type,
            unattended: env.unattended,
            provider: env.provider,
            no_inbox: message_socket::why_missing(None),
        }
    }
}

impl HookEvent {
    fn into_kind(self, in_sub_agent: bool) -> SessionEventKind {
        use SessionEventKind as Kind;
        match self {
            Self::SessionStart { source } => {
                Kind::Started { goes_on: source.is_some_and(|source| source == "compact") }
            }
            Self::SessionEnd {} => Kind::Ended,
            // Claude Code reports a finished background task to itself as a prompt.
            Self::UserPromptSubmit { prompt } => Kind::Prompted(
                Some(prompt.unwrap_or_default())
                    .filter(|it| !it.starts_with("<task-notification>")),
            ),
            Self::Stop { last_assistant_message: text, background_tasks } => Kind::TurnStopped {
                text: text.unwrap_or_default(),
                error: None,
                background: background_tasks.as_deref().map(background_work),
            },
            // A sub-agent's failure does not end its session's turn.
            Self::StopFailure { last_assistant_message: text, error } if !in_sub_agent => {
                let error =
                    Some(error.as_ref().and_then(Value::as_str).unwrap_or("unknown").into());
                Kind::TurnStopped { text: text.unwrap_or_default(), error, background: None }
            }
            Self::Notification { message: Some(message) } => Kind::Notified(message),
            Self::SubagentStart {} | Self::PermissionRequest(_) => Kind::Working,
            Self::SubagentStop {} => Kind::SubAgentStopped,
            Self::PreToolUse {} if !in_sub_agent => Kind::Working,
            Self::PostToolUse(ToolCall { tool_name, tool_input, tool_use_id: id, .. }) => {
                Kind::CallEnded { id, label: transcript::entry(&tool_name, &tool_input) }
            }
            _ => Kind::Other,
        }
    }
}

/// Whether sessions started this way have no terminal to ask in.
pub fn is_headless(entrypoint: &str) -> bool {
    entrypoint.starts_with("sdk-")
}

/// The variables behind `--bare` and `--safe-mode`, under which no hook from the settings runs.
pub const DISABLING: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];

/// Reads a variable as a boolean, the way Claude Code does.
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
    /// The provider that the variables show. A key from `apiKeyHelper` is not seen.
    pub provider: Option<Payer>,
}

impl Environment {
    pub fn read<'a>(var: impl Fn(&str) -> Option<&'a str>) -> Self {
        use Payer::{ApiKey, Bedrock, Foundry, OtherProvider as Other, Vertex};
        let payers = [Bedrock, Vertex, Foundry, Other, Other, Other];
        let mut providers = PROVIDER_VARIABLES.into_iter().zip(payers).chain([(HAS_KEY, ApiKey)]);
        let provider = providers.find(|(name, _)| var(name).is_some_and(is_truthy));
        let [pid, project_dir, config_dir, entrypoint, attended, no_background] =
            SESSION_VARIABLES.map(&var);
        Self {
            provider: Some(provider.map_or(Payer::Subscription, |(_, payer)| payer)),
            pid: pid.and_then(|pid| pid.parse().ok()),
            project_dir: project_dir.map(Into::into),
            config_dir: config_dir.map(Into::into),
            unattended: attended.map_or(entrypoint.is_some_and(is_headless), |it| !is_truthy(it)),
            no_background: no_background.is_some_and(is_truthy),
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
