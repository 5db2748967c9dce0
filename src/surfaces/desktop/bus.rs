//! The session bus, and the notification server on it.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use zbus::fdo::DBusProxy;
use zbus::names::{BusName, OwnedUniqueName, WellKnownName};
use zbus::proxy::OwnerChangedStream;
use zbus::{Connection, Message, Proxy, Variant};

use super::card::Card;
use super::style::Style;
use crate::config::Urgency;
use crate::sys::dbus;

const NAME: &str = "org.freedesktop.Notifications";
const PATH: &str = "/org/freedesktop/Notifications";
/// The spec's reason for a notification that the user closed.
const DISMISSED: u32 = 2;
/// Plasma's error for a notification that repeats its last one within a second.
const REPEATED: &str = "org.freedesktop.Notifications.Error.ExcessNotificationGeneration";
const REPEAT_AFTER: Duration = Duration::from_millis(1100);

pub enum Signal {
    Clicked(u32, String),
    Replied(u32, String),
    Closed { id: u32, by_user: bool },
}

pub struct Bus {
    connection: Connection,
    daemon: DBusProxy<'static>,
    owners: OwnerChangedStream<'static>,
}

impl Bus {
    pub async fn connect() -> zbus::Result<Self> {
        let connection = Connection::session().await?;
        let owners =
            Proxy::new(&connection, NAME, PATH, NAME).await?.receive_owner_changed().await?;
        Ok(Self { daemon: DBusProxy::new(&connection).await?, connection, owners })
    }

    /// The server's new name on the bus, if it has one. `None` once the bus itself has gone.
    pub async fn next_owner(&mut self) -> Option<Option<String>> {
        Some(self.owners.next().await?.map(|owner| owner.to_string()))
    }

    /// Whether the bus would start a server on demand, as it does dunst and mako.
    pub async fn can_start_server(&self) -> bool {
        let names = self.daemon.list_activatable_names().await.unwrap_or_default();
        names.iter().any(|name| name.as_str() == NAME)
    }

    pub async fn start_server(&self) -> zbus::Result<()> {
        let name = WellKnownName::from_static_str_unchecked(NAME);
        self.daemon.start_service_by_name(name, 0).await?;
        Ok(())
    }

    pub async fn server(&self) -> zbus::Result<Option<Server>> {
        let name = BusName::from(WellKnownName::from_static_str_unchecked(NAME));
        match self.daemon.get_name_owner(name).await {
            Ok(owner) => {
                let bus_id = self.daemon.get_id().await?.to_string();
                Server::new(&self.connection, owner, bus_id).await.map(Some)
            }
            Err(zbus::fdo::Error::NameHasNoOwner(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

/// One run of a notification server. It is addressed by its unique name, so that no call reaches
/// its successor and no other client's signal counts as a click.
pub struct Server {
    proxy: Proxy<'static>,
    pub owner: String,
    /// Identifies this run of the server. Notification ids are valid only within one run.
    pub instance: String,
    pub title: String,
    pub style: Style,
    pub signals: mpsc::UnboundedReceiver<Signal>,
    _listener: AbortOnDropHandle<()>,
}

impl Server {
    async fn new(
        connection: &Connection,
        owner: OwnedUniqueName,
        bus_id: String,
    ) -> zbus::Result<Self> {
        let proxy = Proxy::new_owned(connection.clone(), owner.clone(), PATH, NAME).await?;
        // Subscribes before any post, and keeps draining: a full stream stalls the connection.
        let rule = format!("type='signal',sender='{NAME}',path='{PATH}',interface='{NAME}'");
        let mut stream = dbus::signals_from(connection, owner.clone(), rule).await?;
        let (sender, signals) = mpsc::unbounded_channel();
        let listener = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(message) = stream.next().await {
                signal(&message).map(|signal| sender.send(signal));
            }
        }));
        let (name, _, version, _): (String, String, String, String) =
            proxy.call("GetServerInformation", &()).await?;
        let capabilities: Vec<String> = proxy.call("GetCapabilities", &()).await?;
        Ok(Self {
            proxy,
            instance: format!("{bus_id}{owner}"),
            owner: owner.to_string(),
            title: format!("{name} {version}"),
            style: Style::of(&name, &version, &capabilities),
            signals,
            _listener: listener,
        })
    }

    pub async fn post(&self, card: &Card, replaces: Option<u32>) -> zbus::Result<u32> {
        let urgency: u8 = match card.urgency {
            Urgency::Low => 0,
            Urgency::Normal => 1,
            Urgency::Critical => 2,
        };
        let hints = HashMap::from([("urgency", Variant::from(urgency))]);
        let actions: Vec<&str> =
            card.actions().into_iter().flat_map(|(key, label)| [key, label]).collect();
        let (replaces, icon) = (replaces.unwrap_or(0), "");
        let arguments =
            ("ccbridge", replaces, icon, &card.title, &card.body, actions, hints, card.expire_ms);
        match self.proxy.call("Notify", &arguments).await {
            Err(zbus::Error::MethodError(name, ..)) if name.as_str() == REPEATED => {
                tokio::time::sleep(REPEAT_AFTER).await;
                self.proxy.call("Notify", &arguments).await
            }
            result => result,
        }
    }

    /// Completes once the server has answered a call, and so has sent its earlier signals.
    pub fn ping(&self) -> impl Future<Output = zbus::Result<()>> + use<> {
        let proxy = self.proxy.clone();
        async move { proxy.call_method("GetServerInformation", &()).await.map(drop) }
    }

    /// Ignores errors, since some servers return one for a notification that is already closed.
    pub async fn close(&self, id: u32) {
        let _ = self.proxy.call_method("CloseNotification", &id).await;
    }
}

fn signal(message: &Message) -> Option<Signal> {
    match message.header().member()?.as_str() {
        "ActionInvoked" => {
            message.body().deserialize().ok().map(|(id, key)| Signal::Clicked(id, key))
        }
        "NotificationReplied" => {
            message.body().deserialize().ok().map(|(id, text)| Signal::Replied(id, text))
        }
        "NotificationClosed" => {
            let (id, reason): (u32, u32) = message.body().deserialize().ok()?;
            Some(Signal::Closed { id, by_user: reason == DISMISSED })
        }
        _ => None,
    }
}
