//! Which sessions are alive and what each is doing, from hooks, the registry and the transcript.
//!
//! A plain state machine: events and time in, effects out.

mod messages;
mod recent;
mod session;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use messages::Messages;
use session::Session;

use crate::agents::claude::hook::HookEvent;
use crate::agents::claude::inbox;
use crate::agents::claude::registry::Entry;
use crate::intake::files::Wish;
use crate::intake::{Hooked, Now, Owner, Screen, SessionKey, Transcribed};
use crate::model::{self, Code, Event, FinishedTurn, MessageReply, Refusal, SentMessage, Step};
use crate::text;

const MAX_ENTRIES: usize = 8;
/// A session with no known process is dropped after this much silence.
const FORGET_AFTER_MS: u64 = 3_600_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Read(Wish),
    WatchProcess(u32),
    Tell(Event),
    Screen(Owner, Screen),
    /// The times are when it happened, in event time.
    TurnEnded(SessionKey, i64),
    Prompted(SessionKey, i64),
    AgentStopped(SessionKey, String),
    Began(String),
    Ended(SessionKey),
    /// What became of a message at first, and in the end.
    Sent(SentMessage),
    Handled(MessageReply),
}

/// What a change gives rise to.
#[derive(Default)]
struct Outbox {
    effects: Vec<Effect>,
    /// The heartbeat's entries, newest first.
    entries: VecDeque<String>,
    messages: Messages,
}

impl Outbox {
    fn entry(&mut self, revealed: String) {
        self.entries.push_front(revealed);
        self.entries.truncate(MAX_ENTRIES);
    }
}

/// A CLI, which has one session after another through `/clear` and `/resume`.
#[derive(Default)]
struct Process {
    entry: Option<Entry>,
    /// The registry goes on naming this session for a moment after its end.
    ended: Option<String>,
}

#[derive(Default)]
pub struct Sessions {
    live: BTreeMap<SessionKey, Session>,
    processes: HashMap<u32, Process>,
    keys_used: u64,
    done_grace_ms: u64,
    out: Outbox,
}

impl Sessions {
    pub fn configure(&mut self, done_grace_ms: u64) {
        self.done_grace_ms = done_grace_ms;
    }

    /// Starts to follow a message. Returns its id, and the socket that it is to be written to.
    pub fn post(
        &mut self,
        to: &model::Session,
        text: String,
        now: Now,
    ) -> Result<(u64, PathBuf), Refusal> {
        let session = self.find(&to.id, to.pid).and_then(|key| self.live.get(&key));
        let Some((session, Some(socket))) = session.map(|session| (session, session.inbox.clone()))
        else {
            let version = session.and_then(|session| session.version.as_ref());
            let runs =
                version.map(|version| format!(", and it runs {version}")).unwrap_or_default();
            let needs = inbox::NEEDS_VERSION;
            let message = format!(
                "{} has no inbox socket; that needs Claude Code {needs} or later{runs}",
                to.name
            );
            return Err(Refusal::new(Code::NoInbox, message));
        };
        let behind = match &to.activity {
            Some(activity) if to.waiting => {
                Some(format!("{activity}, which waits for your answer"))
            }
            None if to.waiting => Some("a dialog that waits for your answer".into()),
            _ if !session.in_turn() => None,
            activity => Some(activity.clone().unwrap_or_else(|| "the model's reply".into())),
        };
        Ok((self.out.messages.add(session.key, to.name.clone(), text, behind, now), socket))
    }

    /// For a message that could not be written.
    pub fn forget_message(&mut self, id: u64) {
        self.out.messages.forget(id);
    }

