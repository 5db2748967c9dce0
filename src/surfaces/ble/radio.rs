//! One connection to one device, through btleplug.

use anyhow::Context;
use btleplug::api::{
    Central as _, CharPropFlags, Characteristic, Manager as _, Peripheral as _, WriteType,
};
use btleplug::platform::{Manager, Peripheral};
use uuid::{Uuid, uuid};

const UART_WRITE: Uuid = uuid!("6e400002-b5a3-f393-e0a9-e50e24dcca9e");
const UART_NOTIFY: Uuid = uuid!("6e400003-b5a3-f393-e0a9-e50e24dcca9e");
const ATT_HEADER: usize = 3;
/// What every device takes, at the least MTU.
const MIN_CHUNK: usize = 20;
/// The longest value of an attribute. BlueZ loses a longer write, at times without an error.
const MAX_CHUNK: usize = 512;

pub struct Radio(Peripheral);

/// The two characteristics of the service.
pub struct Uart<'a> {
    device: &'a Peripheral,
    write: Characteristic,
    pub notify: Characteristic,
}

impl Radio {
    /// Each has a bus connection of its own. BlueZ forgets a client's subscription when that
    /// closes, so none is ever left over from an earlier link.
    pub async fn connect(path: &str) -> anyhow::Result<Self> {
        // libdbus blocks while it connects.
        let runtime = tokio::runtime::Handle::current();
        let manager =
            tokio::task::spawn_blocking(move || runtime.block_on(Manager::new())).await??;
        for adapter in manager.adapters().await? {
            let is_it = |device: &Peripheral| path.ends_with(&format!("/{}", device.id()));
            if let Some(device) = adapter.peripherals().await?.into_iter().find(is_it) {
                // Some versions of BlueZ refuse to connect what is connected.
                if let Err(error) = device.connect().await
                    && !device.is_connected().await?
                {
                    return Err(error.into());
                }
                return Ok(Self(device));
            }
        }
        anyhow::bail!("BlueZ does not list it")
    }

    pub async fn uart(&self, service: Uuid) -> anyhow::Result<Uart<'_>> {
        self.0.discover_services().await?;
        let all = self.0.characteristics();
        // A service with a UUID of its own may have numbered its characteristics anew too.
        let find = |usual: Uuid, can: CharPropFlags| {
            let able =
                all.iter().filter(|c| c.service_uuid == service && c.properties.intersects(can));
            able.max_by_key(|c| c.uuid == usual)
                .cloned()
                .context("it lacks the buddy's characteristics")
        };
        Ok(Uart {
            device: &self.0,
            write: find(UART_WRITE, CharPropFlags::WRITE | CharPropFlags::WRITE_WITHOUT_RESPONSE)?,
            notify: find(UART_NOTIFY, CharPropFlags::NOTIFY | CharPropFlags::INDICATE)?,
        })
    }

    pub async fn hang_up(&self) {
        let _ = self.0.disconnect().await;
    }
}

impl Uart<'_> {
    pub async fn subscribe(&self) -> anyhow::Result<()> {
        self.device.subscribe(&self.notify).await.context("cannot subscribe")
    }

    pub async fn send(&self, bytes: &[u8]) -> anyhow::Result<()> {
        // With a response, a slow device holds its writer back, and nothing old queues up in BlueZ.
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
