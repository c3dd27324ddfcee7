//! The `channel` checker: an owner for every channel, and a reader for it in every replica.

use crate::plan::balance::Mobility;
use crate::plan::planner_state::PlannerState;
use crate::plan::roster::Pool;
use crate::plan::spread::{Assessor, Entry, Findings, Need, Spread};
use crate::state::placement::{Collection, Item, NodeId, Reason, Slot};

pub(in crate::plan) fn owners(planner_state: &PlannerState, collection: &Collection) -> Findings {
    let allowed = &planner_state.roster.data;
    let open = planner_state.open_for(collection.id(), allowed);
    let assessor = Assessor {
        planner_state,
        collection,
        allowed,
        open: &open,
    };
    let mut steps = Vec::new();
    let items = (0..collection.info.channels).map(|channel| Item::Owner { channel });
    let entries = items
        .map(|item| assessor.assess(item, 0, collection.slots.get(&item), &mut steps))
        .collect();
    let spread = Spread {
        collection: collection.id(),
        replica: None,
        pool: Pool::Owners,
        open,
        entries,
        limited_by_pool: false,
    };
    Findings {
        spreads: vec![spread],
        steps,
    }
}

pub(in crate::plan) fn readers(planner_state: &PlannerState, collection: &Collection) -> Findings {
    let mut findings = Findings::default();
    for replica in collection
        .replicas
        .values()
        .filter(|replica| !replica.retiring)
    {
        let allowed = replica
            .rw
            .union(&replica.rw_streaming)
            .intersection(&planner_state.roster.staying);
        let usable = planner_state.open_for(collection.id(), &allowed);
        let streaming = usable.intersection(&replica.rw_streaming);
        let (pool, open) = match streaming.is_empty() {
            true => (Pool::Readers(replica.group.clone()), usable),
            false => (Pool::Streaming, streaming),
        };
        let assessor = Assessor {
            planner_state,
            collection,
            allowed: &allowed,
            open: &open,
        };
        let entries = (0..collection.info.channels).map(|channel| {
            let item = Item::Reader {
                replica: replica.id,
                channel,
            };
            let slot = collection.slots.get(&item);
            let mut entry = assessor.assess(item, 0, slot, &mut findings.steps);
            if pool == Pool::Streaming && slot.is_none_or(|slot| slot.pin.is_none()) {
                let on_ordinary_node = entry.target.is_some_and(|node| replica.rw.contains(node));
                steer(&assessor, &mut entry, slot, on_ordinary_node);
            }
            entry
        });
        let entries = entries.collect();
        findings.spreads.push(Spread {
            collection: collection.id(),
            replica: Some(replica.id),
            pool,
            open,
            entries,
            limited_by_pool: false,
        });
    }
    findings
}

/// Sends a reader to its channel's owner if that is a streaming node of the replica, and else off
/// any ordinary node. The balancer sees such a reader as fixed.
fn steer(assessor: &Assessor<'_>, entry: &mut Entry, slot: Option<&Slot>, on_ordinary_node: bool) {
    let owner =
        owner_of(assessor, entry.item.channel()).filter(|&node| assessor.open.contains(node));
    entry.need = match (&entry.need, owner) {
        (Need::Nothing(_), Some(owner)) if entry.target == Some(owner) => {
            Need::Nothing(Mobility::Fixed)
        }
        // It is served, and its last move has failed too recently for another.
        (Need::Nothing(Mobility::Fixed), _) => return,
        (Need::Nothing(_), Some(owner)) => Need::Node(owner, Reason::Streaming),
        (Need::Nothing(_), None) if on_ordinary_node => match slot {
            Some(slot) => assessor.any_node(entry, slot, Reason::Streaming),
            None => return,
        },
        (&Need::AnyNode { reason, .. }, Some(owner))
            if !slot.is_some_and(|slot| assessor.failed_on(entry.item, slot, owner)) =>
        {
            Need::Node(owner, reason)
        }
        _ => return,
    };
}

/// A reader follows an owner's move only once that has succeeded, unless the owner has to go.
pub(in crate::plan) fn owner_of(assessor: &Assessor<'_>, channel: u32) -> Option<NodeId> {
    let (planner_state, item) = (assessor.planner_state, Item::Owner { channel });
    let slot = assessor.collection.slots.get(&item);
    let active = slot.and_then(Slot::active).map(|owner| owner.node);
    active
        .filter(|&node| planner_state.roster.data.contains(node))
        .or_else(|| {
            Some(
                planner_state
                    .agenda
                    .get(assessor.collection.id(), item)?
                    .node,
            )
        })
        .or_else(|| Some(slot?.target()?.node))
}
