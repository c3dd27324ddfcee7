//! Places groups of a few items on many equal nodes, without a pass over the nodes for each group.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::pool::Pool;
use super::problem::{BalanceGroup, Item};
use super::zones::ZoneCapacities;

/// A group is sparse with this many nodes for each item.
const NODES_PER_ITEM: usize = 16;

/// What neighbouring groups with the same nodes share. Between two calls of [`Self::place`], only
/// a group that it has declined may change the pool.
#[derive(Default)]
pub(super) struct SparseGroups {
    nodes: Rc<[u32]>,
    capacities: ZoneCapacities,
    /// Each zone's nodes, by weight. Empty until it is needed.
    lightest: Vec<BTreeSet<(u64, u32)>>,
}

impl SparseGroups {
    /// Sends each unplaced item to the lightest node that has nothing of the group, in a zone that
    /// keeps the spread. Returns false, and does nothing, for a group that needs more than that.
    pub(super) fn place(&mut self, pool: &mut Pool, group: &mut BalanceGroup) -> bool {
        let fits_anywhere =
            |item: &Item| item.at.is_some() || (item.home.is_none() && item.rows == 0);
        if !is_sparse(pool, group)
            || !group.excluded.is_empty()
            || !group.items.iter().all(fits_anywhere)
        {
            self.lightest.clear();
            return false;
        }
        let mut zones = self.capacities.counts(pool, group, group.items.len());
        if self.lightest.is_empty() || !Rc::ptr_eq(&self.nodes, &group.nodes) {
            self.nodes = group.nodes.clone();
            self.lightest = vec![BTreeSet::new(); zones.zones().len()];
            for &node in group.nodes.iter() {
                self.lightest[zone(group, node)].insert((pool.nodes()[node as usize].weight, node));
            }
        }
        let mut taken = BTreeSet::from_iter(group.items.iter().filter_map(|item| item.at));
        for item in group.items.iter_mut().filter(|item| item.at.is_none()) {
            let offers = self
                .lightest
                .iter()
                .enumerate()
                .filter_map(|(zone, nodes)| {
                    let &(weight, node) = nodes.iter().find(|(_, node)| !taken.contains(node))?;
                    Some((zones.delta(zone, 1), weight, node, zone))
                });
            let Some((_, weight, node, zone)) = offers.min() else {
                break;
            };
            pool.transfer(item, node);
            self.lightest[zone].remove(&(weight, node));
            self.lightest[zone].insert((pool.nodes()[node as usize].weight, node));
            zones.add(zone, 1);
            taken.insert(node);
        }
        true
    }
}

fn is_sparse(pool: &Pool, group: &BalanceGroup) -> bool {
    pool.uniform
        && !pool.objective.by_rows
        && group.is_counted()
        && group.rest.is_empty()
        && group.items.len() * NODES_PER_ITEM <= group.nodes.len()
}

fn zone(group: &BalanceGroup, node: u32) -> usize {
    group.zone(node).unwrap_or(0)
}
