//! The ids that make writes safe to send again.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::attempts::Attempts;
use crate::wire::v1 as pb;

/// How long a log index that was heard of stays good for new requests.
const INDEX_LIFE: Duration = Duration::from_secs(5);

/// The cluster keeps one answer for each id, so every write in flight has an id of its own.
#[derive(Default)]
pub(super) struct Sessions(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    /// Ids with their last sequence. It is no longer than the most writes ever in flight.
    idle: Vec<(u64, u64)>,
    index: u64,
    heard_at: Option<Instant>,
}

/// One write, through all of its attempts.
pub(crate) struct Write {
    pub attempts: Attempts,
    id: pb::RequestId,
    sessions: Arc<Sessions>,
}

impl Sessions {
    pub(super) fn heard(&self, index: u64) {
        let mut pool = self.0.lock();
        (pool.index, pool.heard_at) = (index, Some(Instant::now()));
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.0
            .lock()
            .heard_at
            .is_some_and(|at| at.elapsed() < INDEX_LIFE)
    }

    pub(super) fn begin(self: &Arc<Self>, attempts: Attempts) -> Write {
        let mut pool = self.0.lock();
        let (client, last) = pool.idle.pop().unwrap_or_else(|| (rand::random(), 0));
        let id = pb::RequestId {
            client,
            sequence: last + 1,
            seen: pool.index,
        };
        Write {
            attempts,
            id,
            sessions: self.clone(),
        }
    }
}

impl Write {
    pub(crate) fn id(&self) -> pb::RequestId {
        self.id
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.sessions
            .0
            .lock()
            .idle
            .push((self.id.client, self.id.sequence));
    }
}
