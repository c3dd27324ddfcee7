//! A node that restarts within its grace period keeps its place.

use std::collections::BTreeMap;

use super::cluster::*;
use crate::model::change::{Change, LoadEdit, NodeAction, Selection};
use crate::model::{Kind, Properties};
use crate::plan::Subject;
use crate::state::placement::{CollectionId, Item, NodeId, Pin, Reason};

fn layout(cluster: &Cluster) -> BTreeMap<(CollectionId, Item), (NodeId, Option<Pin>)> {
    let collections = cluster.placement.collections.values();
    let slots = collections.flat_map(|c| c.slots.iter().map(move |slot| (c.id(), slot)));
    slots
        .map(|(id, (&item, slot))| {
            assert_eq!(slot.home, None, "{item:?}");
            ((id, item), (slot.serving().unwrap().node, slot.pin))
        })
        .collect()
}

fn serving(nodes: usize, replicas: u32) -> Cluster {
    let mut cluster = Cluster::of(nodes);
    cluster.serve(C, 11, replicas, (1..=33).map(|n| n * 7 % 20 + 10));
    cluster.placed.clear();
    cluster
}

fn come_back(cluster: &mut Cluster, node: &str) {
    let same = cluster.placement.node_record(node).unwrap().spec.clone();
    cluster.join_as(node, |spec| *spec = same);
    cluster.settle();
    assert_eq!(
        cluster.planner_state().node_blockers(cluster.id(node)),
        [""; 0]
    );
}

fn set_owners_to_wait(cluster: &mut Cluster) {
    cluster.change(Change::AlterCollection {
        name: named(C),
        edit: LoadEdit::default(),
        properties: Properties {
            waits_on_restart: Some(true),
            ..Properties::default()
        },
    });
}

#[test]
fn two_rolls_in_any_order_end_where_they_began_even_under_new_leaders() {
    for (nodes, replicas) in [(3, 1), (3, 2), (5, 2), (4, 3), (3, 3)] {
        for failovers in [false, true] {
            let mut cluster = serving(nodes, replicas);
            cluster.create("owners", 7);
            cluster.settle();
            let before = layout(&cluster);
            for number in (1..=nodes).chain((1..=nodes).rev()) {
                let node = &format!("w{number}");
                cluster.placed.clear();
                cluster.permit(&[node.as_str()]).unwrap();
                cluster.take_down(node);
                if failovers {
                    cluster.new_leader();
                    cluster.run_until_idle();
                }
                let copied = cluster.placed.iter().filter(|p| !p.item.is_owner());
                assert_eq!(copied.count() > 0, replicas == 1);
                assert_reason(&cluster.placed, Reason::Drain);
                assert_reason(
                    &{
                        cluster.join(node);
                        cluster.settle()
                    },
                    Reason::Return,
                );
                assert_eq!(layout(&cluster), before);
            }
        }
    }
}

#[test]
fn nodes_that_restart_together_move_each_owner_away_and_back_only() {
    let mut cluster = serving(6, 1);
    let before = layout(&cluster);
    cluster.set_max_unavailable("2");
    cluster.permit(&["w1", "w2"]).unwrap();
    cluster.each(["w1", "w2"], Cluster::take_down);
    cluster.each(["w2", "w1"], come_back);
    for channel in 0..11 {
        let moves = cluster
            .placed
            .iter()
            .filter(|p| p.item == Item::Owner { channel });
        assert!(matches!(moves.count(), 0 | 2));
    }
    assert_eq!(layout(&cluster), before);
}

#[test]
fn a_node_with_a_permit_takes_what_the_others_have_no_room_for() {
    // With the larger limit, w3 has room for some of what w1 holds.
    for max_rows in [0, 50] {
        let mut cluster = Cluster::of(2);
        cluster.join_as("w3", |spec| spec.max_rows = Some(max_rows));
        cluster.serve(C, 1, 1, [10; 12]);
        cluster.permit(&["w2"]).unwrap();
        cluster.take_down("w1");
        assert_eq!(cluster.rows(), [120 - max_rows, max_rows]);
    }
}

#[test]
fn an_item_keeps_its_first_home_through_the_restart_of_its_stand_in() {
    let mut cluster = serving(3, 1);
    let before = layout(&cluster);
    cluster.each(["w1", "w2"], Cluster::take_down);
    cluster.each(["w1", "w2"], come_back);
    assert_eq!(layout(&cluster), before);
}

