//! Kills the daemon, runners and CLIs at random moments, and checks what became of each task.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::api::{bash, say};
use super::tasks::Desk;
use super::{Process, signal, wait_for, wait_until};

/// Returns how many tasks completed, and how many were interrupted.
pub fn survive(rounds: u64) -> (usize, usize) {
    let (mut desk, mut random, mut ends) = (Desk::new(), fastrand::Rng::with_seed(5), Vec::new());
    desk.home.cli(&["workspace", "trust"]).ok();
    for round in 0..rounds {
        let name = format!("round-{round}.");
        desk.api.script([
            bash(&format!("echo {name} >> ran; nohup sleep 600 >/dev/null 2>&1 & sleep 0.1")),
            say("done"),
        ]);
        let words = [
            "task",
            "submit",
            "--json",
            "--mode",
            "write",
            "--prompt",
            &name,
            "--idempotency-key",
            &name,
        ];
        let mut first = Process::spawn(
            desk.home
                .cli_command(&words)
                .stdout(std::process::Stdio::piped())
                .stderr(std::process::Stdio::null()),
        );
        // Not a wait: the moment of the crash.
        std::thread::sleep(Duration::from_millis(random.u64(..700)));
        let victims = random.u8(1..8);
        for (pid, name) in desk.processes() {
            if name == "ccbridged" && victims & 1 > 0 || name == "claude" && victims & 2 > 0 {
                signal(pid, Signal::KILL);
            }
        }
        if victims & 4 > 0 {
            desk.restart();
        }
        let acknowledged =
            std::io::read_to_string(first.0.stdout.take().unwrap()).unwrap().parse::<Value>();
        let again: Value = desk.home.cli(&words).out.parse().unwrap();
        assert!(
            acknowledged.is_err() || acknowledged.unwrap()["task_id"] == again["task_id"],
            "a task was lost"
        );
        let id = again["task_id"].as_str().unwrap();
        let task = wait_for("its end", || {
            Some(desk.task(id))
                .filter(|task| !matches!(task["status"].as_str(), Some("QUEUED" | "RUNNING")))
        });
        let status = task["status"].as_str().unwrap().to_owned();
        assert!(matches!(&*status, "COMPLETED" | "INTERRUPTED"), "{task}");
        assert_eq!(
            (&task["attempt"], &task["report_validated"]),
            (&json!(1), &json!(true)),
            "{task}"
        );
        assert_eq!(desk.events(id), [format!("TASK_{status}")]);
        desk.home
            .cli(&[
                "events",
                "done",
                &desk.home.json(&["events"])["events"][0]["event_id"].to_string(),
            ])
            .ok();
        let runs = std::fs::read_to_string(desk.home.project.join("ran"))
            .unwrap_or_default()
            .matches(&name)
            .count();
        assert!(
            runs == 1 || runs == 0 && status == "INTERRUPTED",
            "{name} ran {runs} times: {task}"
        );
        let is_start = |(_, request): &&(String, Value)| {
            request["messages"].to_string().contains(&name)
                && !request["messages"].to_string().contains("tool_use")
        };
        assert!(desk.api.requests().iter().filter(is_start).count() <= 1, "{name} started twice");
        wait_until("its processes to go", || desk.processes().is_empty());
        ends.push(status);
    }
    assert_eq!(
        desk.home.json(&["task", "list", "-n", "10000"])["tasks"].as_array().unwrap().len() as u64,
        rounds
    );
    let completed = ends.iter().filter(|status| *status == "COMPLETED").count();
    (completed, ends.len() - completed)
}
