//! When permits are granted, and how long they last.

use super::cluster::*;
use crate::model::change::{Change, NewSegment, NodeAction};
use crate::model::{Amounts, Kind};
use crate::plan::Subject;
use crate::state::placement::{Fact, Item, NodeSet};

fn owning(nodes: usize) -> Cluster {
    let mut cluster = Cluster::of(nodes);
    cluster.create(C, 16);
    cluster.settle();
    cluster
}

#[track_caller]
fn assert_refused(cluster: &mut Cluster, nodes: &[&str], words: &str) {
    let before = cluster.placement.clone();
    let refusal = cluster.permit(nodes).unwrap_err();
    assert!(refusal.contains(words), "{refusal}");
    assert_eq!(cluster.placement, before);
}

#[test]
fn permits_stay_within_the_budget_and_are_safe_to_ask_for_again() {
    let mut cluster = owning(4);
    assert_refused(&mut cluster, &["w1", "w2"], "max-unavailable 10% allows 1");
    assert_refused(&mut cluster, &["w1", "w9"], "no node w9");
    cluster.permit(&["w1"]).unwrap();
    cluster.permit(&["w1", "w1"]).unwrap();
    assert_refused(&mut cluster, &["w2"], "node w1 has a permit");
    cluster.set_max_unavailable("50%");
    cluster.permit(&["w1", "w2"]).unwrap();
    assert_refused(&mut cluster, &["w3"], "3 of the 4 nodes");
    cluster.change(Change::Unpermit {
        nodes: vec![name("w1")],
    });
    cluster.permit(&["w3"]).unwrap();
}

#[test]
fn each_service_has_a_budget_of_its_own() {
    let mut cluster = owning(2);
    cluster.join_as("other", |spec| spec.service = Some(name("search")));
    cluster.permit(&["w1", "other"]).unwrap();
    assert_refused(&mut cluster, &["w2"], "2 of the 2 nodes of service default");
}

#[test]
fn a_dead_node_counts_until_its_work_is_served_elsewhere() {
    let mut cluster = owning(4);
    cluster.kill("w1");
    assert_refused(
        &mut cluster,
        &["w2"],
        "node w1 is down, and its work is not yet served",
    );
    cluster.decide_all();
    assert_refused(&mut cluster, &["w2"], "node w1 is down");
    cluster.settle();
    cluster.permit(&["w2"]).unwrap();
    cluster.kill("w3");
    assert_refused(&mut cluster, &["w3"], "node w2 has a permit");
}

#[test]
fn a_channel_must_keep_a_complete_route_or_be_able_to_get_one() {
    let mut cluster = Cluster::of(2);
    cluster.set_max_unavailable("100%");
    cluster.serve(C, 2, 1, [10; 4]);
    cluster.permit(&["w1"]).unwrap();
    assert_refused(
        &mut cluster,
        &["w2"],
        "channel 0 of c would lose its last complete route",
    );

    let mut cluster = Cluster::of(2);
    cluster.set_max_unavailable("100%");
    cluster.serve(C, 2, 2, [10; 4]);
    cluster.permit(&["w1"]).unwrap();
    assert_refused(&mut cluster, &["w2"], "channel 0 of c");
    cluster.take_down("w1");
    assert_refused(&mut cluster, &["w2"], "needs node w2");
}

#[test]
fn a_drain_must_fit_under_max_rows() {
    let mut cluster = Cluster::of(0);
    for node in ["w1", "w2"] {
        cluster.join_as(node, |spec| spec.max_rows = Some(30));
    }
    cluster.serve(C, 1, 1, [10; 4]);
    assert_refused(&mut cluster, &["w1"], "last complete route");
}

fn memory(amount: f64) -> Amounts {
    Amounts::parse([("memory", amount)]).unwrap()
}

/// One replica, with one segment on each node. A node has `has` of memory, and a segment uses 10.
fn one_segment_each(nodes: usize, has: f64) -> Cluster {
    let mut cluster = Cluster::of(0);
    for number in 1..=nodes {
        cluster.join_as(&format!("w{number}"), |spec| spec.resources = memory(has));
    }
    cluster.create(C, 1);
    let add = (0..nodes).map(|number| NewSegment {
        name: name(&format!("s{number}")),
        channel: 0,
        rows: 1,
        uses: memory(10.0),
    });
    cluster.change(segments_change(C, add.collect(), &[]));
    cluster.load(C, 1, &[]);
    cluster.settle();
    cluster
}

#[test]
fn a_drain_must_fit_under_the_amounts() {
    assert_refused(&mut one_segment_each(2, 19.0), &["w1"], "with room");
    let mut cluster = one_segment_each(2, 20.0);
    cluster.permit(&["w1"]).unwrap();
    cluster.take_down("w1");
    assert_eq!(cluster.serving_replicas(C), 1);

    // What was reported counts, and not what was declared.
    let mut cluster = one_segment_each(2, 20.0);
    let collection = cluster.collection(C);
    let segments = collection.slots.keys();
    let segments = segments.filter(|item| matches!(item, Item::Segment { .. }));
    let weights = Vec::from_iter(segments.map(|&item| (collection.id(), item, memory(12.0))));
    cluster.observe(Fact::Weights { weights });
    assert_refused(&mut cluster, &["w1"], "with room");
}

