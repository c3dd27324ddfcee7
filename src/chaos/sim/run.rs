//! One seeded run: a storm of faults and commands, then calm, then the checks.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rand::Rng;
use rand::seq::SliceRandom;
use serde::Serialize;

use super::faults::{self, Fault};
use super::operator::name;
use super::workers::ProcessId;
use super::world::{World, ms};
use crate::chaos::checks::{self, Verdict, Violation};
use crate::chaos::history::{Event, History};
use crate::model::{NodeSpec, Roles, STREAMING_LABEL};

/// The mean time between faults, unless the run is too short to fit each kind in twice.
const FAULT_GAP: Duration = ms(6000);
const LAST_TRIES: usize = 5;
const COMMAND_GAP: Duration = ms(4000);
const COMMIT_GAP: Duration = ms(2000);
const SURVEY_GAP: Duration = ms(3000);
/// A log that stands still for this long has stopped.
const QUIET: Duration = ms(45_000);
/// For the moves to end, and again for settling.
const PATIENCE: Duration = ms(900_000);
/// The first nodes are of the plain kind, so that two replicas always fit.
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
            faults: Fault::ALL.into(),
        }
    }
}

/// What came of a run. It is the same for the same seed and options.
#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub seed: u64,
    pub passed: bool,
    /// Of the history, in hexadecimal.
    pub digest: String,
    pub nodes: u32,
    /// With the calm at the end.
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
    let mut world = World::new(seed);
    let nodes = options
        .nodes
        .unwrap_or_else(|| world.rng.random_range(PLAIN_NODES..=10));
    let ended = catch_unwind(AssertUnwindSafe(|| {
        world.storm(nodes, options);
        world.insist(&options.faults);
        world.calm();
    }));
    let simulated_ms = world.now.as_millis() as u64;
    let panic = ended.err().map(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Violation {
            at_ms: simulated_ms,
            message: text.unwrap_or("a panic").to_owned(),
        }
    });
    let history = world.history;
    let mut checks = vec![Verdict {
        check: "no-panic",
        violation: panic,
    }];
    checks.extend(checks::judge(&history));
    let count = |is: fn(&Event) -> bool| {
        history
            .entries()
            .iter()
            .filter(|entry| is(&entry.event))
            .count()
    };
    Report {
        seed,
        passed: checks.iter().all(|verdict| verdict.violation.is_none()),
        digest: format!("{:016x}", history.digest()),
        nodes,
        simulated_ms,
        events: history.entries().len(),
        faults: count(|event| matches!(event, Event::Fault { .. })),
        commands: count(|event| matches!(event, Event::Command { .. })),
        log_entries: world.log.position.index,
        terms: world.log.position.term,
        checks,
        history,
    }
}

impl Report {
    /// One line for each check that failed.
    pub(crate) fn failures(&self) -> impl Iterator<Item = String> {
        self.checks
            .iter()
            .filter_map(|Verdict { check, violation }| {
                let Violation { at_ms, message } = violation.as_ref()?;
                Some(format!(
                    "seed {}: {check} failed at {at_ms} ms: {message}",
                    self.seed
                ))
            })
    }
}

impl World {
    fn storm(&mut self, nodes: u32, options: &Options) {
        for fault in &options.faults {
            self.record(Event::FaultAsked {
                fault: fault.name().into(),
            });
        }
        self.drifting = options.faults.contains(&Fault::Drift);
        self.workers.supervised = true;
        self.leaders.lure_percent = 50;
        self.workers.load_ms = self.pick(&[1..5, 1..200, 100..2000]).unwrap_or(1..5);
        for number in 1..=nodes {
            let (spec, delay) = (self.node_spec(number), self.millis(0..1500));
            self.after(delay, move |world| _ = world.start_worker(spec));
        }
        self.furnish();

        let end = self.now + options.duration;
        self.keep_doing(COMMAND_GAP, end, Self::operate);
        self.keep_doing(COMMIT_GAP, end, |world| _ = world.commit_as_owner());
        self.keep_doing(SURVEY_GAP, end, |world| _ = world.ask());
        let gap = FAULT_GAP.min(options.duration / (2 * options.faults.len() as u32 + 1));
        let mut deck = Vec::new();
        while self.now < end {
            let pause = self.pause(gap);
            self.run_for(pause.min(end - self.now));
            // Dealt like cards, so that every kind has its turn.
            if deck.is_empty() {
                deck.clone_from(&options.faults);
                deck.shuffle(&mut self.rng);
            }
            if let Some(fault) = deck.pop().filter(|_| self.now < end)
                && self.inject(fault).is_none()
            {
                deck.push(fault);
            }
        }
    }

    /// A fault can miss, as when it would delay a worker that then dies. Those get a few more tries.
    fn insist(&mut self, faults: &[Fault]) {
        for &fault in faults.iter().cycle().take(faults.len() * LAST_TRIES) {
            if !self.struck.contains(&fault) {
                self.inject(fault);
                // Some faults need a load or a proposal to strike.
                self.keep_doing(COMMAND_GAP / 8, self.now + FAULT_GAP, Self::operate);
                self.run_for(FAULT_GAP);
            }
        }
    }

