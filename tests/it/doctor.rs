//! `doctor`, `selftest`, and the daemon's own word on hooks that have gone.

use std::os::unix::fs::symlink;

use crate::prelude::*;

const SETTINGS: &str = ".claude/settings.json";

/// With our own Claude Code as the only program on its PATH.
fn doctor(home: &Home) -> Output {
    let folder = home.write("path/empty", "").with_file_name("");
    let _ = symlink(std::env::var_os("CCBRIDGE_TEST_CLAUDE").unwrap(), folder.join("claude"));
    Output::of(home.cli_command(&["doctor"]).env("PATH", folder))
}

#[track_caller]
fn finds(home: &Home, problem: &str, fix: &str) {
    let output = doctor(home);
    let mut lines =
        output.out.lines().skip_while(|line| !(line.starts_with('✗') && line.contains(problem)));
    assert!(
        lines.nth(1).is_some_and(|line| line.contains(fix)) && output.code == 1,
        "{}",
        output.out
    );
}

#[test]
fn a_healthy_installation_passes_and_the_report_names_nothing_private() {
    let home = Home::new();
    let _screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([bash("touch secret")]);
    ctrl.request("secret");
    let report = wait_for("the transcript", || {
        Some(doctor(&home).ok()).filter(|report| report.contains("✓ transcripts"))
    });
    for part in [
        "programs",
        "daemon",
        "claude       2.1.",
        "hooks",
        "registry",
        "inotify",
        "notice",
        "desktop      dunst",
    ] {
        assert_has(&report, &format!("✓ {part}"));
    }
    for private in ["secret", "proj", home.path.to_str().unwrap(), "not-a-real-key"] {
        assert!(!report.contains(private), "{private} in {report}");
    }
}

