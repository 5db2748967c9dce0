//! One session's state. It comes from the agent's status if there is one, else from events.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::last_turn::LastTurn;
use super::recent_steps::RecentSteps;
use super::stop::Stop;
use super::{Effect, Output};
use crate::model::{
    self, Abilities, Activity, Agent, BackgroundWork, Dialog, Event, Inbox, Requester, SELFTEST,
    SessionChange, SessionEvent, SessionEventKind, SessionId, SessionKey, SessionStatus, StepKind,
    TerminalState, TranscriptItem, TranscriptUpdate, Turn, TurnEnd, TurnSummary, WatchRequest,
};
use crate::sys::clock::Now;
use crate::text::{self, Revealed};

/// Turn events wait in a queue for slow readers, so each is bounded.
const MAX_TURN_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 200;
/// How many finished calls and sub-agents are remembered, to recognise a second report of one.
const REMEMBERED: usize = 32;
/// Two stop reports this close together count as one: the agent is hooked twice.
const ECHO_MS: i64 = 1000;

struct OpenCall {
    id: String,
    agent: Option<String>,
    label: Revealed,
}

#[derive(Default)]
pub struct Session {
    pub key: SessionKey,
    pub id: SessionId,
    pub pid: Option<u32>,
    pub cwd: String,
    pub branch: Option<String>,
    /// When the session was last heard from, on the steady clock.
    pub heard_at: u64,
    pub inbox: Option<Arc<dyn Inbox>>,
    pub no_inbox: String,
    pub has_status: bool,
    agent: Agent,
    terminal_pid: Option<u32>,
    watch_only: bool,
    /// The folder of its agent's own files, if that is known.
    pub login: Option<PathBuf>,
    pub recent: RecentSteps,
    pub last_turn: LastTurn,
    pub stop: Option<Stop>,
    /// Prompts arrive as events, so those in the transcript are not needed.
    prompts_heard: bool,
    name: Option<String>,
    unattended: bool,
    provider: Option<model::Payer>,
    transcript: Option<PathBuf>,
    /// A search for the transcript has been asked for.
    locating: bool,
    /// The start, by the wall clock. The other times are in event time.
    started_at: i64,
    /// The activity in the agent's status, and when it began.
    status: Option<(Activity, i64)>,
    terminal: Option<TerminalState>,
    in_turn: bool,
    /// When a turn last began or ended. Earlier reports of either are stale.
    turn_changed_at: i64,
    /// The turn that was last reported.
    reported_turn: Option<Arc<Turn>>,
    /// When that turn stopped.
    stopped_at: i64,
    /// The latest beginning of a turn that any report has given, stale or not.
    begun_at: i64,
    /// When to say that the last turn is done, on the steady clock.
    done_at: Option<u64>,
    calls: Vec<OpenCall>,
    agents: Vec<model::SubAgent>,
    reported: VecDeque<String>,
}

impl Session {
    pub fn new(key: SessionKey, id: SessionId, pid: Option<u32>, cwd: String, now: Now) -> Self {
        Self { key, id, pid, cwd, heard_at: now.steady, ..Self::default() }
    }

    pub fn in_turn(&self) -> bool {
        self.in_turn
    }

    pub fn name(&self) -> String {
        if self.id.starts_with(SELFTEST) {
            return "selftest".into();
        }
        self.name.clone().unwrap_or_else(|| {
            let folder = Path::new(&self.cwd).file_name().unwrap_or("session".as_ref());
            format!("{}-{}", folder.display(), self.id.chars().take(4).collect::<String>())
        })
    }

    pub fn requester(&self) -> Requester {
        let Self { key, pid, agent, .. } = *self;
        Requester {
            key,
            agent,
            id: self.id.clone(),
            name: self.name().into(),
            cwd: self.cwd.clone().into(),
            pid,
        }
    }

