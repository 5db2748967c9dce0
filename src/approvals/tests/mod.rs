mod properties;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::broker::{Broker, Effect, Input, MAX_PENDING};
use super::coverage::Reach;
use crate::agents::claude::grants::Suggestions;
use crate::agents::claude::pending_call::ClaudeCall;
use crate::agents::claude::{rule, tool};
use crate::config::{Approvals, Fallback};
use crate::model::*;
use crate::sys::clock::Now;

const TIMEOUT: u64 = 30_000;

/// A broker, a clock, and all that the broker has done.
struct World {
    broker: Broker,
    now: Now,
    asks: Vec<IncomingRequest>,
    held: BTreeMap<WaiterId, RequestId>,
    finished: BTreeMap<WaiterId, Option<Ruling>>,
    rows: BTreeMap<RequestId, HistoryRow>,
}

fn requester(session: u64) -> Requester {
    Requester {
        agent: Default::default(),
        key: SessionKey(session),
        id: session.to_string().into(),
        name: "n".into(),
        cwd: "/p".into(),
        pid: None,
    }
}

fn fingerprint(tool: &str, command: &str) -> Fingerprint {
    tool::fingerprint(tool, &json!({"command": command}).into(), "/p".as_ref(), "/h".as_ref())
}

fn background(incoming: &mut IncomingRequest) {
    (incoming.background, incoming.agent_id) = (true, Some("a".into()));
}

impl World {
    fn new(fallback: Fallback) -> Self {
        let config = Approvals {
            timeout_ms: TIMEOUT,
            fallback,
            unattended: false,
            background_hold_ms: 10 * TIMEOUT,
        };
        let (asks, held, finished, rows) = Default::default();
        let now = Now { set_by: 0, wall: 1_800_000_000_000, steady: 0 };
        Self { broker: Broker::new(config, RequestId::local(0)), now, asks, held, finished, rows }
    }

    fn step(&mut self, input: impl Into<Input>) {
        self.broker.step(input.into(), self.now);
        self.collect();
    }

    fn collect(&mut self) {
        for effect in self.broker.take_effects() {
            match effect {
                Effect::Reply(waiter, WaiterReply::Held(id)) => {
                    assert!(!self.rows.contains_key(&id), "an id was used twice");
                    self.held.insert(waiter, id);
                }
                Effect::Reply(waiter, WaiterReply::End(ruling)) => {
                    assert_eq!(
                        self.finished.insert(waiter, ruling),
                        None,
                        "a hook was ended twice"
                    );
                }
                Effect::Record(row) => {
                    let before = self.rows.get(&row.id).map(|row| row.outcome);
                    assert!(
                        row.outcome != Outcome::Pending || before.is_none(),
                        "a request came back"
                    );
                    self.rows.insert(row.id, *row);
                }
                Effect::LogGrant(..) => {}
            }
        }
    }

    /// Wakes the broker only when it has asked to be woken.
    fn wait(&mut self, ms: u64) {
        self.now = Now { set_by: 0, wall: self.now.wall + ms as i64, steady: self.now.steady + ms };
        if self.broker.next_tick().is_some_and(|due| due <= self.now.steady) {
            self.step(Input::Tick);
        }
    }

    fn ask_in(
        &mut self,
        session: u64,
        tool: &str,
        command: &str,
        change: impl FnOnce(&mut IncomingRequest),
    ) -> WaiterId {
        let input = json!({"command": command});
        let call = ToolCall {
            tool_name: tool.into(),
            tool_input: input.clone().into(),
            tool_use_id: None,
            permission_suggestions: Some(vec![]),
        };
        let rule = rule::exact(&call, "/p".as_ref(), "/h".as_ref());
        let offers = Suggestions::default().offers(&call, rule.as_ref().ok(), &[], "/h".as_ref());
        let mut incoming = IncomingRequest {
            agent_withdraws: false,
            waiter: WaiterId(self.asks.len() as u64),
            replies: Mailbox::new(drop),
            origin: "hook".into(),
            resume: None,
            task: None,
            at: self.now.wall,
            kind: tool::kind(tool),
            tool: tool.into(),
            bytes: 100,
            fingerprint: fingerprint(tool, command),
            cwd: session.to_string(),
            agent_id: None,
            agent_type: None,
            background: false,
            unattended: false,
            other_hook: false,
            needs_person: false,
            agent_name: None,
            reason: None,
            repeats: None,
            grants: offers.iter().map(|offer| offer.grant.clone()).collect(),
            no_always: None,
            covered_by: Vec::new(),
            project: None,
            call: Arc::new(ClaudeCall {
                tool: tool.into(),
                input: Arc::new(input.into()),
                offers,
                ..ClaudeCall::default()
            }),
        };
        change(&mut incoming);
        self.asks.push(incoming.clone());
        self.step(SessionChange::Requested(requester(session), Box::new(incoming)));
        WaiterId(self.asks.len() as u64 - 1)
    }

