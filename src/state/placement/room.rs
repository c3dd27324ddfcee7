//! Whether some nodes have room for what others hold, by the figures that are in the log.

use std::collections::BTreeMap;

use super::{Node, NodeId, NodeSet, Placement};
use crate::model::{Amount, Amounts};

/// Looks at each node's assignments at most once, and at a limited number in all.
pub(super) struct Room<'a> {
    placement: &'a Placement,
    known: BTreeMap<NodeId, Usage>,
    assignments_left: usize,
}

#[derive(Clone, Default)]
struct Usage {
    held: Amounts,
    /// For each resource, the most that one reader or segment uses.
    largest: Amounts,
    largest_rows: u64,
}

impl Usage {
    fn add(&mut self, held: &Amounts, largest: &Amounts, largest_rows: u64) {
        self.held.add(held);
        let larger = largest.iter();
        let larger = larger.filter(|&(name, uses)| uses > self.largest.get(name).unwrap_or(0));
        let larger: Amounts = larger.map(|(name, uses)| (name.clone(), uses)).collect();
        self.largest = larger.or(&self.largest);
        self.largest_rows = self.largest_rows.max(largest_rows);
    }
}

impl<'a> Room<'a> {
    pub(super) fn new(placement: &'a Placement, max_assignments: usize) -> Self {
        Self {
            placement,
            known: BTreeMap::new(),
            assignments_left: max_assignments,
        }
    }

    /// Judges rows, and each resource that a reader or segment of `leaving` uses. What can't be counted doesn't fit
    /// under an amount.
    pub(super) fn fits(&mut self, leaving: &NodeSet, targets: &NodeSet) -> bool {
        let placement = self.placement;
        let nodes = || targets.iter().filter_map(|id| placement.node(id));
        let has_no_amounts = |node: &Node| node.spec.resources.is_empty();
        match nodes().next() {
            None => return false,
            Some(node) if has_no_amounts(node) && node.spec.max_rows.is_none() => return true,
            Some(_) => {}
        }
        let mut needs = Usage::default();
        let mut is_counted = true;
        for node in leaving.iter() {
            match self.usage(node) {
                Some(usage) => needs.add(&usage.held, &usage.largest, usage.largest_rows),
                None => is_counted = false,
            }
        }
        let rows = |node| Amount::from(placement.totals(node).held_rows);
        let free_rows = nodes().map(|node| match node.spec.max_rows {
            Some(max) => Amount::from(max).saturating_sub(rows(node.id)),
            None => Amount::MAX,
        });
        let total_rows = leaving.iter().map(rows).sum();
        covers(free_rows, total_rows, needs.largest_rows.into())
            && (is_counted || nodes().any(has_no_amounts))
            && needs.largest.iter().all(|(name, largest)| {
                let free = nodes().map(|node| match node.spec.resources.get(name) {
                    Some(has) => self.usage(node.id).map_or(0, |usage| {
                        has.saturating_sub(usage.held.get(name).unwrap_or(0))
                    }),
                    None => Amount::MAX,
                });
                covers(free, needs.held.get(name).unwrap_or(0), largest)
            })
    }

    /// `None` if the node has more assignments than are left to look at.
    fn usage(&mut self, node: NodeId) -> Option<&Usage> {
        if !self.known.contains_key(&node) {
            let placement = self.placement;
            let count = placement.holdings.get(&node).map_or(0, |h| h.held.len());
            self.assignments_left = self.assignments_left.checked_sub(count)?;
            let mut usage = Usage::default();
            for (_, held) in placement.held_by(node) {
                let collection = placement.collection(held.collection);
                let Some(c) = collection.filter(|_| !held.phase.is_standby()) else {
                    continue;
                };
                let declared = c.expected_use(held.item);
                let slot = c.slots.get(&held.item);
                let uses = slot.map_or(Amounts::NONE, |slot| slot.weight.or(declared));
                let rows = c.segment(held.item).map_or(0, |segment| segment.rows);
                match held.item.is_owner() || held.phase.is_leaving() {
                    true => usage.held.add(&uses),
                    false => usage.add(&uses, &uses, rows),
                }
            }
            self.known.insert(node, usage);
        }
        self.known.get(&node)
    }
}

/// Whether the nodes' free amounts add up to `total`, and one of them is at least `largest`.
fn covers(mut free: impl Iterator<Item = Amount>, total: Amount, largest: Amount) -> bool {
    let (mut sum, mut most): (Amount, Amount) = (0, 0);
    free.any(|free| {
        (sum, most) = (sum.saturating_add(free), most.max(free));
        sum >= total && most >= largest
    })
}
