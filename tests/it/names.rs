//! Every command finds a request, session or task in the same way.

use crate::cli::when_shown;
use crate::prelude::*;

/// A session that is called `folder`, a hyphen and the first four letters of its id.
fn start<'a>(home: &'a Home, folder: &str, id: &str) -> Session<'a> {
    let session = Session::new(home, id);
    let mut command = session.command();
    command.env("CLAUDE_PROJECT_DIR", home.path.join(folder));
    Hook::start(&mut command, &session.payload("SessionStart", json!({}))).output();
    wait_until("the session", || is_listed(home, id));
    session
}

fn is_listed(home: &Home, session: &str) -> bool {
    list(&home.json(&["ls"])["sessions"]).iter().any(|listed| id(listed) == session)
}

fn end(home: &Home, session: Session) {
    let id = session.id.clone();
    drop(session);
    wait_until("its end", || !is_listed(home, &id));
}

#[test]
fn the_start_of_a_name_finds_a_real_session_before_and_after_its_end() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([bash("touch made"), say("finished")]);
    let request = ctrl.request("touch made");
    assert_has(&home.cli(&["show", "pr"]).ok(), "touch made");
    when_shown(&home, &["ok", "pr"]).ok();
    home.row(id(&request), confirmed);
    claude.is("idle");
    assert_has(&home.cli(&["send", "pr", "hello"]).ok(), "proj-");
    let session = home.json(&["show", "pr"])["session"].take();
    signal(session["pid"].as_u64().unwrap() as u32, Signal::KILL);
    ctrl.until("its end", |state| state["total"] == 0);
    for typed in ["pr", session["name"].as_str().unwrap(), &id(&session)[..8]] {
        assert_has(&home.cli(&["history", typed]).ok(), "touch made");
        let shown = home.cli(&["show", typed]).ok();
        assert!(shown.lines().next().unwrap().ends_with("ended") && shown.contains("touch made"));
    }
}

#[test]
fn a_start_that_fits_several_lists_them_in_every_command() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let [shop, _api] = [("web-shop", "b7"), ("web-api", "c8")].map(|(at, id)| start(&home, at, id));
    let hook = shop.bash("make");
    ctrl.request("make");
    for command in ["ok", "no", "always", "pass", "answer", "show", "focus", "history"] {
        let said = home.cli(&[command, "web"]).fails(2);
        assert!(said.contains("web-shop-b7") && said.contains("web-api-c8"), "{command}: {said}");
        assert_has(&home.cli(&[command, "shop"]).fails(1), "is called 'shop'");
    }
    assert_has(&home.cli(&["send", "web", "hi"]).fails(2), "web-api-c8");
    assert_has(&home.cli(&["ok", "web-a"]).fails(1), "web-api-c8 has no pending request");
    assert_has(&when_shown(&home, &["ok", "web-s"]).ok(), "web-shop-b7");
    assert_eq!(hook.decision()["behavior"], "allow");
}

#[test]
fn the_name_of_a_session_that_has_ended_never_finds_a_live_one() {
    let home = Home::new();
    let mut daemon = home.daemon();
    // It has asked nothing, so the history's table does not know it.
    end(&home, start(&home, "fix", "a1"));
    for _ in ["as it runs", "after a restart"] {
        let live = start(&home, "fix", "a1b2");
        let hook = live.bash("make");
        Ctrl::subscribe(&home).request("make");
        for typed in ["fix-a1", "a1"] {
            for command in ["ok", "no", "always", "pass", "answer", "focus"] {
                assert_has(&home.cli(&[command, typed]).fails(1), "fix-a1 has ended");
            }
            assert_has(&home.cli(&["send", typed, "hi"]).fails(1), "fix-a1 has ended");
            assert_eq!(home.json(&["show", typed])["ended"], true);
            assert_eq!(home.json(&["history", typed])["rows"], json!([]));
        }
        assert_has(&when_shown(&home, &["ok", "fix"]).ok(), "fix-a1b2");
        assert_eq!(hook.decision()["behavior"], "allow");
        assert!(daemon.terminate());
        daemon = home.daemon();
    }
    assert_has(&home.cli(&["history", "fix"]).fails(2), "(ended)");
}

#[test]
fn a_stale_or_partial_request_id_answers_nothing() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let first = start(&home, "api", "aa");
    let _hook = first.bash("one");
    let stale = ctrl.request("one");
    ctrl.decide(&stale, "deny");
    let second = start(&home, id(&stale), "bb");
    let mut hook = second.bash("two");
    let pending = ctrl.request("two");
    let starts = |request| (1..8).map(move |length| &id(request)[..length]);
    for typed in starts(&stale).chain(starts(&pending)).chain([id(&stale)]) {
        for command in ["ok", "no", "pass"] {
            assert_ne!(when_shown(&home, &[command, typed]).code, 0, "{command} {typed}");
        }
    }
    assert!(!hook.0.has_ended());
    end(&home, second);

    let _hook = first.bash("three");
    let pending = ctrl.request("three");
    let part = &id(&pending)[..7];
    assert_has(&home.cli(&["ok", part]).fails(1), id(&pending));
    assert_has(&home.cli(&["show", part]).ok(), "three");
}

