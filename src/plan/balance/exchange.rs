//! Swaps and chains of moves, for nodes that no single move relieves and items that fit nowhere.
//!
//! An item is sent to a node even if it does not fit, and one of that node's items goes on: back,
//! which is a swap, or to a third node. This is a depth-first search for an ejection chain. Where it
//! finds none, a greedy search clears room for one large item by moving many small ones away.

use super::loads::Scope;
use super::problem::Mobility;
use super::relieve::{best_target, offers, pays, sample};
use super::usage::{EXACT_WORK, Usage};
use super::use_cost::UseCost;

/// How many moves a chain may have. Shorter ones are tried first.
const LENGTHS: [usize; 3] = [2, 3, 4];
/// How many items and how many nodes are tried for the first move. Later moves try half as many.
const WIDTH: usize = 8;
/// How many items may look among all nodes for the last move. All of them may go back.
const LAST_OFFERS: usize = 2;
/// How many items may leave a node to clear room for one, and how many are tried for each of those moves.
const EVICTIONS: usize = 24;
const EVICTION_OFFERS: usize = 32;
/// How many nodes are looked at to find a few on which room may be cleared.
const EVICTION_TARGETS: usize = 32;
/// The most work for one search.
const SEARCH_BUDGET: u64 = 1_000_000;
/// With one resource, large items are swapped only for a node that is this much of its share above
/// its band. Nearer to it, the difference between two large items is mostly their noise.
const OVERSHOOT_PERCENT: i64 = 10;
/// Finding a node for an item outranks all other terms.
const PLACED: UseCost = UseCost {
    overload: -(1 << 122),
    ..UseCost::ZERO
};

#[derive(Clone, Copy, Debug)]
struct Hop {
    item: u32,
    from: Option<u32>,
    to: u32,
}

/// Returns whether it found moves that relieve the node, and made them.
pub(super) fn exchange(usage: &mut Usage<'_>, node: u32, scope: Scope) -> bool {
    let lengths = match usage.cost(node) {
        UseCost::ZERO => &[][..],
        // More than a swap is worth it only for a node that is over an amount.
        UseCost { overload: 0, .. } => &LENGTHS[..1],
        _ => &LENGTHS[..],
    };
    let overshoots = usage.resources.live
        && (usage.resources.count > 1
            || usage.cost(node).overload > 0
            || usage.is_above_band(node, OVERSHOOT_PERCENT));
    let chained = lengths.iter().any(|&length| {
        Search::run(usage, scope, |search| {
            search.overshoots = overshoots;
            search.leave(node, length);
        })
    });
    if chained || usage.cost(node).overload == 0 {
        return chained;
    }
    let mut offers = offers(usage, node, scope);
    offers.retain(|&(relief, _)| relief.overload < 0);
    Search::run(usage, scope, |search| {
        sample(&offers, WIDTH).for_each(|(_, item)| search.clear_room(item));
    })
}

/// Returns whether it found moves that make room for an item that has no node, and made them.
pub(super) fn make_room(usage: &mut Usage<'_>, item: u32, scope: Scope) -> bool {
    let chained = LENGTHS.into_iter().any(|length| {
        Search::run(usage, scope, |search| {
            search.change = PLACED;
            search.send(item, length);
        })
    });
    chained
        || Search::run(usage, scope, |search| {
            search.change = PLACED;
            search.clear_room(item);
        })
}

struct Search<'a, 'b> {
    usage: &'a mut Usage<'b>,
    scope: Scope,
    budget: u64,
    /// Whether an item may leave its node far below its band, until another comes back for it.
    overshoots: bool,
    path: Vec<Hop>,
    /// What the path does to the cost, and the sum of its prices.
    change: UseCost,
    price: UseCost,
    best: Option<(UseCost, Vec<Hop>)>,
}

impl<'a, 'b> Search<'a, 'b> {
    /// Makes the best of the moves that `start` explores. Returns whether any paid.
    fn run(usage: &'a mut Usage<'b>, scope: Scope, start: impl FnOnce(&mut Self)) -> bool {
        let mut search = Self {
            budget: usage.work + SEARCH_BUDGET,
            usage,
            scope,
            overshoots: false,
            path: Vec::new(),
            change: UseCost::ZERO,
            price: UseCost::ZERO,
            best: None,
        };
        start(&mut search);
        let Some((_, path)) = search.best else {
            return false;
        };
        for hop in &path {
            search.usage.transfer(hop.item, Some(hop.to));
        }
        nodes_of(&path).for_each(|node| search.usage.commit(node));
        true
    }

