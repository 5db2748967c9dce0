//! The broker: a plain state machine that owns every pending request.
//!
//! A request leaves `pending` only through [`Broker::settle`], which also ends its hook. That is
//! what makes the first answer the only one.

mod answers;
mod blocked;
mod deadlines;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::call_matching::{CallIdentity, Stage};
use super::confirmation::{Confirmation, Confirmations};
use super::coverage::{Coverage, Holds, Reach};
use super::outcome::{self, End};
use super::request::Pending;
use super::session_context::SessionContext;
use crate::config::Approvals;
use crate::model::{
    Grant, HistoryRow, IncomingRequest, PendingCall, Request, RequestDetail, RequestId,
    RequestKind, Requester, Ruling, SessionChange, SessionKey, TerminalState, TranscriptItem,
    TranscriptUpdate, Verdict, WaiterId, WaiterReply,
};
use crate::sys::clock::Now;

pub const MAX_PENDING: usize = 2000;
/// The limit on the total size of all pending requests' payloads.
const MAX_HELD_BYTES: usize = 256 << 20;
/// How long a request that another hook may decide stays hidden, to avoid a needless card.
const OTHER_HOOK_MS: u64 = 1000;

pub enum Input {
    Session(SessionChange),
    /// The user closed its notification without answering.
    Dismissed(RequestId),
    /// The holds declared by a surface that shows only some requests. `None` if it has gone.
    Offers(u64, Option<Holds>),
    /// The same for a link from another machine.
    LinkOffers(u64, Option<Holds>),
    Reach(Reach),
    /// The terminal of this background request is in front of the user.
    InView(RequestId),
    Tick,
}

impl From<SessionChange> for Input {
    fn from(change: SessionChange) -> Self {
        Self::Session(change)
    }
}

pub enum Effect {
    Reply(WaiterId, WaiterReply),
    Record(Box<HistoryRow>),
    /// The call in this row was approved with a grant.
    LogGrant(Arc<dyn PendingCall>, Box<Grant>, Box<HistoryRow>),
}

pub struct Broker {
    config: Approvals,
    last_id: RequestId,
    coverage: Coverage,
    pending: BTreeMap<RequestId, Pending>,
    contexts: BTreeMap<SessionKey, SessionContext>,
    confirmations: Confirmations,
    effects: Vec<Effect>,
}

impl Broker {
    pub fn new(config: Approvals, last_id: RequestId) -> Self {
        let (pending, contexts, confirmations, effects) = Default::default();
        Self {
            config,
            last_id,
            coverage: Coverage::new(),
            pending,
            contexts,
            confirmations,
            effects,
        }
    }

    /// Requests that are pending keep their deadlines.
    pub fn configure(&mut self, config: Approvals) {
        self.config = config;
    }

    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Oldest first.
    pub fn requests(&self) -> impl Iterator<Item = (SessionKey, &Arc<Request>)> {
        let shown = self.pending.values().filter(|pending| !pending.hidden);
        shown.map(|pending| (pending.session, &pending.view))
    }

    /// The result of a recent answer, once it is known or known to be unknowable.
    pub fn confirmation(&self, id: RequestId) -> Option<Confirmation> {
        self.confirmations.get(id)
    }

    pub fn detail(&self, id: RequestId) -> Option<RequestDetail> {
        self.pending.get(&id).map(Pending::detail)
    }

    pub fn next_tick(&self) -> Option<u64> {
        let deadlines = self.pending.values().filter_map(|pending| match pending.hidden {
            true => Some(pending.shown_at),
            false => pending.deadline.or(pending.view.background.then_some(pending.held_until)),
        });
        deadlines.chain(self.contexts.values().filter_map(|context| context.dialog_due)).min()
    }

    pub fn step(&mut self, input: Input, now: Now) {
        match input {
            Input::Session(change) => self.on_session_change(change, now),
            Input::Dismissed(id) => {
                if self.pending.get(&id).is_some_and(|pending| pending.view.background) {
                    self.settle(id, End::Passed(None, "its notification was dismissed"), now);
                }
            }
            Input::Offers(surface, holds) => self.coverage.declare(surface, holds),
            Input::LinkOffers(link, holds) => self.coverage.declare_link(link, holds),
            Input::Reach(reach) => self.coverage.reach = reach,
            Input::InView(id) => {
                if let Some(pending) = self.pending.get_mut(&id) {
                    pending.in_view = true;
                }
            }
            Input::Tick => {}
        }
        self.review(now);
    }

