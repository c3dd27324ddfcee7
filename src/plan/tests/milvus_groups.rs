//! Resource groups. The first cases' figures are model-transcribed from Milvus's own tests;
//! docs/milvus.md lists where we differ.

use super::cluster::*;
use crate::model::change::Change;
use crate::model::{ErrorKind, Group};

/// Names, with requests and limits.
type Bounds<'a> = &'a [(&'a str, u32, u32)];

fn set_all(cluster: &mut Cluster, groups: Bounds) {
    groups
        .iter()
        .for_each(|&(group, requests, limits)| cluster.set_group(group, bounds(requests, limits)));
}

fn sizes<const N: usize>(cluster: &mut Cluster, groups: [&str; N]) -> [usize; N] {
    cluster.settle();
    groups.map(|group| cluster.group_size(group))
}

fn with_sizes(groups: &[(&str, u32)]) -> Cluster {
    let (mut cluster, mut numbers) = (Cluster::of(0), 1..);
    for &(group, size) in groups {
        let nodes: Vec<_> = numbers.by_ref().take(size as usize).collect();
        cluster.fill_group(group, &nodes);
    }
    cluster
}

fn from(donor: &str, group: Group) -> Group {
    Group {
        transfer_from: vec![name(donor)],
        ..group
    }
}

fn to(receiver: &str, group: Group) -> Group {
    Group {
        transfer_to: vec![name(receiver)],
        ..group
    }
}

fn in_zone(group: Group) -> Group {
    Group {
        labels: [("zone".to_owned(), "x".to_owned())].into(),
        ..group
    }
}

fn transfer(cluster: &mut Cluster, from: &str, to: &str, count: u32) -> Result<(), ErrorKind> {
    let (from, to) = (name(from), name(to));
    cluster.outcome(Change::TransferNodes { from, to, count })
}

/// Missing and negative bounds can't be written down here: the command line refuses them.
#[test]
fn a_group_s_bounds_and_partners_are_checked() {
    let none = || bounds(0, 0);
    for group in [
        bounds(3, 2),
        from("rg1", none()),
        from("unknown", none()),
        to("rg1", none()),
        to("unknown", none()),
    ] {
        let name = name("rg1");
        let change = Change::SetGroup { name, group };
        assert_eq!(Cluster::of(0).outcome(change), Err(ErrorKind::Invalid));
    }
}

#[test]
fn dropping_needs_a_limit_of_zero_and_no_references() {
    let mut cluster = Cluster::of(0);
    let drop =
        |cluster: &mut Cluster, group| cluster.outcome(Change::DropGroup { name: name(group) });
    cluster.set_group("rg1", bounds(1, 1));
    assert_eq!(drop(&mut cluster, "default"), Err(ErrorKind::Invalid));
    assert_eq!(drop(&mut cluster, "rg1"), Err(ErrorKind::Conflict));
    cluster.set_group("rg1", bounds(0, 0));
    for referring in [from("rg1", bounds(0, 0)), to("rg1", bounds(0, 0))] {
        cluster.set_group("rg2", referring);
        assert_eq!(drop(&mut cluster, "rg1"), Err(ErrorKind::Conflict));
    }
    cluster.set_group("rg2", bounds(0, 0));
    assert_eq!(drop(&mut cluster, "rg1"), Ok(()));
}

/// Milvus refuses to create a group again with other bounds. `group set` replaces them.
#[test]
fn setting_and_dropping_a_group_can_be_repeated() {
    let mut cluster = Cluster::of(0);
    for group in [bounds(0, 0), bounds(0, 0), bounds(1, 1), bounds(0, 0)] {
        cluster.set_group("rg1", group.clone());
        assert_eq!(cluster.placement.groups["rg1"], group);
    }
    for _ in 0..2 {
        cluster.change(Change::DropGroup { name: name("rg1") });
        assert!(!cluster.placement.groups.contains_key("rg1"));
    }
}

#[test]
fn joining_nodes_fill_requests_and_then_go_to_default_even_past_its_limit() {
    let cases: [(Bounds, _); 2] = [
        (&[("rg1", 20, 30), ("rg2", 30, 40)], [20, 30, 50]),
        (
            &[("rg1", 0, 0), ("rg2", 0, 0), ("default", 0, 0)],
            [0, 0, 100],
        ),
    ];
    for (groups, expected) in cases {
        let mut cluster = Cluster::of(100);
        set_all(&mut cluster, groups);
        assert_eq!(sizes(&mut cluster, ["rg1", "rg2", "default"]), expected);
    }
}

#[test]
fn groups_follow_their_bounds() {
    let steps: [(Bounds, _); 5] = [
        (&[("rg1", 10, 30)], [10, 0, 90]),
        (&[("rg2", 20, 30)], [10, 20, 70]),
        (&[("rg1", 5, 5)], [5, 20, 75]),
        (&[("rg1", 10, 20), ("rg2", 5, 10)], [10, 10, 80]),
        (
            &[("rg1", 10, 20), ("rg2", 20, 30), ("default", 10, 20)],
            [20, 30, 50],
        ),
    ];
    let mut cluster = Cluster::of(100);
    cluster.settle();
    for (groups, expected) in steps {
        set_all(&mut cluster, groups);
        assert_eq!(sizes(&mut cluster, ["rg1", "rg2", "default"]), expected);
    }
}

#[test]
fn a_surplus_goes_to_the_preferred_receiver_first() {
    let mut cluster = with_sizes(&[("rg1", 15), ("rg2", 30), ("rg3", 15), ("default", 40)]);
    set_all(
        &mut cluster,
        &[("rg1", 15, 100), ("rg2", 15, 40), ("default", 30, 40)],
    );
    cluster.set_group("rg3", to("rg2", bounds(0, 0)));
    assert_eq!(
        sizes(&mut cluster, ["rg1", "rg2", "rg3", "default"]),
        [20, 40, 0, 40]
    );
}

#[test]
fn a_transfer_of_nodes_is_checked_and_then_stays() {
    let mut cluster = with_sizes(&[("rg1", 20), ("rg2", 40), ("rg3", 0), ("default", 40)]);
    for (from, to, count, expected) in [
        ("rg1", "rg1", 1, Err(ErrorKind::Invalid)),
        ("rg1", "rg2", 0, Err(ErrorKind::Invalid)),
        ("rg3", "rg2", 1, Err(ErrorKind::Conflict)),
        ("rg1", "unknown", 1, Err(ErrorKind::NotFound)),
        ("unknown", "rg2", 1, Err(ErrorKind::NotFound)),
        ("rg1", "rg3", 5, Ok(())),
    ] {
        assert_eq!(transfer(&mut cluster, from, to, count), expected);
    }
    assert_eq!(
        sizes(&mut cluster, ["rg1", "rg2", "rg3", "default"]),
        [15, 40, 5, 40]
    );
}

#[test]
fn a_short_group_asks_its_preferred_donor_first() {
    let mut cluster = with_sizes(&[("spare", 2), ("default", 4)]);
    set_all(&mut cluster, &[("spare", 1, 2), ("default", 0, 10)]);
    cluster.set_group("hot", from("spare", bounds(2, 2)));
    assert_eq!(sizes(&mut cluster, ["hot", "spare", "default"]), [2, 1, 3]);
}

#[test]
fn a_group_is_refilled_as_nodes_die_drain_and_are_relabelled() {
    let mut cluster = Cluster::of(4);
    cluster.set_group("x", in_zone(bounds(1, 1)));
    let member = |cluster: &mut Cluster| {
        cluster.settle();
        let group = name("x");
        let members = cluster
            .placement
            .group_members(&group)
            .filter(|node| node.takes_work());
        members
            .map(|node| node.name().to_string())
            .collect::<String>()
    };
    assert_eq!(member(&mut cluster), "");
    cluster.label("w2", "zone", Some("x"));
    assert_eq!(member(&mut cluster), "w2");
    cluster.label("w3", "zone", Some("x"));
    cluster.kill("w2");
    assert_eq!(member(&mut cluster), "w3");
    cluster.label("w4", "zone", Some("x"));
    cluster.drain("w3");
    assert_eq!(member(&mut cluster), "w4");
    cluster.label("w4", "zone", None);
    assert_eq!(member(&mut cluster), "");
}

#[test]
fn a_group_gives_up_the_only_node_with_a_needed_label_if_it_can_get_another() {
    let mut cluster = with_sizes(&[("any", 1), ("default", 1)]);
    cluster.set_group("default", bounds(0, 10));
    cluster.label("w1", "zone", Some("x"));
    cluster.set_group("x", in_zone(bounds(1, 1)));
    assert_eq!(sizes(&mut cluster, ["x", "any", "default"]), [1, 1, 0]);
}

#[test]
fn a_group_that_is_given_a_node_can_still_spare_its_others() {
    let mut cluster = with_sizes(&[("a", 1), ("default", 4)]);
    cluster.set_group("default", bounds(0, 10));
    assert_eq!(transfer(&mut cluster, "a", "default", 1), Ok(()));
    cluster.set_group("b", bounds(3, 3));
    assert_eq!(sizes(&mut cluster, ["a", "b", "default"]), [0, 3, 2]);
}

#[test]
fn a_transfer_neither_moves_nor_counts_draining_nodes() {
    let mut cluster = with_sizes(&[("a", 2), ("b", 2), ("default", 2)]);
    set_all(
        &mut cluster,
        &[("a", 1, 2), ("b", 1, 2), ("default", 0, 10)],
    );
    cluster.each(["w1", "w3"], Cluster::drain);
    assert_eq!(transfer(&mut cluster, "a", "b", 1), Ok(()));
    assert_eq!(sizes(&mut cluster, ["a", "b", "default"]), [1, 3, 2]);
    assert_eq!(
        transfer(&mut cluster, "a", "b", 1),
        Err(ErrorKind::Conflict)
    );
}
