//! What the broker knows of one session.

use std::collections::HashMap;

use super::call_matching::{CallIdentity, CallMatcher};
use crate::agents::claude::hook::Ruling;
use crate::agents::claude::registry::Dialog;
use crate::intake::{HookId, Owner, Screen};
use crate::model::{HistoryRow, RequestId};

/// The registry says `waiting` about when the hook starts, and for a moment after an answer.
const DIALOG_GRACE_MS: u64 = 1000;

pub struct SessionContext {
    pub owner: Owner,
    pub screen: Option<Screen>,
    pub calls: CallMatcher,
    /// Settled requests, until the transcript says how their calls ended.
    pub unconfirmed: HashMap<RequestId, HistoryRow>,
    /// Requests that the user sent to the terminal, and when. Their dialogs are no news.
    pub passed: Vec<(RequestId, i64)>,
    /// When to raise a `terminal` request for the dialog on screen.
    pub dialog_due: Option<u64>,
    /// Some of its transcript has been read.
    pub has_transcript: bool,
    /// Another hook has decided one of its calls.
    pub other_hook: bool,
    spares: Vec<SpareHook>,
}

/// When the terminal answers one of several identical calls, nothing tells whose hook that was. So
/// one request goes but its hook is kept, since an answer to the others may have to go through it.
struct SpareHook {
    hook: HookId,
    content: CallIdentity,
    /// How the other requests have ended since.
    rulings: Vec<Option<Ruling>>,
}

impl SessionContext {
    pub fn new(owner: Owner) -> Self {
        let (screen, calls, unconfirmed, passed, dialog_due, spares) = Default::default();
        Self {
            owner,
            screen,
            calls,
            unconfirmed,
            passed,
            dialog_due,
            has_transcript: false,
            other_hook: false,
            spares,
        }
    }

    /// The dialog on screen, unless the user put it there by passing a request.
    pub fn dialog(&self) -> Option<Dialog> {
        self.screen.as_ref()?.dialog.filter(|_| self.passed.is_empty())
    }

    /// Counts down while no request accounts for the dialog, and returns it when the time is up.
    pub fn dialog_to_raise(&mut self, unexplained: bool, now: u64) -> Option<Dialog> {
        self.dialog_due = unexplained.then(|| self.dialog_due.unwrap_or(now + DIALOG_GRACE_MS));
        self.dialog_due.take_if(|due| *due <= now).and(self.dialog())
    }

    pub fn keep_spare(&mut self, hook: HookId, content: CallIdentity) {
        self.spares.push(SpareHook { hook, content, rulings: Vec::new() });
    }

    /// Notes how a request ended, and returns the spare hooks that can end with it.
    ///
    /// The calls that still wait are as many as the requests that were left, so when those all got
    /// the same ruling, it is right for whichever hooks are live. The dead ones are ignored.
    pub fn end_spares(
        &mut self,
        content: &CallIdentity,
        ruling: Option<&Ruling>,
    ) -> Vec<(HookId, Option<Ruling>)> {
        for spare in self.spares.iter_mut().filter(|spare| spare.content == *content) {
            spare.rulings.push(ruling.cloned());
        }
        if self.calls.has_pending(content) {
            return Vec::new();
        }
        let ended = self.spares.extract_if(.., |spare| spare.content == *content);
        let agreed = |spare: &SpareHook| spare.rulings.iter().all(|other| other.as_ref() == ruling);
        ended.map(|spare| (spare.hook, ruling.filter(|_| agreed(&spare)).cloned())).collect()
    }
}
