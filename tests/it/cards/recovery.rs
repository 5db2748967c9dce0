//! The desktop comes back by itself, and says nothing stale when it does.

use super::servers::{Server, Shell};
use crate::prelude::*;

fn is_ok(home: &Home) {
    wait_until("the desktop", || home.json(&["status"])["health"]["desktop"]["state"] == "ok");
}

#[test]
fn a_server_that_fails_at_first_is_tried_again_with_nothing_to_show() {
    let home = Home::new();
    let server = Server::start(&home, Shell::Kde);
    server.state().refuses = Some("GetCapabilities");
    let _daemon = home.daemon();
    health(&home, "desktop", "not now");
    server.state().refuses = None;
    health(&home, "desktop", "Plasma");
}

#[test]
fn a_bus_that_comes_soon_after_the_daemon_is_found_with_nothing_to_show() {
    let home = Home::new();
    let _daemon = home.daemon();
    health(&home, "desktop", "no session bus");
    let _server = Server::start(&home, Shell::Kde);
    health(&home, "desktop", "Plasma");
}

#[test]
fn a_refused_card_holds_up_no_other_and_is_sent_again() {
    let home = Home::new();
    let server = Server::start(&home, Shell::Omarchy);
    server.state().refuses = Some("odd");
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let gone = session.bash("odd and gone");
    health(&home, "desktop", "refused");
    drop(gone);
    is_ok(&home);

    let _hooks = [(session.bash("odd"), ctrl.request("odd")).0, session.bash("even")];
    server.popup("even");
    server.state().refuses = None;
    server.popup("odd");
    is_ok(&home);
}

#[test]
fn after_a_freeze_only_what_is_still_true_is_said() {
    let home = Home::new();
    home.configure("emit.notify.turn_done.idle_grace_ms = 0");
    let server = Server::start(&home, Shell::Kde);
    let (_daemon, mut ctrl) = bridge(&home);
    let [asking, busy, idle] = ["a", "b", "c"].map(|id| Session::new(&home, id));
    server.state().frozen = true;
    let (_hook, _) = (asking.bash("make"), server.popup("make"));
    let mut finish = |session: &Session, words: &str| {
        session.event("UserPromptSubmit", json!({"prompt": "go"}));
        session.event("Stop", json!({"last_assistant_message": words, "background_tasks": []}));
        ctrl.turn(words);
    };
    finish(&idle, "outdated");
    finish(&idle, "the newest");
    // More events than the channel holds.
    (0..70).for_each(|n| finish(&busy, &format!("outdated {n}")));
    busy.event("UserPromptSubmit", json!({"prompt": "again"}));
    ctrl.until("the new turn", |state| {
        list(&state["sessions"]).iter().any(|s| s["id"] == "b" && s["running"] == true)
    });

    server.thaw();
    server.popup("the newest");
    idle.event("Stop", json!({"last_assistant_message": "the last", "background_tasks": []}));
    server.popup("the last");
    assert!(!server.has_shown("outdated"));
}
