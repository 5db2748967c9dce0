//! Runs the real hook for a made-up session, where the real CLI would only be slower.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::home::Home;
use super::{Process, wait_until};

pub struct Session<'a> {
    home: &'a Home,
    pub id: String,
    /// Stands for the CLI, whose end is the session's.
    pub process: Process,
    /// What it says its process is.
    pub pid: u32,
}

impl<'a> Session<'a> {
    pub fn new(home: &'a Home, id: &str) -> Self {
        let process = Process::spawn(home.command("sleep").arg("infinity"));
        Self { home, id: id.into(), pid: process.pid(), process }
    }

    /// The hook as `setup` registers it, in the environment that Claude Code gives it.
    pub fn command(&self) -> Command {
        let mut command = self.home.command(self.home.bin.join("ccbridge-hook"));
        command.arg("v2").env("CLAUDE_PID", self.pid.to_string());
        command
            .env("CLAUDE_PROJECT_DIR", &self.home.project)
            .env("CLAUDE_CODE_SESSION_ATTENDED", "1");
        command
    }

    pub fn payload(&self, event: &str, mut fields: Value) -> String {
        fields["hook_event_name"] = event.into();
        fields["session_id"] = self.id.as_str().into();
        fields["cwd"] = self.home.project.to_str().into();
        fields.to_string()
    }

    pub fn event(&self, event: &str, fields: Value) {
        assert_eq!(Hook::start(&mut self.command(), &self.payload(event, fields)).output(), "");
    }

    pub fn ask(&self, fields: Value) -> Hook {
        Hook::start(&mut self.command(), &self.payload("PermissionRequest", fields))
    }

    pub fn bash(&self, command: &str) -> Hook {
        self.ask(call("Bash", json!({"command": command})))
    }
}

pub fn call(tool: &str, input: Value) -> Value {
    json!({"tool_name": tool, "tool_input": input, "permission_suggestions": []})
}

/// A command for which the CLI suggests this rule.
pub fn suggesting(command: &str, rule: &str) -> Value {
    let mut fields = call("Bash", json!({"command": command}));
    let rules = json!([{"toolName": "Bash", "ruleContent": rule}]);
    fields["permission_suggestions"] = json!([{"type": "addRules", "behavior": "allow", "destination": "localSettings", "rules": rules}]);
    fields
}

pub fn from_agent(mut call: Value) -> Value {
    (call["agent_id"], call["agent_type"]) = ("a1".into(), "Explore".into());
    call
}

pub struct Hook(pub Process);

impl Hook {
    pub fn start(command: &mut Command, payload: &str) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = Process::spawn(piped);
        process.0.stdin.take().unwrap().write_all(payload.as_bytes()).unwrap();
        Self(process)
    }

    /// Also checks that it exits 0 and complains of nothing.
    #[track_caller]
    pub fn output(mut self) -> String {
        wait_until("the hook to end", || self.0.has_ended());
        let (child, mut out, mut err) = (&mut self.0.0, String::new(), String::new());
        child.stdout.take().unwrap().read_to_string(&mut out).unwrap();
        child.stderr.take().unwrap().read_to_string(&mut err).unwrap();
        assert_eq!((child.wait().unwrap().code(), &*err), (Some(0), ""));
        out
    }

    #[track_caller]
    pub fn decision(self) -> Value {
        serde_json::from_str::<Value>(&self.output()).unwrap()["hookSpecificOutput"]["decision"]
            .take()
    }
}
