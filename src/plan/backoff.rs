//! How long to leave an item or a node alone after a failed load.

use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use smallvec::SmallVec;

use crate::state::placement::{CollectionId, Failure, Item, NodeId, NodeSet};

/// The first wait, and the longest. Each failure doubles it.
type Schedule = (Duration, Duration);

/// For a load that must happen: the item is not served, or has to leave its node.
const NEEDED: Schedule = (Duration::from_millis(100), Duration::from_secs(10));
/// The same, until every node has had one try.
const FIRST_ROUND: Schedule = (NEEDED.0, Duration::from_secs(1));
/// For a move that would only even out the load.
const OPTIONAL: Schedule = (Duration::from_secs(2), Duration::from_secs(300));
const NODE: Schedule = (Duration::from_secs(2), Duration::from_secs(60));
/// A failed move that is not tried this long after it may be is no longer wanted. It outlasts a
/// node's back-off, which may be all that delays the move.
const STALE: Duration = Duration::from_secs(90);
/// A node is at fault once this many items, or collections, in a row have failed on it alone.
const STRIKES: usize = 3;

fn wait((first, longest): Schedule, failures: u32) -> Duration {
    first
        .saturating_mul(1 << failures.saturating_sub(1).min(20))
        .min(longest)
}

/// Until when an item is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rest {
    pub needed: Duration,
    pub optional: Duration,
}

impl Rest {
    /// When the failure is forgotten, if the item is served and has not been tried again.
    pub(super) fn stale(self) -> Duration {
        self.optional + STALE
    }

    /// The times at which the item has to be looked at again.
    pub(super) fn times(self) -> [Duration; 3] {
        [self.needed, self.optional, self.stale()]
    }
}

#[derive(Clone, Debug)]
pub(super) struct Attempts {
    pub rest: Rest,
    /// The nodes that have failed it in this round. The state remembers only the last few.
    pub tried: NodeSet,
    /// `Meta::topology` at the last failure, which tells whether a node has restarted since.
    pub topology: u64,
    first_round: bool,
}

/// A node's failures in a row, at items of one collection or at whole collections.
#[derive(Clone, Debug)]
struct Record<T> {
    strikes: SmallVec<[T; STRIKES]>,
    /// Times that it has been shunned since it last loaded anything.
    rounds: u32,
    until: Duration,
}

impl<T> Default for Record<T> {
    fn default() -> Self {
        Self {
            strikes: SmallVec::new(),
            rounds: 0,
            until: Duration::ZERO,
        }
    }
}

