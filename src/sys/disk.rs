//! Reads paths that a session, task or setting names. Any of them can hang, or be no plain file.
//!
//! A system call on a dead mount cannot be interrupted. So each piece of work gets a thread of its
//! own, and there is no pool to run out. A path that hangs is remembered until its thread returns,
//! and further work on it fails at once.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

/// Work that takes longer than this counts as hung.
const LIMIT: Duration = Duration::from_secs(1);
/// How long [`hung_among`] lets one thread try all the paths before each gets its own.
const QUICK_LIMIT: Duration = Duration::from_millis(200);
const PROBES_AT_ONCE: usize = 512;

/// Each path that hangs, with the number of threads that wait for it.
pub type HungPaths = BTreeMap<PathBuf, usize>;

static HUNG: LazyLock<watch::Sender<HungPaths>> = LazyLock::new(watch::Sender::default);

pub fn hung_paths() -> watch::Receiver<HungPaths> {
    HUNG.subscribe()
}

/// Runs `work`, and gives up on it after a second. Use the path that `work` would hang on.
pub async fn try_run<T: Send + 'static>(
    path: impl AsRef<Path>,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    refuse_if_hung(path.as_ref())?;
    let (sender, result) = oneshot::channel();
    let job = Job::start(path.as_ref(), work, |value| drop(sender.send(value)))?;
    timeout(LIMIT, result).await.map_err(|_| job.mark_hung())?.map_err(io::Error::other)
}

/// As [`try_run`], for a thread that may block.
pub fn wait<T: Send + 'static>(
    path: impl AsRef<Path>,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    refuse_if_hung(path.as_ref())?;
    let (sender, result) = mpsc::channel();
    let job = Job::start(path.as_ref(), work, move |value| drop(sender.send(value)))?;
    result.recv_timeout(LIMIT).map_err(|error| match error {
        mpsc::RecvTimeoutError::Timeout => job.mark_hung(),
        panicked => io::Error::other(panicked),
    })
}

/// Runs `work` and waits however long it takes. The path counts as hung after a second.
pub async fn run<T: Send + 'static>(
    path: impl AsRef<Path>,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, mut result) = oneshot::channel();
    let job = Job::start(path.as_ref(), work, |value| drop(sender.send(value)))?;
    if let Ok(result) = timeout(LIMIT, &mut result).await {
        return result.map_err(io::Error::other);
    }
    job.mark_hung();
    result.await.map_err(io::Error::other)
}

/// Those of `paths` that cannot be opened without hanging. Hundreds of them share one wait.
pub fn hung_among(paths: impl IntoIterator<Item = PathBuf>) -> BTreeSet<PathBuf> {
    let (mut hung, unknown): (BTreeSet<_>, BTreeSet<_>) =
        paths.into_iter().partition(|path| refuse_if_hung(path).is_err());
    if unknown.is_empty() {
        return hung;
    }
    let unknown: Arc<[PathBuf]> = unknown.into_iter().collect();
    let (all, (sender, finished)) = (unknown.clone(), mpsc::channel());
    let probe_all = move || all.iter().for_each(|path| drop(open_without_waiting(path)));
    let started = Job::start(&unknown[0], probe_all, move |()| _ = sender.send(()));
    if started.is_ok() && finished.recv_timeout(QUICK_LIMIT).is_ok() {
        return hung;
    }
    for paths in unknown.chunks(PROBES_AT_ONCE) {
        let start = |path: &PathBuf| {
            let (probed, (sender, finished)) = (path.clone(), mpsc::channel());
            let probe = move || drop(open_without_waiting(&probed));
            Job::start(path, probe, move |()| _ = sender.send(())).map(|job| (job, finished))
        };
        let probes: Vec<_> = paths.iter().map(start).collect();
        let deadline = Instant::now() + LIMIT;
        for (path, probe) in paths.iter().zip(probes) {
            let left = deadline.saturating_duration_since(Instant::now());
            let opened = probe.and_then(|(job, finished)| {
                finished.recv_timeout(left).map_err(|_| job.mark_hung())
            });
            hung.extend(opened.is_err().then(|| path.clone()));
        }
    }
    hung
}

