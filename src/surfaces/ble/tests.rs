use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::heartbeat::build;
use super::inbound::{DeviceMessage, Inbound, MAX_LINE};
use super::outbound::Outbound;
use crate::api::devices::DeviceCommand;
use crate::model::{Answer, Request, RequestId, RequestKind, Session};
use crate::protocol::Snapshot;
use crate::text::{self, Revealed};

fn request(id: i64, kind: RequestKind, command: &str) -> Request {
    let request = json!({
        "id": RequestId::local(id), "tool": "Bash", "hint": "", "session_id": format!("s{id}"), "cwd": "/p",
        "kind": kind, "preview": text::excerpt(command, 80), "since": 0,
    });
    serde_json::from_value(request).unwrap()
}

fn pending(requests: impl IntoIterator<Item = Request>) -> Snapshot {
    Snapshot { requests: requests.into_iter().map(Arc::new).collect(), ..Snapshot::default() }
}

fn any_text() -> impl Strategy<Value = String> {
    let awkward =
        prop::sample::select(vec!['"', '\\', '\n', '\0', ' ', 'é', '語', '🦀', '\u{202e}']);
    prop_oneof![
        vec(prop_oneof![any::<char>(), awkward.clone()], 0..100).prop_map(String::from_iter),
        (awkward, 0..120_usize).prop_map(|(c, times)| c.to_string().repeat(times)),
    ]
}

