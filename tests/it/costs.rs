//! What calls cost, held against Claude Code's own figure and against ccusage.

use std::sync::atomic::{AtomicU32, Ordering};

use jiff::{Timestamp, ToSpan};

use crate::prelude::*;
use crate::support::api::{Api, billed};
use crate::support::{CCUSAGE, claude};

#[track_caller]
fn assert_same_cost(ours: &Value, theirs: f64) {
    let ours = ours["cost_usd"].as_f64().unwrap_or_else(|| panic!("no cost in {ours}"));
    assert!((ours - theirs).abs() < 1e-6 && theirs > 0.0, "{ours} against {theirs}");
}

/// No two counts are the same, so that two wrong prices cannot cancel out.
fn usage(more: Value) -> Value {
    let lifetimes = json!({"ephemeral_5m_input_tokens": 3100, "ephemeral_1h_input_tokens": 5300});
    let mut usage = json!({
        "input_tokens": 1100, "output_tokens": 700, "cache_read_input_tokens": 19_000,
        "cache_creation_input_tokens": 8400, "cache_creation": lifetimes,
    });
    usage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    usage
}

/// Runs `claude -p`, and returns its result.
fn run(home: &Home, api: &Api, words: &[&str]) -> Value {
    let mut command = claude::command(home, api, &home.project);
    command.env("CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP", "1").args([
        "-p",
        "--output-format",
        "json",
    ]);
    Output::of(command.args(words)).ok().parse().unwrap()
}

fn session_row(home: &Home, id: &Value) -> Value {
    list(&home.json(&["tokens", "--by", "session"])["rows"])
        .iter()
        .find(|row| row["key"] == *id)
        .unwrap()
        .clone()
}

/// A transcript's line for one call.
fn call_line(model: &str, cwd: &str, at: Timestamp, usage: Value) -> Value {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let id = format!("msg_{:024}", NEXT.fetch_add(1, Ordering::Relaxed));
    let message = json!({"id": id, "model": model, "usage": usage});
    json!({"type": "assistant", "timestamp": format!("{at:.3}"), "cwd": cwd, "version": "2.1.358", "requestId": id, "message": message})
}

fn write_session(home: &Home, name: &str, lines: &[Value]) {
    home.write(
        &format!(".claude/projects/p/{name}.jsonl"),
        &lines.iter().map(|line| format!("{line}\n")).collect::<String>(),
    );
}

fn spend(home: &Home, session: &str, model: &str, output: u64) {
    write_session(
        home,
        session,
        &[call_line(model, "/p", Timestamp::now(), json!({"output_tokens": output}))],
    );
}

#[test]
fn each_model_and_kind_of_call_costs_what_claude_code_says() {
    let (home, api) = (Home::new(), Api::start());
    let _daemon = home.daemon();
    let prices: Value = toml::from_str(include_str!("../../src/config/prices.toml")).unwrap();
    let listed = list(&prices["prices"]).iter().map(|price| price["model"].as_str().unwrap());
    let listed = listed.filter(|model| model.starts_with("claude-"));
    // The CLI knows these two only by their dates.
    let dated = |model| {
        if matches!(model, "claude-opus-4" | "claude-sonnet-4") {
            format!("{model}-20250514")
        } else {
            model.into()
        }
    };
    let advice = json!([{"type": "advisor_message", "model": "claude-opus-4-5", "input_tokens": 13_000, "output_tokens": 900}]);
    let kinds = [
        json!({}),
        json!({"speed": "fast", "input_tokens": 2300}),
        json!({"inference_geo": "us", "output_tokens": 1700, "server_tool_use": {"web_search_requests": 3}}),
        json!({"cache_read_input_tokens": 90_500}),
        json!({"cache_read_input_tokens": 90_501, "speed": "fast", "inference_geo": "us", "iterations": advice}),
    ];
    let read = tool("Read", json!({"file_path": home.write("proj/a", "text")}));
    for model in ["default", "opus[1m]", "fable", "sonnet", "haiku"]
        .map(String::from)
        .into_iter()
        .chain(listed.map(dated))
    {
        let calls = kinds.iter().map(|kind| billed(read.clone(), usage(kind.clone())));
        api.script(calls.chain([billed(say("done"), usage(json!({"output_tokens": 17})))]));
        let result = run(&home, &api, &["go", "--model", &model]);
        let row = session_row(&home, &result["session_id"]);
        println!("{model}: {row}");
        assert_same_cost(&row, result["total_cost_usd"].as_f64().unwrap());
        assert_eq!(json!([row["calls"], row["web_searches"]]), json!([kinds.len() + 2, 3]));
    }
}

