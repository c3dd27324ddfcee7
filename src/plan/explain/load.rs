//! Explains load: what a node or an item uses, and when the balancer acts on it.

use std::collections::BTreeMap;

use super::text::{MAX_LISTED, seconds};
use crate::model::{Amount, Amounts, Kind};
use crate::plan::check::ItemSet;
use crate::plan::load_monitor::{ACT_HALF_LIVES, ACT_PERCENT};
use crate::plan::node_load::NodeLoad;
use crate::plan::rules;
use crate::plan::view::{ClusterView, Pool, Share};
use crate::state::placement::{Collection, Item, Node};

pub(super) fn describe_node_load(view: &ClusterView, node: &Node) -> Vec<String> {
    let (id, load) = (node.id, NodeLoad::of(view, node.id));
    if load.is_empty() {
        return Vec::new();
    }
    let pools = Pool::of(node).map(|pool| {
        (
            pool.kind(),
            rules::pool_candidates(view, None, &pool).preferred,
        )
    });
    let has_load = |kind: Kind, other| view.weighed(other).of(kind) > 0;
    let mut pools = pools
        .filter(|(kind, nodes)| nodes.contains(id) && nodes.iter().any(|n| has_load(*kind, n)));
    let mut shares = pools
        .next()
        .map_or_else(Vec::new, |(_, nodes)| view.shares(&nodes));
    shares.retain(|share| share.node == id);

    let mut sentences = Vec::new();
    for (name, used, amount) in load.resources() {
        let mut sentence = match amount.map(|amount| (amount, Amounts::text(amount))) {
            Some((amount, text)) => {
                let over = if used > amount {
                    ", which is over its amount"
                } else {
                    ""
                };
                format!(
                    "it uses {} of its {text} {name} ({}%){over}",
                    Amounts::text(used),
                    percent(used, amount)
                )
            }
            None => format!(
                "it uses {} {name}, and declares no amount of it",
                Amounts::text(used)
            ),
        };
        if let Some(share) = shares.iter().find(|share| share.resource == name) {
            sentence += &format!("; its share is {}", Amounts::text(share.fair));
        }
        sentences.push(sentence);
    }
    if load.old {
        sentences.push("those figures are old: the node is not reporting its load".to_owned());
    }
    if Pool::of(node).any(|pool| view.is_due(&pool, id)) {
        sentences.push("the balancer is looking for moves that even out its load".to_owned());
    } else if shares
        .iter()
        .any(|s| s.is_above(ACT_PERCENT) || s.is_below(ACT_PERCENT))
    {
        let wait = seconds(view.load_half_life() * ACT_HALF_LIVES);
        sentences.push(format!(
            "it is more than {ACT_PERCENT}% from its share; the balancer acts when fresh reports have shown that for {wait}"
        ));
    }
    sentences
}

/// For each resource, the busiest of the set's nodes. Empty if none of the items has a use.
pub(super) fn describe_set_load(
    view: &ClusterView,
    collection: &Collection,
    set: &ItemSet,
) -> Vec<String> {
    if !set
        .entries
        .iter()
        .any(|entry| view.uses(collection, entry.item).is_some())
    {
        return Vec::new();
    }
    let shares = view.shares(&set.nodes);
    let ratio = |share: &Share| percent(share.used, share.fair);
    let mut busiest = BTreeMap::new();
    for share in &shares {
        let known = busiest.entry(&share.resource).or_insert(share);
        if ratio(share) > ratio(known) {
            *known = share;
        }
    }
    let describe = |share: &Share| {
        let amount = view.amounts(share.node).get(&share.resource);
        let amount = amount.map(|amount| format!(" of its {}", Amounts::text(amount)));
        format!(
            "its {}s are balanced by load, and the busiest node in {} is {}: it uses {}{}, which is {}% of its share",
            set.pool.kind(),
            share.resource,
            view.nodes().name(share.node),
            Amounts::text(share.used),
            amount.unwrap_or_default(),
            ratio(share)
        )
    };
    busiest
        .into_values()
        .map(describe)
        .take(MAX_LISTED)
        .collect()
}

pub(super) fn describe_use(
    view: &ClusterView,
    collection: &Collection,
    item: Item,
) -> Option<String> {
    let (uses, what) = (view.uses(collection, item)?, collection.describe(item));
    if view.usage().measured(collection, item).is_none() {
        return Some(format!(
            "{what} is expected to use {uses}, and has not reported"
        ));
    }
    let mut sentence = format!("{what} uses {uses}");
    let holder = collection.slots.get(&item).and_then(|slot| slot.target());
    if holder.is_none_or(|holder| view.usage().is_old(holder.node)) {
        sentence += " (an old figure)";
    }
    let rest = view
        .relief()
        .rests_until(collection.id(), item, view.load_half_life());
    if let Some(left) = rest.and_then(|until| until.checked_sub(view.now())) {
        sentence += &format!("; it has moved, and rests for another {}", seconds(left));
    }
    Some(sentence)
}

fn percent(part: Amount, whole: Amount) -> Amount {
    (part * 100 + whole / 2) / whole.max(1)
}
