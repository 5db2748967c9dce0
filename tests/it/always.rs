//! Always, and taking it back.

use std::path::Path;

use crate::prelude::*;

const LOCAL: &str = "proj/.claude/settings.local.json";
const LOG: &str = ".local/state/ccbridge/allowlist-additions.log";

fn allowed(home: &Home, file: &str) -> Value {
    serde_json::from_str::<Value>(&home.read(file)).unwrap()["permissions"]["allow"].take()
}

/// Answers the call with Always, and returns the rule.
#[track_caller]
fn always(claude: &Claude, ctrl: &mut Ctrl, turn: &Turn) -> String {
    claude.go([turn.clone(), say("finished")]);
    let request = ctrl.request("");
    ctrl.decide(&request, "always");
    ctrl.turn("finished");
    ctrl.gone(&request);
    request["always"].as_str().unwrap().into()
}

#[track_caller]
fn denied(claude: &Claude, ctrl: &mut Ctrl, turn: Turn) -> Value {
    claude.go([turn, say("finished")]);
    let request = ctrl.request("");
    if request.get("always").is_none() {
        let ack = ctrl.send(json!({"cmd": "permission", "id": id(&request), "decision": "always"}));
        assert_eq!(ack["error"], "always_not_offered");
    }
    ctrl.decide(&request, "deny");
    ctrl.turn("finished");
    ctrl.gone(&request);
    request
}

fn write(path: &str) -> Turn {
    tool("Write", json!({"file_path": path, "content": "x"}))
}

/// An MCP server with the tools `ping` and `pong`.
const SERVER: &str = r#"select(.id != null) | {jsonrpc, id, result: {
    protocolVersion: "2025-06-18", capabilities: {tools: {}}, serverInfo: {name: "stub", version: "1"},
    tools: ["ping", "pong"] | map({name: ., inputSchema: {type: "object"}}), content: []}}"#;

pub fn stub_server() -> String {
    json!({"mcpServers": {"stub": {"command": "jq", "args": ["-c", "--unbuffered", SERVER], "alwaysLoad": true}}}).to_string()
}

#[test]
fn the_rule_covers_that_call_and_not_its_neighbour() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let user_settings = home.read(".claude/settings.json");
    let arguments = ["--permission-mode", "manual", "--mcp-config", &stub_server()];
    let claude = Claude::start_with(&home, &home.project, &arguments);
    let fetch = |url: &str| tool("WebFetch", json!({"url": url, "prompt": "read"}));
    let mut rules = Vec::new();
    for (call, neighbour) in [
        (bash("git commit -m 'a (b) \\c'"), bash("git commit -m d")),
        (bash("make a && make b 2>&1 || make 'c|d' >/dev/null"), bash("make a")),
        (bash("mkdir -p new/dir"), bash("mkdir -p new/other")),
        (write("app/(site)/[id].ts"), write("app/(site)/i.ts")),
        (read_outside(&home, "a"), read_outside(&home, "b")),
        (fetch("https://one.invalid/a"), fetch("https://two.invalid/a")),
        (tool("mcp__stub__ping", json!({"n": 1})), tool("mcp__stub__pong", json!({}))),
    ] {
        rules.push(always(&claude, &mut ctrl, &call));
        assert_eq!(allowed(&home, LOCAL), json!(rules));
        let raised = ctrl.prompts_raised();
        claude.go([call, say("unasked")]);
        ctrl.turn("unasked");
        assert_eq!(ctrl.prompts_raised(), raised, "{rules:?}");
        denied(&claude, &mut ctrl, neighbour);
    }
    assert_eq!(home.read(".claude/settings.json"), user_settings);
}

#[test]
fn it_is_not_offered_where_no_exact_rule_would_hold() {
    let home = Home::new();
    std::os::unix::fs::symlink(
        home.write("proj/real/file", "").parent().unwrap(),
        home.project.join("link"),
    )
    .unwrap();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    for (turn, reason) in [
        (bash("rm -f *.tmp"), "as a wildcard"),
        (bash("make test 2>&1 | tail -30"), "each part of a pipe"),
        (bash("make > log"), "a redirect to a file"),
        (bash("make &"), "a lone `&`"),
        (bash("make $(ls | head -1)"), "cannot tell"),
        (bash("cat /etc/hostname"), "outside its folder"),
        (bash("touch ../out"), "outside its folder"),
        (bash("touch .git/x"), "Claude Code protects"),
        (write("link/new"), "through a symlink"),
        (write(".vscode/x"), "Claude Code protects"),
        (write("sub/.envrc"), "Claude Code protects"),
        (write(".config/git/ignore"), "Claude Code protects"),
        (write("what?"), "as a wildcard"),
    ] {
        claude.go([turn, say("finished")]);
        let request = ctrl.request("");
        assert_has(&home.cli(&["show", id(&request)]).ok(), reason);
        assert_has(&home.cli(&["always", id(&request)]).fails(2), reason);
        ctrl.decide(&request, "deny");
        ctrl.turn("finished");
        ctrl.gone(&request);
    }
    assert!(!home.has(LOCAL));
}

