//! Raises Codex's requests in the inbox, and takes their rulings back.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::call::{Asked, CodexCall, Kind};
use super::service::{Message, Service};
use crate::model::{AgentEvent, Mailbox, Ruling, SessionEventKind, WaiterId, WaiterReply};
use crate::sys::clock::Now;

/// Nothing says that a call has begun. Had the terminal been first with a No, it would have ended by then.
const DENIAL_WAIT: Duration = Duration::from_millis(150);

pub struct OpenRequest {
    waiter: WaiterId,
    session: String,
    /// The server's id for it. An open question has none.
    request: Option<Value>,
    call: Arc<CodexCall>,
    was_allowed: bool,
}

impl Service {
    pub(super) fn raise(&mut self, thread_id: &str, request: Option<Value>, asked: Asked) {
        let Some(thread) = self.server.as_ref().and_then(|it| it.threads.get(thread_id)) else {
            return;
        };
        let Some((session, _)) = self.sessions.get_mut(&thread.session).filter(|it| it.0.is_listed)
        else {
            return;
        };
        let mut call = CodexCall::new(asked, &thread.cwd, &self.wiring.paths);
        call.terminal = session.terminal;
        let (call, waiter, mailbox) = (Arc::new(call), WaiterId::fresh(), self.mailbox.clone());
        let mut incoming = call.request(Mailbox::new(move |reply| {
            if let WaiterReply::End(Some(ruling)) = reply {
                mailbox.tell(Message::Ruled(waiter, ruling));
            }
        }));
        incoming.waiter = waiter;
        if thread.session != thread_id {
            (incoming.agent_id, incoming.agent_name) =
                (Some(thread_id.into()), thread.name.clone());
            incoming.agent_type = thread.role.clone().or(Some("agent".into()));
        }
        let now = Now::read().event_time();
        let began = request.as_ref().map_or(now, |_| session.not_before_found(thread.changed_at));
        session.on_call_began(&call.as_step(), incoming.agent_id.clone(), began);
        session.on_asked(call.asked.item_id(), None);
        let event = session.event(SessionEventKind::Other, now);
        session.events.push(AgentEvent::Request(Box::new((event, incoming))));
        let session = thread.session.clone();
        self.requests.push(OpenRequest { waiter, session, request, call, was_allowed: false });
    }

    pub(super) fn on_ruling(&mut self, waiter: WaiterId, ruling: &Ruling) {
        let open = self.requests.iter_mut().find(|open| open.waiter == waiter);
        let Some((open, server)) = open.zip(self.server.as_mut()) else { return };
        let Some((session, _)) = self.sessions.get_mut(&open.session) else { return };
        let reply = open.call.reply(ruling);
        open.was_allowed = reply.allows;
        session.on_asked(open.call.asked.item_id(), Some(reply.allows));
        match (&open.request, &reply.message) {
            (Some(request), _) => server.answer(request, reply),
            (None, Some(message)) => server.send(&open.session, message, None),
            (None, None) => {
                _ = session.open_question.take().inspect(|asked| session.on_settled(asked))
            }
        }
    }

    pub(super) fn on_resolved(&mut self, request: &Value) {
        for open in self.requests.extract_if(.., |open| open.request.as_ref() == Some(request)) {
            self.events.push(AgentEvent::WaiterGone(open.waiter));
            let Some((session, _)) = self.sessions.get_mut(&open.session) else { continue };
            let asked = &open.call.asked;
            if matches!(asked.kind, Kind::Permissions | Kind::Question) {
                session.on_settled(asked);
            } else if open.was_allowed {
                self.mailbox
                    .tell_after(DENIAL_WAIT, Message::Runs(open.session, asked.item_id().into()));
            }
        }
    }

    pub(super) fn withdraw_all(&mut self) {
        self.events.extend(self.requests.drain(..).map(|open| AgentEvent::WaiterGone(open.waiter)));
    }

    /// Keeps the inbox in step with the question that the session has left open.
    pub(super) fn review_open_question(&mut self, id: &str) {
        let session = self.sessions.get(id).map(|it| &it.0).filter(|session| session.is_listed);
        let asked = session.and_then(|session| session.open_question.clone());
        let is_own = |open: &OpenRequest| open.session == id && open.request.is_none();
        let is_current = |open: &OpenRequest| {
            asked.as_ref().is_some_and(|it| it.item_id() == open.call.asked.item_id())
        };
        let over = self.requests.extract_if(.., |open| is_own(open) && !is_current(open));
        self.events.extend(over.map(|open| AgentEvent::WaiterGone(open.waiter)));
        if let Some(asked) = asked.filter(|_| !self.requests.iter().any(is_own)) {
            self.raise(id, None, asked);
        }
    }
}
