//! What the checkers hand to the solver: items that share their candidate nodes, and their needs.

use crate::model::ReplicaId;
use crate::plan::balance::Mobility;
use crate::plan::view::{PlannedMove, Pool};
use crate::state::placement::{CollectionId, Item, NodeId, NodeSet, Reason, Step};

/// A checker's result: items for the solver, and steps that need no choice of a node.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub sets: Vec<ItemSet>,
    pub steps: Vec<Step>,
}

/// A collection's owners, or a replica's readers or segments. It is one `BalanceGroup`.
#[derive(Debug)]
pub(crate) struct ItemSet {
    pub collection: CollectionId,
    pub replica: Option<ReplicaId>,
    pub pool: Pool,
    /// Where the solver may send the items.
    pub nodes: NodeSet,
    pub entries: Vec<Entry>,
    /// `entries` has only new segments, and the view's `ReplicaTotals` stand for the rest.
    pub is_partial: bool,
}

impl ItemSet {
    /// The cost of solving it, in the units of the planner's budget.
    pub(crate) fn size(&self) -> usize {
        // The solver mostly does not visit the nodes of a set that has very few items for them.
        self.entries.len() + (self.nodes.len() / 2).min(32 * self.entries.len()) + 4
    }
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub item: Item,
    pub rows: u64,
    /// The node that serves the item, or the one that it is moving to.
    pub target: Option<NodeId>,
    pub pending: Option<PlannedMove>,
    pub needs: Requirement,
    /// Its last load failed.
    pub failed: bool,
    /// The node that serves it, if a move from there is likely to fail.
    pub stuck_on: Option<NodeId>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Requirement {
    /// It may stay on its target.
    Stay(Mobility),
    /// It is about to go, or is likely to, so nothing should move on its account.
    Ignore,
    /// It has to go to this node.
    Node(NodeId, Reason),
    /// It is pinned to this node, which has no room for it.
    FullNode(NodeId),
    /// It has to go to some node.
    AnyNode {
        reason: Reason,
        preferred: Option<NodeId>,
        excluded: Vec<NodeId>,
    },

    /// It has to go to some node, but its last load failed too recently.
    BackOff,
    /// It has to go to some node, but not yet.
    Wait(Wait),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// For this node, which was lost with its zone, until `rebuild-delay` is over.
    Zone(NodeId),
    /// For this node, which is restarting within its grace period.
    Restart(NodeId),
    /// For this replica to have a complete route outside the zone that the item would enter.
    Spread(ReplicaId),
}

impl Entry {
    /// Its node once its pending move, if any, is done.
    pub(crate) fn planned(&self) -> Option<NodeId> {
        self.pending.map(|pending| pending.node).or(self.target)
    }

    /// Whether balancing leaves it out: it is about to go, or nothing holds it and its next load is likely to fail too.
    pub(crate) fn is_ignored(&self) -> bool {
        self.needs == Requirement::Ignore || (self.failed && self.stuck_on.is_none())
    }

    /// Why it has to go to a node of the solver's choice, if it does.
    pub(crate) fn reason_to_move(&self) -> Option<Reason> {
        match self.needs {
            Requirement::AnyNode { reason, .. } => Some(reason),
            _ => None,
        }
    }

    /// Whether it needs the solver to choose a node, other than for balance.
    pub(crate) fn awaits_solver(&self) -> bool {
        self.pending.is_none() && self.reason_to_move().is_some_and(|r| r != Reason::Balance)
    }

    /// After the solver has run: whether it needs a node, and got none.
    pub(crate) fn is_unschedulable(&self) -> bool {
        matches!(
            self.needs,
            Requirement::BackOff | Requirement::FullNode(_) | Requirement::Wait(_)
        ) || self.awaits_solver()
    }
}
