//! Has the simulated workers report their load, and records how full the planner makes them.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rand::Rng;

use super::elastic;
use super::operator::name;
use super::traffic::fraction;
use super::world::{Actor, World, ms};
use crate::chaos::history::Event;
use crate::model::change::{Change, LoadEdit};
use crate::model::protocol::{Load, Usage};
use crate::model::{Amounts, Kind, NodeSpec, Properties, Setting};
use crate::state::Placement;
use crate::state::placement::{Item, Phase};
use crate::worker::core::Input;

const HALF_LIFE: Duration = ms(2000);
/// Balancing has ended once nothing has moved for longer than a rest and a wait together.
const QUIET: Duration = ms(30_000);
const SETTLE_LIMIT: Duration = ms(400_000);

impl World {
    /// Has every worker report what its items use, once in each `interval`.
    pub fn start_traffic(
        &mut self,
        interval: Duration,
        demand: impl Fn(&Load, Duration) -> Option<f64> + 'static,
    ) {
        self.traffic.demand = Some(Rc::new(demand));
        self.report_traffic(interval);
    }

    fn report_traffic(&mut self, interval: Duration) {
        let Some(demand) = self.traffic.demand.clone() else {
            return;
        };
        let time = self.traffic.steady_since.unwrap_or(self.now());
        for id in self.workers.live() {
            let report = |load: &Arc<Load>| {
                Some((
                    load.id,
                    Amounts::parse([("cpu", demand(load, time)?)]).ok()?,
                ))
            };
            let serving = self.traffic.served_by(id);
            let histogram = |load: &Arc<Load>| Some((load.id, elastic::histogram(load)?));
            let histograms = serving.clone().filter_map(histogram).collect();
            let reports = serving.filter_map(report).collect();
            if !self.is_frozen(Actor::Worker(id)) {
                self.tell_worker(
                    id,
                    None,
                    Input::Usage(Usage {
                        reports,
                        histograms,
                        refused: 0,
                    }),
                );
            }
        }
        self.after(interval, move |world| world.report_traffic(interval));
    }

    /// Starts a skewed load. Depending on the seed it also drifts, or has bursts and wild reports. Those stop at
    /// `end`: one that became the steady load would dwarf every other item, and no move would be worth making.
    pub fn start_random_traffic(&mut self, end: Duration) {
        self.configure(Setting::LoadHalfLifeMs(HALF_LIFE.as_millis() as u64));
        self.traffic.uses_memory = self.chance(60);
        let (seed, drifts, bursts) = (self.rng.random::<u64>(), self.chance(50), self.chance(50));
        let only_owners = self.chance(50);
        self.start_traffic(HALF_LIFE / 2, move |load, time| {
            if only_owners && load.kind != Kind::Owner {
                return None;
            }
            let draw = |stream: u64, step: u64| fraction(load, seed ^ (stream << 32) ^ step);
            let skewed = |step| 1.0 / (0.05 + draw(0, step));
            let (minute, part) = (time.as_secs() / 60, (time.as_secs() % 60) as f64 / 60.0);
            let mut cpu = match drifts {
                true => skewed(minute) * (1.0 - part) + skewed(minute + 1) * part,
                false => skewed(0),
            };
            cpu = elastic::demand(load).unwrap_or(cpu);
            if bursts && draw(1, time.as_secs() / 10) < 0.05 {
                cpu *= 5.0;
            }
            if bursts && time < end && draw(2, time.as_secs()) < 0.005 {
                cpu *= 1000.0;
            }
            Some(cpu * (0.92 + 0.16 * draw(3, time.as_secs())))
        });
    }

    pub fn draw_resources(&mut self, spec: &mut NodeSpec) {
        if self.traffic.uses_memory {
            let memory = self.pick(&[8.0, 20.0, 50.0, 1000.0]).unwrap_or(8.0);
            spec.resources = Amounts::parse([("memory", memory)]).unwrap_or_default();
        }
    }

    pub fn draw_expected_use(&mut self) -> Amounts {
        if !self.traffic.uses_memory {
            return Amounts::NONE;
        }
        let memory = self.rng.random_range(1..=12u32);
        [(name("memory"), u128::from(memory) * 500_000)]
            .into_iter()
            .collect()
    }

    /// Gives the collections that exist an expected use.
    pub fn declare_uses(&mut self) {
        for name in Vec::from_iter(self.placement().collection_ids.keys().cloned()) {
            let uses = self.draw_expected_use();
            if !uses.is_empty() {
                let properties = Properties {
                    uses: Some(uses),
                    ..Properties::default()
                };
                let edit = LoadEdit::default();
                let _ = self.change(Change::AlterCollection {
                    name,
                    edit,
                    properties,
                });
            }
        }
    }

    /// Records how full each node with an amount of `memory` is, if the planner has just given it more.
    pub fn record_room(&mut self, before: &Placement) {
        if !self.traffic.uses_memory {
            return;
        }
        let (after, memory) = (self.placement().clone(), name("memory"));
        let standbys = std::mem::take(&mut self.traffic.standbys);
        for node in after.nodes.values() {
            let Some(amount) = node.spec.resources.get(&memory) else {
                continue;
            };
            let (mut held, mut grew, mut forced) = (0, false, false);
            for (id, entry) in after
                .held_by(node.id)
                .filter(|(_, held)| held.phase != Phase::Fenced)
            {
                let Some(collection) = after.collection(entry.collection) else {
                    continue;
                };
                // A standby counts against no amount, and does not begin to when it is discarded.
                let slot = collection.slots.get(&entry.item);
                let is_granted = slot.and_then(|slot| slot.get(id)?.grant.as_ref()).is_some();
                if entry.phase.is_standby()
                    || (entry.phase == Phase::Releasing && !is_granted && standbys.contains(&id))
                {
                    self.traffic.standbys.insert(id);
                    continue;
                }
                let uses = collection
                    .expected_use(entry.item)
                    .get(&memory)
                    .unwrap_or(0);
                let earlier = before.assignment(id, entry);
                let was_standby = earlier.is_some_and(|a| a.phase.is_standby());
                // A standby counts from its promotion. Releasing one adds nothing to its node.
                if was_standby && entry.phase == Phase::Releasing {
                    continue;
                }
                held += uses;
                let is_new = entry.phase == Phase::Loading && id.0 > before.meta.last_id;
                if (is_new || was_standby) && uses > 0 {
                    let slot = before
                        .collection(entry.collection)
                        .and_then(|c| c.slots.get(&entry.item));
                    // A lost node's assignments stay in their slots until they are torn down.
                    let active = slot.and_then(|slot| slot.active());
                    let has_node = active.is_some_and(|a| !before.is_lost(a.node));
                    grew = true;
                    forced |= matches!(entry.item, Item::Owner { .. }) && !has_node;
                }
            }
            if grew {
                self.record(Event::Filled {
                    node: node.name().as_str().into(),
                    held: Amounts::to_number(held),
                    amount: Amounts::to_number(amount),
                    forced,
                });
            }
        }
    }

    pub fn steady_traffic(&mut self) {
        self.traffic.steady_since = Some(self.now());
    }

    /// Runs until balancing has ended, or has had long enough to.
    pub fn wait_for_balance(&mut self) {
        if !self.traffic.is_on() {
            return;
        }
        let end = self.now() + SETTLE_LIMIT;
        loop {
            let before = self.traffic.acquisitions;
            let moved = self.run_until(QUIET, |world| world.traffic.acquisitions > before);
            if !moved || self.now() >= end {
                let quiet_ms = QUIET.as_millis() as u64;
                return self.record(Event::LoadWasSteady { quiet_ms });
            }
        }
    }
}
