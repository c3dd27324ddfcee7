//! The `balance` checker. It has the solver balance the collections that changed, and then any pool
//! whose totals are out of bounds. A large pool is done in batches, over several rounds.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::ops::Bound;
use std::time::Duration;

use xxhash_rust::xxh3::Xxh3Default;

use super::balance::{Band, Effort};
use super::check::{self, Entry, ItemSet};
use super::limits::Budget;
use super::view::{ClusterView, Pool};
use super::{assign, rules, standbys};
use crate::model::{Kind, Name};
use crate::state::placement::{Collection, CollectionId, NodeSet};

/// The least time between two checks of a pool that each take more than a batch.
const COOLDOWN: Duration = Duration::from_secs(2);
/// Rechecking more collections than this is also followed by the cooldown.
const MANY: usize = 256;
/// While a pool gets new collections at least this often, moves for its totals wait, since the next
/// collection goes to the lightest nodes anyway.
const FILL_GAP: Duration = Duration::from_secs(1);
/// They wait no longer than this.
const MAX_FILL_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct BalanceScheduler {
    tasks: BTreeMap<Pool, PoolTask>,
    last_checks: BTreeMap<Pool, LastCheck>,
    /// The collections that have a replica in each group.
    by_group: BTreeMap<Name, BTreeSet<CollectionId>>,
    /// When a new replica's segments were last placed, in any pool.
    last_replica: Option<Duration>,
}

/// What is left to do for one pool.
#[derive(Debug, Default)]
struct PoolTask {
    changed: BTreeSet<CollectionId>,
    pass: Option<Pass>,
    /// The totals may have changed since the last check.
    recheck: bool,
    /// The solver found moves and ran out of time, so another pass follows.
    unfinished: bool,
}

/// The result of the last check of a pool's totals.
#[derive(Debug, Default)]
struct LastCheck {
    /// A hash of the totals for which nothing is left to do.
    totals: Option<u64>,
    not_before: Duration,
    /// The earliest time for another search for room, while reports keep changing the load.
    next_room_search: Duration,
    /// The collections that only the pool's totals keep from getting more even.
    limited_by_pool: BTreeSet<CollectionId>,
    /// For owners, the collections that have two on one node. On equal nodes, no other can be more even.
    crowded: BTreeSet<CollectionId>,
    /// When the pool last got a new collection's or replica's items.
    last_added: Option<Duration>,
    /// Since when the check of the totals has waited for such additions to end.
    filling_since: Option<Duration>,
}

/// A walk over all of a pool's collections.
#[derive(Clone, Copy, Debug)]
struct Pass {
    effort: Effort,
    after: Option<CollectionId>,
    found_moves: bool,
}

impl Pass {
    fn at(effort: Effort) -> Self {
        Self {
            effort,
            after: None,
            found_moves: false,
        }
    }
}

impl BalanceScheduler {
    pub(super) fn collections_in(&self, group: &Name) -> impl Iterator<Item = CollectionId> {
        self.by_group.get(group).into_iter().flatten().copied()
    }

    /// Keeps [`Self::collections_in`] up to date with a collection's replicas.
    pub(super) fn track_groups(
        &mut self,
        id: CollectionId,
        old: Option<&Collection>,
        new: Option<&Collection>,
    ) {
        if (old.zip(new)).is_some_and(|(old, new)| old.replicas.ptr_eq(&new.replicas)) {
            return;
        }
        let [old, new] = [old, new].map(|collection| {
            let replicas = collection.into_iter().flat_map(|c| c.replicas.values());
            BTreeSet::from_iter(replicas.map(|replica| &replica.group))
        });
        for &group in old.difference(&new) {
            let ids = self.by_group.entry(group.clone()).or_default();
            ids.remove(&id);
            if ids.is_empty() {
                self.by_group.remove(group);
            }
        }
        for &group in new.difference(&old) {
            self.by_group.entry(group.clone()).or_default().insert(id);
        }
    }

    pub(super) fn collection_changed(&mut self, pool: &Pool, id: CollectionId) {
        let task = self.tasks.entry(pool.clone()).or_default();
        task.changed.insert(id);
        task.recheck = true;
    }

    /// Call before a new replica's segments are placed. `more_follow` if another collection is about to get replicas.
    pub(super) fn replica_begins(&mut self, view: &mut ClusterView, more_follow: bool) {
        let now = view.now();
        if is_recent(self.last_replica.replace(now), now) || more_follow {
            view.set_filling_until(now + FILL_GAP);
        }
    }

