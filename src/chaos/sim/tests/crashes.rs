//! Workers that crash, and start again with their state directory.

use crate::chaos::sim::scenario::{LEASE, LEASE_AND_MARGIN, SLACK};
use crate::chaos::sim::workers::ProcessId;
use crate::chaos::sim::world::{World, ms};
use crate::model::{ClusterVersion, Kind};

fn serve(world: &mut World, workers: u32, channels: u32, segments: u32) {
    world.workers.state_dirs.enabled = true;
    world.serve(workers, channels, segments);
}

fn crash(world: &mut World, node: &str) -> ProcessId {
    let process = world.process(node);
    world.kill_worker(process, false);
    process
}

#[test]
fn a_crashed_worker_has_its_own_work_back_within_a_second_and_nothing_else_moves() {
    for workers in [1, 3] {
        World::scenario(|world| {
            serve(world, workers, 6, 12);
            let kinds = [Kind::Owner, Kind::Reader, Kind::Segment];
            let counts = kinds.map(|kind| world.holders(kind).get("w1").copied().unwrap_or(0));
            for _ in 0..2 {
                let (start, crashed) = (world.mark(), crash(world, "w1"));
                world.start_worker_beside(crashed);
                world.run_for(ms(1000));
                let now = kinds.map(|kind| world.holders(kind).get("w1").copied().unwrap_or(0));
                assert_eq!(now, counts);
                world.run_for(2 * LEASE);
                assert_eq!(world.moves(start), [counts.iter().sum(), 0, 0]);
            }
        });
    }
}

#[test]
fn processes_that_crash_before_their_welcome_do_not_lose_the_proof() {
    World::scenario(|world| {
        serve(world, 1, 4, 0);
        let mut crashed = crash(world, "w1");
        for uptime in 0..12 {
            world.start_worker_beside(crashed);
            world.run_for(ms(uptime / 6));
            crashed = crash(world, "w1");
        }
        world.start_worker_beside(crashed);
        world.run_for(LEASE / 2);
        assert_eq!(world.owners(), [("w1", 4)]);
    });
}

#[test]
fn a_frozen_predecessor_keeps_its_lease_until_it_is_killed() {
    World::scenario(|world| {
        serve(world, 1, 4, 0);
        let (start, frozen) = (world.mark(), world.process("w1"));
        world.freeze_worker(frozen, 4 * LEASE);
        world.start_worker_beside(frozen);
        world.run_for(LEASE / 2);
        assert_eq!(world.moves(start), [0, 0, 0]);
        world.kill_worker(frozen, false);
        world.run_for(SLACK);
        assert_eq!(world.moves(start), [4, 0, 0]);
    });
}

#[test]
fn after_a_reboot_the_lease_is_waited_out() {
    World::scenario(|world| {
        serve(world, 1, 4, 0);
        let (start, process) = (world.mark(), world.process("w1"));
        world.kill_worker(process, true);
        world.start_worker_beside(process);
        world.run_for(LEASE - LEASE / 5);
        assert_eq!(world.moves(start), [0, 0, 0]);
        world.run_for(LEASE_AND_MARGIN);
        assert_eq!(world.moves(start), [4, 0, 0]);
    });
}

#[test]
fn a_true_proof_never_ends_the_lease_of_the_same_node_on_another_machine() {
    World::scenario(|world| {
        serve(world, 1, 4, 0);
        let crashed = crash(world, "w1");
        world.start("w1");
        world.run_for(2 * LEASE);
        assert_eq!(world.owners(), [("w1", 4)]);
        // It can't be told that it is replaced, and has no stream that would hold a proof back.
        let elsewhere = world.process("w1");
        let stream = world.workers.stream_of(elsewhere).unwrap();
        world.freeze_worker(elsewhere, LEASE / 2);
        world.reset(stream);
        world.start_worker_beside(crashed);
        world.run_for(2 * LEASE);
    });
}

#[test]
fn a_proof_works_under_cluster_version_1() {
    let mut world = World::new(0, ClusterVersion::V1);
    world.elect();
    serve(&mut world, 2, 4, 0);
    let (start, crashed) = (world.mark(), crash(&mut world, "w1"));
    world.start_worker_beside(crashed);
    world.run_for(ms(1000));
    assert_eq!(world.owners(), [("w1", 2), ("w2", 2)]);
    assert_eq!(world.moves(start), [2, 0, 0]);
}
