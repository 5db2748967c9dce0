//! Phones when the daemon, the server or the config changes under them.

mod command;
mod ntfy;
mod relay;

use crate::prelude::*;

/// Nothing times out in a test, so a request that is released was declined.
const PATIENT: &str = "[approvals]\ntimeout_ms = 600000\n";

fn in_background(session: &Session, command: &str) -> Hook {
    session.ask(from_agent(call("Bash", json!({"command": command}))))
}

/// Without subscribing, since a subscriber counts as able to answer.
#[track_caller]
fn pending(home: &Home, text: &str) -> Value {
    wait_for(text, || {
        let all = home.json(&["ls"]);
        list(&all["requests"]).iter().find(|it| it["preview"].to_string().contains(text)).cloned()
    })
}

/// Returns once a request that nothing holds has timed out, so that all earlier ones are overdue.
fn outlast_the_timeout(home: &Home) {
    let (_subscriber, session) = (Ctrl::subscribe(home), Session::new(home, "excluded"));
    let payload =
        session.payload("PermissionRequest", from_agent(call("Bash", json!({"command": "true"}))));
    let mut command = session.command();
    command.env("CLAUDE_PROJECT_DIR", home.path.join("private"));
    assert_eq!(Hook::start(&mut command, &payload).output(), "");
}

/// Goes with [`outlast_the_timeout`].
const IMPATIENT: &str = "exclude_folders = ['~/private']\n[approvals]\ntimeout_ms = 3000\n";
