//! Random clusters and histories. `SHARDWRIGHT_PLAN_SEEDS` sets how many.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

use super::cluster::*;
use crate::model::change::{Change, NodeAction, Selection};
use crate::model::{Balancer, Kind, STREAMING_LABEL};
use crate::plan::{Planner, dry_run};
use crate::state::placement::{Collection, NodeSet, Reason};

const GROUPS: [&str; 3] = ["default", "a", "b"];
const COLLECTIONS: [&str; 3] = ["c0", "c1", "c2"];

fn each_seed(test: impl Fn(&mut StdRng)) {
    each_seed_and(&[], test);
}

/// `fixed` are seeds that have found a fault, and run however few are asked for.
fn each_seed_and(fixed: &[u64], test: impl Fn(&mut StdRng)) {
    let seeds = std::env::var("SHARDWRIGHT_PLAN_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let fails = |&seed: &u64| {
        let run = std::panic::AssertUnwindSafe(|| test(&mut StdRng::seed_from_u64(seed)));
        std::panic::catch_unwind(run)
            .inspect_err(|_| eprintln!("that was seed {seed}"))
            .is_err()
    };
    let beyond = fixed.iter().copied().filter(|&seed| seed >= seeds);
    let failed: Vec<_> = (0..seeds).chain(beyond).filter(fails).take(10).collect();
    assert!(failed.is_empty(), "seeds {failed:?}");
}

struct History<'a> {
    cluster: Cluster,
    rng: &'a mut StdRng,
    names: usize,
    /// Nodes differ in capacity, roles and `max-rows`.
    motley: bool,
}

impl<'a> History<'a> {
    fn new(rng: &'a mut StdRng) -> Self {
        let (names, motley) = (rng.random_range(2..=10), rng.random_bool(0.4));
        let mut history = Self {
            cluster: Cluster::of(0),
            rng,
            names,
            motley,
        };
        for group in &GROUPS[1..] {
            history.cluster.set_group(group, bounds(0, 0));
        }
        history.cluster.set(
            "max-loads-per-node",
            ["1", "4", "32"].choose(history.rng).unwrap(),
        );
        history.cluster.set(
            "balancer",
            Balancer::ALL.choose(history.rng).unwrap().name(),
        );
        for number in 0..history.rng.random_range(1..=names) {
            history.join(&format!("w{number}"));
        }
        history
    }

    fn join(&mut self, node: &str) {
        let (rng, motley) = (&mut *self.rng, self.motley);
        self.cluster.join_as(node, |spec| {
            if rng.random_bool(0.15) {
                spec.labels.insert(STREAMING_LABEL.into(), "1".into());
            }
            if motley {
                spec.capacity = rng.random_range(1..=3);
                spec.max_rows = rng.random_bool(0.3).then(|| rng.random_range(0..3_000));
                spec.roles.data = rng.random_bool(0.8);
                spec.roles.query = !spec.roles.data || rng.random_bool(0.9);
            }
        });
    }

    fn sizes(&mut self) -> Vec<u64> {
        let (largest, power) = *[(0u64, 1), (10, 1), (300, 1), (12, 3)]
            .choose(self.rng)
            .unwrap();
        (0..self.rng.random_range(0..16))
            .map(|_| self.rng.random_range(0..=largest).pow(power))
            .collect()
    }

    fn disturb_a_node(&mut self) {
        let node = format!("w{}", self.rng.random_range(0..self.names));
        let Some(id) = self
            .cluster
            .placement
            .node_record(&node)
            .filter(|node| node.is_up())
            .map(|node| node.id)
        else {
            return self.join(&node);
        };
        match self.rng.random_range(0..12) {
            0 | 1 => self.cluster.kill(&node),
            2 => self.join(&node),
            3 | 4 => self.cluster.act(&node, NodeAction::Drain),
            5 | 6 => self.cluster.act(&node, NodeAction::Undrain),
            7 => self.cluster.act(&node, NodeAction::Cordon),
            8 => self.cluster.act(&node, NodeAction::Uncordon),
            9 => self.cluster.label(
                &node,
                STREAMING_LABEL,
                self.rng.random_bool(0.4).then_some("1"),
            ),
            10 => self
                .cluster
                .label(&node, "zone", self.rng.random_bool(0.5).then_some("x")),
            _ => _ = self.cluster.seen.unreachable.insert(id),
        }
    }

