//! The daemon's end of a runner: starts or adopts it, and finds out how it ended.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use super::attempt::Folder;
use super::runner::ROLE;
use super::wire::{Exit, FromRunner, Spec, ToRunner};
use crate::clock;
use crate::lines::Line;
use crate::process::{detach, tree};
use crate::protocol::{Reason, TaskId};

/// A runner that has not obeyed a cancel by then is frozen.
const CANCEL_LIMIT: Duration = Duration::from_secs(10);

pub struct Link {
    pub task: TaskId,
    pub mark: String,
    pub folder: Folder,
    pub socket: PathBuf,
    /// `None` adopts a runner that an earlier daemon started.
    pub spec: Option<Box<Spec>>,
    /// Closing it lets go of a runner that has not been told to go.
    pub orders: mpsc::UnboundedReceiver<ToRunner>,
}

pub enum Heard {
    Said(FromRunner),
    /// With no exit if it never sent the prompt.
    Gone(Option<Exit>),
}

impl Link {
    pub async fn attend(mut self, runtime: PathBuf, tell: impl Fn(Heard)) {
        let (mut line, mut going) = (None, self.spec.is_none());
        if let Some(spec) = self.spec.take() {
            match detach::spawn(ROLE, &self.mark, &runtime).await {
                Ok(stream) => line.insert(Line::new(stream)).send(&spec),
                Err(error) => {
                    return tell(Heard::Said(FromRunner::CannotStart(format!(
                        "cannot start its runner: {error}"
                    ))));
                }
            }
        }
        let (mut give_up_at, mut stop, mut pause) = (None, None, Duration::from_millis(5));
        while line.is_some() || going && self.folder.has_runner() {
            tokio::select! {
                Some(said) = OptionFuture::from(line.as_mut().map(Line::next)) => match said {
                    Some(said) => tell(Heard::Said(said)),
                    None => line = None,
                },
                order = self.orders.recv() => {
                    let Some(order) = order else { return };
                    line.iter().for_each(|line| line.send(&order));
                    going |= matches!(order, ToRunner::Go);
                    if let ToRunner::Stop(reason) = order {
                        stop = Some(order);
                        give_up_at = (reason == Reason::Cancelled).then(|| Instant::now() + CANCEL_LIMIT);
                    }
                }
                () = sleep(pause), if line.is_none() => {
                    pause = (pause * 2).min(Duration::from_secs(2));
                    line = UnixStream::connect(&self.socket).await.ok().map(Line::new);
                    line.iter().zip(&stop).for_each(|(line, stop)| line.send(stop));
                }
                Some(()) = OptionFuture::from(give_up_at.map(sleep_until)) => {
                    let mark = self.mark.clone();
                    let _ = spawn_blocking(move || tree::end(&mark)).await;
                    give_up_at = None;
                }
            }
        }
        let exit = spawn_blocking(move || going.then(|| self.evidence()).flatten()).await;
        tell(Heard::Gone(exit.ok().flatten()));
    }

    fn evidence(&self) -> Option<Exit> {
        let _ = std::fs::remove_file(&self.socket);
        self.folder.read_exit().or_else(|| {
            self.folder.log().exists().then(|| Exit {
                reason: Some(Reason::Killed),
                message: Some("its runner was killed, or the machine stopped".into()),
                acted: true,
                survivors: tree::end(&self.mark),
                ended_at: clock::now(),
                ..Exit::default()
            })
        })
    }
}
