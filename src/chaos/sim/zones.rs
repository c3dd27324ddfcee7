//! Zones: the nodes' labels, the faults of a whole zone, the operator's commands about them, and a
//! trial of the promise that one can be lost.

use std::collections::BTreeMap;
use std::time::Duration;

use super::fault::Fault;
use super::network::Direction;
use super::operator::{collection, load_edit, name};
use super::workers::ProcessId;
use super::world::{World, ms};
use crate::chaos::history::{Event, Text};
use crate::model::change::{Change, NodeAction};
use crate::model::{ClusterVersion, CollectionName, Name, NodeSpec, Setting};

const LABEL: &str = "zone";
const ZONES: [&str; 3] = ["a", "b", "c"];
/// This many seeds in a hundred set `spread-by`, once version 2 is in force.
const SPREAD_PERCENT: u32 = 50;
const COMMAND_GAP: Duration = ms(25_000);
/// Longer than a lease, so that the zone's nodes are declared dead.
const OUTAGE: Duration = ms(14_000);
/// A drain of a whole zone need not be possible.
const DRAIN_TIME: Duration = ms(60_000);

/// The names of each zone's nodes.
type Zones = BTreeMap<Text, Vec<Text>>;

/// Puts the nodes in two or three zones in turn.
pub(super) fn label(spec: &mut NodeSpec, number: u32, zones: usize) {
    let zone = ZONES[number as usize % zones];
    spec.labels.insert(LABEL.into(), zone.into());
}

impl World {
    /// Some seeds are spread from the start, and some from the middle of the faults.
    pub fn start_zone_commands(&mut self, end: Duration) {
        if self.chance(SPREAD_PERCENT) {
            if self.chance(60) {
                self.zone_command();
            }
            self.repeat_until(COMMAND_GAP, end, Self::zone_command);
        }
    }

    fn zone_command(&mut self) {
        if self.placement().version() < ClusterVersion::V2 {
            return;
        }
        if self.placement().meta.settings.spread_by.is_none() {
            return self.configure(Setting::SpreadBy(Some(LABEL.into())));
        }
        if self.chance(10) {
            return self.configure(Setting::SpreadBy(None));
        }
        if self.chance(50) {
            let delay = self.pick(&[0, 3000, 20_000]).unwrap_or(0);
            return self.configure(Setting::RebuildDelayMs(delay));
        }
        let nodes = Vec::from_iter(self.placement().node_ids.keys().cloned());
        let zone = self
            .pick(&[Some("a"), Some("b"), Some("c"), None])
            .flatten();
        if let Some(name) = self.pick(&nodes) {
            let action = NodeAction::Label([(LABEL.to_owned(), zone.map(str::to_owned))].into());
            let _ = self.change(Change::Node { name, action });
        }
    }

    /// Kills, or cuts off for `span`, every worker that was started in the same zone as `process`.
    pub fn inject_into_zone(&mut self, fault: Fault, process: ProcessId, span: Duration) {
        let zone_of = |id| self.workers.spec_of(id).labels.get(LABEL).cloned();
        let (zone, mut workers) = (zone_of(process), self.workers.live());
        workers.retain(|&id| zone_of(id) == zone);
        self.fail_workers(fault, &workers, span);
        self.fired(fault, &zone.unwrap_or_default());
    }

    fn fail_workers(&mut self, fault: Fault, workers: &[ProcessId], span: Duration) {
        for &id in workers {
            if fault == Fault::KillZone {
                self.kill_worker(id, true);
                continue;
            }
            let (node, until) = (self.workers.node_of(id).clone(), self.now() + span);
            for direction in [Direction::ToLeader, Direction::ToWorker] {
                self.network.link(&node, direction).lost_until = until;
            }
        }
    }

