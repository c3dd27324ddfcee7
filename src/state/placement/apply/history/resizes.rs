//! The events of splits and merges. Each one's cause is remembered with its new channels.

use crate::model::history::{CauseKind, HistoryKind};
use crate::state::placement::causes::{Part, Subject};
use crate::state::placement::{CollectionId, Item, Placement, Resize};

impl Placement {
    /// Call when a split or a merge begins.
    pub(in super::super) fn note_resize(&mut self, id: CollectionId, resize: &Resize) {
        self.note(|_, recorder| {
            let Some(cause) = recorder.cause.clone() else {
                return;
            };
            for &child in &resize.children {
                recorder
                    .causes
                    .set(Subject::Collection(id, Part::Resize(child)), &cause);
            }
        });
    }

    /// Runs `step` with the cause of the split or merge in effect, whatever let it go on.
    pub(in super::super) fn as_part_of(
        &mut self,
        id: CollectionId,
        resize: &Resize,
        step: impl FnOnce(&mut Self),
    ) {
        let mut outer = None;
        self.note(|_, recorder| {
            let child = resize.children.first();
            let cause = child.and_then(|&child| recorder.causes.of_part(id, Part::Resize(child)));
            outer = std::mem::replace(&mut recorder.cause, cause);
        });
        step(self);
        self.note(|_, recorder| recorder.cause = outer);
    }

    /// Call before a parent is revoked, if `child` takes over its pin.
    pub(in super::super) fn note_inherited_pin(
        &mut self,
        id: CollectionId,
        parent: u32,
        child: u32,
    ) {
        self.note(|_, recorder| {
            let pin = |channel| Subject::Collection(id, Part::Pin(Item::Owner { channel }));
            let causes = &mut recorder.causes;
            if let Some(cause) = causes.get(&pin(child)).or_else(|| causes.get(&pin(parent))) {
                causes.set(pin(child), &cause);
            }
        });
    }

    /// Records an event for each parent. Call it as they are retired.
    pub(in super::super) fn note_retirement(&mut self, id: CollectionId, resize: &Resize) {
        self.note(|placement, recorder| {
            let Some(collection) = placement.collection(id) else {
                return;
            };
            let cause = recorder
                .cause
                .clone()
                .unwrap_or_else(|| recorder.cause(CauseKind::Unknown).into());
            let kind = match resize.parents.len() {
                1 => HistoryKind::Split,
                _ => HistoryKind::Merged,
            };
            let children = Vec::from_iter(resize.children.iter().map(u32::to_string)).join(" and ");
            for &parent in &resize.parents {
                let event = recorder.event(kind, cause.clone());
                event.service = Some(collection.info.service().clone());
                event.collection = Some(collection.name().clone());
                event.channel = Some(parent);
                event.detail = Some(children.as_str().into());
            }
        });
    }

    /// Call when a retired channel's record is deleted. `items` are its owner and its readers.
    pub(in super::super) fn forget_channel_causes(
        &mut self,
        id: CollectionId,
        channel: u32,
        items: &[Item],
    ) {
        self.note(|_, recorder| {
            let (causes, part) = (&mut recorder.causes, |part| Subject::Collection(id, part));
            let last = part(Part::Version(channel, u64::MAX));
            causes.forget(part(Part::Version(channel, 0)), |subject| *subject <= last);
            causes.subjects.remove(&part(Part::Resize(channel)));
            causes.subjects.remove(&part(Part::Standby(channel)));
            for &item in items {
                causes.moves.remove(&(id, item));
                causes.subjects.remove(&part(Part::Pin(item)));
            }
        });
    }
}
