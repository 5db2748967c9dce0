//! The `ccbridge` command.

use crate::prelude::*;
use crate::support::home::PROGRAMS;

/// Retries until the request has been showing for long enough to be answered with no id.
#[track_caller]
pub fn when_shown(home: &Home, arguments: &[&str]) -> Output {
    wait_for("half a second", || {
        Some(home.cli(arguments)).filter(|output| !output.err.contains("only just"))
    })
}

#[test]
fn every_program_has_help_and_a_version() {
    let home = Home::new();
    for program in PROGRAMS {
        assert_eq!(
            home.run(program, &["--version"]).ok(),
            format!("{program} {}\n", env!("CARGO_PKG_VERSION"))
        );
        assert_has(&home.run(program, &["--help"]).ok(), "Usage:");
    }
}

#[test]
fn with_the_daemon_down_it_says_how_to_start_it() {
    let home = Home::new();
    for command in ["ls", "show", "status", "ok", "no", "always", "pass", "history"] {
        assert_has(&home.cli(&[command]).fails(2), "`ccbridge setup`");
    }
    home.configure("emit.ctrl.enabled = false");
    let _daemon = home.daemon();
    assert_has(&home.cli(&["ls"]).fails(2), "[emit.ctrl]");
}

#[test]
fn an_answer_with_no_id_is_taken_only_when_it_can_mean_one_request() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    assert_has(&home.cli(&["ok"]).fails(1), "nothing is waiting");
    let [one, two, three] = ["aa11", "aa22", "bb33"].map(|id| Session::new(&home, id));
    let hooks = [one.bash("make one"), two.bash("make two"), three.bash("make three")];
    let requests = ctrl.requests(3);
    let listed = home.cli(&["ok"]).fails(2);
    requests.iter().for_each(|request| assert_has(&listed, id(request)));
    assert_has(&home.cli(&["ok", "aa"]).fails(2), "proj-aa22");
    home.cli(&["ok", ""]).fails(2);
    home.cli(&["ok", "nobody"]).fails(1);
    for first in ["b", "use"] {
        assert_has(&home.cli(&["no", first, "smaller", "change"]).fails(1), "quote it");
    }

    assert_eq!(
        when_shown(&home, &["ok", "proj-aa11"]).ok(),
        "Approval sent for proj-aa11: Bash make one\n"
    );
    when_shown(&home, &["no", "aa2"]).ok();
    when_shown(&home, &["no", "use pnpm"]).ok();
    let messages = hooks.map(|hook| hook.decision()["message"].take());
    assert_eq!(messages, [Value::Null, json!("The user denied this call."), json!("use pnpm")]);
    assert_eq!(list(&home.json(&["history", "proj-aa22"])["rows"]).len(), 1);
}

#[test]
fn output_is_plain_in_a_pipe_coloured_on_a_terminal_and_never_has_a_sessions_escapes() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let evil = "\x1b[31m\u{9b}\u{202e}";
    let session = Session::new(&home, evil);
    let mut payload = from_agent(call(&format!("mcp__a__{evil}"), json!({"command": evil})));
    payload["agent_type"] = evil.into();
    let _hooks = [session.ask(payload), session.bash(evil)];
    let request = ctrl.requests(2).remove(0);
    let commands: [&[&str]; 7] = [
        &["ls"],
        &["show", "\x1b"],
        &["status"],
        &["ok"],
        &["no", id(&request), evil],
        &["history"],
        &["ok", "\u{9b}"],
    ];
    for command in commands {
        for format in [&[][..], &["--json"]] {
            let output = home.cli(&[command, format].concat());
            let text = output.out + &output.err;
            assert!(
                !text.is_empty() && !text.contains(['\x1b', '\u{9b}', '\u{202e}']),
                "{command:?}: {text:?}"
            );
        }
    }
    let terminal = Terminal::open(
        &home,
        home.command("sh").args(["-c", "\"$0\" ls; cat"]).arg(home.bin.join("ccbridge")),
        (100, 20),
    );
    terminal.shows("waiting");
    assert_has(&Output::of(&mut terminal.tmux(&["capture-pane", "-pe"])).ok(), "\x1b[33mwaiting");
}

#[test]
fn ls_show_and_history_read_well() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let [api, web] = ["api1", "web2"].map(|id| Session::new(&home, id));
    let edit = json!({"file_path": "/srv/app.py", "old_string": "def f():\n    return 1", "new_string": "def f():\n    return 2"});
    let _edit = api.ask(from_agent(call("Edit", edit)));
    let edit = ctrl.request("app.py");
    let _push = web.bash("git push\nmake | tee log");
    let push = ctrl.request("git push");
    ctrl.until("branches", |state| state["sessions"][1]["branch"] == "main");
    let commands: [&[&str]; 5] = [
        &["ls"],
        &["show", "proj-api1"],
        &["show", id(&push)],
        &["no", id(&push), "not yet"],
        &["history"],
    ];
    let mut shown = commands.map(|command| home.cli(command).ok()).join("\n");
    for (changing, fixed) in [(id(&edit), "edit0000"), (id(&push), "push0000")] {
        shown = shown.replace(changing, fixed);
    }
    let filters =
        vec![(r"\d\d-\d\d \d\d:\d\d", "01-02 03:04"), (r"\b\ds\b", "0s"), (r"(pid +)\d+", "${1}1")];
    insta::with_settings!({filters => filters}, { insta::assert_snapshot!(shown) });
}
