//! Items that are being loaded, handed over or released.

use serde_json::{Value, json};

use super::assignments;
use super::common::LONG;
use crate::api::monitor::dashboard::params::Params;
use crate::api::monitor::dashboard::snapshot::Snapshot;
use crate::api::monitor::stats::moving;
use crate::state::placement::{Assignment, Collection, Item, Slot};

type Move<'a> = (&'a Collection, Item, &'a Slot);

pub(super) fn of(collection: &Collection) -> impl Iterator<Item = Move<'_>> {
    moving(collection).map(move |(item, slot)| (collection, item, slot))
}

pub(in crate::api::monitor::dashboard) fn in_flight(
    snapshot: &Snapshot,
) -> impl Iterator<Item = Move<'_>> {
    let placement = &snapshot.placement;
    let busy = snapshot.collections.iter().filter(|c| c.health.moving > 0);
    let ids = busy
        .map(|c| c.id)
        .chain(placement.dropped.values().copied());
    ids.filter_map(move |id| placement.collection(id))
        .flat_map(of)
}

pub(in crate::api::monitor::dashboard) fn page(snapshot: &Snapshot, params: &Params) -> Value {
    let words = params.words("q");
    let text = |&(collection, item, slot): &Move| {
        let nodes = slot
            .assignments
            .iter()
            .filter_map(|a| snapshot.node_name(a.node));
        let (name, nodes) = (collection.name(), Vec::from_iter(nodes).join(" "));
        format!(
            "{name}/{} {} {nodes}",
            item.channel(),
            collection.describe(item)
        )
    };
    let found = in_flight(snapshot).filter(|each| words.is_empty() || words.are_in(&text(each)));
    json!({
        "moves": params.page("moves", LONG, found, |each| row(snapshot, each)),
        "blockers": snapshot.blockers,
    })
}

/// `from` is null for a first placement, and `to` for a release.
pub(in crate::api::monitor::dashboard) fn row(
    snapshot: &Snapshot,
    (collection, item, slot): Move,
) -> Value {
    let target = slot.target();
    let others = slot.assignments.iter();
    let others = others.filter(|&held| Some(held) != target && !held.phase.is_standby());
    let source = others.min_by_key(|held| held.phase.is_leaving());
    let node = |held: Option<&Assignment>| snapshot.node_name(held?.node);
    json!({
        "kind": item.kind(),
        "collection": collection.name().to_string(),
        "channel": item.channel(),
        "segment": collection.segment(item).map(|segment| segment.name.as_str()),
        "replica": item.replica().map(|replica| replica.0),
        "from": node(source),
        "to": node(target),
        "lost_by": slot.last.as_ref().and_then(|last| snapshot.node_name(last.node)),
        "from_state": source.map(|held| assignments::state(snapshot, held)),
        "to_state": target.map(|held| assignments::state(snapshot, held)),
        "failure": slot.failure.as_ref().map(|failure| &failure.error),
    })
}
