//! The end of a run: the faults stop, and the cluster must settle.

use std::collections::BTreeMap;
use std::time::Duration;

use super::injector::LONGEST_FAULT;
use super::operator::{collection, load_edit};
use super::workers::ProcessId;
use super::world::{World, ms};
use crate::chaos::history::Event;
use crate::model::change::{Change, NodeAction};
use crate::model::{ClusterVersion, CollectionName, Kind, Name};

/// The log counts as idle after this long without an entry.
const IDLE_TIME: Duration = ms(45_000);
/// For the moves to end, and again for settling.
const TIMEOUT: Duration = ms(900_000);

impl World {
    pub(super) fn recover_and_settle(&mut self) {
        if let Err(blockers) = self.recover() {
            return self.record(Event::Unsettled { blockers });
        }
        self.record(Event::Settled);
        // Every node needs one renewal at the final lease length, or it might not outlast an
        // election.
        self.run_for(ms(5000));
        for _ in 0..2 {
            self.kill_leader(false);
            self.run_for(ms(12_000));
        }
    }

    /// The error lists what kept the cluster from settling.
    fn recover(&mut self) -> Result<(), Vec<String>> {
        self.steady_traffic();
        self.run_for(LONGEST_FAULT);
        (self.workers.failures, self.workers.delays) = (0, 0);
        self.leaders.repeats = 0;
        self.stop_clients();
        // Whatever was asked for, possible or not, the moves must end.
        if !self.log_goes_idle() {
            let recent = self.placement().events.values().rev().take(3);
            return Err(recent
                .map(|event| format!("the log goes on: {}", event.what))
                .collect());
        }
        self.remove_nodes_that_changed_service();
        self.make_feasible();
        self.lift_row_limits();
        self.settle(TIMEOUT)?;
        self.exercise_elastic(TIMEOUT)?;
        self.try_zones(TIMEOUT)?;
        if self.has_second_service {
            self.trouble_second_service(TIMEOUT)?;
        }
        if self.has_standbys {
            self.exercise_standbys(TIMEOUT)?;
        }
        // Balancing by load may move things at any time, so no roll would be sure to end where it began.
        let has_permits = self.placement().version() >= ClusterVersion::V2;
        if self.workers.restart_grace.is_some() && has_permits && !self.traffic.is_on() {
            self.roll_twice_and_badly(TIMEOUT)?;
        }
        self.exercise_checks()?;
        self.record(Event::FaultsEnded);
        self.wait_for_balance();
        self.settle(TIMEOUT)
    }

    /// Replaces the processes that have a `max-rows` or an amount, under which not everything need fit, and one that
    /// does not understand ranges.
    fn lift_row_limits(&mut self) {
        self.workers.supervised = false;
        let mut specs = BTreeMap::new();
        for id in self.workers.live() {
            let mut spec = self.workers.spec_of(id).clone();
            let is_old = self.elastic.is_on && !std::mem::replace(&mut spec.ranges, true);
            if is_old
                | spec.max_rows.take().is_some()
                | !std::mem::take(&mut spec.resources).is_empty()
            {
                self.kill_worker(id, false);
                specs.insert(spec.name.clone(), spec);
            }
        }
        for spec in specs.into_values() {
            self.start_worker(spec);
        }
    }

    /// Gives each check at least one case, however little the faults did: a commit, a drain of the
    /// owner's node until it is safe to stop, and a restart of a node that serves reads.
    fn exercise_checks(&mut self) -> Result<(), Vec<String>> {
        let name = collection("calm");
        let mut edit = load_edit(1);
        edit.set.groups = Some(vec![Name::default_name()]);
        self.serve_collection(name.clone(), 1, edit);
        self.settle(TIMEOUT)?;
        let mut grants = self.workers.grants().iter();
        if let Some(grant) = grants.find(|grant| grant.collection == name).cloned() {
            self.commit_under(&grant);
        }
        let owner = self.server_of(&name, Kind::Owner)?;
        // A second process whose clock was set back may still be waiting for the node's id, and a
        // node with two processes never counts as safe to stop.
        for id in self.workers.live() {
            if id != owner && self.workers.node_of(id) == self.workers.node_of(owner) {
                self.kill_worker(id, false);
            }
        }
        for action in [NodeAction::Drain, NodeAction::Undrain] {
            let name = self.workers.node_of(owner).clone();
            let _ = self.change(Change::Node { name, action });
            self.settle(TIMEOUT)?;
        }
        let reader = self.server_of(&name, Kind::Reader)?;
        self.stop_worker(reader);
        self.run_until(TIMEOUT, |world| !world.workers.live().contains(&reader));
        self.start_worker(self.workers.spec_of(reader).clone());
        // It is unknown until its hello arrives.
        self.run_for(ms(5000));
        Ok(())
    }

    /// The worker that serves the collection's first item of `kind`.
    fn server_of(&self, name: &CollectionName, kind: Kind) -> Result<ProcessId, Vec<String>> {
        let find = || {
            let mut slots = self.placement().collection_named(name).ok()?.slots.iter();
            let (_, slot) = slots.find(|(item, _)| item.kind() == kind)?;
            let node = self.placement().node(slot.serving()?.node)?;
            Some(self.workers.process_of(node.incarnation))
        };
        find().ok_or_else(|| vec![format!("it settled with no {kind} for {name}")])
    }

    fn log_goes_idle(&mut self) -> bool {
        let end = self.now() + TIMEOUT;
        while self.now() < end {
            let index = self.log.index();
            if !self.run_until(IDLE_TIME, |world| world.log.index() > index) {
                return true;
            }
        }
        false
    }

    /// Waits as `shardwright wait` does. The error lists what still blocks it after `limit`.
    pub(super) fn settle(&mut self, limit: Duration) -> Result<(), Vec<String>> {
        let (end, mut pause) = (self.now() + limit, ms(50));
        loop {
            let blockers = self.leader_view().and_then(|view| view.blockers(None).ok());
            let blockers = blockers.unwrap_or_else(|| vec!["no leader answers".to_owned()]);
            if blockers.is_empty() {
                return Ok(());
            }
            if self.now() >= end {
                return Err(blockers);
            }
            self.run_for(pause);
            pause += ms(10);
        }
    }
}
