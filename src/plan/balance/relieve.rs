//! Lowers the resources' terms of the cost by single moves.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::loads::Scope;
use super::usage::{EXACT_WORK, Usage};
use super::use_cost::UseCost;

/// The search for a target ends once it has seen this many that the item does not harm.
const HARMLESS_TARGETS: usize = 24;
/// How many more of a node's items are tried after the first whose move pays.
const FURTHER_OFFERS: usize = 6;
/// How many of a node's items are tried at most.
const OFFERS: usize = 128;
/// How many nodes are asked for an item for one that is below its band.
const DONORS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Move {
    /// The change of the cost, plus the move's price. The gain counts a third more if the node has the item prepared.
    net: UseCost,
    item: u32,
    to: u32,
}

/// The nodes for whose sake items may move, most urgent first.
pub(super) fn troubled(usage: &Usage<'_>, scope: Scope) -> Vec<u32> {
    let mut nodes: Vec<_> = (usage.nodes().filter(|&n| is_troubled(usage, n, scope))).collect();
    nodes.sort_by_key(|&node| Reverse(urgency(usage, node)));
    nodes
}

/// The worst node comes first. But in a running cluster a node can take no item while it is over an
/// amount, and relieving all a little would leave none to move to, so the least overloaded is first.
fn urgency(usage: &Usage<'_>, node: u32) -> (bool, i128, i64) {
    let cost = usage.cost(node);
    let sign = if usage.resources.live { -1 } else { 1 };
    (cost.overload > 0, sign * cost.overload, cost.imbalance)
}

fn is_troubled(usage: &Usage<'_>, node: u32, scope: Scope) -> bool {
    usage.cost(node) > UseCost::ZERO && (scope == Scope::Free || usage.resources.due[node as usize])
}

/// Relieves each of `nodes` until no move does, or the work reaches `budget`. Returns whether
/// anything moved.
pub(super) fn relieve(usage: &mut Usage<'_>, nodes: &[u32], scope: Scope, budget: u64) -> bool {
    let mut queue: BinaryHeap<_> = nodes.iter().map(|&n| (urgency(usage, n), n)).collect();
    let mut moved = false;
    while usage.work < budget
        && let Some((_, node)) = queue.pop()
    {
        if is_troubled(usage, node, scope)
            && let Some(best) = give(usage, node, scope).or_else(|| take(usage, node, scope))
        {
            usage.move_item(best.item, best.to);
            queue.push((urgency(usage, node), node));
            moved = true;
        }
    }
    moved
}

/// The node's items that may move, with what losing each does to its cost. The best come first.
pub(super) fn offers(usage: &mut Usage<'_>, node: u32, scope: Scope) -> Vec<(UseCost, u32)> {
    usage.work += usage.held(node).len() as u64 * EXACT_WORK;
    let items = usage.held(node).iter();
    let items = items.filter(|&&item| usage.may_move(item, scope));
    let mut offers: Vec<_> = items.map(|&i| (usage.relief(node, i), i)).collect();
    // Of items that relieve it alike, the smallest harms another node least.
    offers.sort_by_cached_key(|&(relief, item)| {
        let size = UseCost::imbalance(usage.size(item) / 16);
        (relief + size, item)
    });
    offers
}

/// At most `count` of a list: its first few, and the rest evenly spaced.
pub(super) fn sample<T: Copy>(list: &[T], count: usize) -> impl Iterator<Item = T> {
    let (first, rest) = list.split_at(list.len().min(count / 2));
    let step = rest.len().div_ceil(count - count / 2).max(1);
    first.iter().chain(rest.iter().step_by(step)).copied()
}

/// The best move of one of the node's items.
fn give(usage: &mut Usage<'_>, from: u32, scope: Scope) -> Option<Move> {
    let mut offers = offers(usage, from, scope);
    offers.retain(|&(relief, _)| relief < UseCost::ZERO);
    let (mut best, mut further) = (None::<Move>, 0);
    for (relief, item) in sample(&offers, OFFERS) {
        further += usize::from(best.is_some());
        if further > FURTHER_OFFERS {
            break;
        }
        let prepared = usage
            .prepared_on(item)
            .filter(|&to| usage.allows(to, item) && usage.fits(to, item));
        best = prepared
            .filter_map(|to| paying(usage, item, from, to))
            .chain(best)
            .min();
        if best.is_some_and(|best| best.net <= relief + usage.price(item)) {
            continue;
        }
        let found = best_target(usage, item).and_then(|to| paying(usage, item, from, to));
        best = best.into_iter().chain(found).min();
    }
    best
}

