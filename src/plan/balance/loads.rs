//! One group's load on each of its nodes, which the phases read and change. A node is addressed
//! by `pos`, its position in the group's list of nodes.

use std::collections::BTreeSet;

use super::cost::{Band, Cost, CostDelta};
use super::pool::{Pool, PoolNode};
use super::problem::{BalanceGroup, Item, Mobility};
use super::zones::ZoneCounts;

/// An item that may move. These sort by weight, and then by which should move first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    pub weight: u64,
    pub rank: u8,
    pub item: u32,
}

impl Candidate {
    fn new(weight: u64, of: &Item, item: u32) -> Self {
        let rank = of.rank();
        Self { weight, rank, item }
    }

    /// Sorts before every other candidate of this weight.
    pub(super) fn first_of(weight: u64) -> Self {
        let (rank, item) = (0, 0);
        Self { weight, rank, item }
    }
}

/// Which items may move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// Those that add no move to the plan.
    Free,
    All,
}

/// One node's part of the group.
#[derive(Debug, Default)]
pub(super) struct NodeLoad {
    pub node: u32,
    pub count: u64,
    pub count_band: Band,
    pub weight: u64,
    pub band: Band,
    /// Most nodes never give up an item, so candidates are sorted only on demand.
    unsorted: Vec<Candidate>,
    sorted: BTreeSet<Candidate>,
}

impl NodeLoad {
    pub(super) fn has_candidates(&self) -> bool {
        !self.unsorted.is_empty() || !self.sorted.is_empty()
    }

    pub(super) fn lightest_candidate(&self) -> Option<u64> {
        self.unsorted
            .iter()
            .chain(self.sorted.first())
            .map(|candidate| candidate.weight)
            .min()
    }

    fn sort(&mut self) {
        if self.sorted.is_empty() {
            self.sorted = std::mem::take(&mut self.unsorted).into_iter().collect();
        } else {
            self.sorted.extend(self.unsorted.drain(..));
        }
    }

    /// Complete only after [`GroupLoads::sort`].
    pub(super) fn candidates(&self) -> &BTreeSet<Candidate> {
        &self.sorted
    }
}

/// How good a node is as a move's source or target: lower is better. Inside the bands the cost is
/// flat, so the plain loads decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeScore {
    pub cost: Cost,
    group_load: i128,
    pool_load: i128,
    pub pos: u32,
}

pub(super) struct GroupLoads<'a> {
    pub pool: &'a mut Pool,
    pub group: &'a mut BalanceGroup,
    nodes: Vec<NodeLoad>,
    pub zones: ZoneCounts,
    /// The weight of the lightest candidate.
    pub lightest: u64,
    pub mean_weight: u64,
    /// An item is too heavy for any node's band, so the bands are wider.
    pub coarse: bool,
    /// While this is set, costs and scores leave out the pool, so that a search depends on the group alone.
    pub ignores_pool: bool,
    /// Every item that may move at all is a candidate.
    pub has_all_candidates: bool,
    factor: i128,
}

impl<'a> GroupLoads<'a> {
    /// With `with_unplaced`, the shares include the items that have no node yet.
    pub(super) fn new(
        pool: &'a mut Pool,
        group: &'a mut BalanceGroup,
        scope: Scope,
        with_unplaced: bool,
    ) -> Self {
        let objective = pool.objective;
        let mut nodes = Vec::with_capacity(group.nodes.len());
        let mut all = 0;
        for &node in group.nodes.iter() {
            #[cfg(test)]
            crate::work::step();
            pool.set_pos(node, nodes.len() as u32);
            all += u64::from(pool.nodes()[node as usize].capacity);
            nodes.push(NodeLoad {
                node,
                ..NodeLoad::default()
            });
        }
        let (mut count, mut total, mut lightest, mut heaviest) = (0, 0, u64::MAX, 0);
        for &(node, more, weight) in &group.rest {
            let load = &mut nodes[pool.nodes()[node as usize].pos as usize];
            (load.count, load.weight) = (more, weight);
            (count, total) = (count + more, total + weight);
        }
        let mut has_all_candidates = true;
        for (index, item) in group.items.iter().enumerate() {
            let weight = objective.weight(item.rows);
            if item.at.is_some() || with_unplaced {
                count += 1;
                total += weight;
            }
            let Some(node) = item.at else { continue };
            let load = &mut nodes[pool.nodes()[node as usize].pos as usize];
            load.count += 1;
            load.weight += weight;
            heaviest = heaviest.max(weight);
            let in_scope =
                item.is_free() || (scope == Scope::All && item.mobility != Mobility::Fixed);
            has_all_candidates &= in_scope || item.mobility == Mobility::Fixed;
            if in_scope && !group.has_uses(index as u32) {
                load.unsorted
                    .push(Candidate::new(weight, item, index as u32));
                lightest = lightest.min(weight);
            }
        }
        let mut count_band_of = Band::by_capacity(count, all, false);
        let mut band_of = Band::by_capacity(total, all, objective.by_rows);
        for load in &mut nodes {
            let capacity = pool.nodes()[load.node as usize].capacity;
            (load.count_band, load.band) = (count_band_of(capacity), band_of(capacity));
        }
        // If no node can hold the heaviest item and stay in its band, the group can't get even.
        // Widen the bands, so that only a node well above that item's weight causes a move.
        let widest = nodes.iter().map(|load| load.band.high).max().unwrap_or(0);
        let coarse = !with_unplaced && heaviest > widest && widest > 0;
        if coarse {
            for load in &mut nodes {
                load.band = load.band.widened(heaviest + widest / 2, widest);
            }
        }
        // A lone item can't be spread, and its group's term would only pull it to the largest node.
        let factor = if count > 1 {
            objective.group_factor.into()
        } else {
            0
        };
        let zones = nodes.iter().map_while(|load| {
            let capacity = pool.nodes()[load.node as usize].capacity;
            Some((group.zone(load.node)?, capacity.into(), load.count))
        });
        Self {
            zones: ZoneCounts::new(zones, count),
            pool,
            group,
            nodes,
            lightest,
            mean_weight: total / count.max(1),
            coarse,
            ignores_pool: false,
            has_all_candidates,
            factor,
        }
    }

