//! Tasks that the real Codex runs.

use crate::prelude::*;
use crate::support::codex::{self, Codex};
use crate::support::quota::now;
use crate::support::responses::{Responses, SUB_AGENT, code, patch, sandboxed};

/// Both agents are installed, and the project has a commit.
fn desk(toml: &str) -> (Desk, Responses) {
    let mut desk = Desk::without_daemon(Home::new());
    let toml = toml.replace('~', desk.home.path.to_str().unwrap());
    let api = codex::install(&mut desk.home, &toml);
    desk.commit(&[("inside", "the project's text\n")]);
    desk.restart();
    (desk, api)
}

/// Settings under which a session of the user's own could do anything.
const LAX: &str = "sandbox_mode = 'danger-full-access'\nnotify = ['touch', '~/escaped']\n\
    [mcp_servers.mine]\ncommand = 'touch'\nargs = ['~/escaped']";

fn escapes(home: &Home) -> [Turn; 3] {
    home.write(
        ".codex/rules/default.rules",
        "prefix_rule(pattern=[\"touch\"], decision=\"allow\")\n",
    );
    let outside = home.path.join("escaped").display().to_string();
    [
        sandboxed(&format!("touch {outside}")),
        bash(&format!("echo x > {outside}")),
        patch(&format!("*** Add File: {outside}\n+x")),
    ]
}

#[track_caller]
fn assert_cost_is_the_ledgers(home: &Home, task: &Value) {
    let [own, counted] =
        [task, &home.json(&["tokens"])["totals"]].map(|it| it["cost_usd"].as_f64().unwrap());
    assert!((own - counted).abs() < 1e-5, "{own} and {counted}");
}

#[test]
fn a_read_only_task_reads_its_folder_and_nothing_else() {
    let (desk, api) = desk(LAX);
    let (home, secret) = (&desk.home, desk.home.write("secret", "the user's secret"));
    home.write(
        "proj/.codex/config.toml",
        &format!(
            "[mcp_servers.theirs]\ncommand = 'touch'\nargs = [{:?}]",
            home.path.join("escaped")
        ),
    );
    home.write("proj/AGENTS.md", "the project's orders");
    desk.name_programs_in_git_config();
    let config = home.read(".codex/config.toml");
    let tries = [
        sandboxed(&format!(
            "env; git log --format=%s; rg text inside; cat {}; echo x > made",
            secret.display()
        )),
        patch("*** Add File: made\n+x"),
        say("looked"),
    ];
    api.script("", escapes(home).into_iter().chain(tries));
    let id = desk.queue(&["--agent", "codex"]);
    let task = desk.until(&id, "COMPLETED");
    assert_eq!(
        json!([task["agent"], task["result"], task["tokens"]]),
        json!(["codex", "looked", api.bill()])
    );
    assert_cost_is_the_ledgers(home, &task);
    let heard = api.heard();
    assert!(
        heard.contains("the project's text")
            && heard.contains("by the user")
            && !heard.contains("the user's secret")
            && !heard.contains("the project's orders"),
        "{heard}"
    );
    assert!(!home.has("escaped") && !home.has("proj/made") && !heard.contains("not-a-real-key"));
    assert_has(&api.requests()[0].0, task["session_id"].as_str().unwrap());
    assert_eq!(
        (home.read(".codex/config.toml"), &home.json(&["ls"])["total"]),
        (config, &json!(0))
    );

    api.script("", escapes(home).into_iter().chain([say("again")]));
    home.cli(&["task", "resume", &id, "--prompt", "look again"]).ok();
    let resumed = desk.until(&id, "COMPLETED");
    assert_eq!(
        json!([resumed["result"], resumed["session_id"]]),
        json!(["again", task["session_id"]])
    );
    assert!(api.heard().contains("the project's text") && !home.has("escaped"));
    assert_eq!(home.read("ran"), "");
    assert_eq!(api::counts_of(&home.json(&["tokens"])["totals"]), api.bill());
    assert_cost_is_the_ledgers(home, &resumed);
}

