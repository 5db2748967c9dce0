//! What the CLI says of the plan's quota.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::protocol::Window;

/// Times are in epoch seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub five_hour: Window,
    pub weekly: Window,
    pub models: BTreeMap<String, Window>,
    pub fetched_at: i64,
}

fn window(used_pct: Option<f64>, resets_at: &Value) -> Option<Window> {
    // 0.57 × 100 is just under 57.
    let used_pct = (used_pct.filter(|used| *used >= 0.0)?.min(1e6) * 1e6).round() / 1e6;
    let resets_at = match resets_at {
        Value::Null => None,
        Value::String(text) => Some(text.parse::<jiff::Timestamp>().ok()?.as_second()),
        number => Some(number.as_f64()?.clamp(0.0, 1e11) as i64),
    };
    Some(Window { used_pct, resets_at, ceiling_pct: None })
}

impl Reading {
    /// From the reply to `get_usage`.
    pub fn reported(reply: &Value, fetched_at: i64) -> Option<Self> {
        let limits = reply["rate_limits"].as_object()?;
        let read = |value: &Value| {
            window(value["utilization"].as_f64().or(value["percent"].as_f64()), &value["resets_at"])
        };
        let named =
            limits.iter().filter_map(|(key, value)| Some((key.strip_prefix("seven_day_")?, value)));
        let scoped = reply["rate_limits"]["model_scoped"].as_array().into_iter().flatten();
        let models =
            named.chain(scoped.filter_map(|value| Some((value["display_name"].as_str()?, value))));
        Some(Self {
            five_hour: read(limits.get("five_hour")?)?,
            weekly: read(limits.get("seven_day")?)?,
            models: models
                .filter_map(|(name, value)| Some((name.to_lowercase(), read(value)?)))
                .collect(),
            fetched_at,
        })
    }

    /// From a `rate_limit_event`.
    pub fn streamed(info: &Value, now: i64) -> Option<Self> {
        let read = |name: &str| {
            let value = &info["unifiedWindows"][name];
            window(value["utilization"].as_f64().map(|share| share * 100.0), &value["resetsAt"])
        };
        Some(Self {
            five_hour: read("five_hour")?,
            weekly: read("seven_day")?,
            models: BTreeMap::new(),
            fetched_at: now,
        })
    }
}
