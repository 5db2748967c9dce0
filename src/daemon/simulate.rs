//! The `simulate` command: plays a hook, for a made-up session.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::agents::claude::hook::{Environment, HookEvent, Payload};
use crate::intake::hooks::{self, Link};
use crate::intake::{Event, HookId, Hooked, Now};
use crate::model::{Code, Refusal, RequestId};
use crate::surfaces::Reply;

/// With no event, raises a sample request whose session ends with it.
pub async fn run(
    event: Option<Value>,
    home: Arc<Path>,
    intake: mpsc::Sender<Event>,
    reply: Reply<Option<RequestId>>,
) {
    let hook = HookId::fresh();
    let sample = event.is_none();
    let event = event.unwrap_or_else(|| {
        json!({
            "hook_event_name": "PermissionRequest",
            "session_id": hook.0.to_string(),
            "cwd": "/simulated",
            "tool_name": "Bash",
            "tool_input": {"command": "echo simulated"},
        })
    });
    let mut payload: Payload = match serde_json::from_value(event) {
        Ok(payload) => payload,
        Err(error) => {
            let message = format!("`event` is not a hook's payload: {error}");
            let _ = reply.send(Err(Refusal::new(Code::Malformed, message)));
            return;
        }
    };
    // So that it can never be taken for a real session, or change one.
    payload.session_id.insert_str(0, "sim-");
    payload.transcript_path = None;
    let mut hooked =
        Hooked { payload, env: Environment::default(), at: Now::read().event_time(), bare: false };
    let Some(ask) = hooks::ask(&mut hooked, hook, &home).await else {
        let _ = intake.send(Event::Hook(Box::new(hooked))).await;
        let _ = reply.send(Ok(None));
        return;
    };
    let (link, mut lines) = Link::new();
    let _ = intake.send(Event::Asked(Box::new((hooked.clone(), ask)), link)).await;
    let _ = reply.send(Ok(if let Some(hooks::Reply::Held(id)) = lines.recv().await {
        Some(id)
    } else {
        None
    }));
    while lines.recv().await.is_some() {}
    if sample {
        hooked.payload.event = HookEvent::SessionEnd {};
        let _ = intake.send(Event::Hook(Box::new(hooked))).await;
    }
}