/// Opens a plain file to read. A FIFO, a device or a folder is refused without waiting.
pub fn open(path: impl AsRef<Path>) -> io::Result<File> {
    let file = open_without_waiting(path.as_ref())?;
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::new(ErrorKind::InvalidInput, "it is not a plain file")),
    }
}

/// All of a plain file.
pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    io::read_to_string(open(path)?)
}

fn open_without_waiting(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

fn refuse_if_hung(path: &Path) -> io::Result<()> {
    if HUNG.borrow().contains_key(path) { Err(hung_error(path)) } else { Ok(()) }
}

/// Runs checks that may block on a thread of their own, so that they hold up nothing else.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("checks".into()).spawn(move || drop(sender.send(work())))?;
    let stuck = |_| {
        io::Error::new(ErrorKind::TimedOut, "a file or program that is needed does not respond")
    };
    tokio::time::timeout(Duration::from_secs(30), result)
        .await
        .map_err(stuck)?
        .map_err(io::Error::other)
}

/// A path with its links resolved, if it exists. It fails only if the path hangs.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let named = path.to_owned();
    wait(path, move || named.canonicalize().unwrap_or(named))
}

pub fn cannot_read(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

pub fn hung_error(path: &Path) -> io::Error {
    io::Error::new(ErrorKind::TimedOut, format!("{} does not respond", path.display()))
}

/// Work on its own thread. Both flags change only under the lock of [`HUNG`].
struct Job {
    path: PathBuf,
    hung: AtomicBool,
    finished: AtomicBool,
}

/// Marks a job as finished, also if its work panics.
struct FinishGuard(Arc<Job>);

impl Job {
    fn start<T>(
        path: &Path,
        work: impl FnOnce() -> T + Send + 'static,
        deliver: impl FnOnce(T) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let job = Arc::new(Self { path: path.into(), hung: false.into(), finished: false.into() });
        let guard = FinishGuard(job.clone());
        std::thread::Builder::new().name("disk".into()).spawn(move || {
            let value = work();
            // Drop the guard first, so that whoever gets the value finds the path usable.
            drop(guard);
            deliver(value);
        })?;
        Ok(job)
    }

    fn mark_hung(&self) -> io::Error {
        HUNG.send_if_modified(|hung| {
            let running = !self.finished.load(SeqCst);
            if running {
                self.hung.store(true, SeqCst);
                tracing::warn!("a path does not respond; `ccbridge status` names it");
                tracing::debug!(path = ?self.path);
                *hung.entry(self.path.clone()).or_default() += 1;
            }
            running
        });
        hung_error(&self.path)
    }
}

impl Drop for FinishGuard {
    fn drop(&mut self) {
        let Job { path, hung: was_hung, finished } = &*self.0;
        HUNG.send_if_modified(|hung| {
            finished.store(true, SeqCst);
            let Some(threads) = hung.get_mut(path).filter(|_| was_hung.load(SeqCst)) else {
                return false;
            };
            *threads -= 1;
            *threads == 0 && hung.remove(path).is_some()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_path_that_hangs_fails_at_once_until_it_responds() {
        let (path, (release, held)) = (Path::new("/hung/a"), mpsc::channel::<()>());
        let error = try_run(path, move || held.recv()).await.unwrap_err();
        assert_eq!(error.to_string(), "/hung/a does not respond");
        assert!(wait(path, || unreachable!()).is_err());
        assert_eq!(hung_among(["/".into(), path.into()]), [path.into()].into());
        assert_eq!(wait("/hung/b", || 1).unwrap(), 1);

        drop(release);
        hung_paths().wait_for(|hung| !hung.contains_key(path)).await.unwrap();
        assert_eq!(run(path, || 2).await.unwrap(), 2);
    }

    #[test]
    fn only_a_plain_file_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let (fifo, plain) = (folder.path().join("fifo"), folder.path().join("plain"));
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, Mode::RWXU).unwrap();
        for path in [&fifo, folder.path(), Path::new("/dev/zero")] {
            assert_eq!(read(path).unwrap_err().to_string(), "it is not a plain file");
        }
        std::fs::write(&plain, "text").unwrap();
        assert_eq!(read_to_string(plain).unwrap(), "text");
    }
}
