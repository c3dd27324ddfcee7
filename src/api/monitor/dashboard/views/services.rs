//! The ways in which nodes are grouped: services, groups and zones, and the permits of each service.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::common::{LONG, MEDIUM, health};
use super::nodes::is_reachable;
use crate::api::monitor::dashboard::params::Params;
use crate::api::monitor::dashboard::snapshot::Snapshot;
use crate::api::monitor::dashboard::summaries::{Health, NodeSummary, urgency};
use crate::api::views;
use crate::plan::channels_at_risk;
use crate::wire::v1 as pb;

pub(in crate::api::monitor::dashboard) fn page(snapshot: &Snapshot, params: &Params) -> Value {
    let group = |group: pb::Group| {
        json!({
            "name": group.name,
            "nodes": group.nodes.len(),
            "requests": group.requests,
            "limits": group.limits,
            "labels": group.labels,
        })
    };
    let groups = views::groups(&snapshot.placement);
    json!({
        "services": list(snapshot, params, LONG),
        "groups": params.page("groups", MEDIUM, groups, group),
    })
}

/// The service with the most urgent node or collection comes first.
pub(super) fn list(snapshot: &Snapshot, params: &Params, size: usize) -> Value {
    let mut worst = BTreeMap::new();
    let nodes = snapshot
        .nodes
        .iter()
        .map(|n| (n.info.service.as_str(), &n.states));
    let collections = snapshot
        .collections
        .iter()
        .map(|c| (c.service.as_str(), &c.states));
    for (service, states) in collections.chain(nodes) {
        let so_far = worst.entry(service).or_insert(usize::MAX);
        *so_far = urgency(states).min(*so_far);
    }
    let mut services = views::services(&snapshot.placement);
    services.retain(|service| params.allows("service", &service.name));
    // `default` always exists, and is only noise where it is not used.
    if services.len() > 1 {
        services.retain(|s| s.name != "default" || s.nodes + s.collections > 0);
    }
    services.sort_by_key(|service| {
        worst
            .get(service.name.as_str())
            .copied()
            .unwrap_or(usize::MAX)
    });
    params.page("services", size, services, |service| {
        let nodes = snapshot
            .nodes
            .iter()
            .filter(|n| n.info.service == service.name);
        let collections = snapshot.collections.iter();
        let own = collections.filter(|c| c.service.as_str() == service.name);
        let sum: Health = own.map(|c| c.health).sum();
        json!({
            "name": service.name,
            "nodes": service.nodes,
            "nodes_reachable": snapshot.if_known(nodes.filter(|n| is_reachable(n)).count()),
            "collections": service.collections,
            "joining": service.joining,
            "max_unavailable": service.max_unavailable,
            "unavailable": service.unavailable,
            "health": health(snapshot, sum),
        })
    })
}

pub(in crate::api::monitor::dashboard) fn zones(snapshot: &Snapshot, params: &Params) -> Value {
    let placement = &snapshot.placement;
    let mut zones = BTreeMap::<&str, Vec<&NodeSummary>>::new();
    let mut zone_of = BTreeMap::new();
    for node in &snapshot.nodes {
        if let Some(zone) = node.zone.as_deref() {
            zones.entry(zone).or_default().push(node);
            zone_of.insert(node.id, zone);
        }
    }
    let mut at_risk = BTreeMap::<&str, u64>::new();
    let collections = placement
        .collections
        .values()
        .take_while(|_| !zones.is_empty());
    for collection in collections.filter(|c| c.info.loaded && !c.info.dropped) {
        let zone_of = |node| zone_of.get(&node).copied();
        for (zone, count) in channels_at_risk(placement, collection, &snapshot.gone, zone_of) {
            *at_risk.entry(zone).or_default() += count;
        }
    }
    let row = |(zone, nodes): (&str, Vec<&NodeSummary>)| {
        let sum = |of: fn(&NodeSummary) -> u64| nodes.iter().map(|node| of(node)).sum::<u64>();
        let members = snapshot.status.members.iter();
        let members = members.filter(|member| member.zone.as_deref() == Some(zone));
        json!({
            "name": zone,
            "nodes": nodes.len(),
            "nodes_reachable": snapshot.if_known(sum(|node| is_reachable(node).into())),
            "owners": sum(|node| node.info.owners),
            "standbys": sum(|node| node.info.standbys),
            "readers": sum(|node| node.info.readers),
            "rows": sum(|node| node.info.rows),
            "members": Vec::from_iter(members.map(|member| &member.id)),
            "channels_at_risk": snapshot.if_known(at_risk.get(zone).copied().unwrap_or(0)),
        })
    };
    json!({
        "spread_by": placement.meta.settings.spread_by,
        "zones": params.page("zones", LONG, zones, row),
    })
}

pub(in crate::api::monitor::dashboard) fn permits(snapshot: &Snapshot, params: &Params) -> Value {
    let nodes = snapshot.nodes.iter().filter(|node| {
        let counts = node.unavailable || node.info.permit.is_some() || node.info.restarting;
        counts && params.allows("service", &node.info.service)
    });
    json!({
        "services": list(snapshot, params, MEDIUM),
        "nodes": params.page("nodes", LONG, nodes, |node| json!(node)),
    })
}
