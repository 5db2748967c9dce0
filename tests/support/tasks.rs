//! A home in which tasks run the real CLI against the scripted API.

use std::fs;

use serde_json::Value;

use super::api::{Api, Turn};
use super::home::Home;
use super::quota::Quota;
use super::{Process, wait_for};

pub const KEY: &str = "dummy-key-of-the-submitter";

pub struct Desk {
    pub daemon: Option<Process>,
    pub api: Api,
    pub home: Home,
}

impl Desk {
    /// On an API key, which the daemon has too.
    pub fn new() -> Self {
        let mut desk = Self::without_daemon(Home::new());
        desk.restart();
        desk
    }

    pub fn without_daemon(mut home: Home) -> Self {
        let (api, bin) = (Api::start(), home.path.join("tools"));
        fs::create_dir(&bin).unwrap();
        std::os::unix::fs::symlink(
            std::env::var_os("CCBRIDGE_TEST_CLAUDE").unwrap(),
            bin.join("claude"),
        )
        .unwrap();
        home.set_env("PATH", format!("{}:/usr/bin:/bin:/usr/sbin", bin.display()));
        home.set_env("ANTHROPIC_BASE_URL", &api.url);
        home.set_env("ANTHROPIC_API_KEY", KEY);
        home.set_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        Self { daemon: None, api, home }
    }

    pub fn subscribed(config: &str) -> (Self, Quota) {
        let mut desk = Self::without_daemon(Home::new());
        ["ANTHROPIC_API_KEY", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
            .iter()
            .for_each(|name| desk.home.unset_env(name));
        let quota = Quota::start(&mut desk.home);
        desk.home.configure(config);
        desk.restart();
        (desk, quota)
    }

    /// With SIGKILL.
    pub fn restart(&mut self) {
        self.daemon = None;
        self.daemon = Some(self.home.daemon());
    }

    /// Restarts as if ten minutes had passed since usage was last read.
    pub fn age_usage(&mut self) {
        self.age_usage_by(600);
    }

    pub fn age_usage_by(&mut self, seconds: i64) {
        self.daemon = None;
        let sql =
            "UPDATE logins SET state = json_replace(state, '$.asked_at', state ->> 'asked_at' - ?1,
                   '$.reading.fetched_at', state ->> '$.reading.fetched_at' - ?1)";
        assert_eq!(self.database().execute(sql, [seconds]), Ok(1));
        let mut state: Value = self.home.read(".claude.json").parse().unwrap();
        if let Some(at) = state.pointer_mut("/cachedUsageUtilization/fetchedAtMs") {
            *at = (at.as_i64().unwrap() - seconds * 1000).into();
        }
        self.home.write(".claude.json", &state.to_string());
        self.restart();
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.home.path.join(".local/state/ccbridge/tasks.db")).unwrap()
    }

    #[track_caller]
    pub fn submit(&self, options: &[&str], turns: impl IntoIterator<Item = Turn>) -> String {
        self.api.script(turns);
        self.queue(options)
    }

    #[track_caller]
    pub fn queue(&self, options: &[&str]) -> String {
        let output = self
            .home
            .cli(&[&["task", "submit", "--json", "--prompt", "the errand"], options].concat());
        let task: Value = output.out.parse().unwrap_or_else(|_| panic!("{}", output.err));
        task["task_id"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn submit_trusted(&self, mode: &str, turns: impl IntoIterator<Item = Turn>) -> String {
        self.home.cli(&["workspace", "trust"]).ok();
        self.submit(&["--mode", mode], turns)
    }

    pub fn task(&self, id: &str) -> Value {
        self.home.json(&["task", "status", id])
    }

    /// Waits for a status or a reason.
    #[track_caller]
    pub fn until(&self, id: &str, word: &str) -> Value {
        wait_for(&format!("{word}, from {}", self.task(id)), || {
            let task = self.task(id);
            let reached = task["status"] == word || task["reason"] == word;
            assert!(
                reached || !matches!(task["status"].as_str(), Some("FAILED" | "COMPLETED")),
                "not {word}: {task}"
            );
            reached.then_some(task)
        })
    }

    /// The types of a task's pending events.
    pub fn events(&self, id: &str) -> Vec<String> {
        let events = self.home.json(&["events"]);
        let own =
            events["events"].as_array().unwrap().iter().filter(|event| event["task_id"] == id);
        own.map(|event| event["type"].as_str().unwrap().into()).collect()
    }

    /// The live processes that this home's tasks and probes have, each with its name.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let ours = |entry: fs::DirEntry| {
            let environ =
                String::from_utf8_lossy(&fs::read(entry.path().join("environ")).ok()?).into_owned();
            let (pid, name) = (
                entry.file_name().to_str()?.parse().ok()?,
                fs::read_to_string(entry.path().join("comm")).ok()?,
            );
            let mark =
                environ.split('\0').find_map(|variable| variable.strip_prefix("CCBRIDGE_OWN="))?;
            let here = environ.contains(self.home.root.path().to_str()?)
                || self.home.socket(&format!("{mark}.sock")).exists();
            here.then(|| (pid, name.trim().to_owned()))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
    }

    #[track_caller]
    pub fn process(&self, name: &str) -> u32 {
        wait_for(name, || self.processes().into_iter().find(|process| process.1 == name)).0
    }
}
