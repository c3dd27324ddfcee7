//! Failures that other coordinators have had in production.

use std::collections::BTreeSet;
use std::time::Duration;

use super::cluster::*;
use crate::model::{Kind, STREAMING_LABEL};
use crate::state::placement::{Fact, Reason};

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
        cluster.each(["w2", "w3"], Cluster::join);
        cluster.serve(C, 6, 1, 1..=30);
        assert!(!cluster.holds_nothing("w1"));
        cluster.drain("w1");
        cluster.add_segments(C, [5; 6]);
        assert!(cluster.settle().iter().all(|placed| placed.to != "w1"));
        assert!(cluster.holds_nothing("w1"));
        let w1 = cluster.id("w1");
        assert!(cluster.replicas().all(|replica| !replica.contains(w1)));
    }
}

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

#[test]
fn more_replicas_and_a_drain_in_mid_load_both_finish() {
    for (replicas, serving) in [(2, 2), (5, 3)] {
        let mut cluster = Cluster::of(4);
        cluster.serve(C, 4, 1, 1..=8);
        cluster.load(C, replicas, &[]);
        cluster.decide_all();
        assert!(!cluster.blockers().is_empty());
        cluster.drain("w1");
        cluster.run_until_idle();
        assert!(cluster.holds_nothing("w1"));
        assert_eq!(cluster.serving_replicas(C), serving);
        let mut waiting = cluster.blockers();
        waiting.retain(|blocker| blocker.contains("is waiting for nodes"));
        assert_eq!(waiting.len(), replicas as usize - serving);
    }
}

#[test]
fn a_segment_that_fails_everywhere_holds_up_nothing_else() {
    let mut cluster = Cluster::of(3);
    cluster.fail_loads(|_, load| load.segment == Some(name("s7")) && load.collection == named(C));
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
    cluster.assert_not_blocked("second");
    cluster.assert_blocked_by("segment s7 in replica 1 has no node");
    cluster.assert_blocked_by("disk on fire");
}

#[test]
fn a_move_whose_target_dies_is_planned_again() {
    let mut cluster = Cluster::of(3);
    cluster.serve(C, 6, 1, []);
    cluster.drain("w1");
    cluster.decide_all();
    let target = cluster.placed.last().unwrap().to.clone();
    cluster.kill(&target);
    cluster.settle();
    assert_eq!(cluster.counts(Kind::Owner), [0, 6]);
}

#[test]
fn many_small_collections_drain_as_fast_as_one_large() {
    let waves = [(400, 1), (1, 400)].map(|(collections, channels)| {
        let mut cluster = Cluster::of(2);
        (0..collections).for_each(|number| cluster.create(&format!("c{number}"), channels));
        cluster.settle();
        cluster.drain("w1");
        let mut waves = 0;
        while !cluster.holds_nothing("w1") {
            cluster.decide_all();
            assert!(!cluster.blockers().is_empty());
            assert!(cluster.report());
            waves += 1;
        }
        waves
    });
    assert_eq!(waves[0], waves[1]);
}

#[test]
fn retries_slow_down_while_every_load_fails_and_then_all_recover() {
    let mut cluster = Cluster::of(2);
    cluster.fail_loads(|_, _| true);
    cluster.create(C, 4);
    cluster.run_for(30 * SECOND);
    let attempts = |from, to| {
        let times = cluster.placed.iter().map(|placed| placed.at.as_secs());
        times.filter(|at| (from..to).contains(at)).count()
    };
    assert!(
        attempts(0, 5) >= 16 && (1..=8).contains(&attempts(15, 30)),
        "{:?}",
        cluster.placed
    );
    cluster.fail_loads(|_, _| false);
    cluster.run_for(10 * SECOND);
    assert_eq!(cluster.counts(Kind::Owner).iter().sum::<u64>(), 4);
    cluster.run_for(60 * SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [2, 2]);
}

#[test]
fn a_node_that_always_fails_is_passed_over_and_seldom_tried() {
    let mut cluster = Cluster::of(2);
    cluster.fail_loads(|node, _| node == "w1");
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

#[test]
fn sizes_that_cannot_be_even_settle_and_no_item_moves_back() {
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
            cluster.join_numbered(2..=nodes);
            // Long enough for the periodic full check to run.
            for _ in 0..5 {
                cluster.settle();
                cluster.advance(60 * SECOND);
            }
            let mut visited = BTreeSet::new();
            for placed in &cluster.placed {
                assert!(visited.insert((placed.item, &placed.to)));
            }
        }
    }
}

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
            assert!(cluster.run_until_idle().is_empty());
            cluster.assert_blocked_by("join window");
        }
        cluster.observe(Fact::WindowClosed);
        let placed = cluster.settle().into_iter();
        let placed = sorted(placed.map(|placed| (placed.item, placed.to)));
        assert_eq!(placed.len(), 32);
        let back = placed.iter().filter(|placed| last.contains(*placed));
        let expected = if last.is_empty() { 0 } else { 8 };
        assert_eq!(back.count(), expected * workers.len());
        for count in cluster.counts(Kind::Owner) {
            assert!(count.abs_diff(32 / workers.len() as u64) <= 1);
        }
        last = placed;
        workers.iter().for_each(|node| cluster.kill(node));
    }
}

#[test]
fn many_collections_do_not_all_pick_the_new_node() {
    for cap in ["32", "2"] {
        let mut cluster = Cluster::of(3);
        cluster.set("max-loads-per-node", cap);
        (0..24).for_each(|number| cluster.serve(&format!("c{number}"), 1, 1, [1_000]));
        assert_reason(&cluster.placed, Reason::Unplaced);
        cluster.join("w4");
        // A leader that takes over during the moves must count those in flight.
        cluster.decide_all();
        cluster.new_leader();
        cluster.settle();
        for kind in KINDS {
            assert_eq!(moves(&cluster.placed, kind).len(), 6);
            assert_eq!(cluster.counts(kind), [6; 4]);
        }
    }
}

#[test]
fn no_move_follows_a_first_placement() {
    for nodes in 1..=7 {
        for channels in 1..=16 {
            let mut cluster = Cluster::of(nodes);
            cluster.set("max-loads-per-node", "3");
            let sizes = (0..u64::from(channels)).map(|number| 50 + number * number);
            cluster.create_loaded(C, channels, 2, sizes);
            println!("{nodes} nodes, {channels} channels");
            assert_reason(&cluster.run_until_idle(), Reason::Unplaced);
            assert_eq!(cluster.serving_replicas(C), nodes.min(2));
        }
    }
}

#[test]
fn a_new_leader_moves_nothing_while_reports_are_late() {
    let mut cluster = Cluster::of(3);
    cluster.serve(C, 6, 2, 1..=60);
    for _ in 0..10 {
        cluster.new_leader();
        cluster.seen.unreachable = cluster.placement.nodes.keys().copied().collect();
        while cluster.seen.unreachable.pop_first().is_some() {
            assert_eq!(cluster.plan().decision, None);
            cluster.advance(SECOND);
        }
    }
}
