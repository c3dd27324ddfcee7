//! The figures behind the zone metrics follow the changes of the state.

use std::collections::BTreeMap;

use super::cluster::*;
use crate::model::change::Change;
use crate::plan::{ZoneExposure, channels_at_risk};
use crate::state::placement::NodeSet;

#[test]
fn only_the_routes_of_changed_channels_are_walked_again() {
    let mut cluster = Cluster::in_zones(&[1, 1]);
    cluster.serve(C, 6, 2, [100; 24]);
    let mut exposure = ZoneExposure::default();
    let mut walked = |cluster: &Cluster| exposure.update(&cluster.placement, &NodeSet::default());
    assert_eq!([walked(&cluster), walked(&cluster)], [6, 0]);
    cluster.add_segments(C, [1]);
    cluster.settle();
    assert_eq!(walked(&cluster), 1);
}

#[test]
fn the_figures_match_a_walk_of_all_routes_at_every_step() {
    let mut cluster = Cluster::in_zones(&[2, 2, 2]);
    cluster.set("max-loads-per-node", "2");
    let changes: [fn(&mut Cluster); 8] = [
        |c| c.create_loaded(C, 6, 2, [100; 24]),
        |c| c.kill_zone("a"),
        |c| c.add_segments(C, [10; 3]),
        |c| c.load(C, 1, &[]),
        |c| {
            let node = c.zone_nodes("b").remove(0);
            c.label(&node, "zone", Some("d"));
        },
        |c| c.load(C, 3, &[]),
        |c| c.kill_zone("c"),
        |c| c.change(Change::ReleaseCollection { name: named(C) }),
    ];
    let (mut exposure, mut at_risk) = (ZoneExposure::default(), 0);
    for change in changes {
        change(&mut cluster);
        loop {
            exposure.update(&cluster.placement, &NodeSet::default());
            let (placement, none) = (&cluster.placement, NodeSet::default());
            let zone_of = |node| placement.zone_of(placement.node(node)?);
            let mut expected = channels_at_risk(placement, cluster.collection(C), &none, zone_of);
            expected.retain(|_, _| cluster.collection(C).info.loaded);
            let found = exposure.channels().filter(|&(_, count)| count > 0);
            assert_eq!(BTreeMap::from_iter(found), expected);
            at_risk += exposure.zones_at_risk(&cluster.placement);
            let limit = cluster.seen.now + 5 * SECOND;
            if !(cluster.decide() || cluster.report() || cluster.advance_to_next_work(limit)) {
                break;
            }
        }
    }
    assert!(at_risk > 0);
}