#[test]
fn sub_agents_resumes_compaction_and_forks_cost_what_claude_code_says() {
    let (home, api) = (Home::new(), Api::start());
    home.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash", "WebSearch"]}}"#);
    let daemon = home.daemon();
    let search = || tool("WebSearch", json!({"query": "what is new"}));
    api.script([api::agent(), search()]);
    api.script_agent([bash("true"), say("helped")]);
    let id = run(&home, &api, &["go", "--name", "the first"])["session_id"].take();
    let resume = |words: &[&str]| {
        api.script([search()]);
        run(&home, &api, &[words, &["--resume", id.as_str().unwrap()]].concat())["total_cost_usd"]
            .as_f64()
            .unwrap()
    };
    let mut original = 0.0;
    for prompt in ["more", "/compact", "more"] {
        original = resume(&[prompt]);
        assert_same_cost(&session_row(&home, &id), original);
    }
    // Claude Code's figure for a fork includes its original's.
    let with_fork = resume(&["another way", "--fork-session"]);
    let check = || {
        let report = home.json(&["tokens"]);
        assert_same_cost(&report["totals"], with_fork);
        assert_eq!(
            (api::counts_of(&report["totals"]), &report["sessions_without_side_calls"]),
            (api.bill(), &json!(0))
        );
        assert_same_cost(&session_row(&home, &id), original);
        assert_same_cost(&home.json(&["status"])["spending"]["month"], with_fork);
    };
    check();
    assert_has(&home.cli(&["tokens", "--by", "session"]).ok(), "the first");
    drop(daemon);
    std::fs::remove_dir_all(home.path.join(".local/state")).unwrap();
    let _daemon = home.daemon();
    check();
}

#[test]
fn a_side_question_is_named_as_missing_until_its_session_exits() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([say("finished")]);
    let (name, session) = (
        claude.name(),
        ctrl.session("its cost", |session| session["cost_usd"].as_f64() > Some(0.0)),
    );
    assert_has(&home.cli(&["show", &name]).ok(), "at API prices");
    claude.api.script([say("by the way")]);
    claude.submit("/btw what is this");
    claude.terminal.shows("by the way");
    claude.terminal.press_until("Escape", || !claude.terminal.screen().contains("by the way"));
    assert_has(&home.cli(&["tokens"]).ok(), "are missing for 1 session");
    assert_ne!(api::counts_of(&home.json(&["tokens"])["totals"]), claude.api.bill());
    signal(claude.terminal.pid, Signal::TERM);
    ctrl.until("the side call", |state| state["tokens"] == claude.api.bill()["output"]);
    let row = session_row(&home, &session["id"]);
    assert_eq!((api::counts_of(&row), &row["name"]), (claude.api.bill(), &json!(name)));
    assert!(!home.cli(&["tokens"]).ok().contains("missing"));
}