    /// Many of these are refused, which is as it should be.
    fn request(&mut self) -> Change {
        let rng = &mut *self.rng;
        let collection = named(COLLECTIONS.choose(rng).unwrap());
        let [from, to] = [(); 2].map(|()| name(GROUPS.choose(rng).unwrap()));
        let [node, other] =
            [(); 2].map(|()| name(&format!("w{}", rng.random_range(0..self.names))));
        match rng.random_range(0..20) {
            0..=2 => Change::CreateCollection {
                name: collection,
                channels: rng.random_range(1..=5),
            },
            3..=8 => {
                let replicas = rng.random_range(1..=3);
                let count = if rng.random_bool(0.6) { 1 } else { replicas };
                let groups: Vec<_> = (0..count)
                    .map(|_| *GROUPS[..rng.random_range(1..=3)].choose(rng).unwrap())
                    .collect();
                Change::LoadCollection {
                    name: collection,
                    edit: config(Some(replicas), &groups),
                }
            }
            9 if rng.random_bool(0.3) => Change::DropCollection { name: collection },
            9 => Change::ReleaseCollection { name: collection },
            10..=12 => {
                let requests = rng.random_range(0..=3);
                let mut group = bounds(requests, requests + rng.random_range(0..=2));
                group.labels.extend(
                    rng.random_bool(0.2)
                        .then(|| ("zone".to_owned(), "x".to_owned())),
                );
                Change::SetGroup { name: from, group }
            }
            13 => Change::TransferNodes { from, to, count: 1 },
            14 => Change::TransferReplicas {
                collection,
                from,
                to,
                count: 1,
            },
            15 | 16 => Change::Move {
                collection,
                what: Selection::All,
                from: node,
                to: rng.random_bool(0.5).then_some(other),
            },
            17 => Change::Unpin { collection },
            18 => Change::PauseBalance {
                for_ms: Some(3_000),
            },
            _ => {
                let balancer = crate::model::Setting::Balancer(*Balancer::ALL.choose(rng).unwrap());
                Change::Configure {
                    settings: vec![balancer],
                }
            }
        }
    }

    fn edit_segments(&mut self) {
        let collection = *COLLECTIONS.choose(self.rng).unwrap();
        let Ok(there) = self.cluster.placement.collection_named(&named(collection)) else {
            return;
        };
        let live = there
            .segments
            .values()
            .filter(|segment| segment.dropped.is_none());
        let drop = live
            .map(|segment| segment.name.clone())
            .choose_multiple(self.rng, 3);
        if self.rng.random_bool(0.4) {
            self.cluster.change(Change::EditSegments {
                collection: named(collection),
                add: Vec::new(),
                drop,
            });
        }
        let sizes = self.sizes();
        self.cluster.add_segments(collection, sizes);
    }

    fn step(&mut self) {
        match self.rng.random_range(0..20) {
            0..=2 => self.disturb_a_node(),
            3..=7 => {
                let change = self.request();
                _ = self.cluster.try_change(change);
            }
            8 | 9 => self.edit_segments(),
            10..=12 => _ = self.cluster.decide(),
            13 => _ = self.cluster.answer(),
            14 => self.cluster.pass(Duration::from_millis(700)),
            15 => self
                .cluster
                .run_for(Duration::from_millis(self.rng.random_range(0..3_000))),
            16 => self.cluster.seen.unreachable.clear(),
            17 => self.script_failures(),
            18 if self.rng.random_bool(0.3) => self.cluster.planner = Planner::new(),
            // The decision is lost.
            _ => _ = self.cluster.plan(),
        }
    }

    fn script_failures(&mut self) {
        let (node, channel) = (
            format!("w{}", self.rng.random_range(0..self.names)),
            self.rng.random_range(0..3),
        );
        self.cluster.fails = match self.rng.random_range(0..6) {
            0 => Box::new(move |on, _| on == node),
            1 => Box::new(move |_, load| load.channel == channel),
            _ => Box::new(|_, _| false),
        };
    }

    /// Ends the faults, and outlasts every back-off.
    fn calm_down(&mut self) {
        self.cluster.fails = Box::new(|_, _| false);
        self.cluster.seen.unreachable.clear();
        self.cluster.rest();
        self.cluster.pass(Duration::from_secs(4));
        while let Some(time) = {
            self.cluster.rest();
            self.cluster.planner.next_work()
        } {
            self.cluster.pass(time - self.cluster.seen.now);
        }
    }

