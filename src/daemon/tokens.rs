//! Wires the token ledger to the hub and to the clock.

use std::sync::{Arc, mpsc};

use tokio::sync::{Notify, oneshot};

use super::Vital;
use super::hub::{Hub, Later};
use crate::clock;
use crate::config::{Config, Paths};
use crate::intake::files::Wish;
use crate::protocol::{Code, Counts, Health, Refusal, TokenQuery, TokenReport};
use crate::tokens::{Accountant, Figures, Job, News, Progress};

const NAME: &str = "tokens";

pub struct Tokens {
    pub jobs: mpsc::Sender<Job>,
    pub figures: Figures,
    pub progress: Arc<Progress>,
    pub zone_changed: Arc<Notify>,
}

impl Tokens {
    /// If the ledger cannot be opened, everything else works without it.
    pub(super) fn start(
        paths: &Paths,
        config: &Config,
        later: Later,
        vital: impl FnOnce() -> Vital,
    ) -> std::io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (figures, progress, zone_changed) = Default::default();
        let mut tokens = Self { jobs, figures, progress, zone_changed };
        let tell = move |news| later.run(|hub| hub.on_token_news(news));
        match Accountant::open(paths, config.tokens_file(paths), &tell) {
            Err(error) => tell(News::Health(Health::failing(format!("{error:#}")))),
            Ok(accountant) => {
                (tokens.figures, tokens.progress) = (accountant.figures(), accountant.progress());
                let vital = vital();
                std::thread::Builder::new().name(NAME.into()).spawn(move || {
                    let _alive = vital;
                    accountant.run(&queue, tell);
                })?;
                tokio::spawn(keep_the_day(tokens.jobs.clone(), tokens.zone_changed.clone()));
            }
        }
        Ok(tokens)
    }

    pub fn tell(&self, job: Job) {
        let _ = self.jobs.send(job);
    }

    pub fn of(&self, session: &str) -> Counts {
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
            News::Watch(folders) => self.files.wish(Wish::Transcripts(folders)),
            News::Health(health) => self.set_health(NAME, health),
            News::SetAside(what) => self.on_set_aside(what),
        }
    }

    pub(super) fn report_tokens(
        &self,
        query: TokenQuery,
        reply: oneshot::Sender<Result<TokenReport, Refusal>>,
    ) {
        if let Err(mpsc::SendError(Job::Report(_, reply))) =
            self.tokens.jobs.send(Job::Report(query, reply))
        {
            let why = self.health.get(NAME).map_or("", |health| &health.detail);
            let _ = reply
                .send(Err(Refusal::new(Code::Failed, format!("no tokens are counted: {why}"))));
        }
    }
}
