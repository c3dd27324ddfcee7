//! All that the planner knows at one moment: the placement, and what it still means to do.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::BitOr;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};

use super::Limits;
use super::agenda::Agenda;
use super::backoff::Backoff;
use super::balance::Objective;
use super::crashes::Crashes;
use super::roster::{Pool, Roster};
use crate::model::{Checker, Kind};
use crate::state::Placement;
use crate::state::placement::{Collection, CollectionId, Item, NodeId, NodeSet};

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

/// How many channels lose their owner, and their last complete route, when a node goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outage {
    pub owners: u64,
    pub routes: u64,
}

/// A clone is cheap, and can be questioned on another thread.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlannerState {
    pub(super) limits: Limits,
    pub(super) placement: Placement,
    pub(super) roster: Arc<Roster>,
    pub(super) now: Duration,
    pub(super) unreachable: NodeSet,
    /// Out of touch for longer than a node takes to make its first report.
    pub(super) absent: NodeSet,
    /// The pools that an out-of-touch node's death or return would change, with those nodes.
    pub(super) on_hold: Arc<BTreeMap<Pool, NodeSet>>,
    /// In back-off for all work, for failing loads or for dying.
    pub(super) shunned: NodeSet,
    /// Those of them that keep dying.
    pub(super) crashing: NodeSet,
    pub(super) crashes: Crashes,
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

impl PlannerState {
    /// That of a planner which has observed nothing and planned nothing.
    pub(super) fn of(placement: &Placement) -> Self {
        Self {
            placement: placement.clone(),
            roster: Arc::new(Roster::of(placement)),
            ..Self::default()
        }
    }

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

    pub(crate) fn outage_without(&self, node: NodeId) -> Outage {
        let held = self.placement.held_by(node).map(|(_, held)| held);
        let channels: BTreeSet<_> = held
            .filter(|held| !held.item.is_owner())
            .map(|held| (held.collection, held.item.channel()))
            .collect();
        let relies = |&(id, channel): &(CollectionId, u32)| {
            self.placement.collection(id).is_some_and(|collection| {
                let replicas = collection.replicas.keys();
                let routes = replicas.filter_map(|&id| collection.complete_route(id, channel));
                let mut routes = routes.peekable();
                routes.peek().is_some()
                    && routes.all(|route| {
                        route.reader == node || route.segments.iter().any(|&(_, on)| on == node)
                    })
            })
        };
        Outage {
            owners: self.placement.totals(node).owners,
            routes: channels.into_iter().filter(relies).count() as u64,
        }
    }

    /// The nodes that have lost a part of a channel which has no complete route now. One that is
    /// only cut off from the leader still serves it, to routers that keep their last route.
    pub(crate) fn last_copy_holders(&self) -> NodeSet {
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

    pub(super) fn may_balance(&self, pool: &Pool) -> bool {
        self.balancing_is_on()
            && !self.placement.meta.window_open
            && !self.on_hold.contains_key(pool)
    }

    /// What `on_hold` should be. A node matters to a pool if it holds or may be given a part of it.
    pub(super) fn pools_on_hold(&self) -> BTreeMap<Pool, NodeSet> {
        let mut pools = BTreeMap::<_, NodeSet>::new();
        for node in self
            .unreachable
            .iter()
            .filter_map(|id| self.roster.node(id))
        {
            let totals = self.placement.totals(node.id);
            let takes_work = node.takes_work() && !self.crashing.contains(node.id);
            for pool in Pool::of(node) {
                let held = match pool.kind() {
                    Kind::Owner => totals.owners,
                    Kind::Reader => totals.readers,
                    Kind::Segment => totals.segments,
                };
                if takes_work || held > 0 {
                    pools.entry(pool).or_default().insert(node.id);
                }
            }
        }
        pools
    }

    /// The out-of-touch nodes that matter to owners.
    pub(super) fn out_of_touch_for_owners(&self) -> NodeSet {
        self.on_hold.get(&Pool::Owners).cloned().unwrap_or_default()
    }

    /// The out-of-touch nodes that matter to the collection's readers and segments.
    pub(super) fn out_of_touch_for_replicas(&self, collection: &Collection) -> NodeSet {
        let mut nodes = NodeSet::default();
        if self.unreachable.is_empty() {
            return nodes;
        }
        for replica in collection.replicas.values() {
            for (_, waited_for) in self.on_hold.iter().filter(|(pool, _)| pool.serves(replica)) {
                nodes = nodes.union(waited_for);
            }
            // Such a node may have left the group, and still hold a part of the replica.
            let leaving = replica.ro.union(&replica.ro_streaming);
            nodes = nodes.union(&leaving.intersection(&self.unreachable));
        }
        nodes
    }

    /// Those of `nodes` that can be given work.
    pub(super) fn eligible_among(&self, nodes: &NodeSet) -> NodeSet {
        nodes
            .intersection(&self.roster.working)
            .difference(&self.absent)
    }

    /// Those of `nodes` that work may be planned for. Nodes in back-off are the last resort.
    pub(super) fn open_among(&self, nodes: &NodeSet) -> NodeSet {
        without_unless_empty(self.eligible_among(nodes), &self.shunned)
    }

    /// The same, for the work of one collection.
    pub(super) fn open_for(&self, collection: CollectionId, nodes: &NodeSet) -> NodeSet {
        let eligible = without_unless_empty(self.eligible_among(nodes), &self.crashing);
        let failing = self.backoff.shunned_for(collection, self.now);
        without_unless_empty(without_unless_empty(eligible, &failing), &self.shunned)
    }

    pub(super) fn rule(&self, pool: &Pool) -> Objective {
        match pool {
            Pool::Segments(_) => Objective::of(self.placement.meta.settings.balancer),
            Pool::Owners | Pool::Streaming | Pool::Readers(_) => Objective::COUNTS,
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

fn without_unless_empty(nodes: NodeSet, unwanted: &NodeSet) -> NodeSet {
    let rest = nodes.difference(unwanted);
    if rest.is_empty() { nodes } else { rest }
}
