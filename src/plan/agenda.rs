//! Placements that are decided, and wait until their node can start another load.
//!
//! The agenda is not replicated. It only spares the solver from running again after every wave
//! of loads, and a new leader works it out afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;

use crate::model::Kind;
use crate::state::placement::{CollectionId, Item, NodeId, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Intent {
    pub node: NodeId,
    /// Where the state's totals count the item.
    pub from: Option<NodeId>,
    pub rows: u64,
    pub reason: Reason,
}

/// Who goes first when a node can't start everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    LostOwner,
    Lost,
    Drain,
    New,
    Requested,
    Balance,
}

impl Intent {
    pub(super) fn is_balancing(&self) -> bool {
        self.reason == Reason::Balance
    }

    fn lane(&self, item: Item) -> (Priority, NodeId) {
        let priority = match self.reason {
            Reason::Recovery if item.is_owner() => Priority::LostOwner,
            Reason::Recovery => Priority::Lost,
            Reason::Drain => Priority::Drain,
            Reason::Pinned | Reason::Streaming => Priority::Requested,
            Reason::Balance => Priority::Balance,
            _ => Priority::New,
        };
        (priority, self.node)
    }
}

/// What the agenda adds to a node's totals.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pending {
    pub owners: i64,
    pub readers: i64,
    pub segments: i64,
    pub empty_segments: i64,
    pub rows: i64,
    /// Unlike `rows`, not offset by those that leave.
    pub arriving_rows: i64,
}

/// The intents, and their sums. A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(super) struct Agenda {
    intents: OrdMap<CollectionId, Arc<BTreeMap<Item, Intent>>>,
    pending: Arc<Vec<Pending>>,
    len: usize,
}

/// The intents that could start, in order. One whose item is busy is left out until it changes.
#[derive(Debug, Default)]
pub(super) struct Lanes(BTreeMap<(Priority, NodeId), BTreeSet<(CollectionId, Item)>>);

impl Agenda {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn collections(&self) -> impl Iterator<Item = CollectionId> {
        self.intents.keys().copied()
    }

    pub(super) fn of(&self, collection: CollectionId) -> Option<&BTreeMap<Item, Intent>> {
        self.intents.get(&collection).map(Arc::as_ref)
    }

    pub(super) fn get(&self, collection: CollectionId, item: Item) -> Option<Intent> {
        self.of(collection)?.get(&item).copied()
    }

    pub(super) fn pending(&self, node: NodeId) -> Pending {
        self.pending
            .get(node.0 as usize)
            .copied()
            .unwrap_or_default()
    }

    pub(super) fn set(
        &mut self,
        lanes: &mut Lanes,
        collection: CollectionId,
        item: Item,
        intent: Option<Intent>,
    ) {
        if intent.is_none() && self.get(collection, item).is_none() {
            return;
        }
        let intents = Arc::make_mut(self.intents.entry(collection).or_default());
        let old = match intent {
            Some(intent) => intents.insert(item, intent),
            None => intents.remove(&item),
        };
        if intents.is_empty() {
            self.intents.remove(&collection);
        }
        if let Some(old) = old {
            self.count(item, old, -1);
            lanes.leave(collection, item, old);
        }
        if let Some(intent) = intent {
            self.count(item, intent, 1);
            lanes.enter(collection, item, intent);
        }
    }

    /// Returns whether any was withdrawn.
    pub(super) fn withdraw(
        &mut self,
        lanes: &mut Lanes,
        collection: CollectionId,
        which: impl Fn(Item, &Intent) -> bool,
    ) -> bool {
        let intents = self.of(collection).into_iter().flatten();
        let items: Vec<_> = intents
            .filter(|&(&item, intent)| which(item, intent))
            .map(|(&item, _)| item)
            .collect();
        for &item in &items {
            self.set(lanes, collection, item, None);
        }
        !items.is_empty()
    }

    fn count(&mut self, item: Item, intent: Intent, sign: i64) {
        self.len = self.len.saturating_add_signed(sign as isize);
        let rows = intent.rows as i64;
        for (node, sign) in [(Some(intent.node), sign), (intent.from, -sign)] {
            let Some(node) = node else { continue };
            let pending = self.pending_mut(node);
            match item.kind() {
                Kind::Owner => pending.owners += sign,
                Kind::Reader => pending.readers += sign,
                Kind::Segment => {
                    pending.segments += sign;
                    pending.empty_segments += sign * i64::from(rows == 0);
                    pending.rows += sign * rows;
                }
            }
        }
        self.pending_mut(intent.node).arriving_rows += sign * rows;
    }

    fn pending_mut(&mut self, node: NodeId) -> &mut Pending {
        let (pending, index) = (Arc::make_mut(&mut self.pending), node.0 as usize);
        if pending.len() <= index {
            pending.resize(index + 1, Pending::default());
        }
        &mut pending[index]
    }
}

impl Lanes {
    pub(super) fn enter(&mut self, collection: CollectionId, item: Item, intent: Intent) {
        self.0
            .entry(intent.lane(item))
            .or_default()
            .insert((collection, item));
    }

    pub(super) fn leave(&mut self, collection: CollectionId, item: Item, intent: Intent) {
        let lane = intent.lane(item);
        if let Some(queue) = self.0.get_mut(&lane) {
            queue.remove(&(collection, item));
            if queue.is_empty() {
                self.0.remove(&lane);
            }
        }
    }

    pub(super) fn iter(
        &self,
    ) -> impl Iterator<Item = (Priority, NodeId, &BTreeSet<(CollectionId, Item)>)> {
        self.0
            .iter()
            .map(|(&(priority, node), queue)| (priority, node, queue))
    }
}
