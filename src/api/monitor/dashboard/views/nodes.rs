//! The list of nodes, and one node.

use serde_json::{Value, json};

use super::assignments::{self, Held};
use super::common::LONG;
use crate::api::monitor::dashboard::params::Params;
use crate::api::monitor::dashboard::snapshot::Snapshot;
use crate::api::monitor::dashboard::summaries::{NodeSummary, name_order};
use crate::model::view::NodeState;
use crate::model::{Error, Name};

/// The most bars that the strip has. Past that, a bar stands for the worst of several nodes.
const BARS: usize = 250;

pub(in crate::api::monitor::dashboard) fn is_reachable(node: &NodeSummary) -> bool {
    node.info.state != NodeState::Down && !node.info.out_of_touch
}

/// All that a filter's words are looked for in.
pub(super) fn text(node: &NodeSummary) -> String {
    let (info, states) = (&node.info, node.states.join(" "));
    let group = info.group.as_deref().unwrap_or_default();
    let mut text = format!(
        "{} {} {group} {} {states}",
        info.id, info.service, info.address
    );
    for (key, value) in &info.labels {
        text += &format!(" {key}={value}");
    }
    text
}

pub(in crate::api::monitor::dashboard) fn page(snapshot: &Snapshot, params: &Params) -> Value {
    let words = params.words("q");
    let mut found = Vec::from_iter(snapshot.nodes.iter().filter(|node| {
        // The page writes the zone of nodes without the label as a dash.
        let zone = node.zone.as_deref().filter(|zone| !zone.is_empty());
        params.allows("service", &node.info.service)
            && params.allows("zone", zone.unwrap_or("-"))
            && params.allows("group", node.info.group.as_deref().unwrap_or_default())
            && (words.is_empty() || words.are_in(&text(node)))
    }));
    let strip = strip(found.iter().copied());
    match params.text("order") {
        "name" => found.sort_by(|a, b| name_order(&a.info.id).cmp(&name_order(&b.info.id))),
        "fullest" => found.sort_by(|a, b| b.load.total_cmp(&a.load)),
        "emptiest" => found.sort_by(|a, b| a.load.total_cmp(&b.load)),
        _ => {}
    }
    found.sort_by_key(|node| !node.info.id.eq_ignore_ascii_case(params.text("q")));
    json!({ "nodes": params.page("nodes", LONG, found, |node| json!(node)), "strip": strip })
}

/// The load of all the nodes in one picture, the fullest first.
pub(super) fn strip<'a>(nodes: impl IntoIterator<Item = &'a NodeSummary>) -> Value {
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_by(|a, b| b.load.total_cmp(&a.load));
    let step = nodes.len().div_ceil(BARS).max(1);
    let bars = nodes.chunks(step).filter_map(|chunk| {
        let node = chunk.iter().min_by_key(|node| is_reachable(node))?;
        Some(json!([node.info.id, node.states.first(), node.load]))
    });
    json!({ "nodes": nodes.len(), "step": step, "bars": Vec::from_iter(bars) })
}

pub(in crate::api::monitor::dashboard) fn detail(
    snapshot: &Snapshot,
    params: &Params,
) -> Result<Value, Error> {
    let placement = &snapshot.placement;
    let name = Name::parse("node", params.text("node"))?;
    let id = placement.node_named(&name)?.id;
    let mut held = Vec::from_iter(placement.held_by(id).filter_map(|(id, held)| {
        Some(Held {
            collection: placement.collection(held.collection)?,
            item: held.item,
            assignment: placement.assignment(id, held)?,
        })
    }));
    held.sort_by_key(|held| (held.item.kind(), held.collection.id(), held.item));
    Ok(json!({
        "node": snapshot.nodes.iter().find(|node| node.id == id),
        "assignments": assignments::list(snapshot, params, held),
    }))
}
