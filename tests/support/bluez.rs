//! A stand-in for bluetoothd on a private bus. `tests/qemu-buddy` runs against the real one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use zbus::message::Type;
use zbus::{Message, MessageStream, ObjectPath, OwnedVariant, Variant};

use super::firmware::Firmware;
use super::home::Home;
use super::screen::Bus;
use super::wait_for;

pub const UART: &str = "6e400001-b5a3-f393-e0a9-e50e24dcca9e";
const HCI: &str = "/org/bluez/hci0";
const NOTIFY: &str = "/service0028/char0029";
const WRITE: &str = "/service0028/char002c";
const ADAPTER: &str = "org.bluez.Adapter1";
const DEVICE: &str = "org.bluez.Device1";
const CHARACTERISTIC: &str = "org.bluez.GattCharacteristic1";

type Properties = HashMap<&'static str, Variant<'static>>;

#[derive(Default)]
pub struct Buddy {
    pub paired: bool,
    pub service: &'static str,
    pub mtu: u16,
    /// It was reset, and refuses the host's keys.
    pub lost_keys: bool,
    pub firmware: Firmware,
    /// How often each happened.
    pub connects: usize,
    pub subscriptions: usize,
    pub longest_write: usize,
    /// The replies to writes that it is slow to give, while it is `Some`.
    pub held: Option<Vec<Message>>,
    connected: bool,
    away: bool,
    /// By their names on the bus. Each outlasts a disconnection, and brings a copy of every
    /// notification, until its client leaves the bus.
    pub subscribers: BTreeSet<String>,
    /// The reply to a `Connect` that waits for it to come into range.
    pub sought: Option<Message>,
}

impl Buddy {
    pub fn paired(mtu: u16) -> Self {
        Self { paired: true, service: UART, mtu, ..Self::default() }
    }

    pub fn stranger() -> Self {
        Self { paired: false, ..Self::paired(517) }
    }
}

#[derive(Default)]
struct World {
    powered: bool,
    buddies: BTreeMap<&'static str, Buddy>,
    /// Calls that ccbridge has no business making.
    breaches: Vec<String>,
    /// To the bus, while bluetoothd runs.
    out: Option<mpsc::UnboundedSender<Message>>,
}

pub struct Bluez {
    bus: Bus,
    world: Arc<Mutex<World>>,
}

fn path_of(address: &str) -> String {
    format!("{HCI}/dev_{}", address.replace(':', "_"))
}

fn object_path(path: &str) -> ObjectPath<'static> {
    path.to_owned().try_into().unwrap()
}

fn changed(path: &str, interface: &str, key: &str, value: Variant) -> zbus::Result<Message> {
    let signal = Message::signal(path, "org.freedesktop.DBus.Properties", "PropertiesChanged");
    signal.build(&(interface, HashMap::from([(key, value)]), Vec::<String>::new()))
}

pub fn press(id: &str, decision: &str) -> String {
    format!("{}\n", json!({"cmd": "permission", "id": id, "decision": decision}))
}

impl Bluez {
    /// A system bus for the home, where bluetoothd does not run yet.
    pub fn stopped(home: &mut Home) -> Self {
        let bus = Bus::named(home, "system");
        home.set_env("DBUS_SYSTEM_BUS_ADDRESS", &bus.address);
        Self { bus, world: Arc::new(Mutex::new(World { powered: true, ..World::default() })) }
    }

    pub fn start(&self) {
        let (out, mut queue) = mpsc::unbounded_channel();
        let (world, (ready, started)) = (self.world.clone(), std::sync::mpsc::channel());
        self.world().out = Some(out);
        self.bus.client(|bus| async move {
            let mut calls = MessageStream::from(&bus);
            let owner = Some("org.freedesktop.DBus");
            let name = ("org.bluez", 0_u32);
            bus.call_method(owner, "/org/freedesktop/DBus", owner, "RequestName", &name)
                .await
                .unwrap();
            let rule = "member=NameOwnerChanged";
            bus.call_method(owner, "/org/freedesktop/DBus", owner, "AddMatch", &rule)
                .await
                .unwrap();
            ready.send(()).unwrap();
            loop {
                tokio::select! {
                    Some(Ok(message)) = calls.next() => world.lock().unwrap().serve(&message),
                    message = queue.recv() => match message {
                        Some(message) => _ = bus.send(&message).await,
                        None => return,
                    },
                }
            }
        });
        started.recv().unwrap();
    }

