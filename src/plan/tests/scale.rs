//! Many collections, and large ones: what is planned first, and what is left alone.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::cluster::*;
use crate::model::change::NodeAction;
use crate::model::{ClusterVersion, Kind};
use crate::plan::dry_run::{self, run_until_settled};
use crate::plan::{Limits, Planner};
use crate::state::placement::{Reason, Step};
use crate::work;

fn small_rounds() -> Planner {
    Planner::with_limits(Limits {
        batch_items: 200,
        round_items: 400,
        ..Limits::default()
    })
}

impl Cluster {
    /// `c0`, `c1` and so on, each with two channels and six segments.
    fn with_collections(count: usize) -> Self {
        let mut cluster = Self::of(4);
        for number in 0..count {
            cluster.create_loaded(&format!("c{number}"), 2, 1, [10, 20, 30, 40, 50, 60]);
        }
        cluster.settle();
        cluster
    }
}

#[test]
fn collections_that_are_loaded_one_after_another_move_nothing() {
    for (seed, at_once) in [(1, 1), (2, 3)] {
        let (mut cluster, mut rng) = (Cluster::of(20), StdRng::seed_from_u64(seed));
        for number in 1..=30 {
            let sizes = Vec::from_iter((0..19).map(|_| rng.random_range(100_000..2_000_000)));
            cluster.create_loaded(&format!("c{number}"), 2, 2, sizes);
            if number % at_once == 0 {
                cluster.run_for(Duration::from_millis(200));
            }
        }
        cluster.settle();
        cluster.new_leader();
        cluster.settle();
        let moved = Vec::from_iter(cluster.placed.iter().filter(|placed| placed.from.is_some()));
        assert!(moved.is_empty(), "seed {seed}: {moved:#?}");
    }
}

#[test]
fn collections_with_two_replicas_in_three_zones_that_are_loaded_one_after_another_move_nothing() {
    for seed in 0..3 {
        let (mut cluster, mut rng) = (Cluster::in_zones(&[5, 5, 4]), StdRng::seed_from_u64(seed));
        for number in 1..=42 {
            let sizes = Vec::from_iter((0..14).map(|_| rng.random_range(100_000..2_000_000)));
            cluster.create_loaded(&format!("c{number}"), 7, 2, sizes);
            if number % 2 == 0 {
                cluster.decide();
                cluster.report();
                cluster.advance(Duration::from_millis(50));
            }
        }
        cluster.settle();
        cluster.new_leader();
        cluster.settle();
        let moved = Vec::from_iter(cluster.placed.iter().filter(|placed| placed.from.is_some()));
        assert!(moved.is_empty(), "seed {seed}: {moved:#?}");
    }
}

#[test]
fn a_new_leader_places_a_new_collection_before_it_has_checked_the_others() {
    let mut cluster = Cluster::with_collections(100);
    cluster.planner = small_rounds();
    cluster.create("late", 1);
    let plans = cluster.plan().decision.unwrap().collections;
    assert!(matches!(plans[0].steps[..], [Step::Place { .. }]));
    cluster.assert_blocked_by("the planner has not checked it yet");
}

#[test]
fn a_new_leaders_first_round_costs_no_more_with_larger_collections() {
    let [small, large] = [5, 45].map(|segments| {
        let mut cluster = Cluster::of(4);
        for number in 0..40 {
            cluster.create_loaded(&format!("c{number}"), 2, 1, vec![10; segments]);
        }
        cluster.settle();
        cluster.planner = small_rounds();
        cluster.create("late", 1);
        work::count(|| assert!(cluster.plan().decision.is_some()))
    });
    assert!(
        large < small + 800,
        "{small} steps, and {large} with 1,600 more segments"
    );
}

