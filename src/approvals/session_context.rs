//! What the broker knows of one session.

use std::collections::HashMap;

use super::call_matching::{CallIdentity, CallMatcher};
use crate::model::{Dialog, HistoryRow, RequestId, Requester, Ruling, TerminalState, WaiterId};

/// The status says `waiting` from about the hook's start until a moment after an answer.
const DIALOG_GRACE_MS: u64 = 1000;
/// On a busy machine, the agent can take seconds to act on an answer.
const ANSWERED_GRACE_MS: u64 = 5000;

pub struct SessionContext {
    pub requester: Requester,
    pub terminal: Option<TerminalState>,
    pub calls: CallMatcher,
    /// Settled requests, until the transcript says how their calls ended.
    pub unconfirmed: HashMap<RequestId, HistoryRow>,
    /// Blocked requests that were approved, until their calls are made again.
    pub approved: HashMap<RequestId, HistoryRow>,
    /// The requests whose dialogs raise no request, as after a pass to the terminal, and since when.
    pub passed: Vec<(RequestId, i64)>,
    /// When to raise a `terminal` request for the dialog on screen.
    pub dialog_due: Option<u64>,
    /// Until then, a dialog on screen may be the one that was just answered from here.
    closing_until: u64,
    /// Some of its transcript has been read.
    pub has_transcript: bool,
    /// Another hook has decided one of its calls.
    pub other_hook: bool,
    spares: Vec<SpareWaiter>,
}

/// When the terminal answers one of several identical calls, nothing tells whose hook that was. One
/// request ends but its hook is kept, since an answer to the others may need that hook.
struct SpareWaiter {
    waiter: WaiterId,
    content: CallIdentity,
    /// How the other requests have ended since.
    rulings: Vec<Option<Ruling>>,
}

impl SessionContext {
    pub fn new(requester: Requester) -> Self {
        let (terminal, calls, unconfirmed, approved, passed, dialog_due, spares) =
            Default::default();
        Self {
            requester,
            terminal,
            calls,
            unconfirmed,
            approved,
            passed,
            dialog_due,
            closing_until: 0,
            has_transcript: false,
            other_hook: false,
            spares,
        }
    }

    /// The dialog on screen, unless the user put it there by passing a request.
    pub fn dialog(&self) -> Option<Dialog> {
        self.terminal.as_ref()?.dialog.filter(|_| self.passed.is_empty())
    }

    /// Counts down while no request accounts for the dialog, and returns it when the time is up.
    pub fn dialog_to_raise(&mut self, unexplained: bool, now: u64) -> Option<Dialog> {
        let due = self.dialog_due.unwrap_or(now + DIALOG_GRACE_MS).max(self.closing_until);
        self.dialog_due = unexplained.then_some(due);
        self.dialog_due.take_if(|due| *due <= now).and(self.dialog())
    }

    pub fn on_answer_sent(&mut self, now: u64) {
        self.closing_until = now + ANSWERED_GRACE_MS;
    }

    pub fn keep_spare(&mut self, waiter: WaiterId, content: CallIdentity) {
        self.spares.push(SpareWaiter { waiter, content, rulings: Vec::new() });
    }

    /// Notes how a request ended, and returns the spare hooks that can end with it.
    ///
    /// As many calls still wait as requests were left. If those requests all got the same ruling,
    /// it is right for whichever hooks are live. Dead hooks are ignored.
    pub fn end_spares(
        &mut self,
        content: &CallIdentity,
        ruling: Option<&Ruling>,
    ) -> Vec<(WaiterId, Option<Ruling>)> {
        for spare in self.spares.iter_mut().filter(|spare| spare.content == *content) {
            spare.rulings.push(ruling.cloned());
        }
        if self.calls.has_pending(content) {
            return Vec::new();
        }
        let ended = self.spares.extract_if(.., |spare| spare.content == *content);
        let agreed =
            |spare: &SpareWaiter| spare.rulings.iter().all(|other| other.as_ref() == ruling);
        ended.map(|spare| (spare.waiter, ruling.filter(|_| agreed(&spare)).cloned())).collect()
    }
}
