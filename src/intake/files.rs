//! Starts and stops the readers of Claude Code's files, and sums up their health.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::Event;
use super::follower::Follower;
use super::project::Project;
use super::registry::Registry;
use super::source::{self, Report, Source, Unread};
use crate::agents::claude::{registry, transcript};
use crate::model::Health;
use crate::sys::disk;
use crate::sys::watcher::{Changes, Watch, Watcher, WatcherStatus};
use crate::text::count;

/// What is to be read.
#[derive(Clone, Debug, PartialEq)]
pub enum Wish {
    Registry {
        claude_dir: PathBuf,
    },
    Forget {
        claude_dir: PathBuf,
    },
    /// Answered with [`Event::Located`].
    Locate {
        session_id: String,
        claude_dir: PathBuf,
        cwd: String,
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
        session_id: String,
        cwd: String,
    },
    /// Send [`Event::Edited`] whenever one of these files changes.
    Watch(Vec<PathBuf>),
    /// Answered with [`Event::Synced`].
    Sync,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    /// By its Claude folder.
    Registry(PathBuf),
    /// These two are by their session's id.
    Transcript(String),
    Project(String),
    Settings(PathBuf),
}

struct Reader {
    path: PathBuf,
    unread: Arc<Unread>,
    _task: AbortOnDropHandle<()>,
}

/// Holds every registry, and each other source that has something to report.
type Reports = BTreeMap<Key, Report>;

pub struct Files {
    home: Arc<Path>,
    watcher: Arc<Watcher>,
    events: mpsc::Sender<Event>,
    on_transcript_change: Arc<dyn Fn(Changes) + Send + Sync>,
    readers: HashMap<Key, Reader>,
    reports: watch::Sender<Reports>,
    /// Counts the sources whose first read is not done.
    first_reads: TaskTracker,
}

impl Files {
    /// `on_transcript_change` hears of each change to a live session's transcripts.
    pub fn new(
        home: Arc<Path>,
        watcher: Arc<Watcher>,
        events: mpsc::Sender<Event>,
        on_transcript_change: impl Fn(Changes) + Send + Sync + 'static,
    ) -> Self {
        let (reports, first_reads) = (watch::Sender::default(), TaskTracker::new());
        first_reads.close();
        tokio::spawn(report_health(reports.subscribe(), watcher.condition(), events.clone()));
        let on_transcript_change = Arc::new(on_transcript_change);
        Self {
            home,
            watcher,
            events,
            on_transcript_change,
            readers: HashMap::new(),
            reports,
            first_reads,
        }
    }

    pub fn wish(&mut self, wish: Wish) {
        let events = self.events.clone();
        match wish {
            Wish::Registry { claude_dir } => {
                self.start(Key::Registry(claude_dir.clone()), Registry::new(claude_dir))
            }
            Wish::Forget { claude_dir } => self.stop(&Key::Registry(claude_dir)),
            Wish::Locate { session_id, claude_dir, cwd } => {
                self.first_reads.spawn(async move {
                    let (usual, id) = (
                        transcript::usual_path(&claude_dir, &cwd, &session_id),
                        session_id.clone(),
                    );
                    let found =
                        disk::run(&usual, move || transcript::locate(&claude_dir, &cwd, &id));
                    let transcript = found.await.unwrap_or(usual);
                    let _ = events.send(Event::Located { session_id, transcript }).await;
                });
            }
            Wish::Follow { session_id, transcript, started_at } => {
                let paths = [transcript::agents_folder(&transcript), transcript.clone()].into();
                (self.on_transcript_change)(Changes { paths, ..Changes::default() });
                let follower =
                    Follower::new(self.home.clone(), session_id.clone(), transcript, started_at);
                self.start(Key::Transcript(session_id), follower);
            }
            Wish::Unfollow { session_id } => {
                self.stop(&Key::Transcript(session_id.clone()));
                self.stop(&Key::Project(session_id));
            }
            Wish::Branch { session_id, cwd } => {
                let key = Key::Project(session_id);
                match self.readers.get(&key).filter(|reader| reader.path == Path::new(&cwd)) {
                    Some(reader) => reader.unread.add(Changes::everything()),
                    None => self.start(key, Project { cwd }),
                }
            }
            Wish::Watch(files) => {
                self.readers
                    .retain(|key, _| !matches!(key, Key::Settings(file) if !files.contains(file)));
                for file in files {
                    if !self.readers.contains_key(&Key::Settings(file.clone())) {
                        self.start(Key::Settings(file.clone()), SettingsFile(file));
                    }
                }
            }
            Wish::Sync => {
                let first_reads = self.first_reads.clone();
                tokio::spawn(async move {
                    first_reads.wait().await;
                    let _ = events.send(Event::Synced).await;
                });
            }
        }
    }