    /// All the items of a collection or a replica have been given their first nodes.
    pub(super) fn set_added(&mut self, view: &ClusterView, pool: &Pool) {
        let (last, now) = (
            self.last_checks.entry(pool.clone()).or_default(),
            view.now(),
        );
        if is_recent(last.last_added.replace(now), now)
            || pool.kind() == Kind::Segment && view.is_filling()
        {
            let limit = *last.filling_since.get_or_insert(now) + MAX_FILL_WAIT;
            last.not_before = last.not_before.max(limit.min(now + FILL_GAP));
        }
    }

    pub(super) fn totals_changed(&mut self, pool: Pool) {
        self.tasks.entry(pool).or_default().recheck = true;
    }

    /// The pool's nodes have changed, and with them every collection's share of each node.
    pub(super) fn nodes_changed(&mut self, pool: &Pool) {
        self.constraints_changed(pool).pass = Some(Pass::at(Effort::Group));
    }

    /// Some of the pool's nodes are due for balancing by load. A pass that is running goes on, and another follows.
    pub(super) fn load_changed(&mut self, pool: &Pool) {
        let task = self.constraints_changed(pool);
        if task.pass.is_none() {
            (task.pass, task.recheck) = (Some(Pass::at(Effort::Extremes)), false);
        }
    }

    /// An item that had failed has been loaded. The other moves were planned as if it would fail again, although the
    /// totals counted it as done.
    pub(super) fn retry_succeeded(&mut self, pool: &Pool) {
        self.constraints_changed(pool);
    }

    /// An item fits on none of the pool's nodes. Moving others might make room for it.
    pub(super) fn room_wanted(&mut self, view: &ClusterView, pool: &Pool) {
        let last = self.last_checks.entry(pool.clone()).or_default();
        let noisy = !view.usage().measurements().averages.is_empty();
        let passing = self.tasks.get(pool).is_some_and(|task| task.pass.is_some());
        if !noisy || (!passing && view.now() >= last.next_room_search) {
            last.next_room_search = view.now() + COOLDOWN;
            self.nodes_changed(pool);
        }
    }

    /// Forgets the work that is due, as if every pool had been found even.
    pub(super) fn assume_even(&mut self, view: &ClusterView) {
        self.tasks.clear();
        let owners = self.last_checks.entry(Pool::Owners).or_default();
        owners.crowded = view.placement().collections.keys().copied().collect();
    }

    /// A move may have become possible, even if the totals are the same.
    fn constraints_changed(&mut self, pool: &Pool) -> &mut PoolTask {
        self.last_checks.entry(pool.clone()).or_default().totals = None;
        let task = self.tasks.entry(pool.clone()).or_default();
        task.recheck = true;
        task
    }

    /// Whether the pool has yet to be looked at, and may be now.
    pub(super) fn has_work(&self, view: &ClusterView, pool: &Pool) -> bool {
        let task = self.tasks.get(pool).filter(|_| view.may_balance(pool));
        task.is_some_and(|task| task.pass.is_some() || task.recheck)
    }

    /// When there is next something to do.
    pub(super) fn next_run(&self, view: &ClusterView) -> Option<Duration> {
        let tasks = self.tasks.iter().filter(|(pool, _)| view.may_balance(pool));
        let times = tasks.map(|(pool, task)| match self.last_checks.get(pool) {
            Some(last) if task.changed.is_empty() && task.pass.is_none() => last.not_before,
            _ => Duration::ZERO,
        });
        Some(times.min()?.max(view.now()))
    }

    pub(super) fn run(&mut self, view: &mut ClusterView, budget: &mut Budget) {
        self.tasks.retain(|pool, task| {
            if !view.may_balance(pool) {
                return true;
            }
            let mut run = PoolRun {
                view,
                budget,
                pool,
                in_group: pool.group().and_then(|group| self.by_group.get(group)),
                last: self.last_checks.entry(pool.clone()).or_default(),
                unfinished: false,
                emptied: BTreeSet::new(),
            };
            while run.budget.left > 0 && run.step(task) {
                task.recheck |= !run.emptied.is_empty();
                task.changed.append(&mut run.emptied);
            }
            task.unfinished |= run.unfinished;
            if task.pass.is_none() && std::mem::take(&mut task.unfinished) {
                task.pass = Some(Pass::at(Effort::Group));
            }
            task.recheck || task.pass.is_some() || !task.changed.is_empty()
        });
        if self.tasks.is_empty() {
            let exists = |group: &Name| view.placement().groups.contains_key(group);
            (self.last_checks).retain(|pool, _| pool.group().is_none_or(exists));
        }
    }
}

/// One round's work on one pool.
struct PoolRun<'a> {
    view: &'a mut ClusterView,
    budget: &'a mut Budget,
    pool: &'a Pool,
    in_group: Option<&'a BTreeSet<CollectionId>>,
    last: &'a mut LastCheck,
    unfinished: bool,
    /// The collections in which the last step has emptied a node of a channel's own.
    emptied: BTreeSet<CollectionId>,
}

