//! Polls the bot, and acts on what the paired user does. Anyone else is ignored in silence.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::super::message::Message;
use super::super::state::{load_state, save_state};
use super::super::transport::{Heard, Input, InputResult, Listener};
use super::bot_api::{CallbackQuery, Incoming, POLL_SECONDS, SECOND_POLLER};
use super::{Telegram, commands};
use crate::sys::clock;

/// Telegram keeps text for a day. What was meant hours ago may be wrong now.
const MAX_AGE_SECONDS: i64 = 300;
/// Two pollers take turns, so the other is gone only after a whole poll, or this time, without it.
const CONFLICT_OVER_AFTER: Duration = Duration::from_secs(60);
const NO_TARGET: &str =
    "Nothing was sent. To answer a request or write to a session, reply to its message.";

pub async fn follow(telegram: Telegram, core: Listener) {
    let mut pairing = telegram.handle.telegram_pairing.token.subscribe();
    loop {
        // A bot has one poller, so pairing with the same bot takes this one's place.
        let is_with_this_bot =
            |token: &Option<String>| token.as_ref() == Some(&telegram.address.token);
        let _ = pairing.wait_for(|token| !is_with_this_bot(token)).await.map(drop);
        tokio::select! {
            () = poll(&telegram, &core) => {}
            _ = pairing.wait_for(is_with_this_bot) => {}
        }
    }
}

async fn poll(telegram: &Telegram, core: &Listener) {
    let (file, bot_id) =
        (&telegram.paths.runtime.join("telegram.offset"), telegram.address.token.split(':').next());
    let saved: Option<(String, i64)> = load_state(file);
    let mut offset = saved.filter(|(of, _)| Some(&**of) == bot_id).map(|it| it.1);
    let (mut failures, mut is_up, mut conflict_at) = (0_u32, false, None::<Instant>);
    loop {
        // A first poll that does not wait shows at once that the bot works.
        let seconds = if is_up || conflict_at.is_some() { POLL_SECONDS } else { 0 };
        let updates = match telegram.bot.updates(offset, seconds).await {
            Ok(updates) => updates,
            Err(failure) => {
                conflict_at = (failure.to_string() == SECOND_POLLER).then(Instant::now);
                (failures, is_up) = (failures.saturating_add(1), false);
                let pause = failure.pause(failures);
                core.tell(Heard::Down(failure)).await;
                sleep(pause).await;
                continue;
            }
        };
        conflict_at.take_if(|at| updates.is_empty() || at.elapsed() > CONFLICT_OVER_AFTER);
        if conflict_at.is_none() && !std::mem::replace(&mut is_up, true) {
            failures = 0;
            core.tell(Heard::Up).await;
        }
        for update in updates {
            // It is saved first, or a crash could send a message to a session twice.
            offset = Some(update.update_id.saturating_add(1));
            save_state(file, &bot_id.zip(offset));
            if let Some(press) = update.callback_query.filter(|it| telegram.is_own_press(it)) {
                telegram.on_press(press, core).await;
            } else if let Some(message) = update.message.filter(|it| telegram.is_own_message(it)) {
                // The bot is not blocked any more, if it was.
                if is_up {
                    core.tell(Heard::Up).await;
                }
                telegram.on_message(message, core).await;
            }
        }
    }
}

impl Telegram {
    fn is_own_press(&self, press: &CallbackQuery) -> bool {
        let in_own_chat =
            press.message.as_ref().is_none_or(|it| it.chat.id == self.address.chat_id);
        press.from.id == self.address.user_id && in_own_chat
    }

    fn is_own_message(&self, message: &Incoming) -> bool {
        message.author().is_some_and(|it| it.id == self.address.user_id)
            && message.chat.id == self.address.chat_id
    }

    async fn on_press(&self, CallbackQuery { id, data, .. }: CallbackQuery, core: &Listener) {
        let (text, show_alert) = match core.ask(Input::Press(data)).await {
            InputResult::Taken(words) => (words.into(), false),
            InputResult::NotTaken { why, .. } | InputResult::Delivered(why) => {
                (why.chars().take(190).collect(), true)
            }
            InputResult::TooLate { .. } | InputResult::Unknown => {
                (String::from("Too late: that is no longer waiting, so this did nothing."), true)
            }
        };
        let (bot, fields) = (
            self.bot.clone(),
            json!({"callback_query_id": id, "text": text, "show_alert": show_alert}),
        );
        tokio::spawn(async move { bot.try_call("answerCallbackQuery", fields).await });
    }

    async fn on_message(&self, message: Incoming, core: &Listener) {
        let Incoming { text, date, reply_to_message, .. } = message;
        let text = text.unwrap_or_default();
        let answer = match (commands::parse(&text), reply_to_message) {
            _ if text.trim().is_empty() => say("Nothing was sent. Only text can be."),
            _ if clock::now().saturating_sub(date) > MAX_AGE_SECONDS => say(
                "A message of yours waited over five minutes, so it was not acted on. Send it again if it still applies.",
            ),
            (Some((name, argument)), _) => commands::run(self, &name, argument).await,
            (None, None) => say(NO_TARGET),
            (None, Some(replied)) => {
                let result = core.queue(Input::Reply { to: replied.message_id, text }).await;
                // A session may take seconds to show that it has it, which must hold up no press.
                tokio::spawn(report_reply(result, core.clone()));
                return;
            }
        };
        core.tell(Heard::Say(answer)).await;
    }
}

fn say(words: &str) -> Message {
    Message { title: words.into(), ..Message::default() }
}

async fn report_reply(result: impl Future<Output = InputResult>, core: Listener) {
    let answer = match result.await {
        // The card says what became of it.
        InputResult::Taken(_) => return,
        InputResult::Delivered(words) | InputResult::NotTaken { why: words, .. } => say(&words),
        InputResult::TooLate { title } => Message {
            text: title,
            ..say("Too late: that is no longer waiting, so nothing was sent.")
        },
        InputResult::Unknown => say(
            "Nothing was sent, since that message is about no request or session that is still known.",
        ),
    };
    core.tell(Heard::Say(answer)).await;
}
