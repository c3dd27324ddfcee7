//! Owners, and what holds for any item as nodes come and go.

use std::time::Duration;

use super::cluster::*;
use crate::model::change::{Change, NodeAction};
use crate::model::{Checker, Kind};
use crate::plan::Planner;
use crate::state::placement::Reason;

#[test]
fn a_fifth_node_causes_exactly_six_moves() {
    let mut cluster = Cluster::of(4);
    cluster.create(C, 32);
    assert_eq!(cluster.settle().len(), 32);
    assert_eq!(cluster.counts(Kind::Owner), [8; 4]);
    cluster.join("w5");
    assert_eq!(cluster.settle().len(), 6);
}

#[test]
fn collections_created_one_by_one_need_no_move_and_a_new_node_takes_only_its_share() {
    let mut cluster = Cluster::of(5);
    for (number, channels) in [3, 7, 1, 4, 12, 2, 2, 9, 6, 1].into_iter().enumerate() {
        cluster.serve(&format!("c{number}"), channels, 1, []);
    }
    assert!(
        cluster
            .placed
            .iter()
            .all(|placed| placed.reason == Reason::Unplaced)
    );
    cluster.join("w6");
    let placed = cluster.settle();
    for kind in [Kind::Owner, Kind::Reader] {
        assert_eq!(moves(&placed, kind).len(), 47 / 6);
        assert_eq!(sorted(cluster.counts(kind)), [7, 8, 8, 8, 8, 8]);
    }
}

#[test]
fn a_death_moves_only_what_the_node_had() {
    let mut cluster = Cluster::of(4);
    (0..6).for_each(|number| cluster.serve(&format!("c{number}"), 5 + number, 1, [10; 12]));
    let had = cluster.placement.held_by(cluster.id("w2")).count();
    cluster.kill("w2");
    let placed = cluster.settle();
    assert_eq!(placed.len(), had);
    assert!(
        placed
            .iter()
            .all(|placed| placed.reason == Reason::Recovery)
    );
}

#[test]
fn a_restarted_node_gets_its_own_back_once_it_has_reported() {
    let mut cluster = Cluster::of(3);
    cluster.serve(C, 6, 1, 1..=12);
    cluster.join("w2");
    cluster.seen.unreachable.insert(cluster.id("w2"));
    cluster.run_for(Duration::from_millis(200));
    cluster.seen.unreachable.clear();
    let placed = cluster.settle();
    assert!(!placed.is_empty() && placed.iter().all(|placed| placed.to == "w2"));
}

#[test]
fn a_node_that_is_out_of_touch_gets_nothing_and_stops_the_balancer() {
    let mut cluster = Cluster::of(2);
    cluster.create(C, 6);
    cluster.settle();
    cluster.seen.unreachable.insert(cluster.id("w1"));
    cluster.join("w3");
    cluster.create("second", 4);
    let placed = cluster.rest();
    assert_eq!(placed.len(), 4);
    assert!(
        placed
            .iter()
            .all(|placed| placed.reason == Reason::Unplaced)
    );
    cluster.assert_blocked_by("waiting to hear from w1");
    cluster.seen.unreachable.clear();
    cluster.settle();
    assert_eq!(sorted(cluster.counts(Kind::Owner)), [3, 3, 4]);
}

#[test]
fn a_cordoned_node_keeps_what_it_has_and_gets_no_more() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 8, 1, [10; 8]);
    cluster.act("w1", NodeAction::Cordon);
    cluster.join("w3");
    cluster.serve("second", 4, 1, [10; 4]);
    for kind in [Kind::Owner, Kind::Reader, Kind::Segment] {
        assert_eq!(cluster.counts(kind), [4, 4, 4]);
    }
}

#[test]
fn recovery_goes_before_draining_and_draining_before_balancing() {
    let mut cluster = Cluster::of(4);
    cluster.create(C, 16);
    cluster.arrange(C, Kind::Owner, &[2, 2, 12, 0]);
    cluster.set("max-loads-per-node", "1");
    cluster.act("w2", NodeAction::Drain);
    cluster.kill("w1");
    let reasons: Vec<_> = cluster
        .balance()
        .iter()
        .map(|placed| placed.reason)
        .collect();
    assert_eq!(
        reasons,
        [
            [Reason::Recovery; 2],
            [Reason::Drain; 2],
            [Reason::Balance; 2],
            [Reason::Balance; 2]
        ]
        .concat()
    );
}

