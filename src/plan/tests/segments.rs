//! Segments, routes, pins and the `balancer` settings.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::cluster::*;
use crate::model::change::{Change, NewSegment, Selection};
use crate::model::{Kind, ReplicaId};
use crate::state::placement::Reason;

fn routed(cluster: &Cluster) -> Vec<String> {
    let route = cluster.collection(C).complete_route(ReplicaId(1), 0);
    let segments = route.unwrap().segments;
    segments.iter().map(|(s, _)| s.name.to_string()).collect()
}

#[test]
fn a_compaction_shows_all_at_once_and_its_inputs_outlast_the_release_delay() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 1, 1, [10, 10, 20]);
    let add = vec![NewSegment {
        name: name("merged"),
        channel: 0,
        rows: 20,
        uses: Default::default(),
    }];
    cluster.change(segments_change(C, add, &["s0", "s1"]));
    cluster.decide_all();
    assert_eq!(routed(&cluster), ["s0", "s1", "s2"]);
    cluster.run_for(Duration::from_millis(1_999));
    assert_eq!(routed(&cluster), ["s2", "merged"]);
    cluster.assert_blocked_by("until release-delay is over");
    cluster.run_for(Duration::from_millis(1));
    assert_eq!(cluster.blockers(), [""; 0]);
    assert_eq!(cluster.collection(C).segments.len(), 2);
    // The merged segment was placed as if its inputs were gone, so nothing had to move later.
    assert_eq!(cluster.rows(), [20, 20]);
    assert!(moves(&cluster.placed, Kind::Segment).is_empty());
}

#[test]
fn what_fits_under_no_max_rows_stays_unplaced_with_that_reason_until_there_is_room() {
    let mut cluster = Cluster::of(0);
    ["w1", "w2"]
        .into_iter()
        .for_each(|node| cluster.join_as(node, |spec| spec.max_rows = Some(100)));
    cluster.serve("first", 1, 1, [60, 60]);
    cluster.create_loaded(C, 1, 1, [50, 30]);
    cluster.run_until_idle();
    assert_eq!(sorted(cluster.rows()), [60, 90]);
    cluster.assert_blocked_by(
        "segment s0 in replica 1 has no node: its 50 rows fit under no node's max-rows",
    );
    cluster.change(Change::ReleaseCollection {
        name: named("first"),
    });
    cluster.settle();
    assert_eq!(sorted(cluster.rows()), [30, 50]);
}

#[test]
fn each_balancer_evens_out_what_it_says() {
    let sizes = [[400; 2].as_slice(), &[100; 8]].concat();
    let outcome = |balancer| {
        let mut cluster = Cluster::of(2);
        cluster.arrange_rows(C, &[&sizes[..2], &sizes[2..]]);
        cluster.set("balancer", balancer);
        cluster.balance();
        (cluster.rows(), cluster.counts(Kind::Segment))
    };
    for balancer in ["score", "row-count", "channel-level"] {
        assert_eq!(outcome(balancer), (vec![800, 800], vec![2, 8]));
    }
    assert_eq!(outcome("round-robin"), (vec![1_100, 500], vec![5, 5]));
    assert_eq!(outcome("multi-target"), (vec![800, 800], vec![5, 5]));
}

#[test]
fn score_spreads_each_collection_and_row_count_only_the_totals() {
    for (balancer, expected) in [("score", 4), ("row-count", 0)] {
        let mut cluster = Cluster::of(2);
        cluster.set("balancer", balancer);
        cluster.arrange_rows("left", &[&[10; 4], &[]]);
        cluster.arrange_rows("right", &[&[], &[10; 4]]);
        assert_eq!(moves(&cluster.balance(), Kind::Segment).len(), expected);
    }
}

#[test]
fn a_small_collection_is_spread_evenly_beside_a_large_one() {
    let mut cluster = Cluster::of(2);
    cluster.arrange_rows("large", &[&[1_040_000], &[960_000]]);
    cluster.balance();
    cluster.serve(C, 1, 1, [10; 10]);
    assert_eq!(cluster.rows(), [1_040_050, 960_050]);
}

