//! The token ledger, the heartbeat's counts and `ccbridge tokens`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};

use jiff::{Timestamp, ToSpan};

use crate::prelude::*;
use crate::support::claude;

const TOTALS: &str = ".local/state/ccbridge/tokens.json";

/// Appends a call to a file under `projects/`.
fn spend_in(home: &Home, file: &str, cwd: &str, at: Timestamp, output: u64) {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let usage = json!({"input_tokens": 3, "output_tokens": output, "cache_creation_input_tokens": 1000, "cache_read_input_tokens": 50_000});
    let id = format!("msg_{:024}", NEXT.fetch_add(1, Ordering::Relaxed));
    let message = json!({"id": id, "model": "claude-opus-5-6", "usage": usage, "content": [{"type": "text", "text": "a private answer"}]});
    let path = home.path.join(".claude/projects").join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let line =
        json!({"type": "assistant", "timestamp": at.to_string(), "cwd": cwd, "message": message});
    OpenOptions::new()
        .append(true)
        .create(true)
        .open(path)
        .unwrap()
        .write_all(format!("{line}\n").as_bytes())
        .unwrap();
}

fn spend(home: &Home, file: &str, output: u64) {
    spend_in(home, file, "/p", Timestamp::now(), output);
}

#[track_caller]
fn counts(ctrl: &mut Ctrl, tokens: u64, today: u64) {
    ctrl.until(&format!("{tokens} tokens, {today} today"), |state| {
        state["tokens"] == tokens && state["tokens_today"] == today
    });
}

/// A `TZ` in which midnight is this many seconds away.
fn midnight_in(seconds: i64) -> String {
    let west = (Timestamp::now().as_second() + seconds).rem_euclid(86_400);
    format!("TEST{}:{:02}:{:02}", west / 3600, west / 60 % 60, west % 60)
}

fn at_noon() -> Home {
    let mut home = Home::new();
    home.set_env("TZ", midnight_in(12 * 3600));
    home
}

fn under_unshare(home: &Home, flags: &str, script: &str) -> Process {
    let daemon = home.bin.join("ccbridged");
    let mut command = home.command("unshare");
    command.args([flags, "sh", "-ec", &format!("{script}; exec \"$0\"")]).arg(daemon);
    home.daemon_by(&mut command)
}

#[test]
fn the_real_clis_calls_add_up_to_the_bill() {
    for constant_id in [None, Some("msg_1")] {
        let home = at_noon();
        home.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash"]}}"#);
        let ((_daemon, mut ctrl), model) = (bridge(&home), api::Api::start());
        constant_id.inspect(|id| model.use_one_id(id));
        let id = "11111111-aaaa-4bbb-8ccc-000000000001";
        let run = |words: &[&str]| {
            Output::of(claude::command(&home, &model, &home.project).arg("-p").args(words)).ok()
        };
        model.script([
            api::together([bash("echo one"), bash("echo two")]),
            api::agent(),
            say("finished"),
        ]);
        model.script_agent([bash("echo three"), say("helped")]);
        run(&["--session-id", id, "go"]);
        for prompt in ["more", "/compact", "more"] {
            run(&["--resume", id, prompt]);
        }
        let original = model.bill();
        run(&["--resume", id, "--fork-session", "another way"]);

        let output = model.bill()["output"].as_u64().unwrap();
        counts(&mut ctrl, output, output);
        let report = home.json(&["tokens", "--by", "session", "--project", "."]);
        assert_eq!(api::counts_of(&report["totals"]), model.bill());
        let (rows, first) = (list(&report["rows"]), &report["rows"][0]);
        assert_eq!(
            (rows.len(), &first["key"], &first["output"]),
            (2, &json!(id), &original["output"])
        );
        assert_eq!(first["cache_write_1h"], first["calls"].as_u64().unwrap() * 100);
        assert!(home.has(&format!(
            ".claude/projects/{}/{id}/subagents/model-calls",
            home.project.to_str().unwrap().replace('/', "-")
        )));
    }
}

