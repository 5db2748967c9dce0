//! The daemon's end of `hooks.sock`. The other end is `src/bin/ccbridge-hook.rs`.
//!
//! A hook sends `hook <header bytes> <payload bytes>\n`, a header of NUL-ended `name=value` fields,
//! and Claude Code's payload. A waiting one then reads lines: `held <id>`, an empty one each
//! second, and at last `print <json>` or `leave`. If the connection ends without either, the daemon
//! has stopped, and the hook sends it all again to the next one.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{Ask, Event, HookId, Hooked, Now, checks};
use crate::agents::claude::file_change::FileChange;
use crate::agents::claude::hook::{ARGUMENT, Environment, HookEvent, Payload, Ruling};
use crate::agents::claude::tool::Fingerprint;
use crate::model::RequestId;

const MAX_PAYLOAD: usize = 32 << 20;
const MAX_HEADER: usize = 64 << 10;
const KEEPALIVE: Duration = Duration::from_secs(1);
const READ_LIMIT: Duration = Duration::from_secs(10);
/// A hook's own count of its wait is off by less than this unless the clock was set.
const CLOCK_WAS_SET_MS: u64 = 5000;

/// The way back to a waiting hook.
pub struct Link(mpsc::UnboundedSender<Reply>);

pub enum Reply {
    Held(RequestId),
    /// With no ruling, no opinion.
    End(Option<Ruling>),
}

impl Link {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Reply>) {
        let (sender, replies) = mpsc::unbounded_channel();
        (Self(sender), replies)
    }

    pub fn hold(&self, id: RequestId) {
        let _ = self.0.send(Reply::Held(id));
    }

    pub fn finish(self, ruling: Option<Ruling>) {
        let _ = self.0.send(Reply::End(ruling));
    }
}

/// What a hook says about itself. 0.1.3's hook says nothing.
#[derive(Default)]
struct Header(HashMap<String, String>);

impl Header {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Whether it runs in a container, whose pids and paths mean other things out here.
    fn is_contained(&self, peer: Option<u32>) -> bool {
        self.get("pid").and_then(|pid| pid.parse().ok()) != peer
    }

    fn hooked(&self, payload: Payload, peer: Option<u32>) -> Hooked {
        let mut env = Environment::read(|name| self.get(name));
        if self.is_contained(peer) {
            env.pid = None;
        }
        let (number, now) = (|name| self.get(name)?.parse::<i64>().ok(), Now::read().event_time());
        let stamped = number("at").map_or(now, crate::sys::clock::event_time);
        // A hook that comes back says how long it has waited, in case the clock was set meanwhile.
        let counted =
            self.get("resume").and(number("waited")).map(|waited| now.saturating_sub(waited));
        let at = counted
            .filter(|counted| counted.abs_diff(stamped) > CLOCK_WAS_SET_MS)
            .unwrap_or(stamped);
        Hooked { payload, env, at, bare: self.get("argument") != Some(ARGUMENT) }
    }
}

