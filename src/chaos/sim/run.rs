//! One seeded run: random faults and commands, then recovery, then the checks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use clap::ValueEnum;
use rand::Rng;
use rand::seq::SliceRandom;
use serde::Serialize;

use super::fault::Fault;
use super::limits::{Limits, shrink};
use super::operator::name;
use super::world::{World, ms};
use super::zones;
use crate::chaos::checks::{self, Verdict};
use crate::chaos::history::{Event, History};
use crate::model::{ClusterVersion, NodeSpec, STREAMING_LABEL, Setting};

/// The mean time between faults, unless the run is too short to fit each kind in twice.
const FAULT_GAP: Duration = ms(6000);
const LAST_TRIES: usize = 5;
const COMMAND_GAP: Duration = ms(4000);
const COMMIT_GAP: Duration = ms(2000);
const VIEW_GAP: Duration = ms(3000);
/// One seed in this many starts at cluster version 1.
const SEEDS_PER_UPGRADE: u64 = 3;
/// One seed in this many keeps the real limits.
const SEEDS_PER_FULL_SIZE: u64 = 4;
/// Of the seeds that start at version 2, this many in a hundred have a second service.
const SERVICES_PERCENT: u32 = 50;
/// In this many seeds of a hundred, workers have a grace period and are rolled.
const ROLLS_PERCENT: u32 = 40;
const STANDBYS_PERCENT: u32 = 50;
/// The seeds that have an elastic collection, by their remainders after division by 5.
const ELASTIC_SEEDS: [u64; 2] = [1, 3];
/// The first nodes have both roles and no row limit, so that two replicas always fit.
const PLAIN_NODES: u32 = 3;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// How long the faults go on.
    pub duration: Duration,
    /// At least 3. `None` leaves it to the seed.
    pub nodes: Option<u32>,
    pub faults: Vec<Fault>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            duration: ms(300_000),
            nodes: None,
            faults: Fault::value_variants().into(),
        }
    }
}

/// The result of a run. It is the same for the same seed and options.
#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub seed: u64,
    pub passed: bool,
    /// Of the history, in hexadecimal.
    pub digest: String,
    pub nodes: u32,
    /// The cluster version at the start, and at the end.
    pub versions: [u32; 2],
    /// Including the recovery after the faults.
    pub simulated_ms: u64,
    pub events: usize,
    pub faults: usize,
    pub commands: usize,
    pub log_entries: u64,
    pub terms: u64,
    pub checks: Vec<Verdict>,
    #[serde(skip)]
    pub history: History,
}

