//! A missing, dead or frozen daemon changes nothing.

use crate::prelude::*;

fn answer_in_the_terminal(home: &Home, claude: &Claude, file: &str) {
    claude.go([bash(&format!("touch {file}")), say(&format!("made {file}"))]);
    claude.answer(PROCEED, "Enter");
    claude.terminal.shows(&format!("made {file}"));
    claude.terminal.shows("? for shortcuts");
    assert!(home.project.join(file).exists());
    assert!(!claude.terminal.screen().contains("hook"));
}

#[test]
fn claude_code_works_with_no_daemon_and_with_the_hook_removed() {
    let mut home = Home::new();
    home.install();
    home.cli(&["setup", "--no-service"]).ok();
    let claude = Claude::start(&home);
    answer_in_the_terminal(&home, &claude, "one");
    std::fs::remove_dir_all(&home.bin).unwrap();
    answer_in_the_terminal(&home, &claude, "two");
}

#[test]
fn a_frozen_daemon_blocks_nothing_and_wakes_with_no_stale_request() {
    let home = Home::new();
    let (daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    signal(daemon.pid(), Signal::STOP);
    answer_in_the_terminal(&home, &claude, "one");

    // The one prompt that waits for the hook to give up.
    claude.api.script_agent([bash("touch two")]);
    claude.go([api::agent(), say("delegated"), say("all finished")]);
    claude.answer("from the general-purpose agent", "Enter");
    claude.terminal.shows("all finished");

    signal(daemon.pid(), Signal::CONT);
    ctrl.turn("all finished");
    ctrl.session("idle", |session| session["state"] == "idle" && session.get("agents").is_none());
    assert_eq!(ctrl.raised, Vec::<Value>::new());
}

#[test]
fn a_request_comes_back_after_a_kill_and_its_dead_card_goes() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([bash("touch made"), say("finished")]);
    let (request, dead) = (ctrl.request("touch made"), screen.card("touch made"));
    screen.wait_drawn();
    wait_until("the card's id to be saved", || {
        let saved = std::fs::read_to_string(home.socket("notifications")).unwrap_or_default();
        saved.ends_with(&format!(" {}", dead.id))
    });
    drop(daemon);

    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    let again = ctrl.request("touch made");
    assert_eq!([&again["id"], &again["since"]], [&request["id"], &request["since"]]);
    screen.closes(&dead);
    screen.click(&screen.card("touch made"), "once");
    home.row(id(&request), confirmed);
    assert!(home.has("proj/made"));
    let history = home.json(&["history"]);
    assert_eq!(list(&history["rows"]).iter().filter(|row| !is_terminal(row)).count(), 1);
}

#[test]
fn a_request_answered_while_the_daemon_was_down_does_not_come_back() {
    let home = Home::alone();
    let (mut daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    // The transcript tells of the first, and only the registry of the second.
    for (command, status) in [("touch made", "idle"), ("touch long; tail -f /dev/null", "busy")] {
        claude.go([bash(command), say("finished")]);
        let request = ctrl.request(command);
        home.row(id(&request), |row| row["outcome"] == "pending");
        drop(daemon);
        claude.answer(PROCEED, "Enter");
        claude.is(status);
        (daemon, ctrl) = bridge(&home);
        home.row(id(&request), |row| row["outcome"] == "allowed" || row["outcome"] == "withdrawn");
        ctrl.send(json!({"cmd": "status"}));
        assert_eq!(ctrl.raised, Vec::<Value>::new());
    }
}

#[test]
fn a_hook_whose_daemon_never_returns_leaves_with_no_opinion() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let hook = session.bash("make");
    let (request, card) = (ctrl.request("make"), screen.card("make"));
    assert!(daemon.terminate());
    screen.closes(&card);
    assert_eq!(hook.output(), "");

    let (_daemon, mut ctrl) = bridge(&home);
    home.row(id(&request), |row| row["outcome"] == "lost");
    let _hook = session.bash("make");
    assert!(id(&ctrl.request("make")) > id(&request));
}
