//! The desk buddies, as the BLE surface lists them for the others.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::Reply;
use crate::protocol::{Code, Device, Devices, Link, Refusal, word};

/// The stock firmware cuts a longer name.
const MAX_NAME: usize = 23;
/// Less than a client waits for its ack.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, PartialEq)]
pub enum Errand {
    Name(String),
    Unpair,
}

pub struct Seat {
    pub device: Device,
    /// There while it is linked.
    pub errands: Option<mpsc::Sender<(Errand, Reply<()>)>>,
}

/// By address.
#[derive(Clone, Default)]
pub struct Roster(pub(super) watch::Sender<BTreeMap<String, Seat>>);

impl Roster {
    pub fn list(&self) -> Devices {
        Devices { devices: self.0.borrow().values().map(|seat| seat.device.clone()).collect() }
    }

    pub(super) fn update(&self, address: &str, change: impl FnOnce(&mut Seat)) {
        self.0.send_modify(|seats| seats.get_mut(address).map_or((), change));
    }

    /// Returns the device, once it has acknowledged the command.
    pub async fn send(&self, called: Option<&str>, errand: Errand) -> Result<Device, Refusal> {
        errand.check()?;
        let device = self.find(called)?;
        let refuse = |code, why: &str| Refusal::new(code, format!("{} {why}", device.title()));
        let errands = self.0.borrow().get(&device.address).and_then(|seat| seat.errands.clone());
        let unlinked =
            || refuse(Code::WrongState, &format!("is not linked: {}", word(device.link)));
        let (reply, acked) = oneshot::channel();
        let queued = errands.ok_or_else(unlinked)?.try_send((errand, reply));
        queued.map_err(|_| refuse(Code::Failed, "is busy; try again"))?;
        match timeout(PATIENCE, acked).await {
            Ok(Ok(result)) => result.map(|()| device),
            Ok(Err(_)) => Err(refuse(Code::Failed, "lost its link before it acknowledged")),
            Err(_) => {
                Err(refuse(Code::Failed, "did not acknowledge; its firmware may lack the command"))
            }
        }
    }

    fn find(&self, called: Option<&str>) -> Result<Device, Refusal> {
        let mut found = self.list().devices;
        found.retain(|device| match called {
            Some(text) => device.name == text || device.address.eq_ignore_ascii_case(text),
            None => device.link != Link::Disabled,
        });
        if found.len() > 1 {
            return Err(Refusal {
                code: Code::Ambiguous,
                message: format!("that could mean {} devices; name one", found.len()),
                candidates: found.iter().map(Device::title).collect(),
            });
        }
        let which = called.map_or("in use".into(), |text| format!("called '{text}'"));
        let message = format!("no device is {which}; see `ccbridge device list`");
        found.pop().ok_or_else(|| Refusal::new(Code::UnknownId, message))
    }
}

impl Errand {
    pub fn command(&self) -> &'static str {
        match self {
            Self::Name(_) => "name",
            Self::Unpair => "unpair",
        }
    }

    fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Name(name)
                if !(1..=MAX_NAME).contains(&name.len()) || name.contains(needs_escape) =>
            {
                let rule = "with no quote, backslash or control character";
                Err(Refusal::new(Code::Invalid, format!("a name is 1 to {MAX_NAME} bytes, {rule}")))
            }
            _ => Ok(()),
        }
    }
}

/// A firmware may print a name back into its JSON as it is.
pub fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '"' | '\\')
}
