//! Start-up, wiring, supervision and shutdown.

mod calls;
mod hub;
mod last_good;
mod logging;
mod phone;
mod reload;
mod send;
mod simulate;
mod snapshot;
mod sockets;
mod start_failure;
mod surfaces;
mod tokens;
mod work;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use hub::Hub;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use sockets::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::config::{self, Config, Paths};
use crate::intake::{HookId, hooks};
use crate::surfaces::phone::{ntfy, relay};
use crate::tasks::runner;
use crate::usage::probe;

/// Hooks that outlived the last daemon wait this long at most for the files to be read.
const CATCH_UP: Duration = Duration::from_millis(1500);

/// With a role, this process is one of the daemon's helpers.
pub fn run(role: Option<&str>) -> anyhow::Result<()> {
    let helper = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match role {
        Some(runner::ROLE) => return helper()?.block_on(runner::main()),
        Some(probe::ROLE) => return helper()?.block_on(probe::main()),
        Some(relay::ROLE) => return relay::hook_main(),
        Some(other) => bail!("there is no role {other}"),
        None => std::sync::LazyLock::force(&crate::sys::process::detach::DAEMON),
    };
    logging::start();
    crate::sys::process::never_hoard_memory();
    let paths = Paths::from_env()?;
    // The first reload says what is wrong with the file, once there are surfaces to say it on.
    let loaded = config::load(&paths.config_file());
    let mut start = Start { from_file: loaded.is_ok(), is_ready: false };
    let config = loaded.unwrap_or_else(|_| config::last_good(&paths));
    start_and_serve(&paths, &config, &mut start).inspect_err(|error| {
        if !start.is_ready && config.emit.notify.enabled {
            start_failure::announce(&paths, error);
        }
    })
}

struct Start {
    /// The config is the file's, and not the last good one.
    from_file: bool,
    is_ready: bool,
}

fn start_and_serve(paths: &Paths, config: &Config, start: &mut Start) -> anyhow::Result<()> {
    let mut runtime = Runtime::claim(paths)?;
    if !config.emit.phone.claude.enabled {
        crate::setup::relay::end_all(paths);
    }
    // Each waiting hook holds a descriptor, and a unit starts with 1024.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })
        .unwrap_or_else(|error| tracing::warn!(%error, "cannot raise the limit on open files"));
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .build()?;
    let result = tokio.block_on(serve(&mut runtime, paths, config, start));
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

async fn serve(
    runtime: &mut Runtime,
    paths: &Paths,
    config: &Config,
    start: &mut Start,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (deaths, mut died) = mpsc::unbounded_channel();
    let hung = crate::sys::disk::hung_among(config.claude_dirs(paths).into_iter().skip(1));
    let (mut hub, handle) = Hub::new(paths, config, &deaths).context("cannot start a thread")?;
    for claude_dir in config.claude_dirs(paths).into_iter().filter(|dir| !hung.contains(dir)) {
        hub.add_claude_dir(claude_dir, true);
    }
    let hook_socket = sockets::listen(&paths.hook_socket())?;
    if timeout(CATCH_UP, hub.catch_up()).await.is_err() {
        tracing::warn!("Claude Code's files are slow to read; going on without them");
    }

    let mut surfaces = surfaces::start(&handle, paths);
    surfaces.spawn(last_good::keep(handle.clone(), paths.clone(), start.from_file));
    if config.emit.phone.ntfy.topic.0.is_empty() {
        tokio::spawn(ntfy::clear_cards(paths));
    }
    // Once, so that they are up before a hook asks whether anything can answer.
    tokio::task::yield_now().await;
    let (home, intake) = (Arc::<Path>::from(&*paths.home), hub.intake());
    tokio::spawn(sockets::accept(hook_socket, move |stream, pid| {
        hooks::serve(stream, HookId::fresh(), pid, home.clone(), intake.clone())
    }));
    start.is_ready = true;
    tokio::spawn(start_failure::forget(paths.clone()));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "ready");
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let watcher = hub.watcher.clone();
    tokio::select! {
        () = hub.run() => {}
        Err(error) = watcher.run() => return Err(error).context("cannot watch files"),
        error = runtime.keep(paths, &watcher) => return Err(error),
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
    surfaces.join_all().await;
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
