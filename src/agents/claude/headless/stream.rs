//! The lines of a headless run, both ways.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::agents::claude::hook::Call;
use crate::agents::claude::tool;
use crate::model::{Payer, TokenCounts};

pub const INITIALIZE: &str = "initialize";
pub const GET_USAGE: &str = "get_usage";
pub const GET_SETTINGS: &str = "get_settings";
/// Has the CLI say when it is idle, which a result does not mean while work runs in the background.
pub const EMIT_STATE: &str = "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS";

#[derive(Clone, Debug, PartialEq)]
pub enum Line {
    /// To the request of this name.
    Reply(String, Result<Value, String>),
    Init {
        session_id: String,
    },
    /// The main thread has begun a message.
    Serving {
        model: String,
    },
    Assistant {
        main: bool,
        model: String,
        blocks: Vec<Block>,
    },
    /// Each call's id, and its error if it failed.
    Results(Vec<(String, Option<String>)>),
    Prompt {
        id: String,
        call: Call,
        agent: bool,
    },
    Withdrawn {
        id: String,
    },
    /// A request that nothing here can serve.
    Unsupported {
        id: String,
    },
    RateLimit(Value),
    Background(usize),
    Idle(bool),
    Finished(Finish),
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Block {
    Text(String),
    /// `label` is revealed and cut.
    Call {
        id: String,
        label: String,
    },
}

/// The end of a turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Finish {
    pub session_id: Option<String>,
    pub subtype: String,
    pub failed: bool,
    pub api_status: Option<u64>,
    pub text: String,
    /// Of the whole session, over all its resumes.
    pub tokens: TokenCounts,
}

pub fn parse(bytes: &[u8]) -> Line {
    let line: Value =
        serde_json::from_str(&crate::agents::claude::json::mend(bytes)).unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (main, request) = (line["parent_tool_use_id"].is_null(), &line["request"]);
    let blocks = line["message"]["content"].as_array().into_iter().flatten();
    match (line["type"].as_str().unwrap_or_default(), line["subtype"].as_str().unwrap_or_default())
    {
        ("control_response", _) => {
            let reply = &line["response"];
            let result = if reply["subtype"] == "success" {
                Ok(reply["response"].clone())
            } else {
                Err(text(&reply["error"]))
            };
            Line::Reply(text(&reply["request_id"]), result)
        }
        ("control_request", _) if request["subtype"] == "can_use_tool" => Line::Prompt {
            id: text(&line["request_id"]),
            agent: request["agent_id"].is_string(),
            call: Call {
                tool_name: text(&request["tool_name"]),
                tool_input: request["input"].clone().into(),
                tool_use_id: request["tool_use_id"].as_str().map(Into::into),
                permission_suggestions: request["permission_suggestions"].as_array().cloned(),
            },
        },
        ("control_request", _) => Line::Unsupported { id: text(&line["request_id"]) },
        ("control_cancel_request", _) => Line::Withdrawn { id: text(&line["request_id"]) },
        ("system", "init") => Line::Init { session_id: text(&line["session_id"]) },
        ("system", "background_tasks_changed") => {
            // Ambient ones are the CLI's own chores, and bring no further turn.
            let tasks = line["tasks"].as_array().into_iter().flatten();
            Line::Background(tasks.filter(|task| task["ambient"] != true).count())
        }
        ("system", "session_state_changed") => Line::Idle(line["state"] == "idle"),
        ("stream_event", _) if main && line["event"]["type"] == "message_start" => {
            Line::Serving { model: text(&line["event"]["message"]["model"]) }
        }
        ("assistant", _) => {
            let block = |block: &Value| match block["type"].as_str()? {
                "text" => Some(Block::Text(text(&block["text"]))),
                "tool_use" => {
                    let name = block["name"].as_str()?;
                    let label = format!(
                        "{}: {}",
                        crate::text::opening(name, 60),
                        match tool::gist(name, &block["input"]) {
                            "" => tool::subject(name, &block["input"].clone().into(), 200),
                            gist => crate::text::excerpt(gist, 200),
                        }
                    );
                    Some(Block::Call { id: text(&block["id"]), label })
                }
                _ => None,
            };
            Line::Assistant {
                main,
                model: text(&line["message"]["model"]),
                blocks: blocks.filter_map(block).collect(),
            }
        }
        ("user", _) => {
            let error = |block: &Value| {
                block["content"]
                    .as_str()
                    .or(block["content"][0]["text"].as_str())
                    .unwrap_or_default()
                    .to_owned()
            };
            let results = blocks.filter(|block| block["type"] == "tool_result");
            Line::Results(
                results
                    .map(|block| {
                        (
                            text(&block["tool_use_id"]),
                            (block["is_error"] == true).then(|| error(block)),
                        )
                    })
                    .collect(),
            )
        }
        ("rate_limit_event", _) => Line::RateLimit(line["rate_limit_info"].clone()),
        ("result", subtype) => {
            let models = || line["modelUsage"].as_object().into_iter().flatten();
            let sum = |key: &str| {
                models().filter_map(|(_, usage)| usage[key].as_u64()).fold(0, u64::saturating_add)
            };
            Line::Finished(Finish {
                session_id: line["session_id"].as_str().map(Into::into),
                subtype: subtype.into(),
                // An API error has the subtype `success`.
                failed: subtype != "success" || line["is_error"] == true,
                api_status: line["api_error_status"].as_u64(),
                text: text(line.get("result").unwrap_or(&line["errors"][0])),
                tokens: TokenCounts {
                    input: sum("inputTokens"),
                    output: sum("outputTokens"),
                    cache_write: sum("cacheCreationInputTokens"),
                    cache_read: sum("cacheReadInputTokens"),
                },
            })
        }
        _ => Line::Other,
    }
}

