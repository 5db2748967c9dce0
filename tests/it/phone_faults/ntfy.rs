//! With a real ntfy server.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex, mpsc};

use super::{IMPATIENT, PATIENT, in_background, outlast_the_timeout, pending};
use crate::phone_ntfy::serve;
use crate::prelude::*;
use crate::support::faults::ShiftedClock;
use crate::support::ntfy::Ntfy;

fn configured(rest: &str) -> Home {
    let home = Home::new();
    home.configure(&format!("[emit.phone]\nafter_ms = 0\n{rest}"));
    home
}

#[test]
fn a_held_request_keeps_its_button_through_restarts_of_the_daemon_and_the_server() {
    let home = configured(IMPATIENT);
    let (mut daemon, mut ntfy) = (home.daemon(), Ntfy::start(&home, &[]));
    let (mut phone, session) = (ntfy.pair(), Session::new(&home, "s"));
    let hook = in_background(&session, "make held");
    let card = phone.card("make held");
    outlast_the_timeout(&home);
    for how in [Signal::TERM, Signal::KILL] {
        signal(daemon.pid(), how);
        wait_until("the daemon to end", || daemon.has_ended());
        daemon = home.daemon();
        health(&home, "ntfy", "connected");
        pending(&home, "make held");
    }
    ntfy.process = None;
    health(&home, "ntfy", "failing");
    ntfy.restart();
    phone.press(&card, "Approve");
    assert_eq!(hook.decision()["behavior"], "allow");
}

#[test]
fn a_real_sub_agents_request_is_approved_from_the_phone_after_a_restart() {
    let home = configured(IMPATIENT);
    home.cli(&["setup", "--no-service"]).ok();
    let (daemon, ntfy) = (home.daemon(), Ntfy::start(&home, &[]));
    let (mut phone, claude) = (ntfy.pair(), Claude::start(&home));
    claude.api.script_agent([bash("touch made"), say("errand run")]);
    claude.go([api::agent(), say("delegated"), say("all finished")]);
    let card = phone.card("touch made");
    assert_eq!(pending(&home, "touch made")["background"], true);
    outlast_the_timeout(&home);
    drop(daemon);
    let _daemon = home.daemon();
    phone.press(&card, "Approve");
    wait_until("the command", || home.has("proj/made"));
}

#[test]
fn a_server_that_stays_down_holds_no_new_request() {
    let home = configured(PATIENT);
    let (_daemon, mut ntfy) = (home.daemon(), Ntfy::start(&home, &[]));
    let (_phone, session) = (ntfy.pair(), Session::new(&home, "s"));
    ntfy.process = None;
    assert_eq!(in_background(&session, "make").output(), "");
}

#[test]
fn a_card_that_is_too_long_is_sent_shorter() {
    for attachments in [false, true] {
        let home = configured(PATIENT);
        let cache = format!("--attachment-cache-dir={}", home.path.join("files").display());
        let options = ["--message-size-limit=1024", &cache];
        let (_daemon, ntfy) =
            (home.daemon(), Ntfy::start(&home, &options[..1 + usize::from(attachments)]));
        let (mut phone, session) = (ntfy.pair(), Session::new(&home, "s"));
        let hook = in_background(&session, &format!("first {} last", "x".repeat(1200)));
        let card = phone.card("first x");
        ["cut⟩ first", "x last"].iter().for_each(|end| assert_has(&card.to_string(), end));
        phone.press(&card, "Deny");
        assert_eq!(hook.decision()["behavior"], "deny");
    }
}

