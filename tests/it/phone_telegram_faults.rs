//! Telegram, with strangers, restarts, errors and bursts.

use std::time::Duration;

use crate::prelude::*;
use crate::support::telegram::{STRANGER, TOKEN, Telegram, USER, labels, text};

#[test]
fn a_press_counts_once_and_only_from_its_user_also_across_a_restart() {
    let home = Home::new();
    home.configure(AT_ONCE);
    let (daemon, mut ctrl) = bridge(&home);
    let (telegram, claude) = (Telegram::paired(&home), Claude::start(&home));
    claude.go([
        bash("echo one >> runs"),
        bash("echo two >> runs"),
        bash("echo three >> runs"),
        say("over"),
    ]);
    let first = telegram.card("echo one");
    let strangers = telegram.press_as(STRANGER, &first, "Deny");
    telegram.send(STRANGER, json!({"text": "no", "reply_to_message": first}));
    assert_eq!(telegram.press(&first, "Approve"), "Approval sent");
    assert_eq!(telegram.state().presses[strangers], None);

    let (second, request) = (telegram.card("echo two"), ctrl.request("echo two"));
    assert_has(&telegram.press(&first, "Approve"), "Too late");
    telegram.answer_to(telegram.reply(&first, "no"), "Too late");
    assert_eq!(id(&home.json(&["ls"])["requests"][0]), id(&request));

    drop(daemon);
    let while_down = telegram.press_as(USER, &second, "Approve");
    let _daemon = home.daemon();
    assert_eq!(telegram.shown_for(while_down), "Approval sent");
    assert_eq!(telegram.settled(&second), "✓ Approved from Telegram");
    let third = telegram.card("echo three");
    assert_eq!(home.read("proj/runs"), "one\ntwo\n");
    assert_eq!(telegram.messages().iter().filter(|it| text(it).contains("echo two")).count(), 1);

    home.cli(&["phone", "off"]).ok();
    assert_eq!(telegram.settled(&third), "No longer answerable here");
}

#[test]
fn a_reply_counts_that_is_heard_before_its_message_is_known_to_be_sent() {
    let home = Home::new();
    home.configure(AT_ONCE);
    let (_daemon, session) = (home.daemon(), Session::new(&home, "s"));
    let telegram = Telegram::paired(&home);
    telegram.state().send_delay = Duration::from_secs(1);
    let hook = session.bash("make");
    telegram.reply(&telegram.card("make"), "not now");
    assert_has(hook.decision()["message"].as_str().unwrap(), "not now");
}

#[test]
fn a_429_and_a_502_are_waited_out_and_lose_no_card() {
    let home = Home::new();
    home.configure(AT_ONCE);
    let (_daemon, mut ctrl) = bridge(&home);
    let (telegram, claude) = (Telegram::paired(&home), Claude::start(&home));
    telegram.state().faults = vec![
        ("sendMessage", 429),
        ("sendMessage", 502),
        ("getUpdates", 502),
        ("getUpdates", 409),
        ("editMessageText", 502),
    ];
    claude.go([bash("touch made"), say("went on")]);
    let card = telegram.card("touch made");
    telegram.press(&card, "Approve");
    ctrl.turn("went on");
    assert_eq!(telegram.settled(&card), "✓ Approved from Telegram");
    assert_eq!(telegram.state().faults, []);
    assert_eq!(telegram.refusals(429), ["Scripted"]);
    health(&home, "telegram", "connected to the bot");
}

#[test]
fn a_blocked_bot_a_second_poller_a_webhook_and_a_revoked_token_each_show_with_their_cure() {
    let home = Home::new();
    home.configure(AT_ONCE);
    let (_daemon, session) = (home.daemon(), Session::new(&home, "s"));
    let telegram = Telegram::paired(&home);
    telegram.state().is_blocked = true;
    let hook = session.bash("make");
    health(&home, "telegram", "you have blocked the bot; open its chat");
    telegram.state().is_blocked = false;
    telegram.say("/start");
    telegram.press(&telegram.card("make"), "Deny");
    assert_eq!(hook.decision()["behavior"], "deny");
    health(&home, "telegram", "connected to the bot");

    let poll = format!(
        "while curl -s -d '{{\"timeout\": 50}}' {}/bot{TOKEN}/getUpdates; do :; done",
        telegram.url
    );
    let second_poller = Lines::of(&mut home.sh(&poll));
    health(
        &home,
        "telegram",
        "another program polls this bot, and takes some of your answers; stop it",
    );
    drop(second_poller);
    health(&home, "telegram", "connected to the bot");

    telegram.state().has_webhook = true;
    health(&home, "telegram", "a bot of its own");
    telegram.state().is_revoked = true;
    health(&home, "telegram", "get a new one from @BotFather");
    assert_has(&home.cli(&["doctor"]).out, "ccbridge phone telegram");
    assert!(!home.log().contains(&TOKEN[3..]));
}

#[test]
fn a_burst_keeps_to_the_rate_limit_and_is_counted_in_one_summary() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let (telegram, session) = (Telegram::paired(&home), Session::new(&home, "s"));
    let hooks: Vec<_> = (0..50).map(|n| session.bash(&format!("job {n}."))).collect();
    let requests = ctrl.requests(50);
    home.cli(&["away", "on"]).ok();
    let cards =
        || Vec::from_iter(telegram.messages().into_iter().filter(|it| !labels(it).is_empty()));
    let summary = telegram.message("40 more requests");
    wait_until("ten cards", || cards().len() == 10);

    let eleventh = requests[10]["hint"].as_str().unwrap();
    telegram.press(&cards()[0], "Approve");
    telegram.card(eleventh);
    assert_eq!(telegram.message("39 more requests")["message_id"], summary["message_id"]);
    drop(hooks);
    telegram.message("No request waits");
    wait_until("no card to have buttons", || cards().is_empty());
    // The welcome, the summary and eleven cards. A card may follow for one that was about to end.
    assert!((13..16).contains(&telegram.messages().len()), "{:?}", telegram.messages());
    assert_eq!(telegram.refusals(429), [] as [Value; 0]);
}
