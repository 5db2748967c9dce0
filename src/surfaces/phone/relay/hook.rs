//! A relay's hook, and the daemon's end of it.

use std::io::{BufRead, BufReader, Read, Write};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use super::RelayEvent;
use crate::agents::claude::relay;
use crate::sys::json_lines;

pub const TOKEN: &str = "CCBRIDGE_RELAY_TOKEN";
pub const SOCKET: &str = "CCBRIDGE_RELAY_SOCKET";
const RECONNECT_FOR: Duration = Duration::from_secs(8);
const MAX_REPORT: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
pub struct HookReport {
    pub token: String,
    pub inbox: Option<String>,
    pub payload: Value,
}

/// Carries the JSON that the hook is to print, if any.
pub type HookReply = oneshot::Sender<Option<Value>>;

/// Runs the hook, which reconnects across a daemon restart. With no daemon it uses `fallback`.
pub fn main() -> anyhow::Result<()> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let payload: Value = serde_json::from_str(&crate::agents::claude::json::repair(&bytes))?;
    let report = HookReport {
        token: std::env::var(TOKEN)?,
        inbox: std::env::var("CLAUDE_CODE_MESSAGING_SOCKET").ok(),
        payload,
    };
    let (socket, line, mut since) =
        (std::env::var(SOCKET)?, serde_json::to_string(&report)? + "\n", Instant::now());
    let hook_reply = loop {
        if let Ok(mut stream) = std::os::unix::net::UnixStream::connect(&socket) {
            let heard = stream
                .write_all(line.as_bytes())
                .ok()
                .and_then(|()| BufReader::new(&stream).lines().next()?.ok());
            match heard.and_then(|heard| serde_json::from_str::<Option<Value>>(&heard).ok()) {
                Some(hook_reply) => break hook_reply,
                None => since = Instant::now(),
            }
        }
        if since.elapsed() > RECONNECT_FOR {
            break fallback(&report.payload);
        }
        std::thread::sleep(Duration::from_millis(100));
    };
    Ok(hook_reply.map_or(Ok(()), |hook_reply| writeln!(std::io::stdout(), "{hook_reply}"))?)
}

pub fn fallback(payload: &Value) -> Option<Value> {
    let down = "ccbridge is not listening, so nothing was passed on.";
    match payload["hook_event_name"].as_str()? {
        "UserPromptSubmit" => Some(relay::block(down)),
        "PreToolUse" => Some(relay::refuse_call()),
        "PermissionRequest" => Some(relay::withdraw(down)),
        "PostToolUse" => Some(relay::conclude(down)),
        _ => None,
    }
}

pub(super) async fn serve(
    mut stream: UnixStream,
    tell: mpsc::UnboundedSender<RelayEvent>,
) -> Option<()> {
    let (input, mut output) = stream.split();
    let mut input = json_lines::reader(input.take(MAX_REPORT));
    let line = tokio::time::timeout(RECONNECT_FOR, input.next()).await.ok()??.ok()?;
    let report: HookReport = serde_json::from_slice(&line).ok()?;
    let ((hook_reply, given), token) = (oneshot::channel(), report.token.clone());
    tell.send(RelayEvent::Hook(report, hook_reply)).ok()?;
    tokio::select! {
        given = given => return output.write_all(format!("{}\n", serde_json::json!(given.ok()?)).as_bytes()).await.ok(),
        _ = input.next() => {}
    }
    tell.send(RelayEvent::HookGone(token)).ok()
}
