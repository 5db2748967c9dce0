//! Usage and the gate, with the real CLI on a dummy subscription.

use crate::prelude::*;
use crate::support::quota::{log_in, now};

const NO_GRACE: &str = "[usage]\nreset_grace_ms = 0\n";

fn limited(turn: Turn, share: f64, reset: i64) -> Turn {
    Turn::Limited(Box::new(turn), share, reset)
}

#[test]
fn nothing_is_asked_or_started_until_a_person_says_so() {
    let (mut desk, quota) = Desk::subscribed("");
    quota.set(89.9, now() + 3600);
    let hooks = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ~/hooked"}]}]}});
    desk.home.write(".claude/settings.json", &hooks.to_string());
    let id = desk.submit_trusted("ask", []);
    let held = desk.until(&id, "usage_off");
    assert_eq!((&held["status"], &held["payer"]), (&json!("QUEUED"), &json!("subscription")));
    assert_has(held["message"].as_str().unwrap(), "ccbridge usage authorize");
    assert_has(&desk.home.cli(&["usage", "refresh"]).fails(2), "authorize");
    assert_eq!((quota.requests(), &desk.home.json(&["usage"])["status"]), (0, &json!("UNKNOWN")));
    desk.home.cli(&["task", "cancel", &id]).ok();

    let shown = desk.home.cli(&["usage", "authorize"]).ok();
    ["five-hour  89.9%  ███", "weekly", "opus", "resets "]
        .iter()
        .for_each(|text| assert_has(&shown, text));
    assert!(
        !desk.home.has("hooked")
            && !desk.home.has(".claude/projects")
            && desk.api.requests().is_empty()
    );
    let state = desk.home.json(&["ls"]);
    assert_eq!(
        (&state["usage"]["five_hour"]["used_pct"], &state["usage"]["status"], &state["entries"]),
        (&json!(89.9), &json!("OK"), &json!([]))
    );
    assert_eq!(
        desk.home.cli(&["waybar", "--once", "--plain", "--format", "{five_hour}"]).ok(),
        "89%\n"
    );
    desk.until(&desk.queue(&[]), "COMPLETED");
    desk.restart();
    desk.home.cli(&["usage", "refresh"]).ok();
    assert_eq!(quota.requests(), 1);

    desk.home.cli(&["usage", "revoke"]).ok();
    let id = desk.queue(&[]);
    desk.until(&id, "usage_off");
    desk.home.cli(&["task", "start", &id, "--ignore-usage"]).ok();
    desk.until(&id, "COMPLETED");
}

#[test]
fn at_the_ceiling_a_task_waits_for_the_reset_and_a_new_reading() {
    let (mut desk, quota) = Desk::subscribed(NO_GRACE);
    let (id, reset) = {
        let screen = Screen::start(&desk.home);
        // A daemon that started with no bus looks for one only after a pause.
        desk.daemon = None;
        desk.daemon = Some(desk.home.daemon());
        let reset = now() + 12;
        quota.set(90.0, reset);
        desk.home.cli(&["usage", "authorize"]).ok();
        screen.card("five-hour window is at 90%");
        (desk.queue(&[]), reset)
    };
    let waiting = desk.until(&id, "WAITING_USAGE_RESET");
    assert_eq!((&waiting["resume_at"], &waiting["attempt"]), (&json!(reset), &json!(0)));
    quota.set(1.0, now() + 18_000);
    desk.age_usage();
    assert_eq!(desk.until(&id, "COMPLETED")["attempt"], 1);
    assert!(desk.task(&id)["logs"][0]["started_at"].as_i64() >= Some(reset));
    assert_eq!(
        desk.events(&id),
        ["TASK_WAITING_USAGE_RESET", "USAGE_AVAILABLE", "TASK_RESUMED", "TASK_COMPLETED"]
    );
    assert_eq!(quota.requests(), 2);
}

#[test]
fn a_429_or_a_ceiling_in_mid_task_continues_the_same_session_after_the_reset() {
    for (turn, share) in [(Turn::Status(429), 1.0), (bash("echo step >> steps"), 0.93)] {
        let (mut desk, quota) = Desk::subscribed(NO_GRACE);
        quota.set(10.0, now() + 3600);
        desk.home.cli(&["usage", "authorize"]).ok();
        let id = desk.submit_trusted(
            "write",
            [bash("echo first >> steps"), limited(turn, share, now() + 8), Turn::Silence],
        );
        let waiting = desk.until(&id, "WAITING_USAGE_RESET");
        desk.api.script([say("finished")]);
        desk.age_usage();
        let done = desk.until(&id, "COMPLETED");
        assert_eq!(
            (&done["session_id"], &done["attempt"], &done["result"]),
            (&waiting["session_id"], &json!(2), &json!("finished"))
        );
        assert_has(&desk.api.heard(), "echo first");
        assert_eq!(desk.home.read("proj/steps").matches("first").count(), 1);
    }
}

