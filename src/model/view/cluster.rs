//! The members, and the settings that hold for the whole cluster.

use std::collections::BTreeMap;

use serde::Serialize;

use super::string_enum::string_enum;

/// A summary of the cluster's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The cluster's id, chosen at random when it is bootstrapped. Empty until then.
    pub cluster_id: String,
    /// Rises when the cluster is restored or recovered.
    pub epoch: u64,
    /// The leader's id. `None` during an election, and without a quorum.
    pub leader: Option<String>,
    /// Whether every wanted owner, reader and segment is served, and no move is running or pending.
    pub settled: bool,
    /// The members, sorted by id.
    pub members: Vec<MemberInfo>,
    /// Whether balancing is paused.
    pub balance_paused: bool,
    /// How many nodes are known.
    pub nodes: u32,
    /// How many of them are not down.
    pub nodes_up: u32,
    /// How many collections there are.
    pub collections: u32,
    /// The cluster version.
    pub version: Versions,
    /// The services' names. Empty if a member of release 1 responded.
    pub services: Vec<String>,
    /// What an operator should look into, such as a zone that holds a majority of the members.
    pub warnings: Vec<String>,
}

/// The cluster version says which commands exist, and what applying them does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Versions {
    /// The version that the cluster runs at. Only an upgrade raises it.
    pub in_force: u32,
    /// The highest that every member supports.
    pub supported: u32,
    /// Whether upgraded members can still be rolled back to the previous release.
    pub can_roll_back: bool,
}

/// What an upgrade did to the cluster version, or would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Upgraded {
    /// Whether this was a dry run, which changes nothing.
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
    /// The member's id, such as `m1`.
    pub id: String,
    /// Its address, as `host:port`. Empty for a member that listens on no port.
    pub address: String,
    /// Its Raft role.
    pub role: MemberRole,
    /// The index of the last log entry that it is known to have applied.
    pub applied: u64,
    /// The latest digest of its state.
    pub digest: Option<Digest>,
    /// The highest cluster version that it supports. `None` if a member of release 1 was asked.
    pub supported_version: Option<u32>,
    /// Its zone. `None` if it has none, or has not answered since the member that was asked started.
    pub zone: Option<String>,
}

/// A hash of a member's state. All members have the same digest at the same log index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Digest {
    /// The log index that it was computed at.
    pub index: u64,
    /// The hash, in hexadecimal.
    pub value: String,
}

string_enum! {
    /// A member's Raft role.
    MemberRole {
        /// The Raft leader, which also plans placement.
        Leader = "leader",
        /// A voter that is not the leader.
        Follower = "follower",
        /// It is catching up, and does not vote yet.
        Learner = "learner",
        /// It did not respond.
        Unreachable = "unreachable",
    }
}

/// One of the leader's checkers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CheckerInfo {
    /// Its name, such as `balance`.
    pub name: String,
    /// Whether it runs.
    pub enabled: bool,
}

/// The replicated settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Config {
    /// Every setting, with its value in the form that `config set` accepts.
    #[serde(flatten)]
    pub settings: BTreeMap<String, String>,
    /// Whether balancing is paused.
    pub balance_paused: bool,
    /// The Unix time at which the pause ends, if it has an end.
    pub balance_paused_until_ms: Option<u64>,
}
