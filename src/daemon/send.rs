//! Writes a message to a session's inbox socket, and tells its sender what comes of it.

use std::time::Duration;

use tokio::sync::oneshot;

use super::hub::Hub;
use crate::agents::claude::inbox;
use crate::intake::Now;
use crate::model::{Code, MessageReply, Refusal, SentMessage};
use crate::protocol::Target;
use crate::surfaces::{Reply, Who};

const WRITE_LIMIT: Duration = Duration::from_secs(2);

/// Who is waiting to hear of a message.
pub enum Letter {
    Posted(Reply<(SentMessage, oneshot::Receiver<MessageReply>)>),
    Taken(oneshot::Sender<MessageReply>),
}

impl Hub {
    pub(super) fn send(
        &mut self,
        target: &Target,
        text: String,
        who: &Who,
        reply: Reply<(SentMessage, oneshot::Receiver<MessageReply>)>,
    ) {
        let posted = self.guard(who).and_then(|()| {
            if text.trim().is_empty() {
                return Err(Refusal::new(Code::Malformed, "the message is empty"));
            }
            let session = self.find_session(target)?;
            self.sessions.post(&session, text.clone(), Now::read())
        });
        let (id, socket) = match posted {
            Ok(posted) => posted,
            Err(refusal) => return drop(reply.send(Err(refusal))),
        };
        self.letters.insert(id, Letter::Posted(reply));
        let write = async move { inbox::deliver(&socket, id, &text).await };
        self.after(tokio::time::timeout(WRITE_LIMIT, write), move |hub, written| {
            let Err(error) = written.unwrap_or_else(|late| Err(late.into())) else { return };
            hub.sessions.forget_message(id);
            if let Some(Letter::Posted(reply)) = hub.letters.remove(&id) {
                let _ = reply.send(Err(Refusal::new(
                    Code::NoInbox,
                    format!("cannot write to its inbox socket: {error}"),
                )));
            }
        });
    }

    pub(super) fn on_sent(&mut self, sent: SentMessage) {
        self.letters.retain(|_, letter| !matches!(letter, Letter::Taken(end) if end.is_closed()));
        if let Some(Letter::Posted(reply)) = self.letters.remove(&sent.message_id) {
            let (end, handled) = oneshot::channel();
            self.letters.insert(sent.message_id, Letter::Taken(end));
            let _ = reply.send(Ok((sent, handled)));
        }
    }

    pub(super) fn on_handled(&mut self, handled: MessageReply) {
        if let Some(Letter::Taken(end)) = self.letters.remove(&handled.message_id) {
            let _ = end.send(handled);
        }
    }
}
