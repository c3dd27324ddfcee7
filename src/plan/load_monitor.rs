//! Decides when the balancer acts on load. Load is noisy, so a node must be well away from its
//! share, and stay there, before anything moves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use imbl::OrdMap;

use super::balancer::BalanceScheduler;
use super::rules;
use super::view::{ClusterView, NodeUsage, Pool};
use crate::model::Amount;
use crate::state::placement::{CollectionId, Item, NodeId, NodeSet, Slot};

/// Relief begins at this distance from a share, and ends at the next.
pub(super) const ACT_PERCENT: Amount = 10;
const STOP_PERCENT: Amount = 5;
/// How long a node must stay that far from its share.
pub(super) const ACT_HALF_LIVES: u32 = 3;
/// A node whose relief has not succeeded in this time must wait for its turn again.
const RELIEF_HALF_LIVES: u32 = 2;
/// A check looks at every node, so it runs at most this often while only the figures change.
const CHECKS_PER_HALF_LIFE: u32 = 8;
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct LoadMonitor {
    /// The nodes that are away from their share of some pool.
    uneven: BTreeMap<(Pool, NodeId), Stage>,
    /// For each pool with nodes that are due: which, and when the balancer was last told.
    announced: BTreeMap<Pool, (NodeSet, Duration)>,
    /// The balancer is told about a pool at most once in a half-life. What changes in between is announced at this
    /// time, since no later change may come to prompt that.
    next_announcement: Option<Duration>,
    /// The usage as of the last check.
    checked: OrdMap<NodeId, NodeUsage>,
    not_before: Duration,
    forced: bool,
    /// The pools whose nodes have all reported to this leader.
    fresh: BTreeSet<Pool>,
    /// Set while a pool waits for fresh reports.
    awaits_until: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Waiting { since: Duration },
    Due { since: Duration },
}

/// How far a node is from its share, in the resource where that is worst.
#[derive(Clone, Copy, Debug, Default)]
struct Distance {
    above: bool,
    far_above: bool,
    far_below: bool,
}

impl LoadMonitor {
    /// Something other than the figures has changed, so the next check is not delayed.
    pub(super) fn force_check(&mut self) {
        self.forced = true;
    }

    /// When there is next something to do.
    pub(super) fn next_run(&self, view: &ClusterView) -> Option<Duration> {
        let rest_end = view.relief().next_rest_end(view.load_half_life());
        let rest_end = rest_end.filter(|_| view.zones().are_several());
        self.next_check(view).into_iter().chain(rest_end).min()
    }

    /// When the nodes are next compared with their shares.
    fn next_check(&self, view: &ClusterView) -> Option<Duration> {
        let rest_end = view.relief().next_rest_end(view.load_half_life());
        let waits = self.uneven.values().filter_map(|stage| match *stage {
            Stage::Waiting { since } => Some(since + view.load_half_life() * ACT_HALF_LIVES),
            Stage::Due { .. } => None,
        });
        let changed = self.has_news(view).then_some(self.not_before);
        waits
            .chain(changed)
            .chain(self.awaits_until)
            .chain(self.next_announcement)
            .chain(rest_end.filter(|_| view.relief().any_due()))
            .min()
    }

    fn has_news(&self, view: &ClusterView) -> bool {
        let nodes = view.usage().nodes();
        !(nodes.ptr_eq(&self.checked) || nodes.is_empty() && self.checked.is_empty())
    }

    pub(super) fn run(&mut self, view: &mut ClusterView, balancer: &mut BalanceScheduler) {
        let (now, half_life) = (view.now(), view.load_half_life());
        let on_time = self.next_check(view).is_some_and(|time| time <= now);
        let ended = view.relief_mut().end_rests(now, half_life);
        let rested = !ended.is_empty();
        // Owners are spread over zones whether or not a node is due, and a rest may have held that up.
        for (id, item) in ended {
            if item.is_owner() && view.zones().are_several() {
                balancer.collection_changed(&Pool::Owners, id);
            }
        }
        let forced = std::mem::take(&mut self.forced);
        if !on_time && !forced {
            return;
        }
        self.checked = view.usage().nodes().clone();
        // Declared uses change only when users act, and `wait` must not return in between.
        let measured = self
            .checked
            .values()
            .any(|usage| usage.weighed.measured > 0);
        let interval = MAX_CHECK_INTERVAL.min(half_life / CHECKS_PER_HALF_LIFE);
        self.not_before = now + interval * u32::from(measured);

        (self.awaits_until, self.next_announcement) = (None, None);
        let before = std::mem::take(&mut self.uneven);
        let mut announced = std::mem::take(&mut self.announced);
        let mut all_due = OrdMap::new();
        for pool in weighed_pools(view) {
            // A restart makes a pool uneven for a while, and ends with everything where it was.
            if view.reserved().contains(&pool) {
                continue;
            }
            let due = self.check_pool(view, &pool, &before);
            if due.is_empty() {
                continue;
            }
            let told = announced.remove(&pool).filter(|(known, at)| {
                measured && !rested && due.difference(known).is_empty() && now < *at + half_life
            });
            match &told {
                Some((_, at)) => {
                    let times = self.next_announcement.into_iter();
                    self.next_announcement = times.chain([*at + half_life]).min();
                }
                None => balancer.load_changed(&pool),
            }
            all_due.insert(pool.clone(), due.clone());
            self.announced
                .insert(pool, (due, told.map_or(now, |(_, at)| at)));
        }
        view.relief_mut().set_due(all_due);
    }

