//! Zones in the harness: nodes that have one, and what must hold of them.

use std::collections::{BTreeMap, BTreeSet};

use super::driver::Cluster;
use crate::model::ReplicaId;
use crate::state::Placement;
use crate::state::placement::{Collection, NodeId, NodeSet, Phase, Replica};

/// The label that the tests spread by.
pub(crate) const ZONE: &str = "az";

type Zones<'a> = BTreeSet<&'a str>;

impl Cluster {
    /// With `spread-by` set, and this many nodes in each of the zones `a`, `b` and so on.
    pub fn in_zones(sizes: &[usize]) -> Self {
        let mut cluster = Self::of(0);
        cluster.set("spread-by", ZONE);
        for (zone, &size) in ('a'..).zip(sizes) {
            cluster.join_zone(&zone.to_string(), size);
        }
        cluster
    }

    /// Starts the nodes `a1`, `a2` and so on of the zone `a`.
    pub fn join_zone(&mut self, zone: &str, size: usize) {
        for number in 1..=size {
            self.join_as(&format!("{zone}{number}"), |spec| {
                spec.labels.insert(ZONE.into(), zone.into());
            });
        }
    }

    /// The names of the zone's nodes that are up.
    pub fn zone_nodes(&self, zone: &str) -> Vec<String> {
        let nodes = self.nodes_up();
        let nodes = nodes.filter(|node| node.labels().get(ZONE).is_some_and(|z| z == zone));
        nodes.map(|node| node.name().to_string()).collect()
    }

    pub fn kill_zone(&mut self, zone: &str) {
        self.zone_nodes(zone)
            .iter()
            .for_each(|node| self.kill(node));
    }

    /// The zones of each replica's nodes, such as `["ab", "c"]`, sorted.
    pub fn zones_of_replicas(&self, collection: &str) -> Vec<String> {
        let replicas = self.collection(collection).replicas.values();
        let zones = replicas.map(|replica| zones_of(&self.placement, &replica.nodes()));
        super::values::sorted(zones.map(String::from_iter))
    }

    /// For each channel that has a complete route, the zones that all of those go through.
    pub fn zones_needed(&self, collection: &str) -> BTreeMap<u32, BTreeSet<String>> {
        let collection = self.collection(collection);
        let needed = collection.routed_channels().filter_map(|channel| {
            let routes = route_zones(&self.placement, collection, channel, false);
            let common = routes.into_values().reduce(|a, b| &a & &b)?;
            Some((channel, common.into_iter().map(str::to_owned).collect()))
        });
        needed.collect()
    }
}

fn zone_of(placement: &Placement, node: NodeId) -> Option<&str> {
    placement.zone_of(placement.node(node)?)
}

fn zones_of<'a>(placement: &'a Placement, nodes: &NodeSet) -> Zones<'a> {
    let nodes = nodes.iter();
    nodes.filter_map(|node| zone_of(placement, node)).collect()
}

fn rw_zones<'a>(placement: &'a Placement, replica: &Replica) -> Zones<'a> {
    zones_of(placement, &replica.rw.union(&replica.rw_streaming))
}

/// The zones of each replica that has a complete route, `with_loads` also those that it is loading in.
fn route_zones<'a>(
    placement: &'a Placement,
    collection: &Collection,
    channel: u32,
    with_loads: bool,
) -> BTreeMap<ReplicaId, Zones<'a>> {
    let complete = |&id: &ReplicaId| collection.complete_route(id, channel).is_some();
    let zones = |id| {
        let copies = collection
            .channel_slots(id, channel)
            .flat_map(|(_, slot)| &slot.assignments);
        let used =
            copies.filter(|a| a.phase == Phase::Serving || (with_loads && a.phase.is_incoming()));
        (id, zones_of(placement, &used.map(|a| a.node).collect()))
    };
    collection
        .replicas
        .keys()
        .copied()
        .filter(complete)
        .map(zones)
        .collect()
}