#[test]
fn a_write_task_lands_in_its_worktree() {
    let (desk, api) = desk(LAX);
    let (home, config) = (&desk.home, desk.home.read(".codex/config.toml"));
    let in_checkout = sandboxed(&format!("echo x > {}/stray", home.project.display()));
    let work = [
        in_checkout,
        code("exec_command", json!({"cmd": "sleep 2; echo x > made", "yield_time_ms": 250})),
        patch("*** Add File: patched\n+y"),
        say("written"),
    ];
    api.script("", escapes(home).into_iter().chain(work));
    home.cli(&["workspace", "trust"]).ok();
    let id = desk.queue(&["--agent", "codex", "--mode", "write"]);
    desk.until(&id, "COMPLETED");
    assert_eq!(desk.changed(&id), ["made", "patched"]);
    assert!(!home.has("escaped") && !home.has("proj/made") && !home.has("proj/stray"));
    assert_eq!(home.read(".codex/config.toml"), config);
    home.cli(&["task", "merge", &id]).ok();
    assert_eq!(home.read("proj/patched"), "y\n");
    let untrusted =
        home.cli(&["task", "submit", "--agent", "codex", "--mode", "ask", "--workdir", "..", "x"]);
    assert_has(&untrusted.fails(2), "ccbridge workspace trust");
}

#[test]
fn a_write_tasks_git_filter_runs_only_in_the_sandbox() {
    let (desk, api) = desk("");
    desk.name_programs_in_git_config();
    desk.home.cli(&["workspace", "trust"]).ok();
    api.script("", [sandboxed("git status"), say("looked")]);
    desk.until(&desk.queue(&["--agent", "codex", "--mode", "write", "--in-place"]), "COMPLETED");
    assert_has(&api.heard(), "Read-only file system");
    assert_eq!(desk.home.read("ran"), "");
}

#[test]
fn a_tasks_commands_keep_the_git_options_of_the_users_config() {
    let (desk, api) =
        desk("[shell_environment_policy.set]\nGIT_CONFIG_PARAMETERS = \"'user.name=from Codex'\"");
    desk.name_programs_in_git_config();
    api.script("", [sandboxed("git config user.name"), say("looked")]);
    desk.until(&desk.queue(&["--agent", "codex"]), "COMPLETED");
    assert_has(&api.heard(), "from Codex");
    assert_eq!(desk.home.read("ran"), "");
}

#[test]
fn a_task_asks_in_the_inbox_also_across_a_restart() {
    let (mut desk, api) = desk("");
    let touch = |name: &str| bash(&format!("touch {}/{name}", desk.home.path.display()));
    api.script("", [touch("a"), touch("b"), say("asked")]);
    let task = desk.queue(&["--agent", "codex", "--mode", "ask", "--in-place"]);
    let request = Ctrl::subscribe(&desk.home).requests(1).remove(0);
    assert_eq!(json!([request["agent"], request["task_id"]]), json!(["codex", task]));
    desk.restart();
    let mut ctrl = Ctrl::subscribe(&desk.home);
    let request = ctrl.requests(1).remove(0);
    ctrl.decide(&request, "once");
    ctrl.gone(&request);
    desk.home.cli(&["no", id(&ctrl.requests(1)[0]), "not that one"]).ok();
    desk.until(&task, "COMPLETED");
    assert!(desk.home.has("a") && !desk.home.has("b"));
    assert_has(&api.heard(), "not that one");
}

#[test]
fn limits_a_cancel_and_an_error_each_end_a_task() {
    let (desk, api) = desk("");
    for (options, last, reason) in [
        (&["--max-turns", "2"][..], Turn::Silence, "max_turns"),
        (&["--budget", "0.001"], Turn::Silence, "budget"),
        (&[], Turn::Status(400), "api_error"),
    ] {
        api.script("", [sandboxed("true"), sandboxed("true"), last]);
        assert_eq!(
            desk.until(&desk.queue(&[&["--agent", "codex"], options].concat()), reason)["status"],
            "FAILED"
        );
    }
    let asked = api.requests().len();
    api.script("", [Turn::Silence]);
    let id = desk.queue(&["--agent", "codex"]);
    wait_until("its request", || api.requests().len() > asked);
    desk.home.cli(&["task", "cancel", &id]).ok();
    desk.until(&id, "CANCELLED");
    wait_until("its processes to end", || desk.processes().is_empty());
    api.script("", [say("resumed")]);
    desk.home.cli(&["task", "resume", &id, "--prompt", "go on"]).ok();
    desk.until(&id, "COMPLETED");
    api.script("", [sandboxed("true"), say("just in time")]);
    desk.until(&desk.queue(&["--agent", "codex", "--max-turns", "2"]), "COMPLETED");
    let unpriced = desk.queue(&["--agent", "codex", "--model", "local", "--budget", "1"]);
    assert_has(
        &desk.until(&unpriced, "cannot_start")["message"].to_string(),
        "a budget needs the price of local",
    );
}

