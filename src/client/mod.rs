//! One typed connection to `ctrl.sock`.

mod follow;

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::de::DeserializeOwned;

use crate::agents::claude::claude_json::{self, State};
use crate::config::{self, Paths};
use crate::model::{Machine, Refusal};
use crate::protocol::command::Envelope;
use crate::protocol::{Ack, Command, MAX_LINE, Snapshot, Typed};

pub use crate::agents::claude::headless::CONFIG_DIR;
pub use crate::agents::claude::status_line::StatusInput;
pub use crate::agents::program::caller;
pub use follow::follow;

const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const SLOW_REPLY_TIMEOUT: Duration = Duration::from_secs(45);

/// The pid of the daemon that is listening, as the kernel has it.
pub fn daemon_pid(paths: &Paths) -> Option<u32> {
    let peer = socket_peercred(UnixStream::connect(paths.hook_socket()).ok()?).ok()?;
    peer.pid.as_raw_nonzero().get().try_into().ok()
}

/// A shell with no `CLAUDE_CONFIG_DIR` or `CODEX_HOME` means the usual login, whatever the daemon has.
pub fn shell_caller() -> crate::model::CallerEnv {
    let mut caller = caller();
    for name in crate::agents::program::FOLDER_VARIABLES {
        caller.env.entry(name.into()).or_default();
    }
    caller
}

/// Whether usage has been read from a subscription, or Claude Code is logged in to an account.
pub fn is_subscription(paths: &Paths) -> bool {
    let has_account =
        || State::read(&claude_json::own_file(paths)).is_some_and(|it| it.has_claude_account());
    Client::connect(paths).and_then(|it| it.snapshot()).is_ok_and(|it| it.usage.is_subscription())
        || std::env::var_os("ANTHROPIC_API_KEY").is_none() && has_account()
}

/// Like `ask`, for a caller that would rather do without the reply than wait or explain why.
pub fn ask_briefly<R: DeserializeOwned>(
    paths: &Paths,
    command: impl Into<Typed<R>>,
    limit: Duration,
) -> Option<R> {
    // A frozen daemon's backlog fills up, and then a plain connect would wait.
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )
    .ok()?;
    let stream = UnixStream::from(socket);
    stream
        .set_read_timeout(Some(limit))
        .and_then(|()| stream.set_write_timeout(Some(limit)))
        .ok()?;
    rustix::net::connect(&stream, &SocketAddrUnix::new(paths.ctrl_socket()).ok()?).ok()?;
    let mut client = Client {
        reader: BufReader::with_capacity(64 << 10, stream),
        heartbeat: String::new(),
        machine: None,
    };
    client.send(&command.into().command).ok()?;
    for _hello_and_heartbeat in 0..2 {
        client.reader.skip_until(b'\n').ok()?;
    }
    client.ack().ok()
}

/// Paths whose commands go to this machine, which may also be `local` or `all`.
pub fn on_machine(paths: &Paths, name: &str) -> anyhow::Result<Paths> {
    if name == Machine::LOCAL {
        return Ok(Paths { machine: Some(name.into()), ..paths.clone() });
    }
    // A daemon that knows no links would carry the command out itself.
    let machines = Client::connect(paths)?.snapshot()?.machines;
    let known = machines.iter().find(|it| it.name.name() == name);
    if known.is_none() && name != Machine::ALL {
        bail!(Refusal::unknown_machine(name));
    }
    let home = known.and_then(|it| it.home.clone()).unwrap_or_else(|| paths.home.clone());
    Ok(Paths { machine: Some(name.into()), home, ..paths.clone() })
}

/// One command, on a connection of its own.
pub fn ask<R: DeserializeOwned>(paths: &Paths, command: impl Into<Typed<R>>) -> anyhow::Result<R> {
    Client::connect(paths)?.ask(command)
}

/// [`Client::ask_slow`], on a connection of its own.
pub fn ask_slow<R: DeserializeOwned>(
    paths: &Paths,
    command: impl Into<Typed<R>>,
) -> anyhow::Result<R> {
    Client::connect(paths)?.ask_slow(command)
}

/// Like `ask`, for a command that runs git. The daemon limits how long that may take.
pub fn ask_git<R: DeserializeOwned>(
    paths: &Paths,
    command: impl Into<Typed<R>>,
) -> anyhow::Result<R> {
    Client::connect(paths)?.ask_patiently(command, || Ok(()))
}

