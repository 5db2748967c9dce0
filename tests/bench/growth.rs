//! What ten times the rows, subscribers, requests or bytes cost the daemon.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use serde_json::json;

use crate::support::ctrl::{Ctrl, list};
use crate::support::home::Home;
use crate::support::hook::{Session, call};
use crate::support::{Process, wait_until};
use crate::{Figure, figure, mebibytes};

/// Ten times, and room for noise.
const IN_STEP: f64 = 13.0;

pub fn growth() -> Vec<Figure> {
    [history(), subscribers(), requests(), payloads()].into_iter().flatten().collect()
}

fn ratio(name: &'static str, [small, large]: [f64; 2], unit: &str, at_most: f64) -> Figure {
    figure(name, large / small, at_most, format!("{small:.1} and {large:.1} {unit}"))
}

/// The time for which its main thread has run, and all of its threads.
fn cpu_ms(daemon: &Process) -> [f64; 2] {
    let threads = format!("/proc/{}/task", daemon.pid());
    let of = |thread: std::path::PathBuf| {
        let stat = fs::read_to_string(thread.join("schedstat")).unwrap_or("0".into());
        stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6
    };
    let all = fs::read_dir(&threads).unwrap().map(|thread| of(thread.unwrap().path())).sum();
    [of(format!("{threads}/{}", daemon.pid()).into()), all]
}

fn cpu_ms_for(daemon: &Process, work: impl FnOnce()) -> [f64; 2] {
    let before = cpu_ms(daemon);
    work();
    let after = cpu_ms(daemon);
    [after[0] - before[0], after[1] - before[1]]
}

/// For a home whose daemon has not run yet.
pub fn fill_history(home: &Home, rows: u32) {
    let daemon = home.daemon();
    home.cli(&["history"]).ok();
    assert!(daemon.terminate());
    let sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
               INSERT INTO history (id, asked_at, session_id, session_name, cwd, kind, tool, subject, outcome)
               SELECT i, unixepoch(), 's' || (i % 500), 'proj-' || (i % 500), '/home/dev/proj', 'permission',
                      'Bash', 'cargo test --package part' || i, 'allowed' FROM n";
    let file = home.path.join(".local/state/ccbridge/ccbridge.db");
    rusqlite::Connection::open(file).unwrap().execute(sql, [rows]).unwrap();
}

fn history() -> Vec<Figure> {
    let runs = [10_000, 100_000].map(|rows| {
        let home = Home::new();
        fill_history(&home, rows);
        let daemon = home.daemon();
        home.cli(&["history"]).ok();
        let cpu = cpu_ms_for(&daemon, || {
            let mut cli = home.cli_command(&["history", "-n", "100000"]);
            assert!(cli.stdout(Stdio::null()).status().unwrap().success());
            let ack = Ctrl::connect(&home).send(json!({"cmd": "history", "limit": 100_000}));
            assert_eq!(list(&ack["data"]["rows"]).len(), rows as usize);
        });
        (cpu, mebibytes(&daemon, "VmHWM"))
    });
    let [main, all] = runs[1].0;
    vec![
        ratio("Listing 100,000 rows, × 10,000: CPU", runs.map(|run| run.0[1]), "ms", IN_STEP),
        ratio("  peak memory", runs.map(|run| run.1), "MiB", 1.5),
        figure("  the main thread's share", main / all, 0.25, format!("{main:.0} ms")),
    ]
}

/// A daemon with this many requests pending. They are simulated, which saves a process for each.
fn with_requests(home: &Home, count: usize) -> Process {
    home.configure("emit.ctrl.allow_simulate = true");
    let (daemon, mut ctrl) = (home.daemon(), Ctrl::connect(home));
    for n in 0..count {
        let command = format!("cargo test --package part{n} -- --nocapture");
        let mut event = call("Bash", json!({"command": command}));
        event["hook_event_name"] = "PermissionRequest".into();
        (event["session_id"], event["cwd"]) = (json!(format!("s{}", n % 19)), json!(home.project));
        assert_eq!(ctrl.send(json!({"cmd": "simulate", "event": event}))["ok"], true);
    }
    assert_eq!(home.json(&["status"])["requests"], count);
    daemon
}

