//! AskUserQuestion and ExitPlanMode, which take an answer and not a bare yes.

use serde::Deserialize;
use serde_json::Value;

use super::tool;
use crate::model::{PermissionMode, Question, QuestionOption, RequestKind};

/// Empty for any other tool. See [`super::bypass`] for `was_bypassing`.
pub fn questions(tool: &str, input: &Value, was_bypassing: bool) -> Vec<Question> {
    match tool::kind(tool) {
        RequestKind::Question => Vec::deserialize(&input["questions"]).unwrap_or_default(),
        RequestKind::Plan => vec![Question {
            question: "Go ahead with this plan? Text sends it back, as feedback.".into(),
            header: "Plan".into(),
            options: PermissionMode::ALL
                .into_iter()
                .filter(|&mode| was_bypassing || mode != PermissionMode::BypassPermissions)
                .map(plan_option)
                .collect(),
            multi_select: false,
        }],
        _ => Vec::new(),
    }
}

fn plan_option(mode: PermissionMode) -> QuestionOption {
    let (label, description) = match mode {
        PermissionMode::Default => ("Approve", "ask before each edit and command"),
        PermissionMode::AcceptEdits => ("Approve, accept edits", "ask only before commands"),
        PermissionMode::Auto => ("Approve, auto mode", "leave it to Claude Code's safety check"),
        PermissionMode::BypassPermissions => {
            ("As before: bypass permissions", "approve, and ask nothing more")
        }
    };
    QuestionOption { label: label.into(), description: description.into() }
}

/// The mode of the plan's option with this label.
pub fn mode_of(label: &str) -> Option<PermissionMode> {
    PermissionMode::ALL.into_iter().find(|&mode| plan_option(mode).label.raw() == label)
}