pub(crate) fn run(seed: u64, options: &Options) -> Report {
    let first_version = match seed % SEEDS_PER_UPGRADE {
        0 => ClusterVersion::V1,
        _ => ClusterVersion::LATEST,
    };
    let mut world = World::new(seed, first_version);
    if !seed.is_multiple_of(SEEDS_PER_FULL_SIZE) {
        world.limits = Limits::shrunk(&mut world.rng);
        let history = world.placement().meta.settings.kv_history;
        let history = shrink(&mut world.rng, history, [1, 5, 50]);
        world.configure(Setting::KvHistory(history));
    }
    world.elect();
    let nodes = options
        .nodes
        .unwrap_or_else(|| world.rng.random_range(PLAIN_NODES..=10));
    let ended = catch_unwind(AssertUnwindSafe(|| {
        if ELASTIC_SEEDS.contains(&(seed % 5)) {
            world.start_elastic(world.now() + options.duration, &options.faults);
        }
        world.run_faults(nodes, options);
        world.retry_missed_faults(&options.faults);
        world.recover_and_settle();
    }));
    if let Err(panic) = ended {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        let message = text.unwrap_or("a panic").to_owned();
        world.record(Event::Panicked { message });
    }
    let (simulated_ms, history) = (world.now().as_millis() as u64, world.history);
    let has = |is: fn(&Event) -> bool| history.entries().iter().any(|entry| is(&entry.event));
    let load_checks = [
        world.traffic.is_on().then_some(checks::load_settles::CHECK),
        has(|event| matches!(event, Event::Filled { .. })).then_some(checks::within_amounts::CHECK),
    ];
    let roll_checks = [
        has(|event| matches!(event, Event::Permitted { .. })).then_some(checks::permits::CHECK),
        has(|event| matches!(event, Event::RollEnded { .. })).then_some(checks::rolls::CHECK),
    ];
    let checks =
        [checks::no_panic::CHECK]
            .into_iter()
            .chain(checks::PLACEMENT)
            .chain([checks::true_causes::CHECK])
            .chain(
                checks::SERVICES
                    .into_iter()
                    .filter(|_| world.has_second_service),
            )
            .chain(load_checks.into_iter().flatten())
            .chain(roll_checks.into_iter().flatten())
            .chain(checks::limited_credentials::for_history(&history))
            .chain(
                has(|event| matches!(event, Event::Losable { .. }))
                    .then_some(checks::zone_losable::CHECK),
            )
            .chain(checks::STANDBYS.into_iter().filter(|_| world.has_standbys))
            .chain(checks::KEYS.into_iter().filter(|_| {
                world.elastic.is_on && world.log.state().version() >= ClusterVersion::V2
            }))
            .chain(checks::store::RANGES_AND_LEASES)
            .chain((!options.faults.is_empty()).then_some(checks::faults_fired::CHECK));
    let checks = checks::run_checks(&history, checks);
    let events = || history.entries().iter().map(|entry| &entry.event);
    let count = |is: fn(&Event) -> bool| events().filter(|event| is(event)).count();
    Report {
        seed,
        passed: checks.iter().all(|verdict| verdict.violation.is_none()),
        digest: format!("{:016x}", history.digest()),
        nodes,
        versions: [first_version.0, world.log.state().version().0],
        simulated_ms,
        events: history.entries().len(),
        faults: count(|event| matches!(event, Event::Fault { .. })),
        commands: count(|event| matches!(event, Event::Command { .. })),
        log_entries: world.log.index(),
        terms: world.log.term(),
        checks,
        history,
    }
}

impl Report {
    /// One line for each check that failed.
    pub(crate) fn failures(&self) -> impl Iterator<Item = String> {
        let failures = self.checks.iter().filter_map(Verdict::failure);
        failures.map(|failure| format!("seed {}: {failure}", self.seed))
    }
}

