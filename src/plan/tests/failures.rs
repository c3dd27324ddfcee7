//! Faults that other coordinators have had in the field.

use std::collections::BTreeSet;
use std::time::Duration;

use super::cluster::*;
use crate::model::change::NodeAction;
use crate::model::{Kind, STREAMING_LABEL};
use crate::plan::Planner;
use crate::state::placement::{Fact, Reason};

const SECOND: Duration = Duration::from_secs(1);

/// F1.
#[test]
fn a_drained_node_gets_nothing_new_is_emptied_and_leaves_the_replica() {
    for (data, query, streaming) in [
        (true, true, false),
        (true, false, false),
        (false, true, false),
        (true, true, true),
    ] {
        let mut cluster = Cluster::of(0);
        cluster.join_as("w1", |spec| {
            (spec.roles.data, spec.roles.query) = (data, query);
            spec.labels
                .extend(streaming.then(|| (STREAMING_LABEL.to_owned(), "1".to_owned())));
        });
        ["w2", "w3"].into_iter().for_each(|node| cluster.join(node));
        cluster.serve(C, 6, 1, 1..=30);
        assert!(!cluster.holds_nothing("w1"));
        cluster.act("w1", NodeAction::Drain);
        cluster.add_segments(C, [5; 6]);
        assert!(cluster.settle().iter().all(|placed| placed.to != "w1"));
        assert!(cluster.holds_nothing("w1"));
        assert!(
            cluster
                .collection(C)
                .replicas
                .values()
                .all(|replica| !replica.contains(cluster.id("w1")))
        );
    }
}

/// F1.
#[test]
fn a_node_that_is_relabelled_out_of_its_group_is_emptied() {
    let mut cluster = Cluster::of(3);
    ["w1", "w2", "w3"]
        .into_iter()
        .for_each(|node| cluster.label(node, "pool", Some("hot")));
    let mut hot = bounds(3, 3);
    hot.labels.insert("pool".into(), "hot".into());
    cluster.set_group("hot", hot);
    cluster.set("groups", "hot");
    cluster.serve(C, 6, 1, 1..=30);
    cluster.label("w1", "pool", None);
    cluster.settle();
    assert_eq!(
        [Kind::Reader, Kind::Segment].map(|kind| cluster.counts(kind)[0]),
        [0, 0]
    );
}

/// F2.
#[test]
fn more_replicas_and_a_drain_in_mid_load_both_finish() {
    for (replicas, serving) in [(2, 2), (5, 3)] {
        let mut cluster = Cluster::of(4);
        cluster.serve(C, 4, 1, 1..=8);
        cluster.load(C, replicas, &[]);
        cluster.decide_all();
        assert!(!cluster.blockers().is_empty());
        cluster.act("w1", NodeAction::Drain);
        cluster.rest();
        assert!(cluster.holds_nothing("w1"));
        assert_eq!(cluster.serving_replicas(C), serving);
        let waiting = cluster
            .blockers()
            .iter()
            .filter(|blocker| blocker.contains("is waiting for nodes"))
            .count();
        assert_eq!(waiting, replicas as usize - serving);
    }
}

/// F3.
#[test]
fn a_segment_that_fails_everywhere_holds_up_nothing_else() {
    let mut cluster = Cluster::of(3);
    cluster.fails =
        Box::new(|_, load| load.segment == Some(name("s7")) && load.collection == named(C));
    cluster.create(C, 2);
    cluster.add_segments(C, [100; 40]);
    cluster.load(C, 1, &[]);
    cluster.run_for(20 * SECOND);
    assert_eq!(cluster.counts(Kind::Segment), [13; 3]);

    cluster.placed.clear();
    cluster.join("w4");
    cluster.run_for(60 * SECOND);
    assert_eq!(sorted(cluster.counts(Kind::Segment)), [9, 10, 10, 10]);
    assert_eq!(moves(&cluster.placed, Kind::Segment).len(), 9);

    cluster.create("second", 2);
    cluster.add_segments("second", [100; 8]);
    cluster.load("second", 1, &[]);
    cluster.run_for(Duration::ZERO);
    assert_eq!(
        cluster
            .planner_state()
            .blockers(Some(&named("second")))
            .unwrap(),
        [""; 0]
    );
    cluster.assert_blocked_by("segment s7 in replica 1 has no node");
    cluster.assert_blocked_by("disk on fire");
}

/// F4.
#[test]
fn a_move_whose_target_dies_is_planned_again() {
    let mut cluster = Cluster::of(3);
    cluster.serve(C, 6, 1, []);
    cluster.act("w1", NodeAction::Drain);
    cluster.decide_all();
    let target = cluster.placed.last().unwrap().to.clone();
    cluster.kill(&target);
    cluster.settle();
    assert_eq!(cluster.counts(Kind::Owner), [0, 6]);
}

/// F5.
#[test]
fn many_small_collections_drain_as_fast_as_one_large() {
    let waves = [(400, 1), (1, 400)].map(|(collections, channels)| {
        let mut cluster = Cluster::of(2);
        (0..collections).for_each(|number| cluster.create(&format!("c{number}"), channels));
        cluster.settle();
        cluster.act("w1", NodeAction::Drain);
        let mut waves = 0;
        while !cluster.holds_nothing("w1") {
            cluster.decide_all();
            assert!(!cluster.blockers().is_empty());
            assert!(cluster.answer());
            waves += 1;
        }
        waves
    });
    assert_eq!(waves[0], waves[1]);
}

