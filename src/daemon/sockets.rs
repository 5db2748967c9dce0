//! The runtime folder, its lock and its sockets.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustix::process::geteuid;
use tokio::net::{UnixListener, UnixStream};

use crate::config::Paths;
use crate::{client, store};

/// The right to be the daemon. The kernel frees the lock however the process ends.
pub struct Runtime {
    _lock: File,
    sockets: [PathBuf; 2],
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
            (_, Some(pid)) => bail!("another ccbridged is already running (pid {pid})"),
            (Err(TryLockError::WouldBlock), _) => bail!("another ccbridged is already running"),
            (locked, None) => locked.context("cannot lock the runtime folder")?,
        }
        let runtime = Self { _lock: lock, sockets: [paths.hook_socket(), paths.ctrl_socket()] };
        runtime.remove_sockets();
        Ok(runtime)
    }

    fn remove_sockets(&self) {
        self.sockets.iter().for_each(|socket| _ = fs::remove_file(socket));
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.remove_sockets();
    }
}

pub fn listen(socket: &Path) -> anyhow::Result<UnixListener> {
    let listener = UnixListener::bind(socket)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    fs::set_permissions(socket, Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Serves each connection from this user in a task of its own, with the peer's pid.
pub async fn accept<F>(listener: UnixListener, serve: impl Fn(UnixStream, Option<u32>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    loop {
        match listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
            Ok((peer, stream)) if peer.uid() == geteuid().as_raw() => {
                tokio::spawn(serve(stream, peer.pid().and_then(|pid| pid.try_into().ok())));
            }
            Ok((peer, _)) => tracing::warn!(uid = peer.uid(), "refused another user's connection"),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}
