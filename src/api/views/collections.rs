//! Databases, collections, segments, replicas, and the progress of loading.

use std::collections::BTreeMap;

use super::{findings, node_name, texts};
use crate::api::streams::Items;
use crate::model::{CollectionName, Error, Name};
use crate::plan::why_replica_waits;
use crate::state::Placement;
use crate::state::placement::{Collection, Level, NodeSet, Phase, Replica, Reshard, Segment};
use crate::wire::v1 as pb;

pub(in crate::api) fn databases(placement: &Placement) -> Items<'_, pb::Database> {
    let mut counts = BTreeMap::new();
    for name in placement.collection_ids.keys() {
        *counts.entry(&name.database).or_default() += 1;
    }
    let databases = placement.databases.iter();
    Box::new(databases.map(move |(name, load)| pb::Database {
        name: name.to_string(),
        collections: counts.get(name).copied().unwrap_or(0),
        load: Some(pb::LoadConfig {
            replicas: load.replicas,
            groups: load.groups.as_deref().map(|names| pb::GroupNames {
                names: texts(names),
            }),
        }),
    }))
}

fn existing(placement: &Placement) -> impl Iterator<Item = &Collection> {
    placement
        .collection_ids
        .values()
        .filter_map(|&id| placement.collection(id))
}

/// The segments of the channels' latest versions, each with its channel.
fn live(collection: &Collection) -> impl Iterator<Item = (u32, &Segment)> {
    let segments = collection.segments.iter();
    let live = segments.filter(|(_, segment)| segment.dropped.is_none());
    live.map(|(&(channel, _), segment)| (channel, segment))
}

pub(in crate::api) fn collections(placement: &Placement) -> Items<'_, pb::Collection> {
    Box::new(existing(placement).map(|each| collection(placement, each)))
}

pub(in crate::api) fn collection(placement: &Placement, collection: &Collection) -> pb::Collection {
    let wanted = placement.wanted(collection);
    let (segments, rows) = live(collection).fold((0, 0u64), |(count, rows), (_, segment)| {
        (count + 1, rows.saturating_add(segment.rows))
    });
    let level = |level| match level {
        Level::Cluster => pb::Level::Cluster.into(),
        Level::Database => pb::Level::Database.into(),
        Level::Collection => pb::Level::Collection.into(),
    };
    pb::Collection {
        name: collection.name().to_string(),
        database: collection.name().database.to_string(),
        channels: collection.info.channels,
        segments,
        rows,
        loaded: collection.info.loaded,
        replicas: wanted.replicas,
        replicas_from: level(wanted.replicas_from),
        groups: texts(wanted.groups),
        groups_from: level(wanted.groups_from),
        service: Some(collection.info.service().to_string()),
        owners: Some(collection.info.has_owners()),
        uses: collection
            .info
            .properties
            .uses
            .clone()
            .unwrap_or_default()
            .to_numbers(),
        on_restart: Some(match collection.info.properties.waits_on_restart() {
            true => pb::OnRestart::Wait.into(),
            false => pb::OnRestart::Move.into(),
        }),
        standbys: collection.info.properties.standbys() as u32,
        elastic: collection.is_elastic(),
        auto_split: collection.info.properties.auto_split(),
        max_channels: collection.is_elastic().then(|| collection.max_channels()),
        current_channels: Some(collection.channel_count() as u32),
        reshard: collection
            .info
            .reshard
            .map(|Reshard { from, to }| pb::Reshard { from, to }),
    }
}

pub(in crate::api) fn segments<'a>(
    placement: &'a Placement,
    name: &CollectionName,
) -> Result<Items<'a, pb::Segment>, Error> {
    let segments = live(placement.collection_named(name)?);
    Ok(Box::new(segments.map(|(channel, segment)| pb::Segment {
        id: segment.name.to_string(),
        channel,
        rows: segment.rows,
        uses: segment.uses.to_numbers(),
    })))
}

