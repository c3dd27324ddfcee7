//! Which nodes are away, expected back or about to stop, from their permits and restarts.

use super::{Countdown, Meta, NodeId, Placement};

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
