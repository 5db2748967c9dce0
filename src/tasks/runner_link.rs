//! The daemon's end of a runner: starts or adopts it, and finds out how it ended.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use super::attempt::Folder;
use super::preflight::Failure;
use super::runner::ROLE;
use super::runner_messages::{Exit, FromRunner, Spec, ToRunner};
use crate::model::{Reason, TaskId};
use crate::sys::json_lines::Line;
use crate::sys::process::{detach, tree};
use crate::sys::{clock, disk};

/// A runner that has not obeyed a cancel within this time counts as frozen.
const CANCEL_LIMIT: Duration = Duration::from_secs(10);

pub struct RunnerLink {
    pub task: TaskId,
    pub mark: String,
    pub folder: Folder,
    pub socket: PathBuf,
    pub begin: Begin,
    /// Whether the attempt's session can be resumed. It may block.
    pub has_saved: Box<dyn FnOnce() -> bool + Send>,
    /// Closing this channel dismisses a runner that has not been sent `Go`.
    pub to_runner: mpsc::UnboundedReceiver<ToRunner>,
}

/// Reads the task's paths, so it may block.
pub type Prepare = Box<dyn FnOnce() -> Result<Spec, Failure> + Send>;

pub enum Begin {
    /// Connects to a runner that an earlier daemon started.
    Adopt,
    Start(Prepare),
    /// Starts no runner, and only finds out whether the task's paths respond.
    Check(Prepare),
}

pub enum LinkEvent {
    Said(FromRunner),
    PathsRespond,
    PathHangs(String),
    /// The runner has ended. There is no exit record if it never sent the prompt.
    Gone {
        exit: Option<Exit>,
        saved: bool,
    },
}

/// Returns the connection to a new runner, or why there is none.
async fn start(
    prepare: Prepare,
    runs: bool,
    mark: &str,
    runtime: &Path,
) -> Result<Line, LinkEvent> {
    let cannot_start = |why| LinkEvent::Said(FromRunner::CannotStart(why));
    let spec = match disk::on_own_thread(prepare).await.map_err(Failure::from).flatten() {
        Ok(spec) if runs => spec,
        Ok(_) => return Err(LinkEvent::PathsRespond),
        Err(Failure::Hung(why)) => return Err(LinkEvent::PathHangs(why)),
        Err(Failure::Refused(refusal)) => return Err(cannot_start(refusal.message)),
    };
    let stream = detach::spawn(ROLE, mark, runtime).await;
    let line = Line::new(
        stream.map_err(|error| cannot_start(format!("cannot start its runner: {error}")))?,
    );
    line.send(&spec);
    Ok(line)
}

impl RunnerLink {
    pub async fn run(mut self, runtime: PathBuf, tell: impl Fn(LinkEvent)) {
        let (mut going, runs) =
            (matches!(self.begin, Begin::Adopt), matches!(self.begin, Begin::Start(_)));
        let mut line = match self.begin {
            Begin::Adopt => None,
            Begin::Start(prepare) | Begin::Check(prepare) => {
                match start(prepare, runs, &self.mark, &runtime).await {
                    Ok(line) => Some(line),
                    Err(why) => return tell(why),
                }
            }
        };
        let (mut give_up_at, mut stop, mut pause) = (None, None, Duration::from_millis(5));
        while line.is_some() || going && self.folder.has_runner() {
            tokio::select! {
                Some(said) = OptionFuture::from(line.as_mut().map(Line::next)) => match said {
                    Some(said) => tell(LinkEvent::Said(said)),
                    None => line = None,
                },
                message = self.to_runner.recv() => {
                    let Some(message) = message else { return };
                    line.iter().for_each(|line| line.send(&message));
                    going |= matches!(message, ToRunner::Go);
                    if let ToRunner::Stop(reason) = message {
                        stop = Some(message);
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
        let Self { folder, socket, mark, has_saved, .. } = self;
        let exit =
            spawn_blocking(move || going.then(|| evidence(&folder, &socket, &mark)).flatten());
        let exit = exit.await.ok().flatten();
        let saved = exit.is_some() && disk::on_own_thread(has_saved).await.unwrap_or(true);
        tell(LinkEvent::Gone { exit, saved });
    }
}

fn evidence(folder: &Folder, socket: &Path, mark: &str) -> Option<Exit> {
    let _ = std::fs::remove_file(socket);
    folder.read_exit().or_else(|| {
        folder.log().exists().then(|| Exit {
            reason: Some(Reason::Killed),
            message: Some("its runner was killed, or the machine stopped".into()),
            acted: true,
            survivors: tree::end(mark),
            ended_at: clock::now(),
            ..Exit::default()
        })
    })
}
