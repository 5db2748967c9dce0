//! The sending half of a connection.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::AsFd;

use serde::Serialize;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;

use crate::text;

/// The most that the kernel takes in one call.
const MAX_PIECES: usize = 1024;

pub fn to_json(value: &impl Serialize) -> String {
    text::inert_json(serde_json::to_string(value).unwrap_or_default())
}

pub struct Output {
    socket: OwnedWriteHalf,
    /// The client no longer reads. What it has already sent is still carried out.
    pub closed: bool,
}

impl Output {
    pub fn new(socket: OwnedWriteHalf) -> Self {
        Self { socket, closed: false }
    }

    pub async fn send(&mut self, value: &impl Serialize) {
        self.write(&[to_json(value) + "\n"]).await;
    }

    /// Writes the pieces from where they are, so that a stalled reader costs no copy.
    pub async fn write(&mut self, pieces: &[impl AsRef<str>]) {
        self.closed = self.closed || self.try_write(pieces).await.is_err();
    }

    async fn try_write(&self, mut pieces: &[impl AsRef<str>]) -> io::Result<()> {
        // Of the first piece.
        let mut written = 0;
        while !pieces.is_empty() {
            self.socket.writable().await?;
            let slices = pieces.iter().take(MAX_PIECES);
            let mut slices: Vec<_> =
                slices.map(|piece| IoSlice::new(piece.as_ref().as_bytes())).collect();
            slices[0].advance(written);
            match self.socket.try_write_vectored(&slices) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => written += result?,
            }
            while let [first, rest @ ..] = pieces
                && let Some(left) = written.checked_sub(first.as_ref().len())
            {
                (pieces, written) = (rest, left);
            }
        }
        Ok(())
    }

    pub async fn shut_down(&mut self) {
        let _ = self.socket.shutdown().await;
    }

    /// Completes when the client has closed both halves, which reading cannot tell from one.
    pub fn hang_up(&self) -> impl Future<Output = ()> + use<> {
        // A second descriptor, since waiting clears the readiness that writes depend on.
        let second = self.socket.as_ref().as_fd().try_clone_to_owned();
        let wait = async {
            let socket = UnixStream::from_std(second?.into())?;
            while !socket.ready(Interest::WRITABLE).await?.is_write_closed() {
                let _ = socket
                    .try_io(Interest::WRITABLE, || Err::<(), _>(ErrorKind::WouldBlock.into()));
            }
            io::Result::Ok(())
        };
        async {
            if let Err(error) = wait.await {
                tracing::debug!(%error, "cannot watch for a subscriber's end");
                std::future::pending().await
            }
        }
    }
}