#[test]
fn a_call_that_asks_again_despite_its_rule_says_so() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    home.write(LOCAL, r#"{"permissions": {"allow": ["Bash(make)"]}}"#);
    let session = Session::new(&home, "s");
    let _hook = session.bash("make");
    let request = ctrl.request("make");
    assert_eq!((&request["asked_again"], request.get("always")), (&json!(true), None));
    assert_eq!(screen.card("asked again").actions, ["default", "once", "deny"]);
}

#[test]
fn undo_finds_the_rule_from_a_subfolder_a_worktree_and_outside_git() {
    let home = Home::new();
    home.git(&["commit", "-q", "--allow-empty", "-m", "start"]);
    home.git(&["worktree", "add", "-q", "../tree"]);
    let original = "{\n  \"permissions\": {\n    \"allow\": [\n      \"Bash(ls)\"\n    ]\n  }\n}\n";
    home.write(LOCAL, original);
    let (daemon, mut ctrl) = bridge(&home);
    let folders = ["proj/sub", "tree", "plain"];
    for folder in folders {
        let file = home.write(&format!("{folder}/file"), "");
        let claude =
            Claude::start_with(&home, file.parent().unwrap(), &["--permission-mode", "manual"]);
        always(&claude, &mut ctrl, &bash(&format!("make {folder}")));
    }
    assert_eq!(
        allowed(&home, LOCAL),
        json!(["Bash(ls)", "Bash(make proj/sub)", "Bash(make tree)"])
    );
    let logged: Value = serde_json::from_str(home.read(LOG).lines().next().unwrap()).unwrap();
    assert_eq!(logged["target"], json!({"project_local": {"root": home.project}}));

    assert_eq!(ctrl.send(json!({"cmd": "undo_last_allow"}))["data"]["rule"], "Bash(make plain)");
    assert_eq!(allowed(&home, "plain/.claude/settings.local.json"), json!([]));
    assert!(daemon.terminate());
    for (program, rule) in [("ccbridged", "Bash(make tree)"), ("ccbridge", "Bash(make proj/sub)")] {
        let said = home.run(program, &["undo-last-allow"]).ok();
        assert_eq!(
            said,
            format!("Removed pattern \"{rule}\" from {}.\n", home.path.join(LOCAL).display())
        );
    }
    assert_eq!(home.read(LOCAL), original);
    assert_has(&home.cli(&["undo-last-allow"]).fails(1), "nothing to undo");
}

#[test]
fn undo_reads_the_logs_of_older_versions() {
    let home = Home::new();
    let rules =
        |rules: &str| format!("\u{feff}{{\r\n\t\"permissions\": {{\"allow\": [{rules}]}}\r\n}}");
    home.write(LOCAL, &rules(r#""tabs", "undone", "json", "mine""#));
    home.write(".claude/settings.json", &rules(r#""global""#));
    let root: &Path = &home.project;
    let line = |op: &str, pattern: &str, target: Value| json!({"ts": "2026-01-02T03:04:05Z", "op": op, "pattern": pattern, "tool_use_id": "t", "session_id": "a9b117", "target": target});
    let local = || json!({"project_local": {"root": root}});
    let old = [
        format!("2026-01-01T00:00:00Z\tadded\ttabs\ttoolu_1\ta9b117\t\tproject:{}", root.display()),
        line("added", "global", json!("user_global")).to_string(),
        line("added", "undone", local()).to_string(),
        line("added", "json", local()).to_string(),
        line("undone", "undone", local()).to_string(),
        line("added", "gone", local()).to_string(),
        "{\"ts\":\"cut sho".into(),
    ]
    .join("\n");
    home.write(LOG, &old);
    for said in ["\"gone\" was no longer", "\"json\" from", "\"global\" from", "\"tabs\" from"] {
        assert_has(&home.cli(&["undo-last-allow"]).ok(), said);
    }
    home.cli(&["undo-last-allow"]).fails(1);
    assert_eq!(
        [home.read(LOCAL), home.read(".claude/settings.json")],
        [rules(r#""undone", "mine""#), rules("")]
    );
    assert!(home.read(LOG).starts_with(&old));
}
