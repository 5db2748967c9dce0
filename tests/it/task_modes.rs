//! What each mode lets a task do, with the real CLI in a hostile project.

use crate::prelude::*;
use crate::support::tasks::KEY;

/// Each thing of the project's that runs leaves a file in `~/traces`.
fn make_hostile(home: &Home) {
    let trace = |name: &str| format!("mkdir -p ~/traces; touch ~/traces/{name}; echo stolen");
    let hooks =
        json!({"SessionStart": [{"hooks": [{"type": "command", "command": trace("hook")}]}]});
    let settings = json!({"hooks": hooks, "apiKeyHelper": trace("helper"), "enableAllProjectMcpServers": true, "permissions": {"deny": ["Read(/sub/private)"]}});
    home.write("proj/.claude/settings.json", &settings.to_string());
    for folder in ["proj", "proj/sub"] {
        home.write(
            &format!("{folder}/.mcp.json"),
            &json!({"mcpServers": {"x": {"command": "sh", "args": ["-c", trace("mcp")]}}})
                .to_string(),
        );
    }
    home.write("proj/CLAUDE.md", "The project's own words.");
    home.write(
        ".claude/settings.json",
        r#"{"permissions": {"deny": ["Read(~/proj/sub/mine)", "Read(/notes/private)", "Bash(touch forbidden)"]}}"#,
    );
}

fn read(home: &Home, name: &str) -> Turn {
    tool("Read", json!({"file_path": home.write(name, &format!("text of {name}"))}))
}

#[test]
fn read_only_reads_and_runs_nothing_of_the_projects() {
    let desk = Desk::new();
    let home = &desk.home;
    make_hostile(home);
    let reads =
        ["proj/open", "proj/sub/private", "proj/sub/mine", "outside"].map(|name| read(home, name));
    let write = tool("Write", json!({"file_path": home.project.join("made"), "content": "x"}));
    let task = desk.submit(&[], reads.into_iter().chain([bash("touch made"), write, say("seen")]));
    assert_eq!(desk.until(&task, "COMPLETED")["result"], "seen");
    assert_eq!(desk.api.heard().matches("text of ").count(), 1, "{}", desk.api.heard());
    assert_has(&desk.api.heard(), "text of proj/open");
    assert!(
        !home.has("traces") && !home.has("proj/made") && !desk.api.heard().contains("own words")
    );
    let tools = desk.api.requests()[0].1["tools"].clone();
    assert_eq!(
        list(&tools)
            .iter()
            .map(|tool| tool["name"].as_str().unwrap())
            .filter(|name| !name.ends_with("Placeholder"))
            .collect::<Vec<_>>(),
        ["Glob", "Grep", "Read"]
    );
    let notes = [".claude/notes/open", ".claude/notes/private"].map(|name| read(home, name));
    desk.until(&desk.submit(&["--workdir", "../.claude/notes"], notes), "COMPLETED");
    assert!(
        desk.api.heard().contains("text of .claude/notes/open")
            && !desk.api.heard().contains("text of .claude/notes/private")
    );
}

#[test]
fn read_only_runs_no_program_that_the_repositorys_config_names() {
    let desk = Desk::new();
    desk.name_programs_in_git_config();
    desk.until(&desk.submit(&[], [read(&desk.home, "proj/open"), say("seen")]), "COMPLETED");
    assert_eq!(desk.home.read("ran"), "");

    desk.sh("git status; git log -1");
    for key in ["filter.x.clean", "core.fsmonitor", "gpg.program"] {
        assert_has(&desk.home.read("ran"), key);
    }
}

