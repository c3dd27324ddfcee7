//! What consensus tells the rest of the member about the cluster.

use std::collections::BTreeMap;

use crate::model::ClusterVersion;
use crate::storage::ClusterId;

/// Who leads, as far as this member can tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Leadership {
    /// The latest term that this member knows. It rises with each new leader, and across a restore.
    pub term: u64,
    /// `None` during an election, and whenever `has_quorum` is false.
    pub leader: Option<Leader>,
    /// Whether a quorum has been heard from, directly or through the leader, within two election timeouts.
    /// It stays true through an ordinary election. Streams should fail when it turns false.
    pub has_quorum: bool,
}

impl Leadership {
    /// The term in which this member leads, if it does.
    pub fn leading(&self) -> Option<u64> {
        self.leader
            .as_ref()
            .is_some_and(|leader| leader.is_self)
            .then_some(self.term)
    }
}

/// The member that leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    pub id: String,
    pub address: String,
    /// The number that Raft knows it by.
    pub raft_id: u64,
    pub is_self: bool,
}

/// One member of the cluster, as the membership records it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MemberInfo {
    pub id: String,
    pub address: String,
    /// The number that Raft knows it by: random, never 0, and new with each data directory.
    pub raft_id: u64,
    pub voter: bool,
    /// The highest cluster version that it supports.
    pub supported: ClusterVersion,
}

/// One member, as a probe found it just now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MemberStatus {
    pub info: MemberInfo,
    pub role: Role,
    /// The index of the last entry that it has applied. For one that is unreachable, the last that it reported.
    pub applied: u64,
    /// The latest digests of its state, by index. An idle member takes one of its last index within a second.
    pub digests: BTreeMap<u64, u64>,
    /// The zone that it last reported.
    pub zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Leader,
    Follower,
    Learner,
    Unreachable,
}

/// What a member that is not in a cluster yet reports in probe replies and errors.
#[derive(Default)]
pub(super) struct BootstrapStatus {
    pub initial_members: Vec<String>,
    /// The cluster whose backup this member was restored from.
    pub seed: Option<ClusterId>,
    /// What it is waiting for.
    pub reason: Option<String>,
}

/// The cluster version before and after an upgrade.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Upgrade {
    pub from: ClusterVersion,
    pub to: ClusterVersion,
}

/// The metrics of consensus. Those named `_total` count from this member's start.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Metrics {
    pub term: u64,
    pub is_leader: bool,
    pub has_leader: bool,
    pub voters: u64,
    pub learners: u64,
    pub last_index: u64,
    pub committed_index: u64,
    pub applied_index: u64,
    pub snapshot_index: u64,
    pub purged_index: u64,
    pub leader_changes_total: u64,
    pub proposals_total: u64,
    pub proposals_failed_total: u64,
    pub proposals_in_flight: u64,
    pub quorum_checks_total: u64,
    pub log_syncs_total: u64,
    pub log_sync_seconds_total: f64,
    pub log_bytes: u64,
    pub snapshots_total: u64,
    pub snapshot_bytes: u64,
    pub sled_bytes: u64,
    pub disk_stalled: bool,
    /// Another member had a different state at the same log index.
    pub digest_mismatch: bool,
    /// The latest index at which the state's digest was taken, and that digest.
    pub digest: Option<(u64, u64)>,
}
