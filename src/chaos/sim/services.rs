//! A second service beside `default`: its workers and collections, and a spell of trouble in it.

use std::time::Duration;

use super::operator::{collection, name};
use super::workers::ProcessId;
use super::world::{World, ms};
use crate::chaos::checks::trouble_contained::LIMIT_MS;
use crate::chaos::history::Event;
use crate::model::change::{Change, NodeAction};
use crate::model::{CollectionName, Name, NodeSpec, Properties, Setting};

pub(super) const SEARCH: &str = "search";
/// The collections of the second service, and whether each has owners.
const COLLECTIONS: [(&str, bool); 2] = [("films", true), ("songs", false)];
/// These nodes stay in their service, so that each service can always settle.
const FIXED_NODES: [&str; 6] = ["w1", "w2", "w3", "s1", "s2", "s3"];
const RESTART_GAP: Duration = ms(700);
/// Long enough for a join, a lease with its margin, and a failover.
const TROUBLE: Duration = ms(8000 + 2 * LIMIT_MS);

impl World {
    /// Call before the collections are created. `specs` are those of plain nodes.
    pub fn start_second_service(&mut self, specs: Vec<NodeSpec>) {
        self.has_second_service = true;
        for (collection, _) in COLLECTIONS {
            self.record(Event::Belongs {
                collection: collection.into(),
                service: SEARCH.into(),
            });
        }
        for (number, mut spec) in (1..).zip(specs) {
            (spec.name, spec.service) = (name(&format!("s{number}")), Some(name(SEARCH)));
            let delay = self.millis(0..1500);
            self.after(delay, move |world| _ = world.start_worker(spec));
        }
    }

    /// Puts the collections that `change` creates or lists in their services.
    pub fn assign_services(&self, change: &mut Change) {
        let assign = |name: &CollectionName, properties: &mut Properties| {
            let found = COLLECTIONS
                .iter()
                .find(|(text, _)| collection(text) == *name);
            if let Some(&(_, owners)) = found.filter(|_| self.has_second_service) {
                properties.service = Some(self::name(SEARCH));
                properties.owners = (!owners).then_some(false);
            }
        };
        match change {
            Change::CreateCollection {
                name, properties, ..
            } => assign(name, properties),
            Change::Apply { manifest } => {
                for (name, spec) in &mut manifest.collections {
                    assign(name, &mut spec.properties);
                }
            }
            _ => {}
        }
    }

    pub fn record_service(&mut self, id: ProcessId) {
        if let Some(service) = &self.workers.spec_of(id).service {
            let (process, service) = (self.workers.in_history(id), service.as_str().into());
            self.record(Event::Runs { process, service });
        }
    }

    /// Sometimes starts the node of `ended` in the other service. Returns whether it did.
    pub fn restart_in_other_service(&mut self, ended: ProcessId) -> bool {
        let mut spec = self.workers.spec_of(ended).clone();
        if !self.has_second_service || FIXED_NODES.contains(&spec.name.as_str()) || !self.chance(30)
        {
            return false;
        }
        spec.service = spec.service.is_none().then(|| name(SEARCH));
        self.start_worker(spec);
        true
    }

    /// A node that used a permit and came back in the other service waits for the operator to remove it.
    pub fn remove_nodes_that_changed_service(&mut self) {
        for id in self.workers.live() {
            let spec = self.workers.spec_of(id);
            let record = self.placement().node_record(spec.name.as_str());
            if record.is_some_and(|node| !node.is_up() && node.service() != spec.service()) {
                let (name, action) = (spec.name.clone(), NodeAction::Remove);
                let _ = self.change(Change::Node { name, action });
                // It is unknown until its next hello arrives.
                self.run_for(ms(2000));
            }
        }
    }

    /// On a settled cluster, keeps killing and restarting every node of the second service. Meanwhile a
    /// node joins `default`, and dies.
    pub fn trouble_second_service(&mut self, timeout: Duration) -> Result<(), Vec<String>> {
        let _ = self.change(Change::CreateCollection {
            name: collection("bystander"),
            channels: 32,
            properties: Properties::default(),
        });
        let window_ms = self.placement().meta.settings.join_window_ms;
        self.configure(Setting::JoinWindowMs(10_000));
        self.settle(timeout)?;
        let load_ms = std::mem::replace(&mut self.workers.load_ms, 1..5);
        let end = self.now() + TROUBLE;
        self.record(Event::Trouble {
            service: SEARCH.into(),
            until_ms: end.as_millis() as u64,
        });
        self.restart_all_until(name(SEARCH), end);

        self.run_for(ms(300));
        let mut spec = NodeSpec::new(name("newcomer"));
        spec.capacity = 4;
        let newcomer = self.start_worker(spec);
        self.run_for(ms(LIMIT_MS + 500));
        self.kill_worker(newcomer, false);
        self.run_for(end + RESTART_GAP - self.now());

        self.workers.load_ms = load_ms;
        self.configure(Setting::JoinWindowMs(window_ms));
        self.settle(timeout)
    }

    fn restart_all_until(&mut self, service: Name, end: Duration) {
        for id in self.workers.live() {
            let spec = self.workers.spec_of(id).clone();
            if *spec.service() == service {
                self.kill_worker(id, false);
                if self.workers.live_on(spec.name.as_str()).is_empty() {
                    self.start_worker(spec);
                }
            }
        }
        if self.now() + RESTART_GAP < end {
            self.after(RESTART_GAP, move |world| {
                world.restart_all_until(service, end)
            });
        }
    }
}
