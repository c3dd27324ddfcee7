//! Each node's use of each resource, and what moving an item does to the cost.
//!
//! Amounts are checked in the caller's units. For the cost, each resource's total use is scaled to
//! [`WHOLE`], so that resources of any unit count alike.

use std::ops::{Range, RangeInclusive};

use super::cost::TOLERANCE_PERCENT;
use super::loads::Scope;
use super::pool::Pool;
use super::problem::{BalanceGroup, Item, Mobility};
use super::resources::Resources;
use super::use_cost::{Level, UseCost};
use super::zones::{ZoneCapacities, ZoneCounts};

const WHOLE: u128 = 1 << 40;
/// No total is larger: there are fewer than `2^32` items.
const WHOLE_OVERLOAD: u128 = 1 << 112;
/// Smaller shares count as this one in the squared term, which keeps all sums under `2^62`.
const LEAST_SHARE: i64 = 1 << 25;
/// The work of computing a node's exact cost.
pub(super) const EXACT_WORK: u64 = 6;
/// A move's price is the sum of its item's size and the mean size, divided by one of these.
const LIVE_DIVISOR: i64 = 16;
const END_STATE_DIVISORS: RangeInclusive<i64> = 30..=1024;

/// `part / whole` in units of [`WHOLE`], rounded down.
fn fraction(part: u128, whole: u128) -> i64 {
    let shift = (u128::BITS - whole.leading_zeros()).saturating_sub(84);
    ((part >> shift) * WHOLE / (whole >> shift)) as i64
}

/// Items are numbered through all groups, leaving out those that use nothing.
pub(super) struct Usage<'a> {
    pool: &'a mut Pool,
    groups: &'a mut [BalanceGroup],
    pub resources: &'a Resources,
    /// Each item's group, and its index there.
    items: Vec<(u32, u32)>,
    /// By item and resource, scaled.
    weights: Vec<i64>,
    mean_size: i64,
    /// By group.
    zones: Vec<ZoneCounts>,
    /// By resource: what one unit above an amount costs.
    overload_costs: Vec<i128>,
    /// By node. It leaves out items that may never move.
    held: Vec<Vec<u32>>,
    costs: Vec<UseCost>,
    /// By node and resource.
    levels: Vec<Level>,
    /// The amount less the use, which is negative on a node that is over it.
    free: Vec<i128>,
    /// How low `free` may go: to what is reserved, or to where it was at the last [`Self::commit`].
    floor: Vec<i128>,
    /// A measure of the time spent, in calls of [`Self::rough_harm`].
    pub work: u64,
}

impl<'a> Usage<'a> {
    /// The shares include the items that have no node yet.
    pub(super) fn new(
        pool: &'a mut Pool,
        groups: &'a mut [BalanceGroup],
        resources: &'a Resources,
        scope: Scope,
    ) -> Self {
        let (count, nodes) = (resources.count, pool.nodes().len());
        let mut items = Vec::new();
        for (number, group) in (0..).zip(groups.iter()) {
            let weighed = (0..group.items.len() as u32).filter(|&item| group.has_uses(item));
            items.extend(weighed.map(|item| (number, item)));
        }
        let free = resources.amounts.iter().zip(&resources.background);
        let free = free.map(|(&amount, &used)| amount as i128 - used as i128);
        let mut capacities = ZoneCapacities::default();
        let zones = groups
            .iter()
            .map(|group| match group.is_counted() || group.zones.is_none() {
                true => ZoneCounts::default(),
                false => capacities.counts(pool, group, group.items.len()),
            });
        let zones = zones.collect();
        let mut usage = Self {
            zones,
            pool,
            groups,
            resources,
            weights: vec![0; items.len() * count],
            items,
            mean_size: 0,
            overload_costs: vec![0; count],
            held: vec![Vec::new(); nodes],
            costs: vec![UseCost::ZERO; nodes],
            levels: vec![Level::default(); count * nodes],
            free: free.collect(),
            floor: vec![0; count * nodes],
            work: 0,
        };
        (0..count).for_each(|resource| usage.scale(resource));
        usage.mean_size = usage.weights.iter().sum::<i64>() / usage.items.len().max(1) as i64;
        for item in usage.items() {
            if let Some(node) = usage.item(item).at {
                if usage.may_move(item, scope) {
                    usage.held[node as usize].push(item);
                }
                usage.count(item, node, 1);
            }
        }
        for node in usage.nodes() {
            usage.costs[node as usize] = usage.cost_with(node, None, None);
            usage.commit(node);
        }
        usage
    }

