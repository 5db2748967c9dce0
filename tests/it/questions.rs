//! Questions and plans, with the real CLI.

use crate::prelude::*;

fn ask(questions: &[Value]) -> Turn {
    tool("AskUserQuestion", json!({"questions": questions}))
}

fn place() -> Value {
    question("Which env?", &["Test", "Prod"], false)
}

fn extras() -> Value {
    question("Which extras?", &["Logs", "Salt, pepper", "Docs"], true)
}

/// The newest tool result that the model has had.
fn result(claude: &Claude) -> Value {
    let heard: Value = claude.api.heard().parse().unwrap();
    let mut blocks = list(&heard).iter().flat_map(|message| list(&message["content"]));
    blocks.rfind(|block| block["type"] == "tool_result").unwrap().clone()
}

#[test]
fn each_kind_of_answer_reaches_the_model_as_an_answer() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    for (questions, typed, heard) in [
        (vec![place()], &["2"][..], r#""Which env?"="Prod""#),
        (vec![extras()], &["1,2"], r#"Logs, "Salt, pepper""#),
        (vec![extras()], &["1 3"], r#"="Logs, Docs""#),
        (vec![extras()], &["3", "1"], r#"="Logs, Docs""#),
        (vec![place()], &["my own laptop"], r#""Which env?"="my own laptop""#),
        (vec![place()], &["--text", "2"], r#""Which env?"="2""#),
        (vec![place(), extras()], &["1", "3"], r#""Which env?"="Test", "Which extras?"="Docs""#),
    ] {
        claude.go([ask(&questions), say("finished")]);
        let request = ctrl.request("Which");
        home.cli(&[&["answer", id(&request)], typed].concat()).ok();
        ctrl.turn("finished");
        let result = result(&claude);
        assert_has(&result["content"].as_str().unwrap().replace('\\', ""), heard);
        assert_ne!(result["is_error"], true);
        assert_eq!(home.row(id(&request), confirmed)["outcome"], "answered");
    }
}

#[test]
fn a_wrong_answer_or_a_bare_yes_leaves_the_request_and_a_terminal_is_asked() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([ask(&[place(), extras()]), say("finished")]);
    let request = ctrl.request("Which");
    assert_eq!((&request["kind"], ctrl.state.get("prompts")), (&json!("question"), None));
    assert_has(&home.cli(&["show", id(&request)]).ok(), "2. Salt, pepper — about Salt, pepper");
    for (command, typed, why) in [
        ("answer", &["3", "1"][..], "there is no option 3"),
        ("answer", &["1"], "2 questions and got 1 answer"),
        ("answer", &[], "2 questions and got 0 answers"),
        ("ok", &[], "ccbridge answer"),
        ("always", &[], "ccbridge answer"),
    ] {
        assert_has(&home.cli(&[&[command, id(&request)], typed].concat()).fails(2), why);
    }

    wait_until("half a second", || {
        home.cli(&["answer", "1", "1,4"]).fails(2).contains("no option 4")
    });

    let terminal = Terminal::open(&home, &home.cli_command(&["answer"]), (80, 40));
    for (shown, typed) in
        [("Which env?", "7\n"), ("no option 7", "2\n"), ("Which extras?", "1,3\n")]
    {
        terminal.shows(shown);
        terminal.write(typed);
    }
    ctrl.turn("finished");
    assert_has(
        result(&claude)["content"].as_str().unwrap(),
        r#""Prod", "Which extras?"="Logs, Docs""#,
    );
}

#[test]
fn a_notification_offers_the_options_or_says_where_to_answer() {
    let home = Home::new();
    let screen = Screen::start(&home);
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start(&home);
    claude.go([ask(&[place()]), say("finished")]);
    let card = screen.card("Which env?");
    assert_eq!(card.actions, ["default", "choice-1", "choice-2"]);
    screen.click(&card, "choice-2");
    ctrl.turn("finished");
    assert_has(result(&claude)["content"].as_str().unwrap(), r#"="Prod""#);

    claude.go([ask(&[place(), question("Sure?", &["Yes", "No"], false)]), say("finished")]);
    let card = screen.card("2 questions");
    assert_eq!(card.actions, ["default"]);
    assert_has(&card.body, "2. Sure?");
    assert_has(&card.body, "ccbridge answer");
    claude.answer("to select", "Escape");
    screen.closes(&card);
}

#[test]
fn a_plan_is_read_sent_back_and_then_approved_into_a_mode() {
    let home = Home::new();
    let (_daemon, mut ctrl) = bridge(&home);
    let claude = Claude::start_with(&home, &home.project, &["--permission-mode", "plan"]);
    let steps: String = (1..=200).map(|n| format!("- step {n}\n")).collect();
    claude.go([say("looking")]);
    ctrl.turn("looking");
    let file = claude.plan_file();
    let write =
        |path: &str, content: &str| tool("Write", json!({"file_path": path, "content": content}));
    let plan = || tool("ExitPlanMode", json!({}));
    claude.go([
        write(&file, &format!("# The plan\n{steps}")),
        plan(),
        plan(),
        write("made", ""),
        say("finished"),
    ]);

    let first = ctrl.request("The plan");
    assert_eq!(first["kind"], "plan");
    assert_has(&home.cli(&["show", id(&first)]).ok(), "- step 200");
    home.cli(&["ok", id(&first)]).fails(2);
    home.cli(&["no", id(&first), "add a rollback"]).ok();
    ctrl.gone(&first);
    let second = ctrl.request("The plan");
    assert_has(&claude.api.heard(), "add a rollback");
    home.cli(&["ok", id(&second), "--mode", "accept-edits"]).ok();
    ctrl.turn("finished");
    claude.terminal.shows("accept edits on");
    assert!(home.has("proj/made") && ctrl.prompts_raised() == 2);
}

#[test]
fn a_plan_in_a_session_that_was_in_bypass_mode_can_go_on_as_before() {
    let by_settings = json!({"permissions": {"defaultMode": "bypassPermissions"}}).to_string();
    for arguments in [&["--dangerously-skip-permissions"][..], &["--settings", &by_settings]] {
        let mut home = Home::new();
        // The CLI refuses bypass mode to root outside a sandbox.
        home.set_env("IS_SANDBOX", "1");
        home.write(".claude/settings.json", r#"{"skipDangerousModePermissionPrompt": true}"#);
        let (_daemon, mut ctrl) = bridge(&home);
        let claude = Claude::start_with(&home, &home.project, arguments);
        claude.go([tool("EnterPlanMode", json!({})), say("looking")]);
        ctrl.turn("looking");
        let plan = json!({"file_path": claude.plan_file(), "content": "# Go"});
        claude.go([
            tool("Write", plan),
            tool("ExitPlanMode", json!({})),
            bash("make"),
            say("finished"),
        ]);
        let request = ctrl.request("Go");
        let shown = home.cli(&["show", id(&request)]).ok();
        for option in ["1. Approve", "3. Approve, auto mode", "4. As before"] {
            assert_has(&shown, option);
        }
        home.cli(&["ok", id(&request), "--mode", "as-before"]).ok();
        ctrl.turn("finished");
        claude.terminal.shows("bypass permissions on");
        assert_eq!(ctrl.prompts_raised(), 1);
    }
}