    /// Lifts everything that could leave something waiting for good.
    fn make_room(&mut self) {
        for node in self
            .cluster
            .placement
            .clone()
            .nodes
            .values()
            .filter(|node| node.is_up())
        {
            self.cluster.act(node.name().as_str(), NodeAction::Uncordon);
            if node.spec.max_rows.is_some() {
                self.cluster.kill(node.name().as_str());
            }
        }
        for collection in COLLECTIONS {
            _ = self.cluster.try_change(Change::Unpin {
                collection: named(collection),
            });
        }
        for group in GROUPS {
            self.cluster.set_group(group, bounds(3, 100));
        }
        let usable = |cluster: &Cluster| {
            cluster
                .placement
                .nodes
                .values()
                .filter(|node| node.takes_work() && node.joins_groups())
                .count()
        };
        for number in usable(&self.cluster)..10 {
            self.cluster.join(&format!("x{number}"));
        }
        self.cluster.join("spare");
    }
}

/// A new leader, which looks at everything afresh, finds nothing to do.
fn assert_nothing_is_due(cluster: &mut Cluster) {
    let (before, blockers) = (cluster.placement.clone(), cluster.blockers());
    cluster.planner = Planner::new();
    let placed = cluster.rest();
    assert!(
        before == cluster.placement,
        "planning again placed {placed:?} in {}",
        picture(&before)
    );
    assert_eq!(blockers.is_empty(), cluster.blockers().is_empty());
}

fn assert_within_one(counts: impl IntoIterator<Item = usize>, what: &str) {
    let counts = sorted(counts);
    assert!(
        counts
            .last()
            .zip(counts.first())
            .is_none_or(|(most, least)| most - least <= 1),
        "{what}: {counts:?}"
    );
}

fn assert_sets_are_disjoint(collection: &Collection) {
    let sets = || {
        collection
            .replicas
            .values()
            .flat_map(|replica| replica.sets())
    };
    let all = sets().fold(NodeSet::default(), |all, set| all.union(set));
    assert_eq!(all.len(), sets().map(NodeSet::len).sum::<usize>());
}

/// All that a settled cluster with enough nodes promises.
fn assert_in_order(cluster: &Cluster, equal_nodes: bool) {
    let placement = &cluster.placement;
    let working = || placement.nodes.values().filter(|node| node.takes_work());
    for node in placement.nodes.values().filter(|node| !node.takes_work()) {
        assert!(cluster.holds_nothing(node.name().as_str()));
    }
    for collection in placement.collections.values() {
        let wanted = if collection.info.loaded {
            placement.wanted(collection).replicas
        } else {
            0
        };
        assert_eq!(collection.replicas.len(), wanted as usize);
        assert_eq!(
            cluster.serving_replicas(&collection.name().to_string()),
            wanted as usize
        );
        assert!(collection.slots.values().all(|slot| slot.is_stable()));
        assert!(
            collection
                .segments
                .values()
                .all(|segment| segment.dropped.is_none())
        );
        assert!(
            (0..collection.info.channels).all(|channel| collection.owner_route(channel).is_some())
        );
        assert_within_one(
            collection
                .replicas
                .values()
                .map(|replica| replica.rw_streaming.len()),
            "streaming nodes",
        );
        for group in GROUPS.map(name) {
            let sizes: Vec<_> = collection
                .replicas
                .values()
                .filter(|replica| replica.group == group)
                .map(|replica| replica.rw.len())
                .collect();
            let members = working()
                .filter(|node| node.group.as_ref() == Some(&group))
                .count();
            assert!(sizes.is_empty() || sizes.iter().sum::<usize>() == members);
            assert_within_one(sizes, "rw nodes");
        }
        for replica in collection.replicas.values() {
            for (item, slot) in collection.reader_slots(replica.id) {
                let (reader, owner) = (
                    slot.serving().unwrap().node,
                    collection.owner_route(item.channel()).unwrap().0,
                );
                assert!(replica.rw_streaming.is_empty() || replica.rw_streaming.contains(reader));
                assert!(!replica.rw_streaming.contains(owner) || reader == owner);
            }
            assert!(
                collection
                    .segment_slots(replica.id)
                    .all(|(_, slot)| replica.rw.contains(slot.serving().unwrap().node))
            );
        }
        if equal_nodes {
            let owned = |node| {
                collection
                    .owner_slots()
                    .filter(|(_, slot)| slot.on(node).is_some())
                    .count()
            };
            assert_within_one(
                working().map(|node| owned(node.id)),
                "a collection's owners",
            );
        }
    }
    if equal_nodes {
        assert_within_one(
            working().map(|node| placement.totals(node.id).owners as usize),
            "all owners",
        );
    }
}

