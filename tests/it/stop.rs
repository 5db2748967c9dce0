//! `ccbridge stop`.

use crate::prelude::*;

const SETTINGS: &str = ".claude/settings.json";

fn wait_for_go() -> Turn {
    bash("until [ -e go ]; do sleep 0.05; done")
}

#[test]
fn it_halts_one_session_and_its_sub_agent_and_leaves_nothing_behind() {
    let home = Home::new();
    // For the older versions, which do not start in auto mode.
    home.write(SETTINGS, r#"{"permissions": {"allow": ["Bash(touch:*)"]}}"#);
    let (_daemon, mut ctrl) = bridge(&home);
    let settings = home.read(SETTINGS);
    let [stopped, other] = [(); 2].map(|()| Claude::start_auto(&home));
    // The two may have been given the same name.
    let entry = stopped.entry();
    let session = entry["sessionId"].as_str().unwrap();
    assert_eq!(home.json(&["stop", session])["status"], "idle");
    stopped.api.script_agent([wait_for_go(), bash("touch by-agent")]);
    stopped.go([api::agent(), wait_for_go(), bash("touch by-main"), bash("touch by-main")]);
    other.go([wait_for_go(), bash("touch by-other"), say("other is done")]);
    ctrl.until("all three to wait", |state| {
        state["sessions"].to_string().matches("Bash: until").count() == 3
    });

    assert_has(
        &home.cli(&["stop", session]).ok(),
        "stops at its next tool call, after Bash: until",
    );
    assert_has(&home.cli(&["ls"]).ok(), "stopping");
    home.write("proj/go", "");
    ctrl.turn("other is done");
    stopped.terminal.shows("Stopped with `ccbridge stop`");
    ctrl.until("both to rest", |state| state["running"] == 0);
    assert_eq!(
        ["by-main", "by-agent", "by-other"].map(|file| home.project.join(file).exists()),
        [false, false, true]
    );
    wait_until("the denied step", || {
        home.cli(&["show", session]).ok().contains("✗ (denied) Bash: touch by-main")
    });

    // The sub-agent's end may start one more turn, which would take the next call from the script.
    stopped.submit("carry on");
    wait_until("the prompt's turn", || stopped.api.heard().contains("carry on"));
    stopped.is("idle");
    stopped.go([bash("touch later"), say("at work again")]);
    ctrl.turn("at work again");
    assert!(home.has("proj/later"));
    wait_until("the hook to go", || home.read(SETTINGS) == settings);
}

#[test]
fn a_call_that_waits_for_an_answer_is_denied_and_ends_the_turn() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([bash("touch made"), say("never said")]);
    let request = ctrl.request("touch made");
    home.cli(&["stop", id(&request)]).ok();
    ctrl.session("idle", |session| session["state"] == "idle" && session.get("stopping").is_none());
    assert_eq!(home.row(id(&request), confirmed)["outcome"], "denied");
    assert_eq!((claude.api.turns_left(), home.has("proj/made")), (1, false));
}

#[test]
fn with_the_daemon_killed_the_session_goes_on_and_uninstall_removes_the_hook() {
    let home = Home::new();
    home.write(SETTINGS, "{\"model\": \"opus\"}");
    let (daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start_auto(&home);
    claude.go([wait_for_go(), bash("touch made")]);
    ctrl.session("the wait", |session| session["activity"].is_string());
    home.cli(&["stop", &claude.name()]).ok();
    drop(daemon);
    home.write("proj/go", "");
    wait_until("the next call", || home.has("proj/made"));
    home.cli(&["uninstall", "--yes"]).ok();
    assert_eq!(home.read(SETTINGS), "{\"model\": \"opus\"}");
}

#[test]
fn a_session_that_ignores_the_users_settings_is_refused() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start_with(&home, &home.project, &["--setting-sources", "project,local"]);
    claude.go([Turn::Silence]);
    ctrl.session("its turn", |session| session["state"] == "busy");
    assert_has(&home.cli(&["stop", &claude.name()]).fails(2), "only in its terminal");
    assert!(!home.cli(&["ls"]).ok().contains("stopping"));
}
