//! The placement, together with what the leader knows about it that is not in the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::arrivals::Arrivals;
use super::backoff::LoadBackoff;
use super::health::{HealthChange, NodeHealth};
use super::ignored::IgnoredItems;
use super::lost_zones::LostZones;
use super::moves::PendingMoves;
use super::nodes::{NodeIndex, Pool};
use super::relief::Relief;
use super::replica_totals::ReplicaTotals;
use super::reserved::ReservedPools;
use super::slow_loads::SlowLoads;
use super::standbys::StandbyProgress;
use super::usage::{UsageIndex, Weighed};
use super::zone_loads::ZoneLoads;
use super::zones::Zones;
use crate::model::{Amounts, AssignmentId, Checker, Kind};
use crate::plan::balance::Objective;
use crate::plan::observations::Observations;
use crate::state::Placement;
use crate::state::placement::{Collection, CollectionId, Item, Node, NodeId};

/// A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClusterView {
    placement: Placement,
    now: Duration,
    nodes: Arc<NodeIndex>,
    reserved: ReservedPools,
    zones: Arc<Zones>,
    lost_zones: LostZones,
    zone_loads: ZoneLoads,
    health: NodeHealth,
    orphans: BTreeMap<NodeId, Arc<BTreeSet<AssignmentId>>>,
    backoff: LoadBackoff,
    slow_loads: SlowLoads,
    standbys: StandbyProgress,
    moves: PendingMoves,
    replica_totals: ReplicaTotals,
    /// The ignored items that have no pending move, each on its present target.
    ignored: IgnoredItems,
    arrivals: Arrivals,
    usage: UsageIndex,
    relief: Relief,
    /// Until then, collections count as being loaded one after another.
    filling_until: Duration,
}

impl ClusterView {
    /// A view with no observations and no pending moves.
    pub(crate) fn of(placement: &Placement) -> Self {
        let mut view = Self::default();
        view.advance(placement, Duration::ZERO);
        view.update_lost_zones();
        view.update_reserved();
        view
    }

    /// Takes in the current placement and time. Returns the previous placement.
    pub(crate) fn advance(&mut self, placement: &Placement, now: Duration) -> Placement {
        let old = std::mem::replace(&mut self.placement, placement.clone());
        self.now = now;
        if self.topology_differs(&old) {
            self.nodes = Arc::new(NodeIndex::of(placement));
            self.zones = Arc::new(Zones::of(placement, &self.nodes));
        }
        old
    }

    pub(crate) fn topology_differs(&self, old: &Placement) -> bool {
        old.meta.topology != self.placement.meta.topology
            || !old.nodes.ptr_eq(&self.placement.nodes)
            || old.groups != self.placement.groups
    }