    fn incoming(&mut self, change: impl FnOnce(&mut IncomingRequest)) -> WaiterId {
        self.ask_in(0, "Bash", "make", change)
    }

    fn answer(&mut self, id: RequestId, by_id: bool, answer: Answer) -> Result<(), Code> {
        let source = AnsweredBy { via: Via::Cli, client: String::new() };
        let result = self.broker.answer(id, by_id, answer, source, self.now);
        self.collect();
        result.map(drop).map_err(|refusal| refusal.code)
    }

    fn terminal(&mut self, session: u64, waiting: bool, ago: i64) {
        let terminal = TerminalState {
            waiting,
            since: self.now.wall - ago,
            dialog: waiting.then_some(Dialog::Permission),
        };
        self.step(SessionChange::Terminal(requester(session), terminal));
    }

    fn read(&mut self, session: u64, item: TranscriptItem, ago: i64) {
        let line = TranscriptLine { at: Some(self.now.wall - ago), items: vec![item] };
        let read =
            TranscriptUpdate { session_id: String::new().into(), agent_id: None, line, old: false };
        self.step(SessionChange::Transcript(requester(session), read));
    }

    fn called(&mut self, session: u64, id: &str, command: &str) {
        self.read(
            session,
            TranscriptItem::ToolUse {
                entry: Default::default(),
                id: id.into(),
                label: "".into(),
                fingerprint: fingerprint("Bash", command),
            },
            0,
        );
    }

    fn resulted(&mut self, id: &str, verdict: Verdict, ago: i64) {
        self.read(0, TranscriptItem::ToolResult { id: id.into(), verdict, failure: None }, ago);
    }

    fn pending(&self) -> Vec<RequestId> {
        self.broker.requests().map(|(_, request)| request.id()).collect()
    }

    fn kinds(&self) -> Vec<RequestKind> {
        self.broker.requests().map(|(_, request)| request.kind).collect()
    }
}

const YES_THERE: Verdict = Verdict::Terminal { allowed: true };

#[test]
fn an_answer_with_no_id_waits_for_half_a_second() {
    let mut world = World::new(Fallback::Passthrough);
    world.incoming(|_| {});
    let id = world.pending()[0];
    world.wait(499);
    assert_eq!(world.answer(id, false, Answer::Once), Err(Code::TooSoon));
    world.wait(1);
    assert_eq!(world.answer(id, false, Answer::Once), Ok(()));
    assert_eq!(world.answer(id, true, Answer::Once), Err(Code::UnknownId));
}

#[test]
fn news_of_the_previous_prompt_that_is_read_late_withdraws_nothing() {
    let mut world = World::new(Fallback::Passthrough);
    world.terminal(0, true, 500);
    world.called(0, "earlier", "make");
    let waiter = world.incoming(|_| {});
    world.terminal(0, false, 100);
    world.resulted("earlier", YES_THERE, 50);
    world.step(SessionChange::TurnEnded(SessionKey(0), world.now.wall - 20));
    world.called(0, "this", "make");
    assert_eq!(world.broker.requests().next().unwrap().1.tool_use_id.as_deref(), Some("this"));
    world.read(0, TranscriptItem::ToolStarted { id: "this".into() }, 0);
    assert_eq!(world.finished[&waiter], None);
}

#[test]
fn a_request_that_is_heard_after_another_hook_decided_it_ends_unless_it_was_resumed() {
    for (resume, outcome) in
        [(None, Outcome::Allowed), (Some(RequestId::local(1)), Outcome::Pending)]
    {
        let mut world = World::new(Fallback::Passthrough);
        world.called(0, "t", "make");
        world.resulted("t", Verdict::Hook { allowed: true }, 0);
        world.incoming(|incoming| (incoming.at, incoming.resume) = (incoming.at - 50, resume));
        assert_eq!(Vec::from_iter(world.rows.values().map(|row| row.outcome)), [outcome]);
    }
}

#[test]
fn history_follows_the_terminal_when_it_was_faster() {
    let mut world = World::new(Fallback::Passthrough);
    world.incoming(|_| {});
    let id = world.pending()[0];
    world.answer(id, true, Answer::Deny(None)).unwrap();
    world.called(0, "t", "make");
    world.resulted("t", YES_THERE, 0);
    assert_eq!(
        (world.rows[&id].outcome, world.rows[&id].via),
        (Outcome::Allowed, Some(Via::Terminal))
    );
}

#[test]
fn the_spare_hook_of_identical_calls_gets_only_an_answer_that_all_agree_on() {
    for (first, spare) in [(Answer::Once, Some(Ruling::Allow)), (Answer::Deny(None), None)] {
        let mut world = World::new(Fallback::Passthrough);
        let hooks =
            ["a", "b", "c"].map(|call| (world.called(0, call, "make"), world.incoming(|_| {})).1);
        world.resulted("a", YES_THERE, 0);
        let left = world.pending();
        world.answer(left[0], true, first).unwrap();
        assert!(!world.finished.contains_key(&hooks[0]));
        world.answer(left[1], true, Answer::Once).unwrap();
        assert_eq!((left.len(), &world.finished[&hooks[0]]), (2, &spare));
    }
}

