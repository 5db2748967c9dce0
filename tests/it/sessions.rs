//! The list of sessions, against the real CLI.

use crate::prelude::*;

const FOREVER: &str = "sleep 1 && tail -f /dev/null";

fn allow_bash(home: &Home) {
    home.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash"]}}"#);
}

#[test]
fn a_session_that_began_before_the_daemon_appears_with_what_it_is_doing() {
    let home = Home::new();
    allow_bash(&home);
    let claude = Claude::start(&home);
    claude.api.script_agent([bash("tail -f /dev/null")]);
    claude.go([api::agent(), bash(FOREVER)]);
    claude.terminal.shows(FOREVER);

    let (_daemon, mut ctrl) = bridge(&home);
    let session = ctrl.session("its work", |s| {
        s["activity"] == format!("Bash: {FOREVER}")
            && s["agents"][0]["activity"] == "Bash: tail -f /dev/null"
    });
    let entry = claude.entry();
    assert_eq!(
        [&session["id"], &session["name"], &session["pid"]],
        [&entry["sessionId"], &entry["name"], &entry["pid"]]
    );
    assert_eq!(
        [&session["cwd"], &session["branch"], &session["state"]],
        [home.project.to_str().unwrap(), "main", "busy"]
    );
    assert_eq!(session["agents"][0]["type"], "general-purpose");
}

#[test]
fn a_killed_session_goes_and_its_file_does_not_bring_it_back() {
    let home = Home::new();
    let (daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([bash("touch made")]);
    ctrl.request("touch made");
    claude.is("waiting");
    signal(claude.terminal.pid, Signal::KILL);
    ctrl.until("no session", |state| state["total"] == 0 && state["requests"] == json!([]));

    assert!(daemon.terminate());
    assert_eq!(claude.entry()["status"], "waiting");
    let _daemon = home.daemon();
    assert_eq!(home.json(&["ls"])["msg"], "no sessions");
}

#[test]
fn escape_clear_compact_and_resume_leave_one_idle_session() {
    let home = Home::new();
    allow_bash(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    let idle = |session: &Value| {
        session["state"] == "idle"
            && session.get("activity").is_none()
            && session.get("agents").is_none()
    };
    let first = ctrl.session("a session", idle);

    claude.go([bash(FOREVER)]);
    ctrl.session("busy", |session| session["state"] == "busy" && session["activity"].is_string());
    claude.terminal.press("Escape");
    ctrl.session("idle after Esc", idle);

    claude.submit("/clear");
    let second =
        ctrl.session("the next session", |session| idle(session) && session["id"] != first["id"]);
    claude.go([bash("git checkout -qb topic"), say("on the branch\nand more")]);
    ctrl.session("the branch", |session| idle(session) && session["branch"] == "topic");
    ctrl.until("entries", |state| {
        list(&state["entries"])
            .starts_with(&[json!("on the branch"), json!("Bash: git checkout -qb topic")])
    });

    claude.submit("/compact");
    claude.terminal.shows("Compacted");
    claude.submit("/rename fred");
    ctrl.session("idle after /compact", |session| {
        idle(session) && session["name"] == "fred" && session["id"] == second["id"]
    });
    assert!(!ctrl.state["entries"].to_string().contains("agent"));

    claude.submit("/exit");
    ctrl.until("no session", |state| state["total"] == 0 && state["entries"][0] == "session ended");
    let resumed = Claude::start_with(&home, &home.project, &["--resume", id(&second)]);
    ctrl.session("the resumed one", |session| {
        idle(session) && session["id"] == second["id"] && session["pid"] == resumed.terminal.pid
    });
}

#[test]
fn a_command_in_the_background_does_not_keep_a_session_busy() {
    let home = Home::new();
    allow_bash(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude
        .go([tool("Bash", json!({"command": FOREVER, "run_in_background": true})), say("started")]);
    ctrl.turn("started");
    claude.is("shell");
    ctrl.session("idle", |session| session["state"] == "idle");
}

#[test]
fn a_moved_claude_folder_is_followed_even_if_it_is_made_later() {
    let mut home = Home::new();
    home.set_env("CLAUDE_CONFIG_DIR", home.path.join("work/claude"));
    let _daemon = home.daemon();
    let mut ctrl = Ctrl::subscribe(&home);
    home.write("work/claude/settings.json", "{}");
    let claude = Claude::start(&home);
    claude.go([say("hello from afar")]);
    ctrl.until("the transcript", |state| state["entries"][0] == "hello from afar");
    home.cli(&["setup", "--no-service"]).ok();
    assert_has(&home.read("work/claude/settings.json"), "ccbridge-hook");
    assert!(!home.has(".claude"));
}

#[test]
fn damage_to_claude_codes_other_files_costs_no_approval() {
    let home = Home::new();
    let transcript = home.write(".claude/projects/p/s.jsonl", "");
    home.write(".claude/projects/p/s/subagents/agent-a1.jsonl", "{\"v\":2}\n");
    home.write(".claude/projects/p/s/subagents/agent-a1.meta.json", r#"{"description": 7}"#);
    home.write(".claude/plugins/installed_plugins.json", r#"{"plugins": [{"v": 3"#);
    home.write(".claude.json", r#"{"projects": []}"#);
    let ((_daemon, mut ctrl), session) = (bridge(&home), Session::new(&home, "s"));
    let mut asked = from_agent(call("Bash", json!({"command": "make"})));
    asked["transcript_path"] = json!(transcript);
    let hook = session.ask(asked);
    let request = ctrl.request("make");
    ctrl.decide(&request, "once");
    assert_eq!(hook.decision(), json!({"behavior": "allow"}));
    let reasons = ["the format of projects has changed", "✗ plugins", "✗ sub-agents"];
    let report = home.cli(&["doctor"]).out;
    reasons.iter().for_each(|reason| assert_has(&report, reason));

    home.write(".claude/projects/p/s/subagents/agent-a1.meta.json", r#"{"agentType": "Plan"}"#);
    let plugins = json!({"version": 2, "plugins": {"a@b": [{"installPath": "/a"}]}});
    home.write(".claude/plugins/installed_plugins.json", &plugins.to_string());
    home.write(".claude.json", "{}");
    let report = home.cli(&["doctor"]).out;
    assert!(reasons.iter().all(|reason| !report.contains(reason)), "{report}");
}

#[test]
fn a_changed_registry_format_is_reported_and_approvals_still_work() {
    let home = Home::new();
    let session = Session::new(&home, "s");
    home.write(&format!(".claude/sessions/{}.json", session.process.pid()), r#"{"process": {}}"#);
    let (_daemon, mut ctrl) = bridge(&home);
    assert_has(&home.cli(&["status"]).ok(), "its format has changed");
    let hook = session.bash("make");
    let request = ctrl.request("make");
    ctrl.decide(&request, "once");
    assert_eq!(hook.decision(), json!({"behavior": "allow"}));
}
