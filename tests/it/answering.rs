//! Answering the real CLI's prompts.

use crate::prelude::*;
use crate::support::claude;

#[test]
fn a_click_on_approve_runs_the_command() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([bash("touch made"), say("finished")]);

    let card = screen.card("touch made");
    claude.terminal.shows(PROCEED);
    assert_eq!(card.title, format!("{}: approve Bash?", claude.entry()["name"].as_str().unwrap()));
    assert_has(&card.body, "~/proj · main");
    assert_has(&card.body, "Always: Bash(touch made)");
    assert_eq!(
        (card.actions.join(" "), card.urgency, card.expire_ms),
        ("default once grant-edits always deny".into(), 2, 0)
    );
    let request = ctrl.request("touch made");
    assert!(!home.has("proj/made"));

    screen.click(&card, "once");
    ctrl.turn("finished");
    assert!(home.has("proj/made"));
    let row = home.row(id(&request), confirmed);
    assert_eq!([&row["outcome"], &row["by"], &row["via"]], ["allowed", "user", "desktop"]);
    assert!(row["tool_use_id"].as_str().unwrap().starts_with("toolu_"));
    assert!(!home.log().contains("touch"), "commands are not logged");
}

#[test]
fn the_model_reads_why_it_was_denied() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([bash("touch made"), say("finished")]);
    let request = ctrl.request("touch made");
    home.cli(&["no", id(&request), "use", "the", "Makefile"]).ok();
    ctrl.turn("finished");
    assert_has(&claude.api.heard(), "use the Makefile");
    assert!(!home.has("proj/made"));
    let row = home.row(id(&request), confirmed);
    assert_eq!([&row["outcome"], &row["via"], &row["note"]], ["denied", "cli", "use the Makefile"]);
}

#[test]
fn parallel_requests_are_answered_one_by_one() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([
        api::together(["a", "b", "c"].map(|name| read_outside(&home, name))),
        say("finished"),
    ]);
    ctrl.until("three calls", |state| {
        list(&state["requests"]).iter().filter(|r| r["tool_use_id"].is_string()).count() == 3
    });
    assert_eq!(
        (list(&ctrl.state["prompts"]).len(), &ctrl.state["msg"]),
        (1, &json!("approve: 3 pending"))
    );

    let [a, b, c] = ["other/a", "other/b", "other/c"].map(|hint| ctrl.request(hint));
    let by_call =
        ctrl.send(json!({"cmd": "permission", "id": c["tool_use_id"], "decision": "once"}));
    assert_eq!(by_call["ok"], true);
    ctrl.decide(&b, "deny");
    ctrl.decide(&a, "once");
    ctrl.turn("finished");
    assert_eq!(
        ["a", "b", "c"].map(|name| claude.api.heard().contains(&format!("text of {name}"))),
        [true, false, true]
    );
}

#[test]
fn identical_requests_each_take_their_own_answer() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([api::together(vec![read_outside(&home, "a"); 3]), say("finished")]);
    let requests = ctrl.requests(3);
    ctrl.decide(&requests[2], "deny");
    ctrl.decide(&requests[1], "deny");
    ctrl.decide(&requests[0], "once");
    ctrl.turn("finished");
    assert_eq!(claude.api.heard().matches("The user denied this call.").count(), 2);
    let outcomes: Vec<_> =
        requests.iter().map(|r| home.row(id(r), confirmed)["outcome"].clone()).collect();
    assert_eq!(outcomes, ["allowed", "denied", "denied"]);
}

