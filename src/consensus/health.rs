//! How this member and the others are: readiness, the list of members, and metrics for metrics.

use std::sync::atomic::Ordering::Relaxed;

use futures::future::join_all;
use openraft::LogIdOptionExt;

use super::core::Core;
use super::{MemberInfo, MemberStatus, Metrics, Role, errors};
use crate::model::{ClusterVersion, Error};
use crate::storage::types::MemberRecord;

/// A follower that has more than this many committed entries to apply is not ready.
const READY_LAG: u64 = 50_000;

impl Core {
    /// Why there is no leader to call.
    pub fn no_leader(&self) -> Error {
        let (id, membership) = (&self.options.id, self.membership());
        if let Some(failure) = self.failure() {
            return Error::unavailable(failure.message());
        }
        if self.halted.is_cancelled() {
            return errors::stopped();
        }
        if membership.get_node(&self.peers.me.raft_id).is_none() {
            let reason = self.waiting.lock().reason.clone();
            return Error::unavailable(format!(
                "member {id} {}",
                reason.as_deref().unwrap_or("has no cluster yet")
            ));
        }
        let silent = membership
            .voter_ids()
            .filter_map(|raft_id| self.peers.find(raft_id));
        let mut silent: Vec<String> = silent
            .filter(|peer| peer.silent.load(Relaxed))
            .map(|peer| peer.id.clone())
            .collect();
        silent.sort();
        Error::unavailable(match &silent[..] {
            [] => format!(
                "member {id} knows no leader yet, and may have no quorum; try again, and check the members"
            ),
            _ => format!(
                "the cluster has no quorum: member {id} knows no leader and cannot reach {}; bring a majority of the \
                 members up",
                silent.join(", ")
            ),
        })
    }

    pub fn readiness(&self) -> Result<(), Error> {
        let unready = |why: &str| {
            Err(Error::unavailable(format!(
                "member {} {why}",
                self.options.id
            )))
        };
        if self.stop.is_cancelled() {
            return Err(errors::stopped());
        }
        if self.disk_stalled.load(Relaxed) {
            return unready("has a stalled disk");
        }
        if self.leader_stalled.load(Relaxed) {
            return unready("has a stalled leader loop, and cannot lead");
        }
        let target = self
            .target()
            .filter(|_| self.failure().is_none())
            .ok_or_else(|| self.no_leader())?;
        if let Some((term, error)) = &*self.rollback.lock()
            && *term == target.term
        {
            return Err(Error::unavailable(error.message()));
        }
        let committed = self.raft_metrics(|metrics| metrics.committed_membership_config.clone());
        let me = self.peers.me.raft_id;
        if !committed
            .get_joint_config()
            .iter()
            .all(|voters| voters.contains(&me))
        {
            return unready("is a learner, and will vote once it has caught up");
        }
        let applied = self.stores.applied.read(|_, position| position);
        let behind = !target.is_self
            && self.heard.lock().is_none_or(|heard| {
                applied.index
                    < heard
                        .catch_up_to
                        .max(heard.committed.saturating_sub(READY_LAG))
            });
        if behind || applied.term < target.term {
            unready("is catching up")
        } else {
            Ok(())
        }
    }

    pub fn members(&self) -> Vec<MemberInfo> {
        let membership = self.membership();
        let mut members: Vec<MemberInfo> = membership
            .nodes()
            .map(|(raft_id, seat)| MemberInfo {
                id: seat.id.clone(),
                address: if *raft_id == self.peers.me.raft_id {
                    &self.options.address
                } else {
                    &seat.address
                }
                .clone(),
                raft_id: *raft_id,
                voter: membership.voter_ids().any(|voter| voter == *raft_id),
                supported: seat.supported,
            })
            .collect();
        // A member that is being rebuilt shows as the learner, and not as the voter whose disk is gone.
        members.sort_by(|a, b| (&a.id, a.voter).cmp(&(&b.id, b.voter)));
        members.dedup_by(|later, first| later.id == first.id);
        members
    }

    pub async fn member_statuses(&self) -> Vec<MemberStatus> {
        join_all(self.members().into_iter().map(|info| self.status_of(info))).await
    }

    async fn status_of(&self, mut info: MemberInfo) -> MemberStatus {
        let seat = MemberRecord {
            id: info.id.clone(),
            address: info.address.clone(),
            supported: info.supported,
        };
        let answered = self.ask(info.raft_id, &seat).await;
        if let Some(seat) = answered.as_ref().and_then(|reply| reply.seat.as_ref()) {
            info.supported = ClusterVersion(seat.level);
        }
        let role = match answered {
            None => Role::Unreachable,
            Some(_)
                if self
                    .target()
                    .is_some_and(|target| target.raft_id == info.raft_id) =>
            {
                Role::Leader
            }
            Some(_) if info.voter => Role::Follower,
            Some(_) => Role::Learner,
        };
        let report = answered.or_else(|| {
            self.peers
                .find(info.raft_id)?
                .report
                .lock()
                .clone()
                .map(|(_, reply)| reply)
        });
        let digests = report
            .as_ref()
            .map(|reply| reply.digests.clone())
            .unwrap_or_default();
        MemberStatus {
            info,
            role,
            applied: report.map_or(0, |reply| reply.applied),
            digests,
        }
    }

    pub fn metrics(&self) -> Metrics {
        let (stats, bounds, counters) =
            (&self.stores.stats, self.stores.log.bounds(), &self.counters);
        let (view, membership) = (self.leadership.borrow().clone(), self.membership());
        let snapshot_index = stats.snapshot.lock().index().unwrap_or(0);
        let digest = stats.digests.lock().back().copied();
        Metrics {
            term: view.term,
            is_leader: view.leading().is_some(),
            has_leader: view.leader.is_some(),
            voters: membership.voter_ids().count() as u64,
            learners: membership.membership().learner_ids().count() as u64,
            last_index: bounds.last.index().unwrap_or(0),
            committed_index: bounds
                .committed
                .index()
                .unwrap_or(0)
                .max(self.stores.applied.index()),
            applied_index: self.stores.applied.index(),
            snapshot_index,
            purged_index: bounds.purged.index().unwrap_or(0),
            leader_changes_total: counters.leader_changes.load(Relaxed),
            proposals_total: counters.proposals.load(Relaxed),
            proposals_failed_total: counters.proposals_failed.load(Relaxed),
            proposals_in_flight: counters.in_flight.load(Relaxed),
            quorum_checks_total: counters.quorum_checks.load(Relaxed),
            log_syncs_total: stats.log_syncs.load(Relaxed),
            log_sync_seconds_total: stats.log_sync_micros.load(Relaxed) as f64 / 1e6,
            log_bytes: stats.log_bytes.load(Relaxed),
            snapshots_total: stats.snapshots.load(Relaxed),
            snapshot_bytes: stats.snapshot_bytes.load(Relaxed),
            sled_bytes: stats.sled_bytes.load(Relaxed),
            disk_stalled: self.disk_stalled.load(Relaxed),
            digest_mismatch: self.digest_mismatch.load(Relaxed),
            digest,
        }
    }
}
