//! A process's own monotonic clock, which starts with it and may run fast or slow.

use std::time::Duration;

const MILLION: u64 = 1_000_000;

#[derive(Clone, Copy)]
pub(super) struct Clock {
    started: Duration,
    /// How many microseconds it advances in one true second.
    rate: u64,
}

impl Clock {
    pub fn new(started: Duration, drift_ppm: i64) -> Self {
        Self {
            started,
            rate: MILLION.saturating_add_signed(drift_ppm),
        }
    }

    pub fn reading(self, now: Duration) -> Duration {
        let elapsed = (now - self.started).as_micros() as u64;
        Duration::from_micros(elapsed * self.rate / MILLION)
    }

    /// The first true time at which it reads at least `reading`.
    pub fn moment(self, reading: Duration) -> Duration {
        let micros = reading.as_nanos().div_ceil(1000) as u64;
        self.started + Duration::from_micros((micros * MILLION).div_ceil(self.rate))
    }
}
