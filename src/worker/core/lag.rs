//! How far a standby is behind its channel's checkpoints.

use std::time::Duration;

use crate::model::protocol::Status;

/// Lag is rounded down to this times a power of two, so that it is reported only when it has doubled or halved.
const UNIT: Duration = Duration::from_millis(250);

/// The most that is reported once every checkpoint has been caught up with. It ranks the standby last, and keeps one
/// slow call on an idle channel from making it useless for good.
const MAX_WHEN_CAUGHT_UP: Duration = Duration::from_secs(2);

/// The lag is the time that the last checkpoint took from its arrival until user code had caught up with it, or the
/// time that the present one has taken so far if that is longer. So it stays level under steady commits.
#[derive(Clone, Debug, Default)]
pub(super) struct Lag {
    rounded: Duration,
    /// When the oldest checkpoint arrived that the running call covers.
    running: Option<Duration>,
    /// When the oldest checkpoint arrived that waits for the next call.
    waiting: Option<Duration>,
    /// Why a call failed. No other follows it.
    error: Option<String>,
}

impl Lag {
    pub fn status(&self) -> Status {
        let (lag_ms, error) = (self.rounded.as_millis() as u64, self.error.clone());
        match (lag_ms, &error) {
            (0, None) => Status::Prepared,
            _ => Status::Lagging { lag_ms, error },
        }
    }

    pub fn needs_call(&self) -> bool {
        self.waiting.is_some() && self.error.is_none()
    }

    pub fn checkpoint_arrived(&mut self, now: Duration) {
        self.waiting.get_or_insert(now);
    }

    /// `Prepare` is given the newest checkpoint, and its time does not count as lag.
    pub fn prepare_began(&mut self) {
        self.waiting = None;
    }

    pub fn prepare_ended(&mut self, now: Duration) {
        self.waiting = self.waiting.map(|_| now);
    }

    pub fn call_began(&mut self) {
        self.running = self.waiting.take();
    }

    pub fn call_ended(&mut self, result: Result<(), String>, now: Duration) {
        self.measure(now);
        self.running = None;
        if self.waiting.is_none() {
            self.rounded = self.rounded.min(MAX_WHEN_CAUGHT_UP);
        }
        // On the wire, an empty error means none.
        self.error = result.err().map(|error| match error.is_empty() {
            true => "catching up failed".to_owned(),
            false => error,
        });
    }

    /// When the running call will have raised the lag to its next value.
    pub fn next_rise(&self) -> Option<Duration> {
        Some(self.running? + UNIT.max(2 * self.rounded))
    }

    pub fn measure(&mut self, now: Duration) {
        if let Some(since) = self.running {
            let units = now.saturating_sub(since).as_millis() / UNIT.as_millis();
            let doublings = u32::try_from(units).unwrap_or(u32::MAX).checked_ilog2();
            self.rounded = doublings.map_or(Duration::ZERO, |doublings| UNIT * (1 << doublings));
        }
    }
}
