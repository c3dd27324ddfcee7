//! Back-off for a node whose owners fail after the grant.
//!
//! Such a failure leaves the channel without an owner, so one is enough. The slot forgets it as soon as another node
//! serves the channel, and nothing else would then keep the channel from being sent straight back.

use std::time::Duration;

use imbl::OrdMap;

use super::backoff::{OPTIONAL, STALE, delay};
use crate::state::placement::{CollectionId, NodeId, NodeSet};

/// After this many back-offs in a row, about four minutes, owners no longer try to go home to the node.
const MAX_RETURNS: u32 = 8;

#[derive(Clone, Debug, Default)]
struct Record {
    /// The number of back-offs in a row.
    rounds: u32,
    until: Duration,
    /// An owner has begun to serve since the last failure. It may yet fail, so that ends no back-off.
    served: bool,
}

impl Record {
    fn is_given_up(&self) -> bool {
        self.rounds >= MAX_RETURNS && !self.served
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct OwnerFailures(OrdMap<(CollectionId, NodeId), Record>);

impl OwnerFailures {
    /// Returns the end of the back-off, if one begins.
    pub(super) fn failed(
        &mut self,
        id: CollectionId,
        node: NodeId,
        now: Duration,
    ) -> Option<Duration> {
        let record = self.0.entry((id, node)).or_default();
        if std::mem::take(&mut record.served) && record.until + STALE <= now {
            record.rounds = 0;
        }
        (record.until <= now).then(|| {
            record.rounds = record.rounds.saturating_add(1);
            record.until = now + delay(OPTIONAL, record.rounds);
            record.until
        })
    }

    /// Returns whether the node had been given up as a home.
    pub(super) fn served(&mut self, id: CollectionId, node: NodeId) -> bool {
        self.0.get_mut(&(id, node)).is_some_and(|record| {
            let was_given_up = record.is_given_up();
            record.served = true;
            was_given_up
        })
    }

    /// Returns the collections whose owners had failed on the node.
    pub(super) fn reset_node(&mut self, node: NodeId) -> Vec<CollectionId> {
        let ids = Vec::from_iter(self.0.keys().filter(|key| key.1 == node).map(|key| key.0));
        for &id in &ids {
            self.0.remove(&(id, node));
        }
        ids
    }

    /// Returns whether any of its owners had failed.
    pub(super) fn reset_collection(&mut self, id: CollectionId) -> bool {
        let nodes = self.nodes(id, |_| true);
        for node in nodes.iter() {
            self.0.remove(&(id, node));
        }
        !nodes.is_empty()
    }

    /// The nodes in back-off for the collection's owners.
    pub(crate) fn failing_for(&self, id: CollectionId, now: Duration) -> NodeSet {
        self.nodes(id, |record| record.until > now)
    }

    /// The collections for whose owners `node` is in back-off.
    pub(super) fn failing_on(&self, node: NodeId, now: Duration) -> Vec<CollectionId> {
        let records = self.0.iter();
        let failing = records.filter(|(key, record)| key.1 == node && record.until > now);
        failing.map(|(key, _)| key.0).collect()
    }

    /// Whether this run of the node has failed an owner.
    pub(super) fn any_failed_on(&self, node: NodeId) -> bool {
        self.0.keys().any(|key| key.1 == node)
    }

    /// Whether the collection's owners should not go home to `node` now.
    pub(crate) fn bars_return(&self, id: CollectionId, node: NodeId, now: Duration) -> bool {
        let record = self.0.get(&(id, node));
        record.is_some_and(|record| record.until > now || record.is_given_up())
    }

    fn nodes(&self, id: CollectionId, filter: impl Fn(&Record) -> bool) -> NodeSet {
        let records = self.0.range((id, NodeId(0))..=(id, NodeId(u32::MAX)));
        let records = records.filter(|&(_, record)| filter(record));
        records.map(|(key, _)| key.1).collect()
    }
}
