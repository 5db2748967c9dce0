//! A session's inbox socket. Not documented by Anthropic, and it never replies.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::sys::disk;

/// The oldest CLI whose registry was seen to name the socket.
pub const NEEDS_VERSION: &str = "2.1.358";

/// Each message has a sender of its own, since Claude Code drops a sender's repeated text.
pub fn line(message_id: u64, text: &str) -> String {
    let message = json!({"role": "user", "content": text});
    format!(
        "{}\n",
        json!({"type": "user", "from": format!("ccbridge-{message_id}"), "message": message})
    )
}

/// Connecting looks the path up, which can hang, so that is done off this thread.
pub async fn deliver(socket: &Path, message_id: u64, text: &str) -> io::Result<()> {
    let path = socket.to_owned();
    let stream = disk::try_run(socket, move || UnixStream::connect(path)).await??;
    stream.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(stream)?.write_all(line(message_id, text).as_bytes()).await
}

/// Whether `heard` is `sent` as Claude Code passes it on, with its own closing tag defused.
pub fn is_same(sent: &str, heard: &str) -> bool {
    let plain = |text: &str| text.replace("<\\/", "</");
    plain(sent) == plain(heard)
}
