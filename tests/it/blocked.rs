//! Calls that auto mode blocked, and letting one through.

use crate::prelude::*;
use crate::support::api::{FLAG_REASON, flagged};

const SETTINGS: &str = ".claude/settings.json";

/// The session tries the call and gives up. Returns its request.
fn block(claude: &Claude, ctrl: &mut Ctrl, call: &Turn) -> Value {
    claude.go([flagged(call.clone()), say("it was blocked")]);
    ctrl.turn("it was blocked");
    let request = ctrl.requests(1).remove(0);
    assert_eq!(json!([request["kind"], request["reason"]]), json!(["blocked", FLAG_REASON]));
    request
}

fn counted(description: &str) -> Turn {
    tool("Bash", json!({"command": "echo ran >> runs", "description": description}))
}

#[test]
fn an_approved_call_runs_once_and_is_blocked_the_next_time() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let (settings, claude) = (home.read(SETTINGS), Claude::start_auto(&home));
    let request = block(&claude, &mut ctrl, &counted("Count"));
    let session = ctrl.session("idle", |session| session["state"] == "idle");
    assert_eq!((&session["attention"], ctrl.state.get("prompt")), (&json!("approval"), None));
    for command in [&["ls"][..], &[], &["show"], &["waybar", "--once"]] {
        assert_has(&home.cli(command).ok(), FLAG_REASON);
    }
    assert_has(&home.cli(&["always", id(&request)]).fails(2), "only once");
    let card = screen.card(FLAG_REASON);
    assert_eq!(card.actions, ["default", "once", "deny"]);
    assert!(!home.has("proj/runs"));

    claude.api.script([flagged(counted("Count again")), flagged(counted("Count")), say("went on")]);
    screen.click(&card, "once");
    ctrl.turn("went on");
    assert_eq!((home.read("proj/runs"), home.read(SETTINGS)), ("ran\n".into(), settings));
    assert_eq!(home.row(id(&request), confirmed)["outcome"], "allowed");
    let again = ctrl.requests(1).remove(0);
    assert_eq!((&again["kind"], ctrl.raised.len()), (&json!("blocked"), 2));

    claude.api.script([say("understood")]);
    assert_has(&home.cli(&["no", id(&again), "once is enough"]).ok(), "Denied");
    ctrl.turn("understood");
    assert_has(&claude.api.heard(), "once is enough");
    assert_eq!(home.read("proj/runs"), "ran\n");
}

#[test]
fn calls_of_any_shape_are_let_through() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude =
        Claude::start_with(&home, &home.project, &["--mcp-config", &crate::always::stub_server()]);
    claude.api.check_safety();
    let project = home.project.display();
    for call in [
        bash(&format!("cd {project} && git init -q one 2>&1 | tail -n 5")),
        bash("sh <<'EOF'\nmkdir two # *\nEOF"),
        tool("Write", json!({"file_path": home.path.join("[three]"), "content": "x"})),
        tool("mcp__stub__ping", json!({"rows": [{"a": 1}]})),
    ] {
        let request = block(&claude, &mut ctrl, &call);
        // After three blocks in a row auto mode would ask, so another call passes in between.
        claude.api.script([flagged(call), bash("make other"), say("went on")]);
        assert_has(&home.cli(&["ok", id(&request)]).ok(), "let through once");
        ctrl.turn("went on");
        assert_eq!(home.row(id(&request), confirmed)["outcome"], "allowed");
    }
    assert!(home.has("proj/one") && home.has("proj/two") && home.has("[three]"));
    assert_eq!(ctrl.raised.len(), 4);
}

#[test]
fn an_approval_is_for_no_other_call_and_lapses_with_the_turn() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let (settings, claude) = (home.read(SETTINGS), Claude::start_auto(&home));
    let request = block(&claude, &mut ctrl, &counted("Count"));
    claude.api.script([flagged(bash("echo ran >> other")), say("gave up")]);
    ctrl.decide(&request, "once");
    let other = ctrl.request(">> other");
    assert_eq!(other["kind"], "permission");
    ctrl.decide(&other, "deny");
    let row = home.row(id(&request), |row| row["note"].is_string());
    assert_has(row["note"].as_str().unwrap(), "without making the same call again");
    assert_eq!(row["delivery"], "sent");
    assert_eq!(home.read(SETTINGS), settings);
    assert!(!home.has("proj/runs") && !home.has("proj/other"));
}

