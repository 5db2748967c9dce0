//! Pairs one session's requests with the calls in its transcript.
//!
//! A hook's payload has no `tool_use_id`, so the pairing goes by the call's content. Identical
//! calls are interchangeable: a result goes to the request that it fits best.

use std::collections::VecDeque;

use crate::model::{Fingerprint, IncomingRequest, RequestId, Verdict};

/// Limits the entries that pile up in a session whose transcript never matches.
const MAX_KEPT: usize = 256;
/// Two hooks for the same prompt start within this time of each other.
const TWIN_MS: i64 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct CallIdentity {
    pub fingerprint: Fingerprint,
    pub agent: Option<String>,
}

impl CallIdentity {
    pub fn of(incoming: &IncomingRequest) -> Self {
        Self { fingerprint: incoming.fingerprint, agent: incoming.agent_id.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Pending,
    /// The request's hook was given a decision.
    Sent {
        allowed: bool,
    },
    /// The request's hook ended without a decision.
    LetGo,
}

struct Match {
    request: RequestId,
    content: CallIdentity,
    asked_at: i64,
    origin: String,
    stage: Stage,
    call: Option<String>,
}

#[derive(Default)]
pub struct CallMatcher {
    matches: Vec<Match>,
    /// Calls with no result yet, oldest first.
    open: VecDeque<(String, CallIdentity)>,
    /// Calls that have begun to run, with their times. A start is logged before its call.
    started: VecDeque<(String, i64)>,
    /// Results that no request has accounted for, with their times.
    unclaimed: VecDeque<(CallIdentity, i64, Verdict)>,
}

impl CallMatcher {
    /// Whether a second entry in the settings has already brought this prompt. Identical parallel
    /// calls come from the same entry.
    pub fn is_twin(&self, incoming: &IncomingRequest) -> bool {
        self.matches.iter().any(|claim| {
            claim.origin != incoming.origin
                && claim.content == CallIdentity::of(incoming)
                && (claim.asked_at - incoming.at).abs() < TWIN_MS
        })
    }

    /// How the call ended, if it did so before its request got here.
    pub fn take_early_result(&mut self, incoming: &IncomingRequest) -> Option<Verdict> {
        let content = CallIdentity::of(incoming);
        let found = self.unclaimed.iter().position(|(of, at, verdict)| {
            // After a restart, a hook's verdict may be the earlier daemon's answer to an identical call.
            let may_be_ours = incoming.resume.is_some() && matches!(verdict, Verdict::Hook { .. });
            *of == content && *at >= incoming.at && !may_be_ours
        })?;
        self.unclaimed.remove(found).map(|(_, _, verdict)| verdict)
    }

    pub fn claim(&mut self, request: RequestId, incoming: &IncomingRequest) {
        self.matches.push(Match {
            request,
            content: CallIdentity::of(incoming),
            asked_at: incoming.at,
            origin: incoming.origin.clone(),
            stage: Stage::Pending,
            call: None,
        });
        self.pair();
    }

    /// Returns a settled request that was dropped to make room.
    pub fn settle(&mut self, request: RequestId, stage: Stage) -> Option<RequestId> {
        self.matches.iter_mut().find(|claim| claim.request == request)?.stage = stage;
        let settled = |claim: &Match| claim.stage != Stage::Pending;
        let full = self.matches.iter().filter(|claim| settled(claim)).count() > MAX_KEPT;
        let oldest = self.matches.iter().position(settled).filter(|_| full)?;
        Some(self.matches.remove(oldest).request)
    }

    /// Each pending request, and its call if that is known.
    pub fn pending(&self) -> impl Iterator<Item = (RequestId, Option<&String>)> {
        let pending = self.matches.iter().filter(|claim| claim.stage == Stage::Pending);
        pending.map(|claim| (claim.request, claim.call.as_ref()))
    }

    pub fn has_pending(&self, content: &CallIdentity) -> bool {
        self.matches.iter().any(|claim| claim.stage == Stage::Pending && claim.content == *content)
    }

    pub fn on_use(&mut self, call: String, content: CallIdentity) {
        if self.open.iter().all(|(id, _)| *id != call) {
            push_bounded(&mut self.open, (call, content));
            self.pair();
        }
    }

    pub fn on_started(&mut self, call: String, at: i64) {
        push_bounded(&mut self.started, (call, at));
    }

    /// The requests whose calls have begun to run, where the match is unambiguous.
    pub fn running(&self) -> impl Iterator<Item = (RequestId, Stage)> {
        let matches = self.started.iter().filter_map(|(call, at)| {
            let claim = self.matches.iter().find(|claim| claim.call.as_ref() == Some(call))?;
            let alone =
                self.matches.iter().filter(|other| other.content == claim.content).count() == 1;
            (alone && claim.asked_at <= *at).then_some(claim)
        });
        matches.map(|claim| (claim.request, claim.stage))
    }

    /// Returns the request that this result belongs to, and forgets it.
    pub fn on_result(&mut self, call: &str, verdict: Verdict, at: i64) -> Option<RequestId> {
        self.started.retain(|(id, _)| id != call);
        let index = self.open.iter().position(|(id, _)| id == call)?;
        let (_, content) = self.open.remove(index)?;
        let holds_call = |claim: &Match| claim.call.as_deref() == Some(call);
        // A result from before the hook started is an earlier call's, read late.
        let candidates = self.matches.iter().enumerate();
        let best = candidates
            .filter(|(_, claim)| claim.content == content && claim.asked_at <= at)
            .min_by_key(|(_, claim)| (unlikeliness(verdict, claim.stage), !holds_call(claim)))
            .map(|(index, _)| index);
        let chosen = best.map(|index| self.matches.remove(index));
        if let Some(holder) = self.matches.iter_mut().find(|claim| holds_call(claim)) {
            holder.call = chosen.as_ref().and_then(|chosen| chosen.call.clone());
        }
        if chosen.is_none() {
            push_bounded(&mut self.unclaimed, (content, at, verdict));
        }
        self.pair();
        chosen.map(|claim| claim.request)
    }

    fn pair(&mut self) {
        for index in 0..self.matches.len() {
            if self.matches[index].call.is_none() {
                let free = self.open.iter().find(|(id, content)| {
                    *content == self.matches[index].content
                        && self.matches.iter().all(|claim| claim.call.as_ref() != Some(id))
                });
                self.matches[index].call = free.map(|(id, _)| id.clone());
            }
        }
    }
}

/// Ranks how badly a stage fits the verdict. The likeliest stage gets the lowest rank.
fn unlikeliness(verdict: Verdict, stage: Stage) -> u8 {
    match (verdict, stage) {
        (Verdict::Hook { allowed }, Stage::Sent { allowed: sent }) if allowed == sent => 0,
        (Verdict::Unknown { failed }, Stage::Sent { allowed }) if allowed || failed => 0,
        (_, Stage::LetGo) => 1,
        (_, Stage::Pending) => 2,
        (_, Stage::Sent { .. }) => 3,
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == MAX_KEPT {
        queue.pop_front();
    }
    queue.push_back(item);
}