#[test]
fn a_full_decision_has_the_first_placements_of_one_group_and_the_groups_take_turns() {
    let mut cluster = Cluster::of(6);
    cluster.fill_group("a", &[1, 3, 5]);
    cluster.fill_group("b", &[2, 4, 6]);
    cluster.set("max-loads-per-node", "8");
    for group in ["a", "b"] {
        cluster.create(group, 1);
    }
    cluster.settle();
    cluster.planner = Planner::with_limits(Limits {
        decision_steps: 21,
        ..Limits::default()
    });
    for group in ["a", "b"] {
        cluster.add_segments(group, [10; 90]);
        cluster.load(group, 1, &[group]);
    }
    assert!(cluster.decide());
    // Seven loads for each of a group's nodes. The last node of a turn begins the next.
    let turns = [(); 2].map(|()| {
        let known = cluster.placed.len();
        assert!(cluster.decide());
        cluster.report();
        let mut nodes = Vec::from_iter(cluster.placed[known..].iter().map(|p| p.to.clone()));
        nodes.dedup();
        nodes.join(" ")
    });
    assert_eq!(turns, ["w1 w3 w5", "w5 w2 w4"]);
}

#[test]
fn a_failover_goes_on_while_new_replicas_fill_every_decision() {
    let mut cluster = Cluster::of(3);
    cluster.create(C, 24);
    cluster.settle();
    cluster.set("max-loads-per-node", "2");
    cluster.planner = Planner::with_limits(Limits {
        decision_steps: 20,
        ..Limits::default()
    });
    cluster.settle();
    for number in 0..150 {
        cluster.create_loaded(&format!("new{number}"), 1, 1, [10]);
    }
    cluster.kill("w1");
    let known = cluster.placed.len();
    for _ in 0..8 {
        assert!(cluster.decide());
        cluster.report();
    }
    let placed = cluster.placed[known..].iter();
    assert_eq!(placed.filter(|p| p.reason == Reason::Recovery).count(), 8);
}

#[test]
fn first_placements_keep_up_while_new_replicas_could_fill_every_decision() {
    let mut cluster = Cluster::of(3);
    cluster.set("max-loads-per-node", "100");
    cluster.planner = Planner::with_limits(Limits {
        batch_items: 3_000,
        round_items: 3_000,
        decision_steps: 80,
    });
    for number in 0..600 {
        cluster.create_loaded(&format!("c{number}"), 1, 1, [10; 20]);
    }
    for _ in 0..16 {
        assert!(cluster.decide());
        cluster.report();
    }
    let waiting = cluster.planner.planner_state().moves_waiting();
    assert!(cluster.placed.len() > 600, "{}", cluster.placed.len());
    assert!(waiting < 6_000, "{waiting}");
}

#[test]
fn a_pause_cancels_the_balancing_moves_that_wait() {
    let mut cluster = Cluster::with_collections(10);
    cluster.set("max-loads-per-node", "1");
    cluster.join("w5");
    cluster.decide_all();
    assert!(cluster.planner.planner_state().moves_waiting() > 0);
    cluster.pause_balance(None);
    cluster.decide_all();
    assert_eq!(cluster.planner.planner_state().moves_waiting(), 0);
}

#[test]
fn a_node_that_is_out_of_touch_costs_no_more_while_another_group_loads_larger_collections() {
    let [small, large] = [5, 45].map(|segments| {
        let mut cluster = Cluster::of(4);
        cluster.fill_group("a", &[1, 2]);
        cluster.fill_group("b", &[3, 4]);
        cluster.advance(Duration::from_secs(2));
        for name in (0..20).map(|number| format!("c{number}")) {
            cluster.create(&name, 1);
            cluster.add_segments(&name, vec![10; segments]);
            cluster.load(&name, 1, &["b"]);
        }
        cluster.set("max-loads-per-node", "1");
        cluster.decide_all();
        assert!(cluster.planner.planner_state().moves_waiting() > 15 * segments);
        cluster.disconnect("w1");
        work::count(|| drop(cluster.plan()))
    });
    assert!(
        large < small + 400,
        "{small} steps, and {large} with 800 more segments"
    );
}

#[test]
fn a_new_leader_gets_to_the_other_collections_while_new_ones_keep_coming() {
    let mut cluster = Cluster::with_collections(50);
    cluster.drain("w1");
    cluster.planner = small_rounds();
    for number in 0..100 {
        cluster.create(&format!("late{number}"), 1);
        cluster.decide();
        cluster.report();
    }
    assert_eq!(cluster.counts(Kind::Segment)[0], 0);
}

