//! Whether other nodes could take over a stopping node's reads. It shares no code with the planner,
//! which it is used to check, and says yes only in the clear cases.

use std::collections::BTreeMap;

use crate::chaos::history::Channel;
use crate::model::{Checker, Kind, Name};
use crate::state::Placement;
use crate::state::placement::{Collection, Item, NodeId};

/// The channels for which every copy on `node` could move to another node, in both `states`.
pub(super) fn channels(node: &Name, states: [&Placement; 2]) -> Vec<Channel> {
    let mut channels = BTreeMap::new();
    for placement in states {
        let Some(node) = placement.node_record(node.as_str()) else {
            return Vec::new();
        };
        let held = placement.held_by(node.id);
        for (_, held) in held.filter(|(_, held)| !held.item.is_owner()) {
            let Some(collection) = placement.collection(held.collection) else {
                continue;
            };
            let channel = Channel::new(collection.name(), held.item.channel());
            *channels.entry(channel).or_insert(true) &=
                has_other_node(placement, collection, held.item, node.id);
        }
    }
    channels.retain(|_, replaceable| *replaceable);
    channels.into_keys().collect()
}

fn has_other_node(
    placement: &Placement,
    collection: &Collection,
    item: Item,
    from: NodeId,
) -> bool {
    let Some(replica) = item.replica().and_then(|id| collection.replicas.get(&id)) else {
        return false;
    };
    let mut nodes = placement.nodes.values();
    // Readers belong on streaming nodes, where there are any.
    let streams =
        item.kind() == Kind::Reader && placement.nodes.values().any(|node| node.is_streaming());
    let checkers_run = Checker::ALL
        .iter()
        .all(|&checker| placement.meta.runs(checker));
    checkers_run
        && !streams
        && !replica.retiring
        && nodes.any(|node| {
            node.id != from
                && replica.rw.contains(node.id)
                && node.group.as_ref() == Some(&replica.group)
                && node.takes_work()
                && (node.spec.ranges || !collection.is_elastic())
                && node.spec.max_rows.is_none()
                && node.spec.resources.is_empty()
        })
}
