//! The routes of the channels that differ between two clones of placement.

use std::collections::BTreeSet;

use crate::state::Placement;
use crate::state::placement::{Assignment, Collection, CollectionId, Item, NodeId, Slot};
use crate::state::record::differences;
use crate::wire::v1 as pb;

/// The routes that changed since `before`, or all routes if it is `None`.
pub(in crate::api) fn changed_routes(
    before: Option<&Placement>,
    now: &Placement,
    id: CollectionId,
) -> Vec<pb::ChannelRoute> {
    let Some(new) = now.collection(id) else {
        return Vec::new();
    };
    let all = new.routed_channels();
    let Some((before, old)) = before.and_then(|before| Some((before, before.collection(id)?)))
    else {
        return all.map(|channel| route(now, new, channel)).collect();
    };
    let mut touched: BTreeSet<u32> = differences(&old.slots, &new.slots)
        .filter(|&(_, old, new)| {
            server(before, old) != server(now, new) || !standbys(before, old).eq(standbys(now, new))
        })
        .map(|(item, ..)| item.channel())
        .collect();
    touched.extend(differences(&old.routes, &new.routes).map(|(&(_, channel), ..)| channel));
    touched.extend(differences(&old.ranges, &new.ranges).map(|(&channel, ..)| channel));
    // Between two clones, a node can restart at another address and get the same assignments.
    let mut nodes = differences(&before.nodes, &now.nodes);
    // A death or a release ends routes before any slot changes.
    if before.lost_nodes() != now.lost_nodes()
        || old.is_releasing() != new.is_releasing()
        || zones_differ(before, now)
        || nodes.any(|(_, old, new)| {
            old.zip(new)
                .is_some_and(|(old, new)| old.spec.address != new.spec.address)
        })
    {
        touched.extend(all);
    }
    touched.retain(|&channel| new.is_routed(channel));
    let routes = touched.into_iter().map(|channel| route(now, new, channel));
    routes
        .filter(|new| !old.is_routed(new.channel) || *new != route(before, old, new.channel))
        .collect()
}

/// The channels that splits and merges have taken out of the routing table.
pub(in crate::api) fn retired_channels(old: &Collection, new: &Collection) -> Vec<u32> {
    if !new.is_elastic() || old.ranges.ptr_eq(&new.ranges) {
        return Vec::new();
    }
    old.routed_channels()
        .filter(|&channel| !new.is_routed(channel))
        .collect()
}

/// Whether some node's zone has changed, which changes routes though no collection does.
pub(in crate::api) fn zones_differ(before: &Placement, now: &Placement) -> bool {
    let label = &now.meta.settings.spread_by;
    let mut nodes = differences(&before.nodes, &now.nodes).filter_map(|(_, old, new)| old.zip(new));
    *label != before.meta.settings.spread_by
        || label.is_some() && nodes.any(|(old, new)| now.zone_of(old) != now.zone_of(new))
}

/// The part of a slot that appears in a route. Comparing only this keeps teardown steps from rebuilding routes.
fn server<'a>(placement: &Placement, slot: Option<&'a Slot>) -> Option<&'a Assignment> {
    slot?
        .serving()
        .filter(|serving| !placement.is_lost(serving.node))
}

fn standbys(placement: &Placement, slot: Option<&Slot>) -> impl Iterator<Item = NodeId> {
    let warm = slot.into_iter().flat_map(Slot::warm_standbys);
    warm.map(|standby| standby.node)
        .filter(move |&node| !placement.is_lost(node))
}

fn route(placement: &Placement, collection: &Collection, channel: u32) -> pb::ChannelRoute {
    let place = |id: NodeId| {
        let spec = placement.node(id).map(|node| &node.spec);
        spec.map(|spec| (spec.name.to_string(), spec.address.clone()))
            .unwrap_or_default()
    };
    let zone = |id: NodeId| {
        let zone = placement.zone_of(placement.node(id)?)?;
        (!zone.is_empty()).then(|| zone.to_owned())
    };
    let owner = placement
        .live_owner(collection, channel)
        .map(|(owner, token)| {
            let (node, address) = place(owner);
            pb::OwnerRoute {
                node,
                address,
                token: token.0,
                zone: zone(owner),
            }
        });
    let readers = collection.replicas.keys().filter_map(|&replica| {
        let complete = placement.live_route(collection, replica, channel)?;
        let segments = complete.segments.iter().map(|&(segment, holder)| {
            let (node, address) = place(holder);
            pb::SegmentRoute {
                id: segment.name.to_string(),
                zone: zone(holder),
                node,
                address,
            }
        });
        let (node, address) = place(complete.reader);
        Some(pb::ReaderRoute {
            replica: replica.0,
            node,
            address,
            version: complete.channel_version.version,
            checkpoint: complete.channel_version.checkpoint.clone(),
            segments: segments.collect(),
            zone: zone(complete.reader),
        })
    });
    let slot = collection.slots.get(&Item::Owner { channel });
    let standbys = standbys(placement, slot).filter_map(|id| {
        let spec = &placement.node(id)?.spec;
        let (node, address) = (spec.name.to_string(), spec.address.clone());
        Some(pb::StandbyRoute { node, address })
    });
    pb::ChannelRoute {
        channel,
        standbys: standbys.collect(),
        owner,
        readers: readers.collect(),
        range: collection.range_of(channel).map(Into::into),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::change::Change;
    use crate::model::{ClusterVersion, Incarnation, Name, NodeSpec};
    use crate::state::placement::{CollectionPlan, Decision, Fact, Reason, Reported, Step};

    #[test]
    fn a_death_changes_routes_at_once_and_its_teardown_changes_none() {
        let mut now = Placement::new(ClusterVersion::V2);
        let name = "books".parse().unwrap();
        now.change(
            0,
            Change::CreateCollection {
                name,
                channels: 1,
                properties: Default::default(),
            },
        )
        .unwrap();
        let (collection, node, incarnation) = (CollectionId(1), NodeId(0), Incarnation(1));
        let spec = Box::new(NodeSpec::new(Name::parse("node", "w1").unwrap()));
        let registered = Fact::Registered {
            spec,
            incarnation,
            stopping: false,
            opens_window: false,
        };
        now.observe(0, vec![registered]);
        let (item, reason) = (Item::Owner { channel: 0 }, Reason::Unplaced);
        let steps = vec![Step::Place { item, node, reason }];
        let decision = Decision {
            topology: now.meta.topology,
            collections: vec![CollectionPlan {
                collection,
                version: 0,
                steps,
            }],
            ..Decision::default()
        };
        assert_eq!(now.decide(0, decision), 0);
        let (id, _) = now.held_by(node).next().unwrap();

        let mut owners_after = |fact| {
            let before = now.clone();
            now.observe(0, vec![fact]);
            let routes = changed_routes(Some(&before), &now, collection);
            Vec::from_iter(routes.iter().map(|route| route.owner.is_some()))
        };
        let reports = vec![(id, Reported::Prepared), (id, Reported::Serving)];
        let serving = Fact::Reports {
            node,
            incarnation,
            reports,
        };
        assert_eq!(owners_after(serving), [true]);
        let death = Fact::LeaseEnded {
            node,
            incarnation,
            goodbye: false,
        };
        assert_eq!(owners_after(death), [false]);
        assert!(owners_after(Fact::Teardown { limit: 100 }).is_empty());
    }
}
