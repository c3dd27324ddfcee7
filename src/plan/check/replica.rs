//! The `replica` checker: creates, regroups and retires replicas, and keeps their node sets.

use std::cmp::Reverse;

use super::serving::{is_complete, is_served_elsewhere};
use super::spread::Spread;
use super::{deal, sets};
use crate::model::{Name, ReplicaId};
use crate::plan::view::{ClusterView, DealtLoad, ZoneSet};
use crate::state::Placement;
use crate::state::placement::{Collection, Item, NodeSet, Reason, Replica, Step};

/// Returns the steps and, if it got as far as the node sets, the load that they put on each zone.
pub(crate) fn check(view: &ClusterView, collection: &Collection) -> (Vec<Step>, Option<DealtLoad>) {
    let current = || collection.replicas.values().map(|replica| &**replica);
    let mut replicas: Vec<Replica> = current().cloned().collect();
    let mut reason = Reason::NodeSets;
    if !has_wanted_replicas(view.placement(), collection) {
        configure(view, collection, &mut replicas);
        if !replicas.iter().eq(current()) {
            reason = Reason::LoadConfig;
        }
    }
    // A node leaves one replica in one decision, and joins another in the next.
    if reason == Reason::NodeSets {
        let steps = clean_up(view, collection);
        if !steps.is_empty() {
            return (steps, None);
        }
    }
    let mut load = None;
    if !view.join_window_open() {
        let deal = deal::deal(view, collection, &Vec::from_iter(&replicas));
        sets::split(view, collection, deal.as_ref(), &mut replicas);
        if deal.is_some() && reason == Reason::NodeSets {
            reason = Reason::Zones;
        }
        load = Some(deal.map(|deal| deal.load).unwrap_or_default());
    }
    replicas.retain(|new| (collection.replicas.get(&new.id)).is_none_or(|old| **old != *new));
    let changed = replicas.into_iter().map(Box::new);
    let steps = changed.map(|replica| Step::SetReplica { replica, reason });
    (steps.collect(), load)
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

pub(crate) fn has_wanted_replicas(placement: &Placement, collection: &Collection) -> bool {
    let mut groups: Vec<_> = collection.replicas.values().map(|r| &r.group).collect();
    groups.sort_unstable();
    collection.replicas.values().all(|r| !r.retiring)
        && groups.into_iter().eq(&wanted_groups(placement, collection))
}

pub(crate) fn is_reshaping(placement: &Placement, collection: &Collection) -> bool {
    let mut replicas = collection.replicas.values();
    replicas.any(|replica| !replica.ro.is_empty() || !replica.ro_streaming.is_empty())
        || !has_wanted_replicas(placement, collection)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Readiness {
    Serving,
    Loading,
    Empty,
}

/// Makes `replicas` match the wanted count and groups. It keeps those that are furthest loaded, in
/// their own groups if possible. A retiring replica is kept too if it is further than another, so
/// that none waits to hand over to a replica that cannot load. Between equals, it keeps those in
/// different zones.
fn configure(view: &ClusterView, collection: &Collection, replicas: &mut Vec<Replica>) {
    let mut groups = wanted_groups(view.placement(), collection);
    let zones_of = |replica: &Replica| view.zones().zones_of(&replica.nodes());
    let mut kept_zones = ZoneSet::new();
    let mut candidates = Vec::from_iter(replicas.iter_mut().map(|replica| {
        let slots = collection.replica_slots(replica.id);
        let served = slots.filter(|(_, slot)| slot.serving().is_some()).count();
        (readiness(collection, replica.id), served, replica)
    }));
    let mut displaced = Vec::new();
    while displaced.len() < groups.len() {
        let best = (0..candidates.len()).min_by_key(|&position| {
            let (readiness, served, replica) = &candidates[position];
            let must_regroup = !groups.contains(&replica.group);
            let shares_zone = !zones_of(replica).is_disjoint(&kept_zones);
            (
                *readiness,
                replica.retiring,
                shares_zone,
                must_regroup,
                Reverse(*served),
            )
        });
        let Some(position) = best else { break };
        let (.., replica) = candidates.remove(position);
        replica.retiring = false;
        kept_zones.extend(zones_of(replica));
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
    let mut slots = collection.replica_slots(replica);
    if is_complete(collection, replica) {
        Readiness::Serving
    } else if slots.any(|(_, slot)| slot.target().is_some()) {
        Readiness::Loading
    } else {
        Readiness::Empty
    }
}

/// Releases what retiring replicas can do without, and removes emptied nodes and replicas.
fn clean_up(view: &ClusterView, collection: &Collection) -> Vec<Step> {
    let mut steps = Vec::new();
    for replica in collection.replicas.values() {
        let ro = replica.ro.union(&replica.ro_streaming);
        if ro.is_empty() && !replica.retiring {
            continue;
        }
        let slots = collection.replica_slots(replica.id);
        let assignments = slots.flat_map(|(_, slot)| &slot.assignments);
        let occupied: NodeSet = assignments.map(|assignment| assignment.node).collect();
        if replica.retiring && occupied.is_empty() {
            steps.push(Step::RemoveReplica {
                replica: replica.id,
            });
            continue;
        }
        if !ro.difference(&occupied).is_empty() {
            let replica = Box::new(Replica {
                ro: replica.ro.intersection(&occupied),
                ro_streaming: replica.ro_streaming.intersection(&occupied),
                ..(**replica).clone()
            });
            steps.push(Step::SetReplica {
                replica,
                reason: Reason::Drain,
            });
        }
        if replica.retiring {
            let (items, reason) = (releasable(view, collection, replica.id), Reason::Unwanted);
            steps.extend(items.map(|item| Step::Retire { item, reason }));
        }
    }
    steps
}

/// Readers come first, so that a route ends before any of its segments goes.
fn releasable<'a>(
    view: &'a ClusterView,
    collection: &'a Collection,
    replica: ReplicaId,
) -> impl Iterator<Item = Item> + 'a {
    let mut by_channel = std::collections::BTreeMap::new();
    let mut spread = Spread::of(view, collection);
    let slots = collection.replica_slots(replica);
    let held = slots.filter(|(_, slot)| slot.target().is_some());
    held.map(|(&item, _)| item).filter(move |item| {
        let channel = item.channel();
        *by_channel.entry(channel).or_insert_with(|| {
            collection.complete_route(replica, channel).is_none()
                || (is_served_elsewhere(view, collection, replica, channel)
                    && !spread
                        .as_mut()
                        .is_some_and(|s| s.is_still_needed(replica, channel)))
        })
    })
}
