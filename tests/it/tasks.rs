//! A task's life, with the real CLI.

use crate::prelude::*;
use crate::support::tasks::KEY;

#[test]
fn a_follow_up_remembers_and_each_attempt_has_its_tokens_and_report() {
    let desk = Desk::new();
    let (home, long) = (&desk.home, "é".repeat(20_000));
    let options = [
        "--model",
        "claude-opus-5-6",
        "--effort",
        "low",
        "--instructions",
        "ZEBRA",
        "--idempotency-key",
        "k",
    ];
    let id = desk.submit(&options, [say(&long)]);
    let (first, bill) = (desk.until(&id, "COMPLETED"), desk.api.bill());
    assert_eq!(
        (&first["result"], &first["tokens"], &first["payer"]),
        (&json!(long), &bill, &json!("api_key"))
    );
    assert_eq!(first["progress"].as_str().unwrap().chars().count(), 16_000);
    assert_eq!(desk.queue(&options), id);
    assert_has(
        &home.cli(&["task", "submit", "-p", "other", "--idempotency-key", "k"]).fails(2),
        "another task",
    );
    assert_has(&home.cli(&["task", "resume", &id]).fails(2), "give a prompt");

    desk.api.script([say("second \x1b[2J")]);
    home.cli(&["task", "resume", &id, "--prompt", "/help with more"]).ok();
    let second = desk.until(&id, "COMPLETED");
    let request = desk.api.requests().pop().unwrap().1;
    ["the errand", "/help with more", "ZEBRA"]
        .iter()
        .for_each(|text| assert_has(&request.to_string(), text));
    assert_eq!(
        (&request["model"], &request["output_config"]["effort"]),
        (&json!("claude-opus-5-6"), &json!("low"))
    );
    assert_eq!(
        (&second["session_id"], &second["report_validated"]),
        (&first["session_id"], &json!(true))
    );
    assert_eq!(
        second["tokens"]["output"],
        desk.api.bill()["output"].as_u64().unwrap() - bill["output"].as_u64().unwrap()
    );
    assert_eq!(home.cli(&["task", "result", &id]).ok(), "second ⟨ESC⟩[2J\n");
    assert_has(&home.cli(&["task", "logs", &id]).ok(), "attempt 2\nsecond ⟨ESC⟩");
    assert_eq!(desk.events(&id), ["TASK_COMPLETED", "TASK_RESUMED", "TASK_COMPLETED"]);

    let folder = format!(".local/state/ccbridge/tasks/{id}");
    for name in ["report.md", "receipt.json"] {
        home.write(&format!("{folder}/2/{name}"), &home.read(&format!("{folder}/1/{name}")));
        assert_eq!(desk.task(&id)["report_validated"], false);
    }
    home.cli(&["task", "prune", "--older-than", "now"]).fails(2);
    assert_eq!(home.cli(&["task", "prune", "--yes"]).ok(), "Deleted 0 tasks.\n");
    assert_eq!(
        home.cli(&["task", "prune", "--older-than", "now", "--yes"]).ok(),
        "Deleted 1 task.\n"
    );
    assert!(!home.has(&folder) && home.cli(&["task", "status", &id]).code == 1);
}

#[test]
fn run_shows_progress_and_prints_only_the_result() {
    let desk = Desk::new();
    desk.api.script([tool("Glob", json!({"pattern": "*"})), say("the answer")]);
    desk.home.write("prompt", "\u{feff}one\r\ntwo\r\n");
    let run = desk.home.cli(&["task", "run", "--prompt-file", "../prompt"]);
    assert!(
        run.err.contains("paid by an API key")
            && run.err.contains("→ Glob")
            && !run.err.contains("the answer"),
        "{}",
        run.err
    );
    assert_eq!(run.ok(), "the answer\n");
    assert_has(&desk.api.heard(), "\"one\\ntwo\"");
    desk.home.write("prompt", &"é".repeat(100_001));
    assert_has(
        &desk.home.cli(&["task", "run", "--prompt-file", "../prompt"]).fails(2),
        "the limit is 100,000",
    );
    desk.api.script(vec![Turn::Status(403); 9]);
    assert_has(&desk.home.cli(&["task", "run", "-p", "x"]).fails(1), "403");
}