#[test]
fn a_reminder_and_a_window_that_does_not_resume_by_itself() {
    let (mut desk, quota) =
        Desk::subscribed(&format!("{NO_GRACE}[usage.five_hour]\nauto_resume_after_reset = false"));
    quota.set(95.0, now() + 900);
    desk.home.cli(&["usage", "authorize"]).ok();
    desk.home.cli(&["usage", "remind"]).ok();
    let id = desk.queue(&[]);
    desk.until(&id, "usage_ceiling");
    quota.set(0.0, now() + 18_000);
    desk.age_usage_by(3600);
    desk.until(&id, "resume_needed");
    assert!(
        list(&desk.home.json(&["events"])["events"])
            .iter()
            .any(|event| event["type"] == "USAGE_AVAILABLE" && event["task_id"].is_null())
    );
    desk.home.cli(&["task", "resume", &id]).ok();
    desk.until(&id, "COMPLETED");
}

#[test]
fn an_old_reading_from_the_cli_and_an_impossible_reset_start_nothing() {
    let (mut desk, quota) = Desk::subscribed("");
    quota.set(10.0, now() + 3600);
    let fetched_at = desk.home.json(&["usage", "authorize"])["fetched_at"].as_i64().unwrap();
    quota.refuse();
    desk.age_usage();
    let id = desk.queue(&[]);
    desk.until(&id, "usage_unknown");
    let usage = desk.home.json(&["usage"]);
    assert_eq!(
        (&usage["status"], &usage["last_valid_at"]),
        (&json!("STALE"), &json!(fetched_at - 600))
    );
    let asked = quota.requests();
    desk.restart();
    desk.home.cli(&["usage", "refresh"]).fails(1);
    assert!(asked > 1 && quota.requests() == asked);
    quota.set(10.0, now() + 86_400);
    desk.age_usage();
    desk.until(&id, "clock_skew");
    assert_eq!(
        (&desk.home.json(&["usage"])["status"], desk.api.requests().len()),
        (&json!("CLOCK_SKEW"), 0)
    );
}

#[test]
fn an_oauth_token_is_gated_and_needs_the_model_call() {
    let mut desk = Desk::without_daemon(Home::new());
    desk.home.unset_env("ANTHROPIC_API_KEY");
    desk.restart();
    assert_eq!(desk.home.json(&["usage", "authorize"])["status"], "AUTH_STALE");
    desk.home.set_env("CLAUDE_CODE_OAUTH_TOKEN", "dummy");
    assert_has(&desk.home.cli(&["usage", "authorize"]).ok(), "usage.allow_cli_refresh_probe true");
    let id = desk.queue(&[]);
    desk.until(&id, "usage_unknown");
    assert!(desk.api.requests().is_empty());
    desk.api.script_toolless([limited(say("ok"), 0.42, now() + 3600)]);
    desk.home.cli(&["config", "set", "usage.allow_cli_refresh_probe", "true"]).ok();
    desk.until(&id, "COMPLETED");
    assert_eq!(desk.home.json(&["usage"])["five_hour"]["used_pct"], 42.0);
}

#[test]
fn a_key_that_overrides_a_subscription_is_warned_of_and_logins_are_apart() {
    let desk = Desk::new();
    log_in(&desk.home);
    assert_has(&desk.home.cli(&["task", "submit", "-p", "x"]).ok(), "overrides your subscription");
    let (mut desk, quota) = (drop(desk), Desk::subscribed("")).1;
    quota.set(10.0, now() + 3600);
    desk.home.cli(&["usage", "authorize"]).ok();
    desk.home.write("work/.credentials.json", &desk.home.read(".claude/.credentials.json"));
    desk.home.set_env("CLAUDE_CONFIG_DIR", desk.home.path.join("work"));
    assert_eq!(
        desk.until(&desk.queue(&[]), "usage_off")["login"],
        json!(desk.home.path.join("work"))
    );
}

#[test]
fn a_probe_never_takes_the_subscriptions_token_to_a_keys_gateway() {
    let (mut desk, quota) = Desk::subscribed("usage.allow_cli_refresh_probe = true");
    quota.refuse();
    desk.home.set_env("ANTHROPIC_API_KEY", "the-gateways-own");
    assert_eq!(
        desk.home.cli(&["usage", "authorize", "--json"]).out.parse::<Value>().unwrap()["status"],
        "UNKNOWN"
    );
    desk.home.unset_env("ANTHROPIC_API_KEY");
    desk.age_usage();
    let asked = quota.requests();
    desk.home.cli(&["usage", "refresh"]).fails(1);
    assert!(quota.requests() > asked && desk.api.requests().is_empty());
}

#[test]
fn a_cancelled_task_loses_its_prompt_and_its_leave_to_ignore_usage() {
    let (desk, _quota) = Desk::subscribed("");
    let first = desk.submit(&[], [Turn::Silence]);
    let second = desk.queue(&[]);
    for id in [&first, &second] {
        desk.home.cli(&["task", "start", id, "--ignore-usage"]).ok();
    }
    for id in [&second, &first] {
        desk.home.cli(&["task", "cancel", id]).ok();
    }
    desk.home.cli(&["task", "resume", &second, "-p", "another"]).ok();
    assert_eq!(desk.until(&second, "usage_off")["prompt"], "another");
}
