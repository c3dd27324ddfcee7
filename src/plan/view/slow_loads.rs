//! Detects loads that have run for too long, so that they can be tried on another node.

use std::time::Duration;

use imbl::{OrdSet, Vector};

use crate::state::placement::{Assignment, CollectionId, Item, Slot};

const LOAD_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, Default)]
pub(crate) struct SlowLoads {
    /// The last assignment id at each recent sample. Ids rise, so this dates every assignment.
    samples: Vector<(Duration, u64)>,
    /// Assignments with ids up to this one are older than the timeout.
    timed_out_up_to: u64,
    /// The items whose load timed out on one node, and is now running on another.
    restarted: OrdSet<(CollectionId, Item)>,
}

impl SlowLoads {
    pub(crate) fn sample(&mut self, now: Duration, last_id: u64) {
        self.samples.push_back((now, last_id));
        while let Some(&(time, id)) = self.samples.front()
            && time + LOAD_TIMEOUT <= now
        {
            self.samples.pop_front();
            self.timed_out_up_to = id;
        }
    }

    pub(crate) fn timed_out(&self, load: &Assignment) -> bool {
        load.id.0 <= self.timed_out_up_to
    }

    /// A load is restarted only once. Otherwise one that simply takes long would never finish.
    pub(crate) fn should_restart(&self, key: (CollectionId, Item), load: &Assignment) -> bool {
        self.timed_out(load) && !self.restarted.contains(&key)
    }

    pub(crate) fn slot_changed(&mut self, key: (CollectionId, Item), old: &Slot, new: &Slot) {
        let timed_out = old.incoming().is_some_and(|load| self.timed_out(load));
        match new.incoming() {
            Some(load) if timed_out && old.get(load.id).is_none() => _ = self.restarted.insert(key),
            None if self.restarted.contains(&key) => _ = self.restarted.remove(&key),
            _ => {}
        }
    }
}
