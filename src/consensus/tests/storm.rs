//! Random overlapping faults under a workload. `SHARDWRIGHT_SEEDS` is the number of runs, and
//! `SHARDWRIGHT_FIRST_SEED` the first.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::net::{Net, ms};
use super::workload::Workload;
use crate::storage::tests::disk::Health;
use crate::storage::tests::size_from_env;

const FAULTS: usize = 10;
const STRIKES: usize = 14;
/// A run of this many seeds must have dealt every kind of fault.
const LONG_RUN: u64 = 30;

fn mend(net: &mut Net) {
    net.heal();
    for id in net.ids() {
        *net.host(&id).disk.health.lock() = Health::Sound;
        if net.member(&id).is_none() {
            net.start(&id);
        }
    }
}

/// Returns which of the `STRIKES` it was.
fn strike(net: &mut Net, rng: &mut StdRng) -> usize {
    let ids = net.ids();
    let anyone = ids.choose(rng).unwrap().clone();
    let victim = net
        .leading()
        .filter(|_| rng.random_bool(0.6))
        .unwrap_or(anyone);
    let other = net.others(&victim).choose(rng).unwrap().clone();
    let kind = rng.random_range(0..STRIKES as i32);
    match kind {
        0 => net.crash(&victim),
        1 | 2 => net.start(&victim),
        3 => ids.iter().for_each(|id| net.start(id)),
        4 => net.isolate(&victim),
        5 => net.sim.partition(victim.as_str(), other.as_str()),
        6 => net
            .others(&victim)
            .iter()
            .for_each(|other| net.sim.partition_oneway(other.as_str(), victim.as_str())),
        7 => *net.host(&victim).disk.health.lock() = Health::Stalled,
        8 => *net.host(&victim).disk.sync_time.lock() = ms(rng.random_range(1..80)),
        9 => drop(net.spawn(&victim, async move |member| {
            drop(member.transfer_leader(&other).await)
        })),
        10 => {
            // A majority of the disks must survive, so an earlier rebuild has to have finished.
            mend(net);
            net.until("every member to vote", |net| {
                ids.iter().all(|id| is_whole(net, id))
            });
            net.wipe(&victim);
            net.start(&victim);
        }
        _ => mend(net),
    }
    kind as usize
}

fn is_whole(net: &Net, id: &str) -> bool {
    let (member, size) = (net.member(id).unwrap(), net.ids().len() as u64);
    let committed = member
        .core
        .metrics(|metrics| metrics.committed_membership_config.clone());
    let seated = |other: &String| {
        committed
            .voter_ids()
            .any(|voter| voter == net.member(other).unwrap().raft_id())
    };
    member.readiness().is_ok()
        && committed.nodes().count() as u64 == size
        && net.ids().iter().all(seated)
}

#[test]
fn no_storm_of_faults_loses_repeats_or_hides_a_write() {
    let first = size_from_env("SHARDWRIGHT_FIRST_SEED", 0);
    let (seeds, mut dealt) = (size_from_env("SHARDWRIGHT_SEEDS", 3), [0; STRIKES]);
    for seed in first..first + seeds {
        println!("seed {seed}");
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut net, mut workload) = (
            Net::new(seed, if seed % 3 == 0 { 5 } else { 3 }),
            Workload::new(seed),
        );
        let ids = net.ids();
        ids.iter()
            .for_each(|id| net.host(id).options.snapshots.entries = rng.random_range(10..200));
        net.start_all();
        workload.run(&mut net, ms(200));
        for _ in 0..FAULTS {
            dealt[strike(&mut net, &mut rng)] += 1;
            workload.run(&mut net, ms(rng.random_range(10..1000)));
        }
        mend(&mut net);
        net.until("every member to vote", |net| {
            ids.iter().all(|id| is_whole(net, id))
        });
        assert!(workload.finish(&mut net, &ids) > 0);
        for id in &ids {
            assert_eq!(net.failure(id), None);
            assert!(!net.member(id).unwrap().figures().digest_mismatch);
        }
    }
    assert!(seeds < LONG_RUN || !dealt.contains(&0), "{dealt:?}");
}
