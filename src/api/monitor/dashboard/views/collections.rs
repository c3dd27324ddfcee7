//! The list of collections, and one collection.

use serde_json::{Value, json};

use super::channels::{self, Loads};
use super::common::{LONG, SHORT, decode_all, health};
use super::moves;
use crate::api::monitor::dashboard::params::Params;
use crate::api::monitor::dashboard::snapshot::Snapshot;
use crate::api::monitor::dashboard::summaries::{CollectionSummary, name_order};
use crate::api::views;
use crate::model::Error;
use crate::model::view::{CollectionInfo, ReplicaInfo};
use crate::wire::FromWire;

pub(in crate::api::monitor::dashboard) fn page(snapshot: &Snapshot, params: &Params) -> Value {
    let words = params.words("q");
    let text = |c: &CollectionSummary| format!("{} {} {}", c.name, c.service, c.states.join(" "));
    let mut found = Vec::from_iter(snapshot.collections.iter().filter(|c| {
        let database = c.name.split_once('/').map_or("default", |(name, _)| name);
        params.allows("service", c.service.as_str())
            && params.allows("database", database)
            && (words.is_empty() || words.are_in(&text(c)))
    }));
    match params.text("order") {
        "name" => found.sort_by(|a, b| name_order(&a.name).cmp(&name_order(&b.name))),
        "largest" => found.sort_by_key(|c| std::cmp::Reverse(c.health.wanted)),
        _ => {}
    }
    let exact = params.text("q");
    found.sort_by_key(|c| !c.name.eq_ignore_ascii_case(exact));
    json!({ "collections": params.page("collections", LONG, found, |c| row(snapshot, c)) })
}

pub(super) fn row(snapshot: &Snapshot, summary: &CollectionSummary) -> Value {
    let placement = &snapshot.placement;
    let collection = placement.collection(summary.id);
    let info = collection.map(|collection| views::collection(placement, collection));
    json!({
        "name": summary.name,
        "service": summary.service.as_str(),
        "states": summary.states,
        "health": health(snapshot, summary.health),
        "info": info.and_then(|info| CollectionInfo::from_wire(info).ok()),
    })
}

pub(in crate::api::monitor::dashboard) fn detail(
    snapshot: &Snapshot,
    params: &Params,
    loads: &Loads,
) -> Result<Value, Error> {
    let (placement, name) = (&snapshot.placement, params.text("collection").parse()?);
    let collection = placement.collection_named(&name)?;
    let summary = snapshot
        .collections
        .iter()
        .find(|c| c.id == collection.id());
    let replicas: Vec<ReplicaInfo> = decode_all(views::replicas(placement, &name)?)?;
    let replica = |(info, &id): (ReplicaInfo, _)| {
        // The state counts a node as serving until its lease ends.
        let slots = collection
            .replica_slots(id)
            .filter_map(|(_, slot)| slot.serving());
        let cut_off = slots
            .filter(|held| snapshot.gone.contains(held.node))
            .count() as u64;
        let mut row = json!(info);
        row["served"] = snapshot.if_known(info.served.saturating_sub(cut_off));
        if cut_off > 0 {
            row["state"] = json!("degraded");
        }
        row
    };
    let replicas = replicas.into_iter().zip(collection.replicas.keys());
    let gone = snapshot.gone.iter().filter_map(|id| snapshot.node_name(id));
    Ok(json!({
        "collection": summary.map(|summary| row(snapshot, summary)),
        "replicas": params.page("replicas", SHORT, replicas, replica),
        "gone": Vec::from_iter(gone),
        "channels": channels::list(snapshot, params, collection, loads),
        "moves": params.page("moves", SHORT, moves::of(collection), |m| moves::row(snapshot, m)),
    }))
}
