//! The pause between tries, for every part that retries.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(30);

/// Doubles from half a second to half a minute. Replace it with a new one after a success.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure, and returns the pause before the next try.
    pub fn next(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        Self::after(self.failures)
    }

    /// The pause after this many failures in a row.
    pub fn after(failures: u32) -> Duration {
        FIRST.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_its_limit() {
        let mut backoff = Backoff::default();
        let pauses = [(); 8].map(|()| backoff.next().as_millis());
        assert_eq!(pauses, [500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000]);
        assert_eq!(Backoff::after(u32::MAX), LONGEST);
    }
}