/// The best move to a node that is below its band, from those that have most of what it lacks.
fn take(usage: &mut Usage<'_>, to: u32, scope: Scope) -> Option<Move> {
    let mut lacks = usage.deficits(to);
    let most = lacks.iter().copied().max().filter(|&most| most > 0)?;
    lacks.iter_mut().for_each(|l| *l = i64::from(*l == most));
    let mut donors: Vec<_> = (usage
        .nodes()
        .filter(|&n| n != to && !usage.held(n).is_empty()))
    .collect();
    usage.work += donors.len() as u64 * EXACT_WORK;
    donors.sort_by_cached_key(|&node| Reverse(usage.fullness(node, &lacks)));
    let (mut best, mut asked) = (None, 0);
    for from in donors {
        usage.work += usage.held(from).len() as u64 * EXACT_WORK;
        let items = usage.held(from).iter().copied();
        let items = items.filter(|&item| usage.may_move(item, scope) && usage.allows(to, item));
        let mut items = items.peekable();
        asked += usize::from(items.peek().is_some());
        let items = items.filter(|&item| usage.fits(to, item));
        let moves = items.filter_map(|item| paying(usage, item, from, to));
        best = moves.chain(best).min();
        if asked == DONORS {
            break;
        }
    }
    best
}

fn paying(usage: &Usage<'_>, item: u32, from: u32, to: u32) -> Option<Move> {
    let after = usage.cost_with(from, None, Some(item)) + usage.cost_with(to, Some(item), None);
    let change = after - usage.cost(from) - usage.cost(to) + usage.spread(to, item);
    let net = change + usage.price(item);
    pays(change, net, after).then(|| {
        let is_prepared = usage.prepared_on(item).any(|node| node == to);
        let bonus = UseCost::imbalance(i64::from(is_prepared) * change.imbalance.min(0) / 3);
        Move {
            net: net + bonus,
            item,
            to,
        }
    })
}

/// Moves must gain more than their price, unless they leave all their nodes in the bands. Either
/// way they lower the cost, which is why balancing ends.
pub(super) fn pays(change: UseCost, net: UseCost, after: UseCost) -> bool {
    net < UseCost::ZERO || (change < UseCost::ZERO && after == UseCost::ZERO)
}

/// Of the nodes that have room for the item, the best for the spread over zones, then the one
/// that it harms least, and then the emptiest.
pub(super) fn best_target(usage: &mut Usage<'_>, item: u32) -> Option<u32> {
    let (nodes, weights) = (&usage.group(item).nodes, usage.weights(item));
    // Each item starts elsewhere, so that searches that end early cover all nodes between them.
    let start = (item as usize).wrapping_mul(0x9E37_79B1) % nodes.len().max(1);
    let mut best: Option<(i64, i64, i64, u32)> = None;
    let (best_spread, mut harmless, mut seen) = (usage.best_spread(item), 0, 0);
    let (mut bound, zoned) = ((i64::MAX, 0), usage.group(item).zones.is_some());
    for &node in nodes[start..].iter().chain(&nodes[..start]) {
        seen += 1;
        let spread = if zoned {
            usage.spread(node, item).spread
        } else {
            0
        };
        let rough = (spread, usage.rough_harm(node, weights));
        if rough > bound || !usage.fits(node, item) || !usage.allows(node, item) {
            continue;
        }
        seen += EXACT_WORK;
        let harm = usage.harm(node, item).imbalance;
        let score = (spread, harm, usage.fullness(node, weights), node);
        best = best.into_iter().chain([score]).min();
        bound = bound.min((spread, harm.max(0)));
        harmless += usize::from(harm <= 0 && spread == best_spread);
        if harmless == HARMLESS_TARGETS {
            break;
        }
    }
    usage.work += seen;
    best.map(|(.., node)| node)
}

/// Takes back the moves that later ones have made needless. Returns whether there were any.
pub(super) fn take_back(usage: &mut Usage<'_>) -> bool {
    let mut any = false;
    for item in usage.items() {
        let (at, home) = (usage.item(item).at, usage.item(item).home);
        if let Some((at, home)) = at.zip(home)
            && usage.may_move(item, Scope::Free)
            && usage.allows(home, item)
            && usage.fits(home, item)
            && usage.relief(at, item) + usage.harm(home, item) + usage.spread(home, item)
                <= UseCost::ZERO
        {
            usage.move_item(item, home);
            any = true;
        }
    }
    any
}

/// Moves items from zones that have too many of their group to zones that have too few, whether or
/// not a node is due. Returns whether any moved.
pub(super) fn spread(usage: &mut Usage<'_>, scope: Scope) -> bool {
    let is_surplus = |usage: &Usage<'_>, item| {
        usage.best_spread(item) < 0 && usage.may_move(item, scope) && usage.item(item).at.is_some()
    };
    let key = |usage: &Usage<'_>, item| {
        let relief = usage.item(item).at.map(|at| usage.relief(at, item));
        Reverse((relief, item))
    };
    let surplus = usage.items().filter(|&item| is_surplus(usage, item));
    let mut queue: BinaryHeap<_> = surplus.map(|item| key(usage, item)).collect();
    let mut moved = false;
    while let Some(known @ Reverse((_, item))) = queue.pop() {
        if !is_surplus(usage, item) {
            continue;
        }
        // Its node may have lost other items since it was queued.
        if key(usage, item) != known {
            queue.push(key(usage, item));
        } else if let Some(to) = best_target(usage, item)
            && usage.spread(to, item) < UseCost::ZERO
        {
            usage.move_item(item, to);
            moved = true;
        }
    }
    moved
}