impl PoolRun<'_> {
    /// Returns whether there may be more to do now.
    fn step(&mut self, task: &mut PoolTask) -> bool {
        let ((even, totals), now) = (self.totals(), self.view.now());
        // A pass that has yet to begin solves all of a group's collections, so many are not solved twice.
        let begins = |pass: Pass| pass.effort == Effort::Group && pass.after.is_none();
        if task.changed.len() > MANY && self.in_group.is_some() && task.pass.is_some_and(begins) {
            task.changed.clear();
        }
        if !task.changed.is_empty() {
            // For the same totals, the other collections still have no move to make, so no pass is needed.
            // That does not hold of load, which is balanced over several collections at once.
            if self.last.totals != Some(totals) || self.view.relief().has_due(self.pool) {
                self.last.totals = None;
            }
            let effort = if even || self.last.totals.is_none() {
                Effort::Group
            } else {
                Effort::Trade
            };
            let (sets, _) = self.next_batch(std::iter::from_fn(|| task.changed.pop_first()));
            self.solve(sets, effort);
            return true;
        }
        let last = &mut *self.last;
        match task.pass {
            Some(pass) if even && pass.effort > Effort::Group => {
                (task.pass, task.recheck) = (None, true)
            }
            Some(pass) => task.pass = self.advance(pass, task.recheck),
            None if !task.recheck => return false,
            None if last.totals == Some(totals) || (even && last.limited_by_pool.is_empty()) => {
                task.recheck = false
            }
            None if last.not_before > now => return false,
            None if even => {
                task.changed.clone_from(&last.limited_by_pool);
                last.totals = Some(totals);
                last.not_before = now + COOLDOWN * u32::from(task.changed.len() > MANY);
            }
            None => (task.pass, task.recheck) = (Some(Pass::at(Effort::Extremes)), false),
        }
        self.last.filling_since = None;
        true
    }

    /// Solves the next batch, and returns what is left of the pass.
    fn advance(&mut self, mut pass: Pass, totals_changed: bool) -> Option<Pass> {
        let start = pass.after.map_or(Bound::Unbounded, Bound::Excluded);
        let (rest, in_group) = ((start, Bound::Unbounded), self.in_group);
        let all = self.view.placement().collections.clone();
        let only_crowded =
            pass.effort == Effort::Group && all.len() > MANY && self.only_crowded_can_gain();
        let (sets, stopped_at) = match self.pool.group() {
            None if only_crowded => {
                let crowded = Vec::from_iter(self.last.crowded.range(rest).copied());
                self.next_batch(crowded.into_iter())
            }
            Some(_) => self.next_batch(in_group.iter().flat_map(|ids| ids.range(rest)).copied()),
            None => self.next_batch(all.range(rest).map(|(&id, _)| id)),
        };
        let whole = pass.after.is_none() && stopped_at.is_none() && !only_crowded;
        pass.found_moves |= self.solve(sets, if whole { Effort::Trade } else { pass.effort });
        pass.after = stopped_at;
        match pass.effort.next() {
            _ if stopped_at.is_some() => Some(pass),
            Some(next) if !whole => Some(Pass::at(next)),
            None if !whole && pass.found_moves => Some(Pass::at(pass.effort)),
            _ => {
                // Earlier batches have not seen what changed after them.
                self.last.totals = (whole || !totals_changed).then(|| self.totals().1);
                self.last.not_before = self.view.now() + COOLDOWN * u32::from(!whole);
                None
            }
        }
    }

    fn only_crowded_can_gain(&self) -> bool {
        let view = &*self.view;
        *self.pool == Pool::Owners
            && view.nodes().data_nodes_are_equal()
            && view.usage().nodes().is_empty()
            && !view.zones().are_several()
    }

    fn solve(&mut self, mut sets: Vec<ItemSet>, effort: Effort) -> bool {
        let holders = holders_by_channel(&sets);
        let solved = assign::plan_moves(self.view, self.pool, &mut sets, effort);
        // A node that has been emptied may pass to another channel, and the solver has not seen that split.
        let holders = holders.into_iter().zip(holders_by_channel(&sets));
        let emptied = holders.filter(|((_, before), (_, now))| !before.difference(now).is_empty());
        self.emptied.extend(emptied.map(|((id, _), _)| id));
        if *self.pool == Pool::Owners {
            for set in &sets {
                standbys::prefer_standbys(self.view, set);
                self.last
                    .crowded
                    .extend(is_crowded(self.view, set).then_some(set.collection));
            }
        }
        self.last.limited_by_pool.extend(solved.limited_by_pool);
        if solved.unfinished {
            self.budget.left = 0;
            self.unfinished |= solved.changed;
        }
        solved.changed
    }

    /// The item sets of as many collections as make a batch, and the last of those if it is full.
    fn next_batch(
        &mut self,
        ids: impl Iterator<Item = CollectionId>,
    ) -> (Vec<ItemSet>, Option<CollectionId>) {
        let (view, kind) = (&*self.view, self.pool.kind());
        let (mut sets, mut size) = (Vec::new(), 0);
        for id in ids {
            self.last.limited_by_pool.remove(&id);
            self.last.crowded.remove(&id);
            let Some(collection) = view.placement().collection(id) else {
                continue;
            };
            if collection.info.dropped || rules::why_blocked(view, collection, kind).is_some() {
                continue;
            }
            if kind == Kind::Segment && is_known_to_be_even(view, collection) {
                continue;
            }
            let found = check::items(view, collection, kind).sets;
            let cost = 1 + found.iter().map(ItemSet::size).sum::<usize>();
            (size, self.budget.left) = (size + cost, self.budget.left.saturating_sub(cost));
            sets.extend(found.into_iter().filter(|set| set.pool == *self.pool));
            if size >= self.budget.batch_items {
                return (sets, Some(id));
            }
        }
        (sets, None)
    }

    /// Whether every node is within its band of the pool and none is due, and a hash of the nodes' totals.
    fn totals(&self) -> (bool, u64) {
        let (view, pool) = (&*self.view, self.pool);
        let nodes = rules::pool_candidates(view, None, pool).preferred;
        let (even, weights) = weigh(view, pool, &nodes);
        let mut hasher = Xxh3Default::new();
        weights.iter().for_each(|&weight| hasher.write_u64(weight));
        (even && !view.relief().has_due(pool), hasher.finish())
    }
}

