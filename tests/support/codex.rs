//! The real Codex CLI, in a private tmux server, against the scripted API.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::api::Turn;
use super::claude::Terminal;
use super::home::Home;
use super::responses::Responses;
use super::{Process, wait_for, wait_until};

pub const DIALOG: &str = "Would you like to";

pub fn program() -> PathBuf {
    std::env::var_os("CCBRIDGE_TEST_CODEX").unwrap().into()
}

/// Puts Codex on the PATH, and configures it for the API. `toml` comes first in its config.
pub fn install(home: &mut Home, toml: &str) -> Responses {
    let (api, bin) = (Responses::start(), home.path.join("tools"));
    fs::create_dir_all(&bin).unwrap();
    std::os::unix::fs::symlink(program(), bin.join("codex")).unwrap();
    home.set_env("PATH", format!("{}:/usr/bin:/bin:/usr/sbin", bin.display()));
    home.set_env("OPENAI_API_KEY", "not-a-real-key-only-for-loopback");
    // The home is in /tmp, which would otherwise be writable.
    let config = format!(
        "model_provider = 'scripted'\n{toml}\n[model_providers.scripted]\nname = 'scripted'\nbase_url = '{}/v1'\n\
         env_key = 'OPENAI_API_KEY'\nrequest_max_retries = 0\nstream_max_retries = 0\n\
         [sandbox_workspace_write]\nexclude_slash_tmp = true\n[projects.{:?}]\ntrust_level = 'trusted'\n",
        api.url, home.project
    );
    home.write(".codex/config.toml", &config);
    api
}

pub fn command(home: &Home, arguments: &[&str]) -> Command {
    let mut command = home.command(program());
    command.args(arguments);
    command
}

/// The shared app server. A terminal would start it too, but only from a 400 MB copy of itself.
pub fn server(home: &Home) -> Process {
    let server =
        Process::spawn(command(home, &["app-server", "--listen", "unix://"]).stderr(Stdio::null()));
    let socket = home.path.join(".codex/app-server-control/app-server-control.sock");
    wait_until("the app server", || UnixStream::connect(&socket).is_ok());
    server
}

pub struct Codex<'a> {
    pub terminal: Terminal<'a>,
    pub api: Responses,
    pub id: String,
}

impl<'a> Codex<'a> {
    pub fn start(home: &'a Home, api: &Responses, arguments: &[&str]) -> Self {
        let threads = || -> BTreeSet<String> {
            let locks =
                fs::read_dir(home.path.join(".codex/thread-writer-locks")).into_iter().flatten();
            locks
                .filter_map(|it| Some(it.ok()?.file_name().to_str()?.strip_suffix(".lock")?.into()))
                .collect()
        };
        let (before, terminal) =
            (threads(), Terminal::open(home, &command(home, arguments), (140, 50)));
        terminal.shows(" · ~");
        let id = wait_for("its thread", || {
            threads().difference(&before).find(|id| id.len() == 36).cloned()
        });
        Self { terminal, api: api.clone(), id }
    }

    /// Scripts the model and submits a prompt.
    pub fn go(&self, turns: impl IntoIterator<Item = Turn>) {
        self.api.script(&self.id, turns);
        self.submit("go on");
    }

    /// As a marked paste, since Codex guesses at pastes by the pace of keys, and then loses some.
    pub fn submit(&self, text: &str) {
        self.terminal.write(&format!("\x1b[200~{text}\x1b[201~"));
        self.terminal.press("Enter");
    }

    /// Answers the approval that is on the screen.
    #[track_caller]
    pub fn answer(&self, key: &str) {
        self.terminal.shows(DIALOG);
        let is_closed = || !self.terminal.screen().contains(DIALOG);
        self.api.hold().during(|| self.terminal.press_until(key, is_closed));
    }
}
