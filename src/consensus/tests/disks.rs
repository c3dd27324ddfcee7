//! Snapshots, slow links, and disks that stall, fill or diverge.

use super::net::{Net, ms};
use super::workload::Workload;
use crate::consensus::Bootstrap;
use crate::state::Position;
use crate::storage::tests::disk::Health;
use crate::storage::tests::put;

#[test]
fn a_member_that_was_down_across_a_purge_catches_up_by_snapshot() {
    let mut net = Net::new(0, 3);
    net.ids()
        .iter()
        .for_each(|id| net.host(id).options.snapshots.entries = 50);
    net.start_all();
    let (leader, down) = (net.leader(), net.follower());
    net.host(&down).options.snapshots.entries = u64::MAX;
    net.crash(&down);
    net.write(&leader, 100, 10);
    net.until("a purge", |net| {
        net.member(&leader).unwrap().metrics().purged_index > 50
    });
    net.start(&down);
    net.agreed(&net.ids());
    assert_eq!(net.member(&down).unwrap().metrics().snapshots_total, 1);
}

#[test]
fn a_few_large_entries_cause_a_snapshot_too() {
    let mut net = Net::new(0, 1);
    net.host("m1").options.snapshots.bytes = 100_000;
    net.start_all();
    net.write("m1", 4, 30_000);
    net.until("a purge", |net| {
        net.member("m1").unwrap().metrics().purged_index >= 4
    });
}

/// F31.
#[test]
fn a_leader_whose_disk_stalls_or_fills_gives_way_and_is_not_ready() {
    for health in [Health::Stalled, Health::Full] {
        let (mut net, mut workload) = (Net::started(3), Workload::new(0));
        let leader = net.leader();
        *net.host(&leader).disk.health.lock() = health;
        workload.run(&mut net, ms(3000));
        assert!(net.leading().is_some_and(|id| id != leader), "{health:?}");
        assert!(net.member(&leader).unwrap().readiness().is_err());
        let follower = net.others(&leader).remove(0);
        net.call(&follower, async |member| member.read_barrier().await)
            .unwrap();

        *net.host(&leader).disk.health.lock() = Health::Sound;
        if health == Health::Full {
            assert!(
                net.failure(&leader)
                    .unwrap()
                    .message()
                    .contains("cannot write the log")
            );
            net.start(&leader);
        }
        let ids = net.ids();
        workload.finish(&mut net, &ids);
    }
}

#[test]
fn a_stalled_leader_that_had_nobody_to_give_way_to_tries_again() {
    let mut net = Net::started(3);
    let leader = net.leader();
    let others = net.others(&leader);
    // They stand for no election, so only a hand-over can help.
    for id in &others {
        let member = net.member(id).unwrap();
        member.core.raft.runtime_config().elect(false);
    }
    *net.host(&leader).disk.health.lock() = Health::Stalled;
    net.write(&leader, 1, 1);
    net.isolate(&leader);
    net.run_for(ms(3000));
    net.heal();
    net.until("another leader", |net| {
        net.leading().is_some_and(|id| id != leader)
    });
}

/// F32, where the leader takes several snapshots of its own while one is on its way.
#[test]
fn the_log_is_kept_for_a_member_that_is_being_sent_a_snapshot() {
    let mut net = Net::new(0, 1);
    net.host("m1").options.snapshots.entries = 10;
    net.start_all();
    net.write("m1", 30, 1);
    net.add("m2", Bootstrap::Join("m1:7400".to_owned()));
    net.host("m2").options.snapshots.entries = u64::MAX;
    net.sim.set_link_latency("m1", "m2", ms(250));
    net.start("m2");
    for _ in 0..120 {
        net.write("m1", 5, 1);
        net.run_for(ms(100));
    }
    let metrics = |net: &Net, id| net.member(id).unwrap().metrics();
    let learner = metrics(&net, "m2");
    assert_eq!(learner.snapshots_total, 1);
    assert!(learner.applied_index > 500, "{learner:?}");
    net.until("the log to be purged again", |net| {
        metrics(net, "m1").purged_index > 500
    });
}

/// F32.
#[test]
fn a_large_snapshot_and_a_backlog_of_large_entries_cross_a_slow_link_while_writes_go_on() {
    let mut net = Net::started(1);
    for _ in 0..5 {
        net.write("m1", 10, 1 << 20);
    }
    net.until("a purge", |net| {
        net.member("m1").unwrap().metrics().purged_index > 0
    });
    net.add("m2", Bootstrap::Join("m1:7400".to_owned()));
    net.sim.set_link_latency("m1", "m2", ms(250));
    net.start("m2");
    let caught_up = |net: &mut Net| {
        let goal = net.member("m1").unwrap().metrics().applied_index;
        while net.member("m2").unwrap().metrics().applied_index < goal {
            net.write("m1", 1, 10);
            net.run_for(ms(100));
            assert!(net.sim.elapsed() < ms(120_000));
        }
    };
    caught_up(&mut net);
    net.write("m1", 20, 1 << 20);
    caught_up(&mut net);
}

#[test]
fn members_whose_states_differ_at_one_index_raise_the_alarm() {
    let mut net = Net::new(0, 3);
    net.ids()
        .iter()
        .for_each(|id| net.host(id).options.snapshots.entries = 5);
    net.start_all();
    net.write("m1", 10, 1);
    net.run_for(ms(2000));
    let alarmed = |net: &Net, id| net.member(id).unwrap().metrics().digest_mismatch;
    assert!(!alarmed(&net, "m1"));

    net.crash("m3");
    net.host("m3")
        .disk
        .content
        .lock()
        .snapshot
        .state
        .apply(Position::default(), put("stray", b""))
        .unwrap();
    net.start("m3");
    net.until("the alarm", |net| alarmed(net, "m1") && alarmed(net, "m3"));
}
