//! A real `systemd --user`, with journald.

use std::process::Stdio;

use super::home::{Home, Output};
use super::{Process, wait_until};

pub struct Manager(Process);

impl Manager {
    pub fn start(home: &Home) -> Self {
        let journal = home.root.path().join("journal");
        std::fs::create_dir(&journal).unwrap();
        let mut command =
            home.command(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/user-manager"));
        let manager = Self(Process::spawn(
            command.arg(journal).env_remove("CLAUDE_CONFIG_DIR").stdin(Stdio::piped()),
        ));
        wait_until("systemd", || systemctl(home, &["is-active", "default.target"]).code == 0);
        manager
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        drop(self.0.0.stdin.take());
        let _ = self.0.0.wait();
    }
}

pub fn systemctl(home: &Home, arguments: &[&str]) -> Output {
    Output::of(home.command("systemctl").arg("--user").args(arguments))
}
