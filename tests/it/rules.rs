//! Claude Code decides what needs asking.

use crate::prelude::*;

const FILES: [&str; 3] =
    [".claude/settings.json", "proj/.claude/settings.json", "proj/.claude/settings.local.json"];

/// Runs one call, approving it if asked. Returns whether the terminal and ccbridge both asked.
#[track_caller]
fn asks(claude: &Claude, ctrl: &mut Ctrl, turn: Turn) -> bool {
    let before = ctrl.prompts_raised();
    claude.go([turn, say("finished")]);
    ctrl.wait("a request or the turn's end", |ctrl| {
        ctrl.prompts_raised() > before || !ctrl.turns.is_empty()
    });
    let asked = ctrl.raised.iter().filter(|it| !is_terminal(it)).nth(before).cloned();
    if let Some(request) = &asked {
        assert_eq!(request["kind"], "permission");
        claude.terminal.shows("Do you want to");
        ctrl.decide(request, "once");
    }
    ctrl.turn("finished");
    asked.is_some()
}

fn check_mode(mode: &str, asks_to_write: bool) {
    let home = Home::new();
    let script = |name: &str| format!("perl -e 'mkdir q-{name}-'");
    for (n, file) in FILES.iter().enumerate() {
        let rules = |kinds: &[&str]| {
            kinds
                .iter()
                .map(|kind| format!("Bash({})", script(&format!("{kind}{n}"))))
                .collect::<Vec<_>>()
        };
        let permissions = json!({"allow": rules(&["allow", "ask", "deny"]), "ask": rules(&["ask"]), "deny": rules(&["deny"])});
        home.write(file, &json!({"permissions": permissions}).to_string());
    }
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start_with(&home, &home.project, &["--permission-mode", mode]);
    for n in 0..FILES.len() {
        for (kind, asked, ran) in
            [("allow", false, true), ("ask", true, true), ("deny", false, false)]
        {
            let name = format!("{kind}{n}");
            assert_eq!(asks(&claude, &mut ctrl, bash(&script(&name))), asked, "{name}");
            assert_eq!(home.project.join(&name).exists(), ran, "{name}");
        }
    }
    assert!(
        ctrl.raised.iter().all(|request| request.get("always").is_none()),
        "an ask rule outranks Always"
    );
    assert!(asks(&claude, &mut ctrl, bash(&script("unlisted"))));
    let write = tool("Write", json!({"file_path": "new", "content": "x"}));
    assert_eq!(asks(&claude, &mut ctrl, write), asks_to_write);
}

#[test]
fn default_mode_raises_exactly_the_prompts_of_claude_code() {
    check_mode("manual", true);
}

#[test]
fn accept_edits_mode_raises_exactly_the_prompts_of_claude_code() {
    check_mode("acceptEdits", false);
}

#[test]
fn a_rule_edited_mid_session_applies() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    assert!(asks(&claude, &mut ctrl, bash("touch made")));
    for (rules, asked) in [(json!(["Bash(touch made)"]), false), (json!([]), true)] {
        home.write(FILES[2], &json!({"permissions": {"allow": rules}}).to_string());
        wait_until("the edit to apply", || asks(&claude, &mut ctrl, bash("touch made")) == asked);
    }
}

#[test]
fn being_hooked_twice_asks_once() {
    let mut home = Home::new();
    home.cli(&["setup", "--no-service", "--project", "."]).ok();
    let (_daemon, mut ctrl) = bridge(&home);
    // The second time from another copy, which Claude Code cannot know for the same hook.
    for _ in 0..2 {
        let claude = Claude::start(&home);
        claude.go([api::together(vec![read_outside(&home, "a"); 2]), say("finished")]);
        let before = ctrl.prompts_raised();
        ctrl.until("both calls", |state| {
            list(&state["requests"]).iter().filter(|r| r["tool_use_id"].is_string()).count() == 2
        });
        ctrl.requests(2).iter().for_each(|request| ctrl.decide(request, "once"));
        ctrl.turn("finished");
        ctrl.session("idle", |session| session["state"] == "idle");
        assert_eq!((ctrl.prompts_raised() - before, ctrl.turns.len()), (2, 0));
        drop(claude);
        home.install();
        home.cli(&["setup", "--no-service", "--project", "."]).ok();
    }
}
