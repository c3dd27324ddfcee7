//! Connections that have yet to make an accepted call.
//!
//! Only its first call shows whether a connection is from a member, a node or a client, so none can be refused on
//! arrival. Instead, the oldest pending connection is closed when there are too many. Idle or unauthenticated
//! connections therefore never keep a member or a node out.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::model::limits;

#[derive(Default)]
pub(super) struct PendingConnections(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    next_id: u64,
    by_id: BTreeMap<u64, CancellationToken>,
}

impl PendingConnections {
    /// Returns the connection's id. `evict` is cancelled if the connection must be closed to make room.
    pub(super) fn insert(&self, evict: CancellationToken) -> u64 {
        if self.0.lock().by_id.len() >= limits::PENDING_CONNECTIONS {
            self.evict_oldest();
        }
        let mut entries = self.0.lock();
        let id = entries.next_id;
        entries.next_id += 1;
        entries.by_id.insert(id, evict);
        id
    }

    /// Returns whether the connection was still pending.
    pub(super) fn remove(&self, id: u64) -> bool {
        self.0.lock().by_id.remove(&id).is_some()
    }

    pub(super) fn evict_oldest(&self) {
        if let Some((_, evict)) = self.0.lock().by_id.pop_first() {
            evict.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_pending_connection_is_evicted_at_the_limit() {
        let pending = PendingConnections::default();
        let tokens: Vec<_> = (0..limits::PENDING_CONNECTIONS + 2)
            .map(|_| CancellationToken::new())
            .collect();
        assert!(pending.remove(pending.insert(tokens[0].clone())));
        for token in &tokens[1..] {
            pending.insert(token.clone());
        }
        let evicted: Vec<_> = (0..tokens.len())
            .filter(|&i| tokens[i].is_cancelled())
            .collect();
        assert_eq!(evicted, [1]);
    }
}
