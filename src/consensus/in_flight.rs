//! Counts the proposals in flight, and limits the bytes of the large ones.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use crate::model::{Error, limits};
use crate::state::{Outcome, Position};
use crate::storage::types::Command;

/// Bounds the bytes of large proposals that a small one can find ahead of it in the log. It is less than the log's
/// cache, so that they are replicated and applied from memory.
const LARGE_IN_FLIGHT_BYTES: usize = 3 << 20;
const LARGE_WAIT: Duration = Duration::from_secs(10);

/// The result of a proposal: where it was committed, and what applying it returned.
pub(super) type Proposed = Result<(Position, Outcome), Error>;

pub(super) struct InFlightProposals {
    large_bytes: Arc<Semaphore>,
    in_flight: AtomicU64,
    finished: AtomicU64,
    failed: AtomicU64,
}

/// Counts a proposal as in flight until it is dropped.
pub(super) struct InFlightGuard<'a>(&'a AtomicU64);

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl InFlightProposals {
    pub fn new() -> Self {
        Self {
            large_bytes: Arc::new(Semaphore::new(LARGE_IN_FLIGHT_BYTES)),
            in_flight: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            failed: AtomicU64::new(0),
        }
    }

    /// Admits large commands in order. Hold the permit until the outcome is known. A small command needs none.
    pub async fn admit(&self, command: &Command) -> Result<Option<OwnedSemaphorePermit>, Error> {
        if command.bytes.len() <= limits::SMALL_MESSAGE_BYTES {
            return Ok(None);
        }
        let bytes = command.bytes.len().min(LARGE_IN_FLIGHT_BYTES);
        match timeout(
            LARGE_WAIT,
            self.large_bytes.clone().acquire_many_owned(bytes as u32),
        )
        .await
        {
            Ok(Ok(permit)) => Ok(Some(permit)),
            _ => Err(Error::overloaded(
                "too many large writes are waiting for the log; try again",
            )),
        }
    }

    pub fn track(&self) -> InFlightGuard<'_> {
        self.in_flight.fetch_add(1, Relaxed);
        InFlightGuard(&self.in_flight)
    }

    /// Counts a finished proposal, and passes its result through.
    pub fn record(&self, result: Proposed) -> Proposed {
        self.finished.fetch_add(1, Relaxed);
        result.inspect_err(|_| _ = self.failed.fetch_add(1, Relaxed))
    }

    /// How many proposals are in flight, have finished, and have failed.
    pub fn counts(&self) -> [u64; 3] {
        [&self.in_flight, &self.finished, &self.failed].map(|count| count.load(Relaxed))
    }

    /// Resolves once no proposal is in flight.
    pub async fn drained(&self) {
        while self.in_flight.load(Relaxed) > 0 {
            sleep(Duration::from_millis(2)).await;
        }
    }
}
