//! The metrics that say whether each zone can be lost.

use std::collections::{BTreeMap, BTreeSet};

use super::page::MetricsPage;
use crate::plan::channels_at_risk;
use crate::state::Placement;
use crate::state::placement::{NodeId, NodeSet};

/// Takes one pass over the routes, and none while `spread-by` is not set.
#[rustfmt::skip]
pub(super) fn add(page: &mut MetricsPage, placement: &Placement, unreachable: &BTreeSet<NodeId>) {
    let nodes = placement.nodes.values().filter(|node| !node.is_removed());
    let zones = BTreeMap::from_iter(nodes.filter_map(|node| Some((node.id, placement.zone_of(node)?))));
    let gone: NodeSet = unreachable.iter().copied().collect();
    let mut channels = BTreeMap::from_iter(zones.values().map(|&zone| (zone, 0.0)));
    let mut at_risk = BTreeSet::new();
    let collections = placement.collections.values().take_while(|_| !zones.is_empty());
    for collection in collections.filter(|c| c.info.loaded && !c.info.dropped) {
        let is_replicated = placement.wanted(collection).replicas > 1;
        for (zone, count) in channels_at_risk(placement, collection, &gone, |node| zones.get(&node).copied()) {
            *channels.entry(zone).or_default() += count as f64;
            at_risk.extend(is_replicated.then_some(zone));
        }
    }
    page.gauges("zone_channels_at_risk", "zone", channels, "Channels that would lose their reads with the zone");
    page.gauge("zones_at_risk", at_risk.len(), "Zones whose loss would stop reads of a collection that wants two or more replicas");
}