    fn width(&self) -> usize {
        if self.path.is_empty() {
            WIDTH
        } else {
            WIDTH / 2
        }
    }

    /// Extends the path by up to `left` moves, of which the first is from `node`.
    fn leave(&mut self, node: u32, left: usize) {
        let mut offers = offers(self.usage, node, self.scope);
        offers.retain(|&(relief, item)| match self.path.is_empty() {
            true => relief < UseCost::ZERO || self.overshoots,
            false => self.path.iter().all(|hop| hop.item != item),
        });
        if left == 1 {
            return self.finish(node, &offers);
        }
        for (_, item) in sample(&offers, self.width()) {
            self.send(item, left);
        }
    }

    /// Tries the item on the nodes that come nearest to having room for it.
    fn send(&mut self, item: u32, left: usize) {
        if self.usage.work >= self.budget {
            return;
        }
        let usage = &*self.usage;
        let nodes = usage.group(item).nodes.iter().copied();
        let nodes = nodes.filter(|&node| usage.could_fit(node, item));
        let weights = usage.weights(item);
        let mut targets: Vec<_> = nodes.map(|n| (usage.rough_harm(n, weights), n)).collect();
        targets.sort_unstable();
        let work = targets.len() as u64;
        let targets = targets.into_iter().map(|(_, node)| node);
        let allowed = targets.filter(|&node| usage.allows(node, item));
        let mut targets: Vec<_> = allowed.take(self.width()).collect();
        self.usage.work += work;
        // With moves to spare, a node may pass on several small items to take a large one.
        if left > 2 || !self.path.is_empty() {
            targets.extend(best_target(self.usage, item).filter(|to| !targets.contains(to)));
        }
        for to in targets {
            self.hop(item, to, left);
        }
    }

    /// Tries last moves from `node`: back to where the path has made room, or to any other node.
    fn finish(&mut self, node: u32, offers: &[(UseCost, u32)]) {
        let vacated: Vec<_> = self.path.iter().filter_map(|hop| hop.from).collect();
        let mut searches = 0;
        for &(relief, item) in offers {
            // Otherwise only a target below its band could make up for it.
            let promising = self.change + relief < UseCost::ZERO;
            if !(promising || self.overshoots) || self.usage.is_overfilled(node, Some(item)) {
                continue;
            }
            searches += usize::from(promising);
            let other =
                (promising && searches <= LAST_OFFERS).then(|| best_target(self.usage, item));
            for to in vacated.iter().copied().chain(other.flatten()) {
                self.usage.work += EXACT_WORK;
                let arrival = self.usage.harm(to, item) + self.usage.spread(to, item);
                if self.change + relief + arrival < UseCost::ZERO
                    && self.usage.fits(to, item)
                    && self.usage.allows(to, item)
                {
                    self.hop(item, to, 1);
                }
            }
        }
    }

    /// Tries the item on the nodes that lack least room for it, once enough of their items have gone elsewhere.
    fn clear_room(&mut self, item: u32) {
        let usage = &*self.usage;
        let nodes = usage.group(item).nodes.iter().copied();
        let nodes = nodes.filter(|&node| usage.could_fit(node, item) && usage.allows(node, item));
        let mut targets: Vec<_> = nodes.map(|n| (usage.shortfall(n, item, None), n)).collect();
        targets.sort_unstable();
        self.usage.work += targets.len() as u64 * EXACT_WORK;
        let (before, mut tried) = ((self.change, self.price), 0);
        for &(_, to) in targets.iter().take(EVICTION_TARGETS) {
            if tried == WIDTH / 2 {
                break;
            }
            while self.path.len() < EVICTIONS
                && self.usage.work < self.budget
                && let Some((other, onward)) = self.eviction(to, item)
            {
                self.push(other, onward);
            }
            if self.usage.shortfall(to, item, None) == 0 {
                self.push(item, to);
                self.consider();
            }
            // A node that can give nothing away does not count.
            tried += usize::from(!self.path.is_empty());
            while let Some(hop) = self.path.pop() {
                self.usage.transfer(hop.item, hop.from);
            }
            (self.change, self.price) = before;
        }
    }