    pub(super) fn on_event(
        &mut self,
        event: &SessionEvent,
        now: Now,
        grace_ms: u64,
        out: &mut Output,
    ) {
        use SessionEventKind as Kind;
        (self.heard_at, self.agent) = (now.steady, event.agent);
        (self.unattended, self.provider) = (event.unattended, event.provider);
        if !self.has_status {
            self.login.clone_from(&event.login);
            self.no_inbox.clone_from(&event.no_inbox);
        }
        let (at, agent) = (event.at, event.agent_id.as_deref());
        match &event.kind {
            Kind::Started { goes_on: false } if !self.has_status => {
                self.started_at = now.wall_time_of(at)
            }
            Kind::Prompted(prompt) => self.on_prompt(prompt.as_deref(), at, out),
            Kind::TurnStopped { text, error, background } => {
                background.iter().for_each(|work| self.keep_agents(work, out));
                self.stop(text, error.as_deref(), (at, now), grace_ms, out);
            }
            Kind::Notified(message) => {
                let entry = Revealed::already(format!("notif: {}", text::opening(message, 80)));
                if out.entries.front() != Some(&entry) {
                    out.entry(entry);
                }
            }
            Kind::Working => match agent {
                Some(id) => self.start_agent(id, event.agent_type.as_deref(), None, out),
                None => self.begin_turn(at),
            },
            Kind::SubAgentStopped => self.stop_agents(|id| Some(id) == agent, out),
            Kind::CallEnded { id, label }
                if id.as_deref().is_none_or(|id| self.first_report(id)) =>
            {
                out.entry(label.clone())
            }
            _ => {}
        }
        if let Some(path) = event.transcript.as_ref().filter(|_| event.session_id == self.id) {
            self.follow(path, out);
        }
        self.report_terminal(out);
    }

    fn on_prompt(&mut self, prompt: Option<&str>, at: i64, out: &mut Output) {
        self.begin_turn(at);
        self.check_branch(out);
        self.prompts_heard = true;
        out.messages.on_turn_begun(self.key, &mut out.effects);
        let Some(prompt) = prompt else { return };
        // A prompt in the middle of the turn does not take a stop back.
        if self.stop.is_some_and(|stop| stop != Stop::Asked) {
            self.end_stop(out);
        }
        self.recent.add(StepKind::Prompt, text::prose(prompt), None, at);
        // Only a typed prompt shows that the user is at the terminal.
        if !out.messages.on_prompt(self.key, prompt, at, &mut out.effects) {
            out.change(SessionChange::Prompted(self.key, at));
        }
    }

    pub(super) fn on_status(&mut self, status: &SessionStatus, now: Now, out: &mut Output) {
        (self.has_status, self.agent, self.pid) = (true, status.agent, status.pid);
        (self.terminal_pid, self.watch_only) = (status.terminal_pid, status.watch_only);
        self.inbox = status.inbox.clone().map_err(|why| self.no_inbox = why).ok();
        self.name.clone_from(&status.name);
        self.login.clone_from(&status.login);
        self.started_at = status.started_at.unwrap_or(self.started_at);
        self.unattended |= status.unattended;
        if self.cwd != status.cwd {
            self.cwd = status.cwd.clone();
            self.check_branch(out);
        }
        let (since, before) = (status.since, self.status.map(|(activity, _)| activity));
        self.status = status.activity.map(|activity| (activity, since));
        if status.activity == Some(Activity::Busy) {
            out.messages.on_busy(self.key);
        }
        match (before, status.activity) {
            (None | Some(Activity::Idle), Some(Activity::Busy)) => self.begin_turn(since),
            // Esc, and stopping the background agents, bring no event.
            (_, Some(Activity::Idle)) if since >= self.turn_changed_at => {
                self.end_turn(since, out);
                out.messages.on_turn_ended(self.key, since, now);
                self.stop_agents(|_| true, out);
            }
            _ => {}
        }
        self.report_terminal(out);
    }

