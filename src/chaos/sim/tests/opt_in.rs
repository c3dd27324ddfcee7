//! A worker's opt-in to ranges, across the raise of the cluster version.

use crate::chaos::sim::operator::name;
use crate::chaos::sim::world::{World, ms};
use crate::model::{ClusterVersion, NodeSpec};

#[test]
fn an_opt_in_under_version_1_is_recorded_when_it_is_raised() {
    let mut world = World::new(1, ClusterVersion::V1);
    world.elect();
    world.start_worker(NodeSpec {
        ranges: true,
        ..NodeSpec::new(name("w1"))
    });
    world.run_for(ms(2000));
    assert!(!world.placement().node_record("w1").unwrap().spec.ranges);

    world.upgrade();
    world.run_for(ms(2000));
    assert!(world.placement().node_record("w1").unwrap().spec.ranges);
}
