//! Tracks the messages sent to a session. An inbox need not reply, so the evidence is indirect: the
//! transcript shows a queued or held message, and a prompt shows that it was read.

use std::sync::Arc;

use super::Effect;
use crate::model::{Inbox, MessageReply, SendStatus, SentMessage, SessionKey, TurnEnd};
use crate::sys::clock::Now;
use crate::text::Untrusted;

/// How long to wait for a hook to say that a message was read, before going by the transcript.
/// A message with no trace there is looked at again after the same time.
const SILENCE_MS: u64 = 3000;
/// A message that leaves no trace for this long counts as dropped. On a busy machine a session can
/// take several seconds to write it down.
const DROPPED_AFTER_MS: u64 = 4 * SILENCE_MS;
/// An idle status can arrive before the event that tells how the turn ended.
const STOP_GRACE_MS: u64 = 500;
/// The shorter wait once a Stop hook has run, when only a second one could still arrive.
const SECOND_STOP_GRACE_MS: u64 = 100;
/// How long a Stop waits for a status that is out of date. Its file may be gone or unreadable.
const STALE_STATUS_MS: u64 = 3000;
/// How many unread messages are kept, in case they are read later.
const MAX_UNREAD: usize = 256;

struct Message {
    id: u64,
    session: SessionKey,
    session_name: Untrusted,
    inbox: Arc<dyn Inbox>,
    text: String,
    /// What the session was doing when it was sent, if anything.
    behind: Option<String>,
    enqueued: bool,
    /// When the sender is due a report, on the steady clock. `None` once it is sent.
    report_by: Option<u64>,
    /// When it counts as dropped, on the steady clock, if there is no trace of it by then.
    dropped_at: u64,
    /// `sent_at` and `read_at` are in event time.
    sent_at: i64,
    read_at: Option<i64>,
    /// The turn's last attempt to stop. Another Stop hook may make the turn continue.
    stopped: Option<(TurnEnd, String)>,
    /// When to report the end of the turn, on the steady clock. Set once the turn is over.
    ends_by: Option<u64>,
    /// When to take `stopped` as final, unless a status shows by then that the turn goes on.
    stop_holds_at: Option<u64>,
}

impl Message {
    fn report(&mut self, status: SendStatus, effects: &mut Vec<Effect>) {
        if self.report_by.take().is_some() {
            let detail = match status {
                SendStatus::Queued => self.behind.clone(),
                _ => self.inbox.explain(status).map(Into::into),
            };
            let session_name = self.session_name.clone();
            effects.push(Effect::Sent(SentMessage {
                message_id: self.id,
                session_name,
                status,
                detail,
            }));
        }
    }
}

#[derive(Default)]
pub struct Messages {
    all: Vec<Message>,
    last_id: u64,
}

impl Messages {
    pub fn add(
        &mut self,
        session: SessionKey,
        session_name: Untrusted,
        inbox: Arc<dyn Inbox>,
        text: String,
        behind: Option<String>,
        now: Now,
    ) -> u64 {
        // Ids follow the clock, so that a restarted daemon does not reuse one.
        self.last_id = (self.last_id + 1).max(now.wall.unsigned_abs());
        if self.all.len() >= MAX_UNREAD {
            self.all.remove(0);
        }
        self.all.push(Message {
            id: self.last_id,
            session,
            session_name,
            inbox,
            text,
            behind,
            enqueued: false,
            report_by: Some(now.steady + SILENCE_MS),
            dropped_at: now.steady + DROPPED_AFTER_MS,
            sent_at: now.event_time(),
            read_at: None,
            stopped: None,
            ends_by: None,
            stop_holds_at: None,
        });
        self.last_id
    }

    pub fn forget(&mut self, id: u64) {
        self.all.retain(|message| message.id != id);
    }

    fn of(&mut self, session: SessionKey) -> impl Iterator<Item = &mut Message> {
        self.all.iter_mut().filter(move |message| message.session == session)
    }

    pub fn on_enqueued(&mut self, session: SessionKey, text: &str, effects: &mut Vec<Effect>) {
        if let Some(message) =
            self.of(session).find(|m| !m.enqueued && m.inbox.is_same(&m.text, text))
        {
            message.enqueued = true;
            // An idle session reads the message at once, so it gets `delivered` instead.
            if message.behind.is_some() {
                message.report(SendStatus::Queued, effects);
            }
        }
    }

    pub fn on_held(&mut self, session: SessionKey, effects: &mut Vec<Effect>) {
        if let Some(message) = self.of(session).find(|message| message.report_by.is_some()) {
            message.report(SendStatus::Held, effects);
        }
    }