#[test]
fn awkward_commands_are_shown_as_they_will_run() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    let half_pair =
        Turn::Tools(vec![("Bash".into(), r#"{"command": "touch 'half\ud83d'"}"#.into())]);
    for (turn, shown, made) in [
        (
            bash("touch '<b>a' && touch 'b—&amp;'\ntouch c"),
            "touch '&lt;b&gt;a' &amp;&amp; touch 'b—&amp;amp;'⏎touch c",
            "b—&amp;",
        ),
        (
            bash("touch '\u{202e}txt.\u{200b}sh'"),
            "touch '⟨U+202E⟩txt.⟨U+200B⟩sh'",
            "\u{202e}txt.\u{200b}sh",
        ),
        (half_pair, "touch 'half\u{fffd}'", "half\u{fffd}"),
        // The CLI itself refuses control characters in a command, but not in a file.
        (
            tool("Write", json!({"file_path": "esc", "content": "\x1b[2J\x1b]0;x\x07"})),
            "⟨ESC⟩[2J⟨ESC⟩]0;x⟨U+0007⟩",
            "esc",
        ),
    ] {
        claude.go([turn, say("finished")]);
        screen.click(&screen.card(shown), "once");
        ctrl.turn("finished");
        assert!(home.project.join(made).exists(), "{made}");
        home.row(id(ctrl.raised.last().unwrap()), confirmed);
    }
}

#[test]
fn a_megabyte_command_is_announced_as_cut_and_keeps_both_ends() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    let command = format!("echo {}; touch end", "x".repeat(1_000_000));
    claude.go([bash(&command), say("finished")]);
    let card = screen.card("; touch end");
    assert!(
        card.body.starts_with("<b>⟨999.")
            && card.body.contains(" kB cut⟩ echo xxx")
            && card.body.len() < 1000
    );
    assert_eq!(card.actions, ["default", "once", "deny"]);
    let request = ctrl.request("echo xxx");
    assert_eq!(home.json(&["show", id(&request)])["requests"][0]["input"]["command"], command);
    screen.click(&card, "deny");
    ctrl.turn("finished");
    assert!(home.row(id(&request), confirmed).to_string().len() < 2000);
}

#[test]
fn an_unattended_run_is_left_alone_unless_the_config_says_otherwise() {
    let home = Home::new();
    let model = api::Api::start();
    for unattended in [false, true] {
        home.configure(&format!("approvals.unattended = {unattended}"));
        let (_daemon, mut ctrl) = bridge(&home);
        model.script([bash("touch made"), say("finished")]);
        let mut command = claude::command(&home, &model, &home.project);
        command.args(["-p", "go", "--permission-mode", "manual"]);
        let mut run = Process::spawn(command.stdout(std::process::Stdio::null()));
        if unattended {
            let request = ctrl.request("touch made");
            assert_eq!(ctrl.state["sessions"][0]["unattended"], true);
            ctrl.decide(&request, "once");
        }
        ctrl.turn("finished");
        wait_until("the run to end", || run.has_ended());
        assert_eq!(
            (ctrl.raised.len(), home.has("proj/made")),
            (usize::from(unattended), unattended)
        );
    }
}

#[test]
fn each_fallback_does_what_it_says() {
    let home = Home::new();
    home.write(".claude/settings.json", r#"{"permissions": {"ask": ["Bash(touch asked)"]}}"#);
    home.cli(&["setup", "--no-service"]).ok();
    let claude = Claude::start(&home);
    for (fallback, file, outcome, by) in [
        ("deny", "denied", "denied", "timeout"),
        ("allow", "allowed", "allowed", "timeout"),
        ("allow", "asked", "allowed", "user"),
        ("passthrough", "waited", "allowed", "user"),
    ] {
        home.configure(&format!("[approvals]\nfallback = '{fallback}'\ntimeout_ms = 0"));
        let (_daemon, mut ctrl) = bridge(&home);
        claude.go([bash(&format!("touch {file}")), say("finished")]);
        if by == "user" {
            // With a timeout of 0, a request that can be seen at all has outlived it.
            let request = ctrl.request(file);
            ctrl.decide(&request, "once");
        }
        ctrl.turn("finished");
        let row = home.json(&["history", "-n", "1"])["rows"][0].take();
        assert_eq!(
            [&row["subject"], &row["outcome"], &row["by"]],
            [&format!("touch {file}"), outcome, by]
        );
        assert_eq!(home.project.join(file).exists(), outcome == "allowed");
    }
}

#[test]
fn a_session_cannot_answer_for_its_user() {
    let home = Home::new();
    home.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash"]}}"#);
    let (_daemon, mut ctrl) = bridge(&home);
    let other = Session::new(&home, "other");
    let mut hook = other.bash("make deploy");
    let request = ctrl.request("make deploy");
    let claude = Claude::start(&home);
    let cli = home.bin.join("ccbridge").display().to_string();
    let ok = format!("{cli} ok {}", id(&request));
    // As a descendant with no telltale variable, and as an orphan with one.
    let script = format!(
        "env -u CLAUDE_PID {ok} 2>child; setsid -f sh -c 'sleep 0.1; {ok} 2>orphan'; {cli} ls >read"
    );
    claude.go([bash(&script), say("finished")]);
    ctrl.turn("finished");
    for file in ["proj/child", "proj/orphan"] {
        wait_until(file, || home.has(file) && home.read(file).contains("only a person may"));
    }
    assert_has(&home.read("proj/read"), "make deploy");
    assert!(!hook.0.has_ended());
}