#[test]
fn a_pinned_reader_that_is_loading_at_home_is_not_sent_to_a_streaming_node() {
    let mut cluster = Cluster::of(2);
    cluster.join_streaming("s1");
    cluster.serve(C, 1, 1, [10]);
    cluster.pin(C, Selection::Reader(0), "s1", Some("w1"));
    cluster.settle();
    let before = layout(&cluster);
    cluster.take_down("w1");
    cluster.placed.clear();
    cluster.stall_loads(|node, _| node == "w1");
    cluster.join("w1");
    cluster.run_until_idle();
    // It checks every item again.
    cluster.new_leader();
    cluster.run_until_idle();
    cluster.stall_loads(|_, _| false);
    cluster.settle();
    assert_reason(&cluster.placed, Reason::Return);
    assert_eq!(layout(&cluster), before);
}

#[test]
fn a_reader_whose_replica_gains_a_streaming_node_during_a_restart_comes_to_rest_there() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 2, 1, [10; 2]);
    assert_eq!(cluster.placement.totals(cluster.id("w1")).readers, 1);
    cluster.take_down("w1");
    cluster.join_streaming("s1");
    cluster.run_until_idle();
    cluster.stall_loads(|node, _| node == "w1");
    cluster.join("w1");
    cluster.run_until_idle();
    // It checks every item again.
    cluster.new_leader();
    cluster.run_until_idle();
    cluster.stall_loads(|_, _| false);
    cluster.settle();
    assert_eq!(cluster.placement.totals(cluster.id("s1")).readers, 2);
}

#[test]
fn owners_that_wait_have_no_node_until_theirs_is_back() {
    let mut cluster = serving(4, 2);
    set_owners_to_wait(&mut cluster);
    let before = layout(&cluster);
    cluster.take_down("w2");
    assert!(cluster.placed.is_empty(), "{:?}", cluster.placed);
    cluster.assert_blocked_by("waits for w2 to restart");
    cluster.assert_explained(Subject::Node(name("w2")), "its share is reserved");
    come_back(&mut cluster, "w2");
    assert_eq!(layout(&cluster), before);
}

#[test]
fn the_end_of_the_grace_period_is_an_ordinary_death() {
    let mut cluster = serving(5, 2);
    set_owners_to_wait(&mut cluster);
    cluster.take_down("w1");
    cluster.end_countdowns();
    cluster.settle();
    assert_converged(&cluster.placement, true);
    assert!(cluster.slots().all(|slot| slot.home.is_none()));
}

/// w1 is back late in a long grace period, and takes one load at a time. The first has yet to end when the period does.
fn outlast_the_grace_period(cluster: &mut Cluster) {
    cluster.set("max-loads-per-node", "1");
    cluster.take_down("w1");
    (0..20).for_each(|_| cluster.run_for(60 * SECOND));
    cluster.stall_loads(|node, _| node == "w1");
    cluster.join("w1");
    cluster.run_until_idle();
    cluster.end_countdowns();
    cluster.placed.clear();
}

#[test]
fn a_node_that_is_back_in_time_keeps_its_share_although_its_loads_outlast_the_grace_period() {
    for failover in [false, true] {
        let mut cluster = Cluster::of(3);
        cluster.each(["a", "b", "c"], |cluster, name| cluster.create(name, 4));
        cluster.settle();
        // With the pins, the totals are uneven in another way at each step of the return.
        for from in ["w2", "w3"] {
            cluster.pin("c", Selection::All, from, Some("w1"));
        }
        cluster.settle();
        let before = layout(&cluster);
        outlast_the_grace_period(&mut cluster);
        if failover {
            cluster.new_leader();
        }
        cluster.run_for(SECOND);
        cluster.assert_explained(Subject::Node(name("w1")), "its share is reserved");
        for _ in 0..30 {
            cluster.run_for(20 * SECOND);
            cluster.stall_loads(|_, _| false);
            cluster.report();
            cluster.stall_loads(|node, _| node == "w1");
        }
        cluster.settle();
        assert_reason(&cluster.placed, Reason::Return);
        assert_eq!(layout(&cluster), before);
    }
}