pub(in crate::api) fn replicas(
    placement: &Placement,
    name: &CollectionName,
) -> Result<Vec<pb::Replica>, Error> {
    let collection = placement.collection_named(name)?;
    let wanted = (collection.channel_count() + live(collection).count()) as u64;
    let names = |set: &NodeSet| {
        let mut names: Vec<_> = set.iter().map(|node| node_name(placement, node)).collect();
        names.sort_unstable();
        names
    };
    let replicas = collection.replicas.values().map(|replica| {
        let served = collection
            .replica_slots(replica.id)
            .filter(|&(&item, slot)| {
                slot.serving().is_some()
                    && collection.is_routed(item.channel())
                    && collection
                        .segment(item)
                        .is_none_or(|segment| segment.dropped.is_none())
            });
        let (state, reason) = replica_state(placement, collection, replica);
        pb::Replica {
            id: replica.id.0,
            group: replica.group.to_string(),
            state: state.into(),
            reason,
            rw: names(&replica.rw),
            ro: names(&replica.ro),
            rw_streaming: names(&replica.rw_streaming),
            ro_streaming: names(&replica.ro_streaming),
            served: served.count() as u64,
            wanted,
        }
    });
    Ok(replicas.collect())
}

/// The replica's state, and the reason if it is waiting.
fn replica_state(
    placement: &Placement,
    collection: &Collection,
    replica: &Replica,
) -> (pb::ReplicaState, Option<String>) {
    let complete = |channel| {
        placement
            .live_route(collection, replica.id, channel)
            .is_some()
    };
    if replica.retiring || !collection.info.loaded {
        (pb::ReplicaState::Retiring, None)
    } else if collection.routed_channels().all(complete) {
        (pb::ReplicaState::Serving, None)
    } else if let Some(cause) = why_replica_waits(placement, collection, replica) {
        (pb::ReplicaState::Waiting, Some(cause))
    } else {
        (pb::ReplicaState::Loading, None)
    }
}

/// The counts are only for a progress bar. For the whole cluster they come from the nodes' totals, which avoids a scan
/// of every assignment.
pub(in crate::api) fn progress(
    placement: &Placement,
    only: Option<&CollectionName>,
    service: Option<&Name>,
    blockers: Vec<String>,
    began: u64,
) -> Result<pb::Progress, Error> {
    let wanted_of = |collection: &Collection| {
        let growth = collection
            .info
            .reshard
            .map_or(0, |reshard| u64::from(reshard.to));
        let channels = growth.max(collection.channel_count() as u64);
        let replicas = match collection.info.loaded {
            true => placement.wanted(collection).replicas,
            false => 0,
        };
        let owners = channels * u64::from(collection.info.has_owners());
        owners + u64::from(replicas) * (channels + collection.segments.len() as u64)
    };
    let (served, wanted): (u64, u64) = match only {
        Some(name) => {
            let collection = placement.collection_named(name)?;
            let targets = collection.slots.values().filter_map(|slot| slot.target());
            let serving = targets.filter(|target| target.phase == Phase::Serving);
            (serving.count() as u64, wanted_of(collection))
        }
        None => {
            let counts = |other: &Name| service.is_none_or(|service| service == other);
            let holdings = placement.holdings.iter();
            let holdings = holdings.filter(|&(&node, _)| counts(placement.service_of_node(node)));
            let totals = holdings.map(|(_, holdings)| holdings.totals);
            let collections = existing(placement).filter(|c| counts(c.info.service()));
            let served =
                totals.map(|t| (t.owners + t.readers + t.segments).saturating_sub(t.loading));
            (served.sum(), collections.map(wanted_of).sum())
        }
    };
    let settled = blockers.is_empty();
    let served = if settled { wanted } else { served.min(wanted) };
    Ok(pb::Progress {
        settled,
        served,
        wanted,
        blockers: findings(blockers),
        began: Some(began),
    })
}
