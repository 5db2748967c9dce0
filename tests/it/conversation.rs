//! Reading all that a session said, in `show` and in `top`.

use crate::prelude::*;

#[test]
fn all_of_it_can_be_read_while_the_session_lives_and_after_it_has_ended() {
    let home = Home::new();
    let (daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    let (name, file) = (claude.name(), home.write("proj/src/a.py", "x"));
    let report: String =
        (1..=60).map(|n| format!("Line {n} of a long report, with \u{1b}[31m in it.\n")).collect();
    claude.api.script([tool("Read", json!({"file_path": file})), say("The first answer.")]);
    claude.submit("the first prompt");
    ctrl.turn("The first answer.");
    claude.api.script([say(&format!("{report}\nShall I push?"))]);
    home.cli(&["send", &name, "--wait", "a message"]).ok();

    let texts = |entries: &Value| {
        Vec::from_iter(list(entries).iter().map(|it| it["text"].as_str().unwrap().to_owned()))
    };
    let said = [
        "the first prompt",
        "Read: src/a.py",
        "The first answer.",
        "a message",
        &format!("{report}\nShall I push?"),
    ];
    wait_until("the transcript", || texts(&home.json(&["show", &name])["conversation"]) == said);
    assert_eq!(texts(&home.json(&["show", &name, "-n", "2"])["conversation"]), said[3..]);
    let newest =
        ctrl.send(json!({"cmd": "conversation", "target": name, "limit": 3}))["data"].take();
    let rest = ctrl
        .send(json!({"cmd": "conversation", "target": name, "before": newest["before"]}))["data"]
        .take();
    assert_eq!([texts(&rest["entries"]), texts(&newest["entries"])].concat(), said);
    assert_eq!(rest["before"], Value::Null);

    let read_all = |top: &Terminal| {
        let shown = home.cli(&["show", &name]).ok();
        ["❯ the first prompt", "│ Line 60 of", "│ Shall I push?"]
            .iter()
            .for_each(|part| assert_has(&shown, part));
        assert!(!shown.contains('\u{1b}'));
        top.press("c");
        top.shows("│ Shall I push?");
        assert!(!top.screen().contains("the first prompt"));
        top.press("g");
        top.shows("the first prompt");
        top.press("q");
    };
    let top = Terminal::open(&home, &home.cli_command(&["top"]), (80, 24));
    top.shows("question");
    read_all(&top);
    let pager = home.script("pager", "cat > ~/paged");
    let paged =
        Terminal::open(&home, home.cli_command(&["show", &name]).env("PAGER", pager), (80, 24));
    wait_until("the pager", || paged.has_ended());
    assert_has(&home.read("paged"), "Line 60 of");

    drop((claude, daemon));
    let _daemon = home.daemon();
    wait_until("its end", || home.json(&["ls", "--ended"])["sessions"][0]["name"] == name);
    assert_eq!(texts(&home.json(&["show", &name])["conversation"]), said);
    top.shows("No session is running");
    top.press("e");
    top.shows("1 ended session");
    read_all(&top);
}
