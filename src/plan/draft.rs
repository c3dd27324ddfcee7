//! A decision while it is being put together, kept to a size that commits quickly.

use std::collections::BTreeMap;

use super::planner_state::Work;
use crate::state::Placement;
use crate::state::placement::{ClusterStep, CollectionId, CollectionPlan, Decision, Step};

/// A replica's bitmaps for this many nodes take about the bytes of one other step.
const NODES_PER_STEP: usize = 128;

#[derive(Debug)]
pub(super) struct Draft {
    pub cluster: Vec<ClusterStep>,
    steps: BTreeMap<CollectionId, Vec<Step>>,
    size: usize,
    max_steps: usize,
}

impl Draft {
    pub(super) fn is_full(&self) -> bool {
        self.size >= self.max_steps
    }

    /// Leaves room for a quarter of the usual steps, if there is less.
    pub(super) fn make_room(&mut self) {
        self.size = self.size.min(self.max_steps - self.max_steps.div_ceil(4));
    }

    /// Takes the first of `steps`, as many as there is room for.
    pub(super) fn add(&mut self, collection: CollectionId, steps: impl IntoIterator<Item = Step>) {
        for step in steps {
            if self.is_full() {
                return;
            }
            self.size += match &step {
                Step::SetReplica { replica, .. } => {
                    2 + replica
                        .nodes()
                        .iter()
                        .last()
                        .map_or(0, |node| node.0 as usize / NODES_PER_STEP)
                }
                _ => 1,
            };
            self.steps.entry(collection).or_default().push(step);
        }
    }

    pub(super) fn finish(self, placement: &Placement) -> Option<Decision> {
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
            cluster: self.cluster,
            collections: plans.collect(),
        };
        (decision.step_count() > 0).then_some(decision)
    }
}

/// What one call has done so far.
pub(super) struct Turn {
    pub draft: Draft,
    pub budget: usize,
    /// Work that has to see this decision's effect first. This is also how a void one is mended.
    pub again: BTreeMap<CollectionId, Work>,
}

impl Turn {
    pub(super) fn new(budget: usize, max_steps: usize) -> Self {
        Self {
            draft: Draft {
                cluster: Vec::new(),
                steps: BTreeMap::new(),
                size: 0,
                max_steps,
            },
            budget,
            again: BTreeMap::new(),
        }
    }

    /// Returns whether there were any steps.
    pub(super) fn take(&mut self, id: CollectionId, steps: Vec<Step>, again: Work) -> bool {
        let any = !steps.is_empty();
        if any {
            self.draft.add(id, steps);
            let work = self.again.entry(id).or_default();
            *work = *work | again;
        }
        any
    }

    pub(super) fn is_over(&self) -> bool {
        self.budget == 0 || self.draft.is_full()
    }

    pub(super) fn awaits(&self, id: CollectionId, work: Work) -> bool {
        self.again.get(&id).is_some_and(|again| again.has(work))
    }
}
