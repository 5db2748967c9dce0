//! The unit, under a real `systemd --user` with journald.

use std::process::Stdio;

use crate::prelude::*;

const UNIT: &str = ".config/systemd/user/ccbridge.service";

struct Manager(Process);

impl Manager {
    fn start(home: &Home) -> Self {
        let journal = home.root.path().join("journal");
        std::fs::create_dir(&journal).unwrap();
        let mut command =
            home.command(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/user-manager"));
        let manager = Self(Process::spawn(
            command.arg(journal).env_remove("CLAUDE_CONFIG_DIR").stdin(Stdio::piped()),
        ));
        wait_until("systemd", || systemctl(home, &["is-active", "default.target"]).code == 0);
        manager
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        drop(self.0.0.stdin.take());
        let _ = self.0.0.wait();
    }
}

fn systemctl(home: &Home, arguments: &[&str]) -> Output {
    Output::of(home.command("systemctl").arg("--user").args(arguments))
}

#[test]
fn setup_runs_the_daemon_as_a_unit_that_the_watchdog_restarts() {
    let mut home = Home::named("pat o'neil 100%");
    home.install();
    home.set_env("CLAUDE_CONFIG_DIR", home.path.join("work claude"));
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
    let request = Ctrl::subscribe(&home).request("make secret");
    signal(status["pid"].as_u64().unwrap() as u32, Signal::STOP);
    wait_until("the restart", || {
        systemctl(&home, &["show", "-p", "NRestarts", "-p", "ActiveState", "ccbridge"]).out
            == "NRestarts=1\nActiveState=active\n"
    });
    Ctrl::subscribe(&home).request("make secret");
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
        journal(&[&format!("F_REQUEST={}", id(&request)), "-o", "json"]).contains("Allowed")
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
    home.cli(&["uninstall"]).ok();
    assert_eq!(home.read(UNIT), older);
}
