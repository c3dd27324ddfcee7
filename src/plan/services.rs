//! Plans each service by itself. Services take turns, so that trouble in one does not delay another.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::limits::Limits;
use super::observations::Observations;
use super::partition::Partition;
use super::pause::PauseTimer;
use super::planner::ServicePlanner;
use super::questions::PlannerState;
use crate::model::Name;
use crate::state::Placement;
use crate::state::placement::{Decision, NodeSet};

/// One for each term of leadership. Given the same calls, it makes the same decisions.
#[derive(Debug, Default)]
pub(crate) struct Planner {
    limits: Limits,
    placement: Placement,
    partition: Partition,
    /// In the order of their turns. A service that uses up a round goes to the back.
    services: VecDeque<(Name, ServicePlanner)>,
    pause: PauseTimer,
    /// The services that get no turn before `retry_at`.
    refused: BTreeSet<Name>,
    retry_at: Duration,
}

#[derive(Debug)]
pub(crate) struct Plan {
    /// At most a few thousand steps. The leader fills in its term.
    pub decision: Option<Decision>,
    /// Call again at this `Observations::now` at the latest, which may be at once, and whenever
    /// the placement or the observations have changed.
    pub wake: Duration,
    /// The nodes whose orphans have all been adopted or are not wanted, so the leader may release
    /// those that the state lacks, and forget them.
    pub orphans_done: NodeSet,
}

impl Planner {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn with_limits(limits: Limits) -> Self {
        Self {
            limits,
            ..Self::default()
        }
    }

    /// A snapshot as of the last round.
    pub(crate) fn planner_state(&self) -> PlannerState {
        let states = self.services.iter();
        let states = states.map(|(name, planner)| (name.clone(), planner.state()));
        PlannerState::new(self.placement.clone(), states.collect())
    }

    /// Gives these services no turn before `retry_at`, because their last decisions were refused.
    pub(crate) fn back_off(&mut self, services: BTreeSet<Name>, retry_at: Duration) {
        (self.refused, self.retry_at) = (services, retry_at);
    }

    /// Runs one round. Call it again only once its last decision has been applied, refused or
    /// lost. It sees in `placement` which of those happened.
    pub(crate) fn plan(&mut self, placement: &Placement, seen: &Observations) -> Plan {
        self.placement = placement.clone();
        self.partition.update(placement, seen);
        self.track_services();

        let mut decision = Decision {
            topology: placement.meta.topology,
            ..Decision::default()
        };
        let (mut wake, mut orphans_done) = (Duration::MAX, NodeSet::default());
        let (mut items, mut used_up_by) = (0, None);
        for (position, (service, planner)) in self.services.iter_mut().enumerate() {
            let part = self.partition.of(service, seen);
            let (placement, seen) = part.as_ref().map_or((placement, seen), |(p, s)| (p, s));
            if used_up_by.is_some() {
                planner.skip_turn(placement, seen);
                wake = seen.now;
                continue;
            }
            if seen.now < self.retry_at && self.refused.contains(&*service) {
                planner.skip_turn(placement, seen);
                wake = wake.min(self.retry_at);
                continue;
            }
            let turn = planner.plan(placement, seen);
            if let Some(steps) = turn.decision {
                decision.cluster.extend(steps.cluster);
                decision.collections.extend(steps.collections);
            }
            // It looks for no orphans to adopt in a collection that waits for a node's teardown.
            if turn.orphans_done && placement.lost_nodes().is_empty() {
                orphans_done = orphans_done.union(&seen.orphans.keys().copied().collect());
            }
            (wake, items) = (wake.min(turn.wake), items + turn.items);
            if items >= self.limits.round_items
                || decision.step_count() >= self.limits.decision_steps
            {
                used_up_by = Some(position);
            }
        }
        let last = used_up_by.and_then(|position| self.services.remove(position));
        self.services.extend(last);

        decision.cluster.extend(self.pause.tick(placement, seen));
        Plan {
            decision: (decision.step_count() > 0).then_some(decision),
            wake: self.pause.next_tick().map_or(wake, |tick| tick.min(wake)),
            orphans_done,
        }
    }

    /// When there is more to do even if nothing changes, not counting the sweep.
    pub(super) fn next_work(&self) -> Option<Duration> {
        let planners = self.services.iter();
        planners
            .filter_map(|(_, planner)| planner.next_work())
            .min()
    }

    /// Gives a new service a planner and the first turn, and drops the planner of one that is gone.
    fn track_services(&mut self) {
        let mut new = self.partition.services();
        self.services.retain(|(name, _)| new.remove(name));
        for name in new {
            let planner = ServicePlanner::with_limits(self.limits);
            self.services.push_front((name, planner));
        }
    }
}
