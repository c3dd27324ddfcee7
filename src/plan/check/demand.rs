//! Whether some nodes are large enough for a replica. It goes by the nodes' limits and by what the
//! collection declares, and not by what the nodes hold now, so the answer does not change as items
//! move.

use std::cell::OnceCell;

use crate::model::{Amounts, Name};
use crate::plan::rules;
use crate::plan::view::ClusterView;
use crate::state::placement::{Collection, Item, NodeSet};

/// What one replica of a collection needs.
pub(crate) struct Demand<'a> {
    view: &'a ClusterView,
    collection: &'a Collection,
    /// Adding up takes a pass over the segments, which nodes without limits never need.
    totals: OnceCell<Totals>,
}

#[derive(Default)]
struct Totals {
    rows: u128,
    largest: u64,
    uses: Amounts,
}

/// What some nodes have too little of.
pub(crate) enum Shortage {
    Rows { needed: u128, limit: u128 },
    Segment { rows: u64 },
    Resource(Name),
}

impl<'a> Demand<'a> {
    pub(crate) fn of(view: &'a ClusterView, collection: &'a Collection) -> Self {
        Self {
            view,
            collection,
            totals: OnceCell::new(),
        }
    }

    /// `None` if `nodes` can hold this many replicas.
    pub(crate) fn shortage(&self, nodes: &NodeSet, replicas: usize) -> Option<Shortage> {
        let view = self.view;
        if nodes.is_empty() || nodes.intersection_len(view.zones().limited()) < nodes.len() {
            return None;
        }
        let (totals, replicas) = (self.totals.get_or_init(|| self.add_up()), replicas as u128);
        let row_limit = |node| Some(rules::row_limit(view.nodes().get(node)?)?.0);
        if let Some(limits) = nodes.iter().map(row_limit).collect::<Option<Vec<_>>>() {
            let limit = limits.iter().map(|&limit| u128::from(limit)).sum();
            let (needed, rows) = (totals.rows * replicas, totals.largest);
            if limit < needed {
                return Some(Shortage::Rows { needed, limit });
            }
            if limits.iter().all(|&limit| limit < rows) {
                return Some(Shortage::Segment { rows });
            }
        }
        totals.uses.iter().find_map(|(resource, used)| {
            let amounts = nodes.iter().map(|node| view.amounts(node).get(resource));
            let amount = amounts.sum::<Option<u128>>()?;
            (amount < used.saturating_mul(replicas)).then(|| Shortage::Resource(resource.clone()))
        })
    }

    fn add_up(&self) -> Totals {
        let (collection, mut totals) = (self.collection, Totals::default());
        for segment in collection.segments.values().filter(|s| s.dropped.is_none()) {
            totals.rows += u128::from(segment.rows);
            totals.largest = totals.largest.max(segment.rows);
            totals.uses.add(&segment.uses);
        }
        // A reader is expected to use what its channel's owner does.
        for channel in collection.routed_channels() {
            totals
                .uses
                .add(collection.expected_use(Item::Owner { channel }));
        }
        totals
    }
}
