//! Balancing. The figures are model-transcribed from Milvus's own tests; docs/milvus.md lists
//! where we differ.

use std::collections::BTreeSet;

use super::cluster::*;
use crate::model::change::Change;
use crate::model::{Kind, ReplicaId};
use crate::state::placement::{Item, Reason, Step};

/// Rows, source and target.
fn segment_moves(placed: &[Placed]) -> Vec<(u64, &str, &str)> {
    let moves = moves(placed, Kind::Segment).into_iter();
    sorted(moves.map(|step| (step.rows, step.from.as_deref().unwrap(), &*step.to)))
}

fn with_rows(rows: &[&[u64]]) -> Cluster {
    let mut cluster = Cluster::of(rows.len());
    cluster.arrange_rows(C, rows);
    cluster
}

fn with_owners(counts: &[usize]) -> Cluster {
    let mut cluster = Cluster::of(counts.len());
    cluster.create(C, counts.iter().sum::<usize>() as u32);
    cluster.arrange(C, Kind::Owner, counts);
    cluster
}

#[test]
fn placement_weighs_other_collections_rows() {
    let mut cluster = with_rows(&[&[10], &[20], &[30]]);
    cluster.arrange_rows("other", &[&[300], &[180], &[20]]);
    cluster.add_segments(C, [5, 10, 15]);
    let placed = cluster.settle();
    let placed = placed.iter().map(|placed| (placed.rows, &*placed.to));
    assert_eq!(sorted(placed), [(5, "w1"), (10, "w2"), (15, "w3")]);
}

#[test]
fn one_move_evens_two_nodes_and_equal_rows_need_none() {
    assert_eq!(
        segment_moves(&with_rows(&[&[10], &[20, 30]]).balance()),
        [(20, "w2", "w1")]
    );
    assert_eq!(segment_moves(&with_rows(&[&[10, 20], &[30]]).balance()), []);
}

#[test]
fn loads_in_flight_count_towards_their_node() {
    let mut cluster = with_rows(&[&[10], &[10], &[20, 30]]);
    cluster.add_segments(C, [30]);
    let (channel, segment) = *cluster.collection(C).segments.keys().next_back().unwrap();
    let item = Item::Segment {
        replica: ReplicaId(1),
        channel,
        segment,
    };
    let (node, reason) = (cluster.id("w1"), Reason::Unplaced);
    cluster.force(C, vec![Step::Place { item, node, reason }]);
    cluster.stall_loads(|node, _| node == "w1");
    cluster.change(Change::ResumeBalance);
    assert_eq!(segment_moves(&cluster.run_until_idle()), [(20, "w3", "w2")]);
}

#[test]
fn a_stopping_node_is_drained_only_if_an_rw_node_remains() {
    let given = || with_rows(&[&[10, 20], &[30], &[]]);
    let mut cluster = given();
    cluster.drain("w1");
    assert_eq!(
        segment_moves(&cluster.settle()),
        [(10, "w1", "w3"), (20, "w1", "w3")]
    );

    let (mut stopping, mut regrouped) = (given(), given());
    stopping.each(["w1", "w2", "w3"], Cluster::drain);
    regrouped.fill_group("elsewhere", &[1, 2, 3]);
    for mut cluster in [stopping, regrouped] {
        assert_eq!(segment_moves(&cluster.run_until_idle()), []);
        assert_eq!(cluster.serving_replicas(C), 1);
    }
}

/// In Milvus, each kind of move waits while the other runs. Here neither waits.
#[test]
fn segment_and_reader_moves_run_side_by_side() {
    let mut cluster = Cluster::of(3);
    cluster.serve(C, 3, 1, [10; 3]);
    cluster.arrange(C, Kind::Segment, &[3]);
    cluster.arrange(C, Kind::Reader, &[3]);
    cluster.stall_loads(|_, _| true);
    cluster.change(Change::ResumeBalance);
    let placed = cluster.run_until_idle();
    assert_eq!(
        [Kind::Segment, Kind::Reader].map(|kind| moves(&placed, kind).len()),
        [2, 2]
    );
}

