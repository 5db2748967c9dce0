//! How much of a subscription's quota is used.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::is_false;

/// Of one login. Times are in epoch seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub status: UsageStatus,
    pub authorized: bool,
    /// As of `fetched_at`, whatever the status.
    pub five_hour: Option<Window>,
    pub weekly: Option<Window>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub models: BTreeMap<String, Window>,
    pub fetched_at: Option<i64>,
    /// Of the newest reading, once that is no longer fresh.
    pub last_valid_at: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_request_at: Option<i64>,
    /// Why the status is not `OK`, and what to do. Not yet revealed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Only a model call can read this login's usage.
    #[serde(skip_serializing_if = "is_false")]
    pub needs_probe: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub refreshing: bool,
    /// The Claude Code folder.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub login: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum UsageStatus {
    Ok,
    Stale,
    AuthStale,
    ClockSkew,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub used_pct: f64,
    /// `None` for a window that has not begun.
    pub resets_at: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling_pct: Option<f64>,
}

impl Window {
    pub fn is_blocking(&self) -> bool {
        self.ceiling_pct.is_some_and(|ceiling| self.used_pct >= ceiling)
    }
}

impl Usage {
    /// The two windows that gate tasks, by name.
    pub fn windows(&self) -> [(&'static str, Option<Window>); 2] {
        [("five-hour", self.five_hour), ("weekly", self.weekly)]
    }

    pub fn blocking(&self) -> impl Iterator<Item = (&'static str, Window)> {
        self.windows()
            .into_iter()
            .filter_map(|(name, window)| Some((name, window.filter(Window::is_blocking)?)))
    }

    /// The later reset of the windows that are at their ceilings.
    pub fn blocked_until(&self) -> Option<i64> {
        self.blocking().filter_map(|(_, window)| window.resets_at).max()
    }
}
