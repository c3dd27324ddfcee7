//! What a replica is waiting for.

use super::zones;
use crate::model::{Checker, Kind};
use crate::plan::check;
use crate::plan::rules::{self, cordon};
use crate::plan::view::ClusterView;
use crate::state::Placement;
use crate::state::placement::{Collection, Item, NodeSet, Phase, Replica};

/// Why a replica with a gap in its routes is not loading, as far as the log shows. `None` if it is
/// loading, or is about to.
pub(crate) fn why_replica_waits(
    placement: &Placement,
    collection: &Collection,
    replica: &Replica,
) -> Option<String> {
    let view = &ClusterView::of(&placement.with_only_nodes_of(collection.info.service()));
    let missing = Missing::of(collection, replica);
    // Streaming nodes take no segments, so a replica that has only those still waits for a node.
    if replica.rw.is_empty() && (replica.rw_streaming.is_empty() || missing.smallest.is_some()) {
        return Some(why_no_nodes(view, collection, replica));
    }
    let mut slots = collection.replica_slots(replica.id);
    if slots.any(|(_, slot)| slot.target().is_some_and(|a| a.phase == Phase::Loading)) {
        return None;
    }
    if let Some(cause) = zones::why_replica_is_held(view, collection, replica) {
        return Some(cause);
    }
    let why_unplaced = |kind, nodes: &NodeSet, rows| {
        let eligible = rules::candidates(view, collection, kind, Some(replica)).eligible;
        (rules::why_blocked(view, collection, kind).map(str::to_owned))
            .or_else(|| cordon::why_all_excluded(view, nodes))
            .or_else(|| (eligible.is_empty()).then(|| rules::why_no_candidate(kind, "")))
            .or_else(|| {
                let limit = rules::why_full(view, &eligible, rows)?;
                Some(format!(
                    "a segment of {rows} rows fits under no node's {limit}"
                ))
            })
    };
    let all_rw = replica.rw.union(&replica.rw_streaming);
    let readers = (missing.readers).then(|| why_unplaced(Kind::Reader, &all_rw, 0));
    let segments = (missing.smallest).map(|rows| why_unplaced(Kind::Segment, &replica.rw, rows));
    // It waits only if nothing that it lacks can be placed.
    let causes: Option<Vec<_>> = readers.into_iter().chain(segments).collect();
    causes?.pop()
}

pub(super) fn replica_blockers(view: &ClusterView, collection: &Collection) -> Vec<String> {
    let (placement, mut sentences) = (view.placement(), Vec::new());
    if !check::replica::has_wanted_replicas(placement, collection) {
        if !view.runs(Checker::Replica) {
            sentences.push(
                "its replicas are not those that are wanted, and the replica checker is disabled"
                    .to_owned(),
            );
        } else if !collection.replicas.values().any(|replica| replica.retiring) {
            sentences.push("its replicas are about to change".to_owned());
        }
    }
    for replica in collection.replicas.values() {
        let (id, ro) = (replica.id.0, replica.ro.union(&replica.ro_streaming));
        if replica.retiring {
            let serves = |&c: &u32| placement.live_route(collection, replica.id, c).is_some();
            let state = match collection.routed_channels().find(serves) {
                Some(channel) => format!("serves channel {channel} until another replica does"),
                None => "its nodes are releasing it".to_owned(),
            };
            sentences.push(format!("replica {id} is retiring, and {state}"));
            continue;
        }
        if let Some(cause) = why_no_usable_node(view, collection, replica) {
            sentences.push(format!("replica {id} is waiting for nodes: {cause}"));
        }
        if !ro.is_empty() {
            let names = view.nodes().names(&ro);
            sentences.push(format!("replica {id} is emptying {names}"));
        }
    }
    sentences
}

/// For a replica that needs an rw node, and has none that takes work.
fn why_no_usable_node(
    view: &ClusterView,
    collection: &Collection,
    replica: &Replica,
) -> Option<String> {
    let needs_rw = replica.rw_streaming.is_empty() || !collection.segments.is_empty();
    if replica.rw.is_empty() && needs_rw {
        return Some(why_no_nodes(view, collection, replica));
    }
    let cause = cordon::why_all_excluded(view, &replica.rw)?;
    let missing = Missing::of(collection, replica);
    let streaming = replica.rw_streaming.intersection(view.nodes().working());
    (missing.smallest.is_some() || (missing.readers && streaming.is_empty())).then_some(cause)
}

/// Why a replica has been given no rw node.
fn why_no_nodes(view: &ClusterView, collection: &Collection, replica: &Replica) -> String {
    let (index, group) = (view.nodes(), &replica.group);
    let nodes = index.group(group).intersection(index.working()).len();
    let replicas = collection.replicas.values().filter(|r| !r.retiring);
    let replicas = replicas.filter(|other| other.group == *group).count();
    let mut checkers = [Checker::Replica, Checker::Group].into_iter();
    if view.join_window_open() {
        "nodes are still joining".to_owned()
    } else if let Some(checker) = checkers.find(|&checker| !view.runs(checker)) {
        format!("the {} checker is disabled", checker.name())
    } else if let Some(cause) = zones::why_replica_is_held(view, collection, replica) {
        cause
    } else if nodes == 0 {
        format!(
            "group {group} has no node that takes work; start one, or raise the group's requests"
        )
    } else if let Some(cause) = why_rules_leave_too_few(view, collection, replica, replicas) {
        cause
    } else if nodes < replicas {
        format!(
            "group {group} has nodes for {nodes} of its {replicas} replicas; add nodes, or ask for fewer replicas"
        )
    } else if let Some(cause) = zones::why_no_zone(view, collection, replica) {
        cause
    } else {
        format!("another replica has yet to empty a node of group {group}")
    }
}

/// The reason of a rule that excludes working nodes of the replica's group, if fewer are left than
/// the group has `replicas`.
fn why_rules_leave_too_few(
    view: &ClusterView,
    collection: &Collection,
    replica: &Replica,
    replicas: usize,
) -> Option<String> {
    let (index, group) = (view.nodes(), &replica.group);
    let working = index.group(group).intersection(index.working());
    let refusal = |id| {
        let node = index.get(id)?;
        let reason = rules::why_refused(view, collection, Kind::Segment, node)?;
        Some(format!("node {} {reason}", node.name()))
    };
    let refusals: Vec<_> = working.iter().filter_map(refusal).collect();
    let (first, left) = (refusals.first()?, working.len() - refusals.len());
    let likewise = match refusals.len() - 1 {
        0 => String::new(),
        more => format!(" (and rules exclude {more} more)"),
    };
    (left < replicas).then(|| {
        format!("group {group} has nodes for {left} of its {replicas} replicas: {first}{likewise}")
    })
}

/// What a replica wants, and has no node for.
struct Missing {
    readers: bool,
    /// The rows of the smallest such segment.
    smallest: Option<u64>,
}

impl Missing {
    fn of(collection: &Collection, replica: &Replica) -> Self {
        let replica = replica.id;
        let unplaced = |item| (collection.slots.get(&item)).is_none_or(|s| s.target().is_none());
        let segments = collection.segments.iter();
        let segments = segments.filter(|&(&(channel, segment), record)| {
            collection.wants(replica, channel, record)
                && unplaced(Item::Segment {
                    replica,
                    channel,
                    segment,
                })
        });
        Self {
            readers: collection
                .routed_channels()
                .any(|channel| unplaced(Item::Reader { replica, channel })),
            smallest: segments.map(|(_, segment)| segment.rows).min(),
        }
    }
}