/// It stands in for a server that turns a long message into a file, and keeps its buttons.
#[test]
fn a_card_that_became_a_file_is_replaced_and_its_buttons_do_nothing() {
    let ((tell, published), (tap, taps)) = (mpsc::channel(), mpsc::channel::<Value>());
    let taps = Arc::new(Mutex::new(taps));
    let url = serve(move |mut stream, head, body| {
        stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n").unwrap();
        if head[0].starts_with("GET") {
            let _ = writeln!(stream, "{}", json!({"event": "open"}));
            for secret in taps.lock().unwrap().iter() {
                let _ = writeln!(stream, "{}", json!({"event": "message", "message": secret}));
            }
            return;
        }
        let card: Value = serde_json::from_slice(&body).unwrap_or_default();
        let file = (card["message"].to_string().len() > 1024).then(|| json!({"name": "a.txt"}));
        let _ = write!(stream, "{}", json!({"id": "x", "attachment": file}));
        if card.is_object() {
            let _ = tell.send(card);
        }
    });
    let home = configured(&format!("[emit.phone.ntfy]\nserver = '{url}'\ntopic = 't'"));
    let (_daemon, session) = (home.daemon(), Session::new(&home, "s"));
    let hook = session.bash(&"x".repeat(1200));
    let [file, card] = [(); 2].map(|()| published.recv_timeout(crate::support::PATIENCE).unwrap());
    tap.send(file["actions"][0]["body"].clone()).unwrap();
    tap.send(card["actions"][1]["body"].clone()).unwrap();
    assert_eq!(hook.decision()["behavior"], "deny");
}

#[test]
fn an_announcement_that_is_too_long_keeps_its_title() {
    let home = configured("[emit.notify.turn_done]\nidle_grace_ms = 0");
    let (_daemon, ntfy) = (home.daemon(), Ntfy::start(&home, &["--message-size-limit=1024"]));
    let (mut phone, session) = (ntfy.pair(), Session::new(&home, "s"));
    home.cli(&["away", "on"]).ok();
    session.event("Stop", json!({"last_assistant_message": "word ".repeat(300)}));
    assert_eq!(phone.card("too long for this server")["title"], "proj-s: Claude is done");
}

#[test]
fn a_card_that_the_server_never_takes_goes_to_the_terminal() {
    for (option, said) in [
        ("--message-size-limit=64", "413"),
        ("--auth-default-access=read-only", "403"),
        ("--visitor-message-daily-limit=1", "daily quota"),
    ] {
        let home = configured(PATIENT);
        let (_daemon, ntfy) = (home.daemon(), Ntfy::start(&home, &[option]));
        let (_phone, session) = (ntfy.pair(), Session::new(&home, "s"));
        Output::of(home.command("curl").args(["-sd", "x", &format!("{}/other", ntfy.url)])).ok();
        assert_eq!(in_background(&session, "make").output(), "");
        health(&home, "ntfy", said);
    }
}

#[test]
fn a_request_that_no_button_would_answer_goes_to_the_terminal_at_once() {
    let make = || call("Bash", json!({"command": "make"}));
    for (setting, asked) in [
        ("exclude_folders = ['~/proj']", make()),
        ("folders = ['~/other']", make()),
        ("providers = ['bedrock']", make()),
        ("details = false", make()),
        ("", call("ExitPlanMode", json!({"plan": "a step\n".repeat(900)}))),
    ] {
        let home = Home::new();
        home.configure(&format!("[emit.phone]\nafter_ms = 500000\n{setting}\n{PATIENT}"));
        let (_daemon, ntfy) = (home.daemon(), Ntfy::start(&home, &[]));
        let (_phone, session) = (ntfy.pair(), Session::new(&home, "s"));
        assert_eq!(session.ask(from_agent(asked)).output(), "", "{setting}");
    }
}

#[test]
fn cards_are_cleared_when_their_channel_changes_or_ends() {
    let home = configured("");
    let (_daemon, ntfy, other) = (home.daemon(), Ntfy::start(&home, &[]), Ntfy::start(&home, &[]));
    let (mut phone, session) = (ntfy.pair(), Session::new(&home, "s"));
    let _hook = session.bash("make");
    let card = phone.card("make");

    let topic = home.json(&["phone", "ntfy", "--new-topic"])["topic"].take();
    phone.clears(&card);
    let mut phone = ntfy.phone(topic.as_str().unwrap(), &[]);
    let card = phone.card("make");

    home.cli(&["config", "set", "emit.phone.ntfy.reply_topic", "elsewhere"]).ok();
    let with_new_buttons = phone.card("/elsewhere");
    phone.clears(&card);

    let mut moved = other.pair();
    phone.clears(&with_new_buttons);
    let card = moved.card("make");

    home.cli(&["config", "set", "emit.phone.exclude_folders", "['~/proj']"]).ok();
    moved.clears(&card);
    home.cli(&["config", "set", "emit.phone.exclude_folders", "[]"]).ok();
    let card = moved.card("make");

    home.cli(&["phone", "off"]).ok();
    moved.clears(&card);
    let files = Output::of(home.command("ls").arg(home.socket(""))).ok();
    assert!(!files.contains("ntfy"), "{files}");
}

