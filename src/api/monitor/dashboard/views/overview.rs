//! The first page: the top of each list, where those that need attention are.

use serde_json::{Value, json};

use super::common::SHORT;
use super::{collections, moves, nodes, services};
use crate::api::monitor::dashboard::params::Params;
use crate::api::monitor::dashboard::snapshot::Snapshot;

pub(in crate::api::monitor::dashboard) fn page(snapshot: &Snapshot, params: &Params) -> Value {
    let collection = |summary| collections::row(snapshot, summary);
    let moving = moves::in_flight(snapshot);
    json!({
        "services": services::list(snapshot, params, SHORT),
        "nodes": params.page("nodes", SHORT, &snapshot.nodes, |node| json!(node)),
        "strip": nodes::strip(&snapshot.nodes),
        "collections": params.page("collections", SHORT, &snapshot.collections, collection),
        "moves": params.page("moves", SHORT, moving, |each| moves::row(snapshot, each)),
        "blockers": snapshot.blockers,
    })
}
