//! Back-off after failed loads: for the item, and for a node on which loads keep failing.

use std::collections::BTreeSet;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use smallvec::SmallVec;

use super::owner_failures::OwnerFailures;
use crate::state::Placement;
use crate::state::placement::{CollectionId, Failure, Item, Node, NodeId, NodeSet, Phase, Slot};

/// The first delay, and the longest. Each failure doubles the delay.
type Schedule = (Duration, Duration);
type ItemKey = (CollectionId, Item);

/// For a load that must happen: the item is not served, or has to leave its node.
const NEEDED: Schedule = (Duration::from_millis(100), Duration::from_secs(10));
/// Replaces `NEEDED` until every node has had one try.
const FIRST_ROUND: Schedule = (NEEDED.0, Duration::from_secs(1));
/// For a balancing move.
pub(super) const OPTIONAL: Schedule = (Duration::from_secs(2), Duration::from_secs(300));
const NODE: Schedule = (Duration::from_secs(2), Duration::from_secs(60));
/// A failed move that is not retried within this time of its back-off's end is no longer wanted.
/// This is longer than a node's back-off, which may be all that delays the retry.
pub(super) const STALE: Duration = Duration::from_secs(90);
/// A node goes into back-off once this many items, or collections, in a row failed on it alone.
const THRESHOLD: usize = 3;

pub(super) fn delay((first, longest): Schedule, failures: u32) -> Duration {
    let factor = 1 << failures.saturating_sub(1).min(20);
    first.saturating_mul(factor).min(longest)
}

/// The failed attempts to load one item.
#[derive(Clone, Debug)]
pub(crate) struct Attempts {
    /// When a load that must happen may be retried.
    pub retry_at: Duration,
    /// When a balancing move may be retried.
    pub balance_at: Duration,
    /// The nodes that have failed it in this round. The state remembers only the last few.
    pub tried: NodeSet,
    /// `Meta::topology` at the last failure, which tells whether a node has restarted since.
    pub topology: u64,
    first_round: bool,
}

impl Attempts {
    /// When the failure is forgotten, if the item is served and has not been tried again.
    pub(crate) fn stale_at(&self) -> Duration {
        self.balance_at + STALE
    }

    fn timers(&self, key: ItemKey) -> [(Duration, ItemKey); 3] {
        [self.retry_at, self.balance_at, self.stale_at()].map(|time| (time, key))
    }
}

/// What has failed on one node in a row: items of one collection, or whole collections.
#[derive(Clone, Debug)]
struct NodeFailures<T> {
    failed: SmallVec<[T; THRESHOLD]>,
    /// The number of back-offs since the node last loaded anything.
    rounds: u32,
    until: Duration,
}

impl<T: PartialEq> NodeFailures<T> {
    fn new() -> Self {
        Self {
            failed: SmallVec::new(),
            rounds: 0,
            until: Duration::ZERO,
        }
    }

