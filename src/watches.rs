//! Watches folders that may not exist yet, or may go and come back.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use notify::{EventHandler, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

pub struct Watches {
    watcher: notify::Result<RecommendedWatcher>,
    /// With the inode that was watched, to notice a folder that has been replaced.
    watched: HashMap<PathBuf, u64>,
}

impl Watches {
    pub fn new(handler: impl EventHandler) -> Self {
        // Reads, our own among them, must not wake the daemon.
        let kinds = EventKindMask::CORE - EventKindMask::MODIFY_META;
        let config = notify::Config::default().with_event_kinds(kinds);
        Self { watcher: RecommendedWatcher::new(handler, config), watched: HashMap::new() }
    }

    /// Forgets a folder that was removed: its successor may get the same inode. Returns whether
    /// it was watched.
    pub fn forget(&mut self, folder: &Path) -> bool {
        let known = self.watched.remove(folder).is_some();
        if let (Ok(watcher), true) = (&mut self.watcher, known) {
            let _ = watcher.unwatch(folder);
        }
        known
    }

    /// Watches exactly these folders, or the nearest parent of one that is missing. Returns those
    /// that were added, where the caller must look again for what it may have missed.
    pub fn set(&mut self, folders: &[PathBuf]) -> Result<Vec<PathBuf>, String> {
        let existing = |folder: &Path| {
            let meta = folder.metadata().ok().filter(|meta| meta.is_dir())?;
            Some((folder.to_owned(), meta.ino()))
        };
        let ordered: Vec<_> =
            folders.iter().filter_map(|folder| folder.ancestors().find_map(existing)).collect();
        let wanted: HashMap<_, _> = ordered.iter().cloned().collect();
        let stale =
            self.watched.iter().filter(|&(folder, inode)| wanted.get(folder) != Some(inode));
        for folder in stale.map(|(folder, _)| folder.clone()).collect::<Vec<_>>() {
            self.forget(&folder);
        }
        let watcher = self.watcher.as_mut().map_err(|error| error.to_string())?;
        let (mut added, mut problem) = (Vec::new(), None);
        // In the order given, so that the last go without if watches run out.
        for (folder, inode) in ordered {
            if self.watched.contains_key(&folder) {
                continue;
            }
            match watcher.watch(&folder, RecursiveMode::NonRecursive) {
                Ok(()) => {
                    self.watched.insert(folder.clone(), inode);
                    added.push(folder);
                }
                // It has just gone, and its parent will tell.
                Err(_) if !folder.exists() => {}
                Err(error) => problem = Some(notify::Error::new(error.kind).to_string()),
            }
        }
        problem.map_or(Ok(added), Err)
    }
}
