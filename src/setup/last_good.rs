//! A copy of the config that the daemon last ran on, to start on while the file is broken.
//!
//! It has the values in effect, and not the edits that were waiting for a person. So breaking the
//! file applies nothing.

use crate::config::{self, Config, Paths};
use crate::store::user_file;

const HEADING: &str = "# The config that ccbridged last ran on. It starts on this while config.toml \
                       is broken.\n# Edits here are overwritten.\n\n";

/// Saves a copy that only its owner can read. A default config needs no copy.
pub fn save(paths: &Paths, config: &Config) -> anyhow::Result<()> {
    let path = paths.last_good_config();
    if config::load(&path).is_ok_and(|kept| kept == *config) {
        return Ok(());
    }
    if *config == Config::default() {
        return user_file::remove(&path);
    }
    // An older copy could grant what the user has since taken back.
    user_file::write(&path, &format!("{HEADING}{}", toml::to_string(config)?))
        .inspect_err(|_| drop(user_file::remove(&path)))
}

/// Records an edit made while no daemon runs. The old copy could restore what the edit revoked.
pub fn update(paths: &Paths, config: &Config) -> anyhow::Result<()> {
    match config::read(&paths.last_good_config()) {
        Ok(Some(_)) => save(paths, config),
        _ => Ok(()),
    }
}
