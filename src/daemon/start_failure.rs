//! Says on the desktop why the daemon cannot start.
//!
//! systemd tries again and again, so a marker file keeps each reason to one notice.

use std::fs;
use std::path::PathBuf;

use crate::client;
use crate::config::Paths;
use crate::setup::notice;
use crate::store::user_file;
use crate::sys::disk;

const TITLE: &str = "ccbridge cannot start";

/// The marker is kept in two folders, since either may be the one that failed.
fn markers(paths: &Paths) -> [PathBuf; 2] {
    [&paths.runtime, &paths.state].map(|folder| folder.join("start-failure"))
}

pub fn announce(paths: &Paths, error: &anyhow::Error) {
    // Stay silent if this was a second daemon, since the first is still running.
    if client::daemon_pid(paths).is_some() {
        return;
    }
    // The state folder outlives a boot, after which the user should hear of it again.
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let reason = format!("{boot}{error:#}\n");
    let is_told =
        |marker: &PathBuf| user_file::read(marker).is_ok_and(|told| told == Some(reason.clone()));
    if markers(paths).iter().any(is_told) {
        return;
    }
    let body = format!("{error:#}\nClaude Code's prompts stay in their terminals.");
    if let Err(error) = notice::alert(TITLE, &body) {
        return tracing::debug!("cannot show a notice: {error:#}");
    }
    for marker in markers(paths) {
        let (path, reason) = (marker.clone(), reason.clone());
        // Never follow a link: the runtime folder may be another user's.
        let write = move || {
            let _ = fs::remove_file(&path);
            crate::store::make_parent(&path)?;
            std::io::Write::write_all(&mut fs::File::create_new(&path)?, reason.as_bytes())
        };
        if let Err(error) = disk::wait(&marker, write).flatten() {
            tracing::debug!(%error, "cannot write {}", marker.display());
        }
    }
}

/// Removes the markers after a good start, so that the same failure is reported again.
pub async fn forget(paths: Paths) {
    for marker in markers(&paths) {
        let _ = disk::try_run(marker.clone(), || fs::remove_file(marker)).await;
    }
}
