//! Telegram, against a stand-in for its Bot API.

use crate::prelude::*;
use crate::support::api::{FLAG_REASON, flagged};
use crate::support::telegram::{STRANGER, TOKEN, Telegram, USER, labels, rules, text};

#[test]
fn a_well_known_library_can_use_the_stand_in() {
    let (home, telegram) = (Home::new(), Telegram::start());
    let mut node = home.command(std::env::var_os("CCBRIDGE_TEST_NODE").unwrap());
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/web/tests/telegram-client.js"));
    let mut bot = Lines::of(node.args([&telegram.url, TOKEN]));
    telegram.say("hello");
    let card = telegram.card("You said hello");
    assert_eq!(
        (telegram.press(&card, "Press"), telegram.settled(&card)),
        ("Pressed".into(), "Settled".into())
    );
    bot.until("done");
    assert_eq!(telegram.state().files["file.txt"], "whole");

    // The check that other tests rely on can fail.
    telegram.state().calls.iter_mut().for_each(|call| call.fields["chat"] = 1.into());
    assert_has(&telegram.check_against_spec(&home).out, "'\"chat\"' does not exist");
}

#[test]
fn pairing_takes_only_the_code_in_a_private_chat_and_shows_the_token_nowhere() {
    let (home, telegram) = (Home::new(), Telegram::start());
    let _daemon = home.daemon();
    let refused = home.cli(&["phone", "telegram", TOKEN]).fails(2);
    assert!(refused.contains("no token as an argument") && !refused.contains(TOKEN), "{refused}");
    assert_has(&home.cli(&["phone", "telegram"]).fails(2), "TELEGRAM_BOT_TOKEN");
    let mut wrong = home.cli_command(&["phone", "telegram", "--server", &telegram.url]);
    assert_has(&Output::of(wrong.env("TELEGRAM_BOT_TOKEN", "1:wrong")).fails(2), "@BotFather");

    let typed =
        home.sh(&format!("ccbridge phone telegram --server {}; echo exit $?; cat", telegram.url));
    let terminal = Terminal::open(&home, &typed, (120, 60));
    terminal.shows("paste its token");
    terminal.write(TOKEN);
    terminal.press("Enter");
    terminal.shows("Waiting");
    let screen = terminal.screen();
    let start = format!(
        "/start {}",
        screen.split_once("?start=").unwrap().1.lines().next().unwrap().trim()
    );
    telegram.send(STRANGER, json!({"text": "/start guess"}));
    telegram
        .send(STRANGER, json!({"text": start, "chat": {"id": -5, "type": "group", "title": "g"}}));
    telegram.say(&start);
    telegram.send(STRANGER, json!({"text": start}));
    terminal.shows("exit 0");
    ["█", "Paired with Dev (@dev)", "Telegram can read"]
        .iter()
        .for_each(|it| assert_has(&terminal.screen(), it));
    health(&home, "telegram", "connected to the bot");
    assert_has(&home.read(".config/ccbridge/config.toml"), &format!("user_id = {USER}"));

    home.cli(&["setup", "--no-service"]).ok();
    let mut selftest = Lines::of(&mut home.cli_command(&["selftest"]));
    telegram.press(&telegram.card("Nothing will run"), "Approve");
    selftest.until("Approved on the phone (telegram)");

    // An error in a connection is where a URL would show.
    home.cli(&["config", "set", "emit.phone.telegram.server", "http://127.0.0.1:1"]).ok();
    health(&home, "telegram", "cannot reach the server");
    let commands = [
        &["config", "show"][..],
        &["doctor"],
        &["doctor", "--json"],
        &["status", "--json"],
        &["phone"],
    ];
    for shown in
        commands.map(|words| home.cli(words).out).into_iter().chain([home.log(), terminal.screen()])
    {
        assert!(!shown.contains(&TOKEN[3..]), "{shown}");
    }
    home.cli(&["phone", "off"]).ok();
    health(&home, "telegram", "not turned on");
}

