//! The `replica` checker: creates, regroups and retires replicas, and keeps their node sets.

use std::cmp::Reverse;

use super::sets;
use crate::model::{Name, ReplicaId};
use crate::plan::planner_state::PlannerState;
use crate::state::Placement;
use crate::state::placement::{Collection, Item, NodeSet, Reason, Replica, Step};

pub(in crate::plan) fn check(planner_state: &PlannerState, collection: &Collection) -> Vec<Step> {
    let mut replicas: Vec<Replica> = collection
        .replicas
        .values()
        .map(|replica| (**replica).clone())
        .collect();
    let mut reason = Reason::NodeSets;
    if !has_wanted_replicas(&planner_state.placement, collection) {
        configure(&planner_state.placement, collection, &mut replicas);
        if !replicas
            .iter()
            .eq(collection.replicas.values().map(|replica| &**replica))
        {
            reason = Reason::LoadConfig;
        }
    }
    // A node leaves one replica in one decision, and joins another in the next.
    if reason == Reason::NodeSets {
        let steps = clear_out(planner_state, collection);
        if !steps.is_empty() {
            return steps;
        }
    }
    if !planner_state.placement.meta.window_open {
        sets::split(planner_state, collection, &mut replicas);
    }
    replicas.retain(|replica| {
        collection
            .replicas
            .get(&replica.id)
            .is_none_or(|old| **old != *replica)
    });
    replicas
        .into_iter()
        .map(|replica| Step::SetReplica {
            replica: Box::new(replica),
            reason,
        })
        .collect()
}

/// The group of each replica that the collection should have, sorted.
fn wanted_groups(placement: &Placement, collection: &Collection) -> Vec<Name> {
    if !collection.info.loaded {
        return Vec::new();
    }
    let mut groups = placement.wanted(collection).group_of_each_replica();
    groups.sort_unstable();
    groups
}

pub(in crate::plan) fn has_wanted_replicas(placement: &Placement, collection: &Collection) -> bool {
    let mut groups: Vec<_> = collection
        .replicas
        .values()
        .map(|replica| &replica.group)
        .collect();
    groups.sort_unstable();
    collection
        .replicas
        .values()
        .all(|replica| !replica.retiring)
        && groups.into_iter().eq(&wanted_groups(placement, collection))
}

pub(in crate::plan) fn is_reshaping(placement: &Placement, collection: &Collection) -> bool {
    collection
        .replicas
        .values()
        .any(|replica| !replica.ro.is_empty() || !replica.ro_streaming.is_empty())
        || !has_wanted_replicas(placement, collection)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Readiness {
    Serving,
    Loading,
    Empty,
}

/// Keeps the readiest replicas, in their own groups where it can. A retiring one is taken back if
/// it is readier than one that stays, so none waits to hand over to a replica that can't load.
fn configure(placement: &Placement, collection: &Collection, replicas: &mut Vec<Replica>) {
    let mut groups = wanted_groups(placement, collection);
    let mut candidates: Vec<_> = replicas
        .iter_mut()
        .map(|replica| {
            let served = collection
                .replica_slots(replica.id)
                .filter(|(_, slot)| slot.serving().is_some())
                .count();
            (readiness(collection, replica.id), served, replica)
        })
        .collect();
    let mut displaced = Vec::new();
    while displaced.len() < groups.len() {
        let best = candidates
            .iter()
            .enumerate()
            .min_by_key(|(_, (readiness, served, replica))| {
                (
                    *readiness,
                    replica.retiring,
                    !groups.contains(&replica.group),
                    Reverse(*served),
                )
            });
        let Some((position, _)) = best else { break };
        let (.., replica) = candidates.remove(position);
        replica.retiring = false;
        match groups.iter().position(|group| *group == replica.group) {
            Some(position) => drop(groups.remove(position)),
            None => displaced.push(replica),
        }
    }
    for (.., replica) in candidates {
        replica.retiring = true;
    }
    let mut groups = groups.into_iter();
    for (replica, group) in displaced.into_iter().zip(groups.by_ref()) {
        replica.group = group;
    }
    let ids = (collection.info.last_replica.saturating_add(1)..u32::MAX).map(ReplicaId);
    replicas.extend(ids.zip(groups).map(|(id, group)| Replica::new(id, group)));
}

fn readiness(collection: &Collection, replica: ReplicaId) -> Readiness {
    if is_complete(collection, replica) {
        Readiness::Serving
    } else if collection
        .replica_slots(replica)
        .any(|(_, slot)| slot.target().is_some())
    {
        Readiness::Loading
    } else {
        Readiness::Empty
    }
}

pub(in crate::plan) fn is_complete(collection: &Collection, replica: ReplicaId) -> bool {
    (0..collection.info.channels)
        .all(|channel| collection.complete_route(replica, channel).is_some())
}

/// Whether a replica that is staying, other than `replica`, can answer for `channel` right now.
pub(in crate::plan) fn is_served_elsewhere(
    planner_state: &PlannerState,
    collection: &Collection,
    replica: ReplicaId,
    channel: u32,
) -> bool {
    let others = collection
        .replicas
        .values()
        .filter(|other| other.id != replica && !other.retiring);
    others
        .filter_map(|other| collection.complete_route(other.id, channel))
        .any(|route| {
            let mut nodes = route
                .segments
                .iter()
                .map(|&(_, node)| node)
                .chain([route.reader]);
            nodes.all(|node| !planner_state.unreachable.contains(node))
        })
}

/// Releases what retiring replicas can do without, and lets go of emptied nodes and replicas.
fn clear_out(planner_state: &PlannerState, collection: &Collection) -> Vec<Step> {
    let mut steps = Vec::new();
    for replica in collection.replicas.values() {
        let ro = replica.ro.union(&replica.ro_streaming);
        if ro.is_empty() && !replica.retiring {
            continue;
        }
        let assignments = collection
            .replica_slots(replica.id)
            .flat_map(|(_, slot)| &slot.assignments);
        let occupied: NodeSet = assignments.map(|assignment| assignment.node).collect();
        if replica.retiring && occupied.is_empty() {
            steps.push(Step::RemoveReplica {
                replica: replica.id,
            });
            continue;
        }
        if !ro.difference(&occupied).is_empty() {
            let (ro, ro_streaming) = (
                replica.ro.intersection(&occupied),
                replica.ro_streaming.intersection(&occupied),
            );
            let replica = Box::new(Replica {
                ro,
                ro_streaming,
                ..(**replica).clone()
            });
            steps.push(Step::SetReplica {
                replica,
                reason: Reason::Drain,
            });
        }
        if replica.retiring {
            steps.extend(
                dispensable(planner_state, collection, replica.id).map(|item| Step::Retire {
                    item,
                    reason: Reason::Unwanted,
                }),
            );
        }
    }
    steps
}

/// Readers come first, so that a route ends before any of its segments goes.
fn dispensable<'a>(
    planner_state: &'a PlannerState,
    collection: &'a Collection,
    replica: ReplicaId,
) -> impl Iterator<Item = Item> + 'a {
    let mut verdicts = vec![None; collection.info.channels as usize];
    let held = collection
        .replica_slots(replica)
        .filter(|(_, slot)| slot.target().is_some());
    held.map(|(&item, _)| item).filter(move |item| {
        let channel = item.channel();
        *verdicts[channel as usize].get_or_insert_with(|| {
            collection.complete_route(replica, channel).is_none()
                || is_served_elsewhere(planner_state, collection, replica, channel)
        })
    })
}
