//! The one transcript follower: each live session's file, and those of its sub-agents.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Event, Now, Transcribed};
use crate::claude::transcript::{self, Item};
use crate::protocol::Health;
use crate::tail::{MAX_LINE, Tail};
use crate::text::count;

/// How far back to look for the calls that were open when following began.
const LOOK_BACK: u64 = 4 << 20;
/// Claude Code holds lines back for a while, and a fork copies much older ones.
const LATE_MS: i64 = 5000;

pub struct Follower {
    home: Arc<Path>,
    sessions: HashMap<String, Session>,
    files: HashMap<PathBuf, Followed>,
    unreadable_lines: usize,
    problem: Option<String>,
}

struct Session {
    transcript: PathBuf,
    /// When its process started, and when following began, in epoch milliseconds.
    started_at: i64,
    followed_at: i64,
    scanned: bool,
}

struct Followed {
    session_id: String,
    tail: Tail,
    /// A sub-agent's file, whose agent has been reported.
    found: bool,
}

impl Follower {
    pub fn new(home: Arc<Path>) -> Self {
        let (sessions, files) = Default::default();
        Self { home, sessions, files, unreadable_lines: 0, problem: None }
    }

    /// Takes effect at the next [`Self::scan`].
    pub fn follow(&mut self, session_id: String, transcript: PathBuf, started_at: i64) {
        self.unfollow(&session_id);
        let session =
            Session { transcript, started_at, followed_at: Now::read().wall, scanned: false };
        self.sessions.insert(session_id, session);
    }

    pub fn unfollow(&mut self, session_id: &str) {
        self.sessions.remove(session_id);
        self.files.retain(|_, file| file.session_id != session_id);
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for Session { transcript, .. } in self.sessions.values() {
            folders.extend(transcript.parent().map(Path::to_owned));
            walk(&transcript::agents_folder(transcript), &mut folders, &mut Vec::new());
        }
        folders
    }

    /// Finds new files, and reads what is new in all of them.
    pub fn scan(&mut self, emit: &impl Fn(Event)) {
        let mut found = Vec::new();
        for (session_id, session) in &mut self.sessions {
            let mut paths = vec![session.transcript.clone()];
            walk(&transcript::agents_folder(&session.transcript), &mut Vec::new(), &mut paths);
            for path in paths {
                self.files.entry(path.clone()).or_insert_with(|| Followed {
                    session_id: session_id.clone(),
                    tail: session.first_tail(&path),
                    found: false,
                });
                found.push((path, !session.scanned));
            }
            session.scanned = true;
        }
        for (path, first) in found {
            self.read(&path, first, emit);
        }
    }

    /// Returns whether `path` is followed.
    pub fn changed(&mut self, path: &Path, emit: &impl Fn(Event)) -> bool {
        self.read(path, false, emit).is_some()
    }

    fn read(&mut self, path: &Path, first: bool, emit: &impl Fn(Event)) -> Option<()> {
        let Followed { session_id, tail, found } = self.files.get_mut(path)?;
        let Session { started_at, followed_at, .. } = *self.sessions.get(session_id)?;
        let agent_id = transcript::agent_of(path).map(String::from);
        let mut lines = Vec::new();
        let read = tail.read(path, MAX_LINE, |_, bytes| {
            match bytes.map(|bytes| transcript::parse(bytes, &self.home)) {
                Some(Ok(line)) if line.items.is_empty() => {}
                // What an earlier process left open will never finish.
                Some(Ok(line)) if first && line.at.is_some_and(|at| at < started_at) => {}
                Some(Ok(line)) => lines.push(line),
                _ => self.unreadable_lines += 1,
            }
        });
        match read {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                self.problem = Some(format!("cannot read {}: {error}", path.display()));
            }
            Ok(()) if !lines.is_empty() => self.problem = None,
            _ => {}
        }
        let last = lines.last().and_then(|line| line.items.last());
        let at_work =
            !matches!(last, None | Some(Item::Said { last: true, .. } | Item::Interrupted));
        if let Some(id) = agent_id.clone().filter(|_| at_work && !*found) {
            *found = true;
            let kind = transcript::agent_type(path);
            emit(Event::AgentFound { session_id: session_id.clone(), id, kind });
        }
        for line in lines {
            let old = first || line.at.is_some_and(|at| at < followed_at - LATE_MS);
            let (session_id, agent_id) = (session_id.clone(), agent_id.clone());
            emit(Event::Transcript(Transcribed { session_id, agent_id, line, old }));
        }
        Some(())
    }

    pub fn health(&self) -> Health {
        match (&self.problem, self.unreadable_lines) {
            (Some(problem), _) => Health::failing(format!("{problem}; activity is not shown")),
            (None, 0) => Health::ok("following live sessions"),
            (None, n) => Health::ok(format!("skipped {} that could not be read", count(n, "line"))),
        }
    }
}

impl Session {
    fn first_tail(&self, path: &Path) -> Tail {
        if self.scanned {
            return Tail::default();
        }
        // Sub-agents do not outlive their process, so older files hold nothing that is open.
        let stale = path.metadata().is_ok_and(|meta| (meta.mtime() + 1) * 1000 < self.started_at);
        Tail::near_end(path, if stale { 0 } else { LOOK_BACK })
    }
}

/// Collects `folder`, the folders under it and the sub-agents' transcripts in them.
fn walk(folder: &Path, folders: &mut Vec<PathBuf>, files: &mut Vec<PathBuf>) {
    folders.push(folder.into());
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            walk(&path, folders, files);
        } else if transcript::agent_of(&path).is_some() {
            files.push(path);
        }
    }
}
