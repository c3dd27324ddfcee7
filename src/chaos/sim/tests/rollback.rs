//! A cluster that is started again on an old copy of its data.

use super::cluster::*;
use crate::chaos::history::{Event, Scope};

#[test]
fn a_cluster_that_is_rolled_back_grants_nothing_until_it_is_restored() {
    trial(|world| {
        world.serve(2, 4, 0);
        let (copy, term) = (world.log.state.clone(), world.log.position.term);
        for _ in 0..2 {
            world.kill_leader(false);
            world.run_for(T);
        }
        world.stop_worker(world.process("w1"));
        world.run_for(T);
        assert_eq!(world.owners(), [("w2", 4)]);

        let start = world.mark();
        world.record(Event::Impaired {
            fault: "rollback".into(),
            scope: Scope::Node("w2".into()),
            until_ms: (start + 3 * T).as_millis() as u64,
        });
        world.roll_back(copy, term);
        world.start("w1");
        world.run_for(3 * T);
        assert_eq!(world.moves(start), [0, 0, 4]);

        world.restore(world.log.state.clone());
        world.run_for(3 * T);
        world.settled();
        assert_eq!(world.owners(), [("w1", 2), ("w2", 2)]);
    });
}
