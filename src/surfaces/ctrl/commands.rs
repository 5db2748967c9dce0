//! Turns a line into its ack.

use serde::Serialize;
use serde_json::{Value, json};

use super::Connection;
use crate::protocol::{
    Ack, Answer, Code, Command, Order, Refusal, SendStatus, Target, TargetFields,
};
use crate::surfaces::Call;
use crate::surfaces::roster::Errand;

const HISTORY_ROWS: u32 = 20;
const MAX_HISTORY_ROWS: u32 = 100_000;

type Outcome = Result<Option<Value>, Refusal>;

fn data(result: Result<impl Serialize, Refusal>) -> Outcome {
    result.map(|data| Some(json!(data)))
}

impl Connection {
    pub(super) async fn execute(&mut self, line: &[u8]) -> Ack {
        let malformed = |why: String| Err(Refusal::new(Code::Malformed, why));
        let value: Value = match serde_json::from_slice(line) {
            Ok(value) => value,
            Err(error) => return Ack::new("", None, malformed(format!("not JSON: {error}"))),
        };
        let reference = value.get("ref").cloned();
        let Some(name) = value["cmd"].as_str().map(String::from) else {
            return Ack::new("", reference, malformed("expected an object with a `cmd`".into()));
        };
        let outcome = match Order::is_called(&name) {
            true => match serde_json::from_value(value) {
                Ok(order) => Ok(self
                    .handle
                    .ask(|reply| Call::Order(order, self.who.clone(), reply))
                    .await
                    .map(Some)),
                Err(error) => Err(error),
            },
            false => match serde_json::from_value(value) {
                Ok(command) => Ok(self.run(command).await),
                Err(error) => Err(error),
            },
        };
        // 0.1.3 gave this code for a missing field too.
        let outcome = outcome
            .unwrap_or_else(|error| Err(Refusal::new(Code::UnknownCommand, error.to_string())));
        Ack::new(&name, reference, outcome)
    }

    async fn run(&mut self, command: Command) -> Outcome {
        let handle = &self.handle;
        match command {
            Command::Subscribe { ref topics } | Command::Unsubscribe { ref topics } => {
                self.subscribe(topics, matches!(command, Command::Subscribe { .. }));
                Ok(None)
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
            Command::Ls => data(Ok(handle.snapshot.borrow().clone())),
            Command::Show { target } => {
                let target = target.target()?;
                data(handle.ask(|reply| Call::Show(target, reply)).await)
            }
            Command::History { limit, session } => {
                let limit = limit.unwrap_or(HISTORY_ROWS).min(MAX_HISTORY_ROWS);
                data(handle.ask(|reply| Call::History { limit, session, reply }).await)
            }
            Command::Devices => data(Ok(handle.devices.list())),
            Command::DeviceName { device, name } => self.errand(device, Errand::Name(name)).await,
            Command::DeviceUnpair { device } => self.errand(device, Errand::Unpair).await,
            Command::UndoLastAllow => data(handle.ask(Call::Undo).await),
            Command::Simulate { .. } if !handle.config.borrow().emit.ctrl.allow_simulate => {
                Err(Refusal::new(
                    Code::UnknownCommand,
                    "simulate is off; set allow_simulate = true under [emit.ctrl]",
                ))
            }
            Command::Simulate { event } => {
                let id = handle.ask(|reply| Call::Simulate(event, self.who.clone(), reply)).await?;
                Ok(id.map(|id| json!({"id": id})))
            }
        }
    }

    async fn errand(&self, device: Option<String>, errand: Errand) -> Outcome {
        self.handle.ask(|reply| Call::Guard(self.who.clone(), reply)).await?;
        data(self.handle.devices.send(device.as_deref(), errand).await)
    }

    async fn answer(&self, target: TargetFields, answer: Answer) -> Outcome {
        let target = target.target()?;
        // A client that gave the id needs no telling which request it was.
        let known = matches!(target, Target::Id(_));
        let answered =
            self.handle.ask(|reply| Call::Answer(target, answer, self.who.clone(), reply));
        Ok(data(answered.await)?.filter(|_| !known))
    }
}