/// Serves one hook until it is done. `peer` is its pid as the kernel gives it.
pub async fn serve(
    mut stream: UnixStream,
    hook: HookId,
    peer: Option<u32>,
    home: Arc<Path>,
    events: mpsc::Sender<Event>,
) {
    let read = timeout(READ_LIMIT, read(&mut stream)).await;
    let (header, payload, bytes) = match read.unwrap_or_else(|late| Err(late.into())) {
        Ok(message) => message,
        // A probe, or a hook that Claude Code ended early.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return,
        Err(error) => {
            // The error itself can quote the payload.
            tracing::warn!(kind = %error.kind(), "ignored a hook's message that could not be read");
            tracing::debug!(%error);
            return;
        }
    };
    let mut hooked = header.hooked(payload, peer);
    // 0.1.3's hook would print whatever it is told.
    let ask = match header.0.is_empty() {
        true => None,
        false => read_ask(&mut hooked, hook, &home, header.is_contained(peer)).await,
    };
    let Some(ask) = ask else {
        let _ = events.send(Event::Hook(Box::new(hooked))).await;
        return;
    };
    // After a freeze the backlog is full of hooks that gave up long ago.
    if matches!(recv(&stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((_, 0))) {
        return;
    }
    let ask = Ask {
        program: ["program", "argument"].map(|name| header.get(name).unwrap_or_default()).join(" "),
        resume: header.get("resume").and_then(|id| id.parse().ok()),
        bytes: bytes + ask.bytes,
        ..ask
    };
    let (link, lines) = Link::new();
    let _ = events.send(Event::Asked(Box::new((hooked, ask)), link)).await;
    if attend(&mut stream, lines).await.is_err() {
        let _ = events.send(Event::HookGone(hook)).await;
    }
}

async fn read(stream: &mut UnixStream) -> io::Result<(Header, Payload, usize)> {
    let mut reader = BufReader::with_capacity(2048, stream);
    let mut line = Vec::new();
    (&mut reader).take(MAX_PAYLOAD as u64).read_until(b'\n', &mut line).await?;
    let Some(sizes) = line.strip_prefix(b"hook ") else {
        return Ok((Header::default(), Payload::parse(&line)?, line.len()));
    };
    let sizes = String::from_utf8_lossy(sizes);
    let sizes: Vec<usize> = sizes.split_whitespace().filter_map(|n| n.parse().ok()).collect();
    let [header_size @ ..=MAX_HEADER, size @ ..=MAX_PAYLOAD] = sizes[..] else {
        return Err(ErrorKind::FileTooLarge.into());
    };
    let mut bytes = vec![0; header_size + size];
    reader.read_exact(&mut bytes).await?;
    let (header, payload) = bytes.split_at(header_size);
    let header = String::from_utf8_lossy(header);
    let fields = header.split('\0').filter_map(|field| field.split_once('='));
    let header = Header(fields.map(|(name, value)| (name.into(), value.into())).collect());
    match Payload::parse(payload) {
        Ok(payload) => Ok((header, payload, size)),
        Err(error) => {
            // Or it would take the silence for a restart, and try again.
            let _ = reader.into_inner().write_all(b"leave\n").await;
            Err(error.into())
        }
    }
}

/// The prompt in a PermissionRequest, whose input it takes.
pub async fn ask(hooked: &mut Hooked, hook: HookId, home: &Arc<Path>) -> Option<Ask> {
    read_ask(hooked, hook, home, false).await
}

async fn read_ask(
    hooked: &mut Hooked,
    hook: HookId,
    home: &Arc<Path>,
    contained: bool,
) -> Option<Ask> {
    let Hooked { payload, env, at, .. } = hooked;
    let HookEvent::PermissionRequest(call) = &mut payload.event else { return None };
    let call = Arc::new(std::mem::take(call));
    let cwd = payload.cwd.clone().unwrap_or_default();
    let project_dir = PathBuf::from(env.project_dir.as_ref().unwrap_or(&cwd));
    let (rule, other_hook, file_change, was_bypassing) = tokio::join!(
        checks::rule(&call, cwd.as_ref(), &project_dir, home),
        checks::other_hook(&call.tool_name, env, &project_dir, home),
        checks::file_change(&call, cwd.as_ref(), home, contained),
        checks::was_bypassing(&call.tool_name, env.pid, payload.transcript_path.as_deref()),
    );
    let call = Arc::unwrap_or_clone(call);
    Some(Ask {
        hook,
        program: String::new(),
        resume: None,
        task: None,
        bytes: file_change.as_ref().map_or(0, FileChange::bytes),
        at: *at,
        print: Fingerprint::of(&call.tool_name, &call.tool_input, cwd.as_ref(), home),
        insisted: call.permission_suggestions.is_none(),
        was_bypassing,
        tool: call.tool_name,
        input: Arc::new(call.tool_input),
        file_change: file_change.map(Arc::new),
        cwd,
        project_dir,
        background: payload.agent_id.is_some() && !env.no_background,
        agent_id: payload.agent_id.clone(),
        agent_type: payload.agent_type.clone(),
        unattended: env.unattended,
        other_hook,
        rule,
    })
}

/// Passes lines on until the link is dropped. An error means that the hook has gone.
async fn attend(
    stream: &mut UnixStream,
    mut replies: mpsc::UnboundedReceiver<Reply>,
) -> io::Result<()> {
    loop {
        let line = tokio::select! {
            biased;
            reply = replies.recv() => reply.map(|reply| match reply {
                Reply::Held(id) => format!("held {id}\n"),
                Reply::End(Some(ruling)) => format!("print {}\n", ruling.output()),
                Reply::End(None) => "leave\n".into(),
            }),
            _ = stream.read_u8() => return Err(ErrorKind::BrokenPipe.into()),
            () = sleep(KEEPALIVE) => Some("\n".into()),
        };
        let Some(line) = line else { return Ok(()) };
        stream.write_all(line.as_bytes()).await?;
    }
}