    /// With no word of farewell, as when it is killed.
    pub fn kill(&self) {
        let mut world = self.world();
        world.out = None;
        world.disconnect_all();
        world.buddies.values_mut().for_each(|buddy| buddy.subscribers.clear());
    }

    /// It answers nothing until the result is dropped.
    #[allow(dead_code, reason = "only the soak uses it")]
    pub fn freeze(&self) -> impl Sized + use<> {
        let (world, (thaw, frozen)) = (self.world.clone(), std::sync::mpsc::sync_channel(0));
        std::thread::spawn(move || (world.lock(), frozen.iter().count()).1);
        thaw.send(()).unwrap();
        thaw
    }

    pub fn power(&self, on: bool) {
        let mut world = self.world();
        world.powered = on;
        world.disconnect_all();
        world.send(changed(HCI, ADAPTER, "Powered", on.into()));
    }

    pub fn add(&self, address: &'static str, buddy: Buddy) {
        let mut world = self.world();
        world.buddies.insert(address, buddy);
        let (interface, properties) = world.objects().remove(&path_of(address)).unwrap();
        let body = (object_path(&path_of(address)), HashMap::from([(interface, properties)]));
        world.send(
            Message::signal("/", "org.freedesktop.DBus.ObjectManager", "InterfacesAdded")
                .build(&body),
        );
    }

    pub fn pair(&self, address: &str) {
        self.with(address, |buddy| buddy.paired = true);
        self.world().send(changed(&path_of(address), DEVICE, "Paired", true.into()));
    }

    pub fn remove(&self, address: &str) {
        let mut world = self.world();
        world.set_connected(address, false);
        let breaches = world.buddies.remove(address).unwrap().firmware.breaches;
        world.breaches.extend(breaches);
        let body = (object_path(&path_of(address)), vec![DEVICE]);
        world.send(
            Message::signal("/", "org.freedesktop.DBus.ObjectManager", "InterfacesRemoved")
                .build(&body),
        );
    }

    pub fn walk_away(&self, address: &str) {
        self.with(address, |buddy| buddy.away = true);
        self.world().set_connected(address, false);
    }

    pub fn come_back(&self, address: &str) {
        let sought = wait_for("a Connect", || self.with(address, |buddy| buddy.sought.take()));
        self.with(address, |buddy| buddy.away = false);
        let mut world = self.world();
        world.set_connected(address, true);
        world.send(Ok(sought));
    }

    /// How many connections a process has to the bus.
    pub fn connections_of(&self, pid: u32) -> usize {
        let (tell, count) = std::sync::mpsc::channel();
        self.bus.client(move |bus| async move {
            let (bus, mut count) = (zbus::fdo::DBusProxy::new(&bus).await.unwrap(), 0);
            for name in bus.list_names().await.unwrap() {
                count += usize::from(
                    bus.get_connection_unix_process_id(name.into()).await.ok() == Some(pid),
                );
            }
            tell.send(count).unwrap();
        });
        count.recv().unwrap()
    }

    pub fn catch_up(&self, address: &str) {
        let held = self.with(address, |buddy| buddy.held.take().unwrap());
        held.into_iter().for_each(|reply| self.world().send(Ok(reply)));
    }

    /// The device sends this, split as its MTU demands.
    pub fn say(&self, address: &str, bytes: impl AsRef<[u8]>) {
        self.world().notify(address, bytes.as_ref());
    }

    /// Another client of the bus sends the daemon what looks like a notification.
    pub fn imitate(&self, address: &str, text: String) {
        let daemon = self.with(address, |buddy| buddy.subscribers.first().cloned().unwrap());
        let (path, (sent, done)) = (path_of(address) + NOTIFY, std::sync::mpsc::channel());
        self.bus.client(|bus| async move {
            let (new, none) = (
                HashMap::from([("Value", Variant::from(text.into_bytes()))]),
                Vec::<String>::new(),
            );
            for to in [Some(daemon.as_str()), None] {
                let (interface, body) =
                    ("org.freedesktop.DBus.Properties", (CHARACTERISTIC, &new, &none));
                bus.emit_signal(to, &*path, interface, "PropertiesChanged", &body).await.unwrap();
            }
            // The bus has passed them on by the time that it answers this.
            zbus::fdo::DBusProxy::new(&bus).await.unwrap().get_id().await.unwrap();
            sent.send(()).unwrap();
        });
        done.recv().unwrap();
    }

