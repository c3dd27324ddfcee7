//! The order in which to try replicas: by their nodes' recent failures, and then by zone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::time::Instant;

use super::picked::Picked;

/// How long a node is avoided after a failure, and so the time between two probes of it.
pub(super) const AVOID_FOR: Duration = Duration::from_secs(1);
/// A failed node that no request has probed for this long is forgotten.
const FORGET_AFTER: Duration = Duration::from_secs(30);

/// Clones share the failures, and each has its own zone.
#[derive(Clone, Default)]
pub(super) struct ReplicaOrder {
    zone: Option<Arc<str>>,
    /// The nodes that have not answered since they failed, each with the time of its next probe.
    failing: Arc<ArcSwap<HashMap<Arc<str>, Instant>>>,
}

impl ReplicaOrder {
    pub fn prefer_zone(&mut self, zone: String) {
        self.zone = Some(zone.into());
    }

    /// Sorts the best route first. Equal routes keep their order.
    pub fn sort(&self, routes: &mut [Picked]) {
        let failing = self.failing.load();
        if failing.is_empty() && self.zone.is_none() {
            return;
        }
        let now = Instant::now();
        routes.sort_by_cached_key(|route| {
            let avoided = |(node, _)| failing.get(node).is_some_and(|&probe| now < probe);
            (route.nodes().any(avoided), self.remote_permille(route))
        });
        if failing.values().any(|&probe| probe + FORGET_AFTER < now) {
            self.edit(|failing| failing.retain(|_, probe| *probe + FORGET_AFTER >= now));
        }
    }

    /// The share of a route's parts that are outside the preferred zone.
    fn remote_permille(&self, route: &Picked) -> usize {
        let Some(own) = self.zone.as_deref() else {
            return 0;
        };
        let remote = route.nodes().filter(|&(_, zone)| zone != Some(own));
        (remote.count() * 1000).div_ceil(route.segments.len() + 1)
    }

    /// Makes a request that is about to use `route` the only probe of its failed nodes, so that the other requests
    /// go on avoiding them.
    pub fn trying(&self, route: &Picked) {
        self.failed(self.failing_nodes(route));
    }

    pub fn failed<'a>(&self, nodes: impl IntoIterator<Item = &'a str>) {
        let mut nodes: Vec<_> = nodes.into_iter().collect();
        if nodes.is_empty() {
            return;
        }
        nodes.sort_unstable();
        nodes.dedup();
        let probe = Instant::now() + AVOID_FOR;
        self.edit(|failing| failing.extend(nodes.iter().map(|&node| (node.into(), probe))));
    }

    pub fn answered(&self, route: &Picked) {
        let recovered = self.failing_nodes(route);
        if !recovered.is_empty() {
            self.edit(|failing| recovered.iter().for_each(|&node| _ = failing.remove(node)));
        }
    }

    fn failing_nodes<'a>(&self, route: &'a Picked) -> Vec<&'a str> {
        let failing = self.failing.load();
        if failing.is_empty() {
            return Vec::new();
        }
        let nodes = route.nodes().map(|(node, _)| node);
        nodes.filter(|&node| failing.contains_key(node)).collect()
    }

    fn edit(&self, edit: impl Fn(&mut HashMap<Arc<str>, Instant>)) {
        self.failing.rcu(|failing| {
            let mut failing = HashMap::clone(failing);
            edit(&mut failing);
            failing
        });
    }
}
