//! The data that the dashboard polls. It comes from this member's local state, so it works without a quorum. All lists
//! except the nodes are truncated.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use tonic::Request;

use crate::api::monitor::Monitor;
use crate::api::monitor::state::{HttpError, failed};
use crate::api::monitor::stats::{ClusterStats, moving};
use crate::api::views;
use crate::model::view::{CollectionInfo, Event, NodeInfo, ReplicaInfo, Status};
use crate::model::{Error, Kind};
use crate::state::Placement;
use crate::state::placement::{Assignment, Collection, Item, NodeId, Slot};
use crate::wire::FromWire;
use crate::wire::v1::{self as pb, cluster_server::Cluster};

const COLLECTIONS: usize = 30;
const MOVES: usize = 50;
const EVENTS: u64 = 50;

#[derive(Deserialize)]
pub(super) struct Filter {
    /// Show only the collections whose name contains this.
    #[serde(default)]
    collection: String,
}

#[derive(Serialize)]
pub(super) struct Overview {
    member: String,
    /// Why this member is not ready.
    trouble: Option<String>,
    status: Status,
    /// `None` if the leader did not answer.
    blockers: Option<Vec<String>>,
    #[serde(flatten)]
    summary: PlacementSummary,
}

#[derive(Serialize)]
struct PlacementSummary {
    served: u64,
    wanted: u64,
    failing: u64,
    nodes: Vec<NodeInfo>,
    /// By node, the assignments that are moving off it. `nodes` counts those at their target.
    leaving: BTreeMap<String, u64>,
    collections: Truncated<CollectionSummary>,
    moves: Truncated<Move>,
    /// The newest first.
    events: Vec<Event>,
}

#[derive(Serialize)]
struct Truncated<T> {
    items: Vec<T>,
    total: u64,
}

#[derive(Serialize)]
struct CollectionSummary {
    info: CollectionInfo,
    replicas: Vec<ReplicaInfo>,
}

#[derive(Serialize)]
struct Move {
    kind: Kind,
    collection: String,
    channel: u32,
    segment: Option<String>,
    replica: Option<u32>,
    /// `None` for a first placement.
    from: Option<String>,
    /// `None` for a release.
    to: Option<String>,
}

pub(super) async fn serve(
    State(monitor): State<Monitor>,
    Query(filter): Query<Filter>,
) -> Result<Json<Overview>, HttpError> {
    let api = &monitor.api;
    let status = api.get_status(Request::new(pb::GetStatusRequest {})).await;
    let status = status
        .map_err(Error::from)
        .and_then(|response| Status::from_wire(response.into_inner()));
    let status = status.map_err(failed)?;
    let blockers = match (status.settled, &status.leader) {
        (true, _) => Some(Vec::new()),
        (false, None) => None,
        (false, Some(_)) => {
            let progress = api.progress(Request::new(pb::WaitRequest::default())).await;
            let blockers = progress.ok().map(|progress| progress.blockers);
            blockers.map(|all| all.into_iter().map(|one| one.message).collect())
        }
    };
    let reader = api.clone();
    let unreachable = api.leader.metrics().unreachable;
    let summary =
        monitor.scan(move || summary(&reader.applied().0, &unreachable, &filter.collection));
    let summary = summary.await?.map_err(failed)?;
    let not_ready = api.consensus.readiness().err();
    Ok(Json(Overview {
        summary,
        member: api.consensus.id().into(),
        trouble: not_ready.map(|error| error.to_string()),
        status,
        blockers,
    }))
}

fn summary(
    placement: &Placement,
    unreachable: &BTreeSet<NodeId>,
    filter: &str,
) -> Result<PlacementSummary, Error> {
    let stats = ClusterStats::of(placement, unreachable);
    let newest = placement.events.get_max().map_or(0, |&(id, _)| id);
    let mut events: Vec<Event> =
        decode_all(views::events(placement, newest.saturating_sub(EVENTS)))?;
    events.reverse();
    let moves = placement.collections.values().flat_map(|collection| {
        moving(collection).map(move |(item, slot)| describe_move(placement, collection, item, slot))
    });
    Ok(PlacementSummary {
        served: stats.served,
        wanted: stats.wanted,
        failing: stats.failing,
        // Only the leader knows whether a node is safe to stop, and the page does not show it.
        nodes: decode_all(views::nodes(placement, &|_| false))?,
        leaving: leaving(placement),
        collections: collections(placement, filter)?,
        moves: Truncated {
            items: moves.take(MOVES).collect(),
            total: stats.moving,
        },
        events,
    })
}

fn leaving(placement: &Placement) -> BTreeMap<String, u64> {
    let nodes = placement.nodes.values().filter(|node| !node.is_removed());
    let counts = nodes.filter_map(|node| {
        let totals = placement.totals(node.id);
        let staying = totals.owners + totals.standbys + totals.readers + totals.segments;
        let leaving = (placement.held_by(node.id).count() as u64).saturating_sub(staying);
        (leaving > 0).then(|| (node.name().to_string(), leaving))
    });
    counts.collect()
}

fn decode_all<T: FromWire>(messages: impl IntoIterator<Item = T::Wire>) -> Result<Vec<T>, Error> {
    messages.into_iter().map(T::from_wire).collect()
}

fn collections(placement: &Placement, filter: &str) -> Result<Truncated<CollectionSummary>, Error> {
    let filter = filter.to_ascii_lowercase();
    let mut found: Vec<_> = (placement.collection_ids.iter())
        .filter(|(name, _)| name.to_string().to_ascii_lowercase().contains(&filter))
        .filter_map(|(_, &id)| placement.collection(id))
        .collect();
    // If the list will be truncated, put collections with moves first. Otherwise keep the order stable.
    if found.len() > COLLECTIONS {
        found.sort_by_cached_key(|collection| moving(collection).next().is_none());
    }
    let show = |collection: &&Collection| {
        Ok(CollectionSummary {
            info: FromWire::from_wire(views::collection(placement, collection))?,
            replicas: decode_all(views::replicas(placement, collection.name())?)?,
        })
    };
    let items = found.iter().take(COLLECTIONS).map(show);
    Ok(Truncated {
        items: items.collect::<Result<_, Error>>()?,
        total: found.len() as u64,
    })
}

fn describe_move(placement: &Placement, collection: &Collection, item: Item, slot: &Slot) -> Move {
    let node = |held: &Assignment| Some(placement.node(held.node)?.name().to_string());
    let target = slot.target();
    let others = slot
        .assignments
        .iter()
        .filter(|&held| Some(held) != target && !held.phase.is_standby());
    Move {
        kind: item.kind(),
        collection: collection.name().to_string(),
        channel: item.channel(),
        segment: collection
            .segment(item)
            .map(|segment| segment.name.to_string()),
        replica: item.replica().map(|replica| replica.0),
        from: others
            .min_by_key(|held| held.phase.is_leaving())
            .and_then(node),
        to: target.and_then(node),
    }
}
