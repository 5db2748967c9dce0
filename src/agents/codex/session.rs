//! One Codex session, as the daemon is told of it.
//!
//! The app server gives its state, its requests and the calls that run. The rollout gives what was
//! said and how a turn ended, since a short turn is over before a subscription begins.
//! Times are in event time, but for the rollout's stamps, which are in epoch milliseconds.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::json;

use super::call::{Asked, Kind};
use super::item::{self, Call, Item};
use super::rollout::Record;
use super::rollout_reader::Start;
use super::server::Thread;
use crate::model::{
    Activity, Agent, AgentEvent, Failure, Inbox, SessionEvent, SessionEventKind, SessionStatus,
    TranscriptItem, TranscriptLine, TranscriptUpdate, TurnSummary, Verdict,
};
use crate::sys::clock::{self, Now};
use crate::text;

/// How many calls are remembered, since the server and the rollout both report each.
const REMEMBERED: usize = 256;
const NO_INBOX: &str = "can only be watched, since it does not run on Codex's shared app server";

struct KnownCall {
    id: String,
    agent: Option<String>,
    was_asked: bool,
    /// Whether the answer that was sent from here allows it.
    sent: Option<bool>,
    has_ended: bool,
}

#[derive(Default)]
pub struct Session {
    id: String,
    pub cwd: String,
    /// The process that has it open, unless that is the shared server.
    pub writer: Option<u32>,
    pub terminal: Option<u32>,
    /// Its terminal has exited, and the server keeps it loaded for a while.
    pub is_closed: bool,
    pub is_listed: bool,
    /// The question that the model has asked without waiting, until the user says something.
    pub open_question: Option<Asked>,
    pub start: Option<Start>,
    pub events: Vec<AgentEvent>,
    /// When it was found. Earlier lines are old.
    found_at: i64,
    in_turn: bool,
    /// When the rollout's last turn began or ended.
    turn_changed_at: i64,
    calls: VecDeque<KnownCall>,
}

impl Session {
    pub fn new(id: &str) -> Self {
        Self { id: id.into(), found_at: Now::read().event_time(), ..Self::default() }
    }

    /// Tells of its state. `served` is set if the shared server has it.
    ///
    /// A state has Codex's own time. With the time of hearing, a turn could begin after its end.
    pub fn report(&mut self, served: Option<(&Thread, Activity, Arc<dyn Inbox>)>) {
        let meta = self.start.as_ref().map(|start| &start.meta);
        let own = if self.in_turn { Activity::Busy } else { Activity::Idle };
        let (cwd, name, activity, mut since, inbox) = match (served, meta) {
            (Some((thread, activity, inbox)), _) => {
                (&thread.cwd, thread.name.clone(), activity, thread.changed_at, Ok(inbox))
            }
            (None, Some(meta)) if self.writer.is_some() && !meta.is_sub_agent() => {
                (&meta.cwd, None, own, self.turn_changed_at, Err(NO_INBOX.into()))
            }
            _ => return self.unlist(),
        };
        if activity == Activity::Idle && !self.in_turn {
            // The server can say so a moment before the rollout has the turn's end.
            since = since.max(self.turn_changed_at);
        }
        self.is_closed &= activity == Activity::Idle;
        if self.is_closed {
            return self.unlist();
        }
        (self.is_listed, self.cwd) = (true, cwd.clone());
        self.events.push(AgentEvent::Status(Box::new(SessionStatus {
            agent: Agent::Codex,
            session_id: self.id.clone().into(),
            pid: None,
            terminal_pid: self.writer.or(self.terminal),
            cwd: cwd.clone(),
            login: None,
            // Codex gives every thread a title, which is too long to type.
            name: name
                .filter(|name| !name.contains(char::is_whitespace))
                .or(Some(self.default_name())),
            started_at: None,
            unattended: self.is_unattended(),
            watch_only: inbox.is_err(),
            inbox,
            activity: Some(activity),
            since,
        })));
    }

    /// Ids that are close in time start alike, so it takes the id's end.
    fn default_name(&self) -> String {
        let folder = std::path::Path::new(&self.cwd).file_name().unwrap_or("session".as_ref());
        format!(
            "{}-{}",
            folder.display(),
            &self.id[self.id.floor_char_boundary(self.id.len().saturating_sub(4))..]
        )
    }

    fn is_unattended(&self) -> bool {
        self.writer.is_some()
            && self.start.as_ref().is_some_and(|start| start.meta.source == "exec")
    }

    fn unlist(&mut self) {
        self.tell(SessionEventKind::Ended, Now::read().event_time());
        self.is_listed = false;
    }

    /// What the server tells is never old, even if it happened before the session was found.
    pub fn not_before_found(&self, at: i64) -> i64 {
        at.max(self.found_at)
    }

    pub fn event(&self, kind: SessionEventKind, at: i64) -> SessionEvent {
        SessionEvent {
            kind,
            at,
            agent: Agent::Codex,
            session_id: self.id.clone().into(),
            cwd: self.cwd.clone(),
            unattended: self.is_unattended(),
            ..SessionEvent::default()
        }
    }

    fn tell(&mut self, kind: SessionEventKind, at: i64) {
        let event = AgentEvent::Session(self.event(kind, at).into());
        self.events.extend(self.is_listed.then_some(event));
    }

    pub fn transcribe(&mut self, item: TranscriptItem, agent_id: Option<String>, at: i64) {
        let line = TranscriptLine { at: Some(at), items: vec![item] };
        let (session_id, old) = (self.id.clone().into(), at < self.found_at);
        self.events.push(AgentEvent::Transcript(TranscriptUpdate {
            session_id,
            agent_id,
            line,
            old,
        }));
    }

