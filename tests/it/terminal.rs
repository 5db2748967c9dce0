//! The terminal's own prompt stays usable, and an answer there clears every other surface.

use std::time::Instant;

use crate::prelude::*;

#[test]
fn each_answer_in_the_terminal_clears_the_request() {
    let home = Home::new();
    // So that no timeout clears it instead.
    home.configure("approvals.timeout_ms = 3600000");
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    // Runs until the test lets it end.
    let long = "python=no; until [ -e stop ]; do sleep 0.1; done; touch made";
    let choose_no = || {
        claude.terminal.press_until("Up", || {
            claude.terminal.screen().lines().any(|l| l.contains('❯') && l.ends_with("No"))
        })
    };
    let answers: [(&dyn Fn() -> Instant, &str); 4] = [
        (&|| claude.answer(PROCEED, "Escape"), "denied"),
        (
            &|| {
                choose_no();
                claude.answer(PROCEED, "Enter")
            },
            "denied",
        ),
        (
            &|| {
                choose_no();
                claude.terminal.press("Tab");
                claude.terminal.shows("No, and");
                claude.terminal.write("not today");
                claude.terminal.shows("not today");
                claude.answer(PROCEED, "Enter")
            },
            "denied",
        ),
        (&|| claude.answer(PROCEED, "Enter"), "allowed"),
    ];
    for (answer, outcome) in answers {
        claude.go([bash(long), say("finished")]);
        let (request, card) = (ctrl.request("until"), screen.card("until"));
        claude.terminal.shows(PROCEED);
        answer();
        ctrl.gone(&request);
        screen.closes(&card);
        assert_has(&home.cli(&["ok", id(&request)]).fails(1), "no pending request");
        assert!(!home.has("proj/made"));
        if outcome == "allowed" {
            ctrl.session("the command", |session| {
                session["state"] == "busy"
                    && session["activity"].to_string().contains("Bash: python=no; until")
            });
            home.write("proj/stop", "");
        }
        let row = home.row(id(&request), confirmed);
        assert_eq!([&row["outcome"], &row["via"]], [outcome, "terminal"]);
        ctrl.session("idle", |session| session["state"] == "idle");
    }
    assert_has(&claude.api.heard(), "not today");
    assert_eq!(ctrl.raised.len(), 4);
}

#[test]
fn a_yes_to_one_of_several_prompts_clears_that_one() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    let names = ["first", "second", "third"];
    claude.go([api::together(names.map(|name| read_outside(&home, name))), say("finished")]);
    ctrl.requests(3);
    claude.approve_first_of(3);
    let left = ctrl.requests(2);
    left.iter().for_each(|request| ctrl.decide(request, "deny"));
    ctrl.turn("finished");
    for name in names {
        let denied = left.iter().any(|request| request["hint"].as_str().unwrap().ends_with(name));
        assert_eq!(claude.api.heard().contains(&format!("text of {name}")), !denied, "{name}");
    }
}

#[test]
fn a_yes_to_one_of_several_identical_prompts_leaves_the_others_answerable() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([api::together(vec![read_outside(&home, "a"); 3]), say("finished")]);
    ctrl.requests(3);
    claude.approve_first_of(3);
    ctrl.requests(2).iter().for_each(|request| ctrl.decide(request, "deny"));
    ctrl.turn("finished");
    assert_eq!(claude.api.heard().matches("The user denied this call.").count(), 2);
}

#[test]
fn auto_modes_dialog_is_a_terminal_request() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start_with(&home, &home.project, &["--permission-mode", "auto"]);
    claude.go([bash("perl -e 'print 1'"), say("finished")]);
    for (hint, dialog, key) in [
        ("dialog", "enter to stay in auto mode", "Enter"),
        ("permission prompt", PROCEED, "Escape"),
    ] {
        let (request, card) = (ctrl.terminal_request(hint), screen.any_card(hint));
        assert_eq!(card.actions, ["default"]);
        assert_has(&card.body, "Bash: perl -e");
        let ack = ctrl.send(json!({"cmd": "permission", "id": id(&request), "decision": "once"}));
        assert_eq!(ack["error"], "needs_terminal");
        claude.answer(dialog, key);
        screen.closes(&card);
    }
    ctrl.session("idle", |session| session["state"] == "idle");
}

/// Once a second session's dialog has been raised, the first one's would have been too.
#[test]
fn a_passed_request_and_the_config_dialog_raise_no_terminal_request() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let (passing, configuring) = (Claude::start(&home), Claude::start(&home));
    let later = Claude::start_with(&home, &home.project, &["--permission-mode", "auto"]);
    passing.go([bash("touch made"), say("finished")]);
    let request = ctrl.request("touch made");
    let before = ctrl.raised.len();
    home.cli(&["pass", id(&request)]).ok();
    configuring.submit("/config");
    configuring.is("waiting");

    later.go([bash("perl -e 'print 1'")]);
    assert_eq!(ctrl.terminal_request("dialog")["pid"], later.terminal.pid);
    assert_eq!(ctrl.raised.len(), before + 1);
    passing.answer(PROCEED, "Enter");
    assert_eq!(home.row(id(&request), confirmed)["via"], "terminal");
}
