//! ntfy's HTTP interface. No error of it holds an address, since the topic in that is a secret.

use std::time::Duration;

use reqwest::header::{AUTHORIZATION, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde_json::{Value, json};

use super::deck::{Button, Step};
use crate::config::Ntfy;

const REQUEST_LIMIT: Duration = Duration::from_secs(15);
const MAX_LINE: usize = 64 << 10;
const DAILY_QUOTA: u64 = 42908;

#[derive(Clone)]
pub struct Server {
    client: Client,
    config: Ntfy,
    replies: String,
}

pub enum Failure {
    DailyQuota,
    Busy(Option<Duration>),
    /// Sending the same again would not help.
    Rejected(String),
    Other(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::DailyQuota => "the server's daily quota of messages is used up",
            Self::Busy(_) => "the server has asked for a pause",
            Self::Rejected(why) | Self::Other(why) => why,
        })
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let late = error.is_timeout();
        let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
        Self::Other(if late {
            "the server has gone silent".into()
        } else {
            format!("cannot reach the server: {cause}")
        })
    }
}

/// The taps, as they come.
pub struct Taps(Response, Vec<u8>);

impl Server {
    pub fn new(config: &Ntfy) -> Result<Self, Failure> {
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone and is small"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let silence = Duration::from_millis(u64::from(config.keepalive_ms.get()) * 2 + 1000);
        let builder = Client::builder()
            .user_agent(concat!("ccbridge/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(REQUEST_LIMIT)
            .read_timeout(silence);
        // Plain HTTP needs no certificates, which take memory and may not be installed.
        let builder =
            if config.server.0.starts_with("http:") { builder.tls_certs_only([]) } else { builder };
        let client = builder.redirect(reqwest::redirect::Policy::none()).build()?;
        let topic = &config.topic.0;
        let reply_topic = Some(config.reply_topic.0.clone())
            .filter(|reply| !reply.is_empty())
            .unwrap_or_else(|| format!("{}-reply", &topic[..topic.len().min(58)]));
        Ok(Self {
            client,
            replies: format!("{}/{reply_topic}", config.server.0),
            config: config.clone(),
        })
    }

    fn signed(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.config {
            Ntfy { token, .. } if !token.is_empty() => request.bearer_auth(token),
            Ntfy { user, password, .. } if !user.is_empty() => {
                request.basic_auth(user, Some(password))
            }
            _ => request,
        }
    }

    fn action(&self, button: &Button) -> Value {
        let request = self.client.post(&self.replies);
        let request = if self.config.reply_token.is_empty() {
            self.signed(request)
        } else {
            request.bearer_auth(&self.config.reply_token)
        };
        let mut action = json!({"action": "http", "label": button.label, "url": self.replies, "method": "POST", "body": button.secret, "clear": true});
        if let Some(value) = request.build().ok().and_then(|request| {
            Some(request.headers().get(AUTHORIZATION)?.to_str().ok()?.to_owned())
        }) {
            action["headers"] = json!({"Authorization": value});
        }
        action
    }

    /// For a card, says whether the server knew its sequence id.
    pub async fn carry_out(&self, step: &Step) -> Result<bool, Failure> {
        let Ntfy { server, topic, .. } = &self.config;
        let publish =
            |body: Value| self.client.post(format!("{}/", server.0)).body(body.to_string());
        let request = match step {
            Step::Post(_, sequence, page) => publish(json!({
                "topic": topic, "sequence_id": sequence, "title": page.message.title, "message": page.message.body(), "priority": 4,
                "actions": page.buttons.iter().map(|button| self.action(button)).collect::<Vec<_>>(),
            })),
            Step::Note(message) => {
                publish(json!({"topic": topic, "title": message.title, "message": message.body()}))
            }
            Step::Clear(sequence) => {
                self.client.put(format!("{}/{}/{sequence}/clear", server.0, topic.0))
            }
        };
        let reply = small_json(self.send(request.timeout(REQUEST_LIMIT)).await?).await;
        // A captive portal says 200 to anything.
        reply["id"]
            .as_str()
            .ok_or_else(|| Failure::Other("what answers there is not an ntfy server".into()))?;
        Ok(reply["sequence_id"].is_string())
    }

    /// With those of the last `seconds`. A duration, since the two clocks may differ.
    pub async fn subscribe(&self, seconds: i64) -> Result<Taps, Failure> {
        Ok(Taps(
            self.send(self.client.get(format!("{}/json?since={seconds}s", self.replies))).await?,
            Vec::new(),
        ))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = self.signed(request).send().await?;
        let (status, pause) = (
            response.status(),
            response
                .headers()
                .get(RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse::<u64>().ok()),
        );
        Err(match status {
            _ if status.is_success() => return Ok(response),
            StatusCode::TOO_MANY_REQUESTS if small_json(response).await["code"] == DAILY_QUOTA => {
                Failure::DailyQuota
            }
            StatusCode::TOO_MANY_REQUESTS => {
                Failure::Busy(pause.map(|seconds| Duration::from_secs(seconds.min(3600))))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Failure::Other(format!("the server said {status}; check the token or password"))
            }
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => {
                Failure::Rejected(format!("the server said {status}"))
            }
            _ => Failure::Other(format!("the server said {status}")),
        })
    }
}

async fn small_json(mut response: Response) -> Value {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_LINE
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes.extend(chunk);
    }
    serde_json::from_slice(&bytes).unwrap_or_default()
}

impl Taps {
    /// `None` for any other line of ntfy's, such as a keepalive.
    pub async fn next(&mut self) -> Result<Option<String>, Failure> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.1) {
                let line: Value =
                    serde_json::from_slice(self.1.drain(..=end).as_slice()).unwrap_or_default();
                line["event"].as_str().ok_or_else(|| {
                    Failure::Other("what answers there is not an ntfy server".into())
                })?;
                return Ok(line["message"]
                    .as_str()
                    .filter(|_| line["event"] == "message")
                    .map(|secret| secret.trim().into()));
            }
            let chunk = self.0.chunk().await?.filter(|_| self.1.len() < MAX_LINE);
            self.1.extend(
                chunk.ok_or_else(|| Failure::Other("the server closed the connection".into()))?,
            );
        }
    }
}
