//! `[emit.phone]`.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::{Argv, Rooted};
use crate::protocol::Payer;

/// Whoever reads these can answer, so they are never shown.
pub const SECRET_KEYS: [&str; 5] = ["topic", "reply_topic", "token", "reply_token", "password"];

table!(Phone {
    after_ms: u64 = 15_000,
    hold_ms: u64 = 3_600_000,
    details: bool = true,
    announce_done: bool = true,
    folders: Vec<Rooted> = Vec::new(),
    exclude_folders: Vec<Rooted> = Vec::new(),
    providers: Vec<Provider> = Vec::new(),
    command: Argv = Argv::default(),
    command_timeout_ms: u64 = 10_000,
    ntfy: Ntfy = Ntfy::default(),
    claude: Relay = Relay::default(),
});
table!(Ntfy {
    server: Server = Server("https://ntfy.sh".into()),
    topic: Topic = Topic::default(),
    reply_topic: Topic = Topic::default(),
    token: String = String::new(),
    reply_token: String = String::new(),
    user: String = String::new(),
    password: String = String::new(),
    keepalive_ms: NonZeroU32 = const { NonZeroU32::new(45_000).unwrap() },
});
table!(Relay {
    enabled: bool = false,
    model: String = "haiku".into(),
    max_relays: NonZeroU32 = const { NonZeroU32::new(4).unwrap() },
    dir: Option<Rooted> = None,
});

impl Phone {
    pub fn is_set_up(&self) -> bool {
        !self.ntfy.topic.0.is_empty() || self.claude.enabled || !self.command.0.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    Subscription,
    ApiKey,
    Bedrock,
    Vertex,
    Foundry,
}

impl Provider {
    pub fn is(self, payer: Payer) -> bool {
        crate::protocol::word(self) == crate::protocol::word(payer)
    }
}

/// Without a final slash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Server(pub String);

impl TryFrom<String> for Server {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = url::Url::parse(&text).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none()
        });
        match url.ok_or("a server is an address that starts with https:// or http://")? {
            url if !url.username().is_empty() => Err("a user and password have keys of their own"),
            url => Ok(Self(url.as_str().trim_end_matches('/').into())),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Topic(pub String);

impl TryFrom<String> for Topic {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let valid = text.len() <= 64
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        valid.then_some(Self(text)).ok_or("a topic has at most 64 letters, digits, - and _")
    }
}
