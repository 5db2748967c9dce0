//! Sessions and tasks on other machines, behind a real sshd or in namespaces of their own.

use crate::prelude::*;
use crate::support::faults::ShiftedClock;
use crate::support::sshd::{Sshd, processes};
use crate::support::windows::{Desktop, Kind};

pub fn online(machine: &Value) -> bool {
    machine["state"] == "online"
}

/// Links `far` as `box`, whose daemon the test has started.
pub fn link(near: &Home, far: &Home) {
    near.cli(&["machine", "add", "box", "--yes", "--via", &far.via()]).ok();
}

#[test]
fn a_new_server_gets_ccbridge_and_its_real_session_is_answered_from_here() {
    let mut near = Home::new();
    let far = near.another();
    far.write(".bashrc", "printf 'welcome, and no line break'");
    let _sshd = Sshd::start(&mut near, &far, "/bin/bash");
    near.configure("emit.notify.turn_done.idle_grace_ms = 0");
    let (screen, _daemon, mut ctrl) = (Screen::start(&near), near.daemon(), Ctrl::subscribe(&near));
    let asked = near.cli(&["machine", "add", "box"]);
    assert_has(&asked.out, "ccbridge is not installed there");
    assert_has(&asked.fails(2), "confirm with --yes");
    let added = near.cli(&["machine", "add", "box", "--yes"]).ok();
    assert_has(&added, &format!("Copied the programs to box:{}/.local/bin", far.path.display()));
    assert_has(&added, "box is online");
    near.machine("box", |it| it["delay_ms"].is_number());
    assert_has(&near.cli(&["doctor"]).out, "box is online, ");

    let claude = Claude::start(&far);
    let name = format!("box:{}", claude.name());
    let ask = tool(
        "AskUserQuestion",
        json!({"questions": [question("Which env?", &["Test", "Prod"], false)]}),
    );
    claude.go([
        bash("touch one"),
        bash("touch two"),
        bash("touch three"),
        bash("touch four"),
        ask,
        say("all done"),
    ]);
    let card = screen.card("touch one");
    assert_has(&card.title, &name);
    assert_has(&near.cli(&[]).ok(), &name);
    screen.click(&card, "once");
    let second = ctrl.request("touch two");
    assert_eq!(
        (&second["machine"], second.get("pid"), id(&second).ends_with("@box")),
        (&json!("box"), None, true)
    );
    assert_has(&near.cli(&["show", id(&second)]).ok(), "│ touch two");
    assert_has(
        &near.cli(&["no", &id(&second)[4..8], "not that one"]).ok(),
        &format!("Denied for {name}"),
    );
    let card = screen.card("touch three");
    claude.answer(PROCEED, "Enter");
    screen.closes(&card);
    assert_has(
        &near.cli(&["always", id(&ctrl.request("touch four"))]).ok(),
        "ccbridge rules --machine box",
    );
    near.cli(&["answer", id(&ctrl.request("Which env?")), "2"]).ok();
    assert_has(&screen.card("all done").title, &format!("{name}: Claude is done"));
    assert_eq!(
        ["one", "two", "three", "four"].map(|file| far.has(&format!("proj/{file}"))),
        [true, false, true, true]
    );
    ["not that one", "Prod"].iter().for_each(|said| assert_has(&claude.api.heard(), said));

    claude.api.script([say("the reply")]);
    assert_eq!(near.cli(&["send", "box:", "--wait", "one more thing"]).ok(), "the reply\n");
    assert_has(&near.cli(&["show", &claude.name()]).ok(), "one more thing");
    assert_has(&near.cli(&["stop", &name]).ok(), &format!("{name} is not working"));
    assert_has(&near.cli(&["rules", "--machine", "box"]).ok(), "touch four");
    assert_has(&near.cli(&["rules", "remove", "1", "--machine", "box"]).ok(), "Removed");
    assert_has(&near.cli(&["focus", &name]).fails(1), "run: ssh box");
    drop(claude);
    ctrl.until("its end", |state| state["total"] == 0);
    assert_has(&near.cli(&["show", &name]).ok(), "ended");
    assert_has(&near.cli(&["history", &name]).ok(), "you, link");

    // An upgrade replaces the daemon that the link has started there.
    let before = processes(&far, "ccbridged --detached");
    assert_has(&near.cli(&["machine", "upgrade", "box", "--yes"]).ok(), "box is online");
    assert_ne!(processes(&far, "ccbridged --detached"), before);
    near.cli(&["machine", "remove", "box"]).ok();
    wait_until("the link to end", || processes(&far, "ccbridge link").is_empty());
    assert_eq!(
        near.read(".config/ccbridge/config.toml").trim(),
        "emit.notify.turn_done.idle_grace_ms = 0"
    );
}