    /// Records that a node has started, died or been removed.
    pub(crate) fn liveness_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>) {
        self.backoff.reset_node(id, self.now);
        self.arrivals
            .set_unplanned(id, new.is_some_and(Node::is_up));
        let last_id = self.placement.meta.last_id;
        self.arrivals
            .set_came_up(id, new.is_some_and(Node::is_up).then_some(last_id));
        // The planner may never have seen the stop that began a restart.
        let restarted = new.is_some_and(Node::is_up) && self.placement.meta.in_grace(id);
        self.health
            .liveness_changed(id, old.filter(|_| !restarted), new, self.now);
    }

    pub(crate) fn update_health(&mut self, seen: &Observations) -> HealthChange {
        let failing = self.backoff.failing_nodes(self.now);
        self.health.update(seen, &failing, &self.placement)
    }

    /// Returns the pools that have become reserved, or are no longer.
    pub(crate) fn update_reserved(&mut self) -> BTreeSet<Pool> {
        let reserved = self.reserved.updated(self);
        std::mem::replace(&mut self.reserved, reserved).differences(&self.reserved)
    }

    /// Returns whether some node reports an orphan that it did not before.
    pub(crate) fn update_orphans(&mut self, seen: &Observations) -> bool {
        let old = std::mem::replace(&mut self.orphans, seen.orphans.clone());
        seen.orphans.iter().any(|(node, new)| {
            (old.get(node)).is_none_or(|old| !Arc::ptr_eq(old, new) && !new.is_subset(old))
        })
    }

    pub(crate) fn placement(&self) -> &Placement {
        &self.placement
    }

    pub(crate) fn now(&self) -> Duration {
        self.now
    }

    pub(crate) fn nodes(&self) -> &NodeIndex {
        &self.nodes
    }

    pub(crate) fn reserved(&self) -> &ReservedPools {
        &self.reserved
    }

    pub(crate) fn health(&self) -> &NodeHealth {
        &self.health
    }

    pub(crate) fn orphans(&self) -> &BTreeMap<NodeId, Arc<BTreeSet<AssignmentId>>> {
        &self.orphans
    }

    pub(crate) fn backoff(&self) -> &LoadBackoff {
        &self.backoff
    }

    pub(crate) fn backoff_mut(&mut self) -> &mut LoadBackoff {
        &mut self.backoff
    }

    pub(crate) fn slow_loads(&self) -> &SlowLoads {
        &self.slow_loads
    }

    pub(crate) fn slow_loads_mut(&mut self) -> &mut SlowLoads {
        &mut self.slow_loads
    }

    pub(crate) fn standbys(&self) -> &StandbyProgress {
        &self.standbys
    }

    pub(crate) fn standbys_mut(&mut self) -> &mut StandbyProgress {
        &mut self.standbys
    }

    pub(crate) fn moves(&self) -> &PendingMoves {
        &self.moves
    }

    pub(crate) fn moves_mut(&mut self) -> &mut PendingMoves {
        &mut self.moves
    }

    pub(crate) fn replica_totals(&self) -> &ReplicaTotals {
        &self.replica_totals
    }

    pub(crate) fn replica_totals_mut(&mut self) -> &mut ReplicaTotals {
        &mut self.replica_totals
    }

    pub(crate) fn ignored_mut(&mut self) -> &mut IgnoredItems {
        &mut self.ignored
    }

    pub(crate) fn arrivals(&self) -> &Arrivals {
        &self.arrivals
    }

    pub(crate) fn arrivals_mut(&mut self) -> &mut Arrivals {
        &mut self.arrivals
    }

    pub(crate) fn runs(&self, checker: Checker) -> bool {
        self.placement.meta.runs(checker)
    }

    pub(crate) fn join_window_open(&self) -> bool {
        self.placement.meta.window_open
    }

    pub(crate) fn balancing_is_on(&self) -> bool {
        self.placement.meta.balance_paused.is_none() && self.runs(Checker::Balance)
    }

    pub(crate) fn may_balance(&self, pool: &Pool) -> bool {
        self.balancing_is_on()
            && !self.join_window_open()
            && !self.health.is_on_hold(pool)
            && !self.reserved.contains(pool)
    }

    pub(crate) fn objective(&self, pool: &Pool) -> Objective {
        match pool {
            // The bands of the totals widen with every collection. A replica that was left uneven for their sake
            // would be evened out once it is loaded.
            Pool::Segments(_) => Objective {
                groups_first: self.is_filling(),
                ..Objective::of(self.placement.meta.settings.balancer)
            },
            // A replica's zones are chosen by rows, so its readers can't always go to the nodes that have fewest.
            Pool::Readers(_) => Objective {
                tolerant_totals: self.zones.are_several(),
                ..Objective::COUNTS
            },
            Pool::Owners | Pool::Streaming => Objective::COUNTS,
        }
    }

    /// Whether collections are being loaded one after another, so that the nodes' totals are not final.
    pub(crate) fn is_filling(&self) -> bool {
        self.now < self.filling_until
    }

    pub(crate) fn set_filling_until(&mut self, time: Duration) {
        self.filling_until = time;
    }

    /// The load of `node` in `pool` once all running and pending moves are done.
    pub(crate) fn weight(&self, pool: &Pool, node: NodeId) -> u64 {
        let (totals, delta) = (self.placement.totals(node), self.moves.delta(node));
        match pool.kind() {
            Kind::Owner => totals.owners.saturating_add_signed(delta.owners),
            Kind::Reader => totals.readers.saturating_add_signed(delta.readers),
            Kind::Segment if self.objective(pool).by_rows => (totals.rows + totals.empty_segments)
                .saturating_add_signed(delta.rows + delta.empty_segments),
            Kind::Segment => totals.segments.saturating_add_signed(delta.segments),
        }
    }

    /// The part of [`Self::weight`] that balancing leaves out.
    pub(crate) fn ignored_weight(&self, pool: &Pool, node: NodeId) -> u64 {
        let weight = |items: &IgnoredItems| items.weight(self.objective(pool), pool.kind(), node);
        weight(&self.ignored) + weight(self.moves.ignored())
    }
}

