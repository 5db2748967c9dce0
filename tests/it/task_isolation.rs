//! What goes wrong for one task, path or setting costs the others nothing, and passes by itself.

use std::path::Path;

use crate::prelude::*;
use crate::support::faults::{HungMount, fifo};
use crate::support::quota::now;

fn hangs(path: &Path) -> String {
    format!("{} does not respond", path.display())
}

fn message(task: &Value) -> &str {
    task["message"].as_str().unwrap()
}

#[test]
fn a_path_that_hangs_or_is_no_plain_file_is_refused_by_name() {
    let desk = Desk::new();
    let (home, mount) = (&desk.home, HungMount::at(desk.home.path.join("mount")));
    let (hung, pipe) = (|name: &str| mount.path.join(name), fifo(home.path.join("pipe")));
    let (settings, state) =
        (fifo(home.path.join("a/settings.json")), fifo(home.path.join("b/.claude.json")));
    let search = format!("{}:{}", home.path.join("tools").display(), hung("bin").display());
    let mut ctrl = Ctrl::connect(home);
    for (mut command, path) in [
        (json!({"workdir": hung("work")}), hung("work")),
        (json!({"workdir": pipe}), pipe.clone()),
        (json!({"executable": hung("claude")}), hung("claude")),
        (json!({"executable": pipe}), pipe.clone()),
        (json!({"env": {"PATH": search}}), hung("bin")),
        (json!({"env": {"CLAUDE_CONFIG_DIR": hung("login")}}), hung("login")),
        (json!({"env": {"CLAUDE_CONFIG_DIR": pipe}}), pipe.clone()),
        (json!({"env": {"CLAUDE_CONFIG_DIR": settings.parent()}}), settings.clone()),
        (json!({"env": {"CLAUDE_CONFIG_DIR": state.parent()}}), state.clone()),
        (json!({"cmd": "workspace_trust", "path": hung("trusted")}), hung("trusted")),
        (json!({"cmd": "usage", "env": {"CLAUDE_CONFIG_DIR": hung("other")}}), hung("other")),
    ] {
        let fields = command.as_object_mut().unwrap();
        for (name, value) in [
            ("cmd", json!("task_submit")),
            ("prompt", json!("x")),
            ("workdir", json!(home.project)),
        ] {
            fields.entry(name).or_insert(value);
        }
        let ack = ctrl.send(command);
        assert_eq!(ack["ok"], false, "{ack}");
        assert_has(ack["message"].as_str().unwrap(), path.to_str().unwrap());
    }
    desk.until(&desk.queue(&[]), "COMPLETED");
}

#[test]
fn any_number_of_tasks_in_hung_folders_wait_apart_and_then_run() {
    // At a second each, these would outlast the patience of `until`.
    const HUNG: usize = 40;
    let desk = Desk::new();
    let first = desk.submit(&[], [Turn::Silence]);
    wait_until("the first task's request", || !desk.api.requests().is_empty());
    let queue_in = |n: usize| {
        desk.home.write(&format!("mount/{n}/file"), "");
        desk.queue(&["--workdir", &format!("../mount/{n}")])
    };
    let hung: Vec<_> = (0..HUNG).map(queue_in).collect();
    desk.home.cli(&["workspace", "trust", "../mount/0"]).ok();
    let sound = desk.queue(&[]);
    let mount = HungMount::at(desk.home.path.join("mount"));
    desk.home.cli(&["task", "cancel", &first]).ok();
    desk.until(&sound, "COMPLETED");
    for (n, id) in hung.iter().enumerate() {
        assert_has(message(&desk.until(id, "path_hangs")), &hangs(&mount.path.join(n.to_string())));
    }
    desk.home.cli(&["workspace", "revoke", mount.path.join("0").to_str().unwrap()]).ok();
    hung[1..].iter().for_each(|id| drop(desk.home.cli(&["task", "cancel", id]).ok()));
    drop(mount);
    desk.until(&hung[0], "COMPLETED");
}

