//! Sums over all of placement, for metrics and the dashboard. They walk the whole state, so they
//! belong on a blocking thread.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Name;
use crate::state::Placement;
use crate::state::placement::{Collection, Item, Node, NodeId, Slot, Totals};

/// Items that are on their way to a node or from one.
pub(super) fn moving(collection: &Collection) -> impl Iterator<Item = (Item, &Slot)> {
    let slots = collection.slots.iter().map(|(&item, slot)| (item, slot));
    slots.filter(|(_, slot)| !slot.assignments.is_empty() && !slot.is_stable())
}

/// Of owners, readers and segments' copies together.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Census {
    pub wanted: u64,
    pub served: u64,
    pub moving: u64,
    /// Items whose last load failed, on a node that still takes work.
    pub failing: u64,
    pub channels_without_owner: u64,
}

impl Census {
    /// The state has a dead node serving until its lease ends, so what is on a node that is
    /// `out_of_touch` does not count as served.
    pub(super) fn of(placement: &Placement, out_of_touch: &BTreeSet<NodeId>) -> Self {
        let mut census = Self::default();
        for collection in placement.collections.values() {
            census.moving += moving(collection).count() as u64;
            if !collection.info.dropped {
                census.add(placement, collection, out_of_touch);
            }
        }
        census
    }

    fn add(
        &mut self,
        placement: &Placement,
        collection: &Collection,
        out_of_touch: &BTreeSet<NodeId>,
    ) {
        let channels = u64::from(collection.info.channels);
        let owned = self.count(placement, collection.owner_slots(), out_of_touch);
        self.wanted += channels;
        self.channels_without_owner += channels.saturating_sub(owned);
        let segments = collection
            .segments
            .values()
            .filter(|segment| segment.dropped.is_none());
        let full_copy = channels + segments.count() as u64;
        let live = |&(&item, _): &(&Item, &Slot)| {
            collection
                .segment(item)
                .is_none_or(|segment| segment.dropped.is_none())
        };
        for replica in collection
            .replicas
            .values()
            .filter(|replica| !replica.retiring)
        {
            self.wanted += full_copy;
            self.count(
                placement,
                collection.replica_slots(replica.id).filter(live),
                out_of_touch,
            );
        }
    }

    /// Returns how many of the slots are served.
    fn count<'a>(
        &mut self,
        placement: &Placement,
        slots: impl Iterator<Item = (&'a Item, &'a Slot)>,
        out_of_touch: &BTreeSet<NodeId>,
    ) -> u64 {
        let before = self.served;
        for (_, slot) in slots {
            let serving = slot.serving().map(|held| held.node);
            self.served += u64::from(serving.is_some_and(|node| !out_of_touch.contains(&node)));
            self.failing += u64::from(slot.is_failing(placement));
        }
        self.served - before
    }
}

/// How far the fullest node that may own channels is from its fair share of them.
pub(super) fn owner_imbalance(placement: &Placement) -> f64 {
    let nodes = takers(placement).filter(|node| node.spec.roles.data);
    imbalance(nodes.map(|node| share(placement, node, |totals| totals.owners)))
}

/// The same for rows, in each group. An empty group has a figure too, so that no series comes and
/// goes with its nodes.
pub(super) fn row_imbalance(placement: &Placement) -> BTreeMap<&Name, f64> {
    let names = placement.groups.keys();
    let mut groups: BTreeMap<_, Vec<_>> = names.map(|name| (name, Vec::new())).collect();
    for node in takers(placement) {
        if let Some(group) = &node.group {
            groups
                .entry(group)
                .or_default()
                .push(share(placement, node, |totals| totals.rows));
        }
    }
    groups
        .into_iter()
        .map(|(group, shares)| (group, imbalance(shares)))
        .collect()
}

fn takers(placement: &Placement) -> impl Iterator<Item = &Node> {
    placement
        .nodes
        .values()
        .map(|node| &**node)
        .filter(|node| node.takes_work())
}

fn share(placement: &Placement, node: &Node, held: fn(Totals) -> u64) -> (f64, f64) {
    (
        held(placement.totals(node.id)) as f64,
        node.spec.capacity.into(),
    )
}

/// Of pairs of load and capacity: the highest load for capacity, over that of all together.
fn imbalance(shares: impl IntoIterator<Item = (f64, f64)>) -> f64 {
    let (mut top, mut loads, mut capacities) = (0f64, 0.0, 0.0);
    for (load, capacity) in shares {
        top = top.max(load / capacity);
        loads += load;
        capacities += capacity;
    }
    if loads == 0.0 {
        1.0
    } else {
        top * capacities / loads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imbalance_is_one_when_load_follows_capacity_or_there_is_none() {
        assert_eq!(imbalance([(10.0, 1.0), (30.0, 3.0)]), 1.0);
        assert_eq!(imbalance([(0.0, 1.0)]), 1.0);
        assert_eq!(imbalance([]), 1.0);
        assert_eq!(imbalance([(30.0, 1.0), (10.0, 1.0)]), 1.5);
    }
}
