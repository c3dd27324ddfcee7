//! When the join window opens and closes. While it is open the planner waits, so that the first
//! node of a starting fleet does not get all the work.

use std::time::Duration;

use super::leases::lease_length;
use crate::state::Placement;
use crate::state::placement::{Fact, Meta, NodeId};

/// However many nodes keep joining, the window closes after this many times its length.
const MAX_LENGTHS: u32 = 5;

#[derive(Default)]
pub(super) struct JoinWindow {
    /// When this leader first saw it open.
    opened: Option<Duration>,
    last_join: Duration,
    /// Its closing has been proposed.
    closing: bool,
    /// Until then a dead node's work is moving to the others, which the window must not delay.
    failover_until: Duration,
}

impl JoinWindow {
    pub fn new(meta: &Meta, now: Duration) -> Self {
        let mut window = Self::default();
        window.on_applied(meta, now);
        window
    }

    pub fn on_applied(&mut self, meta: &Meta, now: Duration) {
        self.opened = meta.window_open.then(|| self.opened.unwrap_or(now));
    }

    /// Whether a registration opens the window: at most half of the nodes that are up are connected.
    /// After a full restart all are up until their leases end. Nodes that are down may never return,
    /// so they don't count.
    pub fn should_open(&self, connected: usize, placement: &Placement, now: Duration) -> bool {
        let up = placement.nodes.values().filter(|node| node.is_up()).count();
        let enabled = placement.meta.settings.join_window_ms > 0;
        enabled && 2 * connected <= up && self.failover_until <= now
    }

    pub fn node_joined(&mut self, now: Duration) {
        self.last_join = now;
    }

    /// If the node held anything, this closes the window and keeps it closed for one lease.
    pub fn node_left(&mut self, node: NodeId, placement: &Placement, now: Duration) {
        if placement.holdings.contains_key(&node) {
            self.failover_until = now + lease_length(&placement.meta);
        }
    }

    /// Call when no node is left to fail over to: the next ones to join are a starting fleet.
    pub fn end_failover(&mut self) {
        self.failover_until = Duration::ZERO;
    }

    /// `joining` says that a node's registration has yet to be recorded.
    pub fn closes_at(&self, meta: &Meta, joining: bool) -> Duration {
        let Some(opened) = self.opened.filter(|_| !self.closing) else {
            return Duration::MAX;
        };
        if opened < self.failover_until {
            return Duration::ZERO;
        }
        let length = Duration::from_millis(meta.settings.join_window_ms);
        let quiet_at = if joining {
            Duration::MAX
        } else {
            self.last_join.max(opened) + length
        };
        quiet_at.min(opened + length * MAX_LENGTHS)
    }

    pub fn close(&mut self) -> Fact {
        self.closing = true;
        Fact::WindowClosed
    }

    /// A registration right after the closing may have opened the window again.
    pub fn close_recorded(&mut self, meta: &Meta, now: Duration) {
        (self.closing, self.opened) = (false, None);
        self.on_applied(meta, now);
    }
}
