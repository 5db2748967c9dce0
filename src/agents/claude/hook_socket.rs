//! The daemon's end of `hooks.sock`, as `sys/hook_protocol.rs` describes it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{RecvFlags, recv};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::blocked::{BlockedCall, Expected, SameCall};
use super::hook::{ARGUMENT, Environment, HookEvent, Payload};
use super::hook_message::HookMessage;
use super::live_settings::{LiveSettings, READ_WITHIN};
use super::pending_call::{self, CallContext};
use super::stop::{self, Stops};
use super::{call_checks, tool};
use crate::config::Paths;
use crate::model::{
    AgentEvent, IncomingRequest, Mailbox, NoAlways, PendingCall, Reporter, RequestId, RequestKind,
    SessionEvent, WaiterReply,
};
use crate::sys::hook_protocol::*;
use crate::sys::process;

/// How long a repeated call waits for its `ask` rule to be gone. Its hook gives up after 4 s.
const RULE_GONE_WITHIN: Duration = READ_WITHIN.saturating_add(Duration::from_millis(500));

type Replies = mpsc::UnboundedReceiver<WaiterReply>;

/// What every hook's connection needs.
pub struct HookServer {
    pub paths: Paths,
    pub events: mpsc::Sender<AgentEvent>,
    pub reporter: Reporter,
    pub(super) settings: LiveSettings,
    pub(super) expected: watch::Sender<Vec<Expected>>,
    pub(super) stops: watch::Sender<Stops>,
}

impl HookServer {
    pub fn new(paths: Paths, events: mpsc::Sender<AgentEvent>, reporter: Reporter) -> Self {
        let (settings, (expected, stops)) =
            (LiveSettings::new(paths.clone(), reporter.clone()), Default::default());
        Self { paths, events, reporter, settings, expected, stops }
    }

