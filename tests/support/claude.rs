//! The real Claude Code CLI, in a private tmux server, against the scripted API.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::api::{Api, Turn};
use super::home::{Home, Output};
use super::{signal, wait_for, wait_until};

/// On Claude Code's dialog for a command.
pub const PROCEED: &str = "Do you want to proceed?";

const KEY: &str = "not-a-real-key-only-for-loopback";

/// A program in a private tmux server.
pub struct Terminal<'a> {
    home: &'a Home,
    socket: PathBuf,
    pub pid: u32,
}

impl<'a> Terminal<'a> {
    /// Runs `command` with its environment and nothing else.
    pub fn open(home: &'a Home, command: &Command, (columns, rows): (u32, u32)) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let socket = home.root.path().join(format!("tmux{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        let mut terminal = Self { home, socket, pid: 0 };
        let mut tmux = terminal.tmux(&["new-session", "-dPF", "#{pane_pid}"]);
        tmux.args(["-x", &columns.to_string(), "-y", &rows.to_string(), "-c"]);
        tmux.arg(command.get_current_dir().unwrap()).args(["env", "-i", "TERM=xterm-256color"]);
        for (name, value) in command.get_envs() {
            tmux.arg(format!("{}={}", name.display(), value.unwrap().display()));
        }
        tmux.arg(command.get_program()).args(command.get_args()).args([
            ";",
            "set",
            "remain-on-exit",
            "on",
        ]);
        terminal.pid = Output::of(&mut tmux).ok().trim().parse().unwrap();
        terminal
    }

    /// One that ccbridge has started.
    pub fn attach(home: &'a Home, socket: PathBuf) -> Self {
        let mut terminal = Self { home, socket, pid: 0 };
        terminal.pid = wait_for("its pane", || {
            Output::of(&mut terminal.tmux(&["display", "-p", "#{pane_pid}"]))
                .out
                .trim()
                .parse()
                .ok()
        });
        terminal
    }

    pub fn tmux(&self, arguments: &[&str]) -> Command {
        let mut command = self.home.command("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(&self.socket).args(arguments);
        command
    }

    pub fn screen(&self) -> String {
        Output::of(&mut self.tmux(&["capture-pane", "-p"])).out
    }

    #[track_caller]
    pub fn shows(&self, text: &str) {
        wait_until(&format!("{text:?} on the terminal"), || self.screen().contains(text));
    }

    /// A key by its tmux name.
    pub fn press(&self, key: &str) {
        Output::of(&mut self.tmux(&["send-keys", key])).ok();
    }

    pub fn write(&self, text: &str) {
        Output::of(&mut self.tmux(&["send-keys", "-l", text])).ok();
    }

    /// The CLI drops keys in the first moments of a dialog, and nothing shows when those are over.
    #[track_caller]
    pub fn press_until(&self, key: &str, taken: impl Fn() -> bool) -> Instant {
        self.press_every(Duration::from_secs(1), key, taken)
    }

    fn press_every(&self, pause: Duration, key: &str, taken: impl Fn() -> bool) -> Instant {
        let mut pressed: Option<Instant> = None;
        wait_for(&format!("{key} to be taken"), || {
            if pressed.is_some() && taken() {
                return pressed;
            }
            if pressed.is_none_or(|at| at.elapsed() > pause) {
                pressed = Some(Instant::now());
                self.press(key);
            }
            None
        })
    }

    pub fn has_ended(&self) -> bool {
        Output::of(&mut self.tmux(&["display", "-p", "#{pane_dead}"])).out.trim() == "1"
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the terminal\n{}", self.screen().trim_end().replace("\n\n", "\n"));
        }
        if !self.has_ended() {
            signal(self.pid, Signal::KILL);
        }
        let _ = self.tmux(&["kill-server"]).output();
    }
}

pub struct Claude<'a> {
    pub terminal: Terminal<'a>,
    pub api: Api,
    registry: PathBuf,
}