/// Its reply comes under the same name.
pub fn request(name: &str, mut fields: Value) -> Value {
    fields["subtype"] = name.into();
    json!({"type": "control_request", "request_id": name, "request": fields})
}

pub fn reply(id: &str, result: Result<Value, &str>) -> Value {
    let response = match result {
        Ok(response) => json!({"subtype": "success", "request_id": id, "response": response}),
        Err(error) => json!({"subtype": "error", "request_id": id, "error": error}),
    };
    json!({"type": "control_response", "response": response})
}

pub fn prompt(text: &str) -> Value {
    // Or the CLI would take it for a command, and report success with no model call.
    let space = if text.starts_with('/') { " " } else { "" };
    json!({"type": "user", "message": {"role": "user", "content": format!("{space}{text}")}})
}

/// Who pays, from the reply to `initialize`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub payer: Payer,
    /// Where the key comes from that is used although there is a subscription.
    pub overriding_key: Option<String>,
    /// The id of the model that would be asked, if the CLI tells.
    pub model: Option<String>,
}

impl Account {
    pub fn read(reply: &Value) -> Self {
        let field = |name: &str| reply["account"][name].as_str();
        let (key, token) =
            (field("apiKeySource").filter(|&source| source != "none"), field("tokenSource"));
        let subscribed = !matches!(token, Some("none" | "apiKeyHelper" | "ANTHROPIC_AUTH_TOKEN"));
        let payer = match field("apiProvider").unwrap_or("firstParty") {
            "bedrock" => Payer::Bedrock,
            "vertex" => Payer::Vertex,
            "foundry" => Payer::Foundry,
            "firstParty" if key.is_some() => Payer::ApiKey,
            // Also what a later CLI may add, so that the unknown is gated.
            "firstParty" if subscribed => Payer::Subscription,
            "firstParty" if token == Some("none") => Payer::Nobody,
            "firstParty" => Payer::ApiKey,
            _ => Payer::OtherProvider,
        };
        Self {
            payer,
            overriding_key: key
                .filter(|_| payer == Payer::ApiKey && subscribed && token.is_some())
                .map(Into::into),
            model: None,
        }
    }
}

/// From the reply to `get_settings`, in which aliases, settings and the plan's default are resolved.
pub fn applied_model(reply: &Value) -> Option<String> {
    reply["applied"]["model"].as_str().map(Into::into)
}

/// Whether `served` will do for `asked`. Only an exact id can be missed: an alias has no one answer.
pub fn is_same_model(asked: &str, served: &str) -> bool {
    // Without a provider's prefix and suffix, and with the date apart.
    let parts = |id: &str| {
        let id = id[id.find("claude-")?..].split(['[', ':']).next()?.replace('@', "-");
        let id = id
            .strip_suffix("-v1")
            .or(id.strip_suffix("-v2"))
            .or(id.strip_suffix("-latest"))
            .unwrap_or(&id);
        let dated =
            id.rsplit_once('-').filter(|(_, date)| date.len() == 8 && date.parse::<u32>().is_ok());
        Some(
            dated.map_or((id.to_owned(), None), |(name, date)| {
                (name.to_owned(), Some(date.to_owned()))
            }),
        )
    };
    let Some((name, date)) =
        parts(asked).filter(|(name, _)| name.contains(|c: char| c.is_ascii_digit()))
    else {
        return true;
    };
    parts(served).is_some_and(|(other, day)| {
        other.trim_end_matches("-0") == name.trim_end_matches("-0")
            && date.zip(day).is_none_or(|(a, b)| a == b)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exact_model_id_can_be_missed() {
        for asked in [
            "haiku",
            "my-deployment",
            "claude-haiku-4-5",
            "claude-haiku-4-5[1m]",
            "us.anthropic.claude-haiku-4-5-20251001-v1:0",
            "claude-haiku-4-5@20251001",
        ] {
            assert!(is_same_model(asked, "claude-haiku-4-5-20251001"), "{asked}");
        }
        for asked in ["claude-opus-5-5", "claude-haiku-4", "claude-haiku-4-5-20240101"] {
            assert!(!is_same_model(asked, "claude-haiku-4-5-20251001"), "{asked}");
        }
        assert!(!is_same_model("claude-haiku-4-5", "another"));
    }

    #[test]
    fn each_login_has_its_payer() {
        let read = |account: Value| {
            let account = Account::read(&json!({"account": account}));
            (account.payer, account.overriding_key.is_some())
        };
        assert_eq!(
            read(json!({"subscriptionType": "Claude Max", "apiProvider": "firstParty"})),
            (Payer::Subscription, false)
        );
        assert_eq!(
            read(json!({"tokenSource": "CLAUDE_CODE_OAUTH_TOKEN"})),
            (Payer::Subscription, false)
        );
        assert_eq!(read(json!({"tokenSource": "ANTHROPIC_AUTH_TOKEN"})), (Payer::ApiKey, false));
        assert_eq!(
            read(json!({"tokenSource": "claude.ai", "apiKeySource": "ANTHROPIC_API_KEY"})),
            (Payer::ApiKey, true)
        );
        assert_eq!(
            read(json!({"tokenSource": "apiKeyHelper", "apiKeySource": "apiKeyHelper"})),
            (Payer::ApiKey, false)
        );
        assert_eq!(read(json!({"apiProvider": "vertex"})), (Payer::Vertex, false));
        assert_eq!(read(json!({"tokenSource": "none"})), (Payer::Nobody, false));
        assert_eq!(read(Value::Null), (Payer::Subscription, false));
    }
}
