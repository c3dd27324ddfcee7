//! Random clusters and histories. `SHARDWRIGHT_PLAN_SEEDS` sets how many.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

use super::cluster::*;
use crate::model::change::{Change, NodeAction, Selection};
use crate::model::{Balancer, Kind, STREAMING_LABEL};
use crate::plan::dry_run;
use crate::state::placement::Reason;

const GROUPS: [&str; 3] = ["default", "a", "b"];
const COLLECTIONS: [&str; 3] = ["c0", "c1", "c2"];

fn each_seed(test: impl Fn(&mut StdRng)) {
    each_seed_and(&[], test);
}

/// `fixed` are seeds that once found a bug. They always run.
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
    node_names: usize,
    /// Nodes differ in capacity, roles and `max-rows`.
    mixed_nodes: bool,
    /// The values that nodes' zone labels take. Empty in a history without zones.
    zones: &'static [&'static str],
    /// Its collections become elastic, and split and merge, in place of having segments.
    elastic: bool,
}

impl<'a> History<'a> {
    fn new(rng: &'a mut StdRng) -> Self {
        let (node_names, mixed_nodes) = (rng.random_range(2..=10), rng.random_bool(0.4));
        let mut cluster = Cluster::of(0);
        for group in &GROUPS[1..] {
            cluster.set_group(group, bounds(0, 0));
        }
        cluster.set("max-loads-per-node", ["1", "4", "32"].choose(rng).unwrap());
        cluster.set("balancer", Balancer::ALL.choose(rng).unwrap().name());
        let mut history = Self {
            cluster,
            rng,
            node_names,
            mixed_nodes,
            zones: &[],
            elastic: false,
        };
        for number in 0..history.rng.random_range(1..=node_names) {
            history.join(&format!("w{number}"));
        }
        history
    }

    fn with_zones(rng: &'a mut StdRng) -> Self {
        let mut history = Self::new(rng);
        history.zones = &["a", "b", "c", "d"][..history.rng.random_range(2..=4)];
        history.node_names = history.node_names.max(5);
        (0..history.node_names).for_each(|number| history.join(&format!("w{number}")));
        if history.rng.random_bool(0.7) {
            history.cluster.set("spread-by", ZONE);
        }
        history
    }

    fn random_zone_event(&mut self) {
        let (rng, cluster) = (&mut *self.rng, &mut self.cluster);
        let zone = *self.zones.choose(rng).unwrap();
        let nodes = cluster.zone_nodes(zone);
        match rng.random_range(0..10) {
            0 => cluster.kill_zone(zone),
            1 => nodes.iter().for_each(|node| cluster.drain(node)),
            2 | 3 => nodes.iter().for_each(|node| cluster.undrain(node)),
            4 | 5 => {
                let other = self.zones.choose(rng).filter(|_| rng.random_bool(0.9));
                (nodes.choose(rng).iter())
                    .for_each(|node| cluster.label(node, ZONE, other.copied()));
            }
            6 => cluster.set("rebuild-delay", ["0s", "2s", "1m"].choose(rng).unwrap()),
            7 if rng.random_bool(0.3) => cluster.set("spread-by", ""),
            _ => cluster.set("spread-by", ZONE),
        }
    }

