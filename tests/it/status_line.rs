//! `ccbridge statusline`, and the forecasts that its readings feed.

use crate::prelude::*;
use crate::support::quota::now;

const SETTINGS: &str = ".claude/settings.json";

fn draw(home: &Home, input: &str, words: &[&str]) -> String {
    let input = std::fs::File::open(home.write("input", input)).unwrap();
    Output::of(
        home.cli_command(&[&["statusline"], words].concat()).env("NO_COLOR", "1").stdin(input),
    )
    .ok()
}

fn input(session: &str, api_ms: u64, used: f64, resets_at: i64) -> String {
    json!({
        "session_id": session, "model": {"display_name": "Opus\u{1b}[2J"}, "context_window": {"used_percentage": 13},
        "cost": {"total_cost_usd": 1.234, "total_api_duration_ms": api_ms},
        "rate_limits": {"five_hour": {"used_percentage": used, "resets_at": resets_at}},
    })
    .to_string()
}

#[test]
fn the_real_cli_shows_it_below_the_users_own_and_its_limits_feed_the_quota() {
    let mut home = Home::new();
    home.set_env("CLAUDE_CODE_OAUTH_TOKEN", "dummy-token");
    let own =
        json!({"statusLine": {"type": "command", "command": "jq -j '\"mine: \" + .model.id'"}});
    home.write(SETTINGS, &own.to_string());
    home.cli(&["setup", "--no-service", "--statusline"]).ok();
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    let other = Session::new(&home, "other");
    let _waiting = (other.bash("make"), ctrl.request("make"));
    let claude = Claude::start_by(&home, |api| {
        let mut command = crate::support::claude::command(&home, api, &home.project);
        command.env_remove("ANTHROPIC_API_KEY");
        command
    });
    claude.terminal.shows("mine: claude-");
    claude.go([Turn::Limited(Box::new(say("done")), 0.6, now() + 4 * 3600)]);
    claude.terminal.shows("5h 60%, runs out");
    // The line does not wait for a slow daemon. A change of mode has it drawn again.
    claude.terminal.press_until("BTab", || {
        let screen = claude.terminal.screen();
        screen.contains("today at API prices · 5h 60%") && screen.contains("week 10% · 1 waiting")
    });
    ctrl.until("the reading", |state| state["usage"]["five_hour"]["used_pct"] == 60.0);
    assert_eq!(
        json!([ctrl.state["usage"]["status"], ctrl.state["usage"]["authorized"]]),
        json!(["OK", false])
    );
    assert_has(&home.cli(&["usage"]).ok(), "%/h, runs out");
}

#[test]
fn setup_is_undone_byte_for_byte() {
    let own = "\u{feff}{\r\n\t\"statusLine\" : { \"padding\": 2, \"command\":\"echo \\u0027it\\/s\\u0027 $HOME\" ,\"type\":\"command\"}\r\n}";
    for before in [own, "{ }", "{\"model\": \"opus\"}\n"] {
        let home = Home::new();
        home.write(SETTINGS, before);
        let setup = |option: &str| home.cli(&["setup", "--no-service", option]).ok();
        setup("--no-statusline");
        let hooked = home.read(SETTINGS);
        setup("--statusline");
        let with_line = home.read(SETTINGS);
        assert!(!setup("--statusline").contains("status line"));
        home.cli(&["setup", "--no-service"]).ok();
        assert_eq!(home.read(SETTINGS), with_line);
        let settings: Value = with_line.trim_start_matches('\u{feff}').parse().unwrap();
        let command = settings["statusLine"]["command"].as_str().unwrap();
        let mine =
            if before == own { format!("it/s {}\n", home.path.display()) } else { String::new() };
        let shown = |command: &str| {
            Output::of(
                &mut home
                    .sh(&format!("echo '{{\"cost\": {{\"total_cost_usd\": 2}}}}' | ({command})")),
            )
            .ok()
        };
        assert_eq!(shown(command), format!("{mine}$2.00 session\n"));
        assert_eq!(shown(&command.replace("/ccbridge'", "/removed'")), mine);
        setup("--no-statusline");
        assert_eq!(home.read(SETTINGS), hooked);
        setup("--statusline");
        home.cli(&["uninstall"]).ok();
        assert_eq!(home.read(SETTINGS), before);
    }
}

