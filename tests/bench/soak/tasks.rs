//! Each task writes its id to a file of its own, in a worktree, and is merged.

use serde_json::Value;

use super::Soak;
use crate::support::ctrl::{Ctrl, list};
use crate::support::wait_until;

fn is_about_a_full_disk(text: &Value) -> bool {
    text.to_string().contains("No space left")
}

impl Soak<'_> {
    pub(super) fn submit(&mut self) {
        let mode = if self.tasks.len().is_multiple_of(8) { "ask" } else { "write" };
        let output = self.home.cli(&["task", "submit", "--json", "--mode", mode, "-p", "go"]);
        match output.out.parse::<Value>() {
            Ok(task) => self.tasks.push(task["task_id"].as_str().unwrap().into()),
            Err(_) => assert!(output.err.contains("full"), "{}", output.err),
        }
    }

    pub(super) fn approve_tasks(&self) {
        let mut ctrl = Ctrl::connect(self.home);
        let requests = ctrl.state["requests"].clone();
        for request in list(&requests).iter().filter(|request| request["task_id"].is_string()) {
            ctrl.decide(request, "once");
        }
    }

    /// Merges those that have ended. They run in the order of their submission.
    pub(super) fn review_tasks(&mut self) {
        while let Some(id) = self.tasks.get(self.reviewed) {
            let task = self.home.json(&["task", "status", id]);
            if matches!(task["status"].as_str(), Some("QUEUED" | "RUNNING" | "NEEDS_INPUT")) {
                return;
            }
            // It could not make its worktree, and the user resumes it once there is room.
            if task["reason"] == "cannot_start" && is_about_a_full_disk(&task["message"]) {
                self.home.cli(&["task", "resume", id]).ok();
                return;
            }
            let merge = self.home.cli(&["task", "merge", id]);
            let ran = self.home.run_system("sh", &["-c", &format!("cat ran-*{id}*")]).out;
            // Its own command fails while the disk is full.
            let expected = usize::from(!is_about_a_full_disk(&task["progress"]));
            if task["status"] != "COMPLETED" || merge.code != 0 || ran.lines().count() != expected {
                self.unsound.push(format!("{task} {} {ran}", merge.err));
            }
            self.reviewed += 1;
        }
    }

    /// Returns the status of each task that went wrong.
    pub(super) fn finish_tasks(&mut self) -> Vec<String> {
        while let before @ 1.. = self.tasks.len() - self.reviewed {
            wait_until("a task to end", || {
                self.approve_tasks();
                self.review_tasks();
                self.tasks.len() - self.reviewed < before
            });
        }
        std::mem::take(&mut self.unsound)
    }
}
