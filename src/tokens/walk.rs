//! Finds transcripts, and the folders in which the next lines are likeliest.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::model::CallFormat;
use crate::sys::disk;
use crate::sys::tail::Stamp;

/// All of a user's programs share the watch limit. Live sessions' folders are watched as well.
const MAX_PROJECTS: usize = 128;
const MAX_SUBFOLDERS: usize = 32;

pub type Format = &'static dyn CallFormat;

pub struct TranscriptFile {
    pub path: PathBuf,
    pub format: Format,
    /// How many of the path's last parts lie under its root.
    depth: usize,
    pub stamp: Stamp,
    pub size: u64,
    /// Epoch milliseconds.
    pub modified: i64,
    /// Orders an original before its fork. A restored backup keeps only its modification time.
    pub born: SystemTime,
}

impl TranscriptFile {
    pub fn relative(&self) -> PathBuf {
        self.path.iter().skip(self.path.iter().count() - self.depth).collect()
    }
}

#[derive(Default)]
pub struct Walk {
    pub files: Vec<TranscriptFile>,
    /// Each folder, with its depth and the time of the last change in it.
    folders: Vec<(PathBuf, usize, SystemTime)>,
    pub problem: Option<String>,
    /// The paths that hang, which the walk skips.
    pub hung: BTreeSet<PathBuf>,
}

impl Walk {
    /// Takes in a file or a folder at or under `root`.
    pub fn visit(&mut self, root: &Path, format: Format, path: &Path) {
        if self.hung.contains(path) {
            return;
        }
        let depth = path.iter().count() - root.iter().count();
        if let Some(changed) = self.entry(path.into(), path.metadata(), format, depth) {
            let parents = path.ancestors().skip(1).zip((1..depth).rev());
            self.folders.extend(parents.map(|(folder, depth)| (folder.into(), depth, changed)));
        }
    }

    fn entry(
        &mut self,
        path: PathBuf,
        meta: io::Result<Metadata>,
        format: Format,
        depth: usize,
    ) -> Option<SystemTime> {
        let meta = self.or_note(&path, meta)?;
        let mut changed = meta.modified().ok()?;
        if meta.is_dir() {
            let entries: Vec<_> = self.or_note(&path, fs::read_dir(&path))?.flatten().collect();
            // A project's folder, or any link, may lead to another file system.
            let may_hang = |entry: &&fs::DirEntry| {
                depth == 0 || entry.file_type().is_ok_and(|kind| kind.is_symlink())
            };
            self.hung
                .extend(disk::hung_among(entries.iter().filter(may_hang).map(fs::DirEntry::path)));
            for entry in entries {
                let (inner, kind) = (entry.path(), entry.file_type().ok());
                let meta = match kind {
                    _ if self.hung.contains(&inner) => continue,
                    Some(kind) if kind.is_file() && !format.has_calls(&inner) => continue,
                    // People link a moved project's folder. Deeper links could only make a loop.
                    Some(kind) if kind.is_symlink() && (depth == 0 || inner.is_file()) => {
                        inner.metadata()
                    }
                    _ => entry.metadata(),
                };
                changed =
                    changed.max(self.entry(inner, meta, format, depth + 1).unwrap_or(changed));
            }
            self.folders.extend((depth > 0).then_some((path, depth, changed)));
        } else if meta.is_file() && format.has_calls(&path) {
            let modified = jiff::Timestamp::try_from(changed).unwrap_or_default().as_millisecond();
            let born = meta.created().map_or(changed, |born| born.min(changed));
            self.files.push(TranscriptFile {
                path,
                format,
                depth,
                stamp: Stamp::of(&meta),
                size: meta.len(),
                modified,
                born,
            });
        }
        Some(changed)
    }

    fn or_note<T>(&mut self, path: &Path, result: io::Result<T>) -> Option<T> {
        result.map_err(|error| self.problem = problem(path, &error).or(self.problem.take())).ok()
    }
}

/// A file that has gone is no problem: agents delete old transcripts.
pub fn problem(path: &Path, error: &io::Error) -> Option<String> {
    (error.kind() != ErrorKind::NotFound).then(|| disk::cannot_read(path, error))
}

/// The folders that changed last.
#[derive(Default)]
pub struct RecentFolders(HashMap<PathBuf, (usize, SystemTime)>);

impl RecentFolders {
    /// Returns whether the set of folders has changed.
    pub fn learn(&mut self, walk: &mut Walk) -> bool {
        let mut all = self.0.clone();
        for (folder, depth, changed) in walk.folders.drain(..) {
            let known = all.entry(folder).or_insert((depth, changed));
            known.1 = known.1.max(changed);
        }
        let mut all: Vec<_> = all.into_iter().collect();
        all.sort_by(|(a, (_, a_changed)), (b, (_, b_changed))| (b_changed, a).cmp(&(a_changed, b)));
        let (projects, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|(_, (depth, _))| *depth == 1);
        let kept =
            projects.into_iter().take(MAX_PROJECTS).chain(others.into_iter().take(MAX_SUBFOLDERS));
        let before = std::mem::replace(&mut self.0, kept.collect());
        self.0.keys().any(|folder| !before.contains_key(folder))
    }

    pub fn forget(&mut self, root: &Path) {
        self.0.retain(|folder, _| !folder.starts_with(root));
    }

    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.0.keys().cloned()
    }
}