#[test]
fn the_largest_item_of_a_drain_must_fit_on_one_node() {
    assert_refused(&mut one_segment_each(3, 16.0), &["w1"], "with room");

    let mut cluster = Cluster::of(0);
    for node in ["w1", "w2", "w3"] {
        cluster.join_as(node, |spec| spec.max_rows = Some(16));
    }
    cluster.serve(C, 1, 1, [10; 3]);
    assert_refused(&mut cluster, &["w1"], "with room");
}

/// Whether a request that may look at no item is granted.
fn passes_beyond_the_limit(cluster: &Cluster, node: &str) -> bool {
    let asking = NodeSet::from_iter([cluster.id(node)]);
    cluster.placement.check_permits_within(&asking, 0).is_ok()
}

#[test]
fn a_request_beyond_the_limit_on_items_needs_a_whole_replica() {
    let mut cluster = Cluster::of(2);
    cluster.set_max_unavailable("100%");
    cluster.serve(C, 2, 2, [10; 4]);
    assert!(passes_beyond_the_limit(&cluster, "w1"));
    cluster.permit(&["w2"]).unwrap();
    assert!(!passes_beyond_the_limit(&cluster, "w1"));

    // The replica on w2 lacks the reader or the segments of its first channel.
    for kind in [Kind::Reader, Kind::Segment] {
        let mut cluster = Cluster::of(2);
        cluster.fail_loads(move |node, load| (node, load.kind, load.channel) == ("w2", kind, 0));
        cluster.create(C, 2);
        cluster.add_segments(C, [10; 4]);
        cluster.load(C, 2, &[]);
        cluster.run_for(SECOND);
        assert!(!passes_beyond_the_limit(&cluster, "w1"));
        assert!(passes_beyond_the_limit(&cluster, "w2"));
    }

    assert!(!passes_beyond_the_limit(&one_segment_each(2, 20.0), "w1"));
}

#[test]
fn only_an_unused_permit_expires_and_a_used_one_ends_with_its_node() {
    let mut cluster = owning(3);
    cluster.permit(&["w1"]).unwrap();
    cluster.end_countdowns();
    cluster.permit(&["w2"]).unwrap();
    cluster.take_down("w2");
    cluster.end_countdowns();
    cluster.settle();
    assert_refused(&mut cluster, &["w1"], "node w2 is down for a restart");
    cluster.act("w2", NodeAction::Remove);
    cluster.permit(&["w1"]).unwrap();
    cluster.settle();
    assert!(cluster.slots().all(|slot| slot.home.is_none()));
}

#[test]
fn a_version_that_cannot_load_halts_the_roll_until_it_is_replaced() {
    let stops: [fn(&mut Cluster, &str); 2] = [Cluster::take_down, Cluster::kill];
    for stop in stops {
        let mut cluster = Cluster::of(4);
        cluster.serve(C, 8, 2, [10; 16]);
        cluster.permit(&["w1"]).unwrap();
        stop(&mut cluster, "w1");
        cluster.run_until_idle();
        cluster.fail_loads(|node, _| node == "w1");
        cluster.join("w1");
        for _ in 0..10 {
            cluster.run_for(60 * SECOND);
            cluster.end_countdowns();
            assert_refused(
                &mut cluster,
                &["w2"],
                "node w1 has restarted, and does not yet serve",
            );
        }
        cluster.run_for(SECOND);
        let blockers = cluster.planner_state().node_blockers(cluster.id("w1"));
        assert!(blockers[0].contains("disk on fire"), "{blockers:?}");
        let readiness = cluster.planner_state().readiness(cluster.id("w1"));
        assert!(readiness.is_err_and(|why| !why.only_new_work));

        cluster.fail_loads(|_, _| false);
        cluster.join("w1");
        cluster.run_for(10 * SECOND);
        cluster.permit(&["w2"]).unwrap();
    }
}

#[test]
fn a_permit_asked_for_again_after_the_return_covers_the_next_stop() {
    let mut cluster = owning(3);
    cluster.permit(&["w1"]).unwrap();
    cluster.take_down("w1");
    cluster.join("w1");
    cluster.permit(&["w1"]).unwrap();
    cluster.settle();
    assert_refused(&mut cluster, &["w2"], "node w1 has a permit");
}

#[test]
fn a_new_node_is_ready_only_once_it_serves_its_share() {
    let mut cluster = owning(2);
    cluster.join("w3");
    let is_ready = |c: &Cluster| c.planner_state().node_blockers(c.id("w3")).is_empty();
    cluster.decide_all();
    assert!(!is_ready(&cluster));
    let readiness = cluster.planner_state().readiness(cluster.id("w3"));
    assert!(readiness.is_err_and(|why| why.only_new_work));
    cluster.settle();
    assert!(is_ready(&cluster));
}

#[test]
fn explain_names_the_permit_of_a_node_that_is_avoided_during_a_restart() {
    let mut cluster = owning(4);
    cluster.set_max_unavailable("50%");
    cluster.permit(&["w1", "w2"]).unwrap();
    cluster.stop_for_restart("w1");
    cluster.decide_all();
    let explain = |channel| cluster.explain(Subject::Channel(named(C), channel));
    let text = (0..16).flat_map(explain).collect::<Vec<_>>().join("\n");
    assert!(
        text.contains("w2: that node has a permit to stop"),
        "{text}"
    );
}
