//! The planner's turns. It runs as a job on a clone of the state, so that heartbeats never wait for
//! it, and only once its last decision has been applied.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::survey::Sightings;
use super::{Core, Effect, LeaderView, ViewId};
use crate::model::{AssignmentId, Error, ErrorKind};
use crate::plan::{self, Observations, Outage, Plan, Planner};
use crate::state::Placement;
use crate::state::placement::NodeId;

const AFTER_PANIC: Duration = Duration::from_secs(1);

/// One run of the planner.
pub(crate) struct Job {
    planner: Planner,
    placement: Placement,
    seen: Observations,
    stopping: Vec<NodeId>,
}

/// What came of a [`Job`].
pub(crate) struct Planned {
    planner: Planner,
    plan: Plan,
    seen: Observations,
    /// Stopping nodes whose work no other node can take.
    stranded: BTreeMap<NodeId, Outage>,
}

impl Job {
    /// `wall_ms` is Unix time.
    pub(crate) fn run(self: Box<Self>, wall_ms: u64) -> Box<Planned> {
        let Self {
            mut planner,
            placement,
            mut seen,
            stopping,
        } = *self;
        seen.wall_ms = wall_ms;
        let plan = planner.plan(&placement, &seen);
        let planner_state = planner.planner_state();
        let stranded = stopping
            .into_iter()
            .filter(|&node| planner_state.is_stranded(node))
            .map(|node| (node, planner_state.outage_without(node)))
            .collect();
        Box::new(Planned {
            planner,
            plan,
            seen,
            stranded,
        })
    }
}

pub(super) struct Planning {
    /// `None` while a job has it.
    planner: Option<Planner>,
    deciding: bool,
    wake: Duration,
    not_before: Duration,
    /// As the planner was last told.
    pub unreachable: BTreeSet<NodeId>,
    /// The stopping nodes that the last job found stranded.
    stranded: BTreeSet<NodeId>,
    /// Surveys that have had their quorum check, and wait for a job to begin.
    pub surveys: Vec<ViewId>,
    /// Those that the running job will answer.
    answering: Option<(Vec<ViewId>, Sightings)>,
    /// Strays that the planner is done with, kept until its decision has been applied.
    passed_over: BTreeMap<NodeId, Arc<BTreeSet<AssignmentId>>>,
}

impl Planning {
    pub fn new(limits: plan::Limits) -> Self {
        Self {
            planner: Some(Planner::with_limits(limits)),
            deciding: false,
            wake: Duration::ZERO,
            not_before: Duration::ZERO,
            unreachable: BTreeSet::new(),
            stranded: BTreeSet::new(),
            surveys: Vec::new(),
            answering: None,
            passed_over: BTreeMap::new(),
        }
    }

    /// Something that the planner reads has changed.
    pub fn stir(&mut self) {
        self.wake = Duration::ZERO;
    }

    /// A node's holdings are in.
    pub fn reported(&mut self, node: NodeId, with_strays: bool) {
        if with_strays || self.unreachable.contains(&node) {
            self.stir();
        }
    }

    /// The decision took no effect, so neither did its adoptions, and the strays are kept.
    pub fn abandon_decision(&mut self) {
        self.deciding = false;
        self.passed_over.clear();
        self.stir();
    }

    /// Before `retry_at` no decision may be proposed, so a job runs only to answer surveys.
    pub fn due(&self, retry_at: Duration) -> Duration {
        if self.planner.is_none() || self.deciding {
            Duration::MAX
        } else if self.surveys.is_empty() {
            self.wake.max(self.not_before).max(retry_at)
        } else {
            self.not_before
        }
    }
}

