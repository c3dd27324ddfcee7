//! Replicas that change while they serve. The harness checks that no route is ever lost.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::cluster::*;
use crate::model::change::Change;
use crate::model::{Kind, ReplicaId, STREAMING_LABEL};
use crate::plan::Subject;
use crate::state::placement::{Fact, Item, Reason};

fn serving(nodes: usize, replicas: u32) -> Cluster {
    let mut cluster = Cluster::of(nodes);
    cluster.serve(C, 4, replicas, 1..=12);
    cluster
}

/// Settles with a new leader after every decision.
fn settle_through_failovers(cluster: &mut Cluster) {
    for _ in 0..30 {
        cluster.new_leader();
        cluster.decide();
        cluster.report();
        cluster.run_for(2 * SECOND);
    }
    cluster.settle();
}

#[test]
fn one_to_three_to_two_replicas_by_each_of_the_four_ways() {
    let ways: [fn(u32) -> Change; 4] = [
        |count| load_change(C, Some(count), &[]),
        |count| Change::AlterCollection {
            name: named(C),
            edit: config(Some(count), &[]),
            properties: Default::default(),
        },
        |count| Change::AlterDatabase {
            name: name("default"),
            edit: config(Some(count), &[]),
        },
        |count| Change::Configure {
            settings: vec![crate::model::Setting::Replicas(count)],
        },
    ];
    for way in ways {
        let mut cluster = Cluster::of(6);
        cluster.create(C, 4);
        cluster.add_segments(C, 1..=12);
        cluster.change(load_change(C, None, &[]));
        for count in [1, 3, 2] {
            cluster.change(way(count));
            settle_through_failovers(&mut cluster);
            assert_eq!(cluster.serving_replicas(C), count as usize);
            for replica in cluster.replicas() {
                assert_eq!(replica.rw.len(), 6 / count as usize);
            }
        }
    }
}

#[test]
fn five_replicas_on_three_nodes_serve_three_and_complete_when_two_join() {
    let mut cluster = serving(3, 1);
    cluster.load(C, 5, &[]);
    cluster.run_until_idle();
    assert_eq!(cluster.serving_replicas(C), 3);
    cluster.assert_blocked_by(
        "replica 5 is waiting for nodes: group default has nodes for 3 of its 5 replicas",
    );
    cluster.each(["w4", "w5"], Cluster::join);
    cluster.settle();
    assert_eq!(cluster.serving_replicas(C), 5);
}

#[test]
fn the_least_ready_replica_is_the_one_to_retire() {
    let mut cluster = Cluster::of(3);
    cluster.stall_loads(|node, load| node == "w2" && load.kind == Kind::Segment);
    cluster.create_loaded(C, 2, 3, 1..=4);
    cluster.run_until_idle();
    cluster.load(C, 2, &[]);
    cluster.decide();
    let retiring = Vec::from_iter(cluster.replicas().filter(|replica| replica.retiring));
    assert!(retiring.len() == 1 && retiring[0].contains(cluster.id("w2")));
}

#[test]
fn two_replicas_swap_their_only_nodes() {
    let mut cluster = Cluster::of(0);
    cluster.fill_group("a", &[1]);
    cluster.fill_group("b", &[2]);
    cluster.create(C, 2);
    cluster.add_segments(C, 1..=6);
    cluster.load(C, 2, &["a", "b"]);
    cluster.settle();
    cluster.fill_group("a", &[2]);
    cluster.fill_group("b", &[1]);
    settle_through_failovers(&mut cluster);
    let first = &cluster.collection(C).replicas[&ReplicaId(1)];
    assert!(first.rw.contains(cluster.id("w2")));
    assert_eq!(cluster.serving_replicas(C), 2);
}

#[test]
fn all_replicas_move_to_other_groups() {
    let mut cluster = serving(3, 3);
    cluster.fill_group("a", &[4, 5]);
    cluster.fill_group("b", &[6]);
    cluster.load(C, 3, &["a", "a", "b"]);
    while cluster.decide() | cluster.report() {
        assert_eq!(cluster.serving_replicas(C), 3);
    }
    cluster.settle();
    assert_eq!(cluster.counts(Kind::Segment), [0, 0, 0, 12, 12, 12]);
}

