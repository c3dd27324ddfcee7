//! One node's load beside its amounts, as users are shown it.

use super::view::ClusterView;
use crate::model::{Amount, Amounts, Name};
use crate::state::placement::NodeId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeLoad {
    amounts: Amounts,
    used: Amounts,
    /// How many items have a use.
    items: u64,
    /// Some of the figures were reported, and the node is not reporting now.
    pub old: bool,
}

impl NodeLoad {
    pub(super) fn of(view: &ClusterView, node: NodeId) -> Self {
        let weighed = view.weighed(node);
        Self {
            amounts: view.amounts(node).clone(),
            used: view.used(node).clone(),
            items: weighed.owners + weighed.readers + weighed.segments,
            old: view.usage().is_old(node),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.items == 0 && self.amounts.is_empty()
    }

    /// Each resource that the node has declared or uses, with its use and its amount.
    pub(crate) fn resources(&self) -> Vec<(Name, Amount, Option<Amount>)> {
        let all = self.amounts.or(&self.used);
        let used = |name: &Name| self.used.get(name).unwrap_or(0);
        let entry = |(name, _): (&Name, _)| (name.clone(), used(name), self.amounts.get(name));
        all.iter().map(entry).collect()
    }

    pub(crate) fn mean_item(&self, resource: &Name) -> Amount {
        self.used.get(resource).unwrap_or(0) / Amount::from(self.items.max(1))
    }
}
