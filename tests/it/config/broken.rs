//! A config or a settings file that is broken, hangs or is no plain file.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{FILE, shown};
use crate::prelude::*;
use crate::support::faults::{HungMount, fifo};

const COPY: &str = ".local/state/ccbridge/last-good-config.toml";

fn doctor(home: &Home) -> String {
    Output::of(home.cli_command(&["doctor"]).env("PATH", "/nowhere")).out
}

#[track_caller]
fn recovers(home: &Home, part: &str) {
    wait_until(part, || home.json(&["status"])["health"][part]["state"] != "failing");
}

#[test]
fn with_no_good_config_yet_it_starts_on_the_defaults_and_says_what_is_wrong() {
    let home = Home::new();
    let screen = Screen::start(&home);
    home.configure("[waybar]\nformt = '{busy}'\n[approvals]\nfallback = 'allow'");
    let _daemon = home.daemon();
    assert_has(&screen.card("config not applied").body, "config.toml:2");
    health(&home, "config", "unknown key `formt`. Did you mean `format`? The defaults apply.");
    assert_has(&doctor(&home), "cannot be used: line 2: unknown key `formt`");
    shown(&home, "fallback = \"passthrough\"");
}

#[test]
fn it_starts_on_the_last_good_config_and_breaking_the_file_applies_no_edit() {
    let home = Home::new();
    home.configure("approvals.fallback = 'Deny'\nemit.phone.ntfy.token = 'tk_dummy'");
    let daemon = home.daemon();
    home.configure("approvals.fallback = 'allow'\nhistory.retention_days = 7");
    shown(&home, "retention_days = 7");
    home.configure("approvals.fallback = 'allow'\n[");
    health(&home, "config", "The last good config stays");
    assert!(daemon.terminate());
    assert_eq!(home.path.join(COPY).metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let daemon = home.daemon();
    let config = shown(&home, "fallback = \"deny\"");
    assert_has(&config, "retention_days = 7");
    assert_has(&config, "ntfy.token = \"hidden\"");
    home.configure("approvals.fallback = 'allow'");
    shown(&home, "fallback = \"deny\"  # waits for");
    assert!(daemon.terminate());

    // A secret that the user has taken out does not stay behind in the copy.
    assert_has(&home.read(COPY), "tk_dummy");
    home.cli(&["phone", "off"]).ok();
    assert!(!home.read(COPY).contains("tk_dummy"));
    home.cli(&["uninstall"]).ok();
    assert!(!home.has(COPY));
}

#[test]
fn a_config_that_hangs_or_is_a_fifo_stops_nothing_and_is_read_once_it_can_be() {
    let home = Home::new();
    home.configure("history.retention_days = 7");
    let mount = HungMount::at(home.path.join(".config/ccbridge"));
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    health(&home, "config", "config.toml does not respond");
    let session = Session::new(&home, "s");
    let hook = session.bash("make");
    let request = ctrl.request("make");
    ctrl.decide(&request, "once");
    assert_eq!(hook.decision()["behavior"], "allow");
    let commands_end = |cause| {
        assert_has(&doctor(&home), cause);
        assert_has(&home.cli(&["config", "validate"]).fails(1), cause);
        assert_has(&home.cli(&["config", "apply"]).fails(2), cause);
        assert_has(&home.cli(&["config", "set", "usage.enabled", "true"]).fails(2), cause);
    };
    commands_end("does not respond");
    drop(mount);
    shown(&home, "retention_days = 7");

    fifo(home.path.join(FILE));
    health(&home, "config", "not a plain file");
    commands_end("not a plain file");
    fs::remove_file(home.path.join(FILE)).unwrap();
    home.configure("history.retention_days = 8");
    shown(&home, "retention_days = 8");
}

#[test]
fn claude_folders_and_settings_that_hang_cost_only_themselves() {
    let home = Home::new();
    let dirs: Vec<_> = (0..40).map(|n| format!("~/mount/{n}")).collect();
    let dirs = format!("claude.dirs = {dirs:?}\n");
    home.configure(&dirs);
    home.cli(&["setup", "--no-service"]).ok();
    home.cli(&["setup", "--no-service", "--project", "."]).ok();
    let piped = fifo(home.project.join(".claude/settings.local.json"));
    let mount = HungMount::at(home.path.join("mount"));
    let _daemon = home.daemon();
    health(&home, "claude-dirs", "mount/39 does not respond");
    health(&home, "settings", "settings.local.json: it is not a plain file");
    home.configure(&format!("{dirs}history.retention_days = 7"));
    shown(&home, "retention_days = 7");
    home.cli(&["config", "apply"]).ok();
    let report = doctor(&home);
    for found in ["~/mount/39/settings.json does not respond", "in ~/.claude/settings.json"] {
        assert_has(&report, found);
    }
    assert!(!report.contains("/proj/") && !report.contains("did not finish"), "{report}");
    assert_has(&home.cli(&["setup", "--no-service"]).out, "already in ~/.claude/settings.json");

    drop(mount);
    fs::remove_file(piped).unwrap();
    home.cli(&["setup", "--no-service", "--project", "."]).ok();
    recovers(&home, "claude-dirs");
    recovers(&home, "settings");
}

#[test]
fn phone_off_says_so_when_a_broken_config_keeps_the_phone_on() {
    let home = Home::new();
    home.configure("emit.phone.command = 'true'\nwaybar.formt = 1");
    assert_has(&home.cli(&["phone", "off"]).fails(2), "the phone is still on");
}
