//! The `balance` checker: has the solver even out the collections that changed, and then any pool
//! whose totals are out of bounds. A large pool is gone through in batches, over several calls.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::ops::Bound;
use std::time::Duration;

use xxhash_rust::xxh3::Xxh3Default;

use crate::model::Name;
use crate::plan::agenda::Lanes;
use crate::plan::balance::{Band, Effort};
use crate::plan::batch;
use crate::plan::planner_state::PlannerState;
use crate::plan::roster::Pool;
use crate::plan::spread::Spread;
use crate::state::placement::CollectionId;

/// Between looks at a pool that each take more than a batch.
const PAUSE: Duration = Duration::from_secs(2);
/// Looking again at this many collections counts as such a look.
const MANY: usize = 256;

#[derive(Debug, Default)]
pub(in crate::plan) struct Balancer {
    due: BTreeMap<Pool, Task>,
    looks: BTreeMap<Pool, Look>,
    /// The collections that have a replica in each group.
    users: BTreeMap<Name, BTreeSet<CollectionId>>,
}

#[derive(Debug, Default)]
struct Task {
    changed: BTreeSet<CollectionId>,
    pass: Option<Pass>,
    /// The totals may have changed since the last look.
    look_again: bool,
}

/// What came of the last look at a pool's totals.
#[derive(Debug, Default)]
struct Look {
    /// A hash of the totals, for which nothing is left to do.
    totals: Option<u64>,
    not_before: Duration,
    /// The collections that only the pool's totals keep from getting more even.
    limited_by_pool: BTreeSet<CollectionId>,
}

/// A walk over all of a pool's collections.
#[derive(Clone, Copy, Debug)]
struct Pass {
    effort: Effort,
    after: Option<CollectionId>,
    fruitful: bool,
}

impl Pass {
    fn at(effort: Effort) -> Self {
        Self {
            effort,
            after: None,
            fruitful: false,
        }
    }
}

impl Balancer {
    pub(in crate::plan) fn users(&self, group: &Name) -> impl Iterator<Item = CollectionId> {
        self.users.get(group).into_iter().flatten().copied()
    }

    pub(in crate::plan) fn set_user(&mut self, group: &Name, collection: CollectionId, uses: bool) {
        if uses {
            self.users
                .entry(group.clone())
                .or_default()
                .insert(collection);
        } else if let Some(users) = self.users.get_mut(group) {
            users.remove(&collection);
            if users.is_empty() {
                self.users.remove(group);
            }
        }
    }

    pub(in crate::plan) fn collection_changed(&mut self, pool: &Pool, collection: CollectionId) {
        self.constraints_changed(pool).changed.insert(collection);
    }

    pub(in crate::plan) fn totals_changed(&mut self, pool: Pool) {
        self.due.entry(pool).or_default().look_again = true;
    }

    /// Every collection's share of each node is now another.
    pub(in crate::plan) fn nodes_changed(&mut self, pool: &Pool) {
        self.constraints_changed(pool).pass = Some(Pass::at(Effort::Group));
    }

    /// A move may be possible now that wasn't, even with the same totals.
    fn constraints_changed(&mut self, pool: &Pool) -> &mut Task {
        self.looks.entry(pool.clone()).or_default().totals = None;
        let task = self.due.entry(pool.clone()).or_default();
        task.look_again = true;
        task
    }

    /// When there is next something to do.
    pub(in crate::plan) fn wake(&self, planner_state: &PlannerState) -> Option<Duration> {
        let now = planner_state.now;
        let times = self
            .due
            .iter()
            .filter(|(pool, _)| planner_state.may_balance(pool))
            .map(|(pool, task)| match self.looks.get(pool) {
                Some(look) if task.changed.is_empty() && task.pass.is_none() => {
                    look.not_before.max(now)
                }
                _ => now,
            });
        times.min()
    }

    pub(in crate::plan) fn run(
        &mut self,
        planner_state: &mut PlannerState,
        lanes: &mut Lanes,
        budget: &mut usize,
    ) {
        self.due.retain(|pool, task| {
            if !planner_state.may_balance(pool) {
                return true;
            }
            let look = self.looks.entry(pool.clone()).or_default();
            let users = pool.group().and_then(|group| self.users.get(group));
            let mut visit = Visit {
                planner_state,
                lanes,
                budget,
                pool,
                users,
                look,
            };
            while *visit.budget > 0 && visit.step(task) {}
            task.look_again || task.pass.is_some() || !task.changed.is_empty()
        });
        if self.due.is_empty() {
            let groups = &planner_state.placement.groups;
            self.looks
                .retain(|pool, _| pool.group().is_none_or(|group| groups.contains_key(group)));
        }
    }
}

/// One call's work on one pool.
struct Visit<'a> {
    planner_state: &'a mut PlannerState,
    lanes: &'a mut Lanes,
    budget: &'a mut usize,
    pool: &'a Pool,
    users: Option<&'a BTreeSet<CollectionId>>,
    look: &'a mut Look,
}

