//! Runs the lease timers while this member leads, and proposes expiries, checkpoints and steps of teardown and compaction.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::timers::{LeaseStatus, Timers, next_step};
use crate::consensus::{Consensus, Leadership};
use crate::model::Error;
use crate::model::kv::{Command, LeaseId};
use crate::state::kv::STEP_KEYS;
use crate::state::{self, Proposal};

const TICK: Duration = Duration::from_millis(100);
/// The timers of more leases than this are set up on a blocking thread.
const FEW_LEASES: usize = 2048;

/// Renews and expires the store's leases on the member that leads. Clones share their state.
#[derive(Clone)]
pub(crate) struct Lessor {
    consensus: Consensus,
    started: Instant,
    timers: Arc<Mutex<Option<Timers>>>,
    /// Held while a checkpoint is proposed, so that the renewals that wait meanwhile share the next.
    checkpointing: Arc<Mutex<()>>,
}

/// A live lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LiveLease {
    pub(crate) ttl: Duration,
    pub(crate) remaining: Duration,
}

impl Lessor {
    pub(crate) fn new(consensus: Consensus) -> Self {
        Self {
            consensus,
            started: Instant::now(),
            timers: Arc::default(),
            checkpointing: Arc::default(),
        }
    }

    /// Expires leases and proposes steps whenever this member leads. It never returns.
    pub(crate) async fn run(&self) {
        tokio::join!(self.run_timers(), self.run_steps());
    }

    async fn run_timers(&self) {
        let mut leadership = self.consensus.leadership();
        loop {
            let (current, leading) = {
                let now = leadership.borrow_and_update();
                (now.term, now.leading())
            };
            if let Some(term) = leading {
                if self.propose_all_due(term).await != Ok(true) {
                    sleep(TICK).await;
                }
                continue;
            }
            // A member that has only lost its quorum may lead in this term again, and must then
            // remember what it has proposed.
            let is_stale = |timers: &mut Timers| timers.term() < current;
            discard(self.timers.lock().await.take_if(is_stale));
            if leadership.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    async fn run_steps(&self) {
        let mut leadership = self.consensus.leadership();
        let leads = |now: &Leadership| now.leading().is_some();
        while let Ok(term) = leadership.wait_for(leads).await.map(|now| now.term) {
            let began = Instant::now();
            let step = self.consensus.read(|state, _| next_step(state, STEP_KEYS));
            let stepped = match step {
                Some(step) => self.propose(term, step).await.is_ok(),
                None => false,
            };
            // Steps take at most half of the time, so that followers and the disk keep up.
            let pause = if stepped { began.elapsed() } else { TICK };
            sleep(pause.min(TICK)).await;
        }
        std::future::pending().await
    }

    /// Looks up a lease, and with `renew` restarts it. `None` means that it has ended.
    ///
    /// Fails with `Unavailable` unless this member leads in `term`.
    pub(crate) async fn look_up(
        &self,
        term: u64,
        id: LeaseId,
        renew: bool,
    ) -> Result<Option<LiveLease>, Error> {
        self.consensus.read_barrier_in_term(term).await?;
        let unavailable = |error: Error| Error::unavailable(error.message());
        let status = |timers: &mut Timers| {
            if renew {
                timers.renew(id)
            } else {
                timers.inspect(id)
            }
        };
        let mut checkpoint_lock = None;
        loop {
            match self.with_timers(term, status).await? {
                LeaseStatus::Live { ttl, remaining } => {
                    return Ok(Some(LiveLease { ttl, remaining }));
                }
                LeaseStatus::Gone => return Ok(None),
                LeaseStatus::Expired(expiry) => {
                    self.propose(term, expiry).await.map_err(unavailable)?;
                    return Ok(None);
                }
                LeaseStatus::NeedsCheckpoint if checkpoint_lock.is_none() => {
                    checkpoint_lock = Some(self.checkpointing.lock().await)
                }
                LeaseStatus::NeedsCheckpoint => {
                    let proposed = self.propose_due(term, Timers::checkpoint).await;
                    proposed.map_err(unavailable)?;
                }
            }
        }
    }

    /// Proposes what is due, and says whether there was anything.
    async fn propose_all_due(&self, term: u64) -> Result<bool, Error> {
        let expired = self.propose_due(term, Timers::expiry).await?;
        let _checkpoint_lock = self.checkpointing.lock().await;
        Ok(self.propose_due(term, Timers::checkpoint).await? || expired)
    }

    async fn propose_due(
        &self,
        term: u64,
        due: fn(&mut Timers) -> Option<Command>,
    ) -> Result<bool, Error> {
        match self.with_timers(term, due).await? {
            Some(command) => self.propose(term, command).await.map(|()| true),
            None => Ok(false),
        }
    }

    /// Brings the timers up to the present and to the applied state, and then uses them.
    async fn with_timers<T>(
        &self,
        term: u64,
        act: impl FnOnce(&mut Timers) -> T,
    ) -> Result<T, Error> {
        let mut guard = self.timers.lock().await;
        if guard.as_ref().is_none_or(|timers| timers.term() < term) {
            discard(guard.replace(self.start_timers(term).await?));
        }
        let Some(timers) = guard.as_mut().filter(|timers| timers.term() == term) else {
            return Err(Error::unavailable("the leader has changed: try again"));
        };
        let state = self.consensus.read(|state, _| state.clone());
        timers.advance(self.started.elapsed(), &state);
        Ok(act(timers))
    }

    async fn start_timers(&self, term: u64) -> Result<Timers, Error> {
        // An entry of an earlier term that is yet to be applied may hold a renewal.
        self.consensus.read_barrier_in_term(term).await?;
        let state = self.consensus.read(|state, _| state.clone());
        let few = state.kv.lease_ids().len() <= FEW_LEASES;
        let now = self.started.elapsed();
        let start = move || Timers::new(term, now, &state);
        if few {
            return Ok(start());
        }
        spawn_blocking(start)
            .await
            .map_err(|_| Error::unavailable("the member is stopping"))
    }

    async fn propose(&self, term: u64, command: Command) -> Result<(), Error> {
        let proposal = Proposal {
            actor: None,
            scope: None,
            at_ms: 0,
            request: None,
            command: state::Command::Kv(command),
        };
        let (_, outcome) = self.consensus.propose_in_term(term, proposal).await?;
        outcome.map(drop)
    }
}

/// Frees the timers of a past term, which may be many, off the runtime's threads.
fn discard(timers: Option<Timers>) {
    if let Some(timers) = timers {
        spawn_blocking(move || drop(timers));
    }
}
