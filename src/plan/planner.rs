//! The loop over the checkers: what runs when, and how much of it in one call.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use super::Observations;
use super::agenda::{Lanes, Priority};
use super::balance::Effort;
use super::batch::{self, BATCH_SIZE};
use super::check::balance::Balancer;
use super::check::node::Stuck;
use super::check::route::Lingerers;
use super::check::{self};
use super::draft::Draft;
use super::outlook::{Outlook, Work};
use super::roster::Pool;
use super::spread::{Need, Spread};
use crate::model::{AssignmentId, Checker, Kind};
use crate::state::Placement;
use crate::state::placement::{
    ClusterStep, Collection, CollectionId, Decision, Item, NodeId, NodeSet, Phase, Reason, Step,
};

/// About how many items one call looks at.
const BUDGET: usize = 2 * BATCH_SIZE;
/// The sweep takes one slice this often, and so sees every collection in five minutes.
const SWEEP_EVERY: Duration = Duration::from_secs(10);
const SWEEP_SLICES: usize = 30;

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
    /// When the next slice is due, and after which collection it starts.
    sweep: Option<(Duration, Option<CollectionId>)>,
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

/// What one call has done so far.
#[derive(Default)]
struct Turn {
    draft: Draft,
    budget: usize,
    /// Work that has to see this decision's effect first. This is also how a void one is mended.
    again: BTreeMap<CollectionId, Work>,
}

impl Turn {
    fn take(&mut self, id: CollectionId, steps: Vec<Step>, again: Work) -> bool {
        let any = !steps.is_empty();
        if any {
            self.draft.add(id, steps);
            let work = self.again.entry(id).or_default();
            *work = *work | again;
        }
        any
    }

    fn is_over(&self) -> bool {
        self.budget == 0 || self.draft.is_full()
    }

