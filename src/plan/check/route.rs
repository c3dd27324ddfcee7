//! The `route` checker: advances a route once its replica has loaded a newer version.

use crate::state::Placement;
use crate::state::placement::{Collection, Stage, Step};

pub(crate) fn advance(placement: &Placement, collection: &Collection, channel: u32) -> Vec<Step> {
    if *collection.stage(channel) == Stage::Retired {
        return Vec::new();
    }
    let lost = placement.lost_nodes();
    let replicas = collection.replicas.values().filter(|r| !r.retiring);
    // A route exists only once its reader has been placed.
    replicas
        .map(|replica| replica.id)
        .filter(|&replica| collection.routes.contains_key(&(replica, channel)))
        .filter(|&replica| collection.advanced_route(replica, channel, &lost).is_some())
        .map(|replica| Step::AdvanceRoute { replica, channel })
        .collect()
}