    /// Returns the pool's nodes that are due.
    fn check_pool(
        &mut self,
        view: &ClusterView,
        pool: &Pool,
        before: &BTreeMap<(Pool, NodeId), Stage>,
    ) -> NodeSet {
        let nodes = rules::pool_candidates(view, None, pool).preferred;
        let (now, half_life) = (view.now(), view.load_half_life());
        let measurements = view.usage().measurements();
        let is_fresh =
            |node| !view.usage().is_old(node) && !measurements.provisional.contains(node);
        if now < measurements.awaited_until && !self.fresh.contains(pool) {
            if !view.nodes().members(pool).iter().all(is_fresh) {
                self.awaits_until = Some(measurements.awaited_until);
                return NodeSet::default();
            }
            self.fresh.insert(pool.clone());
        }
        let noisy = nodes.iter().any(|node| view.weighed(node).measured > 0);
        let distances = distances(view, &nodes);
        let overloaded = nodes.iter().filter(|&node| view.is_overloaded(node));
        let mut due: NodeSet = overloaded
            .filter(|&node| !measurements.provisional.contains(node))
            .collect();
        for (&node, distance) in &distances {
            let key = (pool.clone(), node);
            let far = distance.far_above || distance.far_below;
            let stage = match before.get(&key).copied() {
                Some(Stage::Due { since })
                    if !noisy || now < since + half_life * RELIEF_HALF_LIVES =>
                {
                    Stage::Due { since }
                }
                _ if !far => continue,
                Some(Stage::Waiting { since }) if now < since + half_life * ACT_HALF_LIVES => {
                    Stage::Waiting { since }
                }
                Some(Stage::Waiting { .. }) => Stage::Due { since: now },
                // A node that has just joined is not empty because of noise.
                None if !noisy || view.weighed(node).of(pool.kind()) == 0 => {
                    Stage::Due { since: now }
                }
                None | Some(Stage::Due { .. }) => Stage::Waiting { since: now },
            };
            self.uneven.insert(key, stage);
            if matches!(stage, Stage::Due { .. }) {
                due.insert(node);
            }
        }
        // A node that is short of its share is filled from those that are above theirs.
        if distances
            .iter()
            .any(|(&node, d)| d.far_below && due.contains(node))
        {
            let above = distances.iter().filter(|(_, distance)| distance.above);
            due = due.union(&above.map(|(&node, _)| node).collect());
        }
        due
    }
}

/// Lets an item rest that was moved off a node which still takes work.
pub(super) fn slot_changed(
    view: &mut ClusterView,
    id: CollectionId,
    item: Item,
    old: &Slot,
    new: &Slot,
) {
    let Some((from, to)) = old.target().zip(new.target()) else {
        return;
    };
    let collection = view.placement().collection(id);
    if from.node != to.node
        && from.phase.is_active()
        && view.nodes().working().contains(from.node)
        && collection.is_some_and(|c| view.usage().measured(c, item).is_some())
    {
        let now = view.now();
        view.relief_mut().rest(id, item, now);
    }
}

/// The pools in which some item has a use.
fn weighed_pools(view: &ClusterView) -> BTreeSet<Pool> {
    let mut pools = BTreeSet::new();
    for (&id, usage) in view.usage().nodes() {
        let of_node = view.nodes().get(id).into_iter().flat_map(Pool::of);
        pools.extend(of_node.filter(|pool| usage.weighed.of(pool.kind()) > 0));
    }
    pools
}

/// Leaves out the nodes that are close to all their shares.
fn distances(view: &ClusterView, nodes: &NodeSet) -> BTreeMap<NodeId, Distance> {
    let mut distances = BTreeMap::<NodeId, Distance>::new();
    for share in view.shares(nodes) {
        let (above, below) = (share.is_above(STOP_PERCENT), share.is_below(STOP_PERCENT));
        if above || below {
            let distance = distances.entry(share.node).or_default();
            distance.above |= above;
            distance.far_above |= share.is_above(ACT_PERCENT);
            distance.far_below |= share.is_below(ACT_PERCENT);
        }
    }
    distances
}
