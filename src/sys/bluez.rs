//! What BlueZ knows and btleplug does not tell: pairing, removal, restarts and who sent a signal.
//!
//! Nothing here changes BlueZ's state, or starts it.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::{Stream, StreamExt, future};
use uuid::Uuid;
use zbus::fdo::DBusProxy;
use zbus::names::{BusName, OwnedUniqueName, WellKnownName};
use zbus::{Connection, Message, OwnedObjectPath, OwnedVariant};

use super::dbus;

pub const NAME: &str = "org.bluez";
const ADAPTER: &str = "org.bluez.Adapter1";
const DEVICE: &str = "org.bluez.Device1";
const SERVICE: &str = "org.bluez.GattService1";
const CHARACTERISTIC: &str = "org.bluez.GattCharacteristic1";
const OBJECTS: &str = "org.freedesktop.DBus.ObjectManager";
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

type Properties = HashMap<String, OwnedVariant>;

/// Why no device can be linked at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("no Bluetooth: there is no system bus")]
    NoBus,
    #[error("no Bluetooth: bluetoothd is not running")]
    NoDaemon,
    #[error("no Bluetooth: bluetoothd does not answer")]
    NoAnswer,
    #[error("no Bluetooth: there is no adapter")]
    NoAdapter,
    #[error("the Bluetooth adapter is switched off")]
    SwitchedOff,
}

/// A device that BlueZ has seen, paired or not.
#[derive(Clone, Debug)]
pub struct KnownDevice {
    pub path: String,
    pub address: String,
    pub name: String,
    pub services: Vec<Uuid>,
    pub paired: bool,
    /// Older versions of BlueZ do not say.
    pub bonded: Option<bool>,
    pub blocked: bool,
    pub connected: bool,
    /// Whether the device's adapter is powered.
    pub powered: bool,
}

/// All of BlueZ's objects at one moment.
pub struct Inventory(HashMap<OwnedObjectPath, HashMap<String, Properties>>);

/// What a device's link must know of.
pub enum BluezEvent {
    Bytes(Vec<u8>),
    Dropped,
}

/// One run of bluetoothd. It is addressed by its unique name, so that no call reaches its successor
/// and no other client's signal counts as a press.
#[derive(Clone)]
pub struct Bluez {
    bus: Connection,
    owner: OwnedUniqueName,
}

pub async fn system_bus() -> Result<Connection, Fault> {
    let connecting = zbus::connection::Builder::system().method_timeout(REPLY_TIMEOUT).build();
    connecting.await.map_err(|_| Fault::NoBus)
}

impl Bluez {
    pub async fn find(bus: &Connection) -> Result<Self, Fault> {
        let daemon = DBusProxy::new(bus).await.map_err(|_| Fault::NoBus)?;
        let name = BusName::from(WellKnownName::from_static_str_unchecked(NAME));
        let owner = daemon.get_name_owner(name).await.map_err(|_| Fault::NoDaemon)?;
        Ok(Self { bus: bus.clone(), owner })
    }

    pub async fn inventory(&self) -> Result<Inventory, Fault> {
        let owner = Some(self.owner.as_str());
        let reply = self.bus.call_method(owner, "/", Some(OBJECTS), "GetManagedObjects", &()).await;
        reply
            .and_then(|reply| reply.body().deserialize())
            .map(Inventory)
            .map_err(|_| Fault::NoAnswer)
    }

    /// An item for each change that a survey would show. Keep it drained: a full stream stalls the
    /// whole connection.
    pub async fn changes(&self) -> zbus::Result<impl Stream<Item = ()> + Unpin + use<>> {
        const SURVEYED: [&str; 6] = ["Powered", "Paired", "Blocked", "Connected", "UUIDs", "Alias"];
        Ok(self.signals().await?.filter_map(|signal| {
            let matters = signal.header().interface().is_some_and(|name| name.as_str() == OBJECTS)
                || changed(&signal)
                    .is_some_and(|new| SURVEYED.iter().any(|&key| new.contains_key(key)));
            future::ready(matters.then_some(()))
        }))
    }

    /// A characteristic's notifications, and its device's disconnection. Keep it drained too.
    pub async fn listen(
        &self,
        device: String,
        characteristic: String,
    ) -> zbus::Result<impl Stream<Item = BluezEvent> + Unpin + use<>> {
        let hear = move |signal: &Message| {
            let (header, new) = (signal.header(), changed(signal)?);
            let path = header.path()?.as_str();
            if path == characteristic {
                return get(&new, "Value").map(BluezEvent::Bytes);
            }
            (path == device && get(&new, "Connected") == Some(false)).then_some(BluezEvent::Dropped)
        };
        Ok(self.signals().await?.filter_map(move |signal| future::ready(hear(&signal))))
    }

    async fn signals(&self) -> zbus::Result<impl Stream<Item = Message> + Unpin + use<>> {
        let rule = format!("type='signal',sender='{NAME}'");
        dbus::signals_from(&self.bus, self.owner.clone(), rule).await
    }
}

impl Inventory {
    pub fn fault(&self) -> Option<Fault> {
        match self.all(ADAPTER).map(|(_, adapter)| get(adapter, "Powered") == Some(true)).max() {
            None => Some(Fault::NoAdapter),
            Some(powered) => (!powered).then_some(Fault::SwitchedOff),
        }
    }

    pub fn devices(&self) -> impl Iterator<Item = KnownDevice> {
        self.all(DEVICE).filter_map(|(path, device)| {
            let flag = |key| get::<bool>(device, key);
            let services: Vec<String> = get(device, "UUIDs").unwrap_or_default();
            let (_, adapter) = self.all(ADAPTER).find(|(adapter, _)| is_child(path, adapter))?;
            Some(KnownDevice {
                path: path.into(),
                address: get(device, "Address")?,
                name: get(device, "Alias").unwrap_or_default(),
                services: services.iter().filter_map(|uuid| uuid.parse().ok()).collect(),
                paired: flag("Paired")?,
                bonded: flag("Bonded"),
                blocked: flag("Blocked") == Some(true),
                connected: flag("Connected") == Some(true),
                powered: get(adapter, "Powered") == Some(true),
            })
        })
    }

    /// The path of a characteristic of a device's service.
    pub fn characteristic(&self, device: &str, service: Uuid, uuid: Uuid) -> Option<String> {
        let child = |interface, parent: &str, uuid: Uuid| {
            let is_it = |own| get::<String>(own, "UUID").is_some_and(|own| own.parse() == Ok(uuid));
            let found =
                self.all(interface).find(|&(path, own)| is_child(path, parent) && is_it(own));
            found.map(|(path, _)| path.to_owned())
        };
        child(CHARACTERISTIC, &child(SERVICE, device, service)?, uuid)
    }

    fn all(&self, interface: &'static str) -> impl Iterator<Item = (&str, &Properties)> {
        self.0.iter().filter_map(move |(path, all)| Some((path.as_str(), all.get(interface)?)))
    }
}

fn is_child(path: &str, parent: &str) -> bool {
    path.rsplit_once('/').is_some_and(|(above, _)| above == parent)
}

fn get<T: TryFrom<OwnedVariant>>(properties: &Properties, key: &str) -> Option<T> {
    properties.get(key)?.try_clone().ok()?.try_into().ok()
}

/// The new values in a `PropertiesChanged`.
fn changed(signal: &Message) -> Option<Properties> {
    let (_, new, _): (String, Properties, Vec<String>) = signal.body().deserialize().ok()?;
    Some(new)
}
