//! Typed JSON lines, both ways, between the daemon and its helpers.

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

pub type Reader<R> = FramedRead<R, AnyDelimiterCodec>;

pub fn reader<R: AsyncRead>(input: R) -> Reader<R> {
    FramedRead::new(input, AnyDelimiterCodec::new(b"\n".into(), Vec::new()))
}

/// Sending never waits for the other side. Dropping it closes the output, once all is written.
pub struct Writer(mpsc::UnboundedSender<String>, JoinHandle<()>);

impl Writer {
    pub fn new(mut output: impl AsyncWrite + Unpin + Send + 'static) -> Self {
        let (sender, mut lines) = mpsc::unbounded_channel::<String>();
        let writing = tokio::spawn(async move {
            while let Some(line) = lines.recv().await
                && output.write_all(line.as_bytes()).await.is_ok()
            {}
        });
        Self(sender, writing)
    }

    pub fn send(&self, value: &impl Serialize) {
        let _ = self.0.send(serde_json::to_string(value).unwrap_or_default() + "\n");
    }
}

pub struct Line {
    input: Reader<OwnedReadHalf>,
    output: Writer,
}

impl Line {
    pub fn new(stream: UnixStream) -> Self {
        let (input, output) = stream.into_split();
        Self { input: reader(input), output: Writer::new(output) }
    }

    pub fn send(&self, value: &impl Serialize) {
        self.output.send(value);
    }

    /// Skips what it does not understand, since the two ends may be of different versions.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            if let Ok(value) = serde_json::from_slice(&self.input.next().await?.ok()?) {
                return Some(value);
            }
        }
    }

    /// Waits a moment for all to be written.
    pub async fn close(self) {
        let Writer(sender, writing) = self.output;
        drop(sender);
        let _ = tokio::time::timeout(std::time::Duration::from_secs(2), writing).await;
    }
}
