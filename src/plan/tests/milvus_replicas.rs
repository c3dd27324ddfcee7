//! Node sets and load configurations. The figures are model-transcribed from Milvus's own tests;
//! docs/milvus.md lists where we differ.

use super::cluster::*;
use crate::model::change::Change;
use crate::model::{ErrorKind, ReplicaId};
use crate::plan::check::sets;
use crate::state::placement::{NodeSet, Reason, Replica, Step};

type Groups<'a> = &'a [(&'a str, &'a [u32])];
/// A replica's group, rw nodes and ro nodes.
type Sets<'a> = (&'a str, &'a [u32], &'a [u32]);
/// How many rw nodes a replica has, and which ro nodes.
type After<'a> = (usize, &'a [u32]);
/// How many rw nodes each replica in each group has.
type Sizes<'a> = &'a [(&'a str, &'a [usize])];

const TWO_FOURS: Groups = &[("rg1", &[1, 2, 3, 4]), ("rg2", &[5, 6, 7, 8])];
const THREE_THREES: Groups = &[
    ("rg1", &[1, 4, 7]),
    ("rg2", &[2, 5, 8]),
    ("rg3", &[3, 6, 9]),
];
const FIVE_ONES: Groups = &[
    ("rg0", &[1]),
    ("rg1", &[2]),
    ("rg2", &[3]),
    ("rg3", &[4]),
    ("rg4", &[5]),
];
const FIVE: [&str; 5] = ["rg0", "rg1", "rg2", "rg3", "rg4"];

/// With a collection of one channel and three segments, which is not loaded.
fn given(groups: Groups, streaming: impl IntoIterator<Item = u32>) -> Cluster {
    let mut cluster = Cluster::of(0);
    groups
        .iter()
        .for_each(|(group, nodes)| cluster.fill_group(group, nodes));
    for number in streaming {
        cluster.join_streaming(&format!("w{number}"));
    }
    cluster.create(C, 1);
    cluster.add_segments(C, [10; 3]);
    cluster
}

fn replica(cluster: &Cluster, id: u32, (group, rw, ro): Sets) -> Replica {
    let id_of = |number| cluster.id(&format!("w{number}"));
    let set = |numbers: &[u32]| numbers.iter().copied().map(id_of).collect();
    Replica {
        rw: set(rw),
        ro: set(ro),
        ..Replica::new(ReplicaId(id), name(group))
    }
}

/// The sizes of one set in each of a group's replicas, ascending.
fn sizes(cluster: &Cluster, group: Option<&str>, set: fn(&Replica) -> &NodeSet) -> Vec<usize> {
    let in_group = |replica: &&Replica| group.is_none_or(|group| replica.group == name(group));
    sorted(cluster.replicas().filter(in_group).map(|r| set(r).len()))
}

fn rw(cluster: &Cluster, group: &str) -> Vec<usize> {
    sizes(cluster, Some(group), |replica| &replica.rw)
}

fn rw_streaming(cluster: &Cluster) -> Vec<usize> {
    sizes(cluster, None, |replica| &replica.rw_streaming)
}

fn groups(cluster: &Cluster) -> Vec<String> {
    let staying = cluster.replicas().filter(|replica| !replica.retiring);
    sorted(staying.map(|replica| replica.group.to_string()))
}

fn load_each(cluster: &mut Cluster, groups: &[&str]) {
    cluster.load(C, groups.len() as u32, groups);
}

