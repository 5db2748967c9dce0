//! The hook on its own: whatever goes wrong, it exits 0 and says nothing.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::prelude::*;

#[test]
fn bad_and_oversized_input_gets_no_opinion() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let huge = session
        .payload("PermissionRequest", call("Bash", json!({"command": "x".repeat(32 << 20)})));
    let nested = session.payload("Stop", json!({"a": {"hook_event_name": "PermissionRequest"}}));
    for payload in ["", "{", "\"\\", r#"{"hook_event_name": "PermissionRequest"}"#, &huge, &nested]
    {
        assert_eq!(Hook::start(&mut session.command(), payload).output(), "");
    }
    ctrl.turn("");
    assert_eq!(ctrl.raised, Vec::<Value>::new());
}

/// Writes the pieces one by one, and leaves the input open.
fn with_open_input(session: &Session, pieces: &[&str]) -> Hook {
    let piped = std::process::Stdio::piped;
    let mut hook = Process::spawn(session.command().stdin(piped()).stdout(piped()).stderr(piped()));
    for piece in pieces {
        hook.0.stdin.as_mut().unwrap().write_all(piece.as_bytes()).unwrap();
    }
    Hook(hook)
}

#[test]
fn input_that_stays_open_is_acted_on_if_it_is_whole_and_given_up_if_not() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let command = format!("echo \"}}}}\\\" {}", "\\}".repeat(100_000));
    let payload = session.payload("PermissionRequest", call("Bash", json!({"command": command})));
    let stopped =
        [&[][..], &[&payload[..payload.len() - 1]]].map(|it| with_open_input(&session, it));
    assert_eq!(stopped.map(Hook::output), ["", ""]);
    for end in ["", "\n"] {
        let hook = with_open_input(&session, &[&payload, end]);
        let request = ctrl.request("echo");
        ctrl.decide(&request, "once");
        assert_eq!(hook.decision()["behavior"], "allow");
        ctrl.gone(&request);
    }
    let start = Session::new(&home, "other").payload("SessionStart", json!({}));
    assert_eq!(with_open_input(&session, &[&start]).output(), "");
    ctrl.until("the other session", |state| state["total"] == 2);
}

#[test]
fn a_session_on_another_provider_is_not_taken_for_one_on_an_api_key() {
    let home = Home::new();
    home.configure(
        "[emit.phone]\nafter_ms = 0\nproviders = ['other_provider']\n\
         command = 'echo $CCBRIDGE_BODY >> ~/sent'",
    );
    let _daemon = home.daemon();
    for provider in ["MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD"] {
        let session = Session::new(&home, provider);
        let command = format!("make {provider}");
        let _hook = Hook::start(
            session
                .command()
                .env("ANTHROPIC_API_KEY", "dummy")
                .env(format!("CLAUDE_CODE_USE_{provider}"), "1"),
            &session.payload("PermissionRequest", call("Bash", json!({"command": command}))),
        );
        wait_until(provider, || home.has("sent") && home.read("sent").contains(&command));
    }
}

#[test]
fn a_lone_surrogate_escape_and_control_characters_are_shown() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let payload =
        session.payload("PermissionRequest", call("Bash", json!({"command": "echo \x1b[2J HALF"})));
    let hook = Hook::start(&mut session.command(), &payload.replace("HALF", "\\ud83d"));
    let request = ctrl.request("echo ⟨ESC⟩[2J \u{fffd}");
    ctrl.decide(&request, "once");
    assert_eq!(hook.decision()["behavior"], "allow");
}

#[test]
fn half_a_decision_is_not_printed_and_no_secret_is_sent() {
    let home = Home::new();
    std::fs::create_dir(home.socket("")).unwrap();
    let listener = UnixListener::bind(home.socket("hooks.sock")).unwrap();
    let session = Session::new(&home, "s");
    let payload = session.payload("PermissionRequest", call("Bash", json!({}))) + "\n";
    let hook = Hook::start(session.command().env("ANTHROPIC_API_KEY", "the-dummy-key"), &payload);
    for reply in ["print {\"hookSpecificOutput\":", "leave\n"] {
        let (mut stream, _) = listener.accept().unwrap();
        let sent: String = BufReader::new(&stream).lines().take(2).map(Result::unwrap).collect();
        assert!(sent.contains("CLAUDE_PID=") && !sent.contains("the-dummy-key"));
        stream.write_all(reply.as_bytes()).unwrap();
    }
    assert_eq!(hook.output(), "");
}

#[test]
fn an_event_does_not_wait_for_a_daemon_whose_backlog_is_full() {
    let home = Home::new();
    std::fs::create_dir(home.socket("")).unwrap();
    let listener = UnixListener::bind(home.socket("hooks.sock")).unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let session = Session::new(&home, "s");
    // The first fills the socket's buffer, and the second finds no room to connect.
    for _ in 0..2 {
        session.event("UserPromptSubmit", json!({"prompt": "x".repeat(4 << 20)}));
    }
}

#[test]
fn a_hook_leaves_when_its_cli_no_longer_reads() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let mut hook = session.bash("make");
    let request = ctrl.request("make");
    drop(hook.0.0.stdout.take());
    ctrl.gone(&request);
}

#[test]
fn the_hooks_of_0_1_3_feed_sessions_and_cause_one_notice() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "old");
    let bare = |event: &str, fields: Value| {
        let hook = Hook::start(
            &mut home.command(home.bin.join("ccbridge-hook")),
            &session.payload(event, fields),
        );
        assert_eq!(hook.output(), "");
    };
    let make = || call("Bash", json!({"command": "make"}));
    bare("SessionStart", json!({}));
    ctrl.until("idle", |state| state["msg"] == "idle (1)");
    bare("UserPromptSubmit", json!({"prompt": "go"}));
    bare("PreToolUse", make());
    bare("PostToolUse", make());
    bare("Notification", json!({"message": "hello"}));
    let entries =
        json!(["notif: hello", "Bash: make", format!("session: {}", home.project.display())]);
    ctrl.until("running", |state| state["msg"] == "running (1)" && state["entries"] == entries);
    // The old program itself sent the payload and nothing else.
    let mut old = UnixStream::connect(home.socket("hooks.sock")).unwrap();
    writeln!(old, "{}", session.payload("Stop", json!({}))).unwrap();
    assert_eq!(std::io::read_to_string(old).unwrap(), "");
    ctrl.until("idle", |state| state["msg"] == "idle (1)");
    bare("SessionEnd", json!({}));
    ctrl.until("none", |state| state["msg"] == "no sessions");

    let _last = session.bash("make last");
    screen.card("make last");
    screen.card("ccbridge setup");
    assert_eq!(screen.all().len(), 2);
}
