//! Back-off after a standby has failed or fallen far behind: for its channel, and for a node on which it alone did.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::state::placement::{CollectionId, Failure, NodeId};

/// The first delay, and the longest. Each failure doubles the delay.
const CHANNEL: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(60));
const NODE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(300));
/// Failures are forgotten this long after the last back-off has ended.
const MEMORY: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    rounds: u32,
    until: Duration,
}

impl Record {
    fn is_recent(&self, now: Duration) -> bool {
        now < self.until + MEMORY
    }

    fn fail(&mut self, (first, longest): (Duration, Duration), now: Duration) -> Duration {
        if self.until <= now {
            self.rounds = if self.is_recent(now) {
                self.rounds.min(20) + 1
            } else {
                1
            };
            self.until = now + first.saturating_mul(1 << (self.rounds - 1)).min(longest);
        }
        self.until
    }
}

#[derive(Debug, Default)]
pub(super) struct StandbyBackoff {
    channels: BTreeMap<CollectionId, BTreeMap<u32, Record>>,
    nodes: BTreeMap<NodeId, Record>,
}

impl StandbyBackoff {
    /// Returns the times at which the collection needs another check.
    pub fn failed(
        &mut self,
        id: CollectionId,
        channel: u32,
        failure: &Failure,
        now: Duration,
    ) -> [Duration; 3] {
        let record = self.channels.entry(id).or_default().entry(channel);
        let retry = record.or_default().fail(CHANNEL, now);
        let node_retry = match failure.nodes[..] {
            [node] => self.nodes.entry(node).or_default().fail(NODE, now),
            _ => retry,
        };
        [retry, node_retry, retry + MEMORY]
    }

    pub fn waits(&self, id: CollectionId, channel: u32, now: Duration) -> bool {
        self.record(id, channel)
            .is_some_and(|record| record.until > now)
    }

    pub fn failed_recently(&self, id: CollectionId, channel: u32, now: Duration) -> bool {
        self.record(id, channel)
            .is_some_and(|record| record.is_recent(now))
    }

    pub fn failing_nodes(&self, now: Duration) -> impl Iterator<Item = NodeId> {
        let nodes = self.nodes.iter();
        nodes.filter_map(move |(&node, record)| (record.until > now).then_some(node))
    }

    pub fn reset_node(&mut self, node: NodeId) {
        self.nodes.remove(&node);
    }

    pub fn reset_collection(&mut self, id: CollectionId) {
        self.channels.remove(&id);
    }

    fn record(&self, id: CollectionId, channel: u32) -> Option<&Record> {
        self.channels.get(&id)?.get(&channel)
    }
}
