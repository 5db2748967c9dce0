//! `ctrl.sock`, as scripts use it.

use std::io::Write;
use std::net::Shutdown;

use crate::prelude::*;

#[test]
fn a_client_of_0_1_3_finds_what_it_knows() {
    let home = Home::new();
    home.write(".gitconfig", "[user]\nname = Dev Eloper\n");
    let _daemon = home.daemon();
    let mut ctrl = Ctrl::connect(&home);
    let hello = &ctrl.hello["hello"];
    assert_eq!(
        json!([hello["version"], hello["owner"], hello["time"][1]]),
        json!([1, "Dev Eloper", 0])
    );
    let empty = json!({"total": 0, "running": 0, "waiting": 0, "msg": "no sessions", "entries": [], "tokens": 0, "tokens_today": 0, "requests": []});
    empty.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(ctrl.state[key], *value));
    assert!(["prompts", "sessions"].iter().all(|key| ctrl.state.get(key).is_none()));
    let subscribe = json!({"cmd": "subscribe", "topics": ["heartbeat", "weather"], "extra": 1});
    assert_eq!(ctrl.send(subscribe), json!({"ack": "subscribe", "ok": true}));

    let session = Session::new(&home, "s");
    let hook = session.bash(&"x".repeat(61));
    let request = ctrl.request("x");
    let prompt = json!({"id": id(&request), "tool": "Bash", "hint": "x".repeat(60) + "…", "session_id": "s", "cwd": home.project});
    let state = &ctrl.state;
    assert_eq!(json!([state["prompt"], state["prompts"]]), json!([prompt, [prompt]]));
    assert_eq!(
        json!([state["total"], state["running"], state["waiting"], state["msg"]]),
        json!([1, 1, 1, "approve: Bash"])
    );
    assert_eq!(
        json!([state["sessions"][0]["running"], state["sessions"][0]["waiting"]]),
        json!([true, true])
    );

    ctrl.decide(&request, "once");
    assert_eq!(ctrl.until("running", |state| state["msg"] == "running (1)").get("prompts"), None);
    assert_eq!(hook.decision(), json!({"behavior": "allow"}));
    assert_eq!(
        ctrl.send(json!({"cmd": "permission", "id": id(&request), "decision": "deny"}))["error"],
        "unknown_id"
    );
    assert_eq!(ctrl.send(json!({"cmd": "status"}))["data"]["name"], "ccbridge");
    assert_eq!(home.row(id(&request), |row| row["via"] == "socket")["delivery"], "sent");
}

