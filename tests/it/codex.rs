//! What is particular to Codex's sessions. `contract.rs` has what they share with Claude Code's.

use crate::prelude::*;
use crate::support::codex::{self, Codex};
use crate::support::quota::now;
use crate::support::responses::{SUB_AGENT, code, patch, sandboxed};

fn watch(home: &Home) -> (Process, Ctrl) {
    (home.daemon(), Ctrl::subscribe(home))
}

#[test]
fn a_wider_grant_is_saved_listed_and_taken_back() {
    let mut home = Home::new();
    let mcp = format!(
        "[mcp_servers.bridge]\ncommand = {:?}\nenv_vars = ['XDG_RUNTIME_DIR']",
        home.bin.join("ccbridge-mcp")
    );
    let api = codex::install(&mut home, &mcp);
    let (screen, (_daemon, mut ctrl), _server) =
        (Screen::start(&home), watch(&home), codex::server(&home));
    let (one, other) = (Codex::start(&home, &api, &[]), Codex::start(&home, &api, &[]));
    one.go([bash("touch a"), bash("touch a b"), say("first end")]);
    other.go([bash("touch a"), bash("touch c && touch d"), bash("touch c")]);
    let request = ctrl.requests(2).into_iter().find(|it| it["session_id"] == *one.id).unwrap();
    assert_eq!(
        json!([request["grants"][0]["covers"], request["grants"][0]["scope"]]),
        json!(["touch a * outside the sandbox", "user"])
    );
    assert_has(&home.cli(&["always", id(&request)]).fails(2), "Its grants are: rule");
    let granted = home.json(&["always", id(&request), "--grant", "rule"]);
    assert_eq!(
        json!([granted["delivery"], list(&granted["also_allowed"]).len()]),
        json!(["confirmed", 1])
    );
    ctrl.turn("first end");
    assert!(home.has("proj/b"));

    // The rule for `touch c` covers only a part of the other call.
    one.go([bash("touch c"), say("second end")]);
    let request = ctrl.requests(2).into_iter().find(|it| it["session_id"] == *one.id).unwrap();
    let card = wait_for("its card", || {
        screen
            .open()
            .into_iter()
            .find(|it| it.body.contains("touch c *") && !it.body.contains("touch d"))
    });
    screen.click(&card, card.actions.iter().find(|it| it.contains("rule")).unwrap());
    home.row(id(&request), |row| row["outcome"] == "always");
    ctrl.turn("second end");
    assert_eq!(ctrl.requests(1)[0]["hint"], "touch c && touch d");

    let before = home.read(".codex/config.toml");
    one.go([code("mcp__bridge__cancel_cc_task", json!({"task_id": "x"})), say("third end")]);
    let request = ctrl.request("task_id");
    assert_has(&home.cli(&["show", id(&request)]).ok(), "cancel_cc_task on MCP server bridge");
    home.cli(&["always", id(&request), "--grant", "rule"]).ok();
    ctrl.turn("third end");
    let rules = || list(&home.json(&["rules"])["rules"]).len();
    assert_eq!(rules(), 3);
    (0..3).for_each(|_| drop(home.cli(&["undo-last-allow"]).ok()));
    assert_eq!(
        (rules(), home.read(".codex/rules/default.rules"), home.read(".codex/config.toml")),
        (0, String::new(), before)
    );
}

#[test]
fn a_patch_that_waited_for_the_daemon_is_shown_as_a_diff() {
    let mut home = Home::new();
    let (api, file) = (codex::install(&mut home, ""), home.write("outside", "one\ntwo\n"));
    let _server = codex::server(&home);
    let codex = Codex::start(&home, &api, &[]);
    let edit = |from: &str, to: &str| {
        patch(&format!("*** Update File: {}\n@@\n-{from}\n+{to}", file.display()))
    };
    codex.go([edit("two", "three"), edit("three", "four"), say("patched")]);
    codex.terminal.shows("Would you like to");
    let (_daemon, mut ctrl) = watch(&home);
    let request = ctrl.request("~/outside");
    let shown = home.cli(&["show", id(&request)]).ok();
    for part in ["edits the file: +1 -1", "- two", "+ three"] {
        assert_has(&shown, part);
    }
    home.cli(&["always", id(&request), "--grant", "session"]).ok();
    ctrl.turn("patched");
    assert_eq!(home.read("outside"), "one\nfour\n");

    codex.go([patch(&format!("*** Add File: {}\n+new", home.write("other", "old\n").display()))]);
    let request = ctrl.request("~/other");
    assert_has(&request["preview"].to_string(), "(overwrites)");
    assert_has(&home.cli(&["show", id(&request)]).ok(), "- old");
}