#[test]
fn a_container_with_no_runtime_folder_and_a_wrong_clock_runs_tasks_under_its_own_trust() {
    let mut near = Home::new();
    near.set_env("ANTHROPIC_API_KEY", "the-key-of-the-desktop");
    let mut desk = Desk::without_daemon(near.another());
    desk.home.unset_env("XDG_RUNTIME_DIR");
    ShiftedClock::install(&mut desk.home).shift(600);
    let (far, _daemon, mut ctrl) = (&desk.home, near.daemon(), Ctrl::subscribe(&near));
    // Its /run is empty, and its /tmp has only its home, and this checkout if it is there.
    // An older Claude Code does not start if libfaketime could make a semaphore in /dev/shm.
    let (root, checkout) = (far.root.path().display(), env!("CARGO_MANIFEST_DIR"));
    let prepare = format!(
        "mount -t tmpfs -o ro none /dev/shm && \
         mount -t tmpfs none /run && mkdir /run/home /run/checkout && mount --bind {root} /run/home && \
         mount --rbind '{checkout}' /run/checkout && mount -t tmpfs none /tmp && mkdir -p {root} '{checkout}' && \
         mount --bind /run/home {root} && mount --rbind /run/checkout '{checkout}' && echo ready && exec sleep 3600"
    );
    let mut container = Lines::of(near.command("unshare").args([
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        &prepare,
    ]));
    container.until("ready");
    let outer = container.process.pid();
    let via = format!(
        "nsenter --pid=/proc/{outer}/ns/pid_for_children --mount=/proc/{outer}/ns/mnt {}",
        far.via()
    );
    near.cli(&["machine", "add", "app", "--yes", "--via", &via]).ok();

    let submit = || {
        near.cli(&[
            "task",
            "submit",
            "--json",
            "--machine",
            "app",
            "--mode",
            "ask",
            "--deadline",
            "5m",
            "the errand",
        ])
    };
    assert_has(&submit().fails(2), "trust");
    near.cli(&["workspace", "trust", "--machine", "app"]).ok();
    assert_eq!(near.json(&["workspace", "list"])["workspaces"], json!([]));
    desk.api.script([bash("touch made"), say("made it")]);
    let task: Value = submit().ok().parse().unwrap();
    let (task_id, now) = (task["task_id"].as_str().unwrap(), jiff::Timestamp::now().as_second());
    assert_eq!((&task["machine"], &task["workdir"]), (&json!("app"), &json!(far.project)));
    assert!((task["created_at"].as_i64().unwrap() - now).abs() < 60, "{task}");
    assert!((240..360).contains(&(task["deadline"].as_i64().unwrap() - now)), "{task}");
    let request = ctrl.request("touch made");
    assert_eq!(request["task_id"], task_id);
    near.cli(&["ok", id(&request)]).ok();
    assert_has(&near.cli(&["task", "logs", "--follow", task_id]).ok(), "made it");
    assert_eq!(near.cli(&["task", "result", task_id]).ok(), "made it\n");
    assert_has(&near.cli(&["show", task_id]).ok(), "touch made");
    assert!(far.has("proj/made") && !near.has("proj/made"));
    assert!(desk.api.requests().iter().all(|(head, _)| !head.contains("the-key-of-the-desktop")));

    let line = json!({"type": "assistant", "timestamp": jiff::Timestamp::now().to_string(), "cwd": "/p", "message": {"id": "msg_1", "model": "claude-opus-5-6", "usage": {"output_tokens": 7}}});
    near.write(".claude/projects/p/s.jsonl", &format!("{line}\n"));
    let output = |words: &[&str]| {
        near.json(&[&["tokens"], words].concat())["totals"]["output"].as_u64().unwrap()
    };
    let there = desk.api.bill()["output"].as_u64().unwrap();
    assert_eq!(
        [&[][..], &["--machine", "app"], &["--machine", "all"]].map(output),
        [7, there, there + 7]
    );
    let rows = near.json(&["tokens", "--by", "machine,day"])["rows"].take();
    assert_eq!(
        json!([rows[0]["keys"]["machine"], rows[1]["keys"]["machine"], rows[1]["output"]]),
        json!(["app", "local", 7])
    );
    assert_has(&near.cli(&["tokens", "--machine", "ap"]).fails(1), "no machine is called 'ap'");

    // A session here may look, and no more.
    let session = Session::new(&near, "s");
    session.event("SessionStart", json!({}));
    ctrl.until("the session", |state| state["total"] == 1);
    let inside = |words: &[&str]| {
        Output::of(near.cli_command(words).env("CLAUDE_PID", session.pid.to_string()))
    };
    assert_has(&inside(&["task", "list", "--machine", "app"]).ok(), task_id);
    assert_has(&inside(&["task", "submit", "--machine", "app", "p"]).fails(2), "only a person");
    assert_has(&inside(&["task", "resume", task_id, "-p", "more"]).fails(2), "only a person");
    drop(container);
    near.machine("app", |it| !online(it));
    assert_has(&near.cli(&["tokens", "--machine", "all"]).err, "app is offline");
}

