//! Start-up, wiring, supervision and shutdown.

#[cfg(test)]
mod fuzz_tests;
mod logging;
mod runtime_folder;
mod start_failure;
mod surfaces;
mod task_thread;
pub mod wiring;

use std::time::Duration;

use anyhow::{Context, bail};
use runtime_folder::RuntimeFolder;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::agents::claude::headless::{Cli, usage_probe};
use crate::agents::codex::headless::AppServer;
use crate::approvals::history;
use crate::config::{self, Config, Paths};
use crate::demo;
use crate::model::AgentRequest;
use crate::reload::last_good;
use crate::surfaces::phone::relay;
use crate::sys::supervisor::Supervisor;
use crate::sys::unix_socket;
use crate::sys::watcher::Watcher;
use crate::tasks::runner;

/// Hooks that outlived the last daemon wait this long at most for the files to be read.
const CATCH_UP: Duration = Duration::from_millis(1500);

/// With a role, this process runs as one of the daemon's helpers.
pub fn run(role: Option<&str>) -> anyhow::Result<()> {
    let helper = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match role {
        Some(runner::ROLE) => return helper()?.block_on(runner::main::<Cli, AppServer>()),
        Some(usage_probe::ROLE) => return helper()?.block_on(usage_probe::main()),
        Some(demo::TASK_ROLE) => return demo::task_agent_main(),
        Some(relay::ROLE) => return relay::hook_main(),
        Some(other) => bail!("there is no role {other}"),
        None => std::sync::LazyLock::force(&crate::sys::process::detach::DAEMON),
    };
    logging::start();
    crate::sys::process::keep_little_free_memory();
    let paths = Paths::from_env()?.with_own_state();
    // The first reload reports any error in the file, once the surfaces are up.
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
    let mut runtime = RuntimeFolder::claim(paths)?;
    // Whatever else cannot use the folder says so in the status.
    let _state = paths
        .claim_state()
        .inspect_err(|error| tracing::debug!(%error, "cannot mark the state folder"));
    if !config.emit.phone.claude.enabled {
        crate::setup::relay::end_all(paths);
    }
    // Each waiting hook holds a descriptor, and a unit starts with 1024.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })
        .unwrap_or_else(|error| tracing::warn!("cannot raise the limit on open files: {error}"));
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .build()?;
    let result = tokio.block_on(serve(&mut runtime, paths, config, start));
    // A read that hangs on a dead mount must not hold up the exit.
    tokio.shutdown_background();
    result
}

async fn serve(
    runtime: &mut RuntimeFolder,
    paths: &Paths,
    config: &Config,
    start: &mut Start,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let ((supervisor, mut exits), (stop, stopping)) = (Supervisor::new(), watch::channel(false));
    let watcher = Watcher::new();
    let wiring::Parts { api, hooks, agent, history } =
        wiring::start(paths, config, &watcher, stopping.clone(), &supervisor).await;
    let hook_socket = unix_socket::listen(&paths.hook_socket())?;
    // The sessions are found, then their transcripts, and then those are read. Otherwise a request
    // that was answered while no daemon ran would come back.
    let catch_up = async {
        for _ in 0..3 {
            let _ = agent.ask(AgentRequest::Sync).await;
        }
    };
    if timeout(CATCH_UP, catch_up).await.is_err() {
        tracing::warn!("Claude Code's files are slow to read; going on without them");
    }
    if timeout(CATCH_UP, tokio::spawn(hooks.clone().recover())).await.is_err() {
        tracing::warn!("the last run's blocked calls are slow to read; going on without them");
    }
    let mut surfaces = surfaces::start(&api, paths);
    surfaces.spawn(last_good::keep(
        api.config,
        stopping,
        api.reporter.clone(),
        paths.clone(),
        start.from_file,
    ));
    // Yield once, so that the surfaces are up before a hook asks if anything can answer.
    tokio::task::yield_now().await;
    if let Some(note) = paths.state_note() {
        api.reporter.set_health("state", crate::model::Health::ok(note));
    }
    api.reporter.release_events();
    tokio::spawn(unix_socket::accept(hook_socket, move |stream, pid| {
        hooks.clone().serve(stream, pid)
    }));

    start.is_ready = true;
    tokio::spawn(start_failure::forget(paths.clone()));
    tracing::info!("ready (version {})", env!("CARGO_PKG_VERSION"));
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    tokio::select! {
        Err(error) = watcher.run() => return Err(error).context("cannot watch files"),
        error = runtime.keep(paths, &watcher) => return Err(error),
        () = feed_watchdog() => {}
        Some(name) = exits.recv() => bail!("its {name} part has died"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    stop.send_replace(true);
    // Lets decisions that were already made reach their hooks.
    tokio::task::yield_now().await;
    surfaces.join_all().await;
    history::flush(&history);
    Ok(())
}

/// Runs on the thread of the sessions and approvals, so that it stops when they hang.
async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        sleep(limit / 2).await;
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
    }
}
