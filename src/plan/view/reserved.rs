//! The pools in which a share is kept for a restarting node. They are not balanced, so that a roll ends where it began.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;

use super::cluster::ClusterView;
use super::nodes::Pool;
use crate::model::Kind;
use crate::state::placement::{Node, NodeId};

/// How long after its grace period a node that is back may still be loading its items.
const MAX_RELOAD: Duration = Duration::from_secs(15 * 60);

/// A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReservedPools {
    pools: Arc<BTreeSet<Pool>>,
    /// The nodes that are not ready at the end of their grace period. `None` once balancing has stopped waiting for
    /// one, so that it does not start again.
    reloads: OrdMap<NodeId, Option<Reload>>,
    /// The results of [`needs_streaming_nodes`], which reads all of a node's items and so is called once in a restart.
    needs_streaming: OrdMap<NodeId, bool>,
}

#[derive(Clone, Copy, Debug)]
struct Reload {
    /// `Node::since`, which tells this process from a later one.
    since: u64,
    until: Duration,
}

impl Reload {
    fn begin(view: &ClusterView, node: &Node) -> Self {
        let (since, until) = (node.since, view.now() + MAX_RELOAD);
        Self { since, until }
    }

    fn goes_on(&self, view: &ClusterView, node: &Node) -> bool {
        node.is_running()
            && node.since == self.since
            && view.now() < self.until
            && view.arrivals().displaced(node.id).next().is_some()
            && view.backoff().blamed_on(view.placement(), node).is_none()
            && !view.backoff().owners().any_failed_on(node.id)
    }
}

/// Whether a streaming node may have to take one of the node's readers, such as one that is pinned to an ordinary node.
fn needs_streaming_nodes(view: &ClusterView, node: NodeId) -> bool {
    let held = view.placement().held_by(node);
    let held = held.map(|(_, held)| (held.collection, held.item));
    held.chain(view.arrivals().displaced(node))
        .filter(|(_, item)| item.kind() == Kind::Reader)
        .filter_map(|(id, item)| {
            view.placement()
                .collection(id)?
                .replicas
                .get(&item.replica()?)
        })
        .any(|replica| !replica.rw_streaming.is_empty())
}

impl ReservedPools {
    pub(super) fn updated(&self, view: &ClusterView) -> Self {
        let meta = &view.placement().meta;
        let (mut pools, mut reloads) = (BTreeSet::new(), OrdMap::new());
        let mut needs_streaming = OrdMap::new();
        for node in meta.restarts.keys().filter_map(|&id| view.nodes().get(id)) {
            if !meta.in_grace(node.id) {
                let known = self.reloads.get(&node.id).copied();
                let reload = known.unwrap_or(Some(Reload::begin(view, node)));
                let reload = reload.filter(|reload| reload.goes_on(view, node));
                reloads.insert(node.id, reload);
                if reload.is_none() {
                    continue;
                }
            }
            let known = self.needs_streaming.get(&node.id).copied();
            let streaming = known.unwrap_or_else(|| needs_streaming_nodes(view, node.id));
            needs_streaming.insert(node.id, streaming);
            pools.extend(Pool::of(node).chain(streaming.then_some(Pool::Streaming)));
        }
        Self {
            pools: Arc::new(pools),
            reloads,
            needs_streaming,
        }
    }

    /// A streaming node is in no group, but any group may have to take its readers meanwhile.
    pub(crate) fn contains(&self, pool: &Pool) -> bool {
        self.pools.contains(pool)
            || (matches!(pool, Pool::Readers(_)) && self.pools.contains(&Pool::Streaming))
    }

    /// Whether the node keeps its share past its grace period, because it is back and loading its items.
    pub(crate) fn is_reloading(&self, node: NodeId) -> bool {
        self.reloads.get(&node).is_some_and(Option::is_some)
    }

    /// The pools that are in only one of the two.
    pub(super) fn differences(&self, other: &Self) -> BTreeSet<Pool> {
        let pools = self.pools.symmetric_difference(&other.pools);
        pools.cloned().collect()
    }
}
