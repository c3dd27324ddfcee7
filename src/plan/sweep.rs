//! The slow pass over everything. It backs up the waking of checkers, and finds loads that hang.

use std::collections::VecDeque;
use std::ops::Bound;
use std::time::Duration;

use super::planner_state::{PlannerState, Work};
use crate::state::placement::CollectionId;

/// One slice is taken this often, so every collection is seen in five minutes.
const EVERY: Duration = Duration::from_secs(10);
const SLICES: usize = 30;
/// A load that has run for this long is tried on another node.
const PATIENCE: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Default)]
pub(super) struct Sweep {
    next: Option<Duration>,
    after: Option<CollectionId>,
    /// The last id given out by each recent slice. Ids rise, so this dates every assignment.
    ids: VecDeque<(Duration, u64)>,
}

impl Sweep {
    /// Wakes the next slice of collections if it is time, and returns when it next is.
    pub(super) fn tick(&mut self, planner_state: &mut PlannerState) -> Duration {
        let now = planner_state.now;
        let next = *self.next.get_or_insert(now + EVERY);
        if next > now {
            return next;
        }
        self.ids
            .push_back((now, planner_state.placement.meta.last_id));
        while let Some((_, id)) = self.ids.pop_front_if(|(time, _)| *time + PATIENCE <= now) {
            planner_state.hung_up_to = id;
        }

        let all = planner_state.placement.collections.clone();
        let rest = all.range((
            self.after.take().map_or(Bound::Unbounded, Bound::Excluded),
            Bound::Unbounded,
        ));
        for (&id, collection) in rest.take(all.len().div_ceil(SLICES)) {
            self.after = Some(id);
            planner_state.wake(id, Work::ALL);
            planner_state
                .routes_due
                .extend(collection.routes.keys().map(|&(_, channel)| (id, channel)));
        }
        *self.next.insert(now + EVERY)
    }
}