    /// Returns whether the prompt is one of these messages.
    pub fn on_prompt(
        &mut self,
        session: SessionKey,
        text: &str,
        at: i64,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let unread =
            self.of(session).filter(|m| m.read_at.is_none() && m.inbox.is_same(&m.text, text));
        // Prefer a message that is known to be on its way to one that was held.
        let found = unread.min_by_key(|message| !message.enqueued && message.report_by.is_none());
        found.is_some_and(|message| {
            (message.read_at, message.ends_by) = (Some(at), None);
            message.report(SendStatus::Delivered, effects);
            true
        })
    }

    /// The turn has ended, and a Stop hook may yet say how.
    pub fn on_turn_ended(&mut self, session: SessionKey, at: i64, now: Now) {
        for message in self.of(session) {
            let grace = match (message.read_at, &message.stopped) {
                (Some(read), _) if read > at => continue,
                (Some(_), Some(_)) => SECOND_STOP_GRACE_MS,
                (Some(_), None) => STOP_GRACE_MS,
                (None, _) if message.sent_at > at => continue,
                // A session without our hooks never reports that it has read the message.
                (None, _) => SILENCE_MS,
            };
            message.ends_by.get_or_insert(now.steady + grace);
        }
    }

    pub fn on_interrupted(&mut self, session: SessionKey) {
        self.of(session).for_each(|message| message.stopped = None);
    }

    /// `certain` means that no later sign can show that the turn continued.
    pub fn on_stop(
        &mut self,
        session: SessionKey,
        (outcome, text): (TurnEnd, &str),
        certain: bool,
        effects: &mut Vec<Effect>,
    ) {
        for message in self.of(session).filter(|message| message.read_at.is_some()) {
            message.stopped = Some((outcome, text.into()));
        }
        self.finish(
            |m| certain && m.session == session && m.stopped.is_some(),
            TurnEnd::Done,
            effects,
        );
    }

    /// The status cannot tell yet whether the Stop that was just heard has held.
    pub fn on_stale_status(&mut self, session: SessionKey, now: Now) {
        for message in self.of(session).filter(|message| message.stopped.is_some()) {
            message.stop_holds_at = Some(now.steady + STALE_STATUS_MS);
        }
    }

    pub fn on_busy(&mut self, session: SessionKey) {
        self.of(session).for_each(|message| message.stop_holds_at = None);
    }

    /// Finishes the previous turn's messages, so that they do not get the new turn's Stop.
    pub fn on_turn_begun(&mut self, session: SessionKey, effects: &mut Vec<Effect>) {
        let over =
            |m: &Message| m.read_at.is_some() && (m.ends_by.is_some() || m.stopped.is_some());
        self.finish(
            |message| message.session == session && over(message),
            TurnEnd::Interrupted,
            effects,
        );
    }

    pub fn on_session_ended(&mut self, session: SessionKey, effects: &mut Vec<Effect>) {
        self.of(session).for_each(|message| message.report(SendStatus::Refused, effects));
        self.finish(|message| message.session == session, TurnEnd::SessionEnded, effects);
    }

    pub fn tick(&mut self, now: Now, effects: &mut Vec<Effect>) {
        let due = |at: Option<u64>| at.is_some_and(|at| at <= now.steady);
        for message in self.all.iter_mut().filter(|message| due(message.report_by)) {
            let status = match (message.enqueued, message.ends_by) {
                (true, Some(_)) => SendStatus::Delivered,
                (true, None) => SendStatus::Queued,
                (false, _) if message.dropped_at <= now.steady => SendStatus::Refused,
                (false, _) => {
                    let again_at = message.dropped_at.min(now.steady + SILENCE_MS);
                    message.report_by = Some(again_at);
                    // The end of the turn is reported only after the message's status.
                    message.ends_by = message.ends_by.map(|at| at.max(again_at));
                    continue;
                }
            };
            message.report(status, effects);
        }
        self.finish(|m| due(m.stop_holds_at), TurnEnd::Interrupted, effects);
        self.finish(|m| due(m.ends_by) && m.read_at.is_some(), TurnEnd::Interrupted, effects);
        self.finish(|m| due(m.ends_by) && m.enqueued, TurnEnd::Unknown, effects);
        self.all.iter_mut().for_each(|message| _ = message.ends_by.take_if(|at| due(Some(*at))));
    }

    pub fn next_tick(&self) -> Option<u64> {
        self.all.iter().flat_map(|m| [m.report_by, m.ends_by, m.stop_holds_at]).flatten().min()
    }

    /// `otherwise` is the outcome for the messages whose turn had no Stop.
    fn finish(
        &mut self,
        which: impl Fn(&Message) -> bool,
        otherwise: TurnEnd,
        effects: &mut Vec<Effect>,
    ) {
        for message in self.all.extract_if(.., |message| which(message)) {
            let (outcome, text) = message.stopped.unwrap_or((otherwise, String::new()));
            effects.push(Effect::Replied(MessageReply {
                message_id: message.id,
                outcome,
                text: text.into(),
            }));
        }
    }
}
