//! Where standbys go, when they are replaced, and how they take over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::cluster::*;
use crate::model::change::{Change, NodeAction, Selection};
use crate::model::{ErrorKind, Kind, Properties};
use crate::plan::Subject;
use crate::state::placement::{Fact, Item, Phase, Reported};

/// A channel's owner, and its warm standbys.
type Layout = Vec<(String, Vec<String>)>;

pub(super) fn set_standbys(collection: &str, count: u32) -> Change {
    Change::AlterCollection {
        name: named(collection),
        edit: Default::default(),
        properties: Properties {
            standbys: Some(count),
            ..Properties::default()
        },
    }
}

impl Cluster {
    fn create_with_standbys(&mut self, collection: &str, channels: u32, standbys: u32) {
        self.create(collection, channels);
        self.change(set_standbys(collection, standbys));
    }

    fn with_standbys(nodes: usize, channels: u32, standbys: u32) -> Self {
        let mut cluster = Self::of(nodes);
        cluster.create_with_standbys(C, channels, standbys);
        cluster.settle();
        cluster
    }

    fn standby_layout(&self) -> Layout {
        let slots = self
            .placement
            .collections
            .values()
            .flat_map(|c| c.owner_slots());
        let channels = slots.map(|(_, slot)| {
            let standbys = slot.warm_standbys().map(|a| self.name_of(a.node));
            (self.name_of(slot.serving().unwrap().node), sorted(standbys))
        });
        channels.collect()
    }

    fn standby_counts(&self) -> Vec<u64> {
        self.nodes_up()
            .map(|node| self.placement.totals(node.id).standbys)
            .collect()
    }

    #[track_caller]
    fn assert_standbys(&self, each: usize) {
        for (owner, standbys) in self.standby_layout() {
            assert!(
                standbys.len() == each && !standbys.contains(&owner),
                "{owner} {standbys:?}"
            );
        }
        let total = self.standby_counts().iter().sum::<u64>();
        assert_eq!(total as usize, each * self.standby_layout().len());
    }

    /// How many assignments `action` and the settling after it start.
    fn loads_for(&mut self, action: impl FnOnce(&mut Self)) -> u64 {
        let before = self.placement.meta.last_id;
        action(self);
        self.settle();
        self.placement.meta.last_id - before
    }

    fn report_standby(&mut self, channel: u32, node: &str, reported: Reported) {
        let node = self.placement.node_record(node).unwrap();
        let slot = &self.collection(C).slots[&Item::Owner { channel }];
        let reports = vec![(slot.on(node.id).unwrap().id, reported)];
        self.observe(Fact::Reports {
            node: node.id,
            incarnation: node.incarnation,
            reports,
        });
    }
}

fn spread(counts: impl IntoIterator<Item = u64>) -> u64 {
    let counts = sorted(counts);
    counts[counts.len() - 1] - counts[0]
}

/// For each owner and each other node, how many channels they share.
fn shared(cluster: &Cluster) -> Vec<u64> {
    let layout = cluster.standby_layout();
    let nodes = BTreeSet::from_iter(layout.iter().map(|(owner, _)| owner));
    let pairs = nodes
        .iter()
        .flat_map(|a| nodes.iter().filter(move |b| a != *b).map(move |b| (*a, *b)));
    let count = |(a, b): (&String, &String)| {
        layout
            .iter()
            .filter(|(owner, standbys)| owner == a && standbys.contains(b))
            .count() as u64
    };
    pairs.map(count).collect()
}

#[test]
fn a_first_placement_of_standbys_is_even_and_spread_and_needs_no_move() {
    for (nodes, channels, each) in [(2, 5, 1), (3, 3, 1), (4, 32, 1), (7, 100, 2), (5, 700, 1)] {
        let mut cluster = Cluster::of(nodes);
        cluster.create_with_standbys(C, channels, each);
        assert_eq!(cluster.loads_for(|_| {}), u64::from(channels * (1 + each)));
        cluster.assert_standbys(each as usize);
        assert!(
            spread(cluster.standby_counts()) <= 1,
            "{:?}",
            cluster.standby_counts()
        );
        assert!(spread(shared(&cluster)) <= 2, "{:?}", shared(&cluster));
        assert_eq!(cluster.loads_for(Cluster::new_leader), 0);
    }
}

#[test]
fn the_standbys_of_many_small_collections_are_spread_too() {
    let mut cluster = Cluster::of(5);
    (0..100).for_each(|n| cluster.create_with_standbys(&format!("c{n}"), 1, 1));
    cluster.settle();
    cluster.assert_standbys(1);
    assert!(spread(cluster.standby_counts()) <= 1);
    assert!(spread(shared(&cluster)) <= 3, "{:?}", shared(&cluster));
}

