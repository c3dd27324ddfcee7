//! Nodes that crash repeatedly, become unreachable or fail loads, and what else that affects.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::cluster::*;
use crate::model::change::{Change, NodeAction, Selection};
use crate::model::protocol::Load;
use crate::model::{ClusterVersion, Kind, Properties};
use crate::plan::view::Pool;
use crate::plan::{Limits, Planner, Subject};

/// `c` is served in group `a` by w1 and w2, and `other` in group `b` by w3 and w4.
fn two_groups() -> Cluster {
    let mut cluster = Cluster::of(0);
    cluster.fill_group("a", &[1, 2]);
    cluster.fill_group("b", &[3, 4]);
    for (collection, group) in [(C, "a"), ("other", "b")] {
        cluster.create(collection, 6);
        cluster.add_segments(collection, [10; 12]);
        cluster.load(collection, 1, &[group]);
    }
    cluster.settle();
    cluster
}

/// Restarts `node` this many times, and lets each run last for `uptime`.
fn crash(cluster: &mut Cluster, node: &str, times: usize, uptime: Duration) {
    for _ in 0..times {
        cluster.join(node);
        cluster.run_for(uptime);
    }
}

fn failing(cluster: &Cluster) -> usize {
    cluster
        .slots()
        .filter(|slot| slot.is_failing(&cluster.placement))
        .count()
}

#[test]
fn an_unreachable_node_pauses_balancing_only_in_its_own_pools() {
    let mut cluster = two_groups();
    cluster.disconnect("w1");
    cluster.fill_group("a", &[1, 2, 5]);
    cluster.fill_group("b", &[3, 4, 6]);
    cluster.run_until_idle();
    assert_eq!(cluster.counts(Kind::Segment), [6, 6, 4, 4, 0, 4]);
    assert_eq!(cluster.counts(Kind::Reader), [3, 3, 2, 2, 0, 2]);
    assert_eq!(cluster.counts(Kind::Owner), [3, 3, 3, 3, 0, 0]);
    cluster.reconnect_all();
    cluster.settle();
    assert_eq!(cluster.counts(Kind::Segment), [4; 6]);
    assert_eq!(cluster.counts(Kind::Owner), [2; 6]);
}

#[test]
fn an_unreachable_node_that_neither_holds_nor_takes_work_holds_up_nothing() {
    let mut cluster = Cluster::of(2);
    cluster.create(C, 6);
    cluster.drain("w1");
    cluster.settle();
    cluster.disconnect("w1");
    cluster.join("w3");
    cluster.run_until_idle();
    assert_eq!(cluster.counts(Kind::Owner), [0, 3, 3]);
    cluster.assert_not_blocked(C);
}

#[test]
fn an_unreachable_node_of_another_group_does_not_hold_up_a_release_without_a_replacement() {
    let mut cluster = two_groups();
    cluster.load("other", 2, &["b"]);
    cluster.settle();
    cluster.disconnect("w1");
    cluster.drain("w3");
    cluster.run_until_idle();
    assert_eq!(cluster.serving_replicas("other"), 1);
    assert!(cluster.holds_nothing("w3"));
}

#[test]
fn a_node_that_keeps_dying_gets_no_work_until_it_stays_up() {
    let mut cluster = Cluster::of(3);
    cluster.serve(C, 6, 1, [10; 6]);
    crash(&mut cluster, "w3", 2, SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [2; 3]);
    cluster.placed.clear();
    crash(&mut cluster, "w3", 20, SECOND);
    assert!(cluster.placed.iter().all(|placed| placed.to != "w3"));
    assert_eq!(cluster.counts(Kind::Owner), [3, 3, 0]);
    assert_eq!(cluster.serving_replicas(C), 1);

    let cause = "node w3 has died 22 times in a row, and is in back-off";
    cluster.assert_explained(Subject::Node(name("w3")), cause);
    cluster.assert_explained(Subject::Collection(named(C)), cause);
    cluster.assert_blocked_by(cause);
    cluster.assert_not_blocked(C);

    cluster.settle();
    for kind in KINDS {
        assert_eq!(cluster.counts(kind), [2; 3]);
    }
}

#[test]
fn the_back_off_grows_until_it_outlasts_the_node_s_runs() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 4, 1, []);
    crash(&mut cluster, "w2", 5, 20 * SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [2, 2]);
    crash(&mut cluster, "w2", 2, 20 * SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [4, 0]);
}

