//! A stand-in for Telegram's Bot API, and a user in a private chat with its one bot.

pub mod rules;
mod server;

use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::ctrl::list;
use super::home::{Home, Output};
use super::lines::Lines;
use super::{api, wait_for};

pub const TOKEN: &str = "42:dummy-token_for-the-stand-in-0123456";
/// It needs more than 32 bits, as real ids do.
pub const USER: i64 = 7_000_000_001;
pub const STRANGER: i64 = 666;

pub struct Telegram {
    pub url: String,
    state: Arc<Mutex<server::State>>,
}

/// A stranger has the same names, since only the id may count.
fn user(id: i64) -> Value {
    json!({"id": id, "is_bot": false, "first_name": "Dev", "username": "dev"})
}

fn chat(id: i64) -> Value {
    json!({"id": id, "type": "private", "first_name": "Dev"})
}

pub fn text(message: &Value) -> &str {
    message["text"].as_str().unwrap_or_default()
}

fn buttons(message: &Value) -> impl Iterator<Item = &Value> {
    list(&message["reply_markup"]["inline_keyboard"]).iter().flat_map(list)
}

pub fn labels(message: &Value) -> Vec<&str> {
    buttons(message).map(text).collect()
}

impl Telegram {
    pub fn start() -> Self {
        let (url, state) = api::listen(server::serve);
        Self { url, state }
    }

    /// Starts it, and sets ccbridge up as a user would.
    pub fn paired(home: &Home) -> Self {
        let telegram = Self::start();
        let (mut command, code) = telegram.begin_pairing(home);
        telegram.say(&format!("/start {code}"));
        command.until("Paired with");
        assert_eq!(command.code(), Some(0));
        telegram
    }

    /// Returns the command that waits, and the code of its link.
    pub fn begin_pairing(&self, home: &Home) -> (Lines, String) {
        let mut command = home.cli_command(&["phone", "telegram", "--server", &self.url]);
        let mut lines = Lines::of(command.env("TELEGRAM_BOT_TOKEN", TOKEN));
        let code = lines.until("https://t.me/inbox_bot?start=").split_once('=').unwrap().1.into();
        (lines, code)
    }

    pub fn state(&self) -> MutexGuard<'_, server::State> {
        self.state.lock().unwrap_or_else(|poison| poison.into_inner())
    }

    /// The bot's messages, as they are now.
    pub fn messages(&self) -> Vec<Value> {
        self.state().messages.iter().filter(|it| it["from"]["is_bot"] == true).cloned().collect()
    }

    #[track_caller]
    fn newest(&self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        let is_it = |it: &&Value| it["from"]["is_bot"] == true && check(it);
        wait_for(&format!("{what:?} in the chat"), || {
            self.state().messages.iter().rfind(is_it).cloned()
        })
    }

    #[track_caller]
    pub fn message(&self, words: &str) -> Value {
        self.newest(words, |it| text(it).contains(words))
    }

    /// The newest message that has these words and buttons.
    #[track_caller]
    pub fn card(&self, words: &str) -> Value {
        self.newest(words, |it| text(it).contains(words) && !labels(it).is_empty())
    }

    /// Waits until the card has lost its buttons, and returns its first line.
    #[track_caller]
    pub fn settled(&self, card: &Value) -> String {
        let settled = self.newest("a settled card", |it| {
            it["message_id"] == card["message_id"] && labels(it).is_empty()
        });
        text(&settled).lines().next().unwrap().into()
    }

    /// Sends a message with these fields from the user's private chat. Returns its id.
    pub fn send(&self, from: i64, mut fields: Value) -> u64 {
        fields["from"] = user(from);
        fields.as_object_mut().unwrap().entry("chat").or_insert(chat(from));
        let mut state = self.state();
        let message = state.add_message(fields);
        state.add_update("message", message.clone());
        message["message_id"].as_u64().unwrap()
    }

    pub fn say(&self, text: &str) -> u64 {
        self.send(USER, json!({"text": text}))
    }

    pub fn reply(&self, to: &Value, text: &str) -> u64 {
        self.send(USER, json!({"text": text, "reply_to_message": to}))
    }

    /// The first message with these words that the bot sends after the message `id`.
    #[track_caller]
    pub fn answer_to(&self, id: u64, words: &str) -> String {
        text(
            &self.newest(words, |it| {
                it["message_id"].as_u64() > Some(id) && text(it).contains(words)
            }),
        )
        .into()
    }

    /// Presses the first button whose label has these words. Returns the press's number.
    #[track_caller]
    pub fn press_as(&self, from: i64, card: &Value, label: &str) -> usize {
        let button = buttons(card).find(|it| text(it).contains(label));
        let data = &button.unwrap_or_else(|| panic!("no {label:?} in {:?}", labels(card)))["callback_data"];
        let mut state = self.state();
        let number = state.presses.len();
        state.presses.push(None);
        let press = json!({"id": number.to_string(), "from": user(from), "message": card, "chat_instance": "1", "data": data});
        state.add_update("callback_query", press);
        number
    }

    /// What the phone shows for the press of this number.
    #[track_caller]
    pub fn shown_for(&self, press: usize) -> String {
        text(&wait_for("an answer to the press", || self.state().presses[press].clone())).into()
    }

    #[track_caller]
    pub fn press(&self, card: &Value, label: &str) -> String {
        self.shown_for(self.press_as(USER, card, label))
    }

    /// The descriptions of the calls that were refused with this code.
    pub fn refusals(&self, code: u16) -> Vec<Value> {
        let state = self.state();
        state
            .calls
            .iter()
            .filter(|it| it.reply["error_code"] == code)
            .map(|it| it.reply["description"].clone())
            .collect()
    }

    /// Has `tsc` check each call so far, and its result, against grammY's types of the Bot API.
    pub fn check_against_spec(&self, home: &Home) -> Output {
        let modules = concat!(env!("CARGO_MANIFEST_DIR"), "/web/node_modules");
        let mut source =
            format!("import type {{ ApiMethods }} from '{modules}/@grammyjs/types/mod.js';\n");
        source += "type Api = ApiMethods<[name: string, text: string]>;\n";
        // The stand-in's bot lacks the many flags of a real one's `getMe`, of which none is read.
        for (n, call) in self.state().calls.iter().enumerate().filter(|it| it.1.method != "getMe") {
            let (method, fields, result) = (&call.method, &call.fields, &call.reply["result"]);
            source += &format!("const call{n}: Parameters<Api['{method}']>[0] = {fields};\n");
            if !result.is_null() {
                source += &format!("const result{n}: ReturnType<Api['{method}']> = {result};\n");
            }
        }
        // grammY spells out that a replied-to message has no reply of its own.
        let source = source
            .replace("\"reply_to_message\":{", "reply_to_message:{reply_to_message:undefined,");
        let mut tsc = home.command(std::env::var_os("CCBRIDGE_TEST_NODE").unwrap());
        tsc.arg(format!("{modules}/typescript/bin/tsc"));
        Output::of(
            tsc.args(["--noEmit", "--strict", "--skipLibCheck", "--lib", "es5"])
                .arg(home.write("calls.ts", &source)),
        )
    }
}
