//! Times `rebuild-delay` for the nodes of zones that are lost. The time that has passed
//! is logged now and then, and a new leader goes on from the last entry.

use std::collections::BTreeMap;
use std::time::Duration;

use super::zones::Zones;
use crate::state::Placement;
use crate::state::placement::{ClusterStep, Node, NodeId, NodeSet, NodeStatus};

/// The time that has passed is logged this many times, within the two bounds on the interval.
const RECORDS: u32 = 50;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

/// The wait for one node.
#[derive(Clone, Copy, Debug)]
struct Timer {
    /// The node's `since`.
    since: u64,
    /// When this leader began to count, and how much had passed by then.
    began: Duration,
    inherited: Duration,
}

impl Timer {
    /// When the wait is `length` long, or when counting began if it was longer by then.
    fn reaches(&self, length: Duration) -> Duration {
        self.began + length.saturating_sub(self.inherited)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct LostZones {
    /// An entry lasts until the node itself is back, so that the first node to return is not given
    /// the copies of the rest.
    lost: BTreeMap<NodeId, Timer>,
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
        self.lost.get(&node).map(|timer| timer.reaches(self.delay))
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        let nodes = self.awaited.iter();
        nodes.filter_map(|node| self.deadline(node)).min()
    }

    /// For each wait whose end is not in the log yet, when to log it next, and the step for `now`.
    pub(crate) fn records(
        &self,
        placement: &Placement,
        now: Duration,
    ) -> impl Iterator<Item = (Duration, ClusterStep)> {
        let interval = (self.delay / RECORDS).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        self.lost.iter().filter_map(move |(&node, timer)| {
            let logged = logged_wait(placement, node).unwrap_or_default();
            let due = timer.reaches((logged + interval).min(self.delay));
            let waited_ms = (timer.inherited + now.saturating_sub(timer.began)).as_millis() as u64;
            (logged < self.delay).then_some((due, ClusterStep::RebuildWaited { node, waited_ms }))
        })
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
                let (since, logged) = (node.since, logged_wait(placement, node.id));
                let known = earlier.get(&node.id).filter(|timer| timer.since == since);
                let survivors = || survivors(placement, zones, node);
                if known.is_some() || logged.is_some() || survivors().next().is_none() {
                    let timer = known.copied().unwrap_or(Timer {
                        since,
                        began: now,
                        inherited: logged.unwrap_or_default(),
                    });
                    self.lost.insert(node.id, timer);
                    if now < timer.reaches(self.delay) {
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

fn logged_wait(placement: &Placement, node: NodeId) -> Option<Duration> {
    let waited_ms = placement.meta.rebuild_waited_ms.get(&node)?;
    Some(Duration::from_millis(*waited_ms))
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
