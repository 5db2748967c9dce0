//! Turns a line into its ack.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Connection;
use super::output::to_json;
use crate::model::{Answer, Code, Delivery, Refusal, RequestId, SendStatus, UnreadRows};
use crate::protocol::{Ack, Command, Order, Target, TargetFields};
use crate::surfaces::Call;
use crate::surfaces::roster::DeviceCommand;

const HISTORY_ROWS: u32 = 20;
const HISTORY_PAGE: u32 = 250;
/// The transcript usually tells within a fifth of a second whether an answer decided its call.
const CONFIRMATION_WAIT: Duration = Duration::from_millis(1500);

/// An ack's data.
enum Data {
    None,
    Value(Value),
    /// As JSON text, since a tree of a call's arguments could take far more memory.
    Shown(String),
    Snapshot,
    History(UnreadRows),
}

type Outcome = Result<Data, Refusal>;

fn data(result: Result<impl Serialize, Refusal>) -> Outcome {
    result.map(|data| Data::Value(json!(data)))
}

/// 0.1.3 gave this code for a missing field too.
fn parse<T: serde::de::DeserializeOwned>(value: Value) -> Result<T, Refusal> {
    serde_json::from_value(value)
        .map_err(|error| Refusal::new(Code::UnknownCommand, error.to_string()))
}

