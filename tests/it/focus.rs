//! Going to a session, and knowing when it is in view: on real tmux, sway and X11.

use crate::prelude::*;
use crate::support::windows::{Desktop, Kind};

const IDLE: [&str; 2] = ["sleep", "3600"];

fn session_in<'a>(home: &'a Home, id: &str, pid: u32) -> Session<'a> {
    let mut session = Session::new(home, id);
    session.pid = pid;
    session.event("SessionStart", json!({}));
    wait_until("the session", || home.cli(&["show", id]).code == 0);
    session
}

#[test]
fn the_command_and_a_click_on_the_body_go_to_the_window() {
    for kind in [Kind::Sway, Kind::X11] {
        let home = Home::new();
        let (screen, desktop) = (Screen::start(&home), Desktop::start(&home, kind));
        let _daemon = home.daemon();
        let windows = ["one", "two"].map(|title| desktop.open(title, &IDLE));
        let (one, _two) =
            (session_in(&home, "one", windows[0].pid), session_in(&home, "two", windows[1].pid));
        let mut hook = one.bash("make");
        screen.invoke(&screen.card("make"), "default");
        desktop.has_focus("one");
        assert_eq!(home.cli(&["focus", "two"]).ok(), "Went to proj-two: its window\n");
        desktop.has_focus("two");
        assert!(!hook.0.has_ended());
    }
}

#[test]
fn under_tmux_it_goes_to_the_pane_and_only_that_pane_is_in_view() {
    for kind in [Kind::Sway, Kind::X11] {
        let home = Home::new();
        home.configure("[emit.notify]\nin_view_delay_ms = 3600000\nturn_done = { idle_grace_ms = 0, expire_ms = 0 }");
        let (screen, desktop) = (Screen::start(&home), Desktop::start(&home, kind));
        let _daemon = home.daemon();
        let tmux = |words: &str| {
            Output::of(
                home.command("tmux")
                    .args("-f /dev/null -S socket".split(' '))
                    .args(words.split(' ')),
            )
            .ok()
        };
        let pane = |how: &str| {
            tmux(&format!("{how} -PF #{{pane_pid}} sleep 3600")).trim().parse().unwrap()
        };
        let seen = session_in(&home, "seen", pane("new-session -d -s a"));
        let beside = session_in(&home, "beside", pane("split-window -t a"));
        pane("new-session -d -s b");
        assert_has(&home.cli(&["focus", "seen"]).fails(1), "attach -t %0");
        let _windows = [
            desktop.open("mux", &["tmux", "-S", "socket", "attach", "-t", "b"]),
            desktop.open("other", &IDLE),
        ];
        wait_until("the client", || !tmux("list-clients").is_empty());

        assert_has(&home.cli(&["focus", "seen"]).ok(), "its tmux pane and its window");
        desktop.has_focus("mux");
        assert_eq!(tmux("list-clients -F #{pane_pid}").trim(), seen.pid.to_string());

        // Cards come in order, so each that shows proves that the one before it was held.
        let mut ctrl = Ctrl::subscribe(&home);
        let held = (seen.bash("make held"), ctrl.request("make held"));
        let hooks = [
            seen.ask(from_agent(call("Bash", json!({"command": "make hidden"})))),
            beside.bash("make beside"),
        ];
        let _ = (screen.card("make hidden"), screen.card("make beside"));
        drop((held, hooks));
        ctrl.requests(0);
        for session in [&seen, &beside] {
            session.event("Stop", json!({"last_assistant_message": format!("{} is finished", session.id), "background_tasks": []}));
            ctrl.turn("finished");
        }
        screen.card("beside is finished");
        assert_eq!(screen.all().len(), 3);
        tmux("kill-server");
    }
}

#[test]
fn a_held_card_comes_after_the_delay() {
    let home = Home::new();
    home.configure("emit.notify.in_view_delay_ms = 1500");
    let (screen, desktop) = (Screen::start(&home), Desktop::start(&home, Kind::X11));
    let _daemon = home.daemon();
    let window = desktop.open("one", &IDLE);
    let session = session_in(&home, "one", window.pid);
    let (asked, _hook) = (std::time::Instant::now(), session.bash("make"));
    screen.card("make");
    assert!(asked.elapsed().as_millis() >= 1500);
}

#[test]
fn it_says_when_it_cannot_tell_and_focus_command_gets_the_session_as_variables() {
    let home = Home::new();
    let _daemon = home.daemon();
    let session = Session::new(&home, "$(touch x)");
    let _hook = session.bash("make");
    Ctrl::subscribe(&home).requests(1);
    assert_has(&home.cli(&["focus"]).fails(1), "cannot tell which window");
    home.cli(&[
        "config",
        "set",
        "focus.command",
        "echo \"$CCBRIDGE_SESSION_ID $CCBRIDGE_PID\" >~/went",
    ])
    .ok();
    home.cli(&["focus"]).ok();
    assert_eq!(home.read("went"), format!("$(touch x) {}\n", session.pid));
}