    fn join(&mut self, node: &str) {
        let (rng, mixed_nodes) = (&mut *self.rng, self.mixed_nodes);
        let zone = self.zones.choose(rng);
        self.cluster.join_as(node, |spec| {
            spec.labels
                .extend(zone.map(|&zone| (ZONE.into(), zone.into())));
            if rng.random_bool(0.15) {
                spec.labels.insert(STREAMING_LABEL.into(), "1".into());
            }
            if mixed_nodes {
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

    fn random_node_event(&mut self) {
        let node = format!("w{}", self.rng.random_range(0..self.node_names));
        let record = self.cluster.placement.node_record(&node);
        if !record.is_some_and(|node| node.is_up()) {
            return self.join(&node);
        }
        match self.rng.random_range(0..12) {
            0 | 1 => self.cluster.kill(&node),
            2 => self.join(&node),
            3 | 4 => self.cluster.drain(&node),
            5 | 6 => self.cluster.undrain(&node),
            7 => self.cluster.cordon(&node),
            8 => self.cluster.act(&node, NodeAction::Uncordon),
            9 => self.cluster.label(
                &node,
                STREAMING_LABEL,
                self.rng.random_bool(0.4).then_some("1"),
            ),
            10 => self
                .cluster
                .label(&node, "zone", self.rng.random_bool(0.5).then_some("x")),
            _ => self.cluster.disconnect(&node),
        }
    }

    /// Many of these are invalid in the current state, and are refused.
    fn random_change(&mut self) -> Change {
        let rng = &mut *self.rng;
        let collection = named(COLLECTIONS.choose(rng).unwrap());
        let [from, to] = [(); 2].map(|()| name(GROUPS.choose(rng).unwrap()));
        let [node, other] =
            [(); 2].map(|()| name(&format!("w{}", rng.random_range(0..self.node_names))));
        match rng.random_range(0..20) {
            0..=2 => Change::CreateCollection {
                name: collection,
                channels: rng.random_range(1..=5),
                properties: Default::default(),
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
        let Ok(existing) = self.cluster.placement.collection_named(&named(collection)) else {
            return;
        };
        let live = existing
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

    fn resize(&mut self) {
        let rng = &mut *self.rng;
        let name = *COLLECTIONS.choose(rng).unwrap();
        let Ok(existing) = self.cluster.placement.collection_named(&named(name)) else {
            return;
        };
        let (collection, channel) = (named(name), existing.placed_channels().choose(rng).unwrap());
        let [first, second] = existing
            .neighbours()
            .choose(rng)
            .map_or([0, 0], |&(pair, _)| pair);
        let change = match rng.random_range(0..10) {
            _ if !existing.is_elastic() => super::elastic::make_elastic(name, false),
            0..4 => Change::SplitChannel {
                collection,
                channel,
            },
            4..7 => Change::MergeChannels {
                collection,
                first,
                second,
            },
            7 => Change::CancelResize {
                collection,
                channel,
            },
            _ => Change::Reshard {
                collection,
                channels: rng.random_range(1..12),
            },
        };
        _ = self.cluster.try_change(change);
    }

    fn step(&mut self) {
        if !self.zones.is_empty() && self.rng.random_bool(0.08) {
            return self.random_zone_event();
        }
        match self.rng.random_range(0..20) {
            0..=2 => self.random_node_event(),
            3..=7 => {
                let change = self.random_change();
                _ = self.cluster.try_change(change);
            }
            8 | 9 if self.elastic => self.resize(),
            8 | 9 => self.edit_segments(),
            10..=12 => _ = self.cluster.decide(),
            13 => _ = self.cluster.report(),
            14 => self.cluster.advance(Duration::from_millis(700)),
            15 => self
                .cluster
                .run_for(Duration::from_millis(self.rng.random_range(0..3_000))),
            16 => self.cluster.reconnect_all(),
            17 => self.script_failures(),
            18 if self.rng.random_bool(0.3) => self.cluster.new_leader(),
            // The decision is lost.
            _ => _ = self.cluster.plan(),
        }
    }

    fn script_failures(&mut self) {
        let node = format!("w{}", self.rng.random_range(0..self.node_names));
        let channel = self.rng.random_range(0..3);
        match self.rng.random_range(0..6) {
            0 => self.cluster.fail_loads(move |on, _| on == node),
            1 => self
                .cluster
                .fail_loads(move |_, load| load.channel == channel),
            _ => self.cluster.fail_loads(|_, _| false),
        }
    }

    /// Ends the faults, and runs until every back-off has expired.
    fn end_faults(&mut self) {
        self.cluster.fail_loads(|_, _| false);
        self.cluster.reconnect_all();
        self.cluster.run_until_idle();
        self.cluster.advance(4 * SECOND);
        self.cluster.run_until_idle();
        while self.cluster.advance_to_next_work(Duration::MAX) {
            self.cluster.run_until_idle();
        }
    }

    /// Removes every cordon, pin, row limit and node shortage that could block an item forever.
    fn remove_constraints(&mut self) {
        for node in self.cluster.nodes_up().cloned().collect::<Vec<_>>() {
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
        let nodes = self.cluster.placement.nodes.values();
        let usable = nodes.filter(|node| node.takes_work() && node.joins_groups());
        for number in usable.count()..10 {
            self.cluster.join(&format!("x{number}"));
        }
        self.cluster.join("spare");
    }
}

/// A new leader, which checks everything from scratch, finds nothing to do.
fn assert_nothing_is_due(cluster: &mut Cluster) {
    let (before, blockers) = (cluster.placement.clone(), cluster.blockers());
    let dump = cluster.dump();
    cluster.new_leader();
    let placed = cluster.run_until_idle();
    assert!(
        before == cluster.placement,
        "planning again placed {placed:?} in {dump}"
    );
    assert_eq!(blockers.is_empty(), cluster.blockers().is_empty());
}

fn assert_settles(mut history: History) {
    for _ in 0..3 {
        for _ in 0..60 {
            history.step();
            assert_sets_are_disjoint(&history.cluster.placement);
        }
        history.end_faults();
        assert_nothing_is_due(&mut history.cluster);
    }
    history.remove_constraints();
    history.end_faults();
    history.cluster.settle();
    assert_converged(
        &history.cluster.placement,
        !history.mixed_nodes && history.zones.is_empty(),
    );
    assert_nothing_is_due(&mut history.cluster);
}

#[test]
fn every_history_settles_keeps_its_routes_and_leaves_nothing_due() {
    each_seed(|rng| assert_settles(History::new(rng)));
}

#[test]
fn every_history_with_zones_settles_and_keeps_them_losable() {
    each_seed(|rng| assert_settles(History::with_zones(rng)));
}

#[test]
fn every_history_with_splits_and_merges_settles_and_keeps_its_routes() {
    each_seed(|rng| {
        let history = match rng.random_bool(0.3) {
            true => History::with_zones(rng),
            false => History::new(rng),
        };
        assert_settles(History {
            elastic: true,
            ..history
        });
    });
}

#[test]
fn loads_that_go_on_failing_keep_nothing_else_moving() {
    each_seed_and(&[6, 8, 35, 51, 172], |rng| {
        let mut history = History::new(rng);
        (0..120).for_each(|_| history.step());
        history.end_faults();
        let node = format!("w{}", history.node_names);
        let channel = history.rng.random_range(0..3);
        history.join(&node);
        let cluster = &mut history.cluster;
        match history.rng.random_range(0..3) {
            0 => cluster.fail_loads(move |on, _| on == node),
            1 => cluster.fail_loads(move |on, load| on == node && load.collection == named("c0")),
            _ => cluster.fail_loads(move |_, load| load.channel == channel),
        }
        let mut serving_after = |minutes| {
            (0..minutes).for_each(|_| cluster.run_for(60 * SECOND));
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
            cluster.dump()
        );
    });
}

#[test]
fn a_first_placement_needs_no_move() {
    each_seed(|rng| {
        let mut history = History::new(rng);
        for collection in COLLECTIONS {
            let channels = history.rng.random_range(1..=8);
            let sizes = [history.sizes(), history.sizes()].concat();
            let replicas = history.rng.random_range(1..=3);
            history
                .cluster
                .create_loaded(collection, channels, replicas, sizes);
        }
        let placed = history.cluster.run_until_idle();
        assert_reason(&placed, Reason::Unplaced);
        assert_nothing_is_due(&mut history.cluster);
    });
}

#[test]
fn a_dry_run_lists_the_moves_that_follow() {
    each_seed(|rng| {
        let mut history = History::new(rng);
        (0..60).for_each(|_| history.step());
        history.end_faults();
        let (cluster, rng) = (&mut history.cluster, history.rng);
        let before = cluster.placement.clone();
        let node = cluster.nodes_up().choose(rng);
        let Some(node) = node.map(|node| node.name().to_string()) else {
            return;
        };
        let held = |cluster: &Cluster| -> BTreeMap<_, _> {
            let names = before.nodes.values().map(|node| node.name().clone());
            names
                .map(|node| (node.clone(), cluster.held(node.as_str()) as i64))
                .collect()
        };
        let mut expected = held(cluster);
        cluster.drain(&node);

        for step in dry_run(&before, &cluster.placement, cluster.seen.wall_ms).moves {
            for (node, change) in [(&step.from, -1), (&step.to, 1)] {
                node.iter()
                    .for_each(|node| *expected.get_mut(node).unwrap() += change);
            }
            assert_eq!(step.segment.is_some(), step.kind == Kind::Segment);
        }
        cluster.run_until_idle();
        assert_eq!(held(cluster), expected);
    });
}
