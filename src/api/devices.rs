//! The desk buddies, as the BLE surface lists them for the others.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::model::name::{self, Fit, Named};
use crate::model::{Code, Device, Devices, LinkState, Refusal, ReplyTo, wire_name};
use crate::text;

/// The stock firmware cuts a longer name.
const MAX_NAME: usize = 23;
/// How long to wait for a device. It is less than a client waits for its ack.
const REPLY_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, PartialEq)]
pub enum DeviceCommand {
    Name(String),
    Unpair,
}

pub struct DeviceEntry {
    pub device: Device,
    /// Set while the device is linked.
    pub commands: Option<mpsc::Sender<(DeviceCommand, ReplyTo<()>)>>,
}

/// The devices, by address.
#[derive(Clone, Default)]
pub struct DeviceList(pub watch::Sender<BTreeMap<String, DeviceEntry>>);

impl DeviceList {
    pub fn list(&self) -> Devices {
        Devices { devices: self.0.borrow().values().map(|entry| entry.device.clone()).collect() }
    }

    pub fn update(&self, address: &str, change: impl FnOnce(&mut DeviceEntry)) {
        self.0.send_modify(|entries| entries.get_mut(address).map_or((), change));
    }

    /// Returns the device, once it has acknowledged the command.
    pub async fn send(
        &self,
        called: Option<String>,
        command: DeviceCommand,
    ) -> Result<Device, Refusal> {
        command.check()?;
        let device = self.find(called.as_deref())?;
        let refuse = |code, why: &str| Refusal::new(code, format!("{} {why}", device.title()));
        let commands =
            self.0.borrow().get(&device.address).and_then(|entry| entry.commands.clone());
        let unlinked =
            || refuse(Code::WrongState, &format!("is not linked: {}", wire_name(device.link)));
        let (reply, acked) = oneshot::channel();
        let queued = commands.ok_or_else(unlinked)?.try_send((command, reply));
        queued.map_err(|_| refuse(Code::Failed, "is busy; try again"))?;
        match timeout(REPLY_TIMEOUT, acked).await {
            Ok(Ok(result)) => result.map(|()| device),
            Ok(Err(_)) => Err(refuse(Code::Failed, "lost its link before it acknowledged")),
            Err(_) => {
                Err(refuse(Code::Failed, "did not acknowledge; its firmware may lack the command"))
            }
        }
    }

    fn find(&self, called: Option<&str>) -> Result<Device, Refusal> {
        let mut devices = self.list().devices;
        let found = match called {
            Some(typed) => name::find(typed, devices)?.map(|(device, _)| device),
            None => {
                devices.retain(|device| device.link != LinkState::Disabled);
                if devices.len() > 1 {
                    let message = format!("that could mean {} devices; name one", devices.len());
                    let candidates = devices.iter().map(Device::describe).collect();
                    return Err(Refusal::ambiguous(message, candidates));
                }
                devices.pop()
            }
        };
        let which = called.map_or("in use".into(), |text| format!("called '{text}'"));
        let message = format!("no device is {which}; see `ccbridge device list`");
        found.ok_or_else(|| Refusal::new(Code::UnknownId, message))
    }
}

impl Named for Device {
    fn fit(&self, typed: &str) -> Option<Fit> {
        let by_address = Fit::of(&typed.to_uppercase(), [&self.address.to_uppercase()]);
        Fit::of(typed, [&self.name]).into_iter().chain(by_address).min()
    }

    fn describe(&self) -> String {
        text::line(self.title()).into()
    }
}

impl DeviceCommand {
    pub fn name(&self) -> &'static str {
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

/// Firmware may copy a name into its JSON without escaping it.
pub fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '"' | '\\')
}
