//! Nodes, groups, settings and events.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::texts;
use crate::api::streams::Items;
use crate::leader::core::LeaderView;
use crate::model::{Amounts, Checker, Name, Setting};
use crate::state::Placement;
use crate::state::placement::{Node, NodeId};
use crate::wire::v1 as pb;

/// The nodes that have not been removed, in order of name.
fn known(placement: &Placement) -> impl Iterator<Item = &Node> {
    let nodes = placement
        .node_ids
        .values()
        .filter_map(|&id| placement.node(id));
    nodes.filter(|node| !node.is_removed())
}

pub(in crate::api) fn nodes<'a>(
    placement: &'a Placement,
    safe_to_stop: &'a (dyn Fn(NodeId) -> bool + Sync),
) -> Items<'a, pb::Node> {
    Box::new(known(placement).map(|node| {
        let state = match (node.is_up(), node.is_draining()) {
            (false, _) => pb::NodeState::Down,
            (true, true) => pb::NodeState::Draining,
            (true, false) => pb::NodeState::Up,
        };
        let (spec, totals) = (&node.spec, placement.totals(node.id));
        let roles = [("data", spec.roles.data), ("query", spec.roles.query)];
        pb::Node {
            id: spec.name.to_string(),
            service: Some(node.service().to_string()),
            state: state.into(),
            group: node.group.as_ref().map(Name::to_string),
            labels: spec.labels.clone(),
            cordoned: node.cordoned,
            safe_to_stop: safe_to_stop(node.id),
            drained: Some(
                state == pb::NodeState::Draining && placement.held_by(node.id).next().is_none(),
            ),
            address: spec.address.clone(),
            roles: roles
                .iter()
                .filter(|(_, has)| *has)
                .map(|&(role, _)| role.into())
                .collect(),
            streaming: node.is_streaming(),
            capacity: spec.capacity,
            max_rows: spec.max_rows,
            owners: totals.owners,
            standbys: totals.standbys,
            readers: totals.readers,
            segments: totals.segments,
            rows: totals.rows,
            resources: BTreeMap::new(),
            out_of_touch: None,
            permit: placement
                .meta
                .permits
                .get(&node.id)
                .map(|permit| match permit.used {
                    true => pb::PermitState::Used.into(),
                    false => pb::PermitState::Unused.into(),
                }),
            restarting: placement.meta.restarts.contains_key(&node.id),
        }
    }))
}

/// Adds what only the leader knows.
pub(in crate::api) fn with_resources(mut node: pb::Node, view: &LeaderView) -> pb::Node {
    let id = view.placement().node_ids.get(node.id.as_str());
    node.out_of_touch = Some(id.is_some_and(|&id| view.is_unreachable(id)));
    let load = id.map(|&id| view.node_load(id)).unwrap_or_default();
    for (name, used, amount) in load.resources() {
        let resource = pb::ResourceUse {
            used: Amounts::to_number(used),
            amount: amount.map(Amounts::to_number),
            old: load.old,
        };
        node.resources.insert(name.to_string(), resource);
    }
    node
}

pub(in crate::api) fn groups(placement: &Placement) -> Items<'_, pb::Group> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for node in known(placement).filter(|node| node.is_up()) {
        members
            .entry(node.group.as_ref())
            .or_default()
            .push(node.name().to_string());
    }
    Box::new(placement.groups.iter().map(move |(name, group)| pb::Group {
        name: name.to_string(),
        requests: group.requests,
        limits: group.limits,
        nodes: members.remove(&Some(name)).unwrap_or_default(),
        labels: group.labels.clone(),
        transfer_from: texts(&group.transfer_from),
        transfer_to: texts(&group.transfer_to),
    }))
}

pub(in crate::api) fn checkers(placement: &Placement) -> pb::CheckerList {
    let checker = |checker: Checker| pb::Checker {
        name: checker.name().into(),
        enabled: placement.meta.runs(checker),
    };
    pb::CheckerList {
        checkers: Checker::ALL.map(checker).into(),
    }
}

pub(in crate::api) fn config(placement: &Placement) -> pb::Config {
    let meta = &placement.meta;
    pb::Config {
        settings: meta
            .settings
            .entries()
            .into_iter()
            .filter(|(key, value)| {
                meta.version.is_some() || !Setting::text_is_implied_by_version_1(key, value)
            })
            .map(|(key, value)| (key.into(), value))
            .collect(),
        balance_paused: meta.balance_paused.is_some(),
        balance_paused_until_ms: meta.balance_paused.and_then(|pause| pause.until_ms),
    }
}

pub(in crate::api) fn events(placement: &Placement, after: u64) -> Items<'_, pb::Event> {
    let events = placement
        .events
        .range((Bound::Excluded(after), Bound::Unbounded));
    Box::new(events.map(|(&id, event)| pb::Event {
        id,
        at_ms: event.at_ms,
        collection: event.collection.as_ref().map(ToString::to_string),
        node: event.node.as_ref().map(Name::to_string),
        message: event.what.clone(),
        reason: event.reason.clone(),
    }))
}

pub(in crate::api) fn findings(sentences: Vec<String>) -> Vec<pb::Finding> {
    sentences
        .into_iter()
        .map(|message| pb::Finding { message })
        .collect()
}
