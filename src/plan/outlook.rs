//! All that the planner knows at one moment: the placement, and what it still means to do.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::BitOr;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};

use super::agenda::Agenda;
use super::backoff::Backoff;
use super::balance::Rule;
use super::roster::{Pool, Roster};
use crate::model::{Checker, Kind};
use crate::state::Placement;
use crate::state::placement::{CollectionId, Item, NodeId, NodeSet};

/// Which checkers have to look at a collection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Work(u8);

impl Work {
    pub(super) const NONE: Self = Self(0);
    pub(super) const REPLICAS: Self = Self(1);
    pub(super) const OWNERS: Self = Self(2);
    pub(super) const READERS: Self = Self(4);
    pub(super) const SEGMENTS: Self = Self(8);
    /// All that concerns replicas and their contents.
    pub(super) const LOADED: Self = Self(1 | 4 | 8);
    pub(super) const ALL: Self = Self(15);

    pub(super) fn on(kind: Kind) -> Self {
        match kind {
            Kind::Owner => Self::OWNERS,
            Kind::Reader => Self::READERS,
            Kind::Segment => Self::SEGMENTS,
        }
    }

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

/// A clone is cheap, and can be questioned on another thread.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outlook {
    pub(super) placement: Placement,
    pub(super) roster: Arc<Roster>,
    pub(super) now: Duration,
    pub(super) out_of_touch: NodeSet,
    /// Out of touch for longer than a node takes to make its first report.
    pub(super) absent: NodeSet,
    pub(super) shunned: NodeSet,
    pub(super) agenda: Agenda,
    pub(super) backoff: Backoff,
    /// An assignment with an id up to this has been there for too long to be still loading.
    pub(super) hung_up_to: u64,
    /// Items whose load has been given up on one node, and is running on another.
    pub(super) second_tries: OrdSet<(CollectionId, Item)>,

    // Work that is waiting.
    pub(super) groups_due: bool,
    pub(super) due: OrdMap<CollectionId, Work>,
    pub(super) routes_due: OrdSet<(CollectionId, u32)>,
    pub(super) balance_due: bool,

    // The collections that are not at rest.
    /// Those with an item that needs a node and got none, with the draining nodes that are left
    /// holding such items for good.
    pub(super) starved: OrdMap<(CollectionId, Kind), NodeSet>,
    /// How many slots have something on its way in or out.
    pub(super) moving: OrdMap<CollectionId, usize>,
    /// Those with ro nodes, retiring replicas, or other replicas than are wanted.
    pub(super) reshaping: OrdSet<CollectionId>,
}

impl Outlook {
    pub(crate) fn placement(&self) -> &Placement {
        &self.placement
    }

    /// Moves and first placements that are planned, and wait for their turn.
    pub(crate) fn moves_waiting(&self) -> usize {
        self.agenda.len()
    }

    /// Whether a draining node still holds something, and no other node can take any of it.
    pub(crate) fn is_stranded(&self, node: NodeId) -> bool {
        let mut held = self.placement.held_by(node).peekable();
        held.peek().is_some()
            && held.all(|(_, held)| {
                let left_on = self.starved.get(&(held.collection, held.item.kind()));
                let slot = self
                    .placement
                    .collection(held.collection)
                    .and_then(|c| c.slots.get(&held.item));
                left_on.is_some_and(|nodes| nodes.contains(node))
                    && slot
                        .and_then(|slot| slot.target())
                        .is_some_and(|target| target.node == node)
                    && self.agenda.get(held.collection, held.item).is_none()
                    && !self.due.contains_key(&held.collection)
            })
    }

    /// The nodes that have lost a part of a channel which has no complete route now. One that is
    /// only cut off from the leader still serves it, to routers that keep their last route.
    pub(crate) fn last_resorts(&self) -> NodeSet {
        let unsettled: BTreeSet<_> = self.restless().chain(self.due.keys().copied()).collect();
        let mut nodes = NodeSet::default();
        for collection in unsettled
            .into_iter()
            .filter_map(|id| self.placement.collection(id))
        {
            let mut served = BTreeMap::new();
            for (item, slot) in &collection.slots {
                let Some(last) = slot.last.as_deref().filter(|_| !item.is_owner()) else {
                    continue;
                };
                let channel = item.channel();
                let complete = |&replica| collection.complete_route(replica, channel).is_some();
                let served = served
                    .entry(channel)
                    .or_insert_with(|| collection.replicas.keys().any(complete));
                if !*served {
                    nodes.insert(last.node);
                }
            }
        }
        nodes
    }

    pub(super) fn wake(&mut self, collection: CollectionId, work: Work) {
        if work != Work::NONE {
            let due = self.due.entry(collection).or_default();
            *due = *due | work;
        }
    }

    /// Every collection that is not known to be at rest.
    pub(super) fn restless(&self) -> impl Iterator<Item = CollectionId> {
        (self.starved.keys().map(|&(collection, _)| collection))
            .chain(self.moving.keys().copied())
            .chain(self.reshaping.iter().copied())
            .chain(self.agenda.collections())
    }

    pub(super) fn balancing_is_on(&self) -> bool {
        let meta = &self.placement.meta;
        meta.balance_paused.is_none() && meta.runs(Checker::Balance)
    }

    pub(super) fn may_balance_now(&self) -> bool {
        self.balancing_is_on() && self.out_of_touch.is_empty() && !self.placement.meta.window_open
    }

    /// Those of `nodes` that work may be planned for. Nodes that keep failing are the last resort.
    pub(super) fn open_among(&self, nodes: &NodeSet) -> NodeSet {
        let open = nodes
            .intersection(&self.roster.working)
            .difference(&self.absent);
        let sound = open.difference(&self.shunned);
        if sound.is_empty() { open } else { sound }
    }

    pub(super) fn rule(&self, pool: &Pool) -> Rule {
        match pool {
            Pool::Segments(_) => Rule::of(self.placement.meta.settings.balancer),
            Pool::Owners | Pool::Streaming | Pool::Readers(_) => Rule::COUNTS,
        }
    }

    /// What `node` will weigh in `pool` once all that is under way or planned is done.
    pub(super) fn weight(&self, pool: &Pool, node: NodeId) -> u64 {
        let (totals, pending) = (self.placement.totals(node), self.agenda.pending(node));
        match pool.kind() {
            Kind::Owner => totals.owners.saturating_add_signed(pending.owners),
            Kind::Reader => totals.readers.saturating_add_signed(pending.readers),
            Kind::Segment if self.rule(pool).by_rows => (totals.rows + totals.empty_segments)
                .saturating_add_signed(pending.rows + pending.empty_segments),
            Kind::Segment => totals.segments.saturating_add_signed(pending.segments),
        }
    }

    /// The rows that can still be planned for `node`.
    pub(super) fn room(&self, node: NodeId) -> u64 {
        let Some(max) = self.roster.node(node).and_then(|node| node.spec.max_rows) else {
            return u64::MAX;
        };
        let held = self.placement.totals(node).held_rows;
        max.saturating_sub(held.saturating_add_signed(self.agenda.pending(node).arriving_rows))
    }
}