#[test]
fn a_timeout_decides_only_plain_permissions_and_frees_background_ones() {
    for fallback in [Fallback::Passthrough, Fallback::Deny, Fallback::Allow] {
        let mut world = World::new(fallback);
        let plain = world.incoming(|_| {});
        let question = world.ask_in(0, "AskUserQuestion", "", |_| {});
        let hidden =
            world.incoming(|incoming| (background(incoming), incoming.needs_person = true).1);
        world.wait(TIMEOUT - 1);
        assert_eq!(world.pending().len(), 3);
        world.wait(1);
        let allowed = |waiter| {
            world.finished.get(&waiter).map(|ruling| ruling.as_ref().map(|r| *r == Ruling::Allow))
        };
        let expected = match fallback {
            Fallback::Passthrough => [None, None, Some(None)],
            Fallback::Deny => [Some(Some(false)), None, Some(Some(false))],
            Fallback::Allow => [Some(Some(true)), None, Some(None)],
        };
        assert_eq!([plain, question, hidden].map(allowed), expected);
        assert_eq!(
            (world.rows[&world.held[&hidden]].by, world.broker.next_tick()),
            (Some(By::Timeout), None)
        );
    }
}

#[test]
fn a_background_request_ignores_the_main_threads_dialogs_and_turns() {
    let mut world = World::new(Fallback::Passthrough);
    let waiter = world.incoming(background);
    world.terminal(0, true, 0);
    world.wait(1000);
    assert_eq!(world.kinds(), [RequestKind::Permission, RequestKind::Terminal]);
    world.terminal(0, false, 0);
    world.step(SessionChange::TurnEnded(SessionKey(0), world.now.wall));
    assert_eq!(world.kinds(), [RequestKind::Permission]);
    world.step(Input::Reach(Reach::Nobody));
    assert_eq!(world.finished[&waiter], None);
}

#[test]
fn a_background_request_is_released_once_every_surface_has_declined_it() {
    let mut world = World::new(Fallback::Passthrough);
    (0..2).for_each(|surface| world.step(Input::Offers(surface, Some([].into()))));
    world.step(Input::Reach(Reach::Nobody));
    let [declined, _] = ["a", "b"].map(|command| world.ask_in(0, "Bash", command, background));
    let holds = Some([(world.held[&declined], 0)].into());
    world.step(Input::Offers(0, holds.clone()));
    assert_eq!(world.pending().len(), 2);
    world.step(Input::Offers(1, holds));
    assert_eq!(world.finished, BTreeMap::from([(declined, None)]));
}

#[test]
fn a_hold_outlasts_the_timeout_of_a_request_that_comes_back_but_not_its_surface() {
    for surface_goes in [false, true] {
        let (mut world, id) = (World::new(Fallback::Passthrough), RequestId::local(7));
        world.step(Input::Offers(0, Some([(id, 10 * TIMEOUT)].into())));
        let waiter = world.incoming(|incoming| {
            background(incoming);
            (incoming.resume, incoming.at) = (Some(id), incoming.at - 2 * TIMEOUT as i64);
        });
        world.wait(TIMEOUT);
        assert_eq!(world.pending(), [id]);
        if surface_goes {
            world.step(Input::Offers(0, None))
        } else {
            world.wait(9 * TIMEOUT)
        }
        assert_eq!(world.finished[&waiter], None);
    }
}

#[test]
fn a_dialog_is_raised_after_a_second_and_not_again_once_passed() {
    let mut world = World::new(Fallback::Allow);
    world.terminal(0, true, 0);
    world.wait(999);
    assert_eq!(world.kinds(), []);
    world.wait(1);
    world.answer(world.pending()[0], true, Answer::Pass).unwrap();
    world.wait(TIMEOUT);
    assert_eq!(world.kinds(), []);
    world.terminal(0, false, 0);
    world.terminal(0, true, 0);
    world.wait(1000);
    assert_eq!(world.kinds(), [RequestKind::Terminal]);
}

#[test]
fn a_dialog_that_was_answered_from_here_has_five_seconds_to_close() {
    let mut world = World::new(Fallback::Passthrough);
    world.incoming(|_| {});
    world.answer(world.pending()[0], true, Answer::Once).unwrap();
    world.terminal(0, true, 0);
    world.wait(4999);
    assert_eq!(world.kinds(), []);
    world.wait(1);
    assert_eq!(world.kinds(), [RequestKind::Terminal]);
}

#[test]
fn past_the_limits_there_is_no_opinion() {
    let mut world = World::new(Fallback::Allow);
    let large = world.incoming(|incoming| incoming.bytes = 257 << 20);
    let hooks: Vec<_> =
        (0..=MAX_PENDING as u64).map(|n| world.ask_in(n % 20, "Bash", "make", |_| {})).collect();
    assert_eq!(world.finished, BTreeMap::from([(large, None), (hooks[MAX_PENDING], None)]));
}