    pub(super) fn at(&self, pos: u32) -> &NodeLoad {
        &self.nodes[pos as usize]
    }

    pub(super) fn pool_node(&self, pos: u32) -> &PoolNode {
        &self.pool.nodes()[self.at(pos).node as usize]
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn sort(&mut self, pos: u32) {
        self.nodes[pos as usize].sort();
    }

    pub(super) fn pos_of(&self, node: u32) -> u32 {
        self.pool.nodes()[node as usize].pos
    }

    pub(super) fn positions(&self) -> std::ops::Range<u32> {
        0..self.nodes.len() as u32
    }

    /// Whether the group's weights are part of the cost.
    pub(super) fn weighs_group(&self) -> bool {
        self.factor > 0
    }

    /// Whether the group's own terms of the cost are zero.
    pub(super) fn is_even(&self) -> bool {
        self.nodes.iter().all(|load| {
            (!self.pool.objective.even_counts || load.count_band.holds(load.count))
                && (!self.weighs_group() || load.band.holds(load.weight))
        })
    }

    /// How the cost changes if the node gains `count` items and `weight`.
    pub(super) fn delta(&self, pos: u32, count: i64, weight: i64) -> CostDelta {
        let (total, load) = (self.pool_node(pos), self.at(pos));
        let (unit_cost, scale) = (i128::from(total.unit_cost), self.pool.scale);
        let mut delta = CostDelta::default();
        if !self.ignores_pool {
            delta.pool = total.band.cost_delta(total.weight, weight, scale) * unit_cost;
        }
        if self.pool.objective.even_counts {
            delta.counts = load.count_band.cost_delta(load.count, count, 0) as i64;
        }
        if self.weighs_group() {
            delta.group =
                load.band.cost_delta(load.weight, weight, scale) * unit_cost * self.factor;
        }
        delta
    }

    /// The node's score for taking an item of `weight`, or for giving one if that is negative.
    pub(super) fn score(&self, pos: u32, weight: i64) -> NodeScore {
        let total = self.pool_node(pos);
        let unit_cost = total.unit_cost as i64 * weight.signum();
        let scaled = |held: u64| {
            i128::from(held.saturating_add_signed(weight / 2)) * i128::from(unit_cost) * 2
                + i128::from(weight % 2 * unit_cost)
        };
        NodeScore {
            cost: self.delta(pos, weight.signum(), weight).cost(),
            group_load: if self.weighs_group() {
                scaled(self.at(pos).weight)
            } else {
                0
            },
            pool_load: if self.ignores_pool {
                0
            } else {
                scaled(total.weight)
            },
            pos,
        }
    }

    pub(super) fn admits(&self, pos: u32, item: u32) -> bool {
        let node = self.at(pos).node;
        let keeps_spread = |(from, to)| self.zones.delta(from, -1) + self.zones.delta(to, 1) <= 0;
        self.group.crossing(item, node).is_none_or(keeps_spread)
            && self.group.items[item as usize].room_needed_on(node)
                <= self.pool_node(pos).rows_free()
            && !self.group.excludes(item, node)
    }

    /// Moves an item to the position `to`.
    pub(super) fn move_item(&mut self, index: u32, to: u32) {
        self.group.beyond_swaps = false;
        let item = self.group.items[index as usize];
        let weight = self.pool.objective.weight(item.rows);
        for (node, count) in [(item.at, -1), (Some(self.at(to).node), 1)] {
            if let Some(zone) = node.and_then(|node| self.group.zone(node)) {
                self.zones.add(zone, count);
            }
        }
        if let Some(from) = item.at.map(|node| self.pos_of(node)) {
            let load = &mut self.nodes[from as usize];
            load.sort();
            load.sorted.remove(&Candidate::new(weight, &item, index));
            load.count -= 1;
            load.weight -= weight;
        }
        let load = &mut self.nodes[to as usize];
        let item = &mut self.group.items[index as usize];
        self.pool.transfer(item, load.node);
        load.unsorted.push(Candidate::new(weight, item, index));
        load.count += 1;
        load.weight += weight;
    }
}
