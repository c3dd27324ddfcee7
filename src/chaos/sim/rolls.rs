//! Deploy tools that restart workers under permits: at random during the faults, and then as two whole rolls.

use std::time::Duration;

use rand::seq::SliceRandom;

use super::operator::collection;
use super::workers::ProcessId;
use super::world::{World, ms};
use crate::chaos::history::Event;
use crate::model::change::{Change, LoadEdit, ServiceSpec};
use crate::model::{ClusterVersion, Error, MaxUnavailable, Name, Properties};

const PERMIT_GAP: Duration = ms(4000);
const POLICY_GAP: Duration = ms(30_000);
const TTL: Duration = ms(15_000);
/// How long a bad version is left running. It outlasts the grace period and the permit's ttl.
const BAD_FOR: Duration = ms(40_000);

impl World {
    /// Gives the workers that start from now on a grace period, and has deploy tools at work until `end`.
    pub fn start_deploys(&mut self, end: Duration) {
        self.workers.restart_grace = self.pick(&[ms(10_000), ms(30_000)]);
        self.repeat_until(PERMIT_GAP, end, |world| _ = world.deploy_one());
        self.repeat_until(POLICY_GAP, end, Self::change_restart_policy);
    }

    fn has_permits(&self) -> bool {
        self.placement().version() >= ClusterVersion::V2
    }

    /// Most permits are used, by SIGTERM or by a kill, and some of the new versions fail their loads.
    fn deploy_one(&mut self) -> Option<()> {
        let live = self.workers.live();
        let process = self.pick(&live).filter(|_| self.has_permits())?;
        let node = self.workers.node_of(process).clone();
        self.ask_for_permit(&node).ok()?;
        if self.chance(20) {
            let until = self.now() + self.millis(0..30_000);
            let after_grant = self.chance(50);
            self.workers.callbacks(&node).fail(until, after_grant);
        }
        match self.pick(&[0, 1, 2, 2, 2])? {
            0 => {}
            1 => self.kill_worker(process, false),
            _ => self.stop_worker(process),
        }
        Some(())
    }

    fn change_restart_policy(&mut self) {
        if !self.has_permits() {
            return;
        }
        let budget = self.pick(&[1, 1, 2, 3]).unwrap_or(1);
        self.set_budget(budget);
        let properties = Properties {
            waits_on_restart: Some(self.chance(50)),
            ..Properties::default()
        };
        let _ = self.change(Change::AlterCollection {
            name: collection("books"),
            edit: LoadEdit::default(),
            properties,
        });
    }

    fn set_budget(&mut self, nodes: u32) {
        let max_unavailable = Some(MaxUnavailable::Nodes(nodes));
        let (name, spec) = (Name::default_name(), ServiceSpec { max_unavailable });
        self.change(Change::SetService { name, spec })
            .expect("the budget is valid");
    }

    pub fn ask_for_permit(&mut self, node: &Name) -> Result<(), Error> {
        let placement = self.placement().clone();
        let (record, meta) = (placement.node_named(node)?, &placement.meta);
        let (nodes, ttl_ms) = (vec![node.clone()], TTL.as_millis() as u64);
        self.change(Change::Permit { nodes, ttl_ms })?;
        let others = placement.nodes.values().filter(|other| {
            other.id != record.id && !other.is_removed() && other.service() == record.service()
        });
        let others = Vec::from_iter(others.map(|other| other.name().as_str().into()));
        let was_available = record.is_running()
            && !placement.is_lost(record.id)
            && !meta.permits.contains_key(&record.id)
            && !meta.restarts.contains_key(&record.id);
        let budget = placement
            .max_unavailable(record.service())
            .of(others.len() + 1);
        self.record(Event::Permitted {
            node: node.as_str().into(),
            ttl_ms,
            budget: was_available.then_some(budget),
            others,
        });
        Ok(())
    }

