//! The thread that reads Claude Code's files, so that a slow disk never delays an answer.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use notify::EventKind;
use notify::event::{CreateKind, ModifyKind};

use super::Event;
use super::follower::Follower;
use super::registry::Registries;
use crate::claude::{project, transcript};
use crate::protocol::Health;
use crate::watches::Watches;

/// Only while some folder cannot be watched.
const POLL: std::time::Duration = std::time::Duration::from_secs(1);

/// What the reader is asked to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Wish {
    Registry {
        claude_dir: PathBuf,
    },
    Forget {
        claude_dir: PathBuf,
    },
    Follow {
        session_id: String,
        transcript: PathBuf,
        started_at: i64,
    },
    Unfollow {
        session_id: String,
    },
    Branch {
        cwd: String,
    },
    /// Send [`Event::Edited`] whenever one of these files changes.
    Watch(Vec<PathBuf>),
    /// The folders to watch for the ledger, besides those of live sessions.
    Transcripts(Vec<PathBuf>),
    /// Answered with [`Event::Synced`].
    Sync,
}

enum Job {
    Wish(Wish),
    Changed(notify::Result<notify::Event>),
    Poll,
}

pub struct Files(mpsc::Sender<Job>);

impl Files {
    /// `stir` hears of each path that may have changed, and `None` when any may have.
    pub fn spawn(
        home: Arc<Path>,
        events: tokio::sync::mpsc::Sender<Event>,
        stir: impl Fn(Option<Vec<PathBuf>>) + Send + 'static,
        alive: impl Send + 'static,
    ) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let changes = jobs.clone();
        std::thread::Builder::new().name("files".into()).spawn(move || {
            let _alive = alive;
            let mut reader = Reader {
                watches: Watches::new(move |change| _ = changes.send(Job::Changed(change))),
                registries: Registries::default(),
                follower: Follower::new(home),
                unwatched: None,
                overflows: 0,
                transcripts: Vec::new(),
                stir: Box::new(stir),
                singles: BTreeMap::new(),
                health: HashMap::new(),
            };
            let mut poll_at = std::time::Instant::now();
            loop {
                let wait = reader
                    .unwatched
                    .as_ref()
                    .map(|_| poll_at.saturating_duration_since(std::time::Instant::now()));
                let first = match queue.recv_timeout(wait.unwrap_or(std::time::Duration::MAX)) {
                    Ok(job) => job,
                    Err(mpsc::RecvTimeoutError::Timeout) => {
                        poll_at = std::time::Instant::now() + POLL;
                        Job::Poll
                    }
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                };
                let batch = std::iter::once(first).chain(queue.try_iter().take(4096));
                reader.work(batch, &|event| _ = events.blocking_send(event));
            }
        })?;
        Ok(Self(jobs))
    }

    pub fn wish(&self, wish: Wish) {
        let _ = self.0.send(Job::Wish(wish));
    }
}

struct Reader {
    watches: Watches,
    registries: Registries,
    follower: Follower,
    /// Files that are watched for their own sake, each with where its symlinks lead.
    singles: BTreeMap<PathBuf, PathBuf>,
    /// Why some folder could not be watched.
    unwatched: Option<String>,
    /// How often the kernel has dropped events.
    overflows: usize,
    transcripts: Vec<PathBuf>,
    stir: Box<dyn Fn(Option<Vec<PathBuf>>)>,
    health: HashMap<&'static str, Health>,
}

