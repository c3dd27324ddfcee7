//! The progress of teardowns: large removals that have taken effect, and whose records are cleaned up in steps.
//!
//! From cluster version 2, the entry that ends a node, or releases or drops a collection, only leaves one of these
//! records. The leader then proposes [`Fact::Teardown`](super::Fact::Teardown) until none is left. Meanwhile slots may
//! name a node that is gone, so routes are read through `Placement::live_route` and `Placement::live_owner`.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};

use super::{Assignment, CollectionId, Item};
use crate::model::{AssignmentId, Incarnation, ReplicaId};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct NodeTeardown {
    /// The node died, restarted or was removed, so it has lost all its assignments. It gets no new one until they are
    /// torn down. If false, only the grants of the incarnations in `ended` are removed.
    #[n(0)]
    pub lost: bool,
    /// Incarnations whose leases are over, so that their grants end instead of being fenced.
    #[n(1)]
    pub ended: BTreeSet<Incarnation>,
    #[n(2)]
    pub next: NodeStage,
}

/// The stage of a node's teardown, and the id to resume from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum NodeStage {
    #[n(0)]
    Owners(#[n(0)] AssignmentId),
    /// Readers and segments.
    #[n(1)]
    Copies(#[n(0)] AssignmentId),
    /// The node leaves the replicas of each collection, unless it is up again or within its grace period.
    #[n(2)]
    Replicas(#[n(0)] CollectionId),
}

/// The stage of a collection's teardown.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum CollectionTeardown {
    /// It was released or dropped, and the assignments from this item on have yet to be released.
    #[n(0)]
    Slots(#[n(0)] Item),
    /// After `Slots`, its routes are deleted.
    #[n(1)]
    Routes,
    /// The routes and vacant slots of these removed replicas are deleted.
    #[n(2)]
    Replicas(#[n(0)] Vec<ReplicaId>),
    /// It was dropped, and no node holds any of it. All that is left is deleted.
    #[n(3)]
    Records,
}

impl NodeTeardown {
    pub(super) fn has_ended(&self, assignment: &Assignment) -> bool {
        let grant = assignment.grant.as_ref();
        grant.is_some_and(|grant| self.ended.contains(&grant.incarnation))
    }
}