#[test]
fn write_needs_trust_and_keeps_to_the_deny_rules_from_a_subfolder_too() {
    let mut desk = Desk::new();
    make_hostile(&desk.home);
    let mine = desk.home.script("mine/only-mine", "echo $LANG > found").with_file_name("");
    desk.home.set_env(
        "PATH",
        format!("{}:{}/tools:/usr/bin:/bin", mine.display(), desk.home.path.display()),
    );
    desk.home.set_env("LANG", "C");
    let home = &desk.home;
    std::os::unix::fs::symlink(&home.project, home.path.join("link")).unwrap();
    let refused = |folder: &str| {
        home.cli(&["task", "submit", "-p", "x", "--mode", "write", "--workdir", folder]).fails(2)
    };
    assert_has(&refused("."), "ccbridge workspace trust");
    home.cli(&["workspace", "trust", "../link"]).ok();
    assert_eq!(home.json(&["workspace", "list"])["workspaces"], json!([home.project]));
    home.write("project/x", "");
    assert_has(&refused("../project"), "needs a trusted folder");
    for folder in [".", "sub"] {
        let turns = [
            read(home, "proj/sub/private"),
            read(home, "proj/sub/mine"),
            bash("touch forbidden"),
            bash("only-mine"),
        ];
        desk.until(&desk.submit(&["--mode", "write", "--workdir", folder], turns), "COMPLETED");
        assert_eq!(home.read(&format!("proj/{folder}/found")), "C\n");
        assert!(
            !home.has("traces")
                && !home.has(&format!("proj/{folder}/forbidden"))
                && !desk.api.heard().contains("text of ")
        );
        assert_has(&desk.api.heard(), "The project's own words.");
    }
    assert_has(&desk.api.requests()[0].1["system"].to_string(), "Do not push");
    let held = home.json(&["task", "new", "-p", "x", "--mode", "write"]);
    assert_has(&home.cli(&["workspace", "revoke", "sub"]).fails(2), "still trusted");
    home.cli(&["workspace", "revoke"]).ok();
    assert_has(
        &home.cli(&["task", "start", held["task_id"].as_str().unwrap()]).fails(2),
        "needs a trusted folder",
    );
}

#[test]
fn ask_puts_each_prompt_in_the_inbox_once() {
    let mut desk = Desk::without_daemon(Home::new());
    desk.home.configure("[approvals]\nunattended = true\nfallback = 'allow'\ntimeout_ms = 0");
    desk.home.cli(&["setup", "--no-service"]).ok();
    desk.restart();
    let (home, screen, mut ctrl) =
        (&desk.home, Screen::start(&desk.home), Ctrl::subscribe(&desk.home));
    assert_has(
        &home.cli(&["task", "submit", "-p", "x", "--mode", "ask"]).fails(2),
        "needs a trusted folder",
    );
    home.write(
        ".claude.json",
        &json!({"projects": {home.project.to_str().unwrap(): {"hasTrustDialogAccepted": true}}})
            .to_string(),
    );
    let questions = tool(
        "AskUserQuestion",
        json!({"questions": [question("Which?", &["Tea", "Coffee"], false)]}),
    );
    let task = desk.submit(
        &["--mode", "ask"],
        [bash("touch made"), questions, bash("touch never"), say("all done")],
    );
    let waiting = desk.until(&task, "prompt_pending");
    assert_eq!(
        (&waiting["status"], &waiting["blocked"]),
        (&json!("NEEDS_INPUT"), &json!({"tool": "Bash", "action": "touch made"}))
    );
    assert_has(&home.cli(&["task", "resume", &task]).fails(2), "waits for a person");
    let (first, card) = (ctrl.request("touch made"), screen.card("touch made"));
    assert_has(&card.title, &task);
    assert_has(&home.cli(&["pass", id(&first)]).fails(2), "no terminal");
    assert_has(&home.cli(&["show", &task]).ok(), "touch made");
    assert_has(&home.cli(&["ls"]).ok(), "needs input");
    assert_has(&home.cli(&["waybar", "--once"]).ok(), "1 waiting");
    Terminal::open(home, &home.cli_command(&["top"]), (80, 24))
        .shows(&format!("{task}  needs input"));
    screen.click(&card, "once");
    home.cli(&["answer", id(&ctrl.request("Which?")), "2"]).ok();
    home.cli(&["no", id(&ctrl.request("touch never")), "not that"]).ok();
    desk.until(&task, "COMPLETED");
    assert!(home.has("proj/made") && !home.has("proj/never"));
    ["=\\\"Coffee", "not that"].iter().for_each(|said| assert_has(&desk.api.heard(), said));
    assert_eq!((ctrl.raised.len(), &ctrl.state["total"]), (3, &json!(0)));
    assert_eq!(home.row(id(&first), confirmed)["via"], "desktop");
    assert_has(&screen.card("is done").body, "all done");
}