#[test]
fn calls_and_questions_of_the_real_cli_are_answered() {
    let home = Home::new();
    home.configure(AT_ONCE);
    let (_daemon, mut ctrl) = bridge(&home);
    let (telegram, claude) = (Telegram::paired(&home), Claude::start(&home));
    let questions = [
        question("Which env?", &["Dev", "Test", "Stage", "Prod"], false),
        question("Which extras?", &["Logs", "Docs", "Maps"], true),
        question("Which name?", &["A", "B"], false),
    ];
    claude.go([
        bash("touch approved"),
        bash("touch denied"),
        bash("pytest tests/a.py"),
        bash("pytest tests/b.py"),
        tool("AskUserQuestion", json!({"questions": questions})),
        bash("touch at-the-desk"),
        say("all answered"),
    ]);
    let (card, request) = (telegram.card("touch approved"), ctrl.request("touch approved"));
    assert_eq!(labels(&card)[..2], ["Approve", "Deny"]);
    assert_eq!(telegram.press(&card, "Approve"), "Approval sent");
    let row = home.row(id(&request), confirmed);
    assert_eq!(json!([row["via"], row["client"]]), json!(["phone", "telegram"]));
    assert_eq!(telegram.settled(&card), "✓ Approved from Telegram");

    let card = telegram.card("touch denied");
    telegram.reply(&card, "yes, but use the other one");
    assert_eq!(telegram.settled(&card), "✗ Denied from Telegram");

    let (card, request) = (telegram.card("pytest tests/a.py"), ctrl.request("pytest tests/a.py"));
    assert_has(&claude.api.heard(), "yes, but use the other one");
    let grants = list(&request["grants"]);
    assert_eq!(labels(&card).len(), 2 + grants.len());
    grants.iter().for_each(|grant| assert_has(text(&card), grant["label"].as_str().unwrap()));
    telegram.press(&card, labels(&card)[2]);

    telegram.press(&telegram.card("Which env?"), "4. Prod");
    assert_has(&home.read("proj/.claude/settings.local.json"), "Bash(pytest *)");
    let card = telegram.card("Which extras?");
    assert_has(&telegram.press(&card, "Done"), "at least one");
    ["Logs", "Docs", "Maps", "Docs"].into_iter().for_each(|label| _ = telegram.press(&card, label));
    wait_until("the ticks", || {
        labels(&telegram.card("Which extras?")) == ["☑ 1. Logs", "☐ 2. Docs", "☑ 3. Maps", "Done"]
    });
    telegram.press(&card, "Done");
    telegram.reply(&telegram.card("Which name?"), "my own");

    let card = telegram.card("touch at-the-desk");
    let answers =
        r#"\"Which env?\"=\"Prod\", \"Which extras?\"=\"Logs, Maps\", \"Which name?\"=\"my own\""#;
    assert_has(&claude.api.heard(), answers);
    claude.answer(PROCEED, "Enter");
    assert_eq!(telegram.settled(&card), "✓ Approved in its terminal");
    assert_has(&telegram.press(&card, "Deny"), "Too late");
    assert_eq!((home.has("proj/approved"), home.has("proj/denied")), (true, false));
    assert_eq!([400, 429].map(|code| telegram.refusals(code)), [[] as [Value; 0], []]);
    telegram.check_against_spec(&home).ok();
}

