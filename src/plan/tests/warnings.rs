//! Warnings and explanations for a change, a replica or a stop that can't take full effect.

use super::cluster::*;
use crate::model::Checker;
use crate::model::change::Change;
use crate::model::change::NodeAction::{Drain, Uncordon, Undrain};
use crate::plan::{Outage, Subject, warnings, why_replica_waits};

/// What a dry run of draining w1 says would be left waiting.
fn left_waiting(cluster: &Cluster) -> String {
    let drain = node_change("w1", Drain);
    cluster.dry_run(drain).undone.join("\n")
}

fn why_waiting(cluster: &Cluster) -> Option<String> {
    let collection = cluster.collection(C);
    let replica = collection.replicas.values().next().unwrap();
    why_replica_waits(&cluster.placement, collection, replica)
}

#[test]
fn a_dry_run_says_what_would_be_left_waiting_and_not_what_waits_anyway() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 2, 1, [10; 2]);
    cluster.set_group("empty", bounds(0, 0));
    cluster.create("stuck", 1);
    cluster.load("stuck", 1, &["empty"]);
    cluster.run_until_idle();
    assert_eq!(left_waiting(&cluster), "");
    cluster.drain("w2");
    cluster.run_until_idle();
    let text = left_waiting(&cluster);
    for words in [
        "c: the owner of channel 0 has to leave w1: no other node with the role data",
        "c: segment s0 in replica 1 has to leave w1",
    ] {
        assert!(text.contains(words), "{text}");
    }
    assert!(!text.contains("group empty"), "{text}");
}

#[test]
fn a_change_that_cannot_have_its_effect_gets_a_warning_with_the_cause() {
    let mut cluster = Cluster::of(4);
    cluster.serve(C, 8, 1, []);
    let text = |cluster: &Cluster, change| warnings(&cluster.placement, &change).concat();
    let hot = |requests| Change::SetGroup {
        name: name("hot"),
        group: bounds(requests, requests),
    };
    for change in [
        node_change("w1", Drain),
        node_change("w1", Undrain),
        Change::ResumeBalance,
        hot(4),
    ] {
        assert_eq!(text(&cluster, change), "");
    }

    cluster.kill("w2");
    cluster.cordon("w3");
    cluster.drain("w4");
    cluster.pause_balance(None);
    cluster.set_checker(Checker::Balance, false);
    for (change, words) in [
        (node_change("w1", Drain), "w1 can't be emptied"),
        (node_change("w2", Undrain), "w2 is down"),
        (node_change("w2", Uncordon), "w2 is down"),
        (node_change("w3", Undrain), "w3 is cordoned"),
        (node_change("w4", Uncordon), "w4 is drained"),
        (node_change("w4", Undrain), "balancing is paused"),
        (Change::ResumeBalance, "checker enable balance"),
        (hot(4), "group hot gets 2 of the 4 nodes"),
    ] {
        let text = text(&cluster, change);
        assert!(text.contains(words), "no {words:?} in {text:?}");
    }
}

#[test]
fn a_replica_with_only_cordoned_nodes_waits_and_says_why() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 2, 1, [10; 4]);
    cluster.cordon("w1");
    cluster.kill("w2");
    cluster.run_until_idle();
    let cause = "all its nodes are cordoned (w1)";
    assert!(why_waiting(&cluster).unwrap().contains(cause));
    cluster.assert_explained(Subject::Collection(named(C)), cause);
    cluster.act("w1", Uncordon);
    assert_eq!(why_waiting(&cluster), None);
}

#[test]
fn a_replica_waits_once_all_that_it_lacks_fits_nowhere() {
    let mut cluster = Cluster::of(0);
    cluster.join_as("w1", |spec| spec.max_rows = Some(50));
    cluster.create_loaded(C, 1, 1, [10, 100]);
    cluster.decide_all();
    assert_eq!(why_waiting(&cluster), None);
    cluster.run_until_idle();
    let why = why_waiting(&cluster).unwrap();
    assert!(why.contains("100 rows fits under no"));
}

#[test]
fn a_node_is_draining_until_it_is_empty_and_then_drained() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 2, 1, []);
    cluster.drain("w1");
    cluster.decide_all();
    cluster.assert_explained(Subject::Node(name("w1")), "w1 is draining");
    cluster.settle();
    cluster.assert_explained(Subject::Node(name("w1")), "w1 is drained");
}

#[test]
fn a_stop_costs_only_the_routes_that_no_other_replica_has() {
    for (nodes, owners, routes) in [(1, 4, 4), (2, 2, 0)] {
        let mut cluster = Cluster::of(nodes);
        cluster.serve(C, 4, nodes as u32, [10; 4]);
        let outage = cluster.planner_state().outage_without(cluster.id("w1"));
        assert_eq!(outage, Outage { owners, routes });
    }
}
