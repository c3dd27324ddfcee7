//! How evenly a group's items lie over zones, by count and capacity. This term of the cost outranks
//! all others: `spread` lowers it, and no other phase may raise it.

use super::cost::Band;

/// How many of a group's items each zone has, and its band. Empty if the group is not spread.
#[derive(Debug, Default)]
pub(super) struct ZoneCounts(Vec<(u64, Band)>);

impl ZoneCounts {
    /// Takes each node's zone, capacity and count, and the count that is to be shared.
    pub(super) fn new(nodes: impl Iterator<Item = (usize, u32, u64)>, total: u64) -> Self {
        let mut zones: Vec<(u64, u64)> = Vec::new();
        for (zone, capacity, count) in nodes {
            zones.resize(zones.len().max(zone + 1), (0, 0));
            zones[zone] = (zones[zone].0 + count, zones[zone].1 + u64::from(capacity));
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
