//! When each of the store's leases expires, in one term. The caller passes in the state and the time.
//!
//! Renewals are not logged, so a new leader has to restart each lease at its full length. To keep a
//! series of new leaders from doing that for ever, each logs a checkpoint: which leases it has not
//! renewed (the idle ones), and how long it has led. The next leader counts that time against them.
//! The renewal of a lease that is logged as idle is logged too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::ClusterVersion;
use crate::model::kv::{Checkpoint, Command, LeaseGrant, LeaseId};
use crate::state::State;
use crate::state::kv::{Lease, Store};

/// The most that one gap between calls counts for. A leader that was paused or cut off could
/// renew nothing meanwhile, so that time is not counted against the leases.
const MAX_CLOCK_STEP: Duration = Duration::from_millis(500);
/// Added to a lease, along with 1% of its length, for holders whose clocks run slow.
const MARGIN: Duration = Duration::from_millis(100);
/// Leases in one command.
const BATCH: usize = 512;
/// Checkpoints are this far apart, or an eighth of the term so far, so a long term logs few.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);

/// The step of teardown or compaction that is due, if any. `keys` is the size that steps should have.
pub(crate) fn next_step(state: &State, keys: u32) -> Option<Command> {
    let store = &state.kv;
    let sweep = store.needs_sweep(&state.placement.meta.settings);
    if state.version() == ClusterVersion::V1 {
        return sweep.then_some(Command::Sweep);
    }
    (sweep || store.keys_to_tear_down() > 0 || store.step_keys() != keys)
        .then_some(Command::Step { keys })
}

#[derive(Debug)]
pub(crate) struct Timers {
    term: u64,
    /// The state and the time last passed in.
    store: Store,
    version: ClusterVersion,
    seen: Duration,
    /// The lease clock, now and when this term began. All deadlines are on it.
    clock: Duration,
    began: Duration,
    timers: BTreeMap<LeaseId, Timer>,
    by_deadline: BTreeSet<(Duration, LeaseId)>,
    /// Leases whose expiry may be in the log. They are never renewed.
    expiring: BTreeSet<LeaseId>,
    /// Leases that have not been renewed in this term, and that the state does not yet mark as idle.
    to_log_idle: BTreeSet<LeaseId>,
    /// Leases that the log may mark as idle.
    idle: BTreeSet<LeaseId>,
    /// Those of `idle` whose renewal waits for a checkpoint to clear that mark.
    to_log_renewed: BTreeSet<LeaseId>,
    /// The sequence of the last checkpoint that was returned, and its renewals.
    sequence: u64,
    renewed: Vec<LeaseGrant>,
    next_checkpoint: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Timer {
    lease: Lease,
    renewed: Duration,
}

impl Timer {
    fn ttl(self) -> Duration {
        Duration::from_secs(self.lease.ttl_secs)
    }

    fn deadline(self) -> Duration {
        self.renewed + self.ttl() + MARGIN + self.ttl() / 100
    }
}

/// What the leader knows of a lease.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum LeaseStatus {
    Live {
        ttl: Duration,
        remaining: Duration,
    },
    /// The renewal must not be acknowledged yet. Commit a [`Timers::checkpoint`], and renew again.
    NeedsCheckpoint,
    /// It has run out. Commit this command before saying so: the next leader might revive it.
    Expired(Command),
    Gone,
}

impl Timers {
    /// `state` must hold every entry of earlier terms. `now` counts from any fixed start.
    pub(crate) fn new(term: u64, now: Duration, state: &State) -> Self {
        let logged = state.kv.lease_clock();
        let began = Duration::from_millis(logged.ms);
        let mut timers = Self {
            term,
            store: Store::default(),
            version: state.version(),
            seen: now,
            clock: began,
            began,
            timers: BTreeMap::new(),
            by_deadline: BTreeSet::new(),
            expiring: BTreeSet::new(),
            to_log_idle: state.kv.lease_ids().collect(),
            idle: BTreeSet::new(),
            to_log_renewed: BTreeSet::new(),
            sequence: logged.sequence,
            renewed: Vec::new(),
            next_checkpoint: began + CHECKPOINT_INTERVAL,
        };
        timers.advance(now, state);
        timers
    }

    pub(crate) fn term(&self) -> u64 {
        self.term
    }

    /// Updates the timers to the time and the applied state.
    pub(crate) fn advance(&mut self, now: Duration, state: &State) {
        self.clock += now.saturating_sub(self.seen).min(MAX_CLOCK_STEP);
        self.seen = self.seen.max(now);
        self.version = state.version();
        let old = std::mem::replace(&mut self.store, state.kv.clone());
        for (id, lease) in state.kv.lease_changes(&old) {
            self.on_lease_changed(id, lease);
        }
        if state.kv.lease_clock().sequence == self.sequence {
            for grant in std::mem::take(&mut self.renewed) {
                self.idle.remove(&grant.id);
                self.to_log_renewed.remove(&grant.id);
            }
        }
    }

