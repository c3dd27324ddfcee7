//! Writes into the history what a router that is never behind would see.

use std::collections::{BTreeMap, BTreeSet};

use super::world::World;
use crate::chaos::history::{Channel, DownCause, Event, Server, Text};
use crate::model::CollectionName;
use crate::state::Placement;
use crate::state::placement::{Collection, Node, NodeId, Segment};
use crate::state::record::differences;

#[derive(Default)]
pub(super) struct Router {
    seen: Placement,
    routes: BTreeMap<(CollectionName, u32), Vec<Server>>,
}

impl World {
    /// Records the collections that an operator's command has released or dropped.
    pub fn watch_orders(&mut self, before: &Placement) {
        let after = self.placement().clone();
        for (_, old, new) in differences(&before.collections, &after.collections) {
            let Some(old) = old.filter(|old| !old.info.dropped) else {
                continue;
            };
            let collection = Text::from(old.name().to_string());
            if new.is_none_or(|new| new.info.dropped) {
                self.record(Event::Dropped {
                    collection: collection.clone(),
                });
            }
            if old.info.loaded && new.is_none_or(|new| !new.info.loaded) {
                self.record(Event::Unloaded { collection });
            }
        }
    }

    /// Records what has changed of nodes and routes.
    pub fn watch(&mut self) {
        let new = self.placement().clone();
        let old = std::mem::replace(&mut self.router.seen, new.clone());
        let lease =
            |state: &Placement| (state.meta.settings.lease_ms, state.meta.longest_lease_ms());
        if lease(&old) != lease(&new) {
            let (lease_ms, longest_ms) = lease(&new);
            self.record(Event::LeaseLength {
                lease_ms,
                longest_ms,
            });
        }
        for (_, before, after) in differences(&old.nodes, &new.nodes) {
            self.watch_node(before.map(AsRef::as_ref), after.map(AsRef::as_ref));
        }
        for (name, number) in touched_channels(&old, &new) {
            let servers = new
                .collection_named(&name)
                .map(|collection| servers(&new, collection, number));
            let servers = servers.unwrap_or_default();
            let known = self
                .router
                .routes
                .entry((name.clone(), number))
                .or_default();
            if *known != servers {
                known.clone_from(&servers);
                let channel = Channel {
                    collection: name.to_string().into(),
                    number,
                };
                self.record(Event::Routes {
                    channel,
                    version: self.log.position.index,
                    servers,
                });
            }
        }
    }

    fn watch_node(&mut self, before: Option<&Node>, after: Option<&Node>) {
        let [was_up, is_up] = [before, after].map(|node| {
            let node = node.filter(|node| node.is_up())?;
            let run = self.workers.run_of(node.incarnation);
            Some((Text::from(node.name().as_str()), run))
        });
        if was_up == is_up {
            return;
        }
        if let Some((node, run)) = was_up {
            let cause = match after {
                Some(after) if after.is_up() => DownCause::Replaced,
                Some(after) if !after.is_removed() => DownCause::Died,
                _ => DownCause::Removed,
            };
            self.record(Event::Down { node, run, cause });
        }
        if let Some((node, run)) = is_up {
            self.record(Event::Up { node, run });
        }
    }
}

fn touched_channels(old: &Placement, new: &Placement) -> BTreeSet<(CollectionName, u32)> {
    let mut touched = BTreeSet::new();
    if old.lost_nodes() != new.lost_nodes() {
        touched.extend(
            new.collections
                .values()
                .flat_map(|collection| channels(collection)),
        );
    }
    for (_, before, after) in differences(&old.collections, &new.collections) {
        let Some(before) = before else { continue };
        let named = |channel| (before.name().clone(), channel);
        let Some(after) = after.filter(|after| after.info == before.info) else {
            touched.extend(channels(before));
            continue;
        };
        let slots =
            differences(&before.slots, &after.slots).filter(|(item, _, _)| !item.is_owner());
        touched.extend(slots.map(|(item, _, _)| named(item.channel())));
        touched.extend(
            differences(&before.routes, &after.routes).map(|(&(_, channel), _, _)| named(channel)),
        );
    }
    touched
}

fn channels(collection: &Collection) -> impl Iterator<Item = (CollectionName, u32)> {
    (0..collection.info.channels).map(|channel| (collection.name().clone(), channel))
}

fn servers(placement: &Placement, collection: &Collection, channel: u32) -> Vec<Server> {
    let name = |node: NodeId| {
        Text::from(
            placement
                .node(node)
                .map_or("?", |node| node.name().as_str()),
        )
    };
    let mut servers = Vec::new();
    for route in collection
        .replicas
        .keys()
        .filter_map(|&replica| placement.live_route(collection, replica, channel))
    {
        servers.push(Server {
            node: name(route.reader),
            segment: None,
        });
        let server = |&(segment, node): &(&Segment, NodeId)| Server {
            node: name(node),
            segment: Some(segment.name.as_str().into()),
        };
        servers.extend(route.segments.iter().map(server));
    }
    servers
}
