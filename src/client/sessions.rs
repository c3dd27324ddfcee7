//! The ids that make writes safe to send again.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use crate::model::Error;
use crate::wire::v1 as pb;

/// How long new requests may carry a log index after it was read from a member.
const INDEX_TTL: Duration = Duration::from_secs(5);
/// Further writes wait. It is well below the number of ids that the cluster remembers, so that one client's burst
/// cannot evict the responses that its own retries need.
const WRITES_IN_FLIGHT: usize = 1024;

/// The cluster keeps one response for each id, so every write in flight has an id of its own.
pub(super) struct Sessions {
    pool: Mutex<IdPool>,
    permits: Semaphore,
}

#[derive(Default)]
struct IdPool {
    /// Unused ids, each with its last sequence number. There are never more than `WRITES_IN_FLIGHT`.
    idle: Vec<(u64, u64)>,
    index: u64,
    index_read_at: Option<Instant>,
}

/// One request id, through all of its attempts.
pub(super) struct PendingWrite<'a> {
    id: pb::RequestId,
    sessions: &'a Sessions,
}

impl Default for Sessions {
    fn default() -> Self {
        Self {
            pool: Mutex::default(),
            permits: Semaphore::new(WRITES_IN_FLIGHT),
        }
    }
}

impl Sessions {
    pub(super) fn set_log_index(&self, index: u64) {
        let mut pool = self.pool.lock();
        (pool.index, pool.index_read_at) = (index, Some(Instant::now()));
    }

    pub(super) fn is_fresh(&self) -> bool {
        let read_at = self.pool.lock().index_read_at;
        read_at.is_some_and(|at| at.elapsed() < INDEX_TTL)
    }

    /// Waits until there is room for one more write.
    pub(super) async fn permit(&self, deadline: Instant) -> Result<SemaphorePermit<'_>, Error> {
        match timeout_at(deadline, self.permits.acquire()).await {
            Ok(Ok(permit)) => Ok(permit),
            _ => Err(Error::unavailable(format!(
                "{WRITES_IN_FLIGHT} earlier writes of this client are still unanswered: \
                 send fewer at once, or allow more time"
            ))),
        }
    }

    pub(super) fn begin(&self) -> PendingWrite<'_> {
        let mut pool = self.pool.lock();
        let (client, last) = pool.idle.pop().unwrap_or_else(|| (rand::random(), 0));
        let id = pb::RequestId {
            client,
            sequence: last + 1,
            seen: pool.index,
        };
        PendingWrite { id, sessions: self }
    }
}

impl PendingWrite<'_> {
    pub(super) fn id(&self) -> pb::RequestId {
        self.id
    }

    /// Makes the next write read a newer log index than this one carried.
    pub(super) fn expire_log_index(self) {
        let mut pool = self.sessions.pool.lock();
        if pool.index == self.id.seen {
            pool.index_read_at = None;
        }
    }
}

impl Drop for PendingWrite<'_> {
    fn drop(&mut self) {
        let mut pool = self.sessions.pool.lock();
        pool.idle.push((self.id.client, self.id.sequence));
    }
}
