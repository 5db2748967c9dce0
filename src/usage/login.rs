//! What is known of one login's usage, and when to ask again. Plain functions of the time, which is
//! in epoch seconds.

use serde::{Deserialize, Serialize};

use super::FRESH_FOR;
use super::probe::{LOGIN_REFUSED, Outcome, Problem};
use crate::claude::headless::Surroundings;
use crate::claude::headless::limits::Reading;
use crate::config;
use crate::protocol::{Usage, UsageStatus, Window};
use crate::text;

pub const OFF: &str = "usage is off until a person runs `ccbridge usage authorize`";
const SPACING: i64 = 300;
const LONGEST_BACK_OFF: i64 = 3600;
const LENGTHS: [i64; 2] = [5 * 3600, 7 * 86_400];
/// The service rounds resets up, and is late to roll a window over.
const RESET_AHEAD: i64 = 3600;
const RESET_BEHIND: i64 = 600;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Login {
    pub authorized: bool,
    pub surroundings: Surroundings,
    pub reading: Option<Reading>,
    /// When the last request ended, or began if it has not.
    pub asked_at: Option<i64>,
    pub failures: u32,
    pub problem: Option<Problem>,
    pub remind: bool,
    /// For each window, whether its ceiling has been announced.
    pub announced: [bool; 2],
}

/// Who has a use for a reading.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub tasks: bool,
    pub sessions: bool,
}

impl Login {
    pub fn view(&self, config: &config::Usage, now: i64) -> Usage {
        let (status, message) = self.judge(config, now);
        let reading = self.reading.as_ref();
        let under = |window: Window, ceiling: config::Percent| Window {
            ceiling_pct: Some(ceiling.0),
            ..window
        };
        let fetched_at = reading.map(|reading| reading.fetched_at);
        Usage {
            status,
            message,
            authorized: self.authorized,
            five_hour: reading
                .map(|reading| under(reading.five_hour, config.five_hour.max_utilization_pct)),
            weekly: reading.map(|reading| under(reading.weekly, config.weekly.max_utilization_pct)),
            models: reading.map(|reading| reading.models.clone()).unwrap_or_default(),
            fetched_at,
            last_valid_at: fetched_at.filter(|_| status != UsageStatus::Ok),
            next_request_at: self
                .asked_at
                .filter(|_| self.authorized)
                .map(|_| self.may_ask_at(!self.was_sent())),
            needs_probe: matches!(self.problem, Some(Problem::NeedsModelCall(_)))
                && !config.allow_cli_refresh_probe,
            ..Usage::default()
        }
    }

    fn judge(&self, config: &config::Usage, now: i64) -> (UsageStatus, Option<String>) {
        let lapsed = if self.reading.is_some() { UsageStatus::Stale } else { UsageStatus::Unknown };
        let (status, why) = match (&self.reading, &self.problem) {
            _ if !self.authorized => (UsageStatus::Unknown, OFF.into()),
            (Some(reading), _) if is_skewed(reading, now) => (
                UsageStatus::ClockSkew,
                "a reset time is impossible for its window, so this machine's clock must be wrong; set it".into(),
            ),
            (Some(reading), _) if now < expiry(reading) => return (UsageStatus::Ok, None),
            _ if !config.enabled => (lapsed, "usage.enabled is false".into()),
            (_, Some(Problem::NoLogin)) => {
                (UsageStatus::AuthStale, "Claude Code has no subscription login here; run `claude` and /login".into())
            }
            (_, Some(Problem::Failed(why))) if why == LOGIN_REFUSED => (UsageStatus::AuthStale, format!("{why}; run `claude` and /login")),
            (_, Some(Problem::NeedsModelCall(why))) => (
                lapsed,
                format!("{why}. A one-line model call can read it: ccbridge config set usage.allow_cli_refresh_probe true"),
            ),
            (_, Some(Problem::CannotRun(why) | Problem::Failed(why))) => (lapsed, why.clone()),
            (Some(reading), None) if expiry(reading) < reading.fetched_at + FRESH_FOR => (lapsed, "a window has reset since it was read".into()),
            (Some(_), None) => (lapsed, "the reading of usage is over five minutes old".into()),
            (None, None) => (lapsed, "usage has not been read yet".into()),
        };
        (status, Some(why))
    }

    /// Whether the last probe got as far as a request.
    pub fn was_sent(&self) -> bool {
        matches!(self.problem, None | Some(Problem::Failed(_)))
    }

