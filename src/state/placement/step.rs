//! The planner's decisions, as lists of steps. A step whose preconditions no longer hold is skipped.

use minicbor::{Decode, Encode};

use super::{CollectionId, Item, NodeId, Replica};
use crate::model::{AssignmentId, Name, ReplicaId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Decision {
    /// The decision is refused in any other term. The leader fills this in.
    #[n(0)]
    pub term: u64,
    /// The `Meta::topology` that it was decided on.
    #[n(1)]
    pub topology: u64,
    /// Applied first.
    #[n(2)]
    pub cluster: Vec<ClusterStep>,
    /// At most one for each collection.
    #[n(3)]
    pub collections: Vec<CollectionPlan>,
}

impl Decision {
    pub(crate) fn step_count(&self) -> usize {
        let plans = self.collections.iter().map(|plan| plan.steps.len());
        self.cluster.len() + plans.sum::<usize>()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum ClusterStep {
    /// Puts a query node that is not a streaming node in a group.
    #[n(0)]
    SetGroup {
        #[n(0)]
        node: NodeId,
        #[n(1)]
        group: Name,
        #[n(2)]
        reason: Reason,
    },
    /// The time of `balance pause --for` is up.
    #[n(1)]
    ResumeBalance,
    /// How much of that time is left, for the next leader.
    #[n(2)]
    PauseLeft {
        #[n(0)]
        left_ms: u64,
    },
    /// How much of `rebuild-delay` has passed for a node that is down with its zone, for the next leader.
    #[n(3)]
    RebuildWaited {
        #[n(0)]
        node: NodeId,
        #[n(1)]
        waited_ms: u64,
    },
    /// A node that was expected back serves all that it should. Its restart and its used permit end.
    #[n(20)]
    NodeReady {
        #[n(0)]
        node: NodeId,
    },
}

impl ClusterStep {
    /// The node that it concerns, or `None` if it concerns every service.
    pub(crate) fn node(&self) -> Option<NodeId> {
        match self {
            Self::SetGroup { node, .. }
            | Self::NodeReady { node }
            | Self::RebuildWaited { node, .. } => Some(*node),
            Self::ResumeBalance | Self::PauseLeft { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct CollectionPlan {
    #[n(0)]
    pub collection: CollectionId,
    /// The `CollectionInfo::version` that it was decided on.
    #[n(1)]
    pub version: u64,
    /// Applied in order, each seeing the ones before.
    #[n(2)]
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Step {
    /// Makes `node` the item's target, and cancels any other load of it. If the item is served elsewhere, that is a
    /// move, and `apply` hands it over as the nodes report. A copy that lingers on `node` serves again at once, and a
    /// standby there is promoted. One that is far behind is only released.
    ///
    /// The node must run the collection's service, take work, have the role, be rw in the item's replica, and not be releasing the item. The step is
    /// also skipped while the node is being torn down, while a dropped collection of the same name has assignments, and
    /// for an owner while `Meta::owners_on_hold` is set.
    #[n(0)]
    Place {
        #[n(0)]
        item: Item,
        #[n(1)]
        node: NodeId,
        #[n(2)]
        reason: Reason,
    },
    /// Restores the reader or segment in `Slot::last` as serving, because its node came back and still reports it. The
    /// node must be in the replica, and the item must not be served elsewhere.
    #[n(1)]
    Adopt {
        #[n(0)]
        item: Item,
        #[n(1)]
        node: NodeId,
    },
    /// Cancels the item's incoming assignment, and leaves the one that serves.
    #[n(2)]
    Cancel {
        #[n(0)]
        item: Item,
        #[n(1)]
        reason: Reason,
    },
    /// Releases the item with no replacement. A serving reader or segment lingers first. Skipped if that would break a
    /// loaded channel's last complete route.
    #[n(3)]
    Retire {
        #[n(0)]
        item: Item,
        #[n(1)]
        reason: Reason,
    },
    /// A lingering assignment's `release-delay` is over.
    #[n(4)]
    Release {
        #[n(0)]
        item: Item,
        #[n(1)]
        id: AssignmentId,
    },
    #[n(5)]
    Unpin {
        #[n(0)]
        item: Item,
    },
    /// Replaces a replica, or creates it if its id is above `last_replica`. Its nodes must be up
    /// and in no other replica, and those that leave it must hold nothing of it.
    #[n(6)]
    SetReplica {
        #[n(0)]
        replica: Box<Replica>,
        #[n(1)]
        reason: Reason,
    },
    /// Deletes a replica that has no assignments.
    #[n(7)]
    RemoveReplica {
        #[n(0)]
        replica: ReplicaId,
    },
    /// See `Collection::advanced_route`.
    #[n(8)]
    AdvanceRoute {
        #[n(0)]
        replica: ReplicaId,
        #[n(1)]
        channel: u32,
    },
    /// Clears the failures of an item that is served, once the move that failed is no longer retried.
    #[n(9)]
    ClearFailure {
        #[n(0)]
        item: Item,
    },
    /// Forgets `Slot::home`, because that node is no longer expected back or may no longer hold the item.
    #[n(20)]
    ClearHome {
        #[n(0)]
        item: Item,
    },
    /// Starts a standby on a node that may own the channel, and has nothing of it.
    #[n(30)]
    AddStandby {
        #[n(0)]
        channel: u32,
        #[n(1)]
        node: NodeId,
        #[n(2)]
        reason: Reason,
    },
    /// Releases a standby. Skipped if it has been promoted.
    #[n(31)]
    DropStandby {
        #[n(0)]
        channel: u32,
        #[n(1)]
        node: NodeId,
        #[n(2)]
        reason: Reason,
    },
    /// Begins a split. Without a `cut`, it halves the range.
    #[n(40)]
    Split {
        #[n(0)]
        channel: u32,
        #[n(1)]
        cut: Option<Cut>,
        #[n(2)]
        reason: Reason,
    },
    /// Begins a merge of two neighbours.
    #[n(41)]
    Merge {
        #[n(0)]
        channels: [u32; 2],
        #[n(1)]
        reason: Reason,
    },
}

/// Where a range is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Cut {
    /// The first hash of the upper part.
    #[n(0)]
    pub at: u64,
    /// How much of the load the lower part is expected to have.
    #[n(1)]
    pub percent_below: u8,
}

/// Why a step was taken, for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub(crate) enum Reason {
    #[n(0)]
    Unplaced,
    #[n(1)]
    Recovery,
    #[n(2)]
    Retry,
    #[n(3)]
    Drain,
    #[n(4)]
    Balance,
    #[n(5)]
    Pinned,
    #[n(6)]
    Streaming,
    #[n(7)]
    LoadConfig,
    #[n(8)]
    NodeSets,
    #[n(9)]
    Unwanted,
    #[n(10)]
    NoTarget,
    #[n(11)]
    GroupJoin,
    #[n(12)]
    GroupRequests,
    #[n(13)]
    GroupLimits,
    #[n(14)]
    GroupLabels,
    #[n(15)]
    Slow,
    #[n(16)]
    Zones,
    #[n(20)]
    Return,
    #[n(21)]
    Restart,
    #[n(30)]
    Lagging,
    #[n(31)]
    OwnersZone,
    #[n(32)]
    Cordoned,
    #[n(33)]
    Standbys,
    #[n(40)]
    Resize,
    #[n(41)]
    Reshard,
    #[n(42)]
    HotChannel,
    #[n(43)]
    ColdChannels,
}

impl Reason {
    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Return => "its node is back from a restart",
            Self::Restart => "it waits for its node to restart",
            Self::Resize => "its channel is new from a split or a merge",
            Self::Reshard => "the collection is being resharded",
            Self::HotChannel => "its load blocked balance",
            Self::ColdChannels => "they had gone cold",
            Self::Unplaced => "it had no node",
            Self::Recovery => "its node lost it",
            Self::Retry => "its last load failed",
            Self::Slow => "its load was taking too long",
            Self::Drain => "its node is being emptied",
            Self::Cordoned => "a standby on a cordoned node can't take over",
            Self::Standbys => "the channel had too few standbys",
            Self::Lagging => "a standby was far behind",
            Self::OwnersZone => "a standby was in its owner's zone",
            Self::Balance => "the load was uneven",
            Self::Pinned => "an operator moved it",
            Self::Streaming => "readers belong on streaming nodes",
            Self::LoadConfig => "the load configuration asks for it",
            Self::NodeSets => "the nodes are split evenly among the replicas",
            Self::Zones => "each replica has the nodes of its own zones",
            Self::Unwanted => "it is no longer wanted",
            Self::NoTarget => "no node can take it, and another replica serves it",
            Self::GroupJoin => "it had no group",
            Self::GroupRequests => "the group had fewer nodes than it requests",
            Self::GroupLimits => "its group was over its limit",
            Self::GroupLabels => "its labels did not suit its group",
        }
    }
}
