//! Reports on health: this member's readiness, the status of every member, and metrics.

use std::sync::atomic::Ordering::Relaxed;

use futures::future::join_all;
use openraft::LogIdOptionExt;

use super::alarms::Alarm;
use super::core::Core;
use super::errors;
use super::views::{MemberInfo, MemberStatus, Metrics, Role};
use crate::model::{ClusterVersion, Error};
use crate::storage::types::MemberRecord;

impl Core {
    /// The error for a call that found no leader, with the most likely cause.
    pub fn no_leader(&self) -> Error {
        let (id, membership) = (&self.options.id, self.membership());
        if let Some(failure) = self.lifecycle.failure() {
            return Error::unavailable(failure.message());
        }
        if self.lifecycle.is_halted() {
            return errors::stopped();
        }
        if membership.get_node(&self.peers.me.raft_id).is_none() {
            let reason = self.bootstrap.borrow().reason.clone();
            let reason = reason.as_deref().unwrap_or("has no cluster yet");
            return Error::unavailable(format!("member {id} {reason}"));
        }
        let mut unreachable: Vec<String> = membership
            .voter_ids()
            .filter_map(|raft_id| self.peers.find(raft_id))
            .filter(|peer| peer.is_unreachable())
            .map(|peer| peer.id.clone())
            .collect();
        unreachable.sort();
        Error::unavailable(match &unreachable[..] {
            [] => format!(
                "member {id} knows no leader yet, and may have no quorum; try again, and check the members"
            ),
            _ => format!(
                "the cluster has no quorum: member {id} knows no leader and cannot reach {}; bring a majority of the \
                 members up",
                unreachable.join(", ")
            ),
        })
    }

    pub fn readiness(&self) -> Result<(), Error> {
        let id = &self.options.id;
        let unready = |why: &str| Err(Error::unavailable(format!("member {id} {why}")));
        if self.lifecycle.is_stopping() {
            return Err(errors::stopped());
        }
        if self.alarms.is_raised(Alarm::DiskStalled) {
            return unready("has a stalled disk");
        }
        if self.alarms.is_raised(Alarm::LeaderLoopStalled) {
            return unready("has a stalled leader loop, and cannot lead");
        }
        let (Some(target), None) = (self.leadership.target(), self.lifecycle.failure()) else {
            return Err(self.no_leader());
        };
        if let Some(error) = self.alarms.rollback_in(target.term) {
            return Err(Error::unavailable(error.message()));
        }
        let committed = self.committed_membership();
        let me = self.peers.me.raft_id;
        let voter_sets = committed.get_joint_config();
        if !voter_sets.iter().all(|voters| voters.contains(&me)) {
            return unready("is a learner, and will vote once it has caught up");
        }
        let applied = self.stores.applied.read(|_, position| position);
        let behind = !target.is_self && !self.leadership.is_caught_up(applied.index);
        if behind || applied.term < target.term {
            return unready("is catching up");
        }
        Ok(())
    }

    pub fn members(&self) -> Vec<MemberInfo> {
        let membership = self.membership();
        let mut members: Vec<MemberInfo> = membership
            .nodes()
            .map(|(raft_id, member)| MemberInfo {
                id: member.id.clone(),
                address: match *raft_id == self.peers.me.raft_id {
                    true => self.options.address.clone(),
                    false => member.address.clone(),
                },
                raft_id: *raft_id,
                voter: membership.voter_ids().any(|voter| voter == *raft_id),
                supported: member.supported,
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
        let member = MemberRecord {
            id: info.id.clone(),
            address: info.address.clone(),
            supported: info.supported,
        };
        let reply = self.probe_member(info.raft_id, &member).await;
        if let Some(member) = reply.as_ref().and_then(|reply| reply.seat.as_ref()) {
            info.supported = ClusterVersion(member.level);
        }
        let leader = self.leadership.target().map(|target| target.raft_id);
        let role = match reply {
            None => Role::Unreachable,
            Some(_) if leader == Some(info.raft_id) => Role::Leader,
            Some(_) if info.voter => Role::Follower,
            Some(_) => Role::Learner,
        };
        let last_reply = || Some(self.peers.find(info.raft_id)?.last_reply()?.1);
        let reply = reply.or_else(last_reply).unwrap_or_default();
        MemberStatus {
            info,
            role,
            applied: reply.applied,
            digests: reply.digests,
            zone: reply.zone,
        }
    }

    pub fn metrics(&self) -> Metrics {
        let (stats, bounds) = (&self.stores.stats, self.stores.log.bounds());
        let view = self.leadership.subscribe().borrow().clone();
        let membership = self.membership();
        let [proposals_in_flight, proposals_total, proposals_failed_total] =
            self.proposals.counts();
        let applied_index = self.stores.applied.index();
        let snapshot_index = stats.snapshot.lock().index().unwrap_or(0);
        let digest = stats.digests.lock().back().copied();
        Metrics {
            term: view.term,
            is_leader: view.leading().is_some(),
            has_leader: view.leader.is_some(),
            voters: membership.voter_ids().count() as u64,
            learners: membership.membership().learner_ids().count() as u64,
            last_index: bounds.last.index().unwrap_or(0),
            committed_index: bounds.committed.index().unwrap_or(0).max(applied_index),
            applied_index,
            snapshot_index,
            purged_index: bounds.purged.index().unwrap_or(0),
            leader_changes_total: self.leadership.leader_changes(),
            proposals_total,
            proposals_failed_total,
            proposals_in_flight,
            quorum_checks_total: self.reads.checks(),
            log_syncs_total: stats.log_syncs.load(Relaxed),
            log_sync_seconds_total: stats.log_sync_micros.load(Relaxed) as f64 / 1e6,
            log_bytes: stats.log_bytes.load(Relaxed),
            snapshots_total: stats.snapshots.load(Relaxed),
            snapshot_bytes: stats.snapshot_bytes.load(Relaxed),
            sled_bytes: stats.sled_bytes.load(Relaxed),
            disk_stalled: self.alarms.is_raised(Alarm::DiskStalled),
            digest_mismatch: self.alarms.is_raised(Alarm::DigestMismatch),
            digest,
        }
    }
}
