//! Reads one Claude folder's registry of sessions.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::agents::claude::registry::{self, Entry};
use crate::model::{AgentEvent, AgentRequest, Mailbox, WatchRequest};
use crate::sys::clock::{self, Now};
use crate::sys::file_reader::{Report, Source};
use crate::sys::watcher::{Changes, Watch};
use crate::sys::{disk, process};

pub struct RegistrySource {
    claude_dir: PathBuf,
    requests: Mailbox<AgentRequest>,
    /// The Claude folder was there at the last scan.
    present: bool,
    /// The newest entry in each file, and since when it has had its status.
    seen: HashMap<PathBuf, (Entry, i64)>,
    /// Why the newest whole entry could not be understood.
    format_problem: Option<String>,
    unreadable: BTreeMap<PathBuf, String>,
}

impl RegistrySource {
    pub fn new(claude_dir: PathBuf, requests: Mailbox<AgentRequest>) -> Self {
        let (seen, unreadable) = Default::default();
        Self { claude_dir, requests, present: false, seen, format_problem: None, unreadable }
    }

    fn read_entry(&mut self, file: &Path, events: &mut Vec<AgentEvent>) {
        self.unreadable.remove(file);
        // A link could lead to a mount that hangs, and hold up every session in this folder.
        let read = match file.is_symlink() {
            true => Err(io::Error::other("it is not a plain file")),
            false => disk::read(file),
        };
        let bytes = match read {
            Ok(bytes) => bytes,
            Err(error) => {
                self.seen.remove(file);
                if error.kind() != ErrorKind::NotFound {
                    self.unreadable.insert(file.into(), disk::cannot_read(file, &error));
                }
                return;
            }
        };
        let is_own = |entry: &Entry| process::tree::mark_of(entry.pid).is_some();
        match Entry::parse(&bytes) {
            // A killed CLI leaves its file behind.
            Ok(entry) if !process::is_running(entry.pid, entry.proc_start.as_deref()) => {}
            Ok(entry) if !self.seen.contains_key(file) && is_own(&entry) => {}
            Ok(entry) => {
                self.format_problem = None;
                let since = match (self.seen.get(file), entry.status_updated_at) {
                    (Some((last, _)), _) if *last == entry => return,
                    (_, None) => Now::read().event_time(),
                    (Some((last, since)), stamp) if last.status_updated_at == stamp => *since,
                    // The entry changed after the last read, even if the clock was set back.
                    (Some((last, _)), stamp) if last.status_updated_at > stamp => {
                        Now::read().event_time()
                    }
                    (_, Some(stamp)) => clock::event_time(stamp),
                };
                self.seen.insert(file.into(), (entry.clone(), since));
                let status = entry.into_status(self.claude_dir.clone(), since);
                events.push(AgentEvent::Status(Box::new(status)));
            }
            Err(error) if error.is_data() => {
                self.format_problem = Some(format!(
                    "its format has changed ({error}), so sessions are known from hooks alone"
                ));
            }
            // The file is rewritten in place, and the rest of the write brings another event.
            Err(_) => {}
        }
    }
}

impl Source for RegistrySource {
    type Event = AgentEvent;

    fn path(&self) -> PathBuf {
        registry::folder(&self.claude_dir)
    }

    fn read(
        &mut self,
        mut changes: Changes,
        watch: &mut Watch,
        events: &mut Vec<AgentEvent>,
    ) -> Report {
        let folder = self.path();
        if changes.listing {
            watch.set(std::slice::from_ref(&folder), || vec![folder.clone()]);
            if std::mem::replace(&mut self.present, self.claude_dir.exists()) && !self.present {
                let gone = WatchRequest::LoginGone(self.claude_dir.clone());
                self.requests.tell(AgentRequest::Watch(gone));
            }
            self.unreadable.clear();
            match fs::read_dir(&folder) {
                Ok(files) => changes.paths.extend(files.flatten().map(|file| file.path())),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => {
                    _ = self.unreadable.insert(folder.clone(), disk::cannot_read(&folder, &error))
                }
            }
        }
        for file in changes.paths.iter().filter(|file| registry::pid_of(file).is_some()) {
            self.read_entry(file, events);
        }
        let problem = self.format_problem.as_ref().or(self.unreadable.values().next()).cloned();
        Report { problem, skipped_lines: 0 }
    }
}