#[test]
fn standbys_follow_capacity() {
    let mut cluster = Cluster::of(6);
    cluster.join_as("big", |spec| spec.capacity = 2);
    cluster.create_with_standbys(C, 80, 1);
    cluster.settle();
    assert_eq!(cluster.standby_counts(), [10, 10, 10, 10, 10, 10, 20]);
}

#[test]
fn a_death_grants_the_first_standby_without_the_planner_and_few_moves_follow() {
    let mut cluster = Cluster::with_standbys(6, 60, 1);
    let before = cluster.standby_layout();
    cluster.kill("w2");
    for ((owner, standbys), slot) in before.iter().zip(cluster.slots()) {
        let next = if owner == "w2" { &standbys[0] } else { owner };
        assert_eq!(&cluster.name_of(slot.active().unwrap().node), next);
    }
    let placed = cluster.settle();
    assert!(placed.len() <= 2, "{placed:?}");
    cluster.assert_standbys(1);
    assert_eq!(cluster.counts(Kind::Owner), [12; 5]);
    assert_eq!(cluster.standby_counts(), [12; 5]);
}

#[test]
fn a_standby_that_is_behind_ranks_last_and_one_far_behind_is_not_granted() {
    for (reported, granted) in [(Reported::Behind, true), (Reported::FarBehind, false)] {
        let mut cluster = Cluster::with_standbys(3, 1, 2);
        let name = |cluster: &Cluster, node| cluster.name_of(node);
        let slot = cluster.slots().next().unwrap();
        let owner = name(&cluster, slot.serving().unwrap().node);
        let ranked: Vec<_> = slot
            .warm_standbys()
            .map(|a| name(&cluster, a.node))
            .collect();
        cluster.report_standby(0, &ranked[0], reported);
        let active =
            |cluster: &Cluster| Some(name(cluster, cluster.slots().next()?.active()?.node));
        cluster.kill(&owner);
        assert_eq!(active(&cluster).as_ref(), Some(&ranked[1]));
        cluster.kill(&ranked[1]);
        assert_eq!(active(&cluster).is_some(), granted);
        cluster.settle();
        assert_eq!(active(&cluster).as_ref(), Some(&ranked[0]));
    }
}

#[test]
fn a_restarted_owners_standby_waits_for_the_old_lease() {
    let mut cluster = Cluster::with_standbys(2, 1, 1);
    let (owner, standbys) = cluster.standby_layout().remove(0);
    cluster.join(&owner);
    let phases = cluster
        .slots()
        .flat_map(|slot| &slot.assignments)
        .map(|a| a.phase);
    assert_eq!(Vec::from_iter(phases), [Phase::Fenced, Phase::Prepared]);
    cluster.settle();
    assert_eq!(
        cluster.standby_layout(),
        [(standbys[0].clone(), vec![owner])]
    );
}

#[test]
fn drains_stops_and_moves_without_a_target_go_to_the_standby() {
    let actions: [fn(&mut Cluster); 3] = [
        |cluster| cluster.drain("w1"),
        |cluster| cluster.stop("w1"),
        |cluster| cluster.pin(C, Selection::All, "w1", None),
    ];
    for action in actions {
        let mut cluster = Cluster::with_standbys(5, 20, 1);
        cluster.pause_balance(None);
        let before = cluster.standby_layout();
        action(&mut cluster);
        cluster.settle();
        for ((owner, standbys), (now, _)) in before.iter().zip(cluster.standby_layout()) {
            assert_eq!(&now, if owner == "w1" { &standbys[0] } else { owner });
        }
        cluster.assert_standbys(1);
    }
}

#[test]
fn the_balancer_moves_owners_to_their_standbys() {
    let mut cluster = Cluster::of(4);
    cluster.create(C, 24);
    cluster.arrange(C, Kind::Owner, &[15, 3, 3, 3]);
    cluster.change(set_standbys(C, 1));
    cluster.settle();
    let before = cluster.standby_layout();
    let placed = cluster.balance();
    assert_eq!(placed.len(), 9);
    for step in placed {
        assert_eq!(before[step.item.channel() as usize].1, [step.to]);
    }
    cluster.assert_standbys(1);
    assert_eq!(cluster.standby_counts(), [6; 4]);
}