    /// Sets the items' weights and the nodes' bands for one resource.
    fn scale(&mut self, resource: usize) {
        let (resources, count) = (self.resources, self.resources.count);
        let sum = |table: &[u128]| table.iter().skip(resource).step_by(count).sum::<u128>();
        let uses = self.items().map(|item| self.uses(item)[resource]);
        let total = uses.sum::<u128>() + sum(&resources.background);
        if total == 0 {
            return;
        }
        self.overload_costs[resource] = (WHOLE_OVERLOAD / total).max(1) as i128;
        let scaled = |value| fraction(value, total);
        for item in self.items() {
            self.weights[item as usize * count + resource] = scaled(self.uses(item)[resource]);
        }
        let all = sum(&resources.sizes).max(1);
        for cell in (resource..resources.sizes.len()).step_by(count) {
            let part = |percent| fraction(resources.sizes[cell] * percent, all * 100);
            let high = part(100 + TOLERANCE_PERCENT);
            let low = part(100 - TOLERANCE_PERCENT) * i64::from(resources.live);
            self.levels[cell] = Level {
                above: scaled(resources.background[cell]) - high,
                width: high - low,
                steepness: ((1 << 64) / i128::from(part(100).max(LEAST_SHARE))) as i64,
            };
        }
    }

    pub(super) fn items(&self) -> Range<u32> {
        0..self.items.len() as u32
    }

    pub(super) fn nodes(&self) -> Range<u32> {
        0..self.held.len() as u32
    }

    /// The cells of one item or node in a table.
    fn row(&self, index: u32) -> Range<usize> {
        let count = self.resources.count;
        index as usize * count..(index as usize + 1) * count
    }

    pub(super) fn item(&self, item: u32) -> &Item {
        let (group, index) = self.items[item as usize];
        &self.groups[group as usize].items[index as usize]
    }

    pub(super) fn group(&self, item: u32) -> &BalanceGroup {
        &self.groups[self.items[item as usize].0 as usize]
    }

    /// The nodes that have the item prepared.
    pub(super) fn prepared_on(&self, item: u32) -> impl Iterator<Item = u32> {
        let (pairs, index) = (&self.group(item).prepared, self.items[item as usize].1);
        let rest = pairs[pairs.partition_point(|&(other, _)| other < index)..].iter();
        rest.map_while(move |&(other, node)| (other == index).then_some(node))
    }

    pub(super) fn must_place(&self, item: u32) -> bool {
        let index = self.items[item as usize].1;
        self.group(item).must_place.binary_search(&index).is_ok()
    }

    pub(super) fn uses(&self, item: u32) -> &[u128] {
        &self.group(item).uses[self.row(self.items[item as usize].1)]
    }

    pub(super) fn weights(&self, item: u32) -> &[i64] {
        &self.weights[self.row(item)]
    }

    pub(super) fn size(&self, item: u32) -> i64 {
        self.weights(item).iter().sum()
    }

    pub(super) fn held(&self, node: u32) -> &[u32] {
        &self.held[node as usize]
    }

    /// What the node has left of a resource to give away.
    pub(super) fn room(&self, node: u32, resource: usize) -> i128 {
        let cell = self.row(node).start + resource;
        self.free[cell] - self.resources.reserved[cell] as i128
    }

    pub(super) fn cost(&self, node: u32) -> UseCost {
        self.costs[node as usize]
    }

    /// In a running cluster a planned move is final, since later ones may count on its room.
    pub(super) fn may_move(&self, item: u32, scope: Scope) -> bool {
        let item = self.item(item);
        match item.mobility {
            Mobility::Fixed => false,
            Mobility::Unplaced => true,
            _ if item.is_moving() => !self.resources.live,
            _ => scope == Scope::All,
        }
    }

