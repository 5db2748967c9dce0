//! What goes to the phone and when, seen through the command channel.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;

use crate::prelude::*;
use crate::support::screen::Bus;

fn configure(home: &Home, phone: &str, rest: &str) {
    let command = r#"printf '%s|%s|%s|%s\n' "$CCBRIDGE_KIND" "$CCBRIDGE_ID" "$CCBRIDGE_TITLE" "$CCBRIDGE_BODY" >> ~/paged"#;
    home.write("paged", "");
    home.configure(&format!("[emit.phone]\ncommand = '''{command}'''\n{phone}\n{rest}"));
}

#[track_caller]
fn paged(home: &Home, text: &str) -> String {
    wait_for(text, || Some(home.read("paged")).filter(|paged| paged.contains(text)))
}

#[test]
fn away_sends_at_once_and_once_also_what_has_finished() {
    let home = Home::new();
    configure(&home, "after_ms = 600000", "[emit.notify.turn_done]\nidle_grace_ms = 0");
    let (daemon, session, finished) =
        (home.daemon(), Session::new(&home, "s"), Session::new(&home, "t"));
    finished.event("Stop", json!({"last_assistant_message": "while here"}));
    let _early = session.bash("make $(touch spliced) 'early'");
    let request = Ctrl::subscribe(&home).request("early");
    assert_eq!((&home.json(&["away"])["away"], &*home.read("paged")), (&json!(false), ""));
    home.cli(&["away", "on"]).ok();
    paged(
        &home,
        &format!("permission|{}|proj-s: approve Bash?|make $(touch spliced) 'early'", id(&request)),
    );
    drop(daemon);
    let _daemon = home.daemon();
    Ctrl::subscribe(&home).request("early");
    finished.event("Stop", json!({"last_assistant_message": "all done"}));
    let all = paged(&home, "done||proj-t: Claude is done|all done");
    assert!(
        all.matches("early").count() == 1
            && !all.contains("while here")
            && !home.has("proj/spliced"),
        "{all}"
    );
}

#[test]
fn a_task_is_paged_too() {
    let mut desk = Desk::without_daemon(Home::new());
    configure(&desk.home, "providers = ['api_key']", "");
    desk.restart();
    desk.home.cli(&["away", "on"]).ok();
    let task = desk.submit_trusted("ask", [bash("touch made"), say("finished")]);
    paged(&desk.home, &format!("{task}: approve Bash?"));
    desk.home.cli(&["ok", id(&Ctrl::subscribe(&desk.home).request("touch"))]).ok();
    paged(&desk.home, &format!("{task} is done|the errand — finished"));
}

#[test]
fn filters_and_details_decide_what_leaves() {
    let home = Home::new();
    configure(
        &home,
        "after_ms = 0\ndetails = false\nfolders = ['~/proj']\nexclude_folders = ['~/proj/secret']\nproviders = ['bedrock']",
        "",
    );
    let _daemon = home.daemon();
    let ask = |(name, folder, bedrock): (&str, &str, &str)| {
        let session = Session::new(&home, name);
        let payload = session.payload("PermissionRequest", call("Bash", json!({"command": name})));
        let hook = Hook::start(
            session
                .command()
                .env("CLAUDE_PROJECT_DIR", home.path.join(folder))
                .env("CLAUDE_CODE_USE_BEDROCK", bedrock),
            &payload,
        );
        (Ctrl::subscribe(&home).request(name), hook, session)
    };
    let asked = [
        ("a", "project", "1"),
        ("b", "proj/secret/x", "1"),
        ("c", "proj", "0"),
        ("d", "proj/sub", "1"),
    ]
    .map(ask);
    assert_eq!(
        paged(&home, "needs you"),
        format!("permission|{}|ccbridge|a session needs you\n", id(&asked[3].0))
    );
}

#[test]
fn a_background_request_waits_for_the_phone_past_the_timeout() {
    let home = Home::new();
    configure(&home, "after_ms = 0\nhold_ms = 4000", "[approvals]\ntimeout_ms = 2000");
    let (_daemon, session) = (home.daemon(), Session::new(&home, "s"));
    assert_eq!(session.ask(from_agent(call("Bash", json!({"command": "make"})))).output(), "");
    assert!(home.json(&["history"])["rows"][0]["waited_ms"].as_i64() >= Some(3900));
}

#[test]
fn a_command_that_hangs_is_stopped_with_its_children() {
    let home = Home::new();
    home.configure("[emit.phone]\nafter_ms = 0\ncommand_timeout_ms = 1000\ncommand = 'sleep 600 & echo $! > ~/pid; wait'");
    let (_daemon, session) = (home.daemon(), Session::new(&home, "s"));
    let _hook = session.bash("make");
    health(&home, "phone-cmd", "stopped after 1000 ms");
    wait_until("its child to go", || {
        !std::fs::exists(format!("/proc/{}", home.read("pid").trim())).unwrap()
    });
}

/// logind needs a real init above it, so this one stands in.
#[test]
fn a_locked_screen_is_away() {
    let mut home = Home::new();
    let (bus, locked, (ready, started)) =
        (Bus::start(&home), Arc::new(AtomicBool::new(false)), std::sync::mpsc::channel());
    let (hint, path) = (locked.clone(), "/org/freedesktop/login1/session/_32");
    bus.client(move |connection| async move {
        let (mut messages, name) =
            (zbus::MessageStream::from(&connection), Some("org.freedesktop.DBus"));
        connection
            .call_method(
                name,
                "/org/freedesktop/DBus",
                name,
                "RequestName",
                &("org.freedesktop.login1", 0_u32),
            )
            .await
            .unwrap();
        ready.send(()).unwrap();
        while let Some(Ok(message)) = messages.next().await {
            let header = message.header();
            let session = |uid: u32, path| {
                ("2", uid, "dev", "seat0", zbus::ObjectPath::try_from(path).unwrap())
            };
            // The other user's screen is always the other way.
            let locked = hint.load(Ordering::Relaxed)
                == header.path().is_some_and(|own| own.as_str() == path);
            let properties = HashMap::from([
                ("Type", zbus::Variant::from("wayland")),
                ("LockedHint", locked.into()),
            ]);
            let _ = match header.member().map(|member| member.as_str()) {
                Some("ListSessions") => {
                    connection
                        .reply(&header, &vec![session(0, path), session(1000, "/another")])
                        .await
                }
                Some("GetAll") => connection.reply(&header, &properties).await,
                _ => Ok(()),
            };
        }
    });
    started.recv().unwrap();
    home.set_env("DBUS_SYSTEM_BUS_ADDRESS", &bus.address);
    configure(&home, "after_ms = 600000", "");
    let (_daemon, session) = (home.daemon(), Session::new(&home, "s"));
    let _hook = session.bash("make");
    health(&home, "lock", "logind reports no lock");
    for lock in [true, false] {
        locked.store(lock, Ordering::Relaxed);
        Output::of(home.command("dbus-send").args([
            "--type=signal",
            path,
            "org.freedesktop.DBus.Properties.PropertiesChanged",
        ]))
        .ok();
        wait_until("the change", || home.json(&["away"])["away"] == lock);
        paged(&home, "make");
    }
}
