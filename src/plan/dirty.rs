//! The planner's to-do list: what has changed, and which checkers have to look at it.

use std::ops::BitOr;

use imbl::{OrdMap, OrdSet};

use crate::model::Kind;
use crate::state::placement::CollectionId;

/// A set of the checks that a collection can need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Work(u8);

impl Work {
    pub(super) const NONE: Self = Self(0);
    pub(super) const REPLICAS: Self = Self(1);
    pub(super) const OWNERS: Self = Self(2);
    pub(super) const READERS: Self = Self(4);
    pub(super) const SEGMENTS: Self = Self(8);
    /// The replicas and their contents.
    pub(super) const LOADED: Self = Self(1 | 4 | 8);
    pub(super) const ALL: Self = Self(15);

    pub(super) fn on(kind: Kind) -> Self {
        match kind {
            Kind::Owner => Self::OWNERS,
            Kind::Reader => Self::READERS,
            Kind::Segment => Self::SEGMENTS,
        }
    }

    /// Whether the two sets overlap.
    pub(super) fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(super) fn only(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Work {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(super) struct DirtySets {
    collections: OrdMap<CollectionId, Work>,
    /// The collections that have lost an assignment. They are checked first.
    urgent: OrdSet<CollectionId>,
    /// The channels whose routes may be able to advance.
    routes: OrdSet<(CollectionId, u32)>,
    groups: bool,
    balance: bool,
}

impl DirtySets {
    pub(super) fn mark(&mut self, id: CollectionId, work: Work) {
        if work != Work::NONE {
            let marked = self.collections.entry(id).or_default();
            *marked = *marked | work;
        }
    }

    pub(super) fn mark_all(&mut self, ids: impl IntoIterator<Item = CollectionId>, work: Work) {
        ids.into_iter().for_each(|id| self.mark(id, work));
    }

    pub(super) fn mark_urgent(&mut self, id: CollectionId) {
        self.urgent.insert(id);
    }

    pub(super) fn remove(&mut self, id: CollectionId) {
        self.collections.remove(&id);
    }

    /// Takes the next collection to check. This decides the order in which they are planned.
    pub(super) fn pop(&mut self, urgent_only: bool) -> Option<(CollectionId, Work)> {
        while let Some(id) = self.urgent.remove_min() {
            if let Some(work) = self.collections.remove(&id) {
                return Some((id, work));
            }
        }
        let &(id, _) = self.collections.get_min().filter(|_| !urgent_only)?;
        self.collections.remove_with_key(&id)
    }

    pub(super) fn collections(&self) -> &OrdMap<CollectionId, Work> {
        &self.collections
    }

    pub(super) fn has_urgent(&self) -> bool {
        !self.urgent.is_empty()
    }

    pub(super) fn mark_routes(&mut self, routes: impl IntoIterator<Item = (CollectionId, u32)>) {
        self.routes.extend(routes);
    }

    pub(super) fn pop_route(&mut self) -> Option<(CollectionId, u32)> {
        self.routes.remove_min()
    }

    pub(super) fn routes(&self) -> &OrdSet<(CollectionId, u32)> {
        &self.routes
    }

    /// Whether the group checker has to run.
    pub(super) fn groups(&self) -> bool {
        self.groups
    }

    pub(super) fn set_groups(&mut self, dirty: bool) {
        self.groups = dirty;
    }

    /// Whether the balancer had work left at the end of the last round.
    pub(super) fn balance(&self) -> bool {
        self.balance
    }

    pub(super) fn set_balance(&mut self, dirty: bool) {
        self.balance = dirty;
    }
}
