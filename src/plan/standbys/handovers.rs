//! Steers the moves of owners to their standbys, as far as those have room.

use std::collections::{BTreeMap, BTreeSet};

use crate::plan::balance::Mobility;
use crate::plan::check::{Entry, ItemSet, Requirement};
use crate::plan::rules;
use crate::plan::view::{ClusterView, PlannedMove};
use crate::state::placement::{CollectionId, Item, NodeId, NodeSet, Reason};

/// The checker finds room on a standby's node for each owner by itself. Call this as each move is planned, since the
/// earlier ones may have taken that room. The owner then goes to another warm standby, or else to any node.
pub(crate) fn instead_of_full_standby(
    view: &ClusterView,
    id: CollectionId,
    nodes: &NodeSet,
    entry: &Entry,
) -> Option<Requirement> {
    let Requirement::Node(node, reason @ (Reason::Recovery | Reason::Drain)) = entry.needs else {
        return None;
    };
    let collection = view.placement().collection(id)?;
    let slot = collection.slots.get(&entry.item)?;
    slot.standbys().find(|standby| standby.node == node)?;
    let uses = view.uses(collection, entry.item)?;
    let has_room =
        |node| entry.planned() == Some(node) || rules::lacks(view, node, &uses).is_none();
    if entry.failed || has_room(node) {
        return None;
    }
    let mut others = slot.warm_standbys().map(|standby| standby.node);
    Some(
        match others.find(|&node| nodes.contains(node) && has_room(node)) {
            Some(node) => Requirement::Node(node, reason),
            None => Requirement::AnyNode {
                reason,
                preferred: None,
                excluded: Vec::new(),
            },
        },
    )
}

/// An owner that has lost its node is placed even if no node has room. It then goes to a warm standby, which saves the load.
pub(crate) fn standby_if_all_are_full(
    view: &ClusterView,
    id: CollectionId,
    nodes: &NodeSet,
    entry: &Entry,
) -> Option<Requirement> {
    let Requirement::AnyNode {
        reason: Reason::Recovery,
        ..
    } = entry.needs
    else {
        return None;
    };
    let collection = view.placement().collection(id)?;
    let slot = collection.slots.get(&entry.item)?;
    let standby = slot.warm_standbys().find(|a| nodes.contains(a.node))?;
    let uses = view.uses(collection, entry.item)?;
    let is_full = |node| entry.planned() != Some(node) && rules::lacks(view, node, &uses).is_some();
    (nodes.iter().all(is_full)).then_some(Requirement::Node(standby.node, Reason::Recovery))
}

/// Channels that are balanced by count are alike to the solver. This chooses among them, and pairs the nodes that give
/// with those that take, so that as many owners as it can go to a warm standby. No node's count changes.
pub(crate) fn prefer_standbys(view: &mut ClusterView, set: &ItemSet) {
    let (id, collections) = (set.collection, view.placement().collections.clone());
    let Some(collection) = collections
        .get(&id)
        .filter(|c| c.info.properties.standbys() > 0)
    else {
        return;
    };
    let standbys = |item| {
        let slot = collection.slots.get(&item).into_iter();
        slot.flat_map(|slot| slot.warm_standbys())
            .map(|standby| standby.node)
    };
    // The moves to nodes that are not prepared, and the channels that could make a move instead.
    let mut cold = Vec::new();
    let mut options: BTreeMap<NodeId, Vec<Item>> = BTreeMap::new();
    for entry in &set.entries {
        let is_plain = entry.needs == Requirement::Stay(Mobility::Movable)
            && !entry.failed
            && entry.stuck_on.is_none()
            && view.uses(collection, entry.item).is_none();
        let Some(from) = entry.target.filter(|_| is_plain) else {
            continue;
        };
        match view.moves().get(id, entry.item) {
            Some(planned) if standbys(entry.item).any(|node| node == planned.node) => continue,
            Some(planned) => cold.push((entry.item, from, planned)),
            None => {}
        }
        options.entry(from).or_default().push(entry.item);
    }
    let sources: BTreeSet<_> = cold.iter().map(|&(_, from, _)| from).collect();
    if cold
        .iter()
        .any(|(.., planned)| sources.contains(&planned.node))
    {
        return;
    }
    let mut places = BTreeMap::<NodeId, usize>::new();
    for (.., planned) in &cold {
        *places.entry(planned.node).or_default() += 1;
    }
    let mut take = |node| {
        places
            .get_mut(&node)
            .filter(|left| **left > 0)
            .map(|left| *left -= 1)
            .is_some()
    };

    let (mut chosen, mut unmatched) = (BTreeMap::new(), Vec::new());
    for (item, from, planned) in &cold {
        // An option that is passed over has no standby on a node with a place left, and places never come back.
        let options = options.entry(*from).or_default();
        let warm = std::iter::from_fn(|| options.pop())
            .find_map(|other| Some((other, standbys(other).find(|&node| take(node))?)));
        match warm {
            Some((other, node)) => _ = chosen.insert(other, PlannedMove { node, ..*planned }),
            None => unmatched.push((*item, *from, *planned)),
        }
    }
    if chosen.is_empty() {
        return;
    }
    for (_, from, planned) in unmatched {
        let mut others = cold
            .iter()
            .filter(|&&(_, source, _)| source == from)
            .map(|&(item, ..)| item);
        let item = others.find(|item| !chosen.contains_key(item));
        let mut targets = [planned.node]
            .into_iter()
            .chain(cold.iter().map(|(.., other)| other.node));
        let node = targets.find(|&node| take(node));
        chosen.extend(item.zip(node.map(|node| PlannedMove { node, ..planned })));
    }
    for &(item, ..) in &cold {
        view.moves_mut().set(id, item, None);
    }
    for (item, planned) in chosen {
        view.moves_mut().set(id, item, Some(planned));
    }
}
