//! What has taken effect, and has yet to be torn down.
//!
//! From cluster version 2, the entry that ends a node, or releases or drops a collection, only leaves one of these
//! records. The leader then proposes [`Fact::Teardown`](super::Fact::Teardown) until none is left. Meanwhile slots
//! may name a node that is gone, so routes are read through [`Placement::live_route`] and [`Placement::live_owner`].

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};

use super::route::CompleteRoute;
use super::{Assignment, Collection, CollectionId, Item, NodeId, NodeSet, Placement};
use crate::model::{AssignmentId, ClusterVersion, Incarnation, ReplicaId, Token};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct NodeTeardown {
    /// The node died, restarted or was removed, so it has lost all its assignments. It gets no new one until they
    /// are torn down. Otherwise only the grants of `ended` go.
    #[n(0)]
    pub lost: bool,
    /// Incarnations whose leases are over, so that their grants end instead of being fenced.
    #[n(1)]
    pub ended: BTreeSet<Incarnation>,
    #[n(2)]
    pub next: NodeStage,
}

/// Where a node's teardown goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum NodeStage {
    #[n(0)]
    Owners(#[n(0)] AssignmentId),
    /// Readers and segments.
    #[n(1)]
    Copies(#[n(0)] AssignmentId),
    /// The node leaves the replicas of each collection, unless it is up again.
    #[n(2)]
    Replicas(#[n(0)] CollectionId),
}

/// Where a collection's teardown goes on.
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

impl Collection {
    /// Whether a release or a drop is being torn down. Until that ends the collection has no routes, and gets no
    /// readers or segments, even if it has been loaded again.
    pub(crate) fn is_releasing(&self) -> bool {
        matches!(
            self.info.teardown,
            Some(CollectionTeardown::Slots(_) | CollectionTeardown::Routes)
        )
    }
}

impl Placement {
    /// Under version 1, the entry that begins a teardown does all of it.
    pub(crate) fn tears_down_in_steps(&self) -> bool {
        self.version() >= ClusterVersion::V2
    }

    pub(crate) fn has_teardown(&self) -> bool {
        !self.meta.teardowns.is_empty() || !self.tearing_down.is_empty()
    }

    /// Whether the node has lost its assignments, and some may still name it.
    pub(crate) fn is_lost(&self, node: NodeId) -> bool {
        self.meta.teardowns.get(&node).is_some_and(|t| t.lost)
    }

    /// The nodes for which [`Self::is_lost`] holds.
    pub(crate) fn lost_nodes(&self) -> NodeSet {
        let lost = self.meta.teardowns.iter().filter(|(_, t)| t.lost);
        lost.map(|(&node, _)| node).collect()
    }

    /// Whether the collection's replicas, readers and segments are being torn down, so that nothing can be planned
    /// from them yet.
    pub(crate) fn awaits_teardown(&self, collection: &Collection) -> bool {
        let is_member = |node| collection.replicas.values().any(|r| r.contains(node));
        let mut teardowns = self.meta.teardowns.iter();
        collection.is_releasing() || teardowns.any(|(&node, t)| t.lost && is_member(node))
    }

    /// The replica's complete route, unless a lost node is part of it.
    pub(crate) fn live_route<'a>(
        &self,
        collection: &'a Collection,
        replica: ReplicaId,
        channel: u32,
    ) -> Option<CompleteRoute<'a>> {
        let route = collection.complete_route(replica, channel)?;
        let broken = self.is_lost(route.reader)
            || route.segments.iter().any(|&(_, node)| self.is_lost(node));
        (!broken).then_some(route)
    }

    /// The channel's serving owner, unless that node is lost.
    pub(crate) fn live_owner(
        &self,
        collection: &Collection,
        channel: u32,
    ) -> Option<(NodeId, Token)> {
        let owner = collection.owner_route(channel);
        owner.filter(|&(node, _)| !self.is_lost(node))
    }
}

/// Left out while it is empty, so that the record of `Meta` is release 1's.
pub(super) mod by_node {
    use imbl::OrdMap;
    use minicbor::decode::{self, Decoder};
    use minicbor::encode::{self, Encoder};

    use super::{NodeId, NodeTeardown};

    type Map = OrdMap<NodeId, NodeTeardown>;

    pub fn encode<C, W: encode::Write>(
        map: &Map,
        e: &mut Encoder<W>,
        ctx: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        e.map(map.len() as u64)?;
        map.iter().try_for_each(|(node, teardown)| {
            e.encode_with(node, ctx)?.encode_with(teardown, ctx)?.ok()
        })
    }

    pub fn decode<C>(d: &mut Decoder<'_>, ctx: &mut C) -> Result<Map, decode::Error> {
        // An absent field is written as null when a later one is present.
        if d.datatype()? == minicbor::data::Type::Null {
            return d.null().map(|()| Map::new());
        }
        d.map_iter_with::<C, NodeId, NodeTeardown>(ctx)?.collect()
    }

    pub fn nil() -> Option<Map> {
        Some(Map::new())
    }

    pub fn is_nil(map: &Map) -> bool {
        map.is_empty()
    }
}