    fn awaits(&self, id: CollectionId, work: Work) -> bool {
        self.again.get(&id).is_some_and(|again| again.has(work))
    }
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
        self.catch_up(placement, seen);
        let next_slice = self.sweep();
        let mut turn = Turn {
            budget: BUDGET,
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
            self.check_routes(&mut turn);
            if self.outlook.due.is_empty()
                && !turn.again.values().any(|work| work.has(Work::REPLICAS))
                && self.outlook.may_balance_now()
            {
                self.balancer
                    .run(&mut self.outlook, &mut self.lanes, &mut turn.budget);
            }
            self.issue(&mut turn);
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

    /// Wakes the next slice of collections if it is time, and returns when it next is.
    fn sweep(&mut self) -> Duration {
        let now = self.outlook.now;
        let (time, after) = self.sweep.get_or_insert((now + SWEEP_EVERY, None));
        if *time <= now {
            let all = self.outlook.placement.collections.clone();
            let rest = all.range((
                after.map_or(Bound::Unbounded, Bound::Excluded),
                Bound::Unbounded,
            ));
            (*time, *after) = (now + SWEEP_EVERY, None);
            for (&id, collection) in rest.take(all.len().div_ceil(SWEEP_SLICES)) {
                *after = Some(id);
                self.outlook.wake(id, Work::ALL);
                self.outlook
                    .routes_due
                    .extend(collection.routes.keys().map(|&(_, channel)| (id, channel)));
            }
        }
        *time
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

    fn check_collections(&mut self, turn: &mut Turn, seen: &Observations) {
        let placement = self.outlook.placement.clone();
        while !turn.is_over() && !self.outlook.due.is_empty() {
            let recovering = !self.urgent.is_empty();
            let mut batch = self.next_batch(&placement, turn);
            for (collection, work) in &mut batch {
                if work.has(Work::LOADED) && self.check_replicas(collection, *work, turn, seen) {
                    *work = work.only(Work::OWNERS);
                }
            }
            for kind in [Kind::Owner, Kind::Reader, Kind::Segment] {
                let collections = batch.iter().filter(|(_, work)| work.has(Work::on(kind)));
                self.check_items(
                    collections.map(|&(collection, _)| collection).collect(),
                    kind,
                    turn,
                );
            }
            // The first loads after a death should not wait for anything else to be looked at.
            if recovering
                && !self.outlook.due.is_empty()
                && placement.collections.len() > batch.len() + SWEEP_SLICES
            {
                return;
            }
        }
    }

    fn next_batch<'a>(
        &mut self,
        placement: &'a Placement,
        turn: &mut Turn,
    ) -> Vec<(&'a Collection, Work)> {
        let (mut batch, mut size) = (Vec::new(), 0);
        let recovering = !self.urgent.is_empty();
        while size < BATCH_SIZE {
            let next = if recovering {
                self.urgent.pop_first()
            } else {
                self.outlook.due.get_min().map(|&(id, _)| id)
            };
            let Some(id) = next else { break };
            let collection = placement
                .collection(id)
                .filter(|collection| !collection.info.dropped);
            if let (Some(work), Some(collection)) = (self.outlook.due.remove(&id), collection) {
                let items = collection.info.channels as usize
                    + if work.has(Work::SEGMENTS) {
                        collection.segments.len()
                    } else {
                        0
                    };
                let nodes = collection
                    .replicas
                    .values()
                    .filter(|_| work.has(Work::SEGMENTS))
                    .map(|replica| replica.rw.len());
                size += 8 + items * collection.replicas.len().max(1) + nodes.sum::<usize>() / 2;
                batch.push((collection, work));
            }
        }
        turn.budget = turn.budget.saturating_sub(size);
        batch
    }

    /// Returns whether the replicas' contents must wait for the steps that this took.
    fn check_replicas(
        &mut self,
        collection: &Collection,
        work: Work,
        turn: &mut Turn,
        seen: &Observations,
    ) -> bool {
        let (outlook, id) = (&mut self.outlook, collection.id());
        if work.has(Work::REPLICAS) {
            if check::replica::is_reshaping(&outlook.placement, collection) {
                outlook.reshaping.insert(id);
            } else if outlook.reshaping.contains(&id) {
                outlook.reshaping.remove(&id);
            }
            let runs = outlook.placement.meta.runs(Checker::Replica);
            if runs
                && turn.take(
                    id,
                    check::replica::check(outlook, collection),
                    work | Work::REPLICAS,
                )
            {
                return true;
            }
        }
        !seen.strays.is_empty()
            && turn.take(
                id,
                check::node::adopt(outlook, seen, collection),
                Work::LOADED,
            )
    }

    /// Finds nodes for the items of one kind that need them, for all the collections together.
    fn check_items(&mut self, collections: Vec<&Collection>, kind: Kind, turn: &mut Turn) {
        let mut pools: BTreeMap<Pool, Vec<Spread>> = BTreeMap::new();
        // For each collection with an item that is left waiting, those that are stuck on a node.
        let mut waiting: BTreeMap<CollectionId, Vec<Stuck>> = BTreeMap::new();
        for collection in &collections {
            let id = collection.id();
            let embargoed = check::embargo(&self.outlook, collection, kind).is_some();
            let gone = |item: Item| !is_wanted(collection, item);
            self.outlook
                .agenda
                .withdraw(&mut self.lanes, id, |item, _| {
                    item.kind() == kind && (embargoed || gone(item))
                });
            if embargoed {
                waiting.entry(id).or_default();
                continue;
            }
            let findings = check::items(&self.outlook, collection, kind);
            turn.take(id, findings.steps, Work::on(kind));
            findings
                .spreads
                .into_iter()
                .for_each(|spread| pools.entry(spread.pool.clone()).or_default().push(spread));
        }
        for (pool, mut spreads) in pools {
            batch::decide(
                &mut self.outlook,
                &mut self.lanes,
                &pool,
                &mut spreads,
                Effort::Place,
            );
            for spread in &spreads {
                self.balancer.collection_changed(&pool, spread.collection);
                for entry in spread
                    .entries
                    .iter()
                    .filter(|entry| entry.need == Need::Rest || batch::awaits_a_choice(entry))
                {
                    let must_leave = matches!(
                        entry.need,
                        Need::AnyNode {
                            reason: Reason::Drain,
                            ..
                        }
                    );
                    let stuck = entry.target.filter(|_| must_leave).map(|node| Stuck {
                        item: entry.item,
                        node,
                    });
                    waiting.entry(spread.collection).or_default().extend(stuck);
                }
            }
        }
        for collection in collections {
            let key = (collection.id(), kind);
            if let Some(stuck) = waiting.get(&key.0) {
                let stranded = self.unstick(collection, stuck, turn);
                self.outlook.starved.insert(key, stranded);
            } else if self.outlook.starved.contains_key(&key) {
                self.outlook.starved.remove(&key);
            }
        }
    }

    fn unstick(&mut self, collection: &Collection, stuck: &[Stuck], turn: &mut Turn) -> NodeSet {
        let id = collection.id();
        // Each release is judged by the routes as they stand, so a decision has one at most.
        let verdict = check::node::unstick(
            &self.outlook,
            collection,
            stuck,
            !turn.awaits(id, Work::REPLICAS),
        );
        turn.take(id, verdict.steps, Work::LOADED);
        verdict.stranded
    }

    fn check_routes(&mut self, turn: &mut Turn) {
        if !self.outlook.placement.meta.runs(Checker::Route) {
            return;
        }
        for (id, step) in self
            .lingerers
            .overdue(self.release_delay(), self.outlook.now)
        {
            if turn.draft.is_full() {
                break;
            }
            turn.draft.add(id, [step]);
        }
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

    /// Starts as much of the agenda as each node has room for, the most pressing first.
    fn issue(&mut self, turn: &mut Turn) {
        let outlook = &self.outlook;
        let (placement, may_balance) = (&outlook.placement, outlook.may_balance_now());
        let mut started: BTreeMap<NodeId, u64> = BTreeMap::new();
        let (mut busy, mut void) = (Vec::new(), Vec::new());
        for (priority, node, queue) in self.lanes.iter() {
            if outlook.out_of_touch.contains(node)
                || placement.meta.window_open
                || (priority == Priority::Balance && !may_balance)
            {
                continue;
            }
            let loading = started
                .entry(node)
                .or_insert_with(|| placement.totals(node).loading);
            for &(id, item) in queue {
                if *loading >= u64::from(placement.meta.settings.max_loads_per_node)
                    || turn.draft.is_full()
                {
                    break;
                }
                let (Some(intent), Some(collection)) =
                    (outlook.agenda.get(id, item), placement.collection(id))
                else {
                    continue;
                };
                if turn.awaits(id, Work::REPLICAS | Work::on(item.kind())) {
                    continue;
                }
                if !outlook
                    .roster
                    .node(node)
                    .is_some_and(|node| placement.may_hold(collection, item, node))
                {
                    void.push((id, item));
                } else if is_busy(collection, item, intent.node, intent.is_balancing()) {
                    busy.push((id, item, intent));
                } else {
                    *loading += 1;
                    turn.draft.add(
                        id,
                        [Step::Place {
                            item,
                            node,
                            reason: intent.reason,
                        }],
                    );
                    self.issued.push((id, item, node));
                }
            }
        }
        busy.into_iter()
            .for_each(|(id, item, intent)| self.lanes.leave(id, item, intent));
        for (id, item) in void {
            self.outlook.agenda.set(&mut self.lanes, id, item, None);
            self.outlook.wake(id, Work::on(item.kind()));
        }
    }
}

/// Whether `item` still exists, in a replica that is staying.
fn is_wanted(collection: &Collection, item: Item) -> bool {
    let staying = |replica| {
        collection
            .replicas
            .get(&replica)
            .is_some_and(|replica| !replica.retiring)
    };
    item.replica().is_none_or(staying)
        && (item.kind() != Kind::Segment || collection.segment(item).is_some())
}

/// A node can't load what it is still releasing, and the balancer cuts no load short.
fn is_busy(collection: &Collection, item: Item, node: NodeId, balancing: bool) -> bool {
    collection.slots.get(&item).is_some_and(|slot| {
        slot.on(node)
            .is_some_and(|copy| copy.phase == Phase::Releasing)
            || (balancing
                && slot
                    .target()
                    .is_some_and(|target| target.phase != Phase::Serving))
    })
}
