//! Hand-overs: how an item moves from one node to another. Every slot changes through `edit_slot`, which is the only
//! place that grants ownership, so no sequence of commands can make two owners.

use std::sync::Arc;

use super::history::SlotEdit;
use crate::model::{AssignmentId, Token};
use crate::state::placement::{
    Assignment, CollectionId, Grant, Item, LastHolder, Phase, Pin, Placement, Slot, Stage, holdings,
};

impl Placement {
    /// Runs `edit` on a slot, takes the next step of any teardown or hand-over, and updates the indexes.
    pub(super) fn edit_slot(&mut self, id: CollectionId, item: Item, edit: impl FnOnce(&mut Slot)) {
        let Some(collection) = self.collection(id) else {
            return;
        };
        let old = collection.slots.get(&item).cloned().unwrap_or_default();
        let mut new = old.clone();
        edit(&mut new);

        // Apply pending teardowns to this slot first, so that an assignment on a lost node is never granted and never
        // revokes the current owner.
        new.tear_down(&self.meta.teardowns);
        // The version is absent while 1 is in force.
        if self.meta.version.is_some() {
            new.track_home(&old, &self.meta, &self.nodes);
        }
        if collection.is_releasing() && (collection.info.dropped || !item.is_owner()) {
            new.release_all();
        }
        let elastic = collection.is_elastic();
        if elastic && !collection.places(item) {
            new.retire(item);
        }
        // The keys of a new channel are still its parents'.
        let awaits_parents = matches!(collection.stage(item.channel()), Stage::Incoming(_));
        if let Some(standby) = self.standby_to_promote(collection, &new) {
            new.cancel_incoming();
            new.promote(standby);
            new.unpin_from_failed_node();
        }
        let Some(collection) = self.collections.get_mut(&id).map(Arc::make_mut) else {
            return;
        };
        if !awaits_parents
            && let Some(owner) = new.next_owner()
            && let Some(node) = self.nodes.get(&owner.node)
        {
            self.meta.last_token = self.meta.last_token.saturating_add(1);
            owner.phase = Phase::Granted;
            owner.grant = Some(Box::new(Grant {
                token: Token(self.meta.last_token),
                incarnation: node.incarnation,
                superseded_at: None,
                channel_version: collection.latest_version(item.channel()),
            }));
        }
        new.forget_replaced_homes(collection.info.properties.standbys(), &self.meta);
        let dropped = collection.info.dropped;
        if dropped {
            new.clear_history();
        }

        self.recording.record_slot(&SlotEdit {
            meta: &self.meta,
            nodes: &self.nodes,
            collection,
            item,
            old: &old,
            new: &new,
        });
        holdings::reindex(&mut self.holdings, collection, item, &old, &new);
        let vacant = new.assignments.is_empty();
        new.shrink_to_fit();
        collection.set_slot(item, new);
        if vacant && let Item::Segment { segment, .. } = item {
            collection.forget_segment_if_unused(item.channel(), segment);
        }
        if elastic {
            self.advance_resize(id, item.channel());
        }
        if dropped {
            self.forget_collection_if_ended(id);
        }
    }
}

impl Slot {
    /// Revokes the current owner once its successor is prepared. Returns the successor once no assignment has a grant.
    fn next_owner(&mut self) -> Option<&mut Assignment> {
        self.incoming()
            .filter(|successor| successor.phase == Phase::Prepared)?;
        self.change_phases(Phase::is_active, Phase::Releasing);
        if self.grant().is_some() {
            return None;
        }
        self.assignments
            .iter_mut()
            .find(|a| a.phase == Phase::Prepared)
    }

    /// Puts every assignment whose phase matches in phase `to`.
    pub(super) fn change_phases(&mut self, from: fn(Phase) -> bool, to: Phase) {
        self.assignments
            .iter_mut()
            .filter(|a| from(a.phase))
            .for_each(|a| a.phase = to);
    }

    pub(super) fn set_phase(&mut self, id: AssignmentId, to: Phase) {
        self.assignments
            .iter_mut()
            .filter(|a| a.id == id)
            .for_each(|a| a.phase = to);
    }

    /// Switches the route to `id`. A reader or segment that served until now lingers.
    pub(super) fn serve(&mut self, id: AssignmentId) {
        self.change_phases(|phase| phase == Phase::Serving, Phase::Lingering);
        self.set_phase(id, Phase::Serving);
        if self.last.is_some() || self.failure.is_some() {
            (self.last, self.failure) = (None, None);
        }
    }

    pub(super) fn cancel_incoming(&mut self) {
        self.change_phases(Phase::is_incoming, Phase::Releasing);
    }

    /// Releases every assignment at once, without lingering.
    pub(super) fn release_all(&mut self) {
        self.change_phases(|phase| phase != Phase::Fenced, Phase::Releasing);
        self.clear_history();
    }

    /// Releases an item whose channel gives way to others. A reader that serves lingers first, as after a move.
    fn retire(&mut self, item: Item) {
        if item.is_owner() {
            return self.release_all();
        }
        self.cancel_incoming();
        self.change_phases(Phase::is_active, Phase::Lingering);
        self.clear_history();
    }

    /// Ends an assignment that its node no longer has.
    pub(super) fn end(&mut self, id: AssignmentId) {
        self.record_last_holder(id);
        if let Some(standby) = self.get(id).filter(|a| a.phase.is_standby()) {
            self.record_standby_home(standby.node);
        }
        self.assignments.retain(|a| a.id != id);
    }

    /// Ends an assignment whose incarnation is gone. While its lease may still run, a grant
    /// is fenced instead.
    pub(super) fn end_or_fence(&mut self, id: AssignmentId, lease_ended: bool) {
        let Some(lost) = self.get(id) else { return };
        let fence = lost.grant.is_some() && !lease_ended;
        if self.pin == Some(Pin::To(lost.node)) && lost.phase != Phase::Fenced {
            self.pin = None;
        }
        if fence {
            self.record_last_holder(id);
            self.set_phase(id, Phase::Fenced);
        } else {
            self.end(id);
        }
    }

    /// Makes a standby the incoming owner. A warm one is prepared already, so the hand-over goes on at once.
    pub(super) fn promote(&mut self, id: AssignmentId) {
        let Some(&Assignment { node, phase, .. }) = self.get(id) else {
            return;
        };
        self.record_standby_home(node);
        self.set_phase(
            id,
            if phase.is_warm() {
                Phase::Prepared
            } else {
                Phase::Loading
            },
        );
    }

    /// Otherwise the channel would go back there as soon as another node serves it, when the failure is forgotten.
    fn unpin_from_failed_node(&mut self) {
        if let (Some(Pin::To(node)), Some(failure)) = (self.pin, &self.failure)
            && failure.nodes.contains(&node)
        {
            self.pin = None;
        }
    }

    fn record_last_holder(&mut self, id: AssignmentId) {
        // A standby that was promoted and never served has no better claim than the owner before it.
        let never_served = |a: &Assignment| {
            a.phase == Phase::Granted
                && self.last.is_some()
                && self.standby_homes().contains(&a.node)
        };
        if let Some(holder) = self
            .get(id)
            .filter(|a| a.phase.is_active() && !never_served(a))
        {
            self.last = Some(Box::new(LastHolder {
                node: holder.node,
                id,
            }));
        }
    }

    fn clear_history(&mut self) {
        self.home = None;
        self.last = None;
        self.pin = None;
        self.failure = None;
        self.weight = Default::default();
        self.standby_history = None;
    }
}
