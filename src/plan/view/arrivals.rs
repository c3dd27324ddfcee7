//! What may yet come to each node: the items that are to come home, its new owners, and the items that it has lost.

use imbl::{OrdMap, OrdSet};

use crate::state::placement::{CollectionId, Item, NodeId, NodeSet, Phase, SegmentKey, Slot};

type ItemKey = (CollectionId, Item);

/// A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Arrivals {
    /// The items with a `Slot::home`, by that node.
    homes: ItemsByNode,
    /// The owners that are prepared or granted, and do not serve yet.
    owners: ItemsByNode,
    /// The items with a `Slot::last`, by that node.
    lost: ItemsByNode,
    /// The nodes that have come up since the planner last had nothing left to give them.
    unplanned: NodeSet,
    /// `Meta::last_id` when this planner first saw each node's process.
    came_up: OrdMap<NodeId, u64>,
}

impl Arrivals {
    pub(crate) fn slot_changed(&mut self, key: ItemKey, old: &Slot, new: &Slot) {
        let home = |slot: &Slot| slot.home.map(|home| home.node);
        self.homes.update(key, home(old), home(new));
        let owner = |slot: &Slot| {
            let target = slot.target()?;
            matches!(target.phase, Phase::Prepared | Phase::Granted).then_some(target.node)
        };
        self.owners.update(key, owner(old), owner(new));
        let last = |slot: &Slot| slot.last.as_ref().map(|last| last.node);
        self.lost.update(key, last(old), last(new));
    }

    /// The items whose last copy was on `node`.
    pub(crate) fn lost(&self, node: NodeId) -> impl Iterator<Item = ItemKey> {
        self.lost.of(node)
    }

    /// The items that are away from their home on `node`.
    pub(crate) fn displaced(&self, node: NodeId) -> impl Iterator<Item = ItemKey> {
        self.homes.of(node)
    }

    pub(crate) fn new_owners(&self, node: NodeId) -> impl Iterator<Item = ItemKey> {
        self.owners.of(node)
    }

    /// `None` for a node that is not up.
    pub(crate) fn set_came_up(&mut self, node: NodeId, last_id: Option<u64>) {
        match last_id {
            Some(last_id) => _ = self.came_up.insert(node, last_id),
            None => _ = self.came_up.remove(&node),
        }
    }

    /// Whether the segment was there when the node came up.
    pub(crate) fn predates(&self, segment: SegmentKey, node: NodeId) -> bool {
        (self.came_up.get(&node)).is_some_and(|&last_id| segment <= SegmentKey(last_id))
    }

    pub(crate) fn unplanned(&self) -> &NodeSet {
        &self.unplanned
    }

    pub(crate) fn set_unplanned(&mut self, node: NodeId, unplanned: bool) {
        match unplanned {
            true => self.unplanned.insert(node),
            false => self.unplanned.remove(node),
        }
    }
}

#[derive(Clone, Debug, Default)]
struct ItemsByNode(OrdMap<NodeId, OrdSet<ItemKey>>);

impl ItemsByNode {
    fn update(&mut self, key: ItemKey, old: Option<NodeId>, new: Option<NodeId>) {
        if old == new {
            return;
        }
        if let Some(items) = old.and_then(|node| self.0.get_mut(&node)) {
            items.remove(&key);
        }
        if let Some(node) = new {
            self.0.entry(node).or_default().insert(key);
        }
    }

    fn of(&self, node: NodeId) -> impl Iterator<Item = ItemKey> {
        self.0.get(&node).into_iter().flatten().copied()
    }
}