#[test]
fn every_line_gets_an_ack_and_none_settles_by_accident() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let _hook = session.bash("make");
    let request = ctrl.request("make");
    for (line, ack, error) in [
        (&b""[..], "", "malformed"),
        (b"{nope", "", "malformed"),
        (b"\xff\xfe", "", "malformed"),
        (b"[1]", "", "malformed"),
        (br#"{"cmd":"replay"}"#, "replay", "unknown_command"),
        (br#"{"cmd":"simulate"}"#, "simulate", "unknown_command"),
        (br#"{"cmd":"permission","decision":"once"}"#, "permission", "unknown_command"),
        (br#"{"cmd":"permission","id":null,"decision":"once"}"#, "permission", "unknown_command"),
        (br#"{"cmd":"permission","id":"s","decision":"once"}"#, "permission", "unknown_id"),
        (br#"{"cmd":"permission","target":"","decision":"once"}"#, "permission", "unknown_id"),
    ] {
        let reply = ctrl.send_raw(line);
        assert_eq!(json!([reply["ack"], reply["ok"], reply["error"]]), json!([ack, false, error]));
        assert!(reply["message"].as_str().is_some_and(|message| !message.is_empty()));
    }
    assert_eq!(ctrl.send(json!({"cmd": "nope", "ref": {"n": 7}}))["ref"], json!({"n": 7}));
    assert_eq!(ctrl.send(json!({"cmd": "ls"}))["data"]["requests"], json!([request]));

    assert_eq!(ctrl.send_raw(&vec![b' '; (1 << 20) + 1])["error"], "line_too_long");
    assert_eq!(ctrl.read(), None);
}

#[test]
fn unsubscribing_stops_that_topic_alone() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    ctrl.send(json!({"cmd": "unsubscribe", "topics": ["heartbeat"]}));
    let session = Session::new(&home, "s");
    session.event("Stop", json!({"last_assistant_message": "hi"}));
    let turn = json!({"evt": "turn", "role": "assistant", "content": [{"type": "text", "text": "hi"}], "session_id": "s"});
    assert_eq!(ctrl.read(), Some(turn));
    ctrl.send(json!({"cmd": "status"}));
    assert_eq!(ctrl.state["total"], 0);
}

#[test]
fn a_stalled_reader_slows_nobody_and_wakes_to_the_present() {
    let home = Home::new();
    let (_daemon, mut stalled) = bridge(&home);
    let mut ctrl = Ctrl::subscribe(&home);
    let session = Session::new(&home, "s");
    for n in 0..200 {
        session.event(
            "Stop",
            json!({"last_assistant_message": format!("{n}. {}", "x".repeat(60_000))}),
        );
        ctrl.turn(&format!("{n}. "));
    }
    let _hook = session.bash("make");
    ctrl.request("make");
    stalled.request("make");
    stalled.turn("199. ");
    assert!(stalled.turns.len() < 100, "{} turns were kept for it", stalled.turns.len());
}

#[test]
fn a_reader_that_falls_behind_is_told_how_many_turns_it_missed() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let mut stalled = Ctrl::connect(&home);
    stalled.send(json!({"cmd": "subscribe", "topics": ["turn"]}));
    let session = Session::new(&home, "s");
    for n in 0..100 {
        let text = format!("{n}. {}", "x".repeat(60_000));
        session.event("Stop", json!({"last_assistant_message": text}));
        ctrl.turn(&format!("{n}. "));
    }
    let missed = std::iter::from_fn(|| stalled.read()).find(|line| line["evt"] != "turn").unwrap();
    assert_eq!(json!([missed["evt"], missed["topic"]]), json!(["missed", "turn"]));
    stalled.turn("99. ");
    assert_eq!(missed["count"], 99 - stalled.turns.len());
}

#[test]
fn a_subscriber_that_closes_is_forgotten_and_one_that_only_stops_sending_is_not() {
    let home = Home::new();
    let daemon = home.daemon();
    let subscribe = |topic: &str| {
        let mut ctrl = Ctrl::connect(&home);
        ctrl.send(json!({"cmd": "subscribe", "topics": [topic]}));
        ctrl
    };
    let stop_sending = |ctrl: &Ctrl| ctrl.reader.get_ref().shutdown(Shutdown::Write).unwrap();
    let sockets = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap();
        let files = files.filter_map(|file| file.ok()?.path().read_link().ok());
        files.filter(|file| file.to_str().unwrap().starts_with("socket:")).count()
    };
    let (mut reader, session) = (subscribe("turn"), Session::new(&home, "s"));
    stop_sending(&reader);
    let mut hear = |text| {
        session.event("Stop", json!({"last_assistant_message": text}));
        reader.turn(text);
    };
    hear("first");
    let before = sockets();
    for topic in ["tasks", "turn", "heartbeat"] {
        let leaving: Vec<_> = (0..50).map(|_| subscribe(topic)).collect();
        leaving.iter().step_by(2).for_each(stop_sending);
        home.cli(&["status"]).ok();
        drop(leaving);
        wait_until("their sockets to close", || sockets() <= before + 1);
    }
    hear("second");
}

#[test]
fn the_socket_comes_up_once_its_path_is_free() {
    let home = Home::new();
    std::fs::create_dir_all(home.socket("ctrl.sock")).unwrap();
    let _daemon = home.daemon();
    wait_until("the warning", || home.log().contains("cannot listen on"));
    std::fs::remove_dir(home.socket("ctrl.sock")).unwrap();
    wait_until("the socket", || home.cli(&["status"]).code == 0);
    health(&home, "ctrl", r#""state":"ok""#);
}

#[test]
fn a_command_sent_just_before_closing_is_carried_out() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let hook = session.bash("make");
    let command = json!({"cmd": "permission", "id": id(&ctrl.request("make")), "decision": "once"});
    std::os::unix::net::UnixStream::connect(home.socket("ctrl.sock"))
        .unwrap()
        .write_all(command.to_string().as_bytes())
        .unwrap();
    assert_eq!(hook.decision()["behavior"], "allow");
}

#[test]
fn simulate_makes_up_requests_and_never_touches_a_real_session() {
    let home = Home::new();
    home.configure("emit.ctrl.allow_simulate = true");
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let _hook = session.bash("make");
    let real = ctrl.request("make");
    let end =
        json!({"cmd": "simulate", "event": {"hook_event_name": "SessionEnd", "session_id": "s"}});
    assert_eq!(ctrl.send(end)["ok"], true);
    assert_eq!(ctrl.send(json!({"cmd": "simulate", "event": {}}))["error"], "malformed");
    let sample = ctrl.send(json!({"cmd": "simulate"}))["data"].take();
    assert_eq!(ctrl.request("echo simulated")["id"], sample["id"]);
    ctrl.decide(&sample, "once");
    ctrl.until("only the real one", |state| {
        state["total"] == 1 && state["requests"] == json!([real])
    });
}
