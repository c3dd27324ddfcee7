//! Grants, uses and ends permits, begins and ends restarts, and keeps each item's home.

use std::sync::Arc;

use imbl::OrdMap;

use super::events::REQUESTED;
use crate::model::change::ServiceSpec;
use crate::model::history::HistoryKind;
use crate::model::{Error, Incarnation, MaxUnavailable, Name, limits};
use crate::state::placement::{
    Countdown, Home, LastHolder, Meta, Node, NodeId, NodeSet, NodeStatus, Permit, Pin, Placement,
    Restart, Slot,
};

/// One change records at most this many events for its nodes.
const MAX_EVENTS: usize = 100;

impl Placement {
    /// Grants all of the permits or none. One that is held is renewed.
    pub(super) fn permit(&mut self, at_ms: u64, names: &[Name], ttl_ms: u64) -> Result<(), Error> {
        if !(1..=limits::PERMIT_TTL_SECONDS * 1000).contains(&ttl_ms) {
            return Err(Error::invalid("bad ttl for a permit: use 1ms to 7days"));
        }
        let nodes = self.nodes_named(names)?;
        self.check_permits(&nodes)?;
        for (number, id) in nodes.iter().enumerate() {
            let running = self.node(id).is_some_and(Node::is_running);
            let ttl = running.then(|| self.countdown(ttl_ms));
            let held = self.meta.permits.get(&id).copied();
            let used = !running || held.is_some_and(|permit| permit.used);
            self.meta.permits.insert(id, Permit { used, ttl });
            self.replan_node(id);
            if held.is_none() && number < MAX_EVENTS {
                self.record_node(at_ms, id, "has a permit to stop", REQUESTED);
            }
        }
        Ok(())
    }

    pub(super) fn unpermit(&mut self, at_ms: u64, names: &[Name]) -> Result<(), Error> {
        for (number, id) in self.nodes_named(names)?.iter().enumerate() {
            if self.meta.permits.remove(&id).is_some() {
                self.replan_node(id);
                if number < MAX_EVENTS {
                    self.record_node(at_ms, id, "no longer has a permit", REQUESTED);
                }
            }
        }
        Ok(())
    }

    fn nodes_named(&self, names: &[Name]) -> Result<NodeSet, Error> {
        limits::check("nodes", names.len(), limits::NODES)?;
        if names.is_empty() {
            return Err(Error::invalid("name at least one node"));
        }
        let ids = names.iter().map(|name| Ok(self.node_named(name)?.id));
        ids.collect()
    }

    /// What `spec` leaves unset returns to its default.
    pub(super) fn set_service(&mut self, name: &Name, spec: ServiceSpec) -> Result<(), Error> {
        // The default is stored too, so that the service exists from now on.
        let budget = spec.max_unavailable.unwrap_or(MaxUnavailable::DEFAULT);
        self.edit_service(name, |service| service.max_unavailable = Some(budget));
        self.check_room_for_service(name)
    }

    pub(super) fn begin_restart(
        &mut self,
        at_ms: u64,
        id: NodeId,
        incarnation: Incarnation,
        grace_ms: u64,
    ) {
        if self.is_live(id, incarnation) && !self.is_away(id) {
            let grace = Some(self.countdown(grace_ms));
            self.meta.restarts.insert(id, Restart { grace });
            self.use_permit(id);
            self.edit_node(id, |node| node.stopping = true);
            self.note_stop(id);
            self.record_node(
                at_ms,
                id,
                "is restarting",
                "it is stopping, and will be back",
            );
        }
    }

    /// Call when the node stops, dies or is replaced by a new process.
    pub(super) fn use_permit(&mut self, id: NodeId) {
        if let Some(permit) = self.meta.permits.get_mut(&id) {
            (permit.used, permit.ttl) = (true, None);
        }
    }

    /// Call when the node goes down or is removed.
    pub(super) fn note_departure(&mut self, id: NodeId, status: NodeStatus) {
        let removed = status == NodeStatus::Removed;
        if removed || !self.meta.in_grace(id) {
            self.meta.restarts.remove(&id);
        }
        match removed {
            true => _ = self.meta.permits.remove(&id),
            false => self.use_permit(id),
        }
    }

