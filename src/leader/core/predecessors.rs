//! Leases that end early, because a node's new process has proved that an earlier one is gone.
//! docs/leases.md has the argument.

use std::collections::BTreeSet;

use super::context::Context;
use super::leases::LeaseHolder;
use super::sessions::Sessions;
use crate::model::protocol::Hello;
use crate::state::placement::NodeStatus;

/// The holders that are proven to be gone, and whose leases have yet to be ended.
#[derive(Default)]
pub(super) struct Predecessors(BTreeSet<LeaseHolder>);

impl Predecessors {
    /// Takes the proof of a hello that is being registered or welcomed. Returns whether it covers
    /// the process that the state has as up.
    pub fn accept(&mut self, hello: &Hello, cx: &Context) -> bool {
        let node = cx.placement.node_record(hello.spec.name.as_str());
        let Some(node) = node.filter(|node| node.service() == hello.spec.service()) else {
            return false;
        };
        let proven = (hello.predecessors.iter())
            .filter(|gone| cx.history.is_epoch(&gone.cluster_id, gone.epoch))
            .map(|gone| (node.id, gone.incarnation))
            .filter(|&holder| holder.1 != hello.incarnation && cx.leases.contains(holder));
        self.0.extend(proven);
        node.is_up() && self.0.contains(&(node.id, node.incarnation))
    }

    /// The leases to end now. The kernel closes a dead process's stream, so one that is still open
    /// contradicts the proof, which then waits for it.
    pub fn take_gone(&mut self, sessions: &Sessions) -> Vec<LeaseHolder> {
        let gone = self
            .0
            .extract_if(.., |&holder| !sessions.has_stream(holder));
        gone.collect()
    }
}

/// Whether the hello's proof is about the process on record, which crashed, and whose lease has already run out.
pub(super) fn returns_from_crash(hello: &Hello, cx: &Context) -> bool {
    let node = cx.placement.node_record(hello.spec.name.as_str());
    let crashed = node.filter(|node| node.status == NodeStatus::Down && !node.stopping);
    crashed.is_some_and(|node| {
        hello.predecessors.iter().any(|gone| {
            gone.incarnation == node.incarnation
                && cx.history.is_epoch(&gone.cluster_id, gone.epoch)
        })
    })
}
