//! What leaders tell a node about its readiness.

use crate::chaos::sim::scenario::LEASE;
use crate::chaos::sim::world::{World, ms};
use crate::model::Kind;

fn verdicts(world: &mut World, node: &str) -> Vec<bool> {
    let process = world.process(node);
    std::mem::take(&mut world.workers.get_mut(process).unwrap().verdicts)
}

#[test]
fn a_new_node_is_ready_only_once_it_serves_its_share_and_a_node_that_did_not_ask_is_told_nothing() {
    World::scenario(|world| {
        world.serve(2, 6, 30);
        world.workers.want_readiness = true;
        world.workers.load_ms = 300..600;
        world.start("w3");
        let mut polls = 0;
        while !verdicts(world, "w3").contains(&true) {
            polls += 1;
            assert!(polls < 6000);
            world.run_for(ms(10));
        }
        let kinds = [Kind::Owner, Kind::Reader, Kind::Segment];
        let held = |world: &World| kinds.map(|kind| world.holders(kind).get("w3").copied());
        let when_ready = held(world);
        world.settled();
        assert_eq!((when_ready, when_ready[0]), (held(world), Some(2)));
        assert!(verdicts(world, "w1").is_empty());
    });
}

#[test]
fn an_election_makes_no_node_unready() {
    World::scenario(|world| {
        world.workers.want_readiness = true;
        world.serve(3, 6, 30);
        world.run_for(LEASE);
        for node in ["w1", "w2", "w3"] {
            assert_eq!(verdicts(world, node).last(), Some(&true));
        }
        world.kill_leader(false);
        world.run_for(2 * LEASE);
        for node in ["w1", "w2", "w3"] {
            assert_eq!(verdicts(world, node), [true]);
        }
    });
}
