//! The wall clock, which jumps, runs on through suspend and changes zone.

use std::io;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};
use serde::{Deserialize, Serialize};

use crate::process;

/// The file that names the system's zone, unless `TZ` overrides it.
pub const ZONE_FILE: &str = "/etc/localtime";

/// In epoch seconds.
pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Where the wall clock stood against the time since boot, which nobody can set and which runs on
/// through suspend. Two of them tell how far the wall clock was set in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Anchor {
    pub boot: u64,
    pub offset_ms: i64,
}

impl Anchor {
    /// A smaller difference can come from reading the two clocks one after the other.
    const SMALLEST_JUMP_MS: i64 = 3000;

    pub fn read() -> Self {
        static BOOT: LazyLock<u64> = LazyLock::new(|| {
            let id = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
            xxhash_rust::xxh3::xxh3_64(&id)
        });
        let uptime = clock_gettime(ClockId::Boottime);
        let uptime_ms = uptime.tv_sec * 1000 + uptime.tv_nsec / 1_000_000;
        Self { boot: *BOOT, offset_ms: Timestamp::now().as_millisecond() - uptime_ms }
    }

    /// Moves on to `now`, and returns by how many seconds the clock was set ahead meanwhile.
    /// Over a reboot that cannot be known, and counts as 0.
    pub fn take_jump(&mut self, now: Self) -> i64 {
        let (same_boot, jump_ms) = (self.boot == now.boot, now.offset_ms - self.offset_ms);
        if same_boot && jump_ms.abs() < Self::SMALLEST_JUMP_MS {
            return 0;
        }
        *self = now;
        if same_boot { (jump_ms + 500).div_euclid(1000) } else { 0 }
    }
}

/// The local day that `now` is in, in epoch milliseconds. It need not be 24 hours, or start at 00:00.
pub fn day_of(now: &ZonedDateTime) -> Range<i64> {
    let start = |date: Result<jiff::civil::Date, _>| {
        let start = date.and_then(|date| date.to_zoned_datetime(now.time_zone().clone()));
        start.map_or(i64::MAX, |start| start.timestamp().as_millisecond())
    };
    start(Ok(now.date()))..start(now.date().tomorrow())
}

/// Completes at an epoch millisecond, or earlier if the clock is set: look at the time again.
pub async fn sleep_until(at: i64) {
    let alarm = async {
        let timer = timerfd_create(
            TimerfdClockId::Realtime,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?;
        let it_value = Timespec::try_from(Duration::from_millis(at.max(1).unsigned_abs()))
            .map_err(io::Error::other)?;
        let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
        timerfd_settime(&timer, flags, &Itimerspec { it_interval: Timespec::default(), it_value })?;
        process::readable(timer).await
    };
    if alarm.await.is_err() {
        let left = at.saturating_sub(Timestamp::now().as_millisecond()).clamp(0, 60_000);
        tokio::time::sleep(Duration::from_millis(left.unsigned_abs())).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_follows_daylight_saving() {
        for (now, hours) in [
            ("2026-03-29T12:00[Europe/Berlin]", 23),
            ("2026-10-25T00:00[Europe/Berlin]", 25),
            // This day has no midnight.
            ("2026-09-06T01:00[America/Santiago]", 23),
        ] {
            let now: ZonedDateTime = now.parse().unwrap();
            let day = day_of(&now);
            assert!(day.contains(&now.timestamp().as_millisecond()));
            assert_eq!(day.end - day.start, hours * 3_600_000);
        }
    }
}
