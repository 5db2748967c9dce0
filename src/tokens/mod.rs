//! The token ledger: one row for each API call. It has a thread, so that no approval waits for it.

mod ledger;
mod report;
mod scan;
mod table;
#[cfg(test)]
mod tests;
mod totals_file;
mod walk;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ledger::Ledger;
use table::{Origin, Table};
use tokio::sync::oneshot;
use totals_file::Found;

use crate::agents::claude::transcript;
use crate::config::Paths;
use crate::model::{Code, Health, Refusal, TokenQuery, TokenReport};
use crate::store;
use crate::sys::backoff::Backoff;
use crate::sys::watcher::{Changes, Watch};
use crate::sys::{clock, disk};
use crate::text::count;

pub use ledger::Figures;
pub use scan::Progress;

/// `tokens.json` is flushed to the disk, so a run of calls shares one write.
const WRITE_AFTER: Duration = Duration::from_secs(1);

type Report = (TokenQuery, oneshot::Sender<Result<TokenReport, Refusal>>);

pub enum Job {
    ClaudeDir(PathBuf),
    Forget(PathBuf),
    FilesChanged(Changes),
    Track(String),
    Untrack(String),
    Today(Range<i64>),
    TotalsFile(PathBuf),
    Report(TokenQuery, oneshot::Sender<Result<TokenReport, Refusal>>),
}

pub enum News {
    /// Sent once the ledger is open, and whenever they change.
    Figures(Figures),
    Health(Health),
    SetAside(String),
}

