//! Times the copies that have left their route, and linger until `release-delay` is over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::view::ClusterView;
use crate::model::AssignmentId;
use crate::state::placement::{Assignment, CollectionId, Item, Phase, Slot};

/// When this leader first saw each copy lingering. A new leader restarts the delay.
#[derive(Debug, Default)]
pub(super) struct LingeringCopies {
    by_time: BTreeMap<(Duration, AssignmentId), (CollectionId, Item)>,
    since: BTreeMap<AssignmentId, Duration>,
}

impl LingeringCopies {
    pub(super) fn slot_changed(
        &mut self,
        key: (CollectionId, Item),
        old: &Slot,
        new: &Slot,
        now: Duration,
    ) {
        let [old, new] = [old, new].map(|slot| {
            let lingering = |copy: &&Assignment| copy.phase == Phase::Lingering;
            BTreeSet::from_iter(slot.assignments.iter().filter(lingering).map(|a| a.id))
        });
        for &id in old.difference(&new) {
            if let Some(since) = self.since.remove(&id) {
                self.by_time.remove(&(since, id));
            }
        }
        for &id in new.difference(&old) {
            self.since.insert(id, now);
            self.by_time.insert((now, id), key);
        }
    }

    /// Each copy with the time at which it may be released, earliest first. A copy stays listed
    /// until the state shows it released, so a refused decision loses none.
    pub(super) fn releases(
        &self,
        view: &ClusterView,
    ) -> impl Iterator<Item = (Duration, AssignmentId, (CollectionId, Item))> {
        let delay = Duration::from_millis(view.placement().meta.settings.release_delay_ms);
        (self.by_time.iter()).map(move |(&(since, id), &key)| (since + delay, id, key))
    }
}
