//! Named sets of model, instructions and effort, from a JSON file.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::config::{self, Paths};
use crate::model::{Effort, MAX_PROMPT};
use crate::sys::disk;

const MAX_PRESETS: usize = 32;
const IDS: &str = "CLAUDE_CODE_BRIDGE_PRESET_IDS";

pub type Presets = BTreeMap<String, Preset>;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    pub description: String,
    pub model: String,
    pub instructions: String,
    pub effort: Option<Effort>,
}

/// Whether the file hangs or is not a regular file. The server then runs without presets.
pub fn is_unavailable(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(kind, Some(ErrorKind::TimedOut | ErrorKind::InvalidInput))
}

pub fn load(paths: &Paths) -> anyhow::Result<Presets> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let file = match variable("CLAUDE_CODE_BRIDGE_PRESETS") {
        Some(file) => Some(PathBuf::from(file)),
        None => config::usable(paths).tasks.presets.map(|file| file.resolve(paths)),
    };
    let read = |file: &PathBuf| {
        let path = file.clone();
        parse(&disk::wait(file, move || disk::read_to_string(path))??)
    };
    let all = file.map(|file| {
        read(&file).with_context(|| format!("cannot use the presets in {}", file.display()))
    });
    let all = all.transpose()?.unwrap_or_default();
    let Some(ids) = variable(IDS) else { return Ok(all) };
    let pick = |id: &str| {
        Ok((
            id.into(),
            all.get(id)
                .with_context(|| format!("{IDS} names '{id}', and there is no such preset"))?
                .clone(),
        ))
    };
    ids.split(',').map(str::trim).filter(|id| !id.is_empty()).map(pick).collect()
}

fn parse(text: &str) -> anyhow::Result<Presets> {
    let all: BTreeMap<String, Value> = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    ensure!(
        all.len() <= MAX_PRESETS,
        "it has {} presets, and the limit is {MAX_PRESETS}",
        all.len()
    );
    let check = |id: &str, value: &Value| {
        let preset = Preset::deserialize(value)?;
        for (name, text) in [
            ("id", id),
            ("description", &preset.description),
            ("model", &preset.model),
            ("instructions", &preset.instructions),
        ] {
            ensure!(!text.trim().is_empty(), "`{name}` is empty");
            ensure!(
                text.chars().count() <= MAX_PROMPT,
                "`{name}` is over the limit of {} characters",
                crate::text::thousands(MAX_PROMPT as u64)
            );
        }
        ensure!(!preset.model.contains(char::is_whitespace), "`model` is not one word");
        Ok(preset)
    };
    all.iter()
        .map(|(id, value)| {
            Ok((
                id.clone(),
                check(id, value).with_context(|| format!("the preset '{id}' is invalid"))?,
            ))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_no_preset_has_an_empty_model() {
        crate::fuzz::text(
            &[r#"{"a":{"description":"d","model":"m","instructions":"i","effort":"low"}}"#],
            |text| {
                assert!(
                    parse(text).unwrap_or_default().values().all(|preset| preset
                        .model
                        .split_whitespace()
                        .count()
                        == 1)
                );
            },
        );
    }
}
