//! Random overlapping faults under a workload. `SHARDWRIGHT_SEEDS` is the number of runs, and
//! `SHARDWRIGHT_FIRST_SEED` the first.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use self::Fault::*;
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

/// Every run injects each of these, in an order that its seed picks.
const FAULTS: [Fault; 11] = [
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
];

fn repair_all(net: &mut Net) {
    net.heal();
    for id in net.ids() {
        net.set_disk(&id, Health::Sound);
        if net.running(&id).is_none() {
            net.start(&id);
        }
    }
}

/// Returns the member that the fault hit.
fn inject(net: &mut Net, fault: Fault, rng: &mut StdRng) -> String {
    let ids = net.ids();
    let running = Vec::from_iter(ids.iter().filter(|id| net.running(id).is_some()));
    let anyone = (*running.choose(rng).unwrap()).clone();
    let leader = net.leading().filter(|_| rng.random_bool(0.6));
    let victim = leader.unwrap_or(anyone);
    let other = net.others(&victim).choose(rng).unwrap().clone();
    match fault {
        Crash => net.crash(&victim),
        Restart => net.start(&victim),
        RestartAll => ids.iter().for_each(|id| net.start(id)),
        Isolate => net.isolate(&victim),
        Partition => net.sim.partition(victim.as_str(), other.as_str()),
        OneWay => net
            .others(&victim)
            .iter()
            .for_each(|other| net.sim.partition_oneway(other.as_str(), victim.as_str())),
        StallDisk => net.set_disk(&victim, Health::Stalled),
        SlowDisk => *net.host(&victim).disk.sync_time.lock() = ms(rng.random_range(1..80)),
        TransferLeader => drop(net.spawn(&victim, async move |member| {
            drop(member.transfer_leader(&other).await)
        })),
        Wipe => {
            // A majority of the disks must survive, so an earlier rebuild has to have finished.
            repair_all(net);
            until_all_vote(net);
            net.wipe(&victim);
            net.start(&victim);
        }
    }
    victim
}

/// Waits until every member is ready, and has a committed membership in which all members vote.
fn until_all_vote(net: &mut Net) {
    let ids = net.ids();
    let sees_all = |net: &Net, id: &str| {
        let committed = net.member(id).core.committed_membership();
        let voters = Vec::from_iter(committed.voter_ids());
        let votes = |id: &String| voters.contains(&net.member(id).raft_id());
        net.readiness(id).is_ok() && committed.nodes().count() == ids.len() && ids.iter().all(votes)
    };
    net.until("all to vote", |net| ids.iter().all(|id| sees_all(net, id)));
}

#[test]
fn no_storm_of_faults_loses_repeats_or_hides_a_write() {
    let first = size_from_env("SHARDWRIGHT_FIRST_SEED", 0);
    for seed in first..first + size_from_env("SHARDWRIGHT_SEEDS", 3) {
        println!("seed {seed}");
        let mut rng = StdRng::seed_from_u64(seed);
        let size = if seed % 3 == 0 { 5 } else { 3 };
        let mut net = Net::started_with(seed, size, |options| {
            options.snapshots.entries = rng.random_range(10..200)
        });
        let (ids, mut workload) = (net.ids(), Workload::new(seed));
        workload.run(&mut net, ms(200));
        let mut faults = FAULTS;
        faults.shuffle(&mut rng);
        for fault in faults {
            let victim = inject(&mut net, fault, &mut rng);
            println!("{:?}: {fault:?} of {victim}", net.sim.elapsed());
            workload.run(&mut net, ms(rng.random_range(10..1000)));
            if rng.random_ratio(1, 4) {
                repair_all(&mut net);
                workload.run(&mut net, ms(rng.random_range(10..1000)));
            }
        }
        repair_all(&mut net);
        until_all_vote(&mut net);
        workload.run(&mut net, ms(500));
        workload.finish(&ids, &mut net);
        for id in &ids {
            assert_eq!(net.failure(id), None);
            assert!(!net.metrics(id).digest_mismatch);
        }
    }
}
