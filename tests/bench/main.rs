//! The figures of `docs/performance.md`. Run it with `tests/run bench`; it fails if one is missed.
#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;

mod codex;
mod growth;
mod history;
mod machines;
mod soak;
mod tasks;
mod terminal;
mod tokens;
mod web;

use std::fs::{self, File};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::api::{self, Api};
use support::ctrl::{Ctrl, list};
use support::home::{Home, Output};
use support::hook::{Session, call};
use support::screen::{Bus, Screen};
use support::{Process, claude, clicker, wait_until};

const ROUNDS: usize = 1000;

struct Figure {
    name: &'static str,
    value: f64,
    /// `None` for one that is only reported.
    at_most: Option<f64>,
    detail: String,
}

fn figure(
    name: &'static str,
    value: f64,
    at_most: impl Into<Option<f64>>,
    detail: String,
) -> Figure {
    Figure { name, value, at_most: at_most.into(), detail }
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

type Part = fn() -> Vec<Figure>;

fn main() -> ExitCode {
    let parts: [(&str, Part); _] = [
        ("calls", allowed_calls),
        ("hook", event_hook),
        ("latency", request_latency),
        ("terminal", terminal::changes),
        ("idle", idle),
        ("burst", burst),
        ("clicks", clicks),
        ("ls", listing),
        ("watchers", watchers),
        ("growth", growth::growth),
        ("tasks", tasks::tasks),
        ("worktree", tasks::worktree),
        ("phone", tasks::phone),
        ("machines", machines::machines),
        ("codex", codex::idle),
        ("web", web::page),
        ("tokens", tokens::ledger),
        ("statusline", tokens::status_line),
        ("crashes", tasks::crashes),
    ];
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_known = |word: &str| {
        word == "soak" || word.parse::<u64>().is_ok() || parts.iter().any(|part| part.0 == word)
    };
    if let Some(unknown) = named.iter().find(|word| !is_known(word)) {
        eprintln!(
            "no part is called {unknown}; there are soak, {}",
            parts.map(|it| it.0).join(", ")
        );
        return ExitCode::from(2);
    }
    let parts =
        parts.iter().filter(|(name, _)| named.is_empty() || named.iter().any(|word| word == name));
    let mut missed = false;
    // `soak 5` is a short one, of that many minutes.
    let minutes = named.iter().find_map(|word| word.parse().ok()).unwrap_or(60);
    let soak = named
        .iter()
        .filter(|word| *word == "soak")
        .flat_map(|_| soak::soak(Duration::from_mins(minutes)));
    for Figure { name, value, at_most, detail } in parts.flat_map(|(_, part)| part()).chain(soak) {
        let verdict = match at_most {
            Some(limit) if value > limit => format!("MISSED {limit}"),
            Some(limit) => format!("at most {limit}"),
            None => String::new(),
        };
        missed |= verdict.starts_with("MISSED");
        println!("{name:<52} {value:>7.2}  {verdict:<12} {detail}");
    }
    ExitCode::from(u8::from(missed))
}

fn allowed_calls() -> Vec<Figure> {
    const CALLS: usize = 40;
    let (home, model) = (Home::new(), Api::start());
    home.cli(&["setup", "--no-service"]).ok();
    let _daemon = home.daemon();
    // Every hook is started through a shell whose command names the program.
    let hook_runs = |calls: usize| {
        let read = |n| {
            api::tool(
                "Read",
                json!({"file_path": home.write(&format!("proj/{n}"), &format!("text {n}."))}),
            )
        };
        model.script((0..calls).map(read));
        let (cli, trace) = (claude::command(&home, &model, &home.project), home.path.join("trace"));
        let mut strace = home.command("strace");
        strace.envs(cli.get_envs().map(|(name, value)| (name, value.unwrap())));
        strace.args(["-f", "--seccomp-bpf", "-s", "999", "-e", "trace=execve", "-o"]).arg(&trace);
        Output::of(strace.arg(cli.get_program()).args(["-p", "go"])).ok();
        assert!(model.heard().contains(&format!("text {}.", calls - 1)));
        fs::read_to_string(trace)
            .unwrap()
            .lines()
            .filter(|line| line.contains("ccbridge-hook"))
            .count()
    };
    let (one, many) = (hook_runs(1), hook_runs(1 + CALLS));
    assert!(one > 0, "the trace saw no hook at all");
    let detail = format!("{one} execs with 1 call, {many} with {}", 1 + CALLS);
    vec![figure(
        "Processes per allowed tool call",
        (many as f64 - one as f64) / CALLS as f64,
        0.0,
        detail,
    )]
}

/// Times `measured` and `/bin/true` in turns, and compares their medians.
fn against_true(
    home: &Home,
    name: &'static str,
    at_most: Option<f64>,
    mut measured: impl FnMut() -> Duration,
) -> Figure {
    let (mut ours, mut base): (Vec<_>, Vec<_>) =
        (0..ROUNDS).map(|_| (measured(), run(&mut home.command("/bin/true")))).unzip();
    ours.sort();
    base.sort();
    let (ours, base) = (ours[ROUNDS / 2], base[ROUNDS / 2]);
    figure(
        name,
        ours.div_duration_f64(base),
        at_most,
        format!("{} µs against {} µs", ours.as_micros(), base.as_micros()),
    )
}

/// The pause lets the daemon finish the last round, so that neither side pays for the other.
fn start_clock() -> Instant {
    std::thread::sleep(Duration::from_millis(5));
    Instant::now()
}

fn run(command: &mut Command) -> Duration {
    let started = start_clock();
    assert!(command.status().unwrap().success());
    started.elapsed()
}

fn event_hook() -> Vec<Figure> {
    let home = Home::new();
    home.cli(&["setup", "--no-service"]).ok();
    let _daemon = home.daemon();
    let session = Session::new(&home, "s");
    let payload =
        home.write("payload", &session.payload("UserPromptSubmit", json!({"prompt": "go"})));
    let input = || File::open(&payload).unwrap();
    let settings: Value = serde_json::from_str(&home.read(".claude/settings.json")).unwrap();
    let registered = settings["hooks"]["Stop"][0]["hooks"][0]["command"].as_str().unwrap();
    let figures = vec![
        against_true(&home, "An event hook's whole run, × /bin/true", Some(1.5), || {
            run(session.command().stdin(input()))
        }),
        against_true(&home, "  with the shell that Claude Code starts it in", None, || {
            run(home.command("sh").args(["-c", registered]).stdin(input()))
        }),
    ];
    assert_eq!(home.json(&["ls"])["msg"], "running (1)");
    figures
}

fn request_latency() -> Vec<Figure> {
    let home = Home::new();
    let _daemon = home.daemon();
    let (session, mut ctrl) = (Session::new(&home, "s"), Ctrl::subscribe(&home));
    vec![against_true(
        &home,
        "Hook start to a subscriber seeing it, × /bin/true",
        Some(2.5),
        || request_seen_after(&home, &session, &mut ctrl),
    )]
}

fn request_seen_after(home: &Home, session: &Session, ctrl: &mut Ctrl) -> Duration {
    if !home.has("request") {
        home.write(
            "request",
            &session.payload("PermissionRequest", call("Bash", json!({"command": "make"}))),
        );
    }
    let mut command = session.command();
    command.stdin(File::open(home.path.join("request")).unwrap()).stdout(Stdio::null());
    let started = start_clock();
    let mut hook = Process::spawn(&mut command);
    let request = ctrl.requests(1).remove(0);
    let took = started.elapsed();
    ctrl.decide(&request, "once");
    hook.0.wait().unwrap();
    ctrl.requests(0);
    took
}

/// The sum of a field of `/proc/…/status` over these files.
fn status_sum(files: impl IntoIterator<Item = std::path::PathBuf>, field: &str) -> f64 {
    let text: String = files.into_iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let values = text.lines().filter(|line| line.contains(field));
    values.map(|line| line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()).sum()
}

fn mebibytes(daemon: &Process, field: &str) -> f64 {
    status_sum([format!("/proc/{}/status", daemon.pid()).into()], field) / 1024.0
}

fn switches_in(pid: u32, period: Duration) -> f64 {
    let threads = || fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let count =
        || status_sum(threads().map(|task| task.unwrap().path().join("status")), "ctxt_switches");
    let before = count();
    std::thread::sleep(period);
    count() - before
}

fn idle() -> Vec<Figure> {
    let home = Home::new();
    let screen = Screen::start(&home);
    home.cli(&["setup", "--no-service"]).ok();
    let daemon = home.daemon();
    let claude = claude::Claude::start(&home);
    claude.go([api::bash("touch made")]);
    screen.click(&screen.card("touch made"), "once");
    screen.card("Claude is done");
    let private = mebibytes(&daemon, "RssAnon");
    // Claude Code's last word on a turn comes a minute after it.
    std::thread::sleep(Duration::from_secs(45));
    wait_until("its idle notice", || home.cli(&["ls", "--json"]).ok().contains("notif: "));
    std::thread::sleep(Duration::from_secs(3));
    let alone = switches_in(daemon.pid(), Duration::from_secs(60));
    let _ctrl = Ctrl::subscribe(&home);
    std::thread::sleep(Duration::from_secs(1));
    let subscribed = switches_in(daemon.pid(), Duration::from_secs(30));
    vec![
        figure(
            "Idle: MiB of private memory",
            private.max(mebibytes(&daemon, "RssAnon")),
            2.0,
            format!("{:.1} resident, with its code", mebibytes(&daemon, "VmRSS")),
        ),
        figure("Idle: wake-ups in 60 s", alone, 0.0, "no watchdog, no subscriber".into()),
        figure("Idle: wake-ups in 30 s with a subscriber", subscribed, None, "3 keepalives".into()),
    ]
}

fn burst() -> Vec<Figure> {
    let home = Home::new();
    let _screen = Screen::start(&home);
    let daemon = home.daemon();
    let sessions: Vec<_> = (0..100)
        .map(|n| Session::new(&home, &format!("{n:08}-aaaa-4bbb-8ccc-000000000001")))
        .collect();
    let mut ctrl = Ctrl::subscribe(&home);
    let reader = std::thread::spawn(move || (ctrl.requests(500), ctrl));
    let started = Instant::now();
    let hooks: Vec<_> = (0..500)
        .map(|n| sessions[n % 100].bash(&format!("cargo test --package part{n} -- --nocapture")))
        .collect();
    let (requests, mut ctrl) = reader.join().unwrap();
    let (sent, took) = (ctrl.bytes, started.elapsed());
    assert_eq!(list(&ctrl.state["sessions"]).len(), 100);
    // Each hook must get the answer that names its own command.
    for request in &requests {
        ctrl.send(json!({"cmd": "permission", "id": request["id"], "decision": "deny", "message": request["hint"]}));
    }
    let answers = hooks.into_iter().map(|hook| hook.output()).enumerate();
    let lost = answers.filter(|(n, answer)| !answer.contains(&format!("part{n} "))).count();
    vec![
        figure("500 requests: answers lost", lost as f64, 0.0, String::new()),
        figure("500 requests: peak MiB resident", mebibytes(&daemon, "VmHWM"), 40.0, String::new()),
        figure(
            "500 requests: MB to a subscriber",
            sent as f64 / 1e6,
            10.0,
            format!("all seen after {took:.1?}"),
        ),
    ]
}

fn clicks() -> Vec<Figure> {
    let home = Home::new();
    // So that a lost click shows as a denial, and not as a hang.
    home.configure("[approvals]\nfallback = 'deny'\ntimeout_ms = 5000");
    let bus = Bus::start(&home);
    clicker::start(&bus);
    let _daemon = home.daemon();
    wait_until("the server", || home.cli(&["status"]).ok().contains("clicker"));
    let session = Session::new(&home, "s");
    let batches = (0..100).flat_map(|batch| {
        (0..10).map(|n| session.bash(&format!("job {batch}.{n}"))).collect::<Vec<_>>()
    });
    let lost = batches
        .map(|hook| hook.decision())
        .filter(|decision| decision["behavior"] != "allow")
        .count();
    vec![figure("1,000 instant clicks: lost", lost as f64, 0.0, "ten requests at a time".into())]
}

fn listing() -> Vec<Figure> {
    let home = Home::new();
    let _daemon = home.daemon();
    let sessions: Vec<_> = (0..100)
        .map(|n| Session::new(&home, &format!("{n:04}0000-aaaa-4bbb-8ccc-000000000001")))
        .collect();
    sessions.iter().for_each(|session| session.event("UserPromptSubmit", json!({"prompt": "go"})));
    Ctrl::subscribe(&home).until("all", |state| state["sessions"][99]["branch"] == "main");
    vec![against_true(&home, "ls with 100 sessions, × /bin/true", Some(5.0), || {
        run(home.cli_command(&["ls"]).stdout(Stdio::null()))
    })]
}

fn watchers() -> Vec<Figure> {
    let home = Home::new();
    let _daemon = home.daemon();
    let session = Session::new(&home, "s");
    session.event("SessionStart", json!({}));
    let top = claude::Terminal::open(&home, &home.cli_command(&["top"]), (80, 24));
    let mut bar = support::lines::Lines::of(&mut home.cli_command(&["waybar"]));
    top.shows("branch");
    bar.until("1 idle");
    std::thread::sleep(Duration::from_secs(1));
    let counting = [top.pid, bar.process.pid()]
        .map(|pid| std::thread::spawn(move || switches_in(pid, Duration::from_secs(30))));
    let [top, bar] = counting.map(|thread| thread.join().unwrap());
    let detail = || "the daemon's 3 keepalives".into();
    vec![
        figure("Idle top: wake-ups in 30 s", top, 3.0, detail()),
        figure("Idle waybar: wake-ups in 30 s", bar, 3.0, detail()),
    ]
}
