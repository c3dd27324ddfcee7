//! Splits and merges by load.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::cluster::*;
use super::elastic::make_elastic;
use crate::model::change::Change;
use crate::model::{Amounts, KeyHistogram, Properties, hash_of};
use crate::plan::Subject;
use crate::state::placement::{Fact, Item};

/// A cluster whose owners report the requests for their keys.
struct Loaded {
    cluster: Cluster,
    /// The requests for `key0`, `key1` and so on.
    requests: Vec<u32>,
    reports_keys: bool,
}

impl Loaded {
    fn new(nodes: usize, channels: u32, requests: Vec<u32>) -> Self {
        let mut cluster = Cluster::of(nodes);
        cluster.set("load-half-life", "1s");
        cluster.create(C, channels);
        cluster.change(make_elastic(C, true));
        cluster.settle();
        Self {
            cluster,
            requests,
            reports_keys: true,
        }
    }

    /// Returns how many channels were made.
    fn run(&mut self, half_lives: u32) -> u32 {
        let next = |cluster: &Cluster| cluster.collection(C).info.next_channel.unwrap_or(0);
        let before = next(&self.cluster);
        for _ in 0..half_lives {
            self.report();
            self.cluster.run_for(SECOND);
        }
        self.report();
        next(&self.cluster) - before
    }

    fn report(&mut self) {
        let collection = self.cluster.collection(C).clone();
        let keys = (0..)
            .zip(&self.requests)
            .map(|(n, &count)| (hash_of(format!("key{n}").as_bytes()), count));
        let keys: Vec<(u64, u32)> = keys.collect();
        let reporting = self.cluster.nodes_up().map(|node| node.id).collect();
        let (measurements, mut weights) = (&mut self.cluster.seen.measurements, Vec::new());
        measurements.reporting = reporting;
        for channel in collection.routed_channels() {
            let (range, item) = (
                collection.range_of(channel).unwrap(),
                Item::Owner { channel },
            );
            let own = keys.iter().filter(|&&(hash, _)| range.contains_hash(hash));
            let sample = Vec::from_iter(own.flat_map(|&(hash, count)| vec![hash; count as usize]));
            let uses = Amounts::parse([("cpu", sample.len() as f64)]).unwrap();
            measurements
                .averages
                .insert((collection.id(), item), uses.clone());
            weights.push((collection.id(), item, uses));
            if self.reports_keys && !sample.is_empty() {
                let keys = KeyHistogram::of_sample(sample).naming(b"key0");
                measurements
                    .keys
                    .insert((collection.id(), channel), Arc::new(keys));
            }
        }
        self.cluster.observe(Fact::Weights { weights });
    }

    fn channels(&self) -> usize {
        self.cluster.collection(C).channel_count()
    }

    /// The busiest node's load over the mean.
    fn busiest(&self) -> f64 {
        let load = |node| {
            let slots = self.cluster.collection(C).owner_slots();
            let own =
                slots.filter(|(_, slot)| slot.serving().is_some_and(|owner| owner.node == node));
            own.filter_map(|(_, slot)| slot.weight.get(&name("cpu")))
                .sum::<u128>() as f64
        };
        let loads = Vec::from_iter(self.cluster.nodes_up().map(|node| load(node.id)));
        loads.iter().copied().fold(0.0, f64::max) * loads.len() as f64 / loads.iter().sum::<f64>()
    }
}

#[test]
fn what_blocks_balance_is_split_and_merged_again_once_it_is_idle() {
    let mut loaded = Loaded::new(5, 2, vec![10; 200]);
    loaded.run(30);
    assert!(
        loaded.busiest() <= 1.1 && loaded.channels() <= 20,
        "{}",
        loaded.channels()
    );
    assert_eq!(loaded.run(30), 0);

    loaded.requests.fill(0);
    assert_eq!(loaded.run(9), 0);
    loaded.run(70);
    assert_eq!(loaded.channels(), 2);
}

#[test]
fn a_channel_that_was_merged_as_idle_is_split_again_far_below_its_peak() {
    let mut loaded = Loaded::new(2, 1, vec![100; 20]);
    loaded.run(10);
    loaded.requests = vec![1; 10];
    loaded.run(45);
    assert_eq!(loaded.channels(), 1);
    loaded
        .cluster
        .assert_explained(Subject::Collection(named(C)), "while it is idle");
    loaded.requests = vec![3; 20];
    loaded.run(20);
    assert!(loaded.busiest() <= 1.1);
}

#[test]
fn load_that_moves_can_balance_splits_nothing() {
    let mut loaded = Loaded::new(2, 32, (0..300).map(|n| 1 + n % 7).collect());
    assert_eq!(loaded.run(30), 0);
    assert!(loaded.busiest() <= 1.1);
}

#[test]
fn a_single_hot_key_is_named_and_not_split() {
    let mut loaded = Loaded::new(4, 4, [vec![2000], vec![1; 100]].concat());
    assert_eq!(loaded.run(30), 0);
    loaded.cluster.assert_explained(
        Subject::Collection(named(C)),
        "no split can help, since the key \"key0\" has 9",
    );
}

#[test]
fn a_hot_key_that_nobody_reports_ends_the_halving() {
    let mut loaded = Loaded::new(4, 4, [vec![2000], vec![1; 100]].concat());
    loaded.reports_keys = false;
    loaded.run(150);
    assert_eq!(loaded.run(40), 0);
    loaded
        .cluster
        .assert_explained(Subject::Collection(named(C)), "its owner reports no keys");
}

#[test]
fn splits_stop_at_the_limit_and_while_balancing_is_paused() {
    let mut loaded = Loaded::new(8, 1, vec![10; 200]);
    let properties = Properties {
        max_channels: Some(3),
        ..Properties::default()
    };
    loaded.cluster.change(Change::AlterCollection {
        name: named(C),
        edit: Default::default(),
        properties,
    });
    loaded.cluster.pause_balance(None);
    assert_eq!(loaded.run(10), 0);
    loaded.cluster.change(Change::ResumeBalance);
    loaded.run(20);
    assert_eq!(loaded.channels(), 3);
    loaded
        .cluster
        .assert_explained(Subject::Collection(named(C)), "its limit of 3 channels");
}

#[test]
fn any_steady_load_ends_the_splits_and_merges_also_for_a_new_leader() {
    let seeds = std::env::var("SHARDWRIGHT_PLAN_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut loaded = Loaded::new(rng.random_range(2..8), rng.random_range(1..6), Vec::new());
        loaded.reports_keys = rng.random_bool(0.7);
        for _ in 0..2 {
            let (keys, skew) = (rng.random_range(3..60), rng.random_range(0.0..1.5));
            let requests = (0..keys)
                .map(|_| (200.0 / f64::from(rng.random_range(1..50u32)).powf(skew)) as u32);
            loaded.requests = requests.collect();
            // Merges go one level in ten half-lives.
            let is_quiet = (0..20).any(|_| loaded.run(25) == 0);
            loaded.cluster.new_leader();
            assert!(
                is_quiet && (0..3).any(|_| loaded.run(25) == 0),
                "seed {seed}"
            );
        }
    }
}
