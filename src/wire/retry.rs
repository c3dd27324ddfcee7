//! Helpers for retry loops: exponential back-off, and throttling of repeated log lines.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Pauses that double, up to a limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub(crate) const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            next: first,
            longest,
        }
    }

    pub(crate) fn next_pause(&mut self) -> Duration {
        let doubled = self.next.saturating_mul(2).min(self.longest);
        std::mem::replace(&mut self.next, doubled)
    }
}

/// Lets a log line through at once, and then after pauses that grow from a second to a minute.
#[derive(Debug)]
pub(crate) struct LogThrottle(Mutex<(Option<Instant>, Backoff)>);

impl Default for LogThrottle {
    fn default() -> Self {
        let pauses = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        Self(Mutex::new((None, pauses)))
    }
}

impl LogThrottle {
    /// Whether to log now. Returning true starts the next pause.
    pub(crate) fn is_due(&self) -> bool {
        self.is_due_at(Instant::now())
    }

    fn is_due_at(&self, now: Instant) -> bool {
        let (quiet_until, pauses) = &mut *self.0.lock();
        let due = quiet_until.is_none_or(|until| until <= now);
        if due {
            *quiet_until = Some(now + pauses.next_pause());
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_is_offered_all_the_time_ends_up_once_a_minute() {
        let (throttle, start) = (LogThrottle::default(), Instant::now());
        let logged: Vec<u64> = (0..200)
            .filter(|&second| throttle.is_due_at(start + Duration::from_secs(second)))
            .collect();
        assert_eq!(logged, [0, 1, 3, 7, 15, 31, 63, 123, 183]);
    }
}
