//! Turns reports into each item's averages, and decides which of those enter the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::average::Average;
use super::inbox::{Arrival, INTERVAL_PER_NODE, JOB_INTERVAL, LoadBatch};
use crate::model::{Amount, Amounts, AssignmentId, KeyHistogram, Name, limits};
use crate::plan::{Measurements, NodeLoad, PlannerState};
use crate::state::Placement;
use crate::state::placement::{CollectionId, Fact, Item, NodeId, Phase, Slot};
use crate::state::record::differences;

/// A node's figures are old once it has reported nothing for this long.
const SILENCE_HALF_LIVES: u32 = 3;
/// No shorter wait for the next report is safe, however short the half-life.
const MIN_SILENCE: Duration = Duration::from_secs(2);
/// A weight is logged again when the average has moved this far from it.
const CHANGE_PERCENT: Amount = 25;
/// It is corrected once more if it is this far off after the average has had time to settle.
const SETTLED_PERCENT: Amount = 5;
const SETTLE_HALF_LIVES: u32 = 3;
const ENTRIES_PER_HALF_LIFE: u32 = 4;
const MAX_ENTRY_INTERVAL: Duration = Duration::from_secs(1);
const WEIGHTS_PER_ENTRY: usize = 256;

type Key = (CollectionId, Item);

/// What a job returns.
#[derive(Default)]
pub(crate) struct LoadOutput {
    pub accepted: u64,
    pub refused: u64,
    pub weights: Option<Fact>,
    /// When the next job should run, even if no report comes.
    pub wake: Option<Duration>,
}

/// Averages belong to items, not to nodes, so they travel with a move.
#[derive(Default)]
pub(crate) struct LoadTracker {
    /// As of the last job, while there are items.
    known: Option<Placement>,
    items: BTreeMap<Key, Tracked>,
    /// The items whose weight is to be logged.
    changed: BTreeSet<Key>,
    next_entry: Duration,
    last_reports: BTreeMap<NodeId, Duration>,
    /// Each node's items with fewer than three reports, and when the last of those came. An item
    /// that is reported only once counts after a half-life.
    provisional: BTreeMap<NodeId, (BTreeSet<Key>, Duration)>,
    /// No time in `last_reports`, and none in `provisional`, is earlier than these.
    oldest_report: Option<Duration>,
    oldest_provisional: Option<Duration>,
    started: Option<Duration>,
    measurements: Measurements,
    nodes: Arc<BTreeMap<NodeId, NodeLoad>>,
    next_read: Duration,
}

#[derive(Default)]
struct Tracked {
    resources: Vec<Series>,
    /// Set when a change is logged, until the weight has been compared with the settled average.
    settles_at: Option<Duration>,
}

struct Series {
    name: Name,
    average: Average,
    /// The assignment whose own process has reported this resource, by a call. What its worker
    /// measures from outside is then ignored.
    called_by: Option<AssignmentId>,
}

impl LoadTracker {
    pub fn measurements(&self) -> Measurements {
        self.measurements.clone()
    }

    /// The nodes that have declared a resource or have a load, as of a recent job.
    pub fn nodes(&self) -> Arc<BTreeMap<NodeId, NodeLoad>> {
        self.nodes.clone()
    }

    pub fn update(
        &mut self,
        batch: &LoadBatch,
        placement: &Placement,
        now: Duration,
    ) -> LoadOutput {
        let half_life = placement.meta.settings.load_half_life();
        let silence = MIN_SILENCE.max(half_life * SILENCE_HALF_LIVES);
        let provisional_for = MIN_SILENCE.max(half_life);
        self.forget_ended(placement);
        let mut output = LoadOutput::default();
        for arrival in &batch.arrivals {
            for (id, uses) in &arrival.reports {
                match self.add(placement, arrival, *id, uses) {
                    Some(()) => output.accepted += 1,
                    None => output.refused += 1,
                }
            }
            for (id, keys) in &arrival.histograms {
                self.add_keys(placement, arrival.node, *id, keys);
            }
        }
        let is_empty = self.items.is_empty() && self.measurements.keys.is_empty();
        self.known = (!is_empty).then(|| placement.clone());
        if batch.may_log && self.next_entry <= now && !self.changed.is_empty() {
            output.weights = Some(self.take_weights());
            let interval = MAX_ENTRY_INTERVAL.min(half_life / ENTRIES_PER_HALF_LIFE);
            self.next_entry = now + interval * u32::from(self.changed.is_empty());
        }

        if self.oldest_report.is_some_and(|at| at + silence <= now) {
            self.last_reports.retain(|_, at| now < *at + silence);
            self.oldest_report = self.last_reports.values().min().copied();
            self.measurements.reporting = self.last_reports.keys().copied().collect();
        }
        if (self.oldest_provisional).is_some_and(|at| at + provisional_for <= now) {
            (self.provisional).retain(|_, (_, at)| now < *at + provisional_for);
            self.oldest_provisional = self.provisional.values().map(|&(_, at)| at).min();
            self.measurements.provisional = self.provisional.keys().copied().collect();
        }
        self.measurements.awaited_until = *self.started.get_or_insert(now) + silence;
        let timers = [
            (!self.changed.is_empty()).then(|| self.next_entry.max(now + JOB_INTERVAL)),
            self.oldest_report.map(|at| at + silence),
            self.oldest_provisional.map(|at| at + provisional_for),
            (now < self.next_read).then_some(self.next_read),
        ];
        output.wake = timers.into_iter().flatten().min();
        output
    }

