//! Builds one round's decision, and keeps it small enough to commit quickly.

use std::collections::BTreeMap;

use super::dirty::{DirtySets, Work};
use crate::state::Placement;
use crate::state::placement::{ClusterStep, CollectionId, CollectionPlan, Decision, Step};

/// A replica's bitmaps for this many nodes take about as many bytes as one other step.
const NODES_PER_STEP: usize = 128;

#[derive(Debug, Default)]
pub(super) struct DecisionBuilder {
    steps: BTreeMap<CollectionId, Vec<Step>>,
    size: usize,
    max_steps: usize,
    /// The checks to repeat in the next round, when the decision has been applied or refused.
    recheck: BTreeMap<CollectionId, Work>,
}

impl DecisionBuilder {
    pub(super) fn new(max_steps: usize) -> Self {
        Self {
            max_steps,
            ..Self::default()
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.size >= self.max_steps
    }

    /// Leaves only an eighth of `max_steps` for what `add_steps` adds.
    pub(super) fn sparing<T>(&mut self, add_steps: impl FnOnce(&mut Self) -> T) -> T {
        let max_steps = self.max_steps;
        self.max_steps = max_steps.div_ceil(8);
        let result = add_steps(self);
        self.max_steps = max_steps;
        result
    }

    /// Makes sure that a quarter of `max_steps` can still be added.
    pub(super) fn make_room(&mut self) {
        self.size = self.size.min(self.max_steps - self.max_steps.div_ceil(4));
    }

    /// Adds steps until the decision is full, and drops the rest.
    pub(super) fn add(&mut self, id: CollectionId, steps: impl IntoIterator<Item = Step>) {
        for step in steps {
            if self.is_full() {
                return;
            }
            self.size += match &step {
                Step::SetReplica { replica, .. } => {
                    let highest = replica.nodes().iter().last();
                    2 + highest.map_or(0, |node| node.0 as usize / NODES_PER_STEP)
                }
                _ => 1,
            };
            self.steps.entry(id).or_default().push(step);
        }
    }

    /// If there are steps, adds them, repeats `work` in the next round, and returns true.
    pub(super) fn add_and_recheck(
        &mut self,
        id: CollectionId,
        steps: Vec<Step>,
        work: Work,
    ) -> bool {
        let any = !steps.is_empty();
        if any {
            self.add(id, steps);
            let recheck = self.recheck.entry(id).or_default();
            *recheck = *recheck | work;
        }
        any
    }

    pub(super) fn will_recheck(&self, id: CollectionId, work: Work) -> bool {
        self.recheck.get(&id).is_some_and(|due| due.has(work))
    }

    /// Whether no check has to be repeated, apart from those of routes.
    pub(super) fn is_done(&self) -> bool {
        self.recheck.is_empty()
    }

    pub(super) fn will_recheck_any(&self, work: Work) -> bool {
        self.recheck.values().any(|due| due.has(work))
    }

    pub(super) fn finish(
        self,
        cluster: Vec<ClusterStep>,
        placement: &Placement,
        dirty: &mut DirtySets,
    ) -> Option<Decision> {
        for (id, work) in self.recheck {
            dirty.mark(id, work);
        }
        let plans = self.steps.into_iter().filter_map(|(collection, steps)| {
            let version = placement.collection(collection)?.info.version;
            Some(CollectionPlan {
                collection,
                version,
                steps,
            })
        });
        let decision = Decision {
            term: 0,
            topology: placement.meta.topology,
            cluster,
            collections: plans.collect(),
        };
        (decision.step_count() > 0).then_some(decision)
    }
}