#[test]
fn a_rolling_restart_keeps_a_route_whatever_the_replica_count() {
    for replicas in 1..=3 {
        let mut cluster = serving(3, replicas);
        for node in ["w1", "w2", "w3"] {
            let id = cluster.id(node);
            cluster.stop(node);
            // The next node is stopped as soon as this one is back, before anything has settled.
            for _ in 0..100 {
                cluster.decide_all();
                assert!(!cluster.planner_state().is_stranded(id));
                cluster.report();
                cluster.advance(Duration::from_millis(500));
                if cluster.holds_nothing(node) {
                    break;
                }
            }
            assert!(cluster.holds_nothing(node), "{replicas} replicas");
            cluster.kill(node);
            cluster.join(node);
        }
        cluster.settle();
        assert_eq!(cluster.serving_replicas(C), replicas as usize);
    }
}

#[test]
fn a_drain_waits_for_a_node_that_a_sibling_can_free() {
    let mut cluster = serving(3, 2);
    let alone = cluster.replicas().find(|replica| replica.rw.len() == 1);
    let alone = alone.unwrap().rw.iter().next().unwrap();
    cluster.drain(&cluster.name_of(alone));
    for _ in 0..20 {
        cluster.decide_all();
        assert_eq!(cluster.serving_replicas(C), 2);
        cluster.report();
        cluster.advance(SECOND);
    }
    assert_eq!(cluster.blockers(), [""; 0]);
}

#[test]
fn when_every_node_drains_one_replica_stays_and_its_node_is_stranded() {
    let mut cluster = serving(3, 3);
    cluster.each(["w1", "w2", "w3"], Cluster::drain);
    cluster.run_until_idle();
    assert_eq!(cluster.serving_replicas(C), 1);
    let stranded = |cluster: &Cluster| {
        let (state, nodes) = (cluster.planner_state(), cluster.nodes_up());
        nodes.filter(|node| state.is_stranded(node.id)).count()
    };
    assert_eq!(stranded(&cluster), 3);
    cluster.join("w4");
    cluster.decide_all();
    assert_eq!(stranded(&cluster), 0);
    cluster.run_until_idle();
    assert_eq!(["w1", "w2", "w3"].map(|node| cluster.held(node)), [0; 3]);
}

#[test]
fn undraining_in_time_takes_the_node_back_with_what_it_still_has() {
    let mut cluster = serving(2, 1);
    cluster.set("max-loads-per-node", "1");
    cluster.drain("w1");
    cluster.decide_all();
    cluster.undrain("w1");
    assert!(cluster.settle().len() <= 1);
    assert_eq!(cluster.collection(C).replicas[&ReplicaId(1)].rw.len(), 2);
}

#[test]
fn readers_go_to_the_streaming_owner_then_to_ordinary_nodes_and_back() {
    let mut cluster = Cluster::of(0);
    ["w1", "w2"]
        .into_iter()
        .for_each(|node| cluster.join_as(node, |spec| spec.roles.data = false));
    cluster.each(["s1", "s2"], Cluster::join_streaming);
    cluster.serve(C, 6, 1, 1..=8);
    assert_reason(&cluster.placed, Reason::Unplaced);
    let assert_with_owners = |cluster: &Cluster| {
        let collection = cluster.collection(C);
        for channel in 0..6 {
            let route = collection.complete_route(ReplicaId(1), channel).unwrap();
            assert_eq!(route.reader, collection.owner_route(channel).unwrap().0);
        }
        assert_eq!(cluster.counts(Kind::Segment)[2..], [0, 0]);
    };
    assert_with_owners(&cluster);

    cluster.each(["s1", "s2"], Cluster::drain);
    cluster.run_until_idle();
    assert_eq!(cluster.counts(Kind::Reader), [3, 3, 0, 0]);
    cluster.each(["s1", "s2"], Cluster::undrain);
    cluster.settle();
    assert_with_owners(&cluster);
}

#[test]
fn a_node_that_becomes_a_streaming_node_gives_up_its_segments_and_takes_the_readers() {
    let mut cluster = serving(3, 1);
    cluster.label("w1", STREAMING_LABEL, Some(""));
    cluster.settle();
    assert_eq!(cluster.counts(Kind::Reader), [4, 0, 0]);
    assert_eq!(cluster.counts(Kind::Segment)[0], 0);
    cluster.label("w1", STREAMING_LABEL, None);
    cluster.settle();
    assert_eq!(sorted(cluster.counts(Kind::Reader)), [1, 1, 2]);
}

