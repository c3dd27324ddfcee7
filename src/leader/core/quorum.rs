//! Quorum checks: one runs at a time, and serves everything that arrived before it began.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use super::{StreamId, ViewId};

const RETRY: Duration = Duration::from_millis(50);
/// Heartbeats wait this part of a lease for company, so that an idle leader's cost does not grow
/// with its nodes.
const CHECKS_PER_LEASE: u32 = 100;

#[derive(Clone, Copy)]
pub(super) struct Heartbeat {
    pub stamp: u64,
    pub arrived: Duration,
}

#[derive(Default)]
pub(super) struct Waiters {
    /// Only each stream's latest.
    pub heartbeats: BTreeMap<StreamId, Heartbeat>,
    pub hellos: Vec<StreamId>,
    pub surveys: Vec<ViewId>,
}

/// A check that has ended.
pub(super) struct Check {
    pub began: Duration,
    /// Since when the leader had been waiting for a quorum, over any failed checks before this.
    pub blind_since: Duration,
    pub waiters: Waiters,
}

#[derive(Default)]
pub(super) struct Quorum {
    pub waiting: Waiters,
    /// The hellos and surveys of checks that succeeded, by the log index that they wait for.
    pub unapplied: BTreeMap<u64, Waiters>,
    running: Option<Waiters>,
    last_began: Duration,
    not_before: Duration,
    blind_since: Option<Duration>,
}

impl Quorum {
    /// When the next check should begin, given when the next lease ends.
    pub fn due(&self, lease: Duration, next_end: Duration) -> Duration {
        let Waiters {
            heartbeats,
            hellos,
            surveys,
        } = &self.waiting;
        let wanted = if self.running.is_some() {
            Duration::MAX
        } else if self.blind_since.is_some() || !hellos.is_empty() || !surveys.is_empty() {
            Duration::ZERO
        } else if heartbeats.is_empty() {
            next_end
        } else {
            next_end.min(self.last_began + lease / CHECKS_PER_LEASE)
        };
        wanted.max(self.not_before)
    }

    pub fn begin(&mut self, now: Duration) {
        self.running = Some(mem::take(&mut self.waiting));
        self.last_began = now;
    }

    pub fn cut_off(&mut self, now: Duration) {
        self.blind_since.get_or_insert(now);
    }

    /// After a failure the heartbeats wait for the next check. The other waiters are the caller's.
    pub fn end(&mut self, confirmed: bool, now: Duration) -> Option<Check> {
        let (mut waiters, began) = (self.running.take()?, self.last_began);
        let blind_since = self.blind_since.take().unwrap_or(began).min(began);
        if !confirmed {
            self.blind_since = Some(blind_since);
            self.not_before = now + RETRY;
            for (stream, heartbeat) in mem::take(&mut waiters.heartbeats) {
                self.waiting.heartbeats.entry(stream).or_insert(heartbeat);
            }
        }
        Some(Check {
            began,
            blind_since,
            waiters,
        })
    }
}
