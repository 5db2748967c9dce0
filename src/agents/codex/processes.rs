//! Which process has each thread open, and which terminal shows it.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::model::Agent;
use crate::sys::file_reader::{Report, Source};
use crate::sys::process::{self, tree};
use crate::sys::watcher::{Changes, Watch};

/// Codex locks a file within this time of making it.
const LOCKED_WITHIN: Duration = Duration::from_millis(500);
const LOCK_POLL: Duration = Duration::from_millis(20);
/// A reading of `/proc/locks` skips a line if any program gives up a lock meanwhile.
const LOCK_READINGS: usize = 3;

fn locks(login: &Path) -> PathBuf {
    login.join("thread-writer-locks")
}

fn thread_of(lock: &fs::DirEntry) -> Option<String> {
    Some(lock.file_name().to_str()?.strip_suffix(".lock")?.to_owned())
}

/// Whether Codex holds a lock whose name does not give its thread.
pub fn has_unknown_lock(login: &Path) -> bool {
    let files = fs::read_dir(locks(login)).into_iter().flatten().flatten();
    let unknown = files.filter(|file| thread_of(file).is_none());
    let files = Vec::from_iter(unknown.filter_map(|it| Some((String::new(), it.metadata().ok()?))));
    let holders = holders_of(&files, lock_holders);
    files.iter().any(|(_, meta)| holders.contains_key(&meta.ino()))
}

/// When a process opened the thread, in epoch milliseconds.
pub fn opened_at(login: &Path, thread: &str) -> Option<i64> {
    let made = locks(login).join(format!("{thread}.lock")).metadata().ok()?.modified().ok()?;
    Some(jiff::Timestamp::try_from(made).ok()?.as_millisecond())
}

/// The pid that holds each locked file, by inode. Trying a lock could make Codex's own try fail.
fn lock_holders() -> HashMap<u64, u32> {
    let holder = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, "WRITE", pid, file, ..] => {
            Some((file.rsplit(':').next()?.parse().ok()?, pid.parse().ok()?))
        }
        _ => None,
    };
    fs::read_to_string("/proc/locks").unwrap_or_default().lines().filter_map(holder).collect()
}

/// Reads again while one of `files` has no holder, since no event tells that a lock is taken.
fn holders_of(
    files: &[(String, fs::Metadata)],
    mut read: impl FnMut() -> HashMap<u64, u32>,
) -> HashMap<u64, u32> {
    let is_new = |meta: &fs::Metadata| {
        meta.modified().is_ok_and(|made| made.elapsed().is_ok_and(|age| age < LOCKED_WITHIN))
    };
    let mut holders = HashMap::new();
    for readings in 0.. {
        let all = files.iter().map(|(_, meta)| meta);
        let unheld = Vec::from_iter(all.filter(|meta| !holders.contains_key(&meta.ino())));
        let is_awaited = unheld.iter().any(|meta| is_new(meta));
        if unheld.is_empty() || (readings >= LOCK_READINGS && !is_awaited) {
            break;
        }
        if readings > 0 && is_awaited {
            std::thread::sleep(LOCK_POLL);
        }
        holders.extend(read());
    }
    holders
}

/// Gives the process that writes each open thread, except for ccbridge's own tasks.
pub struct WriterSource(pub PathBuf);

impl Source for WriterSource {
    type Event = BTreeMap<String, u32>;

    fn path(&self) -> PathBuf {
        locks(&self.0)
    }

    fn read(&mut self, _: Changes, watch: &mut Watch, events: &mut Vec<Self::Event>) -> Report {
        let folder = [self.path()];
        watch.set(&folder, || folder.to_vec());
        let lock = |file: fs::DirEntry| Some((thread_of(&file)?, file.metadata().ok()?));
        let files: Vec<_> =
            fs::read_dir(self.path()).into_iter().flatten().flatten().filter_map(lock).collect();
        let holders = holders_of(&files, lock_holders);
        let writer = |(thread, meta): (String, fs::Metadata)| {
            let pid = *holders.get(&meta.ino()).filter(|&&pid| tree::mark_of(pid).is_none())?;
            Some((thread, pid))
        };
        events.push(files.into_iter().filter_map(writer).collect());
        Report::default()
    }
}

/// The Codex terminals in this folder. The shared server does not say which one shows a thread.
pub fn terminals_in(folder: &Path) -> Vec<u32> {
    let link =
        |pid: u32, name: &str| fs::read_link(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let works_in = |pid| {
        let words = process::arguments(pid);
        let after =
            words.windows(2).find(|pair| matches!(&*pair[0], "-C" | "--cd")).map(|pair| &*pair[1]);
        let named = after.or(words.iter().find_map(|word| word.strip_prefix("--cd=")));
        let own = link(pid, "cwd");
        named.map_or(own.clone(), |named| own.join(named).canonicalize().unwrap_or_default())
    };
    let is_terminal = |&pid: &u32| {
        process::name(pid) == Agent::Codex.names().program
            && works_in(pid) == folder
            && link(pid, "fd/0").starts_with("/dev/pts")
            && !process::arguments(pid).iter().any(|word| matches!(&**word, "exec" | "app-server"))
    };
    let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // A terminal's child looks the same as the terminal until it has started its own program.
    let is_child = |&pid: &u32| process::lineage(pid).get(1).is_none_or(is_terminal);
    pids.filter(|pid| is_terminal(pid) && !is_child(pid)).collect()
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_lock_that_a_reading_misses_is_found_and_a_file_with_none_is_given_up() {
        let file = tempfile::tempfile().unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let files = [("thread".to_owned(), file.metadata().unwrap())];
        let held = HashMap::from([(files[0].1.ino(), 7)]);
        let mut readings = [HashMap::new(), held.clone()].into_iter();
        assert_eq!(holders_of(&files, || readings.next().unwrap()), held);
        assert_eq!(holders_of(&files, HashMap::new), HashMap::new());
    }
}
