//! Explains what a split, a merge or a reshard waits for.

use super::text::{MAX_LISTED, counted};
use crate::plan::view::ClusterView;
use crate::state::placement::{Collection, Item, Phase, Resize, Slot, Stage};

pub(super) fn resize_blockers(view: &ClusterView, collection: &Collection) -> Vec<String> {
    if !collection.is_elastic() {
        return Vec::new();
    }
    let mut sentences = Vec::from_iter(describe_reshard(collection));
    let resizes = collection.resizes().take(MAX_LISTED);
    sentences.extend(resizes.map(|resize| describe_resize(view, collection, resize)));
    let mut slots = collection.slots.iter();
    let retired = slots.find(|(item, _)| *collection.stage(item.channel()) == Stage::Retired);
    sentences.extend(retired.and_then(|(&item, slot)| {
        let node = view.nodes().name(slot.assignments.first()?.node);
        let item = collection.describe(item);
        Some(format!(
            "{item} is retired, and {node} has yet to release it"
        ))
    }));
    sentences
}

fn describe_reshard(collection: &Collection) -> Option<String> {
    let (reshard, count) = (collection.info.reshard?, collection.channel_count());
    let mut sentence = format!(
        "it is being resharded from {} to {}, and has {count} now",
        reshard.from,
        counted(reshard.to.into(), "channel")
    );
    if count > reshard.to as usize && collection.resizes().next().is_none() {
        let mut pairs = collection.neighbours().into_iter();
        if let Some(error) =
            pairs.find_map(|(pair, range)| collection.check_inherited(pair, range).err())
        {
            sentence += &format!("; {error}");
        }
    }
    Some(sentence)
}

pub(super) fn describe_resize(
    view: &ClusterView,
    collection: &Collection,
    resize: &Resize,
) -> String {
    let slot = |channel| collection.slots.get(&Item::Owner { channel });
    let holder = resize
        .parents
        .iter()
        .find_map(|&parent| slot(parent)?.assignments.iter().find(|a| a.grant.is_some()));
    let is_prepared = |child| {
        slot(child)
            .and_then(Slot::incoming)
            .is_some_and(|a| a.phase == Phase::Prepared)
    };
    let awaited = if let Some(holder) = holder.filter(|_| collection.is_revoked(resize)) {
        format!(
            "{} to let go, or its lease to end",
            view.nodes().name(holder.node)
        )
    } else if let Some(child) = resize.children.iter().find(|&&child| !is_prepared(child)) {
        format!("the owner of channel {child} to be prepared")
    } else if let Some(parent) = view.placement().lost_parent(collection, resize) {
        format!("the lease of the lost owner of channel {parent} to end")
    } else if let Some(replica) = view.placement().replica_awaited_by(collection, resize) {
        format!("the new readers in place of those of replica {}", replica.0)
    } else {
        "a node's teardown".to_owned()
    };
    format!("{}, which waits for {awaited}", resize.describe())
}
