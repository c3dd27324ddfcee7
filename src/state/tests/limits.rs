//! Each limit on placement: input at the limit is taken, and one more is refused whole.

use std::sync::Arc;

use super::*;
use crate::model::change::{Commit, Manifest};
use crate::model::limits::*;
use crate::model::{ErrorKind, Group, LoadConfig};
use crate::state::placement::{CollectionId, SegmentKey};

/// Runs the command for `limit + 1` and then for `limit`.
#[track_caller]
fn check_limit(log: &mut Log, limit: usize, command: impl Fn(usize) -> Command) {
    let before = log.state.clone();
    let error = log.apply(None, command(limit + 1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
    assert!(log.state == before);
    log.apply(None, command(limit)).unwrap();
}

#[track_caller]
fn check_change_limit(limit: usize, change: impl Fn(usize) -> Change) {
    check_limit(&mut Log::with_nodes(&["a"]), limit, |n| {
        Command::Change(Box::new(change(n)))
    });
}

fn names(count: usize) -> impl Iterator<Item = Name> {
    (0..count).map(|n| name(&format!("n{n}")))
}

fn label(labels: impl IntoIterator<Item = (String, String)>) -> Change {
    let edits = labels.into_iter().map(|(key, value)| (key, Some(value)));
    on_node("a", NodeAction::Label(edits.collect()))
}

fn add_segments(count: usize, rows: u64) -> Change {
    edit_segments(names(count), rows, &[])
}

fn create(channels: usize) -> Change {
    Change::CreateCollection {
        name: "films".parse().unwrap(),
        channels: channels as u32,
        properties: Default::default(),
    }
}

#[test]
fn labels_are_bounded_in_number_and_length() {
    check_change_limit(LABELS_PER_NODE, |n| {
        label(names(n).map(|key| (key.to_string(), "v".into())))
    });
    check_change_limit(LABEL_KEY_BYTES, |n| label([("k".repeat(n), "v".into())]));
    check_change_limit(LABEL_VALUE_BYTES, |n| label([("k".into(), "v".repeat(n))]));
}

#[test]
fn a_collections_channels_replicas_and_rows_are_bounded() {
    check_change_limit(CHANNELS_PER_COLLECTION, create);
    check_change_limit(REPLICAS_PER_COLLECTION, |n| {
        let set = LoadConfig {
            replicas: Some(n as u32),
            groups: None,
        };
        let inherit = false;
        load_books(LoadEdit { inherit, set })
    });
    check_change_limit(ROWS_PER_SEGMENT as usize, |rows| {
        add_segments(1, rows as u64)
    });
    check_change_limit(SEGMENTS_PER_CHANGE, |n| add_segments(n, 1));
}

#[test]
fn groups_and_databases_are_bounded_with_the_default_ones_counted() {
    check_change_limit(GROUPS, |n| {
        let groups = names(n - 1).map(|name| (name, Group::default())).collect();
        Change::Apply {
            manifest: Manifest {
                groups,
                ..Manifest::default()
            },
        }
    });
    check_change_limit(DATABASES, |n| {
        let databases = names(n - 1)
            .map(|name| (name, LoadConfig::default()))
            .collect();
        Change::Apply {
            manifest: Manifest {
                databases,
                ..Manifest::default()
            },
        }
    });
}

#[test]
fn a_checkpoint_is_bounded() {
    let mut log = Log::with_nodes(&["a"]);
    log.own("a");
    let token = log.books().slots[&OWNER].grant().unwrap().token;
    check_limit(&mut log, CHECKPOINT_BYTES, |n| {
        let (checkpoint, add, drop) = (vec![0; n].into(), Vec::new(), Vec::new());
        Command::Commit(Box::new(Commit {
            collection: books(),
            channel: 0,
            token,
            checkpoint,
            add,
            expected: None,
            uses: None,
            drop,
        }))
    });
}

#[test]
fn a_nodes_address_and_capacity_are_bounded() {
    let passes = |address: usize, capacity: usize| {
        let (address, capacity) = ("x".repeat(address), capacity as u32);
        NodeSpec {
            address,
            capacity,
            ..NodeSpec::new(name("a"))
        }
        .check()
        .is_ok()
    };
    assert!(passes(ADDRESS_BYTES, CAPACITY));
    assert!(!passes(ADDRESS_BYTES + 1, CAPACITY) && !passes(ADDRESS_BYTES, CAPACITY + 1));
}

// The tests below fill the tables directly, which is much quicker than by commands.

#[test]
fn the_last_collection_fits_and_the_next_is_refused() {
    // From version 2, dropped collections have as much room again.
    for (version, named, room) in [
        (ClusterVersion::V1, false, COLLECTIONS),
        (ClusterVersion::V2, true, COLLECTIONS),
        (ClusterVersion::V2, false, 2 * COLLECTIONS),
    ] {
        let mut log = Log::at(version).having(&[]);
        let filler = Arc::new(log.books().clone());
        for id in (2..room as u64).map(|n| CollectionId(u64::MAX - n)) {
            let placement = &mut log.state.placement;
            placement.collections.insert(id, filler.clone());
            if named {
                let name = format!("c{}", id.0).parse().unwrap();
                placement.collection_ids.insert(name, id);
            }
        }
        log.change(create(1)).unwrap();
        let next = Change::CreateCollection {
            name: "next".parse().unwrap(),
            channels: 1,
            properties: Default::default(),
        };
        assert_eq!(log.change(next).unwrap_err().kind(), ErrorKind::Limit);
    }
}

#[test]
fn the_last_segment_fits_and_the_next_is_refused() {
    let mut log = Log::with_nodes(&[]);
    log.change(add_segments(1, 1)).unwrap();
    let mut books = log.books().clone();
    let filler = books.segments.values().next().unwrap().clone();
    let fillers = (2..SEGMENTS_PER_COLLECTION as u64).map(|n| ((1, SegmentKey(n)), filler.clone()));
    books.segments.extend(fillers);
    log.state
        .placement
        .collections
        .insert(books.id(), Arc::new(books));
    log.change(add_segments(2, 1)).unwrap();
    assert_eq!(
        log.change(add_segments(3, 1)).unwrap_err().kind(),
        ErrorKind::Limit
    );
}

#[test]
fn the_last_node_fits_and_the_next_is_refused() {
    let mut log = Log::with_nodes(&["a"]);
    let filler = log.state.placement.nodes[&log.id("a")].clone();
    let fillers = (2..NODES as u32).map(|n| (NodeId(n), filler.clone()));
    log.state.placement.nodes.extend(fillers);
    log.register("last", 1);
    log.register("next", 1);
    let known = |node| log.state.placement.node_record(node).is_some();
    assert!(known("last") && !known("next"));
}
