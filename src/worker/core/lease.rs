//! The node's own count of its lease. Owners act only until it ends.

use std::time::Duration;

use crate::model::protocol::Lease;

/// Keeps sums of times far from overflow, whatever a caller or a leader says.
pub(super) const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug)]
pub(super) struct NodeLease {
    /// The length of the last renewal; before the first, the cluster's default.
    length: Duration,
    /// `None` before the first renewal, and after an expiry.
    end: Option<Duration>,
    /// `None` is one lease.
    release_timeout: Option<Duration>,
}

impl NodeLease {
    pub fn new() -> Self {
        Self {
            length: Duration::from_secs(5),
            end: None,
            release_timeout: None,
        }
    }

    pub fn set_release_timeout(&mut self, timeout: Option<Duration>) {
        self.release_timeout = timeout.map(|timeout| timeout.min(MAX_DURATION));
    }

    pub fn length(&self) -> Duration {
        self.length
    }

    pub fn end(&self) -> Option<Duration> {
        self.end
    }

    /// A renewal counts from when it was requested. Returns that time, unless the renewal has
    /// already expired or its stamp is in the future.
    pub fn renew(&mut self, renewal: Lease, now: Duration) -> Option<Duration> {
        let requested_at = Duration::from_micros(renewal.stamp);
        let length = Duration::from_millis(renewal.length_ms).min(MAX_DURATION);
        let end = requested_at + length;
        (requested_at..end).contains(&now).then(|| {
            (self.length, self.end) = (length, self.end.max(Some(end)));
            requested_at
        })
    }

    /// Returns the lease's end, once, when that has passed.
    pub fn take_expired(&mut self, now: Duration) -> Option<Duration> {
        self.end.take_if(|end| *end <= now)
    }

    /// The time by which an owner that is revoked now must have released: the release timeout from now,
    /// or the lease's end if that is later, since the owner may be counting on it. If no timeout is set,
    /// or the lease has already ended and so revoked every owner, one lease length is used instead.
    pub fn release_deadline(&self, now: Duration) -> Duration {
        let timeout = self.end.and(self.release_timeout).unwrap_or(self.length);
        self.end.unwrap_or_default().max(now + timeout)
    }
}
