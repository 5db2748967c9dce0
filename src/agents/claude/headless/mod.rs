//! Running `claude -p` over its stream of JSON lines.

mod flags;
pub mod limits;
pub mod stream;
mod surroundings;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::StreamExt;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

use crate::model::Env;
use crate::sys::json_lines::{self, Reader, Writer};
use crate::sys::process::tree::MARK;

pub use flags::{NEEDS_VERSION, Profile, read_settings};
pub use surroundings::{Places, Surroundings, resolve_login};

const PREPARE_LIMIT: Duration = Duration::from_secs(30);

/// How to start the CLI. It holds secrets, so it is never stored or printed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: Env,
    pub cwd: PathBuf,
    pub settings: Value,
}

/// The CLI's pipes. Whoever starts it reaps it.
pub struct Cli {
    pub pid: u32,
    pub input: Option<Writer>,
    output: Reader<ChildStdout>,
    errors: Reader<ChildStderr>,
    /// An auth helper's command can hold a key, so the settings are in memory alone.
    _settings: File,
}

pub enum Said {
    Line(stream::Line),
    Error(String),
}

/// Runs the checks before a start on a thread of their own, so that they hold up nothing else.
pub async fn prepare<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("prepare".into()).spawn(move || drop(sender.send(work())))?;
    let stuck = |_| io::Error::new(io::ErrorKind::TimedOut, "Claude Code's program does not load");
    tokio::time::timeout(PREPARE_LIMIT, result).await.map_err(stuck)?.map_err(io::Error::other)
}

impl Cli {
    pub fn start(launch: &Launch, adjust: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let mut settings = File::from(memfd_create("settings", MemfdFlags::CLOEXEC)?);
        settings.write_all(launch.settings.to_string().as_bytes())?;
        let mut command = Command::new(&launch.program);
        command.args([
            "-p",
            "--verbose",
            "--input-format",
            "stream-json",
            "--output-format",
            "stream-json",
            "--settings",
        ]);
        command
            .arg(format!("/proc/{}/fd/{}", std::process::id(), settings.as_raw_fd()))
            .args(&launch.args);
        command.env_clear().envs(&launch.env).envs(std::env::var_os(MARK).map(|mark| (MARK, mark)));
        adjust(
            command
                .current_dir(&launch.cwd)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped()),
        );
        let mut child = command.spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            pid: child.id(),
            input: Some(Writer::new(ChildStdin::from_std(input)?)),
            output: json_lines::reader(ChildStdout::from_std(output)?),
            errors: json_lines::reader(ChildStderr::from_std(errors)?),
            _settings: settings,
        })
    }

    pub fn send(&self, value: &Value) {
        self.input.iter().for_each(|input| input.send(value));
    }

    /// `None` once both of its outputs are closed.
    pub async fn next(&mut self) -> Option<Said> {
        tokio::select! {
            Some(Ok(line)) = self.output.next() => Some(Said::Line(stream::parse(&line))),
            Some(Ok(line)) = self.errors.next() => Some(Said::Error(String::from_utf8_lossy(&line).into())),
            else => None,
        }
    }
}
