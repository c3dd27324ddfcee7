//! The loop over the checkers: what runs when, and how much of it in one call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Observations;
use super::agenda::Lanes;
use super::batch::BATCH_SIZE;
use super::check;
use super::check::balance::Balancer;
use super::check::route::Lingerers;
use super::draft::Turn;
use super::outlook::{Outlook, Work};
use super::sweep::Sweep;
use crate::model::{AssignmentId, Checker};
use crate::state::Placement;
use crate::state::placement::{ClusterStep, CollectionId, Decision, Item, NodeId, Step};

/// About how many items one call looks at.
const BUDGET: usize = 2 * BATCH_SIZE;

/// One for each term of leadership. Given the same calls, it makes the same decisions.
#[derive(Debug, Default)]
pub(crate) struct Planner {
    pub(super) outlook: Outlook,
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
    pub(super) strays: BTreeMap<NodeId, Arc<BTreeSet<AssignmentId>>>,
    sweep: Sweep,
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
    pub strays_done: bool,
}

impl Planner {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// The placement and observations of the last call, with what the planner still means to do.
    pub(crate) fn outlook(&self) -> Outlook {
        self.outlook.clone()
    }

    /// Call it again only once its last decision has been applied, refused or lost. It sees in
    /// `placement` which of those happened.
    pub(crate) fn plan(&mut self, placement: &Placement, seen: &Observations) -> Plan {
        // Solving far ahead of what can be committed would only fill the memory.
        let saturated = self.issued.len() > BUDGET / 32 && self.outlook.agenda.len() > BUDGET;
        self.catch_up(placement, seen);
        let next_slice = self.sweep.tick(&mut self.outlook);
        let mut turn = Turn {
            budget: if saturated && self.urgent.is_empty() {
                BUDGET / 32
            } else {
                BUDGET
            },
            ..Turn::default()
        };
        let pause_left = placement
            .meta
            .balance_paused
            .and_then(|pause| pause.until_ms)
            .map(|until| until.saturating_sub(seen.wall_ms));

        turn.draft.cluster = self.check_groups();
        if turn.draft.cluster.is_empty() {
            self.check_collections(&mut turn, seen);
            if self.outlook.due.is_empty()
                && !turn.again.values().any(|work| work.has(Work::REPLICAS))
                && self.outlook.may_balance_now()
            {
                self.balancer
                    .run(&mut self.outlook, &mut self.lanes, &mut turn.budget);
            }
            self.issue(&mut turn);
            self.check_routes(&mut turn);
        }
        turn.draft
            .cluster
            .extend((pause_left == Some(0)).then_some(ClusterStep::ResumeBalance));

        turn.again
            .into_iter()
            .for_each(|(id, work)| self.outlook.wake(id, work));
        self.outlook.balance_due = self.balancer.is_due();
        let pause_end = pause_left.map(|ms| seen.now.saturating_add(Duration::from_millis(ms)));
        Plan {
            decision: turn.draft.finish(placement),
            wake: self
                .next_work()
                .into_iter()
                .chain(pause_end)
                .fold(next_slice, Duration::min),
            strays_done: !placement.meta.window_open
                && !self.outlook.groups_due
                && self.outlook.due.is_empty(),
        }
    }

    /// When there is more to do even if nothing changes, the sweep aside.
    pub(super) fn next_work(&self) -> Option<Duration> {
        let outlook = &self.outlook;
        let (now, routes) = (outlook.now, outlook.placement.meta.runs(Checker::Route));
        let busy = outlook.groups_due
            || !outlook.due.is_empty()
            || (routes && !outlook.routes_due.is_empty())
            || !self.issued.is_empty();
        let times = [
            busy.then_some(now),
            self.balancer
                .wake(now)
                .filter(|_| outlook.may_balance_now()),
            self.lingerers
                .oldest()
                .filter(|_| routes)
                .map(|since| since + self.release_delay()),
            self.retries.first().map(|&(time, ..)| time),
            outlook.backoff.next_pardon(now),
            outlook
                .out_of_touch
                .iter()
                .filter_map(|node| self.awaited.get(&node).copied())
                .min(),
        ];
        times.into_iter().flatten().min().map(|time| time.max(now))
    }

    fn release_delay(&self) -> Duration {
        Duration::from_millis(self.outlook.placement.meta.settings.release_delay_ms)
    }

    /// Everything else depends on the groups, so their steps make a decision of their own.
    fn check_groups(&mut self) -> Vec<ClusterStep> {
        let placement = &self.outlook.placement;
        let runs = self.outlook.groups_due
            && placement.meta.runs(Checker::Group)
            && !placement.meta.window_open;
        let steps = if runs {
            check::group::check(placement)
        } else {
            Vec::new()
        };
        self.outlook.groups_due = !steps.is_empty();
        steps
    }

    fn check_routes(&mut self, turn: &mut Turn) {
        if !self.outlook.placement.meta.runs(Checker::Route) {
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
            .overdue(self.release_delay(), self.outlook.now)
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
        let mut budget = BUDGET;
        while budget > 0
            && !turn.draft.is_full()
            && let Some((id, channel)) = self.outlook.routes_due.remove_min()
        {
            let Some(collection) = self.outlook.placement.collection(id) else {
                continue;
            };
            budget = budget.saturating_sub(
                1 + collection.segments.len() / collection.info.channels.max(1) as usize,
            );
            let steps = check::route::advance(collection, channel);
            if !steps.is_empty() {
                later.push((id, channel));
            }
            if !turn.awaits(id, Work::REPLICAS) {
                turn.draft.add(id, steps);
            }
        }
        self.outlook.routes_due.extend(later);
    }
}