#[test]
fn rows_follow_capacity_and_nothing_moves_within_five_percent() {
    let mut cluster = Cluster::of(0);
    [("w1", 1), ("w2", 2), ("w3", 4)]
        .into_iter()
        .for_each(|(node, capacity)| cluster.join_as(node, |spec| spec.capacity = capacity));
    cluster.serve(C, 2, 1, (0..140).map(|number| 100 + number * 7 % 200));
    let unit = cluster.rows().iter().sum::<u64>() as f64 / 7.0;
    for (rows, capacity) in cluster.rows().into_iter().zip([1.0, 2.0, 4.0]) {
        assert!((rows as f64 / (unit * capacity) - 1.0).abs() <= 0.05);
    }
    cluster.change(segments_change(C, Vec::new(), &["s0"]));
    assert!(cluster.settle().is_empty());
}

#[test]
fn a_moved_item_stays_until_unpin_a_drain_or_a_death() {
    let ends: [fn(&mut Cluster); 3] = [
        |cluster| {
            cluster.change(Change::Unpin {
                collection: named(C),
            })
        },
        |cluster| {
            cluster.drain("w2");
            cluster.settle();
            cluster.undrain("w2");
        },
        |cluster| {
            cluster.kill("w2");
            cluster.join("w2");
        },
    ];
    for end in ends {
        let mut cluster = Cluster::of(2);
        cluster.serve(C, 4, 1, [10; 4]);
        // First one way and then the other, so that everything is pinned.
        for (from, to) in [("w2", None), ("w1", Some("w2"))] {
            cluster.pin(C, Selection::All, from, to);
            cluster.pause_balance(None);
            assert_reason(&cluster.settle(), Reason::Pinned);
        }
        assert!(cluster.balance().is_empty() && cluster.holds_nothing("w1"));
        end(&mut cluster);
        cluster.settle();
        assert_eq!(KINDS.map(|kind| cluster.counts(kind)), [[2, 2]; 3]);
        assert!(cluster.slots().all(|slot| slot.pin.is_none()));
    }
}

#[test]
fn the_balancer_works_around_a_pin_without_undoing_it() {
    let mut cluster = Cluster::of(2);
    cluster.create(C, 4);
    cluster.arrange(C, Kind::Owner, &[2, 2]);
    cluster.balance();
    cluster.pin(C, Selection::Owner(0), "w1", Some("w2"));
    assert_eq!(
        sorted(cluster.settle().iter().map(|placed| placed.reason)),
        [Reason::Balance, Reason::Pinned]
    );
    assert_eq!(
        cluster.collection(C).owner_route(0).unwrap().0,
        cluster.id("w2")
    );
}

#[test]
fn a_move_that_its_target_fails_leaves_the_item_served_and_says_why() {
    let mut cluster = Cluster::of(2);
    cluster.arrange_rows(C, &[&[10], &[10]]);
    cluster.fail_loads(|node, _| node == "w2");
    cluster.pin(C, Selection::Segment(name("s0")), "w1", Some("w2"));
    cluster.run_for(5 * SECOND);
    assert_eq!(cluster.rows(), [10, 10]);
    cluster.assert_blocked_by("disk on fire");
}

#[test]
fn a_reader_can_be_moved_off_the_only_streaming_node() {
    let mut cluster = Cluster::of(1);
    cluster.join_streaming("s1");
    cluster.serve(C, 1, 1, []);
    cluster.pin(C, Selection::Reader(0), "s1", None);
    cluster.settle();
    assert_eq!(cluster.counts(Kind::Reader), [1, 0]);
}

#[test]
fn a_pin_ends_when_its_last_possible_target_goes() {
    for to in [None, Some("w2")] {
        let mut cluster = Cluster::of(2);
        cluster.serve(C, 2, 1, [10; 2]);
        cluster.pin(C, Selection::All, "w1", to);
        cluster.kill("w2");
        cluster.settle();
        assert!(cluster.slots().all(|slot| slot.pin.is_none()));
    }
}