pub struct Client {
    reader: BufReader<UnixStream>,
    /// The heartbeat that came with the hello.
    heartbeat: String,
    machine: Option<String>,
}

impl Client {
    pub fn connect(paths: &Paths) -> anyhow::Result<Self> {
        let stream =
            UnixStream::connect(paths.ctrl_socket()).map_err(|error| unreachable(paths, error))?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
        let mut client = Self {
            reader: BufReader::new(stream),
            heartbeat: String::new(),
            machine: paths.machine.clone(),
        };
        let _hello = client.line()?;
        client.heartbeat = client.line()?;
        Ok(client)
    }

    /// The state when the connection was made.
    pub fn snapshot(&self) -> anyhow::Result<Snapshot> {
        serde_json::from_str(&self.heartbeat).context(MISMATCH)
    }

    /// A refusal comes back as a [`crate::model::Refusal`] error.
    pub fn ask<T: DeserializeOwned>(&mut self, command: impl Into<Typed<T>>) -> anyhow::Result<T> {
        self.send(&command.into().command)?;
        self.ack()
    }

    /// Like `ask`, for a command whose ack comes only once the outcome is known.
    pub fn ask_slow<T: DeserializeOwned>(
        &mut self,
        command: impl Into<Typed<T>>,
    ) -> anyhow::Result<T> {
        self.reader.get_ref().set_read_timeout(Some(SLOW_REPLY_TIMEOUT))?;
        self.ask(command)
    }

    /// For a command that may take long. Calls `meanwhile` ten times a second until its ack comes.
    pub fn ask_patiently<T: DeserializeOwned>(
        &mut self,
        command: impl Into<Typed<T>>,
        mut meanwhile: impl FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<T> {
        self.send(&command.into().command)?;
        let tick = Duration::from_millis(100).try_into()?;
        while poll(&mut [PollFd::new(self.reader.get_ref(), PollFlags::IN)], Some(&tick)) != Ok(1) {
            meanwhile()?;
        }
        self.ack()
    }

    fn send(&mut self, command: &Command) -> anyhow::Result<()> {
        let line = serde_json::to_string(&Envelope {
            command,
            machine: self.machine.as_deref(),
            reference: None,
        })? + "\n";
        ensure!(line.len() <= MAX_LINE, "the command is over the limit of 1 MiB");
        self.reader.get_mut().write_all(line.as_bytes()).context("cannot write to the daemon")
    }

    fn ack<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        let ack: Ack = serde_json::from_str(&self.line()?).context(MISMATCH)?;
        match ack.refusal {
            Some(refusal) if refusal.message.is_empty() => bail!(MISMATCH),
            Some(refusal) => Err(refusal.into()),
            None => serde_json::from_value(ack.data.unwrap_or_default()).context(MISMATCH),
        }
    }

    /// The next line that is not an ack. With no `limit`, it waits forever.
    pub fn next<T: DeserializeOwned>(&mut self, limit: Option<Duration>) -> anyhow::Result<T> {
        self.reader.get_ref().set_read_timeout(limit)?;
        serde_json::from_str(&self.line()?).context(MISMATCH)
    }

    fn line(&mut self) -> anyhow::Result<String> {
        let mut line = String::new();
        match self.reader.read_line(&mut line) {
            Ok(0) => bail!("the daemon closed the connection"),
            Ok(_) => Ok(line),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("the daemon did not answer in time; it may be stopped or frozen")
            }
            Err(error) => Err(error).context("cannot read from the daemon"),
        }
    }
}

const MISMATCH: &str = "the running daemon is another version; run `ccbridge setup` to restart it";

fn unreachable(paths: &Paths, error: io::Error) -> anyhow::Error {
    if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) {
        return anyhow!(error)
            .context(format!("cannot connect to {}", paths.ctrl_socket().display()));
    }
    let start = if paths.unit_file().exists() {
        "Start it with: systemctl --user start ccbridge"
    } else {
        "Install and start it with `ccbridge setup`, or run `ccbridged` in the foreground."
    };
    match config::load(&paths.config_file()) {
        Ok(config) if !config.emit.ctrl.enabled => anyhow!(
            "the control socket is off under [emit.ctrl]; run: ccbridge config set emit.ctrl.enabled true"
        ),
        Ok(_) => anyhow!("the daemon is not running.\n{start}"),
        Err(error) => {
            anyhow!("the daemon is not running.\n{start}\nIts config needs mending too: {error:#}")
        }
    }
}
