//! What must hold of a placement: after every step, and once it has converged.

use std::collections::BTreeSet;

use super::values::sorted;
use super::zones::assert_zones_are_dealt;
use crate::plan::check::serving::is_complete;
use crate::state::Placement;
use crate::state::placement::{Collection, NodeId, NodeSet, Stage, Step};

/// A step places nothing in the join window, or past `max-loads-per-node` or `max-rows`.
pub(crate) fn assert_may_place(before: &Placement, after: &Placement, node: NodeId, step: &Step) {
    let service = before.service_of_node(node);
    assert!(!before.window_open(service), "{step:?}");
    let (old, new) = (before.totals(node), after.totals(node));
    let max_loads = before.meta.settings.max_loads_per_node;
    assert!(new.loading <= max_loads.into(), "too many loads: {step:?}");
    let max_rows = before.node(node).unwrap().spec.max_rows;
    let fits = max_rows.is_none_or(|max| new.held_rows <= max.max(old.held_rows));
    assert!(fits, "past max-rows: {step:?}");
}

/// Planned changes cost no reads: a channel that had a complete route still has one.
pub(crate) fn assert_routes_kept(before: &Placement, after: &Placement) {
    for (id, old) in &before.collections {
        if after.collections.get(id) != Some(old) {
            let served = after.collection(*id).map(served_channels);
            let (was_served, served) = (served_channels(old), served.unwrap_or_default());
            let is_kept = |&channel: &u32| match old.stage(channel) {
                // A fault may have taken a child's route since the hand-over began.
                Stage::Revoked(resize)
                    if !resize.children.iter().all(|c| was_served.contains(c)) =>
                {
                    true
                }
                Stage::Outgoing(resize) | Stage::Revoked(resize)
                    if !after.collections[id].is_routed(channel) =>
                {
                    resize.children.iter().all(|child| served.contains(child))
                }
                Stage::Incoming(_) | Stage::Retired => true,
                _ => served.contains(&channel),
            };
            let kept = was_served.iter().all(is_kept);
            assert!(kept, "{} lost a route", old.name());
        }
    }
}

fn served_channels(collection: &Collection) -> BTreeSet<u32> {
    let routes = collection
        .routes
        .keys()
        .filter(|&&(replica, channel)| collection.complete_route(replica, channel).is_some());
    routes.map(|&(_, channel)| channel).collect()
}

pub(crate) fn serving_replicas(collection: &Collection) -> usize {
    let replicas = collection.replicas.keys();
    replicas.filter(|&&id| is_complete(collection, id)).count()
}

/// No node is in two of a collection's node sets.
pub(crate) fn assert_sets_are_disjoint(placement: &Placement) {
    for collection in placement.collections.values() {
        let replicas = collection.replicas.values();
        let sets: Vec<_> = replicas.flat_map(|replica| replica.sets()).collect();
        let all = sets
            .iter()
            .fold(NodeSet::default(), |all, set| all.union(set));
        assert_eq!(all.len(), sets.iter().map(|set| set.len()).sum::<usize>());
    }
}

/// All that holds of a settled cluster with enough nodes. Owners are even only if nodes are equal.
pub(crate) fn assert_converged(placement: &Placement, equal_nodes: bool) {
    let working = || placement.nodes.values().filter(|node| node.takes_work());
    for node in placement.nodes.values().filter(|node| !node.takes_work()) {
        assert!(placement.held_by(node.id).next().is_none());
    }
    for collection in placement.collections.values() {
        assert_fully_served(placement, collection);
        match placement.meta.settings.spread_by {
            Some(_) => assert_zones_are_dealt(placement, collection),
            None => assert_nodes_are_split(placement, collection),
        }
        if equal_nodes {
            let owned = working().map(|node| {
                let slots = collection.owner_slots();
                slots.filter(|(_, slot)| slot.on(node.id).is_some()).count()
            });
            assert_within_one(owned, "a collection's owners");
        }
    }
    if equal_nodes {
        let owned = working().map(|node| placement.totals(node.id).owners as usize);
        assert_within_one(owned, "all owners");
    }
}

fn assert_nodes_are_split(placement: &Placement, collection: &Collection) {
    let replicas = || collection.replicas.values();
    let streaming = replicas().map(|replica| replica.rw_streaming.len());
    assert_within_one(streaming, "streaming nodes");
    for group in replicas().map(|replica| &replica.group) {
        let siblings = || replicas().filter(|replica| replica.group == *group);
        let sizes = || siblings().map(|replica| replica.rw.len());
        let members = placement
            .group_members(group)
            .filter(|node| node.takes_work());
        assert_eq!(sizes().sum::<usize>(), members.count());
        assert_within_one(sizes(), "rw nodes");
    }
}

/// Every wanted item is served from a node that may hold it, and nothing else is left.
fn assert_fully_served(placement: &Placement, collection: &Collection) {
    let wanted = match collection.info.loaded {
        true => placement.wanted(collection).replicas as usize,
        false => 0,
    };
    assert_eq!(collection.replicas.len(), wanted);
    assert_eq!(serving_replicas(collection), wanted);
    assert!(collection.slots.values().all(|slot| slot.is_stable()));
    let mut segments = collection.segments.values();
    assert!(segments.all(|segment| segment.dropped.is_none()));
    assert!(
        collection
            .routed_channels()
            .all(|channel| collection.owner_route(channel).is_some())
    );
    for replica in collection.replicas.values() {
        for (item, slot) in collection.reader_slots(replica.id) {
            let reader = slot.serving().unwrap().node;
            let owner = collection.owner_route(item.channel()).unwrap().0;
            assert!(replica.rw_streaming.is_empty() || replica.rw_streaming.contains(reader));
            assert!(!replica.rw_streaming.contains(owner) || reader == owner);
        }
        for (_, slot) in collection.segment_slots(replica.id) {
            assert!(replica.rw.contains(slot.serving().unwrap().node));
        }
    }
}

fn assert_within_one(counts: impl IntoIterator<Item = usize>, what: &str) {
    let counts = sorted(counts);
    if let [least, .., most] = counts[..] {
        assert!(most - least <= 1, "{what}: {counts:?}");
    }
}
