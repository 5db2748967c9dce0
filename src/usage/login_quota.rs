//! What is known of one login's usage, and when to ask again. Plain functions of the time, which is
//! in epoch seconds.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::pace::Pace;
use crate::model::{
    Agent, AgentNames, FRESH_FOR, LOGIN_REFUSED, ProbeResult, RunEnvironment, Usage, UsageProblem,
    UsageReading, UsageStatus, UsageWindow,
};
use crate::sys::backoff::Backoff;
use crate::sys::clock::Anchor;
use crate::{config, text};

const SPACING: i64 = 300;
const LONGEST_BACK_OFF: i64 = 3600;
/// Seconds between polls while all waiting work is at a ceiling, since a limit may reset early.
const RECHECK: i64 = 3600;
const LENGTHS: [i64; 2] = [5 * 3600, 7 * 86_400];
/// The service rounds resets up, and is late to roll a window over.
const RESET_AHEAD: i64 = 3600;
const RESET_BEHIND: i64 = 600;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Login {
    pub agent: Agent,
    pub authorized: bool,
    #[serde(rename = "surroundings")]
    pub environment: RunEnvironment,
    pub reading: Option<UsageReading>,
    /// When the last request ended, or began if it has not.
    pub asked_at: Option<i64>,
    pub failures: u32,
    pub problem: Option<UsageProblem>,
    pub remind: bool,
    /// For each window, whether its ceiling has been announced.
    pub announced: [bool; 2],
    /// The other limits whose ceilings have been announced.
    pub announced_others: BTreeSet<String>,
    /// The clocks on which `asked_at` and the reading were dated, once they have been noted.
    pub asked_on: Option<Anchor>,
    pub fetched_on: Option<Anchor>,
    pub pace: Pace,
}

/// Who has a use for a reading.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// A task is running, or is about to.
    pub tasks: bool,
    /// When the first task that waits for a reset will resume.
    pub resume_at: Option<i64>,
    pub sessions: bool,
}

impl Login {
    pub fn view(&self, config: &config::Usage, now: i64) -> Usage {
        let (status, message) = self.judge(config, now);
        let reading = self.reading.as_ref();
        let under = |window: UsageWindow, ceiling: config::Percent| UsageWindow {
            ceiling_pct: Some(ceiling.0),
            ..window
        };
        let fetched_at = reading.map(|reading| reading.fetched_at);
        let UsageReading { five_hour, weekly, spending, models, products, .. } =
            reading.cloned().unwrap_or_default();
        let forecast =
            |name: &str, window| self.pace.with_forecast(name, window, fetched_at.unwrap_or(now));
        let five_hour = five_hour.map(|window| forecast(Usage::FIVE_HOUR, window));
        let weekly = weekly.map(|window| forecast(Usage::WEEKLY, window));
        let weekly_ceiling = |window| under(window, config.weekly.max_utilization_pct);
        let models = models
            .into_iter()
            .map(|(name, window)| (name.clone(), weekly_ceiling(forecast(&name, window))));
        let has_window = five_hour.or(weekly).is_some();
        Usage {
            status,
            message,
            authorized: self.authorized,
            five_hour: five_hour.map(|window| under(window, config.five_hour.max_utilization_pct)),
            weekly: weekly.map(weekly_ceiling),
            spending: if has_window { spending } else { spending.map(weekly_ceiling) },
            models: products.into_iter().chain(models).collect(),
            fetched_at,
            last_valid_at: fetched_at.filter(|_| status != UsageStatus::Ok),
            next_request_at: self
                .asked_at
                .filter(|_| self.authorized)
                .map(|_| self.may_ask_at(!self.was_sent())),
            needs_probe: matches!(self.problem, Some(UsageProblem::NeedsModelCall(_)))
                && !config.allow_cli_refresh_probe,
            ..Usage::default()
        }
        .with_tightest()
    }

    /// Keeps the age of the last request and of the reading when the clock is set back. Setting it
    /// ahead only makes them look older, which costs one early request.
    pub fn follow_clock(&mut self, clock: Anchor, now: i64) {
        let follow = |at: &mut i64, anchor: &mut Option<Anchor>| {
            let mut moved = anchor.unwrap_or(clock);
            let jump = moved.take_jump(clock);
            if jump <= 0 {
                (*at, *anchor) = (*at + jump, Some(moved));
            }
        };
        self.pace.follow_clock(clock);
        if let Some(at) = &mut self.asked_at {
            follow(at, &mut self.asked_on);
            // The clock was set back across a reboot.
            *at = now.min(*at);
        }
        if let Some(reading) = &mut self.reading {
            follow(&mut reading.fetched_at, &mut self.fetched_on);
        }
    }

