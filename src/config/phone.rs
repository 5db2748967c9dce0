//! `[emit.phone]`.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keys::{Credential, HIDDEN, SecretCommand, hidden};
use super::{Redact, Rooted};
use crate::model::Payer;

table!(Phone {
    after_ms: u64 = 15_000,
    hold_ms: u64 = 3_600_000,
    details: bool = true,
    announce_done: bool = true,
    folders: Vec<Rooted> = Vec::new(),
    exclude_folders: Vec<Rooted> = Vec::new(),
    providers: Vec<Provider> = Vec::new(),
    command: SecretCommand = SecretCommand::default(),
    command_timeout_ms: u64 = 10_000,
    ntfy: Ntfy = Ntfy::default(),
    claude: Relay = Relay::default(),
});
table!(Ntfy {
    server: Server = Server("https://ntfy.sh".into()),
    topic: Topic = Topic::default(),
    reply_topic: Topic = Topic::default(),
    token: Credential = Credential::default(),
    reply_token: Credential = Credential::default(),
    user: Credential = Credential::default(),
    password: Credential = Credential::default(),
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
    #[serde(rename = "other_provider")]
    Other,
}

impl Provider {
    pub fn is(self, payer: Payer) -> bool {
        crate::model::wire_name(self) == crate::model::wire_name(payer)
    }
}

/// The server's URL, without a final slash.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Server(pub String);
debug_redacted!(Server);

/// A pasted address often has the topic as its path.
impl Redact for Server {
    fn redacted(&self) -> Value {
        match self.0.match_indices('/').nth(2) {
            Some((path, _)) => format!("{}/{HIDDEN}", &self.0[..path]).into(),
            None => self.0.as_str().into(),
        }
    }
}

impl TryFrom<String> for Server {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = url::Url::parse(&text).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none()
        });
        match url.ok_or("a server is an address that starts with https:// or http://")? {
            url if !url.username().is_empty() || url.password().is_some() => {
                Err("a token, a user and a password have keys of their own")
            }
            url => Ok(Self(url.as_str().trim_end_matches('/').into())),
        }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Topic(pub String);
debug_redacted!(Topic);

redact!(Topic, |topic| hidden(&topic.0), is_credential);

impl TryFrom<String> for Topic {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let valid = text.len() <= 64
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        valid.then_some(Self(text)).ok_or("a topic has at most 64 letters, digits, - and _")
    }
}