#[test]
fn leases_that_run_out_count_as_deaths_and_an_unreachable_node_in_back_off_holds_up_no_balancing() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 6, 1, []);
    for _ in 0..3 {
        cluster.kill("w2");
        cluster.run_for(SECOND);
        crash(&mut cluster, "w2", 1, SECOND);
    }
    cluster.disconnect("w2");
    cluster.join("w3");
    cluster.run_for(SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [3, 0, 3]);
}

#[test]
fn orderly_restarts_and_rare_deaths_bring_no_back_off() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 4, 1, []);
    for _ in 0..5 {
        cluster.stop("w2");
        cluster.run_for(SECOND);
        cluster.kill("w2");
        crash(&mut cluster, "w2", 1, SECOND);
        assert_eq!(cluster.counts(Kind::Owner), [2, 2]);
    }
    for _ in 0..5 {
        crash(&mut cluster, "w2", 1, SECOND);
        assert_eq!(cluster.counts(Kind::Owner), [2, 2]);
        cluster.run_for(30 * SECOND);
    }
}

#[test]
fn a_node_that_keeps_dying_is_the_last_resort() {
    let mut cluster = Cluster::of(1);
    cluster.serve(C, 2, 1, []);
    crash(&mut cluster, "w1", 5, SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [2]);
}

#[test]
fn a_stop_waits_for_its_last_resort_to_report_or_die() {
    for (has_owners, reports) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut cluster = Cluster::of(2);
        let properties = Properties {
            owners: Some(has_owners),
            ..Properties::default()
        };
        cluster.change(Change::CreateCollection {
            name: named(C),
            channels: 2,
            properties,
        });
        if !has_owners {
            cluster.load(C, 1, &[]);
        }
        cluster.settle();
        crash(&mut cluster, "w2", 5, SECOND);
        cluster.disconnect("w2");
        cluster.stop("w1");
        cluster.run_for(2 * SECOND);
        let is_stranded = |cluster: &Cluster| cluster.planner_state().is_stranded(cluster.id("w1"));
        assert!(!is_stranded(&cluster));
        match reports {
            true => cluster.reconnect_all(),
            false => cluster.kill("w2"),
        }
        cluster.run_for(SECOND);
        assert_eq!(cluster.held("w2"), if reports { 2 } else { 0 });
        assert_eq!(is_stranded(&cluster), !reports);
    }
}

#[test]
fn a_replica_whose_only_node_keeps_dying_gets_the_spare_node_of_another_replica() {
    let mut cluster = Cluster::of(3);
    cluster.serve(C, 2, 2, [10; 4]);
    let alone = cluster
        .replicas()
        .find(|replica| replica.rw.len() == 1)
        .unwrap();
    let node = cluster.name_of(alone.rw.iter().next().unwrap());
    crash(&mut cluster, &node, 8, 3 * SECOND);
    assert!(cluster.holds_nothing(&node));
    assert_eq!(cluster.serving_replicas(C), 2);
}

#[test]
fn failing_one_collection_does_not_exclude_a_node_from_another() {
    let mut cluster = Cluster::of(5);
    cluster.fail_loads(|node, load| {
        load.collection == named(if node == "w5" { "events" } else { "cron" })
    });
    cluster.create("events", 32);
    cluster.run_for(100 * SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [8, 8, 8, 8, 0]);
    cluster.assert_explained(Subject::Node(name("w5")), "keeps failing loads of events");
    cluster.create("orders", 5);
    cluster.create("cron", 1);
    cluster.run_for(3 * SECOND);
    assert_eq!(cluster.counts(Kind::Owner), [9, 9, 9, 9, 2]);
}

#[test]
fn an_item_is_tried_on_a_node_that_is_in_back_off_for_everything() {
    let mut cluster = Cluster::of(3);
    cluster.fail_loads(|node, load| (node == "w3") != (load.collection == named("cron")));
    (0..4).for_each(|number| cluster.create(&format!("events{number}"), 9));
    cluster.run_for(100 * SECOND);
    cluster.assert_explained(Subject::Node(name("w3")), "keeps failing loads, and");
    cluster.create("cron", 1);
    cluster.run_for(SECOND);
    assert!(cluster.collection("cron").owner_route(0).is_some());
}

