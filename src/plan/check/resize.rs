//! What a split or a merge asks of its channels' items: one child starts on a parent's node, and the children count in
//! place of their parents.

use std::cmp::Reverse;

use super::item_set::{Entry, ItemSet, Requirement};
use crate::model::Amount;
use crate::plan::balance::Mobility;
use crate::plan::view::ClusterView;
use crate::state::placement::{Collection, Item, NodeId, Reason, Resize, Stage};

pub(super) fn apply(view: &ClusterView, collection: &Collection, set: &mut ItemSet) {
    for index in 0..set.entries.len() {
        let entry = &set.entries[index];
        let needs = match (collection.stage(entry.item.channel()), &entry.needs) {
            (Stage::Outgoing(_) | Stage::Revoked(_), Requirement::Stay(_)) => Requirement::Ignore,
            (Stage::Incoming(_), Requirement::Stay(_)) => Requirement::Stay(Mobility::Fixed),
            (
                Stage::Incoming(resize),
                Requirement::AnyNode {
                    reason: Reason::Unplaced,
                    ..
                },
            ) => first_node(view, collection, resize, set, entry),
            _ => continue,
        };
        set.entries[index].needs = needs;
    }
}

/// The heavier child's owner goes to the node of the pinned or else the heavier parent, which has its data already.
fn first_node(
    view: &ClusterView,
    collection: &Collection,
    resize: &Resize,
    set: &ItemSet,
    entry: &Entry,
) -> Requirement {
    let heaviest = |channels: &[u32]| {
        let items = channels
            .iter()
            .map(|&channel| entry.item.in_channel(channel));
        let is_pinned = |item: Item| {
            collection
                .slots
                .get(&item)
                .is_some_and(|slot| slot.pin.is_some())
        };
        items.min_by_key(|&item| Reverse((is_pinned(item), weight(view, collection, item))))
    };
    let parents_node = heaviest(&resize.parents)
        .and_then(|parent| Some(collection.slots.get(&parent)?.target()?.node))
        .filter(|&node| entry.item.is_owner() && set.nodes.contains(node));
    let reason = Reason::Resize;
    match parents_node {
        Some(node) if heaviest(&resize.children) == Some(entry.item) => {
            Requirement::Node(node, reason)
        }
        _ => {
            let by_count = weight(view, collection, entry.item) == 0;
            let avoided = parents_node.filter(|&node| by_count && has_equal(view, set, node));
            Requirement::AnyNode {
                reason,
                preferred: None,
                excluded: Vec::from_iter(avoided),
            }
        }
    }
}

/// The sum over all resources. It only ranks the two parents or the two children of one split or merge.
fn weight(view: &ClusterView, collection: &Collection, item: Item) -> Amount {
    let uses = view.uses(collection, item).unwrap_or_default();
    uses.iter().map(|(_, amount)| amount).sum()
}

/// Whether another node has no more of the set for its capacity than `node` has. The solver could break such a tie in
/// favour of `node`, and the split would then spread nothing.
fn has_equal(view: &ClusterView, set: &ItemSet, node: NodeId) -> bool {
    let mut counts = vec![0u64; view.nodes().id_bound()];
    for target in set.entries.iter().filter_map(|entry| entry.target) {
        if let Some(count) = counts.get_mut(target.0 as usize) {
            *count += 1;
        }
    }
    let cost =
        |of: NodeId, by: NodeId| (counts[of.0 as usize] + 1) * u64::from(view.nodes().capacity(by));
    let mut others = set.nodes.iter().filter(|&other| other != node);
    others.any(|other| cost(other, node) <= cost(node, other))
}
