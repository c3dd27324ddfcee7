//! Replicas that are spread over zones, through planned changes and the loss of a zone.

use crate::chaos::checks::{assert_passes, zone_losable};
use crate::chaos::sim::operator::name;
use crate::chaos::sim::world::{World, ms};
use crate::chaos::sim::zones::label;
use crate::model::{NodeSpec, Setting};

#[test]
fn reads_can_lose_any_zone_through_planned_changes_and_outlast_the_loss_of_one() {
    World::scenario(|world| {
        world.configure(Setting::SpreadBy(Some("zone".into())));
        for number in 1..=6 {
            let mut spec = NodeSpec::new(name(&format!("w{number}")));
            label(&mut spec, number, 3);
            world.start_worker(spec);
        }
        world.settled();
        assert_eq!(world.try_zones(ms(200_000)), Ok(()));
        assert_passes(&world.history, [zone_losable::CHECK]);
    });
}
