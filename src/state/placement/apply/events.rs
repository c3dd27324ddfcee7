//! Appends to the bounded list of recent events.

use std::sync::Arc;

use crate::state::placement::{Event, Node, NodeId, Placement};

const MAX_EVENTS: usize = 1_000;
/// The reason given for whatever a user asked for.
pub(super) const REQUESTED: &str = "it was requested";

impl Placement {
    pub(super) fn record(&mut self, event: Event) {
        let number = self
            .events
            .get_max()
            .map_or(1, |(last, _)| last.saturating_add(1));
        self.events.insert(number, Arc::new(event));
        if self.events.len() > MAX_EVENTS
            && let Some(&(oldest, _)) = self.events.get_min()
        {
            self.events.remove(&oldest);
        }
    }

    pub(super) fn record_node(&mut self, at_ms: u64, id: NodeId, what: &str, reason: &str) {
        if let Some(name) = self.node(id).map(Node::name) {
            self.record(Event::new(at_ms, format!("node {name} {what}"), reason).on(name));
        }
    }
}