#[test]
fn returning_nodes_rejoin_their_replicas_and_their_copies_are_adopted() {
    let mut cluster = serving(5, 2);
    let before = cluster.placement.clone();
    cluster.each(["w1", "w2", "w3", "w4", "w5"], Cluster::kill);
    cluster.run_until_idle();
    for node in before.nodes.values() {
        let spec = Box::new(node.spec.clone());
        cluster.observe(Fact::Registered {
            spec,
            incarnation: node.incarnation,
            stopping: false,
            opens_window: true,
        });
        let copies: BTreeSet<_> = before
            .held_by(node.id)
            .filter(|(_, held)| !held.item.is_owner())
            .map(|(id, _)| id)
            .collect();
        cluster.seen.orphans.insert(node.id, Arc::new(copies));
        assert!(cluster.plan().orphans_done.is_empty());
    }
    cluster.observe(Fact::WindowClosed);
    let known = cluster.placed.len();
    loop {
        let plan = cluster.plan();
        plan.decision
            .into_iter()
            .for_each(|decision| cluster.apply(decision));
        if !plan.orphans_done.is_empty() {
            break;
        }
    }
    assert_eq!(cluster.serving_replicas(C), 2);
    cluster.seen.orphans.clear();
    cluster.settle();
    assert!(
        cluster.placed[known..]
            .iter()
            .all(|placed| matches!(placed.item, Item::Owner { .. }))
    );
}

#[test]
fn a_shortage_gets_a_warning_only_if_the_groups_will_not_fill_it() {
    let mut cluster = Cluster::of(3);
    cluster.create(C, 1);
    let warnings = |cluster: &mut Cluster, replicas, group| {
        let changed = cluster.try_change(load_change(C, Some(replicas), &[group]));
        changed.unwrap().len()
    };
    // No node has joined a group yet.
    assert_eq!(warnings(&mut cluster, 4, "default"), 1);
    assert_eq!(warnings(&mut cluster, 3, "default"), 0);
    cluster.settle();
    cluster.set_group("a", bounds(2, 3));
    assert_eq!(warnings(&mut cluster, 3, "a"), 1);
    assert_eq!(warnings(&mut cluster, 2, "a"), 0);
    cluster.settle();
    assert_eq!(cluster.serving_replicas(C), 2);
}

#[test]
fn a_cordoned_node_is_surplus_only_if_its_replica_can_keep_no_other() {
    let mut cluster = serving(3, 1);
    cluster.cordon("w1");
    let held = cluster.placement.totals(cluster.id("w1"));
    cluster.load(C, 2, &[]);
    cluster.settle();
    assert_eq!(cluster.placement.totals(cluster.id("w1")), held);
    assert_eq!(cluster.serving_replicas(C), 2);
    cluster.load(C, 3, &[]);
    cluster.run_until_idle();
    assert_eq!(cluster.serving_replicas(C), 2);
}

#[test]
fn a_replica_left_with_only_a_cordoned_node_gets_the_spare_node_of_another_replica() {
    for dies in [false, true] {
        let mut cluster = serving(4, 2);
        let before = cluster.collection(C).replicas.clone();
        let nodes = before[&ReplicaId(1)].rw.iter();
        let nodes: Vec<_> = nodes.map(|node| cluster.name_of(node)).collect();
        cluster.cordon(&nodes[0]);
        cluster.settle();
        assert_eq!(cluster.collection(C).replicas, before);

        if dies {
            cluster.kill(&nodes[1]);
        } else {
            cluster.drain(&nodes[1]);
        }
        for _ in 0..20 {
            cluster.decide_all();
            assert!(dies || cluster.serving_replicas(C) == 2);
            cluster.report();
            cluster.advance(SECOND);
        }
        cluster.settle();
        assert_eq!(cluster.serving_replicas(C), 2);
        assert!(cluster.holds_nothing(&nodes[1]) && !cluster.holds_nothing(&nodes[0]));
    }
}

#[test]
fn a_drain_says_that_it_waits_for_a_sibling_s_load_and_goes_on_if_that_hangs() {
    let mut cluster = Cluster::of(3);
    cluster.stall_loads(|node, load| node == "w2" && load.kind == Kind::Segment);
    cluster.create_loaded(C, 2, 3, 1..=4);
    cluster.run_until_idle();
    cluster.drain("w1");
    cluster.run_until_idle();
    assert_eq!(cluster.serving_replicas(C), 2);
    cluster.assert_explained(Subject::Node(name("w1")), "is loading or releasing");

    for _ in 0..20 {
        cluster.run_for(60 * SECOND);
    }
    assert!(cluster.holds_nothing("w1"));
    assert_eq!(cluster.serving_replicas(C), 1);
}