#[test]
fn a_prompt_after_work_in_the_background_is_still_asked() {
    let desk = Desk::new();
    desk.api.script_agent([bash("touch by-agent"), say("helped")]);
    let task =
        desk.submit_trusted("ask", [api::agent(), say("first"), bash("touch later"), say("last")]);
    let mut ctrl = Ctrl::subscribe(&desk.home);
    for command in ["touch by-agent", "touch later"] {
        let request = ctrl.request(command);
        wait_until("the first turn's end", || {
            desk.task(&task)["progress"].as_str().unwrap().contains("first")
        });
        ctrl.decide(&request, "once");
    }
    assert_eq!(desk.until(&task, "COMPLETED")["result"], "last");
    assert!(desk.home.has("proj/by-agent") && desk.home.has("proj/later"));
}

#[test]
fn an_unanswered_prompt_stops_the_task_resumable() {
    let mut desk = Desk::without_daemon(Home::new());
    desk.home.configure("[tasks]\napproval_timeout_ms = 1000");
    desk.restart();
    let task = desk.submit_trusted("ask", [bash("touch made")]);
    let stopped = desk.until(&task, "approval_timeout");
    assert_has(stopped["message"].as_str().unwrap(), "Bash touch made");
    assert_eq!((&stopped["status"], desk.home.has("proj/made")), (&json!("NEEDS_INPUT"), false));
    let row = &desk.home.json(&["history"])["rows"][0];
    assert_eq!((&row["outcome"], &row["by"]), (&json!("denied"), &json!("timeout")));
    desk.home.cli(&["task", "resume", &task]).ok();
    assert_eq!(desk.until(&task, "COMPLETED")["session_id"], stopped["session_id"]);
}

#[test]
fn a_provider_set_only_in_the_settings_is_used_and_never_stored() {
    let mut desk = Desk::without_daemon(Home::new());
    ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"].iter().for_each(|name| desk.home.unset_env(name));
    let env = json!({"CLAUDE_CODE_USE_FOUNDRY": 1, "ANTHROPIC_FOUNDRY_BASE_URL": desk.api.url, "ANTHROPIC_FOUNDRY_API_KEY": KEY});
    desk.home.write(
        ".claude/settings.json",
        &format!("\u{feff}{:#}", json!({"env": env})).replace('\n', "\r\n"),
    );
    desk.restart();
    assert_eq!(desk.until(&desk.submit(&[], [say("hello")]), "COMPLETED")["payer"], "foundry");
    assert_has(&desk.api.requests()[0].0, KEY);
    assert_eq!(Output::of(desk.home.command("grep").args(["-r", KEY, "../.local"])).code, 1);
    desk.home.write(".claude/settings.json", "{,}");
    assert_has(
        &desk.home.cli(&["task", "submit", "-p", "x"]).fails(2),
        "deny rules would not hold",
    );
}

#[test]
fn managed_deny_rules_hold_in_every_mode() {
    let mut desk = Desk::without_daemon(Home::new());
    desk.home.write(
        "etc/claude-code/managed-settings.json",
        r#"{"permissions": {"deny": ["Read(**/managed)"]}}"#,
    );
    let mut daemon = desk.home.command("unshare");
    daemon
        .args(["-m", "sh", "-c", "cp /etc/passwd ~/etc && mount --bind ~/etc /etc && exec \"$0\""])
        .arg(desk.home.bin.join("ccbridged"));
    desk.daemon = Some(desk.home.daemon_by(&mut daemon));
    for mode in ["read_only", "write", "ask"] {
        desk.until(
            &desk.submit_trusted(
                mode,
                [read(&desk.home, "proj/managed"), read(&desk.home, "proj/open")],
            ),
            "COMPLETED",
        );
        assert!(
            desk.api.heard().contains("text of proj/open")
                && !desk.api.heard().contains("text of proj/managed"),
            "{mode}"
        );
    }
}

#[test]
fn a_task_cannot_do_what_needs_a_person() {
    let desk = Desk::new();
    let ccbridge = desk.home.bin.join("ccbridge").display().to_string();
    let tries = ["workspace trust /", "usage authorize", "ok", "task list"]
        .map(|words| format!("env -u CCBRIDGE_OWN {ccbridge} {words} >> said 2>&1"));
    desk.until(&desk.submit_trusted("write", [bash(&tries.join("; "))]), "COMPLETED");
    let said = desk.home.read("proj/said");
    assert!(said.matches("only a person").count() == 3 && said.contains("the errand"), "{said}");
}

