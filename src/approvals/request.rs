//! A pending request, and the history row that tells its story.

use std::sync::Arc;

use crate::agents::claude::registry::Dialog;
use crate::agents::claude::rule::NoRule;
use crate::agents::claude::{question, tool};
use crate::intake::{Ask, Now, Owner, SessionKey};
use crate::model::{
    Action, HistoryRow, Outcome, Prompt, Request, RequestDetail, RequestId, RequestKind,
};
use crate::text;

/// Of a row's subject or note, in columns.
pub const MAX_STORED: usize = 1000;
const PREVIEW: usize = 80;
/// Of a name or a path in a row or a heartbeat, in bytes.
const MAX_NAME: usize = 1024;

pub struct Pending {
    pub view: Arc<Request>,
    pub row: HistoryRow,
    pub session: SessionKey,
    /// In event time.
    pub asked_at: i64,
    /// On the steady clock, as is the deadline.
    pub shown_at: u64,
    /// No surface sees it before `shown_at`.
    pub hidden: bool,
    pub deadline: Option<u64>,
    pub held_until: u64,
    /// The registry has said `waiting` while this was pending.
    pub seen_waiting: bool,
    /// `None` for a `terminal` request, which no hook stands behind.
    pub ask: Option<Ask>,
}

fn bounded(name: &str) -> String {
    name[..name.floor_char_boundary(MAX_NAME)].into()
}

fn preview(ask: &Ask) -> String {
    let warning = ask.file_change.as_ref().and_then(|change| change.warning);
    let warning = warning.map(|warning| format!(" ({warning})")).unwrap_or_default();
    tool::subject(&ask.tool, &ask.input, PREVIEW - warning.len()) + &warning
}

impl Pending {
    pub fn from_hook(id: RequestId, owner: &Owner, ask: Ask, now: Now) -> Self {
        let prompt = Prompt {
            id,
            tool: bounded(&ask.tool),
            hint: text::hint(tool::gist(&ask.tool, &ask.input)),
            session_id: bounded(&owner.id),
            cwd: bounded(if ask.cwd.is_empty() { &owner.cwd } else { &ask.cwd }),
            agent_type: ask.agent_id.as_ref().and(ask.agent_type.as_deref()).map(bounded),
        };
        let subject = tool::subject(&ask.tool, &ask.input, MAX_STORED);
        Self::new(prompt, tool::kind(&ask.tool), subject, owner, Some(ask), now)
    }

    pub fn from_dialog(id: RequestId, owner: &Owner, dialog: Dialog, now: Now) -> Self {
        let about = match dialog {
            Dialog::Permission => "A permission prompt is open",
            Dialog::Input => "It needs your input",
            Dialog::Other => "A dialog is open",
        };
        let prompt = Prompt {
            id,
            tool: "Terminal".into(),
            hint: about.into(),
            session_id: bounded(&owner.id),
            cwd: bounded(&owner.cwd),
            agent_type: None,
        };
        Self::new(prompt, RequestKind::Terminal, about.into(), owner, None, now)
    }

    fn new(
        prompt: Prompt,
        kind: RequestKind,
        subject: String,
        owner: &Owner,
        ask: Option<Ask>,
        now: Now,
    ) -> Self {
        let asked_at = ask.as_ref().map_or(now.event_time(), |ask| ask.at);
        let row = HistoryRow {
            id: prompt.id,
            asked_at: now.wall_time_of(asked_at) / 1000,
            session_id: prompt.session_id.clone(),
            session_name: bounded(&owner.name),
            cwd: prompt.cwd.clone(),
            agent_type: prompt.agent_type.clone(),
            kind,
            tool: prompt.tool.clone(),
            subject,
            tool_use_id: None,
            outcome: Outcome::Pending,
            delivery: None,
            by: None,
            via: None,
            client: None,
            note: None,
            waited_ms: None,
        };
        let rule = ask.as_ref().map(|ask| ask.rule.as_ref());
        let preview = ask.as_ref().map(preview);
        let view = Arc::new(Request {
            prompt,
            kind,
            preview: preview.unwrap_or_else(|| row.subject.clone()),
            since: row.asked_at,
            always: rule.and_then(Result::ok).map(ToString::to_string),
            tool_use_id: None,
            pid: owner.pid,
            background: ask.as_ref().is_some_and(|ask| ask.background && !ask.unattended),
            task_id: ask.as_ref().and_then(|ask| ask.task).map(Into::into),
            asked_again: rule == Some(Err(&NoRule::AskedAgain)),
        });
        let (session, shown_at) = (owner.key, now.steady);
        Self {
            view,
            row,
            session,
            asked_at,
            shown_at,
            hidden: false,
            deadline: None,
            held_until: 0,
            seen_waiting: false,
            ask,
        }
    }

    /// Whether it ends when its session's turn does, or its dialog goes.
    pub fn is_in_turn(&self) -> bool {
        self.ask.as_ref().is_some_and(|ask| !ask.background)
    }

    pub fn set_call(&mut self, call: Option<&String>) {
        if self.view.tool_use_id.as_ref() != call {
            self.row.tool_use_id = call.map(|call| bounded(call));
            Arc::make_mut(&mut self.view).tool_use_id = self.row.tool_use_id.clone();
        }
    }

    pub fn detail(&self) -> RequestDetail {
        let request = Request::clone(&self.view);
        let Some(ask) = &self.ask else {
            let action = Action { subject: self.row.subject.clone(), ..Action::default() };
            return RequestDetail {
                request,
                action,
                input: Arc::default(),
                questions: Vec::new(),
                no_always: None,
            };
        };
        let no_always = ask.rule.as_ref().err().filter(|_| request.kind == RequestKind::Permission);
        RequestDetail {
            action: match &ask.file_change {
                Some(change) => change.action.clone(),
                None => tool::action(&ask.tool, &ask.input),
            },
            input: ask.input.clone(),
            questions: question::questions(&ask.tool, &ask.input, ask.was_bypassing),
            no_always: no_always.map(ToString::to_string),
            request,
        }
    }
}