    /// The session's last prompt and steps.
    pub fn recent(&self, of: &model::Session, now: Now) -> (Option<String>, Vec<Step>) {
        let session = self.find(&of.id, of.pid).and_then(|key| self.live.get(&key));
        session.map(|session| session.recent.view(now)).unwrap_or_default()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.out.effects)
    }

    /// Returns the session that the hook belongs to, unless it has ended.
    pub fn on_hook(&mut self, hooked: &Hooked, now: Now) -> Option<Owner> {
        let Hooked { payload, env, .. } = hooked;
        let id = &payload.session_id;
        let known = self.find(id, env.pid);
        let starts = matches!(payload.event, HookEvent::SessionStart { .. });
        if let HookEvent::SessionEnd {} = payload.event {
            if let Some(pid) = env.pid {
                self.process(pid).ended = Some(id.clone());
            }
            self.end(known?);
            return None;
        }
        // A sub-agent can outlive a `/clear`, and must not bring its old session back.
        let heir = self.live.values().find(|s| !starts && s.registered() && s.pid == env.pid);
        let key = known.or(heir.map(|session| session.key)).unwrap_or_else(|| {
            let cwd = env.project_dir.as_ref().or(payload.cwd.as_ref());
            self.begin(id, env.pid, cwd.cloned().unwrap_or_default(), now)
        });
        if let Some(dir) = env.config_dir.as_ref().map(PathBuf::from).filter(|d| d.is_absolute()) {
            self.out.effects.push(Effect::Read(Wish::Registry { claude_dir: dir }));
        }
        let session = self.live.get_mut(&key)?;
        session.on_hook(hooked, now, self.done_grace_ms, &mut self.out);
        Some(session.owner())
    }

    pub fn on_registered(&mut self, entry: Entry, claude_dir: PathBuf, now: Now) {
        let process = self.process(entry.pid);
        process.entry = Some(entry.clone());
        if process.ended.as_ref() == Some(&entry.session_id) {
            return;
        }
        self.end_all(|s| s.pid == Some(entry.pid) && s.id != entry.session_id);
        let key = self.find(&entry.session_id, Some(entry.pid)).unwrap_or_else(|| {
            self.begin(&entry.session_id, Some(entry.pid), entry.cwd.clone(), now)
        });
        if let Some(session) = self.live.get_mut(&key) {
            session.on_entry(&entry, now, &mut self.out);
            session.locate_transcript(claude_dir, &mut self.out);
        }
    }

    pub fn on_located(&mut self, session_id: &str, transcript: &Path) {
        for session in self.live.values_mut().filter(|session| session.id == session_id) {
            session.guess_transcript(transcript, &mut self.out);
        }
    }

    pub fn on_exit(&mut self, pid: u32) {
        self.processes.remove(&pid);
        self.end_all(|session| session.pid == Some(pid));
    }

    /// Returns the sessions that the line belongs to.
    pub fn on_transcript(&mut self, read: &Transcribed, now: Now) -> Vec<Owner> {
        let sessions = self.live.values_mut().filter(|session| session.id == read.session_id);
        let owners = sessions.map(|session| {
            session.on_transcript(read, now, &mut self.out);
            session.owner()
        });
        owners.collect()
    }

    pub fn on_agent_found(&mut self, session_id: &str, id: &str, kind: Option<&str>) {
        for session in self.live.values_mut().filter(|session| session.id == session_id) {
            session.on_agent_found(id, kind, &mut self.out);
        }
    }

    pub fn on_branch(&mut self, cwd: &str, branch: Option<&str>) {
        for session in self.live.values_mut().filter(|session| session.cwd == cwd) {
            session.branch = branch.map(Into::into);
        }
    }

    /// `asking` tells whether a session has a pending request.
    pub fn tick(&mut self, now: Now, asking: impl Fn(SessionKey) -> bool) {
        for session in self.live.values_mut() {
            if session.pid.is_none() && asking(session.key) {
                session.heard_at = now.steady;
            }
            if session.done_due().is_some_and(|due| due <= now.steady) {
                let turn = session.take_done().filter(|_| !asking(session.key));
                let done = turn.map(|turn| FinishedTurn { session: session.view(false), turn });
                self.out.effects.extend(done.map(|done| Effect::Tell(Event::Done(Arc::new(done)))));
            }
        }
        self.out.messages.tick(now, &mut self.out.effects);
        self.end_all(|session| forget_at(session).is_some_and(|due| due <= now.steady));
    }

    pub fn next_tick(&self) -> Option<u64> {
        self.live
            .values()
            .flat_map(|session| [session.done_due(), forget_at(session)])
            .chain([self.out.messages.next_tick()])
            .flatten()
            .min()
    }

    /// Oldest first.
    pub fn views(&self, asking: impl Fn(SessionKey) -> bool) -> Vec<model::Session> {
        self.live.values().map(|session| session.view(asking(session.key))).collect()
    }

    pub fn entries(&self) -> Vec<String> {
        self.out.entries.iter().cloned().collect()
    }

    /// The name of the live session that runs in this process.
    pub fn name_of_process(&self, pid: u32) -> Option<String> {
        self.live.values().find(|session| session.pid == Some(pid)).map(Session::name)
    }

    fn find(&self, id: &str, pid: Option<u32>) -> Option<SessionKey> {
        let same_process =
            |session: &Session| pid.is_none() || session.pid.is_none_or(|p| Some(p) == pid);
        self.live.values().find(|s| s.id == id && same_process(s)).map(|session| session.key)
    }

    fn process(&mut self, pid: u32) -> &mut Process {
        self.processes.entry(pid).or_insert_with(|| {
            self.out.effects.push(Effect::WatchProcess(pid));
            Process::default()
        })
    }

    fn begin(&mut self, id: &str, pid: Option<u32>, cwd: String, now: Now) -> SessionKey {
        self.keys_used += 1;
        let key = SessionKey(self.keys_used);
        self.out.entry(format!("session: {}", text::excerpt(&cwd, 200)));
        self.out
            .effects
            .push(Effect::Read(Wish::Branch { session_id: id.into(), cwd: cwd.clone() }));
        self.out.effects.push(Effect::Began(id.into()));
        let mut session = Session::new(key, id.into(), pid, cwd, now);
        if let Some(process) = pid.map(|pid| self.process(pid)) {
            process.ended.take_if(|ended| ended == id);
            if let Some(entry) = process.entry.clone().filter(|entry| entry.session_id == id) {
                session.on_entry(&entry, now, &mut self.out);
            }
        }
        self.live.insert(key, session);
        key
    }

    fn end_all(&mut self, which: impl Fn(&Session) -> bool) {
        let keys: Vec<_> = self.live.values().filter(|s| which(s)).map(|s| s.key).collect();
        keys.into_iter().for_each(|key| self.end(key));
    }

    fn end(&mut self, key: SessionKey) {
        let Some(session) = self.live.remove(&key) else { return };
        self.out.entry("session ended".into());
        self.out.effects.push(Effect::Ended(key));
        self.out.messages.on_session_ended(key, &mut self.out.effects);
        if self.find(&session.id, None).is_none() {
            self.out.effects.push(Effect::Read(Wish::Unfollow { session_id: session.id }));
        }
    }
}

fn forget_at(session: &Session) -> Option<u64> {
    session.pid.is_none().then_some(session.heard_at + FORGET_AFTER_MS)
}
