//! Grants as wide as the terminal's, and `ccbridge rules`.

use std::time::{Duration, Instant};

use crate::prelude::*;

const LOCAL: &str = "proj/.claude/settings.local.json";

fn grant<'a>(request: &'a Value, id: &str) -> Option<&'a Value> {
    list(&request["grants"]).iter().find(|grant| grant["id"] == id)
}

fn take(ctrl: &mut Ctrl, request: &Value, grant: &Value) {
    let command =
        json!({"cmd": "permission", "id": id(request), "decision": "always", "grant": grant});
    assert_eq!(ctrl.send(command)["ok"], true);
}

fn write(path: &str) -> Turn {
    tool("Write", json!({"file_path": path, "content": "x"}))
}

#[test]
fn ten_runs_of_pytest_take_one_answer_and_a_removed_rule_asks_again() {
    let home = Home::new();
    let original = "{\n  \"permissions\": {\n    \"allow\": [\n      \"Bash(ls)\"\n    ]\n  }\n}\n";
    home.write(LOCAL, original);
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    let pytest = |n| bash(&format!("pytest tests/test_m{n}.py -q"));
    claude.go((0..10).map(pytest).chain([say("all ten")]));
    let request = ctrl.request("test_m0");
    let labels: Vec<_> =
        list(&request["grants"]).iter().map(|it| [&it["id"], &it["label"]]).collect();
    assert_eq!(
        json!(labels),
        json!([
            ["rule", "Always allow pytest * (any arguments); kept in this project's settings"],
            ["session", "Allow pytest * (any arguments); for this session only"],
            [
                "exact",
                "Always allow exactly the command pytest tests/test_m0.py -q; kept in this project's settings"
            ],
        ])
    );
    assert_has(&home.cli(&["show", id(&request)]).ok(), "rule: Always allow pytest *");
    assert_has(
        &home.cli(&["always", id(&request), "--grant", "all"]).fails(2),
        "rule, session, exact",
    );
    let card = screen.card("Always: Bash(pytest *) in this project");
    assert_eq!(card.actions, ["default", "once", "grant-rule", "grant-session", "always", "deny"]);
    screen.click(&card, "grant-rule");
    ctrl.turn("all ten");
    assert_eq!(ctrl.prompts_raised(), 1);

    let rules = wait_for("the rule", || {
        Some(home.json(&["rules"])["rules"].take()).filter(|it| it[0].is_object())
    });
    let [rule] = list(&rules) else { panic!("{rules}") };
    assert_eq!(
        json!([rule["rule"], rule["via"], rule["file"], rule["session_name"]]),
        json!(["Bash(pytest *)", "desktop", home.path.join(LOCAL), claude.name()])
    );
    assert!(rule["granted_at"].as_i64() >= request["since"].as_i64());
    assert_eq!(ctrl.send(json!({"cmd": "rules"}))["data"]["rules"], rules);
    assert_has(&home.cli(&["rules"]).ok(), "desktop  ~/proj  Bash(pytest *)");

    assert_has(&home.cli(&["rules", "remove", "Bash(ls)"]).fails(1), "no granted rule");
    home.cli(&["rules", "remove", &rule["id"].to_string()]).ok();
    assert_eq!((home.read(LOCAL), home.json(&["rules"])), (original.into(), json!({"rules": []})));
    let next = Claude::start(&home);
    next.go([pytest(10)]);
    ctrl.request("test_m10");
}

#[test]
fn a_sessions_grants_hold_in_that_session_and_end_with_it() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let calls = [
        ("session", [bash("make -j a.o"), bash("make -j b.o")]),
        ("directory", [read_outside(&home, "a"), read_outside(&home, "b")]),
        ("edits", [write("a"), write("b")]),
    ];
    let first = Claude::start(&home);
    for (grant, turns) in calls.clone() {
        first.go(turns.into_iter().chain([say("both")]));
        let request = ctrl.request("");
        assert_has(&home.cli(&["always", id(&request), "--grant", grant]).ok(), "session");
        ctrl.turn("both");
    }
    assert_eq!((ctrl.prompts_raised(), home.has("proj/b"), home.has(LOCAL)), (3, true, false));
    wait_until("three grants", || list(&home.json(&["rules"])["rules"]).len() == 3);
    assert_has(&home.cli(&["rules", "remove", "make *"]).fails(2), "kept in a running session");
    home.cli(&["undo-last-allow"]).fails(1);

    drop(first);
    wait_until("the grants to end", || home.json(&["rules"]) == json!({"rules": []}));
    let second = Claude::start(&home);
    second.go([calls[0].1[1].clone(), calls[1].1[1].clone(), write("c"), say("asked")]);
    for hint in ["make -j b.o", "other/b", "proj/c"] {
        let request = ctrl.request(hint);
        ctrl.decide(&request, "once");
    }
    ctrl.turn("asked");
}

