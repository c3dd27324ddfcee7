//! One run of the planner. It works on a clone of the state, on another thread, so that heartbeats
//! never wait for it.

use std::collections::BTreeMap;

use super::load::{LoadBatch, LoadOutput, LoadTracker};
use crate::model::protocol::Unready;
use crate::plan::{Observations, Outage, Plan, Planner};
use crate::state::Placement;
use crate::state::placement::NodeId;

pub(crate) struct PlanJob {
    pub planner: Planner,
    pub placement: Placement,
    pub seen: Observations,
    pub tracker: LoadTracker,
    pub reports: LoadBatch,
    /// The nodes whose readiness to judge.
    pub awaiting_readiness: Vec<NodeId>,
}

pub(crate) struct PlanOutput {
    pub planner: Planner,
    pub plan: Plan,
    pub seen: Observations,
    /// Stopping nodes whose work no other node can take.
    pub stranded: BTreeMap<NodeId, Outage>,
    pub tracker: LoadTracker,
    pub load: LoadOutput,
    /// For each of `PlanJob::awaiting_readiness`, in its order.
    pub readiness: Vec<Result<(), Unready>>,
}

impl PlanJob {
    /// `wall_ms` is Unix time.
    pub(crate) fn run(mut self: Box<Self>, wall_ms: u64) -> Box<PlanOutput> {
        self.seen.wall_ms = wall_ms;
        let load = self
            .tracker
            .update(&self.reports, &self.placement, self.seen.now);
        self.seen.measurements = self.tracker.measurements();
        let plan = self.planner.plan(&self.placement, &self.seen);
        let planner_state = self.planner.planner_state();
        self.tracker.read_nodes(&self.placement, &planner_state);
        let stranded = (self.placement.nodes.values())
            .filter(|node| node.is_up() && node.stopping && planner_state.is_stranded(node.id))
            .map(|node| (node.id, planner_state.outage_without(node.id)))
            .collect();
        let verdict = |&node: &NodeId| planner_state.readiness(node);
        let readiness = self.awaiting_readiness.iter().map(verdict).collect();
        Box::new(PlanOutput {
            readiness,
            planner: self.planner,
            plan,
            seen: self.seen,
            tracker: self.tracker,
            load,
            stranded,
        })
    }
}