#[test]
fn a_background_request_is_held_there_only_while_somebody_here_could_answer() {
    let near = Home::new();
    let far = near.another();
    far.configure("approvals.timeout_ms = 3600000");
    let (_daemons, session) = ([near.daemon(), far.daemon()], Session::new(&far, "s"));
    link(&near, &far);
    // Two machines that link each other must not take each other for a person.
    far.cli(&["machine", "add", "desk", "--yes", "--via", &near.via()]).ok();
    let background = |command| session.ask(from_agent(call("Bash", json!({"command": command}))));
    assert_eq!(background("unseen").output(), "");

    let mut ctrl = Ctrl::subscribe(&near);
    // A request that is shown here proves that the link has said so.
    let (_first, _) = (session.bash("first"), ctrl.request("first"));
    let (hook, request) = (background("seen"), ctrl.request("seen"));
    assert_eq!((&request["background"], ctrl.requests(2).len()), (&json!(true), 2));
    ctrl.decide(&request, "once");
    assert_eq!(hook.decision()["behavior"], "allow");
    let (hook, _) = (background("left"), ctrl.request("left"));
    drop(ctrl);
    assert_eq!(hook.output(), "");
    assert_eq!(far.json(&["ls"])["total"], 1);
}

#[test]
fn the_phone_gets_another_machines_requests_but_for_excluded_folders() {
    let near = Home::new();
    let far = near.another();
    let command = format!(
        r#"echo "$CCBRIDGE_TITLE" >> ~/paged; {}/ccbridge ok $CCBRIDGE_ID"#,
        near.bin.display()
    );
    near.configure(&format!("[emit.phone]\nafter_ms = 0\nexclude_folders = ['~/proj/private']\ncommand = '''{command}'''"));
    let (_daemons, mut ctrl) = ([near.daemon(), far.daemon()], Ctrl::subscribe(&near));
    link(&near, &far);
    let session = Session::new(&far, "s");
    let payload = session.payload("PermissionRequest", call("Bash", json!({"command": "secret"})));
    let mut private =
        Hook::start(&mut session.command(), &payload.replace("/proj", "/proj/private"));
    ctrl.request("secret");
    assert_eq!(session.bash("make").decision()["behavior"], "allow");
    assert_eq!(
        (&*near.read("paged"), private.0.has_ended()),
        ("box:proj-s: approve Bash?\n", false)
    );
}

