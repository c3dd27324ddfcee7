//! When the join window closes.

use std::time::Duration;

use crate::state::placement::Meta;

/// A steady trickle of nodes holds placement up for no longer than this many windows.
const LONGEST: u32 = 5;

#[derive(Default)]
pub(super) struct Window {
    /// When this leader first saw it open.
    opened: Option<Duration>,
    last_join: Duration,
    closing: bool,
    /// Until then a dead node's work is going to the others, which the window must not delay.
    failover_until: Duration,
}

impl Window {
    pub fn joined(&mut self, now: Duration) {
        self.last_join = now;
    }

    /// Closes the window, and keeps it closed until `until`.
    pub fn begin_failover(&mut self, until: Duration) {
        self.failover_until = until;
    }

    /// No node is left to fail over to, so the next ones to come are a fleet that is starting.
    pub fn end_failover(&mut self) {
        self.failover_until = Duration::ZERO;
    }

    pub fn may_open(&self, now: Duration) -> bool {
        self.failover_until <= now
    }

    pub fn follow(&mut self, meta: &Meta, now: Duration) {
        self.opened = meta.window_open.then(|| self.opened.unwrap_or(now));
    }

    /// `joining` says that a node's registration is on its way into the log.
    pub fn closes_at(&self, meta: &Meta, joining: bool) -> Duration {
        let Some(opened) = self.opened.filter(|_| !self.closing) else {
            return Duration::MAX;
        };
        if !self.may_open(opened) {
            return Duration::ZERO;
        }
        let length = Duration::from_millis(meta.settings.join_window_ms);
        let quiet_at = if joining {
            Duration::MAX
        } else {
            self.last_join.max(opened) + length
        };
        quiet_at.min(opened + length * LONGEST)
    }

    pub fn close(&mut self) {
        self.closing = true;
    }

    /// The closing has been recorded. A join right behind it may have opened the window anew.
    pub fn closed(&mut self, meta: &Meta, now: Duration) {
        (self.closing, self.opened) = (false, None);
        self.follow(meta, now);
    }
}