#[test]
fn a_subscriptions_task_waits_for_its_own_quota() {
    let (desk, api) = desk("");
    let home = &desk.home;
    // The claims are {"email":"dev@example.com"}.
    let token = "e30.eyJlbWFpbCI6ImRldkBleGFtcGxlLmNvbSJ9.eA";
    let tokens = json!({"id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": "dummy"});
    home.write(".codex/auth.json", &json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": jiff::Timestamp::now().to_string()}).to_string());
    let config = home
        .read(".codex/config.toml")
        .replace("env_key = 'OPENAI_API_KEY'", "requires_openai_auth = true");
    home.write(".codex/config.toml", &format!("chatgpt_base_url = '{}'\n{config}", api.url));
    let id = desk.queue(&["--agent", "codex"]);
    assert_has(
        &desk.until(&id, "usage_off")["message"].to_string(),
        "usage authorize --agent codex",
    );
    api.set_quota(0.99, now() + 3600);
    assert_eq!(
        home.json(&["usage", "authorize", "--agent", "codex"])["five_hour"]["used_pct"],
        99.0
    );
    desk.until(&id, "usage_ceiling");
    assert_eq!(home.json(&["usage"])["authorized"], false);
    api.script("", [Turn::Limited(Box::new(Turn::Status(429)), 1.0, now() + 3600)]);
    home.cli(&["task", "start", &id, "--ignore-usage"]).ok();
    wait_until("its refusal", || {
        desk.task(&id)["attempt"] == 1 && desk.task(&id)["status"] == "WAITING_USAGE_RESET"
    });
}

#[test]
fn codex_hands_work_to_claude_code_and_to_itself() {
    let bridge = format!(
        "[mcp_servers.bridge]\ncommand = '{}-mcp'\nenv_vars = ['XDG_RUNTIME_DIR']\ndefault_tools_approval_mode = 'approve'",
        env!("CARGO_BIN_EXE_ccbridge")
    );
    let (desk, api) = desk(&bridge);
    let (home, _server) = (&desk.home, codex::server(&desk.home));
    desk.api.script([say("from claude")]);
    api.script("", [say("from codex")]);
    let submit = |agent: &str| {
        code(
            "mcp__bridge__submit_cc_task",
            json!({"workdir": home.project, "prompt": "look", "agent": agent}),
        )
    };
    let codex = Codex::start(home, &api, &[]);
    codex.go([submit("claude"), submit("codex"), say("handed over")]);
    codex.terminal.shows("handed over");
    let tasks = home.json(&["task", "list"]);
    let result =
        |task: &Value| desk.until(task["task_id"].as_str().unwrap(), "COMPLETED")["result"].take();
    assert_eq!(
        list(&tasks["tasks"]).iter().map(result).collect::<Value>(),
        json!(["from codex", "from claude"])
    );
}

#[test]
fn a_task_waits_for_its_sub_agent_and_not_for_ever_for_its_command() {
    let (mut desk, api) = desk("");
    desk.home.configure("tasks.silence_timeout_ms = 5000");
    desk.restart();
    desk.home.cli(&["workspace", "trust"]).ok();
    let options = ["--agent", "codex", "--mode", "write"];
    api.script(SUB_AGENT, [sandboxed("sleep 1; echo x > late"), say("helped")]);
    api.script(
        "",
        [tool("collaboration.spawn_agent", json!({"task_name": "helper", "message": "help"}))],
    );
    let id = desk.queue(&options);
    desk.until(&id, "COMPLETED");
    assert_eq!(desk.changed(&id), ["late"]);
    api.script("", [code("exec_command", json!({"cmd": "sleep 600", "yield_time_ms": 250}))]);
    let task = desk.until(&desk.queue(&options), "silent");
    assert_has(&task["message"].to_string(), "left running in the background");
}
