//! Assignments, and the moves of a dry run.

use super::node_name;
use crate::api::streams::Items;
use crate::model::history::Stage;
use crate::model::{CollectionName, Error, Kind, Name};
use crate::plan::Move;
use crate::state::Placement;
use crate::state::placement::{Assignment, Collection, Item, Phase};
use crate::wire::v1 as pb;

/// Includes the assignments of dropped collections, for as long as nodes hold them. Standbys are left out unless
/// the caller asks for them, since a client of release 1 does not know their states.
pub(in crate::api) fn assignments<'a>(
    placement: &'a Placement,
    collection: Option<&CollectionName>,
    node: Option<&Name>,
    standbys: bool,
) -> Result<Items<'a, pb::Assignment>, Error> {
    let only = collection
        .map(|name| placement.collection_named(name))
        .transpose()?;
    let listed = move |phase: Phase| standbys || !phase.is_standby();
    if let Some(node) = node {
        let mut held: Vec<_> = placement
            .held_by(placement.node_named(node)?.id)
            .filter(|(_, held)| listed(held.phase))
            .filter(|(_, held)| only.is_none_or(|only| only.id() == held.collection))
            .collect();
        held.sort_unstable_by_key(|&(id, held)| (held.collection, held.item, id));
        return Ok(Box::new(held.into_iter().filter_map(|(id, held)| {
            let collection = placement.collection(held.collection)?;
            let found = placement.assignment(id, held)?;
            Some(assignment(placement, collection, held.item, found))
        })));
    }
    let collections: Vec<&Collection> = match only {
        Some(only) => vec![only],
        None => placement.collections.values().map(AsRef::as_ref).collect(),
    };
    Ok(Box::new(collections.into_iter().flat_map(
        move |collection| {
            collection.slots.iter().flat_map(move |(&item, slot)| {
                slot.assignments
                    .iter()
                    .filter(move |held| listed(held.phase))
                    .map(move |held| assignment(placement, collection, item, held))
            })
        },
    )))
}

fn assignment(
    placement: &Placement,
    collection: &Collection,
    item: Item,
    held: &Assignment,
) -> pb::Assignment {
    pb::Assignment {
        kind: kind(item.kind()),
        collection: collection.name().to_string(),
        channel: item.channel(),
        segment: collection
            .segment(item)
            .map(|segment| segment.name.to_string()),
        replica: item.replica().map(|replica| replica.0),
        node: node_name(placement, held.node),
        state: state(held.phase.stage()),
        token: held.grant.as_ref().map(|grant| grant.token.0),
    }
}

pub(in crate::api) fn planned_move(planned: &Move) -> pb::Move {
    let text = |name: &Option<Name>| name.as_ref().map(Name::to_string);
    pb::Move {
        kind: kind(planned.kind),
        collection: planned.collection.to_string(),
        channel: planned.channel,
        segment: text(&planned.segment),
        replica: planned.replica.map(|replica| replica.0),
        from: text(&planned.from),
        to: text(&planned.to),
        standby: planned.standby,
    }
}

pub(super) fn state(stage: Stage) -> i32 {
    i32::from(match stage {
        Stage::Loading | Stage::Granted => pb::AssignmentState::Loading,
        Stage::Serving => pb::AssignmentState::Serving,
        Stage::Releasing => pb::AssignmentState::Releasing,
        Stage::Warming => pb::AssignmentState::Warming,
        Stage::Standby => pb::AssignmentState::Standby,
        Stage::Lagging => pb::AssignmentState::Lagging,
    })
}

pub(super) fn kind(kind: Kind) -> i32 {
    i32::from(match kind {
        Kind::Owner => pb::AssignmentKind::Owner,
        Kind::Reader => pb::AssignmentKind::Reader,
        Kind::Segment => pb::AssignmentKind::Segment,
    })
}
