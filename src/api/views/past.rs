//! The assignments of an earlier moment: those of now, with every later event undone.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use super::assignments::{kind, state};
use crate::api::streams::Items;
use crate::model::history::{Cursor, Event, HistoryKind, Query, Stage};
use crate::model::{CollectionName, Error, Kind, Name};
use crate::state::Placement;
use crate::storage::History;
use crate::wire::v1 as pb;

/// How many events are in memory at once.
const BATCH: usize = 16_384;

struct Held {
    collection: CollectionName,
    kind: Kind,
    replica: Option<u32>,
    channel: u32,
    segment: Option<Name>,
    node: Option<Name>,
    stage: Stage,
    token: Option<u64>,
}

/// `placement` is as of the entry `index`. `query` names a collection, a node and a service at most. This blocks.
pub(in crate::api) fn assignments_at(
    placement: &Placement,
    index: u64,
    history: &History,
    query: Query,
    at_ms: u64,
) -> Result<Items<'static, pb::Assignment>, Error> {
    let mut query = Query {
        steps: true,
        before: Some(Cursor::end_of(index)),
        ..query
    };
    // Members' clocks differ, so the moment is a place in the log: the last entry that is not later than `at_ms`.
    let until = Query {
        steps: true,
        before: query.before,
        until_ms: Some(at_ms),
        ..Query::default()
    };
    query.after = history
        .newest(&until, 1)
        .first()
        .map(|event| Cursor::end_of(event.index));

    let mut held = present(placement, &query);
    loop {
        let events = history.newest(&query, BATCH);
        let Some(oldest) = events.first() else { break };
        query.before = Some(oldest.cursor());
        for event in events.into_iter().rev() {
            if event.kind == HistoryKind::Gap {
                return Err(out_of_reach(&event));
            }
            undo(&mut held, event, &query);
        }
    }

    let mut held = Vec::from_iter(held.into_values());
    held.sort_by(|a, b| a.order().cmp(&b.order()));
    Ok(Box::new(held.into_iter().map(Held::into_wire)))
}

/// By the id of the assignment.
fn present(placement: &Placement, query: &Query) -> BTreeMap<u64, Held> {
    let mut held = BTreeMap::new();
    let collections = placement.collections.values().filter(|collection| {
        query
            .collection
            .as_ref()
            .is_none_or(|name| name == collection.name())
            && query
                .service
                .as_ref()
                .is_none_or(|name| name == collection.info.service())
    });
    for collection in collections {
        for (&item, slot) in &collection.slots {
            for assignment in &slot.assignments {
                let node = placement.node(assignment.node).map(|node| node.name());
                if query.node.is_some() && query.node.as_ref() != node {
                    continue;
                }
                let found = Held {
                    collection: collection.name().clone(),
                    kind: item.kind(),
                    replica: item.replica().map(|replica| replica.0),
                    channel: item.channel(),
                    segment: collection.segment(item).map(|segment| segment.name.clone()),
                    node: node.cloned(),
                    stage: assignment.phase.stage(),
                    token: assignment.grant.as_ref().map(|grant| grant.token.0),
                };
                held.insert(assignment.id.0, found);
            }
        }
    }
    held
}

fn undo(held: &mut BTreeMap<u64, Held>, event: Event, query: &Query) {
    let (Some(step), Some(collection), Some(channel)) =
        (event.assignment, event.collection, event.channel)
    else {
        return;
    };
    let is_wanted = query.node.is_none() || query.node == event.node;
    let Some(stage) = step.before.filter(|_| is_wanted) else {
        held.remove(&step.id);
        return;
    };
    let had_token = matches!(stage, Stage::Granted | Stage::Serving | Stage::Releasing);
    let before = Held {
        collection,
        kind: step.kind,
        replica: step.replica,
        channel,
        segment: step.segment,
        node: event.node,
        stage,
        token: step.token.filter(|_| had_token),
    };
    held.insert(step.id, before);
}

fn out_of_reach(gap: &Event) -> Error {
    let from = UNIX_EPOCH + Duration::from_millis(gap.at_ms.min(crate::api::now_ms()));
    Error::not_found(format!(
        "the history lacks events after that time ({}): ask for {} or later",
        gap.cause,
        humantime::format_rfc3339_millis(from)
    ))
}

impl Held {
    fn order(&self) -> (&CollectionName, Kind, Option<u32>, u32, &Option<Name>) {
        (
            &self.collection,
            self.kind,
            self.replica,
            self.channel,
            &self.segment,
        )
    }

    fn into_wire(self) -> pb::Assignment {
        pb::Assignment {
            kind: kind(self.kind),
            collection: self.collection.to_string(),
            channel: self.channel,
            segment: self.segment.as_ref().map(Name::to_string),
            replica: self.replica,
            node: self.node.as_ref().map(Name::to_string).unwrap_or_default(),
            state: state(self.stage),
            token: self.token,
        }
    }
}