/// The text of a successful ack before and after its data.
fn around_data(name: &str, reference: Option<&Value>) -> (String, String) {
    let reference = reference.map(|reference| format!(r#","ref":{}"#, to_json(reference)));
    (format!(r#"{{"ack":"{name}","ok":true,"data":"#), reference.unwrap_or_default() + "}\n")
}

impl Connection {
    pub(super) async fn execute(&mut self, line: &[u8]) {
        let malformed = |why: String| Err(Refusal::new(Code::Malformed, why));
        let value: Value = match serde_json::from_slice(line) {
            Ok(value) => value,
            Err(error) => {
                let refusal = malformed(format!("not JSON: {error}"));
                return self.out.send(&Ack::new("", None, refusal)).await;
            }
        };
        let (reference, before) = (value.get("ref").cloned(), value["before"].clone());
        let Some(name) = value["cmd"].as_str().map(String::from) else {
            let refusal = malformed("expected an object with a `cmd`".into());
            return self.out.send(&Ack::new("", reference, refusal)).await;
        };
        let result = match self.dispatch(&name, value).await {
            Ok(Data::None) => Ok(None),
            Ok(Data::Value(value)) => Ok(Some(value)),
            Ok(Data::Shown(json)) => {
                let (head, tail) = around_data("show", reference.as_ref());
                return self.out.write(&[head, json, tail]).await;
            }
            Ok(Data::Snapshot) => return self.ack_snapshot(reference.as_ref()).await,
            Ok(Data::History(rows)) => {
                match async { self.ack_history(rows, parse(before)?, reference.as_ref()).await }
                    .await
                {
                    Ok(()) => return,
                    Err(refusal) => Err(refusal),
                }
            }
            Err(refusal) => Err(refusal),
        };
        // Only the text waits for a slow reader.
        let line = to_json(&Ack::new(&name, reference, result)) + "\n";
        self.out.write(&[line]).await;
    }

    async fn dispatch(&mut self, name: &str, value: Value) -> Outcome {
        if !Order::is_called(name) {
            return self.run(parse(value)?).await;
        }
        let order = parse(value)?;
        self.handle.ask(|reply| Call::Order(order, self.who.clone(), reply)).await.map(Data::Value)
    }

    async fn ack_snapshot(&mut self, reference: Option<&Value>) {
        let (head, tail) = around_data("ls", reference);
        let heartbeat = self.feed.heartbeat(&self.handle.snapshot.borrow());
        self.out.write(&[head]).await;
        self.out.write(&heartbeat[..heartbeat.len() - 1]).await;
        self.out.write(&[tail]).await;
    }

    /// One line, written a page at a time. A refusal is returned only while nothing is written.
    async fn ack_history(
        &mut self,
        UnreadRows { limit: mut left, read }: UnreadRows,
        before: Option<RequestId>,
        reference: Option<&Value>,
    ) -> Result<(), Refusal> {
        let next_page = async |left: u32, before| {
            let stopping = |_| Refusal::new(Code::Failed, "the daemon is stopping");
            read(left.min(HISTORY_PAGE), before).await.map_err(stopping)?
        };
        let (head, tail) = around_data("history", reference);
        let mut page = next_page(left, before).await?;
        self.out.write(&[&head, r#"{"rows":["#, &page.json]).await;
        let mut incomplete = String::new();
        while page.count == HISTORY_PAGE && left > HISTORY_PAGE && !self.out.closed {
            left -= HISTORY_PAGE;
            page = match next_page(left, page.last).await {
                Ok(page) => page,
                Err(refusal) => {
                    incomplete = format!(r#","incomplete":{}"#, to_json(&refusal.message));
                    break;
                }
            };
            self.out.write(&[if page.count > 0 { "," } else { "" }, &page.json]).await;
        }
        self.out.write(&["]", &incomplete, "}", &tail]).await;
        Ok(())
    }

    async fn run(&mut self, command: Command) -> Outcome {
        let handle = &self.handle;
        match command {
            Command::Subscribe { ref topics } | Command::Unsubscribe { ref topics } => {
                self.subscribe(topics, matches!(command, Command::Subscribe { .. }));
                Ok(Data::None)
            }
            Command::Permission { target, decision, message } => {
                self.answer(target, Answer::new(decision, message)).await
            }
            Command::Pass { target } => self.answer(target, Answer::Pass).await,
            Command::Answer { target, answers } => {
                self.answer(target, Answer::Choices(answers)).await
            }
            Command::Send { target, text, wait } => {
                let target = target.target()?;
                let (sent, handled) =
                    handle.ask(|reply| Call::Send(target, text, self.who.clone(), reply)).await?;
                if wait && matches!(sent.status, SendStatus::Delivered | SendStatus::Queued) {
                    self.replies.push(handled);
                }
                data(Ok(sent))
            }
            Command::Focus { target } => {
                let target = target.target()?;
                data(handle.ask(|reply| Call::Focus(target, self.who.clone(), reply)).await)
            }
            Command::Tokens(query) => data(handle.ask(|reply| Call::Tokens(query, reply)).await),
            Command::Away { on } => {
                data(handle.ask(|reply| Call::Away(on, self.who.clone(), reply)).await)
            }
            Command::Open { target } => {
                let target = target.target()?;
                data(handle.ask(|reply| Call::Open(target, self.who.clone(), reply)).await)
            }
            Command::Config => data(handle.ask(Call::Config).await),
            Command::ApplyConfig { keys } => {
                data(handle.ask(|reply| Call::ApplyConfig(keys, self.who.clone(), reply)).await)
            }
            Command::Status => data(handle.ask(Call::Status).await),
            Command::Ls => Ok(Data::Snapshot),
            Command::Show { target } => {
                let target = target.target()?;
                Ok(Data::Shown(to_json(&handle.ask(|reply| Call::Show(target, reply)).await?)))
            }
            Command::History { limit, session } => {
                let limit = limit.unwrap_or(HISTORY_ROWS);
                let history = handle.ask(|reply| Call::History { limit, session, reply }).await?;
                Ok(history.unread.map_or(Data::None, Data::History))
            }
            Command::Devices => data(Ok(handle.devices.list())),
            Command::DeviceName { device, name } => {
                self.errand(device, DeviceCommand::Name(name)).await
            }
            Command::DeviceUnpair { device } => self.errand(device, DeviceCommand::Unpair).await,
            Command::UndoLastAllow => {
                data(handle.ask(|reply| Call::Undo(self.who.clone(), reply)).await)
            }
            Command::Simulate { .. } if !handle.config.borrow().emit.ctrl.allow_simulate => {
                Err(Refusal::new(
                    Code::UnknownCommand,
                    "simulate is off; set allow_simulate = true under [emit.ctrl]",
                ))
            }
            Command::Simulate { event } => {
                let id = handle.ask(|reply| Call::Simulate(event, self.who.clone(), reply)).await?;
                Ok(id.map_or(Data::None, |id| Data::Value(json!({"id": id}))))
            }
        }
    }

    async fn errand(&self, device: Option<String>, errand: DeviceCommand) -> Outcome {
        self.handle.ask(|reply| Call::Guard(self.who.clone(), reply)).await?;
        data(self.handle.devices.send(device.as_deref(), errand).await)
    }

    async fn answer(&self, target: TargetFields, answer: Answer) -> Outcome {
        let target = target.target()?;
        // A client that gave the id needs no telling which request it was.
        let known = matches!(target, Target::Id(_));
        let mut answered =
            self.handle.ask(|reply| Call::Answer(target, answer, self.who.clone(), reply)).await?;
        if known {
            return Ok(Data::None);
        }
        if answered.delivery == Some(Delivery::Sent) {
            let confirmed = self.handle.ask(|reply| Call::Confirm(answered.id, reply));
            let confirmed = timeout(CONFIRMATION_WAIT, confirmed).await.unwrap_or(Ok(false))?;
            // An Always is confirmed by its rule alone: the call also runs after the terminal's Yes.
            if confirmed && answered.rule.is_none() {
                answered.delivery = Some(Delivery::Confirmed);
            }
        }
        data(Ok(answered))
    }
}
