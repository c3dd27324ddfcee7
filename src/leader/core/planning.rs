//! The planning loop: runs a job when the planner's inputs change, and proposes its decision. The
//! next job starts only once that decision has been applied or refused.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::fact_queue::FactQueue;
use super::interface::{Effect, StreamId, ViewId};
use super::load::{LoadInbox, LoadTracker};
use super::plan_job::{PlanJob, PlanOutput};
use super::readiness::ReadinessTimer;
use super::reconciler::Orphans;
use super::refusals::Refusals;
use super::sessions::Sessions;
use super::view::{LeaderView, Unrecorded};
use crate::model::protocol::Usage;
use crate::model::{ClusterVersion, Error, ErrorKind, Name};
use crate::plan::{self, Observations, Outage, Planner};
use crate::state::Placement;
use crate::state::placement::{Decision, Meta, NodeId};

const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(1);
/// `apply` skips a decision whose inputs have changed since. This many in a row, with no change of
/// nodes or settings, count as a refusal.
const MAX_SKIPPED_DECISIONS: u32 = 16;

#[derive(Default)]
pub(super) struct PlanningLoop {
    /// `None` while a job has it.
    planner: Option<Planner>,
    /// Lent to the running job, like `planner`.
    tracker: LoadTracker,
    load_reports: LoadInbox,
    /// A decision is in flight.
    deciding: bool,
    next_run: Duration,
    not_before: Duration,
    refusals: Refusals,
    /// The services that the refusals concern, and which alone back off. Empty if they concern all.
    refused_services: BTreeSet<Name>,
    /// The services that the last proposed decision concerns. Empty if it concerns all.
    deciding_for: BTreeSet<Name>,
    skipped_decisions: u32,
    unreachable: BTreeSet<NodeId>,
    /// The stopping nodes that the last job found stranded.
    stranded: BTreeSet<NodeId>,
    /// Requests for a view that have had their quorum check, and wait for a job to begin.
    waiting_views: Vec<ViewId>,
    /// The requests that the running job will serve.
    running_views: Option<(Vec<ViewId>, Unrecorded)>,
    /// Orphans that the planner has considered. They are kept until its decision has been applied.
    considered: BTreeMap<NodeId, Orphans>,
    readiness: ReadinessTimer,
    /// The streams of the nodes whose readiness the running job judges.
    readiness_streams: Vec<StreamId>,
}

impl PlanningLoop {
    pub fn new(limits: plan::Limits) -> Self {
        Self {
            planner: Some(Planner::with_limits(limits)),
            ..Self::default()
        }
    }

    /// The unreachable nodes, as the planner was last told.
    pub fn unreachable(&self) -> &BTreeSet<NodeId> {
        &self.unreachable
    }

    /// A sentence for each kind of proposal that the state machine is refusing.
    pub fn refusals(&self, facts: &FactQueue) -> Vec<String> {
        let decisions = self.decision_refusal();
        facts.refusal().into_iter().chain(decisions).collect()
    }

    fn decision_refusal(&self) -> Option<String> {
        self.refusals.describe("the planner's decision")
    }

    /// No decision is proposed before this. If only some services back off, the planner leaves those out instead.
    fn retry_at(&self) -> Duration {
        match self.refused_services.is_empty() {
            true => self.refusals.retry_at(),
            false => Duration::ZERO,
        }
    }

    /// Call when something that the planner reads has changed.
    pub fn mark_dirty(&mut self) {
        self.next_run = Duration::ZERO;
    }

    pub fn on_applied(&mut self, old: &Meta, new: &Meta) {
        if old.topology != new.topology {
            // The next decision will differ, and may be a failover, so it skips the back-off.
            self.refusals.retry_now();
            self.skipped_decisions = 0;
        }
        self.mark_dirty();
    }

    pub fn holdings_reported(&mut self, node: NodeId, has_orphans: bool) {
        if has_orphans || self.unreachable.contains(&node) {
            self.mark_dirty();
        }
    }

    /// Cluster version 1 knows no load, so reports are ignored under it.
    pub fn add_usage(
        &mut self,
        node: Option<NodeId>,
        usage: Usage,
        by_call: bool,
        cx: &mut Context,
    ) {
        if cx.placement.version() >= ClusterVersion::V2 {
            self.load_reports
                .push(node, usage, by_call, cx.now, cx.metrics);
        }
    }

    pub fn add_views(&mut self, views: Vec<ViewId>) {
        self.waiting_views.extend(views);
    }

