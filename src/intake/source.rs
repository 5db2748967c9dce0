//! Keeps one source of events read. Each has its own task and threads, so one that hangs costs the
//! others nothing.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{Notify, mpsc};

use super::Event;
use crate::sys::backoff::Backoff;
use crate::sys::disk;
use crate::sys::watcher::{Changes, Watch};

/// Files that belong together, such as one session's transcripts.
pub trait Source: Send + 'static {
    /// What `status` names if a read hangs.
    fn path(&self) -> PathBuf;

    /// Reads what has changed, on a thread that may block.
    fn read(&mut self, changes: Changes, watch: &mut Watch, events: &mut Vec<Event>) -> Report;
}

/// A source's part of the daemon's health.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub problem: Option<String>,
    pub skipped_lines: usize,
}

/// The changes that a source has yet to read. They are merged, so none piles up behind a hung read.
#[derive(Default)]
pub struct Unread {
    changes: Mutex<Option<Changes>>,
    arrived: Notify,
}

impl Unread {
    pub fn add(&self, changes: Changes) {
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

/// Reads the source now and after each change. `report` is called once a read's events are sent.
pub async fn keep_read(
    source: impl Source,
    watch: Watch,
    unread: Arc<Unread>,
    events: mpsc::Sender<Event>,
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