    pub(super) fn on_transcript(&mut self, read: &TranscriptUpdate, now: Now, out: &mut Output) {
        let main = read.agent_id.is_none();
        for item in &read.line.items {
            let step = match item {
                TranscriptItem::ToolUse { label, .. } => Some((StepKind::Call, label.clone())),
                TranscriptItem::Said { text, .. } => Some((StepKind::Answer, text.clone())),
                TranscriptItem::Prompt(text) if !self.prompts_heard => {
                    Some((StepKind::Prompt, text.clone()))
                }
                TranscriptItem::Interrupted => Some((StepKind::Interrupted, Revealed::default())),
                _ => None,
            };
            if let Some((kind, text)) = step.filter(|_| main) {
                let call = if let TranscriptItem::ToolUse { id, .. } = item {
                    Some(id.clone())
                } else {
                    None
                };
                let at = read.line.at.unwrap_or(now.event_time());
                self.recent.add(kind, text, call, at);
                match item {
                    TranscriptItem::Said { ending: Some(ending), .. } => {
                        self.last_turn.on_ended(ending.clone(), at)
                    }
                    _ => self.last_turn.clear(at),
                }
            }
            match item {
                TranscriptItem::ToolUse { id, label, entry, .. } => {
                    if !read.old && self.first_report(id) {
                        out.entry(entry.clone());
                    }
                    if !read.old || !self.is_idle() {
                        let (id, agent, label) = (id.clone(), read.agent_id.clone(), label.clone());
                        self.calls.push(OpenCall { id, agent, label });
                    }
                }
                TranscriptItem::ToolResult { id, failure, .. } => {
                    if let Some(failure) = failure {
                        self.recent.mark(id, *failure);
                    }
                    self.calls.retain(|call| call.id != *id);
                    if !read.old {
                        self.check_branch(out);
                    }
                }
                TranscriptItem::Said { opening, .. } if main && !read.old => {
                    out.entry(opening.clone())
                }
                TranscriptItem::Enqueued(text) if !read.old => {
                    out.messages.on_enqueued(self.key, text, &mut out.effects)
                }
                TranscriptItem::Held if !read.old => {
                    out.messages.on_held(self.key, &mut out.effects)
                }
                TranscriptItem::Interrupted if main && !read.old => {
                    let at = read.line.at.unwrap_or(self.turn_changed_at);
                    self.end_turn(at, out);
                    out.messages.on_interrupted(self.key);
                    out.messages.on_turn_ended(self.key, at, now);
                }
                _ => {}
            }
        }
        self.report_terminal(out);
    }

    pub(super) fn on_agent_found(
        &mut self,
        id: &str,
        kind: Option<&str>,
        name: Option<&str>,
        out: &mut Output,
    ) {
        if !self.is_idle() && !self.reported.iter().any(|reported| reported == id) {
            self.start_agent(id, kind, name, out);
        }
    }

    pub(super) fn locate_transcript(&mut self, login: PathBuf, out: &mut Output) {
        if self.transcript.is_none() && !std::mem::replace(&mut self.locating, true) {
            let (session_id, cwd) = (self.id.clone(), self.cwd.clone());
            out.watch(WatchRequest::Locate { session_id, login, cwd });
        }
    }

    /// Follows a guessed path, unless the transcript's path is already known.
    pub(super) fn guess_transcript(&mut self, path: &Path, out: &mut Output) {
        if self.transcript.is_none() {
            self.follow(path, out);
        }
    }

    /// When to announce the turn as done. It waits while a Stop hook keeps the session working,
    /// and while the status, which may be read late, still shows one of the turn's dialogs.
    pub fn done_due(&self) -> Option<u64> {
        self.done_at.filter(|_| self.is_at_rest())
    }

    pub fn take_done(&mut self) -> Option<Arc<Turn>> {
        self.done_at.take().and(self.reported_turn.clone())
    }