    pub fn on_asked(&mut self, now: i64) {
        (self.asked_at, self.asked_on) = (Some(now), None);
    }

    fn judge(&self, config: &config::Usage, now: i64) -> (UsageStatus, Option<String>) {
        let AgentNames { product, how_to_log_in, .. } = self.agent.names();
        let lapsed = if self.reading.is_some() { UsageStatus::Stale } else { UsageStatus::Unknown };
        let (status, why) = match (&self.reading, &self.problem) {
            (None, _) if !self.authorized => (UsageStatus::Unknown, Usage::not_authorized(self.agent)),
            (Some(reading), _) if is_skewed(reading, now) => (
                UsageStatus::ClockSkew,
                "a reset time is impossible for its window, so this machine's clock must be wrong; set it".into(),
            ),
            (Some(reading), _) if now < expiry(reading) => return (UsageStatus::Ok, None),
            _ if !self.authorized => (lapsed, "no session has reported it for five minutes".into()),
            _ if !config.enabled => (lapsed, "usage.enabled is false".into()),
            (_, Some(UsageProblem::NoLogin)) => {
                (UsageStatus::AuthStale, format!("{product} has no subscription login here; {how_to_log_in}. Tasks on an API key need none"))
            }
            (_, Some(UsageProblem::Failed(why))) if why == LOGIN_REFUSED => (UsageStatus::AuthStale, format!("{why}; {how_to_log_in}")),
            (_, Some(UsageProblem::NeedsModelCall(why))) => (
                lapsed,
                format!("{why}. A one-line model call can read it: ccbridge config set usage.allow_cli_refresh_probe true"),
            ),
            (_, Some(UsageProblem::CannotRun(why) | UsageProblem::Failed(why))) => (lapsed, why.clone()),
            (Some(reading), None) if expiry(reading) < reading.fetched_at + FRESH_FOR => (lapsed, "a window has reset since it was read".into()),
            (Some(_), None) => (lapsed, "the reading of usage is over five minutes old".into()),
            (None, None) => (lapsed, "usage has not been read yet".into()),
        };
        (status, Some(why))
    }

    /// Whether the last probe got as far as a request.
    pub fn was_sent(&self) -> bool {
        matches!(self.problem, None | Some(UsageProblem::Failed(_)))
    }

    /// `by_person` skips the back-off, and the spacing too if the last probe sent nothing.
    pub fn may_ask_at(&self, by_person: bool) -> i64 {
        let pause = match by_person {
            true => SPACING * i64::from(self.was_sent()),
            // Nothing was sent, so the service's spacing does not apply.
            false if matches!(self.problem, Some(UsageProblem::CannotRun(_))) => {
                Backoff::after(self.failures).as_secs().max(1) as i64
            }
            false => (SPACING << self.failures.saturating_sub(1).min(8)).min(LONGEST_BACK_OFF),
        };
        // Add a second, since `asked_at` was rounded down.
        self.asked_at.map_or(0, |at| at + pause + pause.signum())
    }

    /// When the next automatic poll is due.
    pub fn poll_at(&self, demand: Demand, config: &config::Usage, now: i64) -> Option<i64> {
        let usage = self.view(config, now);
        let skewed = usage.status == UsageStatus::ClockSkew;
        let reminded = self.remind && usage.is_blocked();
        let wanted = demand.tasks || demand.resume_at.is_some() || demand.sessions || reminded;
        if !(self.authorized && config.enabled && wanted) {
            return None;
        }
        let mendable = matches!(self.problem, Some(UsageProblem::NeedsModelCall(_)))
            && config.allow_cli_refresh_probe;
        let reading = self.reading.as_ref().filter(|_| !skewed);
        // A stream refreshes the two windows, but not the limits of single models.
        let whole = reading.filter(|reading| !reading.streamed || reading.models.is_empty());
        let due = self.may_ask_at(mendable).max(whole.map_or(0, expiry));
        let Some(reading) = reading else { return Some(due) };
        let after_grace = |reset: i64| reset + config.grace_seconds();
        let first_reset = usage.blocking().filter_map(|(_, window)| window.resets_at).min();
        let reminder_at = first_reset.filter(|_| reminded).map(after_grace);
        let awaited = demand.resume_at.into_iter().chain(reminder_at).min();
        let wake = usage.shared().blocked_until().map(after_grace);
        let Some(wake) = wake.or(awaited.filter(|_| !demand.tasks)) else { return Some(due) };
        let sooner = if demand.sessions { due } else { due.max(reading.fetched_at + RECHECK) };
        // A request just before the reset would hold up the one after it.
        Some(if sooner.max(now) + SPACING < wake { sooner } else { due.max(wake) })
    }