#[test]
fn past_its_grace_period_a_node_that_hangs_crashes_or_fails_stops_holding_up_balancing() {
    type Trouble = fn(&mut Cluster);
    let hangs: Trouble = |cluster| cluster.run_for(900 * SECOND);
    let crashes: Trouble = |cluster| cluster.join("w1");
    let fails: Trouble = |cluster| {
        cluster.fail_loads(|node, _| node == "w1");
        cluster.stall_loads(|_, _| false);
    };
    let fails_after_grant: Trouble = |cluster| {
        cluster.fail_granted(|node, _| node == "w1");
        cluster.stall_loads(|_, _| false);
    };
    for trouble in [hangs, crashes, fails, fails_after_grant] {
        let mut cluster = serving(3, 1);
        outlast_the_grace_period(&mut cluster);
        // A collection is not balanced while one of its own moves hangs, so this needs another.
        cluster.cordon("w1");
        cluster.create("other", 8);
        cluster.run_until_idle();
        cluster.join("w4");
        cluster.run_for(30 * SECOND);
        assert!(cluster.holds_nothing("w4"));
        trouble(&mut cluster);
        cluster.run_for(30 * SECOND);
        let balanced = |placed: &Placed| placed.reason == Reason::Balance;
        assert!(cluster.placed.iter().any(balanced), "{}", cluster.dump());
    }
}

#[test]
fn a_replica_that_waits_is_rebuilt_as_soon_as_no_other_is_complete() {
    let mut cluster = serving(4, 2);
    cluster.take_down("w1");
    let w1 = cluster.id("w1");
    let other = cluster
        .replicas()
        .find(|r| !r.contains(w1))
        .unwrap()
        .nodes();
    for node in other.iter() {
        cluster.kill(&cluster.name_of(node));
    }
    cluster.run_until_idle();
    assert_eq!(cluster.serving_replicas(C), 1, "{}", cluster.dump());
}

#[test]
fn a_pin_outlasts_a_restart() {
    let mut cluster = serving(3, 1);
    cluster.pin(C, Selection::All, "w1", Some("w2"));
    cluster.settle();
    let before = layout(&cluster);
    cluster.take_down("w2");
    come_back(&mut cluster, "w2");
    assert_eq!(layout(&cluster), before);
}

#[test]
fn a_cordoned_node_gets_back_what_it_held_and_a_drained_one_does_not() {
    for (nodes, replicas) in [(3, 1), (3, 2), (4, 2)] {
        let mut cluster = serving(nodes, replicas);
        let before = layout(&cluster);
        for node in (1..=nodes).map(|number| format!("w{number}")) {
            cluster.cordon(&node);
            cluster.take_down(&node);
            come_back(&mut cluster, &node);
            assert_eq!(layout(&cluster), before);
            cluster.act(&node, NodeAction::Uncordon);
            cluster.settle();
        }
        cluster.take_down("w1");
        cluster.drain("w1");
        come_back(&mut cluster, "w1");
        assert!(cluster.holds_nothing("w1"));
    }
}

#[test]
fn a_restarting_node_keeps_its_place_in_its_group() {
    let mut cluster = Cluster::of(4);
    cluster.fill_group("hot", &[1, 2]);
    cluster.settle();
    cluster.take_down("w1");
    come_back(&mut cluster, "w1");
    assert_eq!(
        cluster.placement.node_record("w1").unwrap().group,
        Some(name("hot"))
    );
    assert_eq!(cluster.group_size("hot"), 2);
}

#[test]
fn the_readers_of_ordinary_nodes_are_not_balanced_while_they_stand_in_for_a_streaming_node() {
    let mut cluster = Cluster::of(1);
    cluster.join_streaming("s1");
    cluster.serve(C, 6, 1, [10; 6]);
    cluster.take_down("s1");
    assert_eq!(cluster.placement.totals(cluster.id("w1")).readers, 6);
    cluster.placed.clear();
    cluster.join("w2");
    cluster.run_for(60 * SECOND);
    assert!(
        moves(&cluster.placed, Kind::Reader).is_empty(),
        "{:?}",
        cluster.placed
    );
    assert!(!moves(&cluster.placed, Kind::Segment).is_empty());
    come_back(&mut cluster, "s1");
    assert_eq!(moves(&cluster.placed, Kind::Reader).len(), 6);
}

#[test]
fn streaming_nodes_are_not_balanced_while_they_stand_in_for_an_ordinary_node() {
    for (pinned, new_leader) in [(true, false), (true, true), (false, false)] {
        let mut cluster = Cluster::of(2);
        cluster.join_streaming("s1");
        cluster.serve(C, 6, 1, [10; 6]);
        if pinned {
            cluster.pin(C, Selection::Reader(0), "s1", Some("w1"));
            cluster.settle();
        }
        cluster.take_down("w1");
        if new_leader {
            cluster.new_leader();
        }
        cluster.placed.clear();
        cluster.join_streaming("s2");
        cluster.run_for(60 * SECOND);
        let moved = moves(&cluster.placed, Kind::Reader);
        assert_eq!(moved.is_empty(), pinned, "{moved:?}");
        come_back(&mut cluster, "w1");
        assert!(cluster.placement.totals(cluster.id("s2")).readers > 0);
    }
}

