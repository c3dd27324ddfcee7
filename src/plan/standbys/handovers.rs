//! Steers the balancer's moves of owners to their standbys.

use std::collections::{BTreeMap, BTreeSet};

use crate::plan::balance::Mobility;
use crate::plan::check::{ItemSet, Requirement};
use crate::plan::view::{ClusterView, PlannedMove};
use crate::state::placement::{Item, NodeId};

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
