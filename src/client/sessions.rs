//! The ids that make writes safe to send again.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use crate::model::Error;
use crate::wire::v1 as pb;

/// How long a log index that was heard of stays good for new requests.
const INDEX_LIFE: Duration = Duration::from_secs(5);
/// Further writes wait. It is well below the number of ids that the cluster remembers, so that one
/// client's burst cannot push out the answers that its own retries need.
const WRITES_IN_FLIGHT: usize = 1024;

/// The cluster keeps one answer for each id, so every write in flight has an id of its own.
pub(super) struct Sessions {
    pool: Mutex<Pool>,
    turns: Semaphore,
}

#[derive(Default)]
struct Pool {
    /// Ids with their last sequence. It is no longer than the most writes ever in flight.
    idle: Vec<(u64, u64)>,
    index: u64,
    heard_at: Option<Instant>,
}

/// One request id, through all of its attempts.
pub(super) struct Write<'a> {
    id: pb::RequestId,
    sessions: &'a Sessions,
}

impl Default for Sessions {
    fn default() -> Self {
        Self {
            pool: Mutex::default(),
            turns: Semaphore::new(WRITES_IN_FLIGHT),
        }
    }
}

impl Sessions {
    pub(super) fn heard(&self, index: u64) {
        let mut pool = self.pool.lock();
        (pool.index, pool.heard_at) = (index, Some(Instant::now()));
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.pool
            .lock()
            .heard_at
            .is_some_and(|at| at.elapsed() < INDEX_LIFE)
    }

    /// Waits until there is room for one more write.
    pub(super) async fn turn(&self, deadline: Instant) -> Result<SemaphorePermit<'_>, Error> {
        match timeout_at(deadline, self.turns.acquire()).await {
            Ok(Ok(turn)) => Ok(turn),
            _ => Err(Error::unavailable(format!(
                "{WRITES_IN_FLIGHT} earlier writes of this client are still unanswered: \
                 send fewer at once, or allow more time"
            ))),
        }
    }

    pub(super) fn begin(&self) -> Write<'_> {
        let mut pool = self.pool.lock();
        let (client, last) = pool.idle.pop().unwrap_or_else(|| (rand::random(), 0));
        let id = pb::RequestId {
            client,
            sequence: last + 1,
            seen: pool.index,
        };
        Write { id, sessions: self }
    }
}

impl Write<'_> {
    pub(super) fn id(&self) -> pb::RequestId {
        self.id
    }

    /// Has the next write ask for a newer index than this one named.
    pub(super) fn outdate(self) {
        let mut pool = self.sessions.pool.lock();
        if pool.index == self.id.seen {
            pool.heard_at = None;
        }
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        self.sessions
            .pool
            .lock()
            .idle
            .push((self.id.client, self.id.sequence));
    }
}
