//! How long to leave an item or a node alone after a failed load.

use std::time::Duration;

use imbl::OrdMap;

use crate::state::placement::{CollectionId, Failure, Item, NodeId, NodeSet};

/// The first wait, and the longest. Each failure doubles it.
type Schedule = (Duration, Duration);

/// For a load that must happen: the item is not served, or has to leave its node.
const NEEDED: Schedule = (Duration::from_millis(100), Duration::from_secs(10));
/// For a move that would only even out the load.
const OPTIONAL: Schedule = (Duration::from_secs(2), Duration::from_secs(300));
const NODE: Schedule = (Duration::from_secs(2), Duration::from_secs(60));
/// A node is at fault once this many items in a row have failed on it and on no other.
const STRIKES: u32 = 3;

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

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    strikes: u32,
    last: Option<(CollectionId, Item)>,
    /// Times that it has been shunned since it last loaded anything.
    rounds: u32,
    until: Duration,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Backoff {
    items: OrdMap<(CollectionId, Item), Rest>,
    nodes: OrdMap<NodeId, Record>,
}

impl Backoff {
    pub(super) fn item_failed(
        &mut self,
        key: (CollectionId, Item),
        failure: &Failure,
        now: Duration,
    ) -> Rest {
        let rest = Rest {
            needed: now + wait(NEEDED, failure.count),
            optional: now + wait(OPTIONAL, failure.count),
        };
        self.items.insert(key, rest);
        if let [node] = failure.nodes[..] {
            let record = self.nodes.entry(node).or_default();
            record.strikes += u32::from(record.last != Some(key));
            record.last = Some(key);
            if record.strikes >= STRIKES && record.until <= now {
                record.rounds += 1;
                record.until = now + wait(NODE, record.rounds);
            }
        }
        rest
    }

    pub(super) fn forget_item(&mut self, key: (CollectionId, Item)) {
        if self.items.contains_key(&key) {
            self.items.remove(&key);
        }
    }

    /// The node has loaded something, or has restarted.
    pub(super) fn forgive(&mut self, node: NodeId) {
        if self.nodes.contains_key(&node) {
            self.nodes.remove(&node);
        }
    }

    pub(super) fn rest(&self, collection: CollectionId, item: Item) -> Option<Rest> {
        self.items.get(&(collection, item)).copied()
    }

    /// The nodes that get work only if no other can take it.
    pub(super) fn shunned(&self, now: Duration) -> NodeSet {
        self.nodes
            .iter()
            .filter(|(_, record)| record.until > now)
            .map(|(&node, _)| node)
            .collect()
    }

    pub(super) fn next_pardon(&self, now: Duration) -> Option<Duration> {
        self.nodes
            .values()
            .map(|record| record.until)
            .filter(|&until| until > now)
            .min()
    }
}
