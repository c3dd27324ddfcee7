//! How evenly a group's items lie over zones, by count and capacity. This term of the cost outranks
//! all others: `spread` lowers it, and no other phase may raise it.

use std::rc::Rc;

use super::cost::Band;
use super::pool::Pool;
use super::problem::BalanceGroup;

/// How many of a group's items each zone has, and its band. Empty if the group is not spread.
#[derive(Debug, Default)]
pub(super) struct ZoneCounts(Vec<(u64, Band)>);

impl ZoneCounts {
    /// Takes each node's zone, capacity and count, and the count that is to be shared.
    pub(super) fn new(nodes: impl Iterator<Item = (usize, u64, u64)>, total: u64) -> Self {
        let mut zones: Vec<(u64, u64)> = Vec::new();
        for (zone, capacity, count) in nodes {
            zones.resize(zones.len().max(zone + 1), (0, 0));
            zones[zone] = (zones[zone].0 + count, zones[zone].1 + capacity);
        }
        let all = zones
            .iter()
            .map(|&(_, capacity)| u128::from(capacity))
            .sum::<u128>()
            .max(1);
        let bands = zones.into_iter().map(|(count, capacity)| {
            let share = u128::from(total) * u128::from(capacity);
            let (low, high) = ((share / all) as u64, share.div_ceil(all) as u64);
            (count, Band { low, high })
        });
        Self(bands.collect())
    }

    /// How the cost changes if the zone gains `count` items.
    pub(super) fn delta(&self, zone: usize, count: i64) -> i128 {
        let (held, band) = self.0[zone];
        band.cost_delta(held, count, 0)
    }

    pub(super) fn add(&mut self, zone: usize, count: i64) {
        self.0[zone].0 = self.0[zone].0.saturating_add_signed(count);
    }

    pub(super) fn zones(&self) -> std::ops::Range<usize> {
        0..self.0.len()
    }

    pub(super) fn is_even(&self) -> bool {
        self.0.iter().all(|&(count, band)| band.holds(count))
    }
}

/// Each zone's capacity among a group's nodes. Neighbouring groups mostly have the same nodes, so each of them then costs
/// no pass over those. The groups of a pool that have zones all have the same ones.
#[derive(Default)]
pub(super) struct ZoneCapacities {
    nodes: Rc<[u32]>,
    /// It has all of the pool's zones, since moves to nodes that the group can't use are priced too.
    capacities: Vec<u64>,
}

impl ZoneCapacities {
    /// The group's placed items, with the bands for `total` items. Without zones, all nodes are in one.
    pub(super) fn counts(&mut self, pool: &Pool, group: &BalanceGroup, total: usize) -> ZoneCounts {
        let zone = |node| group.zone(node).unwrap_or(0);
        if !Rc::ptr_eq(&self.nodes, &group.nodes) {
            let last = group.zones.iter().flat_map(|zones| zones.iter()).max();
            self.nodes = group.nodes.clone();
            self.capacities = vec![0; last.map_or(1, |&last| last as usize + 1)];
            for &node in group.nodes.iter() {
                #[cfg(test)]
                crate::work::step();
                self.capacities[zone(node)] += u64::from(pool.nodes()[node as usize].capacity);
            }
        }
        let zones = self.capacities.iter().enumerate();
        let zones = zones.map(|(zone, &capacity)| (zone, capacity, 0));
        let nodes = group.items.iter().filter_map(|item| item.at);
        ZoneCounts::new(
            zones.chain(nodes.map(|node| (zone(node), 0, 1))),
            total as u64,
        )
    }
}
