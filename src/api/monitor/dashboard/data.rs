//! `/dashboard/data`, with the JSON that release 1 gives. All lists except the nodes are truncated. The page itself
//! uses `/dashboard/view`.

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::snapshot::Snapshot;
use super::views::{decode_all, moves};
use crate::api::monitor::Monitor;
use crate::api::monitor::state::{HttpError, failed};
use crate::api::monitor::stats::moving;
use crate::api::views;
use crate::model::Error;
use crate::model::view::{CollectionInfo, Event, ReplicaInfo};
use crate::state::Placement;
use crate::state::placement::Collection;
use crate::wire::FromWire;

const COLLECTIONS: usize = 30;
const MOVES: usize = 50;
const EVENTS: u64 = 50;

#[derive(Deserialize)]
pub(super) struct Filter {
    /// Show only the collections whose name contains this.
    #[serde(default)]
    collection: String,
}

pub(super) async fn serve(
    State(monitor): State<Monitor>,
    Query(filter): Query<Filter>,
) -> Result<Json<Value>, HttpError> {
    let snapshot = Snapshot::take(&monitor).await?;
    let data = monitor.scan(move || data(&snapshot, &filter.collection));
    data.await?.map(Json).map_err(failed)
}

fn data(snapshot: &Snapshot, filter: &str) -> Result<Value, Error> {
    let (placement, health) = (&snapshot.placement, snapshot.health);
    let newest = placement.events.get_max().map_or(0, |&(id, _)| id);
    let mut events: Vec<Event> =
        decode_all(views::events(placement, newest.saturating_sub(EVENTS)))?;
    events.reverse();
    let mut nodes = Vec::from_iter(snapshot.nodes.iter().map(|node| &node.info));
    nodes.sort_by(|a, b| a.id.cmp(&b.id));
    let leaving = snapshot.nodes.iter().filter(|node| node.leaving > 0);
    let leaving = leaving.map(|node| (node.info.id.clone(), Value::from(node.leaving)));
    let moves = moves::in_flight(snapshot).take(MOVES);
    let moves = Vec::from_iter(moves.map(|each| moves::row(snapshot, each)));
    Ok(json!({
        "member": snapshot.member,
        "trouble": snapshot.trouble,
        "status": snapshot.status,
        "blockers": snapshot.blockers,
        "served": health.served,
        "wanted": health.wanted,
        "failing": health.failing,
        "nodes": nodes,
        "leaving": Map::from_iter(leaving),
        "collections": collections(placement, filter)?,
        "moves": { "items": moves, "total": health.moving },
        "events": events,
    }))
}

fn collections(placement: &Placement, filter: &str) -> Result<Value, Error> {
    let filter = filter.to_ascii_lowercase();
    let mut found: Vec<_> = (placement.collection_ids.iter())
        .filter(|(name, _)| name.to_string().to_ascii_lowercase().contains(&filter))
        .filter_map(|(_, &id)| placement.collection(id))
        .collect();
    // If the list will be truncated, put the exact name first, and then collections with moves.
    if found.len() > COLLECTIONS {
        found.sort_by_cached_key(|collection| {
            let is_exact = collection.name().to_string().eq_ignore_ascii_case(&filter);
            (!is_exact, moving(collection).next().is_none())
        });
    }
    let show = |collection: &&Collection| -> Result<Value, Error> {
        let info = CollectionInfo::from_wire(views::collection(placement, collection))?;
        let replicas: Vec<ReplicaInfo> =
            decode_all(views::replicas(placement, collection.name())?)?;
        Ok(json!({ "info": info, "replicas": replicas }))
    };
    let items = found.iter().take(COLLECTIONS).map(show);
    let items = items.collect::<Result<Vec<_>, Error>>()?;
    Ok(json!({ "items": items, "total": found.len() }))
}
