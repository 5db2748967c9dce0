//! Reads files whenever they change. Each reader has its own task and threads, so one that hangs
//! costs the others nothing.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::sys::backoff::Backoff;
use crate::sys::disk;
use crate::sys::watcher::{Changes, Watch, Watcher};

/// Files that belong together, such as one session's transcripts.
pub trait Source: Send + 'static {
    type Event: Send;

    /// What `status` names if a read hangs.
    fn path(&self) -> PathBuf;

    /// Reads what has changed, on a thread that may block.
    fn read(
        &mut self,
        changes: Changes,
        watch: &mut Watch,
        events: &mut Vec<Self::Event>,
    ) -> Report;
}

/// A source's part of the daemon's health.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub problem: Option<String>,
    pub skipped_lines: usize,
}

/// The changes that a source has yet to read. They are merged, so none piles up behind a hung read.
#[derive(Default)]
struct Unread {
    changes: Mutex<Option<Changes>>,
    arrived: Notify,
}

impl Unread {
    fn add(&self, changes: Changes) {
        let mut unread = self.changes.lock().unwrap_or_else(PoisonError::into_inner);
        unread.get_or_insert_default().merge(changes);
        self.arrived.notify_one();
    }

    async fn take(&self) -> Changes {
        loop {
            if let Some(changes) =
                self.changes.lock().unwrap_or_else(PoisonError::into_inner).take()
            {
                return changes;
            }
            self.arrived.notified().await;
        }
    }
}

/// Reads its source at once and after each change, until it is dropped.
pub struct FileReader {
    pub path: PathBuf,
    unread: Arc<Unread>,
    _task: AbortOnDropHandle<()>,
}

impl FileReader {
    /// `report` is called once a read's events are sent.
    pub fn start<S: Source>(
        source: S,
        watcher: &Arc<Watcher>,
        events: mpsc::Sender<S::Event>,
        on_change: impl Fn(&Changes) + Send + Sync + 'static,
        report: impl FnMut(Report) + Send + 'static,
    ) -> Self {
        let (path, unread) = (source.path(), Arc::<Unread>::default());
        let arrivals = unread.clone();
        let watch = watcher.watch(move |changes| {
            on_change(&changes);
            arrivals.add(changes);
        });
        let task = tokio::spawn(keep_reading(source, watch, unread.clone(), events, report));
        Self { path, unread, _task: AbortOnDropHandle::new(task) }
    }

    /// Only sends a signal whenever the file may have changed.
    pub fn signal_edits(file: PathBuf, watcher: &Arc<Watcher>, edits: mpsc::Sender<()>) -> Self {
        Self::start(EditedFile(file), watcher, edits, |_| {}, drop)
    }

    pub fn read_again(&self) {
        self.unread.add(Changes::everything());
    }
}

struct EditedFile(PathBuf);

impl Source for EditedFile {
    type Event = ();

    fn path(&self) -> PathBuf {
        self.0.clone()
    }

    fn read(&mut self, _: Changes, watch: &mut Watch, events: &mut Vec<()>) -> Report {
        let files = [self.0.clone(), self.0.canonicalize().unwrap_or(self.0.clone())];
        watch.set(&files, || files.iter().filter_map(|file| Some(file.parent()?.into())).collect());
        // Signal the first time too, or an edit just before the watch began would be missed.
        events.push(());
        Report::default()
    }
}

async fn keep_reading<S: Source>(
    source: S,
    watch: Watch,
    unread: Arc<Unread>,
    events: mpsc::Sender<S::Event>,
    mut report: impl FnMut(Report),
) {
    let (path, state) = (source.path(), Arc::new(Mutex::new((source, watch))));
    let (mut changes, mut backoff) = (Changes::everything(), Backoff::default());
    loop {
        let state = state.clone();
        let read = disk::run(&path, move || {
            let (source, watch) = &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
            let mut found = Vec::new();
            (source.read(changes, watch, &mut found), found)
        });
        changes = match read.await {
            Ok((outcome, found)) => {
                for event in found {
                    let _ = events.send(event).await;
                }
                report(outcome);
                backoff = Backoff::default();
                unread.take().await
            }
            Err(error) => {
                report(Report {
                    problem: Some(disk::cannot_read(&path, &error)),
                    skipped_lines: 0,
                });
                tokio::time::sleep(backoff.next()).await;
                Changes::everything()
            }
        };
    }
}