#[test]
fn an_item_is_tried_once_on_each_of_many_nodes_before_any_gets_a_second_try() {
    let mut cluster = Cluster::of(30);
    cluster.fail_loads(|_, _| true);
    cluster.create(C, 1);
    cluster.run_for(340 * SECOND);
    for round in cluster.placed.chunks(30).take(2) {
        let mut nodes = sorted(round.iter().map(|placed| &placed.to));
        nodes.dedup();
        assert_eq!(nodes.len(), 30);
    }
    assert!(cluster.placed[29].at < 30 * SECOND);
    assert!((60..70).contains(&cluster.placed.len()));
}

#[test]
fn a_segment_that_its_channel_s_nodes_all_fail_goes_to_another_channel_s() {
    let mut cluster = Cluster::of(8);
    cluster.set("balancer", "channel-level");
    cluster.serve(C, 2, 1, [10; 8]);
    let slots = cluster.collection(C).slots.iter();
    let own = slots.filter(|(item, _)| item.kind() == Kind::Segment && item.channel() == 0);
    let own: Vec<_> = own
        .map(|(_, slot)| cluster.name_of(slot.serving().unwrap().node))
        .collect();
    cluster.fail_loads(move |node, _| own.iter().any(|own| own == node));
    cluster.add_segments(C, [10; 2]);
    cluster.run_for(3 * SECOND);
    assert!(cluster.slots().all(|slot| slot.serving().is_some()));
}

/// w2 has failed every move to it, and w1 serves everything.
fn with_failed_moves(version: ClusterVersion) -> Cluster {
    let mut cluster = Cluster::at_version(version);
    cluster.join("w1");
    cluster.serve(C, 8, 1, []);
    cluster.fail_loads(|node, _| node == "w2");
    cluster.join("w2");
    cluster.run_for(600 * SECOND);
    assert!(failing(&cluster) > 0);
    cluster
}

#[test]
fn loads_stop_counting_as_failing_once_their_node_gets_no_work() {
    for version in [ClusterVersion::V1, ClusterVersion::V2] {
        for action in [NodeAction::Remove, NodeAction::Drain, NodeAction::Cordon] {
            let mut cluster = with_failed_moves(version);
            cluster.act("w2", action);
            cluster.settle();
            assert_eq!(failing(&cluster), 0);
            let sentences = cluster.explain(Subject::Collection(named(C)));
            assert!(!sentences.concat().contains("load failed"));
        }
    }
}

#[test]
fn failed_moves_are_forgotten_when_the_node_restarts_or_they_are_no_longer_tried() {
    let mut cluster = with_failed_moves(ClusterVersion::V2);
    cluster.fail_loads(|_, _| false);
    cluster.join("w2");
    cluster.run_for(SECOND);
    assert_eq!(failing(&cluster), 0);
    assert_eq!(cluster.counts(Kind::Owner), [4, 4]);

    let mut cluster = with_failed_moves(ClusterVersion::V2);
    cluster.pause_balance(None);
    cluster.run_for(400 * SECOND);
    assert_eq!(failing(&cluster), 0);
}

#[test]
fn version_1_keeps_its_record_of_failed_moves() {
    let mut cluster = with_failed_moves(ClusterVersion::V1);
    cluster.act("w2", NodeAction::Remove);
    cluster.run_for(400 * SECOND);
    assert!(cluster.slots().any(|slot| slot.failure.is_some()));
}

#[test]
fn balancing_pins_and_drains_spare_a_node_whose_owners_fail_after_the_grant() {
    let mut cluster = Cluster::of(2);
    cluster.create(C, 4);
    cluster.settle();
    cluster.fail_granted(|node, _| node == "w3");
    cluster.join("w3");
    let tries = |cluster: &Cluster| cluster.placed.iter().filter(|p| p.to == "w3").count();
    cluster.run_for(70 * SECOND);
    let balanced = tries(&cluster);
    assert!((1..=6).contains(&balanced), "{balanced}");

    cluster.drain("w1");
    cluster.run_for(SECOND);
    assert_eq!(tries(&cluster), balanced);
    assert_eq!(cluster.counts(Kind::Owner)[1], 4);

    // A pin is tried once, and ends when its channel goes elsewhere.
    cluster.pin(C, Selection::All, "w2", Some("w3"));
    cluster.run_for(10 * SECOND);
    assert_eq!(tries(&cluster), balanced + 4);
    assert_eq!(cluster.counts(Kind::Owner)[1], 4);
}

