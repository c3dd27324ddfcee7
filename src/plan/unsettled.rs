//! The collections that are not settled. Only these need another check when nodes come and go.

use std::collections::BTreeSet;

use imbl::{OrdMap, OrdSet};

use super::view::ClusterView;
use crate::model::Kind;
use crate::state::placement::{CollectionId, NodeSet, Slot};

/// A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(super) struct Unsettled {
    /// Has an entry where an item needs a node and got none. The value is the draining nodes that
    /// hold such items and cannot be emptied by waiting.
    unschedulable: OrdMap<(CollectionId, Kind), NodeSet>,
    /// The number of slots with a load or a release in progress. Never zero.
    moving: OrdMap<CollectionId, usize>,
    /// The collections with ro nodes, retiring replicas, or other replicas than are wanted.
    reshaping: OrdSet<CollectionId>,
    resharding: OrdSet<CollectionId>,
}

impl Unsettled {
    /// Includes the collections that have pending moves.
    pub(super) fn all(&self, view: &ClusterView) -> BTreeSet<CollectionId> {
        let moving = self.moving.keys().copied();
        let pending = view.moves().collections();
        let resharding = self.resharding.iter().copied();
        self.waiting()
            .chain(moving)
            .chain(pending)
            .chain(resharding)
            .collect()
    }

    /// The collections that are unschedulable or reshaping.
    pub(super) fn waiting(&self) -> impl Iterator<Item = CollectionId> {
        let unschedulable = self.unschedulable.keys().map(|&(id, _)| id);
        unschedulable.chain(self.reshaping.iter().copied())
    }

    pub(super) fn unschedulable(&self) -> &OrdMap<(CollectionId, Kind), NodeSet> {
        &self.unschedulable
    }

    pub(super) fn set_unschedulable(&mut self, key: (CollectionId, Kind), nodes: Option<NodeSet>) {
        if let Some(nodes) = nodes {
            self.unschedulable.insert(key, nodes);
        } else if self.unschedulable.contains_key(&key) {
            self.unschedulable.remove(&key);
        }
    }

    pub(super) fn is_reshaping(&self, id: CollectionId) -> bool {
        self.reshaping.contains(&id)
    }

    pub(super) fn set_reshaping(&mut self, id: CollectionId, reshaping: bool) {
        if reshaping {
            self.reshaping.insert(id);
        } else if self.is_reshaping(id) {
            self.reshaping.remove(&id);
        }
    }

    pub(super) fn set_resharding(&mut self, id: CollectionId, resharding: bool) {
        if resharding {
            self.resharding.insert(id);
        } else if self.resharding.contains(&id) {
            self.resharding.remove(&id);
        }
    }

    pub(super) fn slot_changed(&mut self, id: CollectionId, old: &Slot, new: &Slot) {
        let is_moving = |slot: &Slot| !slot.assignments.is_empty() && !slot.is_stable();
        if is_moving(old) != is_moving(new) {
            let count = self.moving.entry(id).or_default();
            *count = *count + usize::from(is_moving(new)) - usize::from(is_moving(old));
            if *count == 0 {
                self.moving.remove(&id);
            }
        }
    }

    /// A dropped collection stays in `moving` until its assignments have been released.
    pub(super) fn collection_dropped(&mut self, id: CollectionId) {
        self.set_resharding(id, false);
        self.reshaping.remove(&id);
        for kind in [Kind::Owner, Kind::Reader, Kind::Segment] {
            self.unschedulable.remove(&(id, kind));
        }
    }
}