    fn on_lease_changed(&mut self, id: LeaseId, lease: Option<Lease>) {
        let grant = |lease: Lease| lease.granted_at;
        let known = self.timers.get(&id).map(|timer| grant(timer.lease));
        let idle_since = lease.and_then(|lease| lease.idle_since_ms);
        if known != lease.map(grant) {
            if known.is_some() {
                self.expiring.remove(&id);
                self.to_log_idle.remove(&id);
                self.idle.remove(&id);
                self.to_log_renewed.remove(&id);
            }
            let renewed = idle_since.map_or(self.clock, Duration::from_millis);
            self.set_timer(id, lease.map(|lease| Timer { lease, renewed }));
        }
        if idle_since.is_some() {
            self.to_log_idle.remove(&id);
            self.idle.insert(id);
        }
    }

    /// Renews a lease, unless its expiry has been proposed. A quorum check must have begun after
    /// the request arrived.
    pub(crate) fn renew(&mut self, id: LeaseId) -> LeaseStatus {
        if !self.expiring.contains(&id)
            && let Some(&timer) = self.timers.get(&id)
        {
            let renewed = self.clock;
            self.set_timer(id, Some(Timer { renewed, ..timer }));
            self.to_log_idle.remove(&id);
            if self.idle.contains(&id) {
                self.to_log_renewed.insert(id);
                return LeaseStatus::NeedsCheckpoint;
            }
        }
        self.inspect(id)
    }

    pub(crate) fn inspect(&self, id: LeaseId) -> LeaseStatus {
        match self.timers.get(&id) {
            None => LeaseStatus::Gone,
            Some(_) if self.expiring.contains(&id) => {
                LeaseStatus::Expired(self.expire(self.grants([&id])))
            }
            Some(timer) => LeaseStatus::Live {
                ttl: timer.ttl(),
                remaining: (timer.renewed + timer.ttl()).saturating_sub(self.clock),
            },
        }
    }

    /// The next expiry to propose: one lease, or several whose keys fit in one step. Each lease
    /// comes again until its end is committed.
    pub(crate) fn expiry(&mut self) -> Option<Command> {
        while self.expiring.len() < BATCH
            && let Some(&(deadline, id)) = self.by_deadline.first()
            && deadline <= self.clock
        {
            self.by_deadline.pop_first();
            self.expiring.insert(id);
        }
        // The longest overdue go first, so that none is starved.
        let mut expiring = Vec::from_iter(&self.expiring);
        expiring.sort_by_cached_key(|id| self.timers[*id].deadline());
        let mut keys = 0;
        let fitting = expiring.into_iter().enumerate().take_while(|(at, id)| {
            keys += self.store.lease_key_count(**id);
            *at == 0 || keys <= self.store.step_keys().into()
        });
        let leases = self.grants(fitting.map(|(_, id)| id));
        (!leases.is_empty()).then(|| self.expire(leases))
    }

    /// The checkpoint to propose, if one is due. Once it is applied, any earlier one in flight is ignored.
    pub(crate) fn checkpoint(&mut self) -> Option<Command> {
        let due = self.clock >= self.next_checkpoint
            && !(self.idle.is_empty() && self.to_log_idle.is_empty());
        if self.version == ClusterVersion::V1 || (!due && self.to_log_renewed.is_empty()) {
            return None;
        }
        if due && self.to_log_idle.len() <= BATCH {
            self.next_checkpoint =
                self.clock + CHECKPOINT_INTERVAL.max((self.clock - self.began) / 8);
        }
        let idle = self.grants(self.to_log_idle.iter().take(BATCH));
        self.idle.extend(idle.iter().map(|grant| grant.id));
        self.renewed = self.grants(self.to_log_renewed.iter().take(BATCH));
        self.sequence += 1;
        Some(Command::Checkpoint(Checkpoint {
            term: self.term,
            sequence: self.sequence,
            clock_ms: self.clock.as_millis() as u64,
            idle,
            idle_since_ms: self.began.as_millis() as u64,
            renewed: self.renewed.clone(),
        }))
    }

    fn expire(&self, leases: Vec<LeaseGrant>) -> Command {
        Command::Expire {
            term: self.term,
            leases,
        }
    }

    fn grants<'a>(&self, ids: impl IntoIterator<Item = &'a LeaseId>) -> Vec<LeaseGrant> {
        let grant = |&id: &LeaseId| LeaseGrant {
            id,
            granted_at: self.timers[&id].lease.granted_at,
        };
        ids.into_iter().map(grant).collect()
    }

    fn set_timer(&mut self, id: LeaseId, timer: Option<Timer>) {
        if let Some(old) = self.timers.remove(&id) {
            self.by_deadline.remove(&(old.deadline(), id));
        }
        if let Some(timer) = timer {
            self.timers.insert(id, timer);
            self.by_deadline.insert((timer.deadline(), id));
        }
    }
}
