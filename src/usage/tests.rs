use serde_json::json;

use super::login_quota::{Demand, Login};
use crate::agents::claude::headless::limits;
use crate::config;
use crate::model::{UsageProblem, UsageReading, UsageStatus as Status};
use crate::sys::clock::Anchor;

const T: i64 = 1_800_000_000;
const TASKS: Demand = Demand { tasks: true, resume_at: None, sessions: false };

/// The five-hour window, fetched at `at`.
fn reading(share: f64, resets_in: i64, at: i64) -> UsageReading {
    let windows = json!({"five_hour": {"utilization": share, "resetsAt": at + resets_in}, "seven_day": {"utilization": 0.1, "resetsAt": at + 90_000}});
    limits::streamed(&json!({"unifiedWindows": windows}), at).unwrap()
}

fn read(share: f64, resets_in: i64) -> Login {
    let mut login = Login { authorized: true, ..Login::default() };
    login.on_outcome(Ok(reading(share, resets_in, T)), T);
    login
}

fn status(login: &Login, after: i64) -> Status {
    login.view(&config::Usage::default(), T + after).status
}

fn poll_after(login: &Login, demand: Demand) -> Option<i64> {
    login.poll_at(demand, &config::Usage::default(), T).map(|at| at - T)
}

#[test]
fn a_reading_is_fresh_for_five_minutes_and_proves_no_later_reset() {
    assert_eq!(
        [299, 300].map(|after| status(&read(0.4, 9000), after)),
        [Status::Ok, Status::Stale]
    );
    assert_eq!([99, 100].map(|after| status(&read(0.95, 100), after)), [Status::Ok, Status::Stale]);
}

#[test]
fn an_old_reading_from_the_cli_is_a_failure() {
    let mut login = read(0.4, 9000);
    login.on_outcome(Ok(reading(0.4, 9000, T)), T + 400);
    let usage = login.view(&config::Usage::default(), T + 400);
    assert_eq!((usage.status, usage.last_valid_at, login.failures), (Status::Stale, Some(T), 1));
}

#[test]
fn an_impossible_reset_is_a_wrong_clock() {
    assert_eq!(
        [7 * 3600, -3600].map(|resets_in| status(&read(0.1, resets_in), 0)),
        [Status::ClockSkew; 2]
    );
    assert_eq!(status(&read(0.1, 5 * 3600), 0), Status::Ok);
    assert_eq!(status(&read(0.1, 600), -7200), Status::ClockSkew);
    assert_eq!(poll_after(&read(0.99, 9_000_000), TASKS), Some(301));
}

#[test]
fn failures_back_off_to_an_hour() {
    let mut login = Login { authorized: true, ..Login::default() };
    let pauses = [(); 6].map(|()| {
        login.on_outcome(Err(UsageProblem::Failed("no".into())), T);
        poll_after(&login, TASKS).unwrap() - 1
    });
    assert_eq!(pauses, [300, 600, 1200, 2400, 3600, 3600]);
    assert_eq!((status(&login, 0), login.may_ask_at(true)), (Status::Unknown, T + 301));
    login.on_outcome(Err(UsageProblem::NoLogin), T);
    assert_eq!((status(&login, 0), login.may_ask_at(true)), (Status::AuthStale, T));
}

#[test]
fn it_polls_only_on_demand_and_hourly_while_a_reset_is_awaited() {
    assert_eq!(poll_after(&read(0.4, 9000), Demand::default()), None);
    assert_eq!(poll_after(&read(0.4, 9000), TASKS), Some(301));
    assert_eq!(poll_after(&read(0.9, 9000), TASKS), Some(3600));
    assert_eq!(poll_after(&read(0.9, 3700), TASKS), Some(3730));
    let waits = Demand { resume_at: Some(T + 90_000), ..Demand::default() };
    assert_eq!(poll_after(&read(0.4, 9000), waits), Some(3600));
    assert_eq!(poll_after(&read(0.9, 10), TASKS), Some(301));
    let busy = Demand { sessions: true, ..TASKS };
    assert_eq!(
        [9000, 400].map(|resets_in| poll_after(&read(0.9, resets_in), busy)),
        [Some(301), Some(430)]
    );
    assert_eq!(
        poll_after(&Login { remind: true, ..read(0.9, 9000) }, Demand::default()),
        Some(3600)
    );
    let off = config::Usage { enabled: false, ..config::Usage::default() };
    assert_eq!(read(0.4, 9000).poll_at(TASKS, &off, T), None);
}

#[test]
fn a_ceiling_is_announced_once_for_each_window() {
    let mut login = read(0.899, 9000);
    let mut notices = |share, after| {
        login.on_reading(reading(share, 9000 - after % 9000, T + after), T + after);
        login.crossings(&login.view(&config::Usage::default(), T + after)).len()
    };
    assert_eq!(
        [notices(0.899, 1), notices(0.9, 2), notices(0.97, 3), notices(0.95, 17_000)],
        [0, 1, 0, 1]
    );
}

#[test]
fn a_stream_keeps_the_limits_that_it_does_not_tell_of() {
    let limits = json!({"seven_day": {"utilization": 10}, "seven_day_opus": {"utilization": 97}});
    let reported = |limits| limits::reported(&json!({"rate_limits": limits}), T).unwrap();
    let mut login = Login { authorized: true, ..Login::default() };
    login.on_outcome(Ok(reported(limits)), T);
    login.on_reading(reading(0.4, 9000, T + 200), T + 200);
    let tightest =
        |login: &Login| login.view(&config::Usage::default(), T + 200).tightest.unwrap().name;
    assert_eq!((tightest(&login), poll_after(&login, TASKS)), ("opus".into(), Some(301)));
    let after_reset =
        UsageReading { fetched_at: T + 201, ..reported(json!({"seven_day": {"utilization": 1}})) };
    login.on_outcome(Ok(after_reset), T + 201);
    assert_eq!(tightest(&login), "weekly");
}

#[test]
fn a_clock_that_is_set_back_neither_freshens_a_reading_nor_delays_a_request() {
    let clock = |seconds: i64| Anchor { boot: 1, offset_ms: seconds * 1000 };
    let mut login = read(0.4, 9000);
    login.follow_clock(clock(0), T);
    login.follow_clock(clock(8_640_000), T + 8_640_000);
    assert_eq!(status(&login, 8_640_000), Status::Stale);
    login.follow_clock(clock(0), T + 10);
    assert_eq!(status(&login, 10), Status::Ok);
    login.follow_clock(clock(-250), T + 30);
    assert_eq!([49, 50].map(|after| status(&login, after)), [Status::Ok, Status::Stale]);
    assert_eq!(poll_after(&login, TASKS), Some(51));
}
