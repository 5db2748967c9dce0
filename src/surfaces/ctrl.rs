//! `ctrl.sock`: splits the input into lines for the API, and identifies the sending process.

use std::fs;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use crate::api::connection::{self, Feed, Received, Transport};
use crate::api::{Handle, Principal};
use crate::model::Health;
use crate::protocol::MAX_LINE;
use crate::sys::unix_socket;

pub const NAME: &str = "ctrl";
/// The most buffers that the kernel accepts in one vectored write.
const MAX_PIECES: usize = 1024;

/// Returns when it is told to stop, or cannot listen. `owner` is the user's name.
pub async fn run(handle: Handle, path: PathBuf, owner: Arc<str>) {
    // A crash leaves the file behind, and nothing can bind over it.
    if std::os::unix::net::UnixStream::connect(&path).is_err() {
        let _ = fs::remove_file(&path);
    }
    let socket = match unix_socket::listen(&path) {
        Ok(socket) => socket,
        Err(error) => {
            return handle.reporter.set_health(NAME, Health::failing(format!("{error:#}")));
        }
    };
    handle.reporter.set_health(NAME, Health::ok(path.display().to_string()));
    let (mut shared, mut stopping) = (Weak::<Feed>::new(), handle.stopping.clone());
    let on_connection = |stream, pid: Option<u32>| {
        let feed = shared.upgrade().unwrap_or_default();
        shared = Arc::downgrade(&feed);
        serve(
            stream,
            Principal::process(pid.unwrap_or_default()),
            handle.clone(),
            feed,
            owner.clone(),
        )
    };
    tokio::select! {
        () = unix_socket::accept(socket, on_connection) => {}
        _ = stopping.changed() => {}
    }
}

async fn serve(
    stream: UnixStream,
    who: Principal,
    handle: Handle,
    feed: Arc<Feed>,
    owner: Arc<str>,
) {
    let ((input, output), mut stopping) = (stream.into_split(), handle.stopping.clone());
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE);
    let lines = FramedRead::with_capacity(input, codec, 1024);
    let mut socket = LineSocket { lines, output, input_ended: false, hang_up: None };
    tokio::select! {
        biased;
        () = connection::serve(&mut socket, who, handle, feed, &owner) => {}
        _ = stopping.changed() => return,
    }
    // Closing on unread input would fail the client's write before it has read the last ack.
    let _ = socket.output.shutdown().await;
    let _ = timeout(
        Duration::from_secs(1),
        tokio::io::copy(socket.lines.get_mut(), &mut tokio::io::sink()),
    )
    .await;
}

struct LineSocket {
    lines: FramedRead<OwnedReadHalf, AnyDelimiterCodec>,
    output: OwnedWriteHalf,
    input_ended: bool,
    hang_up: Option<BoxFuture<'static, ()>>,
}

impl Transport for LineSocket {
    async fn receive(&mut self) -> Received {
        if self.input_ended {
            self.hang_up.get_or_insert_with(|| hang_up(self.output.as_ref())).await;
            return Received::HungUp;
        }
        match self.lines.next().await {
            Some(Ok(line)) => Received::Line(line.into()),
            Some(Err(AnyDelimiterCodecError::MaxChunkLengthExceeded)) => Received::TooLong,
            _ => {
                self.input_ended = true;
                Received::EndOfInput
            }
        }
    }

    /// Writes the pieces without copying them, so that a stalled reader costs no memory.
    async fn send(&mut self, mut pieces: &[impl AsRef<str>]) -> io::Result<()> {
        // The bytes of the first piece that are already written.
        let mut written = 0;
        while !pieces.is_empty() {
            self.output.writable().await?;
            let slices = pieces.iter().take(MAX_PIECES);
            let mut slices: Vec<_> =
                slices.map(|piece| IoSlice::new(piece.as_ref().as_bytes())).collect();
            slices[0].advance(written);
            match self.output.try_write_vectored(&slices) {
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
}

/// Completes when the client has closed both directions. A read cannot tell that from a half-close.
fn hang_up(socket: &UnixStream) -> BoxFuture<'static, ()> {
    // Uses a second descriptor, since waiting clears the readiness that writes depend on.
    let second = socket.as_fd().try_clone_to_owned();
    let wait = async {
        let socket = UnixStream::from_std(second?.into())?;
        while !socket.ready(Interest::WRITABLE).await?.is_write_closed() {
            let _ =
                socket.try_io(Interest::WRITABLE, || Err::<(), _>(ErrorKind::WouldBlock.into()));
        }
        io::Result::Ok(())
    };
    Box::pin(async {
        if let Err(error) = wait.await {
            tracing::debug!(%error, "cannot watch for a subscriber's end");
            std::future::pending().await
        }
    })
}