#[test]
fn channels_follow_capacity() {
    for (capacity, expected) in [(1_024, 2), (4_096, 4)] {
        let mut cluster = Cluster::of(0);
        cluster.join_as("w1", |spec| spec.capacity = 1_024);
        cluster.serve(C, 5, 1, []);
        cluster.join_as("w2", |spec| spec.capacity = capacity);
        let placed = cluster.settle();
        assert_eq!(
            [Kind::Owner, Kind::Reader].map(|kind| moves(&placed, kind).len()),
            [expected; 2]
        );
    }
}

#[test]
fn balancing_takes_only_the_surplus_of_owners() {
    let cases: [(&[usize], &[&str]); 4] = [
        (&[2, 2, 2], &[]),
        (&[2, 0], &["w1"]),
        (&[3, 0], &["w1"]),
        (&[3, 3, 0], &["w1", "w2"]),
    ];
    for (counts, sources) in cases {
        let placed = with_owners(counts).balance();
        assert_eq!(
            sorted(placed.iter().filter_map(|placed| placed.from.as_deref())),
            sources
        );
    }
}

/// Milvus's tests use one collection. Its channel count is fixed here, so the unowned channels come
/// from killing their node.
#[test]
fn channels_without_an_owner_top_up_the_lightest_nodes() {
    #[rustfmt::skip]
    let cases: [(&[usize], _, &[&str], &[u64]); 5] = [
        (&[3, 3, 0], 1, &[], &[1, 3, 3]),
        (&[3, 3, 0], 3, &[], &[3, 3, 3]),
        (&[3, 3, 0], 3, &["w1", "w2"], &[3, 3, 3]),
        (&[33, 0, 0], 67, &[], &[33, 33, 34]),
        (&[3, 5], 3, &[], &[5, 6]),
    ];
    for (counts, new, cordoned, expected) in cases {
        let mut cluster = with_owners(&[counts, &[new]].concat());
        cluster.each(cordoned.iter().copied(), Cluster::cordon);
        cluster.kill(&format!("w{}", counts.len() + 1));
        assert_eq!(cluster.settle().len(), new);
        assert_eq!(sorted(cluster.counts(Kind::Owner)), expected);
    }

    let mut cluster = with_owners(&[3, 3, 0]);
    cluster.cordon("w2");
    cluster.drain("w1");
    cluster.settle();
    assert_eq!(cluster.counts(Kind::Owner), [0, 3, 3]);
}

#[test]
fn channels_get_nodes_of_their_own_from_four_nodes_each() {
    let mut cluster = Cluster::of(10);
    cluster.set("balancer", "channel-level");
    cluster.serve(C, 4, 1, [10; 80]);
    // How many nodes each channel has to itself.
    let exclusive = |cluster: &mut Cluster| {
        cluster.settle();
        let collection = cluster.collection(C);
        let mut nodes = vec![BTreeSet::new(); 4];
        for (item, slot) in collection.segment_slots(ReplicaId(1)) {
            nodes[item.channel() as usize].insert(slot.serving().unwrap().node);
        }
        let sizes: Vec<_> = nodes.iter().map(BTreeSet::len).collect();
        let used = cluster.counts(Kind::Segment).into_iter().filter(|&n| n > 0);
        let shared = sizes.iter().sum::<usize>() > used.count();
        (!shared).then_some(sizes)
    };
    assert_eq!(exclusive(&mut cluster), None);
    cluster.join_numbered(11..=20);
    assert_eq!(exclusive(&mut cluster), Some(vec![5; 4]));
    (1..=4).for_each(|number| cluster.drain(&format!("w{number}")));
    assert_eq!(exclusive(&mut cluster), Some(vec![4; 4]));
    (5..=8).for_each(|number| cluster.kill(&format!("w{number}")));
    assert_eq!(exclusive(&mut cluster), None);
}