#[test]
fn a_new_node_gets_its_share_and_no_channel_is_left_without_a_standby_for_it() {
    let mut cluster = Cluster::with_standbys(4, 40, 1);
    cluster.join("w5");
    let before = cluster.placement.meta.last_id;
    for _ in 0..100 {
        cluster.decide_all();
        cluster.report();
        let ready = |phase: Phase| phase.is_warm() || phase.is_active() || phase == Phase::Prepared;
        let prepared = cluster
            .slots()
            .map(|slot| slot.assignments.iter().filter(|a| ready(a.phase)).count());
        let moved = BTreeSet::from_iter(
            moves(&cluster.placed, Kind::Owner)
                .iter()
                .map(|p| p.item.channel()),
        );
        assert!(
            (0..)
                .zip(prepared)
                .all(|(channel, count)| count >= 2 || moved.contains(&channel))
        );
    }
    cluster.settle();
    assert_eq!(cluster.standby_counts(), [8; 5]);
    let loads = cluster.placement.meta.last_id - before;
    assert!(loads <= 20, "{loads}");
}

#[test]
fn a_standby_that_falls_far_behind_or_fails_is_replaced_on_another_node() {
    for reported in [
        Reported::FarBehind,
        Reported::CatchUpFailed("no log".into()),
    ] {
        let mut cluster = Cluster::with_standbys(3, 1, 1);
        let (owner, standbys) = cluster.standby_layout().remove(0);
        cluster.report_standby(0, &standbys[0], reported);
        cluster.settle();
        cluster.assert_standbys(1);
        let (same_owner, others) = cluster.standby_layout().remove(0);
        assert!(same_owner == owner && others != standbys);
        assert!(cluster.holds_nothing(&standbys[0]));
    }
}

#[test]
fn a_node_that_fails_standbys_is_left_out_and_all_failing_is_explained() {
    let mut cluster = Cluster::of(4);
    cluster.fail_loads(|node, load| load.standby && node == "w4");
    cluster.create_with_standbys(C, 16, 1);
    cluster.settle();
    cluster.assert_standbys(1);
    assert_eq!(cluster.counts(Kind::Owner), [4; 4]);

    cluster.fail_loads(|_, load| load.standby);
    cluster.change(set_standbys(C, 2));
    cluster.run_for(Duration::from_secs(60));
    cluster.assert_blocked_by("disk on fire");
    cluster.fail_loads(|_, _| false);
    cluster.run_for(Duration::from_secs(1000));
    cluster.assert_standbys(2);
    assert_eq!(cluster.standby_counts(), [8; 4]);
}

#[test]
fn a_version_that_fails_only_standbys_halts_a_roll_until_it_is_replaced() {
    let mut cluster = Cluster::with_standbys(3, 1, 1);
    let node = cluster.standby_layout().remove(0).1.remove(0);
    let blockers = |c: &Cluster| c.planner_state().node_blockers(c.id(&node)).concat();
    cluster.permit(&[node.as_str()]).unwrap();
    cluster.take_down(&node);
    cluster.fail_loads(|_, load| load.standby);
    cluster.join(&node);
    cluster.run_until_idle();
    cluster.fail_loads(|_, _| false);
    cluster.run_for(Duration::from_secs(1));
    let why = blockers(&cluster);
    assert!(why.contains("has failed to prepare a standby"), "{why:?}");
    assert_eq!(cluster.placement.meta.permits.len(), 1);

    cluster.take_down(&node);
    cluster.join(&node);
    cluster.run_for(Duration::from_secs(1000));
    cluster.assert_standbys(1);
    assert_eq!(blockers(&cluster), "");
    assert!(cluster.placement.meta.permits.is_empty());
}

#[test]
fn too_few_nodes_block_nothing_and_are_explained() {
    let mut cluster = Cluster::with_standbys(2, 4, 2);
    cluster.assert_standbys(1);
    cluster.assert_explained(
        Subject::Collection(named(C)),
        "too few nodes for 4 standbys",
    );
    cluster.drain("w2");
    cluster.settle();
    assert!(cluster.holds_nothing("w2"));
    cluster.undrain("w2");
    cluster.join("w3");
    cluster.settle();
    cluster.assert_standbys(2);
    cluster.change(set_standbys(C, 0));
    cluster.new_leader();
    cluster.settle();
    cluster.assert_standbys(0);
    assert_eq!(cluster.outcome(set_standbys(C, 9)), Err(ErrorKind::Limit));
}