#[test]
fn each_way_to_fail_is_named() {
    let desk = Desk::new();
    let glob = || tool("Glob", json!({"pattern": "*"}));
    let cases = [
        (&["--model", "claude-haiku-4-5"][..], say("hi"), "wrong_model"),
        (&["--max-turns", "1"], glob(), "max_turns"),
        (&["--budget", "0.000001"], glob(), "budget"),
        (&["--deadline", "5s"], Turn::Silence, "deadline"),
        (&[], Turn::Status(403), "api_error"),
    ];
    for (options, turn, reason) in cases {
        let id = desk.submit(options, vec![turn; 9]);
        assert_eq!(
            (&desk.until(&id, reason)["status"], desk.events(&id)),
            (&json!("FAILED"), vec!["TASK_FAILED".into()])
        );
    }
}

#[test]
fn cancel_ends_the_whole_tree_and_frees_the_queue() {
    let desk = Desk::new();
    let first = desk.submit_trusted("write", [bash("nohup env -i setsid sh -c 'trap \"\" TERM; echo $$ > pid; sleep 600' >/dev/null 2>&1 & sleep 600")]);
    let orphan = wait_for("the orphan", || {
        std::fs::read_to_string(desk.home.project.join("pid")).ok()?.trim().parse::<u32>().ok()
    });
    let (second, third) = (desk.queue(&[]), desk.queue(&[]));
    assert_eq!(
        (&desk.task(&second)["reason"], &desk.task(&second)["payer"]),
        (&json!("no_slot"), &json!("api_key"))
    );
    assert_eq!(desk.home.json(&["ls"])["tasks"]["QUEUED"], 2);
    assert_eq!(desk.home.json(&["task", "cancel", &third])["status"], "CANCELLED");
    let cancelled = desk.home.json(&["task", "cancel", &first]);
    assert_eq!(
        (&cancelled["status"], &cancelled["cleanup_required"]),
        (&json!("CANCELLED"), &json!(false))
    );
    assert!(!std::fs::exists(format!("/proc/{orphan}")).unwrap());
    desk.until(&second, "COMPLETED");
    assert_eq!(desk.home.json(&["task", "cancel", &second])["status"], "COMPLETED");
    assert_eq!(
        (desk.events(&first), desk.task(&third)["attempt"].as_u64()),
        (vec!["TASK_CANCELLED".into()], Some(0))
    );
}

#[test]
fn two_writers_never_share_a_folder_tree() {
    let mut desk = Desk::without_daemon(Home::new());
    desk.home.configure("[tasks]\nmax_parallel = 3");
    desk.restart();
    desk.home.write("proj/sub/x", "");
    let first = desk.submit_trusted("write", [bash("sleep 600")]);
    desk.process("sleep");
    let writer = desk.queue(&["--mode", "write", "--workdir", "sub"]);
    desk.until(&desk.queue(&[]), "COMPLETED");
    desk.until(&writer, "folder_busy");
    desk.home.cli(&["task", "cancel", &first]).ok();
    desk.until(&writer, "COMPLETED");
}

#[test]
fn a_secret_lives_in_memory_alone_and_a_resume_supplies_it_again() {
    let mut desk = Desk::without_daemon(Home::new());
    let restart = |desk: &mut Desk| {
        desk.daemon = None;
        desk.daemon = Some(desk.home.daemon_by(
            desk.home.command(desk.home.bin.join("ccbridged")).env_remove("ANTHROPIC_API_KEY"),
        ));
    };
    restart(&mut desk);
    let running = desk.submit_trusted("write", [bash("until [ -e go ]; do sleep 0.05; done")]);
    desk.process("sleep");
    let queued = desk.queue(&[]);
    let lines = desk.processes().into_iter().map(|(pid, _)| format!("/proc/{pid}/cmdline"));
    assert_eq!(
        Output::of(
            desk.home.command("grep").args(["-rls", KEY]).arg(desk.home.root.path()).args(lines)
        )
        .out,
        ""
    );
    restart(&mut desk);
    assert_has(
        desk.until(&queued, "secret_lost")["message"].as_str().unwrap(),
        "ANTHROPIC_API_KEY",
    );
    desk.home.write("proj/go", "");
    assert_eq!(desk.until(&running, "COMPLETED")["attempt"], 1);
    assert_has(
        &Output::of(
            desk.home.cli_command(&["task", "resume", &queued]).env_remove("ANTHROPIC_API_KEY"),
        )
        .fails(2),
        "needs ANTHROPIC_API_KEY",
    );
    desk.home.cli(&["task", "resume", &queued]).ok();
    desk.until(&queued, "COMPLETED");
}