    /// The caller must complete the result with [`model::Session::finish`].
    pub fn view(&self, now: Now) -> model::Session {
        let unread = self.last_turn.unread().filter(|_| self.is_at_rest() && !self.unattended);
        let activity = |agent: Option<&String>| {
            let call = self.calls.iter().find(|call| call.agent.as_ref() == agent);
            call.map(|call| call.label.clone())
        };
        let agents: Vec<_> = (self.agents.iter())
            .map(|agent| model::SubAgent { activity: activity(Some(&agent.id)), ..agent.clone() })
            .collect();
        model::Session {
            id: self.id.clone(),
            cwd: self.cwd.clone().into(),
            running: self.is_running(),
            waiting: self.dialog().is_some(),
            attention: unread.map(|(turn, _)| turn.attention),
            attention_since: unread.map(|(_, at)| now.wall_time_of(at) / 1000),
            summary: unread.map(|(turn, _)| turn.line.clone()),
            stopping: self.stop.is_some() && !self.is_at_rest(),
            name: self.name().into(),
            branch: self.branch.clone().map(Into::into),
            activity: activity(None).or_else(|| agents.iter().find_map(|a| a.activity.clone())),
            agents,
            pid: self.pid.or(self.terminal_pid),
            watch_only: self.watch_only,
            unattended: self.unattended,
            provider: self.provider,
            agent: self.agent,
            can: Abilities {
                message: self.inbox.is_some(),
                interrupt: self.pid.is_some() || self.interrupter().is_some(),
            },
            ..model::Session::default()
        }
    }

    /// Its inbox, if that can end its turn.
    pub fn interrupter(&self) -> Option<&Arc<dyn Inbox>> {
        self.inbox.as_ref().filter(|inbox| inbox.can_interrupt())
    }

    fn is_idle(&self) -> bool {
        matches!(self.status, Some((Activity::Idle, _)))
    }

    pub fn is_at_rest(&self) -> bool {
        !self.is_running() && self.dialog().is_none()
    }

    fn is_running(&self) -> bool {
        match self.status {
            Some((Activity::Idle, _)) => false,
            Some((Activity::Busy, _)) => true,
            _ => self.in_turn || !self.agents.is_empty(),
        }
    }

    /// The dialog that holds up work, if one does.
    fn dialog(&self) -> Option<Dialog> {
        let Some((Activity::Waiting(dialog), _)) = self.status else { return None };
        let in_turn = self.in_turn || self.calls.iter().any(|call| call.agent.is_none());
        (dialog != Dialog::Other || in_turn).then_some(dialog)
    }

    fn report_terminal(&mut self, out: &mut Output) {
        let Some((activity, since)) = self.status else { return };
        let waiting = matches!(activity, Activity::Waiting(_));
        let terminal =
            TerminalState { waiting, since, dialog: self.dialog().filter(|_| !self.unattended) };
        if self.terminal.replace(terminal.clone()).as_ref() != Some(&terminal) {
            out.change(SessionChange::Terminal(self.requester(), terminal));
        }
    }

    fn begin_turn(&mut self, at: i64) {
        self.begun_at = self.begun_at.max(at);
        if at >= self.turn_changed_at {
            (self.in_turn, self.turn_changed_at, self.done_at) = (true, at, None);
            self.last_turn.clear(at);
        }
    }

    fn end_turn(&mut self, at: i64, out: &mut Output) {
        if at >= self.turn_changed_at {
            (self.in_turn, self.turn_changed_at) = (false, at);
            self.calls.retain(|call| call.agent.is_some());
        }
        out.change(SessionChange::TurnEnded(self.key, at));
    }

