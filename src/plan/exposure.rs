//! Which zones the channels' reads cannot lose, judged by the present routes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;

use crate::state::Placement;
use crate::state::placement::{Collection, CollectionId, NodeId, NodeSet};
use crate::state::record::differences;

/// For each zone that matters, how many of the collection's channels have complete routes, and all
/// of them through that zone. A route through one of the `gone` nodes does not count as complete.
pub(crate) fn channels_at_risk<Z: Copy + Ord>(
    placement: &Placement,
    collection: &Collection,
    gone: &NodeSet,
    zone_of: impl Fn(NodeId) -> Option<Z>,
) -> BTreeMap<Z, u64> {
    let mut counts = BTreeMap::new();
    for channel in collection.routed_channels() {
        for zone in zones_needed(placement, collection, channel, gone, &zone_of) {
            *counts.entry(zone).or_default() += 1;
        }
    }
    counts
}

/// The zones that all of a channel's complete routes go through. Empty if it has no such route.
fn zones_needed<Z: Copy + Ord>(
    placement: &Placement,
    collection: &Collection,
    channel: u32,
    gone: &NodeSet,
    zone_of: impl Fn(NodeId) -> Option<Z>,
) -> Vec<Z> {
    if !collection.is_routed(channel) {
        return Vec::new();
    }
    let mut common: Option<Vec<Z>> = None;
    for nodes in routes(placement, collection, channel, gone) {
        let mut zones = Vec::from_iter(nodes.iter().filter_map(&zone_of));
        zones.sort_unstable();
        zones.dedup();
        zones.retain(|zone| {
            common
                .as_ref()
                .is_none_or(|c| c.binary_search(zone).is_ok())
        });
        if common.insert(zones).is_empty() {
            break;
        }
    }
    common.unwrap_or_default()
}

/// The same for the whole cluster. It keeps the collections that it last saw, and walks only the routes of channels that
/// have changed since, unless a node has come, gone or changed its zone.
#[derive(Default)]
pub(crate) struct ZoneExposure {
    /// In order of name. Elsewhere a zone is an index into this.
    names: Vec<String>,
    zones: BTreeMap<NodeId, usize>,
    gone: NodeSet,
    known: OrdMap<CollectionId, Arc<Collection>>,
    /// The zones that each channel needs. Nothing in it is empty.
    needed: BTreeMap<CollectionId, BTreeMap<u32, Vec<usize>>>,
}

impl ZoneExposure {
    /// Returns how many channels' routes it has walked.
    pub(crate) fn update(&mut self, placement: &Placement, unreachable: &NodeSet) -> usize {
        self.update_nodes(placement, unreachable);
        if self.zones.is_empty() {
            return 0;
        }
        let (known, mut walked) = (
            std::mem::replace(&mut self.known, placement.collections.clone()),
            0,
        );
        for (&id, old, new) in differences(&known, &placement.collections) {
            let mut needed = self.needed.remove(&id).unwrap_or_default();
            let is_read =
                |c: &&Arc<Collection>| c.info.loaded && !c.info.dropped && !c.is_releasing();
            let Some(new) = new.filter(is_read) else {
                continue;
            };
            let old = old
                .filter(is_read)
                .filter(|old| old.replicas.keys().eq(new.replicas.keys()));
            let channels = match old {
                Some(old) => changed_channels(old, new),
                None => {
                    needed.clear();
                    new.routes.keys().map(|&(_, channel)| channel).collect()
                }
            };
            walked += channels.len();
            for channel in channels {
                let zone_of = |node| self.zones.get(&node).copied();
                match zones_needed(placement, new, channel, &self.gone, zone_of) {
                    zones if zones.is_empty() => needed.remove(&channel),
                    zones => needed.insert(channel, zones),
                };
            }
            self.needed
                .extend((!needed.is_empty()).then_some((id, needed)));
        }
        walked
    }

    fn update_nodes(&mut self, placement: &Placement, unreachable: &NodeSet) {
        let nodes = placement.nodes.values().filter(|node| !node.is_removed());
        let zones =
            Vec::from_iter(nodes.filter_map(|node| Some((node.id, placement.zone_of(node)?))));
        let names = BTreeSet::from_iter(zones.iter().map(|&(_, zone)| zone));
        let names = Vec::from_iter(names.into_iter().map(str::to_owned));
        let index = |zone: &str| names.partition_point(|name| name.as_str() < zone);
        let zones = BTreeMap::from_iter(zones.into_iter().map(|(node, zone)| (node, index(zone))));
        let gone = unreachable.union(&placement.lost_nodes());
        if (&names, &zones, &gone) != (&self.names, &self.zones, &self.gone) {
            *self = Self {
                names,
                zones,
                gone,
                ..Self::default()
            };
        }
    }

    /// Every zone, with the number of channels that would lose their reads with it.
    pub(crate) fn channels(&self) -> impl Iterator<Item = (&str, u64)> {
        let mut counts = vec![0; self.names.len()];
        for &zone in self.needed.values().flat_map(BTreeMap::values).flatten() {
            counts[zone] += 1;
        }
        self.names.iter().map(String::as_str).zip(counts)
    }

    /// How many zones are needed by a collection that wants two or more replicas.
    pub(crate) fn zones_at_risk(&self, placement: &Placement) -> usize {
        let is_replicated =
            |id| (placement.collection(id)).is_some_and(|c| placement.wanted(c).replicas > 1);
        let replicated = self.needed.iter().filter(|&(&id, _)| is_replicated(id));
        BTreeSet::from_iter(replicated.flat_map(|(_, needed)| needed.values().flatten())).len()
    }
}

fn changed_channels(old: &Collection, new: &Collection) -> BTreeSet<u32> {
    let slots = differences(&old.slots, &new.slots).filter(|(item, ..)| !item.is_owner());
    let routes = differences(&old.routes, &new.routes).map(|(&(_, channel), ..)| channel);
    let segments = differences(&old.segments, &new.segments).map(|(&(channel, _), ..)| channel);
    let ranges = differences(&old.ranges, &new.ranges).map(|(&channel, ..)| channel);
    (slots
        .map(|(item, ..)| item.channel())
        .chain(routes)
        .chain(segments)
        .chain(ranges))
    .collect()
}

/// The nodes of each of a channel's complete routes that has none of the `gone` nodes.
pub(super) fn routes(
    placement: &Placement,
    collection: &Collection,
    channel: u32,
    gone: &NodeSet,
) -> impl Iterator<Item = NodeSet> {
    collection.replicas.keys().filter_map(move |&replica| {
        let route = placement.live_route(collection, replica, channel)?;
        let segments = route.segments.iter().map(|&(_, node)| node);
        let nodes: NodeSet = segments.chain([route.reader]).collect();
        (nodes.intersection_len(gone) == 0).then_some(nodes)
    })
}
