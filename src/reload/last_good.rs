//! Keeps the copy of the config in step with the one that the daemon runs on.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::config::{Config, Paths};
use crate::model::{Health, Reporter};
use crate::setup::last_good;
use crate::sys::backoff::Backoff;
use crate::sys::disk;

const NAME: &str = "config-copy";

/// `from_file` is false for a daemon that has started on the copy, and so has nothing to add to it.
pub async fn keep(
    mut config: watch::Receiver<Arc<Config>>,
    mut stopping: watch::Receiver<bool>,
    reporter: Reporter,
    paths: Paths,
    from_file: bool,
) {
    let mut failures = 0;
    if from_file {
        config.mark_changed()
    } else {
        config.mark_unchanged()
    }
    loop {
        let retry = (failures > 0).then(|| sleep(Backoff::after(failures)));
        tokio::select! {
            // A change just before the end is still saved.
            biased;
            Ok(()) = config.changed() => {}
            _ = stopping.changed() => return,
            Some(()) = OptionFuture::from(retry) => {}
        }
        let (paths, config) = (paths.clone(), config.borrow_and_update().clone());
        let saved =
            disk::try_run(paths.last_good_config(), move || last_good::save(&paths, &config));
        match saved.await.map_err(anyhow::Error::from).flatten() {
            Ok(()) if failures == 0 => {}
            Ok(()) => {
                failures = 0;
                reporter.set_health(NAME, Health::ok("saved"));
            }
            Err(error) => {
                failures += 1;
                reporter.set_health(NAME, Health::failing(format!("{error:#}")));
            }
        }
    }
}
