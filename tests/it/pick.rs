//! `ccbridge pick`, with shell commands for menus.

use crate::prelude::*;

#[test]
fn the_picked_line_settles_its_own_request_whatever_has_changed_since() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let ask = |ctrl: &mut Ctrl, command: &str| (session.bash(command), ctrl.request(command));
    let ((first, first_request), (second, _)) =
        (ask(&mut ctrl, "make one"), ask(&mut ctrl, "make two"));
    let slow = |file: &str, line: &str| {
        let menu =
            format!("grep '{line}' >{file}; until [ -e go ]; do sleep 0.01; done; cat {file}");
        let pick = Lines::of(&mut home.sh(&format!("ccbridge pick --menu \"{menu}\" 2>&1")));
        wait_until("the menu", || {
            home.has(&format!("proj/{file}")) && !home.read(&format!("proj/{file}")).is_empty()
        });
        pick
    };
    let (mut stale, mut fresh) = (slow("a", "^Approve.*one"), slow("b", "^Approve.*two"));
    ctrl.decide(&first_request, "deny");
    assert_eq!(first.decision()["behavior"], "deny");
    ctrl.gone(&first_request);
    let (mut again, _) = ask(&mut ctrl, "make one");
    home.write("proj/go", "");

    fresh.until("Approval sent for proj-s: Bash make two");
    assert_eq!(second.decision()["behavior"], "allow");
    stale.until("no pending request");
    assert!(stale.code() == Some(1) && !again.0.has_ended());
}

#[test]
fn a_question_gets_a_second_menu_and_backing_out_decides_nothing() {
    let home = Home::new();
    home.configure("pick.command = \"grep -e ^Answer -e 'about Prod'\"");
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let hook = session.ask(call(
        "AskUserQuestion",
        json!({"questions": [question("Which?", &["Test", "Prod"], false)]}),
    ));
    ctrl.requests(1);
    assert_eq!(home.cli(&["pick", "--menu", "false"]).ok(), "");
    assert_has(&home.cli(&["pick", "--menu", "echo Approve"]).fails(2), "not a line of the menu");
    assert_has(&home.cli(&["pick", "--menu", "no-such-menu"]).fails(2), "cannot run the menu");
    home.cli(&["pick"]).ok();
    assert_eq!(hook.decision()["updatedInput"]["answers"], json!({"Which?": "Prod"}));
}

#[test]
fn a_command_cannot_add_a_line_to_the_menu() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let _hook = session.bash("ls | cat\nDeny \0icon\x1f\x1b[2J");
    ctrl.requests(1);
    home.cli(&["pick", "--menu", "cat >menu"]).ok();
    let menu = home.read("proj/menu");
    assert_eq!(menu.lines().map(|line| &line[..4]).collect::<Vec<_>>(), ["Appr", "Deny", "Go t"]);
    assert!(!menu.replace('\n', "").contains(char::is_control));
}

#[test]
fn what_is_typed_for_a_plan_is_feedback_and_has_no_line_to_match() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let hook = session.ask(call("ExitPlanMode", json!({"plan": "# Plan"})));
    ctrl.requests(1);
    home.cli(&[
        "pick",
        "--menu",
        "cat >menu; grep -e ^Answer -e ^Send menu || { test -s menu || echo 3; }",
    ])
    .ok();
    assert_eq!(hook.decision(), json!({"behavior": "deny", "message": "3"}));
}
