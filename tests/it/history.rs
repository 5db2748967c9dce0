//! The history, through locks, a full disk, a clock that is set, and long listings.

use std::fs;

use rusqlite::Connection;

use crate::prelude::*;
use crate::support::faults::{ShiftedClock, fifo};

const DATABASE: &str = ".local/state/ccbridge/ccbridge.db";
const DAY: i64 = 86_400;

fn database(home: &Home) -> Connection {
    Connection::open(home.path.join(DATABASE)).unwrap()
}

/// What is on disk, oldest first, as `subject outcome`.
fn stored(db: &Connection) -> Vec<String> {
    let sql = "SELECT subject || ' ' || outcome FROM history WHERE kind != 'terminal' ORDER BY id";
    let mut statement = db.prepare(sql).unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

fn listed(home: &Home) -> Vec<String> {
    let line = |row: &Value| format!("{} {}", row["subject"], row["outcome"]).replace('"', "");
    list(&home.json(&["history"])["rows"]).iter().rev().map(line).collect()
}

/// Returns the request's id.
fn approve(home: &Home, command: &str) -> String {
    let (session, mut ctrl) = (Session::new(home, "s"), Ctrl::subscribe(home));
    let hook = session.bash(command);
    let request = ctrl.request(command);
    ctrl.decide(&request, "once");
    assert_eq!(hook.decision()["behavior"], "allow");
    id(&request).into()
}

fn is(home: &Home, state: &str) {
    health(home, "history", &format!(r#""state":"{state}""#));
}

#[test]
fn a_restart_under_a_write_lock_brings_the_request_back_and_its_row_is_written_later() {
    let home = Home::new();
    let (daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([bash("touch made"), say("finished")]);
    let request = ctrl.request("touch made");
    home.row(id(&request), |row| row["outcome"] == "pending");
    let other = database(&home);
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    drop(daemon);

    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    assert_eq!(ctrl.request("touch made")["id"], request["id"]);
    ctrl.decide(&request, "once");
    home.row(id(&request), confirmed);
    health(&home, "history", "locked");
    assert_eq!(stored(&other), ["touch made pending"]);

    other.execute_batch("COMMIT").unwrap();
    is(&home, "ok");
    assert_eq!(stored(&other), ["touch made allowed"]);
}

#[test]
fn rows_that_a_lock_holds_up_last_through_a_restart() {
    let home = Home::new();
    let daemon = home.daemon();
    is(&home, "ok");
    let other = database(&home);
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    approve(&home, "make");
    is(&home, "failing");
    assert!(daemon.terminate());
    let _daemon = home.daemon();
    assert_eq!(listed(&home), ["make allowed"]);
    other.execute_batch("COMMIT").unwrap();
    wait_until("the row", || stored(&other) == ["make allowed"]);
}

#[test]
fn ids_rise_though_the_clock_went_back_and_the_database_cannot_be_read() {
    let mut home = Home::new();
    let clock = ShiftedClock::install(&mut home);
    let daemon = home.daemon();
    let first = approve(&home, "one");
    assert!(daemon.terminate());
    let other = database(&home);
    other.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE").unwrap();
    clock.shift(-DAY);
    let _daemon = home.daemon();
    assert!(approve(&home, "two") > first);
    assert_has(&home.cli(&["history"]).fails(2), "locked");
    drop(other);
    is(&home, "ok");
    assert_eq!(listed(&home), ["one allowed", "two allowed"]);
}

#[test]
fn a_full_disk_is_reported_until_the_rows_are_written() {
    for full_at_start in [true, false] {
        let home = Home::new();
        let fill = if full_at_start { "cat /dev/zero > ~/.local/filler;" } else { "" };
        let script = format!(
            "mkdir ~/.local && mount -t tmpfs -o size=2m none ~/.local || exit; {fill} exec \"$0\""
        );
        let mut command = home.command("unshare");
        command.args(["-m", "sh", "-c", &script]).arg(home.bin.join("ccbridged"));
        let daemon = home.daemon_by(&mut command);
        let inside = format!("/proc/{}/root{}", daemon.pid(), home.path.display());
        let filler = format!("{inside}/.local/filler");

        let (session, mut ctrl) = (Session::new(&home, "s"), Ctrl::subscribe(&home));
        let _hook = session.bash("make");
        let request = ctrl.request("make");
        if !full_at_start {
            home.row(id(&request), |row| row["outcome"] == "pending");
            assert!(fs::write(&filler, vec![1; 4 << 20]).is_err());
        }
        ctrl.decide(&request, "deny");
        is(&home, "failing");
        // A listing needs no room, and must not pass for a write.
        home.cli(&["history"]);
        assert_eq!(home.json(&["status"])["health"]["history"]["state"], "failing");

        fs::remove_file(filler).unwrap();
        is(&home, "ok");
        for suffix in ["", "-wal"] {
            let copy = home.write(&format!("{DATABASE}{suffix}"), "");
            fs::copy(format!("{inside}/{DATABASE}{suffix}"), copy).unwrap();
        }
        assert_eq!(stored(&database(&home)), ["make denied"]);
    }
}

#[test]
fn a_fifo_in_its_place_costs_only_the_history_until_it_is_removed() {
    let home = Home::new();
    let fifo = fifo(home.path.join(DATABASE));
    let _daemon = home.daemon();
    approve(&home, "make");
    health(&home, "history", "not a plain file");
    fs::remove_file(fifo).unwrap();
    is(&home, "ok");
    assert_eq!(stored(&database(&home)), ["make allowed"]);
}

#[test]
fn a_clock_that_is_set_and_set_back_deletes_nothing() {
    for days in [100, -100] {
        let mut home = Home::new();
        let clock = ShiftedClock::install(&mut home);
        let mut daemon = home.daemon();
        let steps = [(0, false), (1, false), (1, true), (2, true), (0, false), (0, true)];
        let mut expected = Vec::new();
        for (step, (jumps, restart)) in steps.into_iter().enumerate() {
            clock.shift(jumps * days * DAY);
            if restart {
                assert!(daemon.terminate());
                daemon = home.daemon();
            }
            let request = approve(&home, &format!("step{step}"));
            home.row(&request, |row| row["outcome"] == "allowed");
            expected.push(format!("step{step} allowed"));
        }
        assert_eq!(listed(&home), expected, "{days}");
        assert_eq!(stored(&database(&home)), expected, "{days}");
    }
}

#[test]
fn a_first_start_during_a_jump_keeps_what_an_older_version_stored() {
    let mut home = Home::new();
    let clock = ShiftedClock::install(&mut home);
    let daemon = home.daemon();
    approve(&home, "old");
    assert!(daemon.terminate());
    fs::remove_file(home.path.join(".local/state/ccbridge/history-marks.json")).unwrap();
    clock.shift(100 * DAY);
    let _daemon = home.daemon();
    approve(&home, "new");
    assert_eq!(listed(&home), ["new allowed"]);
    clock.shift(0);
    assert_eq!(listed(&home), ["old allowed", "new allowed"]);
}

#[test]
fn an_expired_row_leaves_the_disk() {
    let home = Home::new();
    let _daemon = home.daemon();
    let old = approve(&home, "old");
    home.row(&old, |row| row["outcome"] == "allowed");
    let db = database(&home);
    db.execute("UPDATE history SET asked_at = asked_at - 91 * 86400", []).unwrap();
    approve(&home, "new");
    wait_until("it to go", || stored(&db) == ["new allowed"]);
}

#[test]
fn a_long_listing_is_whole_and_in_order_on_the_socket_and_in_the_cli() {
    let home = Home::new();
    let daemon = home.daemon();
    is(&home, "ok");
    assert!(daemon.terminate());
    let sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)
               INSERT INTO history (id, asked_at, session_id, session_name, cwd, kind, tool, subject, outcome)
               SELECT i, unixepoch(), 's' || (i % 2), iif(i = 2400, 'a-much-longer-name', iif(i % 2, 'odd-1', 'even-0')),
                      '/', 'permission', 'Bash', i, 'denied' FROM n";
    database(&home).execute(sql, []).unwrap();
    let _daemon = home.daemon();
    let numbers = |history: &Value| -> Vec<u32> {
        let number = |row: &Value| row["subject"].as_str().unwrap().parse().unwrap();
        list(&history["rows"]).iter().map(number).collect()
    };
    let newest = |count| Vec::from_iter((1..=2500).rev().take(count));

    assert_eq!(numbers(&home.json(&["history", "od", "-n", "9999"])).len(), 1250);
    let mut ctrl = Ctrl::connect(&home);
    for limit in [0, 1, 250, 251, 1000, 2000, 2500, 100_000] {
        let ack = ctrl.send(json!({"cmd": "history", "limit": limit, "ref": [limit]}));
        assert_eq!(json!([ack["ok"], ack["ref"]]), json!([true, [limit]]));
        assert_eq!(numbers(&ack["data"]), newest(limit));
        assert_eq!(home.json(&["history", "-n", &limit.to_string()]), ack["data"]);
    }
    let page = ctrl.send(json!({"cmd": "history", "limit": 2, "before": "00000005"}));
    assert_eq!(numbers(&page["data"]), [4, 3]);
    assert_eq!(ctrl.send(json!({"cmd": "history", "before": 5}))["error"], "unknown_command");

    let table = home.cli(&["history", "-n", "100000"]).ok();
    let column = table.find("WHAT").unwrap();
    let last_cells = Vec::from_iter(table.lines().skip(1).map(|line| line[column..].to_owned()));
    assert_eq!(last_cells, Vec::from_iter((1..=2500).map(|n| format!("Bash: {n}"))));
}