#[test]
fn a_long_plan_and_a_long_command_come_whole_as_files_and_markup_stays_text() {
    let home = Home::new();
    home.configure(AT_ONCE);
    let (_daemon, mut ctrl) = bridge(&home);
    let (telegram, claude) = (Telegram::paired(&home), Claude::start(&home));
    let markup = "touch '<b>x</b> *y* [a](https://evil.example) @someone /away 😀 a\u{30a}'";
    let long = format!("touch long # {} the-end", "é😀 <i>".repeat(850));
    claude.go([bash(markup), bash(&long), tool("EnterPlanMode", json!({})), say("looking")]);
    let card = telegram.card("evil.example");
    assert_has(text(&card), &markup.replace('\u{30a}', "⟨U+030A⟩"));
    assert_eq!(rules::linkable(&card).trim(), "Reply to deny it with a reason.");
    telegram.press(&card, "Deny");

    let (card, request) = (telegram.card("touch long"), ctrl.request("touch long"));
    assert_has(&telegram.state().files[&format!("{}.txt", id(&request))], &long);
    assert_has(text(&card), "The file above has all of it");
    telegram.press(&card, "Approve");
    ctrl.turn("looking");
    assert!(home.has("proj/long"));

    let (steps, plan) =
        ("1. Do this, and then that\n".repeat(300), || tool("ExitPlanMode", json!({})));
    let write = tool(
        "Write",
        json!({"file_path": claude.plan_file(), "content": format!("# The plan\n{steps}")}),
    );
    claude.go([write, plan(), plan(), say("planned")]);
    let (card, request) = (telegram.card("The plan"), ctrl.requests(1).remove(0));
    assert_has(&telegram.state().files[&format!("{}.txt", id(&request))], &steps);
    telegram.reply(&card, "make it shorter");
    assert_eq!(telegram.settled(&card), "✗ Sent back from Telegram");
    telegram.press(&telegram.card("The plan"), "accept edits");
    ctrl.turn("planned");
    assert_has(&claude.api.heard(), "make it shorter");
    claude.terminal.shows("accept edits on");

    assert_eq!(telegram.refusals(400), [] as [Value; 0]);
    let has_preview = |fields: &Value| {
        fields["entities"].is_array() && fields["link_preview_options"]["is_disabled"] != true
    };
    assert!(!telegram.state().calls.iter().any(|call| has_preview(&call.fields)));
    telegram.check_against_spec(&home).ok();
}

#[test]
fn a_blocked_call_is_let_through_and_a_reply_to_done_reaches_its_session() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let (telegram, claude) = (Telegram::paired(&home), Claude::start_auto(&home));
    telegram.answer_to(telegram.say("/away"), "You are away");
    let call = || flagged(bash("echo ran >> runs"));
    claude.go([call(), say("it was blocked")]);
    ctrl.turn("it was blocked");
    let card = telegram.card(FLAG_REASON);
    assert_eq!(labels(&card), ["Approve", "Deny"]);
    claude.api.script([
        call(),
        say(&format!("{}Shall I push?", "Much was done. ".repeat(400))),
        say("pushed"),
    ]);
    telegram.press(&card, "Approve");
    let done = telegram.message("Shall I push?");
    assert_eq!(home.read("proj/runs"), "ran\n");

    telegram.answer_to(telegram.say("stray words"), "Nothing was sent");
    let forward = json!({"type": "hidden_user", "date": 1, "sender_user_name": "x"});
    telegram.send(
        USER,
        json!({"text": "stray forward", "reply_to_message": done, "forward_origin": forward}),
    );
    telegram.send(STRANGER, json!({"text": "stray stranger", "reply_to_message": done}));
    let old =
        telegram.send(USER, json!({"text": "stray and old", "reply_to_message": done, "date": 1}));
    telegram.answer_to(old, "waited over five minutes");
    telegram.reply(&done, "yes, push it");
    telegram.message("pushed");
    let heard = claude.api.heard();
    assert!(heard.contains("yes, push it") && !heard.contains("stray"), "{heard}");

    claude.go(vec![Turn::Status(400); 30]);
    assert_has(text(&telegram.message("API Error")), "Reply to write to it");
}