#[test]
fn a_pause_stops_only_balancing_and_ends_by_itself() {
    let mut cluster = Cluster::of(2);
    cluster.create(C, 6);
    cluster.settle();
    cluster.change(Change::PauseBalance {
        for_ms: Some(60_000),
    });
    cluster.join("w3");
    assert!(cluster.settle().is_empty());
    cluster.pass(Duration::from_millis(59_999));
    assert_eq!(
        cluster.planner.plan(&cluster.placement, &cluster.seen).wake,
        cluster.seen.now + Duration::from_millis(1)
    );
    cluster.pass(Duration::from_millis(1));
    assert_eq!(cluster.settle().len(), 2);
}

#[test]
fn each_checker_can_be_switched_off_and_catches_up_when_switched_on() {
    for checker in Checker::ALL {
        let mut cluster = Cluster::of(3);
        cluster.serve(C, 4, 1, [10; 8]);
        cluster.change(Change::SetChecker {
            checker,
            enabled: false,
        });
        cluster.act("w1", NodeAction::Drain);
        ["w4", "w5"].into_iter().for_each(|node| cluster.join(node));
        cluster.rest();
        let held_back = cluster.placement.holdings.clone();
        cluster.change(Change::SetChecker {
            checker,
            enabled: true,
        });
        cluster.settle();
        assert!(held_back != cluster.placement.holdings, "{checker:?}");
        assert!(cluster.holds_nothing("w1"), "{checker:?}");
        assert_eq!(
            cluster.counts(Kind::Segment),
            [0, 2, 2, 2, 2],
            "{checker:?}"
        );
    }
}

#[test]
fn a_void_decision_is_made_again() {
    let mut cluster = Cluster::of(3);
    cluster.create(C, 6);
    cluster.add_segments(C, 1..=9);
    cluster.load(C, 2, &[]);
    for _ in 0..10 {
        let Some(decision) = cluster.plan() else {
            break;
        };
        cluster.set("kv-history", "5");
        assert_eq!(
            cluster.placement.decide(0, decision.clone()),
            decision.step_count() as u64
        );
        cluster.decide();
        cluster.answer();
    }
    cluster.settle();
    assert_eq!(cluster.serving_replicas(C), 2);
    assert!(
        cluster
            .placed
            .iter()
            .all(|placed| placed.reason == Reason::Unplaced)
    );
}

#[test]
fn a_name_that_is_used_again_waits_until_the_dropped_collection_is_released() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 2, 1, []);
    cluster.stalls = Box::new(|_, _| true);
    cluster.change(Change::DropCollection { name: named(C) });
    cluster.create(C, 4);
    assert!(cluster.rest().is_empty());
    cluster.assert_blocked_by("a dropped collection of the same name");
    cluster.stalls = Box::new(|_, _| false);
    assert_eq!(cluster.settle().len(), 4);
}

#[test]
fn a_pool_too_large_for_one_batch_is_evened_out_in_bounded_decisions() {
    let mut cluster = Cluster::of(200);
    cluster.set("max-loads-per-node", "1000");
    (0..1_200).for_each(|number| cluster.create(&format!("c{number}"), 4));
    while let Some(decision) = cluster.plan() {
        assert!(decision.step_count() <= 4_096);
        cluster.apply(decision);
    }
    cluster.settle();
    assert_eq!(cluster.counts(Kind::Owner), [24; 200]);
    (201..=204).for_each(|number| cluster.join(&format!("w{number}")));
    assert_eq!(cluster.settle().len(), 4 * 23);
    cluster.planner = Planner::new();
    assert!(cluster.settle().is_empty());
}

#[test]
fn a_lost_owner_does_not_wait_for_slow_segments() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 24, 1, []);
    cluster.stalls = Box::new(|_, load| load.kind == Kind::Segment);
    cluster.add_segments(C, [10; 100]);
    cluster.rest();
    cluster.kill("w1");
    cluster.rest();
    assert!((0..24).all(|channel| cluster.collection(C).owner_route(channel).is_some()));
}
