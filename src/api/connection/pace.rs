//! Spaces heartbeats by their size. Each one repeats every pending request, so a burst of requests
//! would otherwise cost its square in bytes. Small heartbeats are never held.

use std::time::Duration;

use tokio::time::Instant;

const BYTES_PER_SECOND: f64 = 256_000.0;
/// How far ahead of that rate a connection may run.
const BURST: Duration = Duration::from_secs(4);

pub struct Pace {
    started: Instant,
    /// When all that was sent would have gone out at the steady rate.
    paid_until: Instant,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { started: now, paid_until: now }
    }

    pub fn spend(&mut self, bytes: usize, now: Instant) {
        let cost = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        self.paid_until = self.paid_until.max(now) + cost;
    }

    pub fn ready_at(&self) -> Instant {
        self.paid_until.checked_sub(BURST).unwrap_or(self.started)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_past_the_burst_waits() {
        let now = Instant::now();
        let mut pace = Pace::new(now);
        pace.spend(1_000_000, now);
        assert!(pace.ready_at() <= now);
        pace.spend(280_000, now);
        assert_eq!((pace.ready_at() - now).as_millis(), 1000);
    }
}