#[test]
fn a_reply_that_its_session_is_slow_to_take_holds_up_no_press() {
    let home = Home::new();
    // The CLI then gives no sign of the message, and the test gives one when it is ready.
    home.write(".claude/settings.json", r#"{"crossSessionInbound": "refuse"}"#);
    let (_daemon, _ctrl) = bridge(&home);
    let (telegram, claude) = (Telegram::paired(&home), Claude::start(&home));
    telegram.answer_to(telegram.say("/away"), "You are away");
    claude.go([say("Shall I push?")]);
    let (done, other) = (telegram.message("Shall I push?"), Session::new(&home, "other"));
    let (hook, card) = (other.bash("make it"), telegram.card("make it"));

    let reply = telegram.reply(&done, "yes");
    assert_eq!(telegram.press(&card, "Approve"), "Approval sent");
    assert_eq!(hook.decision()["behavior"], "allow");
    let entry = claude.entry();
    let mut slow = Session::new(&home, entry["sessionId"].as_str().unwrap());
    slow.pid = entry["pid"].as_u64().unwrap() as u32;
    slow.event("UserPromptSubmit", json!({"prompt": "yes"}));
    telegram.answer_to(reply, "Delivered");
}

#[test]
fn the_chats_commands_do_what_the_command_lines_do() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let (telegram, claude) = (Telegram::paired(&home), Claude::start(&home));
    let ask = |command: &str, words: &str| telegram.answer_to(telegram.say(command), words);
    claude.go([bash("touch first"), bash("touch second"), say("went on")]);
    ctrl.request("touch first");
    assert_has(&ask("/ls", "1 session"), "touch first");
    ask("/usage@inbox_bot", "Usage");
    ask("/tasks", "0 tasks");
    ask("/stop nobody", "Name a session");
    telegram.send(STRANGER, json!({"text": "/away"}));
    ask("/help", "/stop");
    assert_eq!(home.json(&["away"])["said"], false);
    ask("/away", "You are away");
    assert_eq!(home.json(&["away"])["said"], true);
    ask("/back", "You are back");
    assert_eq!(home.json(&["away"])["said"], false);
    ask(&format!("/stop {}", claude.name()), "top");
    claude.is("idle");
    assert!(!home.has("proj/first") && !home.has("proj/second"));
}

#[test]
fn a_card_offers_only_what_it_shows_whole_and_a_typed_number_is_never_the_wrong_option() {
    let home = Home::new();
    home.configure(AT_ONCE);
    let (_daemon, session) = (home.daemon(), Session::new(&home, "s"));
    let telegram = Telegram::paired(&home);
    let long =
        Vec::from_iter(('a'..='z').map(|letter| format!("{letter}{}", "-and-on".repeat(20))));
    let questions = [
        question("How many?", &["2", "4", "8", "16"], false),
        question("Which of many?", &Vec::from_iter(long.iter().map(String::as_str)), true),
    ];
    let asked = session.ask(call("AskUserQuestion", json!({"questions": questions})));
    telegram.reply(&telegram.card("How many?"), "4");
    let card = telegram.card("Which of many?");
    assert_eq!(labels(&card).len(), 27);
    assert_has(
        telegram.state().files.values().next().unwrap(),
        &format!("26. {0} — about {0}", long[25]),
    );
    let file = telegram.messages().into_iter().find(|it| it["document"].is_object()).unwrap();
    telegram.answer_to(telegram.reply(&file, "/Status"), "The commands are");
    telegram.reply(&file, "26");
    assert_eq!(
        asked.decision()["updatedInput"]["answers"],
        json!({"How many?": "4", "Which of many?": long[25]})
    );
    telegram.message("Chosen here: 26. z-and");

    let _hook = session.bash(&format!("echo huge {}", "x".repeat(5 << 20)));
    assert_eq!(labels(&telegram.card("echo huge")), ["Deny"]);
}

#[test]
fn a_tasks_end_has_the_end_of_its_result_and_a_reply_follows_it_up() {
    let desk = Desk::new();
    let telegram = Telegram::paired(&desk.home);
    desk.home.cli(&["away", "on"]).ok();
    desk.submit(
        &[],
        [say(&format!("{}That was all.", "Much was read.\n".repeat(400))), say("followed up")],
    );
    telegram.reply(&telegram.message("That was all."), "one more thing");
    telegram.message("followed up");
    assert_has(&desk.api.heard(), "one more thing");
}
