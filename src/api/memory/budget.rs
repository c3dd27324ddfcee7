//! Counts the bytes that clients' calls hold, and queues the calls that do not fit.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::api::blocking::BlockingPool;
use crate::model::{Error, ErrorCode, limits};

/// What a queued call may hold: its HTTP/2 window, and the frame that announced its size.
const QUEUED_BYTES: usize = 80 << 10;
/// Enough for a read of one key. Larger responses have their own queue.
const LARGE_RESPONSE_BYTES: usize = 4 << 20;
/// The total is divided into this many parts.
const PARTS: usize = 32;
const POOLS: usize = Pool::ALL.len();

/// What memory is used for. Each pool has its own limit and queue, so one kind of load does not delay another. To avoid
/// deadlock, a call that holds memory of one pool only waits for pools that are listed after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pool {
    /// Open connections and streams.
    Connections,
    /// The overhead of each call, and small messages. These never wait.
    Small,
    /// Calls that wait for another pool.
    Queued,
    Requests,
    /// Updates of routes, which are built whole.
    Routes,
    /// Pages of listings that have not been sent.
    Listings,
    /// Batches of watch events that have not been sent.
    Watches,
    Responses,
    LargeResponses,
}

impl Pool {
    pub(crate) const ALL: [Self; 9] = [
        Self::Connections,
        Self::Small,
        Self::Queued,
        Self::Requests,
        Self::Routes,
        Self::Listings,
        Self::Watches,
        Self::Responses,
        Self::LargeResponses,
    ];

    /// The pool's name, its guaranteed minimum and its maximum. The last two are in [`PARTS`] of the total.
    const fn limits(self) -> (&'static str, usize, usize) {
        match self {
            Self::Connections => ("connections", 1, 22),
            Self::Small => ("small", 2, 16),
            Self::Queued => ("queued", 1, 8),
            Self::Requests => ("requests", 1, 6),
            Self::Routes => ("routes", 1, 8),
            Self::Listings => ("listings", 1, 2),
            Self::Watches => ("watches", 1, 4),
            Self::Responses => ("answers", 1, 4),
            Self::LargeResponses => ("large_answers", 2, 12),
        }
    }

    pub(crate) const fn name(self) -> &'static str {
        self.limits().0
    }

    pub(super) fn for_response(bytes: usize) -> Self {
        if bytes <= limits::SMALL_MESSAGE_BYTES {
            Self::Small
        } else if bytes <= LARGE_RESPONSE_BYTES {
            Self::Responses
        } else {
            Self::LargeResponses
        }
    }
}

/// The part of a member's memory budget that is available to clients' calls.
pub(crate) struct Memory {
    total: usize,
    used: Mutex<[usize; POOLS]>,
    /// Held by the call that is next in each pool's queue.
    queues: [tokio::sync::Mutex<()>; POOLS],
    waiting: [AtomicUsize; POOLS],
    freed: Notify,
    /// Builds and encodes large responses. It is limited, to leave processors for other work.
    threads: BlockingPool,
    refused: Counter,
}

/// Bytes of a pool, given back when dropped.
pub(crate) struct Charge {
    memory: Arc<Memory>,
    pool: Pool,
    bytes: usize,
}

/// Counts a call as waiting while it lives.
struct Waiting<'a>(&'a AtomicUsize);

impl Memory {
    /// `refused` counts the calls that did not fit.
    pub(crate) fn new(total: usize, refused: Counter) -> Arc<Self> {
        let processors = std::thread::available_parallelism().map_or(1, NonZero::get);
        Arc::new(Self {
            total,
            used: Mutex::default(),
            queues: Default::default(),
            waiting: Default::default(),
            freed: Notify::new(),
            threads: BlockingPool::new((processors / 2).max(2)),
            refused,
        })
    }

    pub(crate) fn total(&self) -> usize {
        self.total
    }

    pub(crate) fn used(&self, pool: Pool) -> usize {
        self.used.lock()[pool as usize]
    }

    pub(crate) fn waiting(&self, pool: Pool) -> usize {
        self.waiting[pool as usize].load(Relaxed)
    }

    /// The most that `pool` holds, unless a single charge is larger.
    fn share(&self, pool: Pool) -> usize {
        self.total / PARTS * pool.limits().2
    }

    fn minimum(&self, pool: Pool) -> usize {
        self.total / PARTS * pool.limits().1
    }

    /// What is left for `pool` while the others hold `used`, and keep their minimums.
    fn room(&self, pool: Pool, used: &[usize; POOLS]) -> usize {
        let others = Pool::ALL.into_iter().filter(|&other| other != pool);
        let taken = others.map(|other| used[other as usize].max(self.minimum(other)));
        self.total
            .saturating_sub(taken.sum())
            .max(self.minimum(pool))
    }

