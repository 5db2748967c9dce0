//! Token counts, and reports of them.

use std::collections::HashMap;
use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SessionId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TokenCounts {
    pub input: u64,
    pub output: u64,
    pub cache_write: u64,
    pub cache_read: u64,
}

impl TokenCounts {
    pub fn since(self, earlier: Self) -> Self {
        let [input, output, cache_write, cache_read] =
            std::array::from_fn(|kind| self.all()[kind].saturating_sub(earlier.all()[kind]));
        Self { input, output, cache_write, cache_read }
    }

    pub fn all(self) -> [u64; 4] {
        [self.input, self.output, self.cache_write, self.cache_read]
    }
}

impl AddAssign for TokenCounts {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.output += other.output;
        self.cache_write += other.cache_write;
        self.cache_read += other.cache_read;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TokenQuery {
    pub by: Grouping,
    /// The period in epoch seconds. `since` is inclusive and `until` is exclusive.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// A folder's name, or a path that also covers what is under it.
    pub project: Option<String>,
    /// A time zone, written as in the `TZ` variable.
    pub tz: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    #[default]
    Day,
    Week,
    Month,
    Project,
    Session,
    Model,
}

impl Grouping {
    pub fn is_time(self) -> bool {
        matches!(self, Self::Day | Self::Week | Self::Month)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenReport {
    pub by: Grouping,
    /// Periods are sorted oldest first, and other rows by output tokens, most first.
    pub rows: Vec<TokenRow>,
    pub totals: TokenCounts,
    /// Why the figures may be too low.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TokenRow {
    /// Not yet revealed. A week is named by its Monday.
    pub key: String,
    #[serde(flatten)]
    pub counts: TokenCounts,
    /// The two parts of `cache_write`.
    pub cache_write_5m: u64,
    pub cache_write_1h: u64,
    pub calls: u64,
    /// The time of the row's newest call, in epoch seconds.
    pub last_at: i64,
    /// The session's project, if the row is a session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
}

/// How far a long scan of the transcripts has come, in bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Scan {
    pub done: u64,
    pub total: u64,
}

/// Output tokens, and every kind for each live session.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TokenTotals {
    pub all: u64,
    pub today: u64,
    pub sessions: HashMap<SessionId, TokenCounts>,
}

impl TokenTotals {
    pub fn of(&self, session: &SessionId) -> TokenCounts {
        self.sessions.get(session).copied().unwrap_or_default()
    }
}
