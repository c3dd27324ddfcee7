//! The pools in which a share is kept for a restarting node. They are not balanced, so that a roll ends where it began.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cluster::ClusterView;
use super::nodes::Pool;
use crate::state::placement::NodeId;

/// A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReservedPools(Arc<BTreeSet<Pool>>);

impl ReservedPools {
    pub(super) fn of(view: &ClusterView) -> Self {
        let meta = &view.placement().meta;
        let restarting = meta.restarts.keys().copied();
        let kept = restarting.filter(|&id| meta.in_grace(id) || view.is_reloading(id));
        let nodes = kept.filter_map(|id| view.nodes().get(id));
        Self(Arc::new(nodes.flat_map(Pool::of).collect()))
    }

    /// A streaming node is in no group, but any group may have to take its readers meanwhile.
    pub(crate) fn contains(&self, pool: &Pool) -> bool {
        self.0.contains(pool)
            || (matches!(pool, Pool::Readers(_)) && self.0.contains(&Pool::Streaming))
    }

    /// The pools that are in only one of the two.
    pub(super) fn differences(&self, other: &Self) -> BTreeSet<Pool> {
        self.0.symmetric_difference(&other.0).cloned().collect()
    }
}

impl ClusterView {
    /// Whether the node came back within its grace period, and is still getting its items back. That may outlast the
    /// period. A node that fails a load, or takes as long as a slow load, holds up balancing no further.
    pub(crate) fn is_reloading(&self, id: NodeId) -> bool {
        let is_recent = |last_id| !self.slow_loads().is_timed_out(last_id);
        self.placement().meta.restarts.contains_key(&id)
            && self.nodes().get(id).is_some_and(|node| node.is_running())
            && self.arrivals().displaced(id).next().is_some()
            && self.arrivals().came_up(id).is_some_and(is_recent)
            && self.backoff().failed_on(id).next().is_none()
            && !self.backoff().owners().any_failed_on(id)
    }
}
