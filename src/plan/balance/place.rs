//! Finds a node for each item that has none: its preferred one, or else the lightest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::loads::{GroupLoads, NodeScore};

pub(super) fn place(loads: &mut GroupLoads<'_>) {
    let mut unplaced = Vec::new();
    for index in 0..loads.group.items.len() as u32 {
        let item = loads.group.items[index as usize];
        if item.at.is_some() || loads.group.has_uses(index) {
            continue;
        }
        match item.home.map(|node| loads.pos_of(node)) {
            Some(pos) if loads.admits(pos, index) => loads.move_item(index, pos),
            _ => unplaced.push((Reverse(item.rows), index)),
        }
    }
    // Small items last, where they fill the gaps that the large ones leave.
    unplaced.sort_unstable();

    let mut scores = BinaryHeap::new();
    let mut scored_weight = 0;
    let mut skipped = Vec::new();
    let mut fits_nowhere = None;
    for (Reverse(rows), index) in unplaced {
        if fits_nowhere.is_some_and(|least| rows >= least) {
            continue;
        }
        let weight = loads.pool.objective.weight(rows) as i64;
        // With unequal capacities the best node depends on the item's size, so scores are
        // recomputed whenever the size has halved.
        if scored_weight == 0 || (!loads.pool.uniform && weight <= scored_weight / 2) {
            scored_weight = weight;
            scores = loads
                .positions()
                .map(|pos| Reverse(loads.score(pos, weight)))
                .collect();
        }
        match pop_admitting(loads, &mut scores, &mut skipped, index) {
            Some(pos) => {
                loads.move_item(index, pos);
                scores.push(Reverse(loads.score(pos, scored_weight)));
            }
            None => {
                let free = loads
                    .positions()
                    .map(|pos| loads.pool_node(pos).rows_free());
                fits_nowhere = Some(free.max().unwrap_or(0).saturating_add(1));
            }
        }
        scores.extend(skipped.drain(..));
    }
}

fn pop_admitting(
    loads: &GroupLoads<'_>,
    scores: &mut BinaryHeap<Reverse<NodeScore>>,
    skipped: &mut Vec<Reverse<NodeScore>>,
    item: u32,
) -> Option<u32> {
    loop {
        let Reverse(score) = scores.pop()?;
        if loads.admits(score.pos, item) {
            return Some(score.pos);
        }
        skipped.push(Reverse(score));
    }
}
