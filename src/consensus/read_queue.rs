//! Batches readers. One quorum check runs at a time, and serves every reader that was waiting when it began.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{mpsc, oneshot};

use super::errors;
use super::leader_tracker::Target;
use crate::model::Error;

/// The most readers that share a check. Further ones wait for the next.
const QUEUE: usize = 16_384;

/// A leader that a quorum has confirmed, and its commit index.
pub(super) type Confirmed = Result<(Target, u64), Error>;
pub(super) type Readers = mpsc::Receiver<oneshot::Sender<Confirmed>>;

pub(super) struct ReadQueue {
    queue: mpsc::Sender<oneshot::Sender<Confirmed>>,
    checks: AtomicU64,
}

impl ReadQueue {
    pub fn new() -> (Self, Readers) {
        let (queue, readers) = mpsc::channel(QUEUE);
        let checks = AtomicU64::new(0);
        (Self { queue, checks }, readers)
    }

    /// The result of a check that begins after this call.
    pub async fn confirm(&self) -> Confirmed {
        let (reader, confirmed) = oneshot::channel();
        let queued = self.queue.send(reader).await;
        queued.map_err(|_| errors::stopped())?;
        confirmed.await.map_err(|_| errors::stopped())?
    }

    pub async fn serve<F: Future<Output = Confirmed>>(
        &self,
        mut readers: Readers,
        check: impl Fn() -> F,
    ) {
        let mut batch = Vec::new();
        while readers.recv_many(&mut batch, QUEUE).await > 0 {
            self.checks.fetch_add(1, Relaxed);
            let confirmed = check().await;
            for reader in batch.drain(..) {
                let _ = reader.send(confirmed.clone());
            }
        }
    }

    pub fn checks(&self) -> u64 {
        self.checks.load(Relaxed)
    }
}