    pub fn with<T>(&self, address: &str, look: impl FnOnce(&mut Buddy) -> T) -> T {
        look(self.world().buddies.get_mut(address).unwrap())
    }

    /// The heartbeat on its screen, once that satisfies `check`.
    #[track_caller]
    pub fn shows(&self, address: &str, check: impl Fn(&Value) -> bool) -> Value {
        let screen = || self.with(address, |buddy| buddy.firmware.screen.clone());
        wait_for("the buddy's screen", || Some(screen()).filter(|it| it.is_object() && check(it)))
    }

    /// The id of the prompt with this hint, once it shows.
    #[track_caller]
    pub fn prompt(&self, address: &str, hint: &str) -> String {
        super::ctrl::id(&self.shows(address, |screen| screen["prompt"]["hint"] == hint)["prompt"])
            .into()
    }

    pub fn lines(&self, address: &str) -> Vec<Value> {
        self.with(address, |buddy| buddy.firmware.lines.clone())
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(|poison| poison.into_inner())
    }
}

impl Drop for Bluez {
    fn drop(&mut self) {
        self.kill();
        let world = self.world();
        let of_buddies = world.buddies.values().flat_map(|buddy| &buddy.firmware.breaches);
        let breaches: Vec<_> = world.breaches.iter().chain(of_buddies).collect();
        assert!(breaches.is_empty() || std::thread::panicking(), "{breaches:#?}");
    }
}

impl World {
    fn send(&self, message: zbus::Result<Message>) {
        let _ = self.out.as_ref().map(|out| out.send(message.unwrap()));
    }

    fn set_connected(&mut self, address: &str, connected: bool) {
        let buddy = self.buddies.get_mut(address).unwrap();
        if std::mem::replace(&mut buddy.connected, connected) != connected {
            buddy.firmware.disconnected();
            for key in ["Connected", "ServicesResolved"] {
                self.send(changed(&path_of(address), DEVICE, key, connected.into()));
            }
        }
    }

    fn disconnect_all(&mut self) {
        for address in Vec::from_iter(self.buddies.keys().copied()) {
            self.set_connected(address, false);
        }
    }

    fn notify(&self, address: &str, bytes: &[u8]) {
        let buddy = &self.buddies[address];
        let chunks = bytes.chunks(usize::from(buddy.mtu - 3).min(180));
        let copies = if buddy.connected { buddy.subscribers.len() } else { 0 };
        for chunk in chunks.flat_map(|chunk| std::iter::repeat_n(chunk, copies)) {
            self.send(changed(
                &(path_of(address) + NOTIFY),
                CHARACTERISTIC,
                "Value",
                chunk.to_vec().into(),
            ));
        }
    }

    fn objects(&self) -> BTreeMap<String, (&'static str, Properties)> {
        macro_rules! properties {
            ($($key:ident: $value:expr),*) => { HashMap::from([$((stringify!($key), Variant::from($value))),*]) };
        }
        let adapter = properties! {
            Address: "00:00:00:00:00:01", AddressType: "public", Modalias: "usb:v1D6Bp0246d0542",
            Name: "desk", Alias: "desk", Powered: self.powered, Discovering: false
        };
        let mut all = BTreeMap::from([(HCI.to_owned(), (ADAPTER, adapter))]);
        for (&address, buddy) in &self.buddies {
            let (path, name) =
                (path_of(address), format!("Claude-{}", address[12..].replace(':', "")));
            let device = properties! {
                Address: address, AddressType: "public", Name: name.clone(), Alias: name,
                Paired: buddy.paired, Bonded: buddy.paired, Trusted: false, Blocked: false,
                LegacyPairing: false, Connected: buddy.connected, ServicesResolved: buddy.connected,
                UUIDs: vec![buddy.service], Adapter: object_path(HCI)
            };
            all.insert(path.clone(), (DEVICE, device));
            // Those of a bonded device stay while it is away.
            if !buddy.paired {
                continue;
            }
            let service = format!("{path}/service0028");
            for (at, uuid, flags) in [
                (NOTIFY, "6e400003", vec!["notify"]),
                (WRITE, "6e400002", vec!["write", "write-without-response"]),
            ] {
                let (uuid, service) = (UART.replace("6e400001", uuid), object_path(&service));
                let own =
                    properties! { UUID: uuid, Service: service, Flags: flags, MTU: buddy.mtu };
                all.insert(format!("{path}{at}"), (CHARACTERISTIC, own));
            }
            let own =
                properties! { UUID: buddy.service, Primary: true, Device: object_path(&path) };
            all.insert(service, ("org.bluez.GattService1", own));
        }
        all
    }

