//! What an agent says of its plan's quota, and how it is asked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Env, RunEnvironment, UsageWindow};

/// For how many seconds a reading counts.
pub const FRESH_FOR: i64 = 300;
/// The text of a [`UsageProblem::Failed`] that only a new login mends.
pub const LOGIN_REFUSED: &str = "the login was refused";

pub trait UsageSource: Send + Sync {
    fn probe(&self, options: ProbeOptions) -> BoxFuture<'static, ProbeResult>;
    /// Whether one of these sessions' processes is on the login. It may block for a second.
    fn is_in_use(&self, login: &Path, pids: Vec<u32>) -> bool;
}

pub struct ProbeOptions {
    pub login: PathBuf,
    pub environment: RunEnvironment,
    /// If there are none, those that the daemon has are used.
    pub secrets: Option<Env>,
    /// Where it runs, and keeps its lock.
    pub folder: PathBuf,
    pub may_call_model: bool,
}

/// The limits that a plan has. Times are in epoch seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageReading {
    pub five_hour: Option<UsageWindow>,
    pub weekly: Option<UsageWindow>,
    pub spending: Option<UsageWindow>,
    pub models: BTreeMap<String, UsageWindow>,
    /// Weekly limits that no task counts toward.
    pub products: BTreeMap<String, UsageWindow>,
    /// It is from a model call, which tells only of the two windows.
    pub streamed: bool,
    pub fetched_at: i64,
}

impl UsageReading {
    /// Keeps, until their resets, the limits of an earlier reading that a stream does not tell of.
    pub fn complete_from(&mut self, mut earlier: Self) {
        let now = self.fetched_at;
        let holds = |window: &UsageWindow| window.resets_at.is_none_or(|reset| reset > now);
        self.five_hour = self.five_hour.or(earlier.five_hour.filter(holds));
        self.weekly = self.weekly.or(earlier.weekly.filter(holds));
        earlier.models.retain(|_, window| holds(window));
        earlier.products.retain(|_, window| holds(window));
        (self.models, self.products) = (earlier.models, earlier.products);
        self.spending = earlier.spending.filter(holds);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UsageProblem {
    NoLogin,
    /// Only a model call can read this login, for this reason.
    NeedsModelCall(String),
    /// Nothing was sent.
    CannotRun(String),
    Failed(String),
}

pub type ProbeResult = Result<UsageReading, UsageProblem>;

/// What the tasks on one login need of its usage.
#[derive(Default)]
pub struct UsageNeed<'a> {
    /// One runs, or is about to.
    pub active: bool,
    /// When the first of those that wait for a reset goes on.
    pub resume_at: Option<i64>,
    /// Those of the newest task that has any.
    pub secrets: Option<(&'a RunEnvironment, &'a Env)>,
}