    /// What moving the item has to gain. Redirecting one that has to move anyway is cheap.
    pub(super) fn price(&self, item: u32) -> UseCost {
        let discount = if self.item(item).is_free() { 4 } else { 1 };
        let divisor = match self.resources.live {
            true => LIVE_DIVISOR * discount,
            // With few items on a node, moves could go on nearly without end for small gains.
            // With many, small gains are the way to remove the last excess.
            false => {
                let per_node = (self.items.len() / self.held.len()).min(1 << 16) as i64;
                let divisors = END_STATE_DIVISORS;
                ((divisors.start() + per_node * per_node / 8) * discount).min(*divisors.end())
            }
        };
        UseCost::imbalance((self.size(item) + self.mean_size) / divisor)
    }

    /// The node's cost if it gained one item and lost another.
    pub(super) fn cost_with(&self, node: u32, gains: Option<u32>, loses: Option<u32>) -> UseCost {
        let [gained, lost] = [gains, loses].map(|i| i.map(|i| (self.weights(i), self.uses(i))));
        let mut cost = UseCost::ZERO;
        for (resource, cell) in self.row(node).enumerate() {
            let of = |item: Option<(&[i64], &[u128])>| {
                item.map_or((0, 0), |(w, uses)| (w[resource], uses[resource] as i128))
            };
            let (gained, lost) = (of(gained), of(lost));
            cost.imbalance += self.levels[cell].cost(gained.0 - lost.0);
            let over = gained.1 - lost.1 - self.free[cell];
            if over > 0 {
                cost.overload += over * self.overload_costs[resource];
            }
        }
        cost
    }

    /// How the node's cost changes if it gains the item.
    pub(super) fn harm(&self, node: u32, item: u32) -> UseCost {
        self.cost_with(node, Some(item), None) - self.cost(node)
    }

    /// How the node's cost changes if it loses the item.
    pub(super) fn relief(&self, node: u32, item: u32) -> UseCost {
        self.cost_with(node, None, Some(item)) - self.cost(node)
    }

    /// How the spread over zones changes if the item goes to `node`.
    pub(super) fn spread(&self, node: u32, item: u32) -> UseCost {
        let zone = self.group(item).zone(node);
        UseCost {
            spread: zone.map_or(0, |zone| self.spread_to(zone, item)),
            ..UseCost::ZERO
        }
    }

    /// The lowest that [`Self::spread`] can be for any node.
    pub(super) fn best_spread(&self, item: u32) -> i64 {
        let zones = self.zones[self.items[item as usize].0 as usize].zones();
        zones
            .map(|zone| self.spread_to(zone, item))
            .min()
            .unwrap_or(0)
    }

    fn spread_to(&self, zone: usize, item: u32) -> i64 {
        let counts = &self.zones[self.items[item as usize].0 as usize];
        let change = match self.item(item).at.and_then(|n| self.group(item).zone(n)) {
            Some(from) if from == zone => 0,
            Some(from) => counts.delta(from, -1) + counts.delta(zone, 1),
            None => counts.delta(zone, 1),
        };
        change as i64
    }

    /// The linear part of [`Self::harm`], which is much quicker to compute.
    pub(super) fn rough_harm(&self, node: u32, weights: &[i64]) -> i64 {
        let levels = self.levels[self.row(node)].iter().zip(weights);
        levels.map(|(l, &w)| l.distance(w) - l.distance(0)).sum()
    }

    /// How near the node would be to the top of its tightest band. Lower is emptier.
    pub(super) fn fullness(&self, node: u32, weights: &[i64]) -> i64 {
        let levels = self.levels[self.row(node)].iter().zip(weights);
        let used = levels.filter(|&(_, &weight)| weight > 0);
        let fullness = used.map(|(level, weight)| level.relative(level.above + weight));
        fullness.max().unwrap_or(0)
    }

    /// Whether the node is above some band by more than this part of its share.
    pub(super) fn is_above_band(&self, node: u32, percent: i64) -> bool {
        let mut levels = self.levels[self.row(node)].iter();
        levels.any(|level| level.relative(level.above) > (percent << 32) / 100)
    }

    /// By resource, how far the node is below its band.
    pub(super) fn deficits(&self, node: u32) -> Vec<i64> {
        let levels = self.levels[self.row(node)].iter();
        levels.map(|l| (-l.above - l.width).max(0)).collect()
    }

