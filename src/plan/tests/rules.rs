//! A rule that is only listed takes full effect: `rules/example.rs` keeps owners off spot nodes.

use super::cluster::*;
use super::standbys::set_standbys;
use crate::model::Kind;
use crate::plan::Subject;
use crate::plan::rules::example;

#[test]
fn a_filter_for_owners_moves_only_owners_and_gives_its_reason() {
    let _rule = example::enable();
    let mut cluster = Cluster::of(3);
    cluster.create(C, 6);
    cluster.load(C, 1, &[]);
    cluster.settle();
    cluster.label("w3", "spot", Some("true"));
    cluster.settle();
    assert_eq!(sorted(cluster.counts(Kind::Owner)), [0, 3, 3]);
    assert_eq!(cluster.counts(Kind::Reader), [2, 2, 2]);
    cluster.cordon("w3");
    cluster.settle();
    cluster.assert_explained(Subject::Node(name("w3")), "node w3 is a spot node");
    cluster.assert_explained(Subject::Node(name("w3")), "it is cordoned");
}

#[test]
fn a_node_that_a_filter_excludes_has_no_share_of_the_owners_and_no_standby() {
    let _rule = example::enable();
    let mut cluster = Cluster::of(3);
    cluster.label("w3", "spot", Some("true"));
    for collection in [C, "d", "e", "f"] {
        cluster.create(collection, 1);
    }
    cluster.change(set_standbys(C, 1));
    cluster.settle();
    assert_eq!(sorted(cluster.counts(Kind::Owner)), [0, 2, 2]);
    let standbys = |node| cluster.placement.totals(cluster.id(node)).standbys;
    assert_eq!((standbys("w1") + standbys("w2"), standbys("w3")), (1, 0));
}

#[test]
fn a_condition_is_named_only_for_the_kinds_that_its_filter_applies_to() {
    let _rule = example::enable();
    let mut cluster = Cluster::of(1);
    cluster.label("w1", "spot", Some("true"));
    cluster.create(C, 1);
    cluster.run_until_idle();
    cluster.assert_blocked_by("neither draining nor cordoned, and not a spot node");
    assert!(!crate::plan::rules::why_no_candidate(Kind::Reader, "").contains("spot"));
}

#[test]
fn a_replica_whose_nodes_a_filter_all_excludes_gives_the_filters_reason() {
    let _rule = example::enable_for_segments();
    let mut cluster = Cluster::of(2);
    cluster.label("w1", "spot", Some("true"));
    cluster.label("w2", "spot", Some("true"));
    cluster.create(C, 1);
    cluster.load(C, 1, &[]);
    cluster.run_until_idle();
    cluster.assert_blocked_by(
        "node w1 is a spot node, and gets no segments (and rules exclude 1 more)",
    );
    cluster.label("w2", "spot", None);
    cluster.settle();
    assert_eq!(sorted(cluster.counts(Kind::Reader)), [0, 1]);
}

#[test]
fn a_move_that_a_filter_causes_gives_the_filters_reason() {
    let _rule = example::enable();
    let mut cluster = Cluster::of(2);
    cluster.create(C, 6);
    cluster.settle();
    cluster.set("max-loads-per-node", "1");
    cluster.label("w2", "spot", Some("true"));
    cluster.decide_all();
    cluster.assert_blocked_by("goes to w1 because its node is a spot node");
}
