//! Follows messages into a session. An inbox need not reply, so the evidence is indirect: the
//! transcript when one is queued or held, and a prompt when it is read.

use std::sync::Arc;

use super::Effect;
use crate::model::{Inbox, MessageReply, SendStatus, SentMessage, SessionKey, TurnEnd};
use crate::sys::clock::Now;
use crate::text::Untrusted;

/// A message that has left no trace by then was dropped.
const SILENCE_MS: u64 = 3000;
/// An idle status can arrive before the event that tells how the turn ended.
const STOP_GRACE_MS: u64 = 500;
/// When one has run already, only a second could still be on its way.
const SECOND_STOP_GRACE_MS: u64 = 100;
/// Of messages that were never read, which are kept in case they are.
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
    /// On the steady clock, until the sender has been told.
    report_by: Option<u64>,
    /// These two are in event time.
    sent_at: i64,
    read_at: Option<i64>,
    /// How its turn last tried to stop. Another Stop hook may make it go on.
    stopped: Option<(TurnEnd, String)>,
    /// On the steady clock, once its turn is over.
    ends_by: Option<u64>,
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
        // From the clock, so that a restarted daemon is no repeated sender.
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
            sent_at: now.event_time(),
            read_at: None,
            stopped: None,
            ends_by: None,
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
            // An idle session is about to read it, which is better news.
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
        // One that is known to be on its way comes before one that was held.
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
                // A session without our hooks never says that it has read it.
                (None, _) => SILENCE_MS,
            };
            message.ends_by.get_or_insert(now.steady + grace);
        }
    }

    pub fn on_interrupted(&mut self, session: SessionKey) {
        self.of(session).for_each(|message| message.stopped = None);
    }

    /// `certain` says that the turn cannot be seen to go on after this.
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

    /// A new turn's Stop is not that of the one before.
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
                (false, _) => SendStatus::Refused,
            };
            message.report(status, effects);
        }
        self.finish(|m| due(m.ends_by) && m.read_at.is_some(), TurnEnd::Interrupted, effects);
        self.finish(|m| due(m.ends_by) && m.enqueued, TurnEnd::Unknown, effects);
        self.all.iter_mut().for_each(|message| _ = message.ends_by.take_if(|at| due(Some(*at))));
    }

    pub fn next_tick(&self) -> Option<u64> {
        self.all.iter().flat_map(|message| [message.report_by, message.ends_by]).flatten().min()
    }

    /// `otherwise` is the outcome for those whose turn had no Stop.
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
