//! The names of recent sessions, one per line. The table has only sessions that made a request.

use std::collections::HashMap;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::REMEMBERED;
use crate::model::KnownSession;
use crate::store;
use crate::sys::disk;

pub struct SessionLog {
    file: PathBuf,
    added: usize,
}

impl SessionLog {
    pub fn new(file: PathBuf) -> Self {
        Self { file, added: 0 }
    }

    /// Oldest first. A later line about a session replaces an earlier one.
    pub fn read(&self) -> Vec<KnownSession> {
        let bytes = disk::read(&self.file).unwrap_or_default();
        let lines = bytes.split(|&byte| byte == b'\n');
        let all = lines.filter_map(|line| serde_json::from_slice::<KnownSession>(line).ok());
        let by_id: HashMap<_, _> = all.map(|session| (session.id.clone(), session)).collect();
        let mut sessions: Vec<_> = by_id.into_values().collect();
        sessions.sort_by_key(|session| session.seen_at);
        sessions.split_off(sessions.len().saturating_sub(REMEMBERED))
    }

    pub fn add(&mut self, session: &KnownSession, expired_before: i64) {
        let append = || {
            let mut options = OpenOptions::new();
            options.append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK);
            options.open(&self.file)?.write_all(line(session).as_bytes())
        };
        if let Err(error) = append() {
            tracing::debug!(%error, "cannot log a session's name");
        }
        self.added += 1;
        if self.added > REMEMBERED / 10 {
            self.compact(expired_before);
        }
    }

    pub fn compact(&mut self, expired_before: i64) {
        self.added = 0;
        let sessions = self.read();
        let kept = sessions.iter().filter(|session| session.seen_at >= expired_before);
        let text: String = kept.map(line).collect();
        let is_shorter = self.file.metadata().is_ok_and(|file| (text.len() as u64) < file.len());
        if is_shorter && let Err(error) = store::user_file::write(&self.file, &text) {
            tracing::debug!("{error:#}");
        }
    }
}

/// The line break comes first, so that a line cut short by a full disk spoils no other.
fn line(session: &KnownSession) -> String {
    format!("\n{}", serde_json::json!(session))
}
