//! Whether a session is in view, with stand-ins for Hyprland, kitty and WezTerm. A tmux server plays
//! the terminal, since it opens a real tty for each tab.

use super::servers::{Server, Shell};
use crate::prelude::*;
use crate::support::faults::{HungMount, ShiftedClock};

const FOCUSED: &str = r#"{"address": "0x1"}"#;

/// Each program logs its arguments, and prints the file that is named after the last of them.
fn with_programs(config: &str) -> Home {
    let mut home = Home::new();
    for program in ["hyprctl", "kitty", "wezterm"] {
        let body =
            "echo \"$*\" >>~/calls; for last; do :; done; cat ~/says/$last 2>/dev/null || echo ok";
        home.script(&format!("bin/{program}"), body);
    }
    home.set_env("PATH", format!("{}/bin:/usr/bin:/bin", home.path.display()));
    home.configure(config);
    home
}

/// A session with these variables, in the only tab of a window that has the focus.
fn open<'a>(home: &'a Home, variables: &[(&str, &str)]) -> (Terminal<'a>, Session<'a>, u32) {
    let mut command = home.command("sleep");
    command.arg("3600").env("HYPRLAND_INSTANCE_SIGNATURE", "x").envs(variables.iter().copied());
    let terminal = Terminal::open(home, &command, (80, 24));
    let pid =
        Output::of(&mut terminal.tmux(&["display", "-p", "#{pid}"])).ok().trim().parse().unwrap();
    home.write(
        "says/clients",
        &json!([{"address": "0x1", "pid": pid, "focusHistoryID": 0}]).to_string(),
    );
    home.write("says/activewindow", FOCUSED);
    let mut session = Session::new(home, "s");
    session.pid = terminal.pid;
    let name = || std::fs::read_to_string(format!("/proc/{}/comm", terminal.pid)).unwrap();
    wait_until("its program", || name() == "sleep\n");
    (terminal, session, pid)
}

fn add_tab(terminal: &Terminal) {
    Output::of(&mut terminal.tmux(&["new-window", "-d", "sleep 3600"])).ok();
}

/// Cards come in order, so a later one that shows alone proves that this session's was held.
fn is_in_view(home: &Home, session: &Session, server: &Server) -> bool {
    let mut ctrl = Ctrl::subscribe(home);
    let (hook, request) = (session.bash("make"), ctrl.request("make"));
    let other = Session::new(home, "other");
    let (later, later_request) = (other.bash("later"), ctrl.request("later"));
    server.popup(id(&later_request));
    let held = !server.has_shown(id(&request));
    drop((hook, later));
    ctrl.requests(0);
    held
}

/// Asks again, since the daemon shows a card if its check is slow.
#[track_caller]
fn comes_into_view(home: &Home, session: &Session, server: &Server) {
    wait_until("it to be in view", || is_in_view(home, session, server));
}

const HOLD: &str = "emit.notify.in_view_delay_ms = 3600000";

#[test]
fn a_session_is_not_in_view_on_an_empty_workspace_or_beside_other_tabs() {
    let home = with_programs(HOLD);
    let (server, _daemon) = (Server::start(&home, Shell::Dank), home.daemon());
    let (terminal, session, _) = open(&home, &[]);
    comes_into_view(&home, &session, &server);
    home.write("says/activewindow", "{}");
    assert!(!is_in_view(&home, &session, &server));
    home.write("says/activewindow", FOCUSED);
    add_tab(&terminal);
    assert!(!is_in_view(&home, &session, &server));
}

#[test]
fn kitty_and_wezterm_are_asked_which_tab_has_the_focus() {
    for (variables, selects) in [
        ([("KITTY_LISTEN_ON", "unix:k"), ("KITTY_WINDOW_ID", "1")], "focus-window --match id:1"),
        ([("WEZTERM_UNIX_SOCKET", "w"), ("WEZTERM_PANE", "1")], "activate-pane --pane-id 1"),
    ] {
        let home = with_programs(HOLD);
        let (server, _daemon) = (Server::start(&home, Shell::Dank), home.daemon());
        let (terminal, session, pid) = open(&home, &variables);
        add_tab(&terminal);
        for shown in [1, 2] {
            let tab = |id| json!({"is_focused": id == shown, "windows": [{"id": id, "is_focused": true}]});
            home.write(
                "says/ls",
                &json!([{"is_focused": true, "tabs": [tab(1), tab(2)]}]).to_string(),
            );
            home.write("says/json", &json!([{"pid": pid, "focused_pane_id": shown}]).to_string());
            match shown {
                1 => comes_into_view(&home, &session, &server),
                _ => assert!(!is_in_view(&home, &session, &server), "{variables:?}"),
            }
        }
        assert_has(&home.cli(&["focus", "s"]).ok(), "its window and its tab");
        assert_has(&home.read("calls"), selects);
    }
}

#[test]
fn a_held_card_comes_although_the_clock_is_set() {
    for seconds in [-86_400, 86_400] {
        let mut home = with_programs("emit.notify.in_view_delay_ms = 1000");
        let clock = ShiftedClock::install(&mut home);
        let (server, _daemon) = (Server::start(&home, Shell::Dank), home.daemon());
        let (_terminal, session, _) = open(&home, &[]);
        let _hook = session.bash("make");
        wait_until("the look at its window", || home.has("calls"));
        clock.shift(seconds);
        server.popup("make");
    }
}

#[test]
fn a_program_that_finds_the_window_cannot_answer_but_focus_command_can() {
    let home = with_programs("");
    let _daemon = home.daemon();
    let (_terminal, session, _) = open(&home, &[]);
    let mut hook = session.bash("make");
    let request = Ctrl::subscribe(&home).request("make");
    let approve = format!("{}/ccbridge ok {} 2>~/refusal", home.bin.display(), id(&request));
    home.script("bin/hyprctl", &approve);
    assert_has(&home.cli(&["focus"]).fails(1), "hyprctl failed");
    assert_has(&home.read("refusal"), "only a person");
    assert!(!hook.0.has_ended());
    home.cli(&["config", "set", "focus.command", &approve]).ok();
    home.cli(&["focus"]).ok();
    assert_eq!(hook.decision()["behavior"], "allow");
}

#[test]
fn a_program_that_hangs_or_is_on_a_hung_mount_costs_no_card() {
    let home = with_programs(HOLD);
    let (server, _daemon) = (Server::start(&home, Shell::Dank), home.daemon());
    let (_terminal, session, _) = open(&home, &[]);
    home.script("bin/hyprctl", "exec sleep 3600");
    assert!(!is_in_view(&home, &session, &server));

    let mount = HungMount::at(home.path.join("mount"));
    let program = home.path.join("bin/hyprctl");
    std::fs::remove_file(&program).unwrap();
    std::os::unix::fs::symlink(mount.path.join("hyprctl"), program).unwrap();
    assert!(!is_in_view(&home, &session, &server));
    assert_has(&home.cli(&["focus", "s"]).fails(1), "hyprctl does not respond");
}
