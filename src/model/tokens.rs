//! Token counts, and reports of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::AddAssign;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cost, SessionId, Spending, wire_name};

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
    pub by: Groupings,
    /// The period in epoch seconds. `since` is inclusive and `until` is exclusive.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// A folder's name, or a path that also covers what is under it.
    pub project: Option<String>,
    /// A time zone, written as in the `TZ` variable.
    pub tz: Option<String>,
    /// When the plan's current five-hour window resets, if that is known.
    #[serde(skip)]
    pub window_reset: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    #[default]
    Day,
    Week,
    Month,
    /// The five-hour window
    Window,
    Project,
    Session,
    Model,
    Agent,
    Machine,
}

impl Grouping {
    pub fn is_time(self) -> bool {
        matches!(self, Self::Day | Self::Week | Self::Month | Self::Window)
    }
}

/// One key, or two with a comma between them: `day,project`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Groupings {
    pub first: Grouping,
    pub second: Option<Grouping>,
}

impl Groupings {
    pub fn keys(self) -> impl Iterator<Item = Grouping> {
        [self.first].into_iter().chain(self.second)
    }

    pub fn has(self, key: Grouping) -> bool {
        self.keys().any(|it| it == key)
    }
}

impl FromStr for Groupings {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let key = |word: &str| <Grouping as clap::ValueEnum>::from_str(word.trim(), true).ok();
        match typed.split(',').map(key).collect::<Vec<_>>()[..] {
            [Some(first)] => Ok(Self { first, second: None }),
            [Some(first), Some(second)] if first != second => {
                Ok(Self { first, second: Some(second) })
            }
            _ => Err(
                "give one or two of day, week, month, window, project, session, model, agent and machine, such as day,project",
            ),
        }
    }
}

impl fmt::Display for Groupings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.keys().map(wire_name).collect::<Vec<_>>().join(","))
    }
}

impl From<Groupings> for String {
    fn from(by: Groupings) -> Self {
        by.to_string()
    }
}

impl TryFrom<String> for Groupings {
    type Error = &'static str;

    fn try_from(typed: String) -> Result<Self, Self::Error> {
        typed.parse()
    }
}

/// Tokens, and what they cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spent {
    #[serde(flatten)]
    pub counts: TokenCounts,
    #[serde(flatten)]
    pub cost: Cost,
}

impl AddAssign for Spent {
    fn add_assign(&mut self, other: Self) {
        self.counts += other.counts;
        self.cost += other.cost;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenReport {
    pub by: Groupings,
    /// Periods are sorted oldest first, and other rows by output tokens, most first.
    pub rows: Vec<TokenRow>,
    pub totals: Spent,
    /// When the built-in prices were measured.
    #[serde(default)]
    pub prices_date: String,
    /// The models for which a price is missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unpriced_models: Vec<String>,
    /// How many of the sessions lack the calls that their agent made on the side.
    #[serde(default)]
    pub sessions_without_side_calls: usize,
    /// Why the figures may be too low.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TokenRow {
    /// Not yet revealed. A week is named by its Monday, and a window by its start. Two keys are joined by a space.
    pub key: String,
    /// Each key by its name in `by`.
    #[serde(default)]
    pub keys: BTreeMap<String, String>,
    #[serde(flatten)]
    pub spent: Spent,
    #[serde(default)]
    pub web_searches: u64,
    /// The two parts of `cache_write`.
    pub cache_write_5m: u64,
    pub cache_write_1h: u64,
    pub calls: u64,
    /// The time of the row's newest call, in epoch seconds.
    pub last_at: i64,
    /// The session's project, if the row is a session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The session's name, if the row is a session and that is known. Not yet revealed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl TokenRow {
    /// Gives each row its keys, and sorts them. Rows with the same first key stay together.
    pub fn sorted(by: Groupings, rows: BTreeMap<Vec<String>, Self>) -> Vec<Self> {
        let mut output_by_first = HashMap::<String, u64>::new();
        for (keys, row) in &rows {
            *output_by_first.entry(keys[0].clone()).or_default() += row.spent.counts.output;
        }
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_cached_key(|(keys, row)| {
            let weight = |by: Grouping, output| Reverse(if by.is_time() { 0 } else { output });
            let second = by.second.map(|by| weight(by, row.spent.counts.output));
            (weight(by.first, output_by_first[&keys[0]]), keys[0].clone(), second)
        });
        let finish = |(keys, row): (Vec<String>, Self)| Self {
            key: keys.join(" "),
            keys: by.keys().map(wire_name).zip(keys).collect(),
            ..row
        };
        rows.into_iter().map(finish).collect()
    }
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
    pub sessions: HashMap<SessionId, Spent>,
    pub spending: Spending,
}

impl TokenTotals {
    pub fn of(&self, session: &SessionId) -> Spent {
        self.sessions.get(session).copied().unwrap_or_default()
    }
}
