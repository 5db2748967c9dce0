//! A real ntfy server, and a phone that is subscribed to it.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::home::{Home, Output};
use super::lines::Lines;
use super::{Process, wait_until};

pub struct Ntfy<'a> {
    home: &'a Home,
    pub process: Option<Process>,
    pub port: u16,
    pub url: String,
    options: Vec<String>,
}

/// Below the range that the kernel hands out, so that it stays free while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(20_000);
    std::iter::repeat_with(|| NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

impl<'a> Ntfy<'a> {
    pub fn start(home: &'a Home, options: &[&str]) -> Self {
        let (port, options) = (free_port(), options.iter().map(|&option| option.into()).collect());
        let mut ntfy =
            Self { home, process: None, port, url: format!("http://127.0.0.1:{port}"), options };
        ntfy.restart();
        ntfy
    }

    pub fn command(&self) -> Command {
        let mut command = self
            .home
            .command(concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/ntfy-2.21.0/bin/ntfy"));
        command.env("NTFY_AUTH_FILE", self.home.path.join("users.db"));
        command
    }

    pub fn restart(&mut self) {
        self.process = None;
        let mut command = self.command();
        command.args([
            "serve",
            "--base-url",
            &self.url,
            "--listen-http",
            &self.url[7..],
            "--visitor-request-limit-burst=100000",
        ]);
        self.process = Some(Process::spawn(command.args(&self.options).stderr(Stdio::null())));
        wait_until("ntfy", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    /// Sets ccbridge up as a user would, and subscribes.
    pub fn pair(&self) -> Phone<'a> {
        self.phone(
            self.home.json(&["phone", "ntfy", "--server", &self.url])["topic"].as_str().unwrap(),
            &[],
        )
    }

    /// It also gets what was sent before.
    pub fn phone(&self, topic: &str, curl: &[&str]) -> Phone<'a> {
        let mut lines = Lines::of(
            self.home
                .command("curl")
                .args(curl)
                .args(["-sN", &format!("{}/{topic}/json?since=all", self.url)]),
        );
        lines.until("\"open\"");
        Phone { home: self.home, topic: topic.into(), lines }
    }
}

pub struct Phone<'a> {
    home: &'a Home,
    pub topic: String,
    pub lines: Lines,
}

impl Phone<'_> {
    /// The next message that has this in it.
    #[track_caller]
    pub fn card(&mut self, text: &str) -> Value {
        self.lines.until(text).parse().unwrap()
    }

    #[track_caller]
    pub fn clears(&mut self, card: &Value) {
        while self.card("message_clear")["sequence_id"] != card["sequence_id"] {}
    }

    /// Sends what the button says, as the app does.
    #[track_caller]
    pub fn press(&self, card: &Value, label: &str) {
        let action = card["actions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|action| action["label"] == label)
            .unwrap();
        let mut curl = self.home.command("curl");
        for (name, value) in action["headers"].as_object().into_iter().flatten() {
            curl.args(["-H", &format!("{name}: {}", value.as_str().unwrap())]);
        }
        let field = |name: &str| action[name].as_str().unwrap();
        Output::of(curl.args(["-sSf", "-X", field("method"), "-d", field("body"), field("url")]))
            .ok();
    }
}
