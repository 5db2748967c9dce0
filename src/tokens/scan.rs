//! Reads what is new in transcripts, on several cores when there is much.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::walk::{self, TranscriptFile};
use crate::model::{ApiCall, CallSource, Scan};
use crate::sys::process;
use crate::sys::tail::{MAX_LINE, Tail};

/// Fewer bytes than this are read too quickly to be worth starting threads.
pub const MUCH: u64 = 4 << 20;
const MAX_HELPERS: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    pub tail: Tail,
    memory: Value,
    pub unreadable: u32,
}

pub struct Read {
    pub path: PathBuf,
    pub position: Position,
    pub calls: Vec<ApiCall>,
    pub sources: Vec<CallSource>,
}

#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    pub fn start(&self, total: u64) {
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }

    pub fn get(&self) -> Option<Scan> {
        let total = self.total.load(Relaxed);
        (total >= MUCH).then(|| Scan { done: self.done.load(Relaxed).min(total), total })
    }
}

/// Reads `files`, and gives the results in the same order. Runs `meanwhile` as the helpers start.
///
/// The helpers take only idle cores, which leaves one free for an approval at any moment. This
/// thread reads too, at its own priority, so that the scan also ends on a busy machine.
pub fn read_all<T>(
    files: Vec<(&TranscriptFile, Position)>,
    progress: &Progress,
    meanwhile: impl FnOnce() -> T,
) -> (Vec<Result<Read, Option<String>>>, T) {
    let bytes: u64 =
        files.iter().map(|(file, position)| file.size.saturating_sub(position.tail.offset())).sum();
    let cores = (bytes >= MUCH).then(std::thread::available_parallelism).and_then(Result::ok);
    let helpers = cores.map_or(0, |cores| (cores.get() - 1).min(MAX_HELPERS));
    let queue = Mutex::new(files.into_iter().enumerate());
    let work = || {
        let next = || queue.lock().ok()?.next();
        let done = std::iter::from_fn(next).map(|(index, (file, position))| {
            let result = read(file, position);
            progress.done.fetch_add(file.size, Relaxed);
            (index, result)
        });
        done.collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let help = || {
            process::run_thread_when_idle();
            work()
        };
        let spawn =
            |_| std::thread::Builder::new().name("scan".into()).spawn_scoped(scope, help).ok();
        let helpers: Vec<_> = (0..helpers).filter_map(spawn).collect();
        let (result, mut all) = (meanwhile(), work());
        all.extend(helpers.into_iter().flat_map(|helper| {
            helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }));
        all.sort_by_key(|(index, _)| *index);
        (all.into_iter().map(|(_, read)| read).collect(), result)
    })
}

fn read(
    file: &TranscriptFile,
    Position { mut tail, memory, mut unreadable }: Position,
) -> Result<Read, Option<String>> {
    let mut reader = file.format.reader(&file.relative(), file.modified, memory);
    let result = tail.read(&file.path, MAX_LINE, |offset, line| {
        if offset == 0 {
            unreadable = 0;
        }
        // A line that is too long comes as `None`.
        let is_read = reader.read_line(line.unwrap_or_default(), offset == 0) && line.is_some();
        unreadable += u32::from(!is_read);
    });
    result.map_err(|error| walk::problem(&file.path, &error))?;
    let (calls, sources, memory) = reader.finish();
    Ok(Read {
        path: file.path.clone(),
        position: Position { tail, memory, unreadable },
        calls,
        sources,
    })
}
