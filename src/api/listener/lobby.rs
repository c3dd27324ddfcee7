//! Connections that have yet to make an accepted call.
//!
//! Whether a new connection is a member's, a node's or a client's shows only at its first call, so
//! none can be refused on arrival. Each waits here, and when the lobby is full the oldest makes
//! way. Idle or unauthenticated connections therefore never keep a member or a node out.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::model::limits;

#[derive(Default)]
pub(super) struct Lobby(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    next_ticket: u64,
    by_ticket: BTreeMap<u64, CancellationToken>,
}

impl Lobby {
    /// `evict` is cancelled if the connection has to make way.
    pub(super) fn enter(&self, evict: CancellationToken) -> u64 {
        if self.0.lock().by_ticket.len() >= limits::PENDING_CONNECTIONS {
            self.evict_oldest();
        }
        let mut waiting = self.0.lock();
        let ticket = waiting.next_ticket;
        waiting.next_ticket += 1;
        waiting.by_ticket.insert(ticket, evict);
        ticket
    }

    /// Whether the connection was still waiting.
    pub(super) fn leave(&self, ticket: u64) -> bool {
        self.0.lock().by_ticket.remove(&ticket).is_some()
    }

    pub(super) fn evict_oldest(&self) {
        if let Some((_, evict)) = self.0.lock().by_ticket.pop_first() {
            evict.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_lobby_evicts_the_oldest_connection_that_still_waits() {
        let lobby = Lobby::default();
        let tokens: Vec<_> = (0..limits::PENDING_CONNECTIONS + 2)
            .map(|_| CancellationToken::new())
            .collect();
        assert!(lobby.leave(lobby.enter(tokens[0].clone())));
        for token in &tokens[1..] {
            lobby.enter(token.clone());
        }
        let evicted: Vec<_> = (0..tokens.len())
            .filter(|&i| tokens[i].is_cancelled())
            .collect();
        assert_eq!(evicted, [1]);
    }
}
