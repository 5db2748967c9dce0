//! Reads the session registries.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use super::{Event, Now};
use crate::claude::registry::{self, Entry};
use crate::claude::transcript;
use crate::process;
use crate::protocol::Health;

#[derive(Default)]
pub struct Registries {
    /// Each registry's folder, and the Claude folder that it is in.
    folders: BTreeMap<PathBuf, PathBuf>,
    /// The Claude folders that were there at the last scan.
    present: BTreeSet<PathBuf>,
    /// The newest entry in each file, and its session's transcript.
    seen: HashMap<PathBuf, (Entry, PathBuf)>,
    /// Why the newest whole entry could not be understood.
    problem: Option<String>,
}

impl Registries {
    /// Returns whether it is new.
    pub fn add(&mut self, claude_dir: PathBuf) -> bool {
        self.folders.insert(registry::folder(&claude_dir), claude_dir).is_none()
    }

    pub fn remove(&mut self, claude_dir: &Path) {
        self.folders.remove(&registry::folder(claude_dir));
        self.seen.retain(|file, _| !file.starts_with(claude_dir));
    }

    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.folders.keys().cloned()
    }

    pub fn scan(&mut self, emit: &impl Fn(Event)) {
        let present = self.folders.values().filter(|dir| dir.exists()).cloned().collect();
        let before = std::mem::replace(&mut self.present, present);
        before.difference(&self.present).for_each(|dir| emit(Event::Vanished(dir.clone())));
        let files = self.folders().flat_map(fs::read_dir).flatten().flatten();
        for file in files.collect::<Vec<_>>() {
            self.changed(&file.path(), emit);
        }
    }

    /// Returns whether `file` is in a registry.
    pub fn changed(&mut self, file: &Path, emit: &impl Fn(Event)) -> bool {
        let Some(claude_dir) = file.parent().and_then(|folder| self.folders.get(folder)) else {
            return false;
        };
        let Some(Ok(bytes)) = registry::pid_of(file).map(|_| fs::read(file)) else {
            self.seen.remove(file);
            return true;
        };
        match Entry::parse(&bytes) {
            // A killed CLI leaves its file behind.
            Ok(entry) if !process::is_running(entry.pid, entry.proc_start.as_deref()) => {}
            Ok(entry)
                if !self.seen.contains_key(file) && process::tree::mark_of(entry.pid).is_some() => {
            }
            Ok(entry) => {
                self.problem = None;
                let path = match self.seen.get(file) {
                    Some((last, _)) if *last == entry => return true,
                    Some((last, path)) if last.session_id == entry.session_id => path.clone(),
                    _ => transcript::locate(claude_dir, &entry.cwd, &entry.session_id),
                };
                self.seen.insert(file.into(), (entry.clone(), path.clone()));
                let status_updated_at = entry.status_updated_at.or(Some(Now::read().wall));
                emit(Event::Registered(Box::new(Entry { status_updated_at, ..entry }), path));
            }
            Err(error) if error.is_data() => self.problem = Some(error.to_string()),
            // It is rewritten in place, and the rest of the write brings another event.
            Err(_) => {}
        }
        true
    }

    pub fn health(&self) -> Health {
        match &self.problem {
            Some(problem) => Health::failing(format!(
                "its format has changed ({problem}), so sessions are known from hooks alone"
            )),
            None => {
                let folders: Vec<_> = self.folders().map(|f| f.display().to_string()).collect();
                Health::ok(folders.join(", "))
            }
        }
    }
}
