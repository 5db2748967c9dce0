//! `--check`, and messages to a task.

use crate::prelude::*;

const WAIT: &str = "until [ -e ~/go ]; do sleep 0.05; done";

#[test]
fn a_check_that_fails_gives_the_task_its_output_and_another_turn() {
    let desk = Desk::with_commits("");
    let check = "touch by-check; echo noise >> b; seq 9000; grep fixed a || { echo a-is-$((1 + 1))-wrong >&2; exit 7; }";
    let turns = [bash("echo broken > a"), say("first"), bash("echo fixed > a"), say("second")];
    let id = desk.submit(&["--mode", "write", "--check", check], turns);
    let task = desk.until(&id, "COMPLETED");
    assert_eq!(
        json!([task["attempt"], task["result"], task["prompt"]]),
        json!([2, "second", "the errand"])
    );
    let heard = desk.api.heard();
    assert!(
        heard.contains("exited with 7")
            && heard.contains(r"9000\na-is-2-wrong")
            && !heard.contains(r"\n100\n")
    );
    assert_has(&desk.home.cli(&["task", "status", &id]).ok(), "passed, after it failed once");
    assert_eq!(
        (desk.changed(&id), desk.events(&id)),
        (vec!["a".into()], vec!["TASK_COMPLETED".into()])
    );
}

#[test]
fn after_its_retries_the_task_fails_and_a_resume_gets_the_output() {
    let desk = Desk::with_commits("");
    let check = format!("{}/ccbridge away on; test -e new", desk.home.bin.display());
    let id = desk
        .submit(&["--mode", "write", "--check", &check, "--retries", "2"], [bash("touch other")]);
    let task = desk.until(&id, "FAILED");
    assert_eq!(
        json!([task["reason"], task["attempt"], task["check"]["passed"]]),
        json!(["check_failed", 3, false])
    );
    let said = desk.home.cli(&["task", "status", &id]).ok();
    assert_has(&said, "failed 3 times");
    assert_has(&said, "only a person may do this");
    desk.api.script([bash("touch new"), say("done")]);
    desk.home.cli(&["task", "resume", &id]).ok();
    assert_eq!(desk.until(&id, "COMPLETED")["check"]["passed"], true);

    desk.home.cli(&["config", "set", "tasks.command_timeout_ms", "1"]).ok();
    let slow = desk.until(&desk.queue(&["--check", "sleep 600", "--retries", "0"]), "check_failed");
    assert_has(slow["message"].as_str().unwrap(), "did not end within");
    wait_until("its processes to go", || desk.processes().is_empty());
}

#[test]
fn a_check_outlives_the_daemon_and_ends_at_a_cancel() {
    let mut desk = Desk::with_commits("");
    let id = desk.submit(&["--mode", "write", "--check", WAIT], [bash("touch new"), say("done")]);
    desk.process("sleep");
    desk.restart();
    wait_until("its activity", || desk.task(&id)["activity"] == "runs its check");
    desk.home.write("go", "");
    assert_eq!(desk.until(&id, "COMPLETED")["attempt"], 1);

    let id =
        desk.submit(&["--mode", "write", "--check", "sleep 600"], [bash("touch new"), say("done")]);
    desk.process("sleep");
    assert_eq!(desk.home.json(&["task", "cancel", &id])["status"], "CANCELLED");
    assert_eq!(desk.changed(&id), ["new"]);
    wait_until("its processes to go", || desk.processes().is_empty());
}

#[test]
fn a_message_reaches_a_task_that_runs_or_waits_also_through_a_restart() {
    let mut desk = Desk::with_commits("");
    let id = desk.submit(&["--mode", "write"], [bash(WAIT), say("first"), say("second")]);
    desk.process("sleep");
    let waiting = desk.queue(&[]);
    assert_has(&desk.home.cli(&["send", &id, "also update the docs"]).ok(), "reads it after");
    assert_has(&desk.home.cli(&["send", &waiting, "be brief"]).ok(), "when it next starts");
    desk.restart();
    desk.home.write("go", "");
    let task = desk.until(&id, "COMPLETED");
    assert_eq!(json!([task["prompt"], task["result"]]), json!(["also update the docs", "second"]));
    assert_eq!(desk.until(&waiting, "COMPLETED")["prompt"], "the errand\n\nbe brief");
    assert_eq!(desk.events(&id), ["TASK_COMPLETED"]);
}
