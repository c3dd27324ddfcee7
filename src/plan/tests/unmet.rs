//! What is said of a change, a replica or a stop that can't have its way.

use super::cluster::*;
use crate::model::Checker;
use crate::model::change::{Change, NodeAction};
use crate::plan::{Outage, Subject, dry_run, warnings, why_replica_waits};

fn on(node: &str, action: NodeAction) -> Change {
    Change::Node {
        name: name(node),
        action,
    }
}

fn undone(cluster: &Cluster, change: Change) -> String {
    let mut after = cluster.placement.clone();
    after.change(0, change).unwrap();
    dry_run(&cluster.placement, &after, 0).undone.join("\n")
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
    cluster.rest();
    assert_eq!(undone(&cluster, on("w1", NodeAction::Drain)), "");
    cluster.act("w2", NodeAction::Drain);
    cluster.rest();
    let said = undone(&cluster, on("w1", NodeAction::Drain));
    for words in [
        "c: the owner of channel 0 has to leave w1: no other node with the role data",
        "c: segment s0 in replica 1 has to leave w1",
    ] {
        assert!(said.contains(words), "{said}");
    }
    assert!(!said.contains("group empty"), "{said}");
}

#[test]
fn a_change_that_cannot_have_its_effect_gets_a_warning_with_the_cause() {
    let mut cluster = Cluster::of(4);
    cluster.serve(C, 8, 1, []);
    let said = |cluster: &Cluster, change| warnings(&cluster.placement, &change).concat();
    let hot = |requests| Change::SetGroup {
        name: name("hot"),
        group: bounds(requests, requests),
    };
    for change in [
        on("w1", NodeAction::Drain),
        on("w1", NodeAction::Undrain),
        Change::ResumeBalance,
        hot(4),
    ] {
        assert_eq!(said(&cluster, change), "");
    }

    cluster.kill("w2");
    cluster.act("w3", NodeAction::Cordon);
    cluster.act("w4", NodeAction::Drain);
    cluster.change(Change::PauseBalance { for_ms: None });
    cluster.change(Change::SetChecker {
        checker: Checker::Balance,
        enabled: false,
    });
    for (change, words) in [
        (on("w1", NodeAction::Drain), "w1 can't be emptied"),
        (on("w2", NodeAction::Undrain), "w2 is down"),
        (on("w2", NodeAction::Uncordon), "w2 is down"),
        (on("w3", NodeAction::Undrain), "w3 is cordoned"),
        (on("w4", NodeAction::Uncordon), "w4 is drained"),
        (on("w4", NodeAction::Undrain), "balancing is paused"),
        (Change::ResumeBalance, "checker enable balance"),
        (hot(4), "group hot gets 2 of the 4 nodes"),
    ] {
        let said = said(&cluster, change);
        assert!(said.contains(words), "no {words:?} in {said:?}");
    }
}

#[test]
fn a_replica_with_only_cordoned_nodes_waits_and_says_why() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 2, 1, [10; 4]);
    cluster.act("w1", NodeAction::Cordon);
    cluster.kill("w2");
    cluster.rest();
    let cause = "all its nodes are cordoned (w1)";
    assert!(why_waiting(&cluster).unwrap().contains(cause));
    cluster.assert_explained(Subject::Collection(named(C)), cause);
    cluster.act("w1", NodeAction::Uncordon);
    assert_eq!(why_waiting(&cluster), None);
}

#[test]
fn a_replica_waits_once_all_that_it_lacks_fits_nowhere() {
    let mut cluster = Cluster::of(0);
    cluster.join_as("w1", |spec| spec.max_rows = Some(50));
    cluster.create(C, 1);
    cluster.add_segments(C, [10, 100]);
    cluster.load(C, 1, &[]);
    cluster.decide_all();
    assert_eq!(why_waiting(&cluster), None);
    cluster.rest();
    assert!(
        why_waiting(&cluster)
            .unwrap()
            .contains("100 rows fits under no")
    );
}

#[test]
fn a_node_is_draining_until_it_is_empty_and_then_drained() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 2, 1, []);
    cluster.act("w1", NodeAction::Drain);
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