#[test]
fn a_load_that_hangs_blocks_no_other_and_is_tried_on_one_more_node() {
    let mut cluster = Cluster::of(3);
    cluster.stall_loads(|_, load| load.segment == Some(name("s0")));
    cluster.create(C, 1);
    cluster.add_segments(C, [10; 6]);
    cluster.load(C, 1, &[]);
    cluster.run_until_idle();
    assert_eq!(
        cluster.blockers(),
        ["c: segment s0 in replica 1 is loading on w1"]
    );
    let known = cluster.placed.len();
    for _ in 0..60 {
        cluster.run_for(60 * SECOND);
    }
    let retries: Vec<_> = cluster.placed[known..]
        .iter()
        .filter(|placed| placed.reason == Reason::Slow)
        .collect();
    assert!(
        matches!(retries[..], [only] if only.to != "w1" && only.at >= 900 * SECOND),
        "{retries:?}"
    );
}

#[test]
fn a_collection_limited_by_the_node_totals_evens_out_once_they_allow_it() {
    let mut cluster = Cluster::of(2);
    cluster.arrange_rows("giant", &[&[10_000], &[]]);
    cluster.arrange_rows(C, &[&[], &[10; 4]]);
    assert!(moves(&cluster.balance(), Kind::Segment).is_empty());
    cluster.serve("twin", 1, 1, [10_000]);
    assert_eq!(cluster.rows(), [10_020; 2]);
}

#[test]
fn collections_with_an_oversized_segment_cause_few_extra_moves() {
    let mut cluster = Cluster::of(10);
    for number in 0..40u64 {
        let sizes = (0..16).map(|segment| 100 + (number * 31 + segment * 53) % 400);
        cluster.serve(&format!("c{number}"), 1, 1, sizes.chain([1_500]));
    }
    let had = cluster.counts(Kind::Segment)[0] as usize;
    cluster.kill("w1");
    let further = moves(&cluster.settle(), Kind::Segment).len();
    assert!(
        further <= had / 10,
        "{further} moves followed the recovery of {had}"
    );
    cluster.join("w1");
    let moved: u64 = cluster.settle().iter().map(|placed| placed.rows).sum();
    let fair = cluster.rows().iter().sum::<u64>() / 10;
    for rows in cluster.rows() {
        assert!(rows.abs_diff(fair) <= fair / 20);
    }
    assert!(
        moved <= fair + fair / 20,
        "{moved} rows moved to make up {fair}"
    );
}

#[test]
fn what_was_planned_for_a_node_does_not_outlive_its_max_rows() {
    let mut cluster = Cluster::of(2);
    cluster.set("max-loads-per-node", "1");
    cluster.create(C, 1);
    cluster.add_segments(C, [10; 12]);
    cluster.load(C, 1, &[]);
    cluster.decide_all();
    cluster.join_as("w1", |spec| spec.max_rows = Some(20));
    cluster.settle();
    assert_eq!(cluster.rows(), [20, 100]);
}

#[test]
fn a_segment_that_is_listed_twice_for_dropping_is_not_called_missing() {
    let mut cluster = Cluster::of(1);
    cluster.serve(C, 1, 1, [10]);
    let refused = cluster.try_change(segments_change(C, Vec::new(), &["s0", "s0"]));
    assert!(refused.unwrap_err().message().contains("listed twice"));
    cluster.settle();
    assert_eq!(routed(&cluster), ["s0"]);
}

/// With so few segments some nodes hold none of a collection, and which channel those belong to is not stored.
#[test]
fn a_new_leader_moves_nothing_that_channel_level_has_balanced() {
    for seed in 0..20 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut cluster = Cluster::of(0);
        cluster.set("balancer", "channel-level");
        for number in 1..=10 {
            let capacity = 1 << rng.random_range(0..3);
            cluster.join_as(&format!("w{number}"), |spec| spec.capacity = capacity);
            if number == 8 {
                for collection in ["a", "b", "c"] {
                    let sizes = (0..5).map(|_| rng.random_range(1..40_u64).pow(3));
                    cluster.create_loaded(collection, 2, 1, sizes);
                }
            }
            if number >= 8 {
                cluster.settle();
                cluster.new_leader();
                let placed = cluster.settle();
                assert!(placed.is_empty(), "with seed {seed}: {placed:?}");
            }
        }
    }
}
