//! Quorum checks, which confirm that this member still leads. One runs at a time, and serves only
//! the requests that arrived before it began.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use super::interface::{Effect, StreamId, ViewId};

const RETRY: Duration = Duration::from_millis(50);
/// Heartbeats are batched into at most this many checks per lease, so that an idle leader's cost
/// does not grow with its nodes.
const CHECKS_PER_LEASE: u32 = 100;

#[derive(Clone, Copy)]
pub(super) struct Heartbeat {
    pub stamp: u64,
    pub arrived: Duration,
}

/// Requests that read the state, and so also wait for the leader to apply all that is committed.
#[derive(Default)]
pub(super) struct Readers {
    pub hellos: Vec<StreamId>,
    pub views: Vec<ViewId>,
}

/// One check, and the requests that it serves.
pub(super) struct Check {
    pub began: Duration,
    /// Since when the leader has waited for a quorum, counting any failed checks before this one.
    pub waiting_since: Duration,
    pub heartbeats: BTreeMap<StreamId, Heartbeat>,
    pub readers: Readers,
}

#[derive(Default)]
pub(super) struct QuorumChecks {
    /// What waits for the next check. Only each stream's latest heartbeat is kept.
    heartbeats: BTreeMap<StreamId, Heartbeat>,
    readers: Readers,
    running: Option<Check>,
    /// The readers of checks that succeeded, by the log index that they wait for.
    unapplied: BTreeMap<u64, Readers>,
    last_began: Duration,
    not_before: Duration,
    lost_since: Option<Duration>,
}

impl QuorumChecks {
    pub fn add_heartbeat(&mut self, stream: StreamId, stamp: u64, arrived: Duration) {
        self.heartbeats.insert(stream, Heartbeat { stamp, arrived });
    }

    pub fn remove_heartbeat(&mut self, stream: StreamId) {
        self.heartbeats.remove(&stream);
    }

    pub fn add_hello(&mut self, stream: StreamId) {
        self.readers.hellos.push(stream);
    }

    pub fn add_view(&mut self, id: ViewId) {
        self.readers.views.push(id);
    }

    pub fn mark_lost(&mut self, now: Duration) {
        self.lost_since.get_or_insert(now);
    }

    /// When the next check should begin, given when the next lease expires.
    pub fn due(&self, lease: Duration, next_expiry: Duration) -> Duration {
        let Readers { hellos, views } = &self.readers;
        let wanted = if self.running.is_some() {
            Duration::MAX
        } else if self.lost_since.is_some() || !hellos.is_empty() || !views.is_empty() {
            Duration::ZERO
        } else if self.heartbeats.is_empty() {
            next_expiry
        } else {
            next_expiry.min(self.last_began + lease / CHECKS_PER_LEASE)
        };
        wanted.max(self.not_before)
    }

    pub fn begin(&mut self, now: Duration) -> Effect {
        self.last_began = now;
        self.running = Some(Check {
            began: now,
            waiting_since: now,
            heartbeats: mem::take(&mut self.heartbeats),
            readers: mem::take(&mut self.readers),
        });
        Effect::CheckQuorum
    }

    /// Ends the running check, if there is one.
    pub fn succeed(&mut self) -> Option<Check> {
        let mut check = self.running.take()?;
        check.waiting_since = check
            .began
            .min(self.lost_since.take().unwrap_or(check.began));
        Some(check)
    }

    /// Ends the running check. Its heartbeats wait for the next one, and its readers are returned.
    pub fn fail(&mut self, now: Duration) -> Readers {
        let Some(check) = self.running.take() else {
            return Readers::default();
        };
        self.lost_since = Some(check.began.min(self.lost_since.unwrap_or(check.began)));
        self.not_before = now + RETRY;
        for (stream, heartbeat) in check.heartbeats {
            self.heartbeats.entry(stream).or_insert(heartbeat);
        }
        check.readers
    }

    pub fn wait_for_apply(&mut self, index: u64, readers: Readers) {
        let waiting = self.unapplied.entry(index).or_default();
        waiting.hellos.extend(readers.hellos);
        waiting.views.extend(readers.views);
    }

    pub fn end_wait_for_apply(&mut self, index: u64) -> Option<Readers> {
        self.unapplied.remove(&index)
    }
}
