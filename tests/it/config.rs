//! The config while the daemon runs, several Claude folders, and completions.

mod broken;

use crate::prelude::*;

const FILE: &str = ".config/ccbridge/config.toml";

#[track_caller]
fn shown(home: &Home, text: &str) -> String {
    wait_for(text, || Some(home.cli(&["config", "show"]).ok()).filter(|shown| shown.contains(text)))
}

#[test]
fn an_edit_applies_live_and_a_broken_one_keeps_the_last_good_config() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let _bridge = bridge(&home);
    home.configure("emit.notify.urgency = 'low'");
    shown(&home, "urgency = \"low\"");
    home.configure("emit.notify.urgency = 'loud'");
    assert_has(&screen.card("config not applied").body, "config.toml:1");
    assert_has(&home.cli(&["config", "validate"]).fails(1), "Did you mean `low`?");
    let session = Session::new(&home, "s");
    let _hook = session.bash("make");
    assert_eq!(screen.card("make").urgency, 0);

    home.cli(&["config", "set", "emit.notify.enabled", "true"]).fails(2);
    home.cli(&["config", "set", "emit.notify.urgency", "normal"]).ok();
    wait_until("the card anew", || {
        screen.open().iter().any(|card| card.body.contains("make") && card.urgency == 1)
    });
    home.cli(&["config", "validate"]).ok();
}

#[test]
fn an_edit_that_grants_power_waits_for_a_person() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    home.configure("[approvals]\nfallback = 'allow'\ntimeout_ms = 0");
    shown(&home, "waits for `ccbridge config apply`: \"allow\"");
    let session = Session::new(&home, "s");
    let hook = session.bash("make");
    let request = ctrl.request("make");
    let before = home.read(FILE);
    for command in
        [&["config", "apply", "--yes"][..], &["config", "set", "approvals.unattended", "true"]]
    {
        let mut inside = home.cli_command(command);
        assert_has(
            &Output::of(inside.env("CLAUDE_PID", session.pid.to_string())).fails(2),
            "only a person",
        );
    }
    assert_eq!(home.read(FILE), before);
    // Setting one key does not let another through.
    home.cli(&["config", "set", "approvals.unattended", "true"]).ok();
    assert_has(&home.cli(&["config", "apply"]).fails(2), "--yes");
    ctrl.decide(&request, "deny");
    assert_eq!(hook.decision()["behavior"], "deny");

    home.cli(&["config", "apply", "--yes"]).ok();
    assert_eq!(session.bash("make").decision()["behavior"], "allow");
}

#[test]
fn set_keeps_the_file_and_writes_nothing_that_would_not_load() {
    let home = Home::new();
    let real = "dotfiles/ccbridge.toml";
    let target = home.write(real, "# mine\n[history]\nretention_days = 7 # a week\n");
    std::fs::create_dir_all(home.path.join(".config/ccbridge")).unwrap();
    std::os::unix::fs::symlink(target, home.path.join(FILE)).unwrap();
    home.cli(&["config", "set", "history.retention_days", "30"]).ok();
    assert_has(&home.cli(&["config", "set", "history.retention_days", "0"]).fails(2), "above 0");
    assert_eq!(home.read(real), "# mine\n[history]\nretention_days = 30 # a week\n");

    let _daemon = home.daemon();
    home.write(real, "history.retention_days = 5");
    shown(&home, "retention_days = 5");
}

#[test]
fn several_claude_folders_share_one_inbox() {
    let mut home = Home::new();
    home.cli(&["config", "set", "claude.dirs", "['~/work']"]).ok();
    let (_daemon, mut ctrl) = bridge(&home);
    let mut command = |model: &api::Api, work: bool| {
        if work {
            home.set_env("CLAUDE_CONFIG_DIR", home.path.join("work"));
        }
        crate::support::claude::command(&home, model, &home.project)
    };
    let models = [api::Api::start(), api::Api::start()];
    let mut commands = [command(&models[0], false), command(&models[1], true)];
    let _terminals = [(0, "touch personal"), (1, "touch work")].map(|(n, script)| {
        models[n].script([bash(script), say("finished")]);
        Terminal::open(&home, commands[n].args(["--permission-mode", "manual", "go"]), (100, 40))
    });
    for request in ctrl.requests(2) {
        ctrl.decide(&request, "once");
        home.row(id(&request), confirmed);
    }
    assert!(home.has("proj/personal") && home.has("proj/work"));
    home.cli(&["uninstall"]).ok();
    assert!(!home.has("work/settings.json") && !home.has(".claude/settings.json"));
}

#[test]
fn each_shell_completes_a_live_sessions_name() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "api7");
    session.event("SessionStart", json!({}));
    ctrl.session("it", |_| true);
    for (shell, load) in [
        ("bash --norc", "source <(ccbridge completions bash)"),
        ("zsh -f", "autoload compinit; compinit -u -D; source <(ccbridge completions zsh)"),
        ("fish --no-config", "ccbridge completions fish | source"),
    ] {
        let terminal = Terminal::open(&home, &home.sh(&format!("exec {shell}")), (120, 24));
        terminal.write(&format!("{load}; printf '%s\\n' load'ed'\n"));
        terminal.shows("loaded");
        terminal.write("ccbridge focus pro\t");
        terminal.shows("ccbridge focus proj-api7");
    }
}

#[test]
fn the_short_name_is_linked_only_if_it_is_free() {
    let home = Home::new();
    let taken = home.write(".local/bin/ccb", "another program");
    home.cli(&["setup", "--no-service"]).ok();
    home.cli(&["uninstall"]).ok();
    assert_eq!(home.read(".local/bin/ccb"), "another program");
    std::fs::remove_file(&taken).unwrap();
    home.cli(&["setup", "--no-service"]).ok();
    assert_has(&Output::of(home.command(&taken).arg("--version")).ok(), "ccbridge");
    home.cli(&["uninstall"]).ok();
    assert!(!taken.is_symlink());
}

#[test]
fn a_sessions_own_folder_is_let_go_once_it_is_deleted() {
    let home = Home::new();
    let (daemon, session, dir) =
        (home.daemon(), Session::new(&home, "s"), home.root.path().join("tmp/once"));
    std::fs::create_dir_all(dir.join("projects/-p")).unwrap();
    Hook::start(
        session.command().env("CLAUDE_CONFIG_DIR", &dir),
        &session.payload("SessionStart", json!({})),
    )
    .output();
    health(&home, "registry", "once/sessions");
    std::fs::remove_dir_all(&dir).unwrap();
    let parent = std::os::unix::fs::MetadataExt::ino(&dir.parent().unwrap().metadata().unwrap());
    wait_until("its parent not to be watched", || {
        let watches = Output::of(&mut home.sh(&format!("cat /proc/{}/fdinfo/*", daemon.pid()))).out;
        !home.cli(&["status"]).ok().contains("once/")
            && watches.contains("inotify")
            && !watches.contains(&format!(" ino:{parent:x} "))
    });
}
