//! Failovers and hand-overs to standbys.

use crate::chaos::checks::{self, assert_passes};
use crate::chaos::history::Event;
use crate::chaos::sim::operator::{collection, name};
use crate::chaos::sim::scenario::{LEASE_AND_MARGIN, SLACK};
use crate::chaos::sim::world::{World, ms};
use crate::model::{Kind, NodeSpec, Setting};

#[test]
fn standbys_lie_in_other_zones_and_take_over_as_they_are() {
    World::scenario(|world| {
        world.configure(Setting::SpreadBy(Some("zone".into())));
        for number in 0..6 {
            let mut spec = NodeSpec::new(name(&format!("w{number}")));
            spec.labels.insert("zone".into(), (number % 2).to_string());
            world.start_worker(spec);
        }
        world.create("books", 24, 0);
        world.settled();
        assert_eq!(world.exercise_standbys(ms(200_000)), Ok(()));
        assert_passes(&world.history, checks::STANDBYS);
    });
}

#[test]
fn a_failover_to_standbys_takes_the_lease_and_no_loading_time() {
    World::scenario(|world| {
        world.workers.load_ms = 8000..9000;
        world.serve(3, 6, 0);
        world.set_standbys(collection("books"), 1);
        world.settled();
        let killed = world.mark();
        world.kill("w1");
        world.run_for(LEASE_AND_MARGIN + SLACK);
        assert_eq!(world.moves_of(killed, |kind| kind == Kind::Owner)[0], 2);
    });
}

#[test]
fn commits_to_channels_with_standbys_add_no_other_entry_and_a_new_leader_prepares_nothing() {
    World::scenario(|world| {
        world.serve(3, 6, 0);
        world.set_standbys(collection("books"), 2);
        world.settled();
        world.run_for(ms(1000));
        let (start, index, (sent, _)) = (world.mark(), world.log.index(), world.commands_sent());
        for _ in 0..20 {
            world.commit_as_owner();
            world.run_for(ms(300));
        }
        assert_eq!(world.log.index(), index + 20);
        assert!(world.commands_sent().0 >= sent + 20);
        world.kill_leader(false);
        world.run_for(ms(12_000));
        assert!(
            !world
                .since(start)
                .any(|entry| matches!(entry.event, Event::Preparing { .. }))
        );
    });
}