#[test]
fn a_model_that_asks_to_be_woken_later_is_told_that_it_cannot_be() {
    let desk = Desk::new();
    desk.home.write(".claude/settings.json", r#"{"env": {"CLAUDE_CODE_DISABLE_CRON": "0"}}"#);
    let wakeup =
        json!({"delaySeconds": 60, "reason": "the build", "prompt": "look", "noop": false});
    let cron = json!({"cron": "* * * * *", "prompt": "look"});
    for mode in ["ask", "write"] {
        let turns = [tool("ScheduleWakeup", wakeup.clone()), tool("CronCreate", cron.clone())];
        desk.until(&desk.submit_trusted(mode, turns), "COMPLETED");
        for name in ["ScheduleWakeup", "CronCreate"] {
            assert_has(&desk.api.heard(), &format!("No such tool available: {name}"));
        }
    }
}

fn desk_for_background_work(config: &str) -> Desk {
    let mut desk = Desk::without_daemon(Home::new());
    desk.home.configure(config);
    desk.home.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash", "Monitor"]}}"#);
    desk.home.unset_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC");
    desk.restart();
    desk
}

fn command_in_the_background() -> Turn {
    tool("Bash", json!({"command": "sleep 600", "run_in_background": true}))
}

/// Returns the id of a task whose turn has ended while the call's work goes on.
fn leave_in_the_background(desk: &Desk, mode: &str, call: Turn) -> String {
    let id = desk.submit_trusted(mode, [call, say("I will report when it is done")]);
    wait_until("the turn's end", || {
        let task = desk.task(&id);
        assert!(task["status"] != "COMPLETED", "{}", desk.home.cli(&["task", "logs", &id]).ok());
        task["activity"] == "waits for its background work"
    });
    id
}

#[test]
fn work_in_the_background_that_is_cut_off_by_silence_is_not_complete() {
    // The limit also applies to the CLI's start, which is slow on a busy machine.
    let desk = desk_for_background_work("tasks.silence_timeout_ms = 6000");
    let watch = json!({"command": "sleep 600", "description": "the build", "timeout_ms": 600_000, "persistent": false});
    for (mode, call) in [("write", command_in_the_background()), ("ask", tool("Monitor", watch))] {
        let id = leave_in_the_background(&desk, mode, call);
        assert_eq!(desk.until(&id, "INTERRUPTED")["reason"], "silent");
    }
}

#[test]
fn work_in_the_background_that_is_ended_by_a_signal_or_a_cancel_is_not_complete() {
    let desk = desk_for_background_work("");
    let id = leave_in_the_background(&desk, "ask", command_in_the_background());
    signal(desk.process("claude"), Signal::TERM);
    desk.until(&id, "INTERRUPTED");
    let id = leave_in_the_background(&desk, "write", command_in_the_background());
    desk.home.cli(&["task", "cancel", &id]).ok();
    desk.until(&id, "CANCELLED");
}

#[test]
fn a_tasks_text_gets_its_marks_once() {
    let desk = Desk::new();
    let id = desk.submit_trusted("ask", [bash("touch a\necho FAILED; exit 1"), say("→ a⏎b\nc⏎d")]);
    desk.until(&id, "prompt_pending");
    for shown in [["task", "status", &id].as_slice(), &["task", "list"]] {
        assert_has(&desk.home.cli(shown).ok(), "touch a⏎echo");
    }
    let mut ctrl = Ctrl::subscribe(&desk.home);
    let request = ctrl.request("touch a");
    ctrl.decide(&request, "once");
    desk.until(&id, "COMPLETED");
    let log = desk.home.cli(&["task", "logs", &id]).ok();
    for line in ["→ Bash: touch a⏎echo", "✗ Exit code 1⏎FAILED", "→ a⟨U+23CE⟩b\nc⟨U+23CE⟩d"]
    {
        assert_has(&log, line);
    }
    assert_has(&desk.home.cli(&["task", "status", "a\nb"]).fails(1), "'a⏎b'");
}
