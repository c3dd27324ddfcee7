//! Rolls under permits, and restarts within a grace period.

use crate::chaos::checks::{self, assert_passes};
use crate::chaos::sim::operator::{collection, load_edit, name};
use crate::chaos::sim::scenario::SLACK;
use crate::chaos::sim::world::{World, ms};
use crate::model::Kind;
use crate::model::change::Change;

fn serve_two_replicas(world: &mut World) {
    world.workers.restart_grace = Some(ms(10_000));
    world.serve(4, 6, 12);
    let (name, edit) = (collection("books"), load_edit(2));
    world.change(Change::LoadCollection { name, edit }).unwrap();
    world.settled();
}

#[test]
fn racing_tools_roll_within_the_budget_and_a_bad_version_halts_them() {
    World::scenario(|world| {
        serve_two_replicas(world);
        world.create("films", 5, 7);
        world.roll_twice_and_badly(ms(200_000)).unwrap();
        assert_passes(
            &world.history,
            [checks::permits::CHECK, checks::rolls::CHECK],
        );
    });
}

#[test]
fn a_grace_period_ends_although_leaders_keep_changing_and_the_permit_does_not() {
    World::scenario(|world| {
        serve_two_replicas(world);
        world.ask_for_permit(&name("w1")).unwrap();
        let (start, process) = (world.mark(), world.process("w1"));
        world.stop_worker(process);
        world.run_until(ms(30_000), |world| !world.workers.live().contains(&process));
        let copies = |world: &World| world.moves_of(start, |kind| kind == Kind::Segment)[0];
        for failovers in 0..6 {
            assert!(failovers > 2 || copies(world) == 0);
            world.kill_leader(false);
            world.run_for(ms(3500) + SLACK);
        }
        assert!(copies(world) > 0);
        let refusal = world.ask_for_permit(&name("w2")).unwrap_err();
        assert!(refusal.message().contains("node w1 is down"), "{refusal}");
    });
}

#[test]
fn a_node_that_returns_within_its_grace_period_opens_no_join_window() {
    World::scenario(|world| {
        world.workers.restart_grace = Some(ms(10_000));
        world.serve(1, 4, 0);
        let process = world.process("w1");
        world.stop_worker(process);
        world.run_until(ms(30_000), |world| !world.workers.live().contains(&process));
        world.start("w1");
        world.run_for(2 * SLACK);
        assert_eq!(world.owners(), [("w1", 4)]);
    });
}

#[test]
fn a_version_that_fails_after_the_grant_halts_the_roll_and_leaves_the_other_owners_in_peace() {
    World::scenario(|world| {
        serve_two_replicas(world);
        let (w1, before) = (name("w1"), format!("{:?}", world.owners()));
        world.ask_for_permit(&w1).unwrap();
        world.workers.callbacks(&w1).failing_granted_until = ms(1_000_000);
        world.replace_worker(&w1, ms(30_000));
        let start = world.mark();
        world.run_for(ms(40_000));
        // Five tries by each of at most two channels, there and back.
        let [acquired, ..] = world.moves_of(start, |kind| kind == Kind::Owner);
        assert!((1..=20).contains(&acquired), "{acquired}");
        world.ask_for_permit(&name("w2")).unwrap_err();

        world.workers.callbacks(&w1).failing_granted_until = ms(0);
        world.replace_worker(&w1, ms(30_000));
        world.run_for(ms(5000));
        world.settled();
        assert_eq!(format!("{:?}", world.owners()), before);
    });
}
