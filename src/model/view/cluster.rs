//! The members, and the settings that hold for the whole cluster.

use std::collections::BTreeMap;

use serde::Serialize;

/// The cluster at a glance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Drawn at founding. Empty before it.
    pub cluster_id: String,
    /// Rises when the cluster is restored or recovered.
    pub epoch: u64,
    /// The leader's id. `None` during an election, and without a quorum.
    pub leader: Option<String>,
    /// Whether all that is wanted is served, and no move is running or due.
    pub settled: bool,
    /// In order of id.
    pub members: Vec<MemberInfo>,
    /// Whether balancing moves are held back.
    pub balance_paused: bool,
    /// How many nodes are known.
    pub nodes: u32,
    /// How many of them are not down.
    pub nodes_up: u32,
    /// How many collections there are.
    pub collections: u32,
    /// The cluster version.
    pub version: Versions,
}

/// The cluster version says which commands exist, and what applying them does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Versions {
    /// The one that the members apply. Only an upgrade raises it.
    pub in_force: u32,
    /// The highest that every member supports.
    pub supported: u32,
    /// Whether members can still go back to the release before the newest among them.
    pub can_roll_back: bool,
}

/// What an upgrade did to the cluster version, or would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Upgraded {
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// The version in force before.
    pub from: u32,
    /// The version in force after. It equals `from` if there was nothing to raise.
    pub to: u32,
}

/// One coordinator process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MemberInfo {
    /// Such as `m1`.
    pub id: String,
    /// As `host:port`. Empty for a member with no port.
    pub address: String,
    /// Its part in Raft.
    pub role: MemberRole,
    /// The index of the last log entry that it is known to have applied.
    pub applied: u64,
    /// The latest digest that it has taken of its state.
    pub digest: Option<Digest>,
    /// The highest cluster version that it supports. `None` if a member of release 1 was asked.
    pub supported_version: Option<u32>,
}

/// A hash of a member's state. At one index, all members have the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Digest {
    /// The log index that it was taken at.
    pub index: u64,
    /// In hexadecimal.
    pub value: String,
}

words! {
    /// A member's part in Raft.
    MemberRole {
        /// It decides placement.
        Leader = "leader",
        /// It votes.
        Follower = "follower",
        /// It is catching up, and does not vote yet.
        Learner = "learner",
        /// It did not answer.
        Unreachable = "unreachable",
    }
}

/// One of the leader's checkers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CheckerInfo {
    /// Such as `balance`.
    pub name: String,
    /// Whether it runs.
    pub enabled: bool,
}

/// The replicated settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Config {
    /// Every key, with its value spelled as it is set.
    #[serde(flatten)]
    pub settings: BTreeMap<String, String>,
    /// Whether balancing moves are held back.
    pub balance_paused: bool,
    /// The Unix time at which the pause ends, if it has an end.
    pub balance_paused_until_ms: Option<u64>,
}