fn subscribers() -> Vec<Figure> {
    let home = Home::new();
    let daemon = with_requests(&home, 1900);
    let files = || fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().count();
    let mut ctrl = Ctrl::connect(&home);
    let (idle, open) = (mebibytes(&daemon, "VmRSS"), files());
    let runs = [30, 300].map(|count| {
        let mut stalled = Vec::new();
        let [cpu, _] = cpu_ms_for(&daemon, || {
            for n in 0..count {
                let mut stream = UnixStream::connect(home.socket("ctrl.sock")).unwrap();
                stream.write_all(b"{\"cmd\":\"subscribe\",\"topics\":[\"heartbeat\"]}\n").unwrap();
                stalled.push(stream);
                // So that each stalls at a snapshot of its own.
                ctrl.send(json!({"cmd": "away", "on": n % 2 == 0}));
            }
        });
        let held = mebibytes(&daemon, "VmRSS");
        drop(stalled);
        wait_until("their sockets to close", || files() <= open);
        (cpu, held)
    });
    drop(ctrl);
    wait_until("the last socket to close", || files() < open);
    home.cli(&["status"]).ok();
    let after = mebibytes(&daemon, "VmRSS");
    vec![
        ratio("300 stalled subscribers, × 30: CPU", runs.map(|run| run.0), "ms", IN_STEP),
        ratio("  memory, with 1,900 requests", runs.map(|run| run.1), "MiB", 2.0),
        ratio("  memory once they have closed, × before", [idle, after], "MiB", 1.15),
    ]
}

fn requests() -> Vec<Figure> {
    let runs = [190, 1900].map(|count| {
        let home = Home::new();
        let daemon = with_requests(&home, count);
        let [list, _] = cpu_ms_for(&daemon, || (0..20).for_each(|_| drop(home.cli(&["ls"]).ok())));
        let mut ctrl = Ctrl::connect(&home);
        let pending = ctrl.requests(count);
        let [answer, _] = cpu_ms_for(&daemon, || {
            pending[..20].iter().for_each(|request| ctrl.decide(request, "once"))
        });
        [list / 20.0, answer / 20.0, mebibytes(&daemon, "VmHWM")]
    });
    vec![
        ratio("1,900 requests, × 190: CPU of an ls", runs.map(|run| run[0]), "ms", IN_STEP),
        ratio("  CPU of an answer", runs.map(|run| run[1]), "ms", IN_STEP),
        ratio("  peak memory", runs.map(|run| run[2]), "MiB", 10.0),
    ]
}

/// Many small objects are the shape that costs the most as a tree.
fn payloads() -> Vec<Figure> {
    let runs = [50_000, 500_000].map(|count| {
        let home = Home::new();
        let (daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
        let input = json!({"rows": vec![json!({"a": 10}); count]});
        let (bytes, session) = (input.to_string().len(), Session::new(&home, "s"));
        let before = mebibytes(&daemon, "VmHWM");
        let [_, cpu] = cpu_ms_for(&daemon, || {
            let hook = session.ask(call("mcp__db__insert", input));
            let request = ctrl.requests(1).remove(0);
            ctrl.decide(&request, "once");
            hook.decision();
        });
        [cpu, mebibytes(&daemon, "VmHWM") - before, bytes as f64 / f64::from(1 << 20)]
    });
    let [_, memory, size] = runs[1];
    vec![
        ratio("A call of 500,000 objects, × 50,000: CPU", runs.map(|run| run[0]), "ms", IN_STEP),
        ratio("  added memory, × its bytes", [size, memory], "MiB", 10.0),
    ]
}