#[test]
fn nodes_of_release_1_and_of_other_services_get_no_standby() {
    let mut cluster = Cluster::of(3);
    cluster.join_as("other", |spec| spec.service = Some(name("search")));
    cluster.seen.release_1.insert(cluster.id("w3"));
    cluster.create_with_standbys(C, 12, 1);
    cluster.settle();
    assert_eq!(cluster.standby_counts(), [6, 6, 0, 0]);
}

#[test]
fn a_cordoned_nodes_standbys_are_replaced_and_never_granted() {
    let mut cluster = Cluster::with_standbys(3, 1, 1);
    let (owner, standbys) = cluster.standby_layout().remove(0);
    cluster.cordon(&standbys[0]);
    cluster.kill(&owner);
    assert!(cluster.slots().all(|slot| slot.active().is_none()));
    cluster.join("w4");
    cluster.settle();
    cluster.assert_standbys(1);
    assert!(cluster.holds_nothing(&standbys[0]));
}

#[test]
fn two_rolls_end_with_every_owner_and_standby_at_home() {
    for (nodes, each, waits, failovers) in [
        (2, 1, false, false),
        (4, 1, false, true),
        (5, 2, false, false),
        (5, 2, false, true),
        (4, 1, true, false),
    ] {
        let mut cluster = Cluster::with_standbys(nodes, 23, each);
        cluster.change(Change::AlterCollection {
            name: named(C),
            edit: Default::default(),
            properties: Properties {
                waits_on_restart: Some(waits),
                ..Properties::default()
            },
        });
        let before = cluster.standby_layout();
        for number in (1..=nodes).chain((1..=nodes).rev()) {
            let node = &format!("w{number}");
            cluster.permit(&[node.as_str()]).unwrap();
            let last_id = cluster.placement.meta.last_id;
            cluster.take_down(node);
            if failovers {
                cluster.new_leader();
                cluster.run_until_idle();
            }
            for ((owner, standbys), slot) in before.iter().zip(cluster.slots()) {
                assert!(
                    slot.assignments.iter().all(|a| a.id.0 <= last_id),
                    "loaded: {slot:?}"
                );
                let now = slot.serving().map(|a| cluster.name_of(a.node));
                match now {
                    _ if owner != node => assert_eq!(now.as_ref(), Some(owner)),
                    Some(now) => assert!(!waits && standbys.contains(&now)),
                    None => assert!(waits),
                }
            }
            cluster.join(node);
            cluster.settle();
            assert_eq!(
                cluster.standby_layout(),
                before,
                "{nodes} nodes, after {node}"
            );
        }
    }
}

#[test]
fn a_crash_under_a_permit_gets_stand_ins_that_make_way_again() {
    let mut cluster = Cluster::with_standbys(5, 20, 1);
    let before = cluster.standby_layout();
    cluster.permit(&["w3"]).unwrap();
    cluster.kill("w3");
    cluster.run_until_idle();
    cluster.assert_standbys(1);
    cluster.join("w3");
    cluster.settle();
    assert_eq!(cluster.standby_layout(), before);
}

#[test]
fn standbys_that_wait_for_a_restart_are_replaced_when_its_grace_ends() {
    let mut cluster = Cluster::with_standbys(4, 12, 1);
    cluster.take_down("w1");
    cluster.assert_explained(
        Subject::Collection(named(C)),
        "6 standbys will be prepared again",
    );
    cluster.end_countdowns();
    cluster.settle();
    cluster.assert_standbys(1);
}

#[test]
fn a_dry_run_lists_standbys() {
    let cluster = Cluster::with_standbys(3, 4, 1);
    let moves = cluster.dry_run(set_standbys(C, 2)).moves;
    assert_eq!(moves.len(), 4);
    assert!(moves.iter().all(|step| step.standby && step.from.is_none()));
}