    /// Of the node's items that fit elsewhere, the one whose leaving does most to make room for `item`, and its target.
    fn eviction(&mut self, node: u32, item: u32) -> Option<(u32, u32)> {
        let usage = &*self.usage;
        let shortfall = usage.shortfall(node, item, None);
        let others = usage.held(node).iter().copied();
        let mut others: Vec<_> = others
            .filter(|&other| usage.may_move(other, self.scope))
            .map(|i| (usage.shortfall(node, item, Some(i)), usage.size(i), i))
            .filter(|&(left, ..)| left < shortfall)
            .collect();
        others.sort_unstable();
        self.usage.work += self.usage.held(node).len() as u64 * EXACT_WORK;
        sample(&others, EVICTION_OFFERS)
            .find_map(|(.., other)| Some((other, best_target(self.usage, other)?)))
    }

    /// Adds one move to the path, and returns where the item was.
    fn push(&mut self, item: u32, to: u32) -> Option<u32> {
        let usage = &*self.usage;
        let from = usage.item(item).at;
        let relief = from.map_or(UseCost::ZERO, |from| usage.relief(from, item));
        self.change = self.change + relief + usage.harm(to, item) + usage.spread(to, item);
        self.price = self.price + usage.price(item);
        self.usage.transfer(item, Some(to));
        self.usage.work += 6 * EXACT_WORK;
        self.path.push(Hop { item, from, to });
        from
    }

    /// Makes one move, explores what can follow, and undoes it.
    fn hop(&mut self, item: u32, to: u32, left: usize) {
        let before = (self.change, self.price);
        let from = self.push(item, to);

        let mut targets = self.path.iter().rev().map(|hop| hop.to);
        let overfilled = targets.find(|&node| self.usage.is_overfilled(node, None));
        if overfilled.is_none() {
            self.consider();
        }
        if left > 1 && self.usage.work < self.budget {
            self.leave(overfilled.unwrap_or(to), left - 1);
        }

        self.path.pop();
        self.usage.transfer(item, from);
        (self.change, self.price) = before;
    }

    fn is_possible(&mut self) -> bool {
        if !self.usage.resources.live {
            return true;
        }
        self.usage.work += (self.usage.nodes().len() * self.path.len()) as u64 * EXACT_WORK;
        can_be_ordered(self.usage, &self.path)
    }

    fn consider(&mut self) {
        let net = self.change + self.price;
        let costs = nodes_of(&self.path).map(|node| self.usage.cost(node));
        if pays(self.change, net, costs.max().unwrap_or_default())
            && self.best.as_ref().is_none_or(|&(best, _)| net < best)
            && self.is_possible()
        {
            self.best = Some((net, self.path.clone()));
        }
    }
}

fn nodes_of(path: &[Hop]) -> impl Iterator<Item = u32> {
    path.iter()
        .flat_map(|hop| hop.from.into_iter().chain([hop.to]))
}

/// Whether the moves, which `usage` includes, can be made one by one while an item counts on both
/// its nodes. One item may wait on a third node.
fn can_be_ordered(usage: &Usage<'_>, path: &[Hop]) -> bool {
    let run = |detour: Option<usize>| {
        // Items that are not loaded yet are on no node, so they need no room to leave it.
        let unloaded = |hop: &Hop| usage.item(hop.item).mobility == Mobility::Unplaced;
        let mut left: Vec<_> = path.iter().map(unloaded).collect();
        let mut arrived = vec![false; path.len()];
        let has_room = |node: u32, item: u32, left: &[bool], arrived: &[bool]| {
            (usage.uses(item).iter().enumerate()).all(|(resource, &needs)| {
                let mut free = usage.room(node, resource);
                for (index, hop) in path.iter().enumerate() {
                    let uses = usage.uses(hop.item)[resource] as i128;
                    free += uses * i128::from(hop.to == node && !arrived[index]);
                    free -= uses * i128::from(hop.from == Some(node) && !left[index]);
                }
                needs == 0 || free >= needs as i128
            })
        };
        if let Some(index) = detour {
            let item = path[index].item;
            let nodes = usage.group(item).nodes.iter().copied();
            let mut third = nodes.filter(|&node| nodes_of(path).all(|other| other != node));
            left[index] |=
                third.any(|n| usage.allows(n, item) && has_room(n, item, &left, &arrived));
        }
        while let Some(index) = (0..path.len())
            .find(|&i| !arrived[i] && has_room(path[i].to, path[i].item, &left, &arrived))
        {
            (left[index], arrived[index]) = (true, true);
        }
        arrived.into_iter().all(|arrived| arrived)
    };
    run(None) || (0..path.len()).any(|index| run(Some(index)))
}
