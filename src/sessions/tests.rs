use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::*;
use crate::agents::claude::hook::{Environment, Payload};
use crate::agents::claude::registry::Entry;
use crate::model::{
    Inbox, SendStatus, SessionState, TranscriptItem, TranscriptLine, TranscriptUpdate,
};

const GRACE: u64 = 10_000;

struct World {
    sessions: Sessions,
    now: Now,
    env: Environment,
}

impl World {
    fn new() -> Self {
        let env = Environment { pid: Some(7), ..Environment::default() };
        Self {
            sessions: Sessions { done_grace_ms: GRACE, ..Sessions::default() },
            now: Now { set_by: 0, wall: 1_000_000, steady: 0 },
            env,
        }
    }

    fn hook(&mut self, session: &str, event: &str, mut fields: Value) {
        (fields["session_id"], fields["hook_event_name"]) = (session.into(), event.into());
        let payload: Payload = serde_json::from_value(fields).unwrap();
        self.now.wall += 1;
        self.sessions.on_session_event(&payload.into_event(&self.env, self.now.wall), self.now);
    }

    fn registry(&mut self, pid: u32, session: &str, status: &str) {
        self.now.wall += 1;
        let waiting_for = (status == "waiting").then(|| "permission prompt".into());
        let (session_id, status) = (session.into(), Some(status.into()));
        let entry = Entry { pid, session_id, status, waiting_for, ..Entry::default() };
        self.sessions.on_status(entry.into_status("/t".into(), self.now.wall), self.now);
    }

    fn pass(&mut self, ms: u64) {
        self.now = Now { set_by: 0, wall: self.now.wall + ms as i64, steady: self.now.steady + ms };
        if self.sessions.next_tick().is_some_and(|due| due <= self.now.steady) {
            self.sessions.tick(self.now, |_| Vec::new());
        }
    }

    /// Returns how many turns were announced as done.
    fn wait(&mut self, ms: u64) -> usize {
        self.pass(ms);
        std::mem::take(&mut self.sessions.out.effects)
            .iter()
            .filter(|e| matches!(e, Effect::Emit(Event::Done(_))))
            .count()
    }

    fn listed(&self) -> Vec<(String, SessionState)> {
        let views = self.sessions.view(self.now).sessions.into_iter().map(|it| it.1.finish());
        views.map(|view| (view.id.to_string(), view.state)).collect()
    }
}

#[test]
fn done_comes_once_after_the_grace() {
    let mut world = World::new();
    world.hook("s", "UserPromptSubmit", json!({}));
    world.hook("s", "Stop", json!({}));
    assert_eq!([GRACE - 1, 1, GRACE].map(|ms| world.wait(ms)), [0, 1, 0]);
    assert_eq!(world.sessions.next_tick(), None);
}

#[test]
fn done_waits_for_a_status_that_still_shows_a_dialog() {
    let mut world = World::new();
    world.hook("s", "UserPromptSubmit", json!({}));
    world.registry(7, "s", "waiting");
    world.hook("s", "Stop", json!({}));
    assert_eq!(world.wait(GRACE), 0);
    world.registry(7, "s", "idle");
    assert_eq!(world.wait(0), 1);
}

struct OpenInbox;

impl Inbox for OpenInbox {
    fn deliver(&self, _: u64, _: String) -> BoxFuture<'static, std::io::Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn is_same(&self, sent: &str, seen: &str) -> bool {
        sent == seen
    }

    fn explain(&self, _: SendStatus) -> Option<&'static str> {
        None
    }
}

#[test]
fn a_message_is_refused_only_after_a_long_silence() {
    for (turn_ends_at, trace_at, expected) in [
        (None, 11, &["Queued"][..]),
        (None, 13, &["Refused"]),
        (Some(2), 4, &["Delivered", "Unknown"]),
        (Some(2), 7, &["Delivered", "Unknown"]),
    ] {
        let mut world = World::new();
        world.registry(7, "s", "idle");
        let (key, inbox) = (*world.sessions.live.keys().next().unwrap(), Arc::new(OpenInbox));
        world.sessions.out.messages.add(key, "s".into(), inbox, "go".into(), None, world.now);
        for second in 0..20 {
            let out = &mut world.sessions.out;
            if turn_ends_at == Some(second) {
                out.messages.on_turn_ended(key, world.now.wall, world.now);
            } else if trace_at == second {
                out.messages.on_enqueued(key, "go", &mut out.effects);
            }
            world.pass(1000);
        }
        let reports = world.sessions.out.effects.iter().filter_map(|effect| match effect {
            Effect::Sent(sent) => Some(format!("{:?}", sent.status)),
            Effect::Replied(reply) => Some(format!("{:?}", reply.outcome)),
            _ => None,
        });
        assert_eq!(Vec::from_iter(reports), expected, "a trace after {trace_at} s");
    }
}

