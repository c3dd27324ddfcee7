//! Statistics of placement, for metrics and the dashboard. They scan the whole state, so call them on a blocking
//! thread.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Name;
use crate::state::Placement;
use crate::state::placement::{Collection, Item, Node, NodeId, Phase, Slot, Totals};

/// Items that are being loaded, handed over or released.
pub(super) fn moving(collection: &Collection) -> impl Iterator<Item = (Item, &Slot)> {
    let slots = collection.slots.iter().map(|(&item, slot)| (item, slot));
    slots.filter(|(_, slot)| !slot.assignments.is_empty() && !slot.is_stable())
}

/// Counts over owners, readers and copies of segments together.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct ClusterStats {
    pub wanted: u64,
    pub served: u64,
    pub moving: u64,
    /// Items whose last load failed, on a node that still takes work.
    pub failing: u64,
    pub channels_without_owner: u64,
    pub standbys_wanted: u64,
    /// Up to the number wanted in each channel.
    pub standbys_warm: u64,
    pub standbys_lagging: u64,
}

impl ClusterStats {
    /// In the state, a dead node still serves until its lease ends. So assignments on `unreachable` nodes are not
    /// counted as served.
    pub(super) fn of(placement: &Placement, unreachable: &BTreeSet<NodeId>) -> Self {
        let mut stats = Self::default();
        for collection in placement.collections.values() {
            stats.add(placement, collection, unreachable);
        }
        stats
    }

    pub(super) fn add(
        &mut self,
        placement: &Placement,
        collection: &Collection,
        unreachable: &BTreeSet<NodeId>,
    ) {
        self.moving += moving(collection).count() as u64;
        if collection.info.dropped {
            return;
        }
        let channels = collection.channel_count() as u64;
        let owned = self.count(
            placement,
            collection
                .owner_slots()
                .filter(|(item, _)| collection.is_routed(item.channel())),
            unreachable,
        );
        let owners = channels * u64::from(collection.info.has_owners());
        self.wanted += owners;
        self.add_standbys(collection, unreachable);
        self.channels_without_owner += owners.saturating_sub(owned);
        let segments = collection.segments.values();
        let full_copy = channels + segments.filter(|s| s.dropped.is_none()).count() as u64;
        let live = |&(&item, _): &(&Item, &Slot)| {
            collection.is_routed(item.channel())
                && collection
                    .segment(item)
                    .is_none_or(|segment| segment.dropped.is_none())
        };
        for replica in collection.replicas.values().filter(|r| !r.retiring) {
            self.wanted += full_copy;
            let slots = collection.replica_slots(replica.id).filter(live);
            self.count(placement, slots, unreachable);
        }
    }

    fn add_standbys(&mut self, collection: &Collection, unreachable: &BTreeSet<NodeId>) {
        let wanted = collection.info.properties.standbys();
        self.standbys_wanted += wanted as u64 * collection.channel_count() as u64;
        for (_, slot) in collection.owner_slots().take_while(|_| wanted > 0) {
            let warm = slot
                .warm_standbys()
                .filter(|a| !unreachable.contains(&a.node));
            self.standbys_warm += warm.take(wanted).count() as u64;
            let lagging = slot.standbys().filter(|a| a.phase == Phase::FarBehind);
            self.standbys_lagging += lagging.count() as u64;
        }
    }

    /// Returns how many of the slots are served.
    fn count<'a>(
        &mut self,
        placement: &Placement,
        slots: impl Iterator<Item = (&'a Item, &'a Slot)>,
        unreachable: &BTreeSet<NodeId>,
    ) -> u64 {
        let before = self.served;
        for (_, slot) in slots {
            let serving = slot.serving().map(|held| held.node);
            self.served += u64::from(serving.is_some_and(|node| !unreachable.contains(&node)));
            self.failing += u64::from(slot.is_failing(placement));
        }
        self.served - before
    }
}

/// The highest ratio of owned channels to fair share, among the nodes that may own channels. A share is of
/// the node's own service.
pub(super) fn owner_imbalance(placement: &Placement) -> f64 {
    let nodes = schedulable_nodes(placement).filter(|node| node.spec.roles.data);
    worst_imbalance(placement, nodes.collect(), |totals| totals.owners)
}

/// The same ratio for rows, by group. Empty groups are included, so that a series does not vanish with its nodes.
pub(super) fn row_imbalance(placement: &Placement) -> BTreeMap<&Name, f64> {
    let names = placement.groups.keys();
    let mut groups: BTreeMap<_, Vec<_>> = names.map(|name| (name, Vec::new())).collect();
    for node in schedulable_nodes(placement) {
        if let Some(group) = &node.group {
            groups.entry(group).or_default().push(node);
        }
    }
    groups
        .into_iter()
        .map(|(group, nodes)| {
            (
                group,
                worst_imbalance(placement, nodes, |totals| totals.rows),
            )
        })
        .collect()
}

fn worst_imbalance(placement: &Placement, nodes: Vec<&Node>, held: fn(Totals) -> u64) -> f64 {
    let services = placement.split_by_service(nodes, |node| placement.service_of_node(node.id));
    let of = |nodes: Vec<&Node>| imbalance(nodes.iter().map(|node| share(placement, node, held)));
    services.into_iter().map(of).fold(1.0, f64::max)
}

fn schedulable_nodes(placement: &Placement) -> impl Iterator<Item = &Node> {
    let nodes = placement.nodes.values().map(|node| &**node);
    nodes.filter(|node| node.takes_work())
}

fn share(placement: &Placement, node: &Node, held: fn(Totals) -> u64) -> (f64, f64) {
    let load = held(placement.totals(node.id));
    (load as f64, node.spec.capacity.into())
}

/// Given pairs of load and capacity, the highest load per capacity divided by the overall load per capacity.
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
