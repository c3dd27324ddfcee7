//! The messages between a node and the leader, as the two cores see them.
//! `proto/shardwright/v1/worker.proto` gives the rules for each.

use bytes::Bytes;

use super::{AssignmentId, CollectionName, Incarnation, Kind, Name, NodeSpec, ReplicaId, Token};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum NodeMessage {
    Hello(Hello),
    /// Sent only after `Welcome`, so that the leader never takes the holdings of a stream that
    /// was delayed in the network for the node's present ones.
    Holdings {
        reports: Vec<Report>,
        more: bool,
    },
    Heartbeat {
        stamp: u64,
    },
    Reports(Vec<Report>),
    Stopping,
    Goodbye,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LeaderMessage {
    Welcome(Welcome),
    Lease(Lease),
    Commands(Commands),
    Drained,
    Dismissed(Dismissal),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub spec: NodeSpec,
    pub incarnation: Incarnation,
    /// Empty before the first welcome.
    pub cluster_id: String,
    /// 0 before the first welcome; a cluster's epochs start at 1.
    pub epoch: u64,
    pub stamp: u64,
    pub stopping: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub id: AssignmentId,
    pub status: Status,
    /// For a reader, the last `Load::version` that the node was sent.
    pub version: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Loading,
    Prepared,
    Serving,
    Releasing,
    Released,
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Welcome {
    pub cluster_id: String,
    pub epoch: u64,
    pub lease: Lease,
    pub members: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lease {
    pub stamp: u64,
    pub length_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Commands {
    pub term: u64,
    /// Rises across all streams of one term.
    pub sequence: u64,
    pub loads: Vec<Load>,
    pub releases: Vec<AssignmentId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Load {
    pub id: AssignmentId,
    pub kind: Kind,
    pub collection: CollectionName,
    pub channel: u32,
    pub replica: Option<ReplicaId>,
    pub segment: Option<Name>,
    pub rows: u64,
    /// An owner without a token is only to be prepared.
    pub token: Option<Token>,
    pub checkpoint: Bytes,
    pub version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dismissal {
    Replaced,
    Removed,
}