#[test]
fn side_calls_are_billed_at_their_own_rate() {
    let (home, api) = (Home::new(), Api::start());
    home.write(".claude/settings.json", r#"{"permissions": {"allow": ["WebSearch"]}}"#);
    let _daemon = home.daemon();
    let search = || tool("WebSearch", json!({"query": "what is new"}));
    let (plain, fast, long) =
        (json!({}), json!({"speed": "fast"}), json!({"cache_read_input_tokens": 150_000}));
    for (model, side, last) in
        [("haiku", &long, &plain), ("opus", &plain, &fast), ("opus", &fast, &fast)]
    {
        // The search's own call comes second, and is in no transcript.
        api.script([
            search(),
            billed(say("found"), usage(side.clone())),
            billed(say("done"), usage(last.clone())),
        ]);
        let result = run(&home, &api, &["go", "--model", model]);
        let row = session_row(&home, &result["session_id"]);
        assert_eq!(row["calls"], 2, "{row}");
        assert_same_cost(&row, result["total_cost_usd"].as_f64().unwrap());
    }
}

#[test]
fn every_difference_from_ccusage_has_its_reason() {
    let at = "2026-12-01T10:00:00Z".parse().unwrap();
    let line = |model: &str, more: Value| call_line(model, "/p", at, usage(more));
    let opus = |more: Value| line("claude-opus-4-6", more);
    let mut first = opus(json!({}));
    first.as_object_mut().unwrap().remove("requestId");
    let mut second = first.clone();
    second["timestamp"] = "2026-12-01T10:00:01.000Z".into();
    let counts = json!({"inputTokens": 1100, "outputTokens": 1700, "cacheReadInputTokens": 19_000, "cacheCreationInputTokens": 8400, "cacheCreationEphemeral1hInputTokens": 5300});
    let total = json!({"type": "cost-state", "startTime": 0, "totalDuration": 1, "modelUsage": {"claude-opus-4-6": counts}});
    const ONE: f64 = 0.104875;
    // Each case has how many more output tokens and dollars ccusage reports.
    let cases = [
        ("both cache lifetimes are the same", vec![opus(json!({}))], 0, 0.0),
        ("so is fast mode", vec![opus(json!({"speed": "fast"}))], 0, 0.0),
        ("it counts each line of a message that has no request id", vec![first, second], 700, ONE),
        ("it lacks side calls", vec![opus(json!({})), total], -1000, -0.025),
        (
            "it lacks the surcharge for US-only inference",
            vec![opus(json!({"inference_geo": "us"}))],
            0,
            -ONE / 10.0,
        ),
        (
            "it lacks web searches",
            vec![opus(json!({"server_tool_use": {"web_search_requests": 2}}))],
            0,
            -0.02,
        ),
        (
            "offline, it takes a model that it does not know as free",
            vec![line("claude-opus-5-6", json!({}))],
            0,
            -0.0801,
        ),
        (
            "it bills Sonnet 4.5 more above 200,000 tokens, and Claude Code does not",
            vec![line("claude-sonnet-4-5", json!({"input_tokens": 300_000}))],
            0,
            0.3,
        ),
    ];
    for (reason, lines, more_output, more_dollars) in cases {
        let home = Home::new();
        write_session(&home, "s", &lines);
        let (_daemon, ours) = (home.daemon(), home.json(&["tokens"])["totals"].take());
        let theirs: Value =
            Output::of(home.command(CCUSAGE).args(["claude", "daily", "--offline", "--json"]))
                .ok()
                .parse()
                .unwrap();
        let difference = |own: &str, other: &str| {
            theirs["totals"][other].as_f64().unwrap() - ours[own].as_f64().unwrap()
        };
        assert_eq!(difference("output", "outputTokens") as i64, more_output, "{reason}");
        assert!(
            (difference("cost_usd", "totalCost") - more_dollars).abs() < 1e-6,
            "{reason}: {ours} {theirs}"
        );
    }
}

#[test]
fn a_model_with_no_price_is_unknown_and_a_new_price_corrects_the_past() {
    let home = Home::new();
    spend(&home, "a", "claude-opus-5-6", 100_000);
    spend(&home, "b", "mystery", 1_000_000);
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    let report = home.json(&["tokens", "--by", "model"]);
    assert_eq!(
        json!([
            report["totals"]["cost_usd"],
            report["totals"]["known_cost_usd"],
            report["unpriced_models"]
        ]),
        json!([null, 2.0, ["mystery"]])
    );
    assert_has(&home.cli(&["tokens", "--by", "model", "--csv"]).ok(), ",unknown,");
    for command in ["tokens", "status", "waybar --once --format {cost_today}"] {
        assert_has(&home.cli(&command.split(' ').collect::<Vec<_>>()).ok(), "$2.00 + unknown");
    }
    home.configure("[[prices]]\nmodel = 'mystery'\noutput = 7\n[[prices]]\nmodel = 'claude-opus-5-6'\noutput = 10");
    ctrl.until("the new prices", |state| state["spending"]["today"]["cost_usd"] == 8.0);
    assert_same_cost(&home.json(&["tokens"])["totals"], 8.0);
    Terminal::open(&home, &home.cli_command(&["top"]), (80, 24)).shows("tokens today, $8.00");
    assert!(!home.cli(&["tokens"]).ok().contains("would have charged"));
    home.write(".claude.json", r#"{"oauthAccount": {}}"#);
    assert_has(&home.cli(&["tokens"]).ok(), "what the API would have charged");
}

#[test]
fn reports_group_by_two_keys_and_by_window_and_a_project_includes_its_worktrees() {
    let home = Home::new();
    home.git(&["commit", "-q", "--allow-empty", "-m", "first"]);
    home.git(&["worktree", "add", "-q", "../elsewhere"]);
    let start: Timestamp = "2026-12-01T22:10:00Z".parse().unwrap();
    let calls = [
        ("proj", 0),
        ("elsewhere", 60),
        ("proj/.claude/worktrees/gone", 280),
        ("other", 295),
        ("proj", 900),
    ];
    for (index, (folder, minutes)) in calls.into_iter().enumerate() {
        let (cwd, usage) = (home.path.join(folder), json!({"output_tokens": 10_000 << index}));
        write_session(
            &home,
            &index.to_string(),
            &[call_line(
                "claude-opus-5-6",
                cwd.to_str().unwrap(),
                start + minutes.minutes(),
                usage,
            )],
        );
    }
    let _daemon = home.daemon();
    let rows = |words: &[&str]| {
        let report = home.json(&[&["tokens", "--by"], words].concat());
        let row = |row: &Value| {
            format!(
                "{} {}",
                row["key"].as_str().unwrap().replace(home.path.to_str().unwrap(), "~"),
                row["cost_usd"]
            )
        };
        list(&report["rows"]).iter().map(row).collect::<Vec<_>>()
    };
    assert_eq!(
        rows(&["day,project"]),
        ["2026-12-01 ~/proj 0.6", "2026-12-02 ~/proj 4.0", "2026-12-02 ~/other 1.6"]
    );
    std::fs::remove_dir_all(home.path.join("elsewhere")).unwrap();
    assert_eq!(rows(&["Project, month"]), ["~/proj 2026-12 4.6", "~/other 2026-12 1.6"]);
    assert_eq!(rows(&["month", "--project", "elsewhere"]), ["2026-12 0.4"]);
    assert_eq!(
        rows(&["window"]),
        ["2026-12-01 22:00 1.4", "2026-12-02 03:00 1.6", "2026-12-02 13:00 3.2"]
    );
    assert_eq!(
        rows(&["window", "--project", "proj"]),
        ["2026-12-01 22:00 1.4", "2026-12-02 13:00 3.2"]
    );
    assert!(
        home.cli(&["tokens", "--by", "day,project", "--csv"])
            .ok()
            .starts_with("day,project,input,")
    );
    assert_has(&home.cli(&["tokens", "--by", "day,day"]).fails(2), "one or two of");
}

#[test]
fn a_budget_gets_one_notice_and_once_it_is_spent_tasks_wait() {
    let mut desk = Desk::without_daemon(Home::new());
    // It is one in the morning, so nearly all of the day is ahead.
    let west = (Timestamp::now().as_second() - 3600).rem_euclid(86_400);
    desk.home.set_env("TZ", format!("TEST{}:{:02}", west / 3600, west / 60 % 60));
    desk.home.configure("budget.daily_usd = 10");
    let (home, screen) = (&desk.home, Screen::start(&desk.home));
    let daemon = home.daemon();
    spend(home, "a", "claude-opus-5-6", 200_000);
    assert_has(
        &screen.card("will not last").body,
        "daily budget of $10.00 is at 40%. At this pace it runs out",
    );
    for command in [&["status"][..], &["usage"]] {
        assert_has(&home.cli(command).ok(), "daily budget: $4.00 of $10.00, 17%/h, runs out");
    }
    let task = desk.until(&desk.queue(&[]), "COMPLETED");
    assert_same_cost(&session_row(home, &task["session_id"]), task["cost_usd"].as_f64().unwrap());
    assert_eq!(session_row(home, &task["session_id"])["name"], task["task_id"]);
    let resets_at = home.json(&["usage"])["budgets"][0]["resets_at"].take();
    assert_eq!(desk.until(&desk.queue(&["--at", "reset"]), "scheduled")["start_at"], resets_at);

    drop(daemon);
    spend(home, "b", "claude-opus-5-6", 400_000);
    let _daemon = home.daemon();
    home.json(&["tokens"]);
    let id = desk.queue(&[]);
    assert_eq!(desk.until(&id, "budget_spent")["resume_at"], resets_at);
    home.cli(&["config", "set", "budget.daily_usd", "1000"]).ok();
    desk.until(&id, "COMPLETED");
    spend(home, "c", "a-model-of-next-year", 1);
    home.json(&["tokens"]);
    assert_has(&home.cli(&["status"]).ok(), "+ unknown of $1,000.00");
    assert_eq!(screen.all().iter().filter(|card| card.body.contains("daily budget")).count(), 1);
}

/// As Claude Code 2.1.296 writes them: the fork goes on from the original's total, and does not say so.
#[test]
fn an_unmarked_forks_total_does_not_count_the_originals_calls_again() {
    let home = Home::new();
    let (_daemon, started) = (home.daemon(), jiff::Timestamp::now().as_millisecond() - 5000);
    for (session, output, total) in [("fork", 20, 120), ("original", 100, 100)] {
        let at = jiff::Timestamp::from_millisecond(started + total).unwrap().to_string();
        let message =
            json!({"id": session, "model": "claude-opus-5-6", "usage": {"output_tokens": output}});
        let call =
            json!({"type": "assistant", "sessionId": session, "timestamp": at, "message": message});
        let usage = json!({"claude-opus-5-6": {"outputTokens": total}});
        let state = json!({"type": "cost-state", "sessionId": session, "startTime": started, "totalDuration": total, "modelUsage": usage});
        home.write(&format!(".claude/projects/-p/{session}.jsonl"), &format!("{call}\n{state}\n"));
        assert_eq!(home.json(&["tokens"])["totals"]["output"], 120, "with the {session}");
    }
}

#[test]
fn a_total_that_does_not_split_its_cache_writes_counts_none_twice() {
    let (home, at) = (Home::new(), Timestamp::now());
    let writes = json!({"cache_creation_input_tokens": 900, "cache_creation": {"ephemeral_1h_input_tokens": 900}});
    let models = json!({"claude-opus-4-5": {"cacheCreationInputTokens": 950}});
    let total = json!({"type": "cost-state", "startTime": at.as_millisecond() - 1000, "totalDuration": 1, "modelUsage": models});
    write_session(&home, "s", &[call_line("claude-opus-4-5", "/p", at, writes), total]);
    let _daemon = home.daemon();
    assert_eq!(home.json(&["tokens"])["totals"]["cache_write"], 950);
}