    /// Serves one hook until it is done. `peer` is its pid as the kernel gives it.
    pub async fn serve(self: Arc<Self>, mut stream: UnixStream, peer: Option<u32>) {
        let read = timeout(READ_LIMIT, HookMessage::read(&mut stream)).await;
        let message = match read.unwrap_or_else(|late| Err(late.into())) {
            Ok(message) => message,
            // A probe, or a hook that Claude Code ended early.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return,
            Err(error) => {
                // Without a reply, the hook would assume a restart and try again.
                if error.get_ref().is_some_and(|cause| cause.is::<serde_json::Error>()) {
                    let _ = stream.write_all(format!("{LEAVE}\n").as_bytes()).await;
                }
                // The error itself can quote the payload.
                tracing::warn!("ignored a hook's message that could not be read: {}", error.kind());
                return tracing::debug!(%error);
            }
        };
        if message.header.get(FIRST_ARGUMENT) == Some(STOP_ARGUMENT) {
            let pid = Environment::read(|name| message.header.get(name)).pid;
            let line = self.halt(pid.filter(|_| !message.header.is_contained(peer))).await;
            return drop(stream.write_all(line.as_bytes()).await);
        }
        let Some((event, mut request, replies)) = self.clone().take(message, peer).await else {
            return;
        };
        // After a freeze the backlog is full of hooks that gave up long ago.
        if matches!(recv(&stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((_, 0))) {
            return;
        }
        let rule_gone = self.use_approval(&event, &mut request);
        let (waiter, call) = (request.waiter, request.call.clone());
        let _ = self.events.send(AgentEvent::Request(Box::new((event, request)))).await;
        if let Some(rule_gone) = rule_gone {
            let _ = timeout(RULE_GONE_WITHIN, rule_gone).await;
        }
        if pass_on_replies(&mut stream, peer, &*call, replies).await.is_err() {
            let _ = self.events.send(AgentEvent::WaiterGone(waiter)).await;
        }
    }

    /// Takes back the last daemon's changes to the settings, and raises its blocked calls again.
    pub async fn recover(self: Arc<Self>) {
        self.settings.remove_leftovers().await;
        for entry in std::fs::read_dir(self.paths.blocked_calls()).into_iter().flatten().flatten() {
            let bytes = std::fs::read(entry.path()).unwrap_or_default();
            let _ = std::fs::remove_file(entry.path());
            let Ok(mut message) = HookMessage::read(&bytes[..]).await else { continue };
            let header = &mut message.header;
            if Environment::read(|name| header.get(name))
                .pid
                .is_some_and(|pid| process::is_running(pid, None))
            {
                header.0.insert(RESUME.into(), entry.file_name().to_string_lossy().into());
                let hook_pid = header.get(HOOK_PID).and_then(|pid| pid.parse().ok());
                self.clone().take(message, hook_pid).await;
            }
        }
    }

    /// Passes on an event or a blocked call. Returns a request, for which the hook waits.
    async fn take(
        self: Arc<Self>,
        message: HookMessage,
        peer: Option<u32>,
    ) -> Option<(SessionEvent, IncomingRequest, Replies)> {
        let HookMessage { header, mut payload, bytes, whole } = message;
        let (at, contained) = (header.started_at(), header.is_contained(peer));
        let mut env = Environment::read(|name| header.get(name));
        env.pid.take_if(|_| contained);
        match (&payload.event, env.pid) {
            (HookEvent::PermissionRequest(_), _) => {}
            _ if header.get(FIRST_ARGUMENT) != Some(ARGUMENT) => {
                let problem = "Claude Code's settings still have the hooks of ccbridge 0.1.3, which \
                               bring no requests. Run `ccbridge setup` to replace them.";
                self.reporter.report_problem("hooks", "ccbridge: run setup", problem.into());
            }
            (HookEvent::ConfigChange { source }, Some(pid))
                if source.as_deref() == Some("user_settings") =>
            {
                self.settings.on_read_by(pid)
            }
            _ => {}
        }
        // 0.1.3's hook would print whatever it is told.
        let asked = match header.0.is_empty() {
            true => None,
            false => self.take_request(&mut payload, &env, contained).await,
        };
        let event = payload.into_event(&env, at);
        let Some((mut request, replies)) = asked else {
            let _ = self.events.send(AgentEvent::Session(Box::new(event))).await;
            return None;
        };
        request.origin =
            [PROGRAM, FIRST_ARGUMENT].map(|name| header.get(name).unwrap_or_default()).join(" ");
        request.resume = header.get(RESUME).and_then(|id| id.parse().ok());
        (request.at, request.bytes) = (at, request.bytes + bytes);
        if request.kind != RequestKind::Blocked {
            return Some((event, request, replies));
        }
        // The model may try again by itself just before an approval of the same call takes effect.
        let same = SameCall::of(&event, &request);
        if self.expected.borrow().iter().all(|expected| expected.call != same) {
            let (login, tool, call) =
                (event.login.clone(), request.tool.clone(), request.call.clone());
            tokio::spawn(
                BlockedCall { hooks: self.clone(), same, login, tool, call }.wait(whole, replies),
            );
            let _ = self.events.send(AgentEvent::Request(Box::new((event, request)))).await;
        }
        None
    }

    /// Takes the call out of a PermissionRequest, or out of an attended session's PermissionDenied.
    pub(super) async fn take_request(
        &self,
        payload: &mut Payload,
        env: &Environment,
        contained: bool,
    ) -> Option<(IncomingRequest, Replies)> {
        let (call, reason) = match &mut payload.event {
            HookEvent::PermissionRequest(call) => (call, None),
            HookEvent::PermissionDenied { call, reason } if !env.unattended => {
                (call, Some(reason.take().unwrap_or_else(|| "no reason was given".into())))
            }
            _ => return None,
        };
        let (cwd, transcript) =
            (payload.cwd.clone().unwrap_or_default(), payload.transcript_path.clone());
        let name = call_checks::sub_agent_name(
            transcript.clone().filter(|_| !contained),
            payload.agent_id.clone(),
        );
        let context = CallContext {
            env: env.clone(),
            cwd,
            transcript,
            contained,
            mode: payload.permission_mode.clone(),
        };
        let (mailbox, replies) = Mailbox::for_task();
        let (mut request, name) = tokio::join!(
            pending_call::request(std::mem::take(call), context, &self.paths, mailbox),
            name
        );
        request.background = payload.agent_id.is_some() && !env.no_background && reason.is_none();
        (request.agent_id, request.agent_type, request.agent_name) =
            (payload.agent_id.clone(), payload.agent_type.clone(), name);
        if reason.is_some() {
            (request.kind, request.reason) = (RequestKind::Blocked, reason);
            request.fingerprint = tool::effect(&request.tool, &request.call.input());
            let why = "a blocked call can be let through only once".into();
            (request.grants, request.no_always) =
                (Vec::new(), Some(NoAlways { why, asked_again: false }));
        }
        Some((request, replies))
    }

    /// Marks a request that repeats an approved call. The result ends when the call may go on.
    fn use_approval(
        &self,
        event: &SessionEvent,
        request: &mut IncomingRequest,
    ) -> Option<oneshot::Receiver<()>> {
        // Hashing a call takes time, and there is rarely anything to compare it with.
        let same = (!self.expected.borrow().is_empty()).then(|| SameCall::of(event, request))?;
        let mut found = None;
        self.expected.send_modify(|all| found = all.extract_if(.., |it| it.call == same).next());
        let (Expected { id, arrived, .. }, (waiting, rule_gone)) = (found?, oneshot::channel());
        arrived.send(waiting).ok()?;
        request.repeats = Some(id);
        Some(rule_gone)
    }

    /// The line for the hook that stops a session.
    async fn halt(&self, pid: Option<u32>) -> String {
        let Some(pid) = pid.filter(|pid| self.stops.borrow().contains_key(pid)) else {
            return format!("{LEAVE}\n");
        };
        let _ = self.events.send(AgentEvent::Halted(pid)).await;
        format!("{PRINT} {}\n", stop::hook_output())
    }
}

/// An error means that the hook has gone.
async fn pass_on_replies(
    stream: &mut UnixStream,
    hook_pid: Option<u32>,
    call: &dyn PendingCall,
    mut replies: Replies,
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
