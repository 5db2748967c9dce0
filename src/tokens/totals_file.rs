//! `tokens.json`, in the shape that 0.1.3 gave it.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::table::Origin;
use crate::model::TokenTotals;
use crate::store::user_file;
use crate::sys::disk;

#[derive(Serialize, Deserialize)]
struct Totals {
    #[serde(default)]
    date: String,
    #[serde(default)]
    today: u64,
    cumulative: u64,
}

pub enum Found {
    Nothing,
    Totals(Origin),
    /// The file was set aside. Holds the message for the user.
    SetAside(String),
}

pub fn read(path: &Path) -> anyhow::Result<Found> {
    let context = || format!("cannot read {}", path.display());
    let bytes = match disk::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Nothing),
        bytes => bytes.with_context(context)?,
    };
    match serde_json::from_slice::<Totals>(
        bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes),
    ) {
        Ok(totals) => {
            let written = jiff::Timestamp::try_from(
                path.metadata().and_then(|meta| meta.modified()).with_context(context)?,
            )?;
            // A file dated in the future would stop the count until that date.
            let since = written.min(jiff::Timestamp::now()).as_millisecond();
            Ok(Found::Totals(Origin { since, carried: totals.cumulative.min(i64::MAX as u64) }))
        }
        Err(error) => {
            let aside = user_file::set_aside(path)?;
            Ok(Found::SetAside(format!(
                "{} could not be read ({error}). It is kept as {}.",
                path.display(),
                aside.display()
            )))
        }
    }
}

pub fn write(path: &Path, totals: &TokenTotals) -> anyhow::Result<()> {
    let date = jiff::ZonedDateTime::now().date().to_string();
    let text = serde_json::to_string_pretty(&Totals {
        date,
        today: totals.today,
        cumulative: totals.all,
    })?;
    match disk::read(path) {
        Ok(stored) if stored == text.as_bytes() => Ok(()),
        Err(error) if error.kind() != ErrorKind::NotFound => {
            anyhow::bail!(disk::cannot_read(path, &error))
        }
        _ => user_file::write(path, &text),
    }
}
