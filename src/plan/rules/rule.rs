//! The forms that a placement rule can take.

use crate::model::Kind;
use crate::plan::view::ClusterView;
use crate::state::placement::{Collection, Node, NodeSet, Replica};

pub(super) const ALL_KINDS: &[Kind] = &[Kind::Owner, Kind::Reader, Kind::Segment];

pub(super) enum Rule {
    /// Holds back all of a collection's items of one kind, whatever the nodes, and says why.
    Gate(fn(&ClusterView, &Collection, Kind) -> Option<&'static str>),
    /// Keeps items off some nodes.
    Filter(Filter),
    /// Caps the rows on a node. The string names the limit in messages.
    RowLimit(&'static str, fn(&Node) -> Option<u64>),
}

pub(super) struct Filter {
    pub effect: Effect,
    /// The kinds of item that it applies to. Standbys count as owners.
    pub kinds: &'static [Kind],
    /// Returns the nodes that pass. It runs once for a whole set of items, never for each item.
    pub retain: fn(&Scope, NodeSet) -> NodeSet,
    /// Why a node does not pass. It completes "node w1 ...".
    pub reason: fn(&Scope, &Node) -> String,
    /// What a node must be to pass. It completes "no node is ...", when an item has no candidate.
    pub condition: Option<&'static str>,
    /// Sentences that `explain` adds for a collection.
    pub notes: Option<fn(&ClusterView, &Collection) -> Vec<String>>,
}

/// What follows for a node that does not pass a filter, from the strongest effect to the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    /// It gets no more items. Each that it has is moved away once another node can take it.
    Evict,
    /// It keeps its items and gets no more. A pin that would bring it one is dropped.
    Refuse,
    /// It gets no more items for now. A pin to it is kept.
    Postpone,
    /// It gets only the items that no other node can take.
    Avoid,
}

/// What a filter is asked about. It must let every node pass if the scope lacks what it needs.
pub(super) struct Scope<'a> {
    pub view: &'a ClusterView,
    /// `None` when a pool is balanced across all collections, and when `explain` asks about a node by itself.
    pub collection: Option<&'a Collection>,
    pub kind: Kind,
    pub items: Items<'a>,
}

/// Which items of the scope's kind are being placed.
#[derive(Clone, Copy)]
pub(super) enum Items<'a> {
    /// None in particular: the question is about a pool, or about one node.
    Any,
    /// The collection's owners.
    Owners,
    /// The readers or segments of this replica.
    Replica(&'a Replica),
}
