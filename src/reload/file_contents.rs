//! What the config, and the settings files that hold the hooks, say now.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::config::{self, Config, Paths};
use crate::setup::{self, Unhooked};
use crate::sys::disk;

pub struct FileContents {
    pub config: anyhow::Result<Config>,
    /// The config file could not be read at all.
    pub is_unreadable: bool,
    /// The settings files that setup hooked, each with what has become of its hooks.
    pub hooked: BTreeMap<PathBuf, Option<Unhooked>>,
    pub claude_dirs: Vec<PathBuf>,
    /// The paths that hang, and so must not be touched.
    pub hung: BTreeSet<PathBuf>,
}

impl FileContents {
    /// It may block for some seconds.
    pub fn read(paths: &Paths) -> Self {
        let bytes = config::read(&paths.config_file());
        let is_unreadable = bytes.is_err();
        let config = bytes
            .and_then(|bytes| config::from_bytes(&paths.config_file(), &bytes.unwrap_or_default()));
        let claude_dirs = match &config {
            Ok(config) => config.claude_dirs(paths),
            Err(_) => config::last_good(paths).claude_dirs(paths),
        };
        let hooked = setup::hooked_files(paths);
        let named = claude_dirs.iter().chain(hooked.keys()).cloned();
        let hung = disk::hung_among(named.chain([paths.config_file(), paths.receipt()]));
        Self { config, is_unreadable, hooked, claude_dirs, hung }
    }
}
