//! Turns one edit of a slot into events, and keeps the cause of the item's move until it has arrived.

use std::sync::Arc;

use imbl::OrdMap;

use super::recorder::{Recorder, Recording};
use crate::model::Name;
use crate::model::history::{Cause, CauseKind, HistoryKind, Stage, Transition};
use crate::state::placement::causes::{Move, NodePart, Part, Subject};
use crate::state::placement::{Assignment, Collection, Item, Meta, Node, NodeId, Phase, Slot};

pub(in super::super) struct SlotEdit<'a> {
    pub meta: &'a Meta,
    pub nodes: &'a OrdMap<NodeId, Arc<Node>>,
    pub collection: &'a Collection,
    pub item: Item,
    pub old: &'a Slot,
    pub new: &'a Slot,
}

impl Recording {
    pub(in super::super) fn record_slot(&mut self, edit: &SlotEdit<'_>) {
        let Some(recorder) = &mut self.recorder else {
            return;
        };
        if edit.old.pin != edit.new.pin || is_pinned(edit.old) != is_pinned(edit.new) {
            recorder.track_pin(edit);
        }
        if edit.old.assignments != edit.new.assignments || edit.new.assignments.is_empty() {
            recorder.record_assignments(edit);
        }
    }
}

impl Recorder {
    fn track_pin(&mut self, edit: &SlotEdit<'_>) {
        let subject = Subject::Collection(edit.collection.id(), Part::Pin(edit.item));
        match (edit.new.pin, &self.cause) {
            _ if !is_pinned(edit.new) => _ = self.causes.subjects.remove(&subject),
            (Some(_), Some(cause))
                if cause.kind == CauseKind::Change && cause.index == self.index =>
            {
                self.causes.set(subject, cause);
            }
            _ => {}
        }
    }

    fn record_assignments(&mut self, edit: &SlotEdit<'_>) {
        let (id, old, new) = (edit.collection.id(), edit.old, edit.new);
        let order = match edit.collection.is_releasing()
            && (edit.collection.info.dropped || !edit.item.is_owner())
        {
            true => self.causes.of_part(id, Part::Load).or(self.cause.clone()),
            false => self.cause.clone(),
        };
        let stored = self.causes.moves.get(&(id, edit.item)).cloned();
        let begun = self.begun_move(edit, order.as_ref(), stored.is_some());
        let current = begun.as_ref().or(stored.as_ref());

        let ended = old.assignments.iter().map(|a| (Some(a), new.get(a.id)));
        let added = new.assignments.iter().filter(|a| old.get(a.id).is_none());
        let pairs = ended.chain(added.map(|a| (None, Some(a))));
        // The old holder's event comes before its successor's.
        for arrivals in [false, true] {
            for (before, after) in pairs.clone() {
                let differs = before.map(stage) != after.map(stage);
                if differs && after.is_some_and(|a| a.phase.is_active()) == arrivals {
                    self.record_transition(edit, (before, after), order.as_ref(), current);
                }
            }
        }

        match (edit.keeps_cause(), begun) {
            (true, Some(begun)) => _ = self.causes.moves.insert((id, edit.item), begun),
            (false, _) if stored.is_some() => _ = self.causes.moves.remove(&(id, edit.item)),
            _ => {}
        }
        if edit.item.is_owner() && new.assignments.is_empty() && !edit.collection.has(edit.item) {
            let standby = Subject::Collection(id, Part::Standby(edit.item.channel()));
            self.causes.subjects.remove(&standby);
        }
    }

    /// The move that this edit begins. An item that has no holder keeps the cause of that, however many nodes are
    /// tried until one takes it.
    fn begun_move(
        &self,
        edit: &SlotEdit<'_>,
        order: Option<&Arc<Cause>>,
        is_moving: bool,
    ) -> Option<Move> {
        let holder = edit.old.active();
        let was_target = |a: &Assignment| a.phase.is_incoming() || a.phase.is_active();
        let is_new = |target: &Assignment| !edit.old.get(target.id).is_some_and(was_target);
        let cause = match holder {
            Some(holder) if edit.leaves(holder) => self.fault_of(edit, holder).or(order.cloned())?,
            None if is_moving => return None,
            _ => edit
                .new
                .target()
                .filter(|target| is_new(target))
                .and(order)?
                .clone(),
        };
        Some(Move {
            cause,
            from: edit.last_holder(),
        })
    }

    /// Why the assignment's own node has lost it, if it has.
    fn fault_of(&self, edit: &SlotEdit<'_>, assignment: &Assignment) -> Option<Arc<Cause>> {
        let teardown = edit.meta.teardowns.get(&assignment.node);
        if self.losing == Some(assignment.node) || teardown.is_some_and(|t| t.lost) {
            let cause = self.causes.of_node(assignment.node, NodePart::Loss);
            return cause.or_else(|| Some(Arc::new(self.cause(CauseKind::Unknown))));
        }
        let (failed, cause) = self.fault.as_ref()?;
        (*failed == assignment.id).then(|| cause.clone())
    }

