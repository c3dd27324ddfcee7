//! Times `rebuild-delay` for the nodes of zones that are lost. A new leader restarts the delay.

use std::collections::BTreeMap;
use std::time::Duration;

use super::zones::Zones;
use crate::state::Placement;
use crate::state::placement::{Node, NodeId, NodeSet, NodeStatus};

#[derive(Clone, Debug, Default)]
pub(crate) struct LostZones {
    /// The node's `since`, and when its zone was found lost. The entry lasts until the node itself
    /// is back, so that the first node to return is not given the copies of the rest.
    lost: BTreeMap<NodeId, (u64, Duration)>,
    delay: Duration,
    awaited: NodeSet,
}

impl LostZones {
    /// The nodes that are down with their zone, and whose copies need not be rebuilt yet.
    pub(crate) fn awaited(&self) -> &NodeSet {
        &self.awaited
    }

    /// When the wait for a node ends. `None` until the last lease in its zone has ended.
    pub(crate) fn deadline(&self, node: NodeId) -> Option<Duration> {
        self.lost.get(&node).map(|&(_, at)| at + self.delay)
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        let nodes = self.awaited.iter();
        nodes.filter_map(|node| self.deadline(node)).min()
    }

    /// Returns whether [`Self::awaited`] has changed.
    pub(super) fn update(
        &mut self,
        placement: &Placement,
        zones: &Zones,
        unreachable: &NodeSet,
        now: Duration,
    ) -> bool {
        self.delay = Duration::from_millis(placement.meta.settings.rebuild_delay_ms.unwrap_or(0));
        let earlier = std::mem::take(&mut self.lost);
        let mut awaited = NodeSet::default();
        if !self.delay.is_zero() && zones.are_several() {
            let nodes = placement.nodes.values();
            for node in nodes.filter(|node| node.status == NodeStatus::Down) {
                let known = earlier
                    .get(&node.id)
                    .filter(|(since, _)| *since == node.since);
                let survivors = || survivors(placement, zones, node);
                if known.is_some() || survivors().next().is_none() {
                    let (since, at) = known.copied().unwrap_or((node.since, now));
                    self.lost.insert(node.id, (since, at));
                    if now < at + self.delay {
                        awaited.insert(node.id);
                    }
                } else if survivors().all(|other| unreachable.contains(other)) {
                    // The leases of a lost zone do not all end at the same moment.
                    awaited.insert(node.id);
                }
            }
        }
        std::mem::replace(&mut self.awaited, awaited) != self.awaited
    }
}

/// The nodes of `node`'s zone that are up, and in its group if it has one.
fn survivors<'a>(
    placement: &'a Placement,
    zones: &'a Zones,
    node: &'a Node,
) -> impl Iterator<Item = NodeId> + 'a {
    let zone = zones.zone_of(node.id).into_iter();
    zone.flat_map(|zone| zones.nodes(zone).iter())
        .filter(|&id| {
            let other = placement.node(id).filter(|other| other.is_up());
            other.is_some_and(|other| node.group.is_none() || other.group == node.group)
        })
}