/// Whether `time` was in an earlier round, and less than `FILL_GAP` ago.
fn is_recent(time: Option<Duration>, now: Duration) -> bool {
    time.is_some_and(|time| time < now && now < time + FILL_GAP)
}

/// For each channel that `channel-level` has given nodes of its own, its collection and the nodes that its segments are planned for.
fn holders_by_channel(sets: &[ItemSet]) -> Vec<(CollectionId, NodeSet)> {
    let replicas = sets.chunk_by(|a, b| (a.collection, a.replica) == (b.collection, b.replica));
    let channels = replicas.filter(|sets| sets.len() > 1).flatten();
    let holders = |set: &ItemSet| set.entries.iter().filter_map(Entry::planned).collect();
    channels.map(|set| (set.collection, holders(set))).collect()
}

/// Whether two of the set's items are on one node, or are on their way to or from one.
fn is_crowded(view: &ClusterView, set: &ItemSet) -> bool {
    let pending = |entry: &Entry| {
        view.moves()
            .get(set.collection, entry.item)
            .map(|planned| planned.node)
    };
    let mut nodes = set
        .entries
        .iter()
        .flat_map(|entry| entry.target.into_iter().chain(pending(entry)));
    let mut seen = NodeSet::default();
    nodes.any(|node| {
        let is_taken = seen.contains(node);
        seen.insert(node);
        is_taken
    })
}

/// Whether the totals of a large collection's replicas show that none of its segments can move: each
/// replica is even, and so are its nodes' totals among themselves, whatever those of the pool are.
fn is_known_to_be_even(view: &ClusterView, collection: &Collection) -> bool {
    let totals = view.replica_totals();
    let mut replicas = collection.replicas.keys();
    let is_large = replicas.any(|&replica| totals.get(collection.id(), replica).is_some());
    if !is_large || !view.usage().nodes().is_empty() {
        return false;
    }
    let sets = check::some_items(view, collection, Kind::Segment, Some(&[])).sets;
    sets.iter()
        .all(|set| totals.is_even(view, set) && weigh(view, &set.pool, &set.nodes).0)
}

/// Whether each of the nodes' totals is within its band among these nodes, and those totals.
fn weigh(view: &ClusterView, pool: &Pool, nodes: &NodeSet) -> (bool, Vec<u64>) {
    let weights: Vec<_> = nodes.iter().map(|node| view.weight(pool, node)).collect();
    let (total, capacity) = (weights.iter().sum(), view.nodes().total_capacity(nodes));
    let mut band = Band::by_capacity(total, capacity, view.objective(pool).tolerant_totals);
    let even = (nodes.iter().zip(&weights))
        .all(|(node, &weight)| band(view.nodes().capacity(node)).holds(weight));
    (even, weights)
}
