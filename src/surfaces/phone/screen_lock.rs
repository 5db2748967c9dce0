//! Asks logind whether the user's screen is locked.

use std::collections::HashMap;

use futures_util::StreamExt;
use zbus::{Connection, MessageStream, OwnedObjectPath, OwnedVariant};

use crate::api::Handle;
use crate::model::Health;
use crate::sys::backoff::Backoff;

pub const NAME: &str = "lock";
const LOGIND: &str = "org.freedesktop.login1";
const PATH: &str = "/org/freedesktop/login1";
/// Past this many failures the machine likely has no logind.
const TIMED_TRIES: u32 = 8;

pub async fn run(handle: Handle) {
    let watch = async {
        let (mut failures, mut snapshot) = (0_u32, handle.snapshot.clone());
        loop {
            let began = tokio::time::Instant::now();
            let Err(error) = follow(&handle).await;
            failures = if began.elapsed().as_secs() > 60 { 1 } else { failures.saturating_add(1) };
            tracing::debug!(%error, "cannot ask logind");
            handle.report_locked(false);
            handle.reporter.set_health(
                NAME,
                Health::off("no logind, so only `ccbridge away` says that you are away"),
            );
            snapshot.mark_unchanged();
            tokio::time::sleep(Backoff::after(failures)).await;
            // From here on only activity triggers a retry, so that an idle daemon does not wake.
            if failures >= TIMED_TRIES {
                let _ = snapshot.changed().await;
            }
        }
    };
    let mut stopping = handle.stopping.clone();
    tokio::select! {
        () = watch => {}
        _ = stopping.changed() => handle.report_locked(false),
    }
}

async fn follow(handle: &Handle) -> zbus::Result<std::convert::Infallible> {
    let bus = Connection::system().await?;
    // A signal only triggers a query to logind, so no other sender can fake a lock.
    let mut signals = MessageStream::for_match_rule(
        &*format!("type='signal',path_namespace='{PATH}'"),
        &bus,
        None,
    )
    .await?;
    loop {
        // The signals are drained meanwhile, since a full stream would stall the connection.
        let (mut asking, mut again) = (std::pin::pin!(is_locked(&bus)), false);
        let locked = loop {
            tokio::select! {
                locked = &mut asking => break locked?,
                Some(_) = signals.next() => again = true,
            }
        };
        handle.report_locked(locked);
        handle.reporter.set_health(
            NAME,
            Health::ok(if locked { "the screen is locked" } else { "logind reports no lock" }),
        );
        if !again {
            signals
                .next()
                .await
                .ok_or_else(|| zbus::Error::Failure("the bus has gone".into()))??;
        }
    }
}

/// True if all the user's desktops are locked. SSH logins do not count.
async fn is_locked(bus: &Connection) -> zbus::Result<bool> {
    let reply = bus
        .call_method(
            Some(LOGIND),
            PATH,
            Some("org.freedesktop.login1.Manager"),
            "ListSessions",
            &(),
        )
        .await?;
    let sessions: Vec<(String, u32, String, String, OwnedObjectPath)> =
        reply.body().deserialize()?;
    let (mut any_locked, mut any_open) = (false, false);
    for (.., path) in
        sessions.into_iter().filter(|session| session.1 == rustix::process::geteuid().as_raw())
    {
        let asked = bus
            .call_method(
                Some(LOGIND),
                &path,
                Some("org.freedesktop.DBus.Properties"),
                "GetAll",
                &"org.freedesktop.login1.Session",
            )
            .await;
        // The login session may have just ended.
        let Ok(properties) =
            asked.and_then(|reply| reply.body().deserialize::<HashMap<String, OwnedVariant>>())
        else {
            continue;
        };
        let text = |name: &str| properties.get(name).and_then(|value| <&str>::try_from(value).ok());
        let locked = properties
            .get("LockedHint")
            .is_some_and(|value| bool::try_from(value).unwrap_or(false));
        any_locked |= locked;
        any_open |= !locked
            && matches!(text("Type"), Some("x11" | "wayland"))
            && text("State") != Some("closing");
    }
    Ok(any_locked && !any_open)
}
