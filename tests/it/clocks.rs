//! Ordering and deadlines when the clock is set.

use crate::prelude::*;
use crate::support::faults::ShiftedClock;

const DAY: i64 = 86_400;

#[test]
fn a_yes_in_the_terminal_withdraws_the_request_whichever_way_the_clock_is_set() {
    let mut home = Home::new();
    let clock = ShiftedClock::install(&mut home);
    clock.shift(600);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    for (name, shift) in [("back", 540), ("ahead", 10 * DAY), ("again", 0)] {
        claude.go([bash(&format!("touch {name}")), say(&format!("made {name}"))]);
        let request = ctrl.request(name);
        claude.terminal.shows(PROCEED);
        clock.shift(shift);
        claude.answer(PROCEED, "Enter");
        ctrl.gone(&request);
        let row = home.row(id(&request), confirmed);
        assert_eq!((&row["outcome"], &row["via"]), (&json!("allowed"), &json!("terminal")));
        assert!((0..30_000).contains(&row["waited_ms"].as_i64().unwrap()), "{row}");
        ctrl.turn(&format!("made {name}"));
        ctrl.session("idle", |session| session["state"] == "idle");
    }
    let steps = home.json(&["show"])["recent"].clone();
    let calls = list(&steps).iter().filter(|step| step["kind"] == "call").map(|step| &step["text"]);
    assert_eq!(
        Vec::from_iter(calls),
        ["Bash: touch back", "Bash: touch ahead", "Bash: touch again"]
    );
}

#[test]
fn a_jump_neither_fires_a_timeout_nor_keeps_a_turn_open() {
    let mut home = Home::new();
    let clock = ShiftedClock::install(&mut home);
    home.configure("[approvals]\nfallback = 'allow'\ntimeout_ms = 3600000");
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let hook = session.bash("make");
    let request = ctrl.request("make");
    clock.shift(100 * DAY);
    session.event("Notification", json!({"message": "ahead"}));
    let state = ctrl.until("the event", |state| state["entries"][0] == "notif: ahead");
    assert_eq!(id(&state["requests"][0]), id(&request));

    let later = session.bash("later");
    ctrl.request("later");
    clock.shift(0);
    session.event("Stop", json!({}));
    assert_eq!([hook.output(), later.output()], ["", ""]);
    ctrl.session("idle", |session| session["state"] == "idle");
}

#[test]
fn a_request_that_comes_back_after_a_restart_and_a_jump_keeps_its_deadline() {
    let mut home = Home::new();
    let clock = ShiftedClock::install(&mut home);
    home.configure("[approvals]\nfallback = 'allow'\ntimeout_ms = 3600000");
    let (daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let hook = session.bash("make");
    ctrl.request("make");
    drop(daemon);
    clock.shift(DAY);
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    let request = ctrl.request("make");
    ctrl.decide(&request, "deny");
    assert_eq!(hook.decision()["behavior"], "deny");
}
