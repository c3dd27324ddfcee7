//! The planning jobs of large services. A solve can't be cut short, so each of these services has its turns on a thread
//! of its own, while the rounds go on. Each round only yields the input for its next turn.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::decisions::{Decided, Decisions};
use super::interface::Effect;
use super::plan_job::{AwaitingReadiness, ServiceJob, ServiceOutput};
use super::sessions::Sessions;
use crate::model::Name;
use crate::plan::{self, Observations, PlannerState, SeparatePlanner, SeparateTurn};
use crate::state::Placement;
use crate::state::placement::Decision;

/// How many run at once, beside the round. Further services take turns.
pub(super) const MAX_SERVICE_JOBS: usize = 4;

/// Counts the rounds that have begun in this term.
pub(super) type Round = u64;

#[derive(Default)]
pub(super) struct ServiceJobs {
    services: BTreeMap<Name, Service>,
    jobs_begun: u64,
}

#[derive(Default)]
struct Service {
    /// `None` while a job has it.
    planner: Option<SeparatePlanner>,
    /// From the latest round. It replaces that of an earlier one.
    input: Option<(Round, Placement, Observations)>,
    awaiting_readiness: AwaitingReadiness,
    /// An input from this round or an earlier one may lack the last decision.
    outdated: Round,
    /// An input from before this time is ignored, after a panic.
    not_before: Duration,
    /// When it needs another round at the latest.
    wake: Duration,
    /// The number of its last job, and the round of that job's input.
    last_job: (u64, Round),
    /// From the last job that has ended.
    state: Option<(Round, Arc<PlannerState>)>,
    decisions: Decisions,
}

impl Service {
    fn is_idle(&self) -> bool {
        self.planner.is_some() && !self.decisions.pending
    }

    fn state_since(&self, round: Round) -> bool {
        self.state.as_ref().is_some_and(|&(of, _)| of >= round)
    }
}

impl ServiceJobs {
    /// Each service, as of its last job.
    pub fn states(&self) -> BTreeMap<Name, Option<Arc<PlannerState>>> {
        let state = |service: &Service| service.state.as_ref().map(|(_, state)| state.clone());
        let services = self.services.iter();
        services.map(|(name, s)| (name.clone(), state(s))).collect()
    }

    /// Whether the service has had a turn on the input of `round`, or of a later one.
    pub fn has_caught_up(&self, name: &Name, round: Round) -> bool {
        (self.services.get(name)).is_none_or(|service| service.state_since(round))
    }

    /// Adds a service to the snapshot of `round`.
    pub fn add_state(&self, name: &Name, round: Round, to: &mut PlannerState) {
        if let Some(service) = self.services.get(name) {
            let state = service.state.as_ref().map(|(_, state)| &**state);
            to.include(name, state, service.state_since(round));
        }
    }

    pub fn moves_waiting(&self) -> usize {
        let states = self.services.values().filter_map(|s| s.state.as_ref());
        states.map(|(_, state)| state.moves_waiting()).sum()
    }

    pub fn refusals(&self) -> impl Iterator<Item = (&Name, String)> {
        let services = self.services.iter();
        services.filter_map(|(name, service)| Some((name, service.decisions.refusal()?)))
    }

    pub fn topology_changed(&mut self) {
        for service in self.services.values_mut() {
            service.decisions.topology_changed();
        }
    }

    /// When a round must begin, to yield an input.
    pub fn round_due(&self) -> Duration {
        let waiting = self.services.values();
        let waiting = waiting.filter(|service| service.is_idle() && service.input.is_none());
        (waiting.map(|service| service.wake).min()).unwrap_or(Duration::MAX)
    }

    /// Takes what a round has yielded, and forgets the services that are gone.
    pub fn end_round(
        &mut self,
        round: Round,
        turns: BTreeMap<Name, SeparateTurn>,
        mut awaiting_readiness: BTreeMap<Name, AwaitingReadiness>,
    ) {
        (self.services).retain(|name, service| turns.contains_key(name) || !service.is_idle());
        for (name, turn) in turns {
            let awaiting = awaiting_readiness.remove(&name);
            let service = self.services.entry(name).or_default();
            if turn.planner.is_some() {
                service.planner = turn.planner;
            }
            if let Some(awaiting) = awaiting {
                service.awaiting_readiness = awaiting;
            }
            if round > service.outdated && turn.seen.now >= service.not_before {
                service.input = Some((round, turn.placement, turn.seen));
            }
        }
    }

    /// Begins as many jobs as may run, first for the services whose last job is the oldest.
    pub fn begin_jobs(&mut self, cx: &mut Context) {
        let running = self.services.values().filter(|s| s.planner.is_none());
        for _ in running.count()..MAX_SERVICE_JOBS {
            let ready = self.services.iter_mut();
            let ready = ready.filter(|(_, service)| service.is_idle() && service.input.is_some());
            let Some((name, service)) = ready.min_by_key(|(_, service)| service.last_job) else {
                return;
            };
            let taken = service.planner.take().zip(service.input.take());
            let Some((planner, (round, placement, seen))) = taken else {
                return;
            };
            self.jobs_begun += 1;
            service.last_job = (self.jobs_begun, round);
            cx.effects.push(Effect::PlanService(Box::new(ServiceJob {
                service: name.clone(),
                planner,
                placement,
                seen,
                awaiting_readiness: mem::take(&mut service.awaiting_readiness),
                retry_at: service.decisions.retry_at(),
            })));
        }
    }

    /// Returns the decision to propose, if there is one.
    pub fn end_job(
        &mut self,
        name: &Name,
        output: ServiceOutput,
        sessions: &mut Sessions,
        cx: &mut Context,
    ) -> Option<Decision> {
        let (service, found) = (self.services.get_mut(name)?, output.findings);
        service.planner = Some(output.planner);
        service.wake = found.plan.wake;
        service.state = Some((service.last_job.1, Arc::new(found.state)));
        let decisions = &mut service.decisions;
        decisions.considered = found.orphans;
        decisions.end_stranded_drains(found.stranded, sessions, cx);
        decisions.pending = found.plan.decision.is_some();
        if !decisions.pending {
            // The refused decision is no longer wanted, unless the planner has yet to finish, or backs off.
            if found.plan.wake > found.began && found.began >= decisions.retry_at() {
                decisions.clear_refusals();
            }
            if decisions.release_orphans(sessions) {
                service.wake = Duration::ZERO;
            }
        }
        found.plan.decision
    }

    /// Starts over with a new planner at `not_before`, in case the old one's state caused the panic.
    pub fn job_panicked(&mut self, name: &Name, limits: plan::Limits, not_before: Duration) {
        if let Some(service) = self.services.get_mut(name) {
            service.planner = Some(SeparatePlanner::new(name.clone(), limits));
            (service.input, service.wake, service.not_before) = (None, not_before, not_before);
        }
    }

    /// `round` is the last one that has begun.
    pub fn decision_ended(
        &mut self,
        name: &Name,
        decided: Decided,
        round: Round,
        sessions: &mut Sessions,
        cx: &mut Context,
    ) {
        if let Some(service) = self.services.get_mut(name) {
            service.decisions.end(decided, sessions, cx);
            (service.input, service.outdated, service.wake) = (None, round, Duration::ZERO);
        }
    }
}
