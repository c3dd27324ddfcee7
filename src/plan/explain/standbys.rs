//! Where standbys are, what they wait for, and why some are missing.

use super::text::counted;
use crate::model::{Kind, Properties};
use crate::plan::rules;
use crate::plan::view::{ClusterView, StandbyWait};
use crate::state::Placement;
use crate::state::placement::{Collection, Item, Phase, Slot};

/// Standbys for which there is no node block nothing.
pub(super) fn standby_blockers(view: &ClusterView, collection: &Collection) -> Vec<String> {
    let progress = view.standbys();
    let mut sentences = Vec::new();
    if let Some(status) = progress.status(collection.id()) {
        let blocked = rules::why_blocked(view, collection, Kind::Owner);
        let turn = blocked.map_or("waits for its turn".to_owned(), |why| {
            format!("waits: {why}")
        });
        for &(channel, wait) in &status.examples {
            let state = match wait {
                StandbyWait::Turn(node) => {
                    format!("goes to {}, and {turn}", view.nodes().name(node))
                }
                StandbyWait::Warming(node) => {
                    format!("is being prepared on {}", view.nodes().name(node))
                }
                StandbyWait::BackOff => "has no node, and is tried again later".to_owned(),
            };
            let slot = collection.slots.get(&Item::Owner { channel });
            let failure = slot.and_then(|slot| describe_failure(view, slot));
            let failure = failure.map_or(String::new(), |failure| format!("; {failure}"));
            sentences.push(format!("a standby of channel {channel} {state}{failure}"));
        }
        if let (Some(last), more @ 1..) =
            (sentences.last_mut(), status.waiting - status.examples.len())
        {
            last.push_str(&format!(" (and {more} more standbys are on their way)"));
        }
        if status.releases > 0 {
            let count = counted(status.releases as u64, "standby");
            sentences.push(format!("the release of {count} {turn}"));
        }
    }
    if sentences.is_empty() && progress.is_due(collection.id()) {
        sentences.push("the planner has not checked its standbys yet".to_owned());
    }
    sentences
}

fn describe_failure(view: &ClusterView, slot: &Slot) -> Option<String> {
    let failure = slot.standby_failure()?;
    let node = view.nodes().name(*failure.nodes.last()?);
    Some(format!(
        "the last standby to fail was on {node}: {}",
        failure.error
    ))
}

/// How many standbys are warm, and why some can't be placed.
pub(super) fn describe_standbys(view: &ClusterView, collection: &Collection) -> Vec<String> {
    let each = collection.info.properties.standbys();
    if each == 0 {
        return Vec::new();
    }
    let slots = collection.owner_slots();
    let warm: usize = slots
        .map(|(_, slot)| slot.warm_standbys().take(each).count())
        .sum();
    let wanted = each * collection.channel_count();
    let each = counted(each as u64, "standby");
    let mut sentences = vec![format!(
        "each channel should have {each}, and {warm} of the {wanted} are warm"
    )];
    let status = view.standbys().status(collection.id());
    let (short, reserved) = status.map_or((0, 0), |status| (status.short, status.reserved));
    if short > 0 {
        let short = counted(short as u64, "standby");
        sentences.push(format!(
            "there are too few nodes for {short}: {}",
            requirements(view.placement())
        ));
    }
    if reserved > 0 {
        let reserved = counted(reserved as u64, "standby");
        sentences.push(format!(
            "{reserved} will be prepared again when a node that is restarting is back"
        ));
    }
    sentences
}

fn requirements(placement: &Placement) -> String {
    let zone = match placement.meta.settings.spread_by {
        Some(_) => ", outside its owner's zone",
        None => "",
    };
    format!(
        "each standby of a channel needs a node of its own{zone}, which has the role data, takes work, \
         is newer than release 1 and keeps up with the checkpoints"
    )
}

pub(super) fn explain_channel_standbys(
    view: &ClusterView,
    collection: &Collection,
    channel: u32,
) -> Vec<String> {
    let Some(slot) = collection.slots.get(&Item::Owner { channel }) else {
        return Vec::new();
    };
    let cold = slot.standbys().filter(|standby| !standby.phase.is_warm());
    let standbys = slot.warm_standbys().chain(cold).map(|standby| {
        let state = match standby.phase {
            Phase::Warming => "is being prepared",
            Phase::Behind => "is warm, but slow to catch up",
            Phase::FarBehind => "is too far behind to take over",
            _ => "is warm",
        };
        let node = view.nodes().name(standby.node);
        format!("the standby of channel {channel} on {node} {state}")
    });
    let mut sentences: Vec<_> = standbys.collect();
    let (has, wanted) = (sentences.len(), collection.info.properties.standbys());
    if has < wanted {
        let (wanted, needs) = (
            counted(wanted as u64, "standby"),
            requirements(view.placement()),
        );
        sentences.push(format!("it has {has} of {wanted}: {needs}"));
    }
    sentences.extend(describe_failure(view, slot));
    sentences
}

/// A warning for a change that asks for more standbys than the service's nodes can hold.
pub(super) fn too_few_nodes(placement: &Placement, properties: &Properties) -> Option<String> {
    let nodes = placement
        .nodes
        .values()
        .filter(|node| node.service() == properties.service());
    let wanted = properties.standbys();
    let nodes = nodes.filter(|node| node.takes_work() && node.spec.roles.data);
    let nodes = nodes.take(wanted + 1).count();
    (wanted > 0 && nodes <= wanted).then(|| {
        let (wanted, needed) = (counted(wanted as u64, "standby"), wanted + 1);
        format!("an owner and {wanted} need {needed} nodes with the role data that take work, and the service has {nodes}")
    })
}
