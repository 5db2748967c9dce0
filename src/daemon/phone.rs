//! Whether the user is away, and the way to the relays.

use std::fs;
use std::path::PathBuf;

use tokio::sync::mpsc;

use super::hub::Hub;
use crate::config::Paths;
use crate::model::{Code, Refusal, Session};
use crate::protocol::{Away, Opened, Target};
use crate::surfaces::{Reply, Who};

pub struct Phone {
    /// It exists while the user has said that they are away, so that a restart keeps that.
    file: PathBuf,
    said: bool,
    pub locked: bool,
    pub relays: Option<mpsc::UnboundedSender<(Session, Reply<Opened>)>>,
}

impl Phone {
    pub fn new(paths: &Paths) -> Self {
        let file = paths.runtime.join("away");
        Self { said: file.exists(), file, locked: false, relays: None }
    }

    pub fn away(&self) -> Away {
        Away { away: self.said || self.locked, said: self.said, locked: self.locked }
    }
}

impl Hub {
    pub(super) fn set_away(&mut self, on: Option<bool>, who: &Who) -> Result<Away, Refusal> {
        if let Some(on) = on {
            self.guard(who)?;
            self.phone.said = on;
            let _ = if on {
                fs::write(&self.phone.file, "")
            } else {
                fs::remove_file(&self.phone.file)
            };
            self.publish();
        }
        Ok(self.phone.away())
    }

    pub(super) fn open_relay(&mut self, target: &Target, who: &Who, reply: Reply<Opened>) {
        if let Err(refusal) = self.guard(who) {
            return drop(reply.send(Err(refusal)));
        }
        let session = self.find_session(target);
        match (session, self.phone.relays.as_ref().filter(|relays| !relays.is_closed())) {
            (Ok(session), Some(relays)) => _ = relays.send((session, reply)),
            (_, None) => {
                _ = reply.send(Err(Refusal::new(
                    Code::Failed,
                    "the Claude app is not set up; run: ccbridge phone claude",
                )))
            }
            (Err(refusal), Some(_)) => _ = reply.send(Err(refusal)),
        }
    }
}
