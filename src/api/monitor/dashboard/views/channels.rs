//! A collection's channels, and one channel.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::assignments::{self, Held};
use super::common::MEDIUM;
use crate::api::monitor::availability::has_route;
use crate::api::monitor::dashboard::params::Params;
use crate::api::monitor::dashboard::snapshot::Snapshot;
use crate::api::monitor::dashboard::summaries::{states, urgency};
use crate::model::{Error, ReplicaId};
use crate::state::placement::{Collection, Item, Pin, Slot, Stage};

/// What each channel's owner uses, by resource. Empty if the leader did not answer.
pub(in crate::api::monitor::dashboard) type Loads = BTreeMap<u32, BTreeMap<String, f64>>;

/// The owner's slot, and then those of the channel's reader and segments in each replica.
fn slots(collection: &Collection, channel: u32) -> impl Iterator<Item = (&Item, &Slot)> {
    let owner = collection.slots.get_key_value(&Item::Owner { channel });
    let replicas = collection.replicas.keys();
    let copies = replicas.flat_map(move |&replica| collection.channel_slots(replica, channel));
    owner.into_iter().chain(copies)
}

fn channel_states(snapshot: &Snapshot, collection: &Collection, channel: u32) -> Vec<&'static str> {
    let stage = collection.stage(channel);
    let parents = stage.resize().map_or(0, |resize| resize.parents.len());
    match stage {
        Stage::Retired => return vec!["retired"],
        Stage::Incoming(_) if parents == 1 => return vec!["splitting", "being prepared"],
        Stage::Incoming(_) => return vec!["merging", "being prepared"],
        Stage::Current | Stage::Outgoing(_) | Stage::Revoked(_) => {}
    }
    let (gone, info) = (&snapshot.gone, &collection.info);
    let owner = collection.owner_route(channel);
    let is_owned = owner.is_some_and(|(node, _)| !gone.contains(node));
    let slot = collection.slots.get(&Item::Owner { channel });
    let warm = slot.into_iter().flat_map(Slot::warm_standbys);
    let warm = warm.filter(|standby| !gone.contains(standby.node)).count();
    let all = || slots(collection, channel).map(|(_, slot)| slot);
    let is_cut_off = |slot: &Slot| slot.serving().is_none_or(|held| gone.contains(held.node));
    let is_read = !info.loaded || has_route(collection, channel, gone);
    let is_whole = is_read && (is_owned || !info.has_owners());
    let flags = [
        (info.has_owners() && !is_owned, "no owner"),
        (!is_read, "no route"),
        (parents == 1, "splitting"),
        (parents > 1, "merging"),
        (
            all().any(|slot| slot.is_failing(&snapshot.placement)),
            "failing",
        ),
        (is_whole && all().any(is_cut_off), "degraded"),
        (
            all().any(|slot| !slot.assignments.is_empty() && !slot.is_stable()),
            "moving",
        ),
        (warm < info.properties.standbys(), "standbys missing"),
        (!info.loaded && !info.has_owners(), "not loaded"),
    ];
    states(flags, "serving")
}

pub(super) fn list(
    snapshot: &Snapshot,
    params: &Params,
    collection: &Collection,
    loads: &Loads,
) -> Value {
    let (words, exact) = (params.words("q"), params.text("q").parse::<u32>().ok());
    let mut found = Vec::new();
    let retired = collection
        .ranges
        .iter()
        .filter(|(_, each)| each.stage == Stage::Retired);
    for channel in collection
        .placed_channels()
        .chain(retired.map(|(&channel, _)| channel))
    {
        let states = channel_states(snapshot, collection, channel);
        let owner = collection.owner_route(channel);
        let owner = owner.and_then(|(node, _)| snapshot.node_name(node));
        let text = || {
            format!(
                "{channel} {} {}",
                owner.unwrap_or_default(),
                states.join(" ")
            )
        };
        if words.is_empty() || words.are_in(&text()) {
            found.push((urgency(&states), channel));
        }
    }
    match params.text("order") {
        "number" => {}
        "busiest" => {
            let shares = load_shares(loads);
            let share = |channel| shares.get(&channel).copied().unwrap_or(0.0);
            found.sort_by(|a, b| share(b.1).total_cmp(&share(a.1)));
        }
        "range" => found.sort_by_key(|&(_, channel)| collection.range_of(channel)),
        _ => found.sort_unstable(),
    }
    found.sort_by_key(|&(_, channel)| Some(channel) != exact);
    let show = |(_, channel): (usize, u32)| row(snapshot, collection, channel, loads);
    params.page("channels", MEDIUM, found, show)
}