#[test]
fn a_grant_settles_the_waiting_requests_that_it_covers() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let [one, two] = [(); 2].map(|()| Claude::start(&home));
    one.go([bash("make -j one.o"), say("one")]);
    two.go([bash("make -j two.o"), say("two")]);
    let (first, second) = (ctrl.request("one.o"), ctrl.request("two.o"));
    // The same suggestion, but for part of a command, in another project or in plan mode.
    let suggested = |command| suggesting(command, "make *");
    let (other, mut planning) = (Session::new(&home, "other"), suggested("make -j plan.o"));
    planning["permission_mode"] = "plan".into();
    let elsewhere = other.payload("PermissionRequest", suggested("make -j far.o"));
    let _hooks = [
        other.ask(suggested("make -j && curl a.invalid")),
        other.ask(planning),
        Hook::start(other.command().env("CLAUDE_PROJECT_DIR", &home.path), &elsewhere),
    ];
    ctrl.requests(5);

    let answered = home.json(&["always", id(&first), "--grant", "rule"]);
    assert_eq!(answered["also_allowed"], json!([id(&second)]));
    ctrl.turn("two");
    let row = home.row(id(&second), confirmed);
    assert_eq!(
        json!([row["outcome"], row["note"]]),
        json!(["allowed", format!("covered by the grant for {}", id(&first))])
    );
    assert!(ctrl.requests(3).iter().all(|request| request["session_id"] == "other"));
}

#[test]
fn an_ask_rule_on_part_of_a_command_keeps_the_fallback_from_allowing_it() {
    let home = Home::new();
    home.configure("[approvals]\nfallback = 'allow'\ntimeout_ms = 0");
    home.write(
        LOCAL,
        r#"{"permissions": {"ask": ["Bash(git push *)", "WebFetch(domain:a.invalid)"]}}"#,
    );
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    let fetch = tool("WebFetch", json!({"url": "https://a.invalid/", "prompt": "read"}));
    claude.go([bash("make all"), bash("make all && git push origin"), fetch, say("over")]);
    for hint in ["git push", "a.invalid"] {
        let request = ctrl.request(hint);
        claude.terminal.shows("1. Yes");
        ctrl.decide(&request, "deny");
    }
    ctrl.turn("over");
}

#[test]
fn the_offered_rule_is_the_terminals_own() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    let commands = [
        "pytest tests/unit",
        "make",
        "make test_a b",
        "make Test",
        "deploy prod_db",
        "git push origin",
        "git -C sub push",
        "./run.sh -a",
        "FOO=1 pytest -q",
        "make -j 2>&1",
        "node -e 'x(1)'",
        "cargo +nightly test",
        "bash x.sh",
        "sudo -n make",
        "/usr/bin/sudo -n make",
        "timeout 5 pytest -q",
        "pytest -q t.py | tail -5",
        "git commit -m \"$(cat <<'EOF'\nfix\nEOF\n)\"",
    ];
    claude.go(commands.map(bash));
    for command in commands {
        let request = ctrl.request(command.lines().next().unwrap());
        let rule = grant(&request, "session").unwrap()["rules"][0].as_str().unwrap();
        claude
            .terminal
            .shows(&format!("ask again for: {}\n", &rule["Bash(".len()..rule.len() - 1]));
        assert!(!command.contains("<<") || grant(&request, "exact").is_none());
        ctrl.decide(&request, "deny");
        ctrl.gone(&request);
    }
}

