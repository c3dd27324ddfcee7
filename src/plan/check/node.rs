//! The `node` checker's hard cases: a node that returns with its copies, and a node that has to
//! be emptied although nothing can take its place. The plain case needs no code of its own: the
//! drain rule evicts whatever a draining node holds.

use std::collections::BTreeMap;

use super::item_set::Entry;
use super::serving::{is_complete, is_served_elsewhere, siblings};
use super::spread::Spread;
use crate::model::{Amounts, Kind, ReplicaId};
use crate::plan::rules;
use crate::plan::view::{ClusterView, Pool};
use crate::state::placement::{
    Assignment, Collection, Item, Node, NodeId, NodeSet, Phase, Reason, Replica, Slot, Step,
};

/// Adopts the orphans that returning nodes still have, where no other copy serves yet.
pub(crate) fn adopt(view: &ClusterView, collection: &Collection) -> Vec<Step> {
    if !(collection.last_holders()).any(|node| view.orphans().contains_key(&node)) {
        return Vec::new();
    }
    let replicas = collection.replicas.keys();
    let slots = replicas.flat_map(|&replica| collection.replica_slots(replica));
    let steps = slots.filter_map(|(&item, slot)| {
        let (replica, node) = adoptable(view, collection, item, slot)?;
        replica.contains(node).then_some(Step::Adopt { item, node })
    });
    steps.collect()
}

/// The room that a node's orphans take. The state counts them only once they are adopted.
#[derive(Debug, Default)]
pub(crate) struct Orphaned {
    pub rows: u64,
    pub uses: Amounts,
}

/// The room of the node's orphans that may yet be adopted. It is empty for a node that has no limit.
pub(crate) fn orphaned(view: &ClusterView, node: NodeId) -> Orphaned {
    let mut taken = Orphaned::default();
    let has_limit =
        |node: &Node| rules::row_limit(node).is_some() || !node.spec.resources.is_empty();
    if !view.orphans().contains_key(&node) || !view.nodes().get(node).is_some_and(has_limit) {
        return taken;
    }
    for (id, item) in view.arrivals().lost(node) {
        if let Some(collection) = view.placement().collection(id)
            && let Some(slot) = collection.slots.get(&item)
            && adoptable(view, collection, item, slot).is_some()
        {
            let rows = collection.segment(item).map_or(0, |segment| segment.rows);
            taken.rows = taken.rows.saturating_add(rows);
            if let Some(uses) = view.uses(collection, item) {
                taken.uses.add(&uses);
            }
        }
    }
    taken
}

/// The item's replica, and the node whose orphan is adopted as soon as it is in that replica.
fn adoptable<'a>(
    view: &ClusterView,
    collection: &'a Collection,
    item: Item,
    slot: &Slot,
) -> Option<(&'a Replica, NodeId)> {
    let last = slot.last.as_deref()?;
    let replica: &Replica = collection.replicas.get(&item.replica()?)?;
    let wanted = |segment| collection.wants(replica.id, item.channel(), segment);
    let may_adopt = !replica.retiring
        && view.orphans().get(&last.node)?.contains(&last.id)
        && collection.segment(item).is_none_or(wanted)
        && collection.suits_code_of(view.nodes().get(last.node)?)
        && view.nodes().staying().contains(last.node)
        && slot.serving().is_none()
        && slot.on(last.node).is_none();
    may_adopt.then_some((replica, last.node))
}

/// An item that should leave its node, and for which the solver found no other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StuckItem {
    item: Item,
    node: NodeId,
}

impl StuckItem {
    pub(crate) fn of(entry: &Entry) -> Option<Self> {
        let (item, node) = (entry.item, entry.target?);
        (entry.reason_to_move()? == Reason::Drain).then_some(Self { item, node })
    }
}

#[derive(Debug, Default)]
pub(crate) struct StuckResult {
    pub steps: Vec<Step>,
    /// The draining nodes that hold stuck items which waiting will not free.
    pub stranded: BTreeMap<Kind, NodeSet>,
}

impl StuckResult {
    fn strand(&mut self, stuck: &StuckItem) {
        let nodes = self.stranded.entry(stuck.item.kind()).or_default();
        nodes.insert(stuck.node);
    }
}

