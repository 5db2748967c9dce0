//! The dashboard, in tmux.

use crate::prelude::*;

fn top<'a>(home: &'a Home, size: (u32, u32)) -> Terminal<'a> {
    Terminal::open(home, &home.cli_command(&["top"]), size)
}

fn tmux(terminal: &Terminal, arguments: &[&str]) -> String {
    Output::of(&mut terminal.tmux(arguments)).ok()
}

/// Presses `y`, with the pause after each that the dashboard asks for.
fn approve(terminal: &Terminal) {
    wait_until("the approval", || {
        std::thread::sleep(std::time::Duration::from_millis(600));
        ["Approved for", "Approval sent for"].iter().any(|said| terminal.screen().contains(said))
            || (terminal.press("y"), false).1
    });
}

#[test]
fn its_screens_read_well_at_80_by_24_and_on_a_phone() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let [api, web, docs] = ["api1", "web2", "doc3"].map(|id| Session::new(&home, id));
    let edit = json!({"file_path": "/srv/app.py", "old_string": "def f():\n    return 1", "new_string": "def f():\n    return 2"});
    let _edit = api.ask(call("Edit", edit));
    ctrl.requests(1);
    let questions = json!({"questions": [question("Which env?", &["Test", "Prod"], false)]});
    let _question = web.ask(call("AskUserQuestion", questions));
    ctrl.requests(2);
    docs.event("SessionStart", json!({}));
    ctrl.until("branches", |state| state["sessions"][2]["branch"] == "main");

    let terminal = top(&home, (80, 24));
    let mut screens = Vec::new();
    let mut after = |keys: &str, shown: &str| {
        keys.split_terminator(' ').for_each(|key| terminal.press(key));
        terminal.shows(shown);
        // A frame can be caught half drawn.
        screens.push(wait_for("a still screen", || {
            Some(terminal.screen()).filter(|screen| *screen == terminal.screen())
        }));
    };
    after("", "return 2");
    after("?", "Any key goes back");
    after("Space j", "about Prod");
    after("a", "a number or text");
    after("C-c k", "return 2");
    tmux(&terminal, &["resize-window", "-x", "36", "-y", "20"]);
    after("", "A always  ? keys");
    let filters = vec![(r"\b\ds ", "0s "), (r"\b\d\ds", "0s ")];
    insta::with_settings!({filters => filters}, { insta::assert_snapshot!(screens.join("========\n")) });
}

#[test]
fn keys_approve_deny_answer_and_send_through_a_restart() {
    let home = Home::new();
    let (daemon, _) = bridge(&home);
    let claude = Claude::start(&home);
    let terminal = top(&home, (80, 24));
    terminal.shows("1 idle");
    drop(daemon);
    terminal.shows("offline");
    let (_daemon, mut ctrl) = bridge(&home);
    terminal.shows("1 idle");

    let questions = json!({"questions": [question("Which env?", &["Test", "Prod"], false)]});
    claude.api.script([
        bash("touch made"),
        bash("touch other"),
        tool("AskUserQuestion", questions),
        say("finished"),
    ]);
    terminal.write("splease start\r");
    terminal.shows("│ touch made");
    // With no reply from the model, a repeated key cannot approve the next request.
    claude.api.hold().during(|| approve(&terminal));
    terminal.shows("│ touch other");
    terminal.write("nnot that one\r");
    terminal.shows("about Prod");
    terminal.write("a2\r");
    ctrl.turn("finished");
    for heard in ["please start", "not that one", r#"=\"Prod\""#] {
        assert_has(&claude.api.heard(), heard);
    }
    assert!(home.has("proj/made") && !home.has("proj/other"));
    terminal.shows("● finished");
    terminal.press("Enter");
    terminal.shows("cannot tell which window");
}

#[test]
fn the_terminal_is_restored_after_a_key_or_a_signal() {
    let home = Home::new();
    let script =
        "stty -g >before; sh -c 'echo $$ >pid; exec ccbridge top'; stty -g >after; echo back; cat";
    for end in [Ok("q"), Ok("C-c"), Err(Signal::TERM), Err(Signal::HUP)] {
        let terminal = Terminal::open(&home, &home.sh(script), (80, 24));
        terminal.shows("offline");
        match end {
            Ok(key) => terminal.press(key),
            Err(kind) => signal(home.read("proj/pid").trim().parse().unwrap(), kind),
        }
        terminal.shows("back");
        assert_eq!(home.read("proj/before"), home.read("proj/after"));
        assert_eq!(tmux(&terminal, &["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    }
    assert_has(&home.cli(&["top"]).fails(2), "needs a terminal");
}

#[test]
fn no_color_is_honoured_and_a_commands_escapes_stay_text() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "\x1b[35m");
    let _hook = session.bash("echo \x1b]2;taken\x07\x1b[35m");
    ctrl.requests(1);
    for no_color in ["", "1"] {
        let terminal =
            Terminal::open(&home, home.cli_command(&["top"]).env("NO_COLOR", no_color), (80, 24));
        terminal.shows("│ echo ⟨ESC⟩]2;taken");
        let drawn = tmux(&terminal, &["capture-pane", "-pe"]);
        assert_eq!(
            ["\x1b[33m", "\x1b[38;5;3m"].iter().any(|yellow| drawn.contains(yellow)),
            no_color.is_empty()
        );
        assert!(
            !drawn.contains("\x1b[35m")
                && !tmux(&terminal, &["display", "-p", "#T"]).contains("taken")
        );
    }
}
