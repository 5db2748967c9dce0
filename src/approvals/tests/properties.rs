//! What holds for the broker after any sequence of inputs.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
enum Op {
    Ask { session: u64, tool: &'static str, command: &'static str, flags: [bool; 4] },
    Answer(usize, bool, Answer),
    HookGone(usize),
    Dismissed(usize),
    Called(u64, &'static str, &'static str),
    Read(u64, TranscriptItem, i64),
    TerminalState(u64, bool, i64),
    TurnEnded(SessionKey),
    Prompted(SessionKey),
    SubAgentStopped(SessionKey),
    Ended(SessionKey),
    Reachable(bool),
    Wait(u64),
}

fn op() -> impl Strategy<Value = Op> {
    use prop::sample::select;
    let (session, index, ago) = (|| 0..2_u64, || 0..12_usize, || select(vec![0, 0, 200]));
    let (command, call) =
        (|| select(vec!["make", "make", "a | b"]), || select(vec!["t1", "t2", "t3"]));
    let tool = select(vec!["Bash", "Bash", "Bash", "Bash", "AskUserQuestion", "ExitPlanMode"]);
    let flags = [0.3, 0.1, 0.2, 0.1].map(prop::bool::weighted);
    let answer = select(vec![
        Answer::Once,
        Answer::Grant(Grant::EXACT.into()),
        Answer::Deny(None),
        Answer::Pass,
    ]);
    let verdict = select(vec![
        YES_THERE,
        Verdict::Hook { allowed: true },
        Verdict::Settings,
        Verdict::Unknown { failed: true },
    ]);
    let item =
        (call(), prop::option::weighted(0.8, verdict)).prop_map(|(id, verdict)| match verdict {
            Some(verdict) => TranscriptItem::ToolResult { id: id.into(), verdict, failure: None },
            None => TranscriptItem::ToolStarted { id: id.into() },
        });
    let other = session().prop_map(SessionKey).prop_flat_map(|key| {
        select(vec![
            Op::TurnEnded(key),
            Op::Prompted(key),
            Op::SubAgentStopped(key),
            Op::Ended(key),
            Op::Reachable(false),
            Op::Reachable(true),
        ])
    });
    prop_oneof![
        5 => (session(), tool, command(), flags).prop_map(|(session, tool, command, flags)| Op::Ask { session, tool, command, flags }),
        4 => (index(), any::<bool>(), answer).prop_map(|(n, by_id, answer)| Op::Answer(n, by_id, answer)),
        1 => index().prop_map(Op::HookGone),
        1 => index().prop_map(Op::Dismissed),
        3 => (session(), call(), command()).prop_map(|(session, id, command)| Op::Called(session, id, command)),
        3 => (session(), item, ago()).prop_map(|(session, item, ago)| Op::Read(session, item, ago)),
        2 => (session(), any::<bool>(), ago()).prop_map(|(session, waiting, ago)| Op::TerminalState(session, waiting, ago)),
        1 => other,
        2 => select(vec![1, 600, 1000, TIMEOUT]).prop_map(Op::Wait),
    ]
}