    /// Call after the planner has seen the measurements. If it is too soon, [`Self::update`] has asked for another job.
    pub fn read_nodes(&mut self, placement: &Placement, planner: &PlannerState, now: Duration) {
        if now < self.next_read {
            return;
        }
        // So that reading every node takes a fixed share of the time.
        self.next_read = now + INTERVAL_PER_NODE * placement.nodes.len() as u32;
        let nodes = placement.nodes.values().filter(|node| node.is_up());
        let has_load = planner.has_load();
        let nodes = nodes.filter(|node| has_load || !node.spec.resources.is_empty());
        let loads = nodes.map(|node| (node.id, planner.node_load(node.id)));
        self.nodes = Arc::new(loads.filter(|(_, load)| !load.is_empty()).collect());
    }

    /// `None` if the report is refused.
    fn add(
        &mut self,
        placement: &Placement,
        arrival: &Arrival,
        id: AssignmentId,
        uses: &Amounts,
    ) -> Option<()> {
        let (node, at) = (arrival.node, arrival.at);
        let held = placement.holdings.get(&node)?.held.get(&id);
        let held = held.filter(|held| held.phase != Phase::Fenced)?;
        let key = (held.collection, held.item);
        let slot = slot(placement, key)?;
        // A copy that is arriving or leaving is not doing the item's work.
        let collection = placement.collection(held.collection)?;
        if slot.active().or(slot.incoming()).is_none_or(|a| a.id != id)
            || !collection.is_routed(held.item.channel())
        {
            return Some(());
        }
        let known = self.measurements.averages.get(&key).unwrap_or(&slot.weight);
        if uses.or(known).iter().count() > limits::RESOURCES {
            return None;
        }
        let half_life = placement.meta.settings.load_half_life();
        let tracked = self.items.entry(key).or_default();
        if tracked.add(arrival, id, uses, &slot.weight, half_life) {
            let (items, last) = self.provisional.entry(node).or_default();
            items.insert(key);
            *last = at;
            self.oldest_provisional.get_or_insert(at);
            self.measurements.provisional.insert(node);
        } else if let Some((items, _)) = self.provisional.get_mut(&node)
            && items.remove(&key)
            && items.is_empty()
        {
            self.provisional.remove(&node);
            self.measurements.provisional.remove(node);
        }
        if self.last_reports.insert(node, at).is_none() {
            self.oldest_report.get_or_insert(at);
            self.measurements.reporting.insert(node);
        }

        let average = tracked.amounts().or(&slot.weight);
        let load = self.nodes.get(&node);
        let is_off = |percent| is_off(&average, &slot.weight, load, percent);
        if is_off(CHANGE_PERCENT) {
            tracked.settles_at = Some(at + half_life * SETTLE_HALF_LIVES);
            self.changed.insert(key);
        } else if tracked.settles_at.take_if(|time| *time <= at).is_some()
            && is_off(SETTLED_PERCENT)
        {
            self.changed.insert(key);
        } else if tracked.settles_at.is_some() {
            // The change has been logged since it was noticed.
            self.changed.remove(&key);
        }
        // A new channel's weight is an estimate, and the planner must see that a report has confirmed it.
        if *known != average
            || (collection.is_elastic() && !self.measurements.averages.contains_key(&key))
        {
            self.measurements.averages.insert(key, average);
        }
        Some(())
    }

