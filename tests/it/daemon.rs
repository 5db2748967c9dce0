//! The daemon's start, its files and its limits.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::prelude::*;

const DATABASE: &str = ".local/state/ccbridge/ccbridge.db";

#[test]
fn its_files_are_private_and_a_second_daemon_leaves() {
    let home = Home::new();
    let daemon = home.daemon();
    // The history opens on a thread that the start does not wait for.
    home.cli(&["history"]).ok();
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["", "ctrl.sock", "hooks.sock"].map(|name| mode(home.socket(name))),
        [0o700, 0o600, 0o600]
    );
    assert_eq!(
        ["", "-wal"].map(|suffix| mode(home.path.join(format!("{DATABASE}{suffix}")))),
        [0o600; 2]
    );
    assert_has(
        &home.run("ccbridged", &[]).fails(1),
        &format!("already running (pid {})", daemon.pid()),
    );
    home.cli(&["status"]).ok();
    fs::remove_file(home.socket("hooks.sock")).unwrap();
    assert_has(&home.run("ccbridged", &[]).fails(1), "already running");
}

#[test]
fn it_waits_for_the_lock_that_a_killed_daemons_child_still_holds() {
    let home = Home::new();
    drop(home.daemon());
    let (path, mut daemon) = (home.socket("lock"), home.command(home.bin.join("ccbridged")));
    let lock = fs::File::open(&path).unwrap();
    lock.lock().unwrap();
    let mut daemon = Process::spawn(daemon.stderr(std::process::Stdio::null()));
    wait_until("it to open the lock", || {
        assert!(!daemon.has_ended());
        let files = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().flatten();
        files.filter_map(|file| fs::read_link(file.path()).ok()).any(|file| file == path)
    });
    lock.unlock().unwrap();
    wait_until("the daemon", || home.cli(&["status"]).code == 0);
}

#[test]
fn another_user_is_refused_even_if_the_modes_let_it_in() {
    let home = Home::new();
    let _daemon = home.daemon();
    for path in [home.root.path().into(), home.socket(""), home.socket("ctrl.sock")] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    }
    let mut other = home.command("setpriv");
    other.args(["--reuid=65534", "--regid=65534", "--clear-groups", "socat", "-u"]);
    assert_eq!(
        Output::of(other.arg(format!("UNIX:{}", home.socket("ctrl.sock").display())).arg("-")).ok(),
        ""
    );
    wait_until("the warning", || home.log().contains("refused another user"));
}

#[test]
fn a_daemon_that_cannot_start_says_why_once() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let runtime = home.root.path().join("run/ccbridge");
    let told = || screen.all().iter().filter(|card| card.title.contains("cannot start")).count();
    for round in 1..=2 {
        fs::write(&runtime, "").unwrap();
        for _retry in 0..3 {
            home.run("ccbridged", &[]).fails(1);
        }
        assert_has(&screen.card("cannot start").body, "run/ccbridge");
        fs::remove_file(&runtime).unwrap();
        let daemon = home.daemon();
        assert_has(&home.run("ccbridged", &[]).fails(1), "already running");
        // Notices arrive in order, so this one comes after any that is too many.
        Output::of(home.cli_command(&["doctor"]).env("PATH", "/nowhere"));
        let tests = || screen.all().iter().filter(|card| card.title == "ccbridge doctor").count();
        wait_until("doctor's notice", || tests() == round);
        assert_eq!(told(), round);
        assert!(daemon.terminate());
        fs::remove_dir_all(&runtime).unwrap();
    }
}

#[test]
fn history_survives_a_restart_and_expires() {
    let home = Home::new();
    let (daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    for command in ["old", "new"] {
        let hook = session.bash(command);
        let request = ctrl.request(command);
        ctrl.decide(&request, "once");
        hook.output();
    }
    assert!(daemon.terminate());
    let age = "UPDATE history SET asked_at = asked_at - 89 * 86400 WHERE subject = 'old'";
    rusqlite::Connection::open(home.path.join(DATABASE)).unwrap().execute(age, []).unwrap();
    for (config, subjects) in [("", &["new", "old"][..]), ("history.retention_days = 88", &["new"])]
    {
        home.configure(config);
        let _daemon = home.daemon();
        let history = home.json(&["history"]);
        assert_eq!(
            list(&history["rows"]).iter().map(|row| &row["subject"]).collect::<Vec<_>>(),
            subjects
        );
    }
}