/// A decision starts nothing that makes a channel with two complete routes depend on a zone, unless
/// no other replica is to stay out of that zone, or the one that is cannot move first.
pub(crate) fn assert_spread_kept(before: &Placement, after: &Placement) {
    // A node that is restarting counts as down.
    let is_away = |&node| before.is_away(node);
    if before.meta.settings.spread_by.is_none() || before.meta.restarts.keys().any(is_away) {
        return;
    }
    for (&id, old) in &before.collections {
        let Some(new) = after.collection(id).filter(|new| *new != &**old) else {
            continue;
        };
        for channel in old.routed_channels() {
            let earlier = route_zones(before, old, channel, true);
            let later = route_zones(after, new, channel, true);
            let needed = later.into_values().reduce(|a, b| &a & &b);
            for zone in needed.into_iter().flatten().filter(|_| earlier.len() > 1) {
                let avoided = |id| earlier.get(&id).is_some_and(|zones| !zones.contains(zone));
                let mut successors = old.replicas.values().filter(|replica| {
                    let zones = rw_zones(before, replica);
                    !zones.is_empty() && !zones.contains(zone)
                });
                assert!(
                    !earlier.keys().any(|&id| avoided(id))
                        || successors
                            .all(|r| !avoided(r.id) && is_stuck(before, old, r, channel, &earlier))
                        || earlier
                            .keys()
                            .any(|&id| avoided(id) && has_no_zone(&old.replicas[&id])),
                    "channel {channel} of {} now needs zone {zone:?}: {earlier:?} in {:#?}",
                    old.name(),
                    old.replicas
                );
            }
        }
    }
}

fn has_no_zone(replica: &Replica) -> bool {
    replica.rw.is_empty() && !replica.retiring
}

/// Whether the replica has to move a part of the channel, and either has no node that takes it or may
/// enter a zone that all the other routes use.
fn is_stuck(
    placement: &Placement,
    collection: &Collection,
    replica: &Replica,
    channel: u32,
    routes: &BTreeMap<ReplicaId, Zones>,
) -> bool {
    let rw = replica.rw.union(&replica.rw_streaming);
    let mut slots = collection.channel_slots(replica.id, channel);
    let is_blocked = |zone: &&str| {
        let mut others = routes.iter().filter(|(id, _)| **id != replica.id);
        others.all(|(_, zones)| zones.contains(zone))
    };
    let takes_work = |node| placement.node(node).is_some_and(|node| node.takes_work());
    slots.any(|(_, slot)| slot.target().is_some_and(|a| !rw.contains(a.node)))
        && (!replica.rw.iter().any(takes_work)
            || rw_zones(placement, replica).iter().any(is_blocked))
}

/// Of a settled cluster with enough nodes: two replicas that share a zone lie in it alone, and they
/// do so only if no replica of the same group has a zone to spare.
pub(crate) fn assert_zones_are_dealt(placement: &Placement, collection: &Collection) {
    let replicas = Vec::from_iter(
        collection
            .replicas
            .values()
            .map(|r| (r, rw_zones(placement, r))),
    );
    for (replica, zones) in replicas.iter().filter(|_| replicas.len() > 1) {
        let others = || replicas.iter().filter(|(other, _)| other.id != replica.id);
        let shares = others().any(|(_, others)| !others.is_disjoint(zones));
        assert!(!shares || zones.len() == 1, "{replicas:#?}");
        for (other, _) in others().filter(|(other, _)| shares && other.group == replica.group) {
            assert_eq!(zones_of(placement, &other.rw).len(), 1, "{replicas:#?}");
        }
        for node in placement
            .group_members(&replica.group)
            .filter(|node| node.takes_work())
        {
            let zone = placement.zone_of(node).unwrap();
            let dealt = replicas.iter().any(|(_, zones)| zones.contains(zone));
            assert!(dealt, "zone {zone:?} is idle: {replicas:#?}");
        }
    }
}
