//! What the channels share, seen through `emit.phone.command`.

use super::{IMPATIENT, PATIENT, in_background, outlast_the_timeout, pending};
use crate::prelude::*;
use crate::support::faults::{HungMount, ShiftedClock};

const PAGE: &str = r#"command = 'echo "$CCBRIDGE_TITLE $CCBRIDGE_BODY" >> ~/paged'"#;

#[track_caller]
fn paged(home: &Home, text: &str) -> String {
    wait_for(text, || {
        std::fs::read_to_string(home.path.join("paged")).ok().filter(|it| it.contains(text))
    })
}

#[test]
fn a_paged_request_is_held_through_a_restart_and_the_command_may_answer() {
    let home = Home::new();
    let answer = format!("{}/ccbridge ok $CCBRIDGE_ID", home.bin.display());
    let command = format!("case $CCBRIDGE_BODY in *second*) {answer};; esac");
    home.configure(&format!("[emit.phone]\nafter_ms = 0\ncommand = '{command}'\n{IMPATIENT}"));
    let (daemon, session) = (home.daemon(), Session::new(&home, "s"));
    let _held = in_background(&session, "make first");
    health(&home, "phone-cmd", "went well");
    outlast_the_timeout(&home);
    drop(daemon);
    let _daemon = home.daemon();
    pending(&home, "make first");
    assert_eq!(session.bash("make second").decision()["behavior"], "allow");
    pending(&home, "make first");
}

#[test]
fn a_command_that_fails_holds_nothing_and_is_tried_again() {
    let home = Home::new();
    let command = PAGE.replace("'echo", "'test -e ~/online && echo");
    home.configure(&format!("[emit.phone]\nafter_ms = 0\n{command}\n{PATIENT}"));
    let (_daemon, session) = (home.daemon(), Session::new(&home, "s"));
    let _hook = session.bash("make visible");
    health(&home, "phone-cmd", "failing");
    assert_eq!(in_background(&session, "make hidden").output(), "");
    home.write("online", "");
    paged(&home, "make visible");
    health(&home, "phone-cmd", "went well");
}

#[test]
fn a_listed_folder_that_hangs_stops_nothing_and_is_still_excluded() {
    let home = Home::new();
    let mount = HungMount::at(home.path.join("mount"));
    std::os::unix::fs::symlink(mount.path.join("work"), home.path.join("link")).unwrap();
    let folders = "folders = ['~/mount/a', '~']\nexclude_folders = ['~/link']";
    home.configure(&format!("[emit.phone]\nafter_ms = 0\n{PAGE}\n{folders}\n{PATIENT}"));
    let (_daemon, session, secret) =
        (home.daemon(), Session::new(&home, "s"), Session::new(&home, "t"));
    let mut payload: Value = secret
        .payload("PermissionRequest", from_agent(call("Bash", json!({"command": "make secret"}))))
        .parse()
        .unwrap();
    payload["cwd"] = json!(mount.path.join("work"));
    assert_eq!(Hook::start(&mut secret.command(), &payload.to_string()).output(), "");
    let _hook = session.bash("make open");
    assert!(!paged(&home, "make open").contains("secret"));
    health(&home, "paths", "mount/a");
}

#[test]
fn a_command_that_cannot_be_read_stops_nothing() {
    let home = Home::new();
    let mount = HungMount::at(home.path.join("mount"));
    let command = json!([mount.path.join("page")]);
    home.configure(&format!("[emit.phone]\nafter_ms = 0\ncommand = {command}\n{PATIENT}"));
    let (_daemon, session) = (home.daemon(), Session::new(&home, "s"));
    assert_eq!(in_background(&session, "make").output(), "");
    health(&home, "phone-cmd", "mount/page does not respond");
}

#[test]
fn setting_the_clock_neither_hurries_nor_delays_a_page() {
    for seconds in [-7200, 7200] {
        let mut home = Home::new();
        let clock = ShiftedClock::install(&mut home);
        home.configure(&format!("[emit.phone]\nafter_ms = 4000\n{PAGE}"));
        let (_daemon, session) = (home.daemon(), Session::new(&home, "s"));
        let asked = std::time::Instant::now();
        let _hook = session.bash("make");
        pending(&home, "make");
        clock.shift(seconds);
        session.event("Notification", json!({"message": "wakes the daemon"}));
        paged(&home, "make");
        assert!(asked.elapsed().as_secs() >= 3);
    }
}