#[test]
fn random_histories_settle_with_standbys_outside_their_owners_zones() {
    for seed in 0..30 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut cluster, zones) = (Cluster::of(0), rng.random_range(2..=3));
        let zone = |number: u32| (number % zones).to_string();
        let join = |cluster: &mut Cluster, number: u32| {
            cluster.join_as(&format!("w{number}"), |spec| {
                _ = spec.labels.insert("zone".into(), zone(number))
            });
        };
        (0..6).for_each(|number| join(&mut cluster, number));
        cluster.set("max-loads-per-node", &rng.random_range(1..8).to_string());
        cluster.create_with_standbys(C, rng.random_range(1..30), 1);
        for _ in 0..25 {
            let number = rng.random_range(0..6);
            let node = format!("w{number}");
            match rng.random_range(0..9) {
                0 => cluster.kill(&node),
                1 | 2 => join(&mut cluster, number),
                3 => cluster.drain(&node),
                4 => cluster.cordon(&node),
                5 => cluster.new_leader(),
                6 => cluster.change(set_standbys(C, rng.random_range(0..4))),
                7 => cluster.set("spread-by", "zone"),
                _ => _ = cluster.run_until_idle(),
            }
            cluster.decide_all();
            cluster.report();
        }
        for number in 0..6 {
            join(&mut cluster, number);
            cluster.undrain(&format!("w{number}"));
            cluster.act(&format!("w{number}"), NodeAction::Uncordon);
        }
        cluster.set("spread-by", "zone");
        cluster.change(set_standbys(C, 2));
        cluster.run_for(Duration::from_secs(120));
        cluster.settle();
        cluster.assert_standbys(2);
        let zone_of =
            BTreeMap::from_iter((0..6).map(|number| (format!("w{number}"), zone(number))));
        for (owner, standbys) in cluster.standby_layout() {
            assert!(
                standbys.iter().all(|node| zone_of[node] != zone_of[&owner]),
                "seed {seed}"
            );
        }
        assert_eq!(cluster.loads_for(Cluster::new_leader), 0, "seed {seed}");
    }
}

#[test]
fn a_set_checkpoint_restarts_the_owner_and_its_standby_and_moves_no_owner() {
    for standbys in [0, 1] {
        let mut cluster = Cluster::with_standbys(2, 4, standbys);
        let before = cluster.standby_layout();
        for channel in 0..4 {
            cluster.change(Change::SetCheckpoint {
                collection: named(C),
                channel,
                checkpoint: "reset".into(),
                expected: None,
            });
            let slot = &cluster.collection(C).slots[&Item::Owner { channel }];
            let phases = Vec::from_iter(slot.assignments.iter().map(|a| a.phase));
            assert_eq!(phases, vec![Phase::Releasing; 1 + standbys as usize]);
            cluster.decide_all();
            let slot = &cluster.collection(C).slots[&Item::Owner { channel }];
            assert!(slot.target().is_none(), "{}", cluster.dump());
            assert_eq!(cluster.settle().len(), 1);
            assert_eq!(cluster.standby_layout(), before);
        }
    }
}

/// Every channel has standbys on all the other nodes that take work. `w3` is drained, and its owners fail after the grant.
fn with_a_bad_third_node() -> Cluster {
    let mut cluster = Cluster::with_standbys(4, 4, 3);
    cluster.drain("w3");
    cluster.settle();
    cluster.fail_granted(|node, _| node == "w3");
    cluster.placed.clear();
    cluster
}

fn owners_sent_to(cluster: &Cluster, node: &str) -> usize {
    cluster.placed.iter().filter(|p| p.to == node).count()
}

#[test]
fn a_node_whose_owners_fail_backs_off_although_standbys_take_over_at_once() {
    let mut cluster = with_a_bad_third_node();
    cluster.undrain("w3");
    cluster.run_for(70 * SECOND);
    let tries = owners_sent_to(&cluster, "w3");
    assert!((1..=6).contains(&tries), "{tries}");
    assert_eq!(cluster.counts(Kind::Owner)[2], 0);
}

#[test]
fn a_pin_ends_when_a_standby_takes_over_from_an_owner_that_failed_there() {
    let mut cluster = with_a_bad_third_node();
    cluster.pause_balance(None);
    cluster.undrain("w3");
    cluster.settle();
    let held = cluster.counts(Kind::Owner)[0] as usize;
    cluster.pin(C, Selection::All, "w1", Some("w3"));
    cluster.run_for(70 * SECOND);
    assert!(held > 0 && owners_sent_to(&cluster, "w3") == held);
    assert!(
        cluster
            .slots()
            .all(|slot| slot.pin.is_none() && slot.serving().is_some())
    );
}

#[test]
fn owners_that_fail_at_home_back_off_although_standbys_take_over_at_once() {
    let mut cluster = Cluster::with_standbys(3, 3, 2);
    let before = cluster.standby_layout();
    cluster.permit(&["w1"]).unwrap();
    cluster.take_down("w1");
    cluster.fail_granted(|node, _| node == "w1");
    cluster.placed.clear();
    cluster.join("w1");
    cluster.run_for(20 * SECOND);
    let tries = owners_sent_to(&cluster, "w1");
    assert!((1..=4).contains(&tries), "{tries}");
    assert!(cluster.permit(&["w2"]).is_err());

    cluster.fail_granted(|_, _| false);
    cluster.run_for(40 * SECOND);
    assert_eq!(cluster.standby_layout(), before);
}
