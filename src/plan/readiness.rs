//! Whether a node is *ready*: it is up, and serves all that it should. This one definition ends a restart and a used
//! permit, and answers `wait --node` and a worker's health check.

use super::balancer::BalanceScheduler;
use super::dirty::DirtySets;
use super::view::{ClusterView, Pool, Priority};
use crate::model::protocol::Unready;
use crate::state::placement::{ClusterStep, CollectionId, Item, Node, NodeId, Phase};

/// What keeps the node from being ready, in sentences. Empty if it is ready.
pub(super) fn node_blockers(view: &ClusterView, id: NodeId) -> Vec<String> {
    Vec::from_iter(verdict(view, id).err().map(|why| why.reason))
}

pub(super) fn verdict(view: &ClusterView, id: NodeId) -> Result<(), Unready> {
    let expected = view.placement().meta.expects_back(id);
    let recording = || expected.then(|| Unready::because("is back, which has yet to be recorded"));
    let why = why_not_serving(view, id).or_else(recording);
    why.map_or(Ok(()), |why| {
        let reason = format!("node {} {}", view.nodes().name(id), why.reason);
        Err(Unready { reason, ..why })
    })
}

/// The nodes that are expected back, and now serve all that they should.
pub(super) fn returned(view: &ClusterView) -> impl Iterator<Item = NodeId> {
    let meta = &view.placement().meta;
    let permits = meta.permits.keys();
    let permits = permits.filter(|node| !meta.restarts.contains_key(*node));
    (meta.restarts.keys().chain(permits).copied())
        .filter(move |&node| meta.expects_back(node) && why_not_serving(view, node).is_none())
}

/// Call at the end of a round. Returns the steps that end restarts and permits.
pub(super) fn check(
    view: &mut ClusterView,
    dirty: &DirtySets,
    balancer: &BalanceScheduler,
) -> Vec<ClusterStep> {
    if !dirty.groups() && dirty.collections().is_empty() && !view.join_window_open() {
        let is_planned = |node: &Node| {
            !view.health().unreachable().contains(node.id)
                && !Pool::of(node).any(|pool| balancer.has_work(view, &pool))
        };
        let unplanned = view.arrivals().unplanned().iter();
        let planned = unplanned.filter(|&id| view.nodes().get(id).is_none_or(is_planned));
        for node in planned.collect::<Vec<_>>() {
            view.arrivals_mut().set_unplanned(node, false);
        }
    }
    let ready = returned(view).map(|node| ClusterStep::NodeReady { node });
    ready.collect()
}

/// Completes "node w1 ...".
fn why_not_serving(view: &ClusterView, id: NodeId) -> Option<Unready> {
    let (placement, arrivals) = (view.placement(), view.arrivals());
    let Some(node) = view.nodes().get(id).filter(|node| node.is_up()) else {
        return Some(Unready::because("is down"));
    };
    let loading = loads_that_count(view, id);
    Some(if node.stopping {
        Unready::because("is stopping")
    } else if placement.is_lost(id) || view.health().unreachable().contains(id) {
        Unready::because("has yet to report to the leader")
    } else if let Some(failure) = failed_load(view, node).or_else(|| failed_standby(view, node)) {
        Unready::because(failure)
    } else if let Some(key) = arrivals.displaced(id).next() {
        Unready::because(format!("has yet to serve {} again", describe(view, key)))
    } else if let Some(key) = arrivals.new_owners(id).next() {
        Unready::for_new_work(format!("is taking over as {}", describe(view, key)))
    } else if loading > 0 {
        Unready::for_new_work(format!("is loading {loading} of its assignments"))
    } else if arrivals.unplanned().contains(id) || has_pending_move(view, node) {
        Unready::for_new_work("has yet to be given its share")
    } else if view.standbys().goes_to(id)
        || (placement.meta.expects_back(id) && view.standbys().any_due())
    {
        Unready::for_new_work("has yet to prepare its standbys")
    } else if node.takes_work() && view.health().crash_looping().contains(id) {
        Unready::because("keeps dying, and gets its share once it has stayed up")
    } else {
        return None;
    })
}

fn failed_load(view: &ClusterView, node: &Node) -> Option<String> {
    let failed = view.backoff().blamed_on(view.placement(), node);
    let (key, failure) = failed.filter(|_| node.takes_work())?;
    let item = describe(view, key);
    Some(format!("has failed to load {item}: {}", failure.error))
}

/// A standby that this run of a returning node has failed. It counts only while the node holds nothing else, since
/// then nothing shows that it works.
fn failed_standby(view: &ClusterView, node: &Node) -> Option<String> {
    let (id, channel) = view.standbys().last_failed_on(node.id)?;
    let placement = view.placement();
    let (collection, totals) = (placement.collection(id)?, placement.totals(node.id));
    let failure = collection
        .slots
        .get(&Item::Owner { channel })?
        .standby_failure()?;
    let counts = placement.meta.expects_back(node.id)
        && node.takes_work()
        && collection.info.properties.standbys() > 0
        && failure.nodes.contains(&node.id)
        && totals.owners + totals.readers + totals.segments + totals.standbys == 0;
    counts.then(|| {
        let (name, error) = (collection.name(), &failure.error);
        format!("has failed to prepare a standby of channel {channel} of {name}: {error}")
    })
}

fn loads_that_count(view: &ClusterView, node: NodeId) -> usize {
    let Some(holdings) = view.placement().holdings.get(&node) else {
        return 0;
    };
    // Those that are loading are mostly the newest, so the walk ends early.
    let newest_first = holdings.held.values().rev();
    let loading = newest_first.filter(|held| matches!(held.phase, Phase::Loading | Phase::Warming));
    (loading.take(holdings.totals.loading as usize))
        .filter(|held| !is_new_segment(view, node, (held.collection, held.item)))
        .count()
}

/// Whether this is a segment that was committed after the node came up, and after the version that its route serves.
/// Reads don't need it yet, and while owners keep committing there may always be one on its way.
fn is_new_segment(view: &ClusterView, node: NodeId, (id, item): (CollectionId, Item)) -> bool {
    if matches!(item, Item::Segment { segment, .. } if view.arrivals().predates(segment, node)) {
        return false;
    }
    let is_new = view.placement().collection(id).and_then(|collection| {
        let route = collection.routes.get(&(item.replica()?, item.channel()))?;
        Some(collection.segment(item)?.added > route.current.as_ref()?.version)
    });
    is_new == Some(true)
}

/// Balancing moves count only while they may start.
fn has_pending_move(view: &ClusterView, node: &Node) -> bool {
    let queues = view.moves().queues();
    let mut next = queues.keys().next();
    while let Some(&(priority, _)) = next {
        let mut queue = queues.get(&(priority, node.id)).into_iter().flatten();
        if let Some(&(_, item)) = queue.find(|&&key| !is_new_segment(view, node.id, key)) {
            let may_start = |pool: Pool| pool.kind() == item.kind() && view.may_balance(&pool);
            if priority != Priority::Balance || Pool::of(node).any(may_start) {
                return true;
            }
        }
        let mut later = queues.range((priority, NodeId(u32::MAX))..);
        next = later.next().map(|(key, _)| key);
    }
    false
}

fn describe(view: &ClusterView, (id, item): (CollectionId, Item)) -> String {
    let collection = view.placement().collection(id);
    collection.map_or_else(String::new, |c| {
        format!("{} of {}", c.describe(item), c.name())
    })
}
