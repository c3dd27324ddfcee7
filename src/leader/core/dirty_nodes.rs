//! The nodes whose reconcilers may have work. Services take turns, and so do the nodes of each, so that a large
//! placement in one service does not hold up the commands of another.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use crate::model::Name;
use crate::state::Placement;
use crate::state::placement::NodeId;

#[derive(Default)]
pub(super) struct DirtyNodes {
    /// Not yet sorted into `services`.
    new: BTreeSet<NodeId>,
    /// Each service's nodes, never empty, and the one that had its last turn.
    services: BTreeMap<Name, (BTreeSet<NodeId>, Option<NodeId>)>,
    last_service: Option<Name>,
}

impl DirtyNodes {
    pub fn insert(&mut self, node: NodeId) {
        self.new.insert(node);
    }

    pub fn extend(&mut self, nodes: impl IntoIterator<Item = NodeId>) {
        self.new.extend(nodes);
    }

    pub fn is_empty(&self) -> bool {
        self.new.is_empty() && self.services.is_empty()
    }

    /// The node whose turn it is. It stays dirty until it is removed.
    pub fn next(&mut self, placement: &Placement) -> Option<NodeId> {
        while let Some(node) = self.new.pop_first() {
            let service = placement.service_of_node(node).clone();
            self.services.entry(service).or_default().0.insert(node);
        }
        let start = self.last_service.take().map_or(Unbounded, Excluded);
        let later = self.services.range((start, Unbounded)).next();
        let service = later.or(self.services.first_key_value())?.0.clone();
        let (nodes, last) = self.services.get_mut(&service)?;
        self.last_service = Some(service);
        let later = nodes
            .range((last.map_or(Unbounded, Excluded), Unbounded))
            .next();
        *last = later.or(nodes.first()).copied();
        *last
    }

    /// Removes the node that [`Self::next`] has just returned.
    pub fn remove(&mut self, node: NodeId) {
        if let Some(service) = &self.last_service
            && let Some((nodes, _)) = self.services.get_mut(service)
            && nodes.remove(&node)
            && nodes.is_empty()
        {
            self.services.remove(service);
        }
    }
}
