//! One summary for each node and each collection, from which lists are filtered and totals added up.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Sum;

use serde::Serialize;

use crate::api::monitor::availability::has_route;
use crate::api::monitor::stats::ClusterStats;
use crate::api::views;
use crate::model::view::{NodeInfo, NodeState, PermitState};
use crate::model::{Error, Name};
use crate::state::Placement;
use crate::state::placement::{Collection, CollectionId, Countdown, NodeId, NodeSet};
use crate::wire::{FromWire, v1 as pb};

/// The states of nodes and collections that need attention, the worst first. Any other comes after them.
const BY_URGENCY: [&str; 17] = [
    "out of touch",
    "down",
    "no owner",
    "no route",
    "failing",
    "overloaded",
    "restarting",
    "draining",
    "degraded",
    "splitting",
    "merging",
    "resharding",
    "moving",
    "standbys missing",
    "permitted",
    "drained",
    "cordoned",
];

#[derive(Serialize)]
pub(super) struct NodeSummary {
    #[serde(skip)]
    pub id: NodeId,
    #[serde(flatten)]
    pub info: NodeInfo,
    /// `None` while `spread-by` is not set.
    pub zone: Option<String>,
    pub states: Vec<&'static str>,
    /// Assignments that are moving off it. `info` counts those at their target.
    pub leaving: u64,
    /// 1 is the whole of a declared amount, or else as much for its capacity as the fullest node of its service has.
    pub load: f64,
    /// What `load` measures: a resource, `rows` or `channels`.
    pub load_of: String,
    /// Whether it counts against its service's budget of permits.
    pub unavailable: bool,
    /// As the leader last logged them.
    pub permit_left_ms: Option<u64>,
    pub grace_left_ms: Option<u64>,
}

pub(super) struct CollectionSummary {
    pub id: CollectionId,
    pub name: String,
    pub service: Name,
    pub states: Vec<&'static str>,
    pub health: Health,
}

/// Counts for one collection, or the sum of several.
#[derive(Clone, Copy, Default)]
pub(super) struct Health {
    pub channels: u64,
    pub wanted: u64,
    pub served: u64,
    pub moving: u64,
    pub failing: u64,
    pub without_owner: u64,
    pub without_route: u64,
    pub standbys_wanted: u64,
    pub standbys_warm: u64,
}

impl Sum for Health {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            channels: a.channels + b.channels,
            wanted: a.wanted + b.wanted,
            served: a.served + b.served,
            moving: a.moving + b.moving,
            failing: a.failing + b.failing,
            without_owner: a.without_owner + b.without_owner,
            without_route: a.without_route + b.without_route,
            standbys_wanted: a.standbys_wanted + b.standbys_wanted,
            standbys_warm: a.standbys_warm + b.standbys_warm,
        })
    }
}

/// The states that hold, or else `otherwise`.
pub(super) fn states<const N: usize>(
    all: [(bool, &'static str); N],
    otherwise: &'static str,
) -> Vec<&'static str> {
    let held = all.into_iter().filter(|&(holds, _)| holds);
    let mut held = Vec::from_iter(held.map(|(_, state)| state));
    if held.is_empty() {
        held.push(otherwise);
    }
    held
}

/// Lower is more urgent.
pub(super) fn urgency(states: &[&str]) -> usize {
    let worst = BY_URGENCY.iter().position(|state| states.contains(state));
    worst.unwrap_or(BY_URGENCY.len())
}

/// Puts `w9` before `w10`.
pub(super) fn name_order(name: &str) -> (&str, usize, &str) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, name.len(), name)
}

/// `heard` is the leader's list of nodes, or empty if it did not answer.
pub(super) fn nodes(
    placement: &Placement,
    heard: Vec<pb::Node>,
) -> Result<Vec<NodeSummary>, Error> {
    let mut heard = BTreeMap::from_iter(heard.into_iter().map(|node| (node.id.clone(), node)));
    let (unavailable, meta) = (placement.unavailable_nodes(), &placement.meta);
    let left = |countdown: Option<Countdown>| countdown.map(|countdown| countdown.left_ms);
    let mut all = Vec::new();
    for mut wire in views::nodes(placement, &|_| false) {
        let Some(node) = placement.node_record(&wire.id) else {
            continue;
        };
        if let Some(heard) = heard.remove(&wire.id).filter(|_| node.is_up()) {
            wire.resources = heard.resources;
            wire.out_of_touch = heard.out_of_touch;
            wire.safe_to_stop = heard.safe_to_stop;
        }
        let info = NodeInfo::from_wire(wire)?;
        let held = placement.holdings.get(&node.id).map_or(0, |h| h.held.len());
        let staying = info.owners + info.standbys + info.readers + info.segments;
        all.push(NodeSummary {
            id: node.id,
            zone: placement.zone_of(node).map(str::to_owned),
            states: node_states(&info),
            leaving: (held as u64).saturating_sub(staying),
            load: 0.0,
            load_of: String::new(),
            unavailable: unavailable.contains_key(&node.id),
            permit_left_ms: left(meta.permits.get(&node.id).and_then(|permit| permit.ttl)),
            grace_left_ms: left(
                meta.restarts
                    .get(&node.id)
                    .and_then(|restart| restart.grace),
            ),
            info,
        });
    }
    all.sort_by(|a, b| a.info.service.cmp(&b.info.service));
    for service in all.chunk_by_mut(|a, b| a.info.service == b.info.service) {
        set_loads(service);
    }
    all.sort_by(|a, b| name_order(&a.info.id).cmp(&name_order(&b.info.id)));
    all.sort_by_cached_key(|node| urgency(&node.states));
    Ok(all)
}