#[test]
fn focus_goes_to_the_terminal_that_is_logged_in_there() {
    let mut near = Home::new();
    let far = near.another();
    let sshd = Sshd::start(&mut near, &far, "/bin/sh");
    sshd.install();
    let (desktop, _daemon) = (Desktop::start(&near, Kind::X11), near.daemon());
    // Every test's host is `box`, and all of their processes can be seen.
    near.write("ssh/config", &near.read("ssh/config").replace("Host box", "Host focused"));
    near.cli(&["machine", "add", "focused", "--yes"]).ok();
    let session = Session::new(&far, "s");
    session.event("SessionStart", json!({}));
    let ssh = near.path.join("ssh/bin/ssh");
    let plain = ["-oRemoteCommand=none", "-oClearAllForwardings=yes", "-oControlPath=none"];
    let _login = desktop.open(
        "login",
        &[&[ssh.to_str().unwrap()], &plain[..], &["focused", "touch in; sleep 3600"]].concat(),
    );
    wait_until("the login", || far.has("in"));
    let _other = desktop.open("other", &["sleep", "3600"]);
    desktop.has_focus("other");
    assert_eq!(
        near.cli(&["focus", "focused:proj"]).ok(),
        "Went to focused:proj-s: the terminal that is logged in to focused\n"
    );
    desktop.has_focus("login");
}

#[test]
fn machines_that_share_a_home_keep_their_own_state_and_count_its_tokens_once() {
    let near = Home::new();
    let mut far = near.another();
    far.set_env("HOME", &near.path);
    let (_daemon, mut ctrl) = bridge(&near);
    let (session, remote) = (Session::new(&near, "s"), Session::new(&far, "t"));
    let (_hook, request) = (session.bash("make"), ctrl.request("make"));
    near.row(id(&request), |row| row["outcome"] == "pending");
    let line = json!({"type": "assistant", "timestamp": "2026-12-01T00:00:00Z", "cwd": "/p", "message": {"id": "msg_1", "model": "m", "usage": {"output_tokens": 7}}});
    near.write(".claude/projects/p/s.jsonl", &format!("{line}\n"));
    let _guest = far.daemon();
    assert_has(&far.json(&["status"])["health"]["state"]["detail"].to_string(), "/machines/");
    link(&near, &far);
    let twice = near.cli(&["machine", "add", "again", "--yes", "--via", &far.via()]);
    assert_has(&twice.fails(1), "it is linked already, under another name (box)");
    near.cli(&["machine", "remove", "again"]).ok();
    let hook = remote.bash("test");
    let there = ctrl.request("test");
    ctrl.decide(&there, "once");
    assert_eq!(hook.decision()["behavior"], "allow");
    wait_until("its history", || far.json(&["history"])["rows"][0]["subject"] == "test");
    let rows = |home: &Home| {
        list(&home.json(&["history"])["rows"])
            .iter()
            .map(|row| json!([row["subject"], row["outcome"]]))
            .collect::<Value>()
    };
    assert_eq!(
        [rows(&near), rows(&far)],
        [json!([["make", "pending"]]), json!([["test", "allowed"]])]
    );
    let report = near.json(&["tokens", "--machine", "all"]);
    assert_eq!(report["totals"]["output"], 7);
    assert_has(&report["warnings"].to_string(), "box shares its home with this machine");
    // The config is shared too, so that machine is told to link itself.
    far.cli(&["config", "apply", "--yes"]).ok();
    far.machine("box", |it| it["last_error"]["cause"] == "this_machine");
}