    /// On a settled cluster that is spread. Its replicated collections must be able to lose any zone,
    /// and a new one also through planned changes. Then a zone is lost, and returns.
    pub fn try_zones(&mut self, timeout: Duration) -> Result<(), Vec<String>> {
        let zones = self.usable_zones();
        if zones.len() > 1 {
            let placement = self.placement().clone();
            let replicated = placement.collections.values().filter(|c| {
                c.replicas.len() > 1 && !c.info.dropped && c.info.service().is_default()
            });
            for existing in replicated {
                self.promise(existing.name(), zones.clone());
                self.promise(existing.name(), Zones::new());
            }
            let (spread, mut edit) = (collection("spread"), load_edit(2));
            edit.set.groups = Some(vec![Name::default_name()]);
            self.serve_collection(spread.clone(), 3, edit);
            self.settle(timeout)?;
            self.promise(&spread, zones.clone());
            self.change_zones_as_planned(&spread, &zones, timeout)?;
            self.lose_a_zone(&spread, &zones, timeout)?;
        }
        if self.placement().meta.settings.rebuild_delay_ms.is_some() {
            self.configure(Setting::RebuildDelayMs(0));
        }
        Ok(())
    }

    fn change_zones_as_planned(
        &mut self,
        spread: &CollectionName,
        zones: &Zones,
        timeout: Duration,
    ) -> Result<(), Vec<String>> {
        let nodes = Vec::from_iter(zones.values().cloned());
        if let Some(nodes) = self.pick(&nodes).filter(|_| zones.len() > 2) {
            for action in [NodeAction::Drain, NodeAction::Undrain] {
                for node in &nodes {
                    let (name, action) = (name(node), action.clone());
                    let _ = self.change(Change::Node { name, action });
                }
                let _ = self.settle(DRAIN_TIME);
            }
        }
        for replicas in [3, 2] {
            let (name, edit) = (spread.clone(), load_edit(replicas));
            let _ = self.change(Change::LoadCollection { name, edit });
            // There may be no node for a third replica.
            let _ = self.settle(DRAIN_TIME);
        }
        self.settle(timeout)
    }

    fn lose_a_zone(
        &mut self,
        spread: &CollectionName,
        zones: &Zones,
        timeout: Duration,
    ) -> Result<(), Vec<String>> {
        let Some((zone, nodes)) = self.pick(&Vec::from_iter(zones.clone())) else {
            return Ok(());
        };
        let workers = Vec::from_iter(nodes.iter().flat_map(|node| self.workers.live_on(node)));
        let fault = if self.chance(50) {
            Fault::KillZone
        } else {
            Fault::PartitionZone
        };
        self.promise(spread, Zones::from([(zone, nodes)]));
        self.fail_workers(fault, &workers, OUTAGE);
        self.run_for(OUTAGE);
        self.promise(spread, Zones::new());
        for id in workers {
            let spec = self.workers.spec_of(id).clone();
            if self.workers.live_on(spec.name.as_str()).is_empty() {
                self.start_worker(spec);
            }
        }
        // The nodes are unknown until their hellos arrive.
        self.run_for(OUTAGE);
        self.settle(timeout)?;
        self.promise(spread, self.usable_zones());
        self.promise(spread, Zones::new());
        Ok(())
    }

    /// The zones of the service `default`, if at least two can hold a replica.
    fn usable_zones(&self) -> Zones {
        let (placement, mut zones, mut usable) = (self.placement(), Zones::new(), Zones::new());
        let nodes = placement.nodes.values();
        for node in nodes.filter(|node| node.is_up() && node.service().is_default()) {
            let Some(zone) = placement.zone_of(node) else {
                break;
            };
            zones
                .entry(zone.into())
                .or_default()
                .push(node.name().as_str().into());
            if node.takes_work() && node.joins_groups() {
                usable.entry(zone.into()).or_default();
            }
        }
        zones.retain(|zone, _| usable.len() > 1 && usable.contains_key(zone));
        zones
    }

    fn promise(&mut self, collection: &CollectionName, zones: Zones) {
        let collection = collection.to_string().into();
        self.record(Event::Losable { collection, zones });
    }
}
