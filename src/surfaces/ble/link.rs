//! One device's link: connects, exchanges messages, and reconnects when the connection ends.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::future::OptionFuture;
use futures_util::{FutureExt, StreamExt};
use jiff::ZonedDateTime;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, sleep_until};
use uuid::Uuid;

use super::connection::Connection;
use super::inbound::{DeviceMessage, Inbound};
use super::outbound::Outbound;
use crate::api::devices::DeviceCommand;
use crate::api::{Handle, Offer, Principal, SelectivePresence};
use crate::model::{
    Answer, Device, DeviceReport, LinkState, Refusal, ReplyTo, RequestId, RequestKind,
};
use crate::protocol::{Snapshot, command};
use crate::sys::backoff::Backoff;
use crate::sys::bluez::{Bluez, BluezEvent};
use crate::text;

/// The pause after each burst, in which the firmware empties its receive buffer.
const BURST_PAUSE: Duration = Duration::from_millis(100);
/// A link that lasted this long counts as stable, and resets the back-off.
const STABLE_AFTER: Duration = Duration::from_secs(30);
/// BlueZ searches for an absent device for longer than this before it gives up.
const SEARCH: Duration = Duration::from_secs(15);
const MAX_COMMANDS: usize = 4;

pub struct DeviceLink {
    pub handle: Handle,
    pub bluez: Bluez,
    pub address: String,
    pub path: String,
    pub service: Uuid,
    pub owner: Arc<str>,
}

fn decline_all_but_permissions(presence: &mut SelectivePresence, snapshot: &Snapshot) {
    let others =
        snapshot.requests.iter().filter(|it| it.background && it.kind != RequestKind::Permission);
    presence.declare(others.map(|request| (request.id(), Offer::Declined)));
}