/// Lets one replica release without a replacement, where another replica serves the channel.
pub(crate) fn release_stuck<'a>(
    view: &ClusterView,
    collection: &Collection,
    stuck: impl Iterator<Item = &'a StuckItem>,
) -> StuckResult {
    let mut result = StuckResult::default();
    let mut by_replica: BTreeMap<Option<ReplicaId>, Vec<StuckItem>> = BTreeMap::new();
    for &stuck in stuck {
        let replica = stuck.item.replica();
        by_replica.entry(replica).or_default().push(stuck);
    }
    for (replica, stuck) in by_replica {
        let draining = |stuck: &StuckItem| !view.nodes().staying().contains(stuck.node);
        let Some(replica) = replica.and_then(|replica| collection.replicas.get(&replica)) else {
            if view.health().unreachable_for_owners().is_empty()
                && !may_yet_report(view, view.nodes().members(&Pool::Owners))
            {
                let stranded = stuck.iter().filter(|stuck| draining(stuck));
                stranded.for_each(|stuck| result.strand(stuck));
            }
            continue;
        };
        // Releases are judged by the present routes, so only one replica releases per decision.
        if !result.steps.is_empty()
            || !view
                .health()
                .unreachable_for_replicas(collection)
                .is_empty()
            || expects_a_node(view, collection, replica)
            || recovering_sibling(view, collection, replica.id).is_some()
        {
            continue;
        }
        let needed = match replica.rw.is_empty() {
            true => sibling_nodes(view, collection, replica.id),
            false => NodeSet::default(),
        };
        let must_go = |stuck: &&StuckItem| draining(stuck) || needed.contains(stuck.node);
        // A zone that can be lost stays so, unless the replica has no zone left to go to.
        let has_zone = !replica.rw.is_empty() || is_being_given_a_zone(view, collection, replica);
        let mut spread = Spread::of(view, collection).filter(|_| has_zone);
        let waits = may_yet_report(view, &replica.rw.union(&replica.rw_streaming));
        let mut channels = BTreeMap::new();
        for stuck in stuck.iter().filter(must_go) {
            let channel = stuck.item.channel();
            let &mut (elsewhere, here) = channels.entry(channel).or_insert_with(|| {
                let needed = |spread: &mut Spread| spread.avoids_a_zone_alone(replica.id, channel);
                (
                    is_served_elsewhere(view, collection, replica.id, channel)
                        && !spread.as_mut().is_some_and(needed),
                    collection.complete_route(replica.id, channel).is_some(),
                )
            });
            // Two incomplete replicas that wait for each other's nodes would never serve.
            if elsewhere || (!here && !draining(stuck)) {
                result.steps.push(Step::Retire {
                    item: stuck.item,
                    reason: Reason::NoTarget,
                });
            } else if draining(stuck) && !waits {
                result.strand(stuck);
            }
        }
    }
    result
}

/// Whether one of `nodes` takes work and is unreachable. Nothing else waits for a node that keeps dying, but it is the
/// last resort. The stopping worker's drain timeout bounds the wait.
fn may_yet_report(view: &ClusterView, nodes: &NodeSet) -> bool {
    let unreachable = nodes.intersection(view.health().unreachable());
    unreachable.intersection_len(view.nodes().working()) > 0
}

/// Whether a sibling is emptying a node that `replica`, which has none that takes work, will get.
fn expects_a_node(view: &ClusterView, collection: &Collection, replica: &Replica) -> bool {
    let group = view.nodes().group(&replica.group);
    let mut siblings = collection.replicas.values().filter(|r| r.id != replica.id);
    replica.rw.intersection(view.nodes().working()).is_empty()
        && siblings.any(|sibling| {
            let mut leaving = sibling.ro.union(&sibling.ro_streaming).intersection(group);
            // A node is not being emptied if it holds an item with no running or pending move.
            let slots = collection.replica_slots(sibling.id);
            let unplanned =
                slots.filter(|&(&item, _)| view.moves().get(collection.id(), item).is_none());
            unplanned
                .filter_map(|(_, slot)| slot.target())
                .for_each(|target| leaving.remove(target.node));
            !leaving.is_empty()
        })
}

/// Whether a sibling that has rw nodes is emptying a working node of `replica`'s group, which `replica` may then get.
fn is_being_given_a_zone(view: &ClusterView, collection: &Collection, replica: &Replica) -> bool {
    let group = view.nodes().group(&replica.group);
    let working_nodes = group.intersection(view.nodes().working());
    siblings(collection, replica.id)
        .any(|sibling| !sibling.rw.is_empty() && sibling.ro.intersection_len(&working_nodes) > 0)
}

/// Another replica that has a gap in its routes and is busy releasing or loading. A load that has
/// failed or timed out may never end, so it is not waited for.
pub(crate) fn recovering_sibling(
    view: &ClusterView,
    collection: &Collection,
    replica: ReplicaId,
) -> Option<ReplicaId> {
    let in_progress = |assignment: &Assignment| match assignment.phase {
        Phase::Serving => false,
        Phase::Loading => !view.slow_loads().timed_out(assignment),
        _ => true,
    };
    siblings(collection, replica)
        .map(|sibling| sibling.id)
        .find(|&sibling| {
            let slots = collection.replica_slots(sibling);
            let mut healthy = slots.filter(|(_, slot)| slot.failure.is_none());
            healthy.any(|(_, slot)| slot.assignments.iter().any(in_progress))
                && !is_complete(collection, sibling)
        })
}

/// The nodes in the other replicas' groups. Any other node can keep serving, as no replica needs it.
fn sibling_nodes(view: &ClusterView, collection: &Collection, replica: ReplicaId) -> NodeSet {
    siblings(collection, replica).fold(NodeSet::default(), |nodes, sibling| {
        nodes.union(view.nodes().group(&sibling.group))
    })
}