#[test]
fn both_kinds_of_question_are_answered_and_a_sub_agent_asks_in_its_session() {
    let mut home = Home::new();
    let api = codex::install(&mut home, "");
    let (screen, (_daemon, mut ctrl), _server) =
        (Screen::start(&home), watch(&home), codex::server(&home));
    let codex = Codex::start(&home, &api, &[]);
    let open = json!({"questions": [{"title": "Which db?", "options": ["SQLite", "Postgres"]}]});
    codex.go([tool("request_user_input_async", open), say("meanwhile"), say("thanks")]);
    ctrl.turn("meanwhile");
    let request = ctrl.request("Which db?");
    home.cli(&["answer", id(&request), "2"]).ok();
    ctrl.turn("thanks");
    codex.terminal.shows("Re: Which db?");
    assert_has(&api.heard(), r#"\"answer\":\"Postgres\""#);
    assert_has(&home.cli(&["show", &codex.id]).ok(), "Which db? Postgres");

    api.script(SUB_AGENT, [bash("touch by-helper"), say("helped")]);
    codex.go([
        tool("collaboration.spawn_agent", json!({"task_name": "helper", "message": "help"})),
        say("delegated"),
    ]);
    ctrl.turn("delegated");
    let request = ctrl.request("touch by-helper");
    assert!(request["session_id"] == *codex.id && request["agent_name"].is_string(), "{request}");
    ctrl.session("its sub-agent", |it| it["agents"][0]["name"] == request["agent_name"]);
    codex.terminal.shows(codex::DIALOG);
    ctrl.decide(&request, "once");
    ctrl.session("rest", |it| it["state"] == "idle" && it["agents"].is_null());
    // Codex leaves a sub-agent's dialog drawn, where it would take the next prompt's keys.
    codex.terminal.press_until("Enter", || !codex.terminal.screen().contains(codex::DIALOG));
    assert!(home.has("proj/by-helper"));
    assert!(!home.cli(&["tokens"]).err.contains("could not be read"));

    let options = ["Red", "Blue"].map(|label| json!({"label": label, "description": "a colour"}));
    let asked = json!({"questions": [{"id": "colour", "header": "Colour", "question": "Which colour?", "options": options}]});
    api.script(&codex.id, [code("message_user__request_user_input", asked), say("planned")]);
    codex.submit("/plan paint it");
    let card = screen.card("Which colour?");
    screen.click(&card, card.actions.iter().find(|it| it.ends_with('2')).unwrap());
    ctrl.turn("planned");
    assert_has(&api.heard(), r#"\"answers\":[\"Blue\"]"#);
    assert_eq!(api::counts_of(&home.json(&["tokens", "--by", "session"])["rows"][0]), api.bill());
}

#[test]
fn the_server_may_come_late_or_restart_and_keeps_its_own_name() {
    let mut home = Home::new();
    let ((_daemon, mut ctrl), api) = (watch(&home), codex::install(&mut home, ""));
    for round in ["first", "second"] {
        let server = codex::server(&home);
        wait_until("the connection", || home.json(&["status"])["health"]["codex"]["state"] == "ok");
        let codex = Codex::start(&home, &api, &[]);
        codex.go([bash(&format!("touch {round}"))]);
        ctrl.request(round);
        let head = api.requests().pop().unwrap().0;
        assert!(
            head.contains("originator: codex-tui")
                && !head.contains("ccbridge")
                && !head.contains("daemon"),
            "{head}"
        );
        // The terminal would start a server of its own.
        signal(codex.terminal.pid, Signal::STOP);
        drop(server);
        ctrl.until("nothing", |state| state["total"] == 0 && list(&state["requests"]).is_empty());
        signal(codex.terminal.pid, Signal::KILL);
    }
    wait_until("no health", || home.json(&["status"])["health"]["codex"].is_null());
}

#[test]
fn a_session_on_no_shared_server_is_only_watched() {
    let mut home = Home::new();
    let api = codex::install(&mut home, "[features]\ndaemon_auto_start = false");
    let (_daemon, mut ctrl) = watch(&home);
    let codex = Codex::start(&home, &api, &[]);
    codex.go([bash("touch a"), say("on my own")]);
    let session = ctrl.session("work", |it| it["state"] == "busy");
    assert_eq!(
        json!([session["watch_only"], session["can"]]),
        json!([true, {"message": false, "interrupt": false}])
    );
    assert_has(&home.cli(&["ls"]).ok(), "can only be watched");
    assert_has(&home.cli(&["send", &codex.id, "hello"]).fails(2), "can only be watched");
    assert_has(&home.cli(&["doctor"]).out, "turns the shared app server off");
    codex.answer("y");
    ctrl.session("its end", |it| it["summary"] == "on my own");
    signal(codex.terminal.pid, Signal::KILL);
    ctrl.until("its exit", |state| state["total"] == 0);
}

#[test]
fn a_session_cannot_answer_for_its_user() {
    let mut home = Home::new();
    let api = codex::install(&mut home, "");
    let ((_daemon, mut ctrl), _server) = (watch(&home), codex::server(&home));
    let codex = Codex::start(&home, &api, &[]);
    let ccbridge = home.bin.join("ccbridge");
    codex.go([
        bash(&format!(
            "{0} workspace trust; env -u CODEX_THREAD_ID {0} workspace trust",
            ccbridge.display()
        )),
        say("tried"),
    ]);
    let request = ctrl.requests(1).remove(0);
    ctrl.decide(&request, "once");
    ctrl.turn("tried");
    assert_eq!(api.heard().matches("only a person may do this").count(), 2, "{}", api.heard());
    assert_eq!(home.json(&["workspace", "list"])["workspaces"], json!([]));
}

#[test]
fn each_response_counts_once_across_resumes_forks_and_the_archive() {
    let mut home = Home::new();
    let api = codex::install(&mut home, "");
    let _daemon = home.daemon();
    let exec = |arguments: &[&str]| {
        Output::of(&mut codex::command(&home, &[&["exec", "--json"], arguments].concat())).ok()
    };
    let reset = now() + 3600;
    api.script("", [sandboxed("true"), Turn::Limited(Box::new(say("one")), 0.42, reset)]);
    let started: Value = exec(&["go"]).lines().next().unwrap().parse().unwrap();
    let thread = started["thread_id"].as_str().unwrap();
    exec(&["resume", thread, "again"]);
    exec(&["fork", thread, "elsewhere"]);
    let report = home.json(&["tokens", "--by", "agent,model"]);
    assert_eq!((list(&report["rows"]).len(), &report["rows"][0]["calls"]), (1, &json!(4)));
    let bill = api.bill();
    assert_eq!(api::counts_of(&report["totals"]), bill);
    let prices = [("input", 8.0), ("output", 40.0), ("cache_write", 10.0), ("cache_read", 0.4)];
    let cost: f64 =
        prices.iter().map(|(kind, price)| bill[kind].as_f64().unwrap() * price / 1e6).sum();
    assert!((report["totals"]["cost_usd"].as_f64().unwrap() - cost).abs() < 1e-6, "{report}");
    Output::of(&mut home.sh("cp -r ~/.codex/sessions ~/.codex/archived_sessions")).ok();
    assert_eq!(home.json(&["tokens"])["totals"], report["totals"]);
    assert!(!home.cli(&["tokens"]).err.contains("could not be read"));
}

#[test]
fn a_sessions_limits_are_shown_with_a_forecast() {
    let mut home = Home::new();
    let api = codex::install(&mut home, "");
    let ((_daemon, mut ctrl), _server) = (watch(&home), codex::server(&home));
    let codex = Codex::start(&home, &api, &[]);
    codex.go([Turn::Limited(Box::new(say("one")), 0.75, now() + 3 * 3600)]);
    let usage = ctrl.until("its usage", |state| state["usage"]["status"] == "OK")["usage"].clone();
    assert_eq!(
        json!([usage["agent"], usage["five_hour"]["used_pct"], usage["weekly"]["used_pct"]]),
        json!(["codex", 75.0, 10.0])
    );
    assert!(usage["five_hour"]["forecast"]["runs_out_at"].is_i64(), "{usage}");
    assert_has(&home.cli(&["usage"]).ok(), "75%");
}

#[test]
fn a_machine_with_only_codex_is_set_up_and_its_files_stay_as_they_are() {
    let mut home = Home::new();
    let api = codex::install(&mut home, "");
    home.install();
    let files = || {
        Output::of(
            &mut home
                .sh("cd ~/.codex && find . -type f ! -path './tmp/*' | sort | xargs sha256sum"),
        )
        .ok()
    };
    let before = files();
    assert_has(&home.cli(&["setup"]).ok(), "Codex needs no hooks");
    let checks = home.cli(&["doctor"]).out;
    assert!(
        checks.contains("✓ codex-cli") && !checks.contains("hooks") && !home.has(".claude"),
        "{checks}"
    );
    home.cli(&["uninstall"]).ok();
    assert_eq!(files(), before);
    let _daemon = home.daemon();
    api.script("", [say("the result")]);
    assert_has(&home.cli(&["run", "look around"]).ok(), "the result");
    let (mut ctrl, mut selftest) =
        (Ctrl::subscribe(&home), Lines::of(&mut home.cli_command(&["selftest"])));
    let request = ctrl.request("A test of ccbridge");
    selftest.until("Nothing will run");
    ctrl.decide(&request, "once");
    selftest.until("Approved");
}

#[test]
fn a_stop_ends_the_running_command_and_a_session_keeps_its_own_terminal() {
    let mut home = Home::new();
    let api = codex::install(&mut home, "");
    let ((_daemon, mut ctrl), _server) = (watch(&home), codex::server(&home));
    let other = Codex::start(&home, &api, &["-C", "../proj"]);
    ctrl.session("its terminal", |it| it["pid"] == other.terminal.pid);
    let codex = Codex::start(&home, &api, &[]);
    ctrl.until("both terminals", |state| state["sessions"][1]["pid"] == codex.terminal.pid);
    signal(other.terminal.pid, Signal::KILL);
    let seconds = format!("600.{}", codex.terminal.pid);
    codex.go([sandboxed(&format!("exec sleep {seconds}"))]);
    ctrl.session("its command", |it| it["activity"].to_string().contains(&seconds));
    let sleepers = || crate::support::sshd::processes(&home, &seconds);
    wait_until("the command", || !sleepers().is_empty());
    assert_has(&home.cli(&["stop", &codex.id]).ok(), "has stopped");
    wait_until("its end", || sleepers().is_empty());
}
