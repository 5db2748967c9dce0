//! One session's state. The registry's status wins where there is one; hooks stand in for it.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::recent::Recent;
use super::{Effect, Outbox};
use crate::agents::claude::hook::{self, BackgroundTask, Call, HookEvent};
use crate::agents::claude::registry::{Activity, Dialog, Entry};
use crate::agents::claude::transcript::{self, Item};
use crate::intake::files::Wish;
use crate::intake::{Hooked, Now, Owner, Screen, SessionKey, Transcribed};
use crate::model::{self, Event, SELFTEST, SessionState, StepKind, Turn, TurnEnd};
use crate::text;

/// Turn events wait in a queue for slow readers, so each is bounded.
const MAX_TURN_BYTES: usize = 64 << 10;
/// How many finished calls and sub-agents are remembered, to recognise a second report of one.
const REMEMBERED: usize = 32;
/// Two runs of the hook this close together, saying the same, come from two entries for it.
const ECHO_MS: i64 = 1000;

struct OpenCall {
    id: String,
    agent: Option<String>,
    label: String,
}

pub struct Session {
    pub key: SessionKey,
    pub id: String,
    pub pid: Option<u32>,
    pub cwd: String,
    pub branch: Option<String>,
    /// On the steady clock.
    pub heard_at: u64,
    pub inbox: Option<PathBuf>,
    pub version: Option<String>,
    pub recent: Recent,
    /// Its prompts come by hook, so the transcript need not tell of them.
    prompts_heard: bool,
    name: Option<String>,
    registered: bool,
    unattended: bool,
    provider: Option<model::Payer>,
    transcript: Option<PathBuf>,
    /// A search for the transcript has been asked for.
    locating: bool,
    /// By the wall clock. The other times are in event time.
    started_at: i64,
    /// The registry's status, and since when.
    status: Option<(Activity, i64)>,
    screen: Option<Screen>,
    in_turn: bool,
    /// When a turn last began or ended. Older news of either is stale.
    turn_changed_at: i64,
    last_turn: Option<Arc<Turn>>,
    /// When to say that the last turn is done, on the steady clock.
    done_at: Option<u64>,
    calls: Vec<OpenCall>,
    agents: Vec<model::SubAgent>,
    reported: VecDeque<String>,
}

impl Session {
    pub fn new(key: SessionKey, id: String, pid: Option<u32>, cwd: String, now: Now) -> Self {
        Self {
            key,
            id,
            pid,
            cwd,
            branch: None,
            heard_at: now.steady,
            inbox: None,
            version: None,
            recent: Recent::default(),
            prompts_heard: false,
            name: None,
            registered: false,
            unattended: false,
            provider: None,
            transcript: None,
            locating: false,
            started_at: 0,
            status: None,
            screen: None,
            in_turn: false,
            turn_changed_at: 0,
            last_turn: None,
            done_at: None,
            calls: Vec::new(),
            agents: Vec::new(),
            reported: VecDeque::new(),
        }
    }

