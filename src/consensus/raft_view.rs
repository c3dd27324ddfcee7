//! Queries on openraft's membership and replication metrics.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::{Instant as _, LogIdOptionExt, RaftMetrics};

use crate::storage::types::{StoredMembership, Types};

/// The Raft ids that have this member id. There are two while a member is being rebuilt after losing its disk.
pub(super) fn raft_ids_of(membership: &StoredMembership, id: &str) -> BTreeSet<u64> {
    let members = membership.nodes().filter(|(_, member)| member.id == id);
    members.map(|(raft_id, _)| *raft_id).collect()
}

pub(super) fn learners_among(
    membership: &StoredMembership,
    among: &BTreeSet<u64>,
) -> BTreeSet<u64> {
    let learners = membership.membership().learner_ids();
    learners.filter(|id| among.contains(id)).collect()
}

/// On the leader: how long ago it sent the last message that the member has acknowledged.
pub(super) fn ack_age(metrics: &RaftMetrics<Types>, raft_id: u64) -> Option<Duration> {
    let sent = (*metrics.heartbeat.as_ref()?.get(&raft_id)?)?;
    Some(sent.into_inner().elapsed())
}

/// On the leader: the last entry that the member has stored.
pub(super) fn matched(metrics: &RaftMetrics<Types>, raft_id: u64) -> Option<u64> {
    metrics.replication.as_ref()?.get(&raft_id)?.index()
}