    /// The largest charge that could fit once other calls end. Connections and streams may stay open, so their memory
    /// is not expected back.
    fn largest_possible(&self, pool: Pool) -> usize {
        let mut long_lived = [0; POOLS];
        long_lived[Pool::Connections as usize] = self.used(Pool::Connections);
        self.room(pool, &long_lived)
    }

    /// Caps a stream's request at what the pool can give. The stream cannot continue without the memory, so an
    /// oversized request takes the whole pool instead of failing.
    pub(crate) fn clamp(&self, pool: Pool, bytes: usize) -> usize {
        bytes.min(self.share(pool)).min(self.largest_possible(pool))
    }

    /// Whether memory is scarce, in which case responses that are not being read should be dropped.
    pub(crate) fn is_scarce(&self) -> bool {
        use Pool::{Connections, LargeResponses, Listings, Responses, Routes, Watches};
        let awaited = |pool| self.waiting(pool) > 0;
        [Routes, Listings, Watches, Responses, LargeResponses]
            .into_iter()
            .any(awaited)
            || self.used(Connections) > self.share(Connections)
    }

    /// Like [`Self::try_charge`], but fails if other calls are queued for the pool.
    pub(crate) fn try_charge_fair(self: &Arc<Self>, pool: Pool, bytes: usize) -> Option<Charge> {
        (self.waiting(pool) == 0).then(|| self.try_charge(pool, bytes))?
    }

    /// Never waits. A charge that is larger than its pool fits while the pool is empty.
    pub(crate) fn try_charge(self: &Arc<Self>, pool: Pool, bytes: usize) -> Option<Charge> {
        let mut used = self.used.lock();
        let own = used[pool as usize];
        if (own > 0 && own + bytes > self.share(pool)) || own + bytes > self.room(pool, &used) {
            return None;
        }
        used[pool as usize] += bytes;
        let memory = self.clone();
        Some(Charge {
            memory,
            pool,
            bytes,
        })
    }

    /// Counts bytes that exist already, whether or not they fit. Others then wait or are refused.
    pub(crate) fn record(self: &Arc<Self>, pool: Pool, bytes: usize) -> Charge {
        self.used.lock()[pool as usize] += bytes;
        let memory = self.clone();
        Charge {
            memory,
            pool,
            bytes,
        }
    }

    /// Waits up to `wait` in the pool's queue, if the pool has one and the queues have room.
    pub(crate) async fn charge(
        self: &Arc<Self>,
        pool: Pool,
        bytes: usize,
        wait: Duration,
    ) -> Result<Charge, Error> {
        if let Some(charge) = self.try_charge_fair(pool, bytes) {
            return Ok(charge);
        }
        let most = self.room(pool, &[0; POOLS]);
        if bytes > most {
            let (needed, most) = (bytes.div_ceil(1 << 20), most >> 20);
            return Err(Error::limit(format!(
                "the call needs {needed} MiB of memory, and this member allows one call at most {most} MiB: \
                 split it up, read with a limit, or raise --memory-budget"
            )).with_code(ErrorCode::OverBudget));
        }
        if matches!(pool, Pool::Small | Pool::Connections) || bytes > self.largest_possible(pool) {
            return Err(self.refuse());
        }
        let queue_slot = self.try_charge(Pool::Queued, QUEUED_BYTES);
        let _queue_slot = queue_slot.ok_or_else(|| self.refuse())?;
        self.queue(pool, bytes, wait).await
    }

    /// Waits up to `wait`, even if the queues are full. For an open stream, whose overhead is already counted.
    pub(crate) async fn queue(
        self: &Arc<Self>,
        pool: Pool,
        bytes: usize,
        wait: Duration,
    ) -> Result<Charge, Error> {
        self.waiting[pool as usize].fetch_add(1, Relaxed);
        let _waiting = Waiting(&self.waiting[pool as usize]);
        let acquire = async {
            let _next = self.queues[pool as usize].lock().await;
            loop {
                let freed = self.freed.notified();
                match self.try_charge(pool, bytes) {
                    Some(charge) => return charge,
                    None => freed.await,
                }
            }
        };
        timeout(wait, acquire).await.map_err(|_| self.refuse())
    }

    fn refuse(&self) -> Error {
        self.refused.inc();
        Error::overloaded(
            "this member is overloaded, and has no memory for a call of this size now (--memory-budget): try again",
        )
    }

    /// Runs `work` on a blocking thread, when one is free.
    pub(super) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.threads.run(work).await
    }
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Corrects an estimate.
    pub(crate) fn resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        let mut used = self.memory.used.lock();
        used[self.pool as usize] = used[self.pool as usize] - before + bytes;
        drop(used);
        if bytes < before {
            self.memory.freed.notify_waiters();
        }
    }

    /// Wraps `data` so that the charge is released when its last byte has been written or dropped.
    pub(super) fn attach(mut self, data: Bytes) -> Bytes {
        struct Charged {
            data: Bytes,
            _charge: Charge,
        }

        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.data
            }
        }

        self.resize(data.len());
        Bytes::from_owner(Charged {
            data,
            _charge: self,
        })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
