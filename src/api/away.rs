//! Whether the user is away.

use std::fs;
use std::path::PathBuf;

use tokio::sync::watch;

use crate::config::Paths;
use crate::protocol::Away;

pub struct AwaySwitch {
    /// This file exists while the user has set `away on`, so that the setting survives a restart.
    file: PathBuf,
    pub state: watch::Sender<Away>,
}

impl AwaySwitch {
    pub fn new(paths: &Paths) -> Self {
        let (file, mut away) = (paths.runtime.join("away"), Away::default());
        away.set(file.exists(), false);
        Self { file, state: watch::Sender::new(away) }
    }

    /// With `None`, it changes nothing.
    pub fn say(&self, on: Option<bool>) -> Away {
        if let Some(on) = on {
            self.state.send_modify(|away| away.set(on, away.locked));
            if let Err(error) =
                if on { fs::write(&self.file, "") } else { fs::remove_file(&self.file) }
            {
                tracing::debug!(%error, "cannot keep `away` for the next start");
            }
        }
        *self.state.borrow()
    }
}
