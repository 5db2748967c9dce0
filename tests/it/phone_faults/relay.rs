//! The Claude app, with the real CLI.

use super::{IMPATIENT, PATIENT, in_background, outlast_the_timeout, pending};
use crate::phone_relay::{asks, choose, is_asked, open, set_up};
use crate::prelude::*;
use crate::support::faults::{HungMount, fifo};

#[test]
fn a_held_request_outlasts_a_restart_and_its_relay_asks_for_a_push() {
    let home = Home::new();
    let (api, daemon, session) =
        (set_up(&home, IMPATIENT), home.daemon(), Session::new(&home, "s"));
    // Started first, so that the question is up before the timeout.
    session.event("UserPromptSubmit", json!({"prompt": "go"}));
    wait_until("the session", || home.cli(&["show", "s"]).code == 0);
    let phone = open(&home, "s");
    api.script([asks()]);
    let hook = in_background(&session, "make held");
    wait_until("the question", || is_asked(&phone, "make held"));
    outlast_the_timeout(&home);
    drop(daemon);
    let _daemon = home.daemon();
    pending(&home, "make held");
    choose(&phone, "make held", "2");
    assert_eq!(hook.decision()["behavior"], "deny");
    phone.shows("Your denial was sent.");
    assert_has(&home.read("relay-args"), r#""inputNeededNotifEnabled":true"#);
}

#[test]
fn a_question_that_is_waved_away_goes_to_the_terminal_and_no_title_names_a_variable() {
    let home = Home::new();
    let (api, _daemon, session) = (set_up(&home, PATIENT), home.daemon(), Session::new(&home, "s"));
    api.script([asks()]);
    let hook = in_background(&session, "echo ${HOME}");
    wait_until("a relay", || {
        home.read("relay-args").contains("--remote-control=proj: echo {HOME}")
    });
    assert_has(&home.read("relay-env"), "CCBRIDGE_OWN=relay-");
    choose(&open(&home, "s"), "echo ${HOME}", "Escape");
    assert_eq!(hook.output(), "");
}

#[test]
fn doctor_names_what_would_stop_the_app() {
    let home = Home::new();
    let (_api, (daemon, _)) = (set_up(&home, PATIENT), bridge(&home));
    let finds = |state: &str, text: &str| {
        let report: Value = home.cli(&["doctor", "--json"]).out.parse().unwrap();
        let is_it = |check: &&Value| check["name"] == "claude-app";
        let check = list(&report["checks"]).iter().find(is_it).unwrap();
        assert!(check["state"] == state && check.to_string().contains(text), "{check}");
        assert!(state != "failing" || report["ok"] == false);
    };
    finds("ok", "0 relays open");
    let settings = home.read(".claude/settings.json");
    for (name, value, state) in [
        ("DISABLE_GROWTHBOOK", "1", "failing"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "0", "failing"),
        ("DO_NOT_TRACK", "1", "off"),
    ] {
        let mut edited: Value = settings.parse().unwrap();
        edited["env"] = json!({name: value});
        home.write(".claude/settings.json", &edited.to_string());
        finds(state, &format!("{name} in ~/.claude/settings.json"));
    }
    home.cli(&["phone", "claude"]).ok();
    home.write(".claude/settings.json", &settings);

    drop(daemon);
    let daemon =
        home.daemon_by(home.command(home.bin.join("ccbridged")).env("DISABLE_GROWTHBOOK", "1"));
    finds("failing", "DISABLE_GROWTHBOOK in the daemon's environment");
    health(&home, "claude-app", "failing");
    assert_eq!(in_background(&Session::new(&home, "s"), "make").output(), "");

    drop(daemon);
    let _daemon = home.daemon();
    std::fs::remove_file(home.path.join(".claude/.credentials.json")).unwrap();
    finds("failing", "no subscription login");
}

#[test]
fn a_login_folder_that_hangs_costs_only_the_app() {
    let home = Home::new();
    let (_api, _daemon) = (set_up(&home, PATIENT), home.daemon());
    let _mount = HungMount::at(home.path.join("mount"));
    home.cli(&["config", "set", "emit.phone.claude.dir", "~/mount/login"]).ok();
    assert_eq!(in_background(&Session::new(&home, "s"), "make").output(), "");
    health(&home, "claude-app", "mount/login does not respond");
    assert_has(&home.cli(&["doctor"]).out, "~/mount/login does not respond");
}

#[test]
fn the_socket_for_relays_is_tried_until_it_can_be_made() {
    let home = Home::new();
    let (_api, blocker) = (set_up(&home, PATIENT), home.socket("relay.sock"));
    drop(home.daemon());
    let _ = std::fs::remove_file(&blocker);
    std::fs::create_dir(&blocker).unwrap();
    let _daemon = home.daemon();
    health(&home, "claude-app", "cannot listen");
    assert_eq!(in_background(&Session::new(&home, "s"), "make").output(), "");
    std::fs::remove_dir(blocker).unwrap();
    health(&home, "claude-app", "0 relays open");
}

#[test]
fn a_frozen_relay_is_ended_and_does_not_hold_up_the_start() {
    let home = Home::new();
    drop(home.daemon());
    fifo(home.socket("other.tmux"));
    let mut tmux = home.command("tmux");
    tmux.arg("-S").arg(home.socket("relay-1.tmux")).args([
        "new-session",
        "-dPF",
        "#{pid}",
        "sleep 600",
    ]);
    let server: u32 = Output::of(&mut tmux).ok().trim().parse().unwrap();
    signal(server, Signal::STOP);
    let _daemon = home.daemon();
    wait_until("tmux to end", || !std::fs::exists(format!("/proc/{server}")).unwrap());
}
