//! When each service's join window opens and closes. While it is open the planner waits, so that the
//! first node of a starting fleet does not get all the work.

use std::collections::BTreeMap;
use std::time::Duration;

use super::leases::lease_length;
use crate::model::Name;
use crate::state::Placement;
use crate::state::placement::{Fact, Meta, NodeId};

/// However many nodes keep joining, the window closes after this many times its length.
const MAX_LENGTHS: u32 = 5;
/// How long the window stays open after a node registers with proof that its last process crashed. It is
/// short so that the node serves again soon, yet lets nodes that restarted at the same time join.
const AFTER_CRASH: Duration = Duration::from_millis(250);

struct OpenWindow {
    /// When this leader first saw it open.
    opened: Duration,
    last_join: Duration,
    /// Its closing has been proposed.
    closing: bool,
}

#[derive(Default)]
pub(super) struct JoinWindows {
    open: BTreeMap<Name, OpenWindow>,
    /// By service, until when a dead node's work may be moving to other nodes. The window stays closed
    /// until then, so as not to delay that.
    failovers: BTreeMap<Name, Duration>,
    /// By service, `AFTER_CRASH` after a crashed node last returned. A window that opened before this
    /// time closes at it, at the latest.
    deadlines: BTreeMap<Name, Duration>,
}

impl JoinWindows {
    pub fn new(placement: &Placement, now: Duration) -> Self {
        let mut windows = Self::default();
        windows.on_applied(placement, now);
        windows
    }

    pub fn on_applied(&mut self, placement: &Placement, now: Duration) {
        self.open
            .retain(|service, _| placement.window_open(service));
        self.deadlines
            .retain(|service, at| now <= *at || placement.window_open(service));
        for service in placement.open_windows() {
            self.open.entry(service.clone()).or_insert(OpenWindow {
                opened: now,
                last_join: now,
                closing: false,
            });
        }
    }

    /// Whether a registration opens the window: at most half of the service's nodes that are up are
    /// connected. After a full restart all are up until their leases end. Nodes that are down may never
    /// return, so they don't count.
    pub fn should_open(
        &self,
        service: &Name,
        connected: usize,
        placement: &Placement,
        now: Duration,
    ) -> bool {
        let nodes = placement.nodes.values();
        let up = nodes
            .filter(|n| n.is_up() && n.service() == service)
            .count();
        let enabled = placement.meta.settings.join_window_ms > 0;
        enabled && 2 * connected <= up && self.failover_until(service) <= now
    }

    pub fn node_joined(&mut self, service: &Name, now: Duration) {
        if let Some(window) = self.open.get_mut(service) {
            window.last_join = now;
        }
    }

    pub fn crashed_node_returned(&mut self, service: &Name, now: Duration) {
        self.deadlines.insert(service.clone(), now + AFTER_CRASH);
    }

    /// If the node held anything, this closes its service's window and keeps it closed for one lease.
    pub fn node_left(&mut self, node: NodeId, placement: &Placement, now: Duration) {
        if placement.holdings.contains_key(&node) {
            let service = placement.service_of_node(node).clone();
            self.failovers
                .insert(service, now + lease_length(&placement.meta));
        }
    }

    /// A failover ends early in a service with no node left to fail over to: the next ones to join are
    /// a starting fleet.
    pub fn end_failovers(&mut self, has_nodes: impl Fn(&Name) -> bool) {
        self.failovers.retain(|service, _| has_nodes(service));
    }

    /// When the next window closes. `joining` says whether a registration has yet to be recorded.
    pub fn next_close(&self, meta: &Meta, joining: impl Fn(&Name) -> bool) -> Duration {
        let services = self.open.keys();
        let times = services.map(|service| self.closes_at(service, meta, joining(service)));
        times.min().unwrap_or(Duration::MAX)
    }

    /// The facts that close the windows which are due.
    pub fn close_due(
        &mut self,
        meta: &Meta,
        joining: impl Fn(&Name) -> bool,
        now: Duration,
    ) -> Vec<Fact> {
        let is_due = |service: &&Name| self.closes_at(service, meta, joining(service)) <= now;
        let due: Vec<_> = self.open.keys().filter(is_due).cloned().collect();
        for service in &due {
            self.open
                .entry(service.clone())
                .and_modify(|w| w.closing = true);
        }
        due.iter().map(Fact::window_closed).collect()
    }

    /// A registration right after the closing may have opened the window again.
    pub fn close_recorded(&mut self, service: &Name, placement: &Placement, now: Duration) {
        self.open.remove(service);
        self.on_applied(placement, now);
    }

    fn closes_at(&self, service: &Name, meta: &Meta, joining: bool) -> Duration {
        let Some(window) = self.open.get(service).filter(|window| !window.closing) else {
            return Duration::MAX;
        };
        if window.opened < self.failover_until(service) {
            return Duration::ZERO;
        }
        let length = Duration::from_millis(meta.settings.join_window_ms);
        let quiet_at = if joining {
            Duration::MAX
        } else {
            window.last_join + length
        };
        let deadline = self
            .deadlines
            .get(service)
            .filter(|at| window.opened <= **at);
        let quiet_at = deadline.map_or(quiet_at, |&at| at.min(quiet_at));
        quiet_at.min(window.opened + length * MAX_LENGTHS)
    }

    fn failover_until(&self, service: &Name) -> Duration {
        self.failovers.get(service).copied().unwrap_or_default()
    }
}
