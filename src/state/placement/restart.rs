//! The records of permits and restarts, and of the homes that items return to.
//!
//! A node is *expected back* while it has a restart or a used permit. An item that such a node loses records it as its
//! home. Both end with `ClusterStep::NodeReady`, once the node is up again and serves all that it should.

use minicbor::{Decode, Encode};

use super::{Meta, NodeId, Placement};

/// A period that the leader times. It logs what is left with `Fact::TimeLeft`, and a new leader goes on from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Countdown {
    /// Never reused, so that a late fact cannot end a later period.
    #[n(0)]
    pub id: u64,
    #[n(1)]
    pub left_ms: u64,
}

/// Leave to stop a node. At least one of its fields is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Permit {
    /// The node has stopped or died, and is not ready yet.
    #[n(0)]
    pub used: bool,
    /// How long the node may still be stopped under it. A used permit has one if it was asked for again after the
    /// node came back, so that the next stop is covered too.
    #[n(1)]
    pub ttl: Option<Countdown>,
}

/// A node has stopped with a grace period, and is not ready yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Restart {
    /// It runs from the exit of the process. `None` if it ended after the node came back.
    #[n(0)]
    pub grace: Option<Countdown>,
}

/// The node that an item goes back to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Home {
    #[n(0)]
    pub node: NodeId,
    /// The item was pinned there, and will be again.
    #[n(1)]
    pub pinned: bool,
}

impl Meta {
    pub(crate) fn expects_back(&self, node: NodeId) -> bool {
        self.restarts.contains_key(&node) || self.permits.get(&node).is_some_and(|p| p.used)
    }

    /// Whether the node's grace period has yet to end. It may be back already.
    pub(crate) fn in_grace(&self, node: NodeId) -> bool {
        self.restarts.get(&node).is_some_and(|r| r.grace.is_some())
    }

    /// Whether the node has a permit under which it has yet to stop.
    pub(crate) fn may_stop(&self, node: NodeId) -> bool {
        self.permits.get(&node).is_some_and(|p| p.ttl.is_some())
    }
}

impl Placement {
    /// Whether the node is stopping or down, within its grace period. It keeps its place in its group and replicas.
    pub(crate) fn is_away(&self, id: NodeId) -> bool {
        self.meta.in_grace(id) && self.node(id).is_some_and(|node| !node.is_running())
    }

    /// The countdowns that are running.
    pub(crate) fn countdowns(&self) -> impl Iterator<Item = (NodeId, Countdown)> {
        let draining = move |id: NodeId| self.node(id).is_some_and(|n| n.is_up() && n.stopping);
        let permits = self.meta.permits.iter().map(|(&id, p)| (id, p.ttl));
        let restarts = self.meta.restarts.iter().map(|(&id, r)| (id, r.grace));
        permits
            .chain(restarts.filter(move |&(id, _)| !draining(id)))
            .filter_map(|(id, countdown)| Some((id, countdown?)))
    }
}
