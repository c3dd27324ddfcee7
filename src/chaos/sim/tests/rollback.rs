//! A cluster that is started again on an old copy of its data.

use crate::chaos::history::{Event, Scope};
use crate::chaos::sim::scenario::LEASE;
use crate::chaos::sim::world::World;

#[test]
fn a_cluster_that_is_rolled_back_grants_nothing_until_it_is_restored() {
    World::scenario(|world| {
        world.serve(2, 4, 0);
        let (copy, term) = (world.log.state().clone(), world.log.term());
        for _ in 0..2 {
            world.kill_leader(false);
            world.run_for(LEASE);
        }
        world.stop_worker(world.process("w1"));
        world.run_for(LEASE);
        assert_eq!(world.owners(), [("w2", 4)]);

        let start = world.mark();
        world.record(Event::Impaired {
            fault: "rollback".into(),
            scope: Scope::Node("w2".into()),
            until_ms: (start + 3 * LEASE).as_millis() as u64,
        });
        world.roll_back(copy, term);
        world.start("w1");
        world.run_for(3 * LEASE);
        assert_eq!(world.moves(start), [0, 0, 4]);

        world.restore(world.log.state().clone());
        world.run_for(3 * LEASE);
        world.settled();
        assert_eq!(world.owners(), [("w1", 2), ("w2", 2)]);
    });
}
