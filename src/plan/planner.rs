//! One round of planning: what runs, in which order, and how much of it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::balancer::BalanceScheduler;
use super::check;
use super::decision::DecisionBuilder;
use super::dirty::{DirtySets, Work};
use super::dispatch::MoveDispatcher;
use super::invalidate::Invalidation;
use super::limits::{Budget, Limits};
use super::lingering::LingeringCopies;
use super::load_monitor::LoadMonitor;
use super::observations::Observations;
use super::pause::PauseTimer;
use super::planner_state::PlannerState;
use super::schedule::CollectionPass;
use super::sweep::Sweep;
use super::unsettled::Unsettled;
use super::view::ClusterView;
use crate::model::Checker;
use crate::state::Placement;
use crate::state::placement::{ClusterStep, Decision, Step};

/// One for each term of leadership. Given the same calls, it makes the same decisions.
#[derive(Debug, Default)]
pub(crate) struct Planner {
    limits: Limits,
    view: ClusterView,
    dirty: DirtySets,
    unsettled: Unsettled,
    balancer: BalanceScheduler,
    dispatcher: MoveDispatcher,
    lingering: LingeringCopies,
    load: LoadMonitor,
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
    /// Every orphan has been adopted or is not wanted, so the leader may release those that the
    /// state lacks, and forget them.
    pub orphans_done: bool,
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
        PlannerState::new(&self.view, &self.dirty, &self.unsettled)
    }

    /// Runs one round. Call it again only once its last decision has been applied, refused or
    /// lost. It sees in `placement` which of those happened.
    pub(crate) fn plan(&mut self, placement: &Placement, seen: &Observations) -> Plan {
        let full = self.limits.round_items;
        let reduced = full.div_ceil(32);
        // Solving far ahead of what can be committed would only fill the memory.
        let saturated = self.dispatcher.started().len() > reduced && self.view.moves().len() > full;
        self.update(placement, seen);
        let next_sweep = self.sweep.tick(&mut self.view, &mut self.dirty);
        let throttled = saturated && !self.dirty.has_urgent();
        let mut budget = Budget {
            left: if throttled { reduced } else { full },
            batch_items: self.limits.batch_items,
        };

        let mut decision = DecisionBuilder::new(self.limits.decision_steps);
        let mut cluster_steps = self.check_groups();
        // Everything else depends on the groups, so their steps get a decision of their own.
        if cluster_steps.is_empty() {
            self.place(&mut decision, &mut budget);
            if self.view.runs(Checker::Route) {
                self.release_lingering(&mut decision);
                self.advance_routes(&mut decision);
            }
        }
        cluster_steps.extend(self.pause.tick(placement, seen));

        let balancing = self.balancer.next_run(&self.view).is_some();
        self.dirty.set_balance(balancing);
        let decision = decision.finish(cluster_steps, placement, &mut self.dirty);
        let timers = self.next_work().into_iter().chain(self.pause.next_tick());
        Plan {
            decision,
            wake: timers.fold(next_sweep, Duration::min),
            orphans_done: !self.view.join_window_open() && !self.has_checks_due(),
        }
    }

    /// When there is more to do even if nothing changes, not counting the sweep.
    pub(super) fn next_work(&self) -> Option<Duration> {
        let (view, now) = (&self.view, self.view.now());
        let routes = view.runs(Checker::Route);
        let busy = self.has_checks_due()
            || (routes && !self.dirty.routes().is_empty())
            || !self.dispatcher.started().is_empty();
        let release = self.lingering.releases(view).next().filter(|_| routes);
        let times = [
            busy.then_some(now),
            self.balancer.next_run(view),
            self.load.next_check(view),
            release.map(|(time, ..)| time),
            view.backoff().next_timer(now),
            view.health().next_change(now),
        ];
        times.into_iter().flatten().min().map(|time| time.max(now))
    }

    fn has_checks_due(&self) -> bool {
        self.dirty.groups() || !self.dirty.collections().is_empty()
    }

    fn update(&mut self, placement: &Placement, seen: &Observations) {
        let old = self.view.advance(placement, seen.now);
        self.dispatcher.confirm(&mut self.view, &mut self.dirty);
        let mut invalidation = Invalidation {
            view: &mut self.view,
            dirty: &mut self.dirty,
            unsettled: &mut self.unsettled,
            balancer: &mut self.balancer,
            lingering: &mut self.lingering,
            load: &mut self.load,
        };
        invalidation.run(&old, placement, seen);
        self.load.run(&mut self.view, &mut self.balancer);
    }

    fn check_groups(&mut self) -> Vec<ClusterStep> {
        let view = &self.view;
        let mut steps = Vec::new();
        if self.dirty.groups() && view.runs(Checker::Group) && !view.join_window_open() {
            steps = check::group::check(view.placement());
        }
        self.dirty.set_groups(!steps.is_empty());
        steps
    }

    /// Plans the moves that are needed, then balancing moves, and starts as many as it can.
    fn place(&mut self, decision: &mut DecisionBuilder, budget: &mut Budget) {
        let (view, dirty) = (&mut self.view, &mut self.dirty);
        let mut pass = CollectionPass {
            view,
            dirty,
            unsettled: &mut self.unsettled,
            balancer: &mut self.balancer,
            decision,
        };
        pass.run(budget);
        if dirty.collections().is_empty() && !decision.will_recheck_any(Work::REPLICAS) {
            self.balancer.run(view, budget);
        }
        self.dispatcher.dispatch(view, dirty, decision);
    }

    fn release_lingering(&self, decision: &mut DecisionBuilder) {
        decision.make_room();
        // This decision may place an item back on its lingering copy.
        let started = self.dispatcher.started().iter();
        let started: BTreeSet<_> = started.map(|&(id, item, _)| (id, item)).collect();
        for (time, id, (collection, item)) in self.lingering.releases(&self.view) {
            if time > self.view.now() || decision.is_full() {
                break;
            }
            if !started.contains(&(collection, item)) {
                decision.add(collection, [Step::Release { item, id }]);
            }
        }
    }

    fn advance_routes(&mut self, decision: &mut DecisionBuilder) {
        // However much there is to place, what has been loaded must get into the routes.
        decision.make_room();
        let placement = self.view.placement();
        let (mut recheck, mut budget) = (Vec::new(), self.limits.round_items);
        while budget > 0
            && !decision.is_full()
            && let Some((id, channel)) = self.dirty.pop_route()
        {
            let Some(collection) = placement.collection(id) else {
                continue;
            };
            let segments = collection.segments.len() / collection.info.channels.max(1) as usize;
            budget = budget.saturating_sub(1 + segments);
            let steps = check::route::advance(placement, collection, channel);
            if !steps.is_empty() {
                recheck.push((id, channel));
            }
            if !decision.will_recheck(id, Work::REPLICAS) {
                decision.add(id, steps);
            }
        }
        self.dirty.mark_routes(recheck);
    }
}