#[test]
fn a_login_that_hangs_leaves_other_logins_their_usage_and_tasks() {
    let (mut desk, quota) = Desk::subscribed("");
    quota.set(10.0, now() + 3600);
    desk.home.cli(&["usage", "authorize"]).ok();
    desk.home.write("work/.credentials.json", &desk.home.read(".claude/.credentials.json"));
    desk.home.set_env("CLAUDE_CONFIG_DIR", desk.home.path.join("work"));
    let running = desk.submit(&[], [Turn::Silence]);
    desk.home.cli(&["task", "start", &running, "--ignore-usage"]).ok();
    wait_until("its request", || !desk.api.requests().is_empty());
    desk.home.unset_env("CLAUDE_CONFIG_DIR");
    let _mount = HungMount::at(desk.home.path.join("work"));
    assert_eq!(desk.home.json(&["task", "cancel", &running])["status"], "CANCELLED");
    assert_has(&desk.home.cli(&["task", "resume", &running]).fails(2), "does not respond");
    desk.until(&desk.queue(&[]), "COMPLETED");
    assert_eq!(desk.home.json(&["usage"])["status"], "OK");
}

#[test]
fn a_configured_program_that_hangs_costs_only_itself_until_it_responds() {
    let (mut desk, quota) = Desk::subscribed("");
    quota.set(10.0, now() + 3600);
    let wake = desk.home.script("wake/run", "echo \"$2\" >> ~/woken");
    let cli = desk.home.script("cli/run", "exec claude \"$@\"");
    desk.daemon = None;
    desk.home.configure(&format!("[tasks]\nwake_command = [{wake:?}]\nexecutable = {cli:?}"));
    let mounts = [&cli, &wake].map(|program| HungMount::at(program.parent().unwrap()));
    desk.restart();
    assert_has(message(&desk.home.json(&["usage", "authorize"])), &hangs(&cli));
    assert_has(&desk.home.cli(&["task", "submit", "-p", "x"]).fails(2), &hangs(&cli));
    let [cli_mount, wake_mount] = mounts;
    drop(cli_mount);
    wait_until("the CLI to respond", || desk.home.cli(&["usage", "refresh"]).code == 0);
    let id = desk.queue(&[]);
    desk.until(&id, "COMPLETED");
    health(&desk.home, "wake", &hangs(&wake));
    drop(wake_mount);
    health(&desk.home, "wake", "the wake command ran");
    assert_eq!(desk.home.read("woken").trim(), id);
}

#[test]
fn a_database_that_cannot_be_opened_is_tried_again_unasked() {
    let mut desk = Desk::new();
    let id = desk.submit_trusted("write", [bash("until [ -e go ]; do sleep 0.05; done")]);
    desk.process("sleep");
    desk.daemon = None;
    let lock = desk.database();
    lock.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE").unwrap();
    desk.restart();
    health(&desk.home, "tasks", "locked");
    desk.home.write("proj/go", "");
    drop(lock);
    wait_until("the result", || desk.home.json(&["ls"])["tasks"]["COMPLETED"] == 1);
    assert_eq!(desk.events(&id), ["TASK_COMPLETED"]);
}

#[test]
fn a_database_that_takes_no_change_is_failing_until_it_takes_one() {
    let desk = Desk::new();
    desk.home.cli(&["workspace", "trust"]).ok();
    let state = || desk.home.json(&["status"])["health"]["tasks"]["state"].take();
    let lock = desk.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_has(&desk.home.cli(&["task", "submit", "-p", "x"]).fails(2), "locked");
    desk.home.cli(&["task", "list"]).ok();
    assert_eq!(state(), "failing");
    drop(lock);
    wait_until("good health", || state() == "ok");
}

#[test]
fn uninstall_offers_to_cancel_a_task_with_or_without_the_daemon() {
    for daemon_runs in [true, false] {
        let mut desk = Desk::new();
        desk.home.cli(&["setup", "--no-service"]).ok();
        desk.submit_trusted("write", [bash("sleep 600")]);
        desk.process("sleep");
        desk.queue(&[]);
        desk.daemon.take_if(|_| !daemon_runs);
        let count = if daemon_runs { "2 tasks" } else { "1 task" };
        assert_has(&desk.home.cli(&["uninstall"]).fails(2), &format!("would cancel {count}"));
        assert_has(&desk.home.read(".claude/settings.json"), "ccbridge-hook");
        assert_has(&desk.home.cli(&["uninstall", "--yes"]).ok(), count);
        wait_until("its processes to end", || desk.processes().is_empty());
    }
}