    /// When the view will next change without a new reading.
    pub fn expires_at(&self) -> Option<i64> {
        self.reading.as_ref().map(expiry)
    }

    pub fn on_outcome(&mut self, outcome: ProbeResult, now: i64) {
        self.on_asked(now);
        self.problem = match outcome {
            Ok(reading) => {
                let old = now - reading.fetched_at >= FRESH_FOR;
                self.on_reading(reading, now);
                let product = self.agent.names().product;
                old.then(|| {
                    UsageProblem::Failed(format!(
                        "{product} could not fetch usage, and gave an old reading"
                    ))
                })
            }
            Err(problem) => Some(problem),
        };
        self.failures = if self.problem.is_some() { self.failures + 1 } else { 0 };
    }

    pub fn on_reading(&mut self, mut reading: UsageReading, now: i64) {
        if let Some(old) = self.reading.take() {
            if reading.fetched_at < old.fetched_at && old.fetched_at <= now {
                return self.reading = Some(old);
            }
            for (announced, window) in self.announced.iter_mut().zip([old.five_hour, old.weekly]) {
                let reset = window.and_then(|window| window.resets_at);
                *announced &= reset.is_none_or(|reset| reset > reading.fetched_at - RESET_BEHIND);
            }
            if reading.streamed {
                reading.complete_from(old);
            }
        }
        let at = reading.fetched_at;
        (self.reading, self.fetched_on) = (Some(reading), None);
        self.pace.add_reading(&self.view(&config::Usage::default(), now), at);
    }

    /// Sessions hear of their limits in any order, so within a window the highest figure counts.
    pub fn on_session_reading(&mut self, mut reading: UsageReading, now: i64) {
        let known = self
            .reading
            .iter()
            .filter(|known| now < expiry(known))
            .flat_map(|it| [it.five_hour, it.weekly]);
        for (new, known) in [&mut reading.five_hour, &mut reading.weekly].into_iter().zip(known) {
            if let Some((new, known)) =
                new.as_mut().zip(known).filter(|(new, known)| new.is_same_window(known))
            {
                new.used_pct = new.used_pct.max(known.used_pct);
            }
        }
        self.on_reading(reading, now);
    }

    /// A notice for each limit that has newly reached its ceiling.
    pub fn crossings(&mut self, usage: &Usage) -> Vec<String> {
        if usage.status != UsageStatus::Ok {
            return Vec::new();
        }
        let windows = std::mem::take(&mut self.announced);
        let others = std::mem::take(&mut self.announced_others);
        let mut notices = Vec::new();
        for (limit, window) in usage.blocking() {
            let announced = match limit {
                Usage::FIVE_HOUR | Usage::WEEKLY => {
                    let index = usize::from(limit == Usage::WEEKLY);
                    self.announced[index] = true;
                    windows[index]
                }
                _ => {
                    self.announced_others.insert(limit.into());
                    others.contains(limit)
                }
            };
            if !announced {
                let until = window.resets_at.map(|at| format!(", and resets {}", text::moment(at)));
                let who = if usage.models.contains_key(limit) { "Its tasks" } else { "Tasks" };
                notices.push(format!(
                    "The {} is at {}{}. {who} wait.",
                    Usage::noun(limit),
                    text::percent(window.used_pct),
                    until.unwrap_or_default()
                ));
            }
        }
        notices
    }
}

/// A reading expires at a reset, since it says nothing about the time after that.
fn expiry(reading: &UsageReading) -> i64 {
    let shared = [&reading.five_hour, &reading.weekly, &reading.spending].into_iter().flatten();
    shared
        .chain(reading.models.values())
        .filter_map(|window| window.resets_at)
        .filter(|&reset| reset > reading.fetched_at)
        .fold(reading.fetched_at + FRESH_FOR, i64::min)
}

fn is_skewed(reading: &UsageReading, now: i64) -> bool {
    let impossible = |(window, length): (Option<UsageWindow>, i64)| {
        window.and_then(|window| window.resets_at).is_some_and(|reset| {
            !(-RESET_BEHIND..=length + RESET_AHEAD).contains(&(reset - reading.fetched_at))
        })
    };
    reading.fetched_at > now + 60
        || [reading.five_hour, reading.weekly].into_iter().zip(LENGTHS).any(impossible)
}