    /// Returns whether a back-off begins.
    fn add(&mut self, failed: T, now: Duration) -> bool {
        if self.failed.len() < THRESHOLD && !self.failed.contains(&failed) {
            self.failed.push(failed);
        }
        let begins = self.failed.len() == THRESHOLD && self.until <= now;
        if begins {
            self.rounds += 1;
            self.until = now + delay(NODE, self.rounds);
        }
        begins
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct LoadBackoff {
    items: OrdMap<ItemKey, Attempts>,
    /// The timers of `items` that have not fired.
    item_timers: OrdSet<(Duration, ItemKey)>,
    collections: OrdMap<(CollectionId, NodeId), NodeFailures<Item>>,
    /// When a node's back-off for a collection begins or ends.
    collection_timers: OrdSet<(Duration, CollectionId)>,
    nodes: OrdMap<NodeId, NodeFailures<CollectionId>>,
    owners: OwnerFailures,
    /// The items whose failures the state has cleared, and that have not been loaded since.
    cleared: OrdSet<ItemKey>,
    /// The collections in which a `cleared` item has failed again.
    failed_again: OrdSet<CollectionId>,
}

impl LoadBackoff {
    /// Records the slot's finished loads and failures. Returns whether a `cleared` item has a new
    /// serving copy, or none: other moves may have been waiting for that.
    pub(crate) fn slot_changed(
        &mut self,
        key: ItemKey,
        (old, new): (&Slot, &Slot),
        topology: u64,
        now: Duration,
    ) -> bool {
        for copy in new.assignments.iter().filter(|a| a.phase == Phase::Serving) {
            if old.get(copy.id).is_none_or(|a| a.phase != Phase::Serving) {
                if self.nodes.contains_key(&copy.node) {
                    self.nodes.remove(&copy.node);
                }
                self.reset(key.0, copy.node, now);
                if key.1.is_owner() && self.owners.served(key.0, copy.node) {
                    self.collection_timers.insert((now, key.0));
                }
            }
        }
        let failure_changed = old.failure != new.failure;
        if failure_changed {
            let earlier = self.items.remove(&key);
            for timer in earlier.iter().flat_map(|earlier| earlier.timers(key)) {
                self.item_timers.remove(&timer);
            }
            if let Some(failure) = &new.failure {
                self.item_failed(key, earlier, failure, topology, now);
                // A new leader can't tell what a node has loaded since it failed a move. Taking a healthy one out of
                // its pools would start moves among the others.
                if !(old.assignments.is_empty() && new.serving().is_some()) {
                    self.blame_node(key, failure, now);
                }
                // The entry that records an owner's failure may also have granted a standby.
                let kept_owner = new
                    .active()
                    .is_some_and(|now| old.active().is_some_and(|a| a.id == now.id));
                // Only the first node is blamed, since a channel may fail on all of them.
                if let [node] = failure.nodes[..]
                    && old.grant().is_some()
                    && !kept_owner
                    && let Some(until) = self.owners.failed(key.0, node, now)
                {
                    (self.collection_timers).extend([(now, key.0), (until, key.0)]);
                }
            }
        }
        let [before, after] = [old, new].map(|slot| slot.serving().map(|copy| copy.id));
        if before == after && failure_changed && new.failure.is_none() && after.is_some() {
            self.cleared.insert(key);
        }
        before != after && self.remove_cleared(key)
    }

    fn item_failed(
        &mut self,
        key: ItemKey,
        earlier: Option<Attempts>,
        failure: &Failure,
        topology: u64,
        now: Duration,
    ) {
        let (mut tried, mut first_round) = match earlier {
            Some(earlier) => (earlier.tried, earlier.first_round),
            None => (
                failure.nodes.iter().rev().skip(1).copied().collect(),
                failure.count as usize == failure.nodes.len(),
            ),
        };
        if let Some(&node) = failure.nodes.last() {
            // A node gets a second try only after all have had one.
            if tried.contains(node) {
                (tried, first_round) = (NodeSet::default(), false);
            }
            tried.insert(node);
        }
        let needed = if first_round { FIRST_ROUND } else { NEEDED };
        let attempts = Attempts {
            retry_at: now + delay(needed, failure.count),
            balance_at: now + delay(OPTIONAL, failure.count),
            tried,
            topology,
            first_round,
        };
        self.item_timers.extend(attempts.timers(key));
        self.items.insert(key, attempts);
        if self.cleared.contains(&key) {
            self.failed_again.insert(key.0);
        }
    }

    /// Counts the failure against its node, if no other has failed the item.
    fn blame_node(&mut self, (id, item): ItemKey, failure: &Failure, now: Duration) {
        if let [node] = failure.nodes[..] {
            let overall = self.nodes.entry(node).or_insert_with(NodeFailures::new);
            overall.add(id, now);
            let record = self.collections.entry((id, node));
            let record = record.or_insert_with(NodeFailures::new);
            if record.add(item, now) {
                (self.collection_timers).extend([(now, id), (record.until, id)]);
            }
        }
    }

    fn remove_cleared(&mut self, key: ItemKey) -> bool {
        if !self.cleared.contains(&key) {
            return false;
        }
        self.cleared.remove(&key);
        let neighbours = [self.cleared.get_prev(&key), self.cleared.get_next(&key)];
        if !neighbours.into_iter().flatten().any(|&(id, _)| id == key.0) {
            self.failed_again.remove(&key.0);
        }
        true
    }

    /// Ends every back-off of a node that has restarted or is gone.
    pub(super) fn reset_node(&mut self, node: NodeId, now: Duration) {
        self.nodes.remove(&node);
        for id in self.owners.reset_node(node) {
            self.collection_timers.insert((now, id));
        }
        for &(id, _) in self.collections.clone().keys().filter(|key| key.1 == node) {
            self.reset(id, node, now);
        }
    }

    pub(crate) fn reset_collection(&mut self, id: CollectionId, now: Duration) {
        if self.owners.reset_collection(id) {
            self.collection_timers.insert((now, id));
        }
        let nodes: Vec<_> = self.expiries(id).collect();
        for (node, _) in nodes {
            self.reset(id, node, now);
        }
    }

    fn reset(&mut self, id: CollectionId, node: NodeId, now: Duration) {
        if let Some(record) = self.collections.get(&(id, node)) {
            if record.until > now {
                self.collection_timers.insert((now, id));
            }
            self.collections.remove(&(id, node));
        }
    }

    /// When each node's back-off for the collection ends.
    fn expiries(&self, id: CollectionId) -> impl Iterator<Item = (NodeId, Duration)> {
        let keys = (id, NodeId(0))..=(id, NodeId(u32::MAX));
        (self.collections.range(keys)).map(|(&(_, node), record)| (node, record.until))
    }

    pub(crate) fn attempts(&self, id: CollectionId, item: Item) -> Option<&Attempts> {
        self.items.get(&(id, item))
    }

    /// Whether the item's failures were cleared, in a collection where that proved too early.
    pub(crate) fn may_still_fail(&self, id: CollectionId, item: Item) -> bool {
        self.failed_again.contains(&id) && self.cleared.contains(&(id, item))
    }

    /// The items whose last attempts include one on `node`.
    pub(crate) fn failed_on(&self, node: NodeId) -> impl Iterator<Item = ItemKey> {
        let items = self.items.iter();
        items.filter_map(move |(&key, attempts)| attempts.tried.contains(node).then_some(key))
    }

    /// A load that this run of the node has failed. An item that no node can load says nothing about a node that
    /// serves others.
    pub(crate) fn blamed_on<'a>(
        &self,
        placement: &'a Placement,
        node: &Node,
    ) -> Option<(ItemKey, &'a Failure)> {
        let totals = placement.totals(node.id);
        let serves_others =
            totals.owners + totals.readers + totals.segments + totals.standbys > totals.loading;
        self.failed_on(node.id).find_map(|(id, item)| {
            let slot = placement.collection(id)?.slots.get(&item)?;
            let (failure, attempts) = (slot.failure.as_deref()?, self.attempts(id, item)?);
            let is_to_blame =
                slot.serving().is_some() || failure.nodes.len() == 1 || !serves_others;
            (node.since <= attempts.topology && is_to_blame).then_some(((id, item), failure))
        })
    }

    /// The nodes in back-off for all collections.
    pub(super) fn failing_nodes(&self, now: Duration) -> NodeSet {
        let failing = self.nodes.iter().filter(|(_, record)| record.until > now);
        failing.map(|(&node, _)| node).collect()
    }

    /// The nodes in back-off for one collection.
    pub(crate) fn failing_for(&self, id: CollectionId, now: Duration) -> NodeSet {
        let failing = self.expiries(id).filter(|&(_, until)| until > now);
        failing.map(|(node, _)| node).collect()
    }

    pub(crate) fn owners(&self) -> &OwnerFailures {
        &self.owners
    }

    /// The collections for which `node` is in back-off, if only for their owners.
    pub(crate) fn failing_on(&self, node: NodeId, now: Duration) -> Vec<CollectionId> {
        let records = self.collections.iter();
        let failing = records.filter(|(key, record)| key.1 == node && record.until > now);
        let ids = failing.map(|(key, _)| key.0);
        let ids: BTreeSet<_> = ids.chain(self.owners.failing_on(node, now)).collect();
        ids.into_iter().collect()
    }

    /// An item whose back-off has ended, or whose failure has become stale.
    pub(crate) fn pop_due_item(&mut self, now: Duration) -> Option<ItemKey> {
        pop_due(&mut self.item_timers, now)
    }

    /// A collection for which [`Self::failing_for`] or [`Self::owners`] has changed.
    pub(crate) fn pop_due_collection(&mut self, now: Duration) -> Option<CollectionId> {
        pop_due(&mut self.collection_timers, now)
    }

    pub(crate) fn next_timer(&self, now: Duration) -> Option<Duration> {
        let nodes = self.nodes.values().map(|record| record.until);
        (nodes.filter(|&until| until > now))
            .chain(self.collection_timers.get_min().map(|timer| timer.0))
            .chain(self.item_timers.get_min().map(|timer| timer.0))
            .min()
    }
}

fn pop_due<T: Ord + Clone>(timers: &mut OrdSet<(Duration, T)>, now: Duration) -> Option<T> {
    timers.get_min().filter(|timer| timer.0 <= now)?;
    timers.remove_min().map(|timer| timer.1)
}
