//! Services.

use std::collections::BTreeMap;

use crate::model::Name;
use crate::state::Placement;
use crate::wire::v1 as pb;

/// In order of name. Leaves out a service that only removed nodes and dropped collections name.
pub(in crate::api) fn services(placement: &Placement) -> Vec<pb::Service> {
    let describe = |name: &Name| pb::Service {
        name: name.to_string(),
        nodes: 0,
        nodes_up: 0,
        collections: 0,
        joining: placement.window_open(name),
        max_unavailable: placement.max_unavailable(name).to_string(),
        unavailable: 0,
    };
    let names = placement.service_names().into_iter();
    let mut services: BTreeMap<_, _> = names.map(|name| (name, describe(name))).collect();
    let unavailable = placement.unavailable_nodes();
    for node in placement.nodes.values().filter(|node| !node.is_removed()) {
        services.entry(node.service()).and_modify(|service| {
            service.nodes += 1;
            service.unavailable += u32::from(unavailable.contains_key(&node.id));
            service.nodes_up += u32::from(node.is_up());
        });
    }
    for collection in placement.collections.values().filter(|c| !c.info.dropped) {
        let service = services.entry(collection.info.service());
        service.and_modify(|service| service.collections += 1);
    }
    services.retain(|name, service| {
        name.is_default()
            || service.nodes + service.collections > 0
            || placement.service(name).has_policy()
    });
    services.into_values().collect()
}