/// Plays the day, and returns how often it asked. `answer` takes the widest that is offered.
fn prompts_in_a_day(answer: impl Fn(&Claude, &mut Ctrl, &Value)) -> usize {
    let home = Home::new();
    // None of the day's programs really runs.
    let stand_ins = "pytest ruff mypy npm npx cargo make docker python3 node git curl uv";
    stand_ins.split(' ').for_each(|name| _ = home.script(&format!("bin/{name}"), ""));
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start_by(&home, |api| {
        let mut command = crate::support::claude::command(&home, api, &home.project);
        let path = format!("{}:/usr/bin:/bin", home.path.join("bin").display());
        command.env("PATH", path).args(["--permission-mode", "manual"]);
        command
    });
    let calls = include_str!("../fixtures/day.txt").lines().filter(|line| !line.starts_with('#'));
    let turns: Vec<_> = calls
        .map(|line| match line.split_once(' ').unwrap() {
            ("Write", path) => write(path),
            ("Read", name) => read_outside(&home, name),
            (_, command) => bash(&command.replace("\\n", "\n")),
        })
        .collect();
    assert!(turns.len() >= 200);
    // A turn for each twenty calls, so that no wait is long.
    for part in turns.chunks(20) {
        ctrl.turns.clear();
        claude.go(part.iter().cloned().chain([say("so far")]));
        loop {
            let prompt = |ctrl: &Ctrl| {
                list(&ctrl.state["requests"]).iter().find(|it| it["kind"] == "permission").cloned()
            };
            ctrl.wait("a request or the end", |it| !it.turns.is_empty() || prompt(it).is_some());
            let Some(request) = prompt(&ctrl) else { break };
            answer(&claude, &mut ctrl, &request);
            ctrl.gone(&request);
        }
        ctrl.turn("so far");
    }
    ctrl.prompts_raised()
}

#[test]
fn a_day_through_the_bridge_asks_no_more_often_than_the_terminal() {
    let in_terminal = std::thread::spawn(|| {
        prompts_in_a_day(|claude, _, _| {
            let screen = wait_for("the options", || {
                Some(claude.terminal.screen()).filter(|it| it.contains(". No"))
            });
            let grants =
                screen.contains("2. Yes") && !screen.contains("2. Yes, and switch to auto mode");
            // The dialog drops keys in its first moments.
            let (left, mut pressed) = (claude.api.turns_left(), None::<Instant>);
            let press = || {
                let is_taken = claude.api.turns_left() < left;
                if !is_taken
                    && pressed.is_none_or(|at| at.elapsed() > Duration::from_millis(300))
                    && claude.entry()["status"] == "waiting"
                {
                    // A key that missed its dialog is in the message box, which then takes all keys.
                    let has_stray_key = claude.terminal.screen().contains("clear your message");
                    let key = if grants { "2" } else { "1" };
                    claude.terminal.press(if has_stray_key { "BSpace" } else { key });
                    // The dialog takes keys again only after a pause in the typing.
                    let pause = Duration::from_secs(if has_stray_key { 3 } else { 0 });
                    pressed = Some(Instant::now() + pause);
                }
                is_taken
            };
            claude.api.hold().during(|| wait_until("the key to be taken", press));
        })
    });
    let in_bridge = prompts_in_a_day(|_, ctrl, request| match list(&request["grants"]).first() {
        Some(widest) => take(ctrl, request, &widest["id"]),
        None => ctrl.decide(request, "once"),
    });
    let in_terminal = in_terminal.join().unwrap();
    println!("the bridge asked {in_bridge} times, and the terminal {in_terminal}");
    assert!(0 < in_bridge && in_bridge <= in_terminal, "{in_bridge} against {in_terminal}");
}

#[test]
fn the_dashboard_and_the_menu_offer_each_grant_with_its_scope() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let session = Session::new(&home, "s");
    let given = |hook: Hook| {
        let update = hook.decision()["updatedPermissions"][0].take();
        json!([update["rules"][0]["ruleContent"], update["destination"]])
    };
    let hook = session.ask(suggesting("make -j a.o", "make -j a.o"));
    ctrl.request("a.o");
    home.cli(&["pick", "--menu", "grep 'Bash(make \\*)  for this session'"]).ok();
    assert_eq!(given(hook), json!(["make *", "session"]));

    let hook = session.ask(suggesting("make -j b.o", "make -j b.o"));
    let top = Terminal::open(&home, &home.cli_command(&["top"]), (100, 30));
    top.shows("rule: Always allow make *");
    top.press("A");
    top.shows("▸ 3. Always allow exactly the command make -j b.o");
    top.press("1");
    top.shows("▸ 1. Always allow make * (any arguments); kept in this project's settings");
    top.press("Enter");
    assert_eq!(given(hook), json!(["make *", "localSettings"]));
}
