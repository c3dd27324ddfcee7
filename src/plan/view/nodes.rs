//! An index of the nodes by state, role and group.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Checker, Kind, Name};
use crate::state::Placement;
use crate::state::placement::{Node, NodeId, NodeSet, Replica};

const NAMES_LISTED: usize = 5;

/// The nodes over which one kind of item is balanced.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pool {
    Owners,
    /// Readers on streaming nodes.
    Streaming,
    Readers(Name),
    Segments(Name),
}

impl Pool {
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Owners => Kind::Owner,
            Self::Streaming | Self::Readers(_) => Kind::Reader,
            Self::Segments(_) => Kind::Segment,
        }
    }

    pub(crate) fn group(&self) -> Option<&Name> {
        match self {
            Self::Owners | Self::Streaming => None,
            Self::Readers(group) | Self::Segments(group) => Some(group),
        }
    }

    /// Whether `replica` draws nodes from it.
    pub(crate) fn serves(&self, replica: &Replica) -> bool {
        *self == Self::Streaming || self.group() == Some(&replica.group)
    }

    /// The pools that `node` is in, or would be if it were up.
    pub(crate) fn of(node: &Node) -> impl Iterator<Item = Self> {
        let owners = node.spec.roles.data.then_some(Self::Owners);
        let streaming = node.is_streaming().then_some(Self::Streaming);
        let group = node
            .group
            .iter()
            .flat_map(|group| [Self::Readers(group.clone()), Self::Segments(group.clone())]);
        owners.into_iter().chain(streaming).chain(group)
    }
}

#[derive(Debug, Default)]
pub(crate) struct NodeIndex {
    by_id: Vec<Option<Arc<Node>>>,
    all: NodeSet,
    staying: NodeSet,
    working: NodeSet,
    returning: NodeSet,
    stopping: NodeSet,
    /// The nodes in `data` differ in capacity.
    mixed: bool,
    // These three hold only the nodes that are staying or away.
    data: NodeSet,
    streaming: NodeSet,
    groups: BTreeMap<Name, NodeSet>,
    empty: NodeSet,
}

impl NodeIndex {
    pub(super) fn of(placement: &Placement) -> Self {
        // With the `node` checker disabled, a drain acts like a cordon.
        let drains = placement.meta.runs(Checker::Node);
        let mut index = Self::default();
        for (&id, node) in &placement.nodes {
            index.by_id.resize(id.0 as usize, None);
            index.by_id.push(Some(node.clone()));
            index.all.insert(id);
            if node.is_up() && node.stopping {
                index.stopping.insert(id);
            }
            if node.is_up() && !(drains && node.is_draining()) {
                index.staying.insert(id);
            } else if node.drained || !placement.is_away(id) {
                continue;
            }
            if node.takes_work() {
                index.working.insert(id);
            } else if placement.meta.in_grace(id) && !node.drained {
                index.returning.insert(id);
            }
            if node.spec.roles.data {
                index.data.insert(id);
            }
            if node.is_streaming() {
                index.streaming.insert(id);
            }
            if let Some(group) = &node.group {
                index.groups.entry(group.clone()).or_default().insert(id);
            }
        }
        let capacities = || index.data.iter().map(|id| index.capacity(id));
        index.mixed = capacities().min() != capacities().max();
        index
    }

    /// Whether the members of `Pool::Owners` all have the same capacity.
    pub(crate) fn data_nodes_are_equal(&self) -> bool {
        !self.mixed
    }

    pub(crate) fn all(&self) -> &NodeSet {
        &self.all
    }

    /// The nodes that are up and not draining, so they may keep what they hold.
    pub(crate) fn staying(&self) -> &NodeSet {
        &self.staying
    }

    /// The nodes that are up, and have asked to stop.
    pub(crate) fn stopping(&self) -> &NodeSet {
        &self.stopping
    }

    /// The staying nodes that are not cordoned.
    pub(crate) fn working(&self) -> &NodeSet {
        &self.working
    }

    /// The restarting nodes that take no new work now, and will get back what they held.
    pub(crate) fn returning(&self) -> &NodeSet {
        &self.returning
    }

    /// The group's nodes that are staying or away.
    pub(crate) fn group(&self, name: &Name) -> &NodeSet {
        self.groups.get(name).unwrap_or(&self.empty)
    }

    /// The pool's nodes that are staying or away.
    pub(crate) fn members(&self, pool: &Pool) -> &NodeSet {
        match pool {
            Pool::Owners => &self.data,
            Pool::Streaming => &self.streaming,
            Pool::Readers(group) | Pool::Segments(group) => self.group(group),
        }
    }

    pub(crate) fn get(&self, id: NodeId) -> Option<&Node> {
        self.by_id.get(id.0 as usize)?.as_deref()
    }

    pub(crate) fn capacity(&self, id: NodeId) -> u32 {
        self.get(id).map_or(1, |node| node.spec.capacity.max(1))
    }

    pub(crate) fn total_capacity(&self, nodes: &NodeSet) -> u64 {
        nodes.iter().map(|id| u64::from(self.capacity(id))).sum()
    }

    /// One more than the highest id.
    pub(crate) fn id_bound(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn name(&self, id: NodeId) -> &str {
        self.get(id)
            .map_or("a forgotten node", |node| node.name().as_str())
    }

    /// The first few names, for a message.
    pub(crate) fn names(&self, nodes: &NodeSet) -> String {
        let listed = nodes.iter().take(NAMES_LISTED).map(|node| self.name(node));
        let listed = listed.collect::<Vec<_>>().join(", ");
        match nodes.len().saturating_sub(NAMES_LISTED) {
            0 => listed,
            more => format!("{listed} and {more} more"),
        }
    }
}