impl DeviceLink {
    pub async fn run(self, mut connected: watch::Receiver<bool>) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            let tried = Instant::now();
            match Connection::connect(&self.path).await {
                Err(error) => {
                    let problem = format!("cannot connect: {error}");
                    // BlueZ gives the same error for refused keys and for an abandoned search.
                    let refused = problem.contains("abort-by-local") && tried.elapsed() < SEARCH;
                    self.lost(if refused { LinkState::Failing } else { LinkState::Away }, problem);
                }
                Ok(radio) => {
                    let began = Instant::now();
                    let ended = self.run_connection(&radio).await;
                    if began.elapsed() > STABLE_AFTER {
                        backoff = Backoff::default();
                    }
                    match ended {
                        Ok(()) => self.lost(LinkState::Away, "it disconnected".into()),
                        Err(error) => {
                            self.lost(LinkState::Failing, format!("{error:#}"));
                            radio.hang_up().await;
                        }
                    }
                }
            }
            // BlueZ may reconnect the device sooner, by itself or at the user's request.
            connected.mark_unchanged();
            let is_back = async {
                while connected.changed().await.is_ok() && !*connected.borrow() {}
                sleep(Backoff::after(1)).await;
            };
            tokio::select! {
                () = sleep(backoff.next()) => {}
                () = is_back => {}
            }
        }
    }

    /// Returns when the device disconnects.
    async fn run_connection(&self, radio: &Connection) -> anyhow::Result<()> {
        let uart = &radio.uart(self.service).await?;
        let inventory = self.bluez.inventory().await?;
        // Connecting can take a minute, and the pairing may have been removed meanwhile.
        ensure!(
            inventory.devices().any(|it| it.path == self.path && it.paired),
            "it is not paired"
        );
        let notifier = inventory.characteristic(&self.path, self.service, uart.notify.uuid);
        let notifier = notifier.context("its service has gone")?;
        let mut heard = self.bluez.listen(self.path.clone(), notifier).await?;

        let mut snapshot = self.handle.snapshot.clone();
        let (mut inbound, mut outbound) = (Inbound::default(), Outbound::new(&self.owner));
        let (post, mut commands) = mpsc::channel::<(DeviceCommand, ReplyTo<()>)>(MAX_COMMANDS);
        let mut unacked: Vec<(DeviceCommand, ReplyTo<()>)> = Vec::new();
        let mut presence = None;
        let mut busy = Some(uart.subscribe().boxed());
        loop {
            let newest = snapshot.borrow_and_update().clone();
            if let Some(presence) = &mut presence {
                decline_all_but_permissions(presence, &newest);
            }
            if busy.is_none() {
                let burst = outbound.burst(&newest, Instant::now(), &ZonedDateTime::now());
                busy = burst.map(|burst| {
                    async move {
                        uart.send(burst.as_bytes()).await?;
                        sleep(BURST_PAUSE).await;
                        Ok(())
                    }
                    .boxed()
                });
            }
            let (idle, next_beat) = (busy.is_none(), outbound.next_beat());
            tokio::select! {
                Some(done) = OptionFuture::from(busy.as_mut()) => {
                    done?;
                    busy = None;
                    if presence.is_none() && next_beat.is_some() {
                        presence = Some(self.handle.selective_presence());
                        tracing::info!("the buddy {:?} is linked", self.who().answered_by().client);
                        self.handle.devices.update(&self.address, |entry| {
                            (entry.device.link, entry.device.problem) = (LinkState::Linked, None);
                            entry.commands = Some(post.clone());
                        });
                    }
                }
                heard = heard.next() => {
                    let Some(BluezEvent::Bytes(bytes)) = heard else { return Ok(()) };
                    for message in inbound.feed(&bytes) {
                        self.on_message(message, &mut outbound, &mut unacked);
                    }
                }
                Some((command, reply)) = commands.recv(), if idle => {
                    // Skips a command whose sender was already told that it failed.
                    if !reply.is_closed() {
                        outbound.queue(command.clone());
                        unacked.retain(|(_, reply)| !reply.is_closed());
                        unacked.push((command, reply));
                    }
                }
                Ok(()) = snapshot.changed() => {}
                Some(()) = OptionFuture::from(next_beat.map(|at| sleep_until(at.into()))), if idle => {}
            }
        }
    }

    fn on_message(
        &self,
        message: DeviceMessage,
        outbound: &mut Outbound,
        unacked: &mut Vec<(DeviceCommand, ReplyTo<()>)>,
    ) {
        match message {
            DeviceMessage::Press(id, answer) => self.press(id, answer),
            DeviceMessage::Report(report) => self.note(|known| *known = report),
            DeviceMessage::Ack { command, ok } => {
                let waits = |(sent, reply): &(DeviceCommand, ReplyTo<()>)| {
                    sent.name() == command && !reply.is_closed()
                };
                if let Some(at) = unacked.iter().position(waits) {
                    let refused = || Refusal::failed(format!("the device refused `{command}`"));
                    let _ = unacked.remove(at).1.send(ok.then_some(()).ok_or_else(refused));
                }
            }
            DeviceMessage::Status => outbound.ack("status"),
            DeviceMessage::Name(name) => {
                self.note(|known| known.own_name = Some(name));
                outbound.ack("name");
            }
            DeviceMessage::Unpair => {
                tracing::info!(
                    "a buddy is unpairing; finish with: bluetoothctl remove {}",
                    self.address
                );
                outbound.ack("unpair");
            }
        }
    }

    fn press(&self, id: RequestId, answer: Answer) {
        let snapshot = self.handle.snapshot.borrow().clone();
        // The broker would also take a denial of a question or a plan, which no buddy was shown.
        if snapshot.requests.iter().any(|it| it.id() == id && it.kind.takes_yes()) {
            drop(self.handle.ask(self.who(), command::answer(id, answer)));
        }
    }

    fn who(&self) -> Principal {
        let entries = self.handle.devices.0.borrow();
        let title = entries.get(&self.address).map(|entry| Device::title(&entry.device));
        Principal::Device(title.unwrap_or(self.address.clone()))
    }

    fn note(&self, change: impl FnOnce(&mut DeviceReport)) {
        self.handle.devices.update(&self.address, |entry| change(&mut entry.device.report));
    }

    fn lost(&self, link: LinkState, problem: String) {
        self.handle.devices.update(&self.address, |entry| {
            let device = &mut entry.device;
            // Logs only a change of state, not every retry.
            if device.link != link {
                tracing::info!(
                    "the buddy {:?} is not linked: {}",
                    device.title(),
                    text::line(&problem)
                );
            }
            (device.link, device.problem) = (link, Some(problem));
            (device.report, entry.commands) = Default::default();
        });
    }
}
