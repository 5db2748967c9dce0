//! The unit, under a real `systemd --user` with journald.

use crate::prelude::*;
use crate::support::manager::{Manager, systemctl};

const UNIT: &str = ".config/systemd/user/ccbridge.service";

#[test]
fn setup_runs_the_daemon_as_a_unit_that_the_watchdog_restarts() {
    let mut home = Home::named("pat o'neil 100%");
    home.install();
    home.set_env("CLAUDE_CONFIG_DIR", home.path.join("work claude"));
    // A hook gives a frozen daemon up after four seconds, so the watchdog must be well ahead of that.
    home.write(
        &format!("{UNIT}.d/quick.conf"),
        "[Service]\nWatchdogSec=2\nWatchdogSignal=SIGKILL\n",
    );
    let _manager = Manager::start(&home);
    assert_has(&home.cli(&["setup"]).ok(), "Started ccbridge.service");
    assert_eq!(systemctl(&home, &["is-enabled", "ccbridge"]).ok(), "enabled\n");
    let status = home.json(&["status"]);
    assert_has(
        status["health"]["registry"]["detail"].as_str().unwrap(),
        "100%/work claude/sessions",
    );
    assert!(!home.cli(&["setup"]).ok().contains('✓'));

    let session = Session::new(&home, "s");
    let hook = session.bash("make secret");
    let mut ctrl = Ctrl::subscribe(&home);
    let request = ctrl.request("make secret");
    // A heartbeat can go out just before the hook is told its id. The ack of a command cannot.
    ctrl.send(json!({"cmd": "ping"}));
    signal(status["pid"].as_u64().unwrap() as u32, Signal::STOP);
    wait_until("the restart", || {
        systemctl(&home, &["show", "-p", "NRestarts", "-p", "ActiveState", "ccbridge"]).out
            == "NRestarts=1\nActiveState=active\n"
    });
    assert_eq!(Ctrl::subscribe(&home).request("make secret")["id"], request["id"]);
    home.cli(&["ok", id(&request)]).ok();
    assert_eq!(hook.decision()["behavior"], "allow");

    let journal = |arguments: &[&str]| {
        Output::of(
            home.command("journalctl")
                .arg("-D")
                .arg(home.root.path().join("journal"))
                .args(arguments),
        )
        .out
    };
    wait_until("the journal", || {
        journal(&[&format!("F_REQUEST={}", id(&request)), "-o", "cat"])
            .contains(&format!("request {}: Allowed", id(&request)))
    });
    assert!(!journal(&["-o", "json"]).contains("make secret"));

    home.cli(&["uninstall"]).ok();
    assert!(
        !home.has(UNIT) && !home.has(".config/systemd/user/default.target.wants/ccbridge.service")
    );
    home.cli(&["status"]).fails(2);
}

#[test]
fn an_older_unit_is_replaced_and_an_upgrade_restarts_the_daemon() {
    let mut home = Home::new();
    home.install();
    let older = "[Service]\nExecStart=/bin/sleep 3600\n";
    home.write(UNIT, older);
    let _manager = Manager::start(&home);
    assert_has(&home.cli(&["setup"]).ok(), "Replaced the unit");
    home.install();
    assert_has(&home.cli(&["setup"]).ok(), "Restarted ccbridge.service");
    systemctl(&home, &["stop", "ccbridge"]).ok();
    assert_has(&home.cli(&["ls"]).fails(2), "systemctl --user start ccbridge");
    std::fs::remove_file(home.bin.join("ccbridged")).unwrap();
    systemctl(&home, &["start", "ccbridge"]).ok();
    assert_eq!(systemctl(&home, &["is-active", "ccbridge"]).out, "inactive\n");
    home.cli(&["uninstall"]).ok();
    assert_eq!(home.read(UNIT), older);
}

#[test]
fn a_task_and_its_prompt_outlive_a_restart_and_an_upgrade_of_the_unit() {
    let mut home = Home::new();
    home.install();
    let desk = Desk::without_daemon(home);
    let _manager = Manager::start(&desk.home);
    desk.home.cli(&["setup"]).ok();
    let task = desk.submit_trusted("ask", [bash("echo once >> made"), say("done")]);
    let request = Ctrl::subscribe(&desk.home).request("echo once");
    assert_has(
        &systemctl(&desk.home, &["list-units", "--type=scope"]).ok(),
        &format!("ccbridge-{task}"),
    );
    systemctl(&desk.home, &["restart", "ccbridge"]).ok();
    let session = Session::new(&desk.home, "s");
    let hook = session.bash("make");
    let other = Ctrl::subscribe(&desk.home).request("make");
    desk.home.copy_programs();
    assert_has(&desk.home.cli(&["setup"]).ok(), "Restarted ccbridge.service");
    let mut ctrl = Ctrl::subscribe(&desk.home);
    ctrl.requests(2);
    [request, other].iter().for_each(|request| ctrl.decide(request, "once"));
    assert_eq!(
        (desk.until(&task, "COMPLETED")["attempt"].as_u64(), hook.decision()["behavior"].as_str()),
        (Some(1), Some("allow"))
    );
    assert_eq!(desk.home.read("proj/made"), "once\n");
    desk.home.cli(&["uninstall"]).ok();
}