#[test]
fn an_event_goes_out_wakes_the_command_and_is_claimed_first_once() {
    let mut desk = Desk::without_daemon(Home::new());
    let wake = desk.home.script("wake", "echo \"$@\" >> ~/woken");
    desk.home.set_env("CC_BRIDGE_WAKE_COMMAND", json!([wake, "$HOME; x"]).to_string());
    desk.restart();
    let mut ctrl = Ctrl::connect(&desk.home);
    ctrl.send(json!({"cmd": "subscribe", "topics": ["tasks"]}));
    let task = desk.home.json(&["task", "new", "-p", "x"]);
    let id = task["task_id"].as_str().unwrap();
    assert_eq!((&task["status"], &task["payer"]), (&json!("CREATED"), &json!("api_key")));
    desk.home.cli(&["task", "start", id]).ok();
    let event = ctrl.read().unwrap();
    assert_eq!(
        (&event["evt"], &event["type"], &event["task_id"]),
        (&json!("task"), &json!("TASK_COMPLETED"), &json!(id))
    );
    let number = event["event_id"].to_string();
    wait_until("the wake command", || {
        desk.home.has("woken") && desk.home.read("woken") == format!("$HOME; x {number} {id}\n")
    });
    assert_eq!(desk.home.json(&["events", "claim", &number])["first_claim"], true);
    desk.restart();
    assert_eq!(desk.home.json(&["events", "claim", &number])["first_claim"], false);
    assert_eq!(desk.events(id).len(), 1);
    desk.home.cli(&["events", "done", &number]).ok();
    assert_eq!(desk.events(id).len(), 0);
}

#[test]
fn the_cli_is_the_one_that_setup_found_through_its_link() {
    let mut desk = Desk::new();
    desk.home.cli(&["setup", "--no-service"]).ok();
    desk.home.set_env("PATH", "/usr/bin:/bin");
    desk.until(&desk.queue(&[]), "COMPLETED");
    std::fs::remove_file(desk.home.path.join("tools/claude")).unwrap();
    assert_has(
        &desk.home.cli(&["task", "submit", "-p", "x"]).fails(2),
        "Claude Code was not found",
    );
    desk.home.script("tools/claude", "echo '2.1.233 (Claude Code)'");
    assert_has(
        &desk.home.cli(&["task", "submit", "-p", "x"]).fails(2),
        "needs Claude Code 2.1.257",
    );
}

#[test]
fn a_follow_up_that_cannot_go_on_as_it_was_is_refused_and_the_result_stays_whole() {
    let desk = Desk::new();
    let result = format!("a{}b \u{200d} \n", " ".repeat(60));
    let id = desk.submit(&[], [say(&format!("{result}\x1b[2J"))]);
    desk.until(&id, "COMPLETED");
    let resume = || desk.home.cli_command(&["task", "resume", &id, "-p", "more"]);
    assert_has(
        &Output::of(resume().env_remove("ANTHROPIC_API_KEY")).fails(2),
        "needs ANTHROPIC_API_KEY",
    );
    for (name, value) in
        [("ANTHROPIC_BASE_URL", "http://127.0.0.1:1"), ("CLAUDE_CODE_USE_BEDROCK", "1")]
    {
        assert_has(&Output::of(resume().env(name, value)).fails(2), "another provider");
    }
    std::fs::remove_dir_all(desk.home.path.join(".claude/projects")).unwrap();
    assert_has(&Output::of(&mut resume()).fails(2), "no saved session");
    assert_eq!(desk.home.cli(&["task", "result", &id]).ok(), format!("{result}⟨ESC⟩[2J\n"));
}

#[test]
fn what_the_user_wants_to_be_asked_about_is_not_read() {
    let desk = Desk::new();
    desk.home.write(".claude/settings.json", r#"{"permissions": {"ask": ["Read(./.env)"]}}"#);
    let read = |name: &str| {
        tool(
            "Read",
            json!({"file_path": desk.home.write(&format!("proj/{name}"), &format!("text of {name}"))}),
        )
    };
    desk.until(&desk.submit(&[], [read(".env"), read("open"), say("done")]), "COMPLETED");
    assert!(
        desk.api.heard().contains("text of open") && !desk.api.heard().contains("text of .env")
    );
}