#[test]
fn a_live_sessions_tokens_show_everywhere() {
    let home = at_noon();
    home.configure("emit.notify.turn_done = { idle_grace_ms = 1500, expire_ms = 0 }");
    let screen = Screen::start(&home);
    let (daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([say("finished")]);
    ctrl.session("its tokens", |session| session["tokens"] == 42);
    assert_has(&screen.card("Claude is done").body, "42 tokens");
    drop(daemon);
    let (_daemon, mut ctrl) = bridge(&home);
    counts(&mut ctrl, 42, 42);
    ctrl.session("its tokens again", |session| session["tokens"] == 42);
    for (command, shown) in [
        (&["ls"][..], "main    42"),
        (&["show"], "42 out, 10 in"),
        (&["waybar", "--once"], "42 tokens"),
    ] {
        assert_has(&home.cli(command).ok(), shown);
    }
    Terminal::open(&home, &home.cli_command(&["top"]), (80, 24)).shows("42 tokens today");
}

#[test]
fn it_follows_new_folders_catches_up_after_a_kill_and_outlives_the_files() {
    let home = at_noon();
    let (daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    for (file, total) in [
        ("-p/s.jsonl", 10),
        ("-p/s.jsonl", 20),
        ("-p/s/subagents/workflows/w/agent-a.jsonl", 30),
        ("-q/t.jsonl", 40),
    ] {
        spend(&home, file, 10);
        counts(&mut ctrl, total, total);
    }
    drop(daemon);
    spend(&home, "-p/s.jsonl", 5);
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    counts(&mut ctrl, 45, 45);
    fs::remove_dir_all(home.path.join(".claude")).unwrap();
    spend(&home, "-p/u.jsonl", 5);
    counts(&mut ctrl, 50, 50);
    assert_eq!(home.json(&["tokens"])["totals"]["output"], 50);
    Output::of(&mut home.sh("grep -r private ~/.local/state")).fails(1);
}

#[test]
fn a_long_history_takes_few_watches_and_a_report_still_sees_all_of_it() {
    let home = at_noon();
    (0..500).for_each(|n| spend(&home, &format!("-p{n}/s/subagents/agent-a.jsonl"), 1));
    let daemon = home.daemon();
    home.json(&["tokens"]);
    let watches = || {
        Output::of(&mut home.sh(&format!("cat /proc/{}/fdinfo/*", daemon.pid())))
            .out
            .matches("inotify wd:")
            .count()
    };
    wait_until("the watches", || watches() > 160);
    spend(&home, "-p0/s/subagents/agent-a.jsonl", 1);
    assert_eq!(home.json(&["tokens"])["totals"]["output"], 501);
    assert!(watches() < 175);
}

#[test]
fn an_overflow_or_a_lack_of_watches_is_rescanned_and_said() {
    let home = at_noon();
    let health = || home.json(&["status"])["health"]["watches"].to_string();
    let (daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    for total in [1, 2] {
        spend(&home, "-p/s.jsonl", 1);
        counts(&mut ctrl, total, total);
    }
    signal(daemon.pid(), Signal::STOP);
    let queue: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    let mut noise = ["a", "b"]
        .map(|name| fs::File::create(home.path.join(".claude/projects").join(name)).unwrap());
    (0..=queue).for_each(|n| noise[n % 2].write_all(b"x").unwrap());
    spend(&home, "-q/s.jsonl", 1);
    signal(daemon.pid(), Signal::CONT);
    counts(&mut ctrl, 3, 3);
    wait_until("the word on it", || health().contains("1 overflow"));
    drop(daemon);

    let _daemon = under_unshare(&home, "-Ur", "echo 1 >/proc/sys/user/max_inotify_watches");
    wait_until("the word on it", || health().contains("rescanned each second"));
    spend(&home, "-q/s.jsonl", 1);
    counts(&mut Ctrl::subscribe(&home), 4, 4);
}

#[test]
fn today_starts_again_at_midnight() {
    let mut home = Home::new();
    // A shifted clock would not do, since the kernel's timers do not follow it.
    home.set_env("TZ", midnight_in(10));
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    spend(&home, "-p/s.jsonl", 7);
    counts(&mut ctrl, 7, 7);
    counts(&mut ctrl, 7, 0);
    wait_until("the file", || home.read(TOTALS).contains("\"today\": 0,\n  \"cumulative\": 7"));
}

#[test]
fn today_follows_a_change_of_the_systems_zone() {
    let home = Home::new();
    // In the first zone it is past 12:00, and in the second before 04:00.
    let hour = Timestamp::now().as_second() / 3600;
    let zone = |local: i64| {
        format!("/usr/share/zoneinfo/Etc/GMT{:+}", (hour - local + 12).rem_euclid(24) - 12)
    };
    spend_in(&home, "-p/s.jsonl", "/p", Timestamp::now() - 6.hours(), 7);
    let link = |local| {
        Output::of(
            &mut home.sh(&format!("mkdir -p ~/etc; ln -sfn {} ~/etc/localtime", zone(local))),
        )
        .ok()
    };
    link(14);
    let _daemon = under_unshare(&home, "-m", "unset TZ; mount --bind ~/etc /etc");
    let mut ctrl = Ctrl::subscribe(&home);
    counts(&mut ctrl, 0, 7);
    link(2);
    counts(&mut ctrl, 0, 0);
}

#[test]
fn an_upgrade_carries_the_old_total_on_and_recounts_today() {
    let home = at_noon();
    let old = home.write(TOTALS, r#"{"date": "2026-12-25", "today": 5000, "cumulative": 9000}"#);
    let ago = |minutes: i64| Timestamp::now() - minutes.minutes();
    fs::File::open(old).unwrap().set_modified(ago(10).try_into().unwrap()).unwrap();
    for (minutes, output) in [(2000, 1), (20, 20), (5, 300)] {
        spend_in(&home, "-p/s.jsonl", "/p", ago(minutes), output);
    }
    home.configure("tokens.state_path = '~/elsewhere/tokens.json'");
    for _ in 0..2 {
        let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
        // A start waits only a moment for the totals, and shows none until then.
        let first = ctrl.until("the totals", |state| state["tokens"] != 0);
        assert!(first["tokens"].as_u64() >= Some(9000));
        counts(&mut ctrl, 9300, 320);
        let date = home.json(&["tokens"])["rows"][1]["key"].take();
        assert_eq!(
            home.read("elsewhere/tokens.json"),
            format!("{:#}", json!({"date": date, "today": 320, "cumulative": 9300}))
        );
    }
}

#[test]
fn a_corrupt_totals_file_is_set_aside_and_unreadable_lines_reach_doctor() {
    let home = at_noon();
    home.write(TOTALS, "{\"cumul");
    home.write(".claude/projects/-p/s.jsonl", "garbage\nmore\n");
    let _daemon = home.daemon();
    assert_has(&home.cli(&["tokens"]).err, "2 lines of the transcripts could not be read");
    let report = Output::of(home.cli_command(&["doctor"]).env("PATH", "/nowhere")).out;
    for said in
        ["2 lines of the transcripts", "is kept as ~/.local/state/ccbridge/tokens.json.corrupt-"]
    {
        assert_has(&report, said);
    }
    assert_eq!(Output::of(&mut home.sh(&format!("cat ~/{TOTALS}.corrupt-*"))).ok(), "{\"cumul");
    assert_has(&home.read(TOTALS), "\"cumulative\": 0");
}

#[test]
fn reports_read_well() {
    let home = Home::new();
    let _daemon = home.daemon();
    assert_eq!(home.cli(&["tokens"]).ok(), "No tokens were used yet.\n");
    let first: Timestamp = "2026-10-20T23:30:00Z".parse().unwrap();
    for day in 0..16 {
        let (file, cwd) =
            [("-srv-api/aaaa1111-x.jsonl", "/srv/api"), ("x/bbbb2222-y.jsonl", "=SUM(1,\x1b)")]
                [day % 2];
        spend_in(
            &home,
            file,
            cwd,
            first + (24 * day as i64).hours(),
            1000 + (day as u64 * 7919) % 40_000,
        );
    }
    let commands = [
        "ccbridge tokens",
        "ccbridge tokens --by week --project api",
        "ccbridge tokens --by month --project /srv --json",
        "ccbridge tokens --by session",
        "ccbridge tokens --by model",
        "ccbridge tokens --by project --csv",
        "TZ=Asia/Tokyo ccbridge tokens --since 2026-10-21 --until 'oct 22 2026' --csv",
        "ccbridge tokens --until 2026-10-20 --csv",
        "ccbridge tokens --until 2025",
        "ccbridge tokens --project /srv/a",
        "ccbridge tokens --since 01/02/2026",
        "ccbridge tokens --since 2026-10-22 --until 2026-10-20",
    ];
    let run = |command| {
        format!(
            "$ {command}\n{}",
            Output::of(&mut home.sh(&format!("{command} 2>&1 || echo exit $?"))).out
        )
    };
    insta::assert_snapshot!(commands.map(run).join("\n"));
}
