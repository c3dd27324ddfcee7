//! Which nodes are unreachable or in back-off, and which pools' balancing waits for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::crashes::CrashBackoff;
use super::nodes::Pool;
use crate::model::Kind;
use crate::plan::observations::Observations;
use crate::state::Placement;
use crate::state::placement::{Collection, Node, NodeId, NodeSet};

/// For this long, work is still planned for a new node that has not reported. Otherwise the
/// quickest node would get it all, and a restarted node would not get its own back.
const FIRST_REPORT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeHealth {
    unreachable: NodeSet,
    absent: NodeSet,
    first_report_deadlines: BTreeMap<NodeId, Duration>,
    /// The pools that an unreachable node's death or return would change, with those nodes.
    on_hold: Arc<BTreeMap<Pool, NodeSet>>,
    crashes: CrashBackoff,
    crash_looping: NodeSet,
    in_backoff: NodeSet,
}

pub(crate) struct HealthChange {
    /// The nodes that entered or left `absent`, `crash_looping` or `in_backoff`.
    pub nodes: NodeSet,
    /// Some node is reachable again, or some pool is no longer on hold.
    pub unblocked: bool,
}

impl NodeHealth {
    pub(crate) fn unreachable(&self) -> &NodeSet {
        &self.unreachable
    }

    /// The unreachable nodes, except those that still have time to make their first report.
    pub(crate) fn absent(&self) -> &NodeSet {
        &self.absent
    }

    /// The nodes in back-off for dying repeatedly.
    pub(crate) fn crash_looping(&self) -> &NodeSet {
        &self.crash_looping
    }

    /// The nodes in back-off for all work, whether for failing loads or for dying.
    pub(crate) fn in_backoff(&self) -> &NodeSet {
        &self.in_backoff
    }

    pub(crate) fn crashes(&self) -> &CrashBackoff {
        &self.crashes
    }

    pub(super) fn is_on_hold(&self, pool: &Pool) -> bool {
        self.on_hold.contains_key(pool)
    }

    /// The unreachable nodes that hold owners or may be given some.
    pub(crate) fn unreachable_for_owners(&self) -> NodeSet {
        self.on_hold.get(&Pool::Owners).cloned().unwrap_or_default()
    }

    /// The unreachable nodes that affect the collection's readers and segments.
    pub(crate) fn unreachable_for_replicas(&self, collection: &Collection) -> NodeSet {
        let mut nodes = NodeSet::default();
        if self.unreachable.is_empty() {
            return nodes;
        }
        for replica in collection.replicas.values() {
            for (_, waited_for) in self.on_hold.iter().filter(|(pool, _)| pool.serves(replica)) {
                nodes = nodes.union(waited_for);
            }
            // An ro node may have left the group, and still hold a part of the replica.
            let leaving = replica.ro.union(&replica.ro_streaming);
            nodes = nodes.union(&leaving.intersection(&self.unreachable));
        }
        nodes
    }

    /// When [`Self::update`] would next change something, given the same observations.
    pub(crate) fn next_change(&self, now: Duration) -> Option<Duration> {
        let nodes = self.unreachable.iter();
        let deadlines = nodes.filter_map(|node| self.first_report_deadlines.get(&node).copied());
        deadlines.chain(self.crashes.next_expiry(now)).min()
    }

    pub(super) fn liveness_changed(
        &mut self,
        id: NodeId,
        old: Option<&Node>,
        new: Option<&Node>,
        now: Duration,
    ) {
        let deadline = now + FIRST_REPORT_TIMEOUT;
        self.first_report_deadlines.insert(id, deadline);
        self.crashes.liveness_changed(id, old, new, now);
    }

    /// `failing` are the nodes in back-off for failed loads.
    pub(super) fn update(
        &mut self,
        seen: &Observations,
        failing: &NodeSet,
        placement: &Placement,
    ) -> HealthChange {
        let deadlines = &mut self.first_report_deadlines;
        deadlines.retain(|_, deadline| *deadline > seen.now);
        let unreachable: NodeSet = seen.unreachable.iter().copied().collect();
        let absent = unreachable.iter().filter(|id| !deadlines.contains_key(id));
        let crash_looping = self.crashes.in_backoff(seen.now);
        let mut nodes = NodeSet::default();
        for (set, new) in [
            (&mut self.absent, absent.collect()),
            (&mut self.in_backoff, failing.union(&crash_looping)),
            (&mut self.crash_looping, crash_looping),
        ] {
            nodes = nodes.union(&set.union(&new).difference(&set.intersection(&new)));
            *set = new;
        }
        let reconnected = !self.unreachable.difference(&unreachable).is_empty();
        self.unreachable = unreachable;
        let on_hold = self.pools_on_hold(placement);
        let unblocked = reconnected || self.on_hold.keys().any(|pool| !on_hold.contains_key(pool));
        self.on_hold = Arc::new(on_hold);
        HealthChange { nodes, unblocked }
    }

    /// An unreachable node puts a pool on hold if it has, or may be given, items of that pool.
    fn pools_on_hold(&self, placement: &Placement) -> BTreeMap<Pool, NodeSet> {
        let mut pools = BTreeMap::<_, NodeSet>::new();
        for node in self.unreachable.iter().filter_map(|id| placement.node(id)) {
            let totals = placement.totals(node.id);
            let takes_work = node.takes_work() && !self.crash_looping.contains(node.id);
            for pool in Pool::of(node) {
                let held = match pool.kind() {
                    Kind::Owner => totals.owners + totals.standbys,
                    Kind::Reader => totals.readers,
                    Kind::Segment => totals.segments,
                };
                if takes_work || held > 0 {
                    pools.entry(pool).or_default().insert(node.id);
                }
            }
        }
        pools
    }
}