#[test]
fn the_first_word_of_a_reason_is_not_taken_for_the_start_of_a_name() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = start(&home, "user-api", "a1");
    for words in [&["no", "user", "not", "now"][..], &["no", "us", "not now"], &["no", "not now"]] {
        let hook = session.bash("make");
        let request = ctrl.request("make");
        assert_has(&home.cli(&["no", "use", "pnpm"]).fails(1), "quote it");
        when_shown(&home, words).ok();
        assert_eq!(hook.decision()["message"], "not now");
        ctrl.gone(&request);
    }
}

#[test]
fn a_task_is_found_while_it_asks_and_after_its_end() {
    let desk = Desk::new();
    let (home, mut ctrl) = (&desk.home, Ctrl::subscribe(&desk.home));
    let task = desk.submit_trusted("ask", [bash("touch made"), say("finished")]);
    ctrl.request("touch made");
    assert_has(&home.cli(&["show", "task-"]).ok(), "touch made");
    assert_has(&when_shown(home, &["ok", &task[..9]]).ok(), &task);
    wait_until("its end", || desk.task(&task)["status"] == "COMPLETED");
    assert_has(&home.cli(&["show", &task]).ok(), "completed");
    assert_eq!(home.json(&["show", &task])["task_id"], *task);
    assert_has(&home.cli(&["history", &task[..9]]).ok(), "touch made");
    assert_has(&home.cli(&["ok", &task]).fails(1), "no pending request");

    let next = desk.submit_trusted("ask", [bash("touch next")]);
    ctrl.request("touch next");
    let said = home.cli(&["ok", "task-"]).fails(2);
    assert!(said.contains(&task) && said.contains(&next), "{said}");
}

#[test]
fn task_commands_take_any_unique_start_of_an_id() {
    let desk = Desk::new();
    let new = |goal| {
        let task = desk.home.json(&["task", "new", "--prompt", goal]);
        task["task_id"].as_str().unwrap().to_owned()
    };
    let first = new("first");
    for typed in ["task-", &first[..9], &first[5..9]] {
        assert_eq!(desk.home.json(&["task", "status", typed])["task_id"], *first);
    }
    assert_eq!(desk.home.json(&["task", "cancel", &first[..9]])["status"], "CANCELLED");
    assert_eq!(desk.home.json(&["show", &first[..9]])["status"], "CANCELLED");
    let second = new("second");
    let said = desk.home.cli(&["task", "cancel", "task-"]).fails(2);
    assert!(said.contains(&format!("{first}  first")) && said.contains(&second), "{said}");
    assert_has(&desk.home.cli(&["task", "status", "task-z"]).fails(1), "there is no task");
}

#[test]
fn marks_are_made_once_wherever_a_request_is_shown() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = start(&home, "a\tb", "s1");
    let _hooks = [session.bash(&format!("echo {}\nls", "x".repeat(2000))), session.bash("a\tb")];
    let (cut, name) = (ctrl.request("echo"), "a⇥b-s1");
    ctrl.requests(2);
    let commands: [&[&str]; 7] = [
        &["ok"],
        &["ok", "s1"],
        &["ok", "--mode", "auto"],
        &["show", "0"],
        &["ls"],
        &["no", id(&cut), "x\ty"],
        &["history"],
    ];
    for command in commands {
        let output = home.cli(command);
        let text = output.out + &output.err;
        assert!(text.contains(" cut⟩ echo") && text.contains("⏎ls"), "{command:?}: {text}");
        assert!(!text.contains("⟨U+") && !text.contains('\t'), "{command:?}: {text}");
    }
    let menu = r"printf 'a\tb'";
    assert_has(&home.cli(&["pick", "--menu", menu]).fails(2), "'a⇥b' is not a line");
    end(&home, session);
    assert_has(&home.cli(&["show", "s1"]).ok(), &format!("{name}  ended"));
    assert_has(&home.cli(&["ok", "s1"]).fails(1), &format!("{name} has ended"));
}

#[test]
fn names_keys_and_values_are_taken_with_capitals() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    assert_has(
        &home.cli(&["config", "set", "Approvals.Fallback", "Deny"]).ok(),
        "approvals.fallback",
    );
    assert_eq!(home.json(&["away", "ON"])["away"], true);
    let session = Session::new(&home, "s");
    let hook = session.bash("make");
    let request = ctrl.request("make");
    assert_has(&home.cli(&["show", "Proj"]).ok(), "make");
    home.cli(&["ok", &id(&request).to_uppercase()]).ok();
    assert_eq!(hook.decision()["behavior"], "allow");
}
