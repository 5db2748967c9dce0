//! A listening socket that only this user can reach, and that comes back when its file is removed.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Context;
use rustix::process::geteuid;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::sys::backoff::Backoff;

/// Announces that the runtime folder has changed, and is this daemon's again.
pub static FOLDER_CHECKED: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Tells one file from another that has taken its path.
pub fn identity(file: io::Result<Metadata>) -> Option<(u64, u64)> {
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
pub async fn accept<F>(mut socket: Socket, mut serve: impl FnMut(UnixStream, Option<u32>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (mut checked, mut backoff) = (FOLDER_CHECKED.subscribe(), Backoff::default());
    // The file may have been removed before this task first ran.
    checked.mark_changed();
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
            Ok((peer, _)) => {
                tracing::warn!("refused another user's connection (uid {})", peer.uid())
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                // This pause never grows, since hooks wait in the backlog meanwhile.
                sleep(Backoff::after(1)).await;
            }
        }
    }
}

/// Tells the socket at this path from any other, on any machine.
pub fn global_id(path: &Path) -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let id = format!("{boot}{:?}", identity(path.symlink_metadata()));
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(id.as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_socket_that_is_removed_before_it_is_served_comes_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let socket = listen(&path).unwrap();
        fs::remove_file(&path).unwrap();
        tokio::spawn(accept(socket, |_, _| async {}));
        let connect = async {
            while UnixStream::connect(&path).await.is_err() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        assert!(tokio::time::timeout(Duration::from_secs(30), connect).await.is_ok());
    }
}
