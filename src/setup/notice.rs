//! A desktop notice from a program that does not have the daemon's connection.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use notify_rust::{Hint, Notification, Timeout, Urgency};

use crate::text;

/// A frozen server never replies.
const LIMIT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum NotShown {
    #[error("no notification server can be reached")]
    NoServer(#[source] notify_rust::error::Error),
    #[error("the notification server refused it")]
    Refused(#[source] notify_rust::error::Error),
    #[error("the notification server does not answer")]
    Silent,
}

/// Shows a notice that stays until it is dismissed.
pub fn alert(title: &str, body: &str) -> anyhow::Result<()> {
    // Servers differ on markup and escapes, but all show these full-width characters alike.
    let body = text::block(body).join("\n").replace('<', "＜").replace('&', "＆");
    let mut notice = Notification::new();
    notice.summary(title).body(&body).urgency(Urgency::Critical).timeout(Timeout::Never);
    show(notice).context("cannot show a notice")
}

/// Shows a notice that expires by itself, and leaves nothing in the server's history.
pub fn test() -> Result<(), NotShown> {
    let mut notice = Notification::new();
    notice.summary("ccbridge doctor").body("Notices reach this desktop.");
    notice.urgency(Urgency::Normal).hint(Hint::Transient(true)).timeout(Duration::from_secs(5));
    show(notice)
}

fn show(mut notice: Notification) -> Result<(), NotShown> {
    let (sender, result) = mpsc::channel();
    std::thread::spawn(move || {
        let shown = notify_rust::get_server_information()
            .map_err(NotShown::NoServer)
            .and_then(|_| notice.appname("ccbridge").show().map(drop).map_err(NotShown::Refused));
        sender.send(shown)
    });
    result.recv_timeout(LIMIT).unwrap_or(Err(NotShown::Silent))
}
