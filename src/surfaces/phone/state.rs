//! Saves a channel's cards across a restart, and clears those that an earlier channel left behind.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::sent_cards::SentCards;
use super::transport::Transport;
use crate::api::Handle;
use crate::config::Paths;

/// An old server may be gone for good, so clearing its cards is given up after this many failures.
const MAX_FAILURES: u32 = 12;

#[derive(Serialize, Deserialize)]
pub struct State<Address> {
    #[serde(flatten)]
    pub cards: SentCards,
    /// Where the cards are, while there are any. The config may have changed when this is read.
    pub address: Option<Address>,
}

impl<Address> Default for State<Address> {
    fn default() -> Self {
        Self { cards: SentCards::default(), address: None }
    }
}

/// `place` tells apart the configs whose cards have nothing to do with each other.
pub fn file<T: Transport>(paths: &Paths, place: &str) -> PathBuf {
    paths.runtime.join(format!(
        "{}-{:x}.json",
        T::NAME,
        xxhash_rust::xxh3::xxh3_64(place.as_bytes())
    ))
}

/// Reads the state that a channel saved in the runtime folder, which is private and in memory.
pub fn load_state<T: DeserializeOwned + Default>(file: &Path) -> T {
    crate::sys::disk::read(file)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default()
}

pub fn save_state(file: &Path, state: &impl Serialize) {
    let written =
        tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file)).and_then(|mut new| {
            new.write_all(&serde_json::to_vec(state)?)?;
            Ok(new.persist(file).map(drop)?)
        });
    written.unwrap_or_else(|error| tracing::warn!("cannot note what is on the phone: {error}"));
}

/// Forgets the cards of each of the transport's files but `kept`, and starts to clear them.
pub fn abandon<T: Transport>(handle: &Handle, paths: &Paths, kept: Option<&Path>) {
    let (entries, start) =
        (std::fs::read_dir(&paths.runtime).into_iter().flatten(), format!("{}-", T::NAME));
    let files = entries
        .flatten()
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(start.as_bytes()));
    for file in files.map(|entry| entry.path()).filter(|file| Some(&**file) != kept) {
        let State { cards, address } = load_state(&file);
        let _ = std::fs::remove_file(file);
        if let Some(address) = address {
            tokio::spawn(clear::<T>(handle.clone(), paths.clone(), cards, address));
        }
    }
}

async fn clear<T: Transport>(
    handle: Handle,
    paths: Paths,
    mut cards: SentCards,
    address: T::Address,
) {
    cards.take_all_back();
    let mut failures = 0;
    while failures < MAX_FAILURES
        && let Some(step) = cards.next(T::LIMITS, true)
    {
        let sent = async { T::connect(&handle, &paths, &address).await?.send(&step).await };
        match sent.await {
            Ok(sent) => cards.done(&step, sent, T::LIMITS),
            Err(failure) => {
                tracing::debug!(%failure, channel = T::NAME, "cannot clear a card from an earlier config");
                cards.failed(&step, &failure, T::LIMITS);
                failures += 1;
                sleep(failure.pause(failures)).await;
            }
        }
        sleep(T::LIMITS.spacing).await;
    }
}