/// The ledger's thread. `watch` must send its changes to `jobs`.
pub fn run(
    paths: &Paths,
    file: PathBuf,
    progress: &Arc<Progress>,
    watch: Watch,
    jobs: &mpsc::Receiver<Job>,
    tell: impl Fn(News),
) {
    let (mut backlog, mut backoff) = (Vec::new(), Backoff::default());
    let mut ledger = loop {
        let why = match open(paths, &tell) {
            Ok(ledger) => break ledger,
            Err(error) => store::explain(&error),
        };
        tell(News::Health(Health::failing(&why)));
        let retry_at = Instant::now() + backoff.next();
        loop {
            match jobs.recv_timeout(retry_at.saturating_duration_since(Instant::now())) {
                Ok(Job::Report(_, reply)) => {
                    let _ = reply.send(Err(Refusal::new(
                        Code::Failed,
                        format!("no tokens are counted: {why}"),
                    )));
                }
                // Everything is read once it is open.
                Ok(Job::FilesChanged(_)) => {}
                Ok(Job::Untrack(ended)) => {
                    backlog.retain(|job| !matches!(job, Job::Track(session) if *session == ended))
                }
                Ok(job) => backlog.push(job),
                Err(mpsc::RecvTimeoutError::Timeout) => break,
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
        }
    };
    ledger.progress = progress.clone();
    let mut accountant = Accountant {
        ledger,
        watch,
        unread: Changes::default(),
        file,
        usual_file: paths.tokens_file(),
        checked: false,
        write_at: Some(Instant::now()),
        write_backoff: Backoff::default(),
        write_error: None,
        retry_at: None,
        backoff: Backoff::default(),
    };
    // If it fails, the first write tries again and reports why.
    let _ = accountant.check_file(&tell);
    accountant.run(backlog, jobs, tell);
}

fn open(paths: &Paths, tell: impl Fn(News)) -> anyhow::Result<Ledger> {
    let table =
        Table(store::open(&paths.ledger(), store::LEDGER, |why| tell(News::SetAside(why)))?);
    // It holds no text to wipe.
    table.0.pragma_update(None, "secure_delete", false)?;
    let now = jiff::ZonedDateTime::now();
    let origin =
        table.origin()?.unwrap_or(Origin { since: now.timestamp().as_millisecond(), carried: 0 });
    Ok(Ledger::new(table, origin, clock::day_of(&now))?)
}

struct Accountant {
    ledger: Ledger,
    watch: Watch,
    /// What may have changed before its folder was watched.
    unread: Changes,
    file: PathBuf,
    /// Where `file` is unless the config moves it.
    usual_file: PathBuf,
    /// Whether `file` has been read, so that writing it loses nothing.
    checked: bool,
    write_at: Option<Instant>,
    write_backoff: Backoff,
    write_error: Option<String>,
    /// When to scan again, after a failure.
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl Accountant {
    fn run(mut self, mut backlog: Vec<Job>, jobs: &mpsc::Receiver<Job>, tell: impl Fn(News)) {
        let mut told = self.ledger.figures.clone();
        tell(News::Figures(told.clone()));
        loop {
            let at_once = (!self.unread.paths.is_empty()).then(Instant::now);
            let due = [self.write_at, self.retry_at, at_once].into_iter().flatten().min();
            let first = match jobs.recv_timeout(
                due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now())),
            ) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let (mut reports, before) = (Vec::new(), (told.all, told.today));
            let batch = backlog.drain(..).chain(first).chain(jobs.try_iter().take(4096));
            let result = self.work(batch, &mut reports);
            match (&result, self.retry_at) {
                (Err(_), None) => self.retry_at = Some(Instant::now() + self.backoff.next()),
                (Ok(()), None) => self.backoff = Backoff::default(),
                (_, Some(_)) => {}
            }
            if before != (self.ledger.figures.all, self.ledger.figures.today) {
                self.write_at.get_or_insert(Instant::now() + WRITE_AFTER);
            }
            if self.write_at.take_if(|due| *due <= Instant::now() || !reports.is_empty()).is_some()
            {
                self.write_file(&tell);
            }
            if told != self.ledger.figures {
                told = self.ledger.figures.clone();
                tell(News::Figures(told.clone()));
            }
            let gaps = self.gaps();
            // A scan that failed is not mended by a later job that had nothing to write.
            if result.is_err() || self.retry_at.is_none() {
                tell(News::Health(self.health(&result, &gaps)));
            }
            for (query, reply) in reports {
                let _ = reply.send(match &result {
                    Ok(()) => report::report(&self.ledger.table, &query)
                        .map(|report| TokenReport { warnings: gaps.clone(), ..report }),
                    Err(error) => {
                        Err(Refusal::new(Code::Failed, format!("cannot write the ledger: {error}")))
                    }
                });
                crate::sys::process::return_free_memory();
            }
            self.update_watches();
        }
    }

    fn work(
        &mut self,
        batch: impl Iterator<Item = Job>,
        reports: &mut Vec<Report>,
    ) -> rusqlite::Result<()> {
        let (mut changes, mut result) = (std::mem::take(&mut self.unread), Ok(()));
        changes.missed |= self.retry_at.take_if(|due| *due <= Instant::now()).is_some();
        for job in batch {
            match job {
                Job::ClaudeDir(dir) => {
                    changes.missed |= self.ledger.add_root(transcript::root(&dir))
                }
                Job::Forget(dir) => {
                    result = result.and(self.ledger.remove_root(&transcript::root(&dir)))
                }
                Job::FilesChanged(more) => changes.merge(more),
                Job::Track(session) => result = result.and(self.ledger.track(session)),
                Job::Untrack(session) => {
                    self.ledger.figures.sessions.remove(&session);
                    crate::sys::process::return_free_memory();
                }
                Job::Today(today) => {
                    result = result.and(self.ledger.set_today(today));
                    self.write_at = Some(Instant::now());
                }
                Job::TotalsFile(file) if file == self.file => {}
                Job::TotalsFile(file) => {
                    (self.file, self.checked, self.write_at) = (file, false, Some(Instant::now()))
                }
                Job::Report(query, reply) => reports.push((query, reply)),
            }
        }
        self.ledger.rewatch |= changes.listing;
        if changes.missed || !reports.is_empty() {
            self.retry_at = None;
            return result.and(self.ledger.catch_up(None));
        }
        if changes.paths.is_empty() {
            return result;
        }
        result.and(self.ledger.catch_up(Some(&changes.paths)))
    }

    fn update_watches(&mut self) {
        let Some(mut folders) = self.ledger.take_folders_to_watch() else { return };
        let hung = disk::hung_among(folders.clone());
        folders.retain(|folder| !hung.contains(folder));
        self.unread.paths.extend(self.watch.set(&folders, || folders.clone()));
    }

    /// Reads `file` before its first write. A new ledger goes on from the total that it holds.
    fn check_file(&mut self, tell: impl Fn(News)) -> anyhow::Result<()> {
        if self.checked {
            return Ok(());
        }
        let read = |file: &PathBuf| {
            let path = file.clone();
            anyhow::Ok(match disk::wait(file, move || totals_file::read(&path))?? {
                Found::Totals(origin) => Some(origin),
                Found::Nothing => None,
                Found::SetAside(why) => {
                    tell(News::SetAside(why));
                    None
                }
            })
        };
        let found = read(&self.file)?;
        if self.ledger.table.origin()?.is_none() {
            // 0.1.3 took no notice of `state_path`.
            let found = if found.is_some() { found } else { read(&self.usual_file)? };
            self.ledger.store_origin(found)?;
        }
        self.checked = true;
        Ok(())
    }

    fn write_file(&mut self, tell: impl Fn(News)) {
        let written = self.check_file(tell).and_then(|()| {
            let (file, figures) = (self.file.clone(), self.ledger.figures.clone());
            disk::wait(&self.file, move || totals_file::write(&file, &figures))?
        });
        self.write_error = written.err().map(|error| format!("{error:#}"));
        match self.write_error {
            Some(_) => self.write_at = Some(Instant::now() + self.write_backoff.next()),
            None => self.write_backoff = Backoff::default(),
        }
    }

    /// Why the figures may be too low.
    fn gaps(&self) -> Vec<String> {
        let lines = self.ledger.table.unreadable_lines().ok().filter(|&lines| lines > 0);
        let lines = lines
            .map(|lines| format!("{} of the transcripts could not be read", count(lines, "line")));
        self.ledger.problem.clone().into_iter().chain(lines).collect()
    }

    fn health(&self, result: &rusqlite::Result<()>, gaps: &[String]) -> Health {
        let notes: Vec<_> = gaps.iter().chain(&self.write_error).cloned().collect();
        match result {
            Err(error) => Health::failing(format!("cannot write the ledger: {error}")),
            Ok(()) if self.ledger.problem.is_some() || self.write_error.is_some() => {
                Health::failing(notes.join("; "))
            }
            Ok(()) if notes.is_empty() => Health::ok("every transcript is counted"),
            Ok(()) => Health::ok(notes.join("; ")),
        }
    }
}
