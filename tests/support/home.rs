//! A scratch home with a git project in it, and ccbridge's programs run there.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, RwLock};

use serde_json::Value;
use tempfile::TempDir;

use super::{Process, wait_until};

pub const PROGRAMS: [&str; 4] = ["ccbridge", "ccbridged", "ccbridge-hook", "ccbridge-mcp"];

/// Held for reading by every test, and for writing by one that checks a promised delay.
static MACHINE: RwLock<()> = RwLock::new(());

pub struct Home {
    pub root: TempDir,
    pub path: PathBuf,
    pub project: PathBuf,
    /// Where ccbridge's programs are.
    pub bin: PathBuf,
    pub env: Vec<(String, String)>,
    log: Arc<Mutex<String>>,
    _turn: Box<dyn std::any::Any>,
}

pub struct Output {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output =
            command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn fails(self, code: i32) -> String {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self.err
    }
}

impl Home {
    pub fn new() -> Self {
        Self::named("home")
    }

    pub fn named(name: &str) -> Self {
        Self::make(name, Box::new(MACHINE.read().unwrap_or_else(|poison| poison.into_inner())))
    }

    /// For a test's second machine. It takes no turn, since the test has one.
    pub fn another(&self) -> Self {
        Self::make("far", Box::new(()))
    }

    /// No other test runs while this home lives.
    pub fn alone() -> Self {
        Self::make("home", Box::new(MACHINE.write().unwrap_or_else(|poison| poison.into_inner())))
    }