/// Plays `op`, and checks that what it allows was allowed by name or by the fallback.
fn play(world: &mut World, op: Op, fallback: Fallback, answered: &mut BTreeSet<RequestId>) {
    let ended_before: BTreeSet<_> = world.finished.keys().copied().collect();
    let pending_before = world.pending();
    // Settled ones too, newest first.
    let nth = |world: &World, n: usize| world.rows.keys().rev().nth(n).copied().unwrap_or_default();
    let (mut approved, waited) = (None, matches!(op, Op::Wait(_)));
    match op {
        Op::Ask { session, tool, command, flags: [hidden, unattended, needs_person, twin] } => {
            world.ask_in(session, tool, command, |incoming| {
                (incoming.unattended, incoming.needs_person, incoming.origin) =
                    (unattended, needs_person, twin.to_string());
                hidden.then(|| background(incoming));
            });
        }
        Op::Answer(n, by_id, answer) => {
            let (id, yes) = (nth(world, n), matches!(answer, Answer::Once | Answer::Grant(_)));
            if world.answer(id, by_id, answer).is_ok() {
                assert!(pending_before.contains(&id) && answered.insert(id), "settled twice");
                approved = yes.then_some(id);
            } else {
                assert_eq!(world.pending(), pending_before, "a refusal changed something");
            }
        }
        Op::HookGone(n) => world.step(SessionChange::WaiterGone(WaiterId(n as u64))),
        Op::Dismissed(n) => world.step(Input::Dismissed(nth(world, n))),
        Op::Called(session, id, command) => world.called(session, id, command),
        Op::Read(session, item, ago) => world.read(session, item, ago),
        Op::TerminalState(session, waiting, ago) => world.terminal(session, waiting, ago),
        Op::TurnEnded(key) => world.step(SessionChange::TurnEnded(key, i64::MAX)),
        Op::Prompted(key) => world.step(SessionChange::Prompted(key, i64::MAX)),
        Op::SubAgentStopped(key) => world.step(SessionChange::SubAgentStopped(key, "a".into())),
        Op::Ended(key) => world.step(SessionChange::Ended(key)),
        Op::Reachable(reachable) => {
            world.step(Input::Reach(if reachable { Reach::Program } else { Reach::Nobody }))
        }
        Op::Wait(ms) => world.wait(ms),
    }
    let ask_of = |waiter: &WaiterId| &world.asks[waiter.0 as usize];
    let same_call = |a: &IncomingRequest, b: &IncomingRequest| {
        (a.fingerprint, &a.agent_id, &a.cwd) == (b.fingerprint, &b.agent_id, &b.cwd)
    };
    let mut allowed = world.finished.iter().filter(|(waiter, ruling)| {
        !ended_before.contains(waiter) && matches!(ruling, Some(Ruling::Allow | Ruling::Grant(_)))
    });
    let justified = |waiter: &WaiterId| {
        let incoming = ask_of(waiter);
        let overdue = waited && world.now.wall - incoming.at >= TIMEOUT as i64;
        approved == Some(world.held[waiter])
            || fallback == Fallback::Allow && overdue && !incoming.needs_person
    };
    let all: Vec<_> = allowed.clone().map(|(waiter, _)| waiter).collect();
    assert!(allowed.all(|(waiter, _)| {
        // A spare hook's own request has ended, and an identical call was just approved.
        let spare = !pending_before.contains(&world.held[waiter])
            && all.iter().any(|other| justified(other) && same_call(ask_of(waiter), ask_of(other)));
        ask_of(waiter).tool == "Bash" && (justified(waiter) || spare)
    }));
}

/// Every hook that still waits stands for a request that can be answered, and one whose prompt is
/// hidden has a deadline.
fn check_no_hook_is_stranded(world: &World) {
    let pending = world.pending();
    // Another hook may decide it first.
    let is_shown_soon = |id| {
        let wakes_soon = world.broker.next_tick().is_some_and(|due| due <= world.now.steady + 1000);
        world.broker.detail(id).is_some() && wakes_soon
    };
    let waiting =
        || world.asks.iter().filter(|incoming| !world.finished.contains_key(&incoming.waiter));
    for incoming in waiting() {
        let answerable = |other: &IncomingRequest| {
            let id = world.held[&other.waiter];
            other.fingerprint == incoming.fingerprint
                && other.cwd == incoming.cwd
                && (pending.contains(&id) || is_shown_soon(id))
        };
        assert!(waiting().any(answerable));
        if incoming.background {
            assert!(
                world.now.wall - incoming.at < TIMEOUT as i64 + 1000
                    && world.broker.next_tick().is_some()
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn in_any_order_each_request_settles_once_and_only_as_answered(
        fallback in prop::sample::select(vec![Fallback::Passthrough, Fallback::Deny, Fallback::Allow]),
        ops in prop::collection::vec(op(), 1..80),
    ) {
        let (mut world, mut answered) = (World::new(fallback), BTreeSet::new());
        for op in ops {
            play(&mut world, op, fallback, &mut answered);
            check_no_hook_is_stranded(&world);
        }
        (0..2).for_each(|session| world.step(SessionChange::Ended(SessionKey(session))));
        prop_assert_eq!(world.finished.len(), world.asks.len());
        prop_assert!(world.rows.values().all(|row| row.outcome != Outcome::Pending));
        prop_assert_eq!(world.broker.next_tick(), None);
    }
}