    fn start(&mut self, key: Key, source: impl Source) {
        self.stop(&key);
        if matches!(key, Key::Registry(_)) {
            self.reports.send_modify(|reports| _ = reports.insert(key.clone(), Report::default()));
        }
        let (path, unread) = (source.path(), Arc::<Unread>::default());
        let also = matches!(key, Key::Transcript(_)).then(|| self.on_transcript_change.clone());
        let arrivals = unread.clone();
        let watch = self.watcher.watch(move |changes| {
            also.iter().for_each(|also| also(changes.clone()));
            arrivals.add(changes);
        });
        let (reports, own_key) = (self.reports.clone(), key.clone());
        let (mut first_read, mut last) = (Some(self.first_reads.token()), Report::default());
        let report = move |report: Report| {
            first_read.take();
            if report != last {
                last = report.clone();
                reports.send_modify(|reports| _ = reports.insert(own_key.clone(), report));
            }
        };
        let reading = source::keep_read(source, watch, unread.clone(), self.events.clone(), report);
        let _task = AbortOnDropHandle::new(tokio::spawn(reading));
        self.readers.insert(key, Reader { path, unread, _task });
    }

    fn stop(&mut self, key: &Key) {
        self.readers.remove(key);
        self.reports.send_if_modified(|reports| reports.remove(key).is_some());
    }
}

/// The config, or a settings file that holds the hooks. Others read it.
struct SettingsFile(PathBuf);

impl Source for SettingsFile {
    fn path(&self) -> PathBuf {
        self.0.clone()
    }

    fn read(&mut self, _: Changes, watch: &mut Watch, events: &mut Vec<Event>) -> Report {
        let files = [self.0.clone(), self.0.canonicalize().unwrap_or(self.0.clone())];
        watch.set(&files, || {
            files.iter().filter_map(|file| file.parent().map(Into::into)).collect()
        });
        // Also the first time, since an edit just before the watch was added would be missed.
        events.push(Event::Edited);
        Report::default()
    }
}

async fn report_health(
    mut reports: watch::Receiver<Reports>,
    mut watches: watch::Receiver<WatcherStatus>,
    events: mpsc::Sender<Event>,
) {
    loop {
        let parts = health(&reports.borrow_and_update(), &watches.borrow_and_update());
        for (name, health) in parts {
            let _ = events.send(Event::Health(name, health)).await;
        }
        tokio::select! {
            Ok(()) = reports.changed() => {}
            Ok(()) = watches.changed() => {}
            else => return,
        }
    }
}

fn health(reports: &Reports, watches: &WatcherStatus) -> [(&'static str, Health); 4] {
    let failing = |is_part: fn(&Key) -> bool| {
        let of_part = reports.iter().filter(|(key, _)| is_part(key));
        let mut problems: Vec<_> =
            of_part.filter_map(|(_, report)| report.problem.as_deref()).collect();
        problems.dedup();
        (!problems.is_empty()).then(|| Health::failing(problems.join("; ")))
    };
    let folders = reports.keys().filter_map(|key| match key {
        Key::Registry(claude_dir) => Some(registry::folder(claude_dir).display().to_string()),
        _ => None,
    });
    let registries = Health::ok(folders.collect::<Vec<_>>().join(", "));
    let transcripts = Health::ok(match reports.values().map(|report| report.skipped_lines).sum() {
        0 => "following live sessions".into(),
        lines => format!("skipped {} that could not be read", count(lines, "line")),
    });
    let projects = Health::ok("reading live sessions' branches and rules");
    let watches = match (&watches.problem, watches.overflows) {
        (Some(error), _) => Health::failing(format!(
            "cannot watch every folder ({error}), so they are rescanned each second"
        )),
        (None, 0) => Health::ok("every change is heard"),
        (None, n) => {
            Health::ok(format!("rescanned after {} of inotify's queue", count(n, "overflow")))
        }
    };
    [
        ("registry", failing(|key| matches!(key, Key::Registry(_))).unwrap_or(registries)),
        ("transcripts", failing(|key| matches!(key, Key::Transcript(_))).unwrap_or(transcripts)),
        ("folders", failing(|key| matches!(key, Key::Project(_))).unwrap_or(projects)),
        ("watches", watches),
    ]
}
