//! Parts that fail come back by themselves.

use std::fs;
use std::os::unix::net::UnixStream;

use crate::prelude::*;

fn approves(home: &Home) {
    wait_until("both sockets", || {
        ["ctrl.sock", "hooks.sock"]
            .iter()
            .all(|name| UnixStream::connect(home.socket(name)).is_ok())
    });
    let (session, mut ctrl) = (Session::new(home, "s"), Ctrl::subscribe(home));
    let hook = session.bash("make");
    let request = ctrl.request("make");
    ctrl.decide(&request, "once");
    assert_eq!(hook.decision()["behavior"], "allow");
}

#[test]
fn the_sockets_come_back_whatever_is_removed() {
    let home = Home::new();
    let daemon = home.daemon();
    for removed in ["ccbridge/hooks.sock", "ccbridge/ctrl.sock", "ccbridge", "ccbridge/lock", ""] {
        let path = home.root.path().join("run").join(removed);
        Output::of(home.command("rm").arg("-r").arg(path)).ok();
        wait_until("the lock", || home.socket("lock").exists());
        approves(&home);
        assert_has(&home.run("ccbridged", &[]).fails(1), &format!("(pid {})", daemon.pid()));
    }
}

#[test]
fn a_daemon_whose_folder_another_has_taken_leaves_that_ones_sockets() {
    let home = Home::new();
    let mut first = home.daemon();
    signal(first.pid(), Signal::STOP);
    fs::remove_dir_all(home.socket("")).unwrap();
    let _second = home.daemon();
    signal(first.pid(), Signal::CONT);
    wait_until("the first to leave", || first.has_ended());
    approves(&home);
}

#[test]
fn tokens_are_counted_once_the_ledger_can_be_opened() {
    let home = Home::new();
    let blocker = home.path.join(".local/state/ccbridge/ledger.db");
    fs::create_dir_all(&blocker).unwrap();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([say("finished")]);
    ctrl.turn("finished");
    health(&home, "tokens", "cannot open");
    assert_has(&home.cli(&["tokens"]).fails(2), "no tokens are counted");

    fs::remove_dir(blocker).unwrap();
    ctrl.session("its tokens", |session| session["tokens"] != 0);
    health(&home, "tokens", "every transcript is counted");
}

#[test]
fn what_is_stored_after_the_state_was_removed_is_kept() {
    for removed in ["", "/*.db*"] {
        let home = Home::new();
        let daemon = home.daemon();
        home.cli(&["workspace", "list"]).ok();
        home.cli(&["history"]).ok();
        Output::of(&mut home.sh(&format!("rm -r ~/.local/state/ccbridge{removed}"))).ok();
        approves(&home);
        home.cli(&["workspace", "trust", home.project.to_str().unwrap()]).ok();
        assert!(daemon.terminate());
        let _daemon = home.daemon();
        assert_has(&home.cli(&["history"]).ok(), "make");
        assert_has(&home.cli(&["workspace", "list"]).ok(), "proj");
    }
}