    fn make(name: &str, turn: Box<dyn std::any::Any>) -> Self {
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        let isolated = routes.lines().count() <= 1 && std::env::var_os("HOME").is_none();
        assert!(isolated, "these tests must run isolated; use `tests/run test`");
        // Short, since it holds sockets.
        let root = tempfile::Builder::new().prefix("ccb").tempdir_in("/tmp").unwrap();
        let path = root.path().join(name);
        let at = |name: &str| root.path().join(name).display().to_string();
        let env = [
            ("HOME", at(name)),
            ("XDG_RUNTIME_DIR", at("run")),
            ("TMPDIR", at("tmp")),
            ("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={}", at("run/bus"))),
            ("DBUS_SYSTEM_BUS_ADDRESS", format!("unix:path={}", at("run/none"))),
            ("PATH", "/usr/bin:/bin:/usr/sbin".into()),
            ("LANG", "C.UTF-8".into()),
            ("SHELL", "/bin/bash".into()),
            ("USER", "dev".into()),
            ("TZ", "UTC".into()),
        ];
        let home = Self {
            project: path.join("proj"),
            bin: Path::new(env!("CARGO_BIN_EXE_ccbridge")).parent().unwrap().into(),
            env: env.map(|(name, value)| (name.into(), value)).into(),
            log: Arc::default(),
            _turn: turn,
            path,
            root,
        };
        for folder in [&home.project, &home.root.path().join("run"), &home.root.path().join("tmp")]
        {
            fs::create_dir_all(folder).unwrap();
        }
        home.git(&["init", "-q", "-b", "main"]);
        home
    }

    /// Moves to copies of the programs in `~/bin`.
    pub fn install(&mut self) {
        self.bin = self.path.join("bin");
        self.copy_programs();
    }

    /// As an upgrade does.
    pub fn copy_programs(&self) {
        fs::create_dir_all(&self.bin).unwrap();
        for program in PROGRAMS {
            // By another process: our own open file could be inherited, and make the copy busy.
            let source = Path::new(env!("CARGO_BIN_EXE_ccbridge")).with_file_name(program);
            Output::of(self.command("install").arg(source).arg(&self.bin)).ok();
        }
    }

    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.push((name.into(), value.as_ref().to_str().unwrap().into()));
    }

    pub fn unset_env(&mut self, name: &str) {
        self.env.retain(|(other, _)| other != name);
    }

    pub fn script(&self, path: &str, body: &str) -> PathBuf {
        // By another process, for the reason above.
        let (source, path) =
            (self.write("../script", &format!("#!/bin/sh\n{body}\n")), self.path.join(path));
        Output::of(self.command("install").arg("-D").arg(source).arg(&path)).ok();
        path
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(self.locate(program.as_ref()));
        command
            .env_clear()
            .envs(self.env.iter().cloned())
            .current_dir(&self.project)
            .stdin(Stdio::null());
        command
    }

    /// To search a PATH that is not its own, `Command` forks. In a process as large as this one, that
    /// costs more than most programs take to run.
    fn locate(&self, program: &OsStr) -> PathBuf {
        let path = self.env.iter().rfind(|(name, _)| name == "PATH");
        let folders = path.into_iter().flat_map(|(_, path)| std::env::split_paths(path));
        let mut files = folders.map(|folder| folder.join(program));
        files.find(|file| file.is_file()).unwrap_or_else(|| program.into())
    }

    pub fn git(&self, arguments: &[&str]) {
        let identity = ["-c", "user.name=dev", "-c", "user.email=dev@example.com"];
        Output::of(self.command("git").args(identity).args(arguments)).ok();
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> Output {
        Output::of(self.command(self.bin.join(program)).args(arguments))
    }

    /// Runs a program of the system's.
    pub fn run_system(&self, program: &str, arguments: &[&str]) -> Output {
        Output::of(self.command(program).args(arguments))
    }

    pub fn cli(&self, arguments: &[&str]) -> Output {
        self.run("ccbridge", arguments)
    }

    pub fn cli_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(self.bin.join("ccbridge"));
        command.args(arguments);
        command
    }

    /// A shell that has `ccbridge` on its PATH.
    pub fn sh(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.env("PATH", format!("{}:/usr/bin:/bin", self.bin.display())).args(["-c", script]);
        command
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.cli(&[arguments, &["--json"]].concat()).ok()).unwrap()
    }

    /// The request's row in the history, once it satisfies `check`.
    #[track_caller]
    pub fn row(&self, id: &str, check: impl Fn(&Value) -> bool) -> Value {
        super::wait_for("a row in the history", || {
            let history = self.json(&["history", "-n", "500"]);
            history["rows"].as_array()?.iter().find(|row| row["id"] == id && check(row)).cloned()
        })
    }

    /// `path` is under the home.
    pub fn write(&self, path: &str, text: &str) -> PathBuf {
        let path = self.path.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.path.join(path).exists()
    }

    pub fn configure(&self, toml: &str) {
        self.write(".config/ccbridge/config.toml", toml);
    }

    pub fn socket(&self, name: &str) -> PathBuf {
        self.root.path().join("run/ccbridge").join(name)
    }

    /// Returns once it is ready.
    pub fn daemon(&self) -> Process {
        self.daemon_by(&mut self.command(self.bin.join("ccbridged")))
    }

    pub fn daemon_by(&self, command: &mut Command) -> Process {
        let starts = || self.log().matches(" ready ").count();
        let before = starts();
        let mut daemon = Process::spawn(command.stderr(Stdio::piped()));
        let (lines, log) =
            (BufReader::new(daemon.0.stderr.take().unwrap()).lines(), self.log.clone());
        std::thread::spawn(move || {
            lines.map_while(Result::ok).for_each(|line| *log.lock().unwrap() += &(line + "\n"));
        });
        wait_until("the daemon", || starts() > before);
        daemon
    }

    /// A command for `--via` that runs its arguments as this home's user would.
    pub fn via(&self) -> String {
        let quote = |(name, value): &(String, String)| format!("'{name}={value}'");
        let variables: Vec<_> = self.env.iter().map(quote).collect();
        let path = &self.env.iter().rfind(|(name, _)| name == "PATH").unwrap().1;
        format!("env -i {} PATH={}:{path}", variables.join(" "), self.bin.display())
    }

    /// The state of the link of this name, once it satisfies `check`.
    #[track_caller]
    pub fn machine(&self, name: &str, check: impl Fn(&Value) -> bool) -> Value {
        super::wait_for(&format!("the link, from {}", self.json(&["machine"])), || {
            let all = self.json(&["machine"]);
            all["machines"].as_array()?.iter().find(|it| it["name"] == name && check(it)).cloned()
        })
    }

    /// What the daemons have logged.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let tail = log.lines().rev().take(30).collect::<Vec<_>>();
            eprintln!("--- the daemon's log, newest first\n{}", tail.join("\n"));
        }
    }
}