    /// Rolls the settled service `default` twice, and then tries a bad version. The error lists what never ended.
    pub fn roll_twice_and_badly(&mut self, limit: Duration) -> Result<(), Vec<String>> {
        // A second process of a node would take over when the first stops.
        for id in self.workers.live() {
            let node = self
                .placement()
                .node_record(self.workers.node_of(id).as_str());
            if node.is_none_or(|node| self.workers.process_of(node.incarnation) != id) {
                self.kill_worker(id, false);
            }
        }
        self.set_budget(1);
        // A move that once failed may still be due, and would be taken for one of the roll's.
        self.run_until(limit, |world| {
            let collections = world.placement().collections.values();
            let mut slots = collections.flat_map(|c| c.slots.values());
            slots.all(|slot| slot.failure.is_none())
        });
        self.run_for(TTL);
        self.settle(limit)?;
        self.record(Event::RollBegan);
        for _ in 0..2 {
            self.roll(limit)?;
        }
        self.settle(limit)?;
        self.record(Event::RollEnded { restarts: 2 });
        self.deploy_bad_version(limit)
    }

    fn default_nodes(&mut self) -> Vec<Name> {
        let specs = self
            .workers
            .live()
            .into_iter()
            .map(|id| self.workers.spec_of(id));
        let specs = specs.filter(|spec| spec.service().is_default());
        let mut nodes = Vec::from_iter(specs.map(|spec| spec.name.clone()));
        nodes.shuffle(&mut self.rng);
        nodes
    }

    /// Two tools race, and wait for nothing but their permits. Returns once every node runs again.
    fn roll(&mut self, limit: Duration) -> Result<(), Vec<String>> {
        let (mut waiting, end) = (self.default_nodes(), self.now() + limit);
        let mut stopping = Vec::<ProcessId>::new();
        while !waiting.is_empty() || !stopping.is_empty() {
            let asking = Vec::from_iter(waiting.iter().take(2).cloned());
            for node in asking {
                if !self.takes_calls() {
                    break;
                }
                let process = self.workers.live_on(node.as_str()).pop();
                match self.ask_for_permit(&node) {
                    Ok(()) => {
                        stopping.extend(process.inspect(|&process| self.stop_worker(process)));
                        if self.chance(20) {
                            self.kill_leader(false);
                        }
                    }
                    // Some channel cannot do without this node, so the roll leaves it out.
                    Err(refusal) if refusal.message().contains("complete route") => {}
                    Err(refusal) if self.now() > end => return Err(vec![refusal.to_string()]),
                    Err(_) => continue,
                }
                waiting.retain(|other| *other != node);
            }
            let pause = self.millis(200..1500);
            self.run_for(pause);
            let live = self.workers.live();
            for process in Vec::from_iter(stopping.extract_if(.., |id| !live.contains(id))) {
                self.start_worker_beside(process);
            }
        }
        // The last one is unknown until its hello arrives.
        self.run_until(limit, |world| world.placement().meta.permits.is_empty());
        Ok(())
    }

    fn deploy_bad_version(&mut self, limit: Duration) -> Result<(), Vec<String>> {
        let mut nodes = self.default_nodes();
        let bad = nodes.iter().position(|node| {
            let totals = self
                .placement()
                .node_record(node.as_str())
                .map(|n| self.placement().totals(n.id));
            totals.is_some_and(|t| t.owners + t.readers + t.segments > 0)
                && self.ask_for_permit(node).is_ok()
        });
        let Some(bad) = bad.map(|position| nodes.swap_remove(position)) else {
            return Ok(());
        };
        let record = self.placement().node_record(bad.as_str());
        let has_owners = record.is_some_and(|node| self.placement().totals(node.id).owners > 0);
        let after_grant = has_owners && self.chance(50);
        self.replace_worker(&bad, limit);
        let until = self.now() + BAD_FOR;
        self.workers.callbacks(&bad).fail(until, after_grant);
        let (node, until_ms) = (bad.as_str().into(), until.as_millis() as u64);
        self.record(Event::BadVersion { node, until_ms });
        while self.now() < until {
            let _ = self.pick(&nodes).map(|node| self.ask_for_permit(&node));
            self.run_for(PERMIT_GAP / 2);
        }
        self.replace_worker(&bad, limit);
        self.run_for(TTL);
        self.settle(limit)
    }

    /// Stops the node's worker, and starts another.
    pub fn replace_worker(&mut self, node: &Name, limit: Duration) {
        for process in self.workers.live_on(node.as_str()) {
            self.stop_worker(process);
            self.run_until(limit, |world| !world.workers.live().contains(&process));
            self.start_worker_beside(process);
        }
    }
}