    fn calm(&mut self) {
        self.run_for(faults::LONGEST);
        (
            self.workers.failures,
            self.workers.delays,
            self.leaders.repeats,
        ) = (0, 0, 0);
        // Whatever was asked for, possible or not, the moves must end.
        if !self.falls_quiet() {
            let recent = self.placement().events.values().rev().take(3);
            let blockers = recent
                .map(|event| format!("the log goes on: {}", event.what))
                .collect();
            return self.record(Event::Unsettled { blockers });
        }
        self.relent();
        self.lift_row_limits();
        if let Err(blockers) = self.settle(PATIENCE) {
            return self.record(Event::Unsettled { blockers });
        }
        self.restart_a_worker();
        self.record(Event::Calm);
        if let Err(blockers) = self.settle(PATIENCE) {
            return self.record(Event::Unsettled { blockers });
        }
        self.record(Event::Settled);
        // Every node must have had a renewal of the last length, or it might not outlast an election.
        self.run_for(ms(5000));
        for _ in 0..2 {
            self.kill_leader(false);
            self.run_for(ms(12_000));
        }
    }

    /// Replaces the processes that have a `max-rows`, under which not everything need fit.
    fn lift_row_limits(&mut self) {
        self.workers.supervised = false;
        let mut specs = BTreeMap::new();
        for id in self.workers.live() {
            let spec = self.workers.spec_of(id).clone();
            if spec.max_rows.is_some() {
                self.kill_worker(id, false);
                specs.insert(
                    spec.name.clone(),
                    NodeSpec {
                        max_rows: None,
                        ..spec
                    },
                );
            }
        }
        specs
            .into_values()
            .for_each(|spec| _ = self.start_worker(spec));
    }

    /// In the storm a drain may end early for want of anyone to take over. This one may not.
    fn restart_a_worker(&mut self) {
        let mut candidates = self.workers.live();
        candidates.retain(|&id| self.is_relievable(id));
        let Some(id) = self.pick(&candidates) else {
            return;
        };
        self.stop_relievable_worker(id);
        self.run_until(PATIENCE, |world| !world.workers.live().contains(&id));
        let spec = self.workers.spec_of(id).clone();
        self.start_worker(spec);
        // It is unknown until its hello arrives.
        self.run_for(ms(5000));
    }

    /// Whether its node is an `rw` node of some replica, and of none the only one.
    fn is_relievable(&self, id: ProcessId) -> bool {
        let placement = self.placement();
        let Some(node) = placement.node_record(self.workers.node_of(id).as_str()) else {
            return false;
        };
        let replicas = placement
            .collections
            .values()
            .flat_map(|collection| collection.replicas.values());
        let sizes = replicas
            .filter(|replica| replica.rw.contains(node.id))
            .map(|replica| replica.rw.len());
        sizes.min().is_some_and(|size| size > 1)
    }

    fn falls_quiet(&mut self) -> bool {
        let end = self.now + PATIENCE;
        while self.now < end {
            let index = self.log.position.index;
            if !self.run_until(QUIET, |world| world.log.position.index > index) {
                return true;
            }
        }
        false
    }

    /// Does as `shardwright wait` does. The error is what still blocks it after `limit`.
    pub(super) fn settle(&mut self, limit: Duration) -> Result<(), Vec<String>> {
        let (end, mut pause) = (self.now + limit, ms(50));
        loop {
            let blockers = self.survey().and_then(|survey| survey.blockers(None).ok());
            let blockers = blockers.unwrap_or_else(|| vec!["no leader answers".to_owned()]);
            if blockers.is_empty() {
                return Ok(());
            }
            if self.now >= end {
                return Err(blockers);
            }
            self.run_for(pause);
            pause += ms(10);
        }
    }

    /// Clients' calls need a leader with a quorum.
    fn keep_doing(&mut self, gap: Duration, end: Duration, action: fn(&mut Self)) {
        let moment = self.now + self.pause(gap);
        if moment < end {
            self.at(moment, move |world| {
                if world.leader().is_some_and(|term| world.has_quorum(term)) {
                    action(world);
                }
                world.keep_doing(gap, end, action);
            });
        }
    }

    /// About `mean` on average, but often next to nothing: most bugs need two things at once.
    fn pause(&mut self, mean: Duration) -> Duration {
        if self.chance(33) {
            self.latency() * 4
        } else {
            self.millis(0..1 + 3 * mean.as_millis() as u64)
        }
    }

    fn node_spec(&mut self, number: u32) -> NodeSpec {
        let mut spec = NodeSpec::new(name(&format!("w{number}")));
        spec.capacity = self.pick(&[1, 1, 1, 2, 4]).unwrap_or(1);
        if self.chance(30) {
            spec.labels.insert("disk".to_owned(), "ssd".to_owned());
        }
        match self.rng.random_range(0..8) {
            _ if number <= PLAIN_NODES => {}
            0 => {
                spec.roles = Roles {
                    data: true,
                    query: false,
                }
            }
            1 => {
                spec.roles = Roles {
                    data: false,
                    query: true,
                }
            }
            2 | 3 => drop(
                spec.labels
                    .insert(STREAMING_LABEL.to_owned(), "1".to_owned()),
            ),
            4 => spec.max_rows = self.pick(&[0, 20_000, 100_000]),
            _ => {}
        }
        spec
    }
}
