//! The metrics of each service.

use std::collections::{BTreeMap, BTreeSet};

use super::page::MetricsPage;
use crate::api::views;
use crate::state::Placement;
use crate::state::placement::NodeId;

/// Only the leader reports them, since only it knows which nodes are `unreachable`.
#[rustfmt::skip]
pub(super) fn write(page: &mut MetricsPage, placement: &Placement, unreachable: &BTreeSet<NodeId>) {
    let services = views::services(placement);
    let mut unowned = BTreeMap::from_iter(services.iter().map(|service| (service.name.as_str(), 0.0)));
    for collection in placement.collections.values().filter(|c| !c.info.dropped && c.info.has_owners()) {
        let owners = collection.owner_slots().filter_map(|(_, slot)| slot.serving());
        let owned = owners.filter(|owner| !unreachable.contains(&owner.node)).count() as f64;
        *unowned.entry(collection.info.service().as_str()).or_default() += f64::from(collection.info.channels) - owned;
    }
    page.gauges("service_nodes_up", "service", services.iter().map(|s| (&s.name, f64::from(s.nodes_up))), "A service's nodes that are not down");
    page.gauges("service_collections", "service", services.iter().map(|s| (&s.name, f64::from(s.collections))), "A service's collections");
    page.gauges("service_channels_without_owner", "service", unowned, "A service's channels that no reachable owner serves");
}
