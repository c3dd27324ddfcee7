//! What the core lends to admission, the sessions and the planning loop for one call.

use std::time::Duration;

use super::fact_queue::FactQueue;
use super::history::History;
use super::interface::{Effect, StreamId};
use super::leases::NodeLeases;
use super::metrics::Metrics;
use super::quorum::QuorumChecks;
use crate::model::protocol::LeaderMessage;
use crate::state::Placement;

/// It holds no state of its own, and none of the parts in it calls another.
pub(super) struct Context<'a> {
    pub now: Duration,
    pub placement: &'a Placement,
    pub history: &'a mut History,
    pub leases: &'a mut NodeLeases,
    pub quorum: &'a mut QuorumChecks,
    pub facts: &'a mut FactQueue,
    pub effects: &'a mut Vec<Effect>,
    pub metrics: &'a mut Metrics,
}

impl Context<'_> {
    pub fn send(&mut self, stream: StreamId, message: LeaderMessage) {
        self.effects.push(Effect::Send(stream, message));
    }
}
