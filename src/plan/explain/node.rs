//! Explains a node: its state, what it holds, and what its drain waits for.

use std::collections::BTreeSet;

use super::blockers::collection_blockers;
use super::bounds::describe_node_bounds;
use super::items::item_blockers;
use super::load::describe_node_load;
use super::replicas::replica_blockers;
use super::restarts::explain_restart;
use super::standbys::standby_blockers;
use super::text::{MAX_LISTED, counted};
use crate::plan::check;
use crate::plan::dirty::DirtySets;
use crate::plan::rules::{self, crash_loop, failing_collection, unreachable};
use crate::plan::view::ClusterView;
use crate::state::placement::{Collection, Node, NodeId};

pub(super) fn explain_node(view: &ClusterView, dirty: &DirtySets, node: &Node) -> Vec<String> {
    let (placement, id) = (view.placement(), node.id);
    let mut exclusions = rules::exclusions(view, node).into_iter();
    let state = exclusions.next();
    let state = state
        .as_deref()
        .unwrap_or(match view.health().unreachable().contains(id) {
            true => unreachable::REASON,
            false => "is up, and takes work",
        });
    let mut sentences = vec![format!("node {} {state}", node.name())];
    sentences.extend(exclusions.map(|reason| format!("it {reason}")));
    if node.is_up() && node.is_draining() {
        sentences.extend(explain_drain(view, dirty, id));
    } else {
        sentences.extend(crash_loop::describe(view, id));
        let failing = view.backoff().failing_on(id, view.now()).into_iter();
        let failing = failing.filter_map(|id| placement.collection(id));
        let failing = failing.map(|c| format!("it {}", failing_collection::reason(c)));
        sentences.extend(failing.take(MAX_LISTED));
    }
    sentences.extend(explain_restart(view, node));
    sentences.push(match &node.group {
        Some(group) => format!("it is in group {group}"),
        None if node.is_streaming() => {
            "it is a streaming node, which takes readers and no segments, and joins no group".into()
        }
        None if node.spec.roles.query => "it has yet to join a group".to_owned(),
        None => "it lacks the role query, so it takes no readers or segments".to_owned(),
    });
    sentences.extend(placement.zone_of(node).map(|zone| match zone {
        "" => "it lacks the label that spread-by names, and is in one zone with the others that lack it".to_owned(),
        zone => format!("it is in zone {zone}"),
    }));
    let totals = placement.totals(id);
    let limit = rules::row_limit(node).map(|(max, _)| format!(", of at most {max}"));
    sentences.push(format!(
        "it has {}, {} and {}, with {}{}",
        counted(totals.owners, "owner"),
        counted(totals.readers, "reader"),
        counted(totals.segments, "segment"),
        counted(totals.rows, "row"),
        limit.unwrap_or_default()
    ));
    sentences.extend(describe_node_load(view, node));
    sentences.extend(describe_node_bounds(view, node));
    if totals.standbys > 0 {
        sentences.push(format!("it has {}", counted(totals.standbys, "standby")));
    }
    if !node.spec.roles.data {
        sentences.push("it lacks the role data, so it owns no channels".to_owned());
    }
    let (loading, max) = (totals.loading, placement.meta.settings.max_loads_per_node);
    if loading > 0 {
        sentences.push(format!(
            "it is loading {loading}, and max-loads-per-node is {max}"
        ));
    }
    sentences
}

fn explain_drain(view: &ClusterView, dirty: &DirtySets, node: NodeId) -> Vec<String> {
    let placement = view.placement();
    let mut sentences = vec![match placement.held_by(node).count() as u64 {
        0 => "the drain is complete".to_owned(),
        _ if view.nodes().staying().contains(node) => {
            "nothing leaves it while the node checker is disabled".to_owned()
        }
        left => format!("the drain has {} left", counted(left, "assignment")),
    }];
    let ids = BTreeSet::from_iter(placement.held_by(node).map(|(_, held)| held.collection));
    let collections = ids.into_iter().filter_map(|id| placement.collection(id));
    for collection in collections.take(MAX_LISTED) {
        let blockers = match collection.info.dropped {
            true => collection_blockers(view, dirty, collection, None).into_iter(),
            false => drain_blockers(view, collection, node).into_iter(),
        };
        sentences.extend(blockers.map(|sentence| format!("{}: {sentence}", collection.name())));
    }
    sentences
}

/// What keeps the collection's items on a draining node.
fn drain_blockers(view: &ClusterView, collection: &Collection, node: NodeId) -> Vec<String> {
    let mut sentences = item_blockers(view, collection, Some(node), None);
    let mut owners = collection.owner_slots();
    if owners.any(|(_, slot)| slot.standbys().any(|standby| standby.node == node)) {
        sentences.extend(standby_blockers(view, collection));
    }
    if let Some(replica) = collection.replicas.values().find(|r| r.ro.contains(node))
        && !replica.retiring
        && replica.rw.intersection(view.nodes().working()).is_empty()
        && let Some(sibling) = check::node::recovering_sibling(view, collection, replica.id)
    {
        sentences.push(format!(
            "replica {} releases nothing without a replacement while replica {} is loading or releasing",
            replica.id.0, sibling.0
        ));
    }
    sentences.extend(replica_blockers(view, collection));
    sentences
}