impl Core {
    pub(super) fn begin_job(&mut self, now: Duration) {
        let Some(planner) = self.planning.planner.take() else {
            return;
        };
        self.planning.wake = Duration::MAX;
        self.planning.unreachable = self.leases.unreachable(&self.placement, now);
        if !self.planning.surveys.is_empty() {
            self.planning.answering =
                Some((mem::take(&mut self.planning.surveys), self.sightings()));
        }
        let strays = self
            .sessions
            .iter()
            .filter_map(|(&node, session)| Some((node, session.feed.offered_strays()?)));
        let seen = Observations {
            now,
            wall_ms: 0,
            unreachable: self.planning.unreachable.clone(),
            orphans: strays.map(|(node, ids)| (node, ids.clone())).collect(),
        };
        let stopping = self
            .placement
            .nodes
            .values()
            .filter(|node| node.is_up() && node.stopping);
        let stopping = stopping.map(|node| node.id).collect();
        let job = Job {
            planner,
            placement: self.placement.clone(),
            seen,
            stopping,
        };
        self.effects.push(Effect::Plan(Box::new(job)));
    }

    pub(super) fn end_job(&mut self, planned: Planned, now: Duration) {
        let Planned {
            planner,
            plan,
            seen,
            stranded,
        } = planned;
        let planner_state = planner.planner_state();
        // A collection that awaits a node's teardown has not been looked at for copies to adopt.
        let strays_done = plan.orphans_done && planner_state.placement().lost_nodes().is_empty();
        self.metrics.plans_total += 1;
        self.metrics.moves_waiting = planner_state.moves_waiting() as u64;
        if let Some((surveys, sightings)) = self.planning.answering.take() {
            self.answer(
                surveys,
                &Ok(Arc::new(LeaderView::new(planner_state, sightings))),
            );
        }
        self.let_stranded_stop(stranded);
        self.planning.planner = Some(planner);
        self.planning.wake = self.planning.wake.min(plan.wake);
        if strays_done {
            self.planning.passed_over = seen.orphans;
        }
        let Some(mut decision) = plan.decision else {
            // Nothing is left to be refused, unless the planner has more to look at.
            if plan.wake > seen.now {
                self.refusals.decision_accepted();
            }
            return self.release_passed_over();
        };
        if now < self.refusals.decisions.retry_at {
            return self.planning.abandon_decision();
        }
        decision.term = self.term;
        self.metrics.steps_total += decision.step_count() as u64;
        self.planning.deciding = true;
        self.effects.push(Effect::Decide(decision));
    }

    /// The process ends whatever it is told, so waiting would only put off the outage.
    fn let_stranded_stop(&mut self, stranded: BTreeMap<NodeId, Outage>) {
        let known = mem::replace(
            &mut self.planning.stranded,
            stranded.keys().copied().collect(),
        );
        for (node, outage) in stranded {
            if !known.contains(&node) {
                tracing::warn!(
                    node = self.placement.node(node).map(|node| node.name().as_str()),
                    channels_losing_their_owner = outage.owners,
                    channels_losing_their_last_complete_route = outage.routes,
                    "a node is stopping, and no other node can take over its work"
                );
            }
            self.let_stop(node);
        }
    }

    /// Leases go on, and a planner that has forgotten everything may fare better.
    pub(super) fn replace_planner(&mut self, now: Duration) {
        if let Some((surveys, _)) = self.planning.answering.take() {
            let error = Error::new(
                ErrorKind::Internal,
                "the planner failed: see the leader's log",
            );
            self.answer(surveys, &Err(error));
        }
        self.planning.planner = Some(Planner::with_limits(self.limits.plan));
        self.planning.not_before = now + AFTER_PANIC;
        self.planning.stir();
    }

    pub(super) fn end_decision(&mut self) {
        self.planning.deciding = false;
        self.refusals.decision_accepted();
        // Its void steps, which changed nothing, must be decided again.
        self.planning.stir();
        self.release_passed_over();
    }

    fn release_passed_over(&mut self) {
        for (node, offered) in mem::take(&mut self.planning.passed_over) {
            if let Some(session) = self.sessions.get_mut(&node) {
                session.feed.decline_strays(offered);
                self.stirred.insert(node);
                self.planning.stir();
            }
        }
    }

    pub(super) fn answer(&mut self, surveys: Vec<ViewId>, answer: &Result<Arc<LeaderView>, Error>) {
        self.effects.extend(
            surveys
                .into_iter()
                .map(|id| Effect::View(id, answer.clone())),
        );
    }
}