    fn stop(
        &mut self,
        text: &str,
        error: Option<&str>,
        (at, now): (i64, Now),
        grace_ms: u64,
        out: &mut Output,
    ) {
        let turn = Arc::new(Turn {
            session_id: self.id.clone(),
            text: text[..text.floor_char_boundary(MAX_TURN_BYTES)].into(),
            truncated: text.len() > MAX_TURN_BYTES,
            error: error.map(Into::into),
        });
        let just_ended = self.begun_at < self.stopped_at && (at - self.stopped_at).abs() < ECHO_MS;
        if just_ended && self.reported_turn.as_ref() == Some(&turn) {
            return;
        }
        let outcome = if error.is_some() { TurnEnd::Failed } else { TurnEnd::Done };
        // A hook of the user's may refuse the stop. The status then stays busy, as with sub-agents.
        let is_busy = matches!(self.status, Some((Activity::Busy, _)));
        let is_stale = match self.status {
            Some((Activity::Idle, since)) => since < self.begun_at,
            Some((Activity::Waiting(dialog), _)) => dialog != Dialog::Other,
            _ => false,
        };
        let certain = error.is_some() || !self.agents.is_empty() || !(is_busy || is_stale);
        out.messages.on_stop(self.key, (outcome, text), certain, &mut out.effects);
        if is_stale {
            out.messages.on_stale_status(self.key, now);
        }
        self.end_turn(at, out);
        self.check_branch(out);
        // A sub-agent's end starts another turn, and that one is announced.
        let announce =
            !self.in_turn && !self.unattended && (self.agents.is_empty() || error.is_some());
        self.done_at = announce.then_some(now.steady.saturating_add(grace_ms));
        self.last_turn.on_ended(TurnSummary::of(text, error.is_some()), at);
        (self.reported_turn, self.stopped_at) = (Some(turn.clone()), at);
        out.effects.push(Effect::Emit(Event::Turn(turn)));
    }

    fn start_agent(&mut self, id: &str, kind: Option<&str>, name: Option<&str>, out: &mut Output) {
        if self.agents.iter().all(|agent| agent.id != id) {
            let kind = kind.filter(|kind| !kind.is_empty()).unwrap_or("agent");
            out.entry(Revealed::already(format!("agent start: {}", text::opening(kind, 60))));
            self.agents.push(model::SubAgent {
                id: id.into(),
                kind: kind.into(),
                name: None,
                activity: None,
            });
        }
        if let Some((agent, name)) = self.agents.iter_mut().find(|agent| agent.id == id).zip(name) {
            agent.name = Some(name[..name.floor_char_boundary(MAX_NAME_BYTES)].into());
        }
    }

    fn stop_agents(&mut self, which: impl Fn(&str) -> bool, out: &mut Output) {
        for agent in self.agents.extract_if(.., |agent| which(&agent.id)).collect::<Vec<_>>() {
            out.entry(Revealed::already(format!("agent done: {}", text::opening(&agent.kind, 60))));
            self.calls.retain(|call| call.agent.as_ref() != Some(&agent.id));
            self.first_report(&agent.id);
            out.change(SessionChange::SubAgentStopped(self.key, agent.id));
        }
    }

    /// Replaces the known sub-agents with those that `work` lists.
    fn keep_agents(&mut self, work: &BackgroundWork, out: &mut Output) {
        if let Some(all) = &work.all {
            self.stop_agents(|id| all.iter().all(|listed| listed != id), out);
        }
        for (id, kind) in &work.sub_agents {
            self.on_agent_found(id, kind.as_deref(), None, out);
        }
    }

    fn first_report(&mut self, id: &str) -> bool {
        let first = self.reported.iter().all(|reported| reported != id);
        if first {
            self.reported.push_front(id.into());
            self.reported.truncate(REMEMBERED);
        }
        first
    }

    fn follow(&mut self, path: &Path, out: &mut Output) {
        if self.transcript.as_deref() != Some(path) {
            self.transcript = Some(path.into());
            let (session_id, started_at) = (self.id.clone(), self.started_at);
            out.watch(WatchRequest::Follow { session_id, transcript: path.into(), started_at });
        }
    }

    fn check_branch(&self, out: &mut Output) {
        out.watch(WatchRequest::Branch { session_id: self.id.clone(), cwd: self.cwd.clone() });
    }
}