    /// Keeps the histogram if it is from the owner of an elastic channel.
    fn add_keys(
        &mut self,
        placement: &Placement,
        node: NodeId,
        id: AssignmentId,
        keys: &KeyHistogram,
    ) {
        let held = placement
            .holdings
            .get(&node)
            .and_then(|holdings| holdings.held.get(&id));
        if let Some(held) = held.filter(|held| held.item.is_owner() && held.phase.is_active())
            && placement
                .collection(held.collection)
                .is_some_and(|c| c.is_elastic())
        {
            let key = (held.collection, held.item.channel());
            self.measurements.keys.insert(key, Arc::new(keys.clone()));
        }
    }

    fn take_weights(&mut self) -> Fact {
        let keys = std::iter::from_fn(|| self.changed.pop_first()).take(WEIGHTS_PER_ENTRY);
        let averages = &self.measurements.averages;
        let weight = |(id, item): Key| Some((id, item, averages.get(&(id, item))?.clone()));
        Fact::Weights {
            weights: keys.filter_map(weight).collect(),
        }
    }

    /// Forgets the items whose slots have been deleted since the last job.
    fn forget_ended(&mut self, placement: &Placement) {
        let Some(known) = self.known.take() else {
            return;
        };
        let no_slots = Default::default();
        for (&id, old, new) in differences(&known.collections, &placement.collections) {
            let [old, new] = [old, new].map(|c| c.map_or(&no_slots, |c| &c.slots));
            // Mostly only owners report, and they come first.
            let first_of = |id| (id, Item::Owner { channel: 0 });
            let mut tracked = self
                .items
                .range(first_of(id)..first_of(CollectionId(id.0 + 1)));
            let last = tracked.next_back().map(|(&(_, item), _)| item);
            let slots = differences(old, new)
                .take_while(|(item, ..)| item.is_owner() || Some(**item) <= last);
            for (&item, ..) in slots.filter(|(.., new)| new.is_none()) {
                if let Item::Owner { channel } = item {
                    self.measurements.keys.remove(&(id, channel));
                }
                if self.items.remove(&(id, item)).is_some() {
                    self.changed.remove(&(id, item));
                    self.measurements.averages.remove(&(id, item));
                }
            }
        }
    }
}

impl Tracked {
    /// Returns whether any of these resources has fewer than three reports.
    fn add(
        &mut self,
        arrival: &Arrival,
        id: AssignmentId,
        uses: &Amounts,
        logged: &Amounts,
        half_life: Duration,
    ) -> bool {
        let (at, called_by) = (arrival.at, arrival.by_call.then_some(id));
        let mut provisional = false;
        for (name, amount) in uses.iter() {
            let report = Amounts::to_number(amount);
            let first = || Average::new(report, logged.get(name).map(Amounts::to_number), at);
            let Some(series) = self.resources.iter_mut().find(|known| known.name == *name) else {
                let (name, average) = (name.clone(), first());
                self.resources.reserve_exact(1);
                self.resources.push(Series {
                    name,
                    average,
                    called_by,
                });
                provisional = true;
                continue;
            };
            match (series.called_by, called_by) {
                (Some(caller), None) if caller == id => {}
                (None, Some(_)) => series.average = Average::new(report, None, at),
                _ => series.average.add(report, at, half_life),
            }
            series.called_by = called_by.or(series.called_by);
            provisional |= series.average.is_provisional();
        }
        provisional
    }

    fn amounts(&self) -> Amounts {
        let amount = |series: &Series| {
            let value = series.average.value().clamp(0.0, limits::AMOUNT as f64);
            (
                series.name.clone(),
                Amounts::from_number(value).unwrap_or(0),
            )
        };
        self.resources.iter().map(amount).collect()
    }
}

fn slot(placement: &Placement, (id, item): Key) -> Option<&Slot> {
    placement.collection(id)?.slots.get(&item)
}

/// Whether `average` is more than `percent` from `logged` in some resource. A small item is measured
/// against half of its node's mean item, or the noise of the nearly idle would fill the log.
fn is_off(average: &Amounts, logged: &Amounts, node: Option<&NodeLoad>, percent: Amount) -> bool {
    average.iter().any(|(name, amount)| {
        let floor = node.map_or(0, |node| node.mean_item(name) / 2);
        let is_near = |logged: Amount| amount.abs_diff(logged) * 100 <= logged.max(floor) * percent;
        !logged.get(name).is_some_and(is_near)
    })
}
