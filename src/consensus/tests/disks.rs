//! Snapshots, slow links, and disks that stall, fill or diverge.

use super::net::{Net, ms};
use super::workload::Workload;
use crate::state::Position;
use crate::storage::tests::disk::Health;
use crate::storage::tests::put;

#[test]
fn a_member_that_was_down_across_a_purge_catches_up_by_snapshot() {
    let mut net = Net::started_with(0, 3, |options| options.snapshots.entries = 50);
    let (leader, down) = (net.leader(), net.follower());
    net.host(&down).options.snapshots.entries = u64::MAX;
    net.crash(&down);
    net.write(&leader, 100, 10);
    net.until("a purge", |net| net.metrics(&leader).purged_index > 50);
    net.start(&down);
    net.agreed(&net.ids());
    assert_eq!(net.metrics(&down).snapshots_total, 1);
}

#[test]
fn a_few_large_entries_cause_a_snapshot_too() {
    let mut net = Net::started_with(0, 1, |options| options.snapshots.bytes = 100_000);
    net.write("m1", 4, 30_000);
    net.until("a purge", |net| net.metrics("m1").purged_index >= 4);
}

#[test]
fn a_leader_whose_disk_stalls_or_fills_steps_down_and_is_not_ready() {
    for health in [Health::Stalled, Health::Full] {
        let (mut net, mut workload) = (Net::started(3), Workload::new(0));
        let leader = net.leader();
        net.set_disk(&leader, health);
        workload.run(&mut net, ms(3000));
        assert!(net.leading().is_some_and(|id| id != leader), "{health:?}");
        assert!(net.readiness(&leader).is_err());
        let follower = net.others(&leader).remove(0);
        net.call(&follower, async |member| member.read_barrier().await)
            .unwrap();

        net.set_disk(&leader, Health::Sound);
        if health == Health::Full {
            net.assert_stopped(&leader, "cannot write the log");
            net.start(&leader);
        }
        workload.finish(&net.ids(), &mut net);
    }
}

#[test]
fn a_stalled_leader_retries_its_transfer_until_a_follower_is_reachable() {
    let mut net = Net::started(3);
    let leader = net.leader();

    // The followers start no election, so only a leader transfer can help.
    for id in net.others(&leader) {
        net.member(&id).core.raft.runtime_config().elect(false);
    }
    net.set_disk(&leader, Health::Stalled);
    net.write(&leader, 1, 1);
    net.isolate(&leader);
    net.run_for(ms(3000));
    net.heal();
    net.until_replaced(&leader);
}

/// The leader takes several more snapshots while one is in transit. Purging past it would restart the transfer.
#[test]
fn the_log_is_kept_for_a_member_that_is_being_sent_a_snapshot() {
    let mut net = Net::started_with(0, 1, |options| options.snapshots.entries = 10);
    net.write("m1", 30, 1);
    net.add_joiner("m2", "m1");
    net.host("m2").options.snapshots.entries = u64::MAX;
    net.sim.set_link_latency("m1", "m2", ms(250));
    net.start("m2");
    for _ in 0..120 {
        net.write("m1", 5, 1);
        net.run_for(ms(100));
    }

    let learner = net.metrics("m2");
    assert_eq!(learner.snapshots_total, 1);
    assert!(learner.applied_index > 500, "{learner:?}");
    net.until("a later purge", |net| net.metrics("m1").purged_index > 500);
}

#[test]
fn a_large_snapshot_and_a_backlog_of_large_entries_cross_a_slow_link_while_writes_go_on() {
    let mut net = Net::started(1);
    for _ in 0..5 {
        net.write("m1", 10, 1 << 20);
    }
    net.until("a purge", |net| net.metrics("m1").purged_index > 0);
    net.add_joiner("m2", "m1");
    net.sim.set_link_latency("m1", "m2", ms(250));
    net.start("m2");
    let caught_up = |net: &mut Net| {
        let goal = net.metrics("m1").applied_index;
        while net.metrics("m2").applied_index < goal {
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
    let mut net = Net::started_with(0, 3, |options| options.snapshots.entries = 5);
    net.write("m1", 10, 1);
    net.run_for(ms(2000));
    let alarmed = |net: &Net, id| net.metrics(id).digest_mismatch;
    assert!(!alarmed(&net, "m1"));

    net.crash("m3");
    let content = net.host("m3").disk.content.clone();
    let (at, extra) = (Position::default(), put("extra", b""));
    content.lock().snapshot.state.apply(at, extra).unwrap();
    net.start("m3");
    net.until("the alarm", |net| alarmed(net, "m1") && alarmed(net, "m3"));
}