#[test]
fn segments_that_are_added_to_a_large_collection_one_by_one_are_even_and_stay() {
    let (mut cluster, mut rng) = (Cluster::of(6), StdRng::seed_from_u64(1));
    cluster.serve(C, 2, 2, [1_000; 300]);
    cluster.create_loaded("other", 1, 1, [30_000; 6]);
    cluster.settle();
    let known = cluster.placed.len();
    for _ in 0..30 {
        cluster.add_segments(C, [rng.random_range(1_000..4_000)]);
        cluster.decide_all();
    }
    cluster.settle();
    cluster.new_leader();
    cluster.settle();
    assert_eq!(cluster.placed.len() - known, 60);
    assert_reason(&cluster.placed[known..], Reason::Unplaced);

    // No placement of this one is even, so older segments make way for it.
    cluster.add_segments(C, [100_000]);
    assert!(!moves(&cluster.settle(), Kind::Segment).is_empty());
    cluster.new_leader();
    assert!(cluster.settle().is_empty());
}

#[test]
fn a_few_owners_on_many_nodes_are_even_and_in_different_zones() {
    let mut cluster = Cluster::of(48);
    for number in 1..=48 {
        cluster.label(
            &format!("w{number}"),
            ZONE,
            Some(["a", "b", "c"][number % 3]),
        );
    }
    cluster.set("spread-by", ZONE);
    for number in 0..32 {
        cluster.create(&format!("c{number}"), 3);
        if number % 5 == 0 {
            cluster.settle();
        }
    }
    cluster.settle();
    assert_eq!(cluster.counts(Kind::Owner), [2; 48]);
    assert_reason(&cluster.placed, Reason::Unplaced);
    for collection in cluster.placement.collections.values() {
        let zones = collection
            .owner_slots()
            .map(|(_, slot)| slot.serving().unwrap().node.0 % 3);
        assert_eq!(sorted(zones), [0, 1, 2]);
    }
}

#[test]
fn a_join_evens_out_the_one_collection_among_many_that_has_two_owners_on_a_node() {
    let mut cluster = Cluster::of(2);
    for number in 0..297 {
        cluster.create(&format!("c{number}"), 1);
    }
    cluster.create(C, 3);
    cluster.settle();
    cluster.join("w3");
    assert_eq!(cluster.settle().len(), 100);
    assert_converged(&cluster.placement, true);
}

#[test]
fn a_dry_run_that_plans_only_the_change_lists_the_same_moves() {
    let cluster = Cluster::with_collections(12);
    let changes = [
        node_change("w2", NodeAction::Drain),
        load_change("c3", Some(2), &[]),
    ];
    for change in changes {
        let (before, mut after) = (&cluster.placement, cluster.placement.clone());
        after.change(0, change).unwrap();
        let [whole, part] = [None, Some(before)].map(|trusted| {
            let settled = run_until_settled(&after, trusted, 0);
            dry_run::moves(before, settled.placement())
        });
        assert!(!whole.is_empty());
        assert_eq!(part, whole);
    }
}

#[test]
fn a_change_of_a_node_voids_only_the_steps_that_concern_it_from_version_2() {
    for version in [ClusterVersion::V1, ClusterVersion::LATEST] {
        let mut cluster = Cluster::at_version(version);
        cluster.fill_group("a", &[1, 2]);
        cluster.fill_group("b", &[3, 4]);
        for group in ["a", "b"] {
            cluster.create(group, 4);
            cluster.load(group, 1, &[group]);
        }
        let decision = cluster.plan().decision.unwrap();
        assert_eq!(decision.step_count(), 2);
        cluster.cordon("w1");
        cluster.placement.decide(0, decision);
        let is_new = u64::from(version > ClusterVersion::V1);
        let replicas = ["a", "b"].map(|name| cluster.collection(name).replicas.len() as u64);
        assert_eq!(replicas, [0, is_new]);

        // An item with no node is placed even if another node of its replica has changed.
        cluster.act("w1", NodeAction::Uncordon);
        cluster.settle();
        cluster.add_segments("a", [10, 10]);
        let decision = cluster.plan().decision.unwrap();
        cluster.drain("w2");
        cluster.placement.decide(0, decision);
        assert_eq!(cluster.counts(Kind::Segment), [is_new, 0, 0, 0]);

        // A change of a setting voids everything.
        let decision = cluster.plan().decision.unwrap();
        cluster.set("max-loads-per-node", "7");
        assert_eq!(
            cluster.placement.decide(0, decision.clone()),
            decision.step_count() as u64
        );
    }
}