#[test]
fn each_fault_comes_with_its_fix() {
    let mut home = Home::new();
    home.install();
    assert_has(
        &Output::of(home.cli_command(&["doctor"]).env("PATH", "/nowhere")).out,
        "not found on PATH",
    );
    finds(&home, "none of ccbridge's hooks", "ccbridge setup");
    finds(&home, "not running", "ccbridge setup");
    home.cli(&["setup", "--no-service"]).ok();
    let _daemon = home.daemon();
    doctor(&home).ok();

    home.write("proj/.claude/settings.json", r#"{"disableAllHooks": true}"#);
    finds(&home, "turns every hook off", "remove disableAllHooks");
    let session = Session::new(&home, "s");
    home.write(&format!(".claude/sessions/{}.json", session.pid), r#"{"pid": "a later shape"}"#);
    finds(&home, "its format has changed", "upgrade ccbridge");
    home.write(".claude/projects/p/s.jsonl", &"not JSON\n".repeat(9));
    finds(&home, "their format has changed", "upgrade ccbridge");
    home.configure("[approvals");
    finds(&home, "config.toml cannot be used: line 1: unclosed table", "config validate");
    Output::of(
        &mut home.sh("cd ~/bin; printf '#!/bin/sh\\necho ccbridge-hook 0.1.3' >ccbridge-hook"),
    )
    .ok();
    finds(&home, "ccbridge-hook is 0.1.3", "install ccbridge again");
    home.write(SETTINGS, "{,}");
    finds(&home, "Claude Code skips", "mend the file");
    let setup = home.cli(&["setup", "--no-service"]);
    for said in [doctor(&home).out, setup.out + &setup.err] {
        assert_eq!(said.matches("key must be a string").count(), 1, "{said}");
    }
}

/// The settings, with `command` in place of each that setup wrote.
fn respell_hooks(home: &Home, command: &str) -> String {
    let mut settings: Value = home.read(SETTINGS).parse().unwrap();
    for groups in settings["hooks"].as_object_mut().unwrap().values_mut() {
        groups[0]["hooks"][0]["command"] = command.into();
    }
    home.write(SETTINGS, &format!("{settings:#}"));
    home.read(SETTINGS)
}

#[test]
fn hooks_whose_path_the_user_has_respelt_are_left_as_they_are() {
    let mut home = Home::new();
    home.install();
    let path = home.write("path/empty", "").with_file_name("");
    for link in ["path/ccbridge-hook", "other-name"] {
        symlink(home.bin.join("ccbridge-hook"), home.path.join(link)).unwrap();
    }
    let setup = || Output::of(home.cli_command(&["setup", "--no-service"]).env("PATH", &path)).ok();
    let _daemon = home.daemon();
    for command in [
        r#"[ ! -x "$HOME/bin/ccbridge-hook" ] || exec "$HOME/bin/ccbridge-hook" v2"#,
        r#""${HOME}/bin/ccbridge-hook" v2"#,
        "[ ! -x ~/bin/ccbridge-hook ] || exec ~/bin/ccbridge-hook v2",
        "exec ccbridge-hook v2",
        "~/other-name v2",
        "~/bin/ccbridge-hook v2 2>/dev/null || true",
        "command -v ccbridge-hook >/dev/null && ccbridge-hook v2",
        "/usr/bin/env ccbridge-hook v2",
        "[[ -x ~/bin/ccbridge-hook ]] && ~/bin/ccbridge-hook v2",
        "if test -x ~/bin/ccbridge-hook; then exec ~/bin/ccbridge-hook v2; fi",
    ] {
        setup();
        let respelt = respell_hooks(&home, command);
        assert_has(&setup(), "already in");
        assert_eq!(home.read(SETTINGS), respelt);
        // This has the daemon read the settings.
        home.cli(&["config", "apply"]).ok();
        assert_has(&doctor(&home).ok(), "All is well");

        let mut one_short: Value = respelt.parse().unwrap();
        one_short["hooks"].as_object_mut().unwrap().remove("Stop");
        home.write(SETTINGS, &one_short.to_string());
        setup();
        assert_eq!(
            home.read(SETTINGS).parse::<Value>().unwrap(),
            respelt.parse::<Value>().unwrap()
        );
        home.cli(&["uninstall"]).ok();
        assert!(!home.has(SETTINGS), "{command}");
    }
    // A shell runs none of these.
    for command in [
        "'$HOME/bin/ccbridge-hook' v2",
        r#""~/bin/ccbridge-hook" v2"#,
        "[ ! -x ccbridge-hook ] || exec ccbridge-hook v2",
    ] {
        setup();
        respell_hooks(&home, command);
        finds(&home, "runs a ccbridge-hook that is gone", "ccbridge setup");
        assert_has(&setup(), "Replaced");
    }
}

#[test]
fn all_is_not_well_while_the_daemons_parts_cannot_be_seen() {
    let home = Home::new();
    home.configure("emit.ctrl.enabled = false");
    home.cli(&["setup", "--no-service"]).ok();
    let _daemon = home.daemon();
    assert_has(&doctor(&home).ok(), "No problem in what could be checked");
}

#[test]
fn hooks_that_another_program_removes_are_reported_once() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let _bridge = bridge(&home);
    let problem = || home.json(&["status"])["health"]["settings"]["detail"].to_string();
    home.write(SETTINGS, r#"{"model": "opus"}"#);
    assert_has(&screen.card("its hooks are gone").body, "ccbridge setup");
    home.write(SETTINGS, "{,}");
    wait_until("the second edit", || problem().contains("skips"));
    home.write(SETTINGS, "{}");
    home.cli(&["setup", "--no-service"]).ok();
    wait_until("the mending", || problem() == "null");
    assert_eq!(screen.all().len(), 1);
}

#[test]
fn selftest_goes_through_every_surface_and_says_who_answered() {
    let home = Home::new();
    home.configure("[emit.http]\nenabled = true\naddr = '127.0.0.1:0'");
    let screen = Screen::start(&home);
    assert_has(&home.cli(&["setup", "--no-service"]).ok(), "ccbridge selftest");
    let _daemon = home.daemon();
    let mut selftest = Lines::of(&mut home.cli_command(&["selftest"]));
    selftest.until("✓ http");
    let card = screen.card("A test of ccbridge");
    assert!(card.title.starts_with("selftest") && !card.actions.contains(&"always".into()));
    screen.click(&card, "once");
    selftest.until("Approved on the desktop (dunst");
    assert_eq!(selftest.code(), Some(0));
    Ctrl::subscribe(&home).until("its session to go", |state| state["total"] == 0);
}

#[test]
fn selftest_needs_no_desktop_and_fails_if_nobody_answers_or_the_hook_is_gone() {
    let mut home = Home::new();
    home.install();
    let _bridge = bridge(&home);
    let terminal =
        Terminal::open(&home, &home.sh("ccbridge selftest; echo exit $?; cat"), (100, 24));
    terminal.shows("y or n");
    terminal.write("n\n");
    terminal.shows("Denied here");
    terminal.shows("exit 0");
    assert_has(&home.cli(&["selftest", "--timeout", "0"]).fails(1), "nobody answered");
    std::fs::remove_file(home.bin.join("ccbridge-hook")).unwrap();
    assert_has(&home.cli(&["selftest"]).fails(2), "ccbridge doctor");
}

#[test]
fn an_older_claude_code_is_told_what_it_may_lack() {
    let home = Home::new();
    let folder = home.script("old/claude", "echo '2.1.260 (Claude Code)'").with_file_name("");
    let report = Output::of(home.cli_command(&["doctor"]).env("PATH", folder)).out;
    assert_has(
        &report,
        "2.1.260; a newer one may be needed for `ccbridge send` and the Claude app (2.1.296), prompts of `claude -p`",
    );
    assert_has(&report, "calls that auto mode blocked (2.1.358)");
}

#[test]
fn setup_adds_no_hook_that_a_very_old_claude_code_may_not_know() {
    let home = Home::new();
    let setup = |version: &str| {
        let folder = home.script("old/claude", &format!("echo '{version}'")).with_file_name("");
        Output::of(home.cli_command(&["setup", "--no-service"]).env("PATH", folder))
    };
    let refused = setup("2.1.70 (Claude Code)");
    assert_has(&(refused.out + &refused.err), "this is 2.1.70; run `claude update`");
    assert_eq!((refused.code, home.has(SETTINGS)), (1, false));
    assert_has(&setup("2.1.110 (Claude Code)").ok(), "Update Claude Code: 2.1.110 is older than");
    assert_has(&home.read(SETTINGS), "PermissionDenied");
    assert_eq!((setup("2.1.70 (Claude Code)").code, home.has(SETTINGS)), (1, false));
}