    /// Whether the node is one that the item may be sent to, resources aside.
    pub(super) fn allows(&self, node: u32, item: u32) -> bool {
        let (group, index) = (self.group(item), self.items[item as usize].1);
        self.item(item).at != Some(node)
            && self.item(item).room_needed_on(node) <= self.pool.nodes()[node as usize].rows_free()
            && !group.excludes(index, node)
            && group.nodes.binary_search(&node).is_ok()
    }

    /// Whether the item takes the node past no amount, or no further past one than it was.
    pub(super) fn fits(&self, node: u32, item: u32) -> bool {
        let mut cells = self.row(node).zip(self.uses(item));
        cells.all(|(cell, &uses)| self.free[cell] - uses as i128 >= self.floor[cell])
    }

    /// Whether the item would fit if the node held nothing else of this problem.
    pub(super) fn could_fit(&self, node: u32, item: u32) -> bool {
        let mut cells = self.row(node).zip(self.uses(item));
        let (amounts, background) = (&self.resources.amounts, &self.resources.background);
        cells.all(|(cell, &uses)| uses <= amounts[cell].saturating_sub(background[cell]))
    }

    /// How much room the node lacks for the item, even if another left it, in the units of the overload.
    pub(super) fn shortfall(&self, node: u32, item: u32, without: Option<u32>) -> i128 {
        let freed = |resource: usize| without.map_or(0, |item| self.uses(item)[resource] as i128);
        let needs = self.uses(item).iter().enumerate();
        let parts = needs
            .filter(|&(_, &uses)| uses > 0)
            .map(|(resource, &uses)| {
                let lacks = uses as i128 - self.room(node, resource) - freed(resource);
                lacks.max(0).saturating_mul(self.overload_costs[resource])
            });
        parts.fold(0, i128::saturating_add)
    }

    /// Whether the moves since the last commit have taken the node past an amount.
    pub(super) fn is_overfilled(&self, node: u32, without: Option<u32>) -> bool {
        let freed = |resource: usize| without.map_or(0, |item| self.uses(item)[resource]);
        let mut cells = self.row(node).enumerate();
        cells.any(|(resource, c)| self.free[c] + (freed(resource) as i128) < self.floor[c])
    }

    /// Accepts the node's present use as what later moves are measured against.
    pub(super) fn commit(&mut self, node: u32) {
        for cell in self.row(node) {
            self.floor[cell] = self.free[cell].min(self.resources.reserved[cell] as i128);
        }
    }

    /// Sends the item to a node, or to none, and returns where it was.
    pub(super) fn transfer(&mut self, item: u32, to: Option<u32>) -> Option<u32> {
        let (group, index) = self.items[item as usize];
        let entry = &mut self.groups[group as usize].items[index as usize];
        let from = match to {
            Some(to) => self.pool.transfer(entry, to),
            None => self.pool.remove(entry),
        };
        if let Some(from) = from {
            let held = &mut self.held[from as usize];
            if let Some(position) = held.iter().rposition(|&other| other == item) {
                held.swap_remove(position);
            }
            self.count(item, from, -1);
        }
        if let Some(to) = to {
            self.held[to as usize].push(item);
            self.count(item, to, 1);
        }
        for (node, count) in [(from, -1), (to, 1)] {
            let Some(node) = node else { continue };
            if let Some(zone) = self.groups[group as usize].zone(node) {
                self.zones[group as usize].add(zone, count);
            }
            self.costs[node as usize] = self.cost_with(node, None, None);
        }
        from
    }

    /// Transfers the item, and commits both nodes.
    pub(super) fn move_item(&mut self, item: u32, to: u32) {
        let from = self.transfer(item, Some(to));
        from.into_iter().chain([to]).for_each(|n| self.commit(n));
    }

    fn count(&mut self, item: u32, node: u32, sign: i64) {
        for (resource, cell) in self.row(node).enumerate() {
            self.levels[cell].above += sign * self.weights(item)[resource];
            self.free[cell] -= i128::from(sign) * self.uses(item)[resource] as i128;
        }
    }
}