    fn on_session_change(&mut self, change: SessionChange, now: Now) {
        match change {
            SessionChange::Requested(requester, incoming) => {
                self.on_request(&requester, *incoming, now)
            }
            SessionChange::WaiterGone(waiter) => {
                self.withdraw(now, |pending| pending.has_waiter(waiter));
            }
            SessionChange::Expired(waiter) => {
                for id in self.ids(|pending| pending.has_waiter(waiter)) {
                    self.settle(
                        id,
                        End::TimedOut(Ruling::Deny("Nobody answered, so the task stopped.".into())),
                        now,
                    );
                }
            }
            SessionChange::Terminal(requester, terminal) => {
                self.on_terminal(&requester, terminal, now)
            }
            SessionChange::Transcript(requester, read) => self.on_transcript(&requester, read, now),
            SessionChange::TurnEnded(session, at) => {
                self.withdraw(now, |p| {
                    p.session == session && p.ends_with_turn() && p.asked_at <= at
                });
            }
            SessionChange::Prompted(session, at) => {
                self.withdraw(now, |p| p.session == session && p.is_blocked() && p.asked_at <= at);
                for id in
                    self.ids(|p| p.session == session && p.view.background && p.asked_at <= at)
                {
                    self.settle(
                        id,
                        End::Passed(None, "a prompt was submitted in its session"),
                        now,
                    );
                }
            }
            SessionChange::SubAgentStopped(session, agent) => self.withdraw(now, |p| {
                let asker = p.incoming.as_ref().and_then(|incoming| incoming.agent_id.as_ref());
                p.session == session && asker == Some(&agent) && !p.is_blocked()
            }),
            SessionChange::Stopped(session, source) => {
                for id in
                    self.ids(|p| p.session == session && p.incoming.is_some() && !p.is_blocked())
                {
                    self.settle(id, End::Answered(Ruling::Stop, source.clone()), now);
                }
            }
            SessionChange::NotRepeated(id, why) => self.on_not_repeated(id, &why),
            SessionChange::Ended(session) => {
                self.withdraw(now, |pending| pending.session == session);
                self.contexts.remove(&session);
            }
        }
    }

    fn on_request(&mut self, requester: &Requester, incoming: IncomingRequest, now: Now) {
        if self.allow_repeat(requester, &incoming) {
            return;
        }
        let held: usize =
            self.pending.values().flat_map(|p| &p.incoming).map(|incoming| incoming.bytes).sum();
        let full = self.pending.len() >= MAX_PENDING || held + incoming.bytes > MAX_HELD_BYTES;
        if full
            || incoming.unattended && !self.config.unattended
            || self.context(requester).calls.is_twin(&incoming)
        {
            return self.effects.push(Effect::Reply(incoming.waiter, WaiterReply::End(None)));
        }
        if incoming.kind == RequestKind::Blocked {
            return self.on_blocked(requester, incoming, now);
        }
        let id = self.id_for(&incoming, now);
        let context = self.context(requester);
        let early_result = context.calls.take_early_result(&incoming);
        let terminal = context.terminal.clone();
        let hidden = (incoming.other_hook || context.other_hook) && incoming.resume.is_none();
        if early_result.is_none() {
            context.calls.claim(id, &incoming);
        }
        // A resumed request began before this daemon, which never saw its status `waiting`.
        let came_back = incoming.resume.is_some();
        let age =
            if came_back { u64::try_from(now.event_time() - incoming.at).unwrap_or(0) } else { 0 };
        self.effects.push(Effect::Reply(incoming.waiter, WaiterReply::Held(id)));
        let mut pending = Pending::from_incoming(id, requester, incoming, now);
        pending.hidden = hidden;
        pending.shown_at += if hidden { OTHER_HOOK_MS } else { 0 };
        pending.deadline =
            Some(pending.shown_at.saturating_add(self.config.timeout_ms.saturating_sub(age)));
        pending.seen_waiting = came_back;
        self.raise(pending);

        if let Some(verdict) = early_result {
            self.on_verdict(requester, id, verdict, now);
        } else if let Some(terminal) = terminal {
            self.on_terminal(requester, terminal, now);
        }
        self.on_calls_changed(requester.key, now);
    }

    fn id_for(&mut self, incoming: &IncomingRequest, now: Now) -> RequestId {
        let is_free =
            |id: &RequestId| id.local_number().is_some() && !self.pending.contains_key(id);
        let id = incoming.resume.filter(is_free).unwrap_or_else(|| self.last_id.next(now.wall));
        self.last_id = self.last_id.max(id);
        id
    }

    fn on_terminal(&mut self, requester: &Requester, terminal: TerminalState, now: Now) {
        let TerminalState { waiting, since, dialog } = terminal;
        let context = self.context(requester);
        let replaced =
            context.terminal.replace(terminal).is_some_and(|before| before.dialog != dialog);
        context.passed.retain(|&(_, at)| waiting || at > since);
        for pending in self.pending.values_mut().filter(|pending| pending.session == requester.key)
        {
            pending.seen_waiting |= waiting;
        }
        self.withdraw(now, |p| {
            // A status from before the hook started is about the prompt before this one.
            let answered = p.ends_with_turn() && p.seen_waiting && !waiting && p.asked_at <= since;
            p.session == requester.key && (answered || p.incoming.is_none() && replaced)
        });
    }

