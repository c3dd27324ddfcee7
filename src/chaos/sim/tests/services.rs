//! Two services on one cluster.

use crate::chaos::checks;
use crate::chaos::sim::operator::name;
use crate::chaos::sim::scenario::{LEASE_AND_MARGIN, SLACK};
use crate::chaos::sim::services::SEARCH;
use crate::chaos::sim::world::{World, ms};
use crate::model::{ClusterVersion, NodeSpec};

fn in_search(node: &str) -> NodeSpec {
    NodeSpec {
        service: Some(name(SEARCH)),
        ..NodeSpec::new(name(node))
    }
}

/// `w1` and `w2` serve `books`, and `s1` to `s3` serve `films`.
fn serve_both(world: &mut World) {
    world.start_second_service(vec![NodeSpec::new(name("s")); 3]);
    world.create("films", 6, 6);
    world.run_for(ms(1500));
    world.serve(2, 4, 4);
}

#[test]
fn a_fleet_that_keeps_restarting_delays_no_other_services_balancing_or_failover() {
    World::scenario(|world| {
        serve_both(world);
        assert_eq!(world.trouble_second_service(ms(200_000)), Ok(()));
        checks::assert_passes(&world.history, checks::SERVICES);
    });
}

#[test]
fn a_worker_that_takes_another_services_id_waits_until_that_node_is_down() {
    World::scenario(|world| {
        serve_both(world);
        let (first, began) = (world.process("w1"), world.mark());
        world.start_worker(in_search("w1"));
        world.run_for(ms(20_000));
        assert_eq!((world.moves(began), world.deaths(began)), ([0; 3], 0));

        world.kill_worker(first, true);
        world.run_for(LEASE_AND_MARGIN + SLACK + ms(1000));
        world.settled();
        let service = world.placement().node_record("w1").unwrap().service();
        assert_eq!(service.as_str(), SEARCH);
        assert!(world.owners().contains(&("w2", 4)));
        assert!(world.owners().iter().any(|&(node, _)| node == "w1"));
        checks::assert_passes(&world.history, [checks::own_service::CHECK]);
    });
}

#[test]
fn a_worker_of_a_service_waits_under_version_1_and_joins_after_the_upgrade() {
    let mut world = World::new(0, ClusterVersion::V1);
    world.elect();
    world.start_worker(in_search("s1"));
    world.serve(1, 2, 0);
    assert_eq!(world.owners(), [("w1", 2)]);
    assert!(world.placement().node_record("s1").is_none());

    world.upgrade();
    world.run_for(ms(2000));
    world.settled();
    assert!(world.placement().node_record("s1").unwrap().is_up());
    assert_eq!(world.owners(), [("w1", 2)]);
}
