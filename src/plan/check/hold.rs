//! Holds back the rebuilding of lost readers and segments whose node is expected back, for as long
//! as another replica serves their channel.

use std::collections::BTreeMap;

use super::item_set::{ItemSet, Requirement, Wait};
use crate::model::ReplicaId;
use crate::plan::view::ClusterView;
use crate::state::placement::{Collection, Reason, Replica, Slot};

/// What a slot that has lost its node waits for, if that node is expected back.
pub(super) fn awaited(view: &ClusterView, slot: &Slot) -> Option<Wait> {
    let home = slot.home.map(|home| home.node);
    let restarting = home.filter(|&home| view.placement().meta.in_grace(home));
    match restarting.filter(|_| slot.target().is_none() && slot.failure.is_none()) {
        Some(home) => Some(Wait::Restart(home)),
        None => awaited_zone(view, slot),
    }
}

fn awaited_zone(view: &ClusterView, slot: &Slot) -> Option<Wait> {
    let node = slot.last.as_ref().filter(|_| slot.target().is_none())?.node;
    let in_lost_zone = view.lost_zones().awaited().contains(node);
    in_lost_zone.then_some(Wait::Zone(node))
}

/// Whether a replica other than `replica` has a complete route for `channel`. A node that is only
/// unreachable still counts, since all are to a new leader.
pub(super) fn has_other_route(
    view: &ClusterView,
    collection: &Collection,
    replica: ReplicaId,
    channel: u32,
) -> bool {
    let mut others = collection.replicas.keys().filter(|&&id| id != replica);
    others.any(|&id| (view.placement().live_route(collection, id, channel)).is_some())
}

/// Marks the set's entries that are not to be rebuilt yet.
pub(super) fn apply(view: &ClusterView, collection: &Collection, set: &mut ItemSet) {
    let Some(replica) = set.replica else { return };
    let mut served = BTreeMap::new();
    for entry in set
        .entries
        .iter_mut()
        .filter(|entry| entry.target.is_none())
    {
        let channel = entry.item.channel();
        let is_served = || has_other_route(view, collection, replica, channel);
        if !matches!(
            entry.needs,
            Requirement::Ignore | Requirement::Node(_, Reason::Return)
        ) && let Some(slot) = collection.slots.get(&entry.item)
            && let Some(wait) = awaited(view, slot)
            && *served.entry(channel).or_insert_with(is_served)
        {
            entry.needs = Requirement::Wait(wait);
        }
    }
}

/// Whether the replica has lost a zone, and none of what it lost has to be rebuilt yet.
pub(crate) fn waits_for_zone(
    view: &ClusterView,
    collection: &Collection,
    replica: &Replica,
) -> bool {
    if replica.former.intersection_len(view.lost_zones().awaited()) == 0 {
        return false;
    }
    let mut slots = collection.replica_slots(replica.id);
    slots.any(|(_, slot)| awaited_zone(view, slot).is_some())
        && collection
            .routed_channels()
            .all(|channel| has_other_route(view, collection, replica.id, channel))
}
