//! Assignments by node. The difference between two versions of a node's map is what the leader
//! has to tell that node.

use imbl::{OrdMap, OrdSet};

use super::{Assignment, Collection, CollectionId, Item, NodeId, Phase, Placement, Slot};
use crate::model::protocol::Load;
use crate::model::{AssignmentId, Incarnation};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holdings {
    pub totals: Totals,
    pub held: OrdMap<AssignmentId, AssignmentRef>,
    /// Those of `held` that are owners, in any phase.
    pub(super) owners: OrdSet<AssignmentId>,
    /// How many grants rest on each incarnation's lease.
    grants: OrdMap<Incarnation, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AssignmentRef {
    pub collection: CollectionId,
    pub item: Item,
    pub phase: Phase,
    /// For a reader, the version of the checkpoint that it is told; otherwise 0. It only shows
    /// whether that has changed, so its low half is enough.
    pub version: u32,
}

/// Sums over one node's assignments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    // These four count each item at `Slot::target`: a move in flight counts as done.
    pub owners: u64,
    pub readers: u64,
    pub segments: u64,
    pub rows: u64,
    /// How many of `segments` have no rows.
    pub empty_segments: u64,
    /// Rows in any phase, including those on their way out.
    pub held_rows: u64,
    /// Assignments in `Phase::Loading`.
    pub loading: u64,
    /// Assignments in `Phase::Fenced`.
    pub fenced: u64,
}

impl Totals {
    /// Wrapping arithmetic keeps adding and taking away exact inverses, whatever the sizes.
    fn count(
        &mut self,
        slot: &Slot,
        item: Item,
        a: &Assignment,
        rows: u64,
        op: fn(u64, u64) -> u64,
    ) {
        if slot.target().is_some_and(|target| target.id == a.id) {
            let kind = match item {
                Item::Owner { .. } => &mut self.owners,
                Item::Reader { .. } => &mut self.readers,
                Item::Segment { .. } => &mut self.segments,
            };
            *kind = op(*kind, 1);
            self.rows = op(self.rows, rows);
            let empty = rows == 0 && matches!(item, Item::Segment { .. });
            self.empty_segments = op(self.empty_segments, u64::from(empty));
        }
        self.held_rows = op(self.held_rows, rows);
        self.loading = op(self.loading, u64::from(a.phase == Phase::Loading));
        self.fenced = op(self.fenced, u64::from(a.phase == Phase::Fenced));
    }
}

/// Brings the index up to date after `item`'s slot went from `old` to `new`.
pub(super) fn reindex(
    index: &mut OrdMap<NodeId, Holdings>,
    collection: &Collection,
    item: Item,
    old: &Slot,
    new: &Slot,
) {
    let rows = collection.segment(item).map_or(0, |segment| segment.rows);
    let version = reader_version(collection, item)
        .map_or(0, |channel_version| channel_version.version as u32);
    for a in &new.assignments {
        let holdings = index.entry(a.node).or_default();
        holdings.totals.count(new, item, a, rows, u64::wrapping_add);
        let held = AssignmentRef {
            collection: collection.id(),
            item,
            phase: a.phase,
            version,
        };
        if holdings.held.insert(a.id, held).is_none() && item.is_owner() {
            holdings.owners.insert(a.id);
        }
        if let Some(grant) = &a.grant {
            *holdings.grants.entry(grant.incarnation).or_default() += 1;
        }
    }
    for a in &old.assignments {
        let Some(holdings) = index.get_mut(&a.node) else {
            continue;
        };
        holdings.totals.count(old, item, a, rows, u64::wrapping_sub);
        if new.get(a.id).is_none() {
            holdings.held.remove(&a.id);
            if item.is_owner() {
                holdings.owners.remove(&a.id);
            }
        }
        if let Some(grant) = &a.grant {
            match holdings.grants.get_mut(&grant.incarnation) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = holdings.grants.remove(&grant.incarnation),
            }
        }
        if holdings.held.is_empty() {
            index.remove(&a.node);
        }
    }
}

fn reader_version(collection: &Collection, item: Item) -> Option<&super::ChannelVersion> {
    match item {
        Item::Reader { replica, channel } => {
            collection.routes.get(&(replica, channel))?.reader_version()
        }
        Item::Owner { .. } | Item::Segment { .. } => None,
    }
}

impl Placement {
    /// Everything on `node`, in any phase.
    pub(crate) fn held_by(
        &self,
        node: NodeId,
    ) -> impl Iterator<Item = (AssignmentId, &AssignmentRef)> {
        let maps = self.holdings.get(&node).into_iter();
        maps.flat_map(|holdings| &holdings.held)
            .map(|(&id, held)| (id, held))
    }

    pub(crate) fn assignment(&self, id: AssignmentId, held: &AssignmentRef) -> Option<&Assignment> {
        self.collection(held.collection)?
            .slots
            .get(&held.item)?
            .get(id)
    }

    /// The command that tells a node to take up an assignment.
    pub(crate) fn load_command(&self, id: AssignmentId, held: &AssignmentRef) -> Option<Load> {
        let (collection, item) = (self.collection(held.collection)?, held.item);
        let grant = collection.slots.get(&item)?.get(id)?.grant.as_deref();
        let channel_version = match (item, grant) {
            (_, Some(grant)) => grant.channel_version.clone(),
            (Item::Owner { channel }, None) => collection.latest_version(channel),
            _ => reader_version(collection, item)
                .cloned()
                .unwrap_or_default(),
        };
        let segment = collection.segment(item);
        Some(Load {
            id,
            kind: item.kind(),
            collection: collection.name().clone(),
            channel: item.channel(),
            replica: item.replica(),
            segment: segment.map(|segment| segment.name.clone()),
            rows: segment.map_or(0, |segment| segment.rows),
            token: grant.map(|grant| grant.token),
            checkpoint: channel_version.checkpoint,
            version: channel_version.version,
        })
    }

    /// The incarnations of `node` that have grants, and whose leases are not known to be over.
    pub(super) fn granted_incarnations(&self, node: NodeId) -> Vec<Incarnation> {
        let teardown = self.meta.teardowns.get(&node);
        let holdings = self.holdings.get(&node).into_iter();
        holdings
            .flat_map(|holdings| holdings.grants.keys().copied())
            .filter(|incarnation| teardown.is_none_or(|t| !t.ended.contains(incarnation)))
            .collect()
    }

    /// The earlier or removed incarnations of `node` that still have grants.
    pub(crate) fn fenced_incarnations(&self, node: NodeId) -> Vec<Incarnation> {
        let present = self.node(node).filter(|node| node.is_up());
        let mut incarnations = self.granted_incarnations(node);
        incarnations.retain(|&incarnation| present.is_none_or(|n| n.incarnation != incarnation));
        incarnations
    }
}