    /// Ends the node's restart, and its permit unless that was asked for again.
    pub(super) fn node_ready(&mut self, at_ms: u64, id: NodeId) -> Option<()> {
        self.node(id)
            .filter(|node| node.is_running() && self.meta.expects_back(id))?;
        self.meta.restarts.remove(&id);
        self.edit_permit(id, |permit| permit.used = false);
        self.replan_node(id);
        self.note_ready(id);
        self.record_node(at_ms, id, "is ready", "it serves all that it should");
        Some(())
    }

    /// Records what is left of a countdown, and ends it at zero.
    pub(super) fn count_down(&mut self, at_ms: u64, node: NodeId, countdown: Countdown) {
        let matches = |held: Option<Countdown>| held.is_some_and(|held| held.id == countdown.id);
        let left = Some(countdown).filter(|countdown| countdown.left_ms > 0);
        if matches(self.meta.permits.get(&node).and_then(|permit| permit.ttl)) {
            self.edit_permit(node, |permit| permit.ttl = left);
            if left.is_none() {
                self.replan_node(node);
            }
            if !self.meta.permits.contains_key(&node) {
                let reason = "it was not used in time";
                self.note_timeout(node, HistoryKind::PermitExpired, reason);
                self.record_node(at_ms, node, "no longer has a permit", reason);
            }
        } else if matches(self.meta.restarts.get(&node).and_then(|r| r.grace)) {
            self.meta.restarts.insert(node, Restart { grace: left });
            if left.is_none() {
                self.end_grace(at_ms, node);
            }
        }
    }

    /// For a node that is still down, this is an ordinary death: it leaves its replicas.
    fn end_grace(&mut self, at_ms: u64, id: NodeId) {
        self.replan_node(id);
        if self.node(id).is_some_and(|node| !node.is_up()) {
            self.meta.restarts.remove(&id);
            self.begin_node_teardown(id);
            let reason = "its grace period is over";
            self.note_timeout(id, HistoryKind::NodeOverdue, reason);
            self.record_node(at_ms, id, "has not come back", reason);
        }
    }

    fn edit_permit(&mut self, id: NodeId, edit: impl FnOnce(&mut Permit)) {
        if let Some(mut permit) = self.meta.permits.remove(&id) {
            edit(&mut permit);
            if permit != Permit::default() {
                self.meta.permits.insert(id, permit);
            }
        }
    }

    fn countdown(&mut self, left_ms: u64) -> Countdown {
        let id = self.meta.next_id();
        Countdown { id, left_ms }
    }

    /// Invalidates the decisions in flight that may have read the node's permit or restart.
    fn replan_node(&mut self, id: NodeId) {
        self.edit_node(id, |_| {});
    }
}

impl Slot {
    /// Records the item's home when it leaves a node that is expected back, and forgets it when it is served there
    /// again. The first home stays, however many nodes the item passes through. Holds from cluster version 2.
    pub(super) fn track_home(
        &mut self,
        old: &Self,
        meta: &Meta,
        nodes: &OrdMap<NodeId, Arc<Node>>,
    ) {
        let is_leaving = |id: NodeId| {
            nodes.get(&id).is_some_and(|node| !node.is_running())
                || meta.teardowns.get(&id).is_some_and(|t| t.lost)
        };
        let now_on = self.target().map(|target| target.node);
        let left = old.target().filter(|from| Some(from.node) != now_on);
        if let Some(from) = left.filter(|from| is_leaving(from.node)) {
            // A load that was only being retried there has no claim to the node.
            let belonged = from.phase.is_active() || old.failure.is_none();
            if self.home.is_none() && belonged && meta.expects_back(from.node) {
                let pinned = old.pin == Some(Pin::To(from.node));
                let node = from.node;
                self.home = Some(Home { node, pinned });
            }
            // Released without a replacement, so the node counts as unavailable until another serves it.
            if now_on.is_none() && from.phase.is_active() {
                let (node, id) = (from.node, from.id);
                self.last = Some(Box::new(LastHolder { node, id }));
            }
        }
        let Some(Home { node, pinned }) = self.home else {
            return;
        };
        if self.pin.is_some_and(|pin| pin != Pin::To(node)) {
            self.home = None;
        } else if self.serving().is_some_and(|a| a.node == node) && !is_leaving(node) {
            self.home = None;
            self.pin = self.pin.or(pinned.then_some(Pin::To(node)));
        }
    }
}