    /// `by_person` skips the back-off, and the spacing too if the last probe sent nothing.
    pub fn may_ask_at(&self, by_person: bool) -> i64 {
        let pause = match by_person {
            true => SPACING * i64::from(self.was_sent()),
            false => (SPACING << self.failures.saturating_sub(1).min(8)).min(LONGEST_BACK_OFF),
        };
        // The second was rounded down.
        self.asked_at.map_or(0, |at| at + pause + pause.signum())
    }

    /// When to ask next, unprompted.
    pub fn poll_at(&self, demand: Demand, config: &config::Usage, now: i64) -> Option<i64> {
        let usage = self.view(config, now);
        let skewed = usage.status == UsageStatus::ClockSkew;
        let wake =
            usage.blocked_until().filter(|_| !skewed).map(|reset| reset + config.grace_seconds());
        let reminded = self.remind && usage.blocking().next().is_some();
        if !(self.authorized && config.enabled && (demand.tasks || demand.sessions || reminded)) {
            return None;
        }
        let mendable = matches!(self.problem, Some(Problem::NeedsModelCall(_)))
            && config.allow_cli_refresh_probe;
        let due = self
            .may_ask_at(mendable)
            .max(self.reading.as_ref().filter(|_| !skewed).map_or(0, expiry));
        // Usage cannot fall before its reset, and a request just before would hold up the one after.
        Some(match wake {
            Some(wake) if demand.sessions && due.max(now) + SPACING < wake => due,
            wake => due.max(wake.unwrap_or(0)),
        })
    }

    /// When the view changes by itself.
    pub fn expires_at(&self) -> Option<i64> {
        self.reading.as_ref().map(expiry)
    }

    pub fn on_outcome(&mut self, outcome: Outcome, now: i64) {
        self.asked_at = Some(now);
        self.problem = match outcome {
            Ok(reading) => {
                let old = now - reading.fetched_at >= FRESH_FOR;
                self.on_reading(reading, now);
                old.then(|| {
                    Problem::Failed(
                        "Claude Code could not fetch usage, and gave an old reading".into(),
                    )
                })
            }
            Err(problem) => Some(problem),
        };
        self.failures = if self.problem.is_some() { self.failures + 1 } else { 0 };
    }

    pub fn on_reading(&mut self, mut reading: Reading, now: i64) {
        let Some(old) = self.reading.take() else { return self.reading = Some(reading) };
        if reading.fetched_at < old.fetched_at && old.fetched_at <= now {
            return self.reading = Some(old);
        }
        for (announced, window) in self.announced.iter_mut().zip([old.five_hour, old.weekly]) {
            *announced &=
                window.resets_at.is_none_or(|reset| reset > reading.fetched_at - RESET_BEHIND);
        }
        if reading.models.is_empty() {
            // A stream tells only of the two windows.
            reading.models =
                old.models.into_iter().filter(|_| now - old.fetched_at < FRESH_FOR).collect();
        }
        self.reading = Some(reading);
    }

    /// A notice for each window that has newly reached its ceiling.
    pub fn crossings(&mut self, usage: &Usage) -> Vec<String> {
        let windows = self
            .announced
            .iter_mut()
            .zip(usage.windows())
            .filter(|_| usage.status == UsageStatus::Ok);
        let crossed = windows.filter_map(|(announced, (name, window))| {
            let window = window?;
            let fresh = !std::mem::replace(announced, window.is_blocking()) && window.is_blocking();
            let until = window
                .resets_at
                .map(|at| format!(", and resets {}", text::moment(at)))
                .unwrap_or_default();
            fresh.then(|| {
                format!(
                    "The {name} window is at {}{until}. Tasks wait.",
                    text::percent(window.used_pct)
                )
            })
        });
        crossed.collect()
    }
}

/// A reading cannot prove a reset that came after it.
fn expiry(reading: &Reading) -> i64 {
    let resets = [reading.five_hour.resets_at, reading.weekly.resets_at].into_iter().flatten();
    resets
        .filter(|&reset| reset > reading.fetched_at)
        .fold(reading.fetched_at + FRESH_FOR, i64::min)
}

fn is_skewed(reading: &Reading, now: i64) -> bool {
    let impossible = |(window, length): (Window, i64)| {
        window.resets_at.is_some_and(|reset| {
            !(-RESET_BEHIND..=length + RESET_AHEAD).contains(&(reset - reading.fetched_at))
        })
    };
    reading.fetched_at > now + 60
        || [reading.five_hour, reading.weekly].into_iter().zip(LENGTHS).any(impossible)
}
