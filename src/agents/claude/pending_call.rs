//! A call that Claude Code asks about: how it is shown, and how a ruling on it is written.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::file_change::FileChange;
use super::hook::Environment;
use super::rule::{NoRule, Rule};
use super::rule_log::AddedRule;
use super::{call_checks, question, tool};
use crate::config::Paths;
use crate::model::{
    Action, HistoryRow, IncomingRequest, Mailbox, NoAlways, PendingCall, PermissionMode, Question,
    Ruling, ToolCall, ToolInput, WaiterId, WaiterReply,
};
use crate::sys::clock::Now;
use crate::text::{self, Revealed};

/// Where a call comes from.
#[derive(Default)]
pub struct CallContext {
    pub env: Environment,
    pub cwd: String,
    pub transcript: Option<String>,
    /// The session runs in a container, whose paths mean other things out here.
    pub contained: bool,
}

pub struct ClaudeCall {
    pub tool: String,
    pub input: Arc<ToolInput>,
    /// What a tool that changes a file will do to the one on disk.
    pub file_change: Option<FileChange>,
    pub rule: Result<Rule, NoRule>,
    pub project_dir: PathBuf,
    /// It is a plan, and its session has been in bypass mode.
    pub was_bypassing: bool,
}

/// Builds a request, reading the disk as needed. It counts as the main thread's, asked now.
pub async fn request(
    call: ToolCall,
    CallContext { env, cwd, transcript, contained }: CallContext,
    paths: &Paths,
    replies: Mailbox<WaiterReply>,
) -> IncomingRequest {
    let (call, home) = (Arc::new(call), &paths.home);
    let project_dir = PathBuf::from(env.project_dir.as_ref().unwrap_or(&cwd));
    let (rule, other_hook, file_change, was_bypassing) = tokio::join!(
        call_checks::rule(&call, cwd.as_ref(), &project_dir, home),
        call_checks::other_hook(&call.tool_name, &env, &project_dir, home),
        call_checks::file_change(&call, cwd.as_ref(), paths, contained),
        call_checks::was_bypassing(&call.tool_name, env.pid, transcript.as_deref()),
    );
    let ToolCall { tool_name: tool, tool_input, permission_suggestions, .. } =
        Arc::unwrap_or_clone(call);
    let no_always =
        |why: &NoRule| NoAlways { why: why.to_string(), asked_again: *why == NoRule::AskedAgain };
    IncomingRequest {
        waiter: WaiterId::fresh(),
        replies,
        origin: String::new(),
        resume: None,
        task: None,
        at: Now::read().event_time(),
        kind: tool::kind(&tool),
        tool: tool.clone(),
        fingerprint: tool::fingerprint(&tool, &tool_input, cwd.as_ref(), home),
        bytes: file_change.as_ref().map_or(0, FileChange::bytes),
        cwd,
        agent_id: None,
        agent_type: None,
        background: false,
        unattended: env.unattended,
        needs_person: permission_suggestions.is_none(),
        other_hook,
        always: rule.as_ref().map(Rule::to_string).map_err(no_always),
        call: Arc::new(ClaudeCall {
            tool,
            input: Arc::new(tool_input),
            file_change,
            rule,
            project_dir,
            was_bypassing,
        }),
    }
}

impl PendingCall for ClaudeCall {
    fn input(&self) -> Arc<ToolInput> {
        self.input.clone()
    }

    fn hint(&self) -> Revealed {
        text::hint(tool::gist(&self.tool, &self.input))
    }

    fn subject(&self, width: usize) -> Revealed {
        tool::subject(&self.tool, &self.input, width)
    }

    fn warning(&self) -> Option<&'static str> {
        self.file_change.as_ref()?.warning
    }

    fn action(&self) -> Action {
        let described = self.file_change.as_ref().map(|change| change.action.clone());
        described.unwrap_or_else(|| tool::action(&self.tool, &self.input))
    }

    fn questions(&self) -> Vec<Question> {
        question::questions(&self.tool, &self.input, self.was_bypassing)
    }

    /// Hooks and headless runs use the same format. A denial never has `interrupt`, which would
    /// abort a command that the user has just approved in the terminal.
    fn encode(&self, ruling: &Ruling) -> Value {
        let mut decision = json!({"behavior": "allow"});
        match ruling {
            Ruling::Allow => {}
            Ruling::Always(_) => {
                decision["updatedPermissions"] = json!([{
                    "type": "addRules",
                    "behavior": "allow",
                    "destination": "localSettings",
                    "rules": Vec::from_iter(&self.rule),
                }]);
            }
            Ruling::Answers(answers) => {
                let asked = self.questions().into_iter().map(|it| it.question.raw().to_owned());
                decision["updatedInput"] = Value::clone(&self.input);
                decision["updatedInput"]["answers"] = asked.zip(answers.clone()).collect();
            }
            Ruling::ApprovePlan(label) => {
                let mode = question::mode_of(label).unwrap_or(PermissionMode::Default);
                decision["updatedInput"] = Value::clone(&self.input);
                decision["updatedPermissions"] =
                    json!([{"type": "setMode", "mode": mode, "destination": "session"}]);
            }
            Ruling::Deny(message) => return json!({"behavior": "deny", "message": message}),
        }
        decision
    }

    fn log_rule(&self, row: &HistoryRow, log: PathBuf) -> BoxFuture<'static, bool> {
        let rule = self.rule.as_ref().map(Rule::to_string).unwrap_or_default();
        Box::pin(AddedRule::new(rule, self.project_dir.clone(), row).log(log))
    }
}
