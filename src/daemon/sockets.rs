//! The runtime folder, its lock and its sockets.

use std::fs::{self, File, Metadata, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, bail, ensure};
use rustix::process::geteuid;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::config::Paths;
use crate::sys::backoff::Backoff;
use crate::sys::watcher::Watcher;
use crate::{client, store};

/// Announces that the runtime folder has changed, and is this daemon's again.
static FOLDER_CHECKED: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

#[derive(Debug, thiserror::Error)]
#[error("another ccbridged is already running{}", .0.map(|pid| format!(" (pid {pid})")).unwrap_or_default())]
pub struct AlreadyRunning(Option<u32>);

/// The right to be the daemon. The kernel frees the lock however the process ends.
pub struct Runtime {
    lock: File,
}

impl Runtime {
    pub fn claim(paths: &Paths) -> anyhow::Result<Self> {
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
        // 0.1.3 takes no lock, so its socket is asked as well.
        match (lock.try_lock(), client::daemon_pid(paths)) {
            // Only the lock's file had gone.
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
            // Also before the first try, so that whoever is removing the folder can finish.
            sleep(backoff.next()).await;
            match Self::claim(paths) {
                Ok(claimed) => *self = claimed,
                Err(error) if error.is::<AlreadyRunning>() => return error,
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }
}

fn identity(file: io::Result<Metadata>) -> Option<(u64, u64)> {
    file.ok().map(|file| (file.dev(), file.ino()))
}

/// A listening socket. Dropping it removes its file, unless another has taken that path.
pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
    file: Option<(u64, u64)>,
}

impl Socket {
    fn has_its_file(&self) -> bool {
        identity(self.path.symlink_metadata()) == self.file
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.has_its_file() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub fn listen(path: &Path) -> anyhow::Result<Socket> {
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(Socket { listener, path: path.into(), file: identity(path.symlink_metadata()) })
}

/// Serves each connection from this user in a task of its own, with the peer's pid.
pub async fn accept<F>(mut socket: Socket, serve: impl Fn(UnixStream, Option<u32>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (mut checked, mut backoff) = (FOLDER_CHECKED.subscribe(), Backoff::default());
    loop {
        let accepted = tokio::select! {
            accepted = socket.listener.accept() => accepted,
            _ = checked.changed() => {
                if !socket.has_its_file() {
                    // The first pause lets whoever is removing the whole folder finish.
                    sleep(backoff.next()).await;
                    match listen(&socket.path) {
                        Ok(fresh) => (socket, backoff) = (fresh, Backoff::default()),
                        Err(error) => {
                            tracing::warn!("{error:#}");
                            checked.mark_changed();
                        }
                    }
                }
                continue;
            }
        };
        match accepted.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
            Ok((peer, stream)) if peer.uid() == geteuid().as_raw() => {
                tokio::spawn(serve(stream, peer.pid().and_then(|pid| pid.try_into().ok())));
            }
            Ok((peer, _)) => tracing::warn!(uid = peer.uid(), "refused another user's connection"),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                // It never grows, since hooks wait in the backlog meanwhile.
                sleep(Backoff::after(1)).await;
            }
        }
    }
}
