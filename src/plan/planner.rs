//! The loop over the checkers: what runs when, and how much of it in one call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::agenda::Lanes;
use super::check;
use super::check::balance::Balancer;
use super::check::route::Lingerers;
use super::draft::Turn;
use super::pause::PauseTimer;
use super::planner_state::{PlannerState, Work};
use super::sweep::Sweep;
use super::{Limits, Observations};
use crate::model::{AssignmentId, Checker};
use crate::state::Placement;
use crate::state::placement::{ClusterStep, CollectionId, Decision, Item, NodeId, Step};

/// One for each term of leadership. Given the same calls, it makes the same decisions.
#[derive(Debug, Default)]
pub(crate) struct Planner {
    pub(super) planner_state: PlannerState,
    pub(super) lanes: Lanes,
    pub(super) balancer: Balancer,
    pub(super) lingerers: Lingerers,
    /// The collections that have lost something. They are looked at first.
    pub(super) urgent: BTreeSet<CollectionId>,
    /// The last decision's placements.
    pub(super) issued: Vec<(CollectionId, Item, NodeId)>,
    /// When back-offs end.
    pub(super) retries: BTreeSet<(Duration, CollectionId, Item)>,
    /// Until when each newly seen node's first report is waited for.
    pub(super) awaited: BTreeMap<NodeId, Duration>,
    pub(super) orphans: BTreeMap<NodeId, Arc<BTreeSet<AssignmentId>>>,
    sweep: Sweep,
    pause: PauseTimer,
}

#[derive(Debug)]
pub(crate) struct Plan {
    /// At most a few thousand steps. The leader fills in its term.
    pub decision: Option<Decision>,
    /// Call again at this `Observations::now` at the latest, which may be at once, and whenever
    /// the placement or the observations have changed.
    pub wake: Duration,
    /// Every stray has been adopted or is not wanted, so the leader may release those that the
    /// state lacks, and forget them.
    pub orphans_done: bool,
}

impl Planner {
    pub(crate) fn new() -> Self {
        Self::with_limits(Limits::default())
    }

    pub(crate) fn with_limits(limits: Limits) -> Self {
        let mut planner = Self::default();
        planner.planner_state.limits = limits;
        planner
    }

    /// The placement and observations of the last call, with what the planner still means to do.
    pub(crate) fn planner_state(&self) -> PlannerState {
        self.planner_state.clone()
    }

    /// Call it again only once its last decision has been applied, refused or lost. It sees in
    /// `placement` which of those happened.
    pub(crate) fn plan(&mut self, placement: &Placement, seen: &Observations) -> Plan {
        let limits = self.planner_state.limits;
        let least = limits.round_items.div_ceil(32);
        // Solving far ahead of what can be committed would only fill the memory.
        let saturated =
            self.issued.len() > least && self.planner_state.agenda.len() > limits.round_items;
        self.catch_up(placement, seen);
        let next_slice = self.sweep.tick(&mut self.planner_state);
        let budget = if saturated && self.urgent.is_empty() {
            least
        } else {
            limits.round_items
        };
        let mut turn = Turn::new(budget, limits.decision_steps);

        turn.draft.cluster = self.check_groups();
        if turn.draft.cluster.is_empty() {
            self.check_collections(&mut turn, seen);
            if self.planner_state.due.is_empty()
                && !turn.again.values().any(|work| work.has(Work::REPLICAS))
            {
                self.balancer
                    .run(&mut self.planner_state, &mut self.lanes, &mut turn.budget);
            }
            self.issue(&mut turn);
            self.check_routes(&mut turn);
        }
        turn.draft.cluster.extend(self.pause.tick(placement, seen));

        turn.again
            .into_iter()
            .for_each(|(id, work)| self.planner_state.wake(id, work));
        self.planner_state.balance_due = self.balancer.wake(&self.planner_state).is_some();
        Plan {
            decision: turn.draft.finish(placement),
            wake: self
                .next_work()
                .into_iter()
                .chain(self.pause.next_tick())
                .fold(next_slice, Duration::min),
            orphans_done: !placement.meta.window_open
                && !self.planner_state.groups_due
                && self.planner_state.due.is_empty(),
        }
    }

    /// When there is more to do even if nothing changes, the sweep aside.
    pub(super) fn next_work(&self) -> Option<Duration> {
        let planner_state = &self.planner_state;
        let (now, routes) = (
            planner_state.now,
            planner_state.placement.meta.runs(Checker::Route),
        );
        let busy = planner_state.groups_due
            || !planner_state.due.is_empty()
            || (routes && !planner_state.routes_due.is_empty())
            || !self.issued.is_empty();
        let times = [
            busy.then_some(now),
            self.balancer.wake(planner_state),
            self.lingerers
                .oldest()
                .filter(|_| routes)
                .map(|since| since + self.release_delay()),
            self.retries.first().map(|&(time, ..)| time),
            planner_state.backoff.next_pardon(now),
            planner_state.crashes.next_expiry(now),
            planner_state
                .unreachable
                .iter()
                .filter_map(|node| self.awaited.get(&node).copied())
                .min(),
        ];
        times.into_iter().flatten().min().map(|time| time.max(now))
    }

    fn release_delay(&self) -> Duration {
        Duration::from_millis(self.planner_state.placement.meta.settings.release_delay_ms)
    }

    /// Everything else depends on the groups, so their steps make a decision of their own.
    fn check_groups(&mut self) -> Vec<ClusterStep> {
        let placement = &self.planner_state.placement;
        let runs = self.planner_state.groups_due
            && placement.meta.runs(Checker::Group)
            && !placement.meta.window_open;
        let steps = if runs {
            check::group::check(placement)
        } else {
            Vec::new()
        };
        self.planner_state.groups_due = !steps.is_empty();
        steps
    }

    fn check_routes(&mut self, turn: &mut Turn) {
        if !self.planner_state.placement.meta.runs(Checker::Route) {
            return;
        }
        // However much there is to place, what is loaded gets into the routes.
        turn.draft.make_room();
        let revived: BTreeSet<_> = self
            .issued
            .iter()
            .map(|&(id, item, _)| (id, item))
            .collect();
        for (id, item, assignment) in self
            .lingerers
            .overdue(self.release_delay(), self.planner_state.now)
        {
            if turn.draft.is_full() {
                break;
            }
            if !revived.contains(&(id, item)) {
                turn.draft.add(
                    id,
                    [Step::Release {
                        item,
                        id: assignment,
                    }],
                );
            }
        }
        turn.draft.make_room();
        let mut later = Vec::new();
        let mut budget = self.planner_state.limits.round_items;
        while budget > 0
            && !turn.draft.is_full()
            && let Some((id, channel)) = self.planner_state.routes_due.remove_min()
        {
            let Some(collection) = self.planner_state.placement.collection(id) else {
                continue;
            };
            budget = budget.saturating_sub(
                1 + collection.segments.len() / collection.info.channels.max(1) as usize,
            );
            let steps = check::route::advance(&self.planner_state.placement, collection, channel);
            if !steps.is_empty() {
                later.push((id, channel));
            }
            if !turn.awaits(id, Work::REPLICAS) {
                turn.draft.add(id, steps);
            }
        }
        self.planner_state.routes_due.extend(later);
    }
}