#[test]
fn one_pass_over_the_node_sets_disturbs_as_little_as_it_can() {
    #[rustfmt::skip]
    let cases: [(&str, Groups, &[Sets], &[After]); 7] = [
        ("an even split is left alone", TWO_FOURS,
            &[("rg1", &[1, 2, 3, 4], &[]), ("rg2", &[5, 6], &[]), ("rg2", &[7, 8], &[])],
            &[(4, &[]), (2, &[]), (2, &[])]),
        ("the node left over stays in its replica", &[TWO_FOURS[0], ("rg2", &[5, 6, 7])],
            &[("rg1", &[1, 2, 3, 4], &[]), ("rg2", &[5], &[]), ("rg2", &[6, 7], &[])],
            &[(4, &[]), (1, &[]), (2, &[])]),
        ("a node in another group turns ro, and is not reused yet", TWO_FOURS,
            &[("rg1", &[1, 2, 3, 4, 5], &[]), ("rg2", &[6], &[]), ("rg2", &[7, 8], &[])],
            &[(4, &[5]), (1, &[]), (2, &[])]),
        ("a replica with no nodes waits while another gives one up", &[TWO_FOURS[0], ("rg2", &[5, 7, 8]), ("rg3", &[6])],
            &[("rg1", &[1, 2, 3, 4, 5], &[]), ("rg2", &[6], &[]), ("rg2", &[7, 8], &[])],
            &[(4, &[5]), (0, &[6]), (1, &[ANY])]),
        ("free nodes are taken, but not another's ro node", TWO_FOURS,
            &[("rg1", &[1, 2], &[5]), ("rg2", &[6], &[]), ("rg2", &[7], &[])],
            &[(4, &[5]), (2, &[]), (1, &[])]),
        ("its own ro node comes back before free ones are taken", TWO_FOURS,
            &[("rg1", &[1, 2], &[3]), ("rg2", &[6], &[7]), ("rg2", &[8], &[])],
            &[(4, &[]), (2, &[]), (2, &[])]),
        ("all of it, across three groups", &[TWO_FOURS[0], ("rg2", &[5, 6, 7]), ("rg3", &[8, 9, 10])],
            &[("rg1", &[1, 2], &[3]), ("rg2", &[6], &[7]), ("rg2", &[8], &[]), ("rg3", &[9], &[]), ("rg3", &[10], &[])],
            &[(4, &[]), (2, &[]), (1, &[8]), (1, &[]), (1, &[])]),
    ];
    const ANY: u32 = 0;
    for (case, groups, before, expected) in cases {
        let mut cluster = given(groups, []);
        cluster.plan();
        let before: Vec<_> = (1..)
            .zip(before)
            .map(|(id, &sets)| replica(&cluster, id, sets))
            .collect();
        let mut after = before.clone();
        sets::split(
            cluster
                .planner_state()
                .of_collection(cluster.collection(C))
                .view(),
            cluster.collection(C),
            None,
            &mut after,
        );
        for ((before, after), &(rw, ro)) in before.iter().zip(&after).zip(expected) {
            assert_eq!((after.rw.len(), after.ro.len()), (rw, ro.len()), "{case}");
            let mut named = ro.iter().filter(|&&number| number != ANY);
            assert!(
                named.all(|number| after.ro.contains(cluster.id(&format!("w{number}")))),
                "{case}"
            );
            assert!(
                before.nodes().difference(&after.nodes()).is_empty(),
                "{case}"
            );
        }
    }
}

#[test]
fn fresh_replicas_split_their_groups_and_the_streaming_nodes_evenly() {
    let nodes: Groups = &[
        ("g1", &[1]),
        ("g2", &[2, 3]),
        ("g3", &[4, 5, 6]),
        ("g4", &[7, 8, 9, 10]),
        ("g5", &[11, 12, 13, 14, 15]),
    ];
    #[rustfmt::skip]
    let cases: [(Sizes, &[usize]); 6] = [
        (&[("g1", &[1])], &[5]),
        (&[("g2", &[1, 1])], &[2, 3]),
        (&[("g3", &[1, 2])], &[2, 3]),
        (&[("g1", &[1]), ("g2", &[2]), ("g3", &[3])], &[1, 2, 2]),
        (&[("g4", &[2, 2]), ("g5", &[1, 2, 2])], &[1; 5]),
        (&[("g4", &[1, 1, 2]), ("g5", &[2, 3])], &[1; 5]),
    ];
    for (expected, streaming) in cases {
        let mut cluster = given(nodes, 16..=20);
        let groups: Vec<_> = expected
            .iter()
            .flat_map(|&(group, sizes)| vec![group; sizes.len()])
            .collect();
        load_each(&mut cluster, &groups);
        cluster.settle();
        expected
            .iter()
            .for_each(|&(group, sizes)| assert_eq!(rw(&cluster, group), sizes));
        assert_eq!(rw_streaming(&cluster), streaming);
    }
}

