//! The `simulate` command: plays a hook, for a made-up session.

use std::sync::Arc;

use serde_json::{Value, json};

use super::hook::{Environment, Payload};
use super::hook_socket::HookServer;
use crate::model::{
    AgentEvent, Code, Refusal, ReplyTo, RequestId, SessionEvent, SessionEventKind, WaiterId,
    WaiterReply,
};
use crate::sys::clock::Now;

/// With no event, raises a sample request whose session ends with it.
pub async fn run(hooks: Arc<HookServer>, event: Option<Value>, reply: ReplyTo<Option<RequestId>>) {
    let is_sample = event.is_none();
    let event = event.unwrap_or_else(|| {
        json!({
            "hook_event_name": "PermissionRequest",
            "session_id": WaiterId::fresh().0.to_string(),
            "cwd": "/simulated",
            "tool_name": "Bash",
            "tool_input": {"command": "echo simulated"},
        })
    });
    let mut payload: Payload = match serde_json::from_value(event) {
        Ok(payload) => payload,
        Err(error) => {
            let message = format!("`event` is not a hook's payload: {error}");
            return drop(reply.send(Err(Refusal::new(Code::Malformed, message))));
        }
    };
    // The prefix keeps a simulation from being taken for a real session, or changing one.
    payload.session_id.insert_str(0, "sim-");
    payload.transcript_path = None;
    let (env, at) = (Environment::default(), Now::read().event_time());
    let asked = hooks.take_request(&mut payload, &env, false).await;
    let event = payload.into_event(&env, at);
    let Some((request, mut replies)) = asked else {
        let _ = hooks.events.send(AgentEvent::Session(Box::new(event))).await;
        return drop(reply.send(Ok(None)));
    };
    let _ = hooks.events.send(AgentEvent::Request(Box::new((event.clone(), request)))).await;
    let id = if let Some(WaiterReply::Held(id)) = replies.recv().await { Some(id) } else { None };
    let _ = reply.send(Ok(id));
    while replies.recv().await.is_some() {}
    if is_sample {
        let end = SessionEvent { kind: SessionEventKind::Ended, ..event };
        let _ = hooks.events.send(AgentEvent::Session(Box::new(end))).await;
    }
}
