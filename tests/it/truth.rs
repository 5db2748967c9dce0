//! What ccbridge says happened did happen.

use crate::prelude::*;
use crate::support::faults::fifo;

/// Adds a PermissionRequest hook of the user's own to the project, which runs `first` and then decides.
fn hook_of_their_own(home: &Home, first: &str, behavior: &str) {
    let output = json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": behavior}}});
    let handler =
        json!({"type": "command", "command": format!("cat >/dev/null; {first}; echo '{output}'")});
    let settings = json!({"hooks": {"PermissionRequest": [{"hooks": [handler]}]}});
    home.write("proj/.claude/settings.json", &settings.to_string());
}

#[test]
fn a_call_that_another_hook_decides_at_once_raises_no_card() {
    for (behavior, outcome) in [("allow", "allowed"), ("deny", "denied")] {
        let home = Home::alone();
        let screen = Screen::start(&home);
        hook_of_their_own(&home, "cat ~/gate", behavior);
        let gate = fifo(home.path.join("gate"));
        let (_daemon, mut ctrl) = bridge(&home);
        let claude = Claude::start(&home);
        // The first outlasts the time for which a request is hidden.
        let calls = ["touch a; sleep 1.5", "touch b", "touch c", "touch d", "touch e"];
        claude.go(calls.map(bash).into_iter().chain([say("finished")]));
        // A call that is decided before our hook has even started leaves nothing to match.
        for decided in 0..calls.len() {
            wait_until("our hook", || home.log().matches(": Pending").count() > decided);
            std::fs::write(&gate, "").unwrap();
        }
        ctrl.turn("finished");
        wait_until("five rows", || {
            let history = home.json(&["history"]);
            let rows = list(&history["rows"]).iter();
            rows.filter(|row| row["outcome"] == outcome && row["note"] == "another hook decided")
                .count()
                == 5
        });
        assert_eq!(ctrl.raised, Vec::<Value>::new());
        assert!(screen.all().iter().all(|card| !card.body.contains("touch")));
    }
}

#[test]
fn a_call_that_another_hook_leaves_open_is_asked_and_its_answer_confirmed() {
    let home = Home::alone();
    hook_of_their_own(&home, "exit 0", "allow");
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([bash("git push"), bash("make one"), bash("touch a; tail -f /dev/null")]);
    assert!(home.cli(&["no", id(&ctrl.request("git push"))]).ok().starts_with("Denied for "));
    assert_has(
        &home.cli(&["always", id(&ctrl.request("make one"))]).ok(),
        "The project now allows",
    );
    assert!(home.cli(&["ok", id(&ctrl.request("touch a"))]).ok().starts_with("Approved for "));
}

#[test]
fn an_answer_that_came_too_late_says_so() {
    let home = Home::alone();
    hook_of_their_own(&home, "cat ~/gate", "allow");
    let gate = fifo(home.path.join("gate"));
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([bash("touch ran; tail -f /dev/null")]);
    let request = ctrl.request("touch ran");
    // Our hook is stopped, so the denial is taken and the other hook still decides first.
    let find = format!(
        "for p in $(cat /proc/{}/task/*/children); do grep -q ccbridge-hook /proc/$p/comm && echo $p; done; true",
        claude.terminal.pid
    );
    signal(Output::of(&mut home.sh(&find)).ok().trim().parse().unwrap(), Signal::STOP);
    let mut no = home.cli_command(&["no", id(&request)]);
    let no = std::thread::spawn(move || Output::of(&mut no));
    ctrl.gone(&request);
    std::fs::write(gate, "").unwrap();
    assert_has(
        &no.join().unwrap().fails(1),
        "too late: the terminal or another hook had already allowed",
    );
    wait_until("the command", || home.has("proj/ran"));
}

#[test]
fn an_answer_that_nothing_confirms_is_only_sent() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    for (command, said) in
        [("no", "Denial sent for"), ("ok", "Approval sent for"), ("always", "will allow")]
    {
        let _hook = session.bash(&format!("make {command}"));
        assert_has(&home.cli(&[command, id(&ctrl.request(command))]).ok(), said);
    }
}

#[test]
fn steps_that_were_denied_failed_or_interrupted_are_marked() {
    let home = Home::new();
    home.write("proj/.claude/settings.json", r#"{"permissions": {"deny": ["Bash(rm *)"]}}"#);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    let calls = ["git push", "rm x", "make fail", "touch fine", "touch long; tail -f /dev/null"];
    claude.go(calls.map(bash));
    for (hint, decision) in [
        ("git push", "deny"),
        ("make fail", "once"),
        ("touch fine", "once"),
        ("touch long", "once"),
    ] {
        let request = ctrl.request(hint);
        ctrl.decide(&request, decision);
    }
    wait_until("the long one", || home.has("proj/long"));
    claude.terminal.press("Escape");
    claude.is("idle");
    claude.go([bash("touch refused")]);
    claude.answer(PROCEED, "Escape");
    let marks = || -> Vec<Value> {
        let shown = home.json(&["show"]);
        let calls = list(&shown["recent"]).iter().filter(|step| step["kind"] == "call");
        calls.map(|step| step["failure"].clone()).collect()
    };
    wait_until("the last result", || marks().get(5).is_some_and(Value::is_string));
    assert_eq!(
        json!(marks()),
        json!(["denied", "denied", "failed", null, "interrupted", "denied"])
    );
    assert_has(&home.cli(&["show"]).ok(), "✗ (denied) Bash: git push");
}
