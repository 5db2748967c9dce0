//! Start-up, wiring, supervision and shutdown.

mod calls;
mod hub;
mod logging;
mod simulate;
mod snapshot;
mod sockets;

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::FutureExt;
use hub::Hub;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use sockets::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::config::{self, Config, Paths};
use crate::intake::process::Caller;
use crate::intake::{HookId, hooks};
use crate::protocol::{Health, Via};
use crate::surfaces::{Call, Handle, Who, ctrl, desktop};

/// Hooks that outlived the last daemon wait this long at most for the files to be read.
const CATCH_UP: Duration = Duration::from_millis(1500);
const WIND_DOWN: Duration = Duration::from_millis(500);
const SURFACE_RESTART: Duration = Duration::from_secs(5);

pub fn run() -> anyhow::Result<()> {
    logging::start();
    let paths = Paths::from_env()?;
    let config = config::load(&paths.config_file())?;
    let runtime = Runtime::claim(&paths)?;
    // Each waiting hook holds a descriptor, and a unit starts with 1024.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })
        .unwrap_or_else(|error| tracing::warn!(%error, "cannot raise the limit on open files"));
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .build()?;
    let result = tokio.block_on(serve(&paths, &config, &runtime));
    // A read that hangs on a dead mount must not hold up the exit.
    tokio.shutdown_background();
    result
}

/// Reports its thread's end, which is the daemon's too: systemd then starts a whole one.
struct Vital(&'static str, mpsc::UnboundedSender<&'static str>);

impl Drop for Vital {
    fn drop(&mut self) {
        let _ = self.1.send(self.0);
    }
}

async fn serve(paths: &Paths, config: &Config, runtime: &Runtime) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (deaths, mut died) = mpsc::unbounded_channel();
    let (mut hub, handle) = Hub::new(paths, config, |name| Vital(name, deaths.clone()))
        .context("cannot start a thread")?;
    let hook_socket = runtime.listen(&paths.hook_socket())?;
    let ctrl_socket =
        config.emit.ctrl.enabled.then(|| runtime.listen(&paths.ctrl_socket())).transpose()?;

    let mut surfaces = JoinSet::new();
    if config.emit.notify.enabled {
        let (notify, paths) = (config.emit.notify.clone(), paths.clone());
        surfaces.spawn(supervise(desktop::NAME, &handle, move |handle| {
            desktop::run(handle, notify.clone(), &paths)
        }));
    } else {
        handle.tell(Call::Health(desktop::NAME, Health::off("emit.notify.enabled is false")));
    }
    for (name, enabled) in [("http", config.emit.http.enabled), ("ble", config.emit.ble.enabled)] {
        if enabled {
            handle
                .tell(Call::Health(name, Health::failing("enabled, but not part of this version")));
        }
    }
    if timeout(CATCH_UP, hub.catch_up()).await.is_err() {
        tracing::warn!("Claude Code's files are slow to read; going on without them");
    }

    let (home, intake) = (Arc::<Path>::from(&*paths.home), hub.intake());
    tokio::spawn(sockets::accept(hook_socket, move |stream, pid| {
        hooks::serve(stream, HookId::fresh(), pid, home.clone(), intake.clone())
    }));
    if let Some(socket) = ctrl_socket {
        let options = Arc::new(ctrl::Options {
            owner: owner(),
            allow_simulate: config.emit.ctrl.allow_simulate,
        });
        tokio::spawn(sockets::accept(socket, move |stream, pid| {
            ctrl::serve(stream, who(pid), handle.clone(), options.clone())
        }));
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "ready");
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    tokio::select! {
        () = hub.run() => {}
        () = feed_watchdog() => {}
        Some(name) = died.recv() => bail!("the {name} thread has died"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    hub.announce_stop();
    // Lets decisions that were already made reach their hooks.
    tokio::task::yield_now().await;
    let _ = timeout(WIND_DOWN, surfaces.join_all()).await;
    hub.flush();
    Ok(())
}

/// On the hub's thread, so it starves when the hub hangs.
async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        sleep(limit / 2).await;
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
    }
}

/// Runs a surface until it returns, and starts it again if it panics.
fn supervise<F: Future<Output = ()>, S: Fn(Handle) -> F>(
    name: &'static str,
    handle: &Handle,
    start: S,
) -> impl Future<Output = ()> + use<F, S> {
    let (mut surface, handle) = (start(handle.clone()), handle.clone());
    async move {
        while AssertUnwindSafe(surface).catch_unwind().await.is_err() {
            handle.tell(Call::Health(name, Health::failing("it crashed, and is being restarted")));
            sleep(SURFACE_RESTART).await;
            surface = start(handle.clone());
        }
    }
}

fn who(pid: Option<u32>) -> Who {
    let Caller { name, mut lineage, claude_pid } = pid.map(Caller::of).unwrap_or_default();
    let via = if name == "ccbridge" { Via::Cli } else { Via::Socket };
    lineage.extend(claude_pid);
    Who {
        via,
        client: format!("{name} (pid {})", pid.unwrap_or_default()),
        acts_for: Some(lineage),
    }
}

/// The user's name, for the hello.
fn owner() -> String {
    let git = Command::new("git")
        .args(["config", "user.name"])
        .current_dir("/")
        .stdin(Stdio::null())
        .output();
    let name = git.map(|git| String::from_utf8_lossy(&git.stdout).trim().to_owned());
    name.ok()
        .filter(|name| !name.is_empty())
        .or_else(|| std::env::var("USER").ok())
        .unwrap_or_default()
}
