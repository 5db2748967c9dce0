//! Process-level tests, a file for each feature. Run them with `tests/run test`.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod always;
mod answering;
mod blocked;
mod buddy;
mod cards;
mod cli;
mod clocks;
mod codex;
mod codex_tasks;
mod config;
mod contract;
mod conversation;
mod costs;
mod ctrl;
mod daemon;
mod desktop;
mod docs;
mod doctor;
mod focus;
mod gate;
mod grants;
mod guard;
mod history;
mod hook;
mod http;
mod inbox;
mod isolation;
mod layers;
mod machine_faults;
mod machine_hostile;
mod machines;
mod mcp;
mod messages;
mod names;
mod outages;
mod phone;
mod phone_faults;
mod phone_ntfy;
mod phone_relay;
mod phone_telegram;
mod phone_telegram_faults;
mod pick;
mod protocol;
mod questions;
mod recovery;
mod rules;
mod secrets;
mod sessions;
mod setup;
mod several;
mod status_line;
mod stop;
mod systemd;
mod task_checks;
mod task_faults;
mod task_isolation;
mod task_modes;
mod task_review;
mod task_waits;
mod tasks;
mod terminal;
mod tokens;
mod top;
mod truth;
mod upgrade;
mod usage;
mod waybar;
mod web_access;
mod web_demo;
mod web_inbox;
mod web_offline;
mod web_push;
mod web_work;
mod worktree_faults;
mod worktrees;

/// What most tests need.
mod prelude {
    /// Config that sends each request to the phone with no delay.
    pub const AT_ONCE: &str = "[emit.phone]\nafter_ms = 0\n";

    pub use rustix::process::Signal;
    pub use serde_json::{Value, json};

    pub use crate::support::api::{self, Turn, bash, say, tool};
    pub use crate::support::claude::{Claude, PROCEED, Terminal};
    pub use crate::support::ctrl::{Ctrl, id, is_terminal, list};
    pub use crate::support::home::{Home, Output};
    pub use crate::support::hook::{Hook, Session, call, from_agent, suggesting};
    pub use crate::support::lines::Lines;
    pub use crate::support::screen::Screen;
    pub use crate::support::tasks::Desk;
    pub use crate::support::{Process, assert_has, signal, wait_for, wait_until};

    /// Runs setup, starts the daemon and subscribes.
    pub fn bridge(home: &Home) -> (Process, Ctrl) {
        home.cli(&["setup", "--no-service"]).ok();
        (home.daemon(), Ctrl::subscribe(home))
    }

    pub fn question(text: &str, labels: &[&str], several: bool) -> Value {
        let option =
            |label: &&str| json!({"label": label, "description": format!("about {label}")});
        json!({"question": text, "header": "Head", "options": labels.iter().map(option).collect::<Vec<_>>(), "multiSelect": several})
    }

    /// Waits for the health of a part of the daemon to have this in it.
    #[track_caller]
    pub fn health(home: &Home, part: &str, text: &str) {
        wait_until(&format!("{part} to say {text:?}"), || {
            home.json(&["status"])["health"][part].to_string().contains(text)
        });
    }

    pub fn confirmed(row: &Value) -> bool {
        row["delivery"] == "confirmed"
    }

    pub fn read_outside(home: &Home, name: &str) -> Turn {
        tool(
            "Read",
            json!({"file_path": home.write(&format!("other/{name}"), &format!("text of {name}"))}),
        )
    }
}
