//! Derives the events that a router with no lag would see from changes of the state.

use std::collections::{BTreeMap, BTreeSet};

use super::log::Log;
use super::workers::Workers;
use crate::chaos::history::{Channel, DownCause, Event, Server, Text};
use crate::model::{CollectionName, Token};
use crate::state::Placement;
use crate::state::placement::{Collection, Node, NodeId, Stage};
use crate::state::record::differences;

#[derive(Default)]
pub(super) struct Router {
    seen: Placement,
    routes: BTreeMap<(CollectionName, u32), Vec<Server>>,
}

impl Router {
    /// The changes of the lease length, nodes and routes since the last call.
    pub fn observe(&mut self, log: &Log, workers: &Workers) -> Vec<Event> {
        let (new, mut events) = (&log.state().placement, Vec::new());
        let old = std::mem::replace(&mut self.seen, new.clone());
        let lease =
            |state: &Placement| (state.meta.settings.lease_ms, state.meta.longest_lease_ms());
        if lease(&old) != lease(new) {
            let (lease_ms, longest_ms) = lease(new);
            events.push(Event::LeaseLength {
                lease_ms,
                longest_ms,
            });
        }
        for (_, before, after) in differences(&old.nodes, &new.nodes) {
            let [before, after] = [before, after].map(|node| node.map(AsRef::as_ref));
            events.extend(node_events(before, after, workers));
        }
        events.extend(retirements(&old, new));
        for (name, number) in touched_channels(&old, new) {
            let collection = new.collection_named(&name);
            let collection = collection.ok().filter(|found| found.is_routed(number));
            let servers = collection.map_or(Vec::new(), |found| servers(new, found, number));
            let known = self.routes.entry((name.clone(), number)).or_default();
            if *known != servers {
                known.clone_from(&servers);
                events.push(Event::Routes {
                    channel: Channel::new(name, number),
                    version: log.index(),
                    servers,
                });
            }
        }
        events
    }
}

/// The collections that a command has released or dropped.
pub(super) fn removals(before: &Placement, after: &Placement) -> Vec<Event> {
    let mut events = Vec::new();
    for (_, old, new) in differences(&before.collections, &after.collections) {
        let Some(old) = old.filter(|old| !old.info.dropped) else {
            continue;
        };
        let collection = Text::from(old.name().to_string());
        if new.is_none_or(|new| new.info.dropped) {
            events.push(Event::Dropped {
                collection: collection.clone(),
                last_token: Token(after.meta.last_token),
            });
        }
        if old.info.loaded && new.is_none_or(|new| !new.info.loaded) {
            events.push(Event::Unloaded { collection });
        }
    }
    events
}

/// The channels that have begun to retire, or have been retired.
fn retirements(old: &Placement, new: &Placement) -> Vec<Event> {
    let mut events = Vec::new();
    for (_, before, after) in differences(&old.collections, &new.collections) {
        let Some((before, after)) = before.zip(after).filter(|(_, after)| !after.info.dropped)
        else {
            continue;
        };
        for (&number, was, _) in differences(&before.ranges, &after.ranges) {
            let Some(was) = was.filter(|_| before.is_routed(number)) else {
                continue;
            };
            let (channel, is_retired) = (
                Channel::new(before.name(), number),
                !after.is_routed(number),
            );
            let is_revoked = |stage: &Stage| matches!(stage, Stage::Revoked(_));
            if !is_revoked(&was.stage) && (is_retired || is_revoked(after.stage(number))) {
                events.push(Event::Retiring {
                    channel: channel.clone(),
                });
            }
            if is_retired {
                let shares_keys = |&other: &u32| {
                    after
                        .range_of(other)
                        .is_some_and(|range| range.intersect(was.range).is_some())
                };
                let successors = after.routed_channels().filter(shares_keys).collect();
                events.push(Event::Retired {
                    channel,
                    successors,
                });
            }
        }
    }
    events
}

fn node_events(before: Option<&Node>, after: Option<&Node>, workers: &Workers) -> Vec<Event> {
    let [was_up, is_up] = [before, after].map(|node| {
        let node = node.filter(|node| node.is_up())?;
        let run = workers.run_of(node.incarnation);
        Some((Text::from(node.name().as_str()), run))
    });
    if was_up == is_up {
        return Vec::new();
    }
    let cause = match after {
        Some(after) if after.is_up() => DownCause::Replaced,
        Some(after) if !after.is_removed() => DownCause::Died,
        _ => DownCause::Removed,
    };
    let down = was_up.map(|(node, run)| Event::Down { node, run, cause });
    let up = is_up.map(|(node, run)| Event::Up { node, run });
    down.into_iter().chain(up).collect()
}

fn touched_channels(old: &Placement, new: &Placement) -> BTreeSet<(CollectionName, u32)> {
    let mut touched = BTreeSet::new();
    if old.lost_nodes() != new.lost_nodes() {
        touched.extend(new.collections.values().flat_map(|c| channels(c)));
    }
    for (_, before, after) in differences(&old.collections, &new.collections) {
        let Some(before) = before else { continue };
        let named = |channel| (before.name().clone(), channel);
        if let Some(after) = after {
            touched.extend(
                differences(&before.ranges, &after.ranges).map(|(&channel, _, _)| named(channel)),
            );
        }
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
    collection
        .routed_channels()
        .map(|channel| (collection.name().clone(), channel))
}

fn servers(placement: &Placement, collection: &Collection, channel: u32) -> Vec<Server> {
    let name = |id: NodeId| placement.node(id).map_or("?", |node| node.name().as_str());
    let mut servers = Vec::new();
    for &replica in collection.replicas.keys() {
        if let Some(route) = placement.live_route(collection, replica, channel) {
            servers.push(Server::new(name(route.reader), None));
            for &(segment, node) in &route.segments {
                servers.push(Server::new(name(node), Some(segment.name.as_str())));
            }
        }
    }
    servers
}