/// Each channel's largest share of the collection's use of any resource.
fn load_shares(loads: &Loads) -> BTreeMap<u32, f64> {
    let mut totals = BTreeMap::<&String, f64>::new();
    for (resource, used) in loads.values().flatten() {
        *totals.entry(resource).or_insert(f64::MIN_POSITIVE) += used;
    }
    let share = |(&channel, load): (&u32, &BTreeMap<String, f64>)| {
        let shares = load.iter().map(|(resource, used)| used / totals[resource]);
        (channel, shares.fold(0.0, f64::max))
    };
    loads.iter().map(share).collect()
}

fn row(snapshot: &Snapshot, collection: &Collection, channel: u32, loads: &Loads) -> Value {
    let slot = collection.slots.get(&Item::Owner { channel });
    let owner = collection.owner_route(channel);
    let standbys = slot.into_iter().flat_map(Slot::standbys).map(|standby| {
        let state = assignments::state(snapshot, standby);
        json!({ "node": snapshot.node_name(standby.node), "state": state })
    });
    let routes = collection
        .replicas
        .keys()
        .filter(|&&replica| is_complete(snapshot, collection, replica, channel));
    let resize = collection.stage(channel).resize();
    let (pin, pinned_away_from) = match slot.and_then(|slot| slot.pin) {
        Some(Pin::To(node)) => (snapshot.node_name(node), None),
        Some(Pin::AwayFrom(node)) => (None, snapshot.node_name(node)),
        None => (None, None),
    };
    json!({
        "collection": collection.name().to_string(),
        "channel": channel,
        "states": channel_states(snapshot, collection, channel),
        "owner": owner.and_then(|(node, _)| snapshot.node_name(node)),
        "owner_out_of_touch": owner.is_some_and(|(node, _)| snapshot.gone.contains(node)),
        "token": owner.map(|(_, token)| token.to_string()),
        "standbys": Vec::from_iter(standbys),
        "routes": snapshot.if_known(routes.count()),
        "replicas": collection.replicas.values().filter(|replica| !replica.retiring).count(),
        "version": collection.latest_version(channel).version,
        "load": loads.get(&channel),
        "is_routed": collection.is_routed(channel),
        "range": collection.range_of(channel),
        "resize": resize.map(|resize| json!({ "parents": resize.parents, "children": resize.children })),
        "pin": pin,
        "pinned_away_from": pinned_away_from,
    })
}

fn is_complete(
    snapshot: &Snapshot,
    collection: &Collection,
    replica: ReplicaId,
    channel: u32,
) -> bool {
    collection
        .complete_route(replica, channel)
        .is_some_and(|route| {
            let mut nodes = route
                .segments
                .iter()
                .map(|&(_, node)| node)
                .chain([route.reader]);
            nodes.all(|node| !snapshot.gone.contains(node))
        })
}

pub(in crate::api::monitor::dashboard) fn detail(
    snapshot: &Snapshot,
    params: &Params,
    loads: &Loads,
) -> Result<Value, Error> {
    let name = params.text("collection").parse()?;
    let collection = snapshot.placement.collection_named(&name)?;
    let channel = params.parse("channel")?.unwrap_or(0);
    // A retired channel has a page while nodes still hold parts of it.
    if collection.range_of(channel).is_none() {
        collection.check_channel(channel)?;
    }
    let held = slots(collection, channel).flat_map(|(&item, slot)| {
        let all = slot.assignments.iter();
        all.map(move |assignment| Held {
            collection,
            item,
            assignment,
        })
    });
    let checkpoint = collection.latest_version(channel).checkpoint;
    let segments = collection
        .segments_of(channel)
        .filter(|(_, s)| s.dropped.is_none());
    let (segments, rows) = segments.fold((0u64, 0u64), |(count, rows), (_, segment)| {
        (count + 1, rows.saturating_add(segment.rows))
    });
    Ok(json!({
        "channel": row(snapshot, collection, channel, loads),
        "service": collection.info.service().as_str(),
        "has_owners": collection.info.has_owners(),
        "succeeds": collection.latest_version(channel).lineage.map(|lineage| lineage.succeeds),
        "segments": segments,
        "rows": rows,
        "checkpoint": str::from_utf8(&checkpoint).ok(),
        "checkpoint_hex": format!("{checkpoint:x}"),
        "assignments": assignments::list(snapshot, params, held.collect()),
    }))
}