    /// When the next job should begin. During back-off, a job runs only to serve views.
    pub fn due(&self) -> Duration {
        if self.planner.is_none() || self.deciding {
            Duration::MAX
        } else if self.waiting_views.is_empty() {
            let wanted = self
                .next_run
                .min(self.load_reports.due())
                .max(self.retry_at());
            wanted.max(self.not_before)
        } else {
            self.not_before
        }
    }

    /// Gathers what only the leader knows, and hands it to the planner with the state.
    pub fn begin_job(
        &mut self,
        joining: &BTreeMap<Name, Name>,
        sessions: &Sessions,
        cx: &mut Context,
    ) {
        let Some(mut planner) = self.planner.take() else {
            return;
        };
        planner.back_off(self.refused_services.clone(), self.refusals.retry_at());
        let mut awaiting_readiness = sessions.awaiting_readiness().peekable();
        let (gives_verdicts, next_run) = self
            .readiness
            .begin_job(awaiting_readiness.peek().is_some(), cx.now);
        let (awaiting_readiness, readiness_streams) =
            awaiting_readiness.take_while(|_| gives_verdicts).unzip();
        (self.next_run, self.readiness_streams) = (next_run, readiness_streams);
        self.unreachable = cx.leases.unreachable(cx.placement, cx.now);
        if !self.waiting_views.is_empty() {
            let unrecorded = self.unrecorded(joining, sessions, cx);
            self.running_views = Some((mem::take(&mut self.waiting_views), unrecorded));
        }
        let seen = Observations {
            now: cx.now,
            wall_ms: 0,
            unreachable: self.unreachable.clone(),
            orphans: sessions.orphans().collect(),
            release_1: sessions.of_release_1().collect(),
            measurements: Default::default(),
        };
        cx.effects.push(Effect::Plan(Box::new(PlanJob {
            planner,
            placement: cx.placement.clone(),
            awaiting_readiness,
            seen,
            tracker: mem::take(&mut self.tracker),
            reports: self.load_reports.take(cx.now, !cx.facts.has_weights()),
        })));
    }

    pub fn end_job(&mut self, output: PlanOutput, sessions: &mut Sessions, cx: &mut Context) {
        let (plan, planner_state) = (output.plan, output.planner.planner_state());
        self.planner = Some(output.planner);
        self.next_run = self.next_run.min(plan.wake);
        self.next_run = self.next_run.min(output.load.wake.unwrap_or(Duration::MAX));
        self.tracker = output.tracker;
        cx.metrics.node_loads = self.tracker.nodes();
        cx.metrics.load_reports_total += output.load.accepted;
        cx.metrics.load_reports_refused_total += output.load.refused;
        if let Some(weights) = output.load.weights {
            cx.facts.push_weights(weights);
        }
        cx.metrics.plans_total += 1;
        for (stream, verdict) in mem::take(&mut self.readiness_streams)
            .into_iter()
            .zip(output.readiness)
        {
            if verdict.is_ok() || self.readiness.is_warm(output.seen.now) {
                sessions.send_readiness(stream, verdict, cx);
            }
        }
        cx.metrics.moves_waiting = planner_state.moves_waiting() as u64;
        self.considered = output.seen.orphans;
        (self.considered).retain(|&node, _| plan.orphans_done.contains(node));
        if let Some((views, unrecorded)) = self.running_views.take() {
            let view = Arc::new(LeaderView::new(planner_state, unrecorded));
            let respond = |id| Effect::View(id, Ok(view.clone()));
            cx.effects.extend(views.into_iter().map(respond));
        }
        self.end_stranded_drains(output.stranded, sessions, cx);
        let Some(mut decision) = plan.decision else {
            // The refused decision is no longer wanted, unless the planner has yet to finish, or left
            // out the services that back off.
            let backs_off =
                !self.refused_services.is_empty() && output.seen.now < self.refusals.retry_at();
            if plan.wake > output.seen.now && !backs_off {
                self.clear_refusals();
            }
            return self.release_orphans(sessions);
        };
        if cx.now < self.retry_at() {
            return self.abandon_decision();
        }
        decision.term = cx.history.term();
        cx.metrics.steps_total += decision.step_count() as u64;
        self.deciding = true;
        self.deciding_for = services_of(&decision, cx.placement);
        cx.effects.push(Effect::Decide(decision));
    }

