//! Which zones the channels' reads cannot lose, judged by the present routes.

use std::collections::BTreeMap;

use crate::state::Placement;
use crate::state::placement::{Collection, NodeId, NodeSet};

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
        for zone in common.unwrap_or_default() {
            *counts.entry(zone).or_default() += 1;
        }
    }
    counts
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