#[test]
fn cards_are_cleared_when_ntfy_is_turned_off_with_no_daemon() {
    let home = configured("");
    let (daemon, ntfy) = (home.daemon(), Ntfy::start(&home, &[]));
    let (mut phone, session) = (ntfy.pair(), Session::new(&home, "s"));
    let _hook = session.bash("make");
    let card = phone.card("make");
    drop(daemon);
    home.cli(&["phone", "off"]).ok();
    let _daemon = home.daemon();
    phone.clears(&card);
}

#[test]
fn a_tap_while_the_daemon_is_down_counts_though_the_clock_went_back() {
    let mut home = configured("");
    let clock = ShiftedClock::install(&mut home);
    let (daemon, ntfy) = (home.daemon(), Ntfy::start(&home, &[]));
    let (mut phone, session) = (ntfy.pair(), Session::new(&home, "s"));
    let hook = session.bash("make");
    let card = phone.card("make");
    drop(daemon);
    phone.press(&card, "Approve");
    clock.shift(-3600);
    let _daemon = home.daemon();
    assert_eq!(hook.decision()["behavior"], "allow");
}

/// It stands in for a firewall that refuses one command, and repeats all that it was sent.
#[test]
fn one_refused_card_holds_up_no_other_and_no_secret_is_repeated() {
    let (tell, heard) = mpsc::channel();
    let url = serve(move |mut stream, head, body| {
        if head[0].starts_with("GET") {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n{\"event\":\"open\"}\n").unwrap();
            return drop(stream.read(&mut [0]));
        }
        let sent = format!("{} {}", head.join(" "), String::from_utf8_lossy(&body));
        let status = if sent.contains("suspect") { "406 hush-topic" } else { "200 OK" };
        let reply = json!({"id": "x", "error": sent});
        let _ = write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{reply}");
        let _ = tell.send(sent);
    });
    let secrets = "topic = 'hush-topic'\nreply_topic = 'hush-reply'\ntoken = 'tk_hush'\nreply_token = 'tk_hush2'";
    let mut home = configured(&format!("[emit.phone.ntfy]\nserver = '{url}'\n{secrets}"));
    home.set_env("RUST_LOG", "trace");
    let (_daemon, session) = (home.daemon(), Session::new(&home, "s"));
    let _refused = session.bash("make suspect");
    health(&home, "ntfy", "406");
    let _other = session.bash("make other");
    while !heard.recv_timeout(crate::support::PATIENCE).unwrap().contains("make other") {}
    let mut shown = Vec::new();
    for (server, problem) in [(&*url, "406"), ("http://127.0.0.1:1", "cannot reach")] {
        home.cli(&["config", "set", "emit.phone.ntfy.server", server]).ok();
        health(&home, "ntfy", problem);
        shown.extend(["status", "doctor", "phone"].map(|command| home.cli(&[command]).out));
    }
    for text in shown.into_iter().chain([home.log()]) {
        assert!(!text.contains("hush"), "{text}");
    }
}

#[test]
fn lines_that_were_read_from_a_file_stay_on_this_machine() {
    let home = configured("");
    let (_daemon, ntfy) = (home.daemon(), Ntfy::start(&home, &[]));
    let (mut phone, session) = (ntfy.pair(), Session::new(&home, "s"));
    let file = home.project.join("notes.txt");
    std::fs::write(&file, "unseen one\nunseen two\n").unwrap();
    let _hook = session.ask(call("Write", json!({"file_path": file, "content": "fresh\n"})));
    let card = phone.card("notes.txt").to_string();
    assert_has(&card, "overwrites");
    assert_has(&card, "fresh");
    assert!(!card.contains("unseen"), "{card}");
    assert_has(&home.cli(&["show"]).ok(), "unseen two");
}
