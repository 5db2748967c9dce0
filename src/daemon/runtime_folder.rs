//! The runtime folder and its lock.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rustix::process::geteuid;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::config::Paths;
use crate::sys::backoff::Backoff;
use crate::sys::process;
use crate::sys::unix_socket::{FOLDER_CHECKED, identity};
use crate::sys::watcher::Watcher;
use crate::{client, store};

/// A killed daemon's newest child shares its lock and sockets, until it starts its own program.
const LOCK_WAIT: Duration = Duration::from_secs(3);
const LOCK_POLL: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
#[error("another ccbridged is already running{}", .0.map(|pid| format!(" (pid {pid})")).unwrap_or_default())]
pub struct AlreadyRunning(Option<u32>);

/// The lock that only one daemon can hold. The kernel frees it however the process ends.
pub struct RuntimeFolder {
    lock: File,
}

impl RuntimeFolder {
    /// For the start, since it may block the thread for a while.
    pub fn claim(paths: &Paths) -> anyhow::Result<Self> {
        Self::claim_within(paths, LOCK_WAIT)
    }

    fn claim_within(paths: &Paths, wait: Duration) -> anyhow::Result<Self> {
        let (folder, lock) = (&paths.runtime, paths.runtime.join("lock"));
        store::make_parent(&lock).with_context(|| {
            format!(
                "cannot create {}; set XDG_RUNTIME_DIR to a folder of your own",
                folder.display()
            )
        })?;
        let meta = fs::symlink_metadata(folder)?;
        let own = meta.is_dir() && meta.uid() == geteuid().as_raw();
        ensure!(own, "{} is not a folder of your own; remove it", folder.display());
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;

        let opened = OpenOptions::new().append(true).create(true).mode(0o600).open(&lock);
        let lock = opened.with_context(|| format!("cannot open {}", lock.display()))?;
        match try_to_lock(&lock, paths, wait) {
            // This daemon still serves the socket, so only the lock file was removed.
            (Ok(()), Some(pid)) if pid == std::process::id() => return Ok(Self { lock }),
            (_, Some(pid)) if pid != std::process::id() => bail!(AlreadyRunning(Some(pid))),
            (Err(TryLockError::WouldBlock), _) => bail!(AlreadyRunning(None)),
            (locked, _) => locked.context("cannot lock the runtime folder")?,
        }
        for socket in [paths.hook_socket(), paths.ctrl_socket()] {
            let _ = fs::remove_file(socket);
        }
        Ok(Self { lock })
    }

    /// Makes the folder and its sockets anew whenever they are removed. Returns only if another
    /// daemon has taken them meanwhile.
    pub async fn keep(&mut self, paths: &Paths, watcher: &Arc<Watcher>) -> anyhow::Error {
        let (lock, changed) = (paths.runtime.join("lock"), Arc::new(Notify::new()));
        let (files, notice) =
            ([lock.clone(), paths.hook_socket(), paths.ctrl_socket()], changed.clone());
        let mut watch = watcher.watch(move |_| notice.notify_one());
        let mut backoff = Backoff::default();
        loop {
            watch.set(&files, || vec![paths.runtime.clone()]);
            if identity(lock.symlink_metadata()) == identity(self.lock.metadata()) {
                FOLDER_CHECKED.send_replace(());
                backoff = Backoff::default();
                changed.notified().await;
                continue;
            }
            // Pause before the first try too, so that whoever is removing the folder can finish.
            sleep(backoff.next()).await;
            match Self::claim_within(paths, Duration::ZERO) {
                Ok(claimed) => *self = claimed,
                // A lock with no daemon behind it may be that of one which is about to leave.
                Err(error) if matches!(error.downcast_ref(), Some(AlreadyRunning(Some(_)))) => {
                    return error;
                }
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }
}

/// Also returns the daemon that serves the socket, since 0.1.3 takes no lock.
fn try_to_lock(
    lock: &File,
    paths: &Paths,
    wait: Duration,
) -> (Result<(), TryLockError>, Option<u32>) {
    let give_up = Instant::now() + wait;
    loop {
        let locked = lock.try_lock();
        let daemon = client::daemon_pid(paths).filter(|&pid| process::is_running(pid, None));
        let is_left_over = matches!(locked, Err(TryLockError::WouldBlock)) && daemon.is_none();
        if !is_left_over || Instant::now() >= give_up {
            return (locked, daemon);
        }
        std::thread::sleep(LOCK_POLL);
    }
}
