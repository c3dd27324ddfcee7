//! Applies the steps and reports that concern standbys, and chooses the one that takes over from a lost owner.

use super::events::one_short_line;
use crate::model::{AssignmentId, Checker, limits};
use crate::state::placement::{
    Assignment, AssignmentRef, Collection, CollectionId, Event, Item, Meta, NodeId, Phase,
    Placement, Reason, Reported, Slot, StandbyHistory,
};

const FAR_BEHIND: &str = "it fell far behind the channel's checkpoints";

impl Placement {
    /// The first warm standby, if the channel has no owner and no other that is prepared or that it waits for. Only the
    /// planner knows whether a node has room, so the choice is left to it where one of that node's amounts is at stake.
    pub(super) fn standby_to_promote(
        &self,
        collection: &Collection,
        slot: &Slot,
    ) -> Option<AssignmentId> {
        slot.warm_standbys().next()?;
        let is_ready = |a: &Assignment| a.phase.is_active() || a.phase == Phase::Prepared;
        if slot.assignments.iter().any(is_ready)
            || self.meta.owners_on_hold
            || !self.meta.runs(Checker::Channel)
            || collection.info.dropped
            || (collection.info.properties.waits_on_restart()
                && slot.home.is_some_and(|home| self.meta.in_grace(home.node)))
        {
            return None;
        }
        let takes_work = |a: &&Assignment| self.node(a.node).is_some_and(|node| node.takes_work());
        let first = slot.warm_standbys().find(takes_work)?;
        (!self.owner_needs_room(collection, slot, first.node)).then_some(first.id)
    }

    /// Whether the owner in `slot` uses a resource of which the node has an amount, by its weight or as declared.
    fn owner_needs_room(&self, collection: &Collection, slot: &Slot, node: NodeId) -> bool {
        let amounts = self.node(node).map(|node| &node.spec.resources);
        let declared = collection.info.properties.uses.iter();
        let mut uses = declared.chain([&slot.weight]).flat_map(|uses| uses.iter());
        uses.any(|(name, uses)| uses > 0 && amounts.is_some_and(|has| has.get(name).is_some()))
    }

    pub(super) fn add_standby(
        &mut self,
        id: CollectionId,
        channel: u32,
        node: NodeId,
    ) -> Option<()> {
        let (collection, item) = (self.collection(id)?, Item::Owner { channel });
        let (slot, wanted) = (self.slot(id, item)?, collection.info.properties.standbys());
        // Those that are being replaced come on top of the wanted ones.
        if wanted == 0
            || slot.standbys().count() >= 2 * limits::STANDBYS_PER_CHANNEL
            || !collection.is_routed(channel)
            || slot.on(node).is_some()
            || self.is_lost(node)
            || !self.may_hold(collection, item, self.node(node)?)
        {
            return None;
        }
        let standby = Assignment {
            id: AssignmentId(self.meta.next_id()),
            node,
            phase: Phase::Warming,
            grant: None,
        };
        self.edit_slot(id, item, |slot| {
            slot.assignments.push(standby);
            slot.edit_standby_history(|history| history.homes.retain(|&home| home != node));
        });
        Some(())
    }

    pub(super) fn drop_standby(
        &mut self,
        id: CollectionId,
        channel: u32,
        node: NodeId,
    ) -> Option<()> {
        let item = Item::Owner { channel };
        let standby = self.slot(id, item)?.standbys().find(|a| a.node == node)?.id;
        let wanted = self.collection(id)?.info.properties.standbys();
        let may_return = self.node(node).is_some_and(|node| node.stopping);
        self.edit_slot(id, item, |slot| {
            slot.set_phase(standby, Phase::Releasing);
            if wanted == 0 {
                slot.standby_history = None;
            } else if may_return {
                slot.record_standby_home(node);
            }
        });
        Some(())
    }

