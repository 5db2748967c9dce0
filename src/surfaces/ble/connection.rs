//! One connection to one device, through btleplug.

use anyhow::Context;
use btleplug::api::{
    Central as _, CharPropFlags, Characteristic, Manager as _, Peripheral as _, WriteType,
};
use btleplug::platform::{Manager, Peripheral};
use tokio::sync::oneshot;
use uuid::{Uuid, uuid};

const UART_WRITE: Uuid = uuid!("6e400002-b5a3-f393-e0a9-e50e24dcca9e");
const UART_NOTIFY: Uuid = uuid!("6e400003-b5a3-f393-e0a9-e50e24dcca9e");
const ATT_HEADER: usize = 3;
/// The write size that every device accepts, even at the smallest MTU.
const MIN_CHUNK: usize = 20;
/// The longest value of an attribute. BlueZ loses a longer write, at times without an error.
const MAX_CHUNK: usize = 512;

pub struct Connection {
    device: Peripheral,
    _session: oneshot::Sender<()>,
}

/// The two characteristics of the service.
pub struct Uart<'a> {
    device: &'a Peripheral,
    write: Characteristic,
    pub notify: Characteristic,
}

/// A btleplug session, whose bus connection closes when the sender and the manager have gone.
///
/// BlueZ keeps a subscription until its client leaves the bus, and repeats every notification once
/// for each, which garbles a split line. btleplug never ends the task that holds its connection, so
/// that task gets a runtime that can be dropped. libdbus also blocks while it connects.
async fn session() -> anyhow::Result<(Manager, oneshot::Sender<()>)> {
    let ((opened, manager), (keep, dropped)) = (oneshot::channel(), oneshot::channel());
    std::thread::Builder::new().name("ble".into()).spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map(|runtime| {
            runtime.block_on(async {
                let _ = opened.send(Manager::new().await);
                let _ = dropped.await;
            })
        })
    })?;
    Ok((manager.await.context("cannot start a Bluetooth session")??, keep))
}

impl Connection {
    pub async fn connect(path: &str) -> anyhow::Result<Self> {
        let (manager, _session) = session().await?;
        for adapter in manager.adapters().await? {
            let is_it = |device: &Peripheral| path.ends_with(&format!("/{}", device.id()));
            if let Some(device) = adapter.peripherals().await?.into_iter().find(is_it) {
                // Some versions of BlueZ refuse to connect a device that is already connected.
                if let Err(error) = device.connect().await
                    && !device.is_connected().await?
                {
                    return Err(error.into());
                }
                return Ok(Self { device, _session });
            }
        }
        anyhow::bail!("BlueZ does not list it")
    }

    pub async fn uart(&self, service: Uuid) -> anyhow::Result<Uart<'_>> {
        self.device.discover_services().await?;
        let all = self.device.characteristics();
        // A service with a custom UUID may use custom UUIDs for its characteristics too.
        let find = |usual: Uuid, can: CharPropFlags| {
            let able =
                all.iter().filter(|c| c.service_uuid == service && c.properties.intersects(can));
            able.max_by_key(|c| c.uuid == usual)
                .cloned()
                .context("it lacks the buddy's characteristics")
        };
        Ok(Uart {
            device: &self.device,
            write: find(UART_WRITE, CharPropFlags::WRITE | CharPropFlags::WRITE_WITHOUT_RESPONSE)?,
            notify: find(UART_NOTIFY, CharPropFlags::NOTIFY | CharPropFlags::INDICATE)?,
        })
    }

    pub async fn hang_up(&self) {
        let _ = self.device.disconnect().await;
    }
}

impl Uart<'_> {
    pub async fn subscribe(&self) -> anyhow::Result<()> {
        self.device.subscribe(&self.notify).await.context("cannot subscribe")
    }

    pub async fn send(&self, bytes: &[u8]) -> anyhow::Result<()> {
        // Writes with a response let a slow device pace us, so no stale data queues in BlueZ.
        let kind = match self.write.properties.contains(CharPropFlags::WRITE) {
            true => WriteType::WithResponse,
            false => WriteType::WithoutResponse,
        };
        let room = usize::from(self.device.mtu()).saturating_sub(ATT_HEADER);
        for chunk in bytes.chunks(room.clamp(MIN_CHUNK, MAX_CHUNK)) {
            self.device.write(&self.write, chunk, kind).await.context("cannot write")?;
        }
        Ok(())
    }
}
