//! The state of one simulated run, with its clock, its random numbers and its event queue.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::clients::Clients;
use super::clock::Clock;
use super::elastic::Elastic;
use super::fault::Fault;
use super::leaders::Leaders;
use super::limits::Limits;
use super::log::Log;
use super::network::Network;
use super::router::Router;
use super::traffic::Traffic;
use super::workers::{ProcessId, Workers};
use crate::chaos::history::store::{FIRST_REVISION, Response};
use crate::chaos::history::{Event, History, Scope};
use crate::model::ClusterVersion;
use crate::state::kv::Cursor;

/// The Unix time at which every run starts.
const START_MS: u64 = 1_800_000_000_000;
/// Two clocks this far off, in opposite ways, are just within the margin of a lease.
const DRIFT_PPM: i64 = 20_000;

type Action = Box<dyn FnOnce(&mut World)>;
type OnResponse = Box<dyn FnOnce(&mut World, Response)>;

pub(super) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A simulated process: the leader of a term, or a worker.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Actor {
    Leader(u64),
    Worker(ProcessId),
}

/// An actor's timer, and the events that wait while it is frozen.
#[derive(Default)]
struct Mailbox {
    timer: Option<Duration>,
    frozen_until: Duration,
    deferred: Vec<Action>,
}

pub(super) struct World {
    now: Duration,
    pub rng: SmallRng,
    pub history: History,
    pub limits: Limits,
    pub log: Log,
    pub leaders: Leaders,
    pub workers: Workers,
    pub network: Network,
    pub router: Router,
    pub traffic: Traffic,
    pub clients: Clients<OnResponse>,
    /// The positions of two watchers of the store. The first reads each commit at once. The
    /// second lags, and reads from the member that restarts.
    pub watchers: [Cursor; 2],
    /// Whether new processes get clocks that run fast or slow.
    pub drifting: bool,
    pub has_second_service: bool,
    /// How many zones the nodes are started in.
    pub zones: usize,
    pub has_standbys: bool,
    pub elastic: Elastic,
    /// The kinds of fault that have taken effect.
    fired: BTreeSet<Fault>,
    mailboxes: BTreeMap<Actor, Mailbox>,
    /// By time, and then in the order of scheduling.
    queue: BTreeMap<(Duration, u64), Action>,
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
            workers: Workers::new(),
            network: Network::default(),
            router: Router::default(),
            traffic: Traffic::default(),
            clients: Clients::new(),
            watchers: [FIRST_REVISION; 2].map(Cursor::at),
            drifting: false,
            has_second_service: false,
            zones: 3,
            has_standbys: false,
            elastic: Elastic::default(),
            fired: BTreeSet::new(),
            mailboxes: BTreeMap::new(),
            queue: BTreeMap::new(),
            scheduled: 0,
        }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn at(&mut self, moment: Duration, action: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        let key = (moment.max(self.now), self.scheduled);
        self.queue.insert(key, Box::new(action));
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
            let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) else {
                self.now = end;
                return false;
            };
            self.now = next.key().0;
            next.remove()(self);
        }
        true
    }

    /// Runs `tick` at `moment`, unless the actor has an earlier timer, or gets one meanwhile.
    pub fn set_timer(
        &mut self,
        actor: Actor,
        moment: Duration,
        tick: impl FnOnce(&mut Self) + 'static,
    ) {
        let timer = &mut self.mailboxes.entry(actor).or_default().timer;
        if timer.is_none_or(|timer| moment < timer) {
            *timer = Some(moment);
            self.at(moment, move |world| {
                let timer = world.mailboxes.get_mut(&actor).map(|m| &mut m.timer);
                if timer.and_then(|t| t.take_if(|at| *at == moment)).is_some() {
                    tick(world);
                }
            });
        }
    }

    /// Freezes a running actor for `span`, and then runs what was deferred meanwhile.
    pub fn freeze(&mut self, actor: Actor, span: Duration) {
        let mailbox = self.mailboxes.entry(actor).or_default();
        mailbox.frozen_until = mailbox.frozen_until.max(self.now + span);
        self.after(span, move |world| {
            if let Some(mailbox) = world.mailboxes.get_mut(&actor)
                && mailbox.frozen_until <= world.now
            {
                for action in std::mem::take(&mut mailbox.deferred) {
                    action(world);
                }
            }
        });
    }

    pub fn is_frozen(&self, actor: Actor) -> bool {
        let mailbox = self.mailboxes.get(&actor);
        mailbox.is_some_and(|m| self.now < m.frozen_until || !m.deferred.is_empty())
    }

    /// Runs `action` when the frozen actor resumes.
    pub fn defer(&mut self, actor: Actor, action: impl FnOnce(&mut Self) + 'static) {
        let mailbox = self.mailboxes.entry(actor).or_default();
        mailbox.deferred.push(Box::new(action));
    }

    /// Drops the timer and the deferred events of an actor that has ended.
    pub fn remove_actor(&mut self, actor: Actor) {
        self.mailboxes.remove(&actor);
    }

    pub fn has_fired(&self, fault: Fault) -> bool {
        self.fired.contains(&fault)
    }

    pub fn wall_ms(&self) -> u64 {
        START_MS + self.now.as_millis() as u64
    }

    pub fn record(&mut self, event: Event) {
        self.history.record(self.now.as_millis() as u64, event);
    }

    pub fn fired(&mut self, fault: Fault, target: &str) {
        self.fired.insert(fault);
        self.record(Event::Fault {
            fault: fault.to_string().into(),
            target: target.into(),
        });
    }

    /// Records that a fault impairs `scope` during `span`, which the checks allow for.
    pub fn impaired(&mut self, fault: impl ToString, scope: Scope, span: Range<Duration>) {
        let event = Event::Impaired {
            fault: fault.to_string().into(),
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
        // Favour the extremes, where a margin that is too small would show.
        let drift = self.rng.random_range(-2 * DRIFT_PPM..=2 * DRIFT_PPM);
        Clock::new(self.now, drift.clamp(-DRIFT_PPM, DRIFT_PPM))
    }

    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_micros(self.rng.random_range(range.start * 1000..range.end * 1000))
    }

    /// The latency of a message, a disk or a job: mostly short, with a tail that exposes races.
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
