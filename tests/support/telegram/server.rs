//! The Bot API's methods, over HTTP.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{TOKEN, USER, chat, rules};
use crate::support::api::read_request;

/// Telegram holds a poll for up to 50 s. Tests would wait that long to see one end.
const LONGEST_POLL: Duration = Duration::from_secs(1);
const LEAST_SPACING: Duration = Duration::from_secs(1);
const TAP_LIFETIME: Duration = Duration::from_secs(150);

#[derive(Default)]
pub struct State {
    pub is_revoked: bool,
    pub is_blocked: bool,
    pub has_webhook: bool,
    /// The next calls of these methods fail with these codes.
    pub faults: Vec<(&'static str, u16)>,
    /// How long after a message is in the chat the bot gets its id.
    pub send_delay: Duration,
    /// The chat as it is now. A message's id is its place, from 1.
    pub messages: Vec<Value>,
    /// The text of each document, by its name.
    pub files: BTreeMap<String, String>,
    /// The bot's answer to each press so far.
    pub presses: Vec<Option<Value>>,
    pub calls: Vec<Call>,
    /// Those that are not confirmed yet, each with the time when it was made.
    pub updates: VecDeque<(Instant, Value)>,
    last_update_id: i64,
    newest_poll: u64,
    quiet_until: Option<Instant>,
}

pub struct Call {
    pub method: String,
    pub fields: Value,
    pub reply: Value,
}

/// A code and a description.
type Error = (u16, String);

fn bad_request(why: &str) -> Error {
    (400, format!("Bad Request: {why}"))
}

fn bot() -> Value {
    json!({"id": 42, "is_bot": true, "first_name": "Inbox", "username": "inbox_bot"})
}

pub fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> Option<()> {
    let (head, body) = read_request(&mut BufReader::new(stream))?;
    let (token, method) = head.first()?.split(' ').nth(1)?.strip_prefix("/bot")?.split_once('/')?;
    let fields = match head.iter().find_map(|line| Some(line.split_once("boundary=")?.1)) {
        Some(boundary) => form(&String::from_utf8(body).ok()?, boundary),
        None => serde_json::from_slice(&body).unwrap_or_default(),
    };
    let admitted = state.lock().unwrap().admit(token, method);
    let result = admitted.and_then(|()| match method {
        "getUpdates" => poll(state, &fields),
        _ => state.lock().unwrap().call(method, &fields),
    });
    let (status, reply) = match result {
        Ok(result) => (200, json!({"ok": true, "result": result})),
        Err((code, description)) => {
            let mut reply = json!({"ok": false, "error_code": code, "description": description});
            if code == 429 {
                reply["parameters"] = json!({"retry_after": 2});
                state.lock().unwrap().quiet_until = Some(Instant::now() + Duration::from_secs(2));
            }
            (code, reply)
        }
    };
    let body = if status == 502 {
        "<html><h1>502 Bad Gateway</h1></html>".into()
    } else {
        reply.to_string()
    };
    if method == "sendMessage" {
        let delay = state.lock().unwrap().send_delay;
        std::thread::sleep(delay);
    }
    let mut state = state.lock().unwrap();
    if reply["result"] != json!([]) {
        state.calls.push(Call { method: method.into(), fields, reply });
    }
    let head = format!(
        "content-type: application/json\r\ncontent-length: {}\r\nconnection: close",
        body.len()
    );
    stream.write_all(format!("HTTP/1.1 {status} Said\r\n{head}\r\n\r\n{body}").as_bytes()).ok()
}

/// A file is the field `document`, as its name and its text.
fn form(body: &str, boundary: &str) -> Value {
    let mut fields = json!({});
    for part in body.split(&format!("--{boundary}")) {
        let Some((head, value)) =
            part.strip_suffix("\r\n").and_then(|it| it.split_once("\r\n\r\n"))
        else {
            continue;
        };
        let parameter = |name: &str| {
            Some(head.split_once(name)?.1.split([';', '\r']).next()?.trim_matches('"'))
        };
        match parameter("filename=") {
            Some(name) => fields["document"] = json!([name, value]),
            None => {
                fields[parameter("name=").unwrap()] = value.parse().unwrap_or_else(|_| value.into())
            }
        }
    }
    fields
}

fn poll(state: &Mutex<State>, fields: &Value) -> Result<Value, Error> {
    let (offset, limit) =
        (fields["offset"].as_i64().unwrap_or(0), fields["limit"].as_u64().unwrap_or(100));
    let deadline = Instant::now()
        + LONGEST_POLL.min(Duration::from_secs(fields["timeout"].as_u64().unwrap_or(0)));
    let mut own_poll = None;
    loop {
        let mut state = state.lock().unwrap();
        let own_poll = *own_poll.get_or_insert_with(|| {
            state.newest_poll += 1;
            state.newest_poll
        });
        if state.has_webhook {
            return Err((
                409,
                "Conflict: can't use getUpdates method while webhook is active".into(),
            ));
        } else if own_poll != state.newest_poll {
            return Err((409, "Conflict: terminated by other getUpdates request".into()));
        }
        state.updates.retain(|(at, update)| {
            let has_expired = update["callback_query"].is_object() && at.elapsed() > TAP_LIFETIME;
            update["update_id"].as_i64().unwrap() >= offset && !has_expired
        });
        if !state.updates.is_empty() || Instant::now() >= deadline {
            return Ok(state.updates.iter().take(limit as usize).map(|it| it.1.clone()).collect());
        }
        drop(state);
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl State {
    pub fn add_update(&mut self, kind: &str, update: Value) {
        self.last_update_id += 1;
        self.updates
            .push_back((Instant::now(), json!({"update_id": self.last_update_id, kind: update})));
    }

    /// Fills in the fields that it lacks.
    pub fn add_message(&mut self, fields: Value) -> Value {
        let now = jiff::Timestamp::now().as_second();
        let mut message = json!({"message_id": self.messages.len() + 1, "date": now, "from": bot(), "chat": chat(USER)});
        message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.messages.push(message.clone());
        message
    }

    fn admit(&mut self, token: &str, method: &str) -> Result<(), Error> {
        if token != TOKEN || self.is_revoked {
            return Err((401, "Unauthorized".into()));
        }
        let fault = self.faults.iter().position(|it| it.0 == method);
        fault.map_or(Ok(()), |index| Err((self.faults.remove(index).1, "Scripted".into())))
    }

    /// Counts a send or an edit against the chat's rate limit.
    fn write_to(&mut self, fields: &Value) -> Result<(), Error> {
        if fields["chat_id"] != USER {
            return Err(bad_request("chat not found"));
        } else if self.is_blocked {
            return Err((403, "Forbidden: bot was blocked by the user".into()));
        } else if self.quiet_until.is_some_and(|until| Instant::now() < until) {
            return Err((429, "Too Many Requests: retry after 2".into()));
        }
        self.quiet_until = Some(Instant::now() + LEAST_SPACING);
        Ok(())
    }

    fn call(&mut self, method: &str, fields: &Value) -> Result<Value, Error> {
        match method {
            "getMe" => Ok(bot()),
            "setMyCommands" | "deleteWebhook" => Ok(true.into()),
            "sendMessage" => {
                let message = rules::message(fields).map_err(bad_request)?;
                self.write_to(fields).map(|()| self.add_message(message))
            }
            "sendDocument" => {
                self.write_to(fields)?;
                let [name, text] =
                    [0, 1].map(|index| fields["document"][index].as_str().unwrap().to_owned());
                let document = json!({"file_id": name, "file_unique_id": name, "file_name": name});
                self.files.insert(name, text);
                Ok(self.add_message(json!({"document": document})))
            }
            "editMessageText" => self.edit(fields),
            "answerCallbackQuery" => {
                let index =
                    fields["callback_query_id"].as_str().and_then(|id| id.parse::<usize>().ok());
                let press =
                    index.and_then(|index| self.presses.get_mut(index)).filter(|it| it.is_none());
                let press = press.ok_or_else(|| {
                    bad_request(
                        "query is too old and response timeout expired or query ID is invalid",
                    )
                })?;
                if fields["text"].as_str().is_some_and(|text| text.chars().count() > 200) {
                    return Err(bad_request("MESSAGE_TOO_LONG"));
                }
                *press = Some(fields.clone());
                Ok(true.into())
            }
            _ => Err((404, "Not Found".into())),
        }
    }

    fn edit(&mut self, fields: &Value) -> Result<Value, Error> {
        let new = rules::message(fields).map_err(bad_request)?;
        self.write_to(fields)?;
        let is_it =
            |it: &&mut Value| it["message_id"] == fields["message_id"] && it["from"] == bot();
        let message = self
            .messages
            .iter_mut()
            .find(is_it)
            .ok_or_else(|| bad_request("message to edit not found"))?;
        if ["text", "entities", "reply_markup"].iter().all(|name| message[name] == new[name]) {
            return Err(bad_request("message is not modified"));
        }
        let all = message.as_object_mut().unwrap();
        all.remove("reply_markup");
        all.extend(new.as_object().unwrap().clone());
        all.insert("edit_date".into(), jiff::Timestamp::now().as_second().into());
        Ok(message.clone())
    }
}
