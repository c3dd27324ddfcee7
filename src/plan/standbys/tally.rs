//! Where standbys are planned to be, and how many each node has: in all, and for each owning node.

use std::collections::BTreeMap;

use crate::state::placement::{NodeId, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PlannedStandby {
    pub channel: u32,
    /// The node that owns the channel, or is about to.
    pub owner: NodeId,
    pub node: NodeId,
    /// Why it is to be started. `None` if the node has it already.
    pub pending: Option<Reason>,
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    /// By node id.
    totals: Vec<u64>,
    /// By the owner's node, and then by the standby's.
    by_owner: BTreeMap<NodeId, BTreeMap<NodeId, u64>>,
}

impl Tally {
    pub fn total(&self, node: NodeId) -> u64 {
        self.totals.get(node.0 as usize).copied().unwrap_or(0)
    }

    /// How many of the channels of `owner` have a standby on `node`.
    pub fn shared(&self, owner: NodeId, node: NodeId) -> u64 {
        let counts = self.by_owner.get(&owner);
        counts
            .and_then(|counts| counts.get(&node))
            .copied()
            .unwrap_or(0)
    }

    pub fn add(&mut self, standby: &PlannedStandby) {
        let index = standby.node.0 as usize;
        self.totals.resize(self.totals.len().max(index + 1), 0);
        self.totals[index] += 1;
        let counts = self.by_owner.entry(standby.owner).or_default();
        *counts.entry(standby.node).or_default() += 1;
    }

    /// It must have been added.
    pub fn remove(&mut self, standby: &PlannedStandby) {
        self.totals[standby.node.0 as usize] -= 1;
        let counts = self.by_owner.entry(standby.owner).or_default();
        match counts.get_mut(&standby.node) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = counts.remove(&standby.node),
        }
    }
}

/// What a node's `count`th standby adds to the cost, which is the sum over nodes of count squared over capacity.
pub(super) fn marginal_cost(count: u64, capacity: u32) -> u64 {
    ((2 * count).saturating_sub(1) << 32) / u64::from(capacity)
}
