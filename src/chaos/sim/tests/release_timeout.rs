//! Owners that take long to let go.

use crate::chaos::sim::operator::name;
use crate::chaos::sim::scenario::LEASE;
use crate::chaos::sim::world::{World, ms};
use crate::model::change::NodeAction;

/// Drains `w1`, whose releases take up to 12 s.
fn drain_slowly(world: &mut World, release_timeout_ms: u64) {
    world.workers.release_timeout = Some(ms(release_timeout_ms));
    world.serve(2, 32, 0);
    world.workers.callbacks(&name("w1")).slow_until = world.now() + 40 * LEASE;
    world.act("w1", NodeAction::Drain);
}

#[test]
fn slow_owners_finish_within_the_release_timeout_and_are_fenced_after_it() {
    for (timeout_ms, all_finish) in [(13_000, true), (6000, false)] {
        World::scenario(|world| {
            drain_slowly(world, timeout_ms);
            let start = world.mark();
            world.settled();
            let [acquired, released, lost] = world.moves(start);
            assert_eq!((acquired, released + lost, lost == 0), (16, 16, all_finish));
        });
    }
}

#[test]
fn a_long_release_ends_with_the_lease() {
    World::scenario(|world| {
        drain_slowly(world, 60_000);
        world.run_for(ms(1000));
        world.partition("w1", 4 * LEASE);
        world.run_for(2 * LEASE);
    });
}
