//! Who needs a person: the states, their order, reading, and reminders.

use crate::prelude::*;

fn finish(session: &Session, message: &str) {
    session.event("UserPromptSubmit", json!({"prompt": "go"}));
    session.event("Stop", json!({"last_assistant_message": message}));
}

#[test]
fn six_sessions_in_six_states_are_told_apart_also_after_a_restart() {
    let home = Home::new();
    home.write(
        "proj/.claude/settings.local.json",
        r#"{"permissions": {"allow": ["Bash(sleep *)"]}}"#,
    );
    let (daemon, _) = bridge(&home);
    // Claude Code has only 256 names for a folder, and may give one twice.
    let start = |name| {
        Claude::start_with(&home, &home.project, &["--permission-mode", "manual", "--name", name])
    };
    let all @ [_idle, working, finished, failed, question, approval] =
        &["work-1", "work-2", "work-3", "work-4", "work-5", "work-6"].map(start);
    working.go([bash("sleep 600")]);
    finished.go([say("Why did it fail? A typo.\n\nIt is fixed.")]);
    failed.go(vec![Turn::Status(400); 30]);
    question.go([say(&format!("{}\n\nIt works. Shall I push?", "A long report. ".repeat(100)))]);
    approval.go([bash("touch made")]);
    let names = all.each_ref().map(Claude::name);
    let shows = |expected: Value| {
        Ctrl::subscribe(&home).until("the states", |state| {
            let of = |name: &String| list(&state["sessions"]).iter().find(|it| it["name"] == *name);
            json!(names.each_ref().map(|name| of(name).map(|it| [&it["state"], &it["attention"]])))
                == expected
                && list(&state["requests"]).len() == 1
        })
    };
    let mut expected = json!([
        ["idle", null],
        ["busy", null],
        ["idle", "finished"],
        ["idle", "failed"],
        ["idle", "question"],
        ["waiting", "approval"],
    ]);
    let in_order = |command: &[&str], places: &[usize]| {
        let text = home.cli(command).ok();
        let found: Vec<_> =
            places.iter().map(|&place| text.rfind(&names[place]).unwrap()).collect();
        assert!(found.is_sorted(), "{text}");
        text
    };
    let check = |expected: &Value| {
        shows(expected.clone());
        let inbox = in_order(&[], &[5, 4, 3, 2]);
        assert!(
            inbox.contains("Shall I push?")
                && inbox.contains("API Error: 400")
                && !inbox.contains(&names[1]),
            "{inbox}"
        );
        in_order(&["ls"], &[5, 4, 3, 2, 0]);
        assert_has(
            &in_order(&["waybar", "--once"], &[5, 4, 3, 2, 0]),
            "1 waiting, 1 question, 1 failed, 1 finished",
        );
    };
    check(&expected);
    drop(daemon);
    let daemon = home.daemon();
    check(&expected);
    let top = Terminal::open(&home, &home.cli_command(&["top"]), (120, 30));
    top.shows("1 waiting  1 question  1 failed  1 finished  1 busy  1 idle");

    // A script's look is no reading, and reading answers no question.
    home.json(&["show", &names[2]]);
    home.cli(&["show", &names[4]]).ok();
    check(&expected);
    home.cli(&["show", &names[2]]).ok();
    home.cli(&["read", &names[3]]).ok();
    (expected[2][1], expected[3][1]) = (Value::Null, Value::Null);
    shows(expected.clone());
    assert!(daemon.terminate());
    let _daemon = home.daemon();
    shows(expected.clone());
    question.go([Turn::Silence]);
    expected[4] = json!(["busy", null]);
    shows(expected);
}

#[test]
fn a_turns_notification_stays_until_it_is_read() {
    let home = Home::new();
    home.configure("emit.notify.turn_done.idle_grace_ms = 0");
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let (one, two) = (Session::new(&home, "one"), Session::new(&home, "two"));
    finish(&one, "All done.");
    let done = screen.card("All done.");
    assert_has(
        &home.cli(&["waybar", "--once"]).ok(),
        r#""text":"1 finished","alt":"idle","class":"finished""#,
    );
    finish(&two, &format!("{}\n\nMerge <b>it</b>?", "Words. ".repeat(200)));
    let asked = screen.card("asks you");
    assert_has(&asked.body, "Merge &lt;b&gt;it&lt;/b&gt;?");
    let items = home.json(&[])["items"].take();
    assert_eq!(json!([items[0]["session_id"], items[1]["session_id"]]), json!(["two", "one"]));
    assert_eq!(ctrl.send(json!({"cmd": "inbox"}))["data"]["items"], items);

    home.cli(&["show", "one"]).ok();
    screen.closes(&done);
    screen.click(&asked, "read");
    ctrl.until("all to be read", |state| !state["sessions"].to_string().contains("attention"));
    assert_has(&home.cli(&[]).ok(), "Nothing needs you.\n2 idle.");
}

#[test]
fn a_request_that_waits_too_long_is_shown_again_with_a_sound() {
    let home = Home::new();
    home.configure("[emit.notify.reminder]\nafter_ms = 4000\nsound = 'echo rang >> ~/sounds'");
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let hook = session.bash("make all");
    let first = screen.card("approve Bash?");
    let reminder = screen.card("still waits");
    screen.closes(&first);
    assert_has(&reminder.body, "make all");
    wait_until("the sound", || home.has("sounds"));
    screen.click(&reminder, "once");
    assert_eq!(hook.decision()["behavior"], "allow");
    ctrl.requests(0);
    assert_eq!((home.read("sounds"), screen.all().len()), ("rang\n".into(), 2));
}
