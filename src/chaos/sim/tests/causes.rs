//! Promise 12: what the history gives as the cause of each move.

use crate::chaos::checks::{assert_passes, true_causes};
use crate::chaos::history::Event;
use crate::chaos::sim::scenario::LEASE;
use crate::chaos::sim::world::{World, ms};
use crate::model::Kind;
use crate::model::change::NodeAction;
use crate::model::view::CauseKind;

/// Runs `act`, changes the leader while its moves are in flight, and returns the causes of the owners that moved.
fn causes_of(world: &mut World, act: impl FnOnce(&mut World)) -> Vec<CauseKind> {
    let start = world.mark();
    act(world);
    world.run_for(ms(200));
    world.kill_leader(false);
    world.run_for(3 * LEASE);
    world.settled();
    let mut causes = Vec::from_iter(world.since(start).filter_map(|entry| match &entry.event {
        Event::Moved(moved) if moved.item.kind == Kind::Owner => Some(moved.cause),
        _ => None,
    }));
    causes.dedup();
    causes
}

#[test]
fn every_move_keeps_its_true_cause_through_a_change_of_leader() {
    World::scenario(|world| {
        world.serve(3, 6, 6);
        world.workers.load_ms = 400..800;
        let causes = [
            causes_of(world, |world| world.act("w1", NodeAction::Drain)),
            causes_of(world, |world| world.act("w1", NodeAction::Undrain)),
            causes_of(world, |world| world.kill("w2")),
            causes_of(world, |world| world.stop_worker(world.process("w3"))),
        ];
        assert_passes(&world.history, [true_causes::CHECK]);
        let expected = [
            CauseKind::Change,
            CauseKind::Imbalance,
            CauseKind::NodeDied,
            CauseKind::NodeStopped,
        ];
        assert_eq!(causes, expected.map(|cause| vec![cause]));
    });
}