// Resources and load. The nodes' sums leave out pending moves.
impl ClusterView {
    pub(crate) fn load_half_life(&self) -> Duration {
        self.placement.meta.settings.load_half_life()
    }

    /// What the node has declared. It has no limit in any other resource.
    pub(crate) fn amounts(&self, node: NodeId) -> &Amounts {
        static NONE: Amounts = Amounts::NONE;
        self.nodes.get(node).map_or(&NONE, |n| &n.spec.resources)
    }

    /// The best figure for an item. Without one, it is balanced by count or rows.
    pub(crate) fn uses(&self, collection: &Collection, item: Item) -> Option<Amounts> {
        self.usage.uses(collection, item)
    }

    /// The node's load once all running moves are done.
    pub(crate) fn used(&self, node: NodeId) -> &Amounts {
        &self.usage.node(node).used
    }

    /// The node's load with every item that is arriving or leaving.
    pub(crate) fn held(&self, node: NodeId) -> &Amounts {
        &self.usage.node(node).held
    }

    pub(crate) fn weighed(&self, node: NodeId) -> Weighed {
        self.usage.node(node).weighed
    }

    /// Whether the balancer should act on the node's load in this pool now.
    pub(crate) fn is_due(&self, pool: &Pool, node: NodeId) -> bool {
        self.relief.is_due(pool, node)
    }

    /// Whether the item has moved too recently to be balanced again.
    pub(crate) fn is_resting(&self, id: CollectionId, item: Item) -> bool {
        (self.relief.rests_until(id, item, self.load_half_life()))
            .is_some_and(|until| self.now < until)
    }

    pub(crate) fn usage(&self) -> &UsageIndex {
        &self.usage
    }

    pub(crate) fn usage_mut(&mut self) -> &mut UsageIndex {
        &mut self.usage
    }

    /// Call when an item's slot or its use may have changed.
    pub(crate) fn recount_use(&mut self, id: CollectionId, item: Item) {
        self.usage.recount(&self.placement, id, item);
    }

    pub(crate) fn relief(&self) -> &Relief {
        &self.relief
    }

    pub(crate) fn relief_mut(&mut self) -> &mut Relief {
        &mut self.relief
    }
}

// Zones.
impl ClusterView {
    pub(crate) fn zones(&self) -> &Zones {
        &self.zones
    }

    pub(crate) fn lost_zones(&self) -> &LostZones {
        &self.lost_zones
    }

    /// Returns whether the wait for some node has begun or ended. Update the health first.
    pub(crate) fn update_lost_zones(&mut self) -> bool {
        let unreachable = self.health.unreachable();
        (self.lost_zones).update(&self.placement, &self.zones, unreachable, self.now)
    }

    pub(crate) fn zone_loads(&self) -> &ZoneLoads {
        &self.zone_loads
    }

    pub(crate) fn zone_loads_mut(&mut self) -> &mut ZoneLoads {
        &mut self.zone_loads
    }
}