fn node_states(node: &NodeInfo) -> Vec<&'static str> {
    let mut resources = node.resources.values();
    let is_over = resources.any(|r| r.amount.is_some_and(|amount| r.used.get() > amount.get()));
    let all = [
        (node.out_of_touch, "out of touch"),
        (node.state == NodeState::Down, "down"),
        (is_over, "overloaded"),
        (node.restarting, "restarting"),
        (
            node.state == NodeState::Draining && !node.drained,
            "draining",
        ),
        (node.drained, "drained"),
        (node.permit == Some(PermitState::Unused), "permitted"),
        (node.cordoned, "cordoned"),
    ];
    states(all, "up")
}

/// Measures one service's nodes by what is balanced there: resources if any are used, else rows, else channels.
fn set_loads(nodes: &mut [NodeSummary]) {
    let mut resources = nodes.iter().flat_map(|node| node.info.resources.values());
    let has_use = resources.any(|resource| resource.used.get() > 0.0);
    let has_rows = nodes.iter().any(|node| node.info.rows > 0);
    // Each measure's name, its figure for the node's capacity, and its share of a declared amount.
    let measures = |node: &NodeInfo| -> Vec<(String, f64, Option<f64>)> {
        let capacity = f64::from(node.capacity.max(1));
        if !has_use {
            let (name, count) = match has_rows {
                true => ("rows", node.rows),
                false => ("channels", node.owners + node.readers),
            };
            return vec![(name.to_owned(), count as f64 / capacity, None)];
        }
        let resources = node.resources.iter().map(|(name, resource)| {
            let (used, amount) = (resource.used.get(), resource.amount.map(|a| a.get()));
            let share = amount.filter(|&a| a > 0.0).map(|amount| used / amount);
            (name.clone(), used / capacity, share)
        });
        resources.collect()
    };
    let mut tops = BTreeMap::<String, f64>::new();
    for (name, figure, _) in nodes.iter().flat_map(|node| measures(&node.info)) {
        let top = tops.entry(name).or_insert(f64::MIN_POSITIVE);
        *top = top.max(figure);
    }
    for node in nodes {
        let shares = measures(&node.info).into_iter();
        let shares =
            shares.map(|(name, figure, share)| (share.unwrap_or(figure / tops[&name]), name));
        (node.load, node.load_of) = shares
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap_or_default();
    }
}

/// The collections that exist, and the sum over all, which includes the moves of dropped ones.
pub(super) fn collections(
    placement: &Placement,
    gone: &BTreeSet<NodeId>,
) -> (Vec<CollectionSummary>, Health) {
    let gone_set: NodeSet = gone.iter().copied().collect();
    let (mut all, mut dropped) = (Vec::new(), Vec::new());
    for collection in placement.collections.values() {
        let health = health(placement, collection, gone, &gone_set);
        if collection.info.dropped {
            dropped.push(health);
            continue;
        }
        let is_whole = health.without_owner == 0 && health.without_route == 0;
        let flags = [
            (health.without_owner > 0, "no owner"),
            (health.without_route > 0, "no route"),
            (health.failing > 0, "failing"),
            (is_whole && health.served < health.wanted, "degraded"),
            (collection.info.reshard.is_some(), "resharding"),
            (
                collection.resizes().any(|r| r.parents.len() == 1),
                "splitting",
            ),
            (collection.resizes().any(|r| r.parents.len() > 1), "merging"),
            (health.moving > 0, "moving"),
            (
                health.standbys_warm < health.standbys_wanted,
                "standbys missing",
            ),
            (
                !collection.info.loaded && !collection.info.has_owners(),
                "not loaded",
            ),
        ];
        all.push(CollectionSummary {
            id: collection.id(),
            name: collection.name().to_string(),
            service: collection.info.service().clone(),
            states: states(flags, "serving"),
            health,
        });
    }
    all.sort_by(|a, b| name_order(&a.name).cmp(&name_order(&b.name)));
    all.sort_by_cached_key(|collection| urgency(&collection.states));
    let total = all.iter().map(|each| each.health).chain(dropped).sum();
    (all, total)
}

fn health(
    placement: &Placement,
    collection: &Collection,
    gone: &BTreeSet<NodeId>,
    gone_set: &NodeSet,
) -> Health {
    let mut stats = ClusterStats::default();
    stats.add(placement, collection, gone);
    let channels = || {
        collection
            .routed_channels()
            .take_while(|_| !collection.info.dropped)
    };
    let read = channels().take_while(|_| collection.info.loaded);
    let without_route = read.filter(|&channel| !has_route(collection, channel, gone_set));
    Health {
        channels: channels().count() as u64,
        wanted: stats.wanted,
        served: stats.served,
        moving: stats.moving,
        failing: stats.failing,
        without_owner: stats.channels_without_owner,
        without_route: without_route.count() as u64,
        standbys_wanted: stats.standbys_wanted,
        standbys_warm: stats.standbys_warm,
    }
}
