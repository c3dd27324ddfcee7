//! Everything in one run, and the queue of what is to happen to it.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::clients::Clients;
use super::clock::Clock;
use super::faults::Fault;
use super::leaders::Leaders;
use super::limits::Limits;
use super::log::Log;
use super::network::Network;
use super::router::Router;
use super::store::Watchers;
use super::workers::Workers;
use crate::chaos::history::{Event, History, Scope};
use crate::model::ClusterVersion;

/// The Unix time at which every run starts.
const START_MS: u64 = 1_800_000_000_000;
/// Two clocks this far off, in opposite ways, are just within the margin of a lease.
const DRIFT_PPM: i64 = 20_000;

pub(super) type Action = Box<dyn FnOnce(&mut World)>;

pub(super) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

struct Scheduled {
    /// The time, and then the order of scheduling.
    key: Reverse<(Duration, u64)>,
    action: Action,
}

pub(super) struct World {
    pub now: Duration,
    pub rng: SmallRng,
    pub history: History,
    pub limits: Limits,
    pub log: Log,
    pub leaders: Leaders,
    pub workers: Workers,
    pub network: Network,
    pub router: Router,
    pub clients: Clients,
    pub watchers: Watchers,
    /// Whether new processes get clocks that run fast or slow.
    pub drifting: bool,
    /// The kinds of fault that have taken effect.
    pub struck: BTreeSet<Fault>,
    queue: BinaryHeap<Scheduled>,
    scheduled: u64,
}

impl World {
    /// A cluster that has yet to elect its first leader.
    pub fn new(seed: u64, version: ClusterVersion) -> Self {
        Self {
            now: Duration::ZERO,
            rng: SmallRng::seed_from_u64(seed),
            history: History::default(),
            limits: Limits::default(),
            log: Log::new(version),
            leaders: Leaders::default(),
            workers: Workers::default(),
            network: Network::default(),
            router: Router::default(),
            clients: Clients::default(),
            watchers: Watchers::default(),
            drifting: false,
            struck: BTreeSet::new(),
            queue: BinaryHeap::new(),
            scheduled: 0,
        }
    }

    pub fn at(&mut self, moment: Duration, action: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        let key = Reverse((moment.max(self.now), self.scheduled));
        self.queue.push(Scheduled {
            key,
            action: Box::new(action),
        });
    }

    pub fn after(&mut self, delay: Duration, action: impl FnOnce(&mut Self) + 'static) {
        self.at(self.now + delay, action);
    }

    pub fn run_for(&mut self, span: Duration) {
        self.run_until(span, |_| false);
    }

    /// Returns whether `done` came true within `limit`.
    pub fn run_until(&mut self, limit: Duration, mut done: impl FnMut(&Self) -> bool) -> bool {
        let end = self.now + limit;
        while !done(self) {
            let due = self.queue.peek().is_some_and(|next| next.key.0.0 <= end);
            let Some(next) = due.then(|| self.queue.pop()).flatten() else {
                self.now = end;
                return false;
            };
            self.now = next.key.0.0;
            (next.action)(self);
        }
        true
    }

    pub fn wall_ms(&self) -> u64 {
        START_MS + self.now.as_millis() as u64
    }

    pub fn record(&mut self, event: Event) {
        self.history.record(self.now.as_millis() as u64, event);
    }

    pub fn fired(&mut self, fault: Fault, target: &str) {
        self.struck.insert(fault);
        self.record(Event::Fault {
            fault: fault.name().into(),
            target: target.into(),
        });
    }

    /// Records what a fault may excuse: trouble with `scope`, during `span`.
    pub fn impaired(&mut self, fault: Fault, scope: Scope, span: Range<Duration>) {
        let event = Event::Impaired {
            fault: fault.name().into(),
            scope,
            until_ms: span.end.as_millis() as u64,
        };
        self.history.record(span.start.as_millis() as u64, event);
    }

    pub fn new_clock(&mut self, owner: &str) -> Clock {
        if !self.drifting {
            return Clock::new(self.now, 0);
        }
        self.fired(Fault::Drift, owner);
        // The extremes are where a margin gives way.
        let drift = self.rng.random_range(-2 * DRIFT_PPM..=2 * DRIFT_PPM);
        Clock::new(self.now, drift.clamp(-DRIFT_PPM, DRIFT_PPM))
    }

    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_micros(self.rng.random_range(range.start * 1000..range.end * 1000))
    }

    /// Of a message, a disk or a job: mostly short, with a tail in which races happen.
    pub fn latency(&mut self) -> Duration {
        let longest_us = match self.rng.random_range(0..100) {
            0 => 80_000,
            1..10 => 10_000,
            _ => 1_000,
        };
        Duration::from_micros(self.rng.random_range(100..longest_us))
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_ratio(percent, 100)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        // Drawn as a `u32`, so that a seed means the same on every machine.
        let index = self.rng.random_range(0..choices.len().max(1) as u32);
        choices.get(index as usize).cloned()
    }
}

/// What stands between a simulated process and the queue: its timer, and its being frozen.
#[derive(Default)]
pub(super) struct Mailbox {
    timer: Option<Duration>,
    frozen_until: Duration,
    /// What arrived while it was frozen.
    held: Vec<Action>,
}

impl Mailbox {
    /// Returns whether a wake-up must be scheduled for `moment`.
    pub fn set_timer(&mut self, moment: Duration) -> bool {
        let sooner = self.timer.is_none_or(|timer| moment < timer);
        if sooner {
            self.timer = Some(moment);
        }
        sooner
    }

    /// Returns whether the wake-up for `moment` still counts.
    pub fn ring(&mut self, moment: Duration) -> bool {
        self.timer.take_if(|timer| *timer == moment).is_some()
    }

    pub fn freeze(&mut self, until: Duration) {
        self.frozen_until = self.frozen_until.max(until);
    }

    pub fn is_frozen(&self, now: Duration) -> bool {
        now < self.frozen_until || !self.held.is_empty()
    }

    pub fn hold(&mut self, action: impl FnOnce(&mut World) + 'static) {
        self.held.push(Box::new(action));
    }

    pub fn thaw(&mut self, now: Duration) -> Vec<Action> {
        if now < self.frozen_until {
            Vec::new()
        } else {
            std::mem::take(&mut self.held)
        }
    }
}

impl Ord for Scheduled {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key.cmp(&other.key)
    }
}

impl PartialOrd for Scheduled {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Scheduled {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Scheduled {}
