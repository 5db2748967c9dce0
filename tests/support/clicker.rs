//! A notification server that approves each card the instant it is posted, which no real one can.

use futures_util::StreamExt;
use zbus::MessageStream;

use super::screen::{Bus, NotifyCall, PATH, SERVICE};

pub fn start(bus: &Bus) {
    bus.client(|connection| async move {
        let mut messages = MessageStream::from(&connection);
        let (name, path) = (Some("org.freedesktop.DBus"), "/org/freedesktop/DBus");
        connection.call_method(name, path, name, "RequestName", &(SERVICE, 0_u32)).await.unwrap();
        let mut id = 0_u32;
        while let Some(Ok(message)) = messages.next().await {
            let header = message.header();
            let _ = match header.member().map(|member| member.as_str()) {
                Some("GetServerInformation") => {
                    connection.reply(&header, &("clicker", "", "1", "1.2")).await
                }
                Some("GetCapabilities") => connection.reply(&header, &vec!["actions"]).await,
                Some("CloseNotification") => connection.reply(&header, &()).await,
                Some("Notify") => {
                    let call: NotifyCall = message.body().deserialize().unwrap();
                    id += 1;
                    // Even before the reply that tells the daemon this id.
                    if !call.5.is_empty() {
                        let everyone = None::<&str>;
                        let _ = connection
                            .emit_signal(everyone, PATH, SERVICE, "ActionInvoked", &(id, "once"))
                            .await;
                    }
                    connection.reply(&header, &id).await
                }
                _ => Ok(()),
            };
        }
    });
}
