//! Runs CPU-heavy work on blocking threads, so that it does not delay the async runtime.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::errors::{shutting_down, task_failed};
use crate::model::Error;

/// For work that grows with the size of the cluster.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let task = tokio::task::spawn_blocking(work);
    task.await.map_err(task_failed)?
}

/// Limits how many blocking jobs of one kind run at once. Clones share the limit.
#[derive(Clone)]
pub(super) struct BlockingPool(Arc<Semaphore>);

impl BlockingPool {
    pub(super) fn new(threads: usize) -> Self {
        Self(Arc::new(Semaphore::new(threads)))
    }

    /// Waits for a free thread. The job counts against the limit until it ends, even if the caller has gone.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.0.clone().acquire_owned().await;
        let permit = permit.map_err(|_| shutting_down())?;
        run_blocking(move || {
            let _permit = permit;
            Ok(work())
        })
        .await
    }
}
