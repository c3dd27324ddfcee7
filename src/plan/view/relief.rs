//! Which nodes the balancer should relieve of load, and which items it should leave alone.

use std::time::Duration;

use imbl::{OrdMap, OrdSet};

use crate::state::placement::{CollectionId, Item, NodeId, NodeSet};

/// A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Relief {
    due: NodeSet,
    resting: OrdMap<(CollectionId, Item), Duration>,
    rest_ends: OrdSet<(Duration, CollectionId, Item)>,
}

impl Relief {
    pub(crate) fn is_due(&self, node: NodeId) -> bool {
        self.due.contains(node)
    }

    pub(crate) fn set_due(&mut self, due: NodeSet) {
        self.due = due;
    }

    pub(crate) fn rests_until(&self, id: CollectionId, item: Item) -> Option<Duration> {
        self.resting.get(&(id, item)).copied()
    }

    pub(crate) fn rest(&mut self, id: CollectionId, item: Item, until: Duration) {
        if let Some(earlier) = self.resting.insert((id, item), until) {
            self.rest_ends.remove(&(earlier, id, item));
        }
        self.rest_ends.insert((until, id, item));
    }

    /// When a rest next ends, if any node is waiting for relief.
    pub(crate) fn next_rest_end(&self) -> Option<Duration> {
        let next = self.rest_ends.get_min().filter(|_| !self.due.is_empty());
        next.map(|&(time, ..)| time)
    }

    /// Returns whether any rest has ended.
    pub(crate) fn end_rests(&mut self, now: Duration) -> bool {
        let before = self.resting.len();
        while let Some(&(time, id, item)) = self.rest_ends.get_min()
            && time <= now
        {
            self.rest_ends.remove_min();
            self.resting.remove(&(id, item));
        }
        self.resting.len() < before
    }
}
