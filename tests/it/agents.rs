//! Sub-agents, whose prompts the terminal hides while the hook waits.

use crate::prelude::*;

const DIALOG: &str = "from the general-purpose agent";

fn delegate(claude: &Claude, file: &str) {
    claude.api.script_agent([bash(&format!("touch {file}")), say("errand run")]);
    claude.go([api::agent(), say("delegated"), say("all finished")]);
}

#[test]
fn a_background_request_outlives_the_turn_and_done_waits_for_the_agent() {
    let home = Home::new();
    home.configure("emit.notify.turn_done.idle_grace_ms = 0");
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    delegate(&claude, "made");
    ctrl.turn("delegated");
    let request = ctrl.request("touch made");
    assert_eq!(
        (&request["background"], &request["agent_type"]),
        (&json!(true), &json!("general-purpose"))
    );
    let session = ctrl.session("the agent's call", |session| {
        session["agents"][0]["activity"] == "Bash: touch made"
    });
    assert_eq!(session["agent_type"], "general-purpose");
    assert!(!claude.terminal.screen().contains(DIALOG));

    screen.click(&screen.card("from sub-agent general-purpose"), "once");
    assert_has(&screen.card("Claude is done").body, "all finished");
    assert_eq!(screen.all().len(), 2);
    assert!(home.has("proj/made"));
    home.row(id(&request), confirmed);
    ctrl.session("no agent", |session| session.get("agents").is_none());
    for entry in ["agent start: general-purpose", "agent done: general-purpose"] {
        assert_eq!(
            list(&ctrl.state["entries"]).iter().filter(|listed| *listed == entry).count(),
            1
        );
    }
}

#[test]
fn dismissing_passing_or_prompting_gives_the_request_to_the_terminal() {
    let home = Home::new();
    home.configure("emit.notify.turn_done.enabled = false");
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    for how in ["dismiss", "pass", "prompt"] {
        delegate(&claude, how);
        ctrl.turn("delegated");
        let (request, card) = (ctrl.request(how), screen.card(how));
        match how {
            "dismiss" => screen.dismiss(),
            "pass" => drop(home.cli(&["pass", id(&request)]).ok()),
            _ => claude.go([say("noted"), say("all finished")]),
        }
        screen.closes(&card);
        claude.terminal.shows(DIALOG);
        assert!(!home.project.join(how).exists());
        claude.answer(DIALOG, "Enter");
        ctrl.turn("all finished");
        assert_eq!(home.row(id(&request), confirmed)["via"], "terminal");
        ctrl.session("idle", |session| session["state"] == "idle");
    }
    assert_eq!(ctrl.raised.len(), 3);
}

#[test]
fn with_nobody_to_answer_the_terminal_gets_it_at_once() {
    let home = Home::new();
    home.configure("approvals.timeout_ms = 86400000");
    home.cli(&["setup", "--no-service"]).ok();
    let _daemon = home.daemon();
    let claude = Claude::start(&home);
    delegate(&claude, "made");
    claude.terminal.shows(DIALOG);
    // Nobody has seen it yet, so it is still announced.
    Ctrl::subscribe(&home).terminal_request("");
}

#[test]
fn a_foreground_agents_request_is_like_the_main_threads() {
    let mut home = Home::new();
    home.set_env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    delegate(&claude, "made");
    let request = ctrl.request("touch made");
    assert_eq!(request.get("background"), None);
    claude.answer(PROCEED, "Enter");
    ctrl.gone(&request);
    ctrl.turn("delegated");
}

#[test]
fn stopped_agents_leave_nothing_behind() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    delegate(&claude, "made");
    ctrl.turn("delegated");
    let request = ctrl.request("touch made");
    for key in ["C-x", "C-k", "C-x", "C-k"] {
        claude.terminal.press(key);
    }
    ctrl.gone(&request);
    ctrl.session("idle", |session| session["state"] == "idle" && session.get("agents").is_none());
}

#[test]
fn each_has_its_name_and_stays_answerable_while_a_person_can_see_it() {
    let home = Home::new();
    home.configure("approvals.timeout_ms = 0");
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.api.script_agent([bash("make -j a.o"), bash("make -j b.o")]);
    let agents = ["Lint review", "Security audit"];
    claude.go([api::together(agents.map(api::named_agent)), say("delegated")]);
    let requests = ctrl.requests(2);
    for name in agents {
        assert!(requests.iter().any(|request| request["agent_name"] == name), "{requests:?}");
        screen.card(&format!("general-purpose: {name}"));
        wait_until("its row", || home.cli(&["ls"]).ok().contains(&format!("└ {name}")));
    }
    let answered = home.json(&["always", id(&requests[0]), "--grant", "session"]);
    assert_eq!(answered["also_allowed"], json!([id(&requests[1])]));
    for request in &requests {
        assert_eq!(home.row(id(request), confirmed)["via"], "cli");
    }
}

#[test]
fn a_bar_cannot_answer_so_it_holds_no_prompt_back() {
    let home = Home::new();
    home.configure("approvals.timeout_ms = 86400000");
    home.cli(&["setup", "--no-service"]).ok();
    let _daemon = home.daemon();
    let bar = Terminal::open(&home, &home.cli_command(&["waybar", "--plain"]), (80, 24));
    bar.shows("no sessions");
    let session = Session::new(&home, "s");
    assert_eq!(session.ask(from_agent(call("Bash", json!({"command": "make"})))).output(), "");
}
