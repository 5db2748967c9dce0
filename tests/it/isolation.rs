//! A path that hangs or is no plain file costs only whoever names it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::prelude::*;
use crate::support::faults::{HungMount, fifo};

/// A hook whose session says that it runs in `folder`.
fn hook_in(session: &Session, folder: &Path, event: &str, fields: Value) -> Hook {
    let mut payload: Value = serde_json::from_str(&session.payload(event, fields)).unwrap();
    payload["cwd"] = folder.to_str().into();
    Hook::start(session.command().env("CLAUDE_PROJECT_DIR", folder), &payload.to_string())
}

/// Uses all that depends on reading files, with the real CLI.
fn everything_else_works(home: &Home, ctrl: &mut Ctrl) {
    let claude = Claude::start(home);
    claude.go([bash("make one"), bash("touch two; tail -f /dev/null"), say("finished")]);
    let first = ctrl.request("make one");
    assert_eq!(first["always"], "Bash(make one)");
    ctrl.decide(&first, "always");
    home.row(id(&first), confirmed);
    let second = ctrl.request("touch two");
    claude.answer(PROCEED, "Enter");
    ctrl.gone(&second);
    ctrl.until("its branch and tokens", |state| {
        list(&state["sessions"]).iter().any(|s| s["branch"] == "main" && s["tokens"] != 0)
    });
    assert_has(&home.cli(&["undo-last-allow"]).ok(), "Bash(make one)");
    home.cli(&["config", "set", "history.retention_days", "7"]).ok();
    assert_has(&home.cli(&["config", "show"]).ok(), "retention_days = 7");
    home.cli(&["task", "list"]).ok();
    assert_ne!(home.json(&["tokens"])["totals"]["output"], 0);
}

#[test]
fn any_number_of_hung_folders_cost_only_their_own_sessions() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let mount = HungMount::at(home.path.join("dead"));
    let sessions: Vec<_> = (0..40).map(|n| Session::new(&home, &format!("hung{n}"))).collect();
    let mut hooks = Vec::new();
    for session in &sessions {
        let folder = mount.path.join(&session.id);
        let start =
            session.payload("SessionStart", json!({"transcript_path": folder.join("t.jsonl")}));
        let mut command = session.command();
        command.env("CLAUDE_CONFIG_DIR", folder.join("login")).env("CLAUDE_PROJECT_DIR", &folder);
        Hook::start(&mut command, &start).output();
        for n in 0..2 {
            let asked = call("Bash", json!({"command": format!("make {n}")}));
            hooks.push(hook_in(session, &folder, "PermissionRequest", asked));
        }
        // A hook leaves after 4 s of silence, and a busy machine can need longer for all at once.
        if hooks.len() % 10 == 0 {
            ctrl.requests(hooks.len());
        }
    }
    // This one is in the healthy project, and only names a file on the mount.
    let neighbour = Session::new(&home, "neighbour");
    hooks.push(neighbour.ask(call("Read", json!({"file_path": mount.path.join("file")}))));
    let waiting = ctrl.requests(81);
    assert!(waiting.iter().all(|request| request.get("always").is_none()));
    for named in ["hung39,", "hung0/t.jsonl", "hung7/login/sessions", "dead/file"] {
        health(&home, "paths", named);
    }

    everything_else_works(&home, &mut ctrl);
    waiting.iter().for_each(|request| ctrl.decide(request, "once"));
    hooks.into_iter().for_each(|hook| assert_eq!(hook.decision()["behavior"], "allow"));
    drop(mount);
    wait_until("the paths to clear", || home.json(&["status"])["health"].get("paths").is_none());
}

#[test]
fn settings_that_name_a_hung_mount_cost_only_themselves_and_come_back() {
    let home = Home::new();
    home.configure("claude.dirs = ['~/dead/login']\ntokens.state_path = '~/dead/tokens.json'");
    home.cli(&["setup", "--no-service"]).ok();
    home.write("dead/tokens.json", r#"{"cumulative": 1000000}"#);
    fs::create_dir_all(home.path.join(".claude/projects")).unwrap();
    symlink(home.path.join("dead/moved"), home.path.join(".claude/projects/-moved")).unwrap();
    let mount = HungMount::at(home.path.join("dead"));
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    for named in ["dead/login", "dead/tokens.json", "projects/-moved"] {
        health(&home, "paths", named);
    }
    everything_else_works(&home, &mut ctrl);
    assert_has(&home.json(&["tokens"])["warnings"].to_string(), "does not respond");

    drop(mount);
    health(&home, "tokens", "every transcript is counted");
    ctrl.until("the old total", |state| state["tokens"].as_u64() > Some(1_000_000));
}

#[test]
fn what_is_no_plain_file_is_named_and_never_waited_for() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let (session, folder) = (Session::new(&home, "odd"), home.path.join("odd"));
    let transcript = fifo(home.path.join(".claude/projects/-odd/odd.jsonl"));
    fifo(home.path.join(".claude/sessions/1.json"));
    fifo(folder.join(".claude/settings.local.json"));
    health(&home, "tokens", "every transcript is counted");
    let totals = fifo(home.path.join(".local/state/ccbridge/tokens.json"));
    let mut asked = call("Bash", json!({"command": "make odd"}));
    asked["transcript_path"] = transcript.to_str().into();
    let _hook = hook_in(&session, &folder, "PermissionRequest", asked);
    ctrl.request("make odd");

    everything_else_works(&home, &mut ctrl);
    for (part, file) in [
        ("transcripts", "odd.jsonl"),
        ("registry", "1.json"),
        ("folders", "settings.local.json"),
        ("tokens", "tokens.json"),
    ] {
        health(&home, part, &format!("{file}: it is not a plain file"));
    }
    assert!(!totals.is_file());
    drop(session);
    health(&home, "transcripts", "following live sessions");
}

#[test]
fn an_inbox_socket_on_a_hung_mount_fails_only_its_message() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let (mount, session) = (HungMount::at(home.path.join("dead")), Session::new(&home, "s"));
    let entry = json!({"pid": session.pid, "sessionId": "s", "cwd": home.project, "name": "far",
        "status": "idle", "messagingSocketPath": mount.path.join("inbox.sock")});
    home.write(&format!(".claude/sessions/{}.json", session.pid), &entry.to_string());
    ctrl.session("it", |session| session["name"] == "far");
    assert_has(&home.cli(&["send", "far", "hello"]).fails(2), "inbox.sock does not respond");
    health(&home, "paths", "inbox.sock");
}
