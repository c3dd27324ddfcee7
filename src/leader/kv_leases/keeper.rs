//! Runs the lease timers while this member leads, and proposes what they and compaction call for.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::timers::{Timers, Verdict};
use crate::consensus::Consensus;
use crate::model::Error;
use crate::model::kv::{Command, LeaseId};
use crate::state::kv::Store;
use crate::state::{self, Proposal};

const TICK: Duration = Duration::from_millis(100);

/// Keeps the store's leases on the member that leads. Clones share their state.
#[derive(Clone)]
pub(crate) struct Keeper {
    consensus: Consensus,
    started: Instant,
    reign: Arc<Mutex<Reign>>,
}

/// The timers of one term, and the store as they last saw it.
#[derive(Default)]
struct Reign {
    term: u64,
    timers: Timers,
    known: Store,
}

impl Reign {
    fn enter(&mut self, term: u64) {
        if term > self.term {
            *self = Self {
                term,
                ..Self::default()
            };
        }
    }
}

/// A live lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    pub(crate) ttl: Duration,
    pub(crate) remaining: Duration,
}

impl Keeper {
    pub(crate) fn new(consensus: Consensus) -> Self {
        Self {
            consensus,
            started: Instant::now(),
            reign: Arc::default(),
        }
    }

    /// Expires leases and finishes compactions whenever this member leads. It never returns.
    pub(crate) async fn run(&self) {
        let mut leadership = self.consensus.leadership();
        loop {
            let (current, leading) = {
                let now = leadership.borrow_and_update();
                (now.term, now.leading())
            };
            if let Some(term) = leading {
                if self.tend(term).await != Ok(true) {
                    tokio::time::sleep(TICK).await;
                }
                continue;
            }
            // A member that is only out of touch may lead in this term again, and must then
            // remember whose expiry it has proposed.
            self.reign.lock().enter(current);
            if leadership.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// Looks at a lease, and with `renew` restarts it. `None` means that it has ended.
    ///
    /// Fails with `Unavailable` unless this member leads in `term`.
    pub(crate) async fn ask(
        &self,
        term: u64,
        id: LeaseId,
        renew: bool,
    ) -> Result<Option<Standing>, Error> {
        self.consensus.read_barrier_in_term(term).await?;
        match self.with_timers(term, |timers| {
            if renew {
                timers.renew(id)
            } else {
                timers.inspect(id)
            }
        })? {
            Verdict::Live { ttl, remaining } => Ok(Some(Standing { ttl, remaining })),
            Verdict::Gone => Ok(None),
            // Only a committed end is reported: the next leader might otherwise revive the lease.
            Verdict::Doomed(expiry) => {
                let expired = self
                    .propose(
                        term,
                        Command::Expire {
                            term,
                            leases: vec![expiry],
                        },
                    )
                    .await;
                expired
                    .map(|()| None)
                    .map_err(|error| Error::unavailable(error.message()))
            }
        }
    }

    /// Proposes what is due, and says whether there was anything.
    async fn tend(&self, term: u64) -> Result<bool, Error> {
        let leases = self.with_timers(term, Timers::due)?;
        let expire = !leases.is_empty();
        if expire {
            self.propose(term, Command::Expire { term, leases }).await?;
        }
        let sweep = self
            .consensus
            .read(|state, _| state.kv.needs_sweep(&state.placement.meta.settings));
        if sweep {
            self.propose(term, Command::Sweep).await?;
        }
        Ok(expire || sweep)
    }

    /// Brings the timers up to the present and to the applied state, and then uses them.
    fn with_timers<T>(&self, term: u64, act: impl FnOnce(&mut Timers) -> T) -> Result<T, Error> {
        let reign = &mut *self.reign.lock();
        reign.enter(term);
        if reign.term != term {
            return Err(Error::unavailable("the leader has changed: try again"));
        }
        let store = self.consensus.read(|state, _| state.kv.clone());
        reign
            .timers
            .advance(self.started.elapsed(), store.lease_changes(&reign.known));
        reign.known = store;
        Ok(act(&mut reign.timers))
    }

    async fn propose(&self, term: u64, command: Command) -> Result<(), Error> {
        let proposal = Proposal {
            at_ms: 0,
            request: None,
            command: state::Command::Kv(command),
        };
        let (_, outcome) = self.consensus.propose_in_term(term, proposal).await?;
        outcome.map(drop)
    }
}