impl Reader {
    fn work(&mut self, batch: impl Iterator<Item = Job>, emit: &impl Fn(Event)) {
        let (mut changed, mut branches) = (BTreeSet::new(), BTreeSet::new());
        let (mut rescan, mut blind, mut edited, mut syncs) = (false, false, false, 0);
        for job in batch {
            match job {
                Job::Wish(Wish::Registry { claude_dir }) => {
                    rescan |= self.registries.add(claude_dir)
                }
                Job::Wish(Wish::Forget { claude_dir }) => {
                    self.registries.remove(&claude_dir);
                    rescan = true;
                }
                Job::Wish(Wish::Follow { session_id, transcript, started_at }) => {
                    self.follower.follow(session_id, transcript, started_at);
                    rescan = true;
                }
                Job::Wish(Wish::Unfollow { session_id }) => {
                    self.follower.unfollow(&session_id);
                    rescan = true;
                }
                Job::Wish(Wish::Branch { cwd }) => _ = branches.insert(cwd),
                Job::Wish(Wish::Watch(files)) => {
                    let resolve =
                        |file: PathBuf| (file.clone(), file.canonicalize().unwrap_or(file));
                    let singles = files.into_iter().map(resolve).collect();
                    let fresh = std::mem::replace(&mut self.singles, singles) != self.singles;
                    // An edit just before its watch was added would be missed.
                    (rescan, edited) = (rescan || fresh, edited || fresh);
                }
                Job::Wish(Wish::Transcripts(folders)) => {
                    (self.transcripts, rescan) = (folders, true)
                }
                Job::Wish(Wish::Sync) => syncs += 1,
                Job::Changed(Ok(change)) if change.need_rescan() => {
                    tracing::warn!("inotify's queue overflowed; rescanning");
                    (self.overflows, blind) = (self.overflows + 1, true);
                }
                Job::Changed(Ok(change)) => {
                    rescan |= self.reshapes(&change);
                    changed.extend(change.paths);
                }
                Job::Changed(Err(_)) | Job::Poll => blind = true,
            }
        }
        if rescan || blind {
            self.rescan(emit);
        }
        if blind {
            edited = true;
            (self.stir)(None);
        }
        let is_counted =
            |path: &&PathBuf| self.transcripts.iter().any(|folder| path.starts_with(folder));
        let stirred: Vec<_> = changed.iter().filter(is_counted).cloned().collect();
        if !stirred.is_empty() {
            (self.stir)(Some(stirred));
        }
        let singles = || self.singles.iter().flat_map(|(file, target)| [file, target]);
        if edited || changed.iter().any(|path| singles().any(|file| file.starts_with(path))) {
            emit(Event::Edited);
        }
        for path in changed {
            let _ = self.registries.changed(&path, emit) || self.follower.changed(&path, emit);
        }
        for cwd in branches {
            emit(Event::Branch { branch: project::branch(cwd.as_ref()), cwd });
        }
        self.report(emit);
        (0..syncs).for_each(|_| emit(Event::Synced));
    }

    /// Whether there may now be other folders to watch, or other files to follow.
    fn reshapes(&mut self, change: &notify::Event) -> bool {
        let any = |test: fn(&Path) -> bool| change.paths.iter().any(|path| test(path));
        match change.kind {
            EventKind::Create(CreateKind::File) => {
                any(|path| transcript::agent_of(path).is_some() || path.is_dir())
            }
            EventKind::Create(_) => true,
            EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)) => {
                let lost = change.paths.iter().filter(|path| self.watches.forget(path)).count();
                lost > 0 || any(Path::is_dir)
            }
            _ => false,
        }
    }

    fn rescan(&mut self, emit: &impl Fn(Event)) {
        // Until it holds still: a folder made just before its parent was watched sends no event.
        self.unwatched = loop {
            let mut folders: Vec<_> = self.registries.folders().collect();
            folders.extend(self.follower.folders());
            let singles =
                self.singles.iter().flat_map(|(file, target)| [file.parent(), target.parent()]);
            folders.extend(singles.flatten().map(Path::to_owned));
            folders.extend_from_slice(&self.transcripts);
            match self.watches.set(&folders) {
                Ok(added) if !added.is_empty() => (self.stir)(Some(added)),
                result => break result.err(),
            }
        };
        self.registries.scan(emit);
        self.follower.scan(emit);
    }

    fn report(&mut self, emit: &impl Fn(Event)) {
        let watches = match (&self.unwatched, self.overflows) {
            (Some(error), _) => Health::failing(format!(
                "cannot watch every folder ({error}), so they are rescanned each second"
            )),
            (None, 0) => Health::ok("every change is heard"),
            (None, n) => Health::ok(format!(
                "rescanned after {} of inotify's queue",
                crate::text::count(n, "overflow")
            )),
        };
        let parts = [
            ("registry", self.registries.health()),
            ("transcripts", self.follower.health()),
            ("watches", watches),
        ];
        for (name, health) in parts {
            if self.health.insert(name, health.clone()).as_ref() != Some(&health) {
                emit(Event::Health(name, health));
            }
        }
    }
}