impl Visit<'_> {
    /// Returns whether there may be more to do now.
    fn step(&mut self, task: &mut Task) -> bool {
        if !task.changed.is_empty() {
            let changed = std::iter::from_fn(|| task.changed.pop_first())
                .inspect(|id| _ = self.look.limited_by_pool.remove(id));
            let (spreads, _) = gather(self.planner_state, self.pool, changed, self.budget);
            self.solve(spreads, Effort::Group);
            return true;
        }
        let (even, totals) = weigh(self.planner_state, self.pool);
        let now = self.planner_state.now;
        match task.pass {
            Some(pass) if even && pass.effort > Effort::Group => {
                (task.pass, task.look_again) = (None, true)
            }
            Some(pass) => task.pass = self.advance(pass, task.look_again),
            None if !task.look_again => return false,
            None if self.look.totals == Some(totals)
                || (even && self.look.limited_by_pool.is_empty()) =>
            {
                task.look_again = false
            }
            None if self.look.not_before > now => return false,
            None if even => {
                task.changed.clone_from(&self.look.limited_by_pool);
                self.look.totals = Some(totals);
                self.look.not_before = if task.changed.len() > MANY {
                    now + PAUSE
                } else {
                    now
                };
            }
            None => (task.pass, task.look_again) = (Some(Pass::at(Effort::Extremes)), false),
        }
        true
    }

    /// Solves the next batch, and returns what is left of the pass.
    fn advance(&mut self, mut pass: Pass, disturbed: bool) -> Option<Pass> {
        let rest = (
            pass.after.map_or(Bound::Unbounded, Bound::Excluded),
            Bound::Unbounded,
        );
        let collections: Box<dyn Iterator<Item = CollectionId>> = match self.pool.group() {
            Some(_) => Box::new(
                self.users
                    .into_iter()
                    .flat_map(|users| users.range(rest))
                    .copied(),
            ),
            None => Box::new(
                self.planner_state
                    .placement
                    .collections
                    .range(rest)
                    .map(|(&id, _)| id),
            ),
        };
        let collections = collections.inspect(|id| _ = self.look.limited_by_pool.remove(id));
        let (spreads, stopped_at) = gather(self.planner_state, self.pool, collections, self.budget);
        let whole = pass.after.is_none() && stopped_at.is_none();
        pass.fruitful |= self.solve(spreads, if whole { Effort::Trade } else { pass.effort });
        if stopped_at.is_some() {
            return Some(Pass {
                after: stopped_at,
                ..pass
            });
        }
        match pass.effort.next() {
            Some(next) if !whole => Some(Pass::at(next)),
            None if !whole && pass.fruitful => Some(Pass::at(pass.effort)),
            _ => {
                // Earlier batches have not seen what changed after them.
                self.look.totals =
                    (whole || !disturbed).then(|| weigh(self.planner_state, self.pool).1);
                self.look.not_before =
                    self.planner_state.now + if whole { Duration::ZERO } else { PAUSE };
                None
            }
        }
    }

    fn solve(&mut self, mut spreads: Vec<Spread>, effort: Effort) -> bool {
        let changed = batch::decide(
            self.planner_state,
            self.lanes,
            self.pool,
            &mut spreads,
            effort,
        );
        let limited_by_pool = spreads.iter().filter(|spread| spread.limited_by_pool);
        self.look
            .limited_by_pool
            .extend(limited_by_pool.map(|spread| spread.collection));
        changed
    }
}

/// The spreads in `pool` of as many collections as make a batch, and the last of those if it is full.
fn gather(
    planner_state: &PlannerState,
    pool: &Pool,
    collections: impl Iterator<Item = CollectionId>,
    budget: &mut usize,
) -> (Vec<Spread>, Option<CollectionId>) {
    let (mut spreads, mut size) = (Vec::new(), 0);
    for id in collections {
        let Some(collection) = planner_state.placement.collection(id) else {
            continue;
        };
        if collection.info.dropped
            || super::embargo(planner_state, collection, pool.kind()).is_some()
        {
            continue;
        }
        let found = super::items(planner_state, collection, pool.kind()).spreads;
        let cost = 1 + found.iter().map(Spread::size).sum::<usize>();
        (size, *budget) = (size + cost, budget.saturating_sub(cost));
        spreads.extend(found.into_iter().filter(|spread| spread.pool == *pool));
        if size >= planner_state.limits.batch_items {
            return (spreads, Some(id));
        }
    }
    (spreads, None)
}

/// Whether every node is within its band of the pool, and a hash of the totals.
fn weigh(planner_state: &PlannerState, pool: &Pool) -> (bool, u64) {
    let nodes = planner_state.open_among(planner_state.roster.members(pool));
    let loads: Vec<_> = nodes
        .iter()
        .map(|node| {
            (
                planner_state.weight(pool, node),
                planner_state.roster.capacity(node),
            )
        })
        .collect();
    let total = loads.iter().map(|&(weight, _)| weight).sum();
    let all = loads.iter().map(|&(_, capacity)| u64::from(capacity)).sum();
    let mut band_of = Band::by_capacity(total, all, planner_state.rule(pool).by_rows);
    let even = loads
        .iter()
        .all(|&(weight, capacity)| band_of(capacity).holds(weight));
    let mut hasher = Xxh3Default::new();
    loads
        .iter()
        .for_each(|&(weight, _)| hasher.write_u64(weight));
    (even, hasher.finish())
}
