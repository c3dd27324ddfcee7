//! Moves and first placements that are planned, and wait until their node can start another load.
//!
//! They are not replicated. Keeping them only saves running the solver again after every wave of
//! loads, and a new leader plans them again.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::ignored::IgnoredItems;
use crate::model::{Amounts, Kind};
use crate::state::placement::{CollectionId, Item, NodeId, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PlannedMove {
    pub node: NodeId,
    /// The node in whose totals the state counts the item.
    pub from: Option<NodeId>,
    pub rows: u64,
    pub reason: Reason,
}

/// The order in which a node starts its pending moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    LostOwner,
    Lost,
    Drain,
    New,
    Requested,
    Balance,
}

impl PlannedMove {
    pub(crate) fn is_balancing(&self) -> bool {
        self.reason == Reason::Balance
    }

    fn queue(&self, item: Item) -> (Priority, NodeId) {
        let priority = match self.reason {
            Reason::Recovery if item.is_owner() => Priority::LostOwner,
            Reason::Return if item.is_owner() && self.from.is_none() => Priority::LostOwner,
            Reason::Return => Priority::Lost,
            Reason::Recovery => Priority::Lost,
            Reason::Drain => Priority::Drain,
            Reason::Pinned | Reason::Streaming => Priority::Requested,
            Reason::Balance => Priority::Balance,
            _ => Priority::New,
        };
        (priority, self.node)
    }
}

/// What the pending moves add to a node's totals.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TotalsDelta {
    pub owners: i64,
    pub readers: i64,
    pub segments: i64,
    pub empty_segments: i64,
    pub rows: i64,
    /// Unlike `rows`, this is not reduced by the rows that leave.
    pub arriving_rows: i64,
}

/// The use that pending moves bring to a node, and take from it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flow {
    pub arriving: Amounts,
    pub leaving: Amounts,
    /// How many moves make up `leaving`.
    pub departures: usize,
}

static NO_FLOW: Flow = Flow {
    arriving: Amounts::NONE,
    leaving: Amounts::NONE,
    departures: 0,
};

pub(crate) type MoveQueue = OrdSet<(CollectionId, Item)>;
type MoveQueues = OrdMap<(Priority, NodeId), MoveQueue>;

/// At most one move for each item. The deltas and the queues always match the moves.
#[derive(Clone, Debug, Default)]
pub(crate) struct PendingMoves {
    moves: OrdMap<CollectionId, Arc<BTreeMap<Item, PlannedMove>>>,
    len: usize,
    /// By node id.
    deltas: Arc<Vec<TotalsDelta>>,
    queues: MoveQueues,
    /// What each move's item used when it was last weighed, and the sums of that.
    uses: OrdMap<(CollectionId, Item), Amounts>,
    flows: OrdMap<NodeId, Flow>,
    /// The moves of ignored items, each on its destination.
    ignored: IgnoredItems,
}

impl PendingMoves {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn collections(&self) -> impl Iterator<Item = CollectionId> {
        self.moves.keys().copied()
    }

    pub(crate) fn get(&self, id: CollectionId, item: Item) -> Option<PlannedMove> {
        self.moves.get(&id)?.get(&item).copied()
    }

    pub(crate) fn delta(&self, node: NodeId) -> TotalsDelta {
        let delta = self.deltas.get(node.0 as usize);
        delta.copied().unwrap_or_default()
    }

    /// The moves that are not suspended, most urgent first.
    pub(crate) fn queues(&self) -> &MoveQueues {
        &self.queues
    }

    pub(crate) fn set(&mut self, id: CollectionId, item: Item, new: Option<PlannedMove>) {
        if new.is_none() && self.get(id, item).is_none() {
            return;
        }
        self.suspend(id, item);
        self.weigh(id, item, None);
        self.ignored.remove(id, item);
        let moves = Arc::make_mut(self.moves.entry(id).or_default());
        let old = match new {
            Some(new) => moves.insert(item, new),
            None => moves.remove(&item),
        };
        if moves.is_empty() {
            self.moves.remove(&id);
        }
        old.inspect(|&old| self.count(item, old, -1));
        new.inspect(|&new| self.count(item, new, 1));
        self.resume(id, item);
    }

