//! The `node` checker's hard cases: a node that returns with its copies, and a node that has to
//! be emptied although nothing can take its place. The plain case needs no code of its own: the
//! roster leaves a draining node out, so whatever it holds needs another.

use std::collections::BTreeMap;

use super::replica::{is_complete, is_served_elsewhere};
use crate::model::{Kind, ReplicaId};
use crate::plan::Observations;
use crate::plan::planner_state::PlannerState;
use crate::state::placement::{
    Assignment, Collection, Item, NodeId, NodeSet, Phase, Reason, Replica, Step,
};

/// Takes back the copies that returning nodes still have, where nothing serves them yet.
pub(in crate::plan) fn adopt(
    planner_state: &PlannerState,
    seen: &Observations,
    collection: &Collection,
) -> Vec<Step> {
    let mut steps = Vec::new();
    for replica in collection
        .replicas
        .values()
        .filter(|replica| !replica.retiring)
    {
        for (&item, slot) in collection.replica_slots(replica.id) {
            let Some(last) = slot.last.as_deref() else {
                continue;
            };
            let wanted = collection
                .segment(item)
                .is_none_or(|segment| collection.wants(replica.id, item.channel(), segment));
            if seen
                .orphans
                .get(&last.node)
                .is_some_and(|orphans| orphans.contains(&last.id))
                && wanted
                && replica.contains(last.node)
                && planner_state.roster.staying.contains(last.node)
                && slot.serving().is_none()
                && slot.on(last.node).is_none()
            {
                steps.push(Step::Adopt {
                    item,
                    node: last.node,
                });
            }
        }
    }
    steps
}

/// An item that should leave its node, and for which the solver found no other.
#[derive(Clone, Copy, Debug)]
pub(in crate::plan) struct Stuck {
    pub item: Item,
    pub node: NodeId,
}

#[derive(Debug, Default)]
pub(in crate::plan) struct Verdict {
    pub steps: Vec<Step>,
    /// Draining nodes whose stuck items no waiting will help.
    pub stranded: BTreeMap<Kind, NodeSet>,
}

impl Verdict {
    fn strand(&mut self, stuck: &Stuck) {
        self.stranded
            .entry(stuck.item.kind())
            .or_default()
            .insert(stuck.node);
    }
}

/// Lets one replica release without a replacement, where another answers for the channel.
pub(in crate::plan) fn unstick(
    planner_state: &PlannerState,
    collection: &Collection,
    stuck: &[Stuck],
) -> Verdict {
    let mut verdict = Verdict::default();
    let mut by_replica: BTreeMap<Option<ReplicaId>, Vec<Stuck>> = BTreeMap::new();
    for &stuck in stuck {
        by_replica
            .entry(stuck.item.replica())
            .or_default()
            .push(stuck);
    }
    for (replica, stuck) in by_replica {
        let draining = |stuck: &Stuck| !planner_state.roster.staying.contains(stuck.node);
        let Some(replica) = replica.and_then(|replica| collection.replicas.get(&replica)) else {
            if planner_state.out_of_touch_for_owners().is_empty() {
                stuck
                    .iter()
                    .filter(|stuck| draining(stuck))
                    .for_each(|stuck| verdict.strand(stuck));
            }
            continue;
        };
        // Each release is judged by the routes as they stand, so a decision has one replica's at most.
        if !verdict.steps.is_empty()
            || !planner_state
                .out_of_touch_for_replicas(collection)
                .is_empty()
            || a_node_is_coming(planner_state, collection, replica)
            || mending_sibling(planner_state, collection, replica.id).is_some()
        {
            continue;
        }
        let coveted = if replica.rw.is_empty() {
            coveted(planner_state, collection, replica.id)
        } else {
            NodeSet::default()
        };
        let mut channels = BTreeMap::new();
        for stuck in stuck
            .iter()
            .filter(|stuck| draining(stuck) || coveted.contains(stuck.node))
        {
            let channel = stuck.item.channel();
            let &mut (elsewhere, here) = channels.entry(channel).or_insert_with(|| {
                (
                    is_served_elsewhere(planner_state, collection, replica.id, channel),
                    collection.complete_route(replica.id, channel).is_some(),
                )
            });
            // Two halves of replicas that wait for each other's nodes serve nobody.
            if elsewhere || (!here && !draining(stuck)) {
                verdict.steps.push(Step::Retire {
                    item: stuck.item,
                    reason: Reason::NoTarget,
                });
            } else if draining(stuck) {
                verdict.strand(stuck);
            }
        }
    }
    verdict
}

/// Whether a sibling is emptying a node that `replica`, which has none that takes work, will get.
fn a_node_is_coming(
    planner_state: &PlannerState,
    collection: &Collection,
    replica: &Replica,
) -> bool {
    let group = planner_state.roster.group(&replica.group);
    let mut siblings = collection
        .replicas
        .values()
        .filter(|sibling| sibling.id != replica.id);
    replica
        .rw
        .intersection(&planner_state.roster.working)
        .is_empty()
        && siblings.any(|sibling| {
            let mut leaving = sibling.ro.union(&sibling.ro_streaming).intersection(group);
            // What is neither on its way nor on the agenda is stuck as well.
            let slots = collection.replica_slots(sibling.id);
            let unplanned = slots
                .filter(|&(&item, _)| planner_state.agenda.get(collection.id(), item).is_none());
            unplanned
                .filter_map(|(_, slot)| slot.target())
                .for_each(|target| leaving.remove(target.node));
            !leaving.is_empty()
        })
}

/// Another replica that has a gap in its routes and is busy releasing or loading. A load that has
/// failed or hangs may never end, so it is not waited for.
pub(in crate::plan) fn mending_sibling(
    planner_state: &PlannerState,
    collection: &Collection,
    replica: ReplicaId,
) -> Option<ReplicaId> {
    let under_way = |assignment: &Assignment| match assignment.phase {
        Phase::Serving => false,
        Phase::Loading => assignment.id.0 > planner_state.hung_up_to,
        _ => true,
    };
    let siblings = collection
        .replicas
        .values()
        .filter(|sibling| sibling.id != replica && !sibling.retiring);
    siblings.map(|sibling| sibling.id).find(|&sibling| {
        let mut sound = collection
            .replica_slots(sibling)
            .filter(|(_, slot)| slot.failure.is_none());
        sound.any(|(_, slot)| slot.assignments.iter().any(under_way))
            && !is_complete(collection, sibling)
    })
}

/// The nodes that the other replicas' groups have. Any other can go on serving at no one's cost.
fn coveted(planner_state: &PlannerState, collection: &Collection, replica: ReplicaId) -> NodeSet {
    let siblings = collection
        .replicas
        .values()
        .filter(|sibling| sibling.id != replica && !sibling.retiring);
    siblings.fold(NodeSet::default(), |nodes, sibling| {
        nodes.union(planner_state.roster.group(&sibling.group))
    })
}
