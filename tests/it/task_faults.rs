//! Tasks, while things around them break.

use crate::prelude::*;
use crate::support::crashes;

#[test]
fn random_kills_lose_nothing_and_run_nothing_twice() {
    // It checks the end of each task, and that each command ran at most once.
    crashes::survive(12);
}

#[test]
fn a_killed_runner_leaves_a_task_that_resumes_only_when_asked() {
    let mut desk = Desk::new();
    let id = desk.submit_trusted("write", [bash("nohup sleep 600 >/dev/null 2>&1 & sleep 600")]);
    desk.process("sleep");
    wait_until("the saved session", || {
        Output::of(desk.home.command("grep").args(["-r", "nohup", "../.claude/projects"])).code == 0
    });
    desk.daemon = None;
    signal(desk.process("ccbridged"), Signal::KILL);
    desk.restart();
    let stopped = desk.until(&id, "INTERRUPTED");
    assert_eq!((desk.processes(), desk.api.requests().len()), (vec![], 1));
    desk.home.cli(&["task", "resume", &id]).ok();
    assert_eq!(desk.until(&id, "COMPLETED")["session_id"], stopped["session_id"]);
    assert_has(&desk.api.heard(), "was cut short");
}

#[test]
fn work_with_no_saved_session_says_so_and_is_not_replayed() {
    let desk = Desk::new();
    let id = desk.submit_trusted("write", [bash("sleep 600")]);
    desk.process("sleep");
    let cli = desk.process("claude");
    signal(cli, Signal::STOP);
    let _ = std::fs::remove_dir_all(desk.home.path.join(".claude/projects"));
    signal(cli, Signal::KILL);
    assert_has(desk.until(&id, "INTERRUPTED")["message"].as_str().unwrap(), "no saved session");
    assert_has(&desk.home.cli(&["task", "resume", &id]).fails(2), "no saved session");
}

#[test]
fn a_silent_cli_is_stopped_and_a_long_tool_is_not() {
    let mut desk = Desk::without_daemon(Home::new());
    desk.home.configure("[tasks]\nsilence_timeout_ms = 6000");
    desk.restart();
    let id = desk.submit_trusted("write", [bash("sleep 7; touch made"), Turn::Silence]);
    assert_eq!(
        (&desk.until(&id, "silent")["status"], desk.home.has("proj/made")),
        (&json!("INTERRUPTED"), true)
    );
}

#[test]
fn a_frozen_runner_is_cancelled_all_the_same() {
    let desk = Desk::new();
    let id = desk.submit_trusted("write", [bash("sleep 600")]);
    desk.process("sleep");
    signal(desk.process("ccbridged"), Signal::STOP);
    assert_eq!(
        (&desk.home.json(&["task", "cancel", &id])["status"], desk.processes()),
        (&json!("CANCELLED"), vec![])
    );
}

#[test]
fn another_session_id_fails_the_task() {
    let desk = Desk::new();
    let real = std::env::var("CCBRIDGE_TEST_CLAUDE").unwrap();
    std::fs::remove_file(desk.home.path.join("tools/claude")).unwrap();
    desk.home.script(
        "tools/claude",
        &format!("exec {real} \"$@\" --session-id=11111111-1111-4111-8111-111111111111"),
    );
    assert_eq!(desk.until(&desk.queue(&[]), "wrong_session")["status"], "FAILED");
}

#[test]
fn a_process_that_survives_closes_its_folder_until_it_is_gone() {
    let mut desk = Desk::without_daemon(Home::new());
    // As a user is to what sudo has started.
    let mut daemon = desk.home.command("setpriv");
    desk.daemon = Some(
        desk.home
            .daemon_by(daemon.arg("--bounding-set=-kill").arg(desk.home.bin.join("ccbridged"))),
    );
    let id = desk.submit_trusted(
        "write",
        [bash("setpriv --reuid=65534 tail -f /dev/null >/dev/null 2>&1 & sleep 600")],
    );
    let survivor = desk.process("tail");
    assert_eq!(desk.home.json(&["task", "cancel", &id])["cleanup_required"], true);
    let next = desk.queue(&[]);
    assert_has(
        desk.until(&next, "cleanup_required")["message"].as_str().unwrap(),
        &survivor.to_string(),
    );
    signal(survivor, Signal::KILL);
    desk.until(&next, "COMPLETED");
    assert_eq!(desk.task(&id)["cleanup_required"], false);
}

#[test]
fn on_a_full_disk_a_submit_is_refused_and_a_result_waits() {
    let mut desk = Desk::without_daemon(Home::new());
    let mut daemon = desk.home.command("unshare");
    daemon
        .args([
            "-m",
            "sh",
            "-c",
            "mkdir ~/.local && mount -t tmpfs -o size=2m none ~/.local && exec \"$0\"",
        ])
        .arg(desk.home.bin.join("ccbridged"));
    let pid = desk.daemon.insert(desk.home.daemon_by(&mut daemon)).pid();
    let filler = format!("/proc/{pid}/root{}/.local/filler", desk.home.path.display());
    let id = desk
        .submit_trusted("write", [bash("until [ -e go ]; do sleep 0.05; done"), say("precious")]);
    desk.process("sleep");
    assert!(std::fs::write(&filler, vec![1; 4 << 20]).is_err());
    assert_has(&desk.home.cli(&["task", "submit", "-p", "x"]).fails(2), "disk is full");
    desk.home.write("proj/go", "");
    wait_until("the runner's complaint", || {
        desk.task(&id)["message"].as_str().is_some_and(|why| why.contains("No space left"))
    });
    std::fs::remove_file(filler).unwrap();
    assert_eq!(desk.until(&id, "COMPLETED")["result"], "precious");
    assert_eq!(
        (list(&desk.home.json(&["task", "list"])["tasks"]).len(), desk.events(&id).len()),
        (1, 1)
    );
}

#[test]
fn a_cli_that_is_killed_as_it_starts_is_started_again() {
    let desk = Desk::new();
    let cli = desk.home.script(
        "cli",
        "[ \"$1\" = --version ] || ! mkdir ~/once || kill -9 $$\nexec claude \"$@\"",
    );
    desk.home.cli(&["config", "set", "tasks.executable", cli.to_str().unwrap()]).ok();
    assert_eq!(desk.until(&desk.queue(&[]), "COMPLETED")["attempt"], 1);
    assert!(desk.home.has("once"));
}
