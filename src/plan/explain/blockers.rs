//! What keeps a collection, or the cluster, from being settled. `wait` ends when nothing does.

use super::items::item_blockers;
use super::replicas::replica_blockers;
use super::resizes::resize_blockers;
use super::standbys::standby_blockers;
use crate::model::Checker;
use crate::plan::check;
use crate::plan::dirty::DirtySets;
use crate::plan::readiness;
use crate::plan::rules::crash_loop;
use crate::plan::unsettled::Unsettled;
use crate::plan::view::ClusterView;
use crate::state::placement::{Collection, SegmentKey};

const MAX_SENTENCES: usize = 20;
const NODES_LISTED: usize = 5;

/// For one collection, or for the whole cluster. A balancing move in back-off blocks nothing, and nor does a segment
/// that is later than `newest`.
pub(in crate::plan) fn blockers(
    view: &ClusterView,
    dirty: &DirtySets,
    unsettled: &Unsettled,
    scope: Option<&Collection>,
    newest: Option<SegmentKey>,
) -> Vec<String> {
    let mut sentences = cluster_blockers(view, dirty, scope);
    // Moves follow the end of a back-off. A node that never stays up that long would block
    // `wait COLLECTION` for ever, so it blocks only a wait for the whole cluster.
    let recovering = crash_loop::avoided(view, scope).filter(|&node| {
        let record = view.health().crashes().get(node);
        scope.is_none() || record.is_some_and(|record| !record.died_in_backoff)
    });
    let recovering = recovering.filter_map(|node| crash_loop::describe(view, node));
    sentences.extend(recovering.take(NODES_LISTED));

    let mut ids = scope.map_or_else(|| unsettled.all(view), |c| [c.id()].into());
    if scope.is_none() {
        ids.extend(dirty.collections().keys());
        ids.extend(view.standbys().unsettled());
        ids.extend(dirty.routes().iter().map(|&(id, _)| id));
    }
    let mut collections = ids.iter().filter_map(|&id| view.placement().collection(id));
    while sentences.len() < MAX_SENTENCES
        && let Some(collection) = collections.next()
    {
        let blockers = collection_blockers(view, dirty, collection, newest).into_iter();
        sentences.extend(blockers.map(|sentence| format!("{}: {sentence}", collection.name())));
    }
    let more = sentences.len().saturating_sub(MAX_SENTENCES) + collections.count();
    sentences.truncate(MAX_SENTENCES);
    sentences.extend((more > 0).then(|| format!("and about {more} more")));
    sentences
}

/// What concerns more than one collection. With a `scope`, only what affects that one.
pub(super) fn cluster_blockers(
    view: &ClusterView,
    dirty: &DirtySets,
    scope: Option<&Collection>,
) -> Vec<String> {
    let (health, mut sentences) = (view.health(), Vec::new());
    if view.join_window_open() {
        let why = "nodes are still joining, and placement waits for the join window to close";
        sentences.push(why.to_owned());
    }
    let unreachable = match scope {
        Some(c) if !c.info.has_owners() => health.unreachable_for_replicas(c),
        Some(c) => (health.unreachable_for_owners()).union(&health.unreachable_for_replicas(c)),
        None => health.unreachable().clone(),
    };
    if !unreachable.is_empty() {
        let names = view.nodes().names(&unreachable);
        sentences.push(format!("the leader is waiting to hear from {names}"));
    }
    let returned = readiness::returned(view).take(NODES_LISTED);
    sentences.extend(returned.flat_map(|node| readiness::node_blockers(view, node)));
    if dirty.groups() {
        sentences.push("nodes are changing groups".to_owned());
    }
    if dirty.balance() || view.standbys().is_balancing() {
        sentences.push("the balancer is still looking for moves".to_owned());
    }
    sentences
}

pub(in crate::plan) fn collection_blockers(
    view: &ClusterView,
    dirty: &DirtySets,
    collection: &Collection,
    newest: Option<SegmentKey>,
) -> Vec<String> {
    if collection.info.dropped {
        let left = collection.slots.len();
        let why = format!("it is dropped, and nodes have yet to release {left} of its parts");
        return vec![why];
    }
    let mut sentences = resize_blockers(view, collection);
    sentences.extend(replica_blockers(view, collection));
    sentences.extend(item_blockers(view, collection, None, newest));
    sentences.extend(standby_blockers(view, collection));
    // A route that is about to advance is worth mentioning only if nothing else blocks.
    if sentences.is_empty() || !view.runs(Checker::Route) {
        sentences.extend(route_blocker(view, collection, newest));
    }
    if sentences.is_empty() && dirty.collections().contains_key(&collection.id()) {
        sentences.push("the planner has not checked it yet".to_owned());
    }
    sentences
}

fn route_blocker(
    view: &ClusterView,
    collection: &Collection,
    newest: Option<SegmentKey>,
) -> Option<String> {
    let channel = collection.placed_channels().find(|&channel| {
        match newest.and_then(|newest| version_before_later_segments(collection, channel, newest)) {
            Some(version) => !has_reached(collection, channel, version),
            None => !check::route::advance(view.placement(), collection, channel).is_empty(),
        }
    })?;
    let why = match view.runs(Checker::Route) {
        true => "is about to advance",
        false => "can't advance: the route checker is disabled",
    };
    Some(format!("the route of channel {channel} {why}"))
}

/// The channel's last version that has no segment later than `newest`. `None` if that is its latest.
fn version_before_later_segments(
    collection: &Collection,
    channel: u32,
    newest: SegmentKey,
) -> Option<u64> {
    let mut segments = collection
        .segments
        .range((channel, newest)..=(channel, SegmentKey(u64::MAX)));
    let (_, first) = segments.find(|&(&(_, key), _)| key > newest)?;
    Some(first.added.saturating_sub(1))
}

/// Whether each of the channel's routes is at `version` or later.
fn has_reached(collection: &Collection, channel: u32, version: u64) -> bool {
    let replicas = collection.replicas.values().filter(|r| !r.retiring);
    let mut routes = replicas.filter_map(|replica| collection.routes.get(&(replica.id, channel)));
    routes.all(|route| {
        route
            .current
            .as_ref()
            .is_some_and(|at| at.version >= version)
    })
}