#[test]
fn a_reply_outlasts_a_refused_stop_with_a_late_status_and_comes_with_none() {
    let cases = [("idle", true), ("waiting", true), ("idle", false), ("waiting", false)];
    for (stale, is_read_again) in cases {
        let mut world = World::new();
        world.registry(7, "s", stale);
        let (key, inbox) = (*world.sessions.live.keys().next().unwrap(), Arc::new(OpenInbox));
        world.sessions.out.messages.add(key, "s".into(), inbox, "go".into(), None, world.now);
        world.hook("s", "UserPromptSubmit", json!({"prompt": "go"}));
        world.hook("s", "Stop", json!({"last_assistant_message": "first"}));
        if is_read_again {
            world.registry(7, "s", "busy");
            world.pass(GRACE);
            world.hook("s", "Stop", json!({"last_assistant_message": "second"}));
            world.registry(7, "s", "idle");
        }
        world.pass(GRACE);
        let replies = world.sessions.out.effects.iter().filter_map(|effect| match effect {
            Effect::Replied(reply) => Some(reply.text.raw()),
            _ => None,
        });
        let expected = if is_read_again { "second" } else { "first" };
        assert_eq!(Vec::from_iter(replies), [expected], "{stale}");
    }
}

#[test]
fn a_turn_that_ends_like_the_last_counts_though_the_status_speaks_first() {
    let mut world = World::new();
    for _ in 0..2 {
        world.hook("s", "UserPromptSubmit", json!({}));
        world.registry(7, "s", "idle");
        // It is hooked twice.
        (0..2).for_each(|_| world.hook("s", "Stop", json!({"last_assistant_message": "same"})));
    }
    let effects = world.sessions.out.effects.iter();
    assert_eq!(effects.filter(|it| matches!(it, Effect::Emit(Event::Turn(_)))).count(), 2);
}

#[test]
fn done_does_not_come_for_a_session_that_needs_nobody() {
    let agent = json!({"background_tasks": [{"id": "a", "type": "subagent", "status": "running"}]});
    let cases: [&dyn Fn(&mut World); 4] = [
        &|world| {
            world.hook("s", "Stop", json!({}));
            world.hook("s", "UserPromptSubmit", json!({}));
            world.registry(7, "s", "idle");
        },
        &|world| {
            world.hook("s", "Stop", agent.clone());
            world.registry(7, "s", "idle");
        },
        &|world| {
            world.env.unattended = true;
            world.hook("s", "Stop", json!({}));
        },
        // Another hook has refused the stop.
        &|world| {
            world.registry(7, "s", "busy");
            world.hook("s", "Stop", json!({}));
        },
    ];
    for (n, case) in cases.iter().enumerate() {
        let mut world = World::new();
        case(&mut world);
        assert_eq!(world.wait(2 * GRACE), 0, "case {n}");
    }
}

#[test]
fn clear_leaves_no_ghost_whichever_source_speaks_first() {
    let steps: [fn(&mut World); 4] = [
        |world| world.hook("old", "SessionEnd", json!({})),
        |world| world.hook("new", "SessionStart", json!({})),
        |world| world.registry(7, "old", "idle"),
        |world| world.registry(7, "new", "idle"),
    ];
    for order in
        [[0, 1, 2, 3], [0, 2, 1, 3], [0, 2, 3, 1], [2, 0, 1, 3], [2, 0, 3, 1], [2, 3, 0, 1]]
    {
        let mut world = World::new();
        world.registry(7, "old", "busy");
        order.iter().for_each(|&step| steps[step](&mut world));
        world.hook("old", "SubagentStop", json!({"agent_id": "a"}));
        assert_eq!(world.listed(), [("new".into(), SessionState::Idle)], "{order:?}");
    }
}

#[test]
fn two_terminals_on_one_session_are_two_sessions() {
    let mut world = World::new();
    world.registry(7, "s", "busy");
    world.registry(8, "s", "idle");
    assert_eq!(world.listed().len(), 2);
    world.sessions.on_exit(7);
    assert_eq!(world.listed(), [("s".into(), SessionState::Idle)]);
    assert!(
        !world
            .sessions
            .out
            .effects
            .iter()
            .any(|e| matches!(e, Effect::Watch(WatchRequest::Unfollow { .. })))
    );
}

#[test]
fn with_no_registry_the_transcript_tells_of_escape() {
    let mut world = World::new();
    world.hook("s", "UserPromptSubmit", json!({}));
    assert_eq!(world.listed(), [("s".into(), SessionState::Busy)]);
    let line = TranscriptLine { at: None, items: vec![TranscriptItem::Interrupted] };
    world.sessions.on_event(
        AgentEvent::Transcript(TranscriptUpdate {
            session_id: "s".into(),
            agent_id: None,
            line,
            old: false,
        }),
        world.now,
    );
    assert_eq!(world.listed(), [("s".into(), SessionState::Idle)]);
}

#[test]
fn a_session_with_no_known_process_is_forgotten_after_an_hour() {
    let mut world = World::new();
    world.env.pid = None;
    world.hook("s", "SessionStart", json!({}));
    world.wait(FORGET_AFTER_MS - 1);
    assert_eq!(world.listed().len(), 1);
    world.wait(1);
    assert_eq!(world.listed(), []);
}
