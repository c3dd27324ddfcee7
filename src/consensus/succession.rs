//! Handing leadership to another member.

use std::cmp::Reverse;
use std::time::Duration;

use openraft::{Instant as _, LogIdOptionExt, RaftMetrics};
use tokio::time::timeout;

use super::core::Core;
use super::errors;
use super::membership::{no_such_member, seats_of};
use crate::model::Error;
use crate::storage::types::{StoredMembership, Types};

/// On the leader: how long ago it sent the last message that the member has acknowledged.
pub(super) fn ack_age(metrics: &RaftMetrics<Types>, raft_id: u64) -> Option<Duration> {
    Some(
        (*metrics.heartbeat.as_ref()?.get(&raft_id)?)?
            .into_inner()
            .elapsed(),
    )
}

/// On the leader: the last entry that the member has stored.
pub(super) fn matched(metrics: &RaftMetrics<Types>, raft_id: u64) -> Option<u64> {
    metrics.replication.as_ref()?.get(&raft_id)?.index()
}

impl Core {
    pub async fn make_leader(&self, membership: &StoredMembership, id: &str) -> Result<(), Error> {
        let seats = seats_of(membership, id);
        if seats.contains(&self.peers.me.raft_id) {
            return Ok(());
        } else if seats.is_empty() {
            return Err(no_such_member(id));
        } else if membership
            .membership()
            .learner_ids()
            .any(|learner| seats.contains(&learner))
        {
            return Err(Error::conflict(format!(
                "{id} is still a learner; wait until it has caught up"
            )));
        }
        // A leader that has offered its place takes no more writes, so it offers it only to one that can take it.
        let Some(heir) = self.answering(membership, &seats).await.pop_first() else {
            return Err(Error::conflict(format!(
                "{id} does not answer; start it, or name another member"
            )));
        };
        let last = self.stores.log.bounds().last.index();
        let waited = self.raft.wait(Some(self.options.timing.touch()));
        if waited
            .metrics(|metrics| matched(metrics, heir) >= last, "caught up")
            .await
            .is_err()
        {
            return Err(Error::conflict(format!(
                "{id} is behind; wait until it has caught up"
            )));
        }
        match self.give_way_to(heir).await {
            Some(leader) if leader == heir => Ok(()),
            _ => Err(errors::undecided(&format!("{id} has not won its election"))),
        }
    }

    /// If this member leads, makes the voter that is furthest along the leader.
    pub async fn hand_over(&self) {
        let me = self.peers.me.raft_id;
        if self.leadership.borrow().leading().is_none() {
            return;
        }
        let timing = self.options.timing;
        let heir = self.raft_metrics(|metrics| {
            let rank = |raft_id| {
                let age = ack_age(metrics, raft_id).filter(|age| *age < timing.touch())?;
                // One that has just been stopped has the whole log too, but has missed heartbeats.
                Some((
                    age < timing.heartbeat_interval * 2,
                    matched(metrics, raft_id),
                    Reverse(age),
                    raft_id,
                ))
            };
            let voters = metrics
                .membership_config
                .voter_ids()
                .filter(|raft_id| *raft_id != me);
            voters.filter_map(rank).max().map(|(.., raft_id)| raft_id)
        });
        if let Some(heir) = heir {
            self.give_way_to(heir).await;
        }
    }

    /// Returns the Raft id of the next leader, if there is one in time.
    async fn give_way_to(&self, heir: u64) -> Option<u64> {
        let mut views = self.leadership.subscribe();
        let handed = async {
            self.raft.trigger().transfer_leader(heir).await.ok()?;
            let view = views
                .wait_for(|view| view.leader.as_ref().is_some_and(|leader| !leader.is_self))
                .await
                .ok()?;
            view.leader.as_ref().map(|leader| leader.raft_id)
        };
        timeout(self.options.timing.patience(), handed)
            .await
            .ok()
            .flatten()
    }
}