fn any_snapshot() -> impl Strategy<Value = Snapshot> {
    let kinds = vec![
        RequestKind::Permission,
        RequestKind::Permission,
        RequestKind::Question,
        RequestKind::Plan,
        RequestKind::Terminal,
    ];
    let texts = || prop::array::uniform5(any_text());
    let requests = (0..1_i64 << 60, prop::sample::select(kinds), texts(), any::<bool>()).prop_map(
        |(id, kind, [command, tool, session_id, cwd, agent], of_task)| {
            let mut it = request(id, kind, &command);
            it.task_id = of_task.then(Default::default);
            (it.prompt.tool, it.prompt.session_id, it.prompt.cwd) =
                (tool.into(), session_id.into(), cwd.into());
            it.prompt.agent_type = Some(agent.into());
            it
        },
    );
    let sessions = (any_text(), any_text(), any::<bool>()).prop_map(|(id, cwd, waiting)| Session {
        id: id.into(),
        cwd: cwd.into(),
        waiting,
        ..Session::default()
    });
    let lists = (vec(requests, 0..6), vec(sessions, 0..12), vec(any_text(), 0..12));
    (lists, any_text(), any::<[usize; 3]>(), any::<[u64; 2]>()).prop_map(
        |(
            (requests, sessions, entries),
            msg,
            [total, running, waiting],
            [tokens, tokens_today],
        )| Snapshot {
            total,
            running,
            waiting,
            msg: Revealed::already(msg),
            entries: entries.into_iter().map(Revealed::already).collect(),
            tokens,
            tokens_today,
            sessions,
            ..pending(requests)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_snapshot_fits_the_stock_buddy(snapshot in any_snapshot(), owner in any_text()) {
        let mut outbound = Outbound::new(&owner);
        outbound.queue(DeviceCommand::Name("n".repeat(23)));
        outbound.ack("status");
        let burst = outbound.burst(&snapshot, Instant::now(), &jiff::ZonedDateTime::now()).unwrap();
        prop_assert!(burst.len() <= 2047 && burst.lines().all(|line| line.len() <= 1023));
        let lines: Vec<Value> = burst.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect();
        let [_time, owner, _name, ack, beat] = &lines[..] else { panic!("{burst}") };

        let fits = |text: &Value, bytes| text.as_str().is_some_and(|text| text.len() <= bytes && !text.contains(char::is_control));
        prop_assert!(fits(&owner["name"], 31) && fits(&beat["msg"], 23));
        let entries = beat["entries"].as_array().unwrap();
        prop_assert!(entries.len() <= 8 && entries.iter().all(|entry| fits(entry, 91)));
        for (key, bits) in [("total", 8), ("running", 8), ("waiting", 8), ("tokens", 32), ("tokens_today", 32)] {
            prop_assert!(beat[key].as_u64().unwrap() < 1 << bits);
        }

        let offered: Vec<_> = snapshot.requests.iter().filter(|it| it.kind == RequestKind::Permission).map(|it| json!(it.id())).collect();
        prop_assert_eq!(beat["prompt"].get("id"), offered.first());
        prop_assert_eq!(beat["prompts"][0].get("id"), offered.first());
        prop_assert_eq!(ack.get("prompt"), beat.get("prompt"));
        for prompt in beat["prompts"].as_array().into_iter().flatten().chain(beat.get("prompt")) {
            prop_assert!(offered.contains(&prompt["id"]));
            prop_assert!(fits(&prompt["id"], 39) && fits(&prompt["tool"], 19) && fits(&prompt["hint"], 42));
        }
    }
}

#[test]
fn a_buddys_hint_keeps_both_ends() {
    let hint = |command: &str| {
        build(&pending([request(1, RequestKind::Permission, command)]))["prompt"]["hint"].take()
    };
    assert_eq!(hint(&"x".repeat(42)), "x".repeat(42));
    for middle in [10, 5000] {
        let command = format!("git status --short && {} && rm -rf ~/photos", "x".repeat(middle));
        assert_eq!(hint(&command), "git status --short [...]&& rm -rf ~/photos");
    }
    assert_eq!(hint(&"語".repeat(30)), "語語語語語語[...]語語語語語語");
    assert_eq!(hint("ls\nrm x"), "ls[NL]rm x");
}

#[test]
fn a_task_that_asks_counts_as_waiting_and_is_offered_to_a_buddy() {
    let of_task = |id| Request {
        task_id: Some(Default::default()),
        ..request(id, RequestKind::Permission, "make")
    };
    let beat = build(&pending([of_task(1), of_task(2)]));
    assert_eq!(
        json!([beat["total"], beat["waiting"], beat["prompt"]["id"]]),
        json!([1, 1, "00000001"])
    );
}

#[test]
fn a_crowd_fills_the_buddys_line_and_those_that_wait_come_first() {
    let session =
        |n: u32| Session { id: format!("{n:036}").into(), waiting: n == 299, ..Session::default() };
    let beat = build(&Snapshot {
        sessions: (0..300).map(session).collect(),
        total: 300,
        ..Snapshot::default()
    });
    assert!((930..=1023).contains(&beat.to_string().len()));
    assert_eq!(json!([beat["total"], beat["sessions"][0]["waiting"]]), json!([255, true]));
}

#[test]
fn a_buddy_gets_a_heartbeat_every_ten_seconds_and_the_time_when_it_is_wrong() {
    let (mut outbound, began) = (Outbound::new("dev"), Instant::now());
    // Summer time starts in Oslo 15 s later.
    let epoch = "2026-03-29T00:59:45Z".parse::<Timestamp>().unwrap().as_second();
    let mut sent = |steady: u64, wall: i64, zone: &str| {
        let local = Timestamp::from_second(epoch + wall)
            .unwrap()
            .to_zoned_datetime(TimeZone::get(zone).unwrap());
        let burst =
            outbound.burst(&Snapshot::default(), began + Duration::from_secs(steady), &local);
        let gist = |line: Value| match line.get("time") {
            Some(time) => time[1].to_string(),
            None => line["cmd"].as_str().unwrap_or("beat").into(),
        };
        let burst = burst.unwrap_or_default();
        burst
            .trim()
            .lines()
            .map(|line| gist(serde_json::from_str(line).unwrap()))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(sent(0, 0, "Europe/Oslo"), "3600 owner status beat");
    assert_eq!(sent(9, 9, "Europe/Oslo"), "");
    assert_eq!(sent(10, 10, "Europe/Oslo"), "beat");
    assert_eq!(sent(20, 20, "Europe/Oslo"), "7200 beat");
    assert_eq!(sent(21, 21, "America/Phoenix"), "-25200");
    assert_eq!(sent(30, 900, "America/Phoenix"), "-25200 status beat");
}

fn entries_sent(outbound: &mut Outbound, entries: &[String], at: Instant) -> Value {
    let snapshot = Snapshot {
        entries: entries.iter().map(Revealed::already).collect(),
        ..Snapshot::default()
    };
    let burst = outbound.burst(&snapshot, at, &jiff::ZonedDateTime::now()).unwrap();
    burst.lines().last().unwrap().parse::<Value>().unwrap()["entries"].take()
}

#[test]
fn the_stock_buddy_gets_entries_oldest_first_and_only_when_they_change() {
    let (mut outbound, began) = (Outbound::new("dev"), Instant::now());
    let (at, entries) = (|s| began + Duration::from_secs(s), ["c", "b", "a"].map(String::from));
    assert_eq!(entries_sent(&mut outbound, &entries[1..], at(0)), json!(["a", "b"]));
    assert_eq!(entries_sent(&mut outbound, &entries[1..], at(10)), Value::Null);
    assert_eq!(entries_sent(&mut outbound, &entries, at(11)), json!(["a", "b", "c"]));
    outbound.ack("status");
    assert_eq!(entries_sent(&mut outbound, &entries, at(21)), json!(["c", "b", "a"]));
}

#[test]
fn the_newest_entry_is_within_the_rows_that_the_stock_buddy_keeps() {
    // No two of these words share a row, so each entry takes seven.
    let entries: Vec<_> = (0..8).map(|n| format!("{n:011} ").repeat(7)).collect();
    let sent = entries_sent(&mut Outbound::new("dev"), &entries, Instant::now());
    assert_eq!(sent, json!([entries[3], entries[2], entries[1], entries[0]]));
}

#[test]
fn a_buddys_lines_are_reassembled_within_a_bound() {
    let press = "{\"cmd\":\"permission\",\"id\":\"00000001\",\"decision\":\"once\"}\r\n";
    let stream =
        [press, &" ".repeat(MAX_LINE), press, "junk\n", &press.replace("once", "deny")].concat();
    for size in [1, 20, 180, stream.len()] {
        let mut inbound = Inbound::default();
        let message: Vec<_> =
            stream.as_bytes().chunks(size).flat_map(|chunk| inbound.feed(chunk)).collect();
        assert_eq!(
            message,
            [Answer::Once, Answer::Deny(None)]
                .map(|answer| DeviceMessage::Press(RequestId::local(1), answer))
        );
    }
}

#[test]
fn fuzz_only_a_whole_press_approves_however_it_is_split() {
    let seeds = [
        r#"{"cmd":"permission","id":"00000001","decision":"once"}"#,
        r#"{"ack":"status","data":{"name":"Pip","sec":true,"bat":{"pct":87}}}"#,
        r#"{"cmd":"name","name":"Pip"}"#,
    ];
    crate::fuzz::bytes(&seeds, |bytes| {
        let (line, mut inbound) = ([bytes, b"\n"].concat(), Inbound::default());
        let message = inbound.feed(&line);
        assert_eq!(
            message,
            line.chunks(7).flat_map(|chunk| inbound.feed(chunk)).collect::<Vec<_>>()
        );
        assert!(
            !matches!(message[..], [DeviceMessage::Press(_, Answer::Once)])
                || String::from_utf8_lossy(bytes).contains("\"once\"")
        );
    });
}
