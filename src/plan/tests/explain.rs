//! What the planner tells users: `explain`, `--dry-run` and `plan`.

use super::cluster::*;
use crate::model::change::{Change, Selection};
use crate::model::{Amounts, Balancer, ErrorKind, Kind};
use crate::plan::{LayoutMove, LayoutNode, LayoutSegment, Subject, plan_layout};

#[test]
fn explain_says_why_things_are_where_they_are() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 2, 1, [100; 4]);
    assert_eq!(
        cluster.explain(Subject::Collection(named(C))),
        [
            "c is loaded with replicas = 1 (set on the collection) and groups = default (set on the cluster)",
            "replica 1 in group default has w1, w2, and complete routes for 2 of 2 channels",
            "the owners lie on w1, w2, with 1 on each",
            "the readers of replica 1 lie on w1, w2, with 1 on each",
            "the segments of replica 1 lie on w1, w2, with 200 rows on each",
            "all that is wanted is served, and no move is due",
        ]
    );
    assert_eq!(
        cluster.explain(Subject::Segment(named(C), name("s0"))),
        [
            "segment s0 in replica 1 is served by w1: that node has 200 of the 400 rows, and its fair share is 190 to 210"
        ]
    );
    cluster.pin(C, Selection::Owner(0), "w1", None);
    cluster.settle();
    assert_eq!(
        cluster.explain(Subject::Channel(named(C), 0)),
        [
            "the owner of channel 0 is served by w2: an operator moved it there, and it is pinned until `unpin`",
            "the reader of channel 0 in replica 1 is served by w1: that node has 1 of the 2 channels, and its fair share is 1",
            "replica 1 has a complete route, at the latest version, 1",
        ]
    );
}

#[test]
fn explain_says_what_a_drain_waits_for() {
    let mut cluster = Cluster::of(1);
    cluster.create(C, 1);
    cluster.settle();
    cluster.drain("w1");
    cluster.run_until_idle();
    assert_eq!(
        cluster.explain(Subject::Node(name("w1"))),
        [
            "node w1 is draining, and gets no work until `node undrain`",
            "the drain has 1 assignment left",
            "c: the owner of channel 0 has to leave w1: no other node with the role data is up, reachable, and neither draining nor cordoned",
            "it is in group default",
            "it has 1 owner, 0 readers and 0 segments, with 0 rows",
        ]
    );
}

#[test]
fn explain_refuses_what_does_not_exist() {
    let mut cluster = Cluster::of(1);
    cluster.serve(C, 1, 1, []);
    for subject in [
        Subject::Collection(named("x")),
        Subject::Channel(named(C), 1),
        Subject::Segment(named(C), name("x")),
        Subject::Node(name("x")),
    ] {
        let error = cluster.planner_state().explain(&subject).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
    }
}

#[test]
fn blockers_stay_short_however_much_is_waiting() {
    let mut cluster = Cluster::of(0);
    (0..50).for_each(|number| cluster.create(&format!("c{number}"), 100));
    cluster.run_until_idle();
    let blockers = cluster.blockers();
    assert_eq!(blockers.len(), 21);
    assert!(
        blockers[2].ends_with("(and 97 more likewise)"),
        "{blockers:#?}"
    );
}

#[test]
fn a_dry_run_lists_placements_moves_and_releases_and_not_what_was_due_anyway() {
    let mut cluster = Cluster::of(2);
    cluster.serve(C, 1, 1, [10, 10]);
    cluster.create("due", 3);
    let predict = |change| {
        let moves = cluster.dry_run(change).moves.into_iter();
        sorted(moves.map(|step| (step.kind, step.from.is_some(), step.to.is_some())))
    };
    let (reader, segment) = (Kind::Reader, Kind::Segment);
    assert_eq!(
        predict(load_change(C, Some(2), &[])),
        [
            (reader, false, true),
            (segment, false, true),
            (segment, false, true),
            (segment, true, true)
        ]
    );
    assert_eq!(
        predict(Change::ReleaseCollection { name: named(C) }),
        [
            (reader, true, false),
            (segment, true, false),
            (segment, true, false)
        ]
    );
    assert_eq!(predict(Change::ResumeBalance), []);
}

static NO_AMOUNTS: Amounts = Amounts::NONE;

fn node(id: &str) -> LayoutNode<'_> {
    LayoutNode {
        resources: &NO_AMOUNTS,
        id,
        capacity: 1,
        max_rows: Some(100),
    }
}

fn segment<'a>(id: &'a str, rows: u64, node: Option<&'a str>) -> LayoutSegment<'a> {
    LayoutSegment {
        id,
        rows,
        uses: &NO_AMOUNTS,
        node,
    }
}

#[test]
fn a_layout_is_balanced_and_what_has_no_node_is_placed_if_it_fits() {
    let segments = [
        segment("x", 30, Some("a")),
        segment("y", 20, Some("a")),
        segment("z", 10, None),
        segment("huge", 101, None),
    ];
    let plan = plan_layout(&[node("a"), node("b")], &segments, Balancer::Score).unwrap();
    let to_b = |segment, rows, from| LayoutMove {
        segment,
        rows,
        from,
        to: "b",
    };
    assert_eq!(plan.moves, [to_b("y", 20, Some("a")), to_b("z", 10, None)]);
    assert_eq!(plan.unplaced, ["huge"]);
}

#[test]
fn an_invalid_layout_is_refused_with_the_name_of_the_bad_entry() {
    let (a, x) = (node("a"), segment("x", 1, Some("a")));
    let cases: [(&[_], &[_], _); 6] = [
        (&[a, a], &[], r#"node "a" is listed twice"#),
        (
            &[LayoutNode { capacity: 0, ..a }],
            &[],
            r#"node "a" has capacity 0"#,
        ),
        (&[a], &[x, x], r#"segment "x" is listed twice"#),
        (
            &[node("b")],
            &[x],
            r#"segment "x" is on node "a", which is not among the nodes"#,
        ),
        (&[], &[x], "no nodes"),
        (&[a], &[segment("x", u64::MAX, None)], "too many rows"),
    ];
    for (nodes, segments, words) in cases {
        let error = plan_layout(nodes, segments, Balancer::Score).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
}