#[test]
fn with_the_daemon_down_or_frozen_it_prints_what_its_input_gives() {
    let home = Home::new();
    let given = input("s", 1, 10.0, now() + 3600);
    let alone = "Opus⟨ESC⟩[2J · context 13% · $1.23 session at API prices · 5h 10%\n";
    assert_eq!(draw(&home, &given, &[]), alone);
    assert_eq!(draw(&home, "{\"cost\": 5", &["--wrap", "printf mine; exit 3"]), "mine\n\n");
    let daemon = home.daemon();
    wait_until("today's total", || draw(&home, &given, &[]).contains("$1.23 session, $0.00 today"));
    signal(daemon.pid(), Signal::STOP);
    assert_eq!(draw(&home, &given, &[]), alone);
}

#[test]
fn only_a_new_reading_counts_and_a_window_gets_one_notice() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (daemon, mut ctrl, reset) = (home.daemon(), Ctrl::subscribe(&home), now() + 3 * 3600);
    let report = |ctrl: &mut Ctrl, session, api_ms, used: f64| {
        draw(&home, &input(session, api_ms, used, reset), &[]);
        ctrl.until("the reading", |state| state["usage"]["five_hour"]["used_pct"] == used);
    };
    report(&mut ctrl, "a", 1, 20.0);
    assert_has(&home.cli(&["usage"]).ok(), "10%/h, will last");
    draw(&home, &input("a", 1, 70.0, reset), &[]);
    report(&mut ctrl, "a", 2, 60.0);
    assert_has(
        &screen.card("usage will not last").body,
        "five-hour window is at 60%. At this pace it runs out",
    );
    // The line waits only a moment for the daemon, and then uses its own input.
    wait_until("the daemon's reading", || {
        draw(&home, &input("idle", 1, 5.0, reset), &[]).contains("5h 60%, runs out")
    });
    assert_has(&home.cli(&["waybar", "--once", "--format", "{forecast}"]).ok(), "5h runs out");
    drop(daemon);
    let (_daemon, mut ctrl) = (home.daemon(), Ctrl::subscribe(&home));
    report(&mut ctrl, "a", 3, 65.0);
    let session = Session::new(&home, "s");
    let _later_card = (session.bash("make"), screen.card("make"));
    assert_eq!(screen.all().iter().filter(|card| card.body.contains("At this pace")).count(), 1);
}

#[test]
fn a_status_line_on_another_server_opens_no_gate() {
    let (desk, quota) = Desk::subscribed("");
    quota.set(95.0, now() + 3600);
    desk.home.cli(&["usage", "authorize", "--yes"]).ok();
    let file = desk.home.write("input", &input("s", 1, 1.0, now() + 9000));
    let mut elsewhere = desk.home.cli_command(&["statusline"]);
    Output::of(
        elsewhere
            .env("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")
            .stdin(std::fs::File::open(file).unwrap()),
    )
    .ok();
    let id = desk.queue(&[]);
    desk.until(&id, "usage_ceiling");
    let requests = quota.requests();
    draw(&desk.home, &input("s", 2, 1.0, now() + 9000), &[]);
    wait_until("the fresh reading", || desk.home.json(&["usage"])["five_hour"]["used_pct"] == 1.0);
    desk.until(&id, "COMPLETED");
    assert_eq!(quota.requests(), requests);
}

#[test]
fn a_status_line_that_the_user_built_around_ours_is_left_alone() {
    let home = Home::new();
    let own = r#"{"statusLine": {"type": "command", "command": "~/mine.sh; NO_COLOR=1 ccbridge statusline"}}"#;
    home.write(".claude/settings.json", own);
    for more in [&[][..], &["--statusline"], &["--no-statusline"]] {
        home.cli(&[&["setup", "--no-service"], more].concat()).ok();
        assert_has(
            &home.read(".claude/settings.json"),
            r#""~/mine.sh; NO_COLOR=1 ccbridge statusline""#,
        );
    }
    home.cli(&["uninstall"]).ok();
    assert_eq!(home.read(".claude/settings.json"), own);
}
