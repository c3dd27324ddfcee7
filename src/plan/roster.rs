//! The nodes, sorted into the sets that the checkers ask about.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Checker, Kind, Name};
use crate::state::Placement;
use crate::state::placement::{Node, NodeId, NodeSet, Replica};

/// Nodes over which one kind of load is evened out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pool {
    Owners,
    /// Readers on streaming nodes.
    Streaming,
    Readers(Name),
    Segments(Name),
}

impl Pool {
    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Owners => Kind::Owner,
            Self::Streaming | Self::Readers(_) => Kind::Reader,
            Self::Segments(_) => Kind::Segment,
        }
    }

    pub(super) fn group(&self) -> Option<&Name> {
        match self {
            Self::Owners | Self::Streaming => None,
            Self::Readers(group) | Self::Segments(group) => Some(group),
        }
    }

    /// Whether `replica` draws nodes from it.
    pub(super) fn serves(&self, replica: &Replica) -> bool {
        *self == Self::Streaming || self.group() == Some(&replica.group)
    }

    /// Those that `node` is in, or would be if it were up.
    pub(super) fn of(node: &Node) -> impl Iterator<Item = Self> {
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
pub(super) struct Roster {
    nodes: Vec<Option<Arc<Node>>>,
    /// May keep what they hold: up, and not being drained.
    pub staying: NodeSet,
    /// May be given more, as far as the log knows.
    pub working: NodeSet,
    // These three hold only staying nodes.
    pub data: NodeSet,
    pub streaming: NodeSet,
    groups: BTreeMap<Name, NodeSet>,
    nobody: NodeSet,
}

impl Roster {
    pub(super) fn of(placement: &Placement) -> Self {
        // This is the `node` checker's switch: without it, a drain is no more than a cordon.
        let drains = placement.meta.runs(Checker::Node);
        let mut roster = Self::default();
        for (&id, node) in &placement.nodes {
            roster.nodes.resize(id.0 as usize, None);
            roster.nodes.push(Some(node.clone()));
            if !node.is_up() || (drains && node.is_draining()) {
                continue;
            }
            roster.staying.insert(id);
            if node.takes_work() {
                roster.working.insert(id);
            }
            if node.spec.roles.data {
                roster.data.insert(id);
            }
            if node.is_streaming() {
                roster.streaming.insert(id);
            }
            if let Some(group) = &node.group {
                roster.groups.entry(group.clone()).or_default().insert(id);
            }
        }
        roster
    }

    pub(super) fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id.0 as usize)?.as_deref()
    }

    pub(super) fn name(&self, id: NodeId) -> &str {
        self.node(id)
            .map_or("a forgotten node", |node| node.name().as_str())
    }

    pub(super) fn capacity(&self, id: NodeId) -> u32 {
        self.node(id).map_or(1, |node| node.spec.capacity.max(1))
    }

    /// One more than the highest id.
    pub(super) fn width(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn group(&self, name: &Name) -> &NodeSet {
        self.groups.get(name).unwrap_or(&self.nobody)
    }

    pub(super) fn members(&self, pool: &Pool) -> &NodeSet {
        match pool {
            Pool::Owners => &self.data,
            Pool::Streaming => &self.streaming,
            Pool::Readers(group) | Pool::Segments(group) => self.group(group),
        }
    }
}