    /// Starts over with a new planner, in case the old one's state caused the panic.
    pub fn job_panicked(&mut self, limits: plan::Limits, cx: &mut Context) {
        if let Some((views, _)) = self.running_views.take() {
            let message = "the planner failed: see the leader's log";
            let respond = |id| Effect::View(id, Err(Error::new(ErrorKind::Internal, message)));
            cx.effects.extend(views.into_iter().map(respond));
        }
        self.planner = Some(Planner::with_limits(limits));
        self.not_before = cx.now + PAUSE_AFTER_PANIC;
        self.mark_dirty();
    }

    pub fn decision_applied(&mut self, sessions: &mut Sessions) {
        self.deciding = false;
        self.clear_refusals();
        // Any steps that `apply` skipped must be planned again.
        self.mark_dirty();
        self.release_orphans(sessions);
    }

    pub fn decision_refused(&mut self, cause: &str, cx: &mut Context) {
        cx.metrics.refusals_total += 1;
        self.refusals.add(cause, cx.now);
        match self.deciding_for.is_empty() {
            true => self.refused_services.clear(),
            false => self.refused_services.append(&mut self.deciding_for),
        }
        self.abandon_decision();
    }

    pub fn decision_skipped(&mut self, cx: &mut Context) {
        self.skipped_decisions = self.skipped_decisions.saturating_add(1);
        if self.skipped_decisions < MAX_SKIPPED_DECISIONS {
            self.abandon_decision();
        } else {
            self.decision_refused("none of its steps could be taken", cx);
        }
    }

    /// The decision had no effect. Nor had its adoptions, so the orphans are not released.
    fn abandon_decision(&mut self) {
        self.deciding = false;
        self.considered.clear();
        self.mark_dirty();
    }

    fn clear_refusals(&mut self) {
        (self.refusals, self.skipped_decisions) = (Refusals::default(), 0);
        self.refused_services.clear();
    }

    fn release_orphans(&mut self, sessions: &mut Sessions) {
        for (node, orphans) in mem::take(&mut self.considered) {
            if sessions.release_orphans(node, orphans) {
                self.mark_dirty();
            }
        }
    }

    /// A stopping process exits whatever it is told, so making it wait would only delay the outage.
    fn end_stranded_drains(
        &mut self,
        stranded: BTreeMap<NodeId, Outage>,
        sessions: &mut Sessions,
        cx: &mut Context,
    ) {
        let known = mem::replace(&mut self.stranded, stranded.keys().copied().collect());
        for (node, outage) in stranded {
            if !known.contains(&node) {
                tracing::warn!(
                    node = cx.placement.node(node).map(|node| node.name().as_str()),
                    channels_losing_their_owner = outage.owners,
                    channels_losing_their_last_complete_route = outage.routes,
                    "a node is stopping, and no other node can take over its work"
                );
            }
            sessions.end_drain(node, cx);
        }
    }

    fn unrecorded(
        &self,
        names: &BTreeMap<Name, Name>,
        sessions: &Sessions,
        cx: &Context,
    ) -> Unrecorded {
        let mut unrecorded = Unrecorded {
            joining: names.clone(),
            unreported: cx.facts.stopping_nodes().collect(),
            unreachable: self.unreachable.clone(),
            extras: BTreeMap::new(),
            fact_refusal: cx.facts.refusal(),
            decision_refusal: self.decision_refusal(),
            refused_services: self.refused_services.clone(),
            service_rollbacks: cx.history.service_rollbacks().clone(),
        };
        for node in cx.placement.nodes.values().filter(|node| node.is_up()) {
            match sessions.extras(node.id) {
                Some(0) => {}
                Some(extras) => _ = unrecorded.extras.insert(node.id, extras),
                None => _ = unrecorded.unreported.insert(node.id),
            }
        }
        unrecorded
    }
}

/// The services that a decision has steps for. Empty if it concerns the whole cluster.
fn services_of(decision: &Decision, placement: &Placement) -> BTreeSet<Name> {
    let steps = decision.cluster.iter();
    let nodes: Option<Vec<NodeId>> = steps.map(|step| step.node()).collect();
    let Some(nodes) = nodes.filter(|_| placement.has_several_services()) else {
        return BTreeSet::new();
    };
    let of_nodes = nodes.iter().map(|&node| placement.service_of_node(node));
    let plans = decision.collections.iter();
    let of_collections = plans.map(|plan| placement.service_of_collection(plan.collection));
    of_nodes.chain(of_collections).cloned().collect()
}
