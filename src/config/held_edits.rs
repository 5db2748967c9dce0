//! Holds back the edits that grant power, until a person applies them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Config, Redact, flatten};

/// The config to run on: `file`, with `running`'s values for the held keys that are not `released`.
/// Also gives the edits that go on waiting, without their secrets.
pub fn keep_held(
    running: &Config,
    file: &Config,
    released: impl Fn(&str) -> bool,
) -> (Config, BTreeMap<String, Value>) {
    let (mut merged, mut waiting) = (json!(file), BTreeMap::new());
    let (mut shown, keys) = (flatten(&file.redacted()), Config::keys());
    let is_held = |name: &str| keys.iter().any(|key| key.is_held && key.name == name);
    let held =
        flatten(&json!(running)).into_iter().filter(|(key, _)| is_held(key) && !released(key));
    for (key, value) in held {
        let slot = merged.pointer_mut(&format!("/{}", key.replace('.', "/")));
        if let Some(slot) = slot.filter(|slot| **slot != value) {
            *slot = value;
            waiting.extend(shown.remove_entry(&key));
        }
    }
    (serde_json::from_value(merged).unwrap_or_else(|_| running.clone()), waiting)
}
