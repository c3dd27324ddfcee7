//! Queries on a node's assignments, and the load commands that the leader sends for them.

use super::holdings::reader_version;
use super::{Assignment, AssignmentRef, Item, NodeId, Placement, Stage};
use crate::model::protocol::{Load, Peer};
use crate::model::{AssignmentId, HashRange, Incarnation};

impl Placement {
    /// All of `node`'s assignments, in any phase.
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

    /// The command that tells a node to load an assignment.
    pub(crate) fn load_command(&self, id: AssignmentId, held: &AssignmentRef) -> Option<Load> {
        let (collection, item) = (self.collection(held.collection)?, held.item);
        let slot = collection.slots.get(&item)?;
        let assignment = slot.get(id)?;
        let grant = assignment.grant.as_deref();
        let present_owner = match collection.stage(item.channel()) {
            Stage::Incoming(resize) => {
                let owner =
                    |&channel: &u32| collection.slots.get(&Item::Owner { channel })?.active();
                // The parent on another node is the one whose state has to be fetched.
                let owners = resize.parents.iter().filter_map(owner);
                owners.min_by_key(|owner| owner.node == assignment.node)
            }
            _ => slot.active(),
        };
        let present_owner = present_owner.filter(|_| item.is_owner() && grant.is_none());
        let whole = HashRange::whole(item.channel(), collection.info.channels);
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
            standby: assignment.phase.is_standby(),
            peer: present_owner.and_then(|owner| self.peer(owner.node)),
            range: segment
                .is_none()
                .then(|| collection.range_of(item.channel()).unwrap_or(whole)),
            lineage: channel_version.lineage,
        })
    }

    /// The node that an owner is being handed over to. In a split, that of a child which goes elsewhere, if one does.
    pub(crate) fn successor(&self, held: &AssignmentRef) -> Option<Peer> {
        let collection = self
            .collection(held.collection)
            .filter(|_| held.item.is_owner())?;
        let slot = collection.slots.get(&held.item)?;
        let next = match collection.stage(held.item.channel()) {
            Stage::Revoked(resize) => {
                let owner =
                    |&channel: &u32| collection.slots.get(&Item::Owner { channel })?.incoming();
                let owners = resize.children.iter().filter_map(owner);
                owners.min_by_key(|next| {
                    slot.assignments
                        .iter()
                        .any(|a| a.grant.is_some() && a.node == next.node)
                })
            }
            _ => slot.incoming(),
        };
        self.peer(next?.node)
    }

    fn peer(&self, node: NodeId) -> Option<Peer> {
        let spec = &self.node(node).filter(|_| !self.is_lost(node))?.spec;
        let (node, address) = (spec.name.to_string(), spec.address.clone());
        Some(Peer { node, address })
    }

    /// The incarnations of `node` that have grants, and whose leases are not known to be over.
    pub(super) fn granted_incarnations(&self, node: NodeId) -> Vec<Incarnation> {
        let teardown = self.meta.teardowns.get(&node);
        let holdings = self.holdings.get(&node).into_iter();
        holdings
            .flat_map(|holdings| holdings.granted_incarnations())
            .filter(|incarnation| teardown.is_none_or(|t| !t.ended.contains(incarnation)))
            .collect()
    }

    /// The earlier or removed incarnations of `node` that still have grants.
    pub(crate) fn fenced_incarnations(&self, node: NodeId) -> Vec<Incarnation> {
        let current = self.node(node).filter(|node| node.is_up());
        let mut incarnations = self.granted_incarnations(node);
        incarnations.retain(|&incarnation| current.is_none_or(|n| n.incarnation != incarnation));
        incarnations
    }
}