/// F6.
#[test]
fn attempts_thin_out_while_every_load_fails_and_then_all_recover() {
    let mut cluster = Cluster::of(2);
    cluster.fails = Box::new(|_, _| true);
    cluster.create(C, 4);
    cluster.run_for(30 * SECOND);
    let attempts = |from, to| {
        cluster
            .placed
            .iter()
            .filter(|placed| (from * SECOND..to * SECOND).contains(&placed.at))
            .count()
    };
    assert!(
        attempts(0, 5) >= 16 && (1..=8).contains(&attempts(15, 30)),
        "{:?}",
        cluster.placed
    );
    cluster.fails = Box::new(|_, _| false);
    cluster.run_for(10 * SECOND);
    assert_eq!(cluster.counts(Kind::Owner).iter().sum::<u64>(), 4);
    cluster.run_for(60 * SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [2, 2]);
}

/// F6.
#[test]
fn a_node_that_always_fails_is_passed_over_and_seldom_tried() {
    let mut cluster = Cluster::of(2);
    cluster.fails = Box::new(|node, _| node == "w1");
    cluster.create(C, 4);
    cluster.run_for(SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [0, 4]);
    assert_eq!(cluster.blockers(), [""; 0]);
    cluster.run_for(600 * SECOND);
    let known = cluster.placed.len();
    cluster.run_for(600 * SECOND);
    assert!((1..=20).contains(&(cluster.placed.len() - known)));
    assert_eq!(cluster.counts(Kind::Owner), [0, 4]);
}

/// F7.
#[test]
fn awkward_sizes_settle_and_nothing_bounces() {
    let cases: [(usize, u32, &[u64]); 4] = [
        (2, 1, &[1]),
        (2, 1, &[0, 0, 0]),
        (2, 1, &[100, 1, 1]),
        (3, 7, &[]),
    ];
    for balancer in crate::model::Balancer::ALL {
        for (nodes, channels, sizes) in cases {
            let mut cluster = Cluster::of(1);
            cluster.set("balancer", balancer.name());
            cluster.serve(C, channels, 1, sizes.iter().copied());
            (2..=nodes).for_each(|number| cluster.join(&format!("w{number}")));
            // Long enough for the sweep to have its say.
            for _ in 0..5 {
                cluster.settle();
                cluster.pass(60 * SECOND);
            }
            let mut visited = BTreeSet::new();
            assert!(
                cluster
                    .placed
                    .iter()
                    .all(|placed| visited.insert((placed.item, placed.to.clone())))
            );
        }
    }
}

/// F8.
#[test]
fn nothing_is_placed_in_the_join_window_and_then_everything_evenly() {
    let mut cluster = Cluster::of(0);
    cluster.create(C, 32);
    let mut last = Vec::new();
    for workers in [
        ["w1", "w2", "w3", "w4"].as_slice(),
        &["w4", "w2", "w3", "w1"],
        &["w3", "w2", "w1"],
    ] {
        for (number, node) in workers.iter().enumerate() {
            cluster.join(node);
            cluster.placement.meta.window_open |= number == 0;
            assert!(cluster.rest().is_empty());
            cluster.assert_blocked_by("join window");
        }
        cluster.observe(Fact::WindowClosed);
        let placed = sorted(
            cluster
                .settle()
                .into_iter()
                .map(|placed| (placed.item, placed.to)),
        );
        assert_eq!(placed.len(), 32);
        let back = placed
            .iter()
            .filter(|placed| last.contains(*placed))
            .count();
        assert_eq!(
            back,
            if last.is_empty() {
                0
            } else {
                8 * workers.len()
            }
        );
        assert!(
            cluster
                .counts(Kind::Owner)
                .iter()
                .all(|&count| count.abs_diff(32 / workers.len() as u64) <= 1)
        );
        last = placed;
        workers.iter().for_each(|node| cluster.kill(node));
    }
}

/// F9.
#[test]
fn many_collections_do_not_all_pick_the_new_node() {
    for cap in ["32", "2"] {
        let mut cluster = Cluster::of(3);
        cluster.set("max-loads-per-node", cap);
        (0..24).for_each(|number| cluster.serve(&format!("c{number}"), 1, 1, [1_000]));
        assert!(
            cluster
                .placed
                .iter()
                .all(|placed| placed.reason == Reason::Unplaced)
        );
        cluster.join("w4");
        // Even a new leader in mid-move counts what is under way.
        cluster.decide_all();
        cluster.planner = Planner::new();
        cluster.settle();
        for kind in [Kind::Owner, Kind::Reader, Kind::Segment] {
            assert_eq!(moves(&cluster.placed, kind).len(), 6);
            assert_eq!(cluster.counts(kind), [6; 4]);
        }
    }
}

/// F10.
#[test]
fn no_move_follows_a_first_placement() {
    for nodes in 1..=7 {
        for channels in 1..=16 {
            let mut cluster = Cluster::of(nodes);
            cluster.set("max-loads-per-node", "3");
            cluster.create(C, channels);
            cluster.add_segments(
                C,
                (0..u64::from(channels)).map(|number| 50 + number * number),
            );
            cluster.load(C, 2, &[]);
            let placed = cluster.rest();
            assert!(
                placed
                    .iter()
                    .all(|placed| placed.reason == Reason::Unplaced),
                "{nodes} nodes, {channels} channels"
            );
            assert_eq!(cluster.serving_replicas(C), nodes.min(2));
        }
    }
}

/// F13.
#[test]
fn a_new_leader_moves_nothing_while_reports_are_late() {
    let mut cluster = Cluster::of(3);
    cluster.serve(C, 6, 2, 1..=60);
    for _ in 0..10 {
        cluster.planner = Planner::new();
        cluster.seen.unreachable = cluster.placement.nodes.keys().copied().collect();
        while cluster.seen.unreachable.pop_first().is_some() {
            assert_eq!(cluster.plan(), None);
            cluster.pass(SECOND);
        }
    }
}
