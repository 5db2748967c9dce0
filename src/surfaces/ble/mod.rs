//! The desk buddy: keeps a link to each paired device, for as long as BlueZ has it.

mod connection;
mod heartbeat;
mod inbound;
mod link;
mod outbound;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::StreamExt;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;
use zbus::{Connection, Proxy};

use crate::api::Handle;
use crate::api::devices::DeviceEntry;
use crate::config::Ble;
use crate::model::{Device, Health, LinkState};
use crate::sys::backoff::Backoff;
use crate::sys::bluez::{self, Bluez, Fault, KnownDevice};
use crate::text::count;

pub const NAME: &str = "ble";

struct Central {
    handle: Handle,
    config: Ble,
    service: Uuid,
    owner: Arc<str>,
}

/// The links by address. They end when this run of bluetoothd ends.
struct Links<'a> {
    central: &'a Central,
    tasks: BTreeMap<String, Task>,
}

struct Task {
    path: String,
    connected: watch::Sender<bool>,
    running: AbortOnDropHandle<Infallible>,
}

/// Returns when it is told to stop.
pub async fn run(handle: Handle, config: Ble, owner: Arc<str>) {
    let service = match config.service() {
        Ok(service) => service,
        Err(why) => return handle.reporter.set_health(NAME, Health::failing(why)),
    };
    let mut stopping = handle.stopping.clone();
    let central = Central { handle, config, service, owner };
    let work = async {
        let mut backoff = Backoff::default();
        loop {
            if let Ok(bus) = bluez::system_bus().await {
                let _ = central.follow_restarts(&bus).await;
            }
            central.report(Some(Fault::NoBus));
            sleep(backoff.next()).await;
        }
    };
    tokio::select! {
        _ = work => {}
        _ = stopping.changed() => {}
    }
}

impl Central {
    /// Returns when the bus has gone.
    async fn follow_restarts(&self, bus: &Connection) -> zbus::Result<()> {
        let proxy = Proxy::new(bus, bluez::NAME, "/", bluez::NAME).await?;
        let mut owners = proxy.receive_owner_changed().await?;
        loop {
            let serve = async {
                let mut backoff = Backoff::default();
                loop {
                    let Err(fault) = self.serve(bus).await;
                    self.report(Some(fault));
                    match fault {
                        Fault::NoDaemon => std::future::pending().await,
                        _ => sleep(backoff.next()).await,
                    }
                }
            };
            tokio::select! {
                _ = serve => {}
                owner = owners.next() => if owner.is_none() { return Ok(()) },
            }
        }
    }

    async fn serve(&self, bus: &Connection) -> Result<Infallible, Fault> {
        let bluez = Bluez::find(bus).await?;
        let mut changes = bluez.changes().await.map_err(|_| Fault::NoBus)?;
        let stale = Notify::new();
        let drain = async {
            while changes.next().await.is_some() {
                stale.notify_one();
            }
        };
        let keep_up = async {
            let mut links = Links { central: self, tasks: BTreeMap::new() };
            let mut entries = self.handle.devices.0.subscribe();
            loop {
                let inventory = bluez.inventory().await?;
                links.reconcile(&bluez, inventory.devices().collect());
                loop {
                    self.report(inventory.fault());
                    tokio::select! {
                        () = stale.notified() => break,
                        _ = entries.changed() => {}
                    }
                }
            }
        };
        tokio::select! {
            () = drain => Err(Fault::NoBus),
            result = keep_up => result,
        }
    }

    /// Reports the surface's health. A buddy that is out of range is not a failure.
    fn report(&self, fault: Option<Fault>) {
        let devices = self.handle.devices.list().devices;
        let linked = devices.iter().filter(|device| device.link == LinkState::Linked).count();
        let tally = format!("{linked} of {} linked", count(devices.len(), "device"));
        let failing = devices.iter().filter(|device| device.link == LinkState::Failing).count();
        let health = match fault {
            Some(fault @ Fault::SwitchedOff) => Health::off(fault.to_string()),
            Some(fault) => Health::failing(fault.to_string()),
            None if devices.is_empty() => Health::off("no buddy is paired"),
            None if failing > 0 => Health::failing(format!(
                "{tally}, and {failing} failing; see: ccbridge device list"
            )),
            None if linked == 0 => Health::off(tally),
            None => Health::ok(tally),
        };
        self.handle.reporter.set_health(NAME, health);
    }

    /// How a device is listed before any link to it is tried.
    fn view(&self, known: &KnownDevice) -> Device {
        let entry = self.config.entry(&known.address);
        let (link, problem) = match known {
            _ if entry.is_some_and(|entry| entry.disabled) => (LinkState::Disabled, None),
            KnownDevice { blocked: true, .. } => (LinkState::Blocked, None),
            KnownDevice { powered: false, .. } => {
                (LinkState::Away, Some(Fault::SwitchedOff.to_string()))
            }
            _ => (LinkState::Connecting, None),
        };
        let name = entry.and_then(|entry| entry.nickname.as_ref()).unwrap_or(&known.name).clone();
        Device { address: known.address.clone(), name, link, problem, ..Device::default() }
    }
}

impl Links<'_> {
    fn reconcile(&mut self, bluez: &Bluez, mut known: Vec<KnownDevice>) {
        let central = self.central;
        known.retain(|device| device.paired && device.services.contains(&central.service));
        // If two adapters have paired a device, the choice is stable and prefers a powered one.
        known.sort_by_key(|device| (device.powered, device.path.clone()));
        let known: BTreeMap<_, _> = known.iter().map(|device| (&device.address, device)).collect();

        let mut before = std::mem::take(&mut self.tasks);
        central.handle.devices.0.send_modify(|entries| {
            entries.retain(|address, _| known.contains_key(address));
            for (address, known) in known {
                let device = central.view(known);
                let wanted = device.link == LinkState::Connecting;
                let goes_on =
                    |task: &Task| wanted && task.path == known.path && !task.running.is_finished();
                let task = match (before.remove(address).filter(goes_on), entries.get_mut(address))
                {
                    (Some(task), Some(entry)) => {
                        entry.device.name = device.name;
                        task.connected.send_if_modified(|was| {
                            std::mem::replace(was, known.connected) != known.connected
                        });
                        Some(task)
                    }
                    _ => {
                        entries.insert(address.clone(), DeviceEntry { device, commands: None });
                        wanted.then(|| Task::start(central, bluez, known))
                    }
                };
                self.tasks.extend(task.map(|task| (address.clone(), task)));
            }
        });
    }
}

impl Drop for Links<'_> {
    fn drop(&mut self) {
        self.central.handle.devices.0.send_modify(BTreeMap::clear);
    }
}

impl Task {
    fn start(central: &Central, bluez: &Bluez, known: &KnownDevice) -> Self {
        let connected = watch::Sender::new(known.connected);
        let keeper = link::DeviceLink {
            handle: central.handle.clone(),
            bluez: bluez.clone(),
            address: known.address.clone(),
            path: known.path.clone(),
            service: central.service,
            owner: central.owner.clone(),
        };
        let running = AbortOnDropHandle::new(tokio::spawn(keeper.run(connected.subscribe())));
        Self { path: known.path.clone(), connected, running }
    }
}
