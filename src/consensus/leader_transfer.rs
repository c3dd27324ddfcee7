//! Transfers leadership to another member: a named one, or the best candidate.

use std::cmp::Reverse;

use openraft::LogIdOptionExt;
use tokio::time::timeout;

use super::core::Core;
use super::errors::{self, no_such_member};
use super::raft_view::{ack_age, learners_among, matched, raft_ids_of};
use crate::model::Error;
use crate::storage::types::StoredMembership;

impl Core {
    pub async fn make_leader(&self, membership: &StoredMembership, id: &str) -> Result<(), Error> {
        let raft_ids = raft_ids_of(membership, id);
        if raft_ids.contains(&self.peers.me.raft_id) {
            return Ok(());
        } else if raft_ids.is_empty() {
            return Err(no_such_member(id));
        } else if !learners_among(membership, &raft_ids).is_empty() {
            return Err(Error::conflict(format!(
                "{id} is still a learner; wait until it has caught up"
            )));
        }
        // A leader takes no writes once a transfer has begun, so first check that the target can take over.
        let Some(successor) = self
            .healthy_members(membership, &raft_ids)
            .await
            .pop_first()
        else {
            return Err(Error::conflict(format!(
                "{id} does not answer; start it, or name another member"
            )));
        };
        let last = self.stores.log.bounds().last.index();
        let waited = self.raft.wait(Some(self.options.timing.quorum_timeout()));
        let caught_up = waited.metrics(|metrics| matched(metrics, successor) >= last, "caught up");
        if caught_up.await.is_err() {
            return Err(Error::conflict(format!(
                "{id} is behind; wait until it has caught up"
            )));
        }
        match self.transfer_to(successor).await {
            Some(leader) if leader == successor => Ok(()),
            _ => Err(errors::outcome_unknown(&format!(
                "{id} has not won its election"
            ))),
        }
    }

    /// If this member leads, transfers leadership to the most up-to-date voter.
    pub async fn step_down(&self) {
        let me = self.peers.me.raft_id;
        if self.leadership.own_term().is_err() {
            return;
        }
        let timing = self.options.timing;
        let successor = self.raft_metrics(|metrics| {
            let rank = |raft_id| {
                let age = ack_age(metrics, raft_id).filter(|age| *age < timing.quorum_timeout())?;
                // Recent heartbeats rank first, because a member that has just stopped has the whole log too.
                let live = age < timing.heartbeat_interval * 2;
                Some((live, matched(metrics, raft_id), Reverse(age), raft_id))
            };
            let voters = metrics
                .membership_config
                .voter_ids()
                .filter(|raft_id| *raft_id != me);
            voters.filter_map(rank).max().map(|(.., raft_id)| raft_id)
        });
        if let Some(successor) = successor {
            self.transfer_to(successor).await;
        }
    }

    /// Returns the Raft id of the next leader, if there is one in time.
    async fn transfer_to(&self, successor: u64) -> Option<u64> {
        let mut views = self.leadership.subscribe();
        let transfer = async {
            self.raft.trigger().transfer_leader(successor).await.ok()?;
            let view = views
                .wait_for(|view| view.leader.as_ref().is_some_and(|leader| !leader.is_self))
                .await
                .ok()?;
            view.leader.as_ref().map(|leader| leader.raft_id)
        };
        timeout(self.options.timing.request_timeout(), transfer)
            .await
            .ok()?
    }
}
