//! What every node holds of all families together, as the plan stands.

use super::cost::Band;
use super::problem::{BalanceGroup, Item, Node, Objective};

/// The price of a unit on the smallest node. It divides exactly by the usual ratios of capacity.
const BASE_PRICE: u64 = 720_720 * 1024;
/// Totals are scaled down to this many bits before they are squared.
const TOTAL_BITS: u32 = 40;

#[derive(Clone, Copy, Debug)]
pub(super) struct Member {
    pub capacity: u32,
    /// Inverse to the capacity.
    pub price: u64,
    pub weight: u64,
    pub band: Band,
    rows: u64,
    room: u64,
    /// Its seat on the board that is open.
    pub seat: u32,
}

impl Member {
    pub(super) fn rows_free(&self) -> u64 {
        self.room.saturating_sub(self.rows)
    }
}

#[derive(Debug)]
pub(super) struct Pool {
    pub rule: Objective,
    pub members: Vec<Member>,
    pub scale: u32,
    /// All capacities are equal.
    pub uniform: bool,
    outside_band: usize,
}

impl Pool {
    pub(super) fn new(rule: Objective, nodes: &[Node], families: &[BalanceGroup]) -> Self {
        let smallest = nodes.iter().map(|node| node.capacity).min().unwrap_or(1);
        let members = nodes.iter().map(|node| Member {
            capacity: node.capacity,
            price: (BASE_PRICE * u64::from(smallest) / u64::from(node.capacity)).max(1),
            weight: node.background,
            band: Band::default(),
            rows: 0,
            room: node.room,
            seat: 0,
        });
        let mut pool = Self {
            rule,
            members: members.collect(),
            scale: 0,
            uniform: nodes.iter().all(|node| node.capacity == smallest),
            outside_band: 0,
        };
        let mut homeless = 0;
        for item in families.iter().flat_map(|family| &family.items) {
            match item.at {
                Some(node) => {
                    let member = &mut pool.members[node as usize];
                    member.weight += rule.weight(item.rows);
                    member.rows += item.claim_on(node);
                }
                None => homeless += rule.weight(item.rows),
            }
        }
        pool.draw_bands(homeless);
        pool
    }

    /// Shares out what the nodes hold, and `expected` more.
    pub(super) fn draw_bands(&mut self, expected: u64) {
        let total = expected + self.members.iter().map(|member| member.weight).sum::<u64>();
        let all = self
            .members
            .iter()
            .map(|member| u64::from(member.capacity))
            .sum();
        let mut band_of = Band::by_capacity(total, all, self.rule.by_rows);
        self.scale = (u64::BITS - total.leading_zeros()).saturating_sub(TOTAL_BITS);
        self.outside_band = 0;
        for member in &mut self.members {
            member.band = band_of(member.capacity);
            self.outside_band += usize::from(!member.band.holds(member.weight));
        }
    }

    pub(super) fn is_even(&self) -> bool {
        self.outside_band == 0
    }

    /// Whether one node is above its band and another below.
    pub(super) fn has_extremes(&self) -> bool {
        self.members
            .iter()
            .any(|member| member.weight > member.band.high)
            && self
                .members
                .iter()
                .any(|member| member.weight < member.band.low)
    }

    /// Sends `item` to the node `to`, and returns the one that it was on.
    pub(super) fn transfer(&mut self, item: &mut Item, to: u32) -> Option<u32> {
        let weight = self.rule.weight(item.rows) as i64;
        if let Some(from) = item.at {
            self.book(from, -weight, -(item.claim_on(from) as i64));
        }
        self.book(to, weight, item.claim_on(to) as i64);
        item.at.replace(to)
    }

    fn book(&mut self, node: u32, weight: i64, rows: i64) {
        let member = &mut self.members[node as usize];
        self.outside_band -= usize::from(!member.band.holds(member.weight));
        member.weight = member.weight.saturating_add_signed(weight);
        member.rows = member.rows.saturating_add_signed(rows);
        self.outside_band += usize::from(!member.band.holds(member.weight));
    }
}