/// The CLI's command line, in a folder that it trusts.
pub fn command(home: &Home, api: &Api, folder: &Path) -> Command {
    let state_file = config_dir(home).unwrap_or_else(|| home.path.clone()).join(".claude.json");
    let mut state =
        fs::read(&state_file).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
    state["hasCompletedOnboarding"] = true.into();
    state["customApiKeyResponses"] = json!({"approved": [KEY[KEY.len() - 20..]], "rejected": []});
    for trusted in [folder, &home.project] {
        state["projects"][trusted.to_str().unwrap()]["hasTrustDialogAccepted"] = true.into();
    }
    fs::write(state_file, state.to_string()).unwrap();
    let mut command = home.command(std::env::var_os("CCBRIDGE_TEST_CLAUDE").unwrap());
    command.current_dir(folder).env("ANTHROPIC_BASE_URL", &api.url).env("ANTHROPIC_API_KEY", KEY);
    command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    command
}

fn config_dir(home: &Home) -> Option<PathBuf> {
    home.env.iter().find(|(name, _)| name == "CLAUDE_CONFIG_DIR").map(|(_, dir)| dir.into())
}

impl<'a> Claude<'a> {
    /// In the mode that asks about everything.
    pub fn start(home: &'a Home) -> Self {
        Self::start_with(home, &home.project, &["--permission-mode", "manual"])
    }

    /// In auto mode, with a check that blocks what is `flagged`.
    pub fn start_auto(home: &'a Home) -> Self {
        let claude = Self::start_with(home, &home.project, &[]);
        claude.api.check_safety();
        claude
    }

    pub fn name(&self) -> String {
        self.entry()["name"].as_str().unwrap().into()
    }

    pub fn start_with(home: &'a Home, folder: &Path, arguments: &[&str]) -> Self {
        Self::start_by(home, |api| {
            let mut command = command(home, api, folder);
            command.args(arguments);
            command
        })
    }

    pub fn start_by(home: &'a Home, command: impl FnOnce(&Api) -> Command) -> Self {
        let api = Api::start();
        let terminal = Terminal::open(home, &command(&api), (140, 50));
        let dir = config_dir(home).unwrap_or_else(|| home.path.join(".claude"));
        let claude =
            Self { registry: dir.join(format!("sessions/{}.json", terminal.pid)), terminal, api };
        claude.terminal.shows("❯");
        claude.is("idle");
        claude
    }

    /// Where the CLI has told the model to write its plan.
    pub fn plan_file(&self) -> String {
        let heard = self.api.heard();
        let file = heard.split([' ', '"', '`']).find(|word| word.contains("/plans/")).unwrap();
        file[..file.find(".md").unwrap() + 3].into()
    }

    /// The CLI's own word on its session.
    pub fn entry(&self) -> Value {
        wait_for("the registry", || serde_json::from_slice(&fs::read(&self.registry).ok()?).ok())
    }

    #[track_caller]
    pub fn is(&self, status: &str) {
        wait_until(status, || self.entry()["status"] == status);
    }

    /// Scripts the model and submits a prompt.
    pub fn go(&self, turns: impl IntoIterator<Item = Turn>) {
        self.api.script(turns);
        self.submit("go on");
    }

    pub fn submit(&self, text: &str) {
        let typed = || {
            let screen = self.terminal.screen();
            screen
                .lines()
                .rfind(|line| line.trim_start().starts_with('❯') && line.contains(text))
                .is_some()
                && screen
                    .lines()
                    .rfind(|line| line.starts_with('❯'))
                    .is_some_and(|line| line.contains(text))
        };
        wait_until("an empty prompt", || !typed());
        self.terminal.write(text);
        wait_until("the typed text", typed);
        // A dialog hides the prompt, so the text would seem untaken, and the next Enter approve.
        // A sub-agent's dialog needs no reply of the model, so it can come all the same.
        let is_taken = || !typed() || self.terminal.screen().contains(PROCEED);
        self.api.hold().during(|| self.terminal.press_until("Enter", is_taken));
    }

    /// Approves the first of several dialogs. The next needs no reply of the model, so only a long
    /// pause keeps a repeated key from it.
    #[track_caller]
    pub fn approve_first_of(&self, count: usize) {
        let place = format!("1 of {count}");
        self.terminal.shows(&place);
        let is_closed = || !self.terminal.screen().contains(&place);
        self.terminal.press_every(Duration::from_secs(8), "Enter", is_closed);
    }

    /// Answers the dialog that shows `text`. Returns when the key that it took was pressed.
    #[track_caller]
    pub fn answer(&self, text: &str, key: &str) -> Instant {
        self.terminal.shows(text);
        let is_closed = || !self.terminal.screen().contains(text);
        self.api.hold().during(|| self.terminal.press_until(key, is_closed))
    }
}
