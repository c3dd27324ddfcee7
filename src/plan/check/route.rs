//! The `route` checker: advances routes, and releases what has left them once `release-delay` is over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::AssignmentId;
use crate::state::Placement;
use crate::state::placement::{Collection, CollectionId, Item, Step};

pub(in crate::plan) fn advance(
    placement: &Placement,
    collection: &Collection,
    channel: u32,
) -> Vec<Step> {
    let lost = placement.lost_nodes();
    let replicas = collection
        .replicas
        .values()
        .filter(|replica| !replica.retiring)
        .map(|replica| replica.id);
    // A route begins with its reader's placement.
    replicas
        .filter(|&replica| collection.routes.contains_key(&(replica, channel)))
        .filter(|&replica| collection.advanced_route(replica, channel, &lost).is_some())
        .map(|replica| Step::AdvanceRoute { replica, channel })
        .collect()
}

/// Since when each lingering assignment has been seen to. A new leader starts these afresh.
#[derive(Debug, Default)]
pub(in crate::plan) struct Lingerers {
    by_time: BTreeSet<(Duration, AssignmentId)>,
    by_id: BTreeMap<AssignmentId, (Duration, CollectionId, Item)>,
}

impl Lingerers {
    pub(in crate::plan) fn add(
        &mut self,
        id: AssignmentId,
        collection: CollectionId,
        item: Item,
        now: Duration,
    ) {
        self.remove(id);
        self.by_id.insert(id, (now, collection, item));
        self.by_time.insert((now, id));
    }

    pub(in crate::plan) fn remove(&mut self, id: AssignmentId) {
        if let Some((since, ..)) = self.by_id.remove(&id) {
            self.by_time.remove(&(since, id));
        }
    }

    pub(in crate::plan) fn oldest(&self) -> Option<Duration> {
        self.by_time.first().map(|&(since, _)| since)
    }

    /// They stay listed until the state shows them released, so a void decision loses none.
    pub(in crate::plan) fn overdue(
        &self,
        delay: Duration,
        now: Duration,
    ) -> impl Iterator<Item = (CollectionId, Item, AssignmentId)> {
        let overdue = self
            .by_time
            .iter()
            .take_while(move |&&(since, _)| since + delay <= now);
        overdue.filter_map(|&(_, id)| {
            let &(_, collection, item) = self.by_id.get(&id)?;
            Some((collection, item, id))
        })
    }
}
