//! A large service is planned outside the rounds that the others share, since its turn can be long.

use super::limits::Limits;
use super::observations::Observations;
use super::planner::ServicePlanner;
use super::questions::PlannerState;
use super::services::Plan;
use crate::model::Name;
use crate::state::Placement;

/// What a round yields for a large service, in place of running its turn.
#[derive(Debug)]
pub(crate) struct SeparateTurn {
    /// Only in the round that first finds the service large. The caller keeps it from then on.
    pub planner: Option<SeparatePlanner>,
    /// The service's part of the placement, and of the observations.
    pub placement: Placement,
    pub seen: Observations,
}

#[derive(Debug)]
pub(crate) struct SeparatePlanner {
    pub(super) service: Name,
    pub(super) planner: ServicePlanner,
}

impl SeparatePlanner {
    pub(crate) fn new(service: Name, limits: Limits) -> Self {
        let planner = ServicePlanner::with_limits(limits);
        Self { service, planner }
    }

    /// Runs one turn. As with a round, call it again only with a placement from after its last decision.
    pub(crate) fn plan(&mut self, placement: &Placement, seen: &Observations) -> Plan {
        let turn = self.planner.plan(placement, seen);
        Plan {
            orphans_done: turn.orphans_done(placement, seen),
            decision: turn.decision,
            wake: turn.wake,
            separate: Default::default(),
        }
    }

    /// Takes in what has changed, and plans nothing.
    pub(crate) fn skip_turn(&mut self, placement: &Placement, seen: &Observations) {
        self.planner.skip_turn(placement, seen);
    }

    /// A snapshot as of the last turn, which knows of this service alone.
    pub(crate) fn planner_state(&self) -> PlannerState {
        let state = self.planner.state();
        let placement = state.placement().clone();
        PlannerState::new(placement, [(self.service.clone(), state)].into())
    }
}