    fn on_transcript(&mut self, requester: &Requester, read: TranscriptUpdate, now: Now) {
        let at = read.line.at.unwrap_or(if read.old { 0 } else { now.event_time() });
        for item in read.line.items {
            let SessionContext { calls, has_transcript, .. } = self.context(requester);
            *has_transcript = true;
            match item {
                TranscriptItem::ToolUse { id, fingerprint, .. } => {
                    calls.on_use(id, CallIdentity { fingerprint, agent: read.agent_id.clone() });
                }
                TranscriptItem::ToolStarted { id } => calls.on_started(id, at),
                TranscriptItem::ToolResult { id, verdict, .. } => {
                    if let Some(request) = calls.on_result(&id, verdict, at) {
                        self.on_verdict(requester, request, verdict, now);
                    }
                }
                _ => {}
            }
            self.on_calls_changed(requester.key, now);
        }
    }

    fn on_verdict(&mut self, requester: &Requester, id: RequestId, verdict: Verdict, now: Now) {
        self.settle(id, End::Resulted, now);
        let context = self.context(requester);
        context.passed.retain(|&(passed, _)| passed != id);
        if let Some(mut row) = context.unconfirmed.remove(&id) {
            let (sent, confirmation) =
                (row.delivery.is_some(), outcome::confirmation(&row, verdict));
            outcome::confirm(&mut row, verdict);
            context.other_hook |= matches!(verdict, Verdict::Hook { .. }) && row.by.is_none();
            if sent {
                self.confirmations.add(id, confirmation);
            }
            self.effects.push(Effect::Record(Box::new(row)));
        }
    }

    fn raise(&mut self, pending: Pending) {
        self.effects.push(Effect::Record(Box::new(pending.row.clone())));
        self.pending.insert(pending.view.id(), pending);
    }

    fn withdraw(&mut self, now: Now, which: impl Fn(&Pending) -> bool) {
        for id in self.ids(which) {
            self.settle(id, End::Withdrawn, now);
        }
    }

    fn settle(&mut self, id: RequestId, end: End, now: Now) {
        let Some(Pending { mut row, incoming, session, asked_at, .. }) = self.pending.remove(&id)
        else {
            return;
        };
        let (passed, by_result) = (matches!(end, End::Passed(..)), matches!(end, End::Resulted));
        let ruling = end.write_into(&mut row);
        row.waited_ms = Some((now.event_time() - asked_at).max(0));
        if let Some(blocked) = incoming.as_ref().filter(|it| it.kind == RequestKind::Blocked) {
            ruling.iter().for_each(|ruling| self.on_blocked_ruled(session, &mut row, ruling));
            self.effects.push(Effect::Reply(blocked.waiter, WaiterReply::End(ruling)));
            return self.effects.push(Effect::Record(Box::new(row)));
        }
        let Some(context) = self.contexts.get_mut(&session) else { return };
        context.passed.extend(passed.then_some((id, now.event_time())));

        if let Some(incoming) = incoming {
            let stage = ruling
                .as_ref()
                .map_or(Stage::LetGo, |ruling| Stage::Sent { allowed: ruling.allows() });
            if ruling.is_some() {
                context.on_answer_sent(now.steady);
            }
            context.unconfirmed.insert(id, row.clone());
            context
                .calls
                .settle(id, stage)
                .and_then(|dropped| context.unconfirmed.remove(&dropped));
            let content = CallIdentity::of(&incoming);
            if by_result && context.calls.has_pending(&content) {
                context.keep_spare(incoming.waiter, content);
            } else {
                let spares = context.end_spares(&content, ruling.as_ref());
                let ended = std::iter::once((incoming.waiter, ruling.clone())).chain(spares);
                self.effects.extend(
                    ended.map(|(waiter, ruling)| Effect::Reply(waiter, WaiterReply::End(ruling))),
                );
            }
            if let Some(Ruling::Grant(grant)) = ruling {
                self.effects.push(Effect::LogGrant(incoming.call, grant, Box::new(row.clone())));
            }
        }
        self.effects.push(Effect::Record(Box::new(row)));
    }

    /// Settles the requests whose calls are running, and gives the others their call ids.
    fn on_calls_changed(&mut self, session: SessionKey, now: Now) {
        let running =
            self.contexts.get(&session).into_iter().flat_map(|context| context.calls.running());
        for (id, stage) in running.collect::<Vec<_>>() {
            match stage {
                Stage::Pending => self.settle(id, End::Withdrawn, now),
                Stage::Sent { allowed: true } => {
                    self.confirmations.add(id, Confirmation::Confirmed)
                }
                Stage::Sent { allowed: false } => {
                    self.confirmations.add(id, Confirmation::TooLate { allowed: true })
                }
                Stage::LetGo => {}
            }
        }
        for (id, call) in
            self.contexts.get(&session).iter().flat_map(|context| context.calls.pending())
        {
            if let Some(pending) = self.pending.get_mut(&id) {
                pending.set_call(call);
            }
        }
    }

    fn ids(&self, which: impl Fn(&Pending) -> bool) -> Vec<RequestId> {
        self.pending.iter().filter(|(_, pending)| which(pending)).map(|(&id, _)| id).collect()
    }

    fn context(&mut self, requester: &Requester) -> &mut SessionContext {
        let context = self
            .contexts
            .entry(requester.key)
            .or_insert_with(|| SessionContext::new(requester.clone()));
        context.requester.clone_from(requester);
        context
    }
}
