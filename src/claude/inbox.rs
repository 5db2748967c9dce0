//! A session's inbox socket. Not documented by Anthropic, and it never replies.

use serde_json::json;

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

/// Whether `heard` is `sent` as Claude Code passes it on, with its own closing tag defused.
pub fn is_same(sent: &str, heard: &str) -> bool {
    let plain = |text: &str| text.replace("<\\/", "</");
    plain(sent) == plain(heard)
}