#[test]
fn a_new_leader_does_not_hold_old_failed_moves_against_a_node() {
    let mut cluster = Cluster::of(2);
    for collection in ["a", "b", "c"] {
        cluster.create(collection, 3);
    }
    cluster.settle();
    cluster.fail_loads(|node, _| node == "w3");
    cluster.join("w3");
    cluster.run_for(SECOND);
    let is_in_backoff = |cluster: &Cluster| {
        let sentences = cluster.explain(Subject::Node(name("w3")));
        sentences.concat().contains("keeps failing loads")
    };
    assert!(is_in_backoff(&cluster));

    cluster.pause_balance(None);
    cluster.fail_loads(|_, _| false);
    cluster.run_for(3 * SECOND);
    cluster.serve("d", 3, 1, [10; 6]);
    assert!(!cluster.holds_nothing("w3") && !is_in_backoff(&cluster));
    cluster.new_leader();
    cluster.decide_all();
    assert!(!is_in_backoff(&cluster));
}

#[test]
fn a_new_leader_moves_nothing_once_moves_that_had_failed_have_succeeded() {
    for seed in 0..12 {
        let (mut cluster, mut rng) = (Cluster::of(2), StdRng::seed_from_u64(seed));
        for (collection, replicas) in [("a", 2), ("b", 1), ("c", 1), ("d", 2)] {
            let sizes = Vec::from_iter((0..9).map(|_| rng.random_range(1..40_u64).pow(3)));
            cluster.create_loaded(collection, 1, replicas, sizes);
        }
        cluster.settle();
        cluster.fail_loads(|_, load| load.collection.to_string() == "c");
        cluster.join("w3");
        cluster.run_for(SECOND);
        cluster.fail_loads(|_, _| false);
        // The retries are due when the next node has the whole pool planned again.
        cluster.advance(35 * SECOND);
        cluster.join_as("w4", |spec| spec.capacity = 4);
        cluster.settle();
        cluster.new_leader();
        let placed = cluster.settle();
        assert!(placed.is_empty(), "with seed {seed}: {placed:?}");
    }
}

#[test]
fn other_collections_come_to_rest_beside_an_owner_that_fails_slowly() {
    let sizes = [(11, 1), (11, 1000), (10, 1), (3, 1), (3, 1000)];
    let cases = [false, true].map(|after_grant| sizes.map(|size| (after_grant, size)));
    for (after_grant, (others, round_items)) in cases.concat() {
        let is_failing = move |_: &str, load: &Load| {
            load.collection == named("failing") && load.token.is_some() == after_grant
        };
        let mut cluster = Cluster::of(2);
        cluster.planner = Planner::with_limits(Limits {
            round_items,
            ..Limits::default()
        });
        (0..others).for_each(|n| cluster.create(&format!("c{n}"), 1));
        cluster.settle();
        cluster.placed.clear();
        cluster.fail_loads(is_failing);
        cluster.fail_granted(is_failing);
        cluster.create("failing", 1);
        for _ in 0..8 {
            cluster.stall_loads(is_failing);
            // Each time, the periodic check has some collections balanced by themselves.
            (0..5).for_each(|_| cluster.run_for(10 * SECOND));
            cluster.stall_loads(|_, _| false);
            cluster.report();
        }
        let (moved, tried): (Vec<_>, Vec<_>) =
            (cluster.placed.iter()).partition(|placed| placed.from.is_some());
        assert!(tried.len() >= 4, "{tried:?}");
        assert!(
            moved.len() <= 2,
            "{after_grant}, {others}, {round_items}: {moved:?}"
        );
    }
}

#[test]
fn retries_that_never_start_leave_no_trace_in_the_totals() {
    let mut cluster = Cluster::of(1);
    cluster.create(C, 1);
    cluster.settle();
    cluster.set("max-loads-per-node", "2");
    let waiting_and_ignored = |cluster: &Cluster| {
        let state = cluster.planner_state();
        let service = state.of_collection(cluster.collection(C));
        let ignored = service
            .view()
            .ignored_weight(&Pool::Owners, cluster.id("w1"));
        (service.moves_waiting(), ignored)
    };
    let failing = named("failing");
    cluster.fail_loads(|_, _| true);
    cluster.create("failing", 12);
    cluster.run_for(Duration::ZERO);
    cluster.stall_loads(|_, _| true);
    cluster.run_for(10 * SECOND);
    let (waiting, ignored) = waiting_and_ignored(&cluster);
    assert!(waiting >= 10, "{}", cluster.dump());
    assert_eq!(ignored, 12);

    cluster.change(Change::DropCollection { name: failing });
    cluster.stall_loads(|_, _| false);
    cluster.settle();
    assert_eq!(waiting_and_ignored(&cluster), (0, 0));
}
