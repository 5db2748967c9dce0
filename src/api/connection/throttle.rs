//! Spaces heartbeats by their size. Each one repeats every pending request, so a burst of requests
//! would otherwise cost its square in bytes. Small heartbeats are never held.

use std::time::Duration;

use tokio::time::Instant;

const BYTES_PER_SECOND: f64 = 256_000.0;
/// How far ahead of that rate a connection may run.
const BURST: Duration = Duration::from_secs(4);

pub struct Throttle {
    started: Instant,
    /// When all that was sent would have gone out at the steady rate.
    drained_at: Instant,
}

impl Throttle {
    pub fn new(now: Instant) -> Self {
        Self { started: now, drained_at: now }
    }

    pub fn spend(&mut self, bytes: usize, now: Instant) {
        let cost = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        self.drained_at = self.drained_at.max(now) + cost;
    }

    pub fn ready_at(&self) -> Instant {
        self.drained_at.checked_sub(BURST).unwrap_or(self.started)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_past_the_burst_waits() {
        let now = Instant::now();
        let mut throttle = Throttle::new(now);
        throttle.spend(1_000_000, now);
        assert!(throttle.ready_at() <= now);
        throttle.spend(280_000, now);
        assert_eq!((throttle.ready_at() - now).as_millis(), 1000);
    }
}
