//! Random overlapping faults under a workload. `SHARDWRIGHT_SEEDS` is the number of runs, and
//! `SHARDWRIGHT_FIRST_SEED` the first.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::net::{Net, ms};
use super::workload::Workload;
use crate::storage::tests::disk::Health;
use crate::storage::tests::size_from_env;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    Restart,
    RestartAll,
    Isolate,
    Partition,
    OneWay,
    StallDisk,
    SlowDisk,
    TransferLeader,
    Wipe,
}

/// Every seed deals each of these, in an order of its own.
const DECK: [Fault; 11] = {
    use Fault::*;
    [
        Crash,
        Restart,
        Restart,
        RestartAll,
        Isolate,
        Partition,
        OneWay,
        StallDisk,
        SlowDisk,
        TransferLeader,
        Wipe,
    ]
};

fn mend(net: &mut Net) {
    net.heal();
    for id in net.ids() {
        *net.host(&id).disk.health.lock() = Health::Sound;
        if net.member(&id).is_none() {
            net.start(&id);
        }
    }
}

/// Returns the member that it struck.
fn strike(net: &mut Net, fault: Fault, rng: &mut StdRng) -> String {
    let ids = net.ids();
    let running = Vec::from_iter(ids.iter().filter(|id| net.member(id).is_some()));
    let anyone = (*running.choose(rng).unwrap()).clone();
    let victim = net
        .leading()
        .filter(|_| rng.random_bool(0.6))
        .unwrap_or(anyone);
    let other = net.others(&victim).choose(rng).unwrap().clone();
    match fault {
        Fault::Crash => net.crash(&victim),
        Fault::Restart => net.start(&victim),
        Fault::RestartAll => ids.iter().for_each(|id| net.start(id)),
        Fault::Isolate => net.isolate(&victim),
        Fault::Partition => net.sim.partition(victim.as_str(), other.as_str()),
        Fault::OneWay => net
            .others(&victim)
            .iter()
            .for_each(|other| net.sim.partition_oneway(other.as_str(), victim.as_str())),
        Fault::StallDisk => *net.host(&victim).disk.health.lock() = Health::Stalled,
        Fault::SlowDisk => *net.host(&victim).disk.sync_time.lock() = ms(rng.random_range(1..80)),
        Fault::TransferLeader => drop(net.spawn(&victim, async move |member| {
            drop(member.transfer_leader(&other).await)
        })),
        Fault::Wipe => {
            // A majority of the disks must survive, so an earlier rebuild has to have finished.
            mend(net);
            net.until("every member to vote", |net| {
                ids.iter().all(|id| is_whole(net, id))
            });
            net.wipe(&victim);
            net.start(&victim);
        }
    }
    victim
}

fn is_whole(net: &Net, id: &str) -> bool {
    let (member, size) = (net.member(id).unwrap(), net.ids().len() as u64);
    let committed = member
        .core
        .raft_metrics(|metrics| metrics.committed_membership_config.clone());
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
    for seed in first..first + size_from_env("SHARDWRIGHT_SEEDS", 3) {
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
        let mut deck = DECK;
        deck.shuffle(&mut rng);
        for fault in deck {
            let victim = strike(&mut net, fault, &mut rng);
            println!("{:?}: {fault:?} of {victim}", net.sim.elapsed());
            workload.run(&mut net, ms(rng.random_range(10..1000)));
            if rng.random_ratio(1, 4) {
                mend(&mut net);
                workload.run(&mut net, ms(rng.random_range(10..1000)));
            }
        }
        mend(&mut net);
        net.until("every member to vote", |net| {
            ids.iter().all(|id| is_whole(net, id))
        });
        workload.run(&mut net, ms(500));
        workload.finish(&mut net, &ids);
        for id in &ids {
            assert_eq!(net.failure(id), None);
            assert!(!net.member(id).unwrap().metrics().digest_mismatch);
        }
    }
}