#[test]
fn every_history_settles_keeps_its_routes_and_leaves_nothing_due() {
    each_seed(|rng| {
        let mut history = History::new(rng);
        for _ in 0..3 {
            for _ in 0..60 {
                history.step();
                history
                    .cluster
                    .placement
                    .collections
                    .values()
                    .for_each(|collection| assert_sets_are_disjoint(collection));
            }
            history.calm_down();
            assert_nothing_is_due(&mut history.cluster);
        }
        history.make_room();
        history.calm_down();
        history.cluster.settle();
        assert_in_order(&history.cluster, !history.motley);
        assert_nothing_is_due(&mut history.cluster);
    });
}

#[test]
fn loads_that_go_on_failing_keep_nothing_else_moving() {
    each_seed_and(&[6, 8, 35, 51, 172], |rng| {
        let mut history = History::new(rng);
        (0..120).for_each(|_| history.step());
        history.calm_down();
        let (node, channel) = (
            format!("w{}", history.names),
            history.rng.random_range(0..3),
        );
        history.join(&node);
        let cluster = &mut history.cluster;
        cluster.fails = match history.rng.random_range(0..3) {
            0 => Box::new(move |on, _| on == node),
            1 => Box::new(move |on, load| on == node && load.collection == named("c0")),
            _ => Box::new(move |_, load| load.channel == channel),
        };
        let mut serving_after = |minutes| {
            (0..minutes).for_each(|_| cluster.run_for(Duration::from_secs(60)));
            let collections = cluster.placement.collections.values();
            let slots = collections.flat_map(|collection| collection.slots.values());
            let serving = slots.filter_map(|slot| Some(slot.serving()?.id));
            (sorted(serving), cluster.placed.len())
        };
        let ((before, known), (after, _)) = (serving_after(20), serving_after(11));
        assert!(
            before == after,
            "{:?} in {}",
            &cluster.placed[known..],
            picture(&cluster.placement)
        );
    });
}

#[test]
fn a_first_placement_needs_no_move() {
    each_seed(|rng| {
        let mut history = History::new(rng);
        for collection in COLLECTIONS {
            history
                .cluster
                .create(collection, history.rng.random_range(1..=8));
            let sizes = [history.sizes(), history.sizes()].concat();
            history.cluster.add_segments(collection, sizes);
            history
                .cluster
                .load(collection, history.rng.random_range(1..=3), &[]);
        }
        let placed = history.cluster.rest();
        assert!(
            placed
                .iter()
                .all(|placed| placed.reason == Reason::Unplaced),
            "{placed:#?}"
        );
        assert_nothing_is_due(&mut history.cluster);
    });
}

#[test]
fn a_dry_run_lists_the_moves_that_follow() {
    each_seed(|rng| {
        let mut history = History::new(rng);
        (0..60).for_each(|_| history.step());
        history.calm_down();
        let before = history.cluster.placement.clone();
        let node = before
            .nodes
            .values()
            .filter(|node| node.is_up())
            .choose(history.rng);
        let Some(node) = node.map(|node| node.name().to_string()) else {
            return;
        };
        history.cluster.act(&node, NodeAction::Drain);

        let foretold = dry_run(
            &before,
            &history.cluster.placement,
            history.cluster.seen.wall_ms,
        )
        .moves;
        history.cluster.rest();
        let mut expected = history
            .cluster
            .placement
            .nodes
            .values()
            .map(|node| (node.name().clone(), before.held_by(node.id).count() as i64))
            .collect::<std::collections::BTreeMap<_, _>>();
        for foretold in &foretold {
            for (node, change) in [(&foretold.from, -1), (&foretold.to, 1)] {
                node.iter()
                    .for_each(|node| *expected.get_mut(node).unwrap() += change);
            }
            assert_eq!(foretold.segment.is_some(), foretold.kind == Kind::Segment);
        }
        for (node, count) in expected {
            assert_eq!(
                history
                    .cluster
                    .placement
                    .held_by(history.cluster.id(node.as_str()))
                    .count() as i64,
                count,
                "{node}"
            );
        }
    });
}
