//! Damaged input for the real programs. The parsers that a unit test can reach are fuzzed there.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};

use crate::prelude::*;
use crate::support::{fuzz, garbage};

#[track_caller]
fn still_approves(home: &Home) {
    let (session, mut ctrl) = (Session::new(home, "after"), Ctrl::subscribe(home));
    let hook = session.bash("the last one");
    let request = ctrl.request("the last one");
    ctrl.decide(&request, "once");
    assert_eq!(hook.decision()["behavior"], "allow");
    assert!(!home.log().contains("panicked"), "{}", home.log());
}

#[test]
fn every_line_on_the_control_socket_gets_an_ack() {
    let home = Home::new();
    home.configure("emit.ctrl.allow_simulate = true");
    let _daemon = home.daemon();
    let mut ctrl = Ctrl::connect(&home);
    fuzz::bytes(&garbage::COMMANDS, |bytes| {
        for line in bytes.split(|&byte| byte == b'\n') {
            let ack = ctrl.send_raw(line);
            assert!(ack["ok"] == true || ack["error"].is_string() && ack["message"] != "", "{ack}");
        }
    });
    still_approves(&home);
}

#[test]
fn nothing_on_the_hook_socket_gets_a_decision() {
    let home = Home::new();
    let _daemon = home.daemon();
    let send = |bytes: &[u8]| {
        let (mut stream, mut reply) =
            (UnixStream::connect(home.socket("hooks.sock")).unwrap(), Vec::new());
        let _ = stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write));
        let _ = stream.read_to_end(&mut reply);
        assert!(!String::from_utf8_lossy(&reply).contains("print"));
    };
    fuzz::share(4, &garbage::PAYLOADS, |payload| {
        send(&garbage::framed(garbage::HEADER.as_bytes(), payload))
    });
    fuzz::share(8, &[garbage::HEADER], |header| {
        send(&garbage::framed(header, garbage::PAYLOADS[1].as_bytes()))
    });
    fuzz::share(8, &["hook 4 2\na=b\0{}"], send);
    still_approves(&home);
}

#[test]
fn the_hook_waits_for_a_permission_request_and_nothing_else() {
    let home = Home::new();
    std::fs::create_dir(home.socket("")).unwrap();
    let (listener, session) =
        (UnixListener::bind(home.socket("hooks.sock")).unwrap(), Session::new(&home, "s"));
    let seeds = [
        r#"{"tool_input":{"a":["\\\"",{}]},"hook_event_name":"PermissionRequest"}"#,
        r#"{"tool_input":{"hook_event_name":"PermissionRequest"},"hook_event_name":"Stop"}"#,
    ];
    fuzz::share(30, &seeds, |bytes| {
        let payload = String::from_utf8_lossy(bytes);
        let hook = Hook::start(&mut session.command(), &payload);
        let mut stream = listener.accept().unwrap().0;
        stream.read_exact(&mut [0; 5]).unwrap();
        let _ = stream.write_all(b"print it\n");
        let waited = hook.output() == "it\n";
        if let Ok(parsed) = payload.parse::<Value>() {
            assert_eq!(waited, parsed["hook_event_name"] == "PermissionRequest");
        }
    });
}