impl<T: PartialEq> Record<T> {
    /// Returns whether a back-off begins.
    fn strike(&mut self, failed: T, now: Duration) -> bool {
        if self.strikes.len() < STRIKES && !self.strikes.contains(&failed) {
            self.strikes.push(failed);
        }
        let begins = self.strikes.len() == STRIKES && self.until <= now;
        if begins {
            self.rounds += 1;
            self.until = now + wait(NODE, self.rounds);
        }
        begins
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Backoff {
    items: OrdMap<(CollectionId, Item), Attempts>,
    collections: OrdMap<(CollectionId, NodeId), Record<Item>>,
    nodes: OrdMap<NodeId, Record<CollectionId>>,
    /// When a node's back-off for a collection begins or ends.
    changes: OrdSet<(Duration, CollectionId)>,
    /// The items whose failures the state has forgotten, and that have not been loaded since.
    cleared: OrdSet<(CollectionId, Item)>,
    /// The collections in which such an item has failed again.
    failed_again: OrdSet<CollectionId>,
}

impl Backoff {
    pub(super) fn item_failed(
        &mut self,
        (collection, item): (CollectionId, Item),
        failure: &Failure,
        topology: u64,
        now: Duration,
    ) -> Rest {
        let (mut tried, mut first_round) = match self.items.remove(&(collection, item)) {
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
        let rest = Rest {
            needed: now + wait(needed, failure.count),
            optional: now + wait(OPTIONAL, failure.count),
        };
        let attempts = Attempts {
            rest,
            tried,
            topology,
            first_round,
        };
        self.items.insert((collection, item), attempts);
        if self.cleared.contains(&(collection, item)) {
            self.failed_again.insert(collection);
        }
        if let [node] = failure.nodes[..] {
            self.nodes.entry(node).or_default().strike(collection, now);
            let record = self.collections.entry((collection, node)).or_default();
            if record.strike(item, now) {
                self.changes
                    .extend([(now, collection), (record.until, collection)]);
            }
        }
        rest
    }

    pub(super) fn forget_item(&mut self, key: (CollectionId, Item)) {
        if self.items.contains_key(&key) {
            self.items.remove(&key);
        }
    }

    /// The state has forgotten the item's failures, though no load has succeeded.
    pub(super) fn failure_cleared(&mut self, key: (CollectionId, Item)) {
        self.cleared.insert(key);
    }

    /// The item has been loaded anew, or is no longer served. Returns whether it was `cleared`.
    pub(super) fn copy_changed(&mut self, key: (CollectionId, Item)) -> bool {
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

    /// Whether the item's failures were forgotten, in a collection where that has proved too early.
    pub(super) fn may_still_fail(&self, collection: CollectionId, item: Item) -> bool {
        self.failed_again.contains(&collection) && self.cleared.contains(&(collection, item))
    }

    /// The node has loaded something of this collection.
    pub(super) fn loaded(&mut self, collection: CollectionId, node: NodeId, now: Duration) {
        if self.nodes.contains_key(&node) {
            self.nodes.remove(&node);
        }
        self.forget_record(collection, node, now);
    }

    /// The node has restarted, or is gone.
    pub(super) fn forgive(&mut self, node: NodeId, now: Duration) {
        self.nodes.remove(&node);
        let records = self.collections.clone();
        for &(collection, _) in records.keys().filter(|key| key.1 == node) {
            self.forget_record(collection, node, now);
        }
    }

    pub(super) fn forget_collection(&mut self, collection: CollectionId, now: Duration) {
        let nodes: Vec<_> = self.records_of(collection).map(|(node, _)| node).collect();
        for node in nodes {
            self.forget_record(collection, node, now);
        }
    }

    fn forget_record(&mut self, collection: CollectionId, node: NodeId, now: Duration) {
        if let Some(record) = self.collections.get(&(collection, node)) {
            self.changes
                .extend((record.until > now).then_some((now, collection)));
            self.collections.remove(&(collection, node));
        }
    }

    fn records_of(&self, id: CollectionId) -> impl Iterator<Item = (NodeId, &Record<Item>)> {
        self.collections
            .range((id, NodeId(0))..=(id, NodeId(u32::MAX)))
            .map(|(&(_, node), record)| (node, record))
    }

    pub(super) fn attempts(&self, collection: CollectionId, item: Item) -> Option<&Attempts> {
        self.items.get(&(collection, item))
    }

    pub(super) fn rest(&self, collection: CollectionId, item: Item) -> Option<Rest> {
        Some(self.attempts(collection, item)?.rest)
    }

    /// The items whose last attempts include one on `node`.
    pub(super) fn failed_on(&self, node: NodeId) -> impl Iterator<Item = (CollectionId, Item)> {
        let items = self.items.iter();
        items.filter_map(move |(&key, attempts)| attempts.tried.contains(node).then_some(key))
    }

    /// The nodes that get work only if no other can take it.
    pub(super) fn shunned(&self, now: Duration) -> NodeSet {
        self.nodes
            .iter()
            .filter(|(_, record)| record.until > now)
            .map(|(&node, _)| node)
            .collect()
    }

    /// The same, for the work of one collection.
    pub(super) fn shunned_for(&self, collection: CollectionId, now: Duration) -> NodeSet {
        self.records_of(collection)
            .filter_map(|(node, record)| (record.until > now).then_some(node))
            .collect()
    }

    /// The collections for which `node` is shunned.
    pub(super) fn collections_failing_on(
        &self,
        node: NodeId,
        now: Duration,
    ) -> impl Iterator<Item = CollectionId> {
        let records = self.collections.iter();
        records
            .filter_map(move |(&(id, on), record)| (on == node && record.until > now).then_some(id))
    }

    /// A collection for which [`Self::shunned_for`] has changed.
    pub(super) fn pop_changed(&mut self, now: Duration) -> Option<CollectionId> {
        self.changes.get_min().filter(|&&(time, _)| time <= now)?;
        self.changes.remove_min().map(|(_, collection)| collection)
    }

    pub(super) fn next_pardon(&self, now: Duration) -> Option<Duration> {
        let nodes = self.nodes.values().map(|record| record.until);
        nodes
            .filter(|&until| until > now)
            .chain(self.changes.get_min().map(|&(time, _)| time))
            .min()
    }
}
