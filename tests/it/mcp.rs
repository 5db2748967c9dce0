//! `ccbridge-mcp`, through the Python `mcp` package and through Claude Code itself.

use std::io::Write;
use std::process::Stdio;

use crate::prelude::*;
use crate::support::claude;
use crate::support::faults::{HungMount, fifo};

struct Mcp(Lines);

impl Mcp {
    fn start(home: &Home, arguments: &[&str]) -> Self {
        let mut command =
            home.command(concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/mcp-2.4.1/bin/python"));
        command
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/mcp_client.py"))
            .arg(home.bin.join("ccbridge-mcp"));
        Self(Lines::of(command.args(arguments).stdin(Stdio::piped())))
    }

    /// With no name, lists the tools.
    fn raw(&mut self, name: &str, arguments: Value) -> Value {
        writeln!(self.0.process.0.stdin.as_ref().unwrap(), "{}", json!([name, arguments])).unwrap();
        self.0.until("notes").parse().unwrap()
    }

    #[track_caller]
    fn call(&mut self, name: &str, arguments: Value) -> Value {
        let mut result = self.raw(name, arguments);
        assert_eq!(result["isError"], false, "{result}");
        result["structuredContent"].take()
    }

    #[track_caller]
    fn error(&mut self, name: &str, arguments: Value) -> String {
        let result = self.raw(name, arguments);
        assert_eq!(result["isError"], true, "{result}");
        result["structuredContent"]["message"].as_str().unwrap().into()
    }

    #[track_caller]
    fn job(&mut self, job: &Value, word: &str) -> Value {
        let reached = |job: &Value| job["status"] == word || job["reason"] == word;
        wait_for(word, || {
            Some(self.call("progress", json!({"jobId": job["jobId"]}))).filter(reached)
        })
    }
}

#[test]
fn an_agent_submits_waits_and_handles_the_event() {
    let mut desk = Desk::without_daemon(Home::new());
    let mut mcp = Mcp::start(&desk.home, &[]);
    let tools = mcp.raw("", json!({}));
    let described = |tool: &Value| {
        tool["annotations"]["readOnlyHint"].is_boolean()
            && tool["inputSchema"]["type"] == "object"
            && tool["description"].is_string()
    };
    assert!(
        list(&tools["tools"]).len() == 11 && list(&tools["tools"]).iter().all(described),
        "{tools}"
    );
    assert_has(&mcp.error("list_cc_tasks", json!({})), "ccbridge setup");
    desk.restart();
    let submission =
        json!({"goal": "a goal", "workdir": desk.home.project, "prompt": "go", "mode": "write"});
    assert_has(&mcp.error("submit_cc_task", submission.clone()), "ccbridge workspace trust");
    assert_has(
        &mcp.error("submit_cc_task", json!({"workdir": "proj", "prompt": "go"})),
        "absolute",
    );
    assert_has(
        &mcp.error("submit_cc_task", json!({"workdir": "/", "prompt": "go", "ignore_usage": true})),
        "unknown field",
    );
    assert_has(&mcp.error("refresh_cc_usage", json!({})), "ccbridge usage authorize");
    desk.home.cli(&["workspace", "trust"]).ok();
    desk.api.script([bash("until [ -e go ]; do sleep 0.05; done"), say("the result")]);
    let id = mcp.call("submit_cc_task", submission)["task_id"].take();
    wait_until("its activity", || {
        desk.task(id.as_str().unwrap())["activity"].to_string().contains("Bash: until")
    });
    let waited = mcp.raw("get_cc_task", json!({"task_id": id, "wait_seconds": 1}));
    assert_eq!(waited["structuredContent"]["status"], "RUNNING");
    assert_has(waited["notes"][0].as_str().unwrap(), "Bash: until");
    desk.home.write("proj/go", "");
    let task = mcp.call("get_cc_task", json!({"task_id": id, "wait_seconds": 600, "full": true}));
    assert_eq!(
        (&task["status"], &task["result"], &task["report_validated"]),
        (&json!("COMPLETED"), &json!("the result"), &json!(true))
    );
    let event = mcp.call("get_cc_pending", json!({}))["events"][0].take();
    assert_eq!((&event["type"], &event["task_id"]), (&json!("TASK_COMPLETED"), &id));
    let named = json!({"event_id": event["event_id"]});
    assert_eq!(
        [(); 2].map(|()| mcp.call("claim_cc_pending", named.clone())["first_claim"].take()),
        [true, false]
    );
    mcp.call("done_cc_pending", named);
    assert_eq!(mcp.call("get_cc_pending", json!({}))["events"], json!([]));
    desk.api.script([Turn::Silence]);
    assert_eq!(
        mcp.call("resume_cc_task", json!({"task_id": id, "prompt": "more"}))["status"],
        "RUNNING"
    );
    assert_eq!(mcp.call("cancel_cc_task", json!({"task_id": id}))["status"], "CANCELLED");
    assert_eq!(mcp.call("list_cc_tasks", json!({"limit": 1}))["tasks"][0]["goal"], "a goal");
    assert_eq!(
        (
            &mcp.call("get_cc_usage", json!({}))["status"],
            &mcp.call("list_cc_sessions", json!({}))["sessions"]
        ),
        (&json!("UNKNOWN"), &json!([]))
    );
}

#[test]
fn jobs_run_on_presets_and_ask_the_user() {
    let (mut desk, _quota) = Desk::subscribed("[tasks]\napproval_timeout_ms = 8000");
    let preset = |secret: &str| json!({"description": "reviews", "model": "opus", "instructions": secret, "effort": "high"});
    let file = desk.home.write(
        "presets.json",
        &format!("\u{feff}{}", json!({"review": preset("ZEBRA"), "hidden": preset("x")})),
    );
    desk.home.set_env("CLAUDE_CODE_BRIDGE_PRESETS", file);
    desk.home.set_env("CLAUDE_CODE_BRIDGE_PRESET_IDS", "review");
    let (mut mcp, cwd) = (Mcp::start(&desk.home, &["--tools", "jobs"]), &desk.home.project);
    let tools = mcp.raw("", json!({})).to_string();
    assert!(
        tools.contains("review: reviews") && !tools.contains("ZEBRA") && !tools.contains("hidden"),
        "{tools}"
    );
    assert_has(
        &mcp.error("start", json!({"task": "x", "cwd": cwd, "preset": "review", "effort": "low"})),
        "cannot be overridden",
    );
    assert_has(
        &mcp.error("start", json!({"task": "x", "cwd": cwd, "preset": "review"})),
        "trusted",
    );
    let job = mcp.call("start", json!({"task": "x", "cwd": cwd, "model": "opus", "instructions": "be brief", "synthetic": true}));
    assert_eq!(mcp.job(&job, "completed")["result"], "ok");
    assert_eq!(list(&desk.api.requests()[0].1["tools"]).len(), 0);

    desk.home.cli(&["workspace", "trust"]).ok();
    desk.api.script([bash("touch made")]);
    let job = mcp.call("start", json!({"task": "x", "cwd": cwd, "preset": "review"}));
    assert_eq!(mcp.job(&job, "prompt_pending")["status"], "running");
    mcp.error("followup", json!({"jobId": job["jobId"], "task": "more"}));
    let blocked = mcp.job(&job, "approval_required");
    assert_eq!(
        (&blocked["blocked"]["action"], &blocked["servedModel"]),
        (&json!("touch made"), &json!("claude-opus-5-6"))
    );
    desk.home.write("presets.json", r#"{"review": {"description": "d", "model": "opus"}}"#);
    mcp.call("followup", json!({"jobId": job["jobId"], "task": "skip it"}));
    mcp.job(&job, "completed");
    assert_has(&desk.api.requests().pop().unwrap().1["system"].to_string(), "ZEBRA");
    let broken = desk.home.run("ccbridge-mcp", &["--tools", "jobs"]);
    assert_eq!(broken.out, "");
    assert_has(&broken.fails(2), "the preset 'review' is invalid");
}

#[test]
fn claude_code_delegates_to_itself() {
    let desk = Desk::new();
    let servers =
        json!({"mcpServers": {"ccbridge": {"command": desk.home.bin.join("ccbridge-mcp")}}})
            .to_string();
    desk.api.script([tool(
        "mcp__ccbridge__submit_cc_task",
        json!({"workdir": desk.home.project, "prompt": "the inner errand"}),
    )]);
    let mut outer = claude::command(&desk.home, &desk.api, &desk.home.project);
    Output::of(outer.args([
        "-p",
        "go",
        "--mcp-config",
        &servers,
        "--allowedTools",
        "mcp__ccbridge",
    ]))
    .ok();
    let id = desk.home.json(&["task", "list"])["tasks"][0]["task_id"].take();
    assert_eq!(desk.until(id.as_str().unwrap(), "COMPLETED")["goal"], "the inner errand");
    assert!(
        desk.api
            .requests()
            .iter()
            .any(|(_, request)| request["messages"].to_string().contains(id.as_str().unwrap()))
    );
}

#[test]
fn presets_that_hang_or_are_no_plain_file_cost_only_the_jobs_that_name_one() {
    let mut desk = Desk::new();
    let mount = HungMount::at(desk.home.path.join("mount"));
    for file in [fifo(desk.home.path.join("pipe")), mount.path.join("presets.json")] {
        desk.home.set_env("CLAUDE_CODE_BRIDGE_PRESETS", &file);
        let (mut mcp, cwd) = (Mcp::start(&desk.home, &["--tools", "jobs"]), &desk.home.project);
        let refused = mcp.error("start", json!({"task": "x", "cwd": cwd, "preset": "review"}));
        assert_has(&refused, file.to_str().unwrap());
        let start = json!({"task": "x", "cwd": cwd, "model": "opus", "instructions": "i", "synthetic": true});
        let job = mcp.call("start", start);
        mcp.job(&job, "completed");
    }
}

#[test]
fn an_agents_write_task_gets_a_worktree_and_stays_in_the_inbox_for_review() {
    let desk = Desk::with_commits("");
    let mut mcp = Mcp::start(&desk.home, &[]);
    let mut run = |options: Value| {
        let mut given = json!({"workdir": desk.home.project, "prompt": "p", "mode": "write"});
        given.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        let id = mcp.call("submit_cc_task", given)["task_id"].take();
        desk.until(id.as_str().unwrap(), "COMPLETED");
        mcp.call("get_cc_task", json!({"task_id": id}))
    };
    desk.api.script([bash("echo more >> a")]);
    let task = run(json!({}));
    assert_eq!(task["changed_files"], json!([{"path": "a", "insertions": 1, "deletions": 0}]));
    assert_eq!(desk.home.read("proj/a"), "one\n");
    let in_place = run(json!({"worktree": false, "after": task["task_id"], "at": "now"}));
    assert_has(in_place["note"].as_str().unwrap(), "only once that is merged");
    let inbox = desk.home.json(&[]);
    assert_eq!(
        Vec::from_iter(list(&inbox["items"]).iter().map(|it| &it["task_id"])),
        [&task["task_id"]]
    );
    assert_has(
        &mcp.error("submit_cc_task", json!({"workdir": "/", "prompt": "p", "check": "id"})),
        "check",
    );
}