    fn serve(&mut self, call: &Message) {
        if call.message_type() != Type::MethodCall {
            if let Ok((_, left, _)) = call.body().deserialize::<(String, String, String)>() {
                self.buddies.values_mut().for_each(|buddy| _ = buddy.subscribers.remove(&left));
            }
            return;
        }
        let reply = self.reply(call).unwrap_or_else(|(name, why)| {
            Some(Message::error(&call.header(), name).build(&why).unwrap())
        });
        reply.into_iter().for_each(|reply| self.send(Ok(reply)));
    }

    fn reply(&mut self, call: &Message) -> Result<Option<Message>, (&'static str, &'static str)> {
        const FAILED: &str = "org.bluez.Error.Failed";
        let (header, mut objects) = (call.header(), self.objects());
        let (path, method) = (header.path().unwrap().as_str(), header.member().unwrap().as_str());
        let reply = Message::method_return(&header);
        if method == "GetManagedObjects" {
            let objects =
                objects.into_iter().map(|(path, own)| (object_path(&path), HashMap::from([own])));
            return Ok(reply.build(&objects.collect::<HashMap<_, _>>()).ok());
        }
        let (_, own) =
            objects.remove(path).ok_or(("org.freedesktop.DBus.Error.UnknownObject", "gone"))?;
        let address =
            self.buddies.keys().copied().find(|address| path.starts_with(&path_of(address)));
        let buddy = address.and_then(|address| self.buddies.get_mut(address));
        match (method, address.zip(buddy)) {
            ("GetAll", _) => return Ok(reply.build(&own).ok()),
            ("Get", _) => {
                let (_, key): (String, String) = call.body().deserialize().unwrap();
                return Ok(reply.build(&own[&*key]).ok());
            }
            ("Introspect", _) => {
                let children =
                    objects.keys().filter_map(|it| it.rsplit_once('/').filter(|it| it.0 == path));
                let nodes: String =
                    children.map(|(_, name)| format!("<node name=\"{name}\"/>")).collect();
                return Ok(reply
                    .build(&format!("<node><interface name=\"a.b\"/>{nodes}</node>"))
                    .ok());
            }
            ("Connect", Some((address, buddy))) => {
                buddy.connects += 1;
                buddy.firmware.require(buddy.paired, "a stranger was connected to");
                if !self.powered {
                    return Err(("org.bluez.Error.NotReady", "Resource Not Ready"));
                } else if buddy.lost_keys {
                    return Err((FAILED, "le-connection-abort-by-local"));
                } else if buddy.away {
                    buddy.sought = reply.build(&()).ok();
                    return Ok(None);
                }
                self.set_connected(address, true);
            }
            ("Disconnect", Some((address, _))) => self.set_connected(address, false),
            ("StartNotify", Some((_, buddy))) => {
                buddy.subscribers.extend(header.sender().map(ToString::to_string));
                buddy.subscriptions += 1;
            }
            ("WriteValue", Some((_, buddy))) if !buddy.connected => {
                return Err((FAILED, "Not connected"));
            }
            ("WriteValue", Some((address, buddy))) => {
                let (bytes, _): (Vec<u8>, HashMap<String, OwnedVariant>) =
                    call.body().deserialize().unwrap();
                let fits = bytes.len() <= usize::from(buddy.mtu - 3).min(512);
                buddy.firmware.require(fits && path.ends_with(WRITE), "a write was lost");
                buddy.longest_write = buddy.longest_write.max(bytes.len());
                let said = buddy.firmware.receive(&bytes);
                if let Some(held) = &mut buddy.held {
                    held.push(reply.build(&()).unwrap());
                    return Ok(None);
                }
                self.notify(address, said.as_bytes());
            }
            // Pair, StartDiscovery, and Set for Powered are among these.
            _ => self.breaches.push(format!("{method} was called on {path}")),
        }
        Ok(reply.build(&()).ok())
    }
}
