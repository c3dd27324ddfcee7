//! Standbys: an operator who keeps changing their number, and a failover on a settled cluster.

use std::time::Duration;

use rand::Rng;

use super::operator::collection;
use super::world::{World, ms};
use crate::chaos::history::{Channel, Event, Text};
use crate::model::change::Change;
use crate::model::{CollectionName, Properties};
use crate::state::placement::{Collection, Node, NodeId};

const ALTER_GAP: Duration = ms(15_000);
/// For the longest lease that the run may have set to end.
const FAILOVER_TIMEOUT: Duration = ms(120_000);

impl World {
    /// Call once the collections exist, at cluster version 2.
    pub fn start_standbys(&mut self, end: Duration) {
        self.has_standbys = true;
        self.alter_all_standbys();
        self.repeat_until(ALTER_GAP, end, |world| {
            if let Some(name) = world.pick(&world.with_owners()) {
                let count = world.rng.random_range(0..=3);
                world.set_standbys(name, count);
            }
        });
    }

    pub fn set_standbys(&mut self, name: CollectionName, count: u32) {
        let properties = Properties {
            standbys: Some(count),
            ..Properties::default()
        };
        let _ = self.change(Change::AlterCollection {
            name,
            edit: Default::default(),
            properties,
        });
    }

    fn with_owners(&self) -> Vec<CollectionName> {
        let collections = self.placement().collections.values();
        let collections = collections.filter(|c| !c.info.dropped && c.info.has_owners());
        collections.map(|c| c.name().clone()).collect()
    }

    fn alter_all_standbys(&mut self) {
        for name in self.with_owners() {
            let count = self.rng.random_range(1..=2);
            self.set_standbys(name, count);
        }
    }

    /// Once the faults have ended: gives every collection standbys, kills an owner, and starts it again.
    pub fn exercise_standbys(&mut self, timeout: Duration) -> Result<(), Vec<String>> {
        // It declares no use of `memory`, the only amount that nodes have, so every standby has room.
        let name = collection("warm");
        let _ = self.change(Change::CreateCollection {
            name: name.clone(),
            channels: 8,
            properties: Properties::default(),
        });
        self.alter_all_standbys();
        self.settle(timeout)?;
        // Otherwise a move for load could begin at any moment, also between the kill and the end of the lease.
        let _ = self.change(Change::PauseBalance { for_ms: None });
        self.settle(timeout)?;
        self.record_standbys();

        let placement = self.placement().clone();
        let warm = placement.collection_named(&name).ok();
        let owner = warm.and_then(|warm| placement.node(warm.owner_route(0)?.0));
        let owner = owner.ok_or_else(|| vec![format!("it settled with no owner for {name}")])?;
        for (item, slot) in warm.into_iter().flat_map(Collection::owner_slots) {
            if slot.serving().is_some_and(|a| a.node == owner.id)
                && let Some(first) = slot.warm_standbys().next()
            {
                let (channel, standby) = (
                    Channel::new(&name, item.channel()),
                    self.node_name(first.node),
                );
                self.record(Event::OwnerKilled { channel, standby });
            }
        }
        let process = self.workers.process_of(owner.incarnation);
        let spec = self.workers.spec_of(process).clone();
        for id in self.workers.live_on(owner.name().as_str()) {
            self.kill_worker(id, true);
        }
        self.run_until(FAILOVER_TIMEOUT, |world| {
            !world.placement().node(owner.id).is_some_and(Node::is_up)
        });
        self.settle(timeout)?;
        self.record_standbys();

        self.start_worker(spec);
        // It is unknown until its hello arrives.
        self.run_for(ms(5000));
        self.settle(timeout)?;
        self.record_standbys();
        let _ = self.change(Change::ResumeBalance);
        self.settle(timeout)
    }

    fn node_name(&self, id: NodeId) -> Text {
        let node = self.placement().node(id);
        node.map_or("", |node| node.name().as_str()).into()
    }

    fn record_standbys(&mut self) {
        let placement = self.placement().clone();
        for collection in placement.collections.values() {
            let nodes = placement.nodes.values().filter(|node| {
                node.takes_work()
                    && node.spec.roles.data
                    && node.service() == collection.info.service()
            });
            let nodes = nodes.map(|node| {
                (
                    node.name().as_str().into(),
                    placement.zone_of(node).map(Text::from),
                )
            });
            let nodes: Vec<(Text, _)> = nodes.collect();
            for (item, slot) in collection.owner_slots() {
                let Some(owner) = slot.serving() else {
                    continue;
                };
                let event = Event::Standbys {
                    channel: Channel::new(collection.name(), item.channel()),
                    wanted: collection.info.properties.standbys(),
                    owner: self.node_name(owner.node),
                    standbys: slot
                        .warm_standbys()
                        .map(|a| self.node_name(a.node))
                        .collect(),
                    nodes: nodes.clone(),
                };
                self.record(event);
            }
        }
    }
}