#[test]
fn readers_on_streaming_nodes_end_where_they_began() {
    let mut cluster = Cluster::of(2);
    cluster.each(["s1", "s2", "s3", "s4"], Cluster::join_streaming);
    cluster.serve(C, 12, 2, [10; 12]);
    let before = layout(&cluster);
    for node in ["s3", "w1", "s1", "s4", "w2", "s2"] {
        cluster.take_down(node);
        come_back(&mut cluster, node);
        assert_eq!(layout(&cluster), before);
    }
}

#[test]
fn restarts_that_the_planner_never_sees_stopping_are_no_crashes() {
    let mut cluster = serving(3, 2);
    for _ in 0..5 {
        cluster.stop_for_restart("w1");
        cluster.join("w1");
        cluster.decide_all();
        cluster.run_for(SECOND);
        assert_eq!(cluster.blockers(), [""; 0]);
    }
    assert!(cluster.counts(Kind::Owner)[0] > 0);
}

#[test]
fn a_roll_over_zones_keeps_the_deal_and_copies_nothing() {
    for (nodes, zones, replicas) in [(3, 3, 2), (6, 3, 2), (4, 2, 2), (5, 2, 3)] {
        let mut cluster = Cluster::of(0);
        cluster.set("spread-by", "zone");
        for number in 1..=nodes {
            let label = ("zone".to_owned(), format!("z{}", number % zones));
            cluster.join_as(&format!("w{number}"), |spec| spec.labels.extend([label]));
        }
        cluster.serve(C, 7, replicas, [10; 21]);
        let before = layout(&cluster);
        for node in (1..=nodes).map(|number| format!("w{number}")) {
            cluster.placed.clear();
            cluster.take_down(&node);
            let copied = cluster.placed.iter().find(|placed| !placed.item.is_owner());
            assert!(
                copied.is_none(),
                "{copied:?} of {nodes}: {}",
                cluster.dump()
            );
            come_back(&mut cluster, &node);
            assert_eq!(layout(&cluster), before);
        }
    }
}

/// w1 is back with a version whose owners fail after the grant. Returns the layout from before.
fn roll_badly(cluster: &mut Cluster) -> BTreeMap<(CollectionId, Item), (NodeId, Option<Pin>)> {
    let before = layout(cluster);
    cluster.permit(&["w1"]).unwrap();
    cluster.take_down("w1");
    cluster.fail_granted(|node, _| node == "w1");
    cluster.placed.clear();
    cluster.join("w1");
    before
}

#[test]
fn owners_that_fail_at_home_after_the_grant_back_off_give_up_and_return_to_a_good_version() {
    for channels in [3, 12] {
        let mut cluster = Cluster::of(3);
        cluster.serve(C, channels, 1, [10; 12]);
        let before = roll_badly(&mut cluster);
        let returns = |cluster: &Cluster| {
            let owners = cluster.placed.iter().filter(|p| p.item.is_owner());
            owners.filter(|p| p.reason == Reason::Return).count()
        };
        cluster.run_for(20 * SECOND);
        let share = channels as usize / 3;
        assert!((1..=4 * share).contains(&returns(&cluster)));
        assert_eq!(cluster.counts(Kind::Owner)[0], 0);
        cluster.assert_explained(Subject::Node(name("w1")), "keeps failing loads of");
        assert!(cluster.permit(&["w2"]).is_err());

        cluster.run_for(600 * SECOND);
        cluster.placed.clear();
        cluster.run_for(3600 * SECOND);
        assert_eq!(returns(&cluster), 0);
        assert!(cluster.permit(&["w2"]).is_err());

        cluster.take_down("w1");
        cluster.fail_granted(|_, _| false);
        come_back(&mut cluster, "w1");
        assert_eq!(layout(&cluster), before);
    }
}

#[test]
fn owners_go_home_by_themselves_once_they_stop_failing_there() {
    let mut cluster = serving(3, 1);
    let before = roll_badly(&mut cluster);
    cluster.run_for(20 * SECOND);
    cluster.fail_granted(|_, _| false);
    cluster.run_for(20 * SECOND);
    assert_eq!(layout(&cluster), before);
}
