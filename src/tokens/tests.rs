use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::ledger::Ledger;
use super::table::{Origin, Table};
use super::*;
use crate::config::PriceList;
use crate::model::{Grouping, Groupings, TokenQuery};
use crate::store;

struct Disk(tempfile::TempDir);

impl Disk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join("projects/-p").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        OpenOptions::new()
            .append(true)
            .create(true)
            .open(self.path(name))
            .unwrap()
            .write_all(bytes.as_ref())
            .unwrap();
    }

    /// Opens the ledger and scans, as a starting daemon does.
    fn scan(&self) -> Ledger {
        let db =
            store::open(&self.0.path().join("db"), store::LEDGER, |why| panic!("{why}")).unwrap();
        db.pragma_update(None, "synchronous", false).unwrap();
        let mut ledger = Ledger::new(
            Table(db),
            Origin { since: 0, carried: 0 },
            Default::default(),
            PriceList::with(&[]),
        )
        .unwrap();
        ledger.add_root(
            self.0.path().join("projects"),
            &crate::agents::claude::token_usage::Transcripts,
        );
        ledger.catch_up(None).unwrap();
        ledger
    }

    /// `key=output` for each row.
    fn by(&self, by: Grouping) -> String {
        let ledger = self.scan();
        let report = report::report(
            &ledger.table,
            &ledger.prices,
            &TokenQuery { by: Groupings { first: by, second: None }, ..TokenQuery::default() },
        )
        .unwrap();
        assert_eq!(ledger.totals.view(&Default::default(), 0).all, report.totals.counts.output);
        report
            .rows
            .iter()
            .map(|row| format!("{}={}", row.key, row.spent.counts.output))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

const REAL: &str = "msg_01AbCdEfGhIjKlMnOpQrStUv";
const USER: &str = "{\"type\":\"user\"}\n";

/// The `n`th assistant line of session `s`, with `more` at its top level.
fn said(n: u32, id: &str, (input, output): (u32, u32), more: Value) -> String {
    let stop = (output > 1).then_some("end_turn");
    let usage =
        json!({"input_tokens": input, "output_tokens": output, "iterations": more["iterations"]});
    let mut line = json!({
        "type": "assistant", "uuid": format!("u{n}"), "timestamp": "2026-12-01T10:00:00Z", "cwd": "/p/sub", "sessionId": "s",
        "message": {"id": id, "model": "m", "stop_reason": stop, "usage": usage, "content": [{"text": "naïve \"usage\":{"}]},
    });
    line.as_object_mut()
        .unwrap()
        .extend(more.as_object().into_iter().flatten().map(|(k, v)| (k.clone(), v.clone())));
    format!("{line}\n")
}

/// The test cases, each with its true number of output tokens.
fn cases() -> Vec<(&'static str, String, u64)> {
    let plain = |n, id, usage| said(n, id, usage, json!({}));
    let with = |n, id, usage, key: &str, value: Value| said(n, id, usage, json!({key: value}));
    let reference = |n, name: &str| with(n, REAL, (5, 40), "requestRef", name.into());
    let request = |n, id, input, name: &str| with(n, id, (input, 40), "requestId", name.into());
    let block = |n, index: u32| with(n, "gw2", (5, 40), "apiBlockIndex", index.into());
    let steps = json!([{"type": "message", "output_tokens": 40}, {"type": "advisor_message", "model": "wise", "output_tokens": 7}]);
    let advised = |n| with(n, "adv", (5, 40), "iterations", steps.clone());
    let user = || USER.to_owned();
    vec![
        (
            "blocks with placeholders",
            [plain(1, REAL, (5, 1)), user(), plain(2, REAL, (5, 40)), plain(3, REAL, (5, 40))]
                .concat(),
            40,
        ),
        (
            "a gateway's blocks",
            [
                plain(4, "gw", (0, 1)),
                plain(5, "gw", (5, 1)),
                user(),
                plain(6, "gw", (5, 40)),
                plain(7, "gw", (5, 40)),
            ]
            .concat(),
            40,
        ),
        (
            "a gateway's calls",
            [plain(8, "gw1", (5, 40)), user(), plain(9, "gw1", (5, 40)), plain(10, "gw1", (6, 40))]
                .concat(),
            120,
        ),
        ("numbered blocks", [block(11, 0), user(), block(12, 1), block(13, 0)].concat(), 80),
        (
            "a constant id that looks real",
            [reference(14, "a"), reference(15, "a"), reference(16, "b")].concat(),
            80,
        ),
        (
            "a replay",
            [
                request(17, "side", 5, "a"),
                user(),
                said(18, "side", (5, 40), json!({"requestId": "b", "isSidechain": true})),
            ]
            .concat(),
            40,
        ),
        (
            "a constant id and equal counts",
            [25, 26, 27].map(|n| request(n, "gw4", 5, &n.to_string())).concat(),
            120,
        ),
        (
            "a constant id with request ids",
            [request(19, "gw3", 5, "a"), request(20, "gw3", 6, "b")].concat(),
            80,
        ),
        ("an advisor", [advised(21), advised(22)].concat(), 47),
        ("an API error", plain(23, "uuid", (0, 0)), 0),
        ("another type", with(24, "other", (5, 40), "type", "progress".into()), 0),
    ]
}

#[test]
fn each_call_counts_once_also_with_a_copy() {
    for (name, lines, output) in cases() {
        let disk = Disk::new();
        for file in ["s.jsonl", "copy.jsonl"] {
            disk.append(file, &lines);
            assert_eq!(
                disk.scan().totals.view(&Default::default(), 0).all,
                output,
                "{name} in {file}"
            );
        }
    }
}

#[test]
fn calls_belong_to_the_original_session_and_the_folder_that_it_began_in() {
    let disk = Disk::new();
    let line = |n, output, more| said(n, &format!("{REAL}{n}"), (5, output), more);
    disk.append("s.jsonl", line(1, 100, json!({})));
    disk.append("s/subagents/workflows/wf/agent-a.jsonl", line(2, 20, json!({"agentId": "a"})));
    let forked = json!({"sessionId": "fork"});
    let of_deleted = json!({"sessionId": "fork", "requestSessionId": "deleted"});
    disk.append(
        "fork.jsonl",
        [line(1, 100, forked.clone()), line(3, 4, of_deleted), line(4, 3, forked)].concat(),
    );
    let record = |part: &str, fields| {
        format!("{}\n", json!({"uuid": part, "sessionId": "s", "attachment": {part: fields}}))
    };
    for (part, fields) in
        [("sent", json!({"model": "small"})), ("came", json!({"usage": {"output_tokens": 9}}))]
    {
        disk.append("s/subagents/model-calls/calls.jsonl.record", record(part, fields));
        disk.scan();
    }
    assert_eq!(disk.by(Grouping::Session), "s=129 deleted=4 fork=3");
    assert_eq!(disk.by(Grouping::Model), "m=127 small=9");
    assert!(disk.by(Grouping::Project).starts_with("/p=127"));
}

#[test]
fn damage_is_survived_and_counted() {
    let disk = Disk::new();
    let line = |n| said(n, &format!("{REAL}{n}"), (5, 10), json!({}));
    let not_utf8: Vec<_> = line(2)
        .replace("/p/sub", "/p/~")
        .replace('ï', "~")
        .bytes()
        .map(|b| if b == b'~' { 0xff } else { b })
        .collect();
    disk.append("s.jsonl", format!("\u{feff}{}", line(1).replace('\n', "\r\n")));
    disk.append("s.jsonl", not_utf8);
    disk.append("s.jsonl", line(3).replace('ï', "\\ud83d").replace("/sub", "/\\ud83d"));
    disk.append("s.jsonl", "\n{\"type\":\"later\",\"message\":\"text\",\"usage\":1}\n");
    disk.append(
        "s.jsonl",
        [
            "garbage\n",
            &line(4)[..200],
            "\n",
            &line(5).replace(":10", ":-1"),
            &"x".repeat(crate::sys::tail::MAX_LINE + 1),
            "\n",
        ]
        .concat(),
    );
    disk.append("s.jsonl", line(6) + line(7).trim_end());
    let ledger = disk.scan();
    assert_eq!(
        (ledger.totals.view(&Default::default(), 0).all, ledger.table.unreadable_lines().unwrap()),
        (40, 4)
    );

    fs::write(disk.path("s.jsonl"), line(1) + &line(8)).unwrap();
    assert_eq!(disk.scan().table.unreadable_lines().unwrap(), 0);
    fs::write(disk.path("s.jsonl"), line(1) + &line(9) + USER).unwrap();
    assert_eq!(disk.by(Grouping::Session), "s=60");
    fs::rename(disk.path("s.jsonl"), disk.path("moved.jsonl")).unwrap();
    assert_eq!(disk.by(Grouping::Session), "s=60");
    fs::remove_dir_all(disk.path("")).unwrap();
    assert_eq!(disk.by(Grouping::Session), "s=60");
}

#[test]
fn an_answer_with_a_renamed_field_is_counted_as_unreadable() {
    let line = said(1, REAL, (5, 10), json!({}))
        .replace(r#""model":"m""#, r#""model":"m","role":"assistant""#);
    for (field, unreadable) in
        [("none", 0), ("usage", 1), ("message", 1), ("type", 1), ("output_tokens", 1)]
    {
        let disk = Disk::new();
        disk.append("s.jsonl", line.replace(&format!("\"{field}\":"), "\"renamed\":"));
        assert_eq!(disk.scan().table.unreadable_lines().unwrap(), unreadable, "{field}");
    }
}

#[test]
fn a_commit_that_fails_moves_no_read_position() {
    let disk = Disk::new();
    let mut ledger = disk.scan();
    disk.append("s.jsonl", said(1, REAL, (5, 40), json!({})));
    ledger
        .table
        .0
        .execute_batch(
            "CREATE TEMP TRIGGER full BEFORE INSERT ON calls BEGIN SELECT raise(FAIL, 'full'); END",
        )
        .unwrap();
    assert!(ledger.catch_up(None).is_err() && ledger.totals.view(&Default::default(), 0).all == 0);
    assert_eq!(disk.scan().totals.view(&Default::default(), 0).all, 40);
}

/// Keys are stored, so a change to them would count every call again.
#[test]
fn keys_never_change() {
    let disk = Disk::new();
    disk.append("s.jsonl", cases().into_iter().map(|case| case.1).collect::<String>());
    let mut folded = 0;
    disk.scan()
        .table
        .each_call(0..i64::MAX, |call| {
            folded ^= call.key;
            Ok(())
        })
        .unwrap();
    assert_eq!(folded, 3_682_202_575_544_652_341);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_split_into_appends_with_restarts_gives_the_same_totals(steps in prop::collection::vec((1..1500_usize, any::<bool>()), 0..20)) {
        let (text, output) = cases().into_iter().fold((String::new(), 0), |(text, sum), case| (text + &case.1, sum + case.2));
        let (disk, mut rest) = (Disk::new(), text.as_bytes());
        let mut ledger = disk.scan();
        for (length, restart) in steps.into_iter().chain([(usize::MAX, false)]) {
            disk.append("s.jsonl", rest.split_off(..length.min(rest.len())).unwrap());
            if restart {
                ledger = disk.scan();
            } else {
                ledger.catch_up(Some(&[disk.path("s.jsonl")].into())).unwrap();
            }
        }
        prop_assert_eq!(ledger.totals.view(&Default::default(), 0).all, output);
        prop_assert_eq!(disk.by(Grouping::Model), format!("m={} wise=7", output - 7));
    }
}