#[test]
fn a_node_changes_group_the_streaming_pool_shrinks_and_a_replica_is_transferred() {
    let mut cluster = given(
        &[("g4", &[7, 8, 9, 10]), ("g5", &[11, 12, 13, 14, 15])],
        16..=20,
    );
    load_each(&mut cluster, &["g4", "g4", "g4", "g5", "g5"]);
    cluster.settle();
    cluster.fill_group("g5", &[7, 11, 12, 13, 14, 15]);
    cluster.fill_group("g4", &[8, 9, 10]);
    cluster.each(["w16", "w17", "w18"], Cluster::kill);
    cluster.settle();
    assert_eq!(rw(&cluster, "g4"), [1, 1, 1]);
    assert_eq!(rw(&cluster, "g5"), [3, 3]);
    assert_eq!(rw_streaming(&cluster), [0, 0, 0, 1, 1]);

    cluster.create("idle", 1);
    let mut transfer = |collection, to, count| {
        let change = Change::TransferReplicas {
            collection: named(collection),
            from: name("g4"),
            to: name(to),
            count,
        };
        cluster.outcome(change)
    };
    assert_eq!(transfer("idle", "g5", 1), Err(ErrorKind::Conflict));
    assert_eq!(transfer(C, "g5", 0), Err(ErrorKind::Invalid));
    assert_eq!(transfer(C, "g4", 1), Err(ErrorKind::Invalid));
    assert_eq!(transfer(C, "g5", 1), Ok(()));
    cluster.settle();
    assert_eq!(rw(&cluster, "g4"), [1, 2]);
    assert_eq!(rw(&cluster, "g5"), [2, 2, 2]);
}

#[test]
fn ro_nodes_leave_only_after_their_data_is_gone() {
    let mut cluster = given(&[("rg1", &[1, 2]), ("rg2", &[3, 4])], []);
    load_each(&mut cluster, &["rg1", "rg2"]);
    cluster.settle();
    cluster.change(Change::TransferReplicas {
        collection: named(C),
        from: name("rg1"),
        to: name("rg2"),
        count: 1,
    });
    let counts = |cluster: &Cluster| {
        cluster
            .replicas()
            .map(|replica| (replica.rw.len(), replica.ro.len()))
            .collect::<Vec<_>>()
    };
    cluster.decide_all();
    assert_eq!(counts(&cluster), [(0, 2), (1, 1)]);
    cluster.settle();
    assert_eq!(counts(&cluster), [(1, 0), (1, 0)]);
}

#[test]
fn streaming_nodes_are_shared_regardless_of_group() {
    let mut cluster = given(&[("rg1", &[]), ("rg2", &[])], 1..=3);
    load_each(&mut cluster, &["rg1", "rg2"]);
    cluster.run_until_idle();
    assert_eq!(rw_streaming(&cluster), [1, 2]);
    cluster.kill("w3");
    cluster.run_until_idle();
    assert_eq!(rw_streaming(&cluster), [1, 1]);
    assert_eq!(
        sizes(&cluster, None, |replica| &replica.ro_streaming),
        [0, 0]
    );
}

#[test]
fn two_collections_share_the_same_nodes() {
    let mut cluster = given(&[("rg", &[1, 2, 3, 4])], []);
    cluster.create("other", 1);
    for collection in [C, "other"] {
        cluster.load(collection, 2, &["rg"]);
        cluster.settle();
        let replicas = cluster.collection(collection).replicas.values();
        assert!(replicas.map(|replica| replica.rw.len()).eq([2, 2]));
    }
}

