//! The token ledger: one row for each API call. It has a thread, so that no approval waits for it.

mod ledger;
mod report;
mod scan;
mod table;
#[cfg(test)]
mod tests;
mod totals_file;
mod walk;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::claude::transcript;
use crate::config::Paths;
use crate::protocol::{Code, Health, Refusal, TokenQuery, TokenReport};
use crate::text::count;
use crate::{clock, store};
pub use ledger::Figures;
use ledger::Ledger;
pub use scan::Progress;
use table::{Origin, Table};
use totals_file::Found;

/// `tokens.json` is flushed to the disk, so a run of calls shares one write.
const WRITE_AFTER: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub enum Job {
    ClaudeDir(PathBuf),
    Forget(PathBuf),
    /// These files or folders may have changed. With `None`, any may have.
    Stirred(Option<Vec<PathBuf>>),
    Track(String),
    Untrack(String),
    Today(Range<i64>),
    TotalsFile(PathBuf),
    Report(TokenQuery, oneshot::Sender<Result<TokenReport, Refusal>>),
}

pub enum News {
    Figures(Figures),
    Watch(Vec<PathBuf>),
    Health(Health),
    SetAside(String),
}

pub struct Accountant {
    ledger: Ledger,
    file: PathBuf,
    /// Whether `file` has been read, so that writing it loses nothing.
    checked: bool,
    write_at: Option<Instant>,
    retry_at: Option<Instant>,
    write_error: Option<String>,
}

impl Accountant {
    pub fn open(paths: &Paths, file: PathBuf, tell: impl Fn(News)) -> anyhow::Result<Self> {
        let table =
            Table(store::open(&paths.ledger(), store::LEDGER, |why| tell(News::SetAside(why)))?);
        // It holds no text to wipe.
        table.0.pragma_update(None, "secure_delete", false)?;
        let now = jiff::ZonedDateTime::now();
        let mut origin = table.origin()?;
        // 0.1.3 took no notice of `state_path`.
        for file in [&file, &paths.tokens_file()] {
            match origin.is_none().then(|| totals_file::read(file)).transpose()? {
                Some(Found::Totals(found)) => origin = Some(found),
                Some(Found::SetAside(why)) => tell(News::SetAside(why)),
                _ => {}
            }
        }
        let origin =
            origin.unwrap_or(Origin { since: now.timestamp().as_millisecond(), carried: 0 });
        if table.origin()?.is_none() {
            table.set_origin(origin)?;
        }
        let ledger = Ledger::new(table, origin, clock::day_of(&now))?;

        Ok(Self {
            ledger,
            file,
            checked: false,
            write_at: Some(Instant::now()),
            retry_at: None,
            write_error: None,
        })
    }

    pub fn figures(&self) -> Figures {
        self.ledger.figures.clone()
    }

    pub fn progress(&self) -> Arc<Progress> {
        self.ledger.progress.clone()
    }

    pub fn run(mut self, jobs: &mpsc::Receiver<Job>, tell: impl Fn(News)) {
        let mut told = self.figures();
        loop {
            let due = self.write_at.into_iter().chain(self.retry_at).min();
            let first = match jobs.recv_timeout(
                due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now())),
            ) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let (mut reports, before) = (Vec::new(), (told.all, told.today));
            let result =
                self.work(first.into_iter().chain(jobs.try_iter().take(4096)), &mut reports);
            if result.is_err() {
                self.retry_at = Some(Instant::now() + RETRY_AFTER);
            }
            if told != self.ledger.figures {
                told = self.figures();
                tell(News::Figures(told.clone()));
            }
            if before != (told.all, told.today) {
                self.write_at.get_or_insert(Instant::now() + WRITE_AFTER);
            }
            if self.write_at.take_if(|due| *due <= Instant::now() || !reports.is_empty()).is_some()
            {
                self.write_error = self.write_file(&tell).err().map(|error| format!("{error:#}"));
            }
            self.ledger.take_folders_to_watch().into_iter().map(News::Watch).for_each(&tell);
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
                crate::process::return_free_memory();
            }
        }
    }

    fn work(
        &mut self,
        batch: impl Iterator<Item = Job>,
        reports: &mut Vec<(TokenQuery, oneshot::Sender<Result<TokenReport, Refusal>>)>,
    ) -> rusqlite::Result<()> {
        let mut everything = self.retry_at.take_if(|due| *due <= Instant::now()).is_some();
        let (mut stirred, mut result) = (BTreeSet::new(), Ok(()));
        for job in batch {
            match job {
                Job::ClaudeDir(dir) => everything |= self.ledger.add_root(transcript::root(&dir)),
                Job::Forget(dir) => {
                    result = result.and(self.ledger.remove_root(&transcript::root(&dir)))
                }
                Job::Stirred(Some(paths)) => stirred.extend(paths),
                Job::Stirred(None) => everything = true,
                Job::Track(session) => result = result.and(self.ledger.track(session)),
                Job::Untrack(session) => {
                    self.ledger.figures.sessions.remove(&session);
                    crate::process::return_free_memory();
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
        if everything || !reports.is_empty() {
            self.retry_at = None;
            return result.and(self.ledger.catch_up(None));
        }
        if stirred.is_empty() {
            return result;
        }
        result.and(self.ledger.catch_up(Some(&stirred)))
    }

    fn write_file(&mut self, tell: impl Fn(News)) -> anyhow::Result<()> {
        if !self.checked
            && let Found::SetAside(why) = totals_file::read(&self.file)?
        {
            tell(News::SetAside(why));
        }
        self.checked = true;
        totals_file::write(&self.file, &self.ledger.figures)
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
