//! Explains what the nodes' resources rule out: an even load, or a node for an item.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::text::MAX_LISTED;
use crate::model::{Amount, Amounts, Name};
use crate::plan::check::ItemSet;
use crate::plan::rules::{self, amounts};
use crate::plan::view::{ClusterView, Pool};
use crate::plan::weights;
use crate::state::placement::{Collection, Item, Node, NodeId, NodeSet};

/// Of each resource, the largest share that any of the nodes has.
pub(super) fn largest_shares(view: &ClusterView, nodes: &NodeSet) -> BTreeMap<Name, Amount> {
    let mut largest = BTreeMap::<Name, Amount>::new();
    for share in view.shares(nodes) {
        let fair = largest.entry(share.resource).or_default();
        *fair = share.fair.max(*fair);
    }
    largest
}

/// Such as "1.4 shares", if `used` is more than 5% above `share`.
pub(super) fn shares_above(used: Amount, share: Amount) -> Option<String> {
    let ratio = used as f64 / share as f64;
    let digits = if ratio < 1.2 { 2 } else { 1 };
    (share > 0 && used * 100 > share * 105).then(|| format!("{ratio:.digits$} shares"))
}

fn too_large(
    view: &ClusterView,
    collection: &Collection,
    item: Item,
    largest: &BTreeMap<Name, Amount>,
) -> Vec<String> {
    let uses = view.uses(collection, item).unwrap_or_default();
    let sentences = uses.iter().filter_map(|(name, used)| {
        let shares = shares_above(used, *largest.get(name)?)?;
        let item = collection.describe(item);
        Some(format!(
            "balance is out of reach: {item} alone is {shares} of {name}"
        ))
    });
    sentences.collect()
}

/// Why no placement of the set is even, or within the amounts. `which` selects the items to name.
pub(super) fn describe_set_bounds(
    view: &ClusterView,
    collection: &Collection,
    set: &ItemSet,
    which: impl Fn(Item) -> bool,
) -> Vec<String> {
    let selected = || set.entries.iter().filter(|entry| which(entry.item));
    let Some(uses) = selected().next().and_then(|_| weights::uses_of(view, set)) else {
        return Vec::new();
    };
    let largest = largest_shares(view, &set.nodes);
    let items = selected().flat_map(|entry| too_large(view, collection, entry.item, &largest));
    let mut sentences: Vec<_> = items.take(MAX_LISTED).collect();
    for (name, &share) in &largest {
        let sizes = uses.iter().filter_map(|uses| uses.get(name)).collect();
        if let Some((together, of, least)) = crowding(sizes, set.nodes.len())
            && let Some(shares) = shares_above(least, share)
        {
            let kind = set.pool.kind();
            sentences.push(format!(
                "balance is out of reach: some node must hold {together} of the {of} largest {kind}s, which are at least {shares} of {name}"
            ));
        }
        sentences.extend(shortage(view, &set.nodes, name));
    }
    sentences
}

/// Of the `k * nodes + 1` largest items, some node has `k + 1`. Returns those two numbers for the
/// `k` that forces most on that node, and the least that it then has.
fn crowding(mut sizes: Vec<Amount>, nodes: usize) -> Option<(usize, usize, Amount)> {
    sizes.sort_unstable_by_key(|&size| Reverse(size));
    let bounds = (1..=32).map_while(|k| {
        let last = k * nodes.max(1);
        let least: Amount = sizes.get(last - k..=last)?.iter().sum();
        Some((k + 1, last + 1, least))
    });
    bounds.max_by_key(|&(.., least)| least)
}

fn shortage(view: &ClusterView, nodes: &NodeSet, name: &Name) -> Option<String> {
    let amounts = nodes.iter().map(|node| view.amounts(node).get(name));
    let have: Amount = amounts.sum::<Option<_>>()?;
    let used: Amount = nodes.iter().filter_map(|n| view.used(n).get(name)).sum();
    (used > have).then(|| {
        let (used, have) = (Amounts::text(used), Amounts::text(have));
        format!("the nodes use {used} {name} and have only {have}, so some stay over their amount: add nodes")
    })
}

/// The node's items that are too large for any share.
pub(super) fn describe_node_bounds(view: &ClusterView, node: &Node) -> Vec<String> {
    let (placement, weighed) = (view.placement(), view.weighed(node.id));
    let mut sentences = Vec::new();
    for pool in Pool::of(node).filter(|pool| weighed.of(pool.kind()) > 0) {
        let largest = largest_shares(view, &rules::pool_candidates(view, None, &pool).preferred);
        let held = placement.held_by(node.id).map(|(_, held)| held);
        for held in held.filter(|held| held.item.kind() == pool.kind() && held.phase.is_active()) {
            if let Some(collection) = placement.collection(held.collection) {
                let found = too_large(view, collection, held.item, &largest).into_iter();
                sentences.extend(found.map(|text| format!("{}: {text}", collection.name())));
            }
        }
    }
    sentences.truncate(MAX_LISTED);
    sentences
}

/// If none of `nodes` has room for the item, what it lacks. `other` is "other " or empty.
pub(super) fn why_no_room(
    view: &ClusterView,
    collection: &Collection,
    item: Item,
    nodes: &NodeSet,
    other: &str,
) -> Option<String> {
    let uses = view.uses(collection, item)?;
    let mut short = BTreeMap::<&Name, NodeSet>::new();
    for node in nodes.iter() {
        let name = rules::lacks(view, node, &uses)?;
        short.entry(name).or_default().insert(node);
    }
    let causes = short.iter().map(|(&name, nodes)| {
        let most = |of: &dyn Fn(NodeId) -> Amount| nodes.iter().map(of).max().unwrap_or(0);
        let amount = |node| view.amounts(node).get(name).unwrap_or(0);
        let (needs, largest) = (uses.get(name).unwrap_or(0), most(&amount));
        let (has, when) = match needs > largest {
            true => (largest, "in all"),
            false => (most(&|node| left(view, node, name)), "left"),
        };
        format!(
            "it needs {} {name}, and there is at most {} {when} on {}",
            Amounts::text(needs),
            Amounts::text(has),
            view.nodes().names(nodes)
        )
    });
    let causes = causes.collect::<Vec<_>>().join("; ");
    Some(format!("it fits on no {other}node: {causes}"))
}

fn left(view: &ClusterView, node: NodeId, name: &Name) -> Amount {
    let of = |amounts: &Amounts| amounts.get(name).unwrap_or(0);
    let taken = of(view.held(node)) + of(&view.moves().flow(node).arriving);
    of(view.amounts(node)).saturating_sub(taken)
}

/// The resource that `node` must free before it can take the item.
pub(super) fn awaited_resource(
    view: &ClusterView,
    collection: &Collection,
    item: Item,
    node: NodeId,
) -> Option<Name> {
    let uses = view.uses(collection, item)?;
    amounts::lacks_after(view, node, &Amounts::NONE, &uses).cloned()
}
