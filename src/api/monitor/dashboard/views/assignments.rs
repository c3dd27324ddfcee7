//! A list of assignments, for the page of a node or of a channel.

use serde_json::{Value, json};

use super::common::MEDIUM;
use crate::api::monitor::dashboard::params::Params;
use crate::api::monitor::dashboard::snapshot::Snapshot;
use crate::state::placement::{Assignment, Collection, Item, Phase, Pin};

pub(super) struct Held<'a> {
    pub collection: &'a Collection,
    pub item: Item,
    pub assignment: &'a Assignment,
}

/// An assignment on a node that cannot be reached has the state of its node, since its own is only the last known.
pub(super) fn state(snapshot: &Snapshot, assignment: &Assignment) -> &'static str {
    match assignment.phase {
        Phase::Fenced => "fenced",
        _ if snapshot.gone.contains(assignment.node) => "out of touch",
        Phase::Loading => "loading",
        Phase::Prepared => "prepared",
        Phase::Granted => "granted",
        Phase::Serving => "serving",
        Phase::Lingering => "lingering",
        Phase::Releasing => "releasing",
        Phase::Warming => "warming",
        Phase::Standby => "warm",
        Phase::Behind => "behind",
        Phase::FarBehind => "lagging",
    }
}

fn role(held: &Held) -> &'static str {
    match held.item {
        _ if held.assignment.phase.is_standby() => "standby",
        Item::Owner { .. } => "owner",
        Item::Reader { .. } => "reader",
        Item::Segment { .. } => "segment",
    }
}

pub(super) fn list(snapshot: &Snapshot, params: &Params, mut all: Vec<Held>) -> Value {
    let words = params.words("q");
    all.retain(|held| words.is_empty() || words.are_in(&text(snapshot, held)));
    params.page("assignments", MEDIUM, all, |held| row(snapshot, &held))
}

fn text(snapshot: &Snapshot, held: &Held) -> String {
    let (collection, channel) = (held.collection.name(), held.item.channel());
    let segment = held.collection.segment(held.item);
    let segment = segment.map_or("", |segment| segment.name.as_str());
    let node = snapshot.node_name(held.assignment.node).unwrap_or_default();
    let (role, state) = (role(held), state(snapshot, held.assignment));
    format!("{collection}/{channel} {role} {segment} {node} {state}")
}

fn row(snapshot: &Snapshot, held: &Held) -> Value {
    let (collection, item, assignment) = (held.collection, held.item, held.assignment);
    let (slot, segment) = (collection.slots.get(&item), collection.segment(item));
    json!({
        "id": assignment.id.0,
        "role": role(held),
        "collection": collection.name().to_string(),
        "channel": item.channel(),
        "segment": segment.map(|segment| segment.name.as_str()),
        "rows": segment.map(|segment| segment.rows),
        "replica": item.replica().map(|replica| replica.0),
        "node": snapshot.node_name(assignment.node),
        "state": state(snapshot, assignment),
        "token": assignment.grant.as_ref().map(|grant| grant.token.to_string()),
        "pinned": slot.and_then(|slot| slot.pin) == Some(Pin::To(assignment.node)),
    })
}
