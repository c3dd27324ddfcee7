//! The items that are about to go, such as the parent of a split, or that keep failing to load. Balancing leaves them
//! out of the nodes' counts and rows, whichever collections it solves together. Otherwise one batch would undo another's
//! moves while such an item lasts.

use imbl::OrdMap;

use crate::model::Kind;
use crate::plan::balance::Objective;
use crate::state::placement::{CollectionId, Item, NodeId};

#[derive(Clone, Debug, Default)]
pub(crate) struct IgnoredItems {
    /// Each one's node, and its rows or at least 1.
    items: OrdMap<(CollectionId, Item), (NodeId, u64)>,
    /// Their count and their rows.
    totals: OrdMap<(Kind, NodeId), (u64, u64)>,
}

impl IgnoredItems {
    pub(crate) fn weight(&self, objective: Objective, kind: Kind, node: NodeId) -> u64 {
        let (count, rows) = self.totals.get(&(kind, node)).copied().unwrap_or_default();
        if objective.by_rows { rows } else { count }
    }

    pub(crate) fn insert(&mut self, id: CollectionId, item: Item, node: NodeId, rows: u64) {
        self.remove(id, item);
        let rows = rows.max(1);
        self.items.insert((id, item), (node, rows));
        let total = self.totals.entry((item.kind(), node)).or_default();
        *total = (total.0 + 1, total.1 + rows);
    }

    pub(crate) fn remove(&mut self, id: CollectionId, item: Item) {
        if self.items.is_empty() {
            return;
        }
        if let Some((node, rows)) = self.items.remove(&(id, item)) {
            let total = self.totals.entry((item.kind(), node)).or_default();
            *total = (total.0 - 1, total.1 - rows);
        }
    }
}