    pub fn registered(&self) -> bool {
        self.registered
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

    pub fn owner(&self) -> Owner {
        let Self { key, pid, .. } = *self;
        Owner { key, id: self.id.clone(), name: self.name(), cwd: self.cwd.clone(), pid }
    }

    pub(super) fn on_hook(&mut self, hooked: &Hooked, now: Now, grace_ms: u64, out: &mut Outbox) {
        let Hooked { payload, env, at, .. } = hooked;
        self.heard_at = now.steady;
        (self.unattended, self.provider) = (env.unattended, env.provider);
        let agent = payload.agent_id.as_deref();
        match &payload.event {
            HookEvent::SessionStart { source } if source.as_deref() != Some("compact") => {
                self.started_at =
                    if self.registered { self.started_at } else { now.wall_time_of(*at) };
            }
            HookEvent::UserPromptSubmit { prompt } => {
                self.on_prompt(prompt.as_deref().unwrap_or_default(), *at, out)
            }
            HookEvent::Stop { last_assistant_message: text, background_tasks } => {
                if let Some(tasks) = background_tasks {
                    self.keep_agents(tasks, out);
                }
                self.stop(text.as_deref(), None, (*at, now), grace_ms, out);
            }
            // A sub-agent's failure does not end its session's turn.
            HookEvent::StopFailure { last_assistant_message: text, error } if agent.is_none() => {
                let error = error.as_ref().and_then(|error| error.as_str()).unwrap_or("unknown");
                self.stop(text.as_deref(), Some(error), (*at, now), grace_ms, out);
            }
            HookEvent::Notification { message: Some(message) } => {
                let entry = format!("notif: {}", text::opening(message, 80));
                if out.entries.front() != Some(&entry) {
                    out.entry(entry);
                }
            }
            HookEvent::SubagentStart {} | HookEvent::PermissionRequest(_) => match agent {
                Some(id) => self.start_agent(id, payload.agent_type.as_deref(), out),
                None => self.begin_turn(*at),
            },
            HookEvent::SubagentStop {} => self.stop_agents(|id| Some(id) == agent, out),
            HookEvent::PreToolUse {} if agent.is_none() => self.begin_turn(*at),
            HookEvent::PostToolUse(Call { tool_name, tool_input, tool_use_id, .. })
                if tool_use_id.as_deref().is_none_or(|id| self.first_report(id)) =>
            {
                out.entry(transcript::label(tool_name, tool_input));
            }
            _ => {}
        }
        let path = payload.transcript_path.as_deref().map(Path::new).filter(|p| p.is_absolute());
        if let Some(path) = path.filter(|_| payload.session_id == self.id) {
            self.follow(path, out);
        }
        self.report_screen(out);
    }

    fn on_prompt(&mut self, prompt: &str, at: i64, out: &mut Outbox) {
        self.begin_turn(at);
        self.check_branch(out);
        self.prompts_heard = true;
        out.messages.on_turn_begun(self.key, &mut out.effects);
        if hook::is_task_notification(prompt) {
            return;
        }
        self.recent.add(StepKind::Prompt, transcript::prose(prompt), None, at);
        // Only what is typed shows that the user is at the terminal.
        if !out.messages.on_prompt(self.key, prompt, at, &mut out.effects) {
            out.effects.push(Effect::Prompted(self.key, at));
        }
    }

    pub(super) fn on_entry(&mut self, entry: &Entry, now: Now, out: &mut Outbox) {
        self.registered = true;
        self.pid = Some(entry.pid);
        self.inbox.clone_from(&entry.messaging_socket_path);
        self.version.clone_from(&entry.version);
        self.name = entry.name.clone().filter(|name| !name.is_empty());
        self.started_at = entry.started_at.unwrap_or(self.started_at);
        self.unattended |= entry.entrypoint.as_deref().is_some_and(hook::is_headless);
        if self.cwd != entry.cwd {
            self.cwd = entry.cwd.clone();
            self.check_branch(out);
        }
        let since = entry.status_updated_at.unwrap_or_default();
        let before = self.status.map(|(activity, _)| activity);
        self.status = entry.activity().map(|activity| (activity, since));
        match (before, entry.activity()) {
            (None | Some(Activity::Idle), Some(Activity::Busy)) => self.begin_turn(since),
            // Esc, and stopping the background agents, fire none of our hooks.
            (_, Some(Activity::Idle)) if since >= self.turn_changed_at => {
                self.end_turn(since, out);
                out.messages.on_turn_ended(self.key, since, now);
                self.stop_agents(|_| true, out);
            }
            _ => {}
        }
        self.report_screen(out);
    }

    pub(super) fn on_transcript(&mut self, read: &Transcribed, now: Now, out: &mut Outbox) {
        let main = read.agent_id.is_none();
        for item in &read.line.items {
            let step = match item {
                Item::ToolUse { label, .. } => Some((StepKind::Call, label.as_str())),
                Item::Said { text, .. } => Some((StepKind::Answer, text.as_str())),
                Item::Prompt(text) if !self.prompts_heard => {
                    Some((StepKind::Prompt, text.as_str()))
                }
                Item::Interrupted => Some((StepKind::Interrupted, "")),
                _ => None,
            };
            if let Some((kind, text)) = step.filter(|_| main) {
                let call =
                    if let Item::ToolUse { id, .. } = item { Some(id.clone()) } else { None };
                self.recent.add(kind, text.into(), call, read.line.at.unwrap_or(now.event_time()));
            }
            match item {
                Item::ToolUse { id, label, .. } => {
                    if !read.old && self.first_report(id) {
                        out.entry(label.clone());
                    }
                    if !read.old || !self.is_idle() {
                        let (id, agent, label) = (id.clone(), read.agent_id.clone(), label.clone());
                        self.calls.push(OpenCall { id, agent, label });
                    }
                }
                Item::ToolResult { id, failure, .. } => {
                    if let Some(failure) = failure {
                        self.recent.mark(id, *failure);
                    }
                    self.calls.retain(|call| call.id != *id);
                    if !read.old {
                        self.check_branch(out);
                    }
                }
                Item::Said { opening, .. } if main && !read.old => out.entry(opening.clone()),
                Item::Enqueued(text) if !read.old => {
                    out.messages.on_enqueued(self.key, text, &mut out.effects)
                }
                Item::Held if !read.old => out.messages.on_held(self.key, &mut out.effects),
                Item::Interrupted if main && !read.old => {
                    let at = read.line.at.unwrap_or(self.turn_changed_at);
                    self.end_turn(at, out);
                    out.messages.on_interrupted(self.key);
                    out.messages.on_turn_ended(self.key, at, now);
                }
                _ => {}
            }
        }
        self.report_screen(out);
    }

    pub(super) fn on_agent_found(&mut self, id: &str, kind: Option<&str>, out: &mut Outbox) {
        if !self.is_idle() && !self.reported.iter().any(|reported| reported == id) {
            self.start_agent(id, kind, out);
        }
    }

    pub(super) fn locate_transcript(&mut self, claude_dir: PathBuf, out: &mut Outbox) {
        if self.transcript.is_none() && !std::mem::replace(&mut self.locating, true) {
            let (session_id, cwd) = (self.id.clone(), self.cwd.clone());
            out.effects.push(Effect::Read(Wish::Locate { session_id, claude_dir, cwd }));
        }
    }

    /// A hook's word on where the transcript is beats this.
    pub(super) fn guess_transcript(&mut self, path: &Path, out: &mut Outbox) {
        if self.transcript.is_none() {
            self.follow(path, out);
        }
    }

    /// Held while the session works on, as when another Stop hook has refused the stop.
    pub fn done_due(&self) -> Option<u64> {
        self.done_at.filter(|_| !self.is_running())
    }

    pub fn take_done(&mut self) -> Option<Arc<Turn>> {
        self.done_at.take().and(self.last_turn.clone())
    }

    pub fn view(&self, asking: bool) -> model::Session {
        let waiting = asking || self.dialog().is_some();
        let running = waiting || self.is_running();
        let activity = |agent: Option<&String>| {
            let call = self.calls.iter().find(|call| running && call.agent.as_ref() == agent);
            call.map(|call| call.label.clone())
        };
        let agents: Vec<_> = (self.agents.iter())
            .map(|agent| model::SubAgent { activity: activity(Some(&agent.id)), ..agent.clone() })
            .collect();
        model::Session {
            id: self.id.clone(),
            cwd: self.cwd.clone(),
            running,
            waiting,
            agent_type: None,
            name: self.name(),
            state: match (waiting, running) {
                (true, _) => SessionState::Waiting,
                (_, true) => SessionState::Busy,
                _ => SessionState::Idle,
            },
            branch: self.branch.clone(),
            activity: activity(None).or_else(|| agents.iter().find_map(|a| a.activity.clone())),
            agents,
            pid: self.pid,
            unattended: self.unattended,
            provider: self.provider,
            tokens: 0,
        }
    }

    fn is_idle(&self) -> bool {
        matches!(self.status, Some((Activity::Idle, _)))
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

    fn report_screen(&mut self, out: &mut Outbox) {
        let Some((activity, since)) = self.status else { return };
        let waiting = matches!(activity, Activity::Waiting(_));
        let screen = Screen { waiting, since, dialog: self.dialog().filter(|_| !self.unattended) };
        if self.screen.replace(screen.clone()).as_ref() != Some(&screen) {
            out.effects.push(Effect::Screen(self.owner(), screen));
        }
    }

    fn begin_turn(&mut self, at: i64) {
        if at >= self.turn_changed_at {
            (self.in_turn, self.turn_changed_at, self.done_at) = (true, at, None);
        }
    }

    fn end_turn(&mut self, at: i64, out: &mut Outbox) {
        if at >= self.turn_changed_at {
            (self.in_turn, self.turn_changed_at) = (false, at);
            self.calls.retain(|call| call.agent.is_some());
        }
        out.effects.push(Effect::TurnEnded(self.key, at));
    }

    fn stop(
        &mut self,
        text: Option<&str>,
        error: Option<&str>,
        (at, now): (i64, Now),
        grace_ms: u64,
        out: &mut Outbox,
    ) {
        let text = text.unwrap_or_default();
        let turn = Arc::new(Turn {
            session_id: self.id.clone(),
            text: text[..text.floor_char_boundary(MAX_TURN_BYTES)].into(),
            truncated: text.len() > MAX_TURN_BYTES,
            error: error.map(Into::into),
        });
        let just_ended = !self.in_turn && (at - self.turn_changed_at).abs() < ECHO_MS;
        if just_ended && self.last_turn.as_ref() == Some(&turn) {
            return;
        }
        let outcome = if error.is_some() { TurnEnd::Failed } else { TurnEnd::Done };
        // Another Stop hook may refuse the stop, which shows as a registry that stays busy. So do sub-agents.
        let certain = error.is_some()
            || !self.agents.is_empty()
            || !matches!(self.status, Some((Activity::Busy, _)));
        out.messages.on_stop(self.key, (outcome, text), certain, &mut out.effects);
        self.end_turn(at, out);
        self.check_branch(out);
        // A sub-agent's end starts another turn, and that one is announced.
        let announce =
            !self.in_turn && !self.unattended && (self.agents.is_empty() || error.is_some());
        self.done_at = announce.then_some(now.steady.saturating_add(grace_ms));
        self.last_turn = Some(turn.clone());
        out.effects.push(Effect::Tell(Event::Turn(turn)));
    }

    fn start_agent(&mut self, id: &str, kind: Option<&str>, out: &mut Outbox) {
        if self.agents.iter().all(|agent| agent.id != id) {
            let kind = kind.filter(|kind| !kind.is_empty()).unwrap_or("agent");
            out.entry(format!("agent start: {}", text::opening(kind, 60)));
            self.agents.push(model::SubAgent { id: id.into(), kind: kind.into(), activity: None });
        }
    }

    fn stop_agents(&mut self, which: impl Fn(&str) -> bool, out: &mut Outbox) {
        for agent in self.agents.extract_if(.., |agent| which(&agent.id)).collect::<Vec<_>>() {
            out.entry(format!("agent done: {}", text::opening(&agent.kind, 60)));
            self.calls.retain(|call| call.agent.as_ref() != Some(&agent.id));
            self.first_report(&agent.id);
            out.effects.push(Effect::AgentStopped(self.key, agent.id));
        }
    }

    /// Makes the sub-agents those that a Stop lists.
    fn keep_agents(&mut self, tasks: &[BackgroundTask], out: &mut Outbox) {
        // A workflow is listed, and its agents are not.
        if tasks.iter().all(BackgroundTask::has_no_agents_of_its_own) {
            self.stop_agents(|id| tasks.iter().all(|task| task.id != id), out);
        }
        for task in tasks.iter().filter(|task| task.is_working_agent()) {
            self.on_agent_found(&task.id, task.agent_type.as_deref(), out);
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

    fn follow(&mut self, path: &Path, out: &mut Outbox) {
        if self.transcript.as_deref() != Some(path) {
            self.transcript = Some(path.into());
            let (session_id, started_at) = (self.id.clone(), self.started_at);
            out.effects.push(Effect::Read(Wish::Follow {
                session_id,
                transcript: path.into(),
                started_at,
            }));
        }
    }

    fn check_branch(&self, out: &mut Outbox) {
        out.effects.push(Effect::Read(Wish::Branch {
            session_id: self.id.clone(),
            cwd: self.cwd.clone(),
        }));
    }
}
