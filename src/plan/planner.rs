//! One service's turn in a round of planning: what runs, in which order, and how much of it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::auto_split::AutoSplit;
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
use super::planner_state::ServiceState;
use super::readiness;
use super::schedule::CollectionPass;
use super::standbys::StandbyScheduler;
use super::sweep::Sweep;
use super::unsettled::Unsettled;
use super::view::ClusterView;
use crate::model::Checker;
use crate::state::Placement;
use crate::state::placement::{ClusterStep, Decision, NodeSet, Step};

/// It is given only its own service's part of the placement, so nothing below here knows of services.
#[derive(Debug, Default)]
pub(super) struct ServicePlanner {
    limits: Limits,
    view: ClusterView,
    dirty: DirtySets,
    unsettled: Unsettled,
    balancer: BalanceScheduler,
    dispatcher: MoveDispatcher,
    lingering: LingeringCopies,
    load: LoadMonitor,
    standbys: StandbyScheduler,
    auto_split: AutoSplit,
    sweep: Sweep,
}

/// The result of one service's turn.
pub(super) struct Turn {
    pub decision: Option<Decision>,
    /// When it needs another turn at the latest.
    pub wake: Duration,
    /// Every orphan has been adopted or is not wanted.
    has_seen_orphans: bool,
    /// About how many items it looked at.
    pub items: usize,
}

impl Turn {
    /// See `Plan::orphans_done`. The arguments are those that the turn was given.
    pub(super) fn orphans_done(&self, placement: &Placement, seen: &Observations) -> NodeSet {
        // It looks for no orphans to adopt in a collection that waits for a node's teardown.
        match self.has_seen_orphans && placement.lost_nodes().is_empty() {
            true => seen.orphans.keys().copied().collect(),
            false => NodeSet::default(),
        }
    }
}

impl ServicePlanner {
    pub(crate) fn with_limits(limits: Limits) -> Self {
        Self {
            limits,
            ..Self::default()
        }
    }

    /// A snapshot as of the last round.
    pub(crate) fn state(&self) -> ServiceState {
        ServiceState::new(&self.view, &self.dirty, &self.unsettled)
    }

    /// Takes in what has changed, so that its state is current, and plans nothing.
    pub(super) fn skip_turn(&mut self, placement: &Placement, seen: &Observations) {
        self.update(placement, seen);
        (self.dirty).set_balance(self.balancer.next_run(&self.view).is_some());
    }

    /// Takes in a first placement, and trusts it: of what is served on a node that may keep it, it checks only the
    /// replicas, and it balances nothing until something changes.
    pub(super) fn assume_settled(&mut self, placement: &Placement, seen: &Observations) {
        self.update(placement, seen);
        self.dirty.reduce_background(Work::REPLICAS);
        self.balancer.assume_even(&self.view);
        let nodes = self.view.nodes();
        for node in nodes.all().difference(nodes.staying()).iter() {
            let held = placement.held_by(node).map(|(_, held)| held.collection);
            self.dirty.mark_all(held, Work::ALL);
        }
    }

    pub(super) fn plan(&mut self, placement: &Placement, seen: &Observations) -> Turn {
        let full = self.limits.round_items;
        let reduced = full.div_ceil(32);
        // Solving far ahead of what can be committed would only fill the memory.
        let saturated = !self.dispatcher.started().is_empty() && self.view.moves().len() > full;
        self.update(placement, seen);
        let next_sweep = (self.sweep).tick(&mut self.view, &mut self.dirty, &self.unsettled);
        let throttled = saturated && !self.dirty.has_urgent();
        let allowed = if throttled { reduced } else { full };
        let mut budget = Budget {
            left: allowed,
            batch_items: self.limits.batch_items,
        };

        let mut decision = DecisionBuilder::new(self.limits.decision_steps);
        let mut cluster_steps = self.check_groups();
        // Everything else depends on the groups, so their steps get a decision of their own.
        if cluster_steps.is_empty() {
            self.place(&mut decision, &mut budget, throttled);
            if self.view.runs(Checker::Route) {
                self.release_lingering(&mut decision);
                self.advance_routes(&mut decision);
            }
        }

        let balancing = self.balancer.next_run(&self.view).is_some();
        self.dirty.set_balance(balancing);
        if decision.is_done() && cluster_steps.is_empty() {
            cluster_steps = readiness::check(&mut self.view, &self.dirty, &self.balancer);
        }
        let mut wake = next_sweep;
        for (due, step) in self.view.lost_zones().records(placement, seen.now) {
            wake = wake.min(due.max(seen.now));
            if due <= seen.now && cluster_steps.len() < self.limits.decision_steps {
                cluster_steps.push(step);
            }
        }
        let decision = decision.finish(cluster_steps, placement, &mut self.dirty);
        Turn {
            decision,
            wake: self.next_work().map_or(wake, |time| time.min(wake)),
            items: allowed - budget.left,
            has_seen_orphans: !self.view.join_window_open() && !self.has_checks_due(),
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
            self.load.next_run(view),
            self.standbys.next_run(view),
            self.auto_split.next_run(),
            release.map(|(time, ..)| time),
            view.backoff().next_timer(now),
            view.health().next_change(now),
            view.lost_zones().next_deadline(),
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
        self.dispatcher.continue_detours(&mut self.view);
        self.standbys.update(&mut self.view, &old, seen);
        self.auto_split.update(&old, placement);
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

    /// Plans the moves that are needed, then balancing moves, and starts as many as it can. A `throttled` decision is
    /// mostly for the moves that wait already.
    fn place(&mut self, decision: &mut DecisionBuilder, budget: &mut Budget, throttled: bool) {
        let (view, dirty) = (&mut self.view, &mut self.dirty);
        let mut check = |decision: &mut DecisionBuilder| {
            let mut pass = CollectionPass {
                view,
                dirty,
                unsettled: &mut self.unsettled,
                balancer: &mut self.balancer,
                decision,
            };
            pass.run(budget)
        };
        let recovering = match throttled {
            true => decision.sparing(check),
            false => check(decision),
        };
        if !recovering
            && dirty.collections().is_empty()
            && !decision.will_recheck_any(Work::REPLICAS)
        {
            self.balancer.run(view, budget);
        }
        // However many replicas this decision sets up, moves go on.
        decision.make_room();
        self.dispatcher.dispatch(view, dirty, decision);
        self.standbys
            .run(view, self.dispatcher.started(), decision, budget);
        self.auto_split.run(view, &self.balancer, decision);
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
