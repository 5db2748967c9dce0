//! Saves the cards across a restart, and clears those that an earlier channel left behind.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::sent_cards::SentCards;
use super::server::{Address, Server};
use super::{load_state, pause};
use crate::config::{Paths, Phone};

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    #[serde(flatten)]
    pub cards: SentCards,
    /// Where the cards are, while there are any. The config may have changed when this is read.
    pub address: Option<Address>,
}

/// The state file, which is specific to the server, the topic and the `details` setting.
pub fn file(config: &Phone, paths: &Paths) -> PathBuf {
    let (server, topic) = (&config.ntfy.server.0, &config.ntfy.topic.0);
    let place = format!("(Server({server:?}), Topic({topic:?}), {})", config.details);
    paths.runtime.join(format!("ntfy-{:x}.json", xxhash_rust::xxh3::xxh3_64(place.as_bytes())))
}

/// Forgets the cards of every file but `kept` at once. The future clears them from the phone.
pub fn abandon(paths: &Paths, kept: Option<&Path>) -> impl Future<Output = ()> + use<> {
    let entries = std::fs::read_dir(&paths.runtime).into_iter().flatten().flatten();
    let files = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"ntfy-"));
    let mut clearing = Vec::new();
    for file in files.map(|entry| entry.path()).filter(|file| Some(&**file) != kept) {
        let State { cards, address } = load_state(&file);
        let _ = std::fs::remove_file(file);
        clearing.extend(address.map(|address| clear(cards, address)));
    }
    async { drop(futures_util::future::join_all(clearing).await) }
}

/// Clears the cards, but gives up eventually, since the old server may be gone for good.
async fn clear(mut cards: SentCards, address: Address) {
    const MAX_FAILURES: u32 = 12;
    cards.take_all_back();
    let mut failures = 0;
    while failures < MAX_FAILURES
        && let Some(step) = cards.next(true)
    {
        let sent = async { Server::new(address.clone(), None).await?.carry_out(&step).await };
        match sent.await {
            Ok(_) => cards.done(&step),
            Err(failure) => {
                tracing::debug!(%failure, "cannot clear a card from an earlier topic");
                failures += 1;
                sleep(pause(&failure, failures)).await;
            }
        }
    }
}