    fn record_transition(
        &mut self,
        edit: &SlotEdit<'_>,
        (before, after): (Option<&Assignment>, Option<&Assignment>),
        order: Option<&Arc<Cause>>,
        current: Option<&Move>,
    ) {
        let Some(assignment) = after.or(before) else {
            return;
        };
        let fault = before.and_then(|before| self.fault_of(edit, before));
        let kind = edit.kind_of(before, after, fault.as_deref());
        let arrives = after.is_some_and(|a| a.phase.is_incoming() || a.phase.is_active());
        let of_move = current.map(|current| &current.cause);
        let followed = match arrives {
            true => of_move.or(order),
            false if assignment.phase.is_standby() => order,
            false => order.or(of_move),
        };
        let cause = fault.or(followed.cloned()).unwrap_or_else(|| {
            Arc::new(self.cause(match kind {
                HistoryKind::Step => CauseKind::Report,
                _ => CauseKind::Unknown,
            }))
        });

        let (collection, item) = (edit.collection, edit.item);
        let is_standby = |a: Option<&Assignment>| a.is_some_and(|a| a.phase.is_standby());
        if is_standby(before) && (!is_standby(after) || kind == HistoryKind::Failed) {
            let standby = Subject::Collection(collection.id(), Part::Standby(item.channel()));
            self.causes.set(standby, &cause);
        }
        let transition = Transition {
            id: assignment.id.0,
            kind: item.kind(),
            replica: item.replica().map(|replica| replica.0),
            segment: collection.segment(item).map(|segment| segment.name.clone()),
            before: before.map(stage),
            after: after.map(stage),
            token: assignment.grant.as_ref().map(|grant| grant.token.0),
        };
        let event = self.event(kind, cause);
        event.service = Some(collection.info.service().clone());
        event.collection = Some(collection.name().clone());
        event.channel = Some(item.channel());
        event.node = edit.name(assignment.node);
        event.assignment = Some(transition);
        event.from = match current {
            _ if !arrives => None,
            Some(current) => current.from.clone(),
            None => edit.last_holder(),
        };
    }
}

impl SlotEdit<'_> {
    fn name(&self, node: NodeId) -> Option<Name> {
        self.nodes.get(&node).map(|node| node.name().clone())
    }

    fn leaves(&self, holder: &Assignment) -> bool {
        self.new.get(holder.id).is_none_or(|a| !a.phase.is_active())
    }

    /// As far as the slot itself shows it.
    fn last_holder(&self) -> Option<Name> {
        let granted = || self.old.assignments.iter().find(|a| a.grant.is_some());
        let holder = self.old.active().or_else(granted).map(|a| a.node);
        self.name(holder.or(self.old.last.as_ref().map(|last| last.node))?)
    }

    fn kind_of(
        &self,
        before: Option<&Assignment>,
        after: Option<&Assignment>,
        fault: Option<&Cause>,
    ) -> HistoryKind {
        let is = |a: Option<&Assignment>, test: fn(Phase) -> bool| a.is_some_and(|a| test(a.phase));
        let gone = after.is_none() || is(after, Phase::is_leaving);
        match (is(before, Phase::is_active), is(after, Phase::is_active)) {
            (false, true) => HistoryKind::Moved,
            (true, false) if fault.is_some() => HistoryKind::Lost,
            (true, false) if self.new.target().is_none() => HistoryKind::Released,
            _ if fault.is_some_and(|fault| fault.kind == CauseKind::LoadFailed) => {
                HistoryKind::Failed
            }
            _ if before.is_none() && is(after, Phase::is_standby) => HistoryKind::Standby,
            _ if is(before, Phase::is_standby) && gone => HistoryKind::Standby,
            _ => HistoryKind::Step,
        }
    }

    /// Whether a later event may need the cause of the item's move.
    fn keeps_cause(&self) -> bool {
        let (collection, item, slot) = (self.collection, self.item, self.new);
        if slot.is_stable() {
            // A reader on a streaming node follows its owner.
            let streams = || {
                collection
                    .replicas
                    .values()
                    .any(|r| !r.rw_streaming.is_empty())
            };
            return item.is_owner() && streams();
        }
        let is_segment = matches!(item, Item::Segment { .. });
        let waits = || {
            !collection.info.dropped
                && (!is_segment || *slot != Slot::default())
                && collection.has(item)
        };
        !slot.assignments.is_empty() || waits()
    }
}

/// A pin outlasts a restart of its node, in the slot's home.
fn is_pinned(slot: &Slot) -> bool {
    slot.pin.is_some() || slot.home.is_some_and(|home| home.pinned)
}

fn stage(assignment: &Assignment) -> Stage {
    assignment.phase.stage()
}

impl Phase {
    pub(crate) fn stage(self) -> Stage {
        match self {
            Self::Loading | Self::Prepared => Stage::Loading,
            Self::Granted => Stage::Granted,
            Self::Serving => Stage::Serving,
            Self::Lingering | Self::Releasing | Self::Fenced => Stage::Releasing,
            Self::Warming => Stage::Warming,
            Self::Standby | Self::Behind => Stage::Standby,
            Self::FarBehind => Stage::Lagging,
        }
    }
}
