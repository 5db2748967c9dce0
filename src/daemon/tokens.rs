//! Wires the token ledger to the hub and to the clock.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

use super::Vital;
use super::hub::{Hub, Later};
use crate::config::{Config, Paths};
use crate::model::{Refusal, TokenCounts, TokenQuery, TokenReport};
use crate::sys::clock;
use crate::sys::watcher::Watcher;
use crate::tokens::{self, Figures, Job, News, Progress};

const NAME: &str = "tokens";
/// The first heartbeat waits this long for its figures. Hooks from the last daemon wait meanwhile.
const OPENING_WAIT: Duration = Duration::from_millis(700);

pub struct Tokens {
    pub jobs: mpsc::Sender<Job>,
    pub figures: Figures,
    pub progress: Arc<Progress>,
    pub zone_changed: Arc<Notify>,
}

impl Tokens {
    /// While the ledger cannot be opened, everything else works without it.
    pub(super) fn start(
        paths: &Paths,
        config: &Config,
        watcher: &Arc<Watcher>,
        later: Later,
        vital: Vital,
    ) -> std::io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (progress, zone_changed): (Arc<Progress>, Arc<Notify>) = Default::default();
        let changed = jobs.clone();
        let watch = watcher.watch(move |changes| _ = changed.send(Job::FilesChanged(changes)));
        let (opened, first_figures) = mpsc::sync_channel(1);
        let tell = move |news| {
            match &news {
                News::Figures(figures) => _ = opened.try_send(figures.clone()),
                News::Health(_) => _ = opened.try_send(Figures::default()),
                News::SetAside(_) => {}
            }
            later.run(|hub| hub.on_token_news(news));
        };
        let (paths, file, scan) = (paths.clone(), config.tokens_file(paths), progress.clone());
        std::thread::Builder::new().name(NAME.into()).spawn(move || {
            let _alive = vital;
            tokens::run(&paths, file, &scan, watch, &queue, tell);
        })?;
        tokio::spawn(keep_the_day(jobs.clone(), zone_changed.clone()));
        let figures = first_figures.recv_timeout(OPENING_WAIT).unwrap_or_default();
        Ok(Self { jobs, figures, progress, zone_changed })
    }

    pub fn tell(&self, job: Job) {
        let _ = self.jobs.send(job);
    }

    pub fn of(&self, session: &str) -> TokenCounts {
        self.figures.sessions.get(session).copied().unwrap_or_default()
    }
}

async fn keep_the_day(jobs: mpsc::Sender<Job>, zone_changed: Arc<Notify>) {
    loop {
        let today = clock::day_of(&jiff::ZonedDateTime::now());
        let _ = jobs.send(Job::Today(today.clone()));
        tokio::select! {
            () = clock::sleep_until(today.end) => {}
            () = zone_changed.notified() => {}
        }
    }
}

impl Hub {
    fn on_token_news(&mut self, news: News) {
        match news {
            News::Figures(figures) => self.tokens.figures = figures,
            News::Health(health) => self.set_health(NAME, health),
            News::SetAside(what) => self.on_set_aside(what),
        }
    }

    pub(super) fn report_tokens(
        &self,
        query: TokenQuery,
        reply: oneshot::Sender<Result<TokenReport, Refusal>>,
    ) {
        self.tokens.tell(Job::Report(query, reply));
    }
}