    pub(super) fn ignored(&self) -> &IgnoredItems {
        &self.ignored
    }

    /// Sets whether balancing leaves out the item's pending move. [`Self::set`] forgets that.
    pub(crate) fn set_ignored(&mut self, id: CollectionId, item: Item, is_ignored: bool) {
        match is_ignored.then(|| self.get(id, item)).flatten() {
            Some(planned) => self.ignored.insert(id, item, planned.node, planned.rows),
            None => self.ignored.remove(id, item),
        }
    }

    pub(crate) fn flow(&self, node: NodeId) -> &Flow {
        self.flows.get(&node).unwrap_or(&NO_FLOW)
    }

    /// Sets what the item's pending move carries. [`Self::set`] forgets that.
    pub(crate) fn weigh(&mut self, id: CollectionId, item: Item, new: Option<Amounts>) {
        let changed = self.uses.get(&(id, item)) != new.as_ref();
        let Some(planned) = changed.then(|| self.get(id, item)).flatten() else {
            return;
        };
        let old = match &new {
            Some(new) => self.uses.insert((id, item), new.clone()),
            None => self.uses.remove(&(id, item)),
        };
        let replace = |sum: &mut Amounts| {
            old.iter().for_each(|old| sum.subtract(old));
            new.iter().for_each(|new| sum.add(new));
        };
        replace(&mut self.flows.entry(planned.node).or_default().arriving);
        if let Some(from) = planned.from {
            let flow = self.flows.entry(from).or_default();
            replace(&mut flow.leaving);
            flow.departures =
                flow.departures + usize::from(new.is_some()) - usize::from(old.is_some());
        }
    }

    pub(crate) fn cancel_if(&mut self, id: CollectionId, test: impl Fn(Item, PlannedMove) -> bool) {
        let moves = self.moves.get(&id).into_iter().flat_map(|all| all.iter());
        let items = moves.filter_map(|(&item, &planned)| test(item, planned).then_some(item));
        for item in items.collect::<Vec<_>>() {
            self.set(id, item, None);
        }
    }

    /// Takes a move that cannot start yet out of its queue, so that no round looks at it again.
    pub(crate) fn suspend(&mut self, id: CollectionId, item: Item) {
        if let Some(key) = self.get(id, item).map(|planned| planned.queue(item))
            && let Some(queue) = self.queues.get_mut(&key)
        {
            queue.remove(&(id, item));
            if queue.is_empty() {
                self.queues.remove(&key);
            }
        }
    }

    pub(crate) fn resume(&mut self, id: CollectionId, item: Item) {
        if let Some(key) = self.get(id, item).map(|planned| planned.queue(item)) {
            self.queues.entry(key).or_default().insert((id, item));
        }
    }

    fn count(&mut self, item: Item, planned: PlannedMove, sign: i64) {
        self.len = self.len.saturating_add_signed(sign as isize);
        let rows = planned.rows as i64;
        for (node, sign) in [(Some(planned.node), sign), (planned.from, -sign)] {
            let Some(node) = node else { continue };
            let delta = self.delta_mut(node);
            match item.kind() {
                Kind::Owner => delta.owners += sign,
                Kind::Reader => delta.readers += sign,
                Kind::Segment => {
                    delta.segments += sign;
                    delta.empty_segments += sign * i64::from(rows == 0);
                    delta.rows += sign * rows;
                }
            }
        }
        self.delta_mut(planned.node).arriving_rows += sign * rows;
    }

    fn delta_mut(&mut self, node: NodeId) -> &mut TotalsDelta {
        let (deltas, index) = (Arc::make_mut(&mut self.deltas), node.0 as usize);
        if deltas.len() <= index {
            deltas.resize(index + 1, TotalsDelta::default());
        }
        &mut deltas[index]
    }
}