impl World {
    fn run_faults(&mut self, nodes: u32, options: &Options) {
        for fault in &options.faults {
            self.record(Event::FaultAsked {
                fault: fault.to_string().into(),
            });
        }
        self.drifting = options.faults.contains(&Fault::Drift);
        self.workers.supervised = true;
        self.workers.state_dirs.enabled = self.chance(50);
        self.workers.want_readiness = self.chance(30);
        let release_timeouts = [None, None, Some(ms(100)), Some(ms(8000)), Some(ms(20_000))];
        self.workers.release_timeout = self.pick(&release_timeouts).flatten();
        self.leaders.stale_leader_percent = 50;
        self.workers.load_ms = self.pick(&[1..5, 1..200, 100..2000]).unwrap_or(1..5);
        if self.placement().version() > ClusterVersion::V1 && self.chance(40) {
            self.start_random_traffic(self.now() + options.duration);
        }
        if self.chance(ROLLS_PERCENT) {
            self.start_deploys(self.now() + options.duration);
        }
        self.zones = if self.chance(33) { 2 } else { 3 };
        for number in 1..=nodes {
            let (spec, delay) = (self.node_spec(number), self.millis(0..1500));
            self.after(delay, move |world| _ = world.start_worker(spec));
        }
        if self.log.state().version() >= ClusterVersion::V2 && self.chance(SERVICES_PERCENT) {
            let specs = (1..=PLAIN_NODES).map(|n| self.node_spec(n)).collect();
            self.start_second_service(specs);
        }
        self.create_collections();
        self.declare_uses();
        self.start_clients();

        let end = self.now() + options.duration;
        if self.log.state().version() >= ClusterVersion::V2 && self.chance(STANDBYS_PERCENT) {
            self.start_standbys(end);
        }
        self.repeat_until(COMMAND_GAP, end, Self::random_command);
        self.repeat_until(COMMIT_GAP, end, |world| _ = world.commit_as_owner());
        self.start_resets_and_limited_commands(end);
        self.start_zone_commands(end);
        self.repeat_until(VIEW_GAP, end, |world| _ = world.request_view());
        if self.log.state().version() < ClusterVersion::LATEST {
            // In some runs this is past the end, so they stay at the old version throughout.
            let delay = self.millis(0..1 + options.duration.as_millis() as u64 * 5 / 4);
            self.after(delay, move |world| world.upgrade_before(end));
        }
        let gap = FAULT_GAP.min(options.duration / (2 * options.faults.len() as u32 + 1));
        let mut remaining = Vec::new();
        while self.now() < end {
            let pause = self.pause(gap);
            self.run_for(pause.min(end - self.now()));
            // Drawn without replacement, so that every kind of fault is used.
            if remaining.is_empty() {
                remaining.clone_from(&options.faults);
                remaining.shuffle(&mut self.rng);
            }
            if let Some(fault) = remaining.pop().filter(|_| self.now() < end)
                && self.inject(fault).is_none()
            {
                remaining.push(fault);
            }
        }
    }

    /// A fault can miss, as when it would delay a worker that then dies. Those get a few more tries.
    fn retry_missed_faults(&mut self, faults: &[Fault]) {
        for &fault in faults.iter().cycle().take(faults.len() * LAST_TRIES) {
            if !self.has_fired(fault) {
                self.inject(fault);
                // Some faults need a load or a proposal to take effect.
                self.repeat_until(
                    COMMAND_GAP / 8,
                    self.now() + FAULT_GAP,
                    Self::random_command,
                );
                self.run_for(FAULT_GAP);
            }
        }
    }

    fn upgrade_before(&mut self, end: Duration) {
        if self.now() >= end {
            return;
        }
        if self.takes_calls() {
            return self.upgrade();
        }
        self.after(ms(100), move |world| world.upgrade_before(end));
    }

    pub fn repeat_until(&mut self, gap: Duration, end: Duration, action: fn(&mut Self)) {
        let moment = self.now() + self.pause(gap);
        if moment < end {
            self.at(moment, move |world| {
                if world.takes_calls() {
                    action(world);
                }
                world.repeat_until(gap, end, action);
            });
        }
    }

    /// About `mean` on average, but often very short: most bugs need two things at once.
    fn pause(&mut self, mean: Duration) -> Duration {
        if self.chance(33) {
            self.latency() * 4
        } else {
            self.millis(0..1 + 3 * mean.as_millis() as u64)
        }
    }

    fn node_spec(&mut self, number: u32) -> NodeSpec {
        let mut spec = NodeSpec::new(name(&format!("w{number}")));
        zones::label(&mut spec, number, self.zones);
        spec.capacity = self.pick(&[1, 1, 1, 2, 4]).unwrap_or(1);
        if self.chance(30) {
            spec.labels.insert("disk".to_owned(), "ssd".to_owned());
        }
        match self.rng.random_range(0..8) {
            _ if number <= PLAIN_NODES => {}
            0 => spec.roles.query = false,
            1 => spec.roles.data = false,
            2 | 3 => _ = spec.labels.insert(STREAMING_LABEL.into(), "1".into()),
            4 => spec.max_rows = self.pick(&[0, 20_000, 100_000]),
            5 | 6 => self.draw_resources(&mut spec),
            _ => {}
        }
        spec
    }
}