    pub fn on_sub_agent(&mut self, id: &str, thread: Option<&Thread>) {
        let working = thread.filter(|thread| thread.is_active);
        let kind = working.map_or(SessionEventKind::SubAgentStopped, |_| SessionEventKind::Working);
        let (agent_id, agent_type) = (Some(id.into()), thread.and_then(|it| it.role.clone()));
        let event =
            SessionEvent { agent_id, agent_type, ..self.event(kind, Now::read().event_time()) };
        self.events.extend(self.is_listed.then(|| AgentEvent::Session(event.into())));
        self.events.extend(working.map(|thread| AgentEvent::SubAgentFound {
            session_id: self.id.clone().into(),
            id: id.into(),
            kind: thread.role.clone(),
            name: thread.name.clone(),
        }));
    }

    fn known(&mut self, id: &str) -> Option<&mut KnownCall> {
        self.calls.iter_mut().find(|known| known.id == id)
    }

    pub fn on_call_began(&mut self, call: &Call, agent: Option<String>, at: i64) {
        if self.known(&call.id).is_none() {
            let (id, label, fingerprint) =
                (call.id.clone(), call.label(), item::fingerprint(&call.id));
            let entry = text::opening(&call.text, 80);
            self.transcribe(
                TranscriptItem::ToolUse { id: id.clone(), label, entry, fingerprint },
                agent.clone(),
                at,
            );
            self.calls.push_front(KnownCall {
                id,
                agent,
                was_asked: false,
                sent: None,
                has_ended: false,
            });
            self.calls.truncate(REMEMBERED);
        }
    }

    /// `sent` is whether the answer from here allows it, once there is one.
    pub fn on_asked(&mut self, id: &str, sent: Option<bool>) {
        self.known(id).into_iter().for_each(|known| (known.was_asked, known.sent) = (true, sent));
    }

    /// The call was allowed from here, and no denial from the terminal has followed.
    pub fn on_call_runs(&mut self, id: &str) {
        if let Some(KnownCall { agent, has_ended: false, .. }) = self.known(id) {
            let agent = agent.clone();
            self.transcribe(
                TranscriptItem::ToolStarted { id: id.into() },
                agent,
                Now::read().event_time(),
            );
        }
    }

    /// The server does not say who answered. If the call went as was said from here, it was that.
    pub fn on_call_ended(&mut self, id: &str, failure: Option<Failure>, at: i64) {
        let Some(known) = self.known(id).filter(|known| !known.has_ended) else { return };
        let allowed = failure != Some(Failure::Denied);
        let verdict = match known.sent {
            Some(sent) if sent == allowed => Verdict::Hook { allowed },
            _ if known.was_asked => Verdict::Terminal { allowed },
            _ => Verdict::Settings,
        };
        known.has_ended = true;
        let agent = known.agent.clone();
        self.transcribe(TranscriptItem::ToolResult { id: id.into(), verdict, failure }, agent, at);
    }

    /// Ends a request that has no item to tell how it went.
    pub fn on_settled(&mut self, asked: &Asked) {
        let (id, now) = (asked.item_id(), Now::read().event_time());
        match (self.known(id).and_then(|known| known.sent), asked.kind) {
            (None, Kind::Permissions) => {
                self.known(id).into_iter().for_each(|known| known.was_asked = false);
                self.on_call_ended(id, None, now)
            }
            (sent, _) => {
                self.on_call_ended(id, (sent == Some(false)).then_some(Failure::Denied), now)
            }
        }
    }

    /// Takes the rollout's turns, before the records themselves.
    pub fn follow_turns(&mut self, records: &[(i64, Record)]) {
        let opened_at = self.start.as_ref().map_or(0, |start| start.opened_at);
        for (stamp, record) in records.iter().filter(|(stamp, _)| *stamp >= opened_at) {
            if let Record::TurnBegan | Record::TurnEnded { .. } | Record::Interrupted = record {
                self.in_turn = matches!(record, Record::TurnBegan);
                self.turn_changed_at = clock::event_time(*stamp);
            }
        }
    }

    pub fn on_record(&mut self, record: Record, stamp: i64) {
        let at = clock::event_time(stamp);
        let is_new = at >= self.found_at;
        let is_this_run = self.start.as_ref().is_some_and(|start| stamp >= start.opened_at);
        match record {
            Record::Item(Item::Prompt(prompt)) => {
                self.open_question.take().inspect(|asked| self.on_settled(asked));
                match is_new {
                    true => self.tell(SessionEventKind::Prompted(Some(prompt)), at),
                    false => {
                        self.transcribe(TranscriptItem::Prompt(text::prose(&prompt)), None, at)
                    }
                }
            }
            Record::Item(Item::Answer { id, text, questions }) => {
                if is_this_run && questions.as_array().is_some_and(|it| !it.is_empty()) {
                    let params =
                        json!({"itemId": id, "questions": questions, "startedAtMs": stamp});
                    self.open_question = Some(Asked { kind: Kind::OpenQuestion, params });
                }
                let (opening, ending) = (
                    text::opening(text.lines().next().unwrap_or_default(), 80),
                    is_this_run.then(|| TurnSummary::of(&text, false)),
                );
                self.transcribe(
                    TranscriptItem::Said { opening, text: text::prose(&text), ending },
                    None,
                    at,
                );
            }
            Record::Item(Item::Call(call)) => {
                self.on_call_began(&call, None, at);
                self.on_call_ended(&call.id, call.failure, at);
            }
            Record::TurnEnded { text, error } if is_new => {
                self.tell(SessionEventKind::TurnStopped { text, error, background: None }, at)
            }
            Record::Interrupted => self.transcribe(TranscriptItem::Interrupted, None, at),
            Record::TurnBegan | Record::TurnEnded { .. } | Record::Limits(_) => {}
        }
    }
}
