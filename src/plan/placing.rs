//! Takes the collections that are due through the checkers, a batch at a time.

use std::collections::BTreeMap;

use super::Observations;
use super::balance::Effort;
use super::batch;
use super::check;
use super::check::node::Stuck;
use super::draft::Turn;
use super::planner::Planner;
use super::planner_state::Work;
use super::roster::Pool;
use super::spread::{Entry, Need, Spread};
use crate::model::{Checker, Kind};
use crate::state::Placement;
use crate::state::placement::{Collection, CollectionId, Item, Reason};

const KINDS: [Kind; 3] = [Kind::Owner, Kind::Reader, Kind::Segment];
/// The first loads after a death don't wait for more than this many other collections.
const BYSTANDERS: usize = 32;

/// Where an item is left waiting, with those of them that are stuck on a node they should leave.
type Waiting = BTreeMap<(CollectionId, Kind), Vec<Stuck>>;

impl Planner {
    pub(super) fn check_collections(&mut self, turn: &mut Turn, seen: &Observations) {
        let placement = self.planner_state.placement.clone();
        while !turn.is_over() && !self.planner_state.due.is_empty() {
            let recovering = !self.urgent.is_empty();
            let mut batch = self.next_batch(&placement, turn);
            for (collection, work) in &mut batch {
                if work.has(Work::LOADED) && placement.awaits_teardown(collection) {
                    // The embargo leaves it waiting, and the teardown's end wakes it.
                    *work = *work | Work::LOADED;
                } else if work.has(Work::LOADED)
                    && self.check_replicas(collection, *work, turn, seen)
                {
                    *work = work.only(Work::OWNERS);
                }
            }
            let mut waiting = Waiting::new();
            for kind in KINDS {
                let due = batch.iter().filter(|(_, work)| work.has(Work::on(kind)));
                self.check_items(
                    due.map(|&(collection, _)| collection),
                    kind,
                    turn,
                    &mut waiting,
                );
            }
            for (collection, work) in batch {
                self.note_waiting(collection, work, &waiting, turn);
            }
            if recovering && self.planner_state.due.len() > BYSTANDERS {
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
        // Few are all taken together, so that the solver sees the whole picture.
        let recovering = !self.urgent.is_empty() && self.planner_state.due.len() > BYSTANDERS;
        while size < self.planner_state.limits.batch_items.min(turn.budget) {
            let first_due = || {
                self.planner_state
                    .due
                    .get_min()
                    .map(|&(id, _)| id)
                    .filter(|_| !recovering)
            };
            let Some(id) = self.urgent.pop_first().or_else(first_due) else {
                break;
            };
            let collection = placement
                .collection(id)
                .filter(|collection| !collection.info.dropped);
            if let (Some(work), Some(collection)) = (self.planner_state.due.remove(&id), collection)
            {
                size += size_of_work(collection, work);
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
        let (planner_state, id) = (&mut self.planner_state, collection.id());
        if work.has(Work::REPLICAS) {
            if check::replica::is_reshaping(&planner_state.placement, collection) {
                planner_state.reshaping.insert(id);
            } else if planner_state.reshaping.contains(&id) {
                planner_state.reshaping.remove(&id);
            }
            let runs = planner_state.placement.meta.runs(Checker::Replica);
            if runs && turn.take(id, check::replica::check(planner_state, collection), work) {
                return true;
            }
        }
        !seen.orphans.is_empty()
            && turn.take(
                id,
                check::node::adopt(planner_state, seen, collection),
                Work::LOADED,
            )
    }

    /// Finds nodes for the items of one kind that need them, for all the collections together.
    fn check_items<'a>(
        &mut self,
        collections: impl Iterator<Item = &'a Collection>,
        kind: Kind,
        turn: &mut Turn,
        waiting: &mut Waiting,
    ) {
        let mut pools: BTreeMap<Pool, Vec<Spread>> = BTreeMap::new();
        for collection in collections {
            let id = collection.id();
            let embargoed = check::embargo(&self.planner_state, collection, kind).is_some();
            let void =
                |item: Item| item.kind() == kind && (embargoed || !is_wanted(collection, item));
            self.planner_state
                .agenda
                .withdraw(&mut self.lanes, id, |item, _| void(item));
            if embargoed {
                waiting.entry((id, kind)).or_default();
                continue;
            }
            let findings = check::items(&self.planner_state, collection, kind);
            turn.take(id, findings.steps, Work::on(kind));
            for spread in findings.spreads {
                pools.entry(spread.pool.clone()).or_default().push(spread);
            }
        }
        for (pool, mut spreads) in pools {
            batch::decide(
                &mut self.planner_state,
                &mut self.lanes,
                &pool,
                &mut spreads,
                Effort::Place,
            );
            for spread in &spreads {
                self.balancer.collection_changed(&pool, spread.collection);
                for entry in spread.entries.iter().filter(|entry| is_left_waiting(entry)) {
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
                    waiting
                        .entry((spread.collection, kind))
                        .or_default()
                        .extend(stuck);
                }
            }
        }
    }

    /// This comes after all kinds have had their turn, since whether one replica has to release
    /// depends on what its siblings could plan.
    fn note_waiting(
        &mut self,
        collection: &Collection,
        work: Work,
        waiting: &Waiting,
        turn: &mut Turn,
    ) {
        let id = collection.id();
        let stuck: Vec<_> = KINDS
            .iter()
            .filter_map(|&kind| waiting.get(&(id, kind)))
            .flatten()
            .copied()
            .collect();
        let mut verdict = check::node::unstick(&self.planner_state, collection, &stuck);
        turn.take(id, verdict.steps, Work::LOADED);
        for kind in KINDS.into_iter().filter(|&kind| work.has(Work::on(kind))) {
            if waiting.contains_key(&(id, kind)) {
                self.planner_state.starved.insert(
                    (id, kind),
                    verdict.stranded.remove(&kind).unwrap_or_default(),
                );
            } else if self.planner_state.starved.contains_key(&(id, kind)) {
                self.planner_state.starved.remove(&(id, kind));
            }
        }
    }
}

/// In the units of `Spread::size`, and without looking at the items.
fn size_of_work(collection: &Collection, work: Work) -> usize {
    let channels = collection.info.channels as usize;
    let replicas = collection
        .replicas
        .values()
        .filter(|_| work.has(Work::READERS | Work::SEGMENTS));
    8 + channels
        + replicas
            .map(|replica| channels + collection.segments.len() + replica.rw.len() / 2)
            .sum::<usize>()
}

fn is_left_waiting(entry: &Entry) -> bool {
    matches!(entry.need, Need::Rest | Need::Room(_)) || batch::awaits_a_choice(entry)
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