#[test]
fn there_is_one_group_or_one_for_each_replica() {
    for (listed, expected) in [
        (&["rg1"][..], ["rg1"; 3]),
        (&["rg1", "rg2", "rg3"], ["rg1", "rg2", "rg3"]),
    ] {
        let mut cluster = given(THREE_THREES, []);
        cluster.load(C, 3, listed);
        cluster.settle();
        assert_eq!(groups(&cluster), expected);
    }
    let mut cluster = given(THREE_THREES, []);
    let refused = cluster.try_change(load_change(C, Some(3), &["rg1", "rg2"]));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Invalid);
    cluster.settle();
    assert!(groups(&cluster).is_empty());
}

#[test]
fn replicas_are_reused_before_any_is_created() {
    let three = ["rg1", "rg2", "rg3"];
    // Replicas created, regrouped and retired.
    for (before, after, expected) in [
        (&["default"][..], &three[..], [2, 1, 0]),
        (&three, &["default"], [0, 1, 2]),
    ] {
        let mut cluster = given(&[("rg1", &[]), ("rg2", &[]), ("rg3", &[])], []);
        load_each(&mut cluster, before);
        cluster.run_until_idle();
        let old = cluster.collection(C).replicas.clone();
        load_each(&mut cluster, after);
        let decision = cluster.plan().decision.unwrap();
        let mut counts = [0; 3];
        for step in &decision.collections[0].steps {
            let Step::SetReplica {
                replica,
                reason: Reason::LoadConfig,
            } = step
            else {
                panic!("{step:?}")
            };
            counts[usize::from(old.contains_key(&replica.id)) + usize::from(replica.retiring)] += 1;
        }
        assert_eq!(counts, expected);
        cluster.run_until_idle();
        assert_eq!(groups(&cluster), after);
    }
}

#[test]
fn loading_again_changes_the_count() {
    let mut cluster = given(&[("default", &[1, 2, 3, 4, 5])], []);
    for replicas in [5, 3, 5] {
        cluster.load(C, replicas, &[]);
        cluster.settle();
        assert_eq!(cluster.serving_replicas(C), replicas as usize);
    }
}

#[test]
fn a_change_into_empty_groups_is_accepted_and_fills_later() {
    let mut cluster = given(&[("default", &[1])], []);
    cluster.set_group("recycle", bounds(0, 100));
    for group in FIVE {
        let recycle = vec![name("recycle")];
        let mut config = bounds(1, 1);
        (config.transfer_from, config.transfer_to) = (recycle.clone(), recycle);
        cluster.set_group(group, config);
    }
    cluster.load(C, 1, &[]);
    cluster.settle();
    for wanted in [&FIVE[..3], &FIVE[3..], &FIVE] {
        load_each(&mut cluster, wanted);
        cluster.run_until_idle();
        assert_eq!(groups(&cluster), wanted);
        assert_eq!(cluster.serving_replicas(C), 1);
    }
    cluster.join_numbered(2..=6);
    cluster.settle();
    assert_eq!(
        FIVE.map(|group| (cluster.group_size(group), rw(&cluster, group))),
        [(); 5].map(|()| (1, vec![1]))
    );
}

#[test]
fn the_collection_s_and_the_cluster_s_settings_supply_defaults_and_apply_live() {
    let levels: [fn(&[&str]) -> Change; 2] = [alter, configure];
    for set in levels {
        let mut cluster = given(FIVE_ONES, []);
        cluster.change(set(&FIVE[..3]));
        cluster.change(load_change(C, None, &[]));
        for count in [3, 5, 2] {
            cluster.change(set(&FIVE[..count]));
            cluster.settle();
            assert_eq!(groups(&cluster), FIVE[..count]);
            assert_eq!(cluster.serving_replicas(C), count);
        }
    }
}

fn alter(groups: &[&str]) -> Change {
    Change::AlterCollection {
        name: named(C),
        edit: config(Some(groups.len() as u32), groups),
        properties: Default::default(),
    }
}

fn configure(groups: &[&str]) -> Change {
    use crate::model::Setting::{Groups, Replicas};
    Change::Configure {
        settings: vec![
            Replicas(groups.len() as u32),
            Groups(groups.iter().map(|group| name(group)).collect()),
        ],
    }
}
