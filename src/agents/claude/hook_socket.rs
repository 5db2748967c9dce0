//! The daemon's end of `hooks.sock`, as `sys/hook_protocol.rs` describes it.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use rustix::net::{RecvFlags, recv};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::hook::{ARGUMENT, Environment, HookEvent, Payload};
use super::pending_call::{self, CallContext};
use crate::config::Paths;
use crate::model::{
    AgentEvent, IncomingRequest, Mailbox, PendingCall, Reporter, RequestId, WaiterReply,
};
use crate::sys::clock::{self, Now};
use crate::sys::hook_protocol::*;

const MAX_HEADER: usize = 64 << 10;
/// A hook's own count of its wait is off by less than this unless the clock was set.
const CLOCK_WAS_SET_MS: u64 = 5000;

/// What a hook says about itself. 0.1.3's hook says nothing.
#[derive(Default)]
struct Header(HashMap<String, String>);

impl Header {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Whether it runs in a container, whose pids and paths mean other things out here.
    fn is_contained(&self, peer: Option<u32>) -> bool {
        self.get(HOOK_PID).and_then(|pid| pid.parse().ok()) != peer
    }

    /// When the hook started, in event time.
    fn started_at(&self) -> i64 {
        let (number, now) = (|name| self.get(name)?.parse::<i64>().ok(), Now::read().event_time());
        let stamped = number(STARTED_AT).map_or(now, clock::event_time);
        // A hook that comes back says how long it has waited, in case the clock was set meanwhile.
        let counted = self.get(RESUME).and(number(WAITED)).map(|waited| now.saturating_sub(waited));
        counted.filter(|counted| counted.abs_diff(stamped) > CLOCK_WAS_SET_MS).unwrap_or(stamped)
    }
}

/// What every hook's connection needs.
pub struct HookServer {
    pub paths: Paths,
    pub events: mpsc::Sender<AgentEvent>,
    pub reporter: Reporter,
}

impl HookServer {
    /// Serves one hook until it is done. `peer` is its pid as the kernel gives it.
    pub async fn serve(self: Arc<Self>, mut stream: UnixStream, peer: Option<u32>) {
        let read = timeout(READ_LIMIT, read(&mut stream)).await;
        let (header, mut payload, bytes) = match read.unwrap_or_else(|late| Err(late.into())) {
            Ok(message) => message,
            // A probe, or a hook that Claude Code ended early.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return,
            Err(error) => {
                // The error itself can quote the payload.
                tracing::warn!(kind = %error.kind(), "ignored a hook's message that could not be read");
                return tracing::debug!(%error);
            }
        };
        let (at, contained) = (header.started_at(), header.is_contained(peer));
        let mut env = Environment::read(|name| header.get(name));
        env.pid.take_if(|_| contained);
        let asks = matches!(payload.event, HookEvent::PermissionRequest(_));
        if !asks && header.get(FIRST_ARGUMENT) != Some(ARGUMENT) {
            let problem = "Claude Code's settings still have the hooks of ccbridge 0.1.3, which \
                           bring no requests. Run `ccbridge setup` to replace them.";
            self.reporter.report_problem("hooks", "ccbridge: run setup", problem.into());
        }
        // 0.1.3's hook would print whatever it is told.
        let asked = match header.0.is_empty() {
            true => None,
            false => self.take_request(&mut payload, &env, contained).await,
        };
        let event = payload.into_event(&env, at);
        let Some((mut request, replies)) = asked else {
            return drop(self.events.send(AgentEvent::Session(Box::new(event))).await);
        };
        // After a freeze the backlog is full of hooks that gave up long ago.
        if matches!(recv(&stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((_, 0))) {
            return;
        }
        request.origin =
            [PROGRAM, FIRST_ARGUMENT].map(|name| header.get(name).unwrap_or_default()).join(" ");
        request.resume = header.get(RESUME).and_then(|id| id.parse().ok());
        (request.at, request.bytes) = (at, request.bytes + bytes);
        let (waiter, call) = (request.waiter, request.call.clone());
        let _ = self.events.send(AgentEvent::Request(Box::new((event, request)))).await;
        if pass_on_replies(&mut stream, peer, &*call, replies).await.is_err() {
            let _ = self.events.send(AgentEvent::WaiterGone(waiter)).await;
        }
    }

    /// Takes the call out of a PermissionRequest.
    pub(super) async fn take_request(
        &self,
        payload: &mut Payload,
        env: &Environment,
        contained: bool,
    ) -> Option<(IncomingRequest, mpsc::UnboundedReceiver<WaiterReply>)> {
        let HookEvent::PermissionRequest(call) = &mut payload.event else { return None };
        let (cwd, transcript) =
            (payload.cwd.clone().unwrap_or_default(), payload.transcript_path.clone());
        let context = CallContext { env: env.clone(), cwd, transcript, contained };
        let (mailbox, replies) = Mailbox::for_task();
        let mut request =
            pending_call::request(std::mem::take(call), context, &self.paths, mailbox).await;
        request.background = payload.agent_id.is_some() && !env.no_background;
        (request.agent_id, request.agent_type) =
            (payload.agent_id.clone(), payload.agent_type.clone());
        Some((request, replies))
    }
}

async fn read(stream: &mut UnixStream) -> io::Result<(Header, Payload, usize)> {
    let mut reader = BufReader::with_capacity(2048, stream);
    let mut line = Vec::new();
    (&mut reader).take(MAX_PAYLOAD as u64).read_until(b'\n', &mut line).await?;
    let Some(sizes) = line.strip_prefix(HOOK.as_bytes()) else {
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
            // Without a reply, the hook would assume a restart and try again.
            let _ = reader.into_inner().write_all(format!("{LEAVE}\n").as_bytes()).await;
            Err(error.into())
        }
    }
}

/// An error means that the hook has gone.
async fn pass_on_replies(
    stream: &mut UnixStream,
    hook_pid: Option<u32>,
    call: &dyn PendingCall,
    mut replies: mpsc::UnboundedReceiver<WaiterReply>,
) -> io::Result<()> {
    let mut request = RequestId::default();
    let last_line = loop {
        let line = tokio::select! {
            biased;
            reply = replies.recv() => match reply {
                Some(WaiterReply::Held(id)) => {
                    request = id;
                    tracing::debug!(%request, hook_pid, "its hook waits");
                    format!("{HELD} {id}\n")
                }
                Some(WaiterReply::End(Some(ruling))) => {
                    let output = json!({"hookEventName": PERMISSION_REQUEST, "decision": call.encode(&ruling)});
                    break format!("{PRINT} {}\n", json!({"hookSpecificOutput": output}));
                }
                Some(WaiterReply::End(None)) => break format!("{LEAVE}\n"),
                None => return Ok(()),
            },
            _ = stream.read_u8() => {
                tracing::debug!(%request, "its hook has gone");
                return Err(ErrorKind::BrokenPipe.into());
            }
            () = sleep(KEEPALIVE) => "\n".into(),
        };
        stream.write_all(line.as_bytes()).await?;
    };
    let written = stream.write_all(last_line.as_bytes()).await;
    tracing::debug!(%request, decides = last_line.starts_with(PRINT), ?written, "its hook is answered");
    written
}
