//! A periodic check of every collection. It is a safety net for `invalidate`, and finds slow loads.

use std::ops::Bound;
use std::time::Duration;

use super::dirty::{DirtySets, Work};
use super::view::ClusterView;
use crate::state::placement::CollectionId;

/// One slice is checked this often, so every collection is checked once in five minutes.
const INTERVAL: Duration = Duration::from_secs(10);
const SLICES: usize = 30;

#[derive(Debug, Default)]
pub(super) struct Sweep {
    next: Option<Duration>,
    after: Option<CollectionId>,
}

impl Sweep {
    /// Marks the next slice of collections as dirty if it is due. Returns when to call again.
    pub(super) fn tick(&mut self, view: &mut ClusterView, dirty: &mut DirtySets) -> Duration {
        let (now, last_id) = (view.now(), view.placement().meta.last_id);
        let next = *self.next.get_or_insert(now + INTERVAL);
        if next > now {
            return next;
        }
        view.slow_loads_mut().sample(now, last_id);

        let all = &view.placement().collections;
        let start = self.after.take().map_or(Bound::Unbounded, Bound::Excluded);
        let rest = all.range((start, Bound::Unbounded));
        for (&id, collection) in rest.take(all.len().div_ceil(SLICES)) {
            self.after = Some(id);
            dirty.mark(id, Work::ALL);
            dirty.mark_routes(collection.routes.keys().map(|&(_, channel)| (id, channel)));
        }
        *self.next.insert(now + INTERVAL)
    }
}
