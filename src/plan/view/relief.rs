//! Which nodes the balancer should relieve of load, and which items it should leave alone.

use std::time::Duration;

use imbl::{OrdMap, OrdSet};

use super::nodes::Pool;
use crate::state::placement::{CollectionId, Item, NodeId, NodeSet};

const REST_HALF_LIVES: u32 = 8;

/// A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Relief {
    /// The nodes that are due for balancing: over an amount, or away from their share for long enough.
    /// Each pool has its own. If a node were due in all of its pools at once, what moves would depend
    /// on whether their waits happen to end together, as they do under a new leader.
    due: OrdMap<Pool, NodeSet>,
    /// The items that moved lately, each with the time of its move. They *rest*: the balancer does not
    /// move them again for `REST_HALF_LIVES`, unless their node is over an amount.
    resting: OrdMap<(CollectionId, Item), Duration>,
    /// `resting`, in order of time.
    by_time: OrdSet<(Duration, CollectionId, Item)>,
}

impl Relief {
    pub(crate) fn is_due(&self, pool: &Pool, node: NodeId) -> bool {
        self.due.get(pool).is_some_and(|due| due.contains(node))
    }

    pub(crate) fn has_due(&self, pool: &Pool) -> bool {
        self.due.contains_key(pool)
    }

    /// Takes only the pools in which some node is due.
    pub(crate) fn set_due(&mut self, due: OrdMap<Pool, NodeSet>) {
        self.due = due;
    }

    pub(crate) fn rests_until(
        &self,
        id: CollectionId,
        item: Item,
        half_life: Duration,
    ) -> Option<Duration> {
        Some(*self.resting.get(&(id, item))? + half_life * REST_HALF_LIVES)
    }

    pub(crate) fn rest(&mut self, id: CollectionId, item: Item, now: Duration) {
        if let Some(earlier) = self.resting.insert((id, item), now) {
            self.by_time.remove(&(earlier, id, item));
        }
        self.by_time.insert((now, id, item));
    }

    pub(crate) fn any_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(crate) fn next_rest_end(&self, half_life: Duration) -> Option<Duration> {
        let &(_, id, item) = self.by_time.get_min()?;
        self.rests_until(id, item, half_life)
    }

    /// Returns the items whose rests have ended.
    pub(crate) fn end_rests(
        &mut self,
        now: Duration,
        half_life: Duration,
    ) -> Vec<(CollectionId, Item)> {
        let mut ended = Vec::new();
        while let Some(&(moved, id, item)) = self.by_time.get_min()
            && moved + half_life * REST_HALF_LIVES <= now
        {
            self.by_time.remove_min();
            self.resting.remove(&(id, item));
            ended.push((id, item));
        }
        ended
    }
}
