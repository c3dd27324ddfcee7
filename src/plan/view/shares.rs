//! Each node's fair share of the resources that a set of nodes uses.

use super::cluster::ClusterView;
use crate::model::{Amount, Amounts, Name};
use crate::plan::balance;
use crate::state::placement::{NodeId, NodeSet};

/// One node's use of one resource.
#[derive(Clone, Debug)]
pub(crate) struct Share {
    pub node: NodeId,
    pub resource: Name,
    pub used: Amount,
    pub fair: Amount,
}

impl Share {
    pub(crate) fn is_above(&self, percent: Amount) -> bool {
        self.used * 100 > self.fair * (100 + percent)
    }

    pub(crate) fn is_below(&self, percent: Amount) -> bool {
        self.used * 100 < self.fair * (100 - percent)
    }
}

impl ClusterView {
    /// The nodes' relative sizes in one resource: their amounts. A node that declares none is
    /// sized by its capacity, at the rate of those that do.
    pub(crate) fn sizes(&self, resource: &Name, nodes: &NodeSet) -> Vec<Amount> {
        let declared = |node| {
            (
                self.amounts(node).get(resource),
                self.nodes().capacity(node),
            )
        };
        balance::sizes(&nodes.iter().map(declared).collect::<Vec<_>>())
    }

    /// An entry for each of the nodes, and each resource that any of them uses.
    pub(crate) fn shares(&self, nodes: &NodeSet) -> Vec<Share> {
        let mut totals = Amounts::NONE;
        nodes.iter().for_each(|node| totals.add(self.used(node)));
        let mut shares = Vec::new();
        for (resource, total) in totals.iter() {
            let sizes = self.sizes(resource, nodes);
            let all = sizes.iter().sum::<Amount>().max(1) as f64;
            shares.extend(nodes.iter().zip(sizes).map(|(node, size)| Share {
                node,
                resource: resource.clone(),
                used: self.used(node).get(resource).unwrap_or(0),
                // The exact product could overflow.
                fair: (total as f64 * size as f64 / all).round() as Amount,
            }));
        }
        shares
    }

    /// Whether the node's items use more of some resource than it has.
    pub(crate) fn is_overloaded(&self, node: NodeId) -> bool {
        let (mut amounts, used) = (self.amounts(node).iter(), self.used(node));
        amounts.any(|(resource, amount)| used.get(resource).is_some_and(|used| used > amount))
    }
}