#[test]
fn a_request_outlives_the_daemon_and_an_approval_does_not() {
    let home = Home::new();
    let (daemon, mut ctrl) = bridge(&home);
    let (settings, claude) = (home.read(SETTINGS), Claude::start_auto(&home));
    let request = block(&claude, &mut ctrl, &counted("Count"));
    drop(daemon);
    let (daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    assert_eq!(id(&ctrl.request("runs")), id(&request));

    let wait = bash("until [ -e go ]; do sleep 0.05; done");
    claude.api.script([wait, flagged(counted("Count")), say("over")]);
    ctrl.decide(&request, "once");
    wait_until("the message", || claude.api.turns_left() == 2);
    drop(daemon);
    let left: Value = serde_json::from_str(&home.read(SETTINGS)).unwrap();
    assert_eq!(Vec::from_iter(left["permissions"].as_object().unwrap().keys()), ["ask"]);
    home.write("proj/go", "");
    claude.answer(PROCEED, "Escape");

    let (_daemon, ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    assert_eq!((home.read(SETTINGS), &ctrl.state["requests"]), (settings, &json!([])));
    assert!(!home.has("proj/runs"));
}

#[test]
fn blocked_calls_are_listed_once_never_time_out_and_clear_at_a_prompt() {
    let home = Home::new();
    home.configure("[approvals]\nfallback = 'allow'\ntimeout_ms = 0");
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let deny = |n: usize| {
        let mut fields = call("Bash", json!({"command": format!("make {n}")}));
        fields["reason"] = "\u{202e}<b>".into();
        session.event("PermissionDenied", fields);
    };
    deny(0);
    let first = ctrl.request("make 0");
    assert_eq!(first["reason"], "⟨U+202E⟩<b>");
    assert_has(&home.cli(&["ok", id(&first)]).fails(2), "takes no messages");
    (0..=1).for_each(deny);
    ctrl.request("make 1");
    assert_eq!(ctrl.raised.len(), 2);
    (2..=20).for_each(deny);
    ctrl.gone(&first);
    ctrl.requests(20);
    session.event("UserPromptSubmit", json!({"prompt": "never mind"}));
    ctrl.requests(0);
}

#[test]
fn the_prompt_after_three_blocks_warns_and_no_timeout_approves_it() {
    let home = Home::new();
    home.configure("[approvals]\nfallback = 'allow'\ntimeout_ms = 0");
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start_auto(&home);
    claude.go(["a", "b", "c"].map(|name| flagged(bash(&format!("git init -q {name}")))));
    let third = ctrl.request("init -q c");
    assert_eq!(third["kind"], "permission");
    assert_has(&home.cli(&["show", id(&third)]).ok(), "it may have blocked this");
    ctrl.decide(&third, "deny");
    assert_eq!(home.row(id(&third), confirmed)["outcome"], "denied");
    assert!(!home.has("proj/c"));
}

#[test]
fn a_blocked_call_does_not_hide_the_question_after_it() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start_auto(&home);
    claude.go([flagged(counted("Count")), say("Shall I use staging?")]);
    ctrl.session("the question", |session| session["attention"] == "question");
    let inbox = home.json(&[]);
    let kinds: Vec<_> = list(&inbox["items"]).iter().map(|item| &item["attention"]).collect();
    assert_eq!(kinds, ["approval", "question"]);
    assert_has(&home.cli(&["waybar", "--once"]).ok(), "1 waiting, 1 question");
    screen.card("use staging");
}

#[test]
fn a_write_to_a_file_that_has_changed_since_asks_again() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let (claude, file) = (Claude::start_auto(&home), home.path.join("notes"));
    let write = tool("Write", json!({"file_path": file, "content": "new"}));
    let request = block(&claude, &mut ctrl, &write);
    home.write("notes", "mine\n");
    home.write("proj/.claude/settings.local.json", r#"{"permissions": {"allow": ["Read"]}}"#);
    claude.api.script([tool("Read", json!({"file_path": file})), flagged(write), say("over")]);
    ctrl.decide(&request, "once");
    ctrl.gone(&request);
    let again = ctrl.request("notes");
    assert_has(&home.cli(&["show", id(&again)]).ok(), "mine");
    assert_eq!((&again["kind"], home.read("notes").as_str()), (&json!("permission"), "mine\n"));
}

#[test]
fn a_stop_takes_an_approval_back() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let settings = home.read(SETTINGS);
    for waits_for_rule in [true, false] {
        let claude = Claude::start_auto(&home);
        let request = block(&claude, &mut ctrl, &counted("Count"));
        claude.api.script([flagged(counted("Count"))]);
        // The call would otherwise be made again about a second after the rule is written.
        claude.api.hold().during(|| {
            ctrl.decide(&request, "once");
            wait_until("the rule", || !waits_for_rule || home.read(SETTINGS) != settings);
            let stop = json!({"cmd": "stop", "target": request["session_id"]});
            assert_eq!(ctrl.send(stop)["ok"], true);
        });
        let row = home.row(id(&request), |row| row["note"].is_string());
        assert_has(row["note"].as_str().unwrap(), "you stopped its session");
        wait_until("the rule to go", || home.read(SETTINGS) == settings);
    }
    assert!(!home.has("proj/runs"));
}
