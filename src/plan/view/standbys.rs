//! What each collection's standbys wait for, as of their last check.

use imbl::{OrdMap, OrdSet};

use crate::state::placement::{CollectionId, NodeId, NodeSet};

/// Of a collection's standbys that are not ready, this many get a sentence each.
const EXAMPLES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StandbyWait {
    /// It is planned for this node, and has not been started.
    Turn(NodeId),
    Warming(NodeId),
    /// The last one failed too recently for another.
    BackOff,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StandbyStatus {
    /// How many standbys are on their way, the first few of them by channel, and the nodes that they go to.
    pub waiting: usize,
    pub examples: Vec<(u32, StandbyWait)>,
    pub nodes: NodeSet,
    /// How many have yet to be released.
    pub releases: usize,
    /// How many have no node, or stay on one that does not suit for lack of another.
    pub short: usize,
    /// How many wait for a node that is restarting.
    pub reserved: usize,
}

impl StandbyStatus {
    pub(crate) fn add_wait(&mut self, channel: u32, wait: StandbyWait) {
        self.waiting += 1;
        if self.examples.len() < EXAMPLES {
            self.examples.push((channel, wait));
        }
        if let StandbyWait::Turn(node) | StandbyWait::Warming(node) = wait {
            self.nodes.insert(node);
        }
    }
}

/// A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(crate) struct StandbyProgress {
    statuses: OrdMap<CollectionId, StandbyStatus>,
    /// The collections that have changed since their last check.
    due: OrdSet<CollectionId>,
    /// The collections with standbys that are on their way, or have yet to be released.
    waiting: OrdSet<CollectionId>,
    balancing: bool,
    /// The collection and channel of the last standby that each node has failed since it started.
    failed: OrdMap<NodeId, (CollectionId, u32)>,
}

impl StandbyProgress {
    pub(crate) fn status(&self, id: CollectionId) -> Option<&StandbyStatus> {
        self.statuses.get(&id)
    }

    pub(crate) fn is_due(&self, id: CollectionId) -> bool {
        self.due.contains(&id)
    }

    pub(crate) fn any_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Whether a standby is on its way to `node`.
    pub(crate) fn goes_to(&self, node: NodeId) -> bool {
        let mut statuses = self.waiting.iter().filter_map(|id| self.statuses.get(id));
        statuses.any(|status| status.nodes.contains(node))
    }

    pub(crate) fn last_failed_on(&self, node: NodeId) -> Option<(CollectionId, u32)> {
        self.failed.get(&node).copied()
    }

    pub(crate) fn record_failure(&mut self, node: NodeId, id: CollectionId, channel: u32) {
        self.failed.insert(node, (id, channel));
    }

    pub(crate) fn forget_failure(&mut self, node: NodeId) {
        self.failed.remove(&node);
    }

    /// A collection may be listed twice.
    pub(crate) fn unsettled(&self) -> impl Iterator<Item = CollectionId> {
        self.due.iter().chain(&self.waiting).copied()
    }

    /// Whether the search for standbys to move has yet to end.
    pub(crate) fn is_balancing(&self) -> bool {
        self.balancing
    }

    pub(crate) fn set_balancing(&mut self, balancing: bool) {
        self.balancing = balancing;
    }

    pub(crate) fn mark_due(&mut self, id: CollectionId) {
        self.due.insert(id);
    }

    pub(crate) fn set(&mut self, id: CollectionId, status: StandbyStatus) {
        self.remove(id);
        if status.waiting + status.releases > 0 {
            self.waiting.insert(id);
        }
        self.statuses.insert(id, status);
    }

    pub(crate) fn remove(&mut self, id: CollectionId) {
        self.due.remove(&id);
        self.waiting.remove(&id);
        self.statuses.remove(&id);
    }
}
