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
use crate::plan::batch::{self, BATCH_SIZE};
use crate::plan::outlook::Outlook;
use crate::plan::roster::Pool;
use crate::plan::spread::Spread;
use crate::state::placement::CollectionId;

/// Between passes over a pool that is too large for one batch, and that can't be made even.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(in crate::plan) struct Balancer {
    due: BTreeMap<Pool, Task>,
    /// For pools that the last pass left uneven: their loads then, and when the next may start.
    given_up: BTreeMap<Pool, (Option<u64>, Duration)>,
    /// The collections that have a replica in each group.
    users: BTreeMap<Name, BTreeSet<CollectionId>>,
}

#[derive(Debug, Default)]
struct Task {
    changed: BTreeSet<CollectionId>,
    pass: Option<Pass>,
    /// The totals have changed since the pass began.
    look_again: bool,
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
    pub(in crate::plan) fn is_due(&self) -> bool {
        !self.due.is_empty()
    }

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
        self.constraints_changed(pool).pass = Some(Pass::at(Effort::Family));
    }

    /// A move may be possible now that wasn't, even with the same totals.
    fn constraints_changed(&mut self, pool: &Pool) -> &mut Task {
        if let Some((loads, _)) = self.given_up.get_mut(pool) {
            *loads = None;
        }
        let task = self.due.entry(pool.clone()).or_default();
        task.look_again = true;
        task
    }

    /// When there is next something to do.
    pub(in crate::plan) fn wake(&self, now: Duration) -> Option<Duration> {
        let times = self
            .due
            .iter()
            .map(|(pool, task)| match self.given_up.get(pool) {
                Some(&(_, not_before)) if task.changed.is_empty() && task.pass.is_none() => {
                    not_before.max(now)
                }
                _ => now,
            });
        times.min()
    }

    pub(in crate::plan) fn run(
        &mut self,
        outlook: &mut Outlook,
        lanes: &mut Lanes,
        budget: &mut usize,
    ) {
        for pool in self.due.keys().cloned().collect::<Vec<_>>() {
            let Some(mut task) = self.due.remove(&pool) else {
                continue;
            };
            while *budget > 0 && self.step(outlook, lanes, &pool, &mut task, budget) {}
            if task.look_again || task.pass.is_some() || !task.changed.is_empty() {
                self.due.insert(pool, task);
            }
        }
    }

    /// Returns whether there may be more to do now.
    fn step(
        &mut self,
        outlook: &mut Outlook,
        lanes: &mut Lanes,
        pool: &Pool,
        task: &mut Task,
        budget: &mut usize,
    ) -> bool {
        if !task.changed.is_empty() {
            let (mut spreads, _) = gather(
                outlook,
                pool,
                std::iter::from_fn(|| task.changed.pop_first()),
                budget,
            );
            batch::decide(outlook, lanes, pool, &mut spreads, Effort::Family);
            return true;
        }
        let loads = uneven_loads(outlook, pool);
        if loads.is_none() && task.pass.is_none_or(|pass| pass.effort > Effort::Family) {
            self.given_up.remove(pool);
            *task = Task::default();
            return false;
        }
        match (task.pass, self.given_up.get(pool)) {
            (Some(pass), _) => task.pass = self.advance(outlook, lanes, pool, pass, budget),
            (None, _) if !task.look_again => return false,
            (None, Some(&(before, _))) if before == loads => task.look_again = false,
            (None, Some(&(_, not_before))) if not_before > outlook.now => return false,
            (None, _) => (task.pass, task.look_again) = (Some(Pass::at(Effort::Extremes)), false),
        }
        true
    }

    /// Solves the next batch, and returns what is left of the pass.
    fn advance(
        &mut self,
        outlook: &mut Outlook,
        lanes: &mut Lanes,
        pool: &Pool,
        mut pass: Pass,
        budget: &mut usize,
    ) -> Option<Pass> {
        let rest = (
            pass.after.map_or(Bound::Unbounded, Bound::Excluded),
            Bound::Unbounded,
        );
        let (mut spreads, stopped_at) = match pool.group() {
            Some(group) => gather(
                outlook,
                pool,
                self.users
                    .get(group)
                    .into_iter()
                    .flat_map(|users| users.range(rest))
                    .copied(),
                budget,
            ),
            None => gather(
                outlook,
                pool,
                outlook.placement.collections.range(rest).map(|(&id, _)| id),
                budget,
            ),
        };
        let whole = pass.after.is_none() && stopped_at.is_none();
        pass.fruitful |= batch::decide(
            outlook,
            lanes,
            pool,
            &mut spreads,
            if whole { Effort::Trade } else { pass.effort },
        );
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
                let not_before = outlook.now + if whole { Duration::ZERO } else { PAUSE };
                self.given_up
                    .insert(pool.clone(), (uneven_loads(outlook, pool), not_before));
                None
            }
        }
    }
}

/// The spreads in `pool` of as many collections as make a batch, and the last of those if it is full.
fn gather(
    outlook: &Outlook,
    pool: &Pool,
    collections: impl Iterator<Item = CollectionId>,
    budget: &mut usize,
) -> (Vec<Spread>, Option<CollectionId>) {
    let (mut spreads, mut size) = (Vec::new(), 0);
    for id in collections {
        let Some(collection) = outlook.placement.collection(id) else {
            continue;
        };
        if collection.info.dropped || super::embargo(outlook, collection, pool.kind()).is_some() {
            continue;
        }
        let found = super::items(outlook, collection, pool.kind()).spreads;
        let cost = 1 + found.iter().map(Spread::size).sum::<usize>();
        (size, *budget) = (size + cost, budget.saturating_sub(cost));
        spreads.extend(found.into_iter().filter(|spread| spread.pool == *pool));
        if size >= BATCH_SIZE {
            return (spreads, Some(id));
        }
    }
    (spreads, None)
}

/// `None` if every node is within its band of the pool; otherwise a hash of their loads.
fn uneven_loads(outlook: &Outlook, pool: &Pool) -> Option<u64> {
    let nodes = outlook.open_among(outlook.roster.members(pool));
    let loads: Vec<_> = nodes
        .iter()
        .map(|node| (outlook.weight(pool, node), outlook.roster.capacity(node)))
        .collect();
    let total = loads.iter().map(|&(weight, _)| weight).sum();
    let all = loads.iter().map(|&(_, capacity)| u64::from(capacity)).sum();
    let mut band_of = Band::maker(total, all, outlook.rule(pool).by_rows);
    if loads
        .iter()
        .all(|&(weight, capacity)| band_of(capacity).holds(weight))
    {
        return None;
    }
    let mut hasher = Xxh3Default::new();
    loads
        .iter()
        .for_each(|&(weight, _)| hasher.write_u64(weight));
    Some(hasher.finish())
}
