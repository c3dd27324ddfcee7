//! Finds anything by name: exact matches first, then names that begin with the text, then those that contain it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::common::LONG;
use super::nodes;
use crate::api::monitor::dashboard::params::Params;
use crate::api::monitor::dashboard::snapshot::Snapshot;
use crate::api::monitor::dashboard::summaries::name_order;
use crate::model::CollectionName;

#[derive(Default)]
struct Match<'a> {
    kind: &'static str,
    name: &'a str,
    states: &'a [&'static str],
    /// For a channel or a segment.
    place: Option<(&'a CollectionName, u32)>,
}

pub(in crate::api::monitor::dashboard) fn page(snapshot: &Snapshot, params: &Params) -> Value {
    let (text, placement) = (params.text("q"), &snapshot.placement);
    let (words, mut found) = (params.words("q"), Vec::new());
    for c in snapshot
        .collections
        .iter()
        .filter(|c| words.are_in(&c.name))
    {
        found.push(Match {
            kind: "collection",
            name: &c.name,
            states: &c.states,
            place: None,
        });
    }
    for node in snapshot
        .nodes
        .iter()
        .filter(|n| words.are_in(&nodes::text(n)))
    {
        found.push(Match {
            kind: "node",
            name: &node.info.id,
            states: &node.states,
            place: None,
        });
    }
    let services = placement
        .service_names()
        .into_iter()
        .map(|name| ("service", name.as_str()));
    let groups = placement.groups.keys().map(|name| ("group", name.as_str()));
    let databases = placement
        .databases
        .keys()
        .map(|name| ("database", name.as_str()));
    let members = snapshot
        .status
        .members
        .iter()
        .map(|m| ("member", m.id.as_str()));
    let zones = BTreeSet::from_iter(snapshot.nodes.iter().filter_map(|n| n.zone.as_deref()));
    let zones = zones.into_iter().map(|zone| ("zone", zone));
    let others = services
        .chain(zones)
        .chain(groups)
        .chain(databases)
        .chain(members);
    for (kind, name) in others.filter(|(_, name)| words.are_in(name)) {
        found.push(Match {
            kind,
            name,
            ..Match::default()
        });
    }
    found.extend(channel(snapshot, text));
    // There may be millions of segments, so they are found only by their whole id.
    for collection in placement.collections.values().filter(|c| !c.info.dropped) {
        let place = collection
            .segment_keys
            .get(text)
            .map(|key| (collection.name(), key.0));
        found.extend(place.map(|_| Match {
            kind: "segment",
            name: text,
            states: &[],
            place,
        }));
    }
    found.retain(|_| !text.is_empty());
    let lower = text.to_lowercase();
    found.sort_by_cached_key(|each| {
        let (full, name) = (each.name, each.name.to_lowercase());
        let short = name.rsplit('/').next().unwrap_or_default();
        let is_exact = name == lower || short == lower;
        (
            full != text,
            !is_exact,
            !name.contains(&lower),
            !short.starts_with(&lower),
            name_order(full),
        )
    });
    let show = |each: Match| {
        json!({
            "kind": each.kind,
            "name": each.name,
            "states": each.states,
            "collection": each.place.map(|(collection, _)| collection.to_string()),
            "channel": each.place.map(|(_, channel)| channel),
        })
    };
    json!({ "matches": params.page("matches", LONG, found, show) })
}

/// The channel that `text` names, as in `orders/7`.
fn channel<'a>(snapshot: &'a Snapshot, text: &'a str) -> Option<Match<'a>> {
    let (name, number) = text.rsplit_once(['/', ' '])?;
    let collection = snapshot
        .placement
        .collection_named(&name.trim().parse().ok()?)
        .ok()?;
    let number: u32 = number.parse().ok()?;
    // A retired channel's page still has its history.
    let was_made = collection
        .info
        .next_channel
        .is_some_and(|next| number < next);
    if !was_made {
        collection.check_channel(number).ok()?;
    }
    let place = Some((collection.name(), number));
    Some(Match {
        kind: "channel",
        name: text,
        states: &[],
        place,
    })
}