    /// Call after a channel's latest version has changed, so that the index shows its standbys as due for it.
    pub(super) fn update_standbys(&mut self, id: CollectionId, channel: u32) {
        let item = Item::Owner { channel };
        if self
            .slot(id, item)
            .is_some_and(|slot| slot.standbys().next().is_some())
        {
            self.edit_slot(id, item, |_| {});
        }
    }

    pub(super) fn apply_standby_report(
        &mut self,
        at_ms: u64,
        node: NodeId,
        id: AssignmentId,
        held: AssignmentRef,
        reported: Reported,
    ) {
        let (phase, error) = match reported {
            Reported::Prepared => (Some(Phase::Standby), None),
            Reported::Behind => (Some(Phase::Behind), None),
            Reported::FarBehind => (Some(Phase::FarBehind), Some(FAR_BEHIND.to_owned())),
            Reported::CatchUpFailed(error) => {
                (Some(Phase::Releasing), Some(one_short_line(&error)))
            }
            Reported::Failed(error) => (None, Some(one_short_line(&error))),
            Reported::Released => (None, None),
            Reported::Serving => return,
        };
        if phase == Some(held.phase) {
            return;
        }
        if let Some(error) = &error {
            self.record_standby(at_ms, node, held, "failed", error);
        }
        self.edit_slot(held.collection, held.item, |slot| {
            match phase {
                Some(phase) => slot.set_phase(id, phase),
                None if error.is_some() => slot.assignments.retain(|a| a.id != id),
                None => slot.end(id),
            }
            slot.edit_standby_history(|history| match (error, &mut history.failure) {
                (Some(error), failure) => failure.get_or_insert_default().add(node, error),
                (None, Some(failure)) if phase.is_some() => failure.nodes.retain(|&n| n != node),
                (None, _) => {}
            });
        });
    }

    /// Records an event if the owner that now serves was a standby until the one before it was lost.
    pub(super) fn record_takeover(&mut self, at_ms: u64, node: NodeId, held: AssignmentRef) {
        let slot = self.slot(held.collection, held.item);
        if slot.is_some_and(|slot| slot.last.is_some() && slot.standby_homes().contains(&node)) {
            self.record_standby(at_ms, node, held, "took over", Reason::Recovery.text());
        }
    }

    fn record_standby(
        &mut self,
        at_ms: u64,
        node: NodeId,
        held: AssignmentRef,
        what: &str,
        reason: &str,
    ) {
        if let Some((collection, node)) = self.collection(held.collection).zip(self.node(node)) {
            let (channel, name) = (held.item.channel(), node.name());
            let what = format!("the standby of channel {channel} on {name} {what}");
            self.record(
                Event::new(at_ms, what, reason)
                    .within(collection.name())
                    .on(name),
            );
        }
    }
}

impl Slot {
    pub(super) fn record_standby_home(&mut self, node: NodeId) {
        self.edit_standby_history(|history| {
            history.homes.retain(|&home| home != node);
            history.homes.push(node);
            if history.homes.len() > limits::STANDBYS_PER_CHANNEL {
                history.homes.remove(0);
            }
        });
    }

    /// Forgets the homes of standbys that have been replaced, unless a restart is going to undo that.
    pub(super) fn forget_replaced_homes(&mut self, wanted: usize, meta: &Meta) {
        let vacancies = wanted.saturating_sub(self.standbys().count());
        let mut replaced = self.standby_homes().len().saturating_sub(vacancies);
        if replaced > 0 && self.home.is_none() {
            self.edit_standby_history(|history| {
                history.homes.retain(|&home| {
                    let keep = replaced == 0 || meta.expects_back(home);
                    replaced -= usize::from(!keep);
                    keep
                });
            });
        }
    }

    fn edit_standby_history(&mut self, edit: impl FnOnce(&mut StandbyHistory)) {
        let mut history = self.standby_history.take().unwrap_or_default();
        edit(&mut history);
        history.failure.take_if(|failure| failure.nodes.is_empty());
        self.standby_history =
            Some(history).filter(|history| **history != StandbyHistory::default());
    }
}
