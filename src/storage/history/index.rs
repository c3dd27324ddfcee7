//! A sealed file's inverted index: for the hash of each key, the rows that have it. Two keys may share a hash, so what
//! it finds is still matched against the query.

use std::io;

use minicbor::bytes::{ByteSlice, ByteVec};
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use crate::model::history::{Event, HistoryKind, Query};
use crate::model::{CollectionName, Name, cbor};
use crate::storage::frame::{damaged, decode};

/// The index is cut into buckets of about this many entries, and a look-up reads one.
const BUCKET_ENTRIES: usize = 1024;

/// The seeds that keep the kinds of key apart. They are part of the format.
const COLLECTION: u64 = 1;
const NODE: u64 = 2;
const ACTOR: u64 = 3;
const SERVICE: u64 = 4;
/// The keys of all requests, and of all events but steps.
const REQUESTS: u64 = 5;
const LISTED: u64 = 6;

fn of_collection(full: &CollectionName) -> u64 {
    of_name(&full.name, of_name(&full.database, COLLECTION))
}

fn of_channel(collection: u64, channel: u32) -> u64 {
    hash(&channel.to_le_bytes(), collection)
}

fn of_name(name: &Name, seed: u64) -> u64 {
    hash(name.as_str().as_bytes(), seed)
}

/// Keys that every wanted event has, the likely rarest first.
pub(super) fn keys_of(query: &Query) -> Vec<u32> {
    let collection = query.collection.as_ref().map(of_collection);
    let keys = [
        collection.map(|key| {
            query
                .channel
                .map_or(key, |channel| of_channel(key, channel))
        }),
        query.changes.then_some(REQUESTS),
        query.node.as_ref().map(|node| of_name(node, NODE)),
        query
            .actor
            .as_ref()
            .map(|actor| hash(actor.as_bytes(), ACTOR)),
        query
            .service
            .as_ref()
            .map(|service| of_name(service, SERVICE)),
        (!query.steps).then_some(LISTED),
    ];
    keys.into_iter().flatten().map(|key| key as u32).collect()
}

/// Which of `buckets` has `key`.
pub(super) fn bucket_of(key: u32, buckets: usize) -> usize {
    ((u64::from(key) * buckets as u64) >> 32) as usize
}

/// The encoded buckets of the index of `events`. There is at least one.
pub(super) fn build(events: &[&Event]) -> Vec<Vec<u8>> {
    let mut entries: Vec<u64> = Vec::with_capacity(6 * events.len());
    for (row, event) in events.iter().enumerate() {
        let collection = event.collection.as_ref().map(of_collection);
        let keys = [
            collection,
            collection
                .zip(event.channel)
                .map(|(key, channel)| of_channel(key, channel)),
            event.node.as_ref().map(|node| of_name(node, NODE)),
            event.from.as_ref().map(|node| of_name(node, NODE)),
            event
                .cause
                .actor_behind()
                .map(|actor| hash(actor.name.as_bytes(), ACTOR)),
            event
                .service
                .as_ref()
                .map(|service| of_name(service, SERVICE)),
            event.is_request().then_some(REQUESTS),
            (event.kind != HistoryKind::Step).then_some(LISTED),
        ];
        entries.extend(
            keys.into_iter()
                .flatten()
                .map(|key| (key << 32) | row as u64),
        );
    }
    entries.sort_unstable();
    entries.dedup();

    let count = entries.len().div_ceil(BUCKET_ENTRIES).max(1);
    let mut buckets: Vec<Vec<(u32, ByteVec)>> = vec![Vec::new(); count];
    for list in entries.chunk_by(|a, b| a >> 32 == b >> 32) {
        let (key, mut rows, mut last) = ((list[0] >> 32) as u32, Vec::new(), 0);
        for row in list.iter().map(|&entry| entry as u32) {
            cbor::append(&(row - last), &mut rows);
            last = row;
        }
        buckets[bucket_of(key, count)].push((key, rows.into()));
    }
    buckets.iter().map(cbor::encode).collect()
}

/// The rows that have `key`, in order, from its bucket.
pub(super) fn rows(bucket: &[u8], key: u32) -> io::Result<Vec<u32>> {
    let lists: Vec<(u32, &ByteSlice)> = decode(bucket)?;
    let (mut rows, mut row) = (Vec::new(), 0_u32);
    if let Some(&(_, list)) = lists.iter().find(|&&(of, _)| of == key) {
        let mut distances = minicbor::Decoder::new(list);
        while distances.position() < list.len() {
            row = row.saturating_add(distances.u32().map_err(damaged)?);
            rows.push(row);
        }
    }
    Ok(rows)
}
